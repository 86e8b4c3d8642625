"""ArviZ's R-hat, effective sample size and Monte Carlo errors, for many variables at once.

ArviZ computes them one variable at a time, which takes as long as sampling a collapsed model. The
functions here give the same numbers for finite draws of shape (variables, chains, draws).
"""

from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import NamedTuple, Self

import numpy as np
import xarray as xr
from scipy.special import ndtri

from pymc_dirmult.kernels.chains import centre, fill_autocorrelation_times, fill_rank_scores, fold

MIN_DRAWS = 4
_CACHE_SIZE = 2**16
# If labels were thinned to save memory, groups with this prefix hold all draws of the rest.
UNTHINNED = "unthinned_"


def every_draw(result: xr.DataTree, group: str) -> xr.Dataset:
    """Return the ``posterior`` or ``sample_stats`` group as it was before any thinning."""
    return result[UNTHINNED + group if UNTHINNED + group in result.children else group].to_dataset()


def in_batches(statistic: Callable[[np.ndarray], np.ndarray], draws: np.ndarray) -> np.ndarray:
    """Apply a `statistic` to a few variables at a time, so that they stay in the cache."""
    step = max(1, _CACHE_SIZE // draws[0].size)
    batches = (draws[start : start + step] for start in range(0, len(draws), step))
    with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
        return np.concatenate([statistic(np.ascontiguousarray(each, float)) for each in batches])


def rhat_and_ess(draws: np.ndarray) -> np.ndarray:
    """Return the rank-normalised split R-hat and the bulk effective sample size, as columns."""
    halves = _split(draws)
    flat = halves.reshape(len(halves), -1)
    order = flat.argsort().view(np.uint64)
    distances, nearest = np.empty_like(flat), np.empty_like(order)
    fold(flat, order, distances, nearest)
    scores = _Chains.of(_normal_scores(halves, order))
    folded = _Chains.of(_normal_scores(distances.reshape(halves.shape), nearest))
    return np.column_stack([np.fmax(scores.rhat(), folded.rhat()), scores.ess()])


def ess_mean(draws: np.ndarray) -> np.ndarray:
    """Return the effective sample size of the mean."""
    return _Chains.of(_split(draws)).ess()


def ess_tail(draws: np.ndarray, prob: float) -> np.ndarray:
    """Return the smaller effective sample size of the quantiles at `prob` and ``1 - prob``."""
    ends = sorted_quantiles(draws, [prob, 1 - prob]).T[..., None, None]
    low, high = (ess_mean(1.0 * (draws <= end)) for end in ends)
    return np.minimum(low, high)


def mcse_mean(draws: np.ndarray) -> np.ndarray:
    """Return the Monte Carlo standard error of the mean."""
    return compute_sd(draws) / np.sqrt(ess_mean(draws))


def mcse_sd(draws: np.ndarray) -> np.ndarray:
    """Return the Monte Carlo standard error of the standard deviation."""
    squares = _centre(draws, draws[0].size)[0] ** 2
    _, means, spread = _centre(squares, draws[0].size)
    return np.sqrt(spread / draws[0].size / ess_mean(squares) / means / 4)


def compute_sd(draws: np.ndarray) -> np.ndarray:
    """Return the sample standard deviation over all chains and draws."""
    return np.sqrt(_centre(draws, draws[0].size)[2] / (draws[0].size - 1))


def _centre(draws: np.ndarray, size: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Centre each run of `size` draws, and also return the runs' means and sums of squares."""
    runs = draws.reshape(-1, size)
    centred, moments = np.empty_like(runs), np.empty((2, len(runs)))
    centre(runs, centred, moments)
    return centred.reshape(draws.shape), moments[0], moments[1]


def _split(draws: np.ndarray) -> np.ndarray:
    half, odd = divmod(draws.shape[2], 2)
    even = np.concatenate([draws[..., :half], draws[..., -half:]], axis=2) if odd else draws
    return np.ascontiguousarray(even).reshape(len(draws), -1, half)


def sorted_quantiles(draws: np.ndarray, probs: Sequence[float] | np.ndarray) -> np.ndarray:
    """Return some quantiles of each variable, as columns.

    NumPy's own are slower, since it sorts with vector instructions but selects without them.
    """
    ordered = np.sort(draws.reshape(len(draws), -1))
    place = np.multiply(probs, ordered.shape[1] - 1)
    below, above = ordered[:, np.floor(place).astype(int)], ordered[:, np.ceil(place).astype(int)]
    between = np.where(place % 1 == 0.5, (below + above) / 2, below + place % 1 * (above - below))
    return np.where(np.isnan(ordered[:, -1:]), np.nan, between)


@lru_cache(maxsize=4)
def _scores(size: int) -> np.ndarray:
    ranks = 1 + np.arange(2 * size - 1) / 2
    return ndtri((ranks - 3 / 8) / (size + 1 / 4))


def _normal_scores(draws: np.ndarray, order: np.ndarray) -> np.ndarray:
    scores = np.empty(order.shape)
    fill_rank_scores(draws.reshape(order.shape), order, _scores(order.shape[1]), scores)
    return scores.reshape(draws.shape)


class _Chains(NamedTuple):
    """Draws, the same less their chains' means, and the two variances that R-hat compares."""

    draws: np.ndarray
    centred: np.ndarray
    within: np.ndarray
    pooled: np.ndarray

    @classmethod
    def of(cls, draws: np.ndarray) -> Self:
        _, n_chains, n_draws = draws.shape
        centred, means, squares = _centre(draws, n_draws)
        between = _centre(means, n_chains)[2] / (n_chains - 1)
        squares = squares.reshape(-1, n_chains).sum(axis=1) / n_chains
        return cls(draws, centred, squares / (n_draws - 1), squares / n_draws + between)

    def rhat(self) -> np.ndarray:
        return np.sqrt(self.pooled / self.within)

    def ess(self) -> np.ndarray:
        times, tiny = np.empty(len(self.draws)), np.finfo(float).resolution
        fill_autocorrelation_times(self.centred, self.within, self.pooled, times)
        (steady,) = np.nonzero(abs(self.draws[:, 0, 0] - self.draws[:, -1, -1]) < tiny)
        times[steady[np.ptp(self.draws[steady], axis=(1, 2)) < tiny]] = 1.0
        return self.draws[0].size / times
