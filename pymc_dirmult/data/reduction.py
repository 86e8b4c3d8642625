"""What is left of a table of counts when the order and the labels of its rows are forgotten."""

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np
import pandas as pd
from scipy.sparse import csr_array

from pymc_dirmult.data.histogram import Histogram, distinct
from pymc_dirmult.kernels.sums import matching_pairs


class Reduction(NamedTuple):
    """The histograms of a table and two sums over its cells, all of which add across its rows.

    They give the likelihood of one shared alpha, the moment estimate of the ICC and the score
    test, so none of these reads the table again. All but `matches` are whole numbers, and so do
    not depend on how the rows were divided.

    Attributes
    ----------
    columns, counts, frequencies : ndarray of int64
        The distinct pairs of a category and a non-zero count, and how often each occurs.
    totals, sizes : ndarray of int64
        The distinct row totals, ascending and zero included, and the number of rows with each.
    squares : ndarray of float64
        The sum of the squared counts in the rows with each total.
    matches : ndarray of float64, shape (categories,)
        The sum over each column of `matching_pairs`.
    """

    columns: np.ndarray
    counts: np.ndarray
    frequencies: np.ndarray
    totals: np.ndarray
    sizes: np.ndarray
    squares: np.ndarray
    matches: np.ndarray

    @classmethod
    def of(cls, matrix: csr_array, totals: np.ndarray) -> Self:
        """Reduce a canonical CSR matrix, whose rows have these `totals`."""
        counts, columns = matrix.data, matrix.indices
        matches, squares = matching_pairs(counts, matrix.indptr, totals, columns, matrix.shape[1])
        return cls(*distinct(columns, counts), *_by_total(totals, None, squares), matches)

    @classmethod
    def add(cls, parts: Sequence[Self]) -> Self:
        """Return the reduction of several tables, one on top of the other."""
        *joined, matches = zip(*parts, strict=True)
        fields = [np.concatenate(each) for each in joined]
        return cls(*distinct(*fields[:3]), *_by_total(*fields[3:]), np.sum(matches, axis=0))

    @property
    def category_totals(self) -> np.ndarray:
        """The sum of each column, as floats."""
        return np.bincount(self.columns, self.counts * self.frequencies, self.matches.size)

    @property
    def histogram(self) -> Histogram:
        """The sufficient statistics for one alpha that all rows share."""
        cells = self.columns, self.counts, np.zeros_like(self.totals), self.totals
        starts = np.array([0, self.matches.size])
        return Histogram.from_cells(starts, *cells, self.frequencies, self.sizes)


def _by_total(
    totals: np.ndarray, sizes: np.ndarray | None, squares: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    kind, totals = pd.factorize(totals, sort=True)
    return totals, np.bincount(kind, sizes).astype(np.int64), np.bincount(kind, squares)
