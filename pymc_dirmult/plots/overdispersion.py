"""Plots of how overdispersed the counts are."""

import logging
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import arviz_stats
import numpy as np
import pymc as pm
import xarray as xr

from pymc_dirmult.plots import canvas
from pymc_dirmult.results.format import get_group
from pymc_dirmult.results.pairing import check_pair
from pymc_dirmult.results.roles import read_parameters, read_spec
from pymc_dirmult.rewrite.evaluate import flat_draws
from pymc_dirmult.stats.digest import Digest, digests, evenly_spaced, one_table
from pymc_dirmult.stats.dispersion import block_tests, is_outlying
from pymc_dirmult.stats.findings import Fit
from pymc_dirmult.stats.implied import average_group, dispersion_forms
from pymc_dirmult.stats.prior import draw_icc

if TYPE_CHECKING:
    from arviz_plots import PlotCollection
    from matplotlib.axes import Axes

_log = logging.getLogger(__name__)

_TITLES = {"icc": "ICC", "rho": "rho", "concentration": "concentration"}


def plot_overdispersion(
    result: xr.DataTree,
    model: pm.Model | None = None,
    *,
    block: Any = None,
    ci_prob: float | None = None,
    alpha: str | None = None,
    observed: str | None = None,
    figure_kwargs: Mapping[str, Any] | None = None,
) -> "PlotCollection":
    """Plot the prior and the posterior of the ICC, of rho and of the concentration.

    Each density is scaled to fill its panel, so that a flat prior shows beside a narrow posterior.
    The titles give the posterior's median and interval.

    Parameters
    ----------
    result : xarray.DataTree
        From `sample` or `pymc.sample`, or reopened from a file.
    model : pymc.Model, optional
        Needed only to draw the prior for a result of `pymc.sample`.
    block : label, optional
        The block to show, if each has its own ICC. By default their draws are put together, which
        shows a block chosen at random. See also `plot_blocks`.
    ci_prob : float, optional
        The probability of the equal-tailed interval. By default ArviZ's.
    alpha, observed : str, optional
        For a hand-written model, the names of the Dirichlet's parameter and of the counts.
    figure_kwargs : mapping, optional
        Passed to `matplotlib.pyplot.subplots`, such as ``figsize``.

    Returns
    -------
    arviz_plots.PlotCollection
    """
    result = check_pair(result, model)
    tables = digests(result, alpha, observed)
    icc, note = _posterior_icc(read_parameters(result, alpha), tables, block)
    forms = dispersion_forms(xr.DataArray(icc, dims="sample"))
    prior = _prior_icc(result, model, alpha)
    probs, interval = canvas.interval_quantiles(ci_prob)
    collection, panels = canvas.new_figure(forms, list(_TITLES), (9, 3), figure_kwargs)
    for axes, (name, title) in zip(panels, _TITLES.items(), strict=True):
        _draw_densities(axes, name, icc, prior)
        low, _, median, _, high = map(_three_digits, np.quantile(forms[name], probs))
        canvas.add_title(axes, f"{title} {median}\n{interval} interval {low} to {high}")
    if note:
        panels[0].figure.suptitle(note, parse_math=False)
    canvas.add_legend(panels[0])
    return collection


def _three_digits(value: float) -> str:
    return f"{float(f'{value:.3g}'):,g}"


def _posterior_icc(
    parameters: xr.Dataset, tables: list[Digest], block: Any
) -> tuple[np.ndarray, str]:
    """Return the draws to show, and a heading that says whose they are."""
    if "icc" in parameters and parameters["icc"].dims[2:] == ("block",):
        if block is not None:
            position = tables.index(one_table(tables, block))
            return flat_draws(parameters["icc"])[:, position], f"Block {canvas.as_text(block)}"
        return _pooled(flat_draws(parameters["icc"])), f"Any one of the {len(tables):,} blocks"
    table = tables[0] if block is None else one_table(tables, block)
    note = "The average group" if table.n_profiles > 1 else ""
    if "icc" in parameters and parameters["icc"].ndim == 2:
        return flat_draws(parameters["icc"]), note
    return average_group(table)[0], note


def _pooled(icc: np.ndarray) -> np.ndarray:
    """Put together enough of the draws, shaped (draws, blocks), to describe all blocks."""
    return icc[evenly_spaced(len(icc), max(50, 40_000 // icc.shape[1]))].ravel()


def _prior_icc(result: xr.DataTree, model: pm.Model | None, alpha: str | None) -> np.ndarray | None:
    if "icc_prior" in result:
        return result["icc_prior"]["icc"].to_numpy()
    prior, roles = get_group(result, "prior"), read_spec(result).roles
    if alpha in (None, roles.get("alpha")) and roles.get("icc") in prior:
        return prior[roles["icc"]].to_numpy().ravel()
    if (name := alpha or roles.get("alpha")) in prior:
        return 1 / (1 + prior[name].to_numpy().sum(axis=-1).ravel())
    icc = None if model is None else draw_icc(model, alpha)
    if icc is None:
        lacking = "the result does not hold it: pass model=" if model is None else "it has no draws"
        _log.warning("The prior is not shown, since %s.", lacking)
    return icc


def _density(icc: np.ndarray, form: str) -> tuple[np.ndarray, np.ndarray]:
    """Estimate the density of one form of the ICC, per decade for the concentration.

    The ICC's own density may be unbounded at zero, so it is derived from that of rho.
    """
    icc = icc[(icc > 0) & (icc < 1)]
    values = np.log10((1 - icc) / icc) if form == "concentration" else np.sqrt(icc)
    if np.unique(values).size < 2:
        return np.empty(0), np.empty(0)
    grid, density, _ = arviz_stats.kde(values, bw="silverman", bw_fct=2, grid_len=4096)
    if form == "icc":
        return grid**2, density / (2 * grid)
    return 10**grid if form == "concentration" else grid, density


def _draw_densities(axes: "Axes", form: str, posterior: np.ndarray, prior: Any) -> None:
    """Draw the densities of one `form` around its posterior, given draws of the ICC."""
    ends = xr.DataArray(np.quantile(posterior, [0.002, 0.998]))
    low, high = np.sort(dispersion_forms(ends.clip(1e-300, 1 - 1e-12))[form])
    if form == "concentration":
        low, high = low / 10, high * 10
        canvas.use_log_scale(axes, low, high)
    else:
        high = min(1.0, 1.5 * high)
        low = min(np.median(posterior) if form == "icc" else 0.0, high / 50)
        axes.set_xlim(0, high)
        axes.locator_params(axis="x", nbins=4)
    curves = {"posterior": (posterior, canvas.MODEL), "prior": (prior, canvas.MUTED)}
    for name, (icc, colour) in curves.items():
        grid, density = (np.empty(0),) * 2 if icc is None else _density(icc, form)
        if grid.size:
            shown = (grid >= low) & (grid <= high)
            density = density / (density[shown] if shown.any() else density).max()
            axes.plot(grid, density, color=colour, label=name)
            axes.fill_between(grid, density, color=colour, alpha=0.2, lw=0)
    axes.set(ylim=(0, 1.05), yticks=[])
    axes.spines["left"].set_visible(False)


def plot_blocks(
    result: xr.DataTree,
    *,
    ci_prob: float | None = None,
    figure_kwargs: Mapping[str, Any] | None = None,
) -> "PlotCollection":
    """Plot a forest of the ICC of each block, with those that `diagnose` finds outlying in red.

    Beside each posterior is the estimate from the block's own counts, so the plot also shows what
    pooling did. Of more than 150 blocks, those least like the rest are shown.

    Parameters
    ----------
    result : xarray.DataTree
        From a `hierarchical` model of several blocks.
    ci_prob : float, optional
        The probability of the thin interval; the thick one has 50%. By default ArviZ's.
    figure_kwargs : mapping, optional
        Passed to `matplotlib.pyplot.subplots`, such as ``figsize``.

    Returns
    -------
    arviz_plots.PlotCollection
    """
    tables, (probs, interval) = digests(result), canvas.interval_quantiles(ci_prob)
    if len(tables) < 2:
        raise ValueError("The result has one table and no blocks. Use plot_overdispersion.")
    tests = block_tests(Fit(result, tables))
    shown, note = canvas.largest(-np.nan_to_num(tests.p, nan=2), canvas.MOST_ROWS, "least typical")
    icc = flat_draws(read_parameters(result)["icc"])
    icc = np.broadcast_to(icc.reshape(len(icc), -1), (len(icc), len(tables)))
    shown = shown[np.lexsort([-tests.own_icc[shown], -np.median(icc[:, shown], axis=0)])]
    data = xr.Dataset(
        {
            "icc": (("quantile", "block"), np.quantile(icc[:, shown], probs, axis=0)),
            "own_icc": ("block", tests.own_icc[shown]),
            "outlying": ("block", is_outlying(tests.p)[shown]),
        },
        {"quantile": probs, "block": [tables[i].table.block for i in shown]},
    )
    size = (6.5, canvas.forest_height(shown.size) + 0.3)
    collection, (axes,) = canvas.new_figure(data, ["icc"], size, figure_kwargs)
    colours = np.where(data["outlying"], canvas.FLAGGED, canvas.MODEL)
    canvas.draw_forest(axes, data["icc"].to_numpy(), colours)
    own: canvas.Style = {"marker": "x", "color": canvas.CONTRAST, "s": 20, "clip_on": False}
    rows = np.arange(shown.size)
    axes.scatter(data["own_icc"], rows, zorder=4, label="the block's counts alone", **own)
    middle = np.median(_pooled(icc))
    axes.axvline(middle, color=canvas.MUTED, ls="--", lw=1, label="median of all blocks")
    if data["outlying"].any():
        axes.plot([], [], color=canvas.FLAGGED, label="outlying block")
    axes.set_xlim(left=0)
    axes.set_xlabel(f"ICC: median, 50% and {interval} intervals")
    canvas.label_rows(axes, data["block"].to_numpy())
    canvas.add_title(axes, note and f"{note} blocks")
    canvas.add_legend(axes)
    return collection
