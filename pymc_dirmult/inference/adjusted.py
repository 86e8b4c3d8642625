"""Estimates, intervals and tests of the ICC that allow for estimated proportions.

They solve the estimating equation of `stein`. Its dispersion is approximated by a scaled
chi-square variable with the estimated mean and variance (Satterthwaite's approximation).
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.polynomial.polynomial import polyval
from scipy.special import chdtrc, chdtri, ndtri

from pymc_dirmult.data.counts import Counts
from pymc_dirmult.data.stack import Stack
from pymc_dirmult.inference.profile import ProfileLikelihood
from pymc_dirmult.inference.stein import RowWeights, SteinSums, compute_stein_sums
from pymc_dirmult.stats.moments import moment_icc_of_stack

_MAX_ODDS = 1e12  # Represents an ICC of 1.
_MIN_DF = 0.25  # Keeps the chi-square's lower quantiles from underflowing.
# Maximum likelihood underestimates the variance between G groups by a factor of about
# G / (G - 1), and by more with rare categories. This power of that factor bounds the correction.
_MAX_BIAS_EXPONENT = 5


@dataclass(frozen=True)
class EstimatingEquation:
    """The estimating equation of each informative block, or their sum after `pool`.

    Attributes
    ----------
    sums : SteinSums
    max_df : ndarray
        An upper bound on the estimated degrees of freedom, which are noisy in a small table.
    """

    sums: SteinSums
    max_df: np.ndarray

    @classmethod
    def from_tables(
        cls, tables: Sequence[Counts], stack: Stack, profile: ProfileLikelihood
    ) -> Self:
        """Build the equations of the blocks that are ``profile.informative``."""
        sums = compute_stein_sums(tables, stack.starts, _compute_row_weights(stack))
        residual_df = (profile.group_counts - 1) * (profile.category_counts - 1)
        informative_sums = SteinSums(*(field[..., profile.informative] for field in sums))
        return cls(informative_sums, residual_df[profile.informative])

    def pool(self) -> Self:
        """Return the equation for an ICC that is common to the blocks."""
        sums = SteinSums(*(field.sum(axis=-1) for field in self.sums))
        # The bound is relaxed as the variance estimate becomes precise.
        return type(self)(sums, self.max_df.sum() * np.sqrt(self.max_df.size))

    def estimate_icc(self) -> np.ndarray:
        """Return the root of the equation, or 0 if the root is negative."""
        return self._solve_for_icc(self.sums.dispersion)

    def _solve_for_icc(self, mean: np.ndarray) -> np.ndarray:
        """Return the ICC at which the dispersion has this `mean`, truncated at 0."""
        excess = np.maximum(mean - self.sums.noise, 0)
        return excess / (excess + self.sums.slope)

    def estimate_standard_error(self) -> np.ndarray:
        """Return the delta-method standard error of the ICC, which is NaN on a boundary."""
        icc = self.estimate_icc()
        mean, df = self._compute_mean(icc), self._compute_df(icc)
        slope = np.where((icc > 0) & (icc < 1), self.sums.slope, np.nan)
        return mean * np.sqrt(2 / df) / slope * (1 - icc) ** 2

    def _compute_mean(self, icc: np.ndarray | float) -> np.ndarray:
        """Return the mean of the dispersion at `icc`."""
        return self.sums.noise + _convert_to_odds(icc) * self.sums.slope

    def _compute_df(self, icc: np.ndarray | float) -> np.ndarray:
        """Return the degrees of freedom of the dispersion at `icc`."""
        variance = polyval(_convert_to_odds(icc), self.sums.variance_coefficients, tensor=False)
        # A chi-square variable has variance 2 * mean**2 / df. In the variance estimate, the
        # observed dispersion replaces one of the two factors `mean`.
        numerator = 2 * self._compute_mean(icc) * self._truncated_dispersion
        df = numerator / np.maximum(variance, numerator / self.max_df)
        return np.maximum(df, _MIN_DF)

    @property
    def _truncated_dispersion(self) -> np.ndarray:
        """The dispersion, or its multinomial mean if that is greater."""
        return np.maximum(self.sums.dispersion, self.sums.noise)

    def compute_interval(self, prob: float) -> tuple[float, float]:
        """Return the equal-tailed confidence interval of a pooled equation with a root below 1."""
        icc = float(self.estimate_icc())
        df = self._compute_df(icc)
        quantiles = chdtri(df, [(1 - prob) / 2, (1 + prob) / 2])
        means = self._truncated_dispersion * df / quantiles
        lower, upper = self._solve_for_icc(means).tolist()
        # The chi-square's median is below its mean, which matters if `prob` is small.
        return min(lower, icc), upper

    def compute_overdispersion_test(self) -> tuple[float, float]:
        """Test a pooled equation against an ICC of 0; return a squared z-score and its p-value."""
        mean, df = self._compute_mean(0.0), self._compute_df(0.0)
        if self.sums.dispersion <= mean:
            return 0.0, 1.0
        ratio = self.sums.dispersion / mean
        pvalue = min(chdtrc(df, df * ratio), 0.5)
        # The chi-square deviance is the asymptotic squared z-score, for p-values that underflow.
        statistic = ndtri(pvalue) ** 2 if pvalue > 0 else df * (ratio - 1 - np.log(ratio))
        return float(statistic), float(pvalue)

    def compute_homogeneity_statistics(self) -> tuple[np.ndarray, float]:
        """Return each block's term of a chi-square statistic for homogeneity, and the df.

        The statistic is the scaled sum of the squared estimating functions at the common ICC.
        Dividing each by its own variance estimate would bias the sum if categories are rare.
        """
        dispersion, noise, slope, variance_coefficients = self.sums
        if slope.size == 1 or slope.sum() == 0:
            return np.zeros(slope.size), slope.size - 1.0
        odds = (dispersion - noise).sum() / slope.sum()
        residuals = dispersion - noise - odds * slope
        variances = np.maximum(polyval(max(odds, 0), variance_coefficients), 0)
        trace, squared_trace = _compute_residual_traces(variances, slope / slope.sum())
        if trace <= 0:
            return np.zeros(slope.size), slope.size - 1.0
        return residuals**2 * trace / squared_trace, trace**2 / squared_trace


def _compute_residual_traces(variances: np.ndarray, leverages: np.ndarray) -> tuple[float, float]:
    """Return the traces of S and ``S @ S``, for the covariance S of ``u - leverages * sum(u)``.

    The elements of ``u`` are independent, with these `variances`.
    """
    shifts = leverages @ leverages / 2 - leverages
    trace = variances @ (1 + 2 * shifts)
    diagonal_part = variances**2 @ (1 + 4 * shifts)
    low_rank_part = variances.sum() * (variances @ shifts**2) + (variances @ shifts) ** 2
    return float(trace), float(diagonal_part + 2 * low_rank_part)


def _compute_row_weights(stack: Stack) -> RowWeights:
    pilot_icc = np.clip(np.nan_to_num(moment_icc_of_stack(stack)), 0, 1)
    return RowWeights.from_stack(stack, float(pilot_icc))


def _convert_to_odds(icc: np.ndarray | float) -> np.ndarray:
    return icc / np.maximum(1 - icc, 1 / _MAX_ODDS)


def compute_table_interval(
    table: Counts, profile: ProfileLikelihood, mle_icc: float, prob: float
) -> tuple[float, float]:
    """Return the interval for one table: the profile-likelihood limits, corrected for bias.

    Each limit moves up to that of the estimating equation, but no further than the bias of
    maximum likelihood can explain. With many groups the two methods differ by sampling error and
    model misfit only, and the result converges to the profile-likelihood interval.
    """
    if mle_icc == 1:
        return profile.compute_interval(mle_icc, prob)
    stack = Stack.of([table])
    equation = EstimatingEquation.from_tables([table], stack, profile).pool()
    profile_limits = np.array(profile.compute_interval(mle_icc, prob))
    group_count = _compute_row_weights(stack).effective_group_count[0]
    profile_odds = _convert_to_odds(profile_limits)
    # The variance between groups is proportional to the odds plus this sampling noise.
    noise = equation.sums.noise / max(equation.sums.slope, equation.sums.noise)
    max_factor = (group_count / (group_count - 1)) ** _MAX_BIAS_EXPONENT
    max_odds = (profile_odds + noise) * max_factor - noise
    capped_limits = np.minimum(equation.compute_interval(prob), max_odds / (1 + max_odds))
    lower, upper = np.maximum(capped_limits, profile_limits).tolist()
    return lower, upper
