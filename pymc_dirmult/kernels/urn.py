"""Labels drawn one by one from Pólya urns."""

import numpy as np
from numba import njit

from pymc_dirmult.kernels.stream import inner
from pymc_dirmult.kernels.tally import sum_by_key


@njit(cache=True)
def draw_from_urns(
    cumulative: np.ndarray, rows: np.ndarray, known: np.ndarray, uniforms: np.ndarray
) -> np.ndarray:
    """Return the labels that follow the `known` ones, one for each of the `uniforms`.

    After ``n`` labels in a row whose prior sums to ``A``, the next one copies one of them with
    probability ``n / (n + A)`` and otherwise comes from the prior. No proportions are drawn, so
    nothing underflows at a tiny alpha.

    Parameters
    ----------
    cumulative : ndarray, shape (1 or rows, columns)
        The running sums of each prior.
    rows : ndarray
        The row of each known label and then of each new one.
    """
    for row in rows:
        if row < 0 or 1 < cumulative.shape[0] <= row:
            raise IndexError("`group` must lie between 0 and the last row of `a`.")
    # Only the rows that occur get an urn, so that large row numbers cost nothing.
    labels, by_row = np.empty(rows.size, np.int64), np.empty(rows.size, np.int64)
    for i in range(rows.size):
        labels[i] = 1
    used, seen = sum_by_key(rows, labels)
    starts, end, urn = np.empty(used.size, np.int64), 0, 0
    for i in range(used.size):
        starts[i], end, seen[i] = end, end + seen[i], 0
    for i in range(rows.size):
        row = rows[i]
        urn = urn if used[urn] == row else _first_above(used, row - 1)
        if i < known.size:
            label = known[i]
        else:
            prior = cumulative[row if cumulative.shape[0] > 1 else 0]
            if not 0 < prior[-1] < np.inf:
                raise ValueError("`a` must have a positive and finite sum.")
            position = uniforms[i - known.size] * (seen[urn] + prior[-1])
            if position < seen[urn]:
                label = by_row[starts[urn] + int(position)]
            else:
                label = _first_above(prior, position - seen[urn])
        labels[i] = by_row[starts[urn] + seen[urn]] = label
        seen[urn] += 1
    return labels[known.size :]


@inner
def _first_above(cumulative: np.ndarray, position: float) -> int:
    """Bisect. A position that rounding has put at the very end gets the last possible label."""
    low, high = 0, cumulative.size - 1
    while low < high:
        middle = (low + high) // 2
        if cumulative[middle] > position or cumulative[middle] == cumulative[-1]:
            high = middle
        else:
            low = middle + 1
    return low
