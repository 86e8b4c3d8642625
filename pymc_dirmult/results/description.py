"""Derive the specification of a model in its present state, from its graph."""

from dataclasses import replace

import pymc as pm
from pytensor.graph import Variable
from pytensor.graph.traversal import ancestors
from pytensor.tensor import TensorVariable
from pytensor.tensor.elemwise import DimShuffle

from pymc_dirmult.distributions.collapsed import CollapsedRV
from pymc_dirmult.results.graph_checksums import GRAPH_VERSION, compute_graph_checksums, hash_array
from pymc_dirmult.results.spec import ModelSpec, get_model_spec
from pymc_dirmult.rewrite.network import collapsed_latents, distribution_node, get_declared_name
from pymc_dirmult.rewrite.values import Values


def describe_model(model: pm.Model) -> ModelSpec:
    """Return the builder's specification, if any, extended by all that the user wrote."""
    spec = get_model_spec(model)
    data = {variable.name: variable for variable in find_likelihood_data(model)}
    data |= {rv.name: model.rvs_to_values[rv] for rv in model.observed_RVs}
    checksums = compute_graph_checksums(model, list(data.values()))
    return replace(
        describe_graphs(model, describe_roles(model, spec)),
        values=dict(zip(data, checksums, strict=True)),
        potentials=[potential.name for potential in model.potentials],
        collapsed=sorted(set(find_collapsed_children(model).values())),
    )


def describe_roles(model: pm.Model, spec: ModelSpec) -> ModelSpec:
    """Return `spec` with the assignments, and with the roles in a hand-written likelihood."""
    names = {name for rv in collapsed_latents(model) for name in (rv.name, get_declared_name(rv))}
    spec = replace(spec, assignments=sorted(names.union(spec.assignments)))
    likelihoods = find_count_likelihoods(model)
    if spec.builder or spec.family or spec.assignments or len(likelihoods) != 1:
        return spec
    (counts,) = likelihoods
    _, alpha, *block_starts = counts.owner.op.dist_params(counts.owner)
    while isinstance(alpha.owner_op, DimShuffle) and alpha.owner.op.is_left_expand_dims:
        (alpha,) = alpha.owner.inputs
    if block_starts or alpha not in model.unobserved_RVs:
        return spec
    return replace(spec, family="dirichlet", roles={"alpha": alpha.name, "counts": counts.name})


def describe_graphs(model: pm.Model, spec: ModelSpec) -> ModelSpec:
    """Return `spec` with a checksum of each variable that the builder did not generate."""
    variables = [*model.basic_RVs, *model.potentials]
    graphs = {var.name: var for var in variables if var.name not in spec.generated}
    checksums = compute_graph_checksums(model, list(graphs.values()))
    graph_checksums = dict(zip(graphs, checksums, strict=True))
    return replace(spec, graphs=graph_checksums, graph_version=GRAPH_VERSION)


def hash_constants(model: pm.Model) -> dict[str, str]:
    """Return the checksum of each data variable of a builder's `model`."""
    return {variable.name: hash_array(Values()[variable]) for variable in model.data_vars}


def check_constants_unchanged(model: pm.Model) -> None:
    """Raise if `pymc.do` replaced a builder's constant, which the likelihood would not follow."""
    spec = get_model_spec(model)
    for name, checksum in spec.constants.items():
        if name not in model.named_vars or hash_array(Values()[model[name]]) != checksum:
            raise ValueError(
                f"The constant {name!r} of `model` was replaced, but it only records the arguments "
                f"of pdm.{spec.builder}. Call pdm.{spec.builder} again with the new data."
            )


def find_count_likelihoods(model: pm.Model) -> list[TensorVariable]:
    """List the observed Dirichlet-multinomials, whether this package's or PyMC's."""
    op_names = {rv: getattr(rv.owner.op, "name", None) or "" for rv in model.observed_RVs}
    return [rv for rv, name in op_names.items() if name.endswith("dirichlet_multinomial")]


def find_likelihood_data(model: pm.Model) -> list[Variable]:
    """Return the data variables that an observed variable or a potential depends on."""
    values = [model.rvs_to_values[rv] for rv in model.observed_RVs]
    inputs = set(ancestors([*model.observed_RVs, *values, *model.potentials]))
    return [var for var in model.data_vars if var in inputs]


def find_collapsed_children(model: pm.Model) -> dict[str, str]:
    """Return the name of each child of a named, integrated-out Dirichlet, and that name."""
    ops = {rv.name: distribution_node(rv).op for rv in model.basic_RVs}
    return {
        name: op.dirichlet.name
        for name, op in ops.items()
        if isinstance(op, CollapsedRV) and op.dirichlet.name
    }
