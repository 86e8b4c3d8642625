"""Loops over stored draws of assignments, which keep their integer dtype."""

import numpy as np
from numba import njit

# A result that belongs to another model may hold any value.
_njit_checked = njit(cache=True, boundscheck=True, error_model="numpy", _nrt=False)


@_njit_checked
def count_pairs(
    table: np.ndarray, row_indices: np.ndarray, assignments: np.ndarray, columns: np.ndarray
) -> None:
    """Add one to ``table[row_indices[assignments[i]], columns[i]]`` for each ``i``."""
    for i in range(assignments.size):
        table[np.uint64(row_indices[np.uint64(assignments[i])]), np.uint64(columns[i])] += 1


@_njit_checked
def count_values(table: np.ndarray, draws: np.ndarray) -> None:
    """Add one to ``table[i, draw[i]]`` for each draw and each ``i``."""
    for draw in draws:
        for i in range(draw.size):
            table[i, np.uint64(draw[i])] += 1


@_njit_checked
def add_chosen(
    table: np.ndarray, slots: np.ndarray, rows: np.ndarray, columns: np.ndarray, weights: np.ndarray
) -> None:
    """Add each entry to its row of `table`, in the column ``slots[row, column]``."""
    for i in range(rows.size):
        row = np.uint64(rows[i])
        table[row, slots[row, np.uint64(columns[i])]] += weights[i]


@_njit_checked
def rename_values(assignments: np.ndarray, permutation: np.ndarray, out: np.ndarray) -> None:
    """Write ``permutation[assignments]`` to `out`."""
    for i in range(assignments.size):
        out[i] = permutation[np.uint64(assignments[i])]


@_njit_checked
def compute_modes(draws: np.ndarray, counts: np.ndarray, out: np.ndarray) -> None:
    """Write each column's most frequent value, the lowest if tied, to `out`.

    `counts` is a workspace that holds a zero for each possible value.
    """
    for i in range(out.size):
        best_key = 0
        for value in draws[:, i]:
            counts[np.uint64(value)] += 1
            best_key = max(best_key, (counts[np.uint64(value)] + 1) * counts.size - 1 - value)
        for value in draws[:, i]:
            counts[np.uint64(value)] = 0
        out[i] = counts.size - 1 - best_key % counts.size


@_njit_checked
def add_shares(
    table: np.ndarray,
    scales: np.ndarray,
    row_indices: np.ndarray,
    rows: np.ndarray,
    columns: np.ndarray,
    weights: np.ndarray,
) -> None:
    """Add each entry over its row's total to row ``row_indices[row]``, unless that is negative.

    `scales` holds what each row's prior adds to its total, and is left with one over the total.
    """
    for i in range(rows.size):
        index = row_indices[np.uint64(rows[i])]
        if index >= 0:
            scales[np.uint64(index)] += weights[i]
    for index in range(scales.size):
        scales[index] = 1.0 / scales[index]
    for i in range(rows.size):
        index = row_indices[np.uint64(rows[i])]
        if index >= 0:
            table[np.uint64(index), np.uint64(columns[i])] += weights[i] * scales[np.uint64(index)]
