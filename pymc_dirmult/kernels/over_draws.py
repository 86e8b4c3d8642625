"""Sums over many draws of a table's alpha, and of its rows' log-likelihood."""

import math

import numpy as np
from numba import njit

from pymc_dirmult.kernels.special import decay, rising_in_lockstep

_vectorised = njit(cache=True, fastmath={"reassoc", "contract"}, error_model="numpy")
# This many draws are taken together, so that their terms stay in the cache.
_DRAWS = 64
_TINY = 1e-300


@_vectorised
def fill_row_logp(
    parameters: np.ndarray,
    places: np.ndarray,
    counts: np.ndarray,
    indptr: np.ndarray,
    term_of: np.ndarray,
    first_draw: int,
    out: np.ndarray,
) -> None:
    """Write each sparse row's log-pmf at each draw of `parameters` to ``out[:, first_draw:]``.

    It is the sum of ``log(rising(a, x) / x!)`` over the row's cells, less the same of its
    concentration and total. Each distinct term is computed once, from its place in a row of
    `parameters` and its count. `term_of` lists those of all cells, and then those of the totals.
    """
    log_factorials = np.array([math.lgamma(count + 1.0) for count in counts])
    terms = np.empty((counts.size, min(_DRAWS, len(parameters))))
    for start in range(0, len(parameters), _DRAWS):
        size = min(_DRAWS, len(parameters) - start)
        for t in range(counts.size):
            term, count, log_factorial = terms[t], float(counts[t]), log_factorials[t]
            for draw in range(size):
                term[draw] = max(parameters[start + draw, places[t]], _TINY)
            for draw in range(size):
                term[draw] = rising_in_lockstep(term[draw], count)[0] - log_factorial
        for row in range(len(out)):
            logp, term = out[row, first_draw + start :], terms[term_of[indptr[-1] + row]]
            for draw in range(size):
                logp[draw] = -term[draw]
            for cell in range(indptr[row], indptr[row + 1]):
                term = terms[term_of[cell]]
                for draw in range(size):
                    logp[draw] += term[draw]


@_vectorised
def add_theta_moments(
    alpha: np.ndarray,
    order: np.ndarray,
    sizes: np.ndarray,
    parts: np.ndarray,
    profiles: np.ndarray,
    totals: np.ndarray,
    by_category: np.ndarray,
    by_kind: np.ndarray,
) -> None:
    """Add up the coefficients of theta's first two moments, as polynomials in its count.

    With ``u = 1 / (A + n)`` and ``v = u / (A + n + 1)``, each draw adds ``u * alpha``,
    ``v * alpha`` and ``v * alpha ** 2`` to `by_category`, of shape (strata, kinds, 3, categories),
    and ``u``, ``v`` and ``u * A`` to `by_kind`, of shape (strata, kinds, 3). A kind's draws are
    those of ``order[part]``, stratum after stratum, and ``sizes[:, part]`` of them are in each.
    """
    n_draws, _, width = alpha.shape
    prior, total = np.empty((width, n_draws)), np.empty(n_draws)
    u, v = np.empty(n_draws), np.empty(n_draws)
    for kind in range(totals.size):
        profile, part, n = profiles[kind], parts[kind], float(totals[kind])
        if kind == 0 or profile != profiles[kind - 1]:
            for i in range(n_draws):
                draw, concentration = order[part, i], 0.0
                for k in range(width):
                    prior[k, i] = alpha[draw, profile, k]
                    concentration += prior[k, i]
                total[i] = concentration
        stop = np.uint64(0)
        for stratum in range(len(sizes)):
            start, stop = stop, stop + np.uint64(sizes[stratum, part])
            first = second = third = 0.0
            for i in range(start, stop):
                u[i] = 1.0 / (total[i] + n)
                v[i] = u[i] / (total[i] + n + 1.0)
                first, second, third = first + u[i], second + v[i], third + u[i] * total[i]
            for j, value in enumerate((first, second, third)):
                by_kind[stratum, kind, j] += value
            for k in range(width):
                first = second = third = 0.0
                for i in range(start, stop):
                    a = prior[k, i]
                    first, second, third = first + u[i] * a, second + v[i] * a, third + v[i] * a * a
                for j, value in enumerate((first, second, third)):
                    by_category[stratum, kind, j, k] += value


@_vectorised
def fill_exponential_sums(
    logs: np.ndarray, skipped: int, most: np.ndarray, falling: np.ndarray, rising: np.ndarray
) -> None:
    """Sum ``exp(first - x)`` over each row but its `skipped` start, and ``exp(x - most)`` over all.

    The first of a row must be its least.
    """
    for row in range(len(logs)):
        least, down, up = logs[row, 0], 0.0, 0.0
        for i in range(np.uint64(skipped), np.uint64(logs.shape[1])):
            down += decay(logs[row, i] - least)
        for i in range(logs.shape[1]):
            up += decay(most[row] - logs[row, i])
        falling[row], rising[row] = down, up


@_vectorised
def mean_log_factors(values: np.ndarray, grid: np.ndarray) -> np.ndarray:
    """Average ``log(1 - b * x)`` over each row of `values`, at each ``b`` of its ascending `grid`.

    The factors are multiplied together, and a log is taken only when a product would leave range.
    """
    size, n_grid = values.shape[1], grid.shape[1]
    means, products = np.zeros(grid.shape), np.ones(n_grid)
    for row in range(len(values)):
        for i in range(size + 1):
            x = values[row, min(i, size - 1)]
            if i == size or products[0] * (1 - grid[row, 0] * x) > 1e300 or products[-1] < 1e-280:
                for j in range(n_grid):
                    means[row, j] += math.log(products[j]) / size
                    products[j] = 1.0
            for j in range(n_grid if i < size else 0):
                products[j] *= 1 - grid[row, j] * x
    return means


@_vectorised
def add_posterior_means(
    alpha: np.ndarray,
    prior_starts: np.ndarray,
    priors: np.ndarray,
    totals: np.ndarray,
    prior_part: np.ndarray,
    count_weight: np.ndarray,
) -> None:
    """Add up the two parts of theta's mean, ``(alpha + x) / (sum(alpha) + n)``, over draws.

    `alpha` holds one flat vector per draw. For each pair of a prior and a total, sorted by prior,
    the part that does not depend on ``x`` is added to the next stretch of `prior_part`, and the
    weight of ``x`` to `count_weight`.
    """
    for draw in range(alpha.shape[0]):
        at, concentration = np.uint64(0), 0.0
        for pair in range(priors.size):
            start = np.uint64(prior_starts[priors[pair]])
            width = np.uint64(prior_starts[priors[pair] + 1]) - start
            if pair == 0 or priors[pair] != priors[pair - 1]:
                concentration = 0.0
                for k in range(width):
                    concentration += alpha[draw, start + k]
            weight = 1.0 / (concentration + totals[pair])
            count_weight[pair] += weight
            for k in range(width):
                prior_part[at + k] += weight * alpha[draw, start + k]
            at += width
