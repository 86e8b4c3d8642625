"""Quantities that follow from alpha: the ICC, the design effect and the covariance."""

from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from pymc_dirmult.data.cells import as_whole_numbers
from pymc_dirmult.data.labels import chosen_positions
from pymc_dirmult.data.limits import check_memory
from pymc_dirmult.results.format import posterior_of
from pymc_dirmult.rewrite.evaluate import CHUNK_SIZE
from pymc_dirmult.stats.digest import Digest, digests, kept_draws, one_table, with_progress


def compute_forms(parameters: xr.Dataset) -> xr.Dataset:
    """Return ``icc``, ``rho``, ``concentration`` and ``pi``, from one table's `parameters`."""
    alpha = parameters["alpha"]
    total = alpha.sum(alpha.dims[-1:])
    if "icc" in parameters:
        return dispersion_forms(parameters["icc"]).assign(pi=alpha / total)
    return dispersion_forms(1 / (1 + total)).assign(concentration=total, pi=alpha / total)


def dispersion_forms(icc: xr.DataArray) -> xr.Dataset:
    """Express draws of the ICC in its three forms."""
    return xr.Dataset({"icc": icc, "rho": icc**0.5, "concentration": (1 - icc) / icc})


def as_totals(n: Any) -> np.ndarray:
    """Check the group sizes that a user gave."""
    totals = np.asarray(n)
    if totals.dtype.kind not in "iuf" or totals.ndim > 1 or not totals.size:
        raise TypeError(f"n must be a whole number or a list of them, not {n!r}.")
    return as_whole_numbers(totals.flatten(), lambda _: "n").reshape(totals.shape)


def design_effects(parameters: xr.Dataset, tables: list[Digest], n: Any = None) -> xr.Dataset:
    """Return draws of the design effect and the effective count, averaged over the groups.

    They have the dimension ``block`` if the ICC has, and ``n`` if `n` is given.
    """
    given = None if n is None else np.unique(as_totals(n))
    if given is not None and given[0] == 0:
        raise ValueError("n must be at least 1: an empty group has no design effect.")
    by_block = len(tables) > 1 and "block" in parameters["icc"].dims
    shape = (
        parameters.sizes["chain"],
        parameters.sizes["draw"],
        1 if given is None else given.size,
    )
    sums = np.zeros((2, len(tables) if by_block else 1, shape[0] * shape[1], shape[2]))
    n_groups = np.zeros(sums.shape[1])
    for i, table in enumerate(with_progress(tables, "Design effects")):
        n_groups[i * by_block] += _add_design_effects(table, given, sums[:, i * by_block])
    with np.errstate(invalid="ignore"):
        means = (sums / n_groups[:, None, None]).reshape(2, -1, *shape)
    dims = ("block", "chain", "draw", "n")
    effects = xr.Dataset({"design_effect": (dims, means[0]), "effective_n": (dims, means[1])})
    effects = effects.squeeze("n") if given is None else effects.assign_coords(n=given)
    return effects.transpose("chain", "draw", ...) if by_block else effects.squeeze("block")


def _add_design_effects(table: Digest, given: np.ndarray | None, sums: np.ndarray) -> int:
    """Add the two quantities of each group to `sums`, and return the number of groups."""
    (profiles, totals, sizes, _), concentration = table.kinds, table.table.concentration
    n_profiles = concentration(slice(1)).size
    if n_profiles == 1:
        totals, position = np.unique(totals, return_inverse=True)
        profiles, sizes = np.zeros_like(totals), np.bincount(position, sizes)
    sizes = sizes * (totals > 0) if given is None else sizes
    n = np.maximum(totals, 1)[None] if given is None else given[:, None]
    step = max(1, CHUNK_SIZE // max(len(n) * sizes.size, n_profiles, table.counts.shape[1]))
    for start in range(0, table.table.n_draws, step):
        span = slice(start, start + step)
        effect = 1 + (n - 1) / (1 + concentration(span))[:, None, profiles]
        sums[0, span] += effect @ sizes
        sums[1, span] += (n / effect) @ sizes
    return sizes.sum()


def covariance(
    result: xr.DataTree,
    n: int | None = None,
    *,
    categories: Any = None,
    block: Any = None,
    draws: int | None = None,
    alpha: str | None = None,
    observed: str | None = None,
) -> xr.Dataset:
    """Return draws of the covariance and correlation between the counts of a new group.

    The covariance is ``n * design_effect * (diag(pi) - outer(pi, pi))``. The correlation depends
    on ``pi`` alone, and is never positive. With covariates, ``pi`` and the ICC are averaged over
    the groups.

    Parameters
    ----------
    result : xarray.DataTree
        From `sample` or `pymc.sample`, or reopened from a file.
    n : int, optional
        The group's total. By default the mean total of the non-empty groups.
    categories : list of labels, optional
        The categories to keep. By default all.
    block : label, optional
        The block, if the result has several.
    draws : int, optional
        The number of draws to keep from each chain, evenly spaced. By default all, unless the
        output would be large; never fewer than 100 in total.
    alpha, observed : str, optional
        For a hand-written model, the names of the Dirichlet's parameter and of the counts.

    Returns
    -------
    xarray.Dataset
        ``covariance`` and ``correlation``, on (chain, draw, category, other_category). The
        correlation is NaN for a category that cannot vary.
    """
    table = one_table(digests(result, alpha, observed), block)
    labels, totals = table.counts.categories, table.counts.totals
    columns = chosen_positions(labels if categories is None else categories, labels, "category")
    size = totals.sum() / max(1, np.count_nonzero(totals)) if n is None else as_totals(n)
    if np.ndim(size):
        raise ValueError("n must be one number here. Call covariance once for each total.")
    kept, coords = kept_draws(posterior_of(result), draws, columns.size**2)
    check_memory(
        16.0 * kept.size * columns.size**2,
        f"{kept.size:,} draws of the covariance of {columns.size:,} categories",
        "Choose some with categories=, or keep fewer draws with draws=",
    )
    icc, pi = average_group(table, kept)
    pi, diagonal = pi[:, columns], np.arange(columns.size)
    matrix = -pi[:, :, None] * pi[:, None, :]
    matrix[:, diagonal, diagonal] = pi * (1 - pi)
    with np.errstate(invalid="ignore", divide="ignore"):
        scale = 1 / np.sqrt(pi * (1 - pi))
        correlation = matrix * scale[:, :, None] * scale[:, None, :]
    matrix *= (size * (1 + icc * (size - 1)))[:, None, None]
    coords |= {"category": labels[columns], "other_category": labels[columns]}
    shape, values = [*map(len, coords.values())], {"covariance": matrix, "correlation": correlation}
    variables = {name: (tuple(coords), each.reshape(shape)) for name, each in values.items()}
    return xr.Dataset(variables, coords, {"n": float(size)})


def average_group(table: Digest, draws: np.ndarray | None = None) -> tuple[np.ndarray, np.ndarray]:
    """Return all or some `draws` of the ICC and of the mean shares, averaged over the groups."""
    weights = np.bincount(table.profile) / table.profile.size
    n_draws = table.table.n_draws if draws is None else draws.size
    icc, pi = np.empty(n_draws), np.empty((n_draws, table.counts.shape[1]))
    # Small chunks are still in the cache when they are averaged.
    for span, alpha in table.chunks(16 * table.draw_size, draws):
        concentration = table.table.concentration(span if draws is None else draws[span])
        concentration = np.broadcast_to(concentration[:, : weights.size], alpha.shape[:2])
        icc[span] = 1 / (1 + concentration) @ weights
        pi[span] = ((weights / np.einsum("dpk->dp", alpha))[:, None] @ alpha)[:, 0]
    return icc, pi


def category_labels(tables: list[Digest]) -> pd.Index:
    """Label the columns of all tables, as the posterior does."""
    if tables[0].table.block is None:
        return tables[0].counts.categories
    return pd.Index([f"{t.table.block}: {label}" for t in tables for label in t.counts.categories])
