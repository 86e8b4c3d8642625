"""The numbers that are read from a result, for every kind of model."""

import arviz as az
import numpy as np
import pandas as pd
import pymc as pm
import pytest
import xarray as xr
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

import pymc_dirmult as pdm
from pymc_dirmult.stats.tables import fitted_tables
from tests.fitting import PYTHON
from tests.results import BLOCKS, DATA, KINDS, TABLE, example, remove_spec, reopened, result_at

SAMPLE = ["chain", "draw"]
EXACT = {"kind": "stats", "round_to": "none"}


def fixed(alpha, counts, draws=4):
    return result_at(np.tile(alpha, (1, draws, 1)), counts)


def by_cell(table, column):
    """Lay a column of `group_summary` out as (groups, categories), with the posterior's labels."""
    if "block" not in table.index.names:
        return table[column].unstack()
    wide = table[column].unstack(["block", "category"]).dropna(axis=1, how="all")
    return wide.set_axis([f"{block}: {label}" for block, label in wide.columns], axis=1)


def test_the_design_effect_of_a_known_alpha():
    result = fixed([2, 3, 4], [[50, 20, 30], [0, 0, 0], [10, 40, 50]])
    expected = {"concentration": 9, "icc": 0.1, "design_effect": 10.9, "effective_n": 100 / 10.9}
    means = pdm.summary(result, **EXACT)["mean"]
    np.testing.assert_allclose(means[list(expected)], list(expected.values()))
    given_n = pdm.summary(result, "design_effect", n=[11, 1], **EXACT)["mean"]
    assert given_n.to_dict() == pytest.approx({"design_effect[1]": 1, "design_effect[11]": 2})


def test_the_design_effect_follows_each_groups_own_icc_and_total():
    _, result, _ = example("covariates")
    draws, n = result.posterior, TABLE.sum(axis=1).to_numpy()
    arm = (DATA["arm"] == "b").to_numpy() - 3 / 7
    shift = draws["dispersion_effect"].to_numpy().reshape(-1, 1) * arm
    icc = 1 / (1 + draws["concentration"].to_numpy().reshape(-1, 1) * np.exp(-shift))
    effect = (1 + icc * (n - 1))[:, n > 0]
    means = pdm.summary(result, **EXACT)["mean"]
    assert means["design_effect"] == pytest.approx(effect.mean())
    assert means["effective_n"] == pytest.approx((n[n > 0] / effect).mean())


def test_each_block_has_its_own_design_effect():
    _, result, _ = example("blocks")
    means = pdm.summary(result, **EXACT)["mean"]
    assert means["design_effect[$jam$]"] == pytest.approx(1 + means["icc[$jam$]"] * (25 / 3 - 1))


def test_shares_are_never_derived_across_blocks():
    result = example("blocks")[1].copy()
    result["posterior"] = result.posterior.to_dataset()[["alpha", "icc"]]
    assert not pdm.summary(result).index.str.startswith(("pi", "concentration")).any()
    assert "skipped" not in pdm.diagnose(result).to_frame().index


def test_the_summary_is_arvizs():
    _, result, _ = example("table")
    options = {"var_names": ["icc", "pi"], "round_to": "none"}
    pd.testing.assert_frame_equal(pdm.summary(result, **options), az.summary(result, **options))


@pytest.mark.parametrize("options", [{}, {"coords": {"term": ["b", "a"]}}, {"filter_vars": "like"}])
def test_each_element_of_a_matrix_stands_beside_its_own_label(options):
    draws = np.random.default_rng(0).normal(size=(2, 10, 2, 3))
    result = az.from_dict(
        {"posterior": {"pi": draws[:, :, 0], "effect": draws}},
        coords={"term": ["a", "b"], "category": ["x", "y", "z"]},
        dims={"pi": ["category"], "effect": ["term", "category"]},
    )
    means = pdm.summary(result, **EXACT, **options)["mean"]
    names = [f"effect[{term}, {category}]" for term in "ab" for category in "xyz"]
    np.testing.assert_allclose(means[names], draws.mean(axis=(0, 1)).ravel())


@pytest.mark.parametrize("options", [{}, {"sample_dims": "draw"}])
def test_one_chain_can_be_chosen_by_its_label(options):
    draws = np.random.default_rng(0).normal(size=(2, 10, 3))
    result = az.from_dict({"posterior": {"x": draws}})
    means = pdm.summary(result, coords={"chain": 1}, **EXACT, **options)["mean"]
    assert means.to_dict() == pytest.approx({f"x[{k}]": draws[1, :, k].mean() for k in range(3)})


def test_a_pattern_that_selects_nothing_is_explained():
    result = az.from_dict({"posterior": {"x": np.ones((2, 10))}})
    with pytest.raises(ValueError, match=r"'y' selects no variable. Choose among \['x'\]"):
        pdm.summary(result, "y", filter_vars="like")


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("shape", [(1, 40), (3, 41), (2, 3)])
@pytest.mark.parametrize(
    "options", [{}, {"fmt": "long"}, {"kind": "all_median"}, {"sample_dims": "draw", **EXACT}]
)
def test_the_summary_of_awkward_draws_is_arvizs(shape, options):
    draws = np.random.default_rng(0).gamma(2, size=(*shape, 3))
    variables = {"tied": draws[..., 0].round(), "x": draws * [1, 0, np.nan]}
    result, options = az.from_dict({"posterior": variables}), options | {"round_to": "none"}
    pd.testing.assert_frame_equal(pdm.summary(result, **options), az.summary(result, **options))


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("options", [{}, {"skipna": True}, {"ci_kind": "hdi"}, {"ci_prob": 0.5}])
def test_a_long_summary_has_arvizs_numbers_and_prints_abridged(options):
    draws = np.random.default_rng(0).gamma(2, size=(2, 21, 501))
    result = az.from_dict({"posterior": {"x": draws, "y": draws[..., :2] * [1, np.nan]}})
    table = pdm.summary(result, kind="stats", **options)
    pd.testing.assert_frame_equal(table, az.summary(result, **EXACT, **options))
    assert len(repr(table).splitlines()) < 20


def test_unrecorded_alpha_is_used_only_when_named():
    _, result, names = example("hand-written")
    pd.testing.assert_frame_equal(pdm.summary(result), pdm.summary(result, **names))
    result = remove_spec(result)
    assert "icc" not in pdm.summary(result).index
    icc = pdm.summary(result, **names, **EXACT).loc["icc", "mean"]
    assert icc == pytest.approx(float((1 / (1 + result.posterior["size"])).mean()))
    with pytest.raises(KeyError, match="Name it with alpha="):
        pdm.group_summary(result)
    with pytest.raises(ValueError, match="alpha="):
        pdm.summary(result, n=5)


def test_the_covariance_is_scipys():
    alpha = np.array([2.0, 3.0, 0.5])
    draws = pdm.covariance(fixed(alpha, TABLE), n=30).isel(chain=0, draw=0)
    expected = stats.dirichlet_multinomial.cov(alpha, 30)
    sd = np.sqrt(expected.diagonal())
    np.testing.assert_allclose(draws["covariance"], expected)
    np.testing.assert_allclose(draws["correlation"], expected / np.outer(sd, sd))
    some = pdm.covariance(fixed(alpha, TABLE), n=30, categories=["<12", "$5 pack"], draws=2)
    assert some["covariance"].shape == (1, 2, 2, 2)
    np.testing.assert_allclose(some["covariance"][0, 0], expected[np.ix_([1, 0], [1, 0])])


def test_the_covariance_of_a_block_uses_its_draws_and_its_mean_total():
    _, result, _ = example("blocks")
    variance = pdm.covariance(result, block="$jam$")["covariance"][..., 0, 0]
    icc, pi = result.posterior["icc"][..., 1], result.posterior["pi"].sel(category="$jam$: z")
    np.testing.assert_allclose(variance, 25 / 3 * (1 + icc * 22 / 3) * pi * (1 - pi))


@pytest.mark.parametrize("kind", ["table", "covariates"])
def test_the_group_table_describes_the_mixture_of_betas(kind):
    model, result, _ = example(kind)
    table = pdm.group_summary(result, ci_prob=0.9)
    (fitted,) = fitted_tables(result)
    alpha, counts = fitted.alpha(slice(None))[:, fitted.profile], TABLE.to_numpy()
    total, n = alpha.sum(axis=-1, keepdims=True), counts.sum(axis=1, keepdims=True)
    theta = stats.beta(alpha + counts, total + n - alpha - counts)
    column = {name: table[name].to_numpy().reshape(counts.shape) for name in table}
    np.testing.assert_allclose(column["mean"], pdm.posterior_mean(result, model)["theta"])
    np.testing.assert_allclose(column["sd"] ** 2, theta.var().mean(0) + theta.mean().var(0))
    for name, p in {"eti90_lb": 0.05, "eti90_ub": 0.95}.items():
        below, above = (theta.cdf(column[name] + s * column["sd"]).mean(0) for s in (-0.05, 0.05))
        assert np.all((below < p) & (p < above))
    np.testing.assert_allclose(column["shrinkage"][:, :1], (total / (total + n)).mean(axis=0))
    assert table.loc[("<c>", "<12"), ["count", "n", "observed"]].tolist() == [2, 40, 0.05]
    assert table.loc["empty", "observed"].isna().all()


@settings(max_examples=20)
@given(st.integers(0, 10**6), st.floats(-3, 6), st.integers(1, 5))
def test_a_known_alpha_gives_scipys_likelihood_and_beta(seed, log_size, log_total):
    rng = np.random.default_rng(seed)
    alpha, counts = 10**log_size * rng.uniform(0.1, 1, 4), rng.integers(0, 10**log_total, (3, 4))
    counts[:, 0] += 1
    result, n = fixed(alpha, counts), counts.sum(axis=1)
    values = pdm.log_likelihood(result).log_likelihood["counts"][0, 0]
    expected = stats.dirichlet_multinomial.logpmf(counts, alpha, n)
    np.testing.assert_allclose(values, expected, rtol=1e-7, atol=1e-7)
    a = alpha + counts
    upper = stats.beta(a, a.sum(axis=1, keepdims=True) - a).ppf(0.945)
    np.testing.assert_allclose(pdm.group_summary(result)["eti89_ub"], upper.ravel(), rtol=1e-5)


@pytest.mark.parametrize("kind", KINDS)
def test_the_log_likelihood_is_pymcs(kind):
    model, result, names = example(kind)
    ours = pdm.log_likelihood(result, **names)
    assert "log_likelihood" not in result
    name, few = "y" if names else "counts", {"chain": [0], "draw": [0, 1]}
    options = {"extend_inferencedata": False, "progressbar": False, "compile_kwargs": PYTHON}
    theirs = pm.compute_log_likelihood(result.sel(few), model=model, var_names=[name], **options)
    values = ours.log_likelihood["counts"].sel(few)[0].to_pandas().T
    if "blocks" in kind:
        assert "$jam$: h" in values.index
        values = values.groupby(lambda label: label.split(": ")[1]).sum()
    expected = theirs[name][0].to_pandas().T.drop("empty")
    np.testing.assert_allclose(values.loc[expected.index], expected)
    assert len(values) == len(expected)


@pytest.mark.parametrize("kind", KINDS)
def test_draws_for_the_fitted_groups_match_their_table(kind):
    model, result, names = example(kind)
    table = pdm.group_summary(result, **names)
    predicted = pdm.predict(result, n=20, random_seed=1, **names).predictions
    groups, categories = predicted["group"].to_numpy(), predicted["category"].to_numpy()
    mean, sd = (by_cell(table, name).loc[groups, categories].to_numpy() for name in ["mean", "sd"])
    listed, size = ~np.isnan(mean), np.sqrt(predicted.sizes["chain"] * predicted.sizes["draw"])
    recovered = pdm.recover(result, model, random_seed=2).posterior["theta"]
    for draws in [predicted["theta"], recovered]:
        assert (abs(draws.mean(SAMPLE).to_numpy() - mean) <= 4.5 * sd / size)[listed].all()
        # The draws of a category that never occurs are too skewed to estimate their sd.
        occurs = listed & (np.nanmax(mean, axis=0) > 0.01)
        np.testing.assert_allclose(draws.std(SAMPLE).to_numpy()[occurs], sd[occurs], rtol=0.25)
    assert np.isnan(predicted["theta"].to_numpy()[..., ~listed]).all()
    counts = predicted["counts"]
    error = abs(counts.mean(SAMPLE).to_numpy() - 20 * np.nan_to_num(mean))
    assert (error <= 4.5 * counts.std(SAMPLE).to_numpy() / size).all()


def test_the_fitted_groups_keep_their_totals_unless_given_others_by_label():
    _, result, _ = example("table")
    totals = pdm.predict(result, draws=3).predictions["counts"].sum("category")
    assert (totals == TABLE.sum(axis=1).to_numpy()).all()
    n = pd.Series({"e": 2, "g": 7, "NA": 1})
    counts = pdm.predict(result, groups=["g", "e"], n=n, draws=3).predictions["counts"]
    assert (counts.sum("category") == [7, 2]).all()


def test_a_block_that_lacks_the_chosen_group_predicts_nothing():
    predicted = pdm.predict(example("blocks")[1], groups="h", n=4, draws=2).predictions
    assert np.isnan(predicted["theta"][..., :4]).all()
    assert (predicted["counts"][..., 4:].sum("category") == 4).all()
    assert not predicted["counts"][..., :4].any()


def test_the_counts_of_a_new_group_are_dirichlet_multinomial():
    alpha = [2.0, 0.5, 1.0]
    predicted = pdm.predict(fixed(alpha, TABLE, 100), new_groups=200, n=4, random_seed=1)
    draws = predicted.predictions["counts"].to_numpy().reshape(-1, 3)
    outcomes, seen = np.unique(draws, axis=0, return_counts=True)
    expected = len(draws) * stats.dirichlet_multinomial.pmf(outcomes, alpha, 4)
    assert stats.chisquare(seen, expected).pvalue > 0.001
    plain = len(draws) * stats.multinomial.pmf(outcomes, 4, np.divide(alpha, 3.5))
    assert stats.chisquare(seen, plain).pvalue < 1e-9


def test_new_counts_are_matched_by_label():
    new = pd.DataFrame({"<12": [9], "$5 pack": [1]}, ["new"])
    predicted = pdm.predict(fixed([2, 3, 4], TABLE, 2000), counts=new, random_seed=1).predictions
    assert list(predicted) == ["theta"]
    theta = predicted["theta"].sel(group="new", category="<12").to_numpy().ravel()
    assert stats.kstest(theta, stats.beta(12, 7).cdf).pvalue > 0.001


@pytest.mark.parametrize("kind", ["blocks", "covariates", "blocks with covariates", "nbd"])
def test_a_new_row_like_a_fitted_one_gets_its_theta(kind):
    model, result, _ = example(kind)
    rows = ["g", "_b"]
    counts = {k: each.loc[rows] for k, each in BLOCKS.items()} if "blocks" in kind else None
    options = {"data": DATA} if "covariates" in kind else {}
    new = pdm.predict(result, model, counts=counts or TABLE.loc[rows], random_seed=1, **options)
    theta = new.predictions["theta"]
    expected = pdm.posterior_mean(result, model)["theta"].sel(group=rows)
    error = theta.std(SAMPLE) / np.sqrt(theta[..., 0, 0].size)
    assert (abs(theta.mean(SAMPLE) - expected) <= 4.5 * error).all()


@pytest.mark.parametrize("kind", KINDS)
def test_a_reopened_result_reads_the_same(kind, tmp_path):
    _, result, names = example(kind)
    with reopened(result, tmp_path) as saved:
        for read in [pdm.summary, pdm.group_summary]:
            pd.testing.assert_frame_equal(read(saved, **names), read(result, **names))
        assert repr(pdm.diagnose(saved, **names)) == repr(pdm.diagnose(result, **names))
        xr.testing.assert_equal(*(pdm.predict(r, random_seed=1, **names) for r in (saved, result)))
        first, second = (pdm.log_likelihood(r, **names).log_likelihood for r in (saved, result))
        xr.testing.assert_equal(first, second)


@pytest.mark.parametrize(
    ("kind", "call", "options", "message"),
    [
        ("table", pdm.summary, {"n": 0}, "at least 1"),
        ("table", pdm.summary, {"n": 2.5}, "whole"),
        ("table", pdm.group_summary, {"groups": "nobody"}, "'nobody' is not a group"),
        ("table", pdm.group_summary, {"ci_prob": 95}, "prob should be"),
        ("table", pdm.group_summary, {"alpha": "icc"}, "not a vector of positive"),
        ("table", pdm.covariance, {"block": "tea"}, "no blocks"),
        ("table", pdm.covariance, {"draws": 0}, "draws must be"),
        ("table", pdm.predict, {"groups": "e", "new_groups": 1}, "Choose one of"),
        ("table", pdm.predict, {"n": [1, 2]}, "2 entries for 7 groups"),
        ("table", pdm.predict, {"counts": pd.DataFrame({"other": [1]})}, "unknown categories"),
        ("blocks", pdm.covariance, {}, "Choose one with block="),
        ("blocks", pdm.predict, {"counts": TABLE}, "must map"),
        ("covariates", pdm.predict, {"new_groups": 1}, "needs covariates"),
        ("table", pdm.predict, {"data": DATA}, "has no covariates"),
        ("covariates", pdm.effects, {"negligible": -1}, "0 or more"),
        ("hand-written", pdm.log_likelihood, {"alpha": "b"}, "'b' is not in the posterior"),
    ],
)
def test_a_mistake_is_named(kind, call, options, message):
    with pytest.raises((ValueError, KeyError, TypeError), match=message):
        call(example(kind)[1], **options)


@pytest.mark.parametrize("levels", ["ab", ["a"], []])
def test_a_contrast_needs_two_levels(levels):
    model, result, _ = example("covariates")
    with pytest.raises(ValueError, match="two or more values"):
        pdm.contrast(result, model, "arm", levels)


def test_groups_selected_from_a_result_keep_their_covariates():
    result, groups = example("covariates")[1], ["_b", "<c>"]
    found = pdm.log_likelihood(result.sel(group=groups)).log_likelihood["counts"]
    np.testing.assert_allclose(found, pdm.log_likelihood(result).log_likelihood["counts"][..., 1:3])


def test_effects_that_were_not_stored_are_asked_for():
    result = example("covariates")[1].copy()
    result["posterior"] = result.posterior.to_dataset().drop_vars("effect")
    with pytest.raises(KeyError, match=r"no draws of \['effect'\]"):
        pdm.group_summary(result)


@pytest.mark.parametrize(
    "call", [pdm.group_summary, pdm.covariance, pdm.log_likelihood, pdm.predict]
)
def test_output_past_the_size_limit_is_refused(call, monkeypatch):
    result = example("table")[1]
    monkeypatch.setenv("PYMC_DIRMULT_MAX_GB", "1e-6")
    with pytest.raises(MemoryError, match="PYMC_DIRMULT_MAX_GB"):
        call(result)
