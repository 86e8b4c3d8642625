import numpy as np
import pymc as pm
import pytest
import xarray as xr
from scipy import stats

import pymc_dirmult as pdm
from tests import textbook
from tests.exactness import assert_means, enumerate_posterior, urn_logp
from tests.fitting import PYTHON
from tests.networks import A3, BETA, DOC, WORD
from tests.textbook import COUNTS, TOTALS, written

QUICK = {"chains": 2, "cores": 1, "random_seed": 1, "progressbar": False}
QUICK |= {"compute_convergence_checks": False}
LABELS = QUICK | {"compile_kwargs": PYTHON, "tune": 10}


@pytest.fixture(scope="module")
def model():
    return written(textbook.lda_with_data_deterministics_and_hyperpriors)


@pytest.fixture(scope="module")
def result(model):
    return pdm.sample(model, draws=12, **LABELS)


def test_the_result_has_the_variables_that_the_user_wrote(model, result):
    posterior = result.posterior
    assert list(posterior) == [var.name for var in model.unobserved_RVs]
    assert "labels_moved" in result.sample_stats
    assert posterior["theta"].dims == ("chain", "draw", "doc", "topic")
    assert posterior["phi"]["word"].to_numpy().tolist() == list("uvw")
    theta, phi = posterior["theta"], posterior["phi"]
    np.testing.assert_allclose(posterior["gap"], theta.sel(doc="x") - theta.sel(doc="y"))
    np.testing.assert_allclose(posterior["q"], phi.isel(topic=posterior["z"]))
    np.testing.assert_array_equal(result.observed_data["w"], WORD)


def test_pymcs_own_functions_work_on_the_original_model():
    model = written(textbook.lda)
    result = pdm.sample(model, draws=5, **LABELS)
    options = {"model": model, "progressbar": False, "compile_kwargs": PYTHON}
    pointwise = pm.compute_log_likelihood(result, **options).log_likelihood["w"]
    p = result.posterior["phi"].isel(topic=result.posterior["z"]).to_numpy()
    np.testing.assert_allclose(np.exp(pointwise), p[..., range(5), WORD])
    result.posterior["phi"].values[:] = np.eye(3)
    predicted = pm.sample_posterior_predictive(result, random_seed=1, **options)
    np.testing.assert_array_equal(predicted.posterior_predictive["w"], result.posterior["z"])


def test_recovering_again_from_the_original_model_changes_nothing(model, result):
    xr.testing.assert_equal(pdm.recover(result, model), result)
    assert set(pdm.posterior_mean(result, model)) == {"theta", "phi"}


def test_textbook_lda_has_the_enumerated_posterior_of_theta():
    result = pdm.sample(written(textbook.lda), draws=2000, **LABELS)

    def logp(z):
        return urn_logp(A3, z, DOC) + urn_logp(BETA, WORD, z)

    states, probabilities = enumerate_posterior(logp, {"z": (5, 3)})
    shape = A3 + np.array([np.bincount(z[DOC == 0], minlength=3) for z in states])
    total = shape.sum(axis=1, keepdims=True)
    moments = probabilities @ np.hstack([shape / total, shape * (shape + 1) / total / (total + 1)])
    theta = result.posterior["theta"].sel(doc="x").to_numpy().reshape(-1, 3)
    chain = np.hstack([theta, theta**2])
    assert_means(chain, moments, chain.std(axis=0))


def test_recovered_variables_count_towards_the_budget(model, caplog):
    result = pdm.sample(model, draws=12, align=False, **LABELS)
    thinned = pdm.sample(model, draws=12, max_gb=4e-6, align=False, **LABELS)
    assert "keeps one draw in 3" in caplog.text
    assert thinned.posterior["phi"].shape == (2, 4, 3, 3)
    xr.testing.assert_equal(thinned.unthinned_posterior["alpha"], result.posterior["alpha"])


def test_var_names_and_initvals_refer_to_the_original_model(model):
    starts = {model["theta"]: np.full((2, 3), 1 / 3), model["z"]: WORD, "beta": 2.0}
    result = pdm.sample(model, draws=2, var_names=["gap", "beta"], initvals=starts, **LABELS)
    assert list(result.posterior) == ["beta", "gap"]


def test_an_interrupt_while_recovering_keeps_the_draws(model, result, monkeypatch, caplog):
    def interrupt(*args, **kwargs):
        raise KeyboardInterrupt

    monkeypatch.setattr("pymc_dirmult.inference.textbook.add_recovered", interrupt)
    kept = pdm.sample(model, draws=12, **LABELS)
    assert "missing until you call recover" in caplog.text
    xr.testing.assert_equal(kept.posterior["z"], result.posterior["z"])
    assert "theta" in pdm.recover(kept, model).posterior


def test_a_conjugate_model_needs_no_sampler():
    model = written(textbook.rows_of_one_theta)
    result = pdm.sample(model, draws=1000, max_gb=30e-6, **QUICK)
    theta, shape = result.posterior["theta"].to_numpy(), BETA + COUNTS.sum(axis=0)
    assert theta.shape == (2, 500, 3)
    uniform = stats.beta.cdf(theta.reshape(-1, 3), shape, shape.sum() - shape)
    assert stats.kstest(uniform, "uniform").pvalue.min() > 1e-3


def test_a_hyperprior_has_its_posterior_by_quadrature():
    index = np.array([1, 0, 1])
    with pm.Model() as model:
        scale = pm.LogNormal("scale")
        theta = pm.Dirichlet("theta", scale * BETA, shape=(2, 3))
        pm.Multinomial("x", TOTALS, theta[index], observed=COUNTS)
    draws = np.log(pdm.sample(model, draws=2000, **QUICK).posterior["scale"]).to_numpy()
    grid, pooled = np.linspace(-6, 6, 401), np.array([COUNTS[1], COUNTS[0] + COUNTS[2]])
    alpha = np.exp(grid)[:, None, None] * BETA
    weights = stats.dirichlet_multinomial.pmf(pooled, alpha, pooled.sum(axis=1)).prod(axis=1)
    weights *= stats.norm.pdf(grid)
    chain = draws.reshape(-1, 1) ** [1, 2]
    assert_means(chain, weights @ grid[:, None] ** [1, 2] / weights.sum(), chain.std(axis=0))


@pytest.mark.parametrize("how", ["collapse", "step"])
def test_a_model_can_be_sampled_as_written(how, monkeypatch):
    def stop(model, **kwargs):
        raise InterruptedError(model)

    monkeypatch.setattr(pm, "sample", stop)
    with written(textbook.lda) as model:
        step = pm.CategoricalGibbsMetropolis([model["z"]], compile_kwargs=PYTHON)
        with pytest.raises(InterruptedError) as stopped:
            pdm.sample(**{"collapse": False} if how == "collapse" else {"step": step})
    assert stopped.value.args[0] is model


def test_impossible_data_are_refused_though_nothing_is_left_to_sample():
    with pm.Model() as model:
        pm.Multinomial("x", 5, pm.Dirichlet("p", np.ones(3)), observed=[1, 1, 1])
    with pytest.raises(pm.exceptions.SamplingError, match="'x' are impossible"):
        pdm.sample(model, **QUICK)
