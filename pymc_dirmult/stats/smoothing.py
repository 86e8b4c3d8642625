"""ArviZ's leave-one-out scores by Pareto smoothing (Vehtari et al. 2024), for many rows at once.

ArviZ smooths one row at a time, which on a panel takes far longer than sampling did.
"""

import numpy as np

from pymc_dirmult.kernels.over_draws import fill_exponential_sums, mean_log_factors

FEWEST_DRAWS = 25


def loo_scores(log_likelihood: np.ndarray, efficiency: float) -> np.ndarray:
    """Return each row's score when it is left out, when it is left in, and its Pareto k.

    Parameters
    ----------
    log_likelihood : ndarray, shape (rows, draws)
    efficiency : float
        The effective sample size over the number of draws.

    Returns
    -------
    ndarray, shape (rows, 3)
        A k is infinite if no Pareto tail could be fitted.
    """
    n_draws = log_likelihood.shape[1]
    size = int(3 * np.sqrt(n_draws / efficiency) if n_draws * efficiency > 225 else n_draws / 5)
    ordered = np.partition(log_likelihood, size)
    ordered[:, :size].sort()
    least, most = ordered[:, :1], ordered.max(axis=1)
    # A draw's weight is the reciprocal of its likelihood, scaled so that the largest is one.
    log_tail, (body, likelihood) = least - ordered[:, size - 1 :: -1], np.empty((2, len(ordered)))
    fill_exponential_sums(ordered, size, most, body, likelihood)
    k, smoothed = _smooth(np.exp(log_tail), np.exp(least - ordered[:, [size]]))
    log_smoothed = np.where(np.isfinite(k), np.log(smoothed), log_tail)
    weighted = np.logaddexp(np.log(n_draws - size), _log_sum(log_smoothed - log_tail))
    left_out = least[:, 0] + weighted - np.log(body + np.exp(log_smoothed).sum(axis=1))
    return np.column_stack([left_out, most + np.log(likelihood / n_draws), k])


def _log_sum(logs: np.ndarray) -> np.ndarray:
    """Return each row's ``logsumexp``, overwriting `logs`. SciPy's takes several times as long."""
    largest = logs.max(axis=1)
    logs -= largest[:, None]
    return largest + np.log(np.exp(logs, out=logs).sum(axis=1))


def _smooth(tail: np.ndarray, cutoff: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Fit a generalised Pareto law to each ascending `tail`, and return its k and its quantiles.

    The fit averages over a grid (Zhang and Stephens 2009), and draws k slightly toward one half.
    """
    excess, size = tail - cutoff, tail.shape[1]
    quartile, n_grid = excess[:, [int(size / 4 - 0.5)]], 30 + int(np.sqrt(size))
    grid = (1 - np.sqrt(n_grid / (np.arange(n_grid) + 0.5))) / (3 * quartile) + 1 / excess[:, -1:]
    shapes = mean_log_factors(excess, grid)
    weights = size * (np.log(-grid / shapes) - shapes)
    weights = np.exp(weights - weights.max(axis=1, keepdims=True))
    b = (np.vecdot(grid, weights) / weights.sum(axis=1))[:, None]
    shape = np.log1p(-b * excess).mean(axis=1, keepdims=True)
    k = (size * shape + 5) / (size + 10)
    k[np.isnan(k) | (quartile <= excess[:, :1])] = np.inf
    exponential = -np.log1p(-(np.arange(size) + 0.5) / size)
    return k, np.minimum(cutoff - shape / b * np.expm1(k * exponential) / k, 1.0)
