import itertools
import operator

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
import pytest
from hypothesis import given
from hypothesis import strategies as st

import pymc_dirmult as pdm
from pymc_dirmult.rewrite.network import Network
from pymc_dirmult.rewrite.overflow import check_overflow
from pymc_dirmult.rewrite.values import Values
from tests.exactness import assert_frequencies, enumerate_posterior, urn_logp
from tests.fitting import PYTHON

OPTIONS = {"chains": 1, "tune": 5, "random_seed": 1, "progressbar": False, "draws": 5}
OPTIONS |= {"compute_convergence_checks": False, "compile_kwargs": PYTHON}
SAMPLERS = pytest.mark.parametrize("sample", [pm.sample, pdm.sample], ids=["pm", "pdm"])
COUNTS = [[3, 0, 1], [0, 2, 2], [1, 1, 0]]


@SAMPLERS
def test_arithmetic_on_default_assignments_gives_the_exact_posterior(sample):
    prior = np.array([1.0, 2.0, 0.5])
    with pm.Model() as model:
        z = pdm.DirichletCategorical("z", prior, shape=2)
        pm.Potential("smoothness", -0.002 * (10 * (z[1] - z[0])) ** 2)
        pm.Deterministic("code", 100 * z)

    def compute_logp(z):
        return urn_logp(prior, z) - 0.2 * (z[1] - z[0]) ** 2

    posterior = sample(model=model, **OPTIONS | {"draws": 1500}).posterior
    draws = posterior["z"].to_numpy()[0]
    assert draws.dtype == np.int64
    np.testing.assert_array_equal(posterior["code"][0], 100 * draws)
    assert_frequencies(draws, *enumerate_posterior(compute_logp, {"z": (2, 3)}))


@pytest.mark.parametrize("dtype", ["int64", "int16"])
def test_collapsed_assignments_keep_the_declared_dtype(dtype):
    with pm.Model() as model:
        z = pm.Categorical("z", pm.Dirichlet("weights", np.ones(2)), shape=3, dtype=dtype)
        pm.Normal("y", z, observed=[0.0, 1.0, 1.0])
    assert pdm.sample(model, **OPTIONS).posterior["z"].dtype == dtype
    assert pm.sample(model=pdm.collapse(model), **OPTIONS).posterior["z"].dtype == dtype


@pytest.mark.parametrize(("k", "dtype"), [(1, "int8"), (128, "int8"), (129, "int16")])
def test_lda_has_the_smallest_dtype(k, dtype):
    assert pdm.lda(COUNTS, k)["z"].dtype == dtype


@pytest.mark.parametrize(
    ("k", "build", "fit"),
    [
        (3, pdm.lda, lambda model: pm.sample(model=model, **OPTIONS)),
        (3, pdm.lda, lambda model: pdm.sample(model, **OPTIONS)),
        (3, pdm.lda, pdm.fit_variational),
        (None, pdm.mixture, lambda model: pdm.sample(model, **OPTIONS)),
    ],
)
def test_an_overflowing_deterministic_of_a_builder_model_is_refused(k, build, fit):
    with build(COUNTS, k) as model:
        pm.Deterministic("code", 100 * model["z"])
    with pytest.raises(OverflowError, match=r"can reach 200 and overflow int8.*z\.astype"):
        fit(model)


def check_expression(build_expression, value_count=16):
    with pm.Model() as model:
        z = pdm.DirichletCategorical("z", np.ones(value_count), shape=2, dtype="int8")
        pm.Deterministic("expression", build_expression(z))
    check_overflow(Network(model), {"z": np.zeros(2, "int8")})


@pytest.mark.parametrize(
    "build_expression",
    [
        lambda z: (z[1:] - z[:-1]) ** 2,
        lambda z: z[0] * (15 - z[1]),
        lambda z: pt.switch(z > 3, z, 0) * 9,
        lambda z: pt.dot(z, z),
        lambda z: pt.cumsum(8 * z),
        lambda z: z.astype("uint8") - np.uint8(1),
        lambda z: pytensor.scan(lambda value: 0.1 * (value * value), z, return_updates=False),
    ],
)
def test_compact_expressions_that_overflow_are_refused(build_expression):
    with pytest.raises(OverflowError):
        check_expression(build_expression)


@pytest.mark.parametrize(
    "build_expression",
    [
        lambda z: 8 * z + 7,
        lambda z: z.astype("int64") ** 4,
        lambda z: abs(z[1] - z[0]) // 2 + z % 3,
        lambda z: z.sum() * 100 + z.shape[0] * 100,
        lambda z: pt.concatenate([z, pt.sort(z)]).max() + 1,
    ],
)
def test_compact_expressions_that_fit_are_accepted(build_expression):
    assert check_expression(build_expression) is None


def test_overflow_inside_the_log_density_of_a_child_is_refused():
    with pm.Model():
        z = pdm.DirichletCategorical("z", np.ones(100), shape=2, dtype="int8")
        pm.BetaBinomial("y", n=3, alpha=z + 1, beta=z + 2, observed=[1, 2])
        with pytest.raises(OverflowError, match="can reach 201"):
            pdm.CollapsedGibbs()


OPERATORS = [operator.add, operator.sub, operator.mul, operator.floordiv, operator.mod, pt.maximum]
OPERATORS.append(lambda base, _: base**3)
STEPS = st.tuples(st.sampled_from(OPERATORS), st.sampled_from(["z", -40, -3, 2, 25]))


@given(st.lists(STEPS, min_size=1, max_size=4))
def test_an_accepted_expression_equals_its_int64_value(steps):
    def build_expression(z):
        expression = z[0]
        for apply_operator, operand in steps:
            expression = apply_operator(expression, z[1] + 1 if operand == "z" else operand)
        return expression

    try:
        check_expression(build_expression, value_count=4)
    except OverflowError:
        return
    for state in itertools.product(range(4), repeat=2):
        compact, wide = (pt.constant(np.array(state, dtype)) for dtype in ("int8", "int64"))
        assert Values()[build_expression(compact)] == Values()[build_expression(wide)]
