"""An estimating function for the ICC whose mean is zero whatever each block's proportions are.

Remove one observation at random from a row of total n, and let ``y`` be the remaining counts.
With ``odds = icc / (1 - icc)``, the Pólya urn scheme implies that::

    r[k] = (1 + odds * (n - 1)) * (removed category == k) - odds * y[k]

has conditional mean ``pi[k]`` given ``y``. For two rows g and h, therefore,
``sum((f(y_g) - f(y_h)) * (r_g - r_h))`` has mean zero for any function ``f``: a Stein identity
from which ``pi`` has cancelled. We average it over the removed observations and sum it over the
pairs of rows. The choice ``f(y) = log(1 + y / offset)`` approximates the likelihood's score.

Applying the identity again, with the estimating function as a factor of ``f``, gives the
variance. We omit one interaction between the two removed observations, which vanishes at an ICC
of 0 and is at most of relative order ``1 / n``.

Pair weights are products of row weights, so two passes over the non-zero counts suffice.
"""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple, Self

import numpy as np
from scipy.sparse import csr_array

from pymc_dirmult.data.chunks import each_chunk
from pymc_dirmult.data.counts import Counts
from pymc_dirmult.data.stack import Stack

# Tables in memory are processed in batches of about this many cells, to bound temporary arrays.
_BATCH_CELL_COUNT = 100_000
# Relative to the block's sum. A smaller weight would be lost when a dominant row is subtracted.
_MIN_RELATIVE_WEIGHT = 1e-9


class SteinSums(NamedTuple):
    """The estimating function ``dispersion - noise - odds * slope``, with blocks on the last axis.

    Attributes
    ----------
    dispersion : ndarray
        The weighted covariance of ``x / n`` and ``f(x)`` between rows, summed over categories.
    noise, slope : ndarray
        `dispersion` has the same mean as ``noise + odds * slope``.
    variance_coefficients : ndarray
        The three coefficients of the variance estimate, a polynomial in the odds, ascending.
    """

    dispersion: np.ndarray
    noise: np.ndarray
    slope: np.ndarray
    variance_coefficients: np.ndarray


class RowWeights(NamedTuple):
    """Row weights and the offset of ``f``, which depend only on row totals and a pilot ICC.

    Attributes
    ----------
    pilot_icc : float
        A preliminary estimate. It affects the efficiency and not the Stein identity.
    min_weight, weight_sum : ndarray, shape (blocks,)
        A constant added to the weight of each non-empty row, and the sum of the weights.
    relative_offset : ndarray, shape (blocks,)
        The offset of ``f`` divided by the row total: a weighted mean of ``1 / n``.
    effective_group_count : ndarray, shape (blocks,)
        Kish's effective number of rows, at least 2.
    """

    pilot_icc: float
    min_weight: np.ndarray
    weight_sum: np.ndarray
    relative_offset: np.ndarray
    effective_group_count: np.ndarray

    @classmethod
    def from_stack(cls, stack: Stack, pilot_icc: float) -> Self:
        """Compute the weights' constants for blocks that each have a non-empty row."""
        totals = np.maximum(stack.totals, 1.0)
        row_counts = stack.sizes * (stack.totals > 0)
        weights = _compute_squared_effective_totals(totals, pilot_icc)
        min_weight = _MIN_RELATIVE_WEIGHT * stack.by_block(row_counts * weights)
        weights += min_weight[stack.blocks]
        weight_sum = stack.by_block(row_counts * weights)
        # The lower bound keeps the means below defined for a block with a single row.
        complements = np.maximum(1 - weights / weight_sum[stack.blocks], _MIN_RELATIVE_WEIGHT)
        pair_weights = weights * complements
        pair_weight_sum = stack.by_block(row_counts * pair_weights)
        relative_offset = stack.by_block(row_counts * pair_weights / totals) / pair_weight_sum
        group_count = pair_weight_sum**2 / stack.by_block(row_counts * pair_weights**2)
        return cls(pilot_icc, min_weight, weight_sum, relative_offset, np.maximum(group_count, 2))


def _compute_squared_effective_totals(totals: np.ndarray, icc: float) -> np.ndarray:
    return (totals / (1 + icc * (totals - 1))) ** 2


class _CellTerms:
    """Per-cell quantities of a batch of matrices, each given with the index of its block."""

    def __init__(
        self, batch: Sequence[tuple[int, csr_array]], block_offsets: np.ndarray, weights: RowWeights
    ) -> None:
        block_indices, matrices = zip(*batch, strict=True)
        self.count = np.concatenate([matrix.data for matrix in matrices], dtype=float)
        self.block = np.repeat(block_indices, [matrix.data.size for matrix in matrices])
        columns = np.concatenate([matrix.indices for matrix in matrices])
        self.category = columns + block_offsets[self.block]
        self.category_count = block_offsets[-1]
        row_lengths = np.concatenate([np.diff(matrix.indptr) for matrix in matrices])
        self._row = np.arange(row_lengths.size).repeat(row_lengths)
        self.total = self.sum_within_rows(self.count)
        self.weight = _compute_squared_effective_totals(self.total, weights.pilot_icc)
        self.weight += weights.min_weight[self.block]
        self.weight_sum = weights.weight_sum[self.block]
        self.offset = self.total * weights.relative_offset[self.block]
        self.proportion = self.count / self.total
        # f(x), f(x) - f(x - 1), f(x - 1), and the mean of f(y) over the removed observation.
        self.f = np.log1p(self.count / self.offset)
        self.f_step = np.log1p(1 / (self.offset + (self.count - 1)))
        self.f_reduced = self.f - self.f_step
        self.f_mean = self.f - self.proportion * self.f_step
        # The mean of f(y) * r over the removed observation is `intercept - odds * slope`.
        self.intercept = self.proportion * self.f_reduced
        self.slope = (1 - self.proportion) * self.count * self.f_step

    def sum_within_rows(self, values: np.ndarray) -> np.ndarray:
        """Return, for each cell, the sum of `values` over its row."""
        return np.bincount(self._row, values)[self._row]

    def sum_other_rows(self, weighted_sum: np.ndarray, row_values: Any) -> np.ndarray:
        """Convert a `weighted_sum` over all rows to a pair-weighted sum over the other rows."""
        return (weighted_sum - self.weight * row_values) * self.weight / self.weight_sum


def _sum_by_category(cells: _CellTerms) -> np.ndarray:
    """First pass: return four weighted column sums."""
    terms = cells.proportion, cells.f_mean, cells.intercept, cells.slope
    return np.array(
        [np.bincount(cells.category, cells.weight * term, cells.category_count) for term in terms]
    )


def _sum_by_block(
    cells: _CellTerms, category_sums: np.ndarray, block_sums: np.ndarray
) -> np.ndarray:
    """Second pass: return the six rows of `SteinSums`, given the sums of the first pass."""
    count, total, proportion = cells.count, cells.total, cells.proportion
    sum_rows, sum_others = cells.sum_within_rows, cells.sum_other_rows
    pair_weight = sum_others(cells.weight_sum, 1)
    other_proportion = sum_others(category_sums[0, cells.category], proportion)
    other_f = sum_others(category_sums[1, cells.category], cells.f_mean)
    other_intercept = sum_others(block_sums[2, cells.block], sum_rows(cells.intercept))
    other_slope = sum_others(block_sums[3, cells.block], sum_rows(cells.slope))

    # Suffixes 0 and 1 mark coefficients of the odds. First, the row's part of the estimating
    # function, given that its removed observation is from this cell.
    contrast = pair_weight * cells.f_reduced - other_f
    conditional_0 = contrast + cells.f_step * other_proportion
    conditional_0 += other_intercept - sum_rows(cells.f * other_proportion)
    conditional_1 = total * contrast + cells.f_step * pair_weight * count
    conditional_1 += sum_rows(count * (other_f - pair_weight * cells.f)) - other_slope

    # Second, the decrease in the estimating function when this cell's count decreases by 1.
    reduced_step = np.log1p(1 / (cells.offset + np.maximum(count - 2, 0))) * (count - 1) / total
    decrease_0 = contrast / total + reduced_step * (pair_weight - other_proportion)
    decrease_0 -= (1 - proportion) * cells.f_step * other_proportion
    decrease_1 = pair_weight * ((total - count + 1) * reduced_step - cells.slope)

    terms = (
        cells.f * (pair_weight * proportion - other_proportion),
        cells.f_step * proportion * (pair_weight - other_proportion),
        cells.slope * pair_weight,
        proportion * conditional_0 * decrease_0,
        proportion * (conditional_0 * decrease_1 + conditional_1 * decrease_0),
        proportion * conditional_1 * decrease_1,
    )
    return np.array([np.bincount(cells.block, term, block_sums.shape[1]) for term in terms])


def _iterate_batches(tables: Sequence[Counts]) -> Iterator[list[tuple[int, csr_array]]]:
    """Yield the tables that are in memory, splitting large ones and joining small ones."""
    batch: list[tuple[int, csr_array]] = []
    cell_count = 0
    for block_index, table in enumerate(tables):
        if table.lazy is not None:
            continue
        for matrix in _split_rows(table.matrix):
            if cell_count >= _BATCH_CELL_COUNT:
                yield batch
                batch, cell_count = [], 0
            batch.append((block_index, matrix))
            cell_count += matrix.data.size
    if batch:
        yield batch


def _split_rows(matrix: csr_array) -> Iterator[csr_array]:
    if matrix.data.size <= _BATCH_CELL_COUNT:
        yield matrix
        return
    row_count = matrix.shape[0]
    step = max(1, row_count * _BATCH_CELL_COUNT // matrix.data.size)
    yield from (matrix[start : start + step] for start in range(0, row_count, step))


def compute_stein_sums(
    tables: Sequence[Counts], block_offsets: np.ndarray, weights: RowWeights
) -> SteinSums:
    """Compute each block's sums. Block ``b`` has the columns from ``block_offsets[b]``."""

    def sum_over_cells(reduce_cells: Callable[[_CellTerms], np.ndarray]) -> Any:
        def reduce_batch(batch: Sequence[tuple[int, csr_array]]) -> np.ndarray:
            return reduce_cells(_CellTerms(batch, block_offsets, weights))

        return sum(map(reduce_batch, _iterate_batches(tables))) + _sum_on_dask(reduce_batch, tables)

    category_sums = sum_over_cells(_sum_by_category)
    block_sums = np.add.reduceat(category_sums, block_offsets[:-1], axis=1)
    sums = sum_over_cells(lambda cells: _sum_by_block(cells, category_sums, block_sums))
    return SteinSums(sums[0], sums[1], sums[2], sums[3:])


def _sum_on_dask(reduce_batch: Callable, tables: Sequence[Counts]) -> Any:
    """Sum `reduce_batch` over the chunks of the tables that are on Dask; 0 if there are none."""
    lazy_arrays = {
        index: table.lazy for index, table in enumerate(tables) if table.lazy is not None
    }
    if not lazy_arrays:
        return 0
    import dask

    @dask.delayed
    def reduce_chunk(block_index: int, chunk: csr_array) -> Any:
        return sum(reduce_batch([(block_index, matrix)]) for matrix in _split_rows(chunk))

    chunk_sums = [
        reduce_chunk(block_index, chunk)
        for block_index, lazy_array in lazy_arrays.items()
        for _, chunk in each_chunk(lazy_array)
    ]
    return dask.delayed(sum)(chunk_sums).compute()
