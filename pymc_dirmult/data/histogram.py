"""The sufficient statistics of a table of counts."""

from typing import NamedTuple, Self

import numpy as np
from scipy.sparse import csr_array

from pymc_dirmult.data.rows import Rows
from pymc_dirmult.kernels.rows import sum_log_factorials
from pymc_dirmult.kernels.table import table_logp


class Histogram(NamedTuple):
    """How often each count occurs under each alpha, and each row total under each prior.

    The priors, of any lengths, lie end to end in one flat vector alpha. Run ``k`` lists the
    distinct non-zero counts under ``alpha[k]``, and run ``alpha.size + p`` the distinct non-zero
    totals of the rows that have prior ``p``.

    Attributes
    ----------
    prior_starts : ndarray of int64, shape (priors + 1,)
        Prior ``p`` is ``alpha[prior_starts[p]:prior_starts[p + 1]]``.
    run_starts : ndarray of int64, shape (alpha.size + priors + 1,)
        Where each run starts in `counts` and `weights`.
    counts, weights : ndarray of float64
        The values, ascending within a run, and how often each occurs.
    offset : ndarray of float64, shape (2,)
        Two terms whose sum is the log multinomial coefficient, or zeros for a sequence.
    """

    prior_starts: np.ndarray
    run_starts: np.ndarray
    counts: np.ndarray
    weights: np.ndarray
    offset: np.ndarray

    @classmethod
    def from_table(
        cls, table: csr_array, prior: np.ndarray | None = None, n_priors: int = 1
    ) -> Self:
        """Summarise a table whose row ``g`` has prior number ``prior[g]``, or else prior 0."""
        return cls.from_rows(Rows.from_table(table, prior, n_priors))

    @classmethod
    def from_rows(cls, rows: Rows) -> Self:
        """Summarise `rows`."""
        return cls.from_cells(rows.prior_starts, rows.cells, rows.counts, rows.priors, rows.totals)

    @classmethod
    def from_cells(
        cls,
        prior_starts: np.ndarray,
        cells: np.ndarray,
        counts: np.ndarray,
        priors: np.ndarray,
        totals: np.ndarray,
        cell_weights: np.ndarray | None = None,
        total_weights: np.ndarray | None = None,
    ) -> Self:
        """Summarise `counts` under ``alpha[cells]`` and row `totals` under `priors`.

        The weights say how often each count and each total occurs; by default once.
        """
        cell_runs, cell_counts, cell_weights = distinct(cells, counts, cell_weights)
        total_runs, total_counts, total_weights = distinct(priors, totals, total_weights)
        runs = np.concatenate([cell_runs, prior_starts[-1] + total_runs])
        values = np.concatenate([cell_counts, total_counts]).astype(np.float64)
        signed = np.concatenate([-cell_weights, total_weights]).astype(np.float64)
        return cls(
            prior_starts=np.asarray(prior_starts, np.int64),
            run_starts=np.searchsorted(runs, np.arange(prior_starts[-1] + len(prior_starts))),
            counts=values,
            weights=np.abs(signed),
            offset=np.array(sum_log_factorials(values, signed)),
        )

    def logp(self, alpha: np.ndarray) -> tuple[float, np.ndarray]:
        """Return the table's log probability and its gradient, shaped like `alpha`."""
        flat = np.ascontiguousarray(alpha, np.float64).reshape(self.prior_starts[-1])
        value, gradient = table_logp(flat, *self)
        return value, gradient.reshape(np.shape(alpha))


def distinct(
    runs: np.ndarray, counts: np.ndarray, weights: np.ndarray | None = None
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the distinct (run, non-zero count) pairs in order, and how often each occurs.

    With `weights`, each pair that is given stands for that many.
    """
    n_runs, base = int(runs.max(initial=0)) + 1, int(counts.max(initial=0)) + 1
    if n_runs * base <= counts.size:
        frequencies = np.bincount(runs * np.int64(base) + counts, weights)
        keys = np.flatnonzero(frequencies)
        frequencies = frequencies[keys]
    elif weights is None:
        keys = np.ravel_multi_index((runs, counts), (n_runs, base))
        keys, frequencies = np.unique(keys, return_counts=True)
    else:
        keys = np.ravel_multi_index((runs, counts), (n_runs, base))
        keys, pair = np.unique(keys, return_inverse=True)
        frequencies = np.bincount(pair, weights)
    runs, counts = np.divmod(keys, base)
    return runs[counts > 0], counts[counts > 0], frequencies[counts > 0].astype(np.int64)
