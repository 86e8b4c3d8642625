from itertools import pairwise

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from arviz_plots import PlotCollection
from matplotlib.text import Text
from scipy import stats

import pymc_dirmult as pdm
from pymc_dirmult.plots.groups import _CORNERS
from tests.results import KINDS, TABLE, example, reopened, result_at

PLOTS = [
    pdm.plot_overdispersion,
    pdm.plot_alpha,
    pdm.plot_shrinkage,
    pdm.plot_dispersion_check,
    pdm.plot_simplex,
]


@pytest.fixture(autouse=True)
def close_figures():
    yield
    plt.close("all")


def texts(collection):
    """Lay the figure out, and return its visible text."""
    assert isinstance(collection, PlotCollection)
    figure = collection.get_viz("figure")
    figure.draw_without_rendering()
    return [each for each in figure.findobj(Text) if each.get_visible() and each.get_text()]


def simulated(n_groups, alpha, n=50):
    rng = np.random.default_rng(0)
    counts = rng.multinomial(n, rng.dirichlet(alpha, n_groups))
    frame = pd.DataFrame(counts).add_prefix("a long name of a genus ")
    return result_at(np.tile(alpha, (1, 1000, 1)), frame), counts


@pytest.mark.parametrize("kind", KINDS)
def test_every_plot_draws_the_users_labels_as_text(kind, tmp_path):
    model, result, names = example(kind)
    with reopened(result, tmp_path) as saved:
        for plot in PLOTS[1:]:
            drawn = texts(plot(saved, **names))
            assert any("$5 pack" in each.get_text() for each in drawn)
            assert not any(each.get_parse_math() for each in drawn if "$" in each.get_text())
        assert "ICC" in " ".join(map(Text.get_text, texts(PLOTS[0](saved, model, **names))))


@pytest.mark.parametrize("plot", [pdm.plot_alpha, pdm.plot_dispersion_check])
def test_130_labels_neither_overlap_nor_leave_the_figure(plot):
    collection = plot(simulated(6, np.ones(130), 2000)[0])
    boxes = [each.get_window_extent() for each in texts(collection) if "genus" in each.get_text()]
    assert len(boxes) == 130
    assert all(upper.y0 >= lower.y1 for upper, lower in pairwise(boxes))
    assert min(box.x0 for box in boxes) >= 0


def test_the_widest_label_fits_although_it_is_not_the_longest():
    counts = pd.DataFrame(TABLE.to_numpy(), columns=["i" * 30, "W" * 15, "l" * 30])
    collection = pdm.plot_alpha(result_at(np.ones((1, 4, 3)), counts))
    assert (
        min(each.get_window_extent().x0 for each in texts(collection) if "W" in each.get_text())
        >= 0
    )


def test_the_overdispersion_plot_shows_the_density_of_the_draws():
    law = stats.beta(8, 40)
    icc = law.ppf((np.arange(4000) + 0.5) / 4000)
    collection = pdm.plot_overdispersion(
        result_at(np.outer(1 / icc - 1, [0.5, 0.3, 0.2])[None], TABLE)
    )
    panel = collection.viz["plot"][0].item()
    x, y = panel.lines[0].get_data()
    np.testing.assert_allclose(y, law.pdf(x) / law.pdf(x).max(), atol=0.08)
    low, median, high = law.ppf([0.055, 0.5, 0.945])
    assert panel.get_title() == f"ICC {median:.3g}\n89% interval {low:.3g} to {high:.3g}"


def test_a_forest_holds_the_quantiles_of_the_draws():
    _, result, _ = example("blocks")
    data = pdm.plot_alpha(result, "pi", block="$jam$", categories=["v"], ci_prob=0.8).data
    expected = result.posterior["pi"].sel(category="$jam$: v").quantile([0.1, 0.25, 0.5, 0.75, 0.9])
    np.testing.assert_allclose(data["pi"][:, 0], expected)
    medians = pdm.plot_blocks(result).data["icc"].sel(quantile=0.5, block=["tea", "$jam$"])
    np.testing.assert_allclose(medians, result.posterior["icc"].median(["chain", "draw"]))


def test_the_effects_plot_holds_the_table_of_effects():
    _, result, _ = example("covariates")
    collection = pdm.plot_effects(result, "age", categories=TABLE.columns)
    expected = pdm.effects(result).loc["age", ["lower", "upper"]]
    np.testing.assert_allclose(collection.data["effect"][[0, -1], 0].T, expected)
    assert "<12" in [each.get_text() for each in texts(collection)]


@pytest.mark.parametrize("kind", ["table", "covariates"])
def test_the_shrinkage_plot_holds_the_posterior_means(kind):
    model, result, _ = example(kind)
    data = pdm.plot_shrinkage(result, categories="<12").data
    expected = pdm.posterior_mean(result, model)["theta"].sel(category=["<12"])
    np.testing.assert_allclose(data["mean"], expected.drop_sel(group="empty"))
    np.testing.assert_allclose(data["observed"][:, 0], (TABLE["<12"] / TABLE.sum(axis=1)).dropna())


def test_the_bands_lie_where_theory_puts_them():
    alpha = np.array([4.0, 1.5, 0.5])
    result, counts = simulated(5000, alpha, n=8)
    data = pdm.plot_dispersion_check(result).data
    pi = counts.mean(axis=0) / 8
    np.testing.assert_allclose(data["variance"], counts.var(0, ddof=1) / (8 * pi * (1 - pi)), 1e-3)
    np.testing.assert_allclose(data["zeros"], (counts == 0).mean(axis=0))
    for source, variance, zeros in [
        (
            "model",
            stats.betabinom.var(8, alpha, 6 - alpha),
            stats.betabinom.pmf(0, 8, alpha, 6 - alpha),
        ),
        ("multinomial", 8 * pi * (1 - pi), (1 - pi) ** 8),
    ]:
        for name, expected in {"variance": variance / (8 * pi * (1 - pi)), "zeros": zeros}.items():
            low, high = data[f"{name}_band"].sel(source=source).to_numpy()
            assert np.all(abs((low + high) / 2 - expected) <= (high - low) / 3 + 2e-4)
    assert not data["variance_misfit"].any()


def test_the_red_categories_are_those_that_diagnose_names():
    _, counts = simulated(200, np.full(4, 5.0))
    counts[:60, 2] = 0
    result = result_at(np.full((1, 100, 4), 5.0), counts)
    red = pdm.plot_dispersion_check(result).data["zeros_misfit"].to_series()
    assert tuple(red.index[red]) == pdm.diagnose(result).to_frame().loc["category_zeros", "labels"]
    assert red[2]


def test_the_regions_of_the_simplex_hold_their_mass():
    alpha = np.array([3.0, 2.0, 4.0, 2.5, 9.0])
    result, counts = simulated(5000, alpha)
    labels = result.posterior["category"].to_numpy()
    collection = pdm.plot_simplex(result, {"one": labels[:2], "two": labels[2], "three": labels[3]})
    corners = np.column_stack([counts[:, :2].sum(axis=1), counts[:, 2:4]])
    np.testing.assert_allclose(collection.data["observed"], corners / corners.sum(1, keepdims=True))
    points = np.random.default_rng(1).dirichlet([5, 4, 2.5], 10_000) @ _CORNERS
    bands = collection.viz["plot"][0].item().collections[0].get_paths()
    # A path's holes count as inside it.
    held = [band.contains_points(points).mean() for band in reversed(bands)]
    np.testing.assert_allclose(held, [0.5, 0.8, 0.95], atol=0.02)


@pytest.mark.parametrize(
    ("plot", "options", "message"),
    [
        (pdm.plot_alpha, {"var_name": "a"}, "use alpha="),
        (pdm.plot_alpha, {"categories": ["other"]}, "other"),
        (pdm.plot_simplex, {"corners": ["<12", "<12"]}, "in two corners"),
        (pdm.plot_simplex, {"corners": "<12"}, "three categories"),
        (pdm.plot_shrinkage, {"block": "tea"}, "no blocks"),
        (pdm.plot_blocks, {}, "no blocks"),
        (pdm.plot_effects, {}, "no effects"),
    ],
)
def test_a_mistake_is_named(plot, options, message):
    with pytest.raises((ValueError, KeyError), match=message):
        plot(example("table")[1], **options)
