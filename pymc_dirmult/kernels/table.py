"""The log probability of a table of counts whose Dirichlets are integrated out.

A row ``x`` with total ``n`` and prior ``alpha`` contributes
``sum_k log_rising(alpha_k, x_k) - log_rising(sum(alpha), n)``. That is the probability of a
sequence; the probability of the counts adds the log multinomial coefficient. An ``alpha_k`` of
zero is allowed, and makes a count in category ``k`` impossible.
"""

import math

import numpy as np

from pymc_dirmult.kernels.runs import cell_sums, run_sum
from pymc_dirmult.kernels.special import exact
from pymc_dirmult.kernels.wide import Wide, add, subtract, two_sum


@exact
def prior_sum(alpha: np.ndarray, start: int, stop: int) -> Wide:
    """Sum one prior, or return NaN if it has a negative entry."""
    high, low = 0.0, 0.0
    for k in range(np.uint64(start), np.uint64(stop)):
        if alpha[k] < 0.0:
            return np.nan, np.nan
        high, error = two_sum(high, alpha[k])
        low += error
    return two_sum(high, low)


@exact
def check_size(alpha: np.ndarray, prior_starts: np.ndarray) -> None:
    """Refuse a flat `alpha` that the priors do not fill."""
    if alpha.size != prior_starts[-1]:
        raise ValueError("The prior's shape does not match the counts: give one alpha a category.")


@exact
def log_probability(value: Wide) -> float:
    """Round to a float. NaN comes from an invalid prior or an impossible count."""
    return -np.inf if math.isnan(value[0]) else value[0]


@exact
def table_logp(
    alpha: np.ndarray,
    prior_starts: np.ndarray,
    run_starts: np.ndarray,
    counts: np.ndarray,
    weights: np.ndarray,
    offset: np.ndarray,
) -> tuple[float, np.ndarray]:
    """Return a table's log probability and its gradient in the flat vector `alpha`.

    The other arguments are the fields of a `data.histogram.Histogram`.
    """
    check_size(alpha, prior_starts)
    logp, gradient, low = cell_sums(alpha, run_starts, counts, weights)
    logp = add(logp, (offset[0], offset[1]))
    for prior in range(prior_starts.size - 1):
        start, stop = prior_starts[prior], prior_starts[prior + 1]
        run = alpha.size + prior
        concentration = prior_sum(alpha, start, stop)
        value, shared = run_sum(
            concentration, counts, weights, run_starts[run], run_starts[run + 1]
        )
        logp = subtract(logp, value)
        for k in range(np.uint64(start), np.uint64(stop)):
            gradient[k] = (gradient[k] - shared[0]) + (low[k] - shared[1])
    return log_probability(logp), gradient


@exact
def scaled_logp(
    alpha: np.ndarray,
    factors: np.ndarray,
    prior_starts: np.ndarray,
    run_starts: np.ndarray,
    counts: np.ndarray,
    weights: np.ndarray,
) -> np.ndarray:
    """Return what each prior's rows gain in log probability when `alpha` is scaled by each factor.

    The shape is (factors, priors), and the other arguments are as for `table_logp`.
    """
    gains = np.empty((factors.size, prior_starts.size - 1))
    for prior in range(gains.shape[1]):
        unscaled = (0.0, 0.0)
        for i in range(-1, factors.size):
            factor, logp, total = 1.0 if i < 0 else factors[i], (0.0, 0.0), (0.0, 0.0)
            for k in range(prior_starts[prior], prior_starts[prior + 1]):
                a, start, stop = (factor * alpha[k], 0.0), run_starts[k], run_starts[k + 1]
                logp, total = add(logp, run_sum(a, counts, weights, start, stop)[0]), add(total, a)
            start, stop = run_starts[alpha.size + prior], run_starts[alpha.size + prior + 1]
            logp = subtract(logp, run_sum(total, counts, weights, start, stop)[0])
            if i < 0:
                unscaled = logp
            else:
                gains[i, prior] = subtract(logp, unscaled)[0]
    return gains
