"""Sums over a household's number of purchases, from which all NBD-Dirichlet tables follow.

The number of purchases ``n`` is negative binomial. A set of brands with Dirichlet weight ``a``,
against ``rest`` for the others, is missed on all ``n`` occasions with probability
``rising(rest, n) / rising(a + rest, n)``.
"""

import math

import numpy as np
from numba import njit

from pymc_dirmult.kernels.special import decay, exact, inlined, log1p, log_rising

# A sum with fewer terms is taken term by term. A longer one is thinned after its first `_HEAD`.
_LONG, _HEAD = 512, 32
# The thinned nodes come in whole vectors of this length.
_LANES = 8

type Rule = tuple[np.ndarray, np.ndarray, np.ndarray]

_summing = njit(cache=True, fastmath={"reassoc", "contract"}, error_model="numpy")


@inlined
def _tails_apart(z: float, a: float) -> float:
    """Subtract `special.stirling_tails` at ``z + a`` from that at ``z >= _HEAD``, in factors."""
    r, q = 1.0 / z, 1.0 / (z + a)
    product, squares = r * q, r * r + q * q
    second = squares + product
    fourth = squares * second - product * product
    sixth = squares * fourth - product * product * second
    return a * product * (1 / 12 - second * (1 / 360) + fourth * (1 / 1260) - sixth * (1 / 1680))


@inlined
def _log_ratio(base: float, a: float, d: float, log_growth: float) -> float:
    """Return ``log(rising(base + a, d) / rising(base, d))`` for ``base >= _HEAD`` and a real `d`.

    `log_growth` is ``log1p(d / (base + a))``, which all sets of brands share. No term is much
    larger than the result, however the three arguments compare.
    """
    overlap = log1p(a * d / (base * (base + a + d)))
    bulk = a * log_growth + d * log1p(a / (base + d)) - (base - 0.5) * overlap
    return bulk + (_tails_apart(base, a) - _tails_apart(base + d, a))


@inlined
def _thinned(step: float, growth: float) -> tuple[float, float]:
    """Return a smooth map that is the identity at first, then exponential, and its slope."""
    brake = math.exp(4.0) * decay(growth * step)
    extra = decay(brake) / brake
    return step + extra / growth, 1.0 + extra * (1.0 + brake)


@exact
def _log_pmf(n: int, mean: float, shape: float) -> float:
    coefficient = log_rising(shape, float(n)) - math.lgamma(n + 1.0)
    return coefficient - n * math.log1p(shape / mean) - shape * math.log1p(mean / shape)


@exact
def _thinned_rule(
    mean: float, shape: float, head: int, steps: np.ndarray, growth: float
) -> tuple[np.ndarray, np.ndarray]:
    """Return how far past `head` each step leads, and the weight of that number of purchases."""
    beyond, weights = np.empty(steps.size), np.empty(steps.size)
    start, rate = _log_pmf(head, mean, shape), math.log1p(shape / mean)
    base, gap, sign = head + min(shape, 1.0), abs(shape - 1.0), math.copysign(1.0, shape - 1.0)
    for i in range(steps.size):
        d, slope = _thinned(steps[i], growth)
        coefficient = sign * _log_ratio(base, gap, d, log1p(d / (base + gap)))
        beyond[i], weights[i] = d, slope * decay(d * rate - coefficient - start)
    return beyond, weights


@exact
def purchase_rule(mean: float, shape: float, most: int) -> Rule:
    """Return a rule that sums a function of ``n >= 1`` over a negative binomial.

    Heavy buying needs millions of terms, but far from zero the terms vary smoothly. There their
    sum equals their integral, and so does the trapezoid rule after a smooth change of variable,
    both with exponentially small error. Nodes that spread geometrically therefore give the same
    sum, to ten digits or more.

    The rule is the probabilities of ``n = 1, 2, ..., head``, and then the nodes ``n - head`` with
    their weights. `most` is the largest number of purchases of a brand that will be asked about.
    """
    dispersion = 1.0 + mean / shape
    sd = math.sqrt(mean * dispersion)
    first, last = mean - 9.0 * sd, mean + 9.0 * sd + 36.0 * dispersion
    head = math.ceil(last) if last < _LONG else _HEAD + most
    pmf = np.empty(head)
    pmf[0] = math.exp(_log_pmf(np.int64(1), mean, shape))
    for n in range(1, head):
        pmf[n] = pmf[n - 1] * ((shape + n) / (n + 1) * (mean / (mean + shape)))

    growth, start = 0.5 / math.sqrt(4.0 + mean / dispersion + most), 0.0
    while head + _thinned(start + 64.0, growth)[0] < first:
        start += 64.0
    stop = start
    while head + _thinned(stop, growth)[0] < last:
        stop += _LANES
    beyond, weights = _thinned_rule(mean, shape, head, np.arange(start + 1, stop + 1), growth)
    return pmf, beyond, weights


@inlined
def _decay_and_rest(y: float) -> tuple[float, float]:
    """Return ``exp(-y)`` and one minus it, each to full relative precision."""
    kept, series = decay(y), 1.0
    for power in range(8, 1, -1):
        series = 1.0 - y * (1.0 / power) * series
    return kept, y * series if y < 0.05 else 1.0 - kept


@exact
def _log_growths(beyond: np.ndarray, start: float) -> np.ndarray:
    logs = np.empty(beyond.size)
    for i in range(beyond.size):
        logs[i] = log1p(beyond[i] / start)
    return logs


@exact
def _further_chances(
    base: float, a: float, beyond: np.ndarray, log_growths: np.ndarray, chances: np.ndarray
) -> None:
    """Fill two rows with a set's chances of being missed and hit on the occasions `beyond` a head.

    Both are kept because neither is accurate as one minus the other.
    """
    missed, hit = chances[0], chances[1]
    for i in range(beyond.size):
        missed[i] = _log_ratio(base, a, beyond[i], log_growths[i])
    # Two short loops keep more of their steps in flight than one long one.
    for i in range(beyond.size):
        missed[i], hit[i] = _decay_and_rest(missed[i])


@_summing
def reach(mean: np.ndarray, shape: np.ndarray, a: np.ndarray, rest: np.ndarray) -> np.ndarray:
    """Return three means over households, each of shape (draws, sets) like `a` and `rest`.

    They are of: buying from the set; buying, but only outside it; and the number of purchases in
    the category, counted for those who buy from the set. In a draw, all ``a + rest`` are equal.
    """
    sums = np.zeros((3, *a.shape))
    for draw in range(mean.size):
        pmf, beyond, weights = purchase_rule(mean[draw], shape[draw], np.int64(0))
        own, other, head = a[draw], rest[draw], pmf.size
        S, missed, hit = own[0] + other[0], np.ones(own.size), np.zeros(own.size)
        inside, outside, purchases = sums[0, draw], sums[1, draw], sums[2, draw]
        for n in range(head):
            weight, unit = pmf[n], 1.0 / (S + n)
            for j in range(own.size):
                hit[j] += missed[j] * unit * own[j]
                missed[j] *= unit * (other[j] + n)
                inside[j] += weight * hit[j]
                outside[j] += weight * missed[j]
                purchases[j] += weight * (n + 1) * hit[j]
        log_growths, chances = _log_growths(beyond, S + head), np.empty((2, beyond.size))
        for j in range(own.size if beyond.size else 0):
            _further_chances(other[j] + head, own[j], beyond, log_growths, chances)
            buying, missing, bought = 0.0, 0.0, 0.0
            for i in range(beyond.size):
                buyers = weights[i] * (hit[j] + missed[j] * chances[1, i])
                buying += buyers
                missing += weights[i] * chances[0, i]
                bought += buyers * (head + beyond[i])
            inside[j] += buying
            outside[j] += missed[j] * missing
            purchases[j] += bought
    return sums


@inlined
def _one_more(r: int, n: float, a: float, rest: float) -> float:
    """Return the chance of ``r + 1`` purchases of a brand among `n`, over the chance of `r`."""
    return (n - r) * (a + r) / ((r + 1.0) * (rest + (n - r - 1.0)))


@_summing
def frequencies(
    mean: np.ndarray, shape: np.ndarray, a: np.ndarray, rest: np.ndarray, most: int
) -> np.ndarray:
    """Return the chance of 1 to `most` purchases of each brand, of shape (draws, most, brands)."""
    sums = np.zeros((mean.size, most, a.shape[1]))
    for draw in range(mean.size):
        pmf, beyond, weights = purchase_rule(mean[draw], shape[draw], most)
        own, other, head = a[draw], rest[draw], pmf.size
        S, missed, terms = own[0] + other[0], np.ones(own.size), np.empty(own.size)
        for n in range(head):
            for j in range(own.size):
                missed[j] *= (other[j] + n) / (S + n)
                terms[j] = pmf[n] * missed[j]
            for r in range(min(most, n + 1)):
                for j in range(own.size):
                    terms[j] *= _one_more(r, n + 1.0, own[j], other[j])
                    sums[draw, r, j] += terms[j]
        log_growths, chances = _log_growths(beyond, S + head), np.empty((2, beyond.size))
        for j in range(own.size if beyond.size else 0):
            _further_chances(other[j] + head, own[j], beyond, log_growths, chances)
            for r in range(most):
                total = 0.0
                for i in range(beyond.size):
                    chances[0, i] *= _one_more(r, head + beyond[i], own[j], other[j])
                    total += weights[i] * chances[0, i]
                sums[draw, r, j] += missed[j] * total
    return sums
