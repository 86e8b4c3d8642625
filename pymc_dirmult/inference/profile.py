"""The profile likelihood of the ICC, for many blocks at once, and its global maximum.

At a fixed ICC the log-likelihood is strictly concave in the proportions, so Newton's method
finds them. The remaining search is over the closed interval from 0 to 1, where the likelihood can
have several local maxima or a maximum on the boundary.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.optimize import brentq, elementwise
from scipy.special import chdtri, expit

from pymc_dirmult.data.histogram import Histogram
from pymc_dirmult.data.stack import Stack
from pymc_dirmult.kernels.curvature import sum_segment_curvatures, sum_segment_log_risings

MAX_STEPS = 100
# The error after a Newton step is about the square of the step.
PROPORTION_TOLERANCE = 1e-6
ICC_TOLERANCE = 1e-11
# These concentrations represent ICCs of 1 and 0 to within rounding error.
MIN_CONCENTRATION, MAX_CONCENTRATION = 1e-30, 1e22


class Information(NamedTuple):
    """The parts of the observed information, at the optimal proportions for a given ICC.

    Attributes
    ----------
    concentration : ndarray, shape (blocks,)
        Minus the second derivative of each block's profile log-likelihood in its concentration.
    pi_variance, pi_slope : ndarray, shape (categories,)
        Each proportion's variance given the concentration, and its derivative in the latter.
    """

    concentration: np.ndarray
    pi_variance: np.ndarray
    pi_slope: np.ndarray


class ProfileLikelihood:
    """The likelihood of each block as a function of its ICC, maximised over the proportions.

    The observed categories of all blocks are concatenated. `pi` holds their optimal proportions at
    the most recently evaluated ICC, and is the next initial value. A block that is not
    `informative` about the ICC is fixed at the multinomial, so its profile is constant.
    """

    def __init__(self, stack: Stack) -> None:
        self.block_count = stack.starts.size - 1
        self.histogram, self.observed = _build_histogram(stack)
        self.category_counts = np.diff(self.histogram.prior_starts)
        self.total_category_count = self.category_counts.sum()
        values = self.histogram.counts
        by_category, by_block = self._sum_segments(values)
        self.pi = by_category / self._broadcast_by_block(by_block)

        cells, self.group_counts = self._sum_segments(np.ones_like(values))
        cell_pairs, row_pairs = self._sum_segments(values * (values - 1))
        self.informative = (self.category_counts > 1) & (row_pairs > 0) & (self.group_counts > 1)
        score = (self._sum_by_block(cell_pairs / self.pi) - row_pairs) / 2
        self._score_at_zero = score * (self.informative & (abs(score) > 1e-14 * row_pairs))
        self._score_at_one = (self.group_counts - self._sum_by_block(cells)) * self.informative

    def _sum_segments(self, values: np.ndarray) -> list[np.ndarray]:
        """Sum over the cells of each category, and over the row totals of each block."""
        sums = np.add.reduceat(values * self.histogram.weights, self.histogram.run_starts[:-1])
        return np.split(sums, [self.total_category_count])

    def _sum_by_block(self, by_category: np.ndarray) -> np.ndarray:
        return np.add.reduceat(by_category, self.histogram.prior_starts[:-1])

    def _broadcast_by_block(self, by_block: np.ndarray) -> np.ndarray:
        """Repeat each block's value for each of its observed categories."""
        return by_block.repeat(self.category_counts)

    def _apply_kernel(
        self, kernel: Callable, alpha: np.ndarray, concentration: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        _, segment_offsets, counts, weights, _ = self.histogram
        sums = kernel(np.concatenate([alpha, concentration]), segment_offsets, counts, weights)
        return sums[: self.total_category_count], sums[self.total_category_count :]

    def _compute_concentration(self, icc: np.ndarray | float) -> np.ndarray:
        odds = (1 - icc) / np.maximum(icc, 1 / MAX_CONCENTRATION)
        return np.where(self.informative, np.maximum(odds, MIN_CONCENTRATION), MAX_CONCENTRATION)

    def _fit_proportions(self, concentration: np.ndarray) -> np.ndarray:
        """Optimise `pi` in place; return the log-likelihood's derivative in the concentration."""
        scale = self._broadcast_by_block(concentration)
        for _ in range(MAX_STEPS):
            alpha = self.pi * scale
            gradient = self.histogram.logp(alpha)[1]
            inverse_curvature = (
                1 / self._apply_kernel(sum_segment_curvatures, alpha, concentration)[0]
            )
            slope = self._sum_by_block(gradient * inverse_curvature) / self._sum_by_block(
                inverse_curvature
            )
            step = (gradient - self._broadcast_by_block(slope)) * inverse_curvature / alpha
            # Each gradient is close to a / alpha + b, so Newton's step is taken in 1 / alpha.
            pi = self.pi / (1 - np.minimum(step, 0.75))
            self.pi = pi / self._broadcast_by_block(self._sum_by_block(pi))
            if np.abs(step).max() < PROPORTION_TOLERANCE:
                return slope
        raise RuntimeError(_format_convergence_error("pi"))

    def compute_scores(self, icc: np.ndarray | float) -> np.ndarray:
        """Return each block's derivative in the ICC, times ``1 - icc`` to keep it finite at 1."""
        boundary_scores = np.where(icc == 0, self._score_at_zero, self._score_at_one)
        is_interior = (icc > 0) & (icc < 1) & self.informative
        if not is_interior.any():
            return boundary_scores
        concentration = self._compute_concentration(icc)
        slope = self._fit_proportions(concentration)
        return np.where(is_interior, -slope * concentration * (1 + concentration), boundary_scores)

    def compute_block_logliks(self, icc: np.ndarray | float) -> np.ndarray:
        """Return each block's log-likelihood, without its multinomial coefficient."""
        concentration = self._compute_concentration(icc)
        self._fit_proportions(concentration)
        alpha = self.pi * self._broadcast_by_block(concentration)
        cells, totals = self._apply_kernel(sum_segment_log_risings, alpha, concentration)
        return self._sum_by_block(cells) - totals

    def compute_loglik(self, icc: np.ndarray | float) -> float:
        """Return the log-likelihood of all blocks, with the multinomial coefficients."""
        concentration = self._compute_concentration(icc)
        self._fit_proportions(concentration)
        return self.histogram.logp(self.pi * self._broadcast_by_block(concentration))[0]

    def compute_information(self, icc: np.ndarray | float) -> Information:
        """Invert the Hessian in alpha, which is a diagonal plus a constant in each block."""
        concentration = self._compute_concentration(icc)
        self._fit_proportions(concentration)
        scale = self._broadcast_by_block(concentration)
        cells, totals = self._apply_kernel(sum_segment_curvatures, self.pi * scale, concentration)
        inverse_curvature = 1 / cells
        alpha_slope = inverse_curvature / self._broadcast_by_block(
            self._sum_by_block(inverse_curvature)
        )
        return Information(
            concentration=1 / self._sum_by_block(inverse_curvature) - totals,
            pi_variance=inverse_curvature * (1 - alpha_slope) / scale**2,
            pi_slope=(alpha_slope - self.pi) / scale,
        )

    def build_grid(self) -> np.ndarray:
        """Return ICCs from 0 to 1, a factor of e apart in the odds, to bracket local maxima."""
        min_log_odds = -np.log(10 * self.histogram.counts.max())
        return np.concatenate([[0.0], expit(np.arange(min_log_odds, 4.0)), [1.0]])

    def compute_interval(self, mle_icc: float, prob: float) -> tuple[float, float]:
        """Return the profile-likelihood interval for a common ICC with maximum at `mle_icc`."""
        threshold = self.compute_loglik(mle_icc) - chdtri(1, 1 - prob) / 2

        def compute_margin(icc: float) -> float:
            return self.compute_loglik(icc) - threshold

        grid = np.union1d(self.build_grid(), [mle_icc])
        first, last = np.flatnonzero([compute_margin(icc) >= 0 for icc in grid])[[0, -1]]

        def find_root(index: int) -> float:
            bracket = grid[index : index + 2]
            return brentq(compute_margin, *bracket, xtol=1e-30, rtol=ICC_TOLERANCE)

        lower = 0.0 if first == 0 else find_root(first - 1)
        upper = 1.0 if grid[last] == 1 else find_root(last)
        return lower, upper


def _build_histogram(stack: Stack) -> tuple[Histogram, np.ndarray]:
    """Return the histogram without the all-zero columns, and a mask of the other columns."""
    observed = stack.category_totals > 0
    column_indices = np.append(0, observed.cumsum())
    pairs = column_indices[stack.columns], stack.counts, stack.blocks, stack.totals
    histogram = Histogram.from_cells(
        column_indices[stack.starts], *pairs, stack.frequencies, stack.sizes
    )
    return histogram, observed


def maximise_likelihood(profile: ProfileLikelihood) -> tuple[float, np.ndarray]:
    """Return the maximum-likelihood estimates of the common ICC and of each block's ICC."""
    grid = profile.build_grid()
    scores = np.array([profile.compute_scores(icc) for icc in grid])
    block_iccs = _find_global_maxima(
        grid, scores, profile.compute_scores, profile.compute_block_logliks
    )
    if profile.block_count == 1:
        return float(block_iccs[0]), block_iccs
    common = _find_global_maxima(
        grid,
        scores.sum(axis=1, keepdims=True),
        lambda icc: profile.compute_scores(icc).sum(keepdims=True),
        lambda icc: np.array([profile.compute_loglik(icc)]),
    )
    return float(common[0]), block_iccs


def _find_global_maxima(
    grid: np.ndarray, scores: np.ndarray, compute_scores: Callable, compute_logliks: Callable
) -> np.ndarray:
    """Maximise several curves at once, given their derivatives `scores` on `grid`."""
    is_increasing = scores > 0
    # The derivative at 1 is zero only if each group has one category; the maximum is then at 1.
    saturated = (scores[-1] == 0) & is_increasing[0]
    best = np.where(saturated, 1.0, 0.0)
    best_loglik = np.where(is_increasing[0], -np.inf, compute_logliks(best))
    brackets_maximum = is_increasing[:-1] & ~is_increasing[1:] & ~saturated

    def evaluate_scores(icc: np.ndarray, curves: np.ndarray) -> np.ndarray:
        indices = grid.searchsorted(icc)
        if np.array_equal(grid[indices], icc):  # The first evaluations are at the brackets.
            return scores[indices, curves]
        trial[curves] = icc
        return compute_scores(trial)[curves]

    while brackets_maximum.any():
        curves = np.flatnonzero(brackets_maximum.any(axis=0))
        left = brackets_maximum[:, curves].argmax(axis=0)
        brackets_maximum[left, curves] = False
        trial = best.copy()
        root = elementwise.find_root(
            evaluate_scores,
            (grid[left], grid[left + 1]),
            args=(curves,),
            tolerances={"xrtol": ICC_TOLERANCE},
        )
        if not root.success.all():
            raise RuntimeError(_format_convergence_error("icc"))
        trial[curves] = root.x
        trial_loglik = compute_logliks(trial)
        is_improved = trial_loglik > best_loglik
        best[is_improved], best_loglik[is_improved] = trial[is_improved], trial_loglik[is_improved]
    return best


def _format_convergence_error(parameter: str) -> str:
    return (
        f"The optimisation of `{parameter}` did not converge, so there is no estimate. Check "
        "`counts` for columns that are not counts, or fit it with pdm.hierarchical."
    )
