"""Double-double arithmetic, for the rising factorials of very large counts.

A log-pmf near -20 is a difference of terms near 2e10 when the counts reach 1e9, so float64 alone
would keep five decimals. A wide number is an unevaluated sum ``(high, low)`` of two floats
(Dekker 1971).
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numba import float64, njit
from numba.extending import intrinsic

from pymc_dirmult.kernels.special import (
    STIRLING_FROM,
    exact,
    rising,
    rising_in_lockstep,
    stirling_tails,
)

Wide = tuple[float, float]

# Up to this count, float64 rounding of one rising factorial stays below 1e-10.
WIDE_FROM = 8192.0

_ONE = (1.0, 0.0)
_LOG_2 = (0.6931471805599453, 2.3190468138462996e-17)
_THIRD = (0.3333333333333333, 1.850371707708594e-17)
_FIFTH = (0.2, -1.1102230246251566e-17)
_SEVENTH = (0.14285714285714285, 7.93016446160826e-18)

# Written out inside their callers, so that a loop over counts can be vectorised.
_in_line = njit(cache=True, fastmath=False, error_model="numpy", forceinline=True)


@intrinsic
def _fma(_context: Any, _x: float, _y: float, _z: float) -> tuple[Any, Callable]:
    """Return ``x * y + z`` with a single rounding."""
    return float64(float64, float64, float64), lambda _, builder, __, args: builder.fma(*args)


@_in_line
def _normalise(high: float, low: float) -> Wide:
    total = high + low
    return total, low - (total - high)


@_in_line
def two_sum(x: float, y: float) -> Wide:
    """Return the rounded sum of two floats, and its rounding error."""
    total = x + y
    part = total - x
    return total, (x - (total - part)) + (y - part)


@_in_line
def add(x: Wide, y: Wide) -> Wide:
    """Return ``x + y``."""
    total, error = two_sum(x[0], y[0])
    return _normalise(total, error + (x[1] + y[1]))


@_in_line
def subtract(x: Wide, y: Wide) -> Wide:
    """Return ``x - y``."""
    return add(x, (-y[0], -y[1]))


@_in_line
def multiply(x: Wide, y: Wide) -> Wide:
    """Return ``x * y``."""
    product = x[0] * y[0]
    return _normalise(product, _fma(x[0], y[0], -product) + (x[0] * y[1] + x[1] * y[0]))


@_in_line
def _divide(x: Wide, y: Wide) -> Wide:
    quotient = x[0] / y[0]
    return _normalise(quotient, subtract(x, multiply(y, (quotient, 0.0)))[0] / y[0])


@_in_line
def _log_growth(base: Wide, step: Wide) -> Wide:
    """Return ``log(1 + step / base)`` to 22 digits, by the reduction of `special.log1p`."""
    biased = np.float64(math.sqrt(2.0) * (1.0 + step[0] * (1.0 / base[0]))).view(np.int64) >> 52
    power = np.int64(biased << 52).view(np.float64)
    near = (base[0] * power, base[1] * power)
    s = _divide(add(step, subtract(base, near)), add(step, add(base, near)))
    u = multiply(s, s)
    tail = 0.0
    for j in range(12):
        tail = _fma(tail, u[0], 1.0 / (31 - 2 * j))
    series = add(_FIFTH, multiply(add(_SEVENTH, multiply((tail, 0.0), u)), u))
    series = add(_ONE, multiply(add(_THIRD, multiply(series, u)), u))
    doublings = (np.float64(np.int32(biased - 1023)), 0.0)
    return add(multiply(doublings, _LOG_2), multiply((2.0 * s[0], 2.0 * s[1]), series))


@_in_line
def _stirling(a: Wide, n: float, head: tuple[float, float]) -> tuple[Wide, Wide]:
    """Extend ``head = rising(a, STIRLING_FROM)`` to a count above `WIDE_FROM`, without a branch."""
    base, step = add(a, (STIRLING_FROM, 0.0)), (n - STIRLING_FROM, 0.0)
    end, growth = add(base, step), _log_growth(base, step)
    rate = subtract(_log_growth(_ONE, subtract(base, _ONE)), _ONE)
    base_tail, base_slope = stirling_tails(base[0])
    end_tail, end_slope = stirling_tails(end[0])
    bulk = add(multiply(subtract(end, (0.5, 0.0)), growth), multiply(step, rate))
    return (
        add(bulk, (head[0] + (end_tail - base_tail), 0.0)),
        add(growth, (head[1] + (end_slope - base_slope), 0.0)),
    )


@exact
def wide_rising(a: Wide, n: float) -> tuple[Wide, Wide]:
    """Return `special.rising` with an absolute error that does not grow with `n`."""
    if n <= WIDE_FROM:
        value, slope = rising(a[0], n)
        return (value, 0.0), (slope, 0.0)
    return _stirling(a, n, rising(a[0], STIRLING_FROM))


@exact
def wide_run(a: Wide, counts: np.ndarray, weights: np.ndarray) -> tuple[Wide, Wide]:
    """Sum ``weight * wide_rising(a, count)`` over counts above `WIDE_FROM`."""
    head, terms = rising(a[0], STIRLING_FROM), np.empty(4 * counts.size)
    for i in range(counts.size):
        _store(terms, i, weights[i], _stirling(a, counts[i], head))
    return sum_terms(terms, 0, counts.size)


@exact
def wide_terms_in_place(terms: np.ndarray, size: int) -> None:
    """Work out many terms for `sum_terms`, side by side.

    Each has four places. The first three hold `a`, which must be a normal number, a count above
    `WIDE_FROM`, and a weight.
    """
    for i in range(size):
        a, n, weight = terms[4 * i], terms[4 * i + 1], terms[4 * i + 2]
        _store(terms, i, weight, _stirling((a, 0.0), n, rising_in_lockstep(a, STIRLING_FROM)))


@_in_line
def _store(terms: np.ndarray, i: int, weight: float, term: tuple[Wide, Wide]) -> None:
    terms[4 * i], terms[4 * i + 1] = multiply((weight, 0.0), term[0])
    terms[4 * i + 2], terms[4 * i + 3] = multiply((weight, 0.0), term[1])


@_in_line
def sum_terms(terms: np.ndarray, start: int, stop: int) -> tuple[Wide, Wide]:
    """Add up the values, and the slopes, of a stretch of terms."""
    value, slope = (0.0, 0.0), (0.0, 0.0)
    for i in range(start, stop):
        value = add(value, (terms[4 * i], terms[4 * i + 1]))
        slope = add(slope, (terms[4 * i + 2], terms[4 * i + 3]))
    return value, slope
