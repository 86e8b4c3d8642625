"""The history of a variational fit."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import xarray as xr

from pymc_dirmult.plots import canvas
from pymc_dirmult.results.format import approximation_of

if TYPE_CHECKING:
    from arviz_plots import PlotCollection


def plot_objective(
    result: xr.DataTree, *, figure_kwargs: Mapping[str, Any] | None = None
) -> "PlotCollection":
    """Plot the objective of a variational fit against the iteration, with a line for each start.

    The second panel enlarges the later iterations, where the starts differ.

    Parameters
    ----------
    result : xarray.DataTree
        From `fit_variational`.
    figure_kwargs : mapping, optional
        Passed to `matplotlib.pyplot.subplots`, such as ``figsize``.

    Returns
    -------
    arviz_plots.PlotCollection
    """
    if (approximation := approximation_of(result)) is None:
        raise ValueError(
            "This needs a result of pdm.fit_variational. For chains, use arviz.plot_trace."
        )
    attrs = approximation.attrs
    objective = approximation["objective"] / attrs["tokens"]
    kept = f"Kept ({'converged' if attrs['converged'] else 'not converged'})"
    collection, panels = canvas.new_figure(
        objective.to_dataset(), ["all", "later"], (9, 3.6), figure_kwargs
    )
    skipped = int(objective.count("iteration").min()) // 4
    for axes, shown in zip(panels, [objective, objective[:, skipped:]], strict=True):
        x, others = shown["iteration"], shown.drop_sel(start=attrs["best_start"])
        axes.plot(
            x,
            shown.sel(start=attrs["best_start"]),
            ".-",
            color=canvas.MODEL,
            ms=3,
            label=kept,
            zorder=3,
        )
        for i, line in enumerate(others):
            axes.plot(x, line, color=canvas.MUTED, lw=0.8, label=None if i else "Other starts")
        axes.set_xlabel("Iteration")
        axes.locator_params(axis="x", integer=True)
        axes.ticklabel_format(axis="y", useOffset=False)
    panels[0].set_ylabel("Nats a token")
    canvas.add_title(panels[0], f"{attrs['method']}: {attrs['objective']}")
    canvas.add_title(panels[1], f"From iteration {skipped + 1}")
    canvas.add_legend(panels[0])
    return collection
