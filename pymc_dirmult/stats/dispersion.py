"""Checks of what the data say about the ICC, as against what the prior says."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy import special, stats
from scipy.interpolate import CubicSpline

from pymc_dirmult.kernels.sums import matching_pairs
from pymc_dirmult.kernels.table import scaled_logp
from pymc_dirmult.rewrite.evaluate import flat_draws
from pymc_dirmult.stats.digest import Digest, evenly_spaced
from pymc_dirmult.stats.findings import Finding, Fit, counted, listing
from pymc_dirmult.stats.implied import average_group
from pymc_dirmult.stats.intervals import quantiles
from pymc_dirmult.stats.piles import Pile, by_table

# The chances of wrongly claiming overdispersion, underdispersion, and any outlying block.
_OVER, _UNDER, _BLOCKS = 0.01, 0.005, 0.02
# Likelihoods are traced at these log factors of the fitted concentration, then at the multinomial.
_STEPS = np.arange(-8.0, 8.5, 0.5)
MULTINOMIAL = 1e25


def check_dispersion(fit: Fit) -> Iterator[Finding]:
    """Find data that cannot inform the ICC, vary too little, or only bound it from above."""
    if not fit.informative:
        yield from map(_uninformative, fit.tables[:1])
        return
    score, variance, third = np.sum(by_table(_scores, fit.piles, "Checking dispersion"), axis=0)
    z = score / np.sqrt(variance)
    if z < 0 and (p := stats.pearson3.cdf(z, third / variance**1.5)) < _UNDER:
        yield Finding(
            "underdispersion",
            "warning",
            "The counts are underdispersed: the groups are more alike than multinomial samples "
            f"would be ({p_value(p)}). No ICC above zero describes that.",
            "Look for duplicated rows, fixed quotas, or counts that were averaged or scaled down.",
            value=p,
        )
    # The score settles plain cases without the histograms, which take longer to make.
    elif z < 20 and not _is_overdispersed(_likelihood_curves(fit).sum(axis=0)):
        bound = _upper_bound(fit.informative)
        yield Finding(
            "no_overdispersion",
            "warning",
            "There is no detectable overdispersion, so the data give only an upper bound on the "
            f"ICC: it is below {bound:.2g} with probability 95%. Its lower end, and so the "
            "concentration, come from the prior.",
            "Report that bound and no estimate. A plain multinomial is not ruled out.",
            value=bound,
        )


def p_value(p: float) -> str:
    """Write a p-value, claiming no precision far into the tail."""
    return f"p = {p:.1g}" if p >= 1e-6 else "p < 1e-06"


def _uninformative(table: Digest) -> Finding:
    totals = table.counts.totals
    if np.count_nonzero(totals) < 2:
        reason, remedy = "fewer than two groups have counts", "Add more groups"
    elif totals.max() < 2:
        reason = "no group has more than one observation"
        remedy = "If each row is one observation, add them up by group with Counts.from_long"
    else:
        reason, remedy = "only one category occurs", "Add groups in which others occur"
    return Finding(
        "uninformative",
        "warning",
        f"These data cannot inform the ICC: {reason}. Its posterior reflects the prior.",
        f"{remedy}, or treat the ICC as an assumption.",
    )


def _scores(pile: Pile) -> np.ndarray:
    """Return each part's excess of matching pairs within groups, and its multinomial moments.

    A group's ``sum(x * (x - 1) / pi) - n * (n - 1)`` has mean zero and variance
    ``2 * (K - 1) * n * (n - 1)`` (Potthoff and Whittinghill 1966). It is taken at draws of pi,
    which restores the degrees of freedom that fitting took. The third moment is that of equal
    shares, since rare categories lengthen only the upper tail.
    """
    table, free = pile.whole, pile.seen.sum(axis=1) - 1
    alpha = table.some_alpha
    if table.is_plain:
        *_, n, sizes, _, matches = table.counts.reduction
        part = np.zeros_like(n)
    else:
        matrix, n = table.counts.matrix, table.counts.totals
        cells = matrix.indices + matrix.shape[1] * table.profile[table.cell_rows]
        matches, _ = matching_pairs(matrix.data, matrix.indptr, n, cells, alpha[0].size)
        sizes, part = np.ones_like(n), pile.part_of_profile[table.profile]
    n, sizes, part = n[n > 1], sizes[n > 1], part[n > 1]
    root_pairs, matches = np.sqrt(n * (n - 1.0)), matches.reshape(alpha.shape[1:])
    ratios = np.einsum("dpk->dp", matches / np.where(matches > 0, alpha, 1))
    matching = np.median(pile.sum_profiles(ratios * np.einsum("dpk->dp", alpha)), axis=0)
    skew = np.minimum(8, (4 * (free[part] - 1) + 8 * (n - 2)) / root_pairs)
    expected, n_groups, third = (np.bincount(part, sizes * each) for each in (root_pairs, 1, skew))
    return np.column_stack([matching - expected, 2 * free * n_groups, free * third])


def _likelihood_curves(fit: Fit) -> np.ndarray:
    """Trace each informative table's log likelihood of the concentration, up to a constant.

    The mean shares are integrated out as by Laplace, whose volume grows with the effective count.
    """
    factors = np.append(np.exp(_STEPS), MULTINOMIAL)

    def trace(pile: Pile) -> np.ndarray:
        alpha, (profiles, totals, sizes, _) = pile.whole.typical_alpha, pile.whole.kinds
        curves = pile.sum_profiles(scaled_logp(alpha.ravel(), factors, *pile.whole.histogram[:4]))
        concentration = factors[:, None] * alpha.sum(axis=-1)[profiles]
        effective = pile.sum_kinds(sizes * totals * (1 + concentration) / (totals + concentration))
        return (curves - (pile.seen.sum(axis=1) - 1) / 2 * np.log(effective)).T

    return np.array(by_table(trace, fit.piles, "Tracing likelihoods"))


def _is_overdispersed(curves: np.ndarray) -> np.ndarray:
    """Test the likelihood ratio, which is zero half the time under the multinomial."""
    return 2 * (curves.max(axis=-1) - curves[..., -1]) > special.ndtri(_OVER) ** 2


def _upper_bound(tables: list[Digest]) -> float:
    """Return the 95% quantile of the ICC of the average group."""
    icc = sum(average_group(table)[0] for table in tables) / len(tables)
    return float(np.quantile(icc, 0.95))


def check_blocks(fit: Fit) -> Iterator[Finding]:
    """Find blocks whose ICC is unlike the others', or is not measured by their own counts."""
    if len(fit.tables) < 2:
        return
    own_icc = "block" in fit.parameters["icc"].dims
    p, _, overdispersed = block_tests(fit)
    outlying = np.argsort(p)[: is_outlying(p).sum()]
    if labels := tuple(fit.tables[i].table.block for i in outlying):
        pooled = "Look at them with plot_blocks, and fit again with pooling='partial'."
        yield Finding(
            "outlying_blocks",
            "note" if own_icc else "misfit",
            f"{counted(len(labels), 'block has', 'blocks have')} an ICC unlike the others': "
            f"{listing(labels)} ({p_value(p[outlying[0]])} for the first).",
            "Look at them with plot_blocks, and check their counts." if own_icc else pooled,
            labels,
            p[outlying[0]],
        )
    elif not own_icc and (p_all := _common_icc_p(p[np.isfinite(p)])) < _OVER:
        yield Finding(
            "blocks_differ",
            "misfit",
            f"The blocks do not share one ICC ({p_value(p_all)}), although none stands out alone.",
            "Look at them with plot_blocks, and fit again with pooling='partial'.",
            value=p_all,
        )
    (weak,) = np.nonzero(~overdispersed)
    if own_icc and weak.size:
        labels = tuple(fit.tables[i].table.block for i in weak)
        yield Finding(
            "weak_blocks",
            "note",
            f"Taken alone, {len(weak):,} of {p.size:,} blocks show no overdispersion: "
            f"{listing(labels)}. The lower end of their ICC comes from the prior or from pooling.",
            "Do not rank these blocks by their estimates; partial pooling lends them strength.",
            labels,
        )


def _common_icc_p(p: np.ndarray) -> float:
    """Add up the blocks' likelihood ratios, if they are at least twice what chance gives.

    Each is only roughly chi-squared, and over thousands of blocks the small error would tell.
    """
    total = special.chdtri(1, p).sum()
    return special.chdtrc(p.size - 1, total) if p.size > 1 and total > 2 * p.size else 1.0


class BlockTests(NamedTuple):
    """What each block's own counts say: whether its ICC is like the others', and above zero."""

    p: np.ndarray
    own_icc: np.ndarray
    overdispersed: np.ndarray


def is_outlying(p: np.ndarray) -> np.ndarray:
    """Tell which of the blocks' p-values are too small for their number."""
    return p < _BLOCKS / max(1, np.isfinite(p).sum())


def block_tests(fit: Fit) -> BlockTests:
    """Test each block's ICC against the others'. One that cannot inform it gets NaN.

    The statistic is the likelihood ratio against a normal law for the log concentration, whose
    centre and spread are robust estimates from the draws of all blocks.
    """
    informed = np.array([table.informs_icc for table in fit.tables])
    curves = np.zeros((informed.size, _STEPS.size + 1))
    p, own_icc = np.full((2, informed.size), np.nan)
    curves[informed] = _likelihood_curves(fit).reshape(-1, curves.shape[1])
    tests = BlockTests(p, own_icc, _is_overdispersed(curves))
    if informed.sum() < 2:
        return tests
    draws = flat_draws(fit.parameters["icc"])
    draws = -special.logit(draws[evenly_spaced(len(draws), 500)])
    draws = draws[:, informed] if draws.ndim > 1 else draws[:, None]
    medians, centre = quantiles(draws, [0.5])[0], quantiles(draws.ravel(), [0.5])[0]
    spread = quantiles(abs(draws - centre).ravel(), [0.5])[0] / special.ndtri(0.75)
    if draws.shape[1] > 1:
        # A spread that is estimated from few blocks calls for Student's quantile.
        level = _BLOCKS / informed.sum() / 2
        spread *= special.stdtrit(informed.sum() - 1, level) / special.ndtri(level)
    steps = np.linspace(_STEPS[0], _STEPS[-1], 801)
    gap = abs(steps + (medians - centre)[:, None])
    penalty = (np.maximum(gap - (steps[1] - steps[0]) / 2, 0) / spread) ** 2
    fine = 2 * CubicSpline(_STEPS, curves[informed, :-1], axis=1)(steps)
    p[informed] = special.chdtrc(1, fine.max(axis=1) - (fine - penalty).max(axis=1))
    own_icc[informed] = special.expit(-medians - steps[fine.argmax(axis=1)])
    return tests
