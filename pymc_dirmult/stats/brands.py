"""The tables of brand performance that follow from an NBD-Dirichlet."""

from collections.abc import Callable
from dataclasses import replace
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from pymc_dirmult.data.labels import chosen_positions, show, show_some
from pymc_dirmult.data.limits import check_memory
from pymc_dirmult.stats.aggregates import AggregateFit, Aggregates
from pymc_dirmult.stats.intervals import Interval, quantiles
from pymc_dirmult.stats.market import Market, Panel, panel_size
from pymc_dirmult.stats.tables import fitted_tables

type Source = Market | Panel | Aggregates
# A table's entries, with a leading axis of draws, and the labels of each other axis.
type Entries = tuple[np.ndarray, dict[str, Any]]

# Beyond these, the probabilities in the sums would leave the range of a float.
_MOST_COLUMNS, _PURCHASE_RANGE = 100, (1e-100, 1e12)


def brand_table(
    fit: xr.DataTree | AggregateFit,
    kind: str = "performance",
    *,
    period: float = 1.0,
    brands: Any = None,
    up_to: int = 5,
    ci_prob: float | None = None,
) -> pd.DataFrame:
    """Tabulate how brands are bought, observed beside predicted.

    Parameters
    ----------
    fit : xarray.DataTree or AggregateFit
        A result of sampling `nbd_dirichlet`, or of `fit_nbd_dirichlet`.
    kind : str
        ``"performance"``, by measure and brand
            ``share`` of purchases; ``penetration`` of all households; ``relative_penetration``
            of category buyers; and among the brand's buyers, the ``purchase_frequency`` of the
            brand, the ``category_frequency``, their ratio ``scr`` (the share of category
            requirements), and the fraction of ``sole_buyers``.
        ``"frequency"`` and ``"buyer_frequency"``, by brand and number of purchases
            The fraction of all households, or of the brand's buyers, who buy it that often.
        ``"duplication"``, by two brands
            The fraction of the first brand's buyers who also buy the second.
        ``"category"``, by measure
            Its penetration, its buying rates, and the fraction of buyers who buy it so often.
    period : float, default 1
        The length of time, in multiples of the period of the data.
    brands : label or list of labels, optional
        The brands to show, by default all. The others still count as part of the category.
    up_to : int, default 5
        The largest number of purchases with a row of its own.
    ci_prob : float, optional
        The probability of the equal-tailed interval. By default ArviZ's ``stats.ci_prob``.

    Returns
    -------
    pandas.DataFrame
        With columns ``observed``, ``predicted`` (the posterior median) and, from a posterior,
        ``lower`` and ``upper``. The interval is for the population that the panel was drawn from.
        ``observed`` is NaN where the data do not say: in another period, and for fractions of
        all households when the non-buyers are unknown.

    Examples
    --------
    >>> pdm.brand_table(result).loc["penetration"]
    >>> pdm.brand_table(result, "duplication", period=4)["predicted"].unstack()
    """
    interval = Interval.of(ci_prob)
    _check_options(kind, up_to)
    market, observed, labels = read_fit(fit, period, brands)
    width = {"duplication": len(labels), "performance": 12}.get(kind, 3 * up_to)
    check_memory(
        8 * market.alpha.size * width,
        f"The {kind} table of {len(labels):,} brands at {len(market.M):,} draws",
        "Choose some with brands=, or thin the result with result.sel(draw=slice(None, None, 10))",
    )
    with np.errstate(invalid="ignore", divide="ignore"):
        draws, axes = TABLES[kind](market, labels, up_to)
        seen = TABLES[kind](observed, labels, up_to)[0].ravel() if period == 1 else np.nan
    median, lower, upper = quantiles(draws, [0.5, *interval]).reshape(3, -1)
    columns = {"observed": seen, "predicted": median, "lower": lower, "upper": upper}
    table = pd.DataFrame(columns, _rows(axes))
    return table.iloc[:, :2] if isinstance(fit, AggregateFit) else table


def read_fit(
    fit: xr.DataTree | AggregateFit, period: float = 1.0, brands: Any = None
) -> tuple[Market, Panel | Aggregates, pd.Index]:
    """Return the market over `period`, the observations, and the labels of the chosen brands."""
    observed: Panel | Aggregates
    if isinstance(fit, AggregateFit):
        market, observed, labels = fit.market, fit.observed, fit.brands.index
    else:
        market, counts = Market.from_result(fit), fitted_tables(fit)[0].counts
        observed, labels = Panel(counts.matrix, counts.totals, panel_size(fit)), counts.categories
    market = replace(market, M=market.M * period)
    if not _PURCHASE_RANGE[0] < market.M.min() <= market.M.max() < _PURCHASE_RANGE[1]:
        raise ValueError(
            f"period must be a positive multiple of the data's period, such as 4 for a year from "
            f"a quarter, with under {_PURCHASE_RANGE[1]:g} purchases a household, but is {period}."
        )
    if brands is None:
        return market, observed, labels
    chosen = chosen_positions(brands, labels, "brand")
    return market.select(chosen), observed.select(chosen), labels[chosen]


def _check_options(kind: str, up_to: int) -> None:
    if kind not in TABLES:
        raise ValueError(f"kind must be one of {show_some(list(TABLES))}, not {show(kind)}.")
    if not (isinstance(up_to, Integral) and 1 <= up_to <= _MOST_COLUMNS):
        raise ValueError(f"up_to must be a whole number from 1 to {_MOST_COLUMNS}, not {up_to}.")


def _rows(axes: dict[str, Any]) -> pd.Index:
    """Cross the labels in their given order, which ``unstack`` then keeps."""
    levels, names = list(axes.values()), list(axes)
    codes = np.indices([len(level) for level in levels]).reshape(len(levels), -1)
    rows = pd.MultiIndex(levels, codes, names=names)
    return rows if len(levels) > 1 else rows.get_level_values(0)


def performance(source: Source) -> dict[str, np.ndarray]:
    """Return each measure of the brands, with shape (draws, brands)."""
    category, brand = source.category(), source.brands()
    return {
        "share": brand.purchases / category.purchases,
        "penetration": brand.buyers / category.households,
        "relative_penetration": brand.buyers / category.buyers,
        "purchase_frequency": brand.purchases / brand.buyers,
        "category_frequency": brand.category_purchases / brand.buyers,
        "scr": brand.purchases / brand.category_purchases,
        "sole_buyers": brand.sole_buyers / brand.buyers,
    }


def _performance(source: Source, labels: pd.Index, up_to: int) -> Entries:
    measures = performance(source)
    return np.stack(list(measures.values()), axis=1), {"measure": list(measures), "brand": labels}


def _with_heavy(light: np.ndarray, buyers: np.ndarray) -> tuple[np.ndarray, list[str]]:
    """Add the remaining buyers to those with 1, 2, ... purchases, and label the last axis."""
    heavy = np.maximum(buyers - light.sum(axis=-1, keepdims=True), 0)
    labels = [*map(str, range(1, light.shape[-1] + 1)), f"{light.shape[-1] + 1}+"]
    return np.concatenate([light, heavy], axis=-1), labels


def _frequency(source: Source, labels: pd.Index, up_to: int) -> Entries:
    households, buyers = source.category().households, source.brands().buyers[..., None]
    counts, purchases = _with_heavy(source.frequencies(up_to), buyers)
    entries = np.concatenate([households - buyers, counts], axis=-1) / households
    return entries, {"brand": labels, "purchases": ["0", *purchases]}


def _buyer_frequency(source: Source, labels: pd.Index, up_to: int) -> Entries:
    buyers = source.brands().buyers[..., None]
    counts, purchases = _with_heavy(source.frequencies(up_to), buyers)
    return counts / buyers, {"brand": labels, "purchases": purchases}


def _duplication(source: Source, labels: pd.Index, up_to: int) -> Entries:
    both = source.shared_buyers().astype(float, copy=False)
    both /= both.diagonal(axis1=1, axis2=2)[..., None].copy()
    return both, {"buyers_of": labels, "also_buy": labels}


def _category(source: Source, labels: pd.Index, up_to: int) -> Entries:
    households, buyers, purchases = source.category()
    counts, times = _with_heavy(source.category_frequencies(up_to), buyers)
    entries = [buyers / households, purchases / households, purchases / buyers, counts / buyers]
    measures = ["penetration", "purchases_per_household", "purchase_frequency"]
    return np.hstack(entries), {"measure": measures + [f"buyers_with_{n}" for n in times]}


TABLES: dict[str, Callable[[Source, pd.Index, int], Entries]] = {
    "performance": _performance,
    "frequency": _frequency,
    "buyer_frequency": _buyer_frequency,
    "duplication": _duplication,
    "category": _category,
}
