"""The loops behind R-hat and the effective sample size (Vehtari et al. 2021)."""

import math
from typing import Any

import numpy as np
from numba import njit

from pymc_dirmult.kernels.stream import kernel

_OPTIONS: dict[str, Any] = {
    "fastmath": {"reassoc", "contract"},
    "error_model": "numpy",
    "_nrt": False,
}


@kernel
def fill_rank_scores(
    values: np.ndarray, order: np.ndarray, scores: np.ndarray, out: np.ndarray
) -> None:
    """Give each value of each row the score of its rank, which ties share.

    `order` sorts each row, and ``scores[i + j]`` belongs to a tie from position ``i`` to ``j``.
    """
    size = values.shape[1]
    for row in range(values.shape[0]):
        own, ranked, scored, first = values[row], order[row], out[row], 0
        for last in range(size):
            if last + 1 == size or own[ranked[last + 1]] != own[ranked[last]]:
                score = scored[ranked[last]] = scores[first + last]
                while first < last:
                    scored[ranked[first]] = score
                    first += 1
                first = last + 1


@kernel
def fold(values: np.ndarray, order: np.ndarray, distances: np.ndarray, nearest: np.ndarray) -> None:
    """Write each value's distance from its row's median, and the order that sorts those.

    `order` sorts each row, whose length is even. Walking inwards from its ends spares a sort.
    """
    size = values.shape[1]
    for row in range(values.shape[0]):
        own, ranked, out = values[row], order[row], distances[row]
        median = (own[ranked[size // 2 - 1]] + own[ranked[size // 2]]) / 2
        for i in range(size):
            out[i] = abs(own[ranked[i]] - median)
        low, high = np.uint64(0), np.uint64(size - 1)
        for i in range(size - 1, -1, -1):
            # Arithmetic stands in for a branch, which would be mispredicted half the time.
            up = np.uint64(out[low] > out[high])
            nearest[row, i] = ranked[high - up * (high - low)]
            low, high = low + up, high + up - np.uint64(1)
        for i in range(size):
            out[i] = abs(own[i] - median)


@njit(cache=True, **_OPTIONS)
def centre(chains: np.ndarray, centred: np.ndarray, moments: np.ndarray) -> None:
    """Write each row less its mean, and in two rows of `moments` its mean and sum of squares."""
    for row in range(len(chains)):
        own, out, total, squares = chains[row], centred[row], 0.0, 0.0
        for i in range(own.size):
            total += own[i]
        mean = total / own.size
        for i in range(own.size):
            out[i] = own[i] - mean
            squares += out[i] * out[i]
        moments[0, row], moments[1, row] = mean, squares


@njit(no_cpython_wrapper=True, no_cfunc_wrapper=True, **_OPTIONS)
def _autocovariance(centred: np.ndarray, lag: int) -> float:
    total = 0.0
    for chain in range(centred.shape[0]):
        early, late = centred[chain], centred[chain, lag:]
        for i in range(late.size):
            total += early[i] * late[i]
    return total / centred.size


@kernel
def fill_autocorrelation_times(
    centred: np.ndarray, within: np.ndarray, pooled: np.ndarray, times: np.ndarray
) -> None:
    """Sum each variable's autocorrelations over Geyer's initial monotone sequence.

    `centred` has shape (variables, chains, draws), and its variances `within` the chains and
    `pooled` are R-hat's. Only the lags before the cut-off are computed: for NUTS, a handful.
    """
    n_variables, n_chains, n_draws = centred.shape
    for v in range(n_variables):
        even, odd = 1.0, 1.0 - (within[v] - _autocovariance(centred[v], np.int64(1))) / pooled[v]
        total, ceiling, lag = 0.0, np.inf, 1
        while lag < n_draws - 3 and even + odd > 0.0:
            ceiling = min(ceiling, even + odd)
            total += ceiling
            even = 1.0 - (within[v] - _autocovariance(centred[v], lag + 1)) / pooled[v]
            odd = 1.0 - (within[v] - _autocovariance(centred[v], lag + 2)) / pooled[v]
            lag += 2
        last = even if even > 0.0 or even + odd >= 0.0 else 0.0
        times[v] = max(2.0 * total + last - 1.0, 1.0 / math.log10(n_chains * n_draws))
