"""The log probability of each row of a table, and its gradient. `kernels.table` has their sum."""

import math

import numpy as np

from pymc_dirmult.kernels.special import exact, rising
from pymc_dirmult.kernels.table import check_size, log_probability, prior_sum
from pymc_dirmult.kernels.wide import WIDE_FROM, Wide, add, multiply, subtract, wide_rising

_LOG_FACTORIALS = np.array([math.lgamma(n + 1.0) for n in range(256)])


@exact
def _log_factorial(n: float) -> Wide:
    if n < _LOG_FACTORIALS.size:
        return _LOG_FACTORIALS[int(n)], 0.0
    return wide_rising((1.0, 0.0), n)[0]


@exact
def _log_coefficient(a: Wide, n: float) -> Wide:
    """Return ``log_rising(a, n) - log(n!)``."""
    if a[0] <= WIDE_FROM < n:  # With their roles swapped, no large terms cancel.
        return rising(n, a[0])[0] - math.lgamma(a[0]) - math.log(n), 0.0
    return subtract(wide_rising(a, n)[0], _log_factorial(n))


@exact
def sum_log_factorials(counts: np.ndarray, weights: np.ndarray) -> Wide:
    """Sum ``weight * log(count!)``."""
    total = (0.0, 0.0)
    for i in range(counts.size):
        total = add(total, multiply((weights[i], 0.0), _log_factorial(counts[i])))
    return total


@exact
def _concentrations(alpha: np.ndarray, prior_starts: np.ndarray) -> np.ndarray:
    check_size(alpha, prior_starts)
    sums = np.empty((prior_starts.size - 1, 2))
    for p in range(prior_starts.size - 1):
        sums[p, 0], sums[p, 1] = prior_sum(alpha, prior_starts[p], prior_starts[p + 1])
    return sums


@exact
def _at(pairs: np.ndarray, i: int) -> Wide:
    return pairs[i, 0], pairs[i, 1]


@exact
def row_logpmf(
    alpha: np.ndarray,
    prior_starts: np.ndarray,
    priors: np.ndarray,
    indptr: np.ndarray,
    indices: np.ndarray,
    counts: np.ndarray,
) -> np.ndarray:
    """Return the log-pmf of each row, with its multinomial coefficient.

    The arguments after the flat vector `alpha` are the fields of a `data.rows.Rows`.
    """
    concentrations = _concentrations(alpha, prior_starts)
    logpmf = np.empty(priors.size)
    for row in range(priors.size):
        value, n = (0.0, 0.0), 0.0
        for i in range(indptr[row], indptr[row + 1]):
            x = float(counts[i])
            if x > 0.0:
                a = alpha[prior_starts[priors[row]] + indices[i % indices.size]]
                value = add(value, _log_coefficient((a, 0.0), x))
                n += x
            elif x < 0.0:
                value = (np.nan, np.nan)
        normaliser = _log_coefficient(_at(concentrations, priors[row]), n)
        logpmf[row] = log_probability(subtract(value, normaliser))
    return logpmf


@exact
def row_logpmf_pullback(
    alpha: np.ndarray,
    prior_starts: np.ndarray,
    priors: np.ndarray,
    indptr: np.ndarray,
    indices: np.ndarray,
    counts: np.ndarray,
    weights: np.ndarray,
) -> np.ndarray:
    """Return the gradient of ``weights @ row_logpmf(...)`` in `alpha`."""
    concentrations = _concentrations(alpha, prior_starts)
    own, shared = np.zeros((alpha.size, 2)), np.zeros(concentrations.shape)
    for row in range(priors.size):
        p, weight, n = priors[row], (weights[row], 0.0), 0.0
        for i in range(indptr[row], indptr[row + 1]):
            x = float(counts[i])
            if x > 0.0:
                k = prior_starts[p] + indices[i % indices.size]
                slope = multiply(weight, wide_rising((alpha[k], 0.0), x)[1])
                own[k, 0], own[k, 1] = add(_at(own, k), slope)
                n += x
        slope = multiply(weight, wide_rising(_at(concentrations, p), n)[1])
        shared[p, 0], shared[p, 1] = add(_at(shared, p), slope)
    gradient = np.empty(alpha.size)
    for p in range(prior_starts.size - 1):
        for k in range(prior_starts[p], prior_starts[p + 1]):
            gradient[k] = subtract(_at(own, k), _at(shared, p))[0]
    return gradient
