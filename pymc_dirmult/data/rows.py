"""Rows of counts, each tied to the prior that it was drawn under."""

from typing import NamedTuple, Self

import numpy as np
from scipy.sparse import csr_array

from pymc_dirmult.kernels.rows import row_logpmf
from pymc_dirmult.kernels.sums import row_sums


class Rows(NamedTuple):
    """A table in compressed sparse rows, whose priors lie end to end in a flat vector alpha.

    Attributes
    ----------
    prior_starts : ndarray of int64, shape (priors + 1,)
        Prior ``p`` is ``alpha[prior_starts[p]:prior_starts[p + 1]]``.
    priors : ndarray of int64, shape (rows,)
        The prior of each row.
    indptr, indices, counts : ndarray of int64
        The counts of each row, and their positions within its prior. The positions repeat
        cyclically, so a dense table needs only those of its first row.
    """

    prior_starts: np.ndarray
    priors: np.ndarray
    indptr: np.ndarray
    indices: np.ndarray
    counts: np.ndarray

    @classmethod
    def from_table(
        cls,
        table: csr_array,
        prior: np.ndarray | None = None,
        n_priors: int = 1,
        block_starts: np.ndarray | None = None,
    ) -> Self:
        """Tie row ``g`` of a table to row ``prior[g]``, or else row 0, of a matrix of alphas.

        `block_starts` cuts the columns into blocks with a Dirichlet each. Row ``g`` then becomes
        rows ``g * blocks`` to ``(g + 1) * blocks - 1``.
        """
        n_rows, width = table.shape
        prior = np.zeros(n_rows, np.int64) if prior is None else np.asarray(prior, np.int64)
        starts = np.array([0, width]) if block_starts is None else block_starts
        n_blocks = len(starts) - 1
        indptr, indices = table.indptr, table.indices
        if n_blocks > 1:
            block = np.repeat(np.arange(n_blocks), np.diff(starts))[indices]
            row = np.repeat(np.arange(n_rows), np.diff(indptr)) * n_blocks + block
            indptr = np.append(0, np.bincount(row, minlength=n_rows * n_blocks).cumsum())
            indices = indices - starts[block]
        fields = (
            np.append(np.add.outer(width * np.arange(n_priors), starts[:-1]), width * n_priors),
            np.add.outer(n_blocks * prior, np.arange(n_blocks)).ravel(),
            indptr,
            indices,
            table.data,
        )
        return cls(*(np.asarray(field, np.int64) for field in fields))

    @property
    def totals(self) -> np.ndarray:
        """The sum of each row."""
        return row_sums(self.counts, self.indptr)

    @property
    def cells(self) -> np.ndarray:
        """The position in alpha of each count."""
        indices = self.indices
        if indices.size < self.counts.size:
            indices = np.resize(indices, self.counts.size)
        if self.prior_starts.size == 2:
            return indices
        return indices + np.repeat(self.prior_starts[self.priors], np.diff(self.indptr))

    def logpmf(self, alpha: np.ndarray) -> np.ndarray:
        """Return the log-pmf of each row, with its multinomial coefficient."""
        flat = np.ascontiguousarray(alpha, np.float64).reshape(self.prior_starts[-1])
        return row_logpmf(flat, *self)
