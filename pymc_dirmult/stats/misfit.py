"""Checks for categories and groups that the model does not describe.

Both use the exact beta-binomial law of each count, since no affordable number of simulated tables
reaches the tail probabilities that thousands of simultaneous tests need.
"""

from collections.abc import Hashable, Iterator
from dataclasses import replace
from functools import partial
from itertools import chain
from typing import NamedTuple

import numpy as np
from scipy import sparse, special

from pymc_dirmult.data.counts import Counts, trusted_counts
from pymc_dirmult.data.limits import check_memory
from pymc_dirmult.distributions.polya import Polya
from pymc_dirmult.kernels.marginals import category_sums, least_likely_cells, upper_tail
from pymc_dirmult.stats.digest import Digest, block_of_columns, evenly_spaced
from pymc_dirmult.stats.dispersion import p_value
from pymc_dirmult.stats.findings import Finding, Fit, counted, listing
from pymc_dirmult.stats.piles import Pile, by_table

# Bonferroni levels: for each tail of each statistic of the categories, and for all groups.
_CATEGORIES, _GROUPS = 0.02, 0.05
# Among this few groups an outlier widens the fit enough to hide, so suspects are left out of it.
_FEW_GROUPS, _SUSPECTS, _SUSPECT_TAIL = 100, 5, 0.05
# On a large table the categories are checked at fewer draws, to compute about this many terms.
_MOST_TERMS = 10**6

_CATEGORY_TEXT = {
    "variance": (
        "More variable than it predicts",
        "Less variable",
        "See plot_dispersion_check. Intervals are too narrow for the more variable categories: "
        "explain them with covariates or a mixture, or fit each against the sum of the rest.",
    ),
    "zeros": (
        "Absent from more groups than it predicts",
        "Absent from fewer",
        "See plot_dispersion_check. If some groups cannot have a category, fit them apart or with "
        "a mixture; if it is rare, merge it with another.",
    ),
}


def check_categories(fit: Fit) -> Iterator[Finding]:
    """Find categories whose variance or zeros one shared ICC does not explain."""
    if not (tables := fit.informative):
        return
    tails = np.concatenate(by_table(category_tails, fit.piles, "Checking categories"), axis=-1)
    block_of = block_of_columns(tables)

    def label(column: int) -> Hashable:
        table, first = tables[block_of[column]], block_of.searchsorted(block_of[column])
        return table.label(table.counts.categories[column - first])

    limit = category_limit(tables)
    for (statistic, (*headings, remedy)), p in zip(_CATEGORY_TEXT.items(), tails, strict=True):
        sides = [[label(k) for k in each.argsort()[: np.sum(each < limit)]] for each in p]
        if found := (*sides[0], *sides[1]):
            lists = [f"{h}: {listing(s)}." for h, s in zip(headings, sides, strict=True) if s]
            message = (
                f"One shared ICC does not explain the {statistic} of "
                f"{counted(len(found), 'category', 'categories')}. {' '.join(lists)}"
            )
            yield Finding(f"category_{statistic}", "misfit", message, remedy, found, p.min())


def category_limit(tables: list[Digest]) -> float:
    """Return the tail probability below which a category of these tables is a misfit."""
    return _CATEGORIES / max(1, sum(table.seen.sum() for table in tables if table.informs_icc))


def category_tails(pile: Pile) -> np.ndarray:
    """Return predictive p-values, shaped (parts, variance or zeros, high or low, categories).

    The variance is measured by the sum of squared standardised residuals. Its upper tail is that of
    a gamma with three exact moments. Rare categories make the skewness no guide to the lower tail,
    which matches two. The number of zeros is taken as a shifted Poisson, whose tails are longer.
    """
    table = pile.whole
    (profiles, totals, sizes, _), width = table.kinds, table.counts.shape[1]
    check_memory(
        24.0 * sizes.size * width,
        f"Checking {width:,} categories at {sizes.size:,} distinct totals",
        "Check a fit to some of the groups",
    )
    powers = np.zeros((3, sizes.size, width))
    for own, part in table.map(_power_sums):
        kinds = slice(None) if own.size == sizes.size else totals.searchsorted(own)
        powers[:, kinds] += part.toarray().reshape(3, -1, width)
    alpha = table.some_alpha
    alpha = alpha[evenly_spaced(len(alpha), max(8, _MOST_TERMS // powers[0].size))]
    by_draw = np.ascontiguousarray(alpha.transpose(1, 2, 0))
    sums = category_sums(by_draw, pile.part_of_kind, profiles, totals, sizes, powers)
    squares, mean, variance, third, expected, spread = sums
    zeros = pile.sum_kinds(sizes * (totals > 0) - powers[0].T).T[..., None]
    with np.errstate(all="ignore"):
        tails = [
            _gamma_tail(squares - mean, variance, third),
            special.gammainc(mean**2 / variance, np.maximum(squares, 0) * mean / variance),
            special.gammainc(spread + zeros - expected, spread),
            special.gammainc(spread + expected - zeros, spread),
        ]
    means = [np.where(np.isfinite(each), each, 1.0).mean(axis=-1) for each in tails]
    return np.where(pile.seen, means, 1.0).swapaxes(0, 1).reshape(-1, 2, 2, width)


def _gamma_tail(excess: np.ndarray, variance: np.ndarray, third: np.ndarray) -> np.ndarray:
    """Return the upper tail of a shifted gamma with these central moments, at `excess`."""
    scale = third / (2 * variance)
    shape = variance / scale**2
    beyond = special.gammaincc(shape, np.maximum(shape + excess / scale, 0))
    return np.where(scale > 0, beyond, 1 - beyond)


def _power_sums(table: Digest) -> tuple[np.ndarray, sparse.sparray]:
    """Return the kinds' totals, and their sums of the non-zero counts to the powers 0, 1 and 2."""
    matrix, (_, totals, _, of_group) = table.counts.matrix, table.kinds
    rows = np.arange(of_group.size)
    by_kind = sparse.csr_array((np.ones(rows.size), (of_group, rows)), (totals.size, rows.size))
    layout = matrix.indices, matrix.indptr
    powers = (sparse.csr_array((matrix.data ** float(r), *layout), matrix.shape) for r in range(3))
    return totals, sparse.vstack([by_kind @ each for each in powers])


class _Cell(NamedTuple):
    """A group's least likely count."""

    tail: float
    table: Digest
    row: int
    column: int


def check_groups(fit: Fit) -> Iterator[Finding]:
    """Find groups with a count that is too far in its tail for the size of the table."""
    if not (tables := fit.informative):
        return
    n_tails = sum(np.count_nonzero(t.counts.totals) * _n_tails(t.seen.sum()) for t in tables)
    limit = _GROUPS / n_tails
    found = by_table(partial(_rare_cells, limit=limit), fit.piles, "Checking groups")
    cells = sorted(chain.from_iterable(found), key=lambda cell: cell.tail)
    suspects = [_left_out(cell) for cell in [c for c in cells if c.tail >= limit][:_SUSPECTS]]
    cells = sorted((c for c in [*cells, *suspects] if c.tail < limit), key=lambda cell: cell.tail)
    if not cells:
        return
    labels = tuple(cell.table.label(cell.table.counts.groups[cell.row]) for cell in cells)
    tail, table, row, column = cells[0]
    alpha = table.typical_alpha[table.profile[row]]
    category: Hashable = table.counts.categories[column]
    yield Finding(
        "outlying_groups",
        "misfit",
        f"{counted(len(cells), 'group is an outlier', 'groups are outliers')}: {listing(labels)}. "
        f"{listing(labels[:1])} has {table.counts.matrix[row, column]:,} of its "
        f"{table.counts.totals[row]:,} in {listing([category])}, where the mean share is "
        f"{100 * alpha[column] / alpha.sum():.2g}% ({p_value(tail)}).",
        "Outliers raise the ICC. Check those rows, and fit again without them; if they are many, "
        "the groups may be of several kinds, which covariates or a mixture can describe.",
        labels,
        tail,
    )


def _n_tails(n_categories: int) -> int:
    """Count the distinct tails in a row. With two categories, each mirrors the other."""
    return 2 * n_categories if n_categories > 2 else 2


def _rare_cells(pile: Pile, limit: float) -> list[list[_Cell]]:
    """List each part's rows that have a tail below `limit`, or that are suspects among few."""
    table, parts = pile.whole, pile.parts
    few = np.add.reduceat(table.counts.totals > 0, pile.first_rows) <= _FEW_GROUPS
    limits = np.where(few, min(_SUSPECT_TAIL, 1000 * limit), limit)
    if table.counts.lazy is not None:
        pieces = table.map(partial(_rare_rows, limit=limits.max()))
        matrix = sparse.vstack([piece.matrix for piece in pieces], format="csr")
        rows = np.concatenate([piece.groups for piece in pieces])
        counts = trusted_counts(matrix, table.counts.groups[rows], table.counts.categories)
        table = Digest(replace(table.table, counts=counts, profile=table.profile[rows]))
        parts = [table]
    tails, columns = _least_likely(table, limits.max())
    cells: list[list[_Cell]] = [[] for _ in parts]
    for row in np.flatnonzero(columns >= 0).tolist():
        if tails[row] < limits[i := pile.part_of_profile[table.profile[row]]]:
            cells[i].append(_Cell(tails[row], parts[i], row - pile.first_rows[i], columns[row]))
    return cells


def _rare_rows(table: Digest, limit: float) -> Counts:
    return table.counts.take(np.flatnonzero(_least_likely(table, limit)[1] >= 0))


def _least_likely(table: Digest, limit: float) -> tuple[np.ndarray, np.ndarray]:
    matrix = table.counts.matrix
    layout = (np.asarray(each, np.int64) for each in (table.profile, matrix.indptr, matrix.indices))
    return least_likely_cells(table.typical_alpha, *layout, matrix.data, limit)


def _left_out(cell: _Cell) -> _Cell:
    """Average the tail over the posterior without the cell's group, by importance resampling."""
    _, table, row, k = cell
    counts, n = table.counts.matrix[[row]].toarray()[0], int(table.counts.totals[row])
    alpha = np.concatenate([each[:, table.profile[row]] for _, each in table.chunks()])
    cumulative = special.softmax(-Polya(alpha, n).logpmf(counts)).cumsum()
    alpha = alpha[cumulative.searchsorted((np.arange(200) + 0.5) / 200)]
    a, b, x = alpha[:, k], alpha.sum(axis=1) - alpha[:, k], int(counts[k])
    typical = table.typical_alpha[table.profile[row]]
    if x < n * typical[k] / typical.sum():
        a, b, x = b, a, n - x
    tail = np.mean([upper_tail(*pair, n, x, 1.0) for pair in zip(a, b, strict=True)])
    return cell._replace(tail=float(tail))
