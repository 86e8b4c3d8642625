"""Checks of the purchase totals in an NBD-Dirichlet fit."""

from collections.abc import Iterator

import numpy as np
from scipy import stats

from pymc_dirmult.stats.findings import Finding, Fit
from pymc_dirmult.stats.market import Market, panel_size

# A misfit must be both beyond chance and large enough to matter, as a share of households.
_SIGNIFICANCE, _MISPLACED = 0.005, 0.02
_MOST_BINS, _FEWEST_IN_BIN = 20, 10


def check_purchases(fit: Fit) -> Iterator[Finding]:
    """Find totals that are not negative binomial, and say when penetration is extrapolated."""
    if not fit.tables or not {"M", "K"} <= set(fit.parameters):
        return
    market, households = Market.from_result(fit.result), panel_size(fit.result)
    totals = fit.tables[0].counts.totals
    totals = totals[totals > 0]
    if np.isnan(households):
        low, high = np.quantile(market.category().buyers, [0.05, 0.95])
        yield Finding(
            "unknown_non_buyers",
            "note",
            f"The non-buyers are unknown, so the category's penetration ({low:.0%} to {high:.0%} "
            "with probability 0.9), M and all fractions of households are extrapolated from the "
            "negative binomial's shape. The data cannot check that.",
            "Rely on relative_penetration and the other figures among buyers, or give non_buyers=.",
            ("M", "K"),
        )
    pvalue, misplaced = _goodness_of_fit(totals, households, market)
    if pvalue < _SIGNIFICANCE and misplaced > _MISPLACED:
        yield Finding(
            "purchase_totals",
            "misfit",
            f"The households' totals are not negative binomial: {misplaced:.0%} of them would "
            f"have to buy more or less often to match it (p = {pvalue:.1g}).",
            "Compare the two in brand_table(result, 'category'). Check that all households were "
            "followed for the same time and that no light buyers were dropped. If many households "
            "never buy the category, fit the buyers with non_buyers='unknown'.",
            ("totals",),
            misplaced,
        )


def _goodness_of_fit(totals: np.ndarray, households: float, market: Market) -> tuple[float, float]:
    """Return Pearson's p-value for the buyers' `totals`, and the total variation distance."""
    # Medians of M and K apart could miss the narrow ridge on which buyers alone put them.
    typical = np.argsort(market.K)[round(0.45 * market.K.size) : round(0.55 * market.K.size) + 1]
    K, scale = np.median(market.K[typical]), np.median((market.M / market.K)[typical])
    law = stats.nbinom(K, 1 / (1 + scale))
    n_bins = min(_MOST_BINS, totals.size // _FEWEST_IN_BIN)
    tops = np.unique(np.append(0, law.isf(law.sf(0) * np.linspace(0, 1, n_bins + 1)[1:-1])))
    expected = -np.diff([1, *law.sf(tops), 0])
    seen = np.bincount(np.searchsorted(tops, totals), minlength=expected.size).astype(float)
    seen[0] = households - totals.size
    expected, seen = expected[~np.isnan(seen)], seen[~np.isnan(seen)]
    expected *= seen.sum() / expected.sum()
    statistic = np.sum((seen - expected) ** 2 / np.maximum(expected, 1))
    # Taking off no degrees of freedom for M and K errs on the side of silence.
    pvalue = stats.chi2.sf(statistic, max(seen.size - 1, 1))
    return float(pvalue), float(abs(seen - expected).sum() / (2 * seen.sum()))
