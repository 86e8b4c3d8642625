"""Dirichlet draws that stay valid at any alpha."""

import math
import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

import numpy as np
from numba import njit

from pymc_dirmult.kernels.special import decay, inlined, log1p
from pymc_dirmult.kernels.stream import kernel, mix, uniform_at

# Each stretch of about this many numbers has its own random stream, whichever thread draws it.
_STREAM_SIZE = 2**18
_BATCH = 1024
# Under a smaller sum of gamma variates, those that underflowed might have mattered.
_LEAST_TOTAL = 1e-10


@njit(cache=True, nogil=True, error_model="numpy")
def fill_dirichlet(alpha: np.ndarray, rng: np.random.Generator) -> None:
    """Replace `alpha` by a Dirichlet draw. A zero stays zero."""
    if alpha.max() >= 1.0:
        for k in range(alpha.size):
            alpha[k] = rng.standard_gamma(alpha[k])
    else:
        # Every gamma variate may underflow, so compare their logs:
        # Gamma(a) is Gamma(a + 1) * exp(-E / a) for a standard exponential E.
        scale = alpha.max()
        for k in range(alpha.size):
            a = abs(alpha[k])  # Dividing by -0.0 would give the wrong infinity.
            alpha[k] = scale * math.log(rng.standard_gamma(a + 1.0))
            alpha[k] -= rng.standard_exponential() * (scale / a)
        largest = alpha.max()
        for k in range(alpha.size):
            alpha[k] = math.exp((alpha[k] - largest) / scale)
    total = alpha.sum()
    for k in range(alpha.size):
        alpha[k] /= total


@inlined
def _normal(key: np.uint64, step: int) -> float:
    """Return a standard normal from two uniforms (Box and Muller 1958), without a library call."""
    angle, series = math.pi * (uniform_at(key, step) - 0.5), 1.0
    for j in range(20, 0, -2):
        series = 1.0 - series * (angle * angle * (1.0 / (j * (j + 1))))
    return math.sqrt(-2.0 * log1p(-uniform_at(key, step + 1))) * angle * series


@inlined
def try_gamma(shape: float, key: np.uint64, attempt: int) -> float:
    """Make one attempt of Marsaglia and Tsang (2000), without branches. Return -1 if it fails.

    At most one in twenty does.
    """
    small, x = shape < 1.0, _normal(key, 4 * attempt)
    d = shape + (2 / 3 if small else -1 / 3)
    t = x / math.sqrt(9.0 * d)
    growth = t * (3.0 + t * (3.0 + t))
    level = 0.5 * x * x + d * (3.0 * log1p(t) - growth)
    accepted = (t > -1.0) & (log1p(-uniform_at(key, 4 * attempt + 2)) < level)
    # Gamma(a) is Gamma(a + 1) * U ** (1 / a), and a shape of -0.0 counts as zero.
    shrunk = decay(-log1p(-uniform_at(key, 4 * attempt + 3)) / abs(shape))
    return d * (1.0 + t) ** 3 * (shrunk if small else 1.0) if accepted else -1.0


@kernel
def _try_gammas(shapes: np.ndarray, key: np.uint64, out: np.ndarray) -> None:
    for i in range(shapes.size):
        out[i] = try_gamma(shapes[i], key, i)


@njit(cache=True, nogil=True, error_model="numpy")
def dirichlet_in_place(rows: np.ndarray, starts: np.ndarray, rng: np.random.Generator) -> None:
    """Replace each block ``row[starts[b]:starts[b + 1]]`` of alphas by a Dirichlet draw."""
    width, flat = np.uint64(rows.shape[1]), rows.reshape(rows.size)
    step = max(1, _BATCH // rows.shape[1]) * rows.shape[1]
    gammas = np.empty(step)
    for first in range(0, flat.size, step):
        alpha = flat[first : first + step]
        _try_gammas(alpha, mix(np.uint64(rng.random() * 2**53)), gammas)
        for i in range(alpha.size):
            if gammas[i] < 0.0:  # An accepted attempt is exact, and so is any fresh draw.
                if not math.isfinite(alpha[i]):
                    raise ValueError("A draw of alpha is NaN or infinite. Leave out such draws.")
                gammas[i] = rng.standard_gamma(alpha[i])
        for row in range(np.uint64(0), np.uint64(alpha.size), width):
            for block in range(starts.size - 1):
                start, stop = row + np.uint64(starts[block]), row + np.uint64(starts[block + 1])
                total = 0.0
                for i in range(start, stop):
                    total += gammas[i]
                if total > _LEAST_TOTAL:
                    for i in range(start, stop):
                        alpha[i] = gammas[i] / total
                else:
                    # The shares are independent of the total, so starting again biases nothing.
                    fill_dirichlet(alpha[start:stop], rng)


def dirichlet(alpha: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Draw one point of the simplex for each vector along the last axis of `alpha`."""
    draws = np.array(alpha, dtype=np.float64, order="C")
    width = draws.shape[-1]
    dirichlet_in_place(draws.reshape(-1, width), np.array([0, width]), rng)
    return draws


def in_streams(
    fill: Callable[[slice, np.random.Generator], None],
    n_draws: int,
    width: int,
    rng: np.random.Generator,
) -> None:
    """Have threads `fill` slices of `n_draws` draws, each of which takes `width` numbers."""
    step = max(1, _STREAM_SIZE // max(1, width))
    spans = [slice(start, start + step) for start in range(0, n_draws, step)]
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        each = pool.map if len(spans) > 1 else map
        list(each(fill, spans, rng.spawn(len(spans))))


def multinomial(n: np.ndarray, shares: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Draw counts with the totals `n` of some groups, from shares (draws, groups, categories)."""
    counts = np.empty(shares.shape, np.int64)

    def fill(span: slice, stream: np.random.Generator) -> None:
        counts[span] = stream.multinomial(n, shares[span])

    in_streams(fill, len(counts), counts[0].size, rng)
    return counts
