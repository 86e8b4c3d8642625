"""The Dirichlet-multinomial one count at a time: marginal CDFs, and draws that need no Dirichlet.

Both ways of drawing are exact, and take one alpha and one total for each row of the result.
"""

import math

import numpy as np

from pymc_dirmult.kernels.special import exact, log_rising
from pymc_dirmult.kernels.wide import add

# Over this many steps from an exact log probability, rounding stays below that of the exact one.
STRETCH = 256


@exact
def urn_counts(alpha: np.ndarray, totals: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Draw balls one by one, putting each back with another of its colour."""
    counts = np.zeros(alpha.shape, np.int64)
    for row in range(totals.size):
        concentration = alpha[row].sum()
        for drawn in range(totals[row]):
            position = rng.random() * (concentration + drawn)
            colour = 0
            for k in range(alpha.shape[1]):
                if alpha[row, k] > 0.0:
                    colour = k
                    position -= alpha[row, k] + counts[row, k]
                    if position < 0.0:
                        break
            counts[row, colour] += 1
    return counts


@exact
def _log_step(a: float, b: float, total: int, x: int) -> float:
    """Return the beta-binomial's log probability of ``x + 1`` minus that of `x`."""
    return math.log((a + x) / (x + 1)) + math.log((total - x) / (b + (total - x - 1)))


@exact
def beta_binomial_cdfs(
    totals: np.ndarray, a: np.ndarray, b: np.ndarray, lengths: np.ndarray, anchors: np.ndarray
) -> np.ndarray:
    """Return the first `lengths` values of some CDFs, end to end.

    `anchors` likewise holds their log probabilities at each multiple of `STRETCH`.
    """
    cdfs, at, used = np.empty(lengths.sum()), 0, 0
    for i in range(lengths.size):
        cdf, log_mass = (0.0, 0.0), 0.0
        for x in range(lengths[i]):
            if x % STRETCH:
                log_mass += _log_step(a[i], b[i], totals[i], x - 1)
            else:
                log_mass, used = anchors[used], used + 1
            cdf = add(cdf, (math.exp(log_mass), 0.0))
            cdfs[at + x] = cdf[0] if x < totals[i] else 1.0
        at += lengths[i]
    return cdfs


@exact
def _first_of_two(a: float, b: float, total: int, rng: np.random.Generator) -> int:
    """Draw the first of two negative binomials, of sizes `a` and `b`, given their sum.

    Their common success probability cancels. This inverts the CDF, in logs as the first terms
    may underflow.
    """
    uniform = rng.random()
    log_mass = log_rising(b, total) - log_rising(a + b, total)
    for x in range(total):
        uniform -= math.exp(log_mass)
        if uniform < 0.0:
            return x
        log_mass += _log_step(a, b, total, x)
    return total


@exact
def conditioned_counts(
    alpha: np.ndarray, totals: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """Draw independent negative binomials of sizes alpha, conditioned on their sum.

    Each is drawn against the sum of those before it, which is negative binomial too. Rejecting
    draws with the wrong sum would never end at small alpha.
    """
    counts = np.zeros(alpha.shape, np.int64)
    for row in range(totals.size):
        left, sums = totals[row], np.cumsum(alpha[row])
        for k in range(alpha.shape[1] - 1, -1, -1):
            if k == 0 or sums[k - 1] == 0.0:
                counts[row, k] = left
                break
            if alpha[row, k] > 0.0:
                counts[row, k] = _first_of_two(alpha[row, k], sums[k - 1], left, rng)
                left -= counts[row, k]
    return counts
