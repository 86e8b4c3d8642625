"""Forests over the categories: their shares, and the effects of covariates on them."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
import xarray as xr

from pymc_dirmult.data.labels import chosen_positions, show, show_some
from pymc_dirmult.plots import canvas
from pymc_dirmult.results.roles import read_parameters
from pymc_dirmult.rewrite.evaluate import flat_draws
from pymc_dirmult.stats.digest import block_of_columns, digests, evenly_spaced, one_table
from pymc_dirmult.stats.effects import effects
from pymc_dirmult.stats.implied import category_labels
from pymc_dirmult.stats.intervals import quantiles

if TYPE_CHECKING:
    from arviz_plots import PlotCollection

_MOST_TERMS = 8


def plot_alpha(
    result: xr.DataTree,
    var_name: Literal["alpha", "pi"] = "alpha",
    *,
    categories: Any = None,
    block: Any = None,
    ci_prob: float | None = None,
    alpha: str | None = None,
    observed: str | None = None,
    figure_kwargs: Mapping[str, Any] | None = None,
) -> "PlotCollection":
    """Plot a forest of alpha or of the mean shares pi, the largest first.

    The axis is logarithmic if the values span more than a factor of 30. With covariates, these are
    the values of the average group.

    Parameters
    ----------
    result : xarray.DataTree
        From `sample` or `pymc.sample`, or reopened from a file.
    var_name : {"alpha", "pi"}
    categories : list of labels, optional
        The categories to show, in order. By default all, or the 150 largest.
    block : label, optional
        The block to show. By default all, one after the other.
    ci_prob : float, optional
        The probability of the thin interval; the thick one has 50%. By default ArviZ's.
    alpha, observed : str, optional
        For a hand-written model, the names of the Dirichlet's parameter and of the counts.
    figure_kwargs : mapping, optional
        Passed to `matplotlib.pyplot.subplots`, such as ``figsize``.

    Returns
    -------
    arviz_plots.PlotCollection
    """
    if var_name not in {"alpha", "pi"}:
        raise ValueError(
            f"var_name must be 'alpha' or 'pi', not {show(var_name)}. To name the Dirichlet's "
            "parameter in a hand-written model, use alpha=."
        )
    tables, (probs, interval) = digests(result, alpha, observed), canvas.interval_quantiles(ci_prob)
    draws = flat_draws(read_parameters(result, alpha)["alpha"])
    draws = draws if draws.ndim == 2 else draws.mean(axis=1)
    block_of = block_of_columns(tables)
    labels, note = category_labels(tables), ""
    if block is not None:
        table = one_table(tables, block)
        own = block_of == tables.index(table)
        draws, labels, block_of = draws[:, own], table.counts.categories, block_of[own] * 0
    sums = np.add.reduceat(draws, np.flatnonzero(np.diff(block_of, prepend=-1)), axis=1)
    if categories is None:
        some = evenly_spaced(len(draws), 200)
        shares = (draws[some] / sums[some][:, block_of]).mean(axis=0)
        shown, note = canvas.largest(shares, canvas.MOST_ROWS, "commonest categories")
        shown = shown[np.argsort(block_of[shown], kind="stable")]
    else:
        shown = chosen_positions(categories, labels, "category")
    values = draws[:, shown] / (sums[:, block_of[shown]] if var_name == "pi" else 1)
    marks = quantiles(values, probs)
    coords = {"quantile": probs, "category": labels[shown]}
    data = xr.Dataset({var_name: (tuple(coords), marks)}, coords)
    size = (6.5, canvas.forest_height(shown.size))
    collection, (axes,) = canvas.new_figure(data, [var_name], size, figure_kwargs)
    medians, lows = (row[row > 0] for row in marks[[2, 0]])
    if medians.size and lows.size and marks.max() > 30 * medians.min():
        floor = max(min(lows.min(), medians.min()), medians.max() * 1e-8)
        canvas.use_log_scale(axes, floor, marks.max())
        marks = np.maximum(marks, floor)
    else:
        axes.set_xlim(0, 1.05 * marks.max() or 1)
    canvas.draw_forest(axes, np.where(data[var_name][4] > 0, marks, np.nan))
    for row in np.flatnonzero(data[var_name][4] == 0).tolist():
        where: canvas.Style = {"transform": axes.get_yaxis_transform(), "va": "center"}
        axes.text(0.01, row, "never occurs", color=canvas.MUTED, fontsize=8, **where)
    canvas.label_rows(axes, labels[shown])
    canvas.add_title(axes, note)
    axes.set_xlabel(f"{var_name}: median, 50% and {interval} intervals")
    return collection


def plot_effects(
    result: xr.DataTree,
    terms: Any = None,
    *,
    categories: Any = None,
    negligible: float = 0.25,
    ci_prob: float | None = None,
    figure_kwargs: Mapping[str, Any] | None = None,
) -> "PlotCollection":
    """Plot a forest of each term's log fold changes, in red where `effects` finds a change.

    Parameters
    ----------
    result : xarray.DataTree
        From a `hierarchical` model with ``mean=``.
    terms : str or list of str, optional
        The terms to show, side by side. By default all, if there are at most eight.
    categories : list of labels, optional
        The categories to show, in order. By default all, or the 150 likeliest to have changed,
        ordered by the first term's effect.
    negligible : float, default 0.25
        As for `effects`.
    ci_prob : float, optional
        The probability of the thin interval; the thick one has 50%. By default ArviZ's.
    figure_kwargs : mapping, optional
        Passed to `matplotlib.pyplot.subplots`, such as ``figsize``.

    Returns
    -------
    arviz_plots.PlotCollection
    """
    table = effects(result, negligible=negligible)
    probs, interval = canvas.interval_quantiles(ci_prob)
    draws = read_parameters(result)["effect"]
    names, labels = draws.get_index("term"), draws.get_index("category")
    wanted = names if terms is None else np.atleast_1d(terms)
    chosen = names.get_indexer(wanted)
    if (chosen < 0).any() or not 0 < chosen.size <= _MOST_TERMS:
        raise ValueError(f"Give terms= up to {_MOST_TERMS} of {show_some(names, limit=20)}.")
    mean, probability, changed = (
        table[column].to_numpy().reshape(len(names), -1)[chosen]
        for column in ["log_fold_change", "probability", "changed"]
    )
    shown, note = canvas.largest(probability.max(axis=0), canvas.MOST_ROWS, "likeliest changes")
    shown = shown[np.argsort(-mean[0, shown])]
    if categories is not None:
        shown, note = chosen_positions(categories, labels, "category"), ""
    marks = quantiles(flat_draws(draws)[:, chosen[:, None], shown], probs)
    coords = {"quantile": probs, "term": names[chosen], "category": labels[shown]}
    variables = {"effect": (tuple(coords), marks)}
    data = xr.Dataset(variables | {"changed": (("term", "category"), changed[:, shown])}, coords)
    size = (3.5 + 2.4 * chosen.size, canvas.forest_height(shown.size) + 0.3)
    collection, panels = canvas.new_figure(data, names[chosen], size, figure_kwargs, _MOST_TERMS)
    for i, axes in enumerate(panels):
        colours = np.where(changed[i, shown], canvas.FLAGGED, canvas.MODEL)
        canvas.draw_forest(axes, marks[:, i], colours)
        axes.axvline(0, color=canvas.MUTED, lw=1, zorder=0)
        axes.locator_params(axis="x", nbins=4)
        canvas.label_rows(axes, labels[shown], named=i == 0)
        canvas.add_title(axes, canvas.as_text(names[chosen[i]]))
    figure = panels[0].figure
    figure.suptitle(note)
    caption = f"Log fold change per unit: median, 50% and {interval} intervals. Red: changed."
    figure.supxlabel(caption, fontsize="medium")
    return collection
