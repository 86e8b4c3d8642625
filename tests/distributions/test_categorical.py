import itertools

import numpy as np
import pandas as pd
import pymc as pm
import pytensor
import pytensor.tensor as pt
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pymc.model.fgraph import clone_model
from pymc.model.transform.optimization import freeze_dims_and_data
from scipy.optimize import approx_fprime

from pymc_dirmult.distributions.categorical import DirichletCategorical
from pymc_dirmult.distributions.sequence import Prior
from tests.exactness import assert_frequencies, enumerate_posterior, urn_logp
from tests.fitting import PYTHON
from tests.networks import A3, BETA, DOC, WORD


def logp(value, *args, **kwargs):
    dist = DirichletCategorical.dist(*args, shape=np.shape(value), **kwargs)
    return pm.logp(dist, value).eval(**PYTHON)


@pytest.fixture(scope="module")
def logp_with_a_prior_for_each_group():
    a, group, value = pt.matrix("a"), pt.lvector("group"), pt.lvector("value")
    dist = DirichletCategorical.dist(pt.specify_shape(a, (4, 3)), group)
    return pytensor.function([a, group, value], pm.logp(dist, value), **PYTHON)


@given(
    pairs=st.lists(st.tuples(st.integers(0, 3), st.integers(0, 2)), min_size=1, max_size=30),
    log_a=st.lists(st.floats(-30, 30), min_size=12, max_size=12),
)
def test_logp_is_the_product_of_predictives(logp_with_a_prior_for_each_group, pairs, log_a):
    (group, value), a = np.transpose(pairs), np.exp(log_a).reshape(4, 3)
    expected = urn_logp(a, value, group)
    assert logp_with_a_prior_for_each_group(a, group, value) == pytest.approx(expected, abs=1e-9)


def test_probabilities_sum_to_one(logp_with_a_prior_for_each_group):
    a = np.arange(1.0, 13).reshape(4, 3) / 5
    values = itertools.product(range(3), repeat=4)
    total = sum(np.exp(logp_with_a_prior_for_each_group(a, [3, 0, 3, 3], z)) for z in values)
    assert total == pytest.approx(1)


@pytest.mark.parametrize("a", [BETA, np.full(3, 0.2), np.array([[0.1] * 3, [2.0] * 3])])
def test_shared_and_symmetric_priors(a):
    assert logp(WORD, a, DOC) == pytest.approx(urn_logp(a, WORD, DOC))


def test_cost_follows_the_labels_and_not_the_table():
    group, value = np.array([2_000_000_000, 5, 2_000_000_000]), np.array([999_999, 3, 999_999])
    expected = urn_logp(np.full(10**6, 0.01), value, group)
    assert logp(value, 0.01, group, k=10**6) == pytest.approx(expected)
    draw = pm.draw(DirichletCategorical.dist(1e-30, group, k=10**6), random_seed=1, **PYTHON)
    assert draw[0] == draw[2] != draw[1]


@pytest.mark.parametrize("value", [[0, 3], [-1, 0], [0.5, 1.0]])
def test_a_value_outside_the_support_is_impossible(value):
    dist = DirichletCategorical.dist(A3, shape=2, dtype="int64")
    x = pt.as_tensor(np.array(value))
    assert pm.logprob.abstract._logprob_helper(dist, x).eval(**PYTHON) == -np.inf


@pytest.mark.parametrize(
    "spell", [lambda b: b * np.ones(3), lambda b: pt.full(3, b), lambda b: pt.exp(b * pt.ones(3))]
)
def test_a_symmetric_prior_is_recognised(spell):
    assert Prior.of(spell(pt.scalar())).symmetric
    assert not Prior.of(spell(pt.scalar()) * BETA).symmetric


@pytest.mark.parametrize("mode", ["FAST_COMPILE", "NUMBA"])
def test_gradient_with_latent_groups(mode):
    with pm.Model() as model:
        alpha, beta = pm.Flat("alpha", shape=3), pm.Flat("beta")
        z = DirichletCategorical("z", pt.exp(alpha), DOC)
        DirichletCategorical("w", pt.exp(beta), z, k=4, observed=WORD)
    z, x = np.array([2, 0, 2, 1, 0], "int8"), np.array([0.3, -1.0, 0.8, -2.0])

    def expected(x):
        return urn_logp(np.exp(x[:3]), z, DOC) + urn_logp(np.full(4, np.exp(x[3])), WORD, z)

    function = model.compile_fn([model.logp(), model.dlogp()], mode=mode)
    value, gradient = function({"alpha": x[:3], "beta": x[3], "z": z})
    assert value == pytest.approx(expected(x))
    np.testing.assert_allclose(gradient, approx_fprime(x, expected), atol=1e-5)


def test_draws_match_the_probabilities():
    a, group = np.array([A3, [0.5, 0.0, 0.2]]), np.array([1, 0, 1, 0, 0])
    draws = pm.draw(DirichletCategorical.dist(a, group), draws=10_000, random_seed=1)
    assert_frequencies(draws, *enumerate_posterior(lambda z: urn_logp(a, z, group), {"z": (5, 3)}))


def test_draws_at_a_tiny_prior_repeat_the_first_label_of_each_group():
    dist = DirichletCategorical.dist(1e-300, np.arange(100)[:, None], k=5, shape=(100, 4))
    draw = pm.draw(dist, random_seed=1, **PYTHON)
    assert (draw == draw[:, :1]).all()
    assert set(draw[:, 0]) == set(range(5))


def test_starting_labels_are_scattered_over_the_allowed_values():
    with pm.Model() as model:
        DirichletCategorical("z", [1e-9, 0, 1e-3], shape=400)
    first, again, second = (model.initial_point(seed)["z"] for seed in (1, 1, 2))
    np.testing.assert_allclose(np.bincount(first), [200, 0, 200], atol=50)
    assert (first == again).all()
    assert (first != second).any()


def test_dims_data_and_model_transformations():
    with pm.Model(coords={"topic": ["a", "b", "c"]}) as model:
        doc = pm.Data("doc", DOC, dims="token")
        alpha = pm.Gamma("alpha", 2, 1, dims="topic")
        z = DirichletCategorical("z", alpha, doc, dims="token")
        DirichletCategorical("w", BETA, z, observed=pm.Data("word", WORD), dims="token")
        pm.set_data({"doc": [0, 1, 1], "word": [2, 2, 0]})
        prior = pm.sample_prior_predictive(2, random_seed=1, compile_kwargs=PYTHON)
    assert prior.prior_predictive["w"].sizes == {"chain": 1, "draw": 2, "token": 3}
    point = {"alpha_log__": np.log(A3), "z": np.array([1, 1, 0], "int8")}
    expected = urn_logp(BETA, [2, 2, 0], point["z"])
    for each in (model, clone_model(model), freeze_dims_and_data(model)):
        assert each.compile_logp(each["w"], **PYTHON)(point) == pytest.approx(expected)


def test_observations_may_be_a_series_with_gaps():
    with pm.Model() as model, pytest.warns(pm.exceptions.ImputationWarning):
        DirichletCategorical("z", A3, observed=pd.Series([2, None, 2], dtype="Int64"))
    point = {"z_unobserved": np.array([1], "int8")}
    assert model.compile_logp(**PYTHON)(point) == pytest.approx(urn_logp(A3, [2, 1, 2]))


@pytest.mark.parametrize(
    ("kwargs", "error", "message"),
    [
        ({"a": 1.0}, ValueError, "number of categories as `k`"),
        ({"a": A3, "k": 4}, ValueError, "`a` has 3 categories"),
        ({"a": [1.0, -1.0]}, ValueError, "not negative"),
        ({"a": [0.0, 0.0]}, ValueError, "not all zero"),
        ({"a": np.ones((2, 2, 2))}, ValueError, "Reshape it"),
        ({"a": np.ones((2, 2))}, ValueError, "`group` must say"),
        ({"a": np.ones((2, 2)), "group": [0, 2]}, ValueError, r"position \[1\] holds 2"),
        ({"a": A3, "group": [0, 2], "n_groups": 2}, ValueError, "from 0 to 1"),
        ({"a": A3, "group": [0, -1]}, ValueError, "holds -1"),
        ({"a": A3, "group": ["x", "y"]}, TypeError, "pandas.factorize"),
        ({"a": A3, "group": [0, np.nan]}, ValueError, "missing values"),
        ({"a": A3, "group": pt.ones(2)}, TypeError, "must hold integers"),
        ({"a": A3, "group": [0, 1], "observed": [0, 1, 2]}, ValueError, "one group for each"),
        ({"a": A3, "observed": [0, 257]}, ValueError, "holds 257"),
        ({"a": A3, "observed": [0.3, 0.7]}, ValueError, "holds 0.3"),
        ({"a": 1.0, "k": 200, "dtype": "int8"}, ValueError, "wider `dtype`"),
        ({"a": A3, "group": [0], "dirichlet_dims": "k"}, ValueError, "needs 2 name"),
        ({"a": A3, "dirichlet": "theta"}, ValueError, "'theta' is taken"),
    ],
)
def test_bad_input_is_refused(kwargs, error, message):
    with pm.Model() as model:
        DirichletCategorical("first", A3, dirichlet="theta")
        with pytest.raises(error, match=message):
            DirichletCategorical("z", **kwargs)
    assert list(model.named_vars) == ["first"]
