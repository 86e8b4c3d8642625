"""A builder's saved result is read without its model, with the same numbers as with it."""

import json
from functools import partial

import numpy as np
import pandas as pd
import pymc as pm
import pytest
import xarray as xr

import pymc_dirmult as pdm
from pymc_dirmult.results.priors import decode_prior, encode_prior
from tests.fitting import PYTHON, fit
from tests.results import TABLE, prior_result, reopened
from tests.results.cases import BLOCK_COVARIATES, BUILDERS, COVARIATES, fit_case, sample_with_pymc


def recover_posterior(*pair):
    return pdm.recover(*pair, random_seed=1).posterior.to_dataset()


def predict_rows(*pair, **options):
    return pdm.predict(*pair, random_seed=1, **options).predictions.to_dataset()


COMMON_READERS = [recover_posterior, pdm.posterior_mean, lambda *pair: repr(pdm.diagnose(*pair))]
COMPONENT_READERS = [
    *COMMON_READERS,
    pdm.membership,
    pdm.top_words,
    pdm.coherence,
    partial(pdm.membership, counts=TABLE.iloc[:2, ::-1]),
    partial(pdm.perplexity, counts=TABLE),
    partial(predict_rows, counts=TABLE.iloc[:2]),
    lambda *pair: pdm.align(*pair).posterior.to_dataset(),
]
REGRESSION_READERS = [*COMMON_READERS, partial(pdm.contrast, covariate="arm")]
READERS = {
    **dict.fromkeys(["table", "blocks", "brands"], COMMON_READERS),
    **dict.fromkeys(["lda", "variational", "mixture", "crp"], COMPONENT_READERS),
    "regression": [*REGRESSION_READERS, partial(predict_rows, data=COVARIATES[:3], n=4)],
    "block_regression": [*REGRESSION_READERS, partial(predict_rows, data=BLOCK_COVARIATES)],
}


def assert_outputs_equal(actual, expected):
    if isinstance(expected, xr.Dataset):
        xr.testing.assert_allclose(actual, expected)
    elif isinstance(expected, pd.DataFrame):
        pd.testing.assert_frame_equal(actual, expected)
    else:
        assert actual == expected


@pytest.mark.parametrize("case_name", READERS)
def test_saved_result_needs_no_model(case_name, tmp_path):
    result, model = fit_case(case_name), BUILDERS[case_name]()
    selection = {"chain": [0], "draw": slice(None, None, 2)}
    with reopened(result, tmp_path) as saved:
        for read in READERS[case_name]:
            assert_outputs_equal(read(saved.isel(selection)), read(result.isel(selection), model))


@pytest.mark.parametrize("case_name", ["regression", "block_regression"])
def test_stored_alpha_equals_the_models_graph(case_name):
    result, model = fit_case(case_name), BUILDERS[case_name]()
    without_alpha = result.copy()
    without_alpha["posterior"] = result.posterior.to_dataset().drop_vars("alpha")
    expected = pdm.posterior_mean(without_alpha, model)
    xr.testing.assert_allclose(pdm.posterior_mean(result), expected)
    xr.testing.assert_allclose(pdm.posterior_mean(without_alpha), expected)


def test_contrast_takes_the_covariate_in_place_of_the_model():
    result, model, levels = fit_case("regression"), BUILDERS["regression"](), [30, 60]
    expected = pdm.contrast(result, model, "age", levels)
    pd.testing.assert_frame_equal(pdm.contrast(result, "age", levels), expected)
    pd.testing.assert_frame_equal(pdm.contrast(result, "age", levels=levels), expected)
    with pytest.raises(ValueError, match="Pass as `covariate` one of 'age', 'arm'"):
        pdm.contrast(result)


@pytest.mark.parametrize("term", ["site", "I((day - day.min()).dt.days)", "I(age > 40)", "flag"])
def test_covariate_dtypes_survive_saving(term, tmp_path):
    data = COVARIATES.assign(flag=COVARIATES["age"] > 50)
    result = prior_result(pdm.hierarchical(TABLE, data=data, mean=f"~ {term}"), 3)
    with reopened(result, tmp_path) as saved:
        actual = predict_rows(saved, data=data, counts=TABLE)["theta"]
    xr.testing.assert_allclose(actual, predict_rows(result)["theta"])


def test_selected_groups_keep_the_fitted_encoding():
    result, groups = fit_case("regression"), ["_b", "e"]
    selected = result.sel(group=groups)
    pd.testing.assert_frame_equal(pdm.contrast(selected, "arm"), pdm.contrast(result, "arm"))
    expected = pdm.posterior_mean(result, groups=groups)
    xr.testing.assert_allclose(pdm.posterior_mean(selected), expected)


@pytest.mark.parametrize("dim", ["group", "category"])
@pytest.mark.parametrize("case_name", ["lda", "mixture"])
def test_reordered_data_are_not_rebuilt(case_name, dim):
    with pytest.raises(ValueError, match="Pass the whole result"):
        pdm.top_words(fit_case(case_name).isel({dim: slice(None, None, -1)}))


def test_specification_survives_an_extension_by_pymc():
    result, model = fit_case("lda").copy(), BUILDERS["lda"]()
    options = {"extend_inferencedata": True, "progressbar": False, "compile_kwargs": PYTHON}
    pm.sample_posterior_predictive(result, model, **options)
    pd.testing.assert_frame_equal(pdm.membership(result), pdm.membership(fit_case("lda")))


def test_intervention_is_restored():
    model = pm.do(pdm.lda(TABLE, 2, beta=0.1), {"alpha": np.array([50.0, 20.0])})
    result = fit(model, draws=10, tune=10, chains=1)
    pd.testing.assert_frame_equal(pdm.membership(result), pdm.membership(result, model))


def test_unaligned_result_keeps_the_asymmetry_of_its_prior():
    model = pdm.lda(TABLE, 2, alpha=pm.Gamma.dist([1.0, 9.0], 1.0), beta=0.1)
    result = fit(model, draws=10, tune=10, chains=2, cores=1, align=False)
    xr.testing.assert_equal(pdm.align(result).posterior["z"], result.posterior["z"])


def test_prior_without_an_encoding_is_needed_only_for_alignment():
    model = pdm.lda(TABLE, 2, alpha=0.5, beta=pm.Truncated.dist(pm.Exponential.dist(1), upper=2))
    result = sample_with_pymc(model)
    with pytest.raises(ValueError, match="cannot restore the prior or fixed value of 'beta'"):
        pdm.membership(result)
    aligned = pdm.align(result, model)
    pd.testing.assert_frame_equal(pdm.membership(aligned), pdm.membership(result, model))


def test_hand_written_result_needs_its_model():
    with pytest.raises(ValueError, match="Pass the model that was sampled"):
        pdm.membership(fit_case("uncollapsed"))


@pytest.mark.parametrize(
    "prior",
    [
        *(getattr(pm, name).dist(2.0) for name in ["Exponential", "HalfCauchy", "HalfNormal"]),
        *(getattr(pm, name).dist(2.0, 3.0) for name in ["Beta", "Gamma", "HalfStudentT", "Wald"]),
        *(getattr(pm, name).dist(2.0, 3.0) for name in ["InverseGamma", "Kumaraswamy", "Pareto"]),
        *(getattr(pm, name).dist(2.0, 3.0) for name in ["LogNormal", "Uniform", "Weibull"]),
        pm.Triangular.dist(0, 3, 1),
        pm.TruncatedNormal.dist(1, 2, lower=0),
        pm.Dirichlet.dist([2.0, 3.0]),
    ],
)
def test_decoded_prior_gives_the_same_draws(prior):
    decoded = decode_prior(json.loads(json.dumps(encode_prior(prior))))
    actual, expected = (pm.draw(x, 3, random_seed=1, **PYTHON) for x in (decoded, prior))
    np.testing.assert_allclose(actual, expected)
