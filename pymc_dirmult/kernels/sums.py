"""Sums over the cells of a table in compressed rows. NumPy is slow at them if rows are short."""

import math

import numpy as np
from numba import njit

# Dask's threads reduce several chunks at once.
_checked = njit(cache=True, nogil=True, boundscheck=True, error_model="numpy")


@_checked
def row_sums(values: np.ndarray, indptr: np.ndarray) -> np.ndarray:
    """Add up the values of each row, which may be empty."""
    sums = np.zeros(indptr.size - 1, values.dtype)
    for row in range(sums.size):
        for i in range(np.uint64(indptr[row]), np.uint64(indptr[row + 1])):
            sums[row] += values[i]
    return sums


@_checked
def matching_pairs(
    counts: np.ndarray, indptr: np.ndarray, totals: np.ndarray, places: np.ndarray, n_places: int
) -> tuple[np.ndarray, np.ndarray]:
    """Sum ``x * (x - 1) / sqrt(n * (n - 1))`` by place, for each count x in a row of total n.

    The same pass gives the second result, the sum of ``x * x`` in each row.
    """
    sums, squares = np.zeros(n_places), np.empty(totals.size)
    for row in range(totals.size):
        weight, square = 1 / max(math.sqrt(totals[row] * (totals[row] - 1.0)), 1.0), 0.0
        for i in range(np.uint64(indptr[row]), np.uint64(indptr[row + 1])):
            sums[np.uint64(places[i])] += weight * counts[i] * (counts[i] - 1)
            square += float(counts[i]) ** 2
        squares[row] = square
    return sums, squares
