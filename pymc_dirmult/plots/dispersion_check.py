"""The plot of each category's variance and zeros against what the model predicts."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
import xarray as xr
from pymc.util import get_random_generator

from pymc_dirmult.data.labels import chosen_positions
from pymc_dirmult.plots import canvas
from pymc_dirmult.stats.digest import Digest, block_of_columns, digests, one_table
from pymc_dirmult.stats.implied import category_labels
from pymc_dirmult.stats.intervals import quantiles
from pymc_dirmult.stats.misfit import category_limit, category_tails
from pymc_dirmult.stats.piles import by_table, piles
from pymc_dirmult.stats.replicates import replicate

if TYPE_CHECKING:
    from arviz_plots import PlotCollection
    from matplotlib.axes import Axes

_AXIS_LABELS = {
    "variance": "Variance of shares, over the multinomial's",
    "zeros": "Groups with a count of zero (%)",
}


def plot_dispersion_check(
    result: xr.DataTree,
    *,
    categories: Any = None,
    block: Any = None,
    ci_prob: float | None = None,
    random_seed: Any = 0,
    alpha: str | None = None,
    observed: str | None = None,
    figure_kwargs: Mapping[str, Any] | None = None,
) -> "PlotCollection":
    """Plot each category's variance and zeros against the bands of this model and the multinomial.

    The bands come from tables simulated with the data's totals, so a few dots miss them by chance.
    Red dots are those that `diagnose` finds at odds with the model.

    Parameters
    ----------
    result : xarray.DataTree
        From `sample` or `pymc.sample`, or reopened from a file.
    categories : list of labels, optional
        The categories to show, in order. By default all that occur, or the 150 commonest.
    block : label, optional
        The block to show. By default all, one after the other.
    ci_prob : float, optional
        The probability of the bands. By default ArviZ's.
    random_seed : int or numpy.random.Generator, default 0
    alpha, observed : str, optional
        For a hand-written model, the names of the Dirichlet's parameter and of the counts.
    figure_kwargs : mapping, optional
        Passed to `matplotlib.pyplot.subplots`, such as ``figsize``.

    Returns
    -------
    arviz_plots.PlotCollection
    """
    tables, (probs, interval) = digests(result, alpha, observed), canvas.interval_quantiles(ci_prob)
    limit = category_limit(tables)
    tables = tables if block is None else [one_table(tables, block)]
    tables = [table for table in tables if np.count_nonzero(table.counts.totals) > 1]
    if not tables:
        raise ValueError("A variance between groups needs two or more groups with counts.")
    labels = category_labels(tables) if block is None else tables[0].counts.categories
    if categories is None:
        shown, note = canvas.commonest(tables, canvas.MOST_ROWS)
    else:
        shown, note = chosen_positions(categories, labels, "category"), ""
    data = _bands(tables, shown, probs, limit, get_random_generator(random_seed))
    data = data.assign_coords(category=labels[shown])
    used, n_groups = data.attrs["n_groups"], data.attrs["of_groups"]
    notes = [note, "" if used == n_groups else f"{used:,} of {n_groups:,} groups"]

    size = (9, canvas.forest_height(shown.size) + 0.3)
    collection, panels = canvas.new_figure(data, list(_AXIS_LABELS), size, figure_kwargs)
    for axes, statistic in zip(panels, _AXIS_LABELS, strict=True):
        _draw(axes, data, statistic, interval)
        canvas.label_rows(axes, labels[shown], named=statistic == "variance")
    if any(notes):
        panels[0].figure.suptitle("; ".join(filter(None, notes)))
    canvas.add_legend(panels[0])
    return collection


def _bands(
    tables: list[Digest],
    shown: np.ndarray,
    probs: list[float],
    limit: float,
    rng: np.random.Generator,
) -> xr.Dataset:
    """Return the statistics, bands and misfits of the `shown` among all tables' columns."""
    observed, misfit = np.empty((2, shown.size)), np.empty((2, shown.size), bool)
    bands, block_of, sizes = np.empty((2, 2, 2, shown.size)), block_of_columns(tables), []
    chosen = np.unique(block_of[shown])
    tails = by_table(category_tails, piles([tables[i] for i in chosen]), "Checking categories")
    for i, p in zip(chosen, tails, strict=True):
        table, own = tables[i], block_of[shown] == i
        columns = shown[own] - block_of.searchsorted(i)
        observed[:, own], simulated, used = replicate(table, columns, shown.size, rng)
        bands[..., own] = quantiles(simulated, [probs[0], probs[-1]])
        misfit[:, own] = (p.min(axis=1)[:, columns] < limit) & table.informs_icc
        sizes.append((used, np.count_nonzero(table.counts.totals)))
    variables: dict[str, tuple] = {}
    for i, statistic in enumerate(_AXIS_LABELS):
        variables[statistic] = "category", observed[i]
        variables[f"{statistic}_band"] = ("bound", "source", "category"), bands[:, :, i]
        variables[f"{statistic}_misfit"] = "category", misfit[i]
    attrs = dict(zip(["n_groups", "of_groups"], max(sizes), strict=True))
    return xr.Dataset(variables, {"source": ["model", "multinomial"]}, attrs)


def _draw(axes: "Axes", data: xr.Dataset, statistic: str, interval: str) -> None:
    value, band = data[statistic].to_numpy(), data[f"{statistic}_band"].to_numpy()
    if statistic == "zeros":
        value, band = 100 * value, 100 * band
        axes.set_xlim(-3, 103)
    else:
        # A simulated table may lack a rare category, and a variance of zero has no log.
        every = np.concatenate([value, band.ravel(), [1.0]])
        floor = max(every[every > 0].min(), 0.01)
        canvas.use_log_scale(axes, floor, np.nanmax(every))
        value, band = np.maximum(value, floor), np.maximum(band, floor)
    rows, width = np.arange(value.size), 4.5 if value.size > 40 else 6
    sources = {"this model": ("#7fa9d0", -0.2), "multinomial": ("#f1c06d", 0.2)}
    for i, (name, (colour, shift)) in enumerate(sources.items()):
        label = f"{name}, {interval} band"
        canvas.draw_bars(
            axes, rows + shift, band[:, i], colors=colour, linewidths=width, label=label
        )
        # A band of no width would not be drawn at all.
        axes.scatter(band[0, i], rows + shift, s=width**2, marker="|", color=colour, lw=1.5)
    misfit = data[f"{statistic}_misfit"].to_numpy()
    axes.scatter(value[~misfit], rows[~misfit], s=16, color="0.1", zorder=3, label="observed")
    if data["variance_misfit"].any() or data["zeros_misfit"].any():
        style: canvas.Style = {"s": 18, "color": canvas.FLAGGED, "marker": "D", "zorder": 3}
        axes.scatter(value[misfit], rows[misfit], label="observed, a misfit", **style)
    axes.set_xlabel(_AXIS_LABELS[statistic])
