"""Plots of the groups: how far they are shrunk, and where they lie on the simplex."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
import xarray as xr
from pymc.util import get_random_generator
from scipy.ndimage import gaussian_filter

from pymc_dirmult.data.counts import Counts
from pymc_dirmult.data.labels import chosen_positions, show
from pymc_dirmult.kernels.draws import dirichlet
from pymc_dirmult.plots import canvas
from pymc_dirmult.stats.digest import Digest, digests, evenly_spaced, one_table
from pymc_dirmult.stats.groups import theta_columns
from pymc_dirmult.stats.intervals import quantiles
from pymc_dirmult.stats.piles import Pile

if TYPE_CHECKING:
    from arviz_plots import PlotCollection
    from matplotlib.axes import Axes

# Groups are named up to the first number, and an even sample stands for more than the second.
_NAMED, _MOST_GROUPS = 10, 20_000
_MOST_PANELS, _DEFAULT_PANELS = 24, 6
_CORNERS = np.array([[0.5, np.sqrt(3) / 2], [0.0, 0.0], [1.0, 0.0]])
_MASSES = (0.5, 0.8, 0.95)
# The regions come from this many draws of theta, counted on a grid with this many bins a side.
_DRAWN, _BINS = 300_000, 200


def plot_shrinkage(
    result: xr.DataTree,
    *,
    categories: Any = None,
    block: Any = None,
    alpha: str | None = None,
    observed: str | None = None,
    figure_kwargs: Mapping[str, Any] | None = None,
) -> "PlotCollection":
    """Plot each group's observed share against its posterior mean of theta, a panel a category.

    A group on the diagonal keeps its observed share, and one on the horizontal line is pulled all
    the way to the mean. Small groups are shrunk most. Colour shows the group's total, or up to
    ten groups' names.

    Parameters
    ----------
    result : xarray.DataTree
        From `sample` or `pymc.sample`, or reopened from a file.
    categories : list of labels, optional
        Up to 24 categories. By default the six commonest.
    block : label, optional
        The block to show, if there are several. By default the first.
    alpha, observed : str, optional
        For a hand-written model, the names of the Dirichlet's parameter and of the counts.
    figure_kwargs : mapping, optional
        Passed to `matplotlib.pyplot.subplots`, such as ``figsize``.

    Returns
    -------
    arviz_plots.PlotCollection
    """
    table, notes = _shown_groups(digests(result, alpha, observed), block)
    labels, totals = table.counts.categories, table.counts.totals
    if categories is None:
        shown, note = canvas.commonest([table], _DEFAULT_PANELS)
        notes.append(note)
    elif (shown := chosen_positions(categories, labels, "category")).size > _MOST_PANELS:
        raise ValueError(f"Each category takes a panel. Choose at most {_MOST_PANELS}.")
    merged = table.merged([[k] for k in shown])
    columns, dims = theta_columns(Pile([merged], [0])), ("group", "category")
    variables = {name: (dims, columns[name][:, : shown.size]) for name in ["observed", "mean"]}
    coords = {"group": table.counts.groups, "category": labels[shown]}
    data = xr.Dataset(variables | {"n": ("group", totals)}, coords)

    width = 2 if shown.size == 4 else min(shown.size, 3 if shown.size <= 9 else 4)
    size = (max(6, 1.2 + 2.7 * width), 0.9 + 2.6 * np.ceil(shown.size / width))
    collection, panels = canvas.new_figure(data, labels[shown], size, figure_kwargs, width)
    pi = merged.typical_alpha / merged.typical_alpha.sum(axis=-1, keepdims=True)
    for k, axes in enumerate(panels):
        points = np.column_stack([data["observed"][:, k], data["mean"][:, k]])
        _draw_shrinkage(axes, points, pi[merged.profile, k].mean(), table.counts)
        canvas.add_title(axes, canvas.as_text(labels[shown[k]]))
    if totals.size > _NAMED and np.ptp(totals):
        _add_colour_bar(panels, totals)
    for axes in panels[-width:]:
        axes.set_xlabel("Observed share")
    for axes in panels[::width]:
        axes.set_ylabel("Posterior mean of theta")
    _add_notes(panels[0], notes)
    canvas.add_legend(panels[0])
    return collection


def _draw_shrinkage(axes: "Axes", points: np.ndarray, share: float, counts: Counts) -> None:
    margin = 0.07 * (np.ptp(points) or 1)
    limits = points.min() - margin, points.max() + margin
    axes.plot(limits, limits, color=canvas.MUTED, lw=1, label="no shrinkage")
    axes.axhline(share, color=canvas.MUTED, ls="--", lw=1, label="mean share")
    axes.set(xlim=limits, ylim=limits)
    axes.locator_params(nbins=4)
    if len(points) <= _NAMED:
        _draw_named(axes, points, counts, np.arange(len(points)))
    else:
        # Small groups repeat one another, and each dot takes time to draw.
        dots = pd.DataFrame(np.column_stack([points, counts.totals])).drop_duplicates()
        x, y, n = dots.to_numpy().T
        colour: canvas.Style = {"c": n, "norm": "log"} if np.ptp(n) else {}
        axes.scatter(x, y, s=_dot_size(len(points)), linewidths=0, zorder=3, **colour)


def _add_colour_bar(panels: list["Axes"], totals: np.ndarray) -> None:
    options: canvas.Style = {"label": "Group's total", "aspect": 30, "format": "{x:,.0f}"}
    bar = panels[0].figure.colorbar(panels[0].collections[0], ax=panels, **options)
    low, high = totals.min(), totals.max()
    inner = [float(f"{n:.2g}") for n in np.geomspace(low, high, 5)[1:-1].round()]
    bar.set_ticks(np.unique(np.clip([low, *inner, high], low, high)).tolist())
    bar.minorticks_off()


def _shown_groups(tables: list[Digest], block: Any) -> tuple[Digest, list[str]]:
    """Return one table's non-empty groups, and the phrases that say what is shown."""
    table = tables[0] if block is None else one_table(tables, block)
    notes = [] if len(tables) == 1 else [f"Block {canvas.as_text(table.table.block)}"]
    rows = np.flatnonzero(table.counts.totals)
    if not rows.size:
        raise ValueError("No group of this table has any counts, so there is nothing to plot.")
    if rows.size > _MOST_GROUPS:
        notes.append(f"{_MOST_GROUPS:,} of {rows.size:,} groups")
    return table.take(rows[evenly_spaced(rows.size, _MOST_GROUPS)]), notes


def _add_notes(axes: "Axes", notes: list[str]) -> None:
    if any(notes):
        axes.figure.suptitle(". ".join(filter(None, notes)), fontsize="medium", parse_math=False)


def _dot_size(n_groups: int) -> float:
    return float(np.clip(250 / np.sqrt(n_groups), 4, 36))


def _draw_named(axes: "Axes", points: np.ndarray, counts: Counts, rows: np.ndarray) -> None:
    """Draw a few groups, each in its own colour and with its own entry in the legend."""
    for i, ((x, y), row) in enumerate(zip(points, rows, strict=True)):
        label = f" {canvas.as_text(counts.groups[row])} (n = {counts.totals[row]:,})"
        style: canvas.Style = {"color": f"C{i}", "ms": 7, "mec": "white", "mew": 0.5, "zorder": 5}
        axes.plot(x, y, "os^Dv"[i % 5], label=label, clip_on=False, **style)


def plot_simplex(
    result: xr.DataTree,
    corners: Any = None,
    *,
    block: Any = None,
    random_seed: Any = 0,
    alpha: str | None = None,
    observed: str | None = None,
    figure_kwargs: Mapping[str, Any] | None = None,
) -> "PlotCollection":
    """Plot the groups' observed shares and the fitted Dirichlet on a triangle.

    The shaded regions hold 50%, 80% and 95% of the proportions ``theta`` of new groups. Observed
    shares also have sampling noise, so small groups scatter more widely.

    Parameters
    ----------
    result : xarray.DataTree
        From `sample` or `pymc.sample`, or reopened from a file.
    corners : list or mapping, optional
        Three categories or lists of categories, or a mapping from three names to them. The shares
        are then those within these categories. Given two, the third is all the others. By default
        the two commonest and all the others.
    block : label, optional
        The block to show, if there are several. By default the first.
    random_seed : int or numpy.random.Generator, default 0
    alpha, observed : str, optional
        For a hand-written model, the names of the Dirichlet's parameter and of the counts.
    figure_kwargs : mapping, optional
        Passed to `matplotlib.pyplot.subplots`, such as ``figsize``.

    Returns
    -------
    arviz_plots.PlotCollection
    """
    table, notes = _shown_groups(digests(result, alpha, observed), block)
    names, parts = _corners(table.counts, corners)
    merged = table.merged(parts)
    counts = merged.counts.matrix[:, :3].toarray()
    (rows,) = np.nonzero(counts.sum(axis=1))
    if not rows.size:
        raise ValueError("No group has a count in any of the corners. Choose other categories.")
    shares = counts[rows] / counts[rows].sum(axis=1, keepdims=True)
    coords = {"group": table.counts.groups[rows], "corner": names}
    data = xr.Dataset({"observed": (tuple(coords), shares)}, coords)
    collection, (axes,) = canvas.new_figure(data, ["simplex"], (6, 5.6), figure_kwargs)

    points = _new_points(merged, get_random_generator(random_seed))
    _draw_regions(axes, points, _draw_triangle(axes, names))
    if rows.size <= _NAMED:
        _draw_named(axes, shares @ _CORNERS, table.counts, rows)
    else:
        _draw_crowd(axes, shares @ _CORNERS)
    x, y = points.mean(axis=1)
    colour = "0.1" if rows.size <= _NAMED else canvas.CONTRAST
    axes.scatter(x, y, s=90, zorder=4, marker="P", color=colour, edgecolors="white", label="mean")
    _add_notes(axes, notes)
    canvas.add_legend(axes)
    return collection


def _new_points(table: Digest, rng: np.random.Generator) -> np.ndarray:
    """Draw new groups' shares within the first three columns, as a row of x and a row of y."""
    alphas = table.alpha(evenly_spaced(table.table.n_draws, min(500, 2e6 // table.draw_size + 50)))
    rows = rng.integers(len(alphas), size=_DRAWN) * table.n_profiles
    rows += rng.choice(table.profile, _DRAWN)
    return _CORNERS.T @ dirichlet(alphas.reshape(-1, 4)[:, :3].take(rows, axis=0), rng).T


def _corners(counts: Counts, corners: Any) -> tuple[list[str], list[np.ndarray]]:
    """Return the three corners' names, and the columns that each adds up."""
    labels = counts.categories
    if len(labels) < 3:
        raise ValueError("A triangle needs three or more categories. Use plot_shrinkage.")
    if corners is None:
        commonest = np.argsort(-counts.matrix.sum(axis=0), kind="stable")
        corners = labels[:2] if len(labels) == 3 else labels[commonest[:2]]
    if isinstance(corners, str) or not hasattr(corners, "__len__") or len(corners) not in {2, 3}:
        raise ValueError("corners must be three categories or lists of them, or two and the rest.")
    members = corners.values() if isinstance(corners, Mapping) else corners
    parts = [chosen_positions(each, labels, "category") for each in members]
    names = [" + ".join(map(str, labels[part])) for part in parts]
    names = [str(name) for name in corners] if isinstance(corners, Mapping) else names
    uses = np.bincount(np.concatenate(parts), minlength=len(labels))
    if uses.max() > 1:
        raise ValueError(f"{show(labels[uses.argmax()])} is in two corners. Put it in one.")
    if len(parts) == 2:
        (rest,) = np.nonzero(uses == 0)
        if not rest.size:
            raise ValueError("The two corners leave no category for the third. Take one out.")
        parts.append(rest)
        names.append(str(labels[rest[0]]) if rest.size == 1 else f"{rest.size:,} others")
    return names, parts


def _draw_crowd(axes: "Axes", points: np.ndarray) -> None:
    """Draw many groups. Small ones share a few points, whose area grows with their number."""
    distinct, repeats = np.unique(points.round(9), axis=0, return_counts=True)
    area = _dot_size(len(points)) * repeats ** min(1, np.log(40) / np.log(repeats.max(initial=2)))
    style: canvas.Style = {"color": "0.1", "alpha": 0.7 if len(points) < 200 else 0.45, "lw": 0}
    axes.scatter(
        distinct[:, 0], distinct[:, 1], s=np.minimum(area, 300), clip_on=False, zorder=3, **style
    )
    axes.scatter([], [], s=20, label="groups' observed shares", **style)


def _draw_triangle(axes: "Axes", names: list[str]) -> Any:
    """Draw the simplex with a grid at every 20%, and return its outline."""
    (outline,) = axes.fill(*_CORNERS.T, fill=False, edgecolor=canvas.MUTED, lw=1)
    shares = np.array([0.2, 0.4, 0.6, 0.8])[:, None, None]
    # Each line runs between two sides, and a gap parts it from the next.
    others = np.roll(_CORNERS, 1, axis=0), np.roll(_CORNERS, 2, axis=0), np.nan
    ends = np.stack([shares * _CORNERS + (1 - shares) * each for each in others], axis=2)
    axes.plot(*ends.reshape(-1, 2).T, color=canvas.MUTED, lw=0.5, alpha=0.4, zorder=1)
    places = [(0.5, 0.91, "center"), (-0.04, -0.06, "left"), (1.04, -0.06, "right")]
    for name, (x, y, side) in zip(names, places, strict=True):
        axes.text(x, y, canvas.as_text(name), ha=side, va="center", parse_math=False)
    axes.set(xlim=(-0.05, 1.05), ylim=(-0.1, 0.95), aspect="equal")
    axes.set_axis_off()
    return outline


def _draw_regions(axes: "Axes", points: np.ndarray, outline: Any) -> None:
    """Shade the densest regions of `points`, which may pile up on the edges."""
    low, high = quantiles(points.T, [0.0005, 0.9995])
    margin = 0.1 * np.maximum(high - low, 1e-6)
    low, width = low - margin, (high - low + 2 * margin) / _BINS
    # Points beyond the grid go to a rim of bins, which is cut off.
    i, j = (
        np.clip((row - start) / step + 1, 0, _BINS + 1).astype(np.int32)
        for row, start, step in zip(points, low, width, strict=True)
    )
    mass = np.bincount(i * (_BINS + 2) + j, minlength=(_BINS + 2) ** 2).astype(float)
    mass = mass.reshape(_BINS + 2, -1)[1:-1, 1:-1]
    x, y = np.meshgrid(*(low + width * (np.arange(_BINS)[:, None] + 0.5)).T, indexing="ij")
    inside = (y >= 0) & (y <= np.sqrt(3) * np.minimum(x, 1 - x))
    # Smoothing spreads mass over the edges, so it is divided by the share that stays inside.
    density = gaussian_filter(mass, 4) / np.maximum(gaussian_filter(1.0 * inside, 4), 0.05)
    order = np.argsort(-density, axis=None)
    held = mass.flat[order].cumsum() / mass.sum()
    # Levels are lowered by a hair, each by its own, so that no two are equal.
    levels = density.flat[order[held.searchsorted(_MASSES)]] * (1 - 1e-9 * np.arange(1, 4))
    shades = [(canvas.MODEL, opacity) for opacity in (0.22, 0.39, 0.53)]
    axes.contourf(x, y, density, [*levels[::-1], np.inf], colors=shades).set_clip_path(outline)
    masses = ", ".join(f"{share:.0%}" for share in _MASSES)
    axes.fill([], [], color=canvas.MODEL, alpha=0.4, lw=0, label=f"fitted theta: {masses}")
