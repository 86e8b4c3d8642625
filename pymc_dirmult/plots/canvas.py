"""What the plots share: a figure in an ArviZ `PlotCollection`, colours, labels and forests."""

from collections.abc import Collection, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import xarray as xr

from pymc_dirmult.stats.digest import Digest, block_of_columns
from pymc_dirmult.stats.intervals import Interval

if TYPE_CHECKING:
    from arviz_plots import PlotCollection
    from matplotlib.axes import Axes

type Style = dict[str, Any]

MODEL, CONTRAST, FLAGGED, MUTED = "#2a6fb0", "#e8960c", "#c81e1e", "#8c8c8c"
# A forest shows at most this many rows, at this height in inches.
MOST_ROWS, _ROW_HEIGHT = 150, 0.16
_LONGEST_LABEL = 40


def new_figure(
    data: xr.Dataset,
    panels: Sequence[Any],
    size: tuple[float, float],
    figure_kwargs: Mapping[str, Any] | None,
    columns: int = 4,
) -> tuple["PlotCollection", list["Axes"]]:
    """Create a collection with one Matplotlib plot for each of `panels`, and return its axes.

    The collection's ``data`` are the numbers that the plot shows.
    """
    from arviz_plots import PlotCollection

    options = {"figsize": size, "layout": "constrained", **(figure_kwargs or {})}
    facets = xr.Dataset({"facet": ("panel", np.zeros(len(panels)))}, {"panel": list(panels)})
    collection = PlotCollection.wrap(facets, ["panel"], columns, "matplotlib", options)
    collection.data = data
    axes = collection.viz["plot"].to_numpy().tolist()
    for each in axes:
        each.spines[["top", "right"]].set_visible(False)
    return collection, axes


def as_text(label: Any) -> str:
    """Write a user's label on one line, with its middle cut out if it is very long."""
    text, half = " ".join(str(label).split()), _LONGEST_LABEL // 2
    return text if len(text) <= _LONGEST_LABEL else f"{text[: half - 1]}…{text[-half:]}"


def add_title(axes: "Axes", text: str) -> None:
    """Title a plot. Dollar signs stay as they are."""
    # Finding a height for it takes a layout of the axes' ticks, so that is left for ticks on top.
    height = None if axes.xaxis.get_tick_params().get("labeltop") else 1.0
    axes.set_title(text, y=height, fontsize="medium", parse_math=False)


def add_legend(axes: "Axes") -> None:
    """Put the legend of one plot below its whole figure."""
    handles, labels = axes.get_legend_handles_labels()
    options: Style = {"loc": "outside lower center", "frameon": False, "fontsize": "small"}
    columns = max(
        1, int(axes.figure.bbox.width / axes.figure.dpi / (0.6 + 0.06 * max(map(len, labels))))
    )
    legend = axes.figure.legend(handles, labels, ncols=min(len(labels), columns), **options)
    for text in legend.get_texts():
        text.set_parse_math(False)


def forest_height(n_rows: int) -> float:
    """Return the height in inches of a figure with this many labelled rows."""
    return 1.3 + _ROW_HEIGHT * n_rows + 0.12 * min(n_rows, 12)


def label_rows(axes: "Axes", labels: Collection[Any], named: bool = True) -> None:
    """Lay out one row for each label, from the top down, on alternating stripes."""
    axes.set_ylim(len(labels) - 0.5, -0.5)
    axes.set_yticks([])
    stripes = np.repeat(np.arange(0, len(labels), 2), 4) + np.resize(
        [-0.5, -0.5, 0.5, 0.5], 4 * ((len(labels) + 1) // 2)
    )
    across = np.resize([0, 1, 1, 0], stripes.size)
    position = axes.get_yaxis_transform()
    axes.fill_betweenx(stripes, 0, across, transform=position, color=MUTED, alpha=0.1, lw=0)
    axes.tick_params(axis="x", labeltop=len(labels) > 40, top=len(labels) > 40)
    # Text is several times faster to create than tick labels are.
    options: Style = {"ha": "right", "va": "center", "fontsize": 9 if len(labels) <= 40 else 8}
    texts = [as_text(label) for label in labels if named]
    # Only labels that could be the widest are measured to lay the figure out.
    widest = _widest([text for text in texts if text.isascii()])
    for row, text in enumerate(texts):
        options["in_layout"] = text == widest or not text.isascii()
        axes.text(-0.015, row, text, transform=position, parse_math=False, **options)


def _widest(texts: list[str]) -> str:
    """Find the widest text by adding up the widths of its letters."""
    from matplotlib.font_manager import FontProperties, findfont, get_font

    font = get_font(findfont(FontProperties()))
    widths = {each: font.load_char(ord(each)).linearHoriAdvance for each in set("".join(texts))}
    return max(texts, key=lambda text: sum(widths[each] for each in text), default="")


def interval_quantiles(ci_prob: float | None) -> tuple[list[float], str]:
    """Return the probabilities of a forest's five quantiles, and the wide interval's name."""
    wide = Interval.of(ci_prob)
    probs = [wide.lower, max(wide.lower, 0.25), 0.5, min(wide.upper, 0.75), wide.upper]
    return probs, f"{wide.percent}%"


def draw_bars(axes: "Axes", rows: np.ndarray, ends: np.ndarray, **style: Any) -> None:
    """Draw a level line in each row between its two `ends`, faster than `hlines` does."""
    from matplotlib.collections import LineCollection

    lines = np.stack(np.broadcast_arrays(ends.T, rows[:, None]), axis=-1)
    axes.add_collection(LineCollection(list(lines), **style), autolim=False)
    axes.update_datalim(lines.reshape(-1, 2))


def draw_forest(axes: "Axes", quantiles: np.ndarray, colours: Any = MODEL) -> None:
    """Draw each row's median and two intervals, from `quantiles` of shape (5, rows)."""
    rows = np.arange(quantiles.shape[1])
    draw_bars(axes, rows, quantiles[[0, 4]], colors=colours, linewidths=1.2)
    draw_bars(axes, rows, quantiles[[1, 3]], colors=colours, linewidths=3.2)
    axes.scatter(quantiles[2], rows, s=16, facecolors="white", edgecolors=colours, zorder=3)


def use_log_scale(axes: "Axes", low: float, high: float) -> None:
    """Make the horizontal axis logarithmic, with plain numbers, which are quick to draw."""
    from matplotlib import ticker

    decades = np.log10(high / low)
    axes.set_xscale("log")
    axes.set_xlim(low / 10 ** (0.03 * decades + 0.01), high * 10 ** (0.03 * decades + 0.01))
    if decades < 1:
        axes.xaxis.set_major_locator(ticker.MaxNLocator(5, steps=[1, 2, 5, 10]))
    else:
        steps = (1, 2, 5) if decades < 2 else (1,)
        axes.xaxis.set_major_locator(ticker.LogLocator(subs=steps, numticks=6))
    axes.xaxis.set_major_formatter(ticker.FormatStrFormatter("%g"))
    axes.xaxis.set_minor_locator(ticker.NullLocator())


def commonest(tables: list[Digest], most: int) -> tuple[np.ndarray, str]:
    """Choose among the columns of all tables the `most` commonest that occur, block by block."""
    totals = np.concatenate([table.category_totals for table in tables])
    (seen,) = np.nonzero(totals)
    shown, note = largest(totals[seen], most, "commonest categories")
    return seen[shown][np.argsort(block_of_columns(tables)[seen[shown]], kind="stable")], note


def largest(sizes: np.ndarray, most: int, what: str) -> tuple[np.ndarray, str]:
    """Order positions by size, keep the `most` largest, and say so if any are left out."""
    order = np.argsort(-sizes, kind="stable")
    return order[:most], "" if order.size <= most else f"The {most} {what} of {order.size:,}"
