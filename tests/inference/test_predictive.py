"""PyMC's own functions on models with collapsed Dirichlets."""

import itertools
import warnings
from collections import Counter

import numpy as np
import pymc as pm
import pytest
import xarray as xr
from pymc.model.transform.optimization import freeze_model
from scipy import special, stats

import pymc_dirmult as pdm
from pymc_dirmult.inference import pymc_hooks
from tests.fitting import PYTHON, fit

pytestmark = pytest.mark.filterwarnings("ignore::pymc.exceptions.ImputationWarning")

DRAW_COUNT = 3000
DOCUMENTS = np.array([[3, 0, 1], [0, 2, 0]])
GROUP, VALUES = np.array([0, 0, 0, 1]), np.array([0, 0, 0, 1])


def build_result(draw_count=DRAW_COUNT, **values):
    """Return a result that repeats one draw, so that the predictive distribution is exact."""
    variables = {}
    for name, value in ({"unused": 0.0} | values).items():
        dims = ["chain", "draw", *(f"{name}_dim_{axis}" for axis in range(np.ndim(value)))]
        variables[name] = dims, np.broadcast_to(value, (1, draw_count, *np.shape(value)))
    posterior = xr.Dataset(variables, {"chain": [0], "draw": range(draw_count)})
    return xr.DataTree.from_dict({"posterior": posterior})


def sample_predictive(result, model, **options):
    defaults = {"random_seed": 1, "progressbar": False, "compile_kwargs": PYTHON}
    predictive = pm.sample_posterior_predictive(result, model, **defaults | options)
    stacked = predictive["posterior_predictive"].to_dataset().stack(sample=["chain", "draw"])
    return {name: draws.transpose("sample", ...).to_numpy() for name, draws in stacked.items()}


def compute_sequence_probability(alpha, rows, columns):
    """Return the probability of a sequence when each row of `alpha` defines a Dirichlet."""
    alpha = np.array(alpha, float)
    probability = 1.0
    for row, column in zip(rows, columns, strict=True):
        probability *= alpha[row, column] / alpha[row].sum()
        alpha[row, column] += 1
    return probability


def assert_distribution(draws, expected):
    """Apply a chi-squared test to the rows of `draws`. `expected` maps tuples to probabilities."""
    assert sum(expected.values()) == pytest.approx(1)
    frequencies = Counter(map(tuple, draws.reshape(len(draws), -1).tolist()))
    assert frequencies.keys() <= expected.keys()
    actual_counts = np.array([frequencies[outcome] for outcome in expected])
    expected_counts = len(draws) * np.array(list(expected.values()))
    bins = np.where(expected_counts < 5, expected_counts.argmin(), np.arange(len(expected)))
    is_used = np.bincount(bins) > 0
    pooled = [np.bincount(bins, counts)[is_used] for counts in (actual_counts, expected_counts)]
    assert stats.chisquare(*pooled).pvalue > 1e-3


def assert_urn_distribution(draws, alpha, rows):
    outcomes = itertools.product(range(np.shape(alpha)[1]), repeat=len(rows))
    expected = {outcome: compute_sequence_probability(alpha, rows, outcome) for outcome in outcomes}
    assert_distribution(draws, expected)


def build_grouped_model():
    with pm.Model() as model:
        group, values = pm.Data("group", GROUP), pm.Data("values", VALUES)
        alpha = pm.Gamma("alpha", 2, 2, shape=2)
        pdm.DirichletCategorical("x", alpha, group=group, observed=values)
    return model


def build_shared_model():
    with pm.Model() as model:
        theta = pm.Dirichlet("theta", [1.0, 2.0])
        pm.Categorical("x", theta, observed=[0, 0, 0])
        z = pm.Categorical("z", theta, shape=2)
        pm.Normal("y", z, observed=[0.0, 0.5])
        pm.Multinomial("counts", 2, theta, observed=[2, 0])
        pm.Categorical("unobserved", theta)
    return model


@pytest.fixture(scope="module")
def grouped_result():
    return fit(build_grouped_model(), draws=10, tune=10, chains=1)


@pytest.fixture(scope="module")
def thinned_lda():
    model = pdm.lda(DOCUMENTS, k=2, alpha=0.5, beta=0.3)
    options = {"draws": 2 * DRAW_COUNT, "tune": 10, "chains": 1, "sweeps": 5}
    draw_bytes = model.initial_point()["z"].nbytes
    return fit(model, max_gb=DRAW_COUNT * draw_bytes / 1e9 * 1.001, **options), model


def test_lda_matches_enumerated_posterior_predictive(thinned_lda):
    result, model = thinned_lda
    assert "unthinned_posterior" in result
    documents, words = [0, 0, 0, 0, 1, 1], [0, 0, 0, 2, 1, 1]
    tokens, expected = [0, 1, 4], Counter()
    for z in itertools.product(range(2), repeat=6):
        weight = compute_sequence_probability(np.full((2, 2), 0.5), documents, z)
        for outcome in itertools.product(range(3), repeat=3):
            rows, columns = [*z, *np.take(z, tokens)], [*words, *outcome]
            expected[outcome] += weight * compute_sequence_probability(
                np.full((2, 3), 0.3), rows, columns
            )
    expected = {outcome: weight / expected.total() for outcome, weight in expected.items()}
    draws = sample_predictive(result, model, compile_kwargs=None)["w"]
    assert_distribution(draws[:, tokens], expected)


@pytest.mark.parametrize("copy_model", [lambda model: model, pm.Model.copy, freeze_model])
def test_observed_variable_without_stored_ancestors_uses_fitted_counts(copy_model):
    with pm.Model() as model:
        pdm.DirichletCategorical("x", [0.5, 1.0], group=GROUP, observed=VALUES)
    result = fit(model, draws=DRAW_COUNT, chains=1)
    draws = sample_predictive(result, copy_model(model))["x"]
    assert_urn_distribution(draws, [[3.5, 1], [0.5, 2]], GROUP)


def test_distribution_check_fails_without_conditioning(monkeypatch):
    monkeypatch.setattr(pymc_hooks, "condition_children", lambda *_: None)
    with pm.Model() as model:
        pdm.DirichletCategorical("x", [0.5, 1.0], group=GROUP, observed=VALUES)
    draws = sample_predictive(build_result(), model)["x"]
    with pytest.raises(AssertionError):
        assert_urn_distribution(draws, [[3.5, 1], [0.5, 2]], GROUP)


def test_prior_draws_ignore_observations():
    model = pdm.lda(DOCUMENTS, k=1, alpha=1, beta=0.5)
    prior = pm.sample_prior_predictive(DRAW_COUNT, model, random_seed=1, compile_kwargs=PYTHON)
    draws = prior["prior_predictive"]["w"].to_numpy()[0]
    assert_urn_distribution(draws[:, :2], [[0.5] * 3], [0, 0])
    assert_urn_distribution(
        sample_predictive(prior["prior"], model)["w"][:, :2], [[0.5] * 3], [0, 0]
    )


def test_observe_conditions_on_the_new_observations():
    with pm.Model() as model:
        alpha = pm.Gamma("alpha", 2, 2, shape=2)
        x = pdm.DirichletCategorical("x", alpha, group=GROUP)
    result = build_result(alpha=[0.5, 1.0])
    assert_urn_distribution(
        sample_predictive(result, model, var_names=["x"])["x"], [[0.5, 1]] * 2, GROUP
    )
    observed_model = pm.observe(model, {x: VALUES.astype(x.dtype)})
    draws = sample_predictive(result, observed_model)["x"]
    assert_urn_distribution(draws, [[3.5, 1], [0.5, 2]], GROUP)


def test_children_of_one_dirichlet_share_the_fitted_draw():
    model = pdm.collapse(build_shared_model())
    names = ["x", "counts", "unobserved"]
    draws = sample_predictive(build_result(z=[0, 1]), model, var_names=names, freeze_vars=["z"])
    expected = Counter()
    for x, first, second, unobserved in itertools.product(range(2), repeat=4):
        probability = compute_sequence_probability(
            [[7, 3]], [0] * 4, [x, first, second, unobserved]
        )
        expected[x, first + second, unobserved] += probability
    joint = np.column_stack([draws["x"][:, 0], draws["counts"][:, 1], draws["unobserved"]])
    assert_distribution(joint, expected)


def test_beta_binomial_rows_use_their_fitted_proportions():
    with pm.Model() as model:
        pm.Binomial("y", [4, 3], pm.Beta("p", 1, 2, shape=2), observed=[4, 0])
    draws = sample_predictive(build_result(), pdm.collapse(model))["y"]
    expected = {
        (i, j): stats.betabinom.pmf(i, 4, 5, 2) * stats.betabinom.pmf(j, 3, 1, 5)
        for i, j in np.ndindex(5, 4)
    }
    assert_distribution(draws, expected)


def test_imputed_values_count_towards_the_fitted_dirichlet():
    with pm.Model() as model:
        pdm.DirichletCategorical("x", [0.5, 1.0], observed=np.ma.masked_equal([0, 0, 9], 9))
    draws = sample_predictive(build_result(x_unobserved=[1]), model)["x_observed"]
    assert_urn_distribution(draws, [[2.5, 2]], [0, 0])


def test_mixture_uses_the_fitted_components():
    model = pdm.mixture([[2, 0], [1, 0], [0, 2]], k=2, gamma=1, beta=0.5)
    draws = sample_predictive(build_result(z=[0, 0, 1]), model)["counts"]
    expected = Counter()
    for outcome in itertools.product(range(2), repeat=5):
        probability = compute_sequence_probability(
            [[3.5, 0.5], [0.5, 2.5]], [0, 0, 0, 1, 1], outcome
        )
        expected[sum(outcome[:2]), outcome[2], sum(outcome[3:])] += probability
    assert_distribution(draws[..., 1], expected)


@pytest.mark.parametrize("max_k", [3, 4])
def test_known_classes_continue_the_chinese_restaurant_process(max_k):
    labels = ["a", "b", None, None]
    model = pdm.mixture(np.eye(4, 2, dtype=int) + 1, None, labels=labels, gamma=2, max_k=max_k)
    result = build_result(z_unobserved=[0, 0], beta=1.0)
    draws = sample_predictive(result, model)["z_observed"]
    expected = Counter()
    for outcome in itertools.product(range(max_k), repeat=4):
        sizes = np.bincount([0, 1, 0, 0, *outcome])
        sizes = sizes[sizes > 0]
        arrangement_count = special.perm(max_k, sizes.size)
        expected[outcome[:2]] += 2.0**sizes.size * special.gamma(sizes).prod() / arrangement_count
    assert_distribution(draws, {key: value / expected.total() for key, value in expected.items()})


@pytest.mark.parametrize(
    "build_model",
    [
        lambda: pdm.lda(DOCUMENTS, k=2),
        lambda: pdm.mixture(DOCUMENTS, k=2),
        lambda: pdm.mixture(DOCUMENTS, k=None),
        lambda: pdm.mixture(DOCUMENTS, k=2, component="dirichlet-multinomial"),
    ],
)
def test_missing_assignments_raise(build_model):
    result = build_result(2, beta=1.0, gamma=1.0, alpha=[1.0, 1.0])
    result["posterior"] = result["posterior"].to_dataset().assign_coords(component=[0, 1])
    with pytest.raises(ValueError, match=r"'z', which `trace` does not contain. Call pdm.sample"):
        sample_predictive(result, build_model())


def test_resampled_or_replaced_assignments_raise(thinned_lda):
    result, model = thinned_lda
    with pytest.raises(ValueError, match=r"'z', which this call does not read.*pdm.recover"):
        sample_predictive(result, model, sample_vars=["z", "w"])
    intervened = pm.do(model, {"z": np.zeros(6, model["z"].dtype)})
    with pytest.raises(ValueError, match=r"data 'z', which differ.*pdm.recover"):
        sample_predictive(result, intervened)


@pytest.mark.parametrize("name", ["group", "values"])
def test_changed_data_raise(grouped_result, name):
    model = build_grouped_model()
    assert sample_predictive(grouped_result, model)["x"].shape == (10, 4)
    pm.set_data({name: [1, 1, 0, 0]}, model)
    with pytest.raises(ValueError, match=r"differ between `model` and `trace`.*pdm.recover"):
        sample_predictive(grouped_result, model)


def test_prediction_model_without_observations_raises(grouped_result):
    with pm.Model() as model:
        pdm.DirichletCategorical("x", pm.Flat("alpha", shape=2), group=[1, 1])
    with pytest.raises(ValueError, match="data 'x', which differ"):
        sample_predictive(grouped_result, model, sample_vars=["x"])


def test_trace_without_data_groups_raises(grouped_result):
    with pytest.raises(ValueError, match="which `trace` does not record"):
        sample_predictive(grouped_result["posterior"].to_dataset(), build_grouped_model())


def test_recovered_dirichlet_predicts_for_new_groups(grouped_result):
    recovered = pdm.recover(grouped_result, build_grouped_model(), random_seed=1)
    with pm.Model() as model:
        theta = pm.Dirichlet("theta", np.ones(2), shape=(2, 2))
        pm.Deterministic("p", theta[[1, 1, 0]])
    actual = sample_predictive(recovered, model, var_names=["p"])["p"]
    np.testing.assert_allclose(actual, recovered["posterior"]["theta"][0, :, [1, 1, 0]])


@pytest.mark.parametrize(
    "function", [pdm.sample, pm.sample, pm.sample_prior_predictive, pm.fit, pm.find_MAP]
)
@pytest.mark.filterwarnings("ignore::FutureWarning")
def test_intervention_on_a_child_of_a_shared_dirichlet_raises(function):
    with pm.Model() as model:
        theta = pm.Dirichlet("theta", pm.Gamma("alpha", 2, 2, shape=2))
        for name in ["x", "y"]:
            pm.Categorical(name, theta, observed=[0, 1])
    collapsed = pdm.collapse(model)
    first_child = next(rv for rv in collapsed.observed_RVs if rv.owner.op.position == 0)
    intervened = pm.do(collapsed, {first_child: np.ones(2, first_child.dtype)})
    with pytest.raises(ValueError, match=r"pdm.collapse\(pm.do"):
        function(model=intervened)


@pytest.mark.parametrize("k", [2, None])
def test_deterministics_use_the_known_classes(k):
    labels = ["a", None, "b", "a"]
    model = pdm.mixture(np.eye(4, 2, dtype=int) + 1, k, labels=labels, gamma=1, beta=1)
    posterior = build_result(20, z_unobserved=[1])["posterior"].to_dataset()
    options = {"model": model, "progressbar": False, "compile_kwargs": PYTHON}
    actual = pm.compute_deterministics(posterior, **options)["z"]
    np.testing.assert_array_equal(actual, np.broadcast_to([0, 1, 1, 0], (1, 20, 4)))


def test_find_map_requires_explicit_assignments():
    with pm.Model() as model:
        z = pdm.DirichletCategorical("z", [1, 1], shape=3)
        pm.Normal("y", pm.Normal("mu", shape=2)[z], observed=[1.0, 2.0, -4.0])
    options = {"model": model, "progressbar": False, "compile_kwargs": PYTHON}
    with warnings.catch_warnings(action="ignore", category=FutureWarning):
        with pytest.raises(ValueError, match=r"\['z'\] at arbitrary initial values"):
            pm.find_MAP(**options)
        point = pm.find_MAP(initvals={"z": np.array([0, 0, 1], z.dtype)}, **options)
    np.testing.assert_allclose(point["mu"], [1, -2], atol=1e-4)


def test_log_likelihood_is_conditional_on_the_assignments(thinned_lda):
    result, model = thinned_lda
    result = result.isel(draw=slice(5))
    options = {"model": model, "progressbar": False, "compile_kwargs": PYTHON}
    actual = pm.compute_log_likelihood(result, extend_inferencedata=False, **options)["w"]
    expected = [
        compute_sequence_probability(np.full((2, 3), 0.3), z, [0, 0, 0, 2, 1, 1])
        for z in result["posterior"]["z"].to_numpy()[0]
    ]
    np.testing.assert_allclose(np.exp(actual[0]), expected)
