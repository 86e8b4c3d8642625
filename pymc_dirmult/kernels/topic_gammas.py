"""Gamma variates that are a function of a key and a place, so that any thread may draw them.

A topic's words need one for each word of the vocabulary, and most have a shape far below one. The
first step of their rejection sampler is therefore also written without branches or library calls,
for LLVM to vectorise.
"""

import math

import numpy as np

from pymc_dirmult.kernels.draws import try_gamma
from pymc_dirmult.kernels.special import decay, inlined, log1p
from pymc_dirmult.kernels.stream import bits_at, uniform_at
from pymc_dirmult.kernels.topic_state import uncounted


@inlined
def _small_gamma(shape: float, key: np.uint64, first: float, second: float) -> float:
    """Draw for a shape below one, by algorithm GS of Ahrens and Dieter (1974).

    `first` and `second` are the uniforms of the first attempt.
    """
    top, i = 1.0 + shape / math.e, 0
    while True:
        p = top * (1.0 - first)
        if p <= 1.0:
            x = decay(-math.log(p) / shape)
            if second <= math.exp(-x):
                return x
        else:
            x = -math.log(top * first / shape)
            if second < x ** (shape - 1.0):
                return x
        first, second, i = uniform_at(key, i), uniform_at(key, i + 1), i + 2


@inlined
def _large_gamma(shape: float, key: np.uint64) -> float:
    """Draw for a shape of at least one."""
    x, attempt = -1.0, 0
    while x < 0.0:
        x, attempt = try_gamma(shape, key, attempt), attempt + 1
    return x


@uncounted
def fill_gammas(
    counts: np.ndarray, n: int, prior: float, key: np.uint64, place: int, out: np.ndarray
) -> None:
    """Write `n` variates of shape ``counts + prior``, numbered from `place`, and then zeros."""
    top, rate = 1.0 + prior / math.e, 1.0 / prior
    for k in range(out.size):
        at = 3 * (place + k)
        p = top * (1.0 - uniform_at(key, at))
        x = decay(log1p(abs(1.0 - p) / p) * rate)
        accepted = (counts[k] + prior < 1.0) & (p <= 1.0) & (uniform_at(key, at + 1) <= 1.0 - x)
        out[k] = (x if accepted else -1.0) if k < n else 0.0
    for k in range(n):
        if out[k] < 0.0:
            at, shape = 3 * (place + k), counts[k] + prior
            own = bits_at(key, at + 2)
            if shape < 1.0:
                out[k] = _small_gamma(shape, own, uniform_at(key, at), uniform_at(key, at + 1))
            else:
                out[k] = _large_gamma(shape, own)
