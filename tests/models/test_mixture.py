import logging
import tracemalloc

import numpy as np
import pandas as pd
import pymc as pm
import pytest
import xarray as xr
from arviz_stats import rhat
from scipy import sparse, stats
from scipy.special import softmax
from sklearn.metrics import adjusted_rand_score

import pymc_dirmult as pdm
from tests.fitting import PYTHON

QUIET = {"cores": 1, "progressbar": False, "random_seed": 1, "draws": 200, "tune": 100}
DM = "dirichlet-multinomial"
SHARES = np.random.default_rng(0).dirichlet(np.ones(12), 3)
TRUE, CONCENTRATIONS = np.repeat([0, 1, 2], [30, 20, 10]), np.array([30, 200, 60])


def simulate(component, seed=0):
    rng = np.random.default_rng(seed)
    theta = SHARES[TRUE]
    if component == DM:
        theta = [rng.dirichlet(CONCENTRATIONS[k] * SHARES[k]) for k in TRUE]
    return pd.DataFrame(rng.multinomial(500, theta), columns=list("abcdefghijkl")).rename(
        "r{}".format
    )


@pytest.fixture(scope="module")
def fit():
    model = pdm.mixture(simulate(DM), 3, component=DM)
    return pdm.sample(model, **QUIET | {"draws": 400}), model


def test_three_clear_clusters_have_r_hat_near_one_after_alignment(fit):
    result, model = fit
    assert rhat(result, var_names=["pi", "icc"]).to_dataset().max().to_dataarray().max() < 1.03
    assert pdm.membership(result, model).to_numpy().argmax(axis=1).tolist() == TRUE.tolist()
    low, high = result["posterior"]["concentration"].quantile([0.001, 0.999], ["chain", "draw"])
    assert np.all((low < CONCENTRATIONS) & (high > CONCENTRATIONS))
    findings = pdm.diagnose(result).to_frame()
    assert "modes" not in findings.index
    assert findings.loc["label_free", "value"] < 1.03
    assert "icc[2]" in pdm.summary(result).index


def test_new_rows_get_their_exact_probabilities(fit):
    result, model = fit
    new = np.eye(12, dtype=int)[:4] * 2 + np.eye(12, k=5, dtype=int)[:4]
    alpha, gamma = (result["posterior"][name].to_numpy() for name in ("alpha", "gamma"))
    weights = (np.bincount(TRUE) + gamma[..., None]) / (60 + 3 * gamma[..., None])
    pmf = stats.dirichlet_multinomial.pmf(new[:, None, None, None], alpha, 3)
    joint = (pmf * weights).mean(axis=(1, 2))
    expected = joint / joint.sum(axis=1, keepdims=True)
    np.testing.assert_allclose(pdm.membership(result, model, new), expected, atol=0.01)
    sequences = joint.sum(axis=1) / 3
    assert pdm.perplexity(result, model, new) == pytest.approx(sequences.prod() ** (-1 / 12), 0.01)
    z = pdm.predict(result, model, counts=new, random_seed=0)["predictions"]["z"]
    np.testing.assert_allclose(
        (z == 0).mean(["chain", "draw"]), pdm.membership(result, model, new)[0], atol=0.05
    )


@pytest.mark.parametrize("read", [pdm.log_likelihood, pdm.loo])
def test_pointwise_scores_are_refused_even_with_as_many_rows_as_clusters(fit, read):
    result = fit[0].copy()
    result["observed_data"] = xr.Dataset({"counts": (("row", "category"), simulate(DM)[:3])})
    for each, alpha in [(fit[0], None), (result, None), (result, "alpha")]:
        with pytest.raises(ValueError, match=r"latent labels.*perplexity"):
            read(each, alpha=alpha)


def test_a_saved_result_reads_the_same(fit, tmp_path):
    result, model = fit
    result.to_netcdf(tmp_path / "fit.nc")
    with xr.open_datatree(tmp_path / "fit.nc") as saved:
        pd.testing.assert_frame_equal(pdm.top_words(saved, model), pdm.top_words(result, model))


@pytest.mark.parametrize(
    ("component", "labels"), [("multinomial", None), (DM, {"r0": "x", "r59": "y"})]
)
def test_the_number_of_clusters_is_learned(component, labels):
    model = pdm.mixture(simulate(component), None, component=component, labels=labels)
    result = pdm.sample(model, **QUIET)
    assert np.all(result["posterior"]["k"].median("draw") == 3)
    table = pdm.membership(result, model)
    assert table.columns.tolist() == (
        ["x", "y", "new 1", "other"] if labels else [0, 1, 2, "other"]
    )
    assert adjusted_rand_score(TRUE, table.to_numpy().argmax(axis=1)) == 1


def test_the_logp_of_a_sparse_table_never_builds_an_alpha_for_each_row():
    model = pdm.mixture(3 * sparse.eye_array(3000, dtype=int, format="csr"), 2, component=DM)
    logp, point = model.compile_logp([model["counts"]], **PYTHON), model.initial_point(0)
    point["alpha_log__"] = np.log([[0.5], [2.0]]).repeat(3000, axis=1)
    a = np.exp(point["alpha_log__"][point["z"], 0])
    assert logp(point) == pytest.approx(stats.betabinom.logpmf(3, 3, a, 2999 * a).sum())
    tracemalloc.start()
    logp(point)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 3000**2


def test_too_little_room_is_reported():
    model = pdm.mixture(simulate("multinomial"), None, max_k=2)
    assert "max_k" in pdm.diagnose(pdm.sample(model, chains=1, **QUIET)).to_frame().index


def test_jumps_leave_a_mode_in_which_single_moves_stick():
    kinds = np.array([[90, 10, 0, 0], [10, 90, 0, 0], [0, 0, 80, 20], [0, 0, 20, 80]])
    model = pdm.mixture(kinds.repeat(10, axis=0), 3, gamma=1, beta=1)
    stuck, best = np.repeat([0, 0, 1, 2], 10), np.repeat([0, 1, 2, 2], 10)
    options = QUIET | {"tune": 0, "chains": 1, "initvals": {"z": stuck}, "align": False}
    single = pdm.sample(model, step=pdm.CollapsedGibbs(model=model), **options)
    assert adjusted_rand_score(stuck, single["posterior"]["z"][0, -1]) == 1
    assert adjusted_rand_score(best, pdm.sample(model, **options)["posterior"]["z"][0, -1]) == 1


def test_a_result_of_plain_pm_sample_is_aligned_on_reading():
    model = pdm.mixture(simulate(DM), 3, component=DM, gamma=1, beta=1)
    options = {"compute_convergence_checks": False, "chains": 4, "compile_kwargs": PYTHON}
    plain = pm.sample(model=model, **options, **QUIET | {"draws": 600})
    assert rhat(plain, var_names=["pi"])["pi"].max() > 1.3
    assert rhat(pdm.align(plain, model), var_names=["pi"])["pi"].max() < 1.06
    assert pdm.membership(plain, model).idxmax(axis=1).tolist() == TRUE.tolist()


def test_with_all_labels_and_fixed_priors_it_is_naive_bayes():
    counts, names = simulate("multinomial"), np.array(["x", "y", "z"])
    model = pdm.mixture(
        counts, 3, labels=pd.Series(names[TRUE], counts.index)[::-1], gamma=1, beta=1
    )
    result, new = pdm.sample(model, **QUIET), np.eye(12, dtype=int)[:5] * 2
    alpha = 1 + counts.groupby(TRUE).sum().to_numpy()
    logp = stats.dirichlet_multinomial.logpmf(new[:, None], alpha, 2) + np.log([31, 21, 11])
    table = pdm.membership(result, model, new)
    assert table.columns.tolist() == ["x", "y", "z"]
    np.testing.assert_allclose(table, softmax(logp, axis=1))


def test_chains_in_different_modes_are_reported_and_not_averaged(caplog):
    model = pdm.mixture(50 * np.eye(3, dtype=int)[TRUE], 2, gamma=1, beta=1)
    starts = [{"z": (k == TRUE).astype("int8")} for k in (0, 2, 0)]
    options = QUIET | {"chains": 3, "tune": 0, "draws": 20, "initvals": starts}
    result = pdm.sample(model, step=pdm.CollapsedGibbs(model=model), **options)
    logp = result["sample_stats"]["collapsed_logp"].mean("draw")
    best = [0, 2] if logp[0] > logp[1] else [1]
    assert pdm.diagnose(result).to_frame().loc["modes", "labels"][0] == tuple(best)
    caplog.clear()
    with caplog.at_level(logging.WARNING):
        mean = pdm.posterior_mean(result, model)
    assert "2 different modes" in caplog.text
    xr.testing.assert_allclose(mean, pdm.posterior_mean(result.sel(chain=best), model))
    assert set(np.unique(pdm.membership(result, model))) == {0, 1}


def test_empty_rows_keep_their_place_and_get_the_weights():
    counts = simulate("multinomial")
    counts.iloc[1], counts["m"] = 0, 0
    model = pdm.mixture(counts, 3, gamma=1)
    table = pdm.membership(pdm.sample(model, **QUIET), model)
    np.testing.assert_allclose(table.loc["r1"], np.array([30, 21, 11]) / 62, atol=0.07)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"component": "poisson"}, "must be one of"),
        ({"k": 0}, "at least 1"),
        ({"max_k": 5}, "Give k=None"),
        ({"labels": ["a", "b", "c"]}, "3 classes, but `k` is 2"),
        ({"labels": ["a", "b"]}, "2 labels for 3 rows"),
        ({"labels": {7: "a"}}, "rows that the counts lack: 7"),
        ({"labels": [0, -1, 1]}, "scikit-learn reads as unlabelled"),
        ({"k": None, "gamma": [1, 2]}, "positive number"),
    ],
)
def test_bad_input_is_named(options, message):
    with pytest.raises(ValueError, match=message):
        pdm.mixture([[1, 2], [3, 0], [0, 7]], **{"k": 2, **options})


@pytest.mark.parametrize("labels", [None, ["a", None, "b"]])
def test_assignments_have_the_smallest_dtype(labels):
    assert pdm.mixture([[3, 1], [1, 4], [2, 2]], 2, labels=labels)["z"].dtype == "int8"
