"""The collapsed Gibbs sweep for any network of count tables.

Each table is a sum of weighted *entries*. A *link* ties an entry to a label: raising the label by
one moves the entry by a fixed number of rows or columns. To redraw a label, take its entries out
of their tables and weigh each value by the probability of putting them back there.
"""

import math
from typing import NamedTuple

import numpy as np
from numba import njit

from pymc_dirmult.kernels.special import log_rising
from pymc_dirmult.kernels.stream import inner, kernel

# Products are trusted between this and its inverse, far from where a float gives out.
_TINY = 1e-140
# Up to this weight, multiplying out a rising factorial is faster than taking its log.
_SHORT = 12

_inlined = njit(cache=True, error_model="numpy", inline="always")

# Where one table lies in the flat arrays of `Tables`.
LAYOUT = np.dtype(
    [
        (field, np.int64)
        for field in (
            *("first_cell", "cells_per_row", "cells_per_column"),
            *("first_alpha", "alphas_per_row", "alphas_per_column"),
            "first_row",
        )
    ]
)
ENTRY = np.dtype(
    [("row", np.int32), ("column", np.int32), ("table", np.int64), ("weight", np.float64)]
)
LINK = np.dtype([("entry", np.int64), ("row_step", np.int32), ("column_step", np.int32)])


class Tables(NamedTuple):
    """Every table's counts and prior, end to end, and their sums by row."""

    layout: np.ndarray
    counts: np.ndarray
    alpha: np.ndarray
    totals: np.ndarray
    concentrations: np.ndarray


class Links(NamedTuple):
    """The links of label ``i`` are ``links[starts[i]:starts[i + 1]]``.

    It is `separate` if its entries have weight one and never share a row, so that none
    changes the probability of another.
    """

    starts: np.ndarray
    links: np.ndarray
    separate: np.ndarray


@_inlined
def _locate(layout: np.ndarray, table: int, row: int, column: int) -> tuple[int, int, int]:
    """Return the flat positions of a cell, its alpha and its row."""
    at = layout[table]
    return (
        at.first_cell + np.int64(row) * at.cells_per_row + np.int64(column) * at.cells_per_column,
        at.first_alpha + row * at.alphas_per_row + column * at.alphas_per_column,
        at.first_row + row,
    )


@kernel
def count(tables: Tables, entries: np.ndarray) -> None:
    """Add the entries to the counts and the totals."""
    for entry in entries:
        cell, _, row = _locate(tables.layout, entry.table, entry.row, entry.column)
        tables.counts[cell] += entry.weight
        tables.totals[row] += entry.weight


@inner
def _weigh_in_turn(
    tables: Tables, entries: np.ndarray, links: np.ndarray, old: int, weights: np.ndarray
) -> None:
    """Turn each value's log-likelihood into its weight, for entries that may share cells.

    The entries go back one after another, so that each sees those before it: a repeated word
    gets its rising factorial, and a document its Dirichlet-multinomial ratio.
    """
    layout, counts, alpha, totals, concentrations = tables
    for k in range(weights.size):
        product = 1.0
        for sign in (1.0, -1.0):
            for link in links:
                entry = entries[link.entry]
                cell, prior, row = _locate(
                    layout,
                    entry.table,
                    entry.row + (k - old) * link.row_step,
                    entry.column + (k - old) * link.column_step,
                )
                above, below = counts[cell] + alpha[prior], totals[row] + concentrations[row]
                counts[cell] += sign * entry.weight
                totals[row] += sign * entry.weight
                if sign < 0:
                    continue
                if entry.weight > _SHORT or above < _TINY * below:
                    weights[k] += log_rising(above, entry.weight) - log_rising(below, entry.weight)
                    continue
                for j in range(int(entry.weight)):
                    product *= (above + j) / (below + j)
                    if product < _TINY:
                        weights[k] += math.log(product)
                        product = 1.0
        weights[k] += math.log(product)
    _exponentiate(weights)


@_inlined
def _exponentiate(weights: np.ndarray) -> None:
    """Replace log weights by weights whose largest is one. NaN counts as impossible."""
    largest = -np.inf
    for weight in weights:
        if weight > largest:
            largest = weight
    for k in range(weights.size):
        weights[k] = math.exp(weights[k] - largest) if weights[k] > -np.inf else 0.0


@_inlined
def choose(weights: np.ndarray, total: float, uniform: float, old: int) -> int:
    """Draw in proportion to the weights, or keep the old value if none is possible."""
    remaining, chosen = uniform * total, 0
    for k in range(weights.size):
        remaining -= weights[k]
        chosen += remaining >= 0.0
        # Leaving early costs a mispredicted branch, which pays only if many values are left.
        if k % 16 == 15 and remaining < 0.0:
            break
    return chosen if chosen < weights.size else old


@kernel
def draw_from_logs(log_weights: np.ndarray, uniform: float, old: int) -> int:
    """Draw a value in proportion to ``exp(log_weights)``, which are overwritten."""
    _exponentiate(log_weights)
    return choose(log_weights, _total(log_weights), uniform, old)


@kernel
def sweep(
    labels: np.ndarray,
    links: Links,
    entries: np.ndarray,
    tables: Tables,
    log_likelihood: np.ndarray,
    uniforms: np.ndarray,
    weights: np.ndarray,
) -> int:
    """Redraw each label in turn from its exact conditional, and return how many changed.

    `labels`, `entries` and the counts in `tables` are updated in place. `log_likelihood` has
    shape (labels, values) and holds all that is not a table; it is empty if there is nothing.
    `weights` is room for one number for each value.
    """
    layout, counts, alpha, totals, concentrations = tables
    starts, all_links, separate = links
    moved = 0
    for i in range(labels.size):
        old, total = labels[i], 0.0
        for position in range(starts[i], starts[i + 1]):
            entry = entries[all_links[position].entry]
            cell, _, row = _locate(layout, entry.table, entry.row, entry.column)
            counts[cell] -= entry.weight
            totals[row] -= entry.weight

        if separate[i]:
            for k in range(weights.size):
                weights[k] = log_likelihood[i, k] if log_likelihood.size else 1.0
            if log_likelihood.size:
                _exponentiate(weights)
            for position in range(starts[i], starts[i + 1]):
                link = all_links[position]
                _weigh_alone(
                    layout, counts, alpha, totals, concentrations, entries, link, old, weights
                )
            total = _total(weights)
        if not _TINY < total < 1 / _TINY:
            for k in range(weights.size):
                weights[k] = log_likelihood[i, k] if log_likelihood.size else 0.0
            _weigh_in_turn(tables, entries, all_links[starts[i] : starts[i + 1]], old, weights)
            total = _total(weights)

        new = choose(weights, total, uniforms[i], old)
        for position in range(starts[i], starts[i + 1]):
            link = all_links[position]
            entry = entries[link.entry]
            entry.row += (new - old) * link.row_step
            entry.column += (new - old) * link.column_step
            cell, _, row = _locate(layout, entry.table, entry.row, entry.column)
            counts[cell] += entry.weight
            totals[row] += entry.weight
        labels[i] = new
        moved += new != old
    return moved


@_inlined
def _weigh_alone(
    layout: np.ndarray,
    counts: np.ndarray,
    alpha: np.ndarray,
    totals: np.ndarray,
    concentrations: np.ndarray,
    entries: np.ndarray,
    link: np.record,
    old: int,
    weights: np.ndarray,
) -> None:
    """Multiply each value's weight by the predictive probability of one entry."""
    entry = entries[link.entry]
    first_row, first_column = entry.row - old * link.row_step, entry.column - old * link.column_step
    cell, prior, row = _locate(layout, entry.table, first_row, first_column)
    after = _locate(layout, entry.table, first_row + link.row_step, first_column + link.column_step)
    cell_step, prior_step = after[0] - cell, after[1] - prior
    # Written out, the usual steps become vector instructions.
    if cell_step == 1 and prior_step == 0:
        _multiply(weights, counts, cell, 1, alpha, prior, 0)
    elif cell_step == 1 and prior_step == 1:
        _multiply(weights, counts, cell, 1, alpha, prior, 1)
    else:
        _multiply(weights, counts, cell, cell_step, alpha, prior, prior_step)
    if link.row_step == 1:
        for k in range(weights.size):
            weights[k] /= totals[np.uint64(row + k)] + concentrations[np.uint64(row + k)]
    elif link.row_step != 0:
        for k in range(weights.size):
            at = row + k * link.row_step
            weights[k] /= totals[at] + concentrations[at]


@_inlined
def _multiply(
    weights: np.ndarray, x: np.ndarray, i: int, i_step: int, y: np.ndarray, j: int, j_step: int
) -> None:
    """Multiply by the sum of two strided runs. Unsigned positions need no test for negatives."""
    for k in range(weights.size):
        weights[k] *= x[np.uint64(i + k * i_step)] + y[np.uint64(j + k * j_step)]


@njit(cache=True, fastmath={"reassoc"}, forceinline=True)
def _total(weights: np.ndarray) -> float:
    total = 0.0
    for k in range(weights.size):
        total += weights[k]
    return total


@njit(cache=True, error_model="numpy")
def nonzero_cells(counts: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the int64 ``(rows, columns, counts)`` of the non-zero cells of a dense table."""
    flat, width, n = counts.ravel(), counts.shape[1], 0
    for i in range(flat.size):
        n += flat[i] != 0
    # One spare place lets the loop write before it knows whether to keep, without a branch.
    places, n = np.empty(n + 1, np.int64), 0
    for i in range(flat.size):
        places[np.uint64(n)] = i
        n += flat[i] != 0
    rows, values = np.empty(n, np.int64), np.empty(n, np.int64)
    for i in range(n):
        rows[i], values[i] = np.uint64(places[i]) // np.uint64(width), flat[places[i]]
        places[i] -= rows[i] * width
    return rows, places[:n], values
