"""The overdispersion of a hierarchical model, in its three forms."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.tensor import TensorVariable
from scipy.special import gammaln, logit

from pymc_dirmult.data.blocks import block_of_column
from pymc_dirmult.data.histogram import distinct
from pymc_dirmult.data.stack import Stack
from pymc_dirmult.distributions.standardised import LinearWhereResolved, PartlyCentred, Standardised
from pymc_dirmult.models.priors import add_prior

FORMS = ("icc", "rho", "concentration")
POOLINGS = ("complete", "partial", "none")
_NEXT_FORM = {
    "rho": ("icc", pt.square),
    "icc": ("concentration", lambda icc: (1 - icc) / icc),
    "concentration": ("rho", lambda concentration: (1 + concentration) ** -0.5),
}


def add_dispersion(priors: Mapping[str, Any], by_block: bool = False) -> TensorVariable:
    """Add ``icc``, ``rho`` and ``concentration`` to the model, and return the last."""
    return _add_with_prior(priors, "", "block" if by_block else None)


def add_pooled_dispersion(
    priors: Mapping[str, Any], stack: Stack, rough_icc: float
) -> TensorVariable:
    """Do as `add_dispersion`, for blocks whose ICCs have normal log odds."""
    estimate, precision = _log_odds_by_block(stack, rough_icc)
    typical = _add_with_prior(priors, "typical_", None)
    if "block_sd" in priors:
        sd = add_prior("block_sd", priors["block_sd"])
    else:
        sd = pm.HalfNormal("block_sd", default_transform=LinearWhereResolved(precision))
    transform = PartlyCentred(estimate, precision)
    raw = Standardised("block_raw", -pt.log(typical), sd, dims="block", default_transform=transform)
    concentration = pm.Deterministic("concentration", typical * pt.exp(-sd * raw), dims="block")
    return add_forms("concentration", concentration, "", "block")


def _log_odds_by_block(stack: Stack, icc: float) -> tuple[np.ndarray, np.ndarray]:
    """Return a rough estimate of the log odds of each block's ICC, and its precision.

    They come from two Newton steps from the common `icc`, with the shares held at the pooled ones.
    """
    block, by_category = block_of_column(stack.starts), stack.category_totals
    columns, values, frequencies = distinct(stack.columns, stack.counts, stack.frequencies)
    row_block, totals, sizes = distinct(stack.blocks, stack.totals, stack.sizes)
    cell_block, free = block[columns], np.maximum(np.bincount(block, by_category > 0) - 1, 0)
    shares = by_category[columns] / np.bincount(block, by_category)[cell_block]

    def log_likelihood(log_odds: np.ndarray) -> np.ndarray:
        n_blocks, c = log_odds.size, np.exp(-log_odds[row_block])
        alpha = np.exp(-log_odds[cell_block]) * shares
        cells = frequencies * (gammaln(alpha + values) - gammaln(alpha))
        above = np.bincount(cell_block, cells, n_blocks)
        below = np.bincount(row_block, sizes * (gammaln(c + totals) - gammaln(c)), n_blocks)
        # The last term allows for having estimated the shares (Cox and Reid 1987).
        worth = np.bincount(row_block, sizes * totals * (1 + c) / (c + totals), n_blocks)
        return above - below - free * np.log(np.maximum(worth, 1)) / 2

    estimate, h = np.full(free.size, logit(np.clip(np.nan_to_num(icc), 1e-6, 0.99))), 0.5
    for _ in range(2):
        low, middle, high = (log_likelihood(estimate + step) for step in (-h, 0, h))
        precision = np.maximum(2 * middle - low - high, 1e-9) / h**2
        estimate = estimate + np.clip((high - low) / (2 * h * precision), -1, 1)
    return estimate, precision


def _add_with_prior(priors: Mapping[str, Any], prefix: str, dim: str | None) -> TensorVariable:
    given = [form for form in FORMS if form in priors]
    if len(given) > 1:
        raise ValueError(
            f"There are priors for both {given[0]} and {given[1]}, but each determines the other: "
            "icc = rho ** 2 = 1 / (1 + concentration). Give only one."
        )
    if not given:
        return add_forms("rho", pm.Uniform(f"{prefix}rho", 0.0, 1.0, dims=dim), prefix, dim)
    (form,) = given
    upper = np.inf if form == "concentration" else 1.0
    return add_forms(
        form, add_prior(prefix + form, priors[form], upper=upper, dim=dim), prefix, dim
    )


def add_forms(
    form: str, value: TensorVariable, prefix: str = "", dim: str | None = None
) -> TensorVariable:
    """Record the other two forms of the overdispersion, and return the concentration.

    Each form is computed from the previous one, so `pymc.do` on any reaches the concentration.
    """
    for _ in range(len(FORMS) - 1):
        form, convert = _NEXT_FORM[form]
        value = pm.Deterministic(prefix + form, convert(value), dims=dim)
    if form == "concentration":
        return value
    icc = value if form == "icc" else value**2
    return (1 - icc) / icc
