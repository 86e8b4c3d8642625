"""From a list of labels to the histogram of its table, without building the table."""

import numpy as np
from numba import njit

_DIGIT_BITS = 11

type HistogramFields = tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray, np.ndarray]


@njit(cache=True)
def bucket_starts(keys: np.ndarray, n_buckets: int) -> np.ndarray:
    """Return where each key's run would start in the sorted `keys`, and then their number."""
    starts = np.zeros(n_buckets + 1, np.int64)
    for key in keys:
        starts[key + 1] += 1
    for bucket in range(n_buckets):
        starts[bucket + 1] += starts[bucket]
    return starts


@njit(cache=True)
def _radix_sort(keys: np.ndarray, weights: np.ndarray, top: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the keys, none above `top`, in ascending order and with their weights."""
    shift = 0
    while shift < 63 and top >> shift:
        digits = np.empty_like(keys)
        for i in range(keys.size):
            digits[i] = (keys[i] >> shift) & (2**_DIGIT_BITS - 1)
        places = bucket_starts(digits, 2**_DIGIT_BITS)
        sorted_keys, sorted_weights = np.empty_like(keys), np.empty_like(weights)
        for i in range(keys.size):
            place = places[digits[i]]
            sorted_keys[place], sorted_weights[place] = keys[i], weights[i]
            places[digits[i]] += 1
        keys, weights = sorted_keys, sorted_weights
        shift += _DIGIT_BITS
    return keys, weights


@njit(cache=True)
def sum_by_key(keys: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the distinct keys that have any weight, ascending, and the weight of each.

    Both arguments are non-negative int64 vectors. The time is linear in their length.
    """
    top = np.int64(0)
    for key in keys:
        top = max(top, key)
    distinct, sums = np.empty_like(keys), np.empty_like(weights)
    n = 0
    if top <= 4 * keys.size + 2**_DIGIT_BITS:
        dense = np.zeros(top + 1, np.int64)
        for i in range(keys.size):
            dense[keys[i]] += weights[i]
        for key in range(top + 1):
            if dense[key]:
                distinct[n], sums[n] = key, dense[key]
                n += 1
        return distinct[:n], sums[:n]
    keys, weights = _radix_sort(keys, weights, top)
    for i in range(keys.size):
        if n and distinct[n - 1] == keys[i]:
            sums[n - 1] += weights[i]
        elif weights[i]:
            distinct[n], sums[n] = keys[i], weights[i]
            n += 1
    return distinct[:n], sums[:n]


@njit(cache=True)
def count_cells(
    rows: np.ndarray, columns: np.ndarray, weights: np.ndarray, n_columns: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Add up weighted entries into the ``(rows, columns, counts)`` of the non-zero cells."""
    keys = np.empty(rows.size, np.int64)
    for i in range(rows.size):
        keys[i] = rows[i] * n_columns + columns[i]
    keys, counts = sum_by_key(keys, weights)
    cell_rows = np.empty_like(keys)
    for i in range(keys.size):
        cell_rows[i] = keys[i] // n_columns
        keys[i] -= cell_rows[i] * n_columns
    return cell_rows, keys, counts


@njit(cache=True)
def cell_histogram(
    rows: np.ndarray,
    columns: np.ndarray,
    counts: np.ndarray,
    n_priors: int,
    n_columns: int,
    symmetric: bool,
) -> HistogramFields:
    """Return the fields of the `Histogram` of a sequence, given its non-zero cells.

    The rows share one prior if `n_priors` is 1, and otherwise have one each. A symmetric prior
    is laid out as the pair ``(a, (n_columns - 1) * a)`` with every count under the first: that
    has the right sum, and keeps the histogram as small for a vocabulary as for a coin.
    """
    width = 2 if symmetric else n_columns
    filled_rows, totals = sum_by_key(rows, counts)
    span = 1
    for total in totals:
        span = max(span, total + 1)
    keys = np.empty(counts.size + totals.size, np.int64)
    for i in range(counts.size):
        run = (rows[i] * width if n_priors > 1 else 0) + (0 if symmetric else columns[i])
        keys[i] = run * span + counts[i]
    for i in range(totals.size):
        run = n_priors * width + (filled_rows[i] if n_priors > 1 else 0)
        keys[counts.size + i] = run * span + totals[i]
    return _lay_out(keys, np.ones_like(keys), span, n_priors, width)


@njit(cache=True)
def symmetric_histogram(frequencies: np.ndarray, totals: np.ndarray) -> HistogramFields:
    """Return `cell_histogram` for one symmetric prior, given how many cells hold each count."""
    span = 1
    for total in totals:
        span = max(span, total + 1)
    keys = np.empty(frequencies.size + totals.size, np.int64)
    weights = np.empty_like(keys)
    for count in range(frequencies.size):
        keys[count], weights[count] = count, frequencies[count]
    for i in range(totals.size):
        keys[frequencies.size + i] = 2 * span + totals[i]
        weights[frequencies.size + i] = totals[i] > 0
    return _lay_out(keys, weights, span, np.int64(1), np.int64(2))


@njit(cache=True)
def _lay_out(
    keys: np.ndarray, occurrences: np.ndarray, span: int, n_priors: int, width: int
) -> HistogramFields:
    """Return the fields of a `Histogram`, from keys of the form ``run * span + count``."""
    runs, frequencies = sum_by_key(keys, occurrences)
    values, weights = np.empty(runs.size), np.empty(runs.size)
    for i in range(runs.size):
        values[i], weights[i] = runs[i] % span, frequencies[i]
        runs[i] //= span
    prior_starts = np.arange(0, (n_priors + 1) * width, width)
    return prior_starts, bucket_starts(runs, n_priors * (width + 1)), values, weights, np.zeros(2)


@njit(cache=True)
def entry_histogram(
    rows: np.ndarray,
    columns: np.ndarray,
    weights: np.ndarray,
    n_priors: int,
    n_rows: int,
    n_columns: int,
    symmetric: bool,
) -> HistogramFields:
    """Return `cell_histogram` of weighted entries. One outside the table makes it impossible."""
    n, possible = rows.size, True
    for i in range(n):
        possible &= 0 <= rows[i] < n_rows and 0 <= columns[i] < n_columns and weights[i] >= 0
    n = n if possible else 0
    cells = count_cells(rows[:n], columns[:n], weights[:n], n_columns)
    fields = cell_histogram(cells[0], cells[1], cells[2], n_priors, n_columns, symmetric)
    if not possible:
        fields[-1][0] = -np.inf
    return fields


@njit(cache=True, boundscheck=True)
def add_entries(
    table: np.ndarray,
    places: np.ndarray,
    rows: np.ndarray,
    columns: np.ndarray,
    weights: np.ndarray,
) -> None:
    """Add each entry to row ``places[row]`` of a dense table, unless that is negative."""
    for i in range(rows.size):
        place = places[np.uint64(rows[i])]
        if place >= 0:
            table[place, np.uint64(columns[i])] += weights[i]
