"""Sums of log rising factorials over runs: the ascending, distinct counts that share a base."""

import numpy as np
from numba import njit

from pymc_dirmult.kernels.special import (
    exact,
    is_short,
    rising_in_lockstep,
    short_rising,
    stirling_base,
    stirling_step,
)
from pymc_dirmult.kernels.wide import (
    WIDE_FROM,
    Wide,
    add,
    sum_terms,
    two_sum,
    wide_run,
    wide_terms_in_place,
)

# A run of more counts than this is vectorised by itself. Briefer ones are vectorised side by side.
_BRIEF = 40
# Brief runs are gathered in batches of about this many counts, which stay in the cache.
_BATCH = 512


@njit(cache=True, fastmath={"reassoc", "contract"}, error_model="numpy")
def _stirling_run(
    a: float, counts: np.ndarray, weights: np.ndarray, start: int, stop: int
) -> tuple[float, float]:
    """Sum ``weight * rising(a, count)`` over long counts, in one vectorised loop."""
    shift, rate, base_value, base_slope = stirling_base(a)
    value, slope = 0.0, 0.0
    for i in range(np.uint64(start), np.uint64(stop)):
        d = counts[i] - shift
        step, step_slope = stirling_step(a + shift, d)
        value += weights[i] * (step + d * rate + base_value)
        slope += weights[i] * (step_slope + base_slope)
    return value, slope


@exact
def _first_wide(counts: np.ndarray, start: int, stop: int) -> int:
    """Return where the counts of a run pass `WIDE_FROM`."""
    while start < stop and counts[stop - 1] > WIDE_FROM:
        stop -= 1
    return stop


@exact
def run_sum(
    a: Wide, counts: np.ndarray, weights: np.ndarray, start: int, stop: int
) -> tuple[Wide, Wide]:
    """Sum ``weight * rising(a, count)``, and its derivative, over ascending counts."""
    value, slope = 0.0, 0.0
    while start < stop and is_short(a[0], counts[start]):
        term, term_slope = short_rising(a[0], counts[start])
        value += weights[start] * term
        slope += weights[start] * term_slope
        start += 1
    wide_start = _first_wide(counts, start, stop)
    if start < wide_start:
        term, term_slope = _stirling_run(a[0], counts, weights, start, wide_start)
        value += term
        slope += term_slope
    if wide_start == stop:
        return (value, 0.0), (slope, 0.0)
    wide, wide_slope = wide_run(a, counts[wide_start:stop], weights[wide_start:stop])
    return add(wide, (value, 0.0)), add(wide_slope, (slope, 0.0))


@njit(cache=True, fastmath={"contract"}, error_model="numpy")
def _risings_in_place(bases: np.ndarray, counts: np.ndarray, size: int) -> None:
    """Replace the first `size` of the bases by the values of `rising`, and counts by its slopes."""
    for i in range(size):
        bases[i], counts[i] = rising_in_lockstep(bases[i], counts[i])


@exact
def _add_wide_ends(
    alpha: np.ndarray,
    run_starts: np.ndarray,
    counts: np.ndarray,
    weights: np.ndarray,
    runs: np.ndarray,
    slopes: tuple[np.ndarray, np.ndarray],
) -> Wide:
    """Sum the counts above `WIDE_FROM` of some brief runs, and add to each one's derivative."""
    total, (high, low), terms = (0.0, 0.0), slopes, np.empty(4 * (_BATCH + _BRIEF))
    edges, first, size = np.zeros(_BATCH + 1, np.int64), 0, 0
    for last, k in enumerate(runs):
        stop = run_starts[np.int64(k) + 1]
        for i in range(_first_wide(counts, run_starts[k], stop), stop):
            at, size = 4 * size, size + 1
            terms[at], terms[at + 1], terms[at + 2] = alpha[k], counts[i], weights[i]
        edges[last + 1 - first] = size
        if size >= _BATCH or last == runs.size - 1:
            wide_terms_in_place(terms, size)
            for j, run in enumerate(runs[first : last + 1]):
                value, slope = sum_terms(terms, edges[j], edges[j + 1])
                total, (high[run], low[run]) = add(total, value), add(slope, (high[run], 0.0))
            first, size = last + 1, 0
    return total


@exact
def cell_sums(
    alpha: np.ndarray, run_starts: np.ndarray, counts: np.ndarray, weights: np.ndarray
) -> tuple[Wide, np.ndarray, np.ndarray]:
    """Sum the runs of all `alpha`, and return the high and low parts of each one's derivative."""
    used, n_used = np.empty(alpha.size, np.uint64), 0
    for k in range(alpha.size):
        used[n_used] = k
        n_used += run_starts[k] < run_starts[k + 1]

    total, high, low = (0.0, 0.0), np.zeros(alpha.size), np.zeros(alpha.size)
    values, slopes = np.empty(_BATCH + _BRIEF), np.empty(_BATCH + _BRIEF)
    places, size = np.empty((_BATCH + _BRIEF, 2), np.uint64), 0
    unfinished, n_unfinished = np.empty(n_used, np.uint64), 0
    for k in used[:n_used]:
        start, stop = run_starts[k], run_starts[np.int64(k) + 1]
        if stop - start <= _BRIEF and 1e-300 < alpha[k] < 1e300:
            if counts[stop - 1] > WIDE_FROM:
                unfinished[n_unfinished], stop = k, _first_wide(counts, start, stop)
                n_unfinished += 1
            for i in range(np.uint64(start), np.uint64(stop)):
                values[size], slopes[size] = alpha[k], counts[i]
                places[size, 0], places[size, 1] = k, i
                size += 1
        else:
            value, (high[k], low[k]) = run_sum((alpha[k], 0.0), counts, weights, start, stop)
            total = add(total, value)
        if size >= _BATCH or k == used[n_used - 1]:
            _risings_in_place(values, slopes, size)
            rounded, errors = total
            for j in range(size):
                weight = weights[places[j, 1]]
                high[places[j, 0]] += weight * slopes[j]
                rounded, error = two_sum(rounded, weight * values[j])
                errors += error
            total, size = (rounded, errors), 0
    if n_unfinished:
        runs = unfinished[:n_unfinished]
        total = add(total, _add_wide_ends(alpha, run_starts, counts, weights, runs, (high, low)))
    return total, high, low
