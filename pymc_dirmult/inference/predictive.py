"""Condition `pymc.sample_posterior_predictive` on the fitted counts of collapsed Dirichlets.

The forward graph of a collapsed variable draws a new Dirichlet from its prior. A posterior
predictive draw must use ``Dirichlet(a + counts)``, where the counts are those of the observations
and of the stored assignments. Equivalently, it continues the Pólya urn after those counts.
"""

from collections import defaultdict
from collections.abc import Sequence
from functools import reduce
from typing import NamedTuple

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import xarray as xr
from pytensor.compile import SharedVariable
from pytensor.graph import Apply, FunctionGraph, Variable, graph_replace
from pytensor.graph.traversal import ancestors, graph_inputs, walk
from pytensor.tensor import TensorVariable

from pymc_dirmult._compat.pymc_calls import PredictiveCall
from pymc_dirmult.distributions.categorical import DirichletCategoricalRV
from pymc_dirmult.distributions.collapsed import CollapsedRV
from pymc_dirmult.distributions.constants import evaluate_constants
from pymc_dirmult.distributions.mixtures import ChineseRestaurantRV, continue_crp
from pymc_dirmult.distributions.sequence import Entries
from pymc_dirmult.results.description import describe_graphs
from pymc_dirmult.results.differences import (
    compare_structure,
    find_input_differences,
    matches_observed_data,
)
from pymc_dirmult.results.roles import read_spec
from pymc_dirmult.results.spec import get_model_spec
from pymc_dirmult.rewrite.ancestry import value_ancestors
from pymc_dirmult.rewrite.network import distribution_node, get_whole_value

_NEW_DATA_REMEDY = (
    "To predict for other data, call pdm.predict(result, model, counts=new) on a topic model or "
    "a mixture. For any other model, call pdm.recover(result, model) with the fitted model, and "
    "pass its result with a model that declares the Dirichlet as a pm.Dirichlet of the same name."
)

# The distribution node of each child of one Dirichlet, and the model variables of that node. A
# partially observed child has two.
type Children = dict[Apply, list[TensorVariable]]


class FittedDirichlet(NamedTuple):
    """A collapsed Dirichlet with children that the predictive function draws.

    Attributes
    ----------
    nodes : list of Apply
        The nodes that draw its children in the function graph, in topological order.
    prior : TensorVariable
        Its parameter, as a graph of the function's inputs.
    statistics : list of TensorVariable
        The `Entries` of its fitted children, as graphs of the function's inputs. For a Chinese
        restaurant process, the fitted assignments.
    """

    nodes: list[Apply]
    prior: TensorVariable
    statistics: list[TensorVariable]


def find_fitted_dirichlets(fgraph: FunctionGraph, call: PredictiveCall) -> list[FittedDirichlet]:
    """Return the Dirichlets in `fgraph` whose posterior differs from their prior.

    Raises
    ------
    ValueError
        If the fitted counts cannot be computed from the inputs of `fgraph`.
    """
    inputs = {var.name: var for var in fgraph.inputs if not isinstance(var, SharedVariable)}
    data_ancestors = _find_data_ancestors(call)
    dirichlets = []
    for children in _group_children(call.model):
        op_ids = {id(node.op) for node in children}
        nodes = [node for node in fgraph.toposort() if id(node.op) in op_ids]
        fitted_children = {
            node: rvs
            for node, rvs in children.items()
            if any(rv in data_ancestors or rv.name in inputs for rv in rvs)
        }
        if not nodes or not fitted_children:
            continue
        name = next(iter(fitted_children.values()))[0].name
        graphs = _build_fitted_graphs(call.model, fitted_children)
        dependencies = value_ancestors(graphs, blockers=call.model.basic_RVs)
        dependencies.update(rv for rvs in fitted_children.values() for rv in rvs)
        _check_data_unchanged(name, dependencies, call)
        _check_structure_unchanged(name, dependencies, call)
        _check_draws_available(name, dependencies, call, inputs)
        prior, *statistics = _bind_inputs(graphs, call.model, inputs)
        dirichlets.append(FittedDirichlet(nodes, prior, statistics))
    return dirichlets


def condition_children(fgraph: FunctionGraph, dirichlet: FittedDirichlet) -> None:
    """Replace each child in `fgraph` by a draw given the fitted counts and the earlier draws."""
    statistics = dirichlet.statistics
    for node in dirichlet.nodes:
        op, rng = node.op, node.inputs[0]
        if isinstance(op, ChineseRestaurantRV):
            clusters, observations = node.inputs[1:3]
            outputs = continue_crp(rng, clusters, observations, dirichlet.prior, statistics[0])
        else:
            parameters = node.inputs[2:-3] if op.position else node.inputs[2:]
            options = {"dirichlet": op.dirichlet, "position": 1, "rng": rng}
            if isinstance(op, DirichletCategoricalRV):
                options["dtype"] = node.outputs[1].dtype
            rv = op.rv_op(dirichlet.prior, *parameters, *statistics, **options)
            outputs = rv.owner.outputs
            statistics = list(rv.owner.op.entries(rv, *rv.owner.inputs))
        replacements = list(zip(node.outputs, outputs, strict=True))
        fgraph.replace_all(replacements, reason="condition_children", import_missing=True)


def _group_children(model: pm.Model) -> list[Children]:
    """Group the collapsed variables of `model` by their Dirichlet."""
    groups: dict[str | Apply, Children] = defaultdict(lambda: defaultdict(list))
    for rv in model.basic_RVs:
        node = distribution_node(rv)
        if isinstance(node.op, CollapsedRV):
            groups[node.op.dirichlet.name or node][node].append(rv)
        elif isinstance(node.op, ChineseRestaurantRV):
            groups[node][node].append(rv)
    return list(groups.values())


def _find_data_ancestors(call: PredictiveCall) -> set[Variable]:
    """Return the observed variables, the potentials and all their ancestors.

    Children of one Dirichlet are not ancestors of each other, although their graphs are chained.
    """

    def get_parents(variable: Variable) -> Sequence[Variable]:
        node = variable.owner
        if node is None:
            return ()
        is_chained = isinstance(node.op, CollapsedRV) and node.op.position > 0
        return node.inputs[:-3] if is_chained else node.inputs

    model = call.model
    observed_data = _get_group(call, "observed_data")
    previously_observed = [rv for rv in model.free_RVs if rv.name in observed_data]
    return set(walk([*model.observed_RVs, *previously_observed, *model.potentials], get_parents))


def _build_fitted_graphs(model: pm.Model, children: Children) -> list[TensorVariable]:
    """Return the `prior` and `statistics` of a `FittedDirichlet` as graphs of model variables."""
    values = {node: get_whole_value(model, rvs[0]) for node, rvs in children.items()}
    first_node = next(iter(children))
    if isinstance(first_node.op, ChineseRestaurantRV):
        return [first_node.inputs[-1], values[first_node]]
    entries = [node.op.own_entries(value, *node.inputs) for node, value in values.items()]
    return [first_node.inputs[1], *reduce(Entries.followed_by, entries)]


def _bind_inputs(
    graphs: list[TensorVariable], model: pm.Model, inputs: dict[str, Variable]
) -> list[TensorVariable]:
    """Replace free variables by `inputs`, observed variables by their data, and data by constants.

    The constants keep the fitted counts in a function that a frozen model reuses after `set_data`.
    """
    replacements = {rv: inputs[rv.name] for rv in model.free_RVs if rv.name in inputs}
    replacements |= {rv: model.rvs_to_values[rv] for rv in model.observed_RVs}
    graphs = graph_replace(graphs, replacements, strict=False)
    shared_variables = [
        variable
        for variable in graph_inputs(graphs)
        if isinstance(variable, SharedVariable) and isinstance(variable, TensorVariable)
    ]
    constants = {var: pt.constant(var.get_value(), dtype=var.dtype) for var in shared_variables}
    return graph_replace(graphs, constants, strict=False)


def _check_draws_available(
    name: str, dependencies: set[Variable], call: PredictiveCall, inputs: dict[str, Variable]
) -> None:
    """Raise unless each free variable in `dependencies` is an input of the function."""
    for rv in call.model.free_RVs:
        if rv not in dependencies or rv.name in inputs:
            continue
        problem = f"The fitted Dirichlet of {name!r} depends on the draws of {rv.name!r}"
        if rv.name not in call.stored_names:
            raise ValueError(
                f"{problem}, which `trace` does not contain. Call pdm.sample(model) with "
                f"{rv.name!r} in var_names, and pass the whole result, not its "
                "unthinned_posterior group."
            )
        raise ValueError(
            f"{problem}, which this call does not read. Call "
            "pm.sample_posterior_predictive(result, model) without sample_vars and var_names. "
            + _NEW_DATA_REMEDY
        )


def _check_data_unchanged(name: str, dependencies: set[Variable], call: PredictiveCall) -> None:
    """Raise unless the data in `dependencies` equal those that the result records."""
    model = call.model
    observed_data = _get_group(call, "observed_data")
    constant_data = _get_group(call, "constant_data")
    # PyMC records a data variable under one name only: that of the variable that observes it.
    data_variables = [variable for variable in model.data_vars if variable in dependencies]
    if data_variables and not (observed_data or constant_data):
        raise ValueError(
            f"The fitted Dirichlet of {name!r} depends on the data {data_variables[0].name!r}, "
            "which `trace` does not record. Call pm.sample_posterior_predictive(result, model) "
            "with the whole result of pdm.sample."
        )
    changed = [rv for rv in model.free_RVs if rv in dependencies and rv.name in observed_data]
    for rv in model.observed_RVs if observed_data else ():
        sources = set(ancestors([model.rvs_to_values[rv]]))
        if rv in dependencies or not sources.isdisjoint(data_variables):
            data_variables = [variable for variable in data_variables if variable not in sources]
            if call.result is None or not matches_observed_data(call.result.root, model, rv):
                changed.append(rv)
    for variable, value in zip(data_variables, evaluate_constants(data_variables), strict=True):
        recorded = constant_data.get(variable.name)
        if recorded is None or not _have_equal_values(value, recorded):
            changed.append(variable)
    if changed:
        raise ValueError(
            f"The fitted Dirichlet of {name!r} depends on the data {changed[0].name!r}, which "
            f"differ between `model` and `trace`. Pass the fitted model. {_NEW_DATA_REMEDY}"
        )


def _check_structure_unchanged(
    name: str, dependencies: set[Variable], call: PredictiveCall
) -> None:
    """Raise unless the collapsed `dependencies` have the recorded priors and groups."""
    if call.result is None:
        return
    recorded = read_spec(call.result.root)
    actual = describe_graphs(call.model, get_model_spec(call.model))
    children = [rvs for dirichlet in _group_children(call.model) for rvs in dirichlet.values()]
    names = [rv.name for rvs in children for rv in rvs if rv in dependencies]
    differences = find_input_differences(recorded, actual)
    differences += compare_structure(recorded, actual, call.model, names)
    if differences:
        raise ValueError(
            f"The Dirichlet of {name!r} was fitted in another model: `trace` and `model` differ in "
            f"{'; '.join(differences)}. Pass the fitted model. {_NEW_DATA_REMEDY}"
        )


def _have_equal_values(value: np.ndarray, recorded: xr.DataArray) -> bool:
    """Compare with an array of a result, in which ArviZ may store a scalar as a vector."""
    return np.array_equal(np.atleast_1d(value), np.atleast_1d(recorded), equal_nan=True)


def _get_group(call: PredictiveCall, name: str) -> xr.Dataset:
    """Return a group of the result, which is empty if `trace` does not have it."""
    if call.result is None or name not in call.result.root.children:
        return xr.Dataset()
    return call.result.root[name].to_dataset()
