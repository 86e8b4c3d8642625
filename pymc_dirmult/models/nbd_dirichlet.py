"""The NBD-Dirichlet model of how often households buy, and which brands."""

from collections.abc import Mapping
from numbers import Real
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import xarray as xr
from pytensor.tensor import TensorVariable
from scipy import stats

from pymc_dirmult.data.counts import Counts
from pymc_dirmult.data.labels import show
from pymc_dirmult.data.wide import is_mapping
from pymc_dirmult.distributions.dirichlet_multinomial import DirichletMultinomial
from pymc_dirmult.distributions.opaque import as_data
from pymc_dirmult.distributions.purchases import Known, Purchases, log_no_purchase
from pymc_dirmult.models.dispersion import FORMS
from pymc_dirmult.models.hierarchical import finalize_hierarchical, hierarchical_prior
from pymc_dirmult.models.priors import add_prior, check_names
from pymc_dirmult.models.specification import find_roles
from pymc_dirmult.results.pairing import register_rebuilder
from pymc_dirmult.results.spec import ModelSpec, add_constant
from pymc_dirmult.results.storage import read_counts

# The default priors of log M and log K are normal, with these means and standard deviations.
_LOG_M, _LOG_K = (1.0, 2.0), (0.0, 2.0)


def nbd_dirichlet(
    counts: Any, *, non_buyers: int | str | None = None, priors: Mapping[str, Any] | None = None
) -> pm.Model:
    """Build the NBD-Dirichlet model of a household panel (Goodhardt, Ehrenberg and Chatfield 1984).

    ::

        totals[g] ~ NegativeBinomial(mean=M, shape=K)
        counts[g] ~ DirichletMultinomial(totals[g], alpha)

    Brand choice is the model of `hierarchical`. Marketers call its ``concentration`` S, and its
    ``icc`` polarization. Read the result with `brand_table` and `plot_double_jeopardy`.

    Parameters
    ----------
    counts : table
        The purchases of each household (rows) and brand (columns) in one period, in any form that
        `Counts` takes. The columns must cover the category: add up small brands as "other".
    non_buyers : int or "unknown", optional
        How many households of the panel bought nothing, *including* any that are rows of zeros.
        With ``"unknown"`` the totals are zero-truncated, which assumes nothing about that number.
        By default the rows of zeros are the non-buyers; if there are none, they are unknown.
    priors : mapping, optional
        As for `hierarchical`, and also for ``"M"`` and ``"K"``, which by default are
        ``LogNormal(1, 2)`` and ``LogNormal(0, 2)``.

    Returns
    -------
    pymc.Model
        With the variables of `hierarchical`, ``M``, ``K``, and the observed ``totals``.

    Raises
    ------
    ValueError
        If `non_buyers` is not given, and the totals show that non-buyers or light buyers have been
        left out in a way that would make the default wrong.

    Examples
    --------
    >>> model = pdm.nbd_dirichlet(purchases, non_buyers=2400)
    >>> pdm.brand_table(pdm.sample(model))
    """
    if is_mapping(counts):
        raise TypeError("nbd_dirichlet takes one table. Fit each product category on its own.")
    counts = Counts(counts)
    totals, n_buyers = counts.totals, np.count_nonzero(counts.totals)
    if not n_buyers:
        raise ValueError("The table has no purchases: every count is zero.")
    n_non_buyers = _count_non_buyers(totals, non_buyers)
    all_listed = n_non_buyers == totals.size - n_buyers
    known = Known.NOTHING if all_listed else np.where(totals > 0, Known.BUYER, Known.NON_BUYER)
    priors = check_names(priors, ["M", "K", "pi", *FORMS, "alpha"])
    M_prior, K_prior = priors.get("M"), priors.get("K")
    priors = {name: prior for name, prior in priors.items() if prior is not None}

    with hierarchical_prior(counts, priors) as model:
        K = pm.LogNormal("K", *_LOG_K) if K_prior is None else add_prior("K", K_prior)
        if M_prior is not None:
            M = add_prior("M", M_prior)
        elif n_non_buyers is None:
            M = _add_truncated_mean(K, totals.sum() / n_buyers)
        else:
            M = pm.LogNormal("M", *_LOG_M)
        n = Purchases("totals", M, K, known, observed=totals, dims="group")
        DirichletMultinomial(
            "counts", n, model["alpha"], observed=counts, dims=("group", "category")
        )
        if n_non_buyers is not None:
            add_constant(model, "households", float(n_buyers + n_non_buyers))
            if not all_listed:
                _add_non_buyers(M, K, int(n_buyers), n_non_buyers)
    options = {"non_buyers": "unknown" if n_non_buyers is None else n_non_buyers}
    roles = find_roles(model, ["M", "K", "totals"])
    spec = ModelSpec(builder="nbd_dirichlet", options=options, roles=roles)
    return finalize_hierarchical(model, spec, counts, priors)


@register_rebuilder("nbd_dirichlet")
def _rebuild_nbd_dirichlet(
    result: xr.DataTree, spec: ModelSpec, priors: dict[str, Any]
) -> pm.Model:
    return nbd_dirichlet(read_counts(result, spec.roles["counts"]), priors=priors, **spec.options)


def _add_scalar_constant(name: str, value: float) -> TensorVariable:
    """Record `value`, and return it as a tensor that is not compiled in as a literal."""
    add_constant(pm.modelcontext(None), name, float(value))
    return as_data(np.array([value]))[0]


def _add_truncated_mean(K: TensorVariable, frequency: float) -> TensorVariable:
    """Add ``M`` with its default prior, in coordinates that suit buyers alone.

    Buyers fix their own mean closely, which ties M to K along a narrow, curved ridge.
    ``M * (1 + c / K)`` is nearly constant along it.
    """
    c = 1 / (1 + pt.log(_add_scalar_constant("purchases_per_buyer", frequency)))
    stretch = pt.log1p(c / K)
    raw = pm.LogNormal("M_buyers", _LOG_M[0] + stretch, _LOG_M[1])
    return pm.Deterministic("M", raw * pt.exp(-stretch))


def _add_non_buyers(M: TensorVariable, K: TensorVariable, n_buyers: int, observed: int) -> None:
    """Observe how many non-buyers came with the buyers, which is negative binomial too."""
    zero, buyers = log_no_purchase(M, K), _add_scalar_constant("buyers", n_buyers)
    Purchases("non_buyers", buyers * pt.exp(zero) / -pt.expm1(zero), buyers, observed=observed)


def _count_non_buyers(totals: np.ndarray, given: Any) -> int | None:
    """Return the number of non-buyers, or None if it is unknown."""
    listed = int(np.count_nonzero(totals == 0))
    if given is None:
        (_check_zero_rows if listed else _check_light_buyers)(totals)
        return listed or None
    if isinstance(given, str) and given == "unknown":
        return None
    if isinstance(given, bool) or not (isinstance(given, Real) and float(given).is_integer()):
        raise ValueError(
            f"non_buyers must be a number of households or 'unknown', not {show(given)}. From the "
            "category's penetration it is round(buyers * (1 / penetration - 1))."
        )
    if given < listed:
        raise ValueError(
            f"non_buyers is {given}, but must be at least the {listed:,} rows of zeros in the "
            "table. Count all households that bought nothing, whether they are listed or not."
        )
    return int(float(given))


def _check_zero_rows(totals: np.ndarray) -> None:
    """Refuse rows of zeros that are too few to be all the non-buyers.

    However buying rates vary, the expected numbers with 0, 1 and 2 purchases obey
    ``f0 >= f1 ** 2 / (2 * f2)`` (Chao 1984). Each count is given the benefit of its noise.
    """
    seen = np.bincount(np.minimum(totals, 3), minlength=4)[:3]
    f0, f1, f2 = np.maximum(np.sqrt(seen) + np.array([1.5, -1.5, 1.5]), 0) ** 2
    if 1.25 * f0 < f1**2 / (2 * f2):
        raise ValueError(
            f"The table has {seen[0]:,} rows of zeros, too few to be all the non-buyers of a panel "
            f"in which {seen[1]:,} households bought once and {seen[2]:,} twice. This happens "
            "when brands are dropped from a table of buyers. Give the panel's full number as "
            f"non_buyers=, which may be {seen[0]}, or give non_buyers='unknown'."
        )


def _check_light_buyers(totals: np.ndarray) -> None:
    """Refuse a panel that was cut off above one purchase, which zero-truncation does not undo."""
    least, mean = totals.min(), totals.mean()
    variance = max(totals.var(), 1.001 * mean)
    spread = stats.nbinom(mean**2 / (variance - mean), mean / variance)
    expected = totals.size * (spread.cdf(least - 1) - spread.cdf(0))
    if expected > 14:
        raise ValueError(
            f"No household has under {least:,} purchases, although the spread of the totals "
            f"implies about {expected:,.0f}. The panel seems to leave out light buyers, and its "
            "penetrations and buying rates would be wrong. Use the whole panel, or "
            "pdm.hierarchical for brand choice alone. If no buyer is left out, say so by giving "
            "non_buyers= a number or 'unknown'."
        )
