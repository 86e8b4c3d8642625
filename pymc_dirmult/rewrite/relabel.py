"""Apply permutations of the components to every group of a result that depends on them."""

import logging
from collections.abc import Mapping

import numpy as np
import pymc as pm
import xarray as xr
from pytensor.graph import Variable

from pymc_dirmult.rewrite.ancestry import value_ancestors
from pymc_dirmult.rewrite.evaluate import at_posterior, flat_draws
from pymc_dirmult.rewrite.symmetry import Action, Symmetry, apply_permutations

_log = logging.getLogger(__name__)

type Groups = dict[str, xr.Dataset]

_UNTHINNED_GROUPS = ("unthinned_posterior", "unthinned_sample_stats", "unthinned_log_prior")


def find_missing_rvs(model: pm.Model, posterior: xr.Dataset, symmetry: Symmetry) -> list[str]:
    """Return the names of the variables that `relabel_groups` needs and `posterior` lacks."""
    graphs = _find_stale_graphs(model, posterior, symmetry).values()
    return _list_missing_inputs(model, posterior, list(graphs))


def relabel_groups(
    groups: Groups, model: pm.Model, symmetry: Symmetry, permutations: np.ndarray
) -> Groups:
    """Return `groups` under the (chains, draws, components) `permutations` of the posterior."""
    groups = groups | _relabel_draws(groups, "", model, symmetry, permutations)
    if "unthinned_posterior" not in groups:
        return groups
    unthinned = groups["unthinned_posterior"]
    actions = [x for variable, x in symmetry.actions.items() if variable.name in unthinned]
    is_invariant = all(action.is_identity for action in actions)
    is_invariant &= not _find_stale_graphs(model, unthinned, symmetry)
    # The draws between the stored assignments can follow only a permutation that is constant.
    if is_invariant or (permutations == permutations[:, :1]).all():
        repeated = np.repeat(permutations[:, :1], unthinned.sizes["draw"], axis=1)
        return groups | _relabel_draws(groups, "unthinned_", model, symmetry, repeated)
    _log.warning(
        "Components switched within a chain, so the draws without assignments cannot be aligned, "
        "and unthinned_posterior is omitted. To keep it, raise `max_gb` or pass align=False."
    )
    return {name: group for name, group in groups.items() if name not in _UNTHINNED_GROUPS}


def _relabel_draws(
    groups: Groups, prefix: str, model: pm.Model, symmetry: Symmetry, permutations: np.ndarray
) -> Groups:
    """Return the groups with one value for each draw of the group ``{prefix}posterior``."""
    actions = {variable.name: action for variable, action in symmetry.actions.items()}
    posterior = _permute_dataset(groups[f"{prefix}posterior"], actions, permutations)
    relabelled = {f"{prefix}posterior": _recompute_stale(model, posterior, symmetry)}
    if (log_prior := groups.get(f"{prefix}log_prior")) is not None:
        # A log density has the batch axes of its variable, and its values are not assignments.
        log_actions = {
            name: Action(tuple(axis for axis in action.axes if axis < log_prior[name].ndim - 2))
            for name, action in actions.items()
            if name in log_prior
        }
        relabelled[f"{prefix}log_prior"] = _permute_dataset(log_prior, log_actions, permutations)
    for name in {f"{prefix}posterior_predictive", f"{prefix}predictions"} & groups.keys():
        if (groups[name].sizes["chain"], groups[name].sizes["draw"]) == permutations.shape[:2]:
            relabelled[name] = _permute_dataset(groups[name], actions, permutations)
    return relabelled


def _permute_dataset(
    dataset: xr.Dataset, actions: Mapping[str, Action], permutations: np.ndarray
) -> xr.Dataset:
    permutations, permuted = permutations.reshape(-1, permutations.shape[-1]), {}
    for name, action in actions.items():
        if name in dataset and not action.is_identity:
            draws = apply_permutations(flat_draws(dataset[name]), action, permutations)
            permuted[name] = _replace_draws(dataset[name], draws)
    return dataset.assign(permuted)


def _find_stale_graphs(
    model: pm.Model, posterior: xr.Dataset, symmetry: Symmetry
) -> dict[str, Variable]:
    """Return the graphs of the stored functions of the draws that have no proved action."""
    graphs = {x.name: x for x in model.deterministics if x not in symmetry.actions}
    for rv, transform in model.rvs_to_transforms.items():
        if transform is not None and (name := model.rvs_to_values[rv].name) in posterior:
            graphs[name] = transform.forward(rv, *rv.owner.inputs)
    return {name: graph for name, graph in graphs.items() if name in posterior}


def _list_missing_inputs(
    model: pm.Model, posterior: xr.Dataset, graphs: list[Variable]
) -> list[str]:
    inputs = value_ancestors(graphs, model.basic_RVs)
    return [rv.name for rv in model.free_RVs if rv in inputs and rv.name not in posterior]


def _recompute_stale(model: pm.Model, posterior: xr.Dataset, symmetry: Symmetry) -> xr.Dataset:
    """Recompute the functions of the permuted draws, and drop those that cannot be recomputed."""
    stale = _find_stale_graphs(model, posterior, symmetry)
    graphs = {
        name: graph
        for name, graph in stale.items()
        if not _list_missing_inputs(model, posterior, [graph])
    }
    if graphs:
        spans = at_posterior(list(graphs.values()), model, posterior.drop_vars(stale))
        chunks = zip(*(values for _, values in spans), strict=True)
        recomputed = {
            name: _replace_draws(posterior[name], np.concatenate(variable_chunks))
            for name, variable_chunks in zip(graphs, chunks, strict=True)
        }
        posterior = posterior.assign(recomputed)
    valid_names = (model.named_vars.keys() - stale.keys()) | graphs.keys()
    if invalid_names := [name for name in posterior if name not in valid_names]:
        _log.info("Dropped %s, which cannot follow the relabelling.", invalid_names)
    return posterior.drop_vars(invalid_names)


def _replace_draws(variable: xr.DataArray, draws: np.ndarray) -> xr.DataArray:
    """Return `variable` with new values, given with the chains concatenated."""
    variable = variable.transpose("chain", "draw", ...)
    return variable.copy(data=draws.reshape(variable.shape).astype(variable.dtype, copy=False))
