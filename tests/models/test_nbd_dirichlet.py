import arviz as az
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pymc as pm
import pytest
import xarray as xr
from scipy import stats

import pymc_dirmult as pdm
from pymc_dirmult.distributions.constants import AS_WRITTEN
from pymc_dirmult.inference.compile import compile_density
from pymc_dirmult.models.nbd_dirichlet import _count_non_buyers
from tests.calibration import is_calibrated, rank_quantiles
from tests.fitting import PYTHON
from tests.panels import FORMS, coverage, draw_panel, from_the_prior, model_of

TRUTH = 3.0, 0.8, [1.0, 0.6, 0.3, 0.1]
PANEL = draw_panel(np.random.default_rng(0), 1000, *TRUTH)
BUYERS = PANEL[PANEL.any(axis=1)]
QUIET = {"progressbar": False, "cores": 1, "chains": 2, "draws": 1000, "random_seed": 0}


def log_likelihood(model, M, K):
    """Of the totals and the non-buyers."""
    observed = [rv for rv in model.observed_RVs if rv.name != "counts"]
    logp = model.logp(observed)
    point = {model.rvs_to_values[model["M"]]: np.log(M), model.rvs_to_values[model["K"]]: np.log(K)}
    return logp.eval(point, mode=AS_WRITTEN)


def findings(result):
    return {each.check for each in pdm.diagnose(result)}


@pytest.fixture(scope="module")
def fitted():
    model = pdm.nbd_dirichlet(pd.DataFrame(PANEL, columns=["Zest", "NA", "$5 pack", "<12"]))
    return model, pdm.sample(model, **QUIET)


@pytest.mark.parametrize(
    ("counts", "non_buyers", "truncated"),
    [
        (PANEL, None, False),
        (BUYERS, len(PANEL) - len(BUYERS), False),
        (np.vstack([BUYERS, [[0] * 4] * 3]), len(PANEL) - len(BUYERS), False),
        (BUYERS, None, True),
        (PANEL, "unknown", True),
    ],
)
def test_each_way_of_giving_non_buyers_has_the_right_likelihood(counts, non_buyers, truncated):
    model = pdm.nbd_dirichlet(counts, non_buyers=non_buyers, priors={"M": pm.Gamma.dist(2, 1)})
    found, expected = [], []
    for M, K in [(3.0, 0.8), (1.0, 5.0), (9.0, 0.1)]:
        law = stats.nbinom(K, K / (K + M))
        logpmf = law.logpmf((BUYERS if truncated else PANEL).sum(axis=1))
        expected.append(np.sum(logpmf - truncated * law.logsf(0)))
        found.append(log_likelihood(model, M, K))
    np.testing.assert_allclose(np.diff(found), np.diff(expected), rtol=1e-10)
    assert ("households" in model.named_vars) != truncated


def test_the_coordinates_for_buyers_alone_keep_the_default_prior():
    model = pdm.nbd_dirichlet(BUYERS)
    M, K = np.log(pm.draw([model["M"], model["K"]], 2000, random_seed=0, mode=AS_WRITTEN))
    assert stats.kstest(M, stats.norm(1, 2).cdf).pvalue > 0.001
    assert stats.pearsonr(M, K).pvalue > 0.001


@pytest.mark.parametrize("form", FORMS)
def test_one_compiled_density_serves_any_panel_and_holds_only_distinct_counts(form):
    densities = []
    for panel in [PANEL[:300], np.tile(PANEL, (50, 1))]:
        model = model_of(panel, form)
        shapes = [value.shape for value in model.initial_point().values()]
        densities.append(compile_density(model.logp(), model, shapes))
    assert sum(each.size for each in densities[1].data) < 2000
    assert densities[0].callback is densities[1].callback


@pytest.mark.parametrize("form", FORMS)
def test_prior_predictive_counts_add_up_to_their_totals(form):
    model = model_of(PANEL[:30], form)
    draws = pm.sample_prior_predictive(
        50, model, random_seed=0, compile_kwargs=PYTHON
    ).prior_predictive
    assert (draws["counts"].sum("category") == draws["totals"]).all()
    assert draws["totals"].std("draw").min() > 0
    assert draws["totals"].min() == (form != "rows")


@pytest.mark.parametrize("form", FORMS)
def test_the_posterior_is_calibrated(form):
    assert is_calibrated(rank_quantiles(from_the_prior(form), 10, seed=0))


def test_calibration_fails_if_the_missing_non_buyers_are_ignored(monkeypatch):
    build = pdm.nbd_dirichlet
    monkeypatch.setattr(pdm, "nbd_dirichlet", lambda counts, **_: build(counts, non_buyers=0))
    assert not is_calibrated(rank_quantiles(from_the_prior("unknown"), 12, seed=0))


def test_intervals_cover_the_true_table_entries():
    # Entries move together, so ten panels give a standard error of about 0.05.
    assert coverage("number", 10, seed=0, draws=200).to_numpy().mean() > 0.75


def test_a_fit_finds_the_truth_and_no_fault(fitted):
    _, result = fitted
    table = pdm.summary(result, round_to="none")
    for name, true in {"M": 3.0, "K": 0.8, "concentration": 2.0}.items():
        assert abs(table.loc[name, "mean"] - true) < 3.5 * table.loc[name, "sd"]
    assert findings(result) == set()


def test_tables_come_from_a_saved_result(fitted, tmp_path):
    _, result = fitted
    result.to_netcdf(tmp_path / "result.nc")
    table = pdm.brand_table(xr.load_datatree(tmp_path / "result.nc"))
    pd.testing.assert_frame_equal(table, pdm.brand_table(result))
    assert table.loc[("penetration", "NA"), "observed"] == np.mean(PANEL[:, 1] > 0)


def test_a_non_buyer_gets_the_mean_shares(fitted):
    model, result = fitted
    non_buyer = np.flatnonzero(~PANEL.any(axis=1))[0]
    theta = pdm.posterior_mean(result, model)["theta"].sel(group=non_buyer)
    np.testing.assert_allclose(theta, result.posterior["pi"].mean(["chain", "draw"]))
    assert pdm.recover(result, model, groups=[0, 1]).posterior["theta"].shape == (2, 1000, 2, 4)


def test_brand_choice_is_predicted_and_cross_validated(fitted):
    model, result = fitted
    predicted = pdm.predict(result, model, draws=5, random_seed=0).predictions["counts"]
    assert np.all(predicted.sum("category").to_numpy() == PANEL.sum(axis=1))
    loo = az.loo(pdm.log_likelihood(result.sel(draw=slice(200))))
    assert loo.n_data_points == len(BUYERS)
    assert loo.p == pytest.approx(4, abs=1.5)


def test_the_plot_names_the_brands_at_their_observed_figures(fitted):
    _, result = fitted
    collection = pdm.plot_double_jeopardy(result)
    axes = collection.viz["plot"].sel(panel="purchase_frequency").item()
    buyers = np.count_nonzero(PANEL, axis=0)
    (dots,) = (each for each in axes.collections if each.get_label() == "observed")
    expected = np.column_stack([buyers / len(PANEL), PANEL.sum(axis=0) / buyers])
    np.testing.assert_allclose(dots.get_offsets(), expected)
    assert {each.get_text() for each in axes.texts} == {"Zest", "NA", "$5 pack", "<12"}
    assert np.all(np.diff(axes.lines[0].get_ydata()) > 0)
    plt.close(axes.figure)


def test_diagnose_finds_totals_that_are_not_negative_binomial():
    cut_off = PANEL[PANEL.sum(axis=1) > 2]
    result = pdm.sample(pdm.nbd_dirichlet(cut_off, non_buyers="unknown"), **QUIET)
    assert {"purchase_totals", "unknown_non_buyers"} <= findings(result)
    assert "M_buyers" not in pdm.summary(result).index


def test_poisson_buyers_sample_without_trouble():
    panel = draw_panel(np.random.default_rng(1), 50_000, 3.0, 1e12, TRUTH[2])
    result = pdm.sample(pdm.nbd_dirichlet(panel), **QUIET)
    assert result.posterior["K"].quantile(0.01) > 50
    assert not result.sample_stats["diverging"].any()


def test_the_default_accepts_whole_panels_and_whole_sets_of_buyers():
    rng = np.random.default_rng(0)
    for _ in range(500):
        M, K, size = rng.lognormal(1, 2), rng.lognormal(0, 2), int(10 ** rng.uniform(1, 4.5))
        totals = rng.poisson(rng.gamma(K, M / K, size))
        if totals.any():
            assert _count_non_buyers(totals, None) == (np.sum(totals == 0) or None)
            assert _count_non_buyers(totals[totals > 0], None) is None


@pytest.mark.parametrize(
    ("counts", "options", "message"),
    [
        (BUYERS[:, :3], {}, "too few to be all the non-buyers"),
        (PANEL[PANEL.sum(axis=1) > 3], {}, "No household has under 4 purchases"),
        (PANEL, {"non_buyers": 5}, "at least the .* rows of zeros"),
        (BUYERS, {"non_buyers": -1}, "at least the 0 rows"),
        (BUYERS, {"non_buyers": 0.4}, "number of households"),
        (BUYERS, {"non_buyers": True}, "number of households"),
        (BUYERS, {"non_buyers": "absent"}, "or 'unknown'"),
        (BUYERS, {"priors": {"S": 1}}, "no prior called 'S'.*'M', 'K'"),
        (BUYERS, {"priors": {"K": pm.Normal.dist()}}, "prior for K gives values"),
        (np.zeros((3, 2), int), {}, "no purchases"),
    ],
)
def test_bad_panels_are_refused(counts, options, message):
    with pytest.raises(ValueError, match=message):
        pdm.nbd_dirichlet(counts, **options)
