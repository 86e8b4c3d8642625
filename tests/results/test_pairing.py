"""A result and a model are accepted together only if the model is the one that was fitted."""

from functools import partial

import cloudpickle
import dask.array as da
import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt
import pytest
import xarray as xr
from hypothesis import given, settings
from hypothesis import strategies as st
from pymc.model.transform.optimization import freeze_dims_and_data

import pymc_dirmult as pdm
from tests.fitting import PYTHON, fit
from tests.results import BLOCKS, TABLE, prior_result, remove_spec
from tests.results.cases import (
    BUILDERS,
    CLASSES,
    COVARIATES,
    PREDICTOR,
    fit_case,
    record_prior_draws,
    sample_with_pymc,
)

REVERSED = TABLE.iloc[::-1].set_axis(TABLE.index)
RENAMED = TABLE.set_axis(list("xyz"), axis=1)
# The tokens of `TABLE` in the same order, but the first document ends one token later.
SHIFTED = TABLE + np.array([[0, 0, 0], [0, 0, 0], [0, 0, -1], [0, 0, 1], *[[0, 0, 0]] * 3])


@pytest.mark.parametrize(
    ("case_name", "changes", "message"),
    [
        ("table", {"counts": REVERSED}, r"data \(counts\)"),
        ("table", {"counts": RENAMED}, "'category' labels"),
        ("table", {"counts": TABLE.set_axis(list("abcdefg"))}, "'group' labels"),
        ("table", {"priors": {"icc": pm.Beta.dist(1, 9)}}, "prior or fixed value of 'icc'"),
        ("table", {"data": COVARIATES, "mean": "~ arm"}, "formula mean="),
        ("regression", {"mean": "~ arm + I(age**2) + (1 | site)"}, "formula mean="),
        ("regression", {"dispersion": "~ age"}, "formula dispersion="),
        ("regression", {"data": COVARIATES.assign(age=COVARIATES.age + 1)}, "covariate 'age'"),
        ("regression", {"data": COVARIATES.assign(arm=list("bababab"))}, "covariate 'arm'"),
        ("regression", {"data": COVARIATES.assign(site=list("uvwuvww"))}, "covariate 'site'"),
        ("regression", {"reference": "<12"}, "reference="),
        ("regression", {"sparse": True}, "sparse="),
        ("blocks", {"pooling": "none"}, "pooling="),
        ("blocks", {"counts": dict(reversed(BLOCKS.items()))}, r"data \(blocks\)"),
        ("brands", {"non_buyers": 6}, r"non_buyers= \(5 in the result, 6 in the model\)"),
        ("lda", {"counts": REVERSED}, r"data \(counts\)"),
        ("lda", {"counts": SHIFTED}, r"data \(counts\)"),
        ("lda", {"counts": RENAMED}, "'category' labels"),
        ("lda", {"alpha": [1.0, 0.5]}, "fixed value of 'alpha'"),
        ("lda", {"beta": None}, "fixed value of 'beta'"),
        ("variational", {"k": 3}, "k="),
        ("variational", {"counts": REVERSED}, r"data \(counts\)"),
        ("mixture", {"labels": ["y", None, "x", *CLASSES[3:]]}, r"data \(labels\)"),
        ("mixture", {"component": "dirichlet-multinomial"}, "component="),
        ("crp", {"max_k": 3}, "max_k="),
        ("hand_written", {"counts": REVERSED}, "data of 'y'"),
        ("hand_written", {"predictor": -PREDICTOR}, "data of 'predictor'"),
        ("hand_written", {"link": pt.softplus}, "distribution of 'y'"),
        ("hand_written", {"sigma": 2.0}, "distribution of 'slope'"),
        ("uncollapsed", {"documents": (0, 0, 1, 1, 1, 1)}, "distribution of 'z'"),
        ("uncollapsed", {"words": (0, 0, 1, 2, 1, 2)}, "data of 'w'"),
        ("uncollapsed", {"beta": 0.1}, "distribution of 'w'"),
    ],
)
def test_different_model_is_rejected(case_name, changes, message):
    with pytest.raises(ValueError, match=message):
        pdm.posterior_mean(fit_case(case_name), BUILDERS[case_name](**changes))


@pytest.mark.parametrize(
    "read",
    [
        pdm.recover,
        pdm.align,
        pdm.diagnose,
        pdm.membership,
        pdm.top_words,
        pdm.coherence,
        pdm.plot_top_words,
        pdm.plot_membership,
        partial(pdm.perplexity, counts=TABLE),
        partial(pdm.predict, counts=TABLE),
        lambda result, model: fit(model, initvals=result),
    ],
)
def test_component_readers_reject_other_documents(read):
    with pytest.raises(ValueError, match=r"differ in the data \(counts\)"):
        read(fit_case("lda"), BUILDERS["lda"](counts=SHIFTED))


@pytest.mark.parametrize(
    "read",
    [
        pdm.recover,
        pdm.diagnose,
        pdm.predict,
        pdm.compare_multinomial,
        pdm.plot_overdispersion,
        partial(pdm.contrast, covariate="arm"),
    ],
)
def test_count_readers_reject_another_formula(read):
    with pytest.raises(ValueError, match="differ in the formula mean="):
        read(fit_case("regression"), BUILDERS["regression"](mean="~ arm"))


@pytest.mark.parametrize(
    ("case_name", "changes"),
    [
        ("lda", {"counts": SHIFTED}),
        ("lda", {"beta": 5.0}),
        ("uncollapsed", {"documents": (0, 0, 1, 1, 1, 1)}),
    ],
)
def test_posterior_predictive_rejects_other_structure(case_name, changes):
    model = pdm.collapse(BUILDERS[case_name](**changes))
    with pytest.raises(ValueError, match="`trace` and `model` differ in"):
        pm.sample_posterior_predictive(fit_case(case_name), model, compile_kwargs=PYTHON)


def add_deterministic(model):
    with model:
        pm.Deterministic("extra", model.free_RVs[0].sum() * pm.Data("extra_scale", 2.0))
    return model


@pytest.mark.parametrize("case_name", BUILDERS)
def test_equivalent_models_are_accepted(case_name):
    result, build_model = fit_case(case_name), BUILDERS[case_name]
    expected = pdm.posterior_mean(result, build_model())
    for transform in [
        pm.Model.copy,
        pdm.collapse,
        add_deterministic,
        freeze_dims_and_data,
        lambda model: cloudpickle.loads(cloudpickle.dumps(model)),
    ]:
        xr.testing.assert_allclose(pdm.posterior_mean(result, transform(build_model())), expected)


def test_spacing_of_a_formula_is_ignored():
    result, model = fit_case("regression"), BUILDERS["regression"](mean="arm+age+(1|site)")
    pd.testing.assert_frame_equal(pdm.contrast(result, model, "arm"), pdm.contrast(result, "arm"))


def test_result_of_uncollapsed_sampling_accepts_the_collapsed_model():
    model = BUILDERS["uncollapsed"]()
    result = record_prior_draws(model)
    expected = pdm.posterior_mean(result, model)
    xr.testing.assert_allclose(pdm.posterior_mean(result, pdm.collapse(model)), expected)


def test_added_factors_and_interventions_are_rejected():
    result, model = fit_case("table"), BUILDERS["table"]()
    with pytest.raises(ValueError, match="data of 'icc'"):
        pdm.recover(result, pm.do(model, {"icc": 0.5}))
    with pytest.raises(ValueError, match=r"builder \('hierarchical' in the result"):
        pdm.recover(result, BUILDERS["brands"]())
    with model.copy() as penalized:
        pm.Potential("penalty", -penalized["icc"])
    with pytest.raises(ValueError, match="potential 'penalty'"):
        pdm.recover(result, penalized)
    with model:
        pm.Normal("survey", model["icc"], 0.1, observed=0.2)
        with pytest.raises(ValueError, match="data of 'survey'"):
            pdm.recover(result)


def test_result_of_pymc_has_the_builders_specification():
    model = BUILDERS["lda"]()
    result = sample_with_pymc(model.copy())
    pd.testing.assert_frame_equal(pdm.top_words(result), pdm.top_words(result, model))
    with pytest.raises(ValueError, match="fixed value of 'beta'"):
        pdm.top_words(result, BUILDERS["lda"](beta=0.2))


@pytest.mark.parametrize(
    ("changes", "message"),
    [({"counts": REVERSED}, "data of 'y'"), ({"predictor": -PREDICTOR}, "data of 'predictor'")],
)
def test_data_groups_are_compared_without_a_specification(changes, message):
    result = remove_spec(fit_case("hand_written"))
    assert "theta" in pdm.posterior_mean(result, BUILDERS["hand_written"]())
    with pytest.raises(ValueError, match=message):
        pdm.posterior_mean(result, BUILDERS["hand_written"](**changes))


def test_initial_values_may_come_from_other_priors():
    result = fit(BUILDERS["lda"](), initvals=fit_case("variational"), draws=2, tune=0, chains=1)
    assert result.posterior["z"].shape == (1, 2, TABLE.to_numpy().sum())


def test_counts_on_dask_match_the_same_counts_in_any_chunks():
    counts = np.random.default_rng(0).multinomial(12, [0.5, 0.3, 0.2], 40)
    groups = [f"row {index}" for index in range(40)]

    def build_model(array):
        return pdm.hierarchical(pdm.Counts(array, groups=groups))

    result = fit(build_model(da.from_array(counts, chunks=(7, 3))), draws=10, tune=20, chains=1)
    expected = pdm.posterior_mean(result, build_model(counts))
    rechunked = build_model(da.from_array(counts, chunks=(25, 3))).copy()
    xr.testing.assert_allclose(pdm.posterior_mean(result, rechunked).compute(), expected)
    xr.testing.assert_allclose(pdm.posterior_mean(result).compute(), expected)
    with pytest.raises(ValueError, match=r"data \(counts\)"):
        pdm.posterior_mean(result, build_model(da.from_array(counts[::-1], chunks=(7, 3))))


@settings(max_examples=40)
@given(st.integers(0, 2**32 - 1), st.integers(0, 1))
def test_checksum_changes_with_any_permutation_that_changes_the_counts(seed, axis):
    rng = np.random.default_rng(seed)
    counts = rng.integers(0, 3, (5, 4)) * 2 ** rng.integers(0, 20)
    permuted = rng.permutation(counts, axis=axis)
    checksums = [pdm.Counts(x, keep=range(5)).checksum for x in (counts, permuted)]
    assert (checksums[0] == checksums[1]) == np.array_equal(counts, permuted)


@pytest.mark.parametrize(
    "build_model",
    [
        *(BUILDERS[name] for name in ["table", "regression", "block_regression", "brands"]),
        *(BUILDERS[name] for name in ["lda", "mixture"]),
        partial(BUILDERS["brands"], non_buyers="unknown"),
    ],
)
def test_set_data_raises_for_every_data_variable_of_a_builder(build_model):
    model = build_model()
    assert model.data_vars
    for candidate in [model, model.copy()]:
        for variable in candidate.data_vars:
            with pytest.raises(TypeError, match=variable.name):
                pm.set_data({variable.name: variable.data}, candidate)


def test_intervention_on_a_stored_design_raises():
    model = BUILDERS["regression"]()
    with pytest.raises(ValueError, match="'effect_design' of `model` was replaced"):
        fit(pm.do(model, {"effect_design": -model["effect_design"].data}))


@pytest.mark.parametrize(("name", "value"), [("icc", 0.25), ("rho", 0.5), ("concentration", 3.0)])
def test_readers_follow_an_intervention_on_the_dispersion(name, value):
    model = pm.do(BUILDERS["table"](), {name: value})
    result = prior_result(model, 5)
    means = pdm.summary(result, "design_effect", n=5, round_to="none", kind="stats")["mean"]
    assert means.item() == pytest.approx(1 + 0.25 * 4)
    xr.testing.assert_allclose(pdm.posterior_mean(result), pdm.posterior_mean(result, model))
    with pytest.raises(ValueError, match=f"data of '{name}'"):
        pdm.posterior_mean(result, BUILDERS["table"]())
