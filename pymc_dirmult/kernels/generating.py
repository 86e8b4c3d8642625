"""The Dirichlet-multinomial's generating function."""

import math

import numpy as np
from numba import njit


@njit(cache=True, fastmath={"reassoc", "contract"}, error_model="numpy", _nrt=False)
def log_generating(
    alpha: np.ndarray,
    n: np.ndarray,
    t: np.ndarray,
    values: np.ndarray,
    log_factors: np.ndarray,
    sums: np.ndarray,
    terms: np.ndarray,
    powers: np.ndarray,
) -> None:
    """Write ``E[prod(t ** x)]`` as ``values * exp(log_factors)``.

    With ``A = sum(alpha)`` it is ``n! Γ(A) / Γ(A + n) * D[n]``, where ``D[0] = 1`` and
    ``D[m] = sum(sum(alpha * t**u) * D[m - u] for u in 1..m) / m``.

    Parameters
    ----------
    alpha, t : ndarray, shape (points, categories)
        No `t` may exceed 1 in modulus, so that its powers cannot overflow.
    n, values, log_factors : ndarray, shape (points,)
    sums, terms, powers : ndarray
        Room for work, like `t`: two vectors longer than any `n`, and one for the categories.
    """
    for point in range(n.size):
        total, concentration, log_factor = n[point], 0.0, 0.0
        terms[0], first = 1.0, 0
        for k in range(powers.size):
            powers[k] = alpha[point, k]
            concentration += alpha[point, k]
        for m in range(1, total + 1):
            power_sum = term = 0 * terms[0]
            for k in range(powers.size):
                powers[k] *= t[point, k]
                power_sum += powers[k]
            # The power sums run backwards, so that the convolution reads both vectors forwards.
            sums[total - m] = power_sum
            for u in range(np.uint64(first), np.uint64(m)):
                term += sums[np.uint64(total - m) + u] * terms[u]
            terms[m] = term / m
            log_factor -= math.log((concentration + (m - 1)) / m)
            # D grows like A**m / m!. The recursion is linear, so all terms can be scaled alike.
            scale = abs(term.real) + abs(term.imag)
            if scale > 1e100 or scale * concentration > 1e250:
                for u in range(first, m + 1):
                    terms[u] *= 1 / scale
                log_factor += math.log(scale)
                while terms[first] == 0:
                    first += 1
        values[point], log_factors[point] = terms[total], log_factor
