"""The double-jeopardy plot."""

from collections.abc import Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np
import xarray as xr

from pymc_dirmult.plots import canvas
from pymc_dirmult.stats.aggregates import AggregateFit
from pymc_dirmult.stats.brands import brand_table, performance, read_fit
from pymc_dirmult.stats.intervals import Interval, quantiles

if TYPE_CHECKING:
    from arviz_plots import PlotCollection
    from matplotlib.axes import Axes

_AXES = {
    "penetration": "Penetration of households",
    "relative_penetration": "Penetration of category buyers",
    "purchase_frequency": "Purchases per buyer",
    "scr": "Share of category requirements",
}
_LOYALTY = ["purchase_frequency", "scr"]
_CURVE_POINTS, _MOST_NAMED = 40, 15
# The width of a letter and the height of a line, as fractions of a panel.
_LETTER, _LINE = 0.017, 0.045
# The curve rises, so it crosses no name to the right or left of a point on it.
_SIDES = [(1, 0), (-1, 0), (0, 1), (0, -1), (1, -1), (-1, 1)]


def plot_double_jeopardy(
    fit: xr.DataTree | AggregateFit,
    *,
    period: float = 1.0,
    brands: Any = None,
    ci_prob: float | None = None,
    figure_kwargs: Mapping[str, Any] | None = None,
) -> "PlotCollection":
    """Plot loyalty against penetration: small brands have fewer buyers, who also buy them less.

    The curve is what the model expects of a brand of any size. A line joins each observed brand
    to the point on the curve for its fitted share. A niche brand lies above the curve, and one
    that is bought for a change lies below it.

    Parameters
    ----------
    fit, period, brands, ci_prob
        As for `brand_table`. If the non-buyers are unknown, penetration is of category buyers.
    figure_kwargs : mapping, optional
        Passed to `matplotlib.pyplot.subplots`, such as ``figsize``.

    Returns
    -------
    arviz_plots.PlotCollection
        Its ``data`` hold the brands' figures. Up to 15 of the largest are named.
    """
    interval = Interval.of(ci_prob)
    table = brand_table(fit, period=period, brands=brands, ci_prob=ci_prob)
    data = xr.Dataset.from_dataframe(table)
    market, observed, _ = read_fit(fit, period)
    reach = "relative_penetration" if np.isnan(observed.category()[0]) else "penetration"
    top = min(1.0, 1.25 * table.loc["share"].max(axis=None))
    shares = top * np.linspace(0.01, 1, _CURVE_POINTS) ** 2
    curves = performance(replace(market, alpha=np.outer(market.S, shares)))
    x = np.median(curves[reach], axis=0)

    collection, panels = canvas.new_figure(data, _LOYALTY, (10, 4.4), figure_kwargs)
    for axes, measure in zip(panels, _LOYALTY, strict=True):
        median, lower, upper = quantiles(curves[measure], [0.5, *interval])
        axes.plot(x, median, color=canvas.MODEL, label="NBD-Dirichlet")
        if "lower" in table:
            label = f"{interval.percent}% interval"
            axes.fill_between(x, lower, upper, color=canvas.MODEL, alpha=0.2, lw=0, label=label)
        _draw_brands(axes, data.sel(measure=[reach, measure]))
        axes.set(xlabel=_AXES[reach], ylabel=_AXES[measure])
        axes.xaxis.set_major_formatter(_as_percent)
    panels[1].yaxis.set_major_formatter(_as_percent)
    if period != 1:
        panels[0].figure.suptitle(f"Predicted for {period:g} times the period of the data")
    canvas.add_legend(panels[0])
    return collection


def _as_percent(fraction: float, _position: float) -> str:
    return f"{100 * fraction:g}%"


def _draw_brands(axes: "Axes", data: xr.Dataset) -> None:
    """Mark the brands, from their two coordinates along ``measure``."""
    predicted, observed = data["predicted"].to_numpy(), data["observed"].to_numpy()
    seen, size = ~np.isnan(observed).any(axis=0), 28 if data.sizes["brand"] <= 30 else 10
    marks: dict[str, Any] = {"s": size, "zorder": 3, "clip_on": False}
    axes.scatter(
        *predicted, facecolors="white", edgecolors=canvas.MODEL, label="predicted", **marks
    )
    if seen.any():
        axes.plot(*np.stack([predicted, observed], axis=1), color=canvas.MUTED, lw=0.6)
        axes.scatter(*observed, color=canvas.CONTRAST, label="observed", **marks)
    axes.margins(0.08)
    axes.set_xlim(left=0)
    _name_points(axes, np.where(seen, observed, predicted).T, data["brand"].to_numpy())


def _name_points(axes: "Axes", points: np.ndarray, names: np.ndarray) -> None:
    """Name the rightmost points, each in the first nearby place that is free."""
    (left, right), (bottom, top) = axes.get_xlim(), axes.get_ylim()
    places = (points - [left, bottom]) / [right - left, top - bottom]
    shown = [i for i in np.argsort(-places[:, 0]) if np.isfinite(places[i]).all()][:_MOST_NAMED]
    # Each box is a centre and half its size.
    boxes = [(places[i], np.full(2, _LINE / 4)) for i in shown]
    for i in shown:
        text = canvas.as_text(names[i])
        half = np.array([_LETTER * len(text), _LINE]) / 2
        for side in _SIDES:
            anchor = places[i] + np.multiply(side, _LINE / 2)
            centre = anchor + side * half
            inside = np.all((centre > half) & (centre < 1.05 - half))
            if inside and all(
                (abs(centre - other) >= half + extent).any() for other, extent in boxes
            ):
                boxes.append((centre, half))
                ha, va = ["center", "left", "right"][side[0]], ["center", "bottom", "top"][side[1]]
                style: dict[str, Any] = {"ha": ha, "va": va, "fontsize": 8, "parse_math": False}
                axes.text(anchor[0], anchor[1], text, transform=axes.transAxes, **style)
                break
