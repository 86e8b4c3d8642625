"""The probability of new rows under each component of a mixture, with its shares integrated out."""

from typing import NamedTuple, Self

import numpy as np
from scipy import sparse

from pymc_dirmult.kernels.seating import draw_sorted_tables, log_risings
from pymc_dirmult.kernels.tally import add_entries


class SortedCells(NamedTuple):
    """The non-zero cells of a table, in order of their counts, and the total of each row."""

    rows: np.ndarray
    columns: np.ndarray
    counts: np.ndarray
    totals: np.ndarray

    @classmethod
    def of(cls, matrix: sparse.csr_array) -> Self:
        """Read a table."""
        cells = matrix.tocoo()
        order = np.argsort(cells.data, kind="stable")
        rows, columns = (each[order].astype(np.int64) for each in cells.coords)
        return cls(rows, columns, cells.data[order].astype(float), matrix.sum(axis=1).astype(float))

    def by_row(self, values: np.ndarray) -> np.ndarray:
        """Add up a value of each cell."""
        return np.bincount(self.rows, values, self.totals.size).astype(float, copy=False)


def pooled(cells: SortedCells, labels: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """Add up the counts, by the label of their row and by their column."""
    table = np.zeros(shape)
    add_entries(table, labels.astype(np.int64), cells.rows, cells.columns, cells.counts)
    return table


def pooled_tables(
    cells: SortedCells, labels: np.ndarray, alpha: np.ndarray, stream: np.ndarray
) -> np.ndarray:
    """Draw each cell's tables under the alpha of its row's label, and add them up as `pooled`."""
    places = (labels.astype(np.int64) * alpha.shape[1]).take(cells.rows) + cells.columns
    drawn = _tables(alpha.take(places), cells, stream)
    return pooled(cells._replace(counts=drawn), labels, alpha.shape)


def _tables(alpha: np.ndarray, cells: SortedCells, stream: np.ndarray) -> np.ndarray:
    """Draw the Chinese restaurant tables of each cell, given its alpha."""
    drawn = np.ones(alpha.size)
    draw_sorted_tables(np.asarray(alpha, float), cells.counts, drawn, stream)
    return drawn


def log_sequences(alpha: np.ndarray, cells: SortedCells) -> np.ndarray:
    """Return each row's Dirichlet-multinomial log probability, as a sequence."""
    terms, norms = _log_risings(alpha, cells)
    return cells.by_row(terms) - norms


def _log_risings(alpha: np.ndarray, cells: SortedCells) -> tuple[np.ndarray, np.ndarray]:
    """Return the terms of `log_sequences` for each cell, and those for each row."""
    alpha = np.asarray(alpha, float)
    terms, norms = alpha.take(cells.columns), np.full(cells.totals.size, alpha.sum())
    log_risings(terms, cells.counts)
    log_risings(norms, cells.totals)
    return terms, norms


def log_overdispersed(
    weights: np.ndarray, concentration: float, cells: SortedCells, stream: np.ndarray
) -> np.ndarray:
    """Estimate `log_sequences` where alpha is a concentration times ``Dirichlet(weights)``.

    The estimate is unbiased before its log is taken. It is the value at the mean alpha, times the
    importance weight of tables drawn there, which is near one. Drawing alpha instead would all but
    rule out any component that has not yet seen one of a row's words.
    """
    shares = weights / weights.sum()
    alpha = concentration * shares
    drawn = _tables(alpha.take(cells.columns), cells, stream)
    terms, norms = _log_risings(weights, cells._replace(counts=drawn, totals=cells.by_row(drawn)))
    terms -= drawn * np.log(shares).take(cells.columns)
    at_mean, its_norms = _log_risings(alpha, cells)
    return cells.by_row(terms + at_mean) - norms - its_norms
