"""The sums of many tables, end to end, so that no estimate has to loop over the tables."""

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np

from pymc_dirmult.data.counts import Counts
from pymc_dirmult.kernels.sums import row_sums

_SMALL = 10_000  # With more non-zero counts than this, a block repays a reduction of its own.


class Stack(NamedTuple):
    """Like a `Reduction` of each block, but a pair or a total may be listed more than once.

    Attributes
    ----------
    starts : ndarray of int64, shape (blocks + 1,)
        Block ``b`` has the columns from ``starts[b]`` up to ``starts[b + 1]``.
    columns, counts, frequencies : ndarray of int64
        Pairs of a column and a non-zero count, and how often each occurs.
    blocks, totals, sizes : ndarray of int64
        Pairs of a block and a row total, and how often each occurs.
    squares : ndarray of float64
        The sum of the squared counts in those rows.
    """

    starts: np.ndarray
    columns: np.ndarray
    counts: np.ndarray
    frequencies: np.ndarray
    blocks: np.ndarray
    totals: np.ndarray
    sizes: np.ndarray
    squares: np.ndarray

    @classmethod
    def of(cls, tables: Sequence[Counts]) -> Self:
        """Stack tables. Small blocks in memory are read all at once, and not reduced one by one."""
        starts = np.cumsum([0, *(len(table.categories) for table in tables)])
        in_memory = len(tables) > 1 and all(table.lazy is None for table in tables)
        if in_memory and sum(table.matrix.data.size for table in tables) < _SMALL * len(tables):
            parts = [(t.matrix.indices, t.matrix.data, t.matrix.indptr[1:]) for t in tables]
            columns, counts, ends = map(np.concatenate, zip(*parts, strict=True))
            n_cells, _, n_rows = np.array([list(map(len, part)) for part in parts]).T
            indptr = np.append(0, ends + np.repeat(n_cells.cumsum() - n_cells, n_rows))
            totals = row_sums(counts, indptr)
            squares = row_sums(np.square(counts, dtype=float), indptr)
            frequencies, sizes = np.ones_like(counts), np.ones_like(totals)
        else:
            fields = zip(*(table.reduction for table in tables), strict=True)
            columns, counts, frequencies, totals, sizes, squares, _ = map(np.concatenate, fields)
            n_cells = [table.reduction.counts.size for table in tables]
            n_rows = [table.reduction.totals.size for table in tables]
        columns = columns + starts[:-1].repeat(n_cells)
        blocks = np.arange(len(tables)).repeat(n_rows)
        return cls(starts, columns, counts, frequencies, blocks, totals, sizes, squares)

    @property
    def category_totals(self) -> np.ndarray:
        """The sum of each column, as floats."""
        return np.bincount(self.columns, self.counts * self.frequencies, self.starts[-1])

    def by_block(self, values: np.ndarray) -> np.ndarray:
        """Sum one value for each of `totals` within each block."""
        return np.bincount(self.blocks, values, self.starts.size - 1)
