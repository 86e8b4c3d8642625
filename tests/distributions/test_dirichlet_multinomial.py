import itertools

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
import pytest
from pymc.logprob.utils import ParameterValueError
from pymc.pytensorf import rewrite_pregrad
from pytensor.graph.traversal import applys_between
from scipy import optimize, sparse, stats

import pymc_dirmult as pdm
from pymc_dirmult.distributions.ops import RowLogpmf, TableLogp
from tests.fitting import PYTHON
from tests.oracles import assert_nine_digits, exact_logpmf

TABLE = np.array([[3, 5, 2], [9, 0, 1], [0, 0, 0], [3, 5, 2], [0, 30, 11]])
TOTALS = TABLE.sum(axis=1)
LEVEL = np.array([1, 0, 0, 1, 1])


def build(distribution, prior="shared", observed="dense"):
    with pm.Model(coords={"group": list("abcde"), "category": list("xyz")}) as model:
        shape = {"shared": 3, "one row": (1, 3), "per row": (5, 3), "levels": (2, 3)}[prior]
        a = pm.LogNormal("a", 1, 1, shape=shape)
        table, n = TABLE, TOTALS
        if observed == "data":
            table, n = pm.Data("table", TABLE), pm.Data("n", TOTALS)
        if observed == "sparse":
            table = sparse.csr_array(TABLE)
        a = a[LEVEL] if prior == "levels" else a
        distribution("x", n=n, a=a, observed=table, dims=("group", "category"))
    return model


def random_point(model):
    rng = np.random.default_rng(0)
    return {name: rng.normal(size=value.shape) for name, value in model.initial_point().items()}


@pytest.mark.parametrize("observed", ["dense", "data", "sparse"])
@pytest.mark.parametrize("prior", ["shared", "one row", "per row", "levels"])
def test_density_and_gradient_equal_pymcs(prior, observed):
    def values(model):
        graphs = [*model.logp(model["x"], sum=False), model.logp(), model.dlogp()]
        return model.compile_fn(graphs, **PYTHON)(random_point(model))

    ours = values(build(pdm.DirichletMultinomial, prior, observed))
    for actual, expected in zip(ours, values(build(pm.DirichletMultinomial, prior)), strict=True):
        np.testing.assert_allclose(actual, expected, rtol=1e-10, atol=1e-12)


@pytest.mark.parametrize("summed", [True, False])
def test_hessian_equals_a_difference_of_gradients(summed):
    a, weights = pt.dvector("a"), pt.dvector("weights")
    logp = pm.logp(pdm.DirichletMultinomial.dist(TOTALS, a), TABLE)
    gradient = pt.grad(rewrite_pregrad(logp.sum()) if summed else weights @ logp, a)
    inputs = [a] if summed else [a, weights]
    first = pytensor.function(inputs, gradient, **PYTHON)
    second = pytensor.function(inputs, pt.grad(gradient @ np.arange(3.0), inputs), **PYTHON)
    point = [np.array([0.5, 2.0, 3.0]), np.linspace(1, 2, 5)][: len(inputs)]
    for i, actual in enumerate(second(*point)):
        expected = optimize.approx_fprime(
            point[i], lambda x, i=i: first(*point[:i], x, *point[i + 1 :]) @ np.arange(3.0)
        )
        np.testing.assert_allclose(actual, expected, rtol=1e-5, atol=1e-6)


@pytest.mark.parametrize("observed", ["dense", "sparse"])
@pytest.mark.parametrize(("prior", "entries"), [("shared", 9), ("levels", 10), ("per row", 14)])
def test_constant_data_are_reduced_to_distinct_counts(prior, entries, observed):
    logp = rewrite_pregrad(build(pdm.DirichletMultinomial, prior, observed).logp())
    nodes = {type(node.op): node for node in applys_between([], [logp])}
    assert RowLogpmf not in nodes
    assert nodes[TableLogp].inputs[3].data.size == entries


@pytest.mark.parametrize("mode", ["NUMBA", "JAX"])
@pytest.mark.parametrize("summed", [True, False])
def test_back_ends_keep_nine_digits(mode, summed):
    x, alpha = np.array([[3 * 10**8, 7 * 10**8 - 4, 4]]), 1e15 * np.array([0.3, 0.7, 1e-9])
    a = pt.dvector("a")
    logp = pm.logp(pdm.DirichletMultinomial.dist(10**9, a), x)
    logp = rewrite_pregrad(logp.sum()) if summed else logp[0]
    value, gradient = pm.compile([a], [logp, pt.grad(logp, a)], mode=mode)(alpha)
    expected, scaled = exact_logpmf(alpha, x[0])
    assert_nine_digits(value, expected)
    assert_nine_digits(alpha * gradient, scaled)


@pytest.mark.parametrize("observed", ["dense", "data"])
def test_jax_can_differentiate_and_map_the_density(observed):
    import jax
    from pymc.sampling.jax import get_jaxified_logp

    model = build(pdm.DirichletMultinomial, observed=observed)
    point = random_point(model)
    gradient = jax.vmap(jax.grad(get_jaxified_logp(model)))([point["a_log__"][None]])
    np.testing.assert_allclose(gradient[0][0], model.compile_dlogp(**PYTHON)(point))


@pytest.mark.parametrize(
    ("value_shape", "n_shape", "a_shape"),
    [((3,), (), (3,)), ((3,), (), (4, 3)), ((2, 4, 3), (2, 4), (4, 3)), ((4, 3), (4,), (2, 1, 3))],
)
def test_logp_broadcasts(value_shape, n_shape, a_shape):
    rng = np.random.default_rng(1)
    n, a = rng.integers(1, 20, n_shape), rng.lognormal(size=a_shape)
    value = rng.multinomial(n, [0.2, 0.3, 0.5], size=value_shape[:-1])
    logp = pm.logp(pdm.DirichletMultinomial.dist(n, a), value).eval(**PYTHON)
    np.testing.assert_allclose(logp, stats.dirichlet_multinomial.logpmf(value, a, n), strict=True)


def test_impossible_rows_and_invalid_parameters():
    def logp(n, a, value):
        return pm.logp(pdm.DirichletMultinomial.dist(n, a), value).eval(**PYTHON)

    values = logp(3, [1.0, 2.0], [[1, 2], [1, 1], [4, -1], [0, 0]])
    assert np.isfinite(values).tolist() == [True, False, False, False]
    with pytest.raises(ParameterValueError):
        logp(3, [1.0, -2.0], [1, 2])
    with pytest.raises(ValueError, match="one alpha a category"):
        logp(3, pytensor.shared(np.ones(3)), [1, 2])


def test_a_sparse_table_with_the_wrong_totals_is_impossible():
    with pm.Model() as model:
        a = pm.HalfNormal("a", shape=3)
        pdm.DirichletMultinomial("x", n=10, a=a, observed=sparse.csr_array(TABLE))
    assert model.compile_logp(**PYTHON)(model.initial_point()) == -np.inf


@pytest.mark.parametrize("mode", ["FAST_COMPILE", "NUMBA", "JAX"])
def test_draws_are_valid_at_any_alpha_and_follow_the_pmf(mode):
    size, alpha = 20_000, np.array([0.3, 0.0, 2.0, 0.8])
    scales = np.array([1, 1e-3, 1e-6, 1e-300, 1e15])
    variable = pdm.DirichletMultinomial.dist(4, scales[:, None] * alpha, size=(size, 5))
    draws = np.asarray(pm.draw(variable, random_seed=1, mode=mode))
    assert draws.min() == 0
    assert np.all(draws.sum(axis=-1) == 4)
    assert np.all(draws[..., 1] == 0)
    pi = alpha / alpha.sum()
    assert np.all(np.abs(draws.mean(axis=0) / 4 - pi) <= 4 * np.sqrt(pi * (1 - pi) / size))
    support = [x for x in itertools.product(range(5), repeat=3) if sum(x) == 4]
    observed = [np.all(draws[:, 0, [0, 2, 3]] == x, axis=-1).sum() for x in support]
    expected = size * stats.dirichlet_multinomial.pmf(support, alpha[[0, 2, 3]], 4)
    assert stats.chisquare(observed, expected).pvalue > 0.001


@pytest.mark.parametrize(("n", "a"), [(-1, [1, 1]), (3, [0, 0]), (3, [2, -1]), (3, [1, np.nan])])
def test_draws_refuse_invalid_parameters(n, a):
    with pytest.raises(ValueError, match="be drawn"):
        pm.draw(pdm.DirichletMultinomial.dist(n, np.array(a, float)), **PYTHON)


def test_support_point_is_in_the_support():
    with pm.Model() as model:
        pdm.DirichletMultinomial("x", n=[3, 0, 50], a=np.ones(6))
    start = model.initial_point()["x"]
    assert start.min() >= 0
    assert start.sum(axis=1).tolist() == [3, 0, 50]


@pytest.mark.parametrize(
    "options",
    [
        {"nuts_sampler": "nutpie"},
        {"nuts_sampler": "pymc"},
        {"nuts_sampler": "nutpie", "backend": "jax"},
    ],
    ids=str,
)
def test_samplers_agree_with_quadrature(options):
    table = np.array([[3, 7], [9, 1], [0, 10], [4, 6], [1, 9]])
    with pm.Model():
        concentration = pm.LogNormal("concentration", 1, 1)
        pdm.DirichletMultinomial("x", n=10, a=concentration * np.array([0.4, 0.6]), observed=table)
        result = pm.sample(500, tune=300, chains=2, cores=1, random_seed=1, quiet=True, **options)
    grid = np.exp(np.linspace(-5, 8, 1000))
    log_weight = stats.betabinom.logpmf(table[:, :1], 10, 0.4 * grid, 0.6 * grid).sum(axis=0)
    weight = np.exp(log_weight) * stats.norm.pdf(np.log(grid), 1, 1)
    draws = np.log(result.posterior["concentration"])
    error = draws.mean() - np.average(np.log(grid), weights=weight)
    assert abs(error) < 4 * draws.azstats.mcse()


def test_predictives_log_likelihood_and_new_data():
    with pm.Model(coords={"group": list("abcde"), "category": list("xyz")}) as model:
        table = pm.Data("table", TABLE, dims=("group", "category"))
        a = pm.LogNormal("a", 1, 1, dims="category")
        pdm.DirichletMultinomial("x", table.sum(1), a, observed=table, dims=("group", "category"))
        prior = pm.sample_prior_predictive(20, random_seed=1, compile_kwargs=PYTHON)
        result = pdm.sample(draws=20, chains=1, random_seed=1, progressbar=False)
        pm.compute_log_likelihood(result, progressbar=False, compile_kwargs=PYTHON)
        pm.set_data({"table": TABLE[:2] * 2}, coords={"group": ["p", "q"]})
        new = pm.sample_posterior_predictive(
            result, model, random_seed=1, progressbar=False, compile_kwargs=PYTHON
        )
    assert np.all(prior.prior_predictive["x"].sum("category") == TOTALS)
    assert np.all(new.posterior_predictive["x"].sum("category").sel(group="q") == 20)
    expected = stats.dirichlet_multinomial.logpmf(TABLE[1], result.posterior["a"], 10)
    np.testing.assert_allclose(result.log_likelihood["x"].sel(group="b"), expected)


@pytest.mark.parametrize("wrap", [np.array, lambda x: pm.Data("table", np.array(x))])
@pytest.mark.parametrize(
    ("row", "message"),
    [([0.3, 0.6, 0.1], r"Position \[0, 0\] of 'x'.*proportions"), ([2, -1, 0], r"\[0, 1\]")],
)
def test_observations_that_are_not_counts_are_named(wrap, row, message):
    with pm.Model(), pytest.raises(ValueError, match=message):
        pdm.DirichletMultinomial("x", n=1, a=np.ones(3), observed=wrap([row]))


def test_a_transposed_prior_is_refused():
    with pm.Model(), pytest.raises(ValueError, match="last axis"):
        pdm.DirichletMultinomial("x", TOTALS, pm.LogNormal("a", shape=(3, 5)), observed=TABLE)
