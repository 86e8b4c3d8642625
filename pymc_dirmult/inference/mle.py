"""Maximum-likelihood estimates of alpha and the ICC, adjusted for estimated proportions."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.special import chdtrc

from pymc_dirmult.data.counts import Counts, as_blocks
from pymc_dirmult.data.labels import as_labels, show
from pymc_dirmult.data.stack import Stack
from pymc_dirmult.data.wide import is_mapping
from pymc_dirmult.inference.adjusted import EstimatingEquation, compute_table_interval
from pymc_dirmult.inference.profile import ProfileLikelihood, maximise_likelihood
from pymc_dirmult.stats.moments import moment_icc_of_stack


class OverdispersionTest(NamedTuple):
    """A chi-square statistic against an ICC of 0, its degrees of freedom, and the p-value."""

    statistic: float
    df: int
    pvalue: float


class CommonICCTest(NamedTuple):
    """A chi-square test of homogeneity, and the p-value of the plain likelihood-ratio test."""

    statistic: float
    df: float
    pvalue: float
    uncorrected_pvalue: float


@dataclass(frozen=True, repr=False, eq=False)
class MLEFit:
    """The result of `fit_mle`. With blocks, it describes the fit with one common ICC.

    Attributes
    ----------
    icc, icc_se : float
        ``1 / (1 + concentration)`` and its standard error, which is NaN on a boundary.
    pi, pi_se, alpha, alpha_se : pandas.Series
        By category, or by block and category; `pi` maximises the likelihood given `icc`. An
        unobserved category has zeros. At an ICC of 0 the other alphas are infinite.
    loglik : float
        The log-likelihood at `icc` and `pi`, with the multinomial coefficients.
    moment_icc : float
        The moment estimate of Weir and Hill (2002), which may be negative.
    overdispersion_test : OverdispersionTest
        Against an ICC of 0. That is a boundary, so the statistic is compared with an equal
        mixture of zero and a chi-square on one degree of freedom (Self and Liang 1987).
    blocks : pandas.DataFrame or None
        Each block's ``icc`` and ``icc_se``, which are NaN if it cannot inform them, and its
        term of the ``statistic`` of `common_icc_test`.
    common_icc_test : CommonICCTest or None
        Of one common ICC, against an ICC for each block. ``uncorrected_pvalue`` is the p-value
        of R's dirmult, which is too small with many blocks of few groups.
    """

    icc: float
    icc_se: float
    pi: pd.Series
    pi_se: pd.Series
    alpha: pd.Series
    alpha_se: pd.Series
    loglik: float
    moment_icc: float
    overdispersion_test: OverdispersionTest
    blocks: pd.DataFrame | None
    common_icc_test: CommonICCTest | None
    _compute_interval: Callable[[float], tuple[float, float]] = field(repr=False)
    _is_maximum: bool = field(repr=False)

    @property
    def rho(self) -> float:
        """The square root of the ICC."""
        return self.icc**0.5

    @property
    def concentration(self) -> float:
        """The sum of alpha (within a block), which is infinite at an ICC of 0."""
        return _convert_to_concentration(self.icc)

    @property
    def on_boundary(self) -> bool:
        """Whether the estimated ICC is exactly 0 or exactly 1."""
        return self.icc in (0.0, 1.0)

    def interval(self, prob: float = 0.95) -> tuple[float, float]:
        """Return a confidence interval for the ICC, with confidence level `prob`.

        It allows for the estimated proportions, so for one table of few groups it can lie above
        the maximum-likelihood `icc`. With ``adjust=False`` it is the profile-likelihood interval.
        """
        if not 0 < prob < 1:
            raise ValueError(f"prob must lie between 0 and 1, such as 0.95, but is {prob}.")
        return self._compute_interval(prob)

    def __repr__(self) -> str:
        notes = {
            0.0: "on the boundary: no more variation than the multinomial's",
            1.0: "on the boundary: each group has only one category",
        }
        note = notes.get(self.icc, f"standard error {self.icc_se:.3g}")
        lines = {
            "icc": f"{self.icc:.6g} ({note})",
            "rho": f"{self.rho:.6g}",
            "concentration": f"{self.concentration:.6g}",
            "log-likelihood": f"{self.loglik:.3f}",
            "test of icc = 0": self._format_test(self.overdispersion_test),
        }
        if test := self.common_icc_test:
            uncorrected = f" ({test.uncorrected_pvalue:.3g} uncorrected for few groups)"
            lines["test of one icc"] = self._format_test(test) + uncorrected * self._is_maximum
        title = (
            "by maximum likelihood" if self._is_maximum else "adjusted for estimated proportions"
        )
        rows = [f"  {name:<17}{text}" for name, text in lines.items()]
        return "\n".join([f"Dirichlet-multinomial fit {title}", *rows])

    def _format_test(self, test: OverdispersionTest | CommonICCTest) -> str:
        name = "LR" if self._is_maximum else "chi-square"
        return f"{name} {test.statistic:.3f} on {round(test.df, 1):g} df, p = {test.pvalue:.3g}"


class _ICCInference(NamedTuple):
    """The parts of an `MLEFit` that depend on the estimator of the ICC."""

    icc: float
    icc_se: float
    compute_interval: Callable[[float], tuple[float, float]]
    overdispersion_test: OverdispersionTest
    blocks: pd.DataFrame | None = None
    common_icc_test: CommonICCTest | None = None


def fit_mle(counts: Any, *, adjust: bool = True) -> MLEFit:
    """Fit the Dirichlet-multinomial by maximum likelihood, with no prior or initial value.

    Parameters
    ----------
    counts : table or mapping of tables
        Anything that `Counts` takes, or a mapping from the name of each block to its table.
        Blocks have their own proportions and one common ICC. Counts on Dask stay there.
    adjust : bool, default True
        Whether to allow for the estimated proportions, which bias the maximum-likelihood ICC
        downwards when groups are few. With blocks, the ICC, its standard error, interval and
        tests then come from an unbiased estimating equation. For one table only the interval
        is adjusted. False gives the results of R's dirmult.

    Returns
    -------
    MLEFit

    Raises
    ------
    ValueError
        If the counts cannot inform the ICC.
    RuntimeError
        If the optimisation does not converge.
    """
    if not isinstance(adjust, bool | np.bool_):
        raise TypeError(f"adjust must be True or False, but is {adjust!r}.")
    blocks = as_blocks(counts) if is_mapping(counts) else None
    tables = [Counts(counts)] if blocks is None else list(blocks.values())
    stack = Stack.of(tables)
    profile = _build_informative_profile(stack, blocks)
    mle_icc, block_iccs = maximise_likelihood(profile)
    inference = _infer_by_likelihood(profile, mle_icc)
    if blocks is None:
        index = tables[0].categories.rename("category")
        if adjust:
            compute_interval = partial(compute_table_interval, tables[0], profile, mle_icc)
            inference = inference._replace(compute_interval=compute_interval)
    else:
        names = as_labels(list(blocks), "block").rename("block")
        index = _build_category_index(names, tables)
        frame, common_test = _compare_block_likelihoods(profile, mle_icc, block_iccs)
        inference = inference._replace(blocks=frame, common_icc_test=common_test)
        if adjust:
            equations = EstimatingEquation.from_tables(tables, stack, profile)
            inference = _infer_by_estimating_equation(equations, profile, common_test)
        frame = _label_blocks(inference.blocks, names, profile.informative)
        inference = inference._replace(blocks=frame)
    return MLEFit(
        icc=inference.icc,
        icc_se=inference.icc_se,
        **_estimate_category_parameters(profile, inference.icc, inference.icc_se, index),
        loglik=profile.compute_loglik(inference.icc),
        moment_icc=moment_icc_of_stack(stack),
        overdispersion_test=inference.overdispersion_test,
        blocks=inference.blocks,
        common_icc_test=inference.common_icc_test,
        _compute_interval=inference.compute_interval,
        _is_maximum=blocks is None or not adjust,
    )


def _build_informative_profile(stack: Stack, blocks: Mapping | None) -> ProfileLikelihood:
    has_counts = stack.by_block(stack.totals) > 0
    if blocks and not has_counts.all():
        name = list(blocks)[has_counts.argmin()]
        raise ValueError(f"Block {show(name)} has only zeros. Remove it from `counts`.")
    if has_counts.all() and (profile := ProfileLikelihood(stack)).informative.any():
        return profile
    raise ValueError(
        "These counts cannot inform the ICC. That requires at least two groups with counts, two "
        "observed categories, and a group with two or more observations. Check that rows are "
        "groups and columns are categories; for one row per observation, use Counts.from_long."
    )


def _convert_to_concentration(icc: float) -> float:
    return (1 - icc) / icc if icc > 0 else np.inf


def _infer_by_likelihood(profile: ProfileLikelihood, icc: float) -> _ICCInference:
    """Return the standard error, interval and likelihood-ratio test at the maximum `icc`."""
    icc_se, test = np.nan, OverdispersionTest(0.0, 1, 1.0)
    if 0 < icc < 1:
        information = profile.compute_information(icc).concentration[profile.informative].sum()
        icc_se = float(icc**2 / np.sqrt(information))
    if icc > 0:
        statistic = max(2 * (profile.compute_loglik(icc) - profile.compute_loglik(0.0)), 0.0)
        test = OverdispersionTest(statistic, 1, float(chdtrc(1, statistic)) / 2)
    return _ICCInference(icc, icc_se, partial(profile.compute_interval, icc), test)


def _infer_by_estimating_equation(
    equations: EstimatingEquation, profile: ProfileLikelihood, likelihood_test: CommonICCTest
) -> _ICCInference:
    pooled = equations.pool()
    icc = float(pooled.estimate_icc())
    # At an ICC of 1 the equation has no slope to invert, and the likelihood has the same maximum.
    compute_interval = (
        pooled.compute_interval if icc < 1 else partial(profile.compute_interval, icc)
    )
    statistic, pvalue = pooled.compute_overdispersion_test()
    block_statistics, df = equations.compute_homogeneity_statistics()
    common_statistic = float(block_statistics.sum())
    common_pvalue = float(chdtrc(df, common_statistic)) if df else 1.0
    uncorrected_pvalue = likelihood_test.uncorrected_pvalue
    columns = {
        "icc": equations.estimate_icc(),
        "icc_se": equations.estimate_standard_error(),
        "statistic": block_statistics,
    }
    return _ICCInference(
        icc=icc,
        icc_se=float(pooled.estimate_standard_error()),
        compute_interval=compute_interval,
        overdispersion_test=OverdispersionTest(statistic, 1, pvalue),
        blocks=pd.DataFrame(columns),
        common_icc_test=CommonICCTest(common_statistic, df, common_pvalue, uncorrected_pvalue),
    )


def _estimate_category_parameters(
    profile: ProfileLikelihood, icc: float, icc_se: float, index: pd.Index
) -> dict[str, Any]:
    """Return `pi` and `alpha` given `icc`, with standard errors by the delta method."""
    information = profile.compute_information(icc)
    pi, concentration = profile.pi, _convert_to_concentration(icc)
    if 0 < icc < 1:
        variance = (icc_se / icc**2) ** 2
        pi_variance = information.pi_variance + information.pi_slope**2 * variance
        alpha_slope = pi + concentration * information.pi_slope
        alpha_variance = concentration**2 * information.pi_variance + alpha_slope**2 * variance
    else:
        pi_variance, alpha_variance = information.pi_variance, np.nan
    columns = {
        "pi": pi,
        "pi_se": np.sqrt(pi_variance),
        "alpha": pi * concentration,
        "alpha_se": np.sqrt(alpha_variance),
    }
    estimates = {}
    for name, values in columns.items():
        padded = np.zeros(len(index))
        padded[profile.observed] = values
        estimates[name] = pd.Series(padded, index, name=name)
    return estimates


def _build_category_index(names: pd.Index, tables: list[Counts]) -> pd.MultiIndex:
    categories = tables[0].categories.append([table.categories for table in tables[1:]])
    blocks = names.repeat([table.shape[1] for table in tables])
    # Levels in order of appearance keep the index sorted, so that `.loc[block]` does not warn.
    codes, levels = zip(blocks.factorize(), categories.factorize(), strict=True)
    return pd.MultiIndex(levels, codes, names=["block", "category"])


def _label_blocks(frame: Any, names: pd.Index, informative: np.ndarray) -> pd.DataFrame:
    """Index a `frame` of the informative blocks by name, with rows of NaN for the others."""
    return frame.set_axis(names[informative]).reindex(names)


def _compare_block_likelihoods(
    profile: ProfileLikelihood, icc: float, block_iccs: np.ndarray
) -> tuple[pd.DataFrame, CommonICCTest]:
    """Return the informative blocks' estimates, and the likelihood-ratio test of a common ICC."""
    is_interior = (block_iccs > 0) & (block_iccs < 1)
    information = profile.compute_information(block_iccs).concentration
    standard_errors = block_iccs**2 / np.sqrt(np.where(is_interior, information, np.nan))
    log_ratios = profile.compute_block_logliks(block_iccs) - profile.compute_block_logliks(icc)
    columns = {
        "icc": block_iccs,
        "icc_se": standard_errors,
        "statistic": np.maximum(2 * log_ratios, 0.0),
    }
    informative = profile.informative
    frame = pd.DataFrame(columns)[informative]
    statistics = frame["statistic"].to_numpy()
    factors = _compute_bartlett_factors(
        profile.group_counts[informative], profile.category_counts[informative]
    )
    statistic, df = float(statistics.sum()), len(frame) - 1
    corrected = np.sum(statistics / factors)
    pvalue, uncorrected = chdtrc(df, [corrected, statistic]).tolist() if df else (1.0, 1.0)
    return frame, CommonICCTest(statistic, df, pvalue, uncorrected)


def _compute_bartlett_factors(group_counts: np.ndarray, category_counts: np.ndarray) -> np.ndarray:
    """Return the approximate mean of each block's likelihood-ratio statistic under a common ICC.

    The proportions are approximately normal, so this is a test of equal variances. The first
    factor corrects for the estimated mean, and the second is Bartlett's (1937).
    """
    residual_df = (group_counts - 1) * (category_counts - 1)
    return group_counts / (group_counts - 1) * (1 + 1 / (3 * residual_df))
