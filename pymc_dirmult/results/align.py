"""Undo label switching, and find the chains that reached different modes."""

import logging
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pymc as pm
import xarray as xr

from pymc_dirmult.results.format import approximation_of, posterior_of
from pymc_dirmult.results.pairing import resolve_model
from pymc_dirmult.rewrite.matching import (
    RENAME_VALUES,
    compute_invariant_traces,
    find_modes,
    find_permutations,
)
from pymc_dirmult.rewrite.orientation import (
    choose_orientation,
    get_assignment_draws,
    get_initial_values,
    record_initial_values,
    stack_assignments,
)
from pymc_dirmult.rewrite.relabel import Groups, find_missing_rvs, relabel_groups
from pymc_dirmult.rewrite.symmetry import (
    Symmetry,
    apply_permutations,
    find_assignment_rvs,
    find_symmetries,
)

_log = logging.getLogger(__name__)


def align(
    result: xr.DataTree, model: pm.Model | None = None, *, initvals: Any = None
) -> xr.DataTree:
    """Undo label switching, within chains and across them.

    Components are permuted only where the model's graph proves them exchangeable, and each
    relabelling is logged. They take the orientation of the initial assignments or parameters, if
    any were given. Otherwise named components keep the order in which they were sampled, and
    numbered ones are sorted by decreasing size. `sample` has already done this; call it on a result
    of `pymc.sample`, before `recover`.

    Parameters
    ----------
    result : xarray.DataTree
        With draws of the assignments. It is not changed.
    model : pymc.Model, optional
        The model that was sampled. By default the one on the context stack, or else the builder's
        model that `result` records.
    initvals : dict or sequence of dict, optional
        The `initvals` that were passed to `pymc.sample`, which does not record them.

    Returns
    -------
    xarray.DataTree
        The assignments, the components' parameters and their deterministics are permuted together.
        ``sample_stats`` gains ``mode``, which is 0 for the chains that agree with the most probable
        one, and the permutation-invariant ``label_entropy`` and ``largest_share``.
    """
    return align_components(result, resolve_model(result, model, needs_priors=True), initvals)


def align_components(result: xr.DataTree, model: pm.Model, initvals: Any = None) -> xr.DataTree:
    """Do as `align` does, for a `model` that is known to match `result`."""
    posterior = posterior_of(result)
    # A variational fit has one set of components, which cannot switch.
    if approximation_of(result) is not None or not _has_assignments(posterior, model):
        return result
    result = record_initial_values(result, model, initvals)
    initial_values = get_initial_values(model, result)
    groups = {name: node.to_dataset() for name, node in result.children.items()}
    matched = []
    for symmetry in find_symmetries(model):
        if draws := get_assignment_draws(groups["posterior"], symmetry):
            groups = _align_groups(groups, model, symmetry, draws, initial_values)
            draws = get_assignment_draws(groups["posterior"], symmetry)
            matched.append((stack_assignments(draws.values()), symmetry.component_count))
    stats = groups.get("sample_stats", xr.Dataset(coords=posterior[["chain", "draw"]].coords))
    groups["sample_stats"] = _add_mode_stats(stats, matched)
    return xr.DataTree.from_dict({"/": result.to_dataset(), **groups})


def compute_aligned_stats(result: xr.DataTree, model: pm.Model) -> xr.Dataset:
    """Return the ``sample_stats`` that `align` would give, without permuting any variable."""
    posterior, stats = posterior_of(result), result["sample_stats"].to_dataset()
    if not _has_assignments(posterior, model):
        return stats
    matched = []
    for symmetry in find_symmetries(model):
        if draws := get_assignment_draws(posterior, symmetry):
            assignments, count = stack_assignments(draws.values()), symmetry.component_count
            # One chain has one mode, whatever its permutations.
            if symmetry.classes and len(assignments) > 1:
                permutations = find_permutations(assignments, count, symmetry.classes)
                chains = zip(assignments, permutations, strict=True)
                assignments = np.array([apply_permutations(x, RENAME_VALUES, p) for x, p in chains])
            matched.append((assignments, count))
    return _add_mode_stats(stats, matched)


def aligned(result: xr.DataTree, model: pm.Model) -> xr.DataTree:
    """Return `result` with its components aligned, unless they are already."""
    return result if get_modes(result) is not None else align_components(result, model)


def resolve_component_model(result: xr.DataTree, model: Any) -> pm.Model:
    """Return `resolve_model`. The priors matter only if the components are yet to be aligned."""
    is_aligned = get_modes(result) is not None or approximation_of(result) is not None
    return resolve_model(result, model, needs_priors=not is_aligned)


def orient_recovered(result: xr.DataTree, model: pm.Model, collapsed: pm.Model) -> xr.DataTree:
    """Align again if a variable that `collapsed` integrates out of `model` has an initial value.

    The collapsed sampler cannot start from that value, so its orientation is restored afterwards.
    """
    names = get_initial_values(model, result).keys() - collapsed.named_vars.keys()
    return align_components(result, model) if names else result


def get_modes(result: xr.DataTree) -> xr.DataArray | None:
    """Return the mode of each chain, or None if `result` was not aligned."""
    posterior_of(result)
    if "sample_stats" not in result.children or "mode" not in result["sample_stats"]:
        return None
    return result["sample_stats"].to_dataset()["mode"].isel(draw=0, drop=True)


def best_mode(result: xr.DataTree) -> xr.DataTree:
    """Keep the chains of the most probable mode, and log a warning if that omits any."""
    modes = get_modes(result)
    if modes is None or modes.min() == modes.max():
        return result
    kept = np.flatnonzero(modes.to_numpy() == modes.min().item())
    _log.warning(
        "The chains found %d different modes, whose components cannot be averaged. This uses the "
        "most probable one: chains %s. For another, pass result.sel(chain=[...]).",
        np.unique(modes).size,
        modes["chain"].to_numpy()[kept].tolist(),
    )
    # A slice does not copy the draws.
    return result.isel(chain=slice(kept[0], kept[-1] + 1) if np.ptp(kept) < kept.size else kept)


def _has_assignments(posterior: xr.Dataset, model: pm.Model) -> bool:
    names = [rv.name for rv in find_assignment_rvs(model)]
    return any(name in posterior and posterior[name].size for name in names)


def _align_groups(
    groups: Groups,
    model: pm.Model,
    symmetry: Symmetry,
    draws: Mapping[str, np.ndarray],
    initial_values: Mapping[str, np.ndarray],
) -> Groups:
    """Return `groups` with the components of `symmetry` aligned."""
    if not symmetry.classes:
        _log.info(
            "The components of %s are not proved exchangeable, and keep their order.", [*draws]
        )
        return groups
    if missing := find_missing_rvs(model, groups["posterior"], symmetry):
        _log.warning("The components are not aligned, because var_names omits %s.", missing)
        return groups
    orientation = choose_orientation(model, symmetry, groups["posterior"], initial_values)
    assignments, count = stack_assignments(draws.values()), symmetry.component_count
    permutations = find_permutations(assignments, count, symmetry.classes, orientation.reference)
    is_relabelled = (permutations != np.arange(count)).any(axis=2)
    if not is_relabelled.any():
        return groups
    _log.info(
        "Relabelled the exchangeable components of %s in %d of %d draws (by chain: %s), %s.",
        list(draws),
        is_relabelled.sum(),
        is_relabelled.size,
        is_relabelled.sum(axis=1).tolist(),
        orientation.description,
    )
    return relabel_groups(groups, model, symmetry, permutations)


def _rank_chains(stats: xr.Dataset) -> np.ndarray:
    """Return the indices of the chains, by decreasing mean log density."""
    # Only `lp` includes the priors of the parameters, which may be all that separates two modes.
    for name in ("lp", "collapsed_logp"):
        if name in stats:
            logp = stats[name].transpose("chain", ...).to_numpy()
            return np.argsort(-logp.reshape(len(logp), -1).mean(axis=1), kind="stable")
    return np.arange(stats.sizes["chain"])


def _add_mode_stats(stats: xr.Dataset, matched: Sequence[tuple[np.ndarray, int]]) -> xr.Dataset:
    """Add the index of each chain's mode, and the invariant traces of the first of `matched`.

    `matched` holds the aligned assignments and the component count of each symmetry.
    """
    order = _rank_chains(stats)
    modes = [find_modes(assignments, count, order) for assignments, count in matched]
    joint_modes = np.unique(np.transpose(modes), axis=0, return_inverse=True)[1]
    traces = compute_invariant_traces(*matched[0])
    traces["mode"] = np.repeat(joint_modes[:, None], stats.sizes["draw"], axis=1)
    return stats.assign({name: (("chain", "draw"), trace) for name, trace in traces.items()})
