"""Moments and tails of one category's count, which is beta-binomial."""

import math

import numpy as np

from pymc_dirmult.kernels.special import decay, exact, inlined, log_rising, rising_in_lockstep


@inlined
def _central_moments(a: float, b: float, n: float) -> tuple[float, float, float]:
    """Return the second, fourth and sixth central moments, without cancellation at any `a + b`.

    The ratio of neighbouring probabilities gives, for ``y = x - mean`` and any power ``r``,
    ``(a + b) E[y ** (r + 1)] = E[(n - x) (a + x) ((y + 1) ** r - y ** r)]``.
    """
    total = a + b
    mean, rest = n * a / total, n * b / total
    c, d = rest * (mean + a), rest - mean - a
    m2 = c / (total + 1)
    u0, u1 = c - m2, d * m2  # u_j is E[(n - x) (a + x) y ** j], completed as moments are found.
    m3 = (u0 + 2 * u1) / (total + 2)
    u1, u2 = u1 - m3, c * m2 + d * m3
    m4 = (u0 + 3 * u1 + 3 * u2) / (total + 3)
    u2, u3 = u2 - m4, c * m3 + d * m4
    m5 = (u0 + 4 * u1 + 6 * u2 + 4 * u3) / (total + 4)
    u3, u4 = u3 - m5, c * m4 + d * m5
    return m2, m4, (u0 + 5 * u1 + 10 * u2 + 10 * u3 + 5 * u4) / (total + 5)


@inlined
def _can_vary(a: float, b: float) -> bool:
    return (a >= 1e-100) & (b > 0)


@exact
def category_sums(
    alpha: np.ndarray,
    parts: np.ndarray,
    profiles: np.ndarray,
    totals: np.ndarray,
    sizes: np.ndarray,
    powers: np.ndarray,
) -> np.ndarray:
    """Add up, over the kinds of group in each part, what the checks of variance and of zeros need.

    `alpha` has shape (profiles, categories, draws), and ``powers[r]`` holds the sums of the counts
    to the power ``r``, with shape (kinds, categories). The result has shape
    (6, parts, categories, draws): the sum of squared standardised residuals, then its mean,
    variance and third central moment under the model, then the mean and variance of the zeros.
    """
    _, width, n_draws = alpha.shape
    sums = np.zeros((6, parts[-1] + 1, width, n_draws))
    total, normaliser = np.empty(n_draws), np.empty(n_draws)
    for kind in range(totals.size):
        prior, n, size, part = alpha[profiles[kind]], float(totals[kind]), sizes[kind], parts[kind]
        total[:] = 0.0
        for k in range(width):
            for draw in range(n_draws):
                total[draw] += prior[k, draw]
        for draw in range(n_draws):
            normaliser[draw] = rising_in_lockstep(total[draw], n)[0]
        for k in range(width):
            for draw in range(n_draws if n > 0 else 0):
                a, b = prior[k, draw], total[draw] - prior[k, draw]
                zero = decay(max(normaliser[draw] - rising_in_lockstep(b, n)[0], 0.0))
                if _can_vary(a, b):
                    sums[4, part, k, draw] += size * zero
                    sums[5, part, k, draw] += size * zero * (1 - zero)
            first, second = powers[1, kind, k], powers[2, kind, k]
            for draw in range(n_draws if n > 1 else 0):
                a, b = prior[k, draw], total[draw] - prior[k, draw]
                mean, (m2, m4, m6) = n * a / total[draw], _central_moments(a, b, n)
                if _can_vary(a, b):
                    sums[0, part, k, draw] += (second - mean * (2 * first - size * mean)) / m2
                    sums[1, part, k, draw] += size
                    sums[2, part, k, draw] += size * (m4 / m2 / m2 - 1)
                    sums[3, part, k, draw] += size * ((m6 / m2 - 3 * m4) / m2 / m2 + 2)
    return sums


@exact
def upper_tail(a: float, b: float, n: int, x: int, limit: float) -> float:
    """Return the probability of a count of `x` or more, or else a part of it that passes `limit`.

    Away from both ends the terms change slowly, and one stands for several. That keeps two digits
    and takes a few hundred terms at any `n`.
    """
    if x <= 0 or b <= 0:
        return 1.0
    constant = math.lgamma(n + 1.0) - log_rising(a + b, n)
    fine = math.sqrt(n * a * b * (a + b + n) / (a + b + 1)) / (a + b) / 16
    tail, start = 0.0, x
    while start <= n and tail <= limit:
        half = int(min(start // 32, (n - start) // 32, fine + (start - x) // 32) / 2)
        y = start + half
        log_term = log_rising(a, y) - math.lgamma(y + 1.0)
        log_term += log_rising(b, n - y) - math.lgamma(n - y + 1.0)
        tail += (2 * half + 1) * math.exp(constant + log_term)
        start += 2 * half + 1
    return tail


@exact
def least_likely_cells(
    alpha: np.ndarray,
    profile: np.ndarray,
    indptr: np.ndarray,
    indices: np.ndarray,
    counts: np.ndarray,
    limit: float,
) -> tuple[np.ndarray, np.ndarray]:
    """Find the count of each sparse row that has the smallest tail probability below `limit`.

    Return those probabilities and their columns; a row with none gets one and -1.
    """
    tails, columns = np.ones(profile.size), np.full(profile.size, -1)
    concentrations, dense = alpha.sum(axis=1), np.zeros(alpha.shape[1], np.int64)
    for row in range(profile.size):
        n, total, best = 0, concentrations[profile[row]], limit
        for i in range(indptr[row], indptr[row + 1]):
            dense[indices[i]] = counts[i]
            n += counts[i]
        for k in range(dense.size):
            a, x, tail = alpha[profile[row], k], dense[k], 1.0
            b, mean = total - a, n * a / total
            is_far = (x - mean) ** 2 > 4 * mean * (b / total) * (total + n) / (total + 1)
            # Near either end, a count can be improbable yet few standard deviations away.
            if x > mean and (is_far or 2 * (n - x) + 1 < n - mean):
                tail = upper_tail(a, b, n, x, best)
            elif x < mean and (is_far or 2 * x + 1 < mean):
                tail = upper_tail(b, a, n, n - x, best)
            if tail < best:
                best, tails[row], columns[row] = tail, tail, k
            dense[k] = 0
    return tails, columns
