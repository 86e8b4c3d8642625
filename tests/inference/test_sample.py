"""`sample` accepts what `pymc.sample` accepts, and keeps the draws after an error."""

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
import pytest
from pytensor.compile.ops import wrap_py
from scipy import integrate, special, stats

import pymc_dirmult as pdm
from pymc_dirmult.distributions.python_mode import AS_WRITTEN, PYTHON_MODE
from pymc_dirmult.inference import postprocessing
from pymc_dirmult.rewrite.evaluate import over_draws
from tests.fitting import assert_same_mean, fit

SHORT = {"draws": 20, "tune": 20, "chains": 2, "cores": 1}
OBSERVED = np.array([0, 1, 1])


def add_continuous_variables():
    x = pm.Normal("x", shape=3)
    pm.Normal("y", x, observed=OBSERVED)
    return x


def add_collapsible_variables():
    x = pm.Dirichlet("x", np.ones(3), initval=np.full(3, 1 / 3))
    pm.Categorical("y", x, observed=OBSERVED)
    return x


def add_latent_variables():
    x = pm.Normal("x", shape=3)
    pm.Normal("y", x[pdm.DirichletCategorical("z", np.ones(3), shape=3)], observed=OBSERVED)
    return x


parametrize_samplers = pytest.mark.parametrize(
    "add_variables", [add_continuous_variables, add_collapsible_variables, add_latent_variables]
)


@parametrize_samplers
def test_deterministics_that_cannot_be_vectorized(add_variables):
    with pm.Model() as model:
        x = add_variables()
        pm.Deterministic("masked_sum", x[x > 0.3].sum())
        pm.Deterministic("median", pt.median(x))
        pm.Deterministic("branch", pytensor.ifelse(x[0] > 0.3, 2 * x, 3 * x))
    posterior = fit(model, **SHORT)["posterior"]
    x = posterior["x"].to_numpy()
    np.testing.assert_allclose(posterior["masked_sum"], (x * (x > 0.3)).sum(axis=-1))
    np.testing.assert_allclose(posterior["median"], np.median(x, axis=-1))
    np.testing.assert_allclose(posterior["branch"], np.where(x[..., :1] > 0.3, 2 * x, 3 * x))


@pytest.mark.parametrize("add_variables", [add_continuous_variables, add_collapsible_variables])
def test_random_deterministic_is_seeded_and_redrawn(add_variables):
    with pm.Model() as model:
        pm.Deterministic("noisy", add_variables()[0] + pm.Normal.dist())
    first, second = (fit(model, **SHORT)["posterior"] for _ in range(2))
    noise = (first["noisy"] - first["x"][..., 0]).to_numpy().ravel()
    assert stats.kstest(noise, "norm").pvalue > 1e-3
    np.testing.assert_array_equal(first["noisy"], second["noisy"])


def test_chunk_size_accounts_for_intermediate_arrays():
    x = pt.dscalar()
    iterate_chunks = over_draws([x], [pt.exp(x * np.linspace(0, 1, 2**17)).mean()])
    assert max(span.stop - span.start for span, _ in iterate_chunks(10, np.zeros(10))) <= 2


@pytest.mark.parametrize("add_variables", [add_continuous_variables, add_collapsible_variables])
@pytest.mark.filterwarnings("ignore:Numba will use object mode")
@pytest.mark.parametrize("error_type", [ValueError, KeyboardInterrupt])
def test_error_in_a_deterministic_keeps_the_free_variables(add_variables, error_type, caplog):
    calls = []

    @wrap_py(itypes=[pt.dscalar], otypes=[pt.dscalar])
    def raise_after_first_calls(value):
        calls.append(value)
        if len(calls) > 5:
            raise error_type
        return np.array(value)

    with pm.Model() as model:
        pm.Deterministic("failing", raise_after_first_calls(add_variables()[0]))
    posterior = fit(model, **SHORT)["posterior"]
    assert "failing" not in posterior
    assert posterior["x"].shape == (2, 20, 3)
    assert "Deterministics" in caplog.text


@parametrize_samplers
def test_error_in_the_data_groups_keeps_the_draws(add_variables, monkeypatch, caplog):
    monkeypatch.setattr(postprocessing, "data_groups", lambda model: 1 / 0)
    with pm.Model() as model:
        add_variables()
    assert fit(model, **SHORT)["posterior"]["x"].shape == (2, 20, 3)
    assert "The data were not stored" in caplog.text


@parametrize_samplers
def test_idata_kwargs_apply_to_every_sampler(add_variables):
    with pm.Model() as model:
        add_variables()
    idata_kwargs = {"log_likelihood": True, "log_prior": ["x"]}
    idata_kwargs |= {"dims": {"x": ["level"], "y": ["row"]}, "coords": {"level": ["u", "v", "w"]}}
    result = fit(model, idata_kwargs=idata_kwargs, **SHORT)
    posterior = result["posterior"]
    x = posterior["x"].sel(level=["u", "v", "w"]).to_numpy()
    np.testing.assert_array_equal(x, fit(model, **SHORT)["posterior"]["x"])
    if add_variables is add_collapsible_variables:
        expected = np.log(x[..., OBSERVED])
    else:
        mean = np.take_along_axis(x, posterior["z"].to_numpy(), -1) if "z" in posterior else x
        expected = stats.norm.logpdf(OBSERVED, mean)
    np.testing.assert_allclose(result["log_likelihood"]["y"], expected)
    assert result["log_likelihood"]["y"].dims == ("chain", "draw", "row")
    assert result["observed_data"]["y"].dims == ("row",)
    assert list(result["log_prior"].data_vars) == ["x"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"idata_kwargs": {"loglikelihood": True}}, r"keys \['loglikelihood'\]"),
        ({"idata_kwargs": {"log_likelihood": True}, "var_names": ["x"]}, r"Add \['z'\]"),
        ({"return_inferencedata": False}, "always returns an xarray.DataTree"),
    ],
)
def test_invalid_options_raise_before_sampling(options, message):
    with pm.Model() as model:
        add_latent_variables()
    with pytest.raises((TypeError, ValueError), match=message):
        fit(model, draws=10**12, **options)


@pytest.mark.parametrize("mode", [PYTHON_MODE, AS_WRITTEN])
@pytest.mark.parametrize("operand_count", [31, 32, 63, 1000])
def test_python_modes_accept_any_operand_count(mode, operand_count):
    x = pt.dvector()
    operands = [x[i] for i in range(operand_count)]
    values = np.random.default_rng(0).uniform(0.5, 1.5, operand_count)
    actual = pytensor.function([x], [pt.add(*operands), pt.mul(*operands)], mode=mode)(values)
    np.testing.assert_allclose(actual, [values.sum(), values.prod()])


def test_assignments_with_more_than_32_observed_children():
    alleles = np.tile([0, 0, 1, 1], (33, 1))
    with pm.Model() as model:
        z = pdm.DirichletCategorical("z", [1, 1], shape=4, dirichlet="weights")
        for index, values in enumerate(alleles):
            pdm.DirichletCategorical(f"locus{index}", [1, 1], group=z, observed=values)
    result = fit(model, **SHORT)
    np.testing.assert_allclose(pdm.posterior_mean(result, model)["weights"], [0.5, 0.5])


def test_dirichlet_with_more_than_32_observed_children():
    values = np.arange(34) % 5 == 0
    with pm.Model() as model:
        p = pm.Beta("p", pm.Exponential("a", 1), 3)
        pm.Binomial("total", 4, p, observed=1)
        for index, value in enumerate(values):
            pm.Bernoulli(f"y{index}", p, observed=value)

    def compute_density(a):
        return np.exp(-a + special.betaln(a + 8, 3 + 30) - special.betaln(a, 3) + 20)

    mean = integrate.quad(lambda a: a * compute_density(a), 0, 50)[0]
    mean /= integrate.quad(compute_density, 0, 50)[0]
    assert_same_mean(fit(model)["posterior"]["a"], mean)
