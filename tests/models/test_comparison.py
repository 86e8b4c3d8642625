import arviz as az
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from scipy import special, stats

import pymc_dirmult as pdm
from pymc_dirmult.kernels.over_draws import mean_log_factors
from pymc_dirmult.stats.smoothing import loo_scores
from tests.fitting import fit
from tests.results import KINDS, TABLE, example, reopened

OPTIONS = {"round_to": "none", "progressbar": False, "random_seed": 1}
OURS = "dirichlet_multinomial"


def left_out(log_likelihood):
    """Return the exact score from a (grid, rows) log-likelihood, on a grid of equal prior mass."""
    joint = log_likelihood.sum(axis=1, keepdims=True)
    return (special.logsumexp(joint) - special.logsumexp(joint - log_likelihood, axis=0)).sum()


def test_refits_give_the_score_that_quadrature_does(tmp_path, caplog):
    x = np.array([100, 104, 97, 101, 99, 160])
    result = fit(pdm.hierarchical(np.column_stack([x, 400 - x])))
    steps = (np.arange(400) + 0.5) / 400
    pi, size = np.sin(np.pi / 2 * steps)[:, None] ** 2, 1 / steps[:, None, None] ** 2 - 1
    exact = left_out(stats.betabinom.logpmf(x, 400, size * pi, size * (1 - pi)).reshape(-1, 6))
    with reopened(result, tmp_path) as saved:
        table = pdm.compare_multinomial(saved, **OPTIONS)
    assert table.loc[OURS, "refits"] >= 1
    assert table.loc[OURS, "elpd"] == pytest.approx(exact, abs=0.3)
    assert table.loc["multinomial", "elpd"] == pytest.approx(
        left_out(stats.binom.logpmf(x, 400, pi))
    )
    assert not caplog.text
    assert pdm.compare_multinomial(result, refit=False, **OPTIONS).loc[OURS, "elpd"] > exact + 0.3
    assert "pass refit=True" in caplog.text


@pytest.mark.filterwarnings("ignore:Estimated shape")
@pytest.mark.parametrize("kind", KINDS)
def test_loo_is_arvizs(kind, monkeypatch, caplog):
    _, result, names = example(kind)
    theirs = az.loo(pdm.log_likelihood(result, **names), pointwise=True)
    monkeypatch.setattr("pymc_dirmult.stats.loo.CHUNK_SIZE", 1)
    ours = pdm.loo(result, **names)
    assert str(ours) == str(theirs)
    assert ("Pareto k is bad" in caplog.text) == theirs.warning
    for field in ["elpd", "se", "p", "good_k"]:
        assert ours[field] == pytest.approx(theirs[field], rel=1e-9)
    for field in ["elpd_i", "pareto_k"]:
        xr.testing.assert_allclose(ours[field], theirs[field], rtol=1e-6)


def test_arviz_compares_and_plots_what_loo_returns():
    result = example("table")[1]
    loos = {
        "plain": pdm.loo(result),
        "hand-written": pdm.loo(example("hand-written")[1], alpha="a"),
    }
    assert az.compare(loos, round_to="none").loc["plain", "elpd"] == loos["plain"].elpd
    assert pdm.compare_multinomial(result, refit=False, **OPTIONS).loc[OURS, "p"] == loos["plain"].p
    figure = az.plot_khat(loos["plain"], backend="matplotlib").viz["figure"].item()
    drawn = figure.axes[0].collections[0].get_offsets()[:, 1]
    np.testing.assert_allclose(drawn, loos["plain"].pareto_k)
    plt.close(figure)


@pytest.mark.filterwarnings("ignore:Estimated shape")
@pytest.mark.parametrize(("n_draws", "efficiency"), [(100, 1.0), (2000, 0.4)])
def test_pareto_smoothing_is_arvizs(n_draws, efficiency):
    scales = np.geomspace(0.01, 30, 12)
    values = -500 - scales * np.random.default_rng(0).normal(1, 1, (1, n_draws, 12)) ** 2
    data = az.from_dict({"log_likelihood": {"x": values}})
    loo = az.loo(data, reff=efficiency, pointwise=True)
    elpd, left_in, k = loo_scores(values[0].T, efficiency).T
    np.testing.assert_allclose(elpd, loo.elpd_i, rtol=1e-10)
    np.testing.assert_allclose(k, loo.pareto_k, rtol=1e-6)
    assert left_in.sum() - elpd.sum() == pytest.approx(loo.p)


def test_products_of_pareto_factors_stay_in_range():
    values, grid = np.linspace(0.99, 1, 400)[None], np.array([[-1e200, -3.0, 0.5, 0.999]])
    for some in [grid, grid[:, 2:].copy()]:
        expected = np.log1p(-some.T * values).mean(axis=1)
        np.testing.assert_allclose(mean_log_factors(values, some)[0], expected, rtol=1e-12)


def test_with_covariates_the_multinomial_keeps_them():
    rng, arm = np.random.default_rng(0), np.arange(40) % 2
    counts = rng.multinomial(50, np.array([[0.6, 0.3, 0.1], [0.2, 0.3, 0.5]])[arm])
    model = pdm.hierarchical(counts, data=pd.DataFrame({"arm": arm}), mean="~ arm")
    result = fit(model, draws=300)
    table = pdm.compare_multinomial(result, model, **OPTIONS)
    # With this much data the prior hardly matters, so each arm has nearly its own Dirichlet.
    others = np.array([counts[arm == level].sum(axis=0) for level in (0, 1)])[arm] - counts
    expected = stats.dirichlet_multinomial.logpmf(counts, others + 0.5, 50).sum()
    assert table.loc["multinomial", "elpd"] == pytest.approx(expected, abs=0.5)
    assert "no_overdispersion" in pdm.diagnose(result).to_frame().index
    pd.testing.assert_frame_equal(pdm.compare_multinomial(result, **OPTIONS), table)


def test_another_model_is_refused():
    _, result, _ = example("covariates")
    with pytest.raises(ValueError, match="Pass the model that was sampled"):
        pdm.compare_multinomial(result, pdm.hierarchical(TABLE))


def test_too_few_draws_are_refused():
    with pytest.raises(ValueError, match="25 or more draws"):
        pdm.compare_multinomial(example("table")[1].sel(draw=range(5)))
