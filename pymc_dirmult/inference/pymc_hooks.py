"""The graph rewrite through which PyMC's own functions are correct on collapsed models."""

import pymc as pm
import pytensor.tensor as pt
from pytensor.compile import optdb
from pytensor.graph import FunctionGraph
from pytensor.graph.rewriting.basic import GraphRewriter

from pymc_dirmult._compat.pymc_calls import (
    MapCall,
    find_deterministics_model,
    find_inference_model,
    find_map_call,
    find_predictive_call,
)
from pymc_dirmult.distributions.collapsed import CollapsedRV, check_shared_dirichlets
from pymc_dirmult.distributions.constants import evaluate_constants
from pymc_dirmult.distributions.mixtures import ChineseRestaurantRV
from pymc_dirmult.inference.predictive import (
    FittedDirichlet,
    condition_children,
    find_fitted_dirichlets,
)
from pymc_dirmult.rewrite.network import collapsed_latents, distribution_node

_COLLAPSED_TYPES = CollapsedRV | ChineseRestaurantRV


class CollapsedModelRewriter(GraphRewriter):
    """Condition posterior predictive graphs on the fitted counts, and reject invalid calls.

    It does not change the graph of a model without collapsed variables.
    """

    def add_requirements(self, fgraph: FunctionGraph) -> None:
        """Validate the running PyMC call. PyTensor would only log an exception from `apply`."""
        if (map_call := find_map_call()) is not None:
            _check_assignments_fixed(map_call)
        if (model := find_inference_model()) is not None:
            check_shared_dirichlets(rv.owner for rv in model.basic_RVs)
        _find_dirichlets_to_condition(fgraph)

    def apply(self, fgraph: FunctionGraph) -> None:
        """Replace the collapsed variables in a graph that is evaluated at posterior draws."""
        if (model := find_deterministics_model()) is not None:
            _replace_by_observations(fgraph, model)
        for dirichlet in _find_dirichlets_to_condition(fgraph):
            condition_children(fgraph, dirichlet)


def _find_dirichlets_to_condition(fgraph: FunctionGraph) -> list[FittedDirichlet]:
    if not any(isinstance(node.op, _COLLAPSED_TYPES) for node in fgraph.apply_nodes):
        return []
    call = find_predictive_call()
    if call is None or (call.result is not None and call.result.name == "prior"):
        return []
    return find_fitted_dirichlets(fgraph, call)


def _replace_by_observations(fgraph: FunctionGraph, model: pm.Model) -> None:
    """Replace observed collapsed variables, which `pymc.compute_deterministics` would redraw."""
    for rv in model.observed_RVs:
        if not isinstance(distribution_node(rv).op, _COLLAPSED_TYPES):
            continue
        for node in fgraph.toposort():
            if node.op is rv.owner.op:
                (value,) = evaluate_constants([model.rvs_to_values[rv]])
                fgraph.replace(node.outputs[rv.index], pt.constant(value, dtype=rv.dtype))


def _check_assignments_fixed(call: MapCall) -> None:
    """Raise if `pymc.find_MAP` would hold assignments at initial values that nobody selected."""
    model = call.model
    names = [
        rv.name
        for rv in collapsed_latents(model)
        if model.rvs_to_initial_values[rv] is None and rv.name not in call.initial_value_names
    ]
    if names and not call.has_explicit_variables:
        raise ValueError(
            f"pm.find_MAP would hold the assignments {names} at arbitrary initial values. Call "
            "pdm.sample(model), or pass the assignments to condition on in `initvals`."
        )


# The position precedes every rewrite that merges or inlines random variables.
optdb.register(
    "pymc_dirmult_collapsed_model",
    CollapsedModelRewriter(),
    "fast_run",
    "fast_compile",
    "minimum_compile",
    position=-100,
)
