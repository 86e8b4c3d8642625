"""Each group's own proportions, summarised without drawing them."""

import math
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from scipy import special
from scipy.sparse import csr_array

from pymc_dirmult.data.counts import trusted_counts
from pymc_dirmult.data.limits import check_memory
from pymc_dirmult.kernels.over_draws import add_theta_moments
from pymc_dirmult.stats.chains import sorted_quantiles
from pymc_dirmult.stats.digest import Digest, digests, select_groups
from pymc_dirmult.stats.intervals import Interval
from pymc_dirmult.stats.piles import Pile, by_table, piles

# Where the log concentration is less certain than this, its draws are split into strata.
_CERTAIN, _STRATA = 0.1, 8
# Errors in a quantile, in standard deviations: one that is left, and one that a step leaves so.
_NO_ERROR, _SMALL_ERROR = 0.003, 0.02
_PARTITION_ROWS = 10**6


def group_summary(
    result: xr.DataTree,
    groups: Any = None,
    *,
    ci_prob: float | None = None,
    alpha: str | None = None,
    observed: str | None = None,
) -> pd.DataFrame:
    """Tabulate each group's observed shares beside its posterior proportions ``theta``.

    Parameters
    ----------
    result : xarray.DataTree
        From `sample` or `pymc.sample`, or reopened from a file.
    groups : label or list of labels, optional
        The groups to show. By default all.
    ci_prob : float, optional
        The probability of the equal-tailed interval. By default ArviZ's.
    alpha, observed : str, optional
        For a hand-written model, the names of the Dirichlet's parameter and of the counts.

    Returns
    -------
    pandas.DataFrame
        One row per group and category, and per block if there are several. It has the ``count``,
        the group's total ``n``, the ``observed`` share, theta's ``mean``, ``sd`` and interval, and
        the ``shrinkage``: the weight ``concentration / (concentration + n)`` that the mean gives
        to ``pi``, from 0 (the observed share stands) to 1 (it is ignored). For all groups of
        counts on Dask it is a Dask frame, indexed by group, with ``category`` as a column.

    Notes
    -----
    Theta's posterior is a mixture of betas, one for each draw of alpha. The mean and the standard
    deviation are that mixture's. For the interval, draws of similar concentration are merged into
    one beta with their mean and variance. With few groups, that can move an end by up to about a
    tenth of the standard deviation.
    """
    interval = Interval.of(ci_prob)
    tables = select_groups(digests(result, alpha, observed), groups)
    if tables[0].counts.lazy is not None:
        return _lazy_summary(tables[0], interval)
    n_cells = sum(math.prod(table.counts.shape) for table in tables)
    check_memory(120 * n_cells, f"A table of {n_cells:,.0f} rows", "Choose some with groups=")
    return _summary(tables, interval)


def _summary(tables: list[Digest], interval: Interval) -> pd.DataFrame:
    def by_part(pile: Pile) -> list[dict[str, np.ndarray]]:
        whole = theta_columns(pile, interval)
        spans = map(slice, pile.first_rows, [*pile.first_rows[1:], None])
        return [{name: each[rows] for name, each in whole.items()} for rows in spans]

    parts = by_table(by_part, piles(tables), "Summarising groups")
    columns = {name: np.concatenate([part[name] for part in parts], None) for name in parts[0]}
    return pd.DataFrame(columns, _index(tables), copy=False)


def _lazy_summary(table: Digest, interval: Interval) -> Any:
    import dask
    import dask.dataframe as dd

    groups, categories = table.counts.groups, table.counts.categories
    parts = [
        dask.delayed(_flat_summary)(piece, groups[rows], interval)
        for rows, piece in table.pieces(_PARTITION_ROWS)
    ]
    blank = trusted_counts(csr_array((1, len(categories)), dtype=np.int64), None, categories)
    example = Digest(replace(table.table, counts=blank, profile=table.profile[:1]))
    with dask.config.set({"dataframe.convert-string": False}):
        return dd.from_delayed(parts, _flat_summary(example, groups[:1], interval).iloc[:0])


def _flat_summary(table: Digest, groups: pd.Index, interval: Interval) -> pd.DataFrame:
    """Summarise a table with its groups as the index, since Dask has no MultiIndex."""
    frame = _summary([table], interval).reset_index("category")
    return frame.set_axis(groups.repeat(table.counts.shape[1]).rename("group"))


def _index(tables: list[Digest]) -> pd.MultiIndex:
    counts = [table.counts for table in tables]
    if tables[0].table.block is None:
        axes = [counts[0].groups, counts[0].categories]
        return pd.MultiIndex.from_product(axes, names=["group", "category"])
    blocks = pd.Index([table.table.block for table in tables])
    heights, widths = np.array([each.shape for each in counts]).T
    block = np.arange(len(tables)).repeat(heights * widths)
    row, column = np.divmod(np.arange(block.size) - block.searchsorted(block), widths[block])
    groups = np.concatenate([each.groups.to_numpy() for each in counts])
    categories = np.concatenate([each.categories.to_numpy() for each in counts])
    arrays = [
        blocks[block],
        groups[(heights.cumsum() - heights)[block] + row],
        categories[(widths.cumsum() - widths)[block] + column],
    ]
    return pd.MultiIndex.from_arrays(arrays, names=["block", "group", "category"])


def theta_columns(pile: Pile, interval: Interval | None = None) -> dict[str, np.ndarray]:
    """Return the columns of a pile's whole, each (groups, categories), with any `interval`."""
    table = pile.whole
    counts, of_group = table.counts.matrix.toarray(), table.kinds.of_group
    totals, width = table.counts.totals[:, None], counts.shape[1]
    weights, by_category, by_kind = _coefficients(pile, stratify=interval is not None)

    # Cells with the same kind of group, category and count have the same posterior.
    base = int(counts.max(initial=0)) + 1
    keys = (of_group[:, None] * width + np.arange(width)) * base + counts
    cell, keys = pd.factorize(keys.ravel())
    (kind, k), x = np.divmod(keys // base, width), keys % base
    ua, va, vaa = (by_category[:, kind, i, k] for i in range(3))
    u, v = by_kind[:, kind, 0], by_kind[:, kind, 1]
    means, squares = ua + u * x, vaa + va * (2 * x + 1) + v * x * (x + 1.0)

    shrinkage, weights = _mix(weights, by_kind[..., 2]), weights[:, kind]
    mean = _mix(weights, means)
    theta = {"mean": mean, "sd": np.sqrt(np.maximum(_mix(weights, squares) - mean**2, 0))}
    if interval is not None:
        for end, p in zip(["lb", "ub"], interval, strict=True):
            theta[f"eti{interval.percent}_{end}"] = _quantile(p, weights, means, squares)
    with np.errstate(invalid="ignore"):
        shares = counts / totals
    return {
        "count": counts,
        "n": np.broadcast_to(totals, counts.shape),
        "observed": shares,
        **{name: values[cell].reshape(counts.shape) for name, values in theta.items()},
        "shrinkage": np.broadcast_to(shrinkage[of_group, None], counts.shape),
    }


def _coefficients(pile: Pile, stratify: bool) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return each kind's weight of each stratum of draws, and its means of the moments' terms.

    The terms are those of `add_theta_moments`. An empty stratum has no weight, and NaN for them.
    """
    table, parts = pile.whole, pile.part_of_kind
    level = np.log(np.einsum("dpk->dp", table.some_alpha))
    uncertain = stratify & (pile.sum_profiles(level.std(axis=0) > _CERTAIN) > 0)
    n_strata = _STRATA if uncertain.any() else 1
    cuts = sorted_quantiles(pile.sum_profiles(level).T, np.arange(1, n_strata) / n_strata)
    cuts[~uncertain] = np.inf
    profiles, totals, *_ = table.kinds
    by_category = np.zeros((n_strata, totals.size, 3, table.counts.shape[1]))
    by_kind, sizes = np.zeros(by_category.shape[:3]), np.zeros((n_strata, len(cuts)))
    for _, alpha in table.chunks(width=8 * table.counts.shape[1]):
        strata = np.zeros((len(cuts), len(alpha)), np.int8)
        if n_strata > 1:
            level = pile.sum_profiles(np.log(np.einsum("dpk->dp", alpha)))
            strata += (cuts.T[..., None] < level.T).sum(axis=0, dtype=np.int8)
        own = np.array([np.count_nonzero(strata == s, axis=1) for s in range(n_strata)])
        order = strata.argsort(kind="stable")
        add_theta_moments(alpha, order, own, parts, profiles, totals, by_category, by_kind)
        sizes += own
    divisor = np.where(sizes > 0, sizes, np.nan)[:, parts, None]
    return (
        sizes[:, parts] / table.table.n_draws,
        by_category / divisor[..., None],
        by_kind / divisor,
    )


def _mix(weights: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Average over the strata that are not empty."""
    return np.sum(weights * values, axis=0, where=weights > 0)


def _beta(mean: np.ndarray, square: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the parameters of the beta with these first two moments."""
    size = np.clip((mean - square) / np.maximum(square - mean**2, 0), 1e-12, 1e14)
    return mean * size, (1 - mean) * size


def _quantile(p: float, weights: np.ndarray, means: np.ndarray, squares: np.ndarray) -> np.ndarray:
    """Return a quantile of mixtures of betas, whose components' moments are (strata, cells).

    It starts from the one beta with the mixture's moments, then moves that beta's probability by
    the mixture's error, on the probit scale.
    """
    mean, rough = _mix(weights, means), np.flatnonzero(weights.max(axis=0) < 1)
    with np.errstate(invalid="ignore", divide="ignore"):
        a, b = _beta(mean, _mix(weights, squares))
        quantile, z = special.betaincinv(a, b, p), np.full(a.size, special.ndtri(p))
        for _ in range(3):
            parts = _beta(means[:, rough], squares[:, rough])
            below = _mix(weights[:, rough], special.betainc(*parts, quantile[rough]))
            error = np.clip(np.nan_to_num(special.ndtri(below) - special.ndtri(p)), -0.5, 0.5)
            z[rough] -= error
            moved, rough = rough[abs(error) > _NO_ERROR], rough[abs(error) > _SMALL_ERROR]
            quantile[moved] = special.betaincinv(a[moved], b[moved], special.ndtr(z[moved]))
    # A share that is certainly zero or one has no beta.
    return np.where(np.isnan(quantile), mean, quantile)
