"""Dirichlet and multinomial draws on the blocks ``starts[b]:starts[b + 1]`` of a vector.

Each kernel writes its draw to its last argument.
"""

import numpy as np
from numba import njit
from numpy.random import Generator

from pymc_dirmult.kernels.draws import fill_dirichlet


@njit(cache=True)
def block_shares(rng: Generator, alpha: np.ndarray, starts: np.ndarray, shares: np.ndarray) -> None:
    """Draw each block's Dirichlet."""
    for k in range(alpha.size):
        if not alpha[k] >= 0.0:  # The gamma sampler would never return from a NaN.
            raise ValueError("A Dirichlet cannot be drawn from an `a` that is negative or NaN.")
        shares[k] = alpha[k]
    for block in range(starts.size - 1):
        fill_dirichlet(shares[starts[block] : starts[block + 1]], rng)


@njit(cache=True)
def block_counts(
    rng: Generator, totals: np.ndarray, shares: np.ndarray, starts: np.ndarray, counts: np.ndarray
) -> None:
    """Draw each block's multinomial, as a binomial for each category of what is still left."""
    rest = np.empty(shares.size)
    for block in range(starts.size - 1):
        # Summed from the end, rounding never puts a chance above one, and the last is exactly one.
        mass, left = 0.0, totals[block]
        for k in range(starts[block + 1] - 1, starts[block] - 1, -1):
            mass += shares[k]
            rest[k] = mass
        if left < 0 or not mass > 0.0:
            raise ValueError("Counts can be drawn only with n >= 0, and a finite `a` not all zero.")
        for k in range(starts[block], starts[block + 1]):
            counts[k] = rng.binomial(left, shares[k] / rest[k]) if left else 0
            left -= counts[k]


@njit(cache=True)
def rows_of_shares(rng: Generator, alpha: np.ndarray, starts: np.ndarray, out: np.ndarray) -> None:
    """Do as `block_shares` for each row of the arguments."""
    for row in range(len(out)):
        block_shares(rng, alpha[row], starts[row], out[row])


@njit(cache=True)
def rows_of_counts(
    rng: Generator, totals: np.ndarray, shares: np.ndarray, starts: np.ndarray, out: np.ndarray
) -> None:
    """Do as `block_counts` for each row of the arguments."""
    for row in range(len(out)):
        block_counts(rng, totals[row], shares[row], starts[row], out[row])
