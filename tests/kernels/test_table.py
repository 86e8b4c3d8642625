import json
from itertools import pairwise

import mpmath
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse, stats

from pymc_dirmult.data.histogram import Histogram
from pymc_dirmult.data.rows import Rows
from pymc_dirmult.kernels.rows import row_logpmf_pullback
from pymc_dirmult.kernels.special import digamma, log1p, rising, rising_in_lockstep
from tests.oracles import assert_nine_digits, exact_logpmf


def check_both_kernels(alpha, x, logpmf, scaled_gradient):
    value, gradient = Histogram.from_table(sparse.csr_array(x[None])).logp(alpha)
    assert_nine_digits(value, logpmf)
    assert_nine_digits(alpha * gradient, scaled_gradient)
    rows = Rows.from_table(sparse.csr_array(x[None]))
    assert_nine_digits(rows.logpmf(alpha)[0], logpmf)
    gradient = row_logpmf_pullback(alpha, *rows, np.ones(1))
    assert_nine_digits(alpha * gradient, scaled_gradient)


@given(st.floats(-12, 18), st.floats(0, 9))
def test_special_functions_match_mpmath(log_a, log_n):
    a, n = 10.0**log_a, float(int(10**log_n))
    with mpmath.workdps(60):
        end = mpmath.mpf(a) + n
        value = float(mpmath.loggamma(end) - mpmath.loggamma(a))
        slope = float(mpmath.digamma(end) - mpmath.digamma(a))
    for function in (rising, rising_in_lockstep):
        assert function(a, n)[0] == pytest.approx(value, rel=1e-13, abs=1e-13)
        assert function(a, n)[1] == pytest.approx(slope, rel=1e-13, abs=0)
    assert digamma(a) == pytest.approx(float(mpmath.digamma(a)), rel=1e-13, abs=1e-13)
    assert log1p(a) == pytest.approx(np.log1p(a), rel=1e-15, abs=0)


def test_reference_cases(data_dir):
    cases = json.loads((data_dir / "logpmf_reference.json").read_text())
    assert len(cases) == 120
    for case in cases:
        alpha = np.array(case["alpha"])
        scaled = alpha * np.array(case["grad_alpha"], dtype=float)
        check_both_kernels(alpha, np.array(case["x"]), float(case["logpmf"]), scaled)


@settings(max_examples=400)
@given(st.floats(-8, 15), st.floats(0, 9), st.integers(2, 30), st.booleans(), st.integers(0, 999))
def test_nine_digits_at_any_scale(log_concentration, log_n, width, at_the_mean, seed):
    # Counts close to their mean are the hard case: the terms are huge and their sum is small.
    rng = np.random.default_rng(seed)
    pi, n = rng.dirichlet(np.full(width, 0.5)), int(10**log_n)
    x = np.round(n * pi).astype(int) if at_the_mean else rng.multinomial(n, rng.permutation(pi))
    alpha = 10**log_concentration * pi
    check_both_kernels(alpha, x, *exact_logpmf(alpha, x))


@pytest.mark.parametrize("concentration", [1e12, 1e16, 1e18, 1e100])
def test_multinomial_limit(concentration):
    histogram = Histogram.from_table(sparse.csr_array([[3, 5, 2]]))
    value, _ = histogram.logp(concentration * np.array([0.3, 0.5, 0.2]))
    assert value == pytest.approx(-2.46451596014, abs=1e-10)


@pytest.mark.parametrize("concentration", [1.2345e25, 1.2345e35, 1.2345e300])
def test_multinomial_limit_of_large_counts(concentration):
    x, pi = np.array([300001, 500000, 199999]), np.array([0.3000001234, 0.5, 0.1999998766])
    value, _ = Histogram.from_table(sparse.csr_array(x[None])).logp(concentration * pi)
    assert value == pytest.approx(stats.multinomial.logpmf(x, x.sum(), pi), abs=1e-7)


@pytest.mark.parametrize("n_priors", [1, 3, 400])
def test_many_rows_match_scipy(n_priors):
    rng = np.random.default_rng(n_priors)
    table = rng.negative_binomial(0.4, [0.5, 0.05, 0.001, 1.0], size=(400, 4))
    prior, alpha = np.arange(400) % n_priors, rng.lognormal(1, 2, size=(n_priors, 4))
    filled = table.sum(axis=1) > 0
    expected = np.zeros(400)
    expected[filled] = stats.dirichlet_multinomial.logpmf(
        table[filled], alpha[prior][filled], table[filled].sum(axis=1)
    )
    rows = Rows.from_table(sparse.csr_array(table), prior, n_priors)
    value, gradient = Histogram.from_rows(rows).logp(alpha)
    assert value == pytest.approx(expected.sum(), rel=1e-11)
    np.testing.assert_allclose(rows.logpmf(alpha), expected, atol=1e-9)
    by_row = row_logpmf_pullback(alpha.ravel(), *rows, np.ones(400))
    np.testing.assert_allclose(gradient.ravel(), by_row, rtol=1e-10, atol=1e-10)


@pytest.mark.parametrize("concentration", [1e-3, 30.0, 1e5, 1e13])
@pytest.mark.parametrize("shape", [(1, 700), (12, 120), (150, 6)])
def test_tables_of_small_and_huge_counts_match_mpmath(shape, concentration):
    # The shapes fill several batches of brief runs, or have runs that are taken by themselves.
    rng = np.random.default_rng(0)
    pi = rng.dirichlet(np.full(shape[1], 0.7))
    table = rng.multinomial(np.geomspace(1e9, 1e5, shape[0]).astype(int), pi)
    alpha = concentration * pi
    logpmfs, gradients = zip(*(exact_logpmf(alpha, x) for x in table), strict=True)
    value, gradient = Histogram.from_table(sparse.csr_array(table)).logp(alpha)
    assert_nine_digits(value, sum(logpmfs))
    assert_nine_digits(alpha * gradient, sum(gradients))
    assert_nine_digits(Rows.from_table(sparse.csr_array(table)).logpmf(alpha), np.array(logpmfs))


def test_blocks_of_columns_are_separate_tables():
    rng = np.random.default_rng(0)
    table, alpha = rng.poisson(0.7, size=(30, 9)), rng.lognormal(size=(2, 9))
    prior, starts = np.arange(30) % 2, np.array([0, 2, 6, 9])
    rows = Rows.from_table(sparse.csr_array(table), prior, 2, starts)
    expected = [
        exact_logpmf(alpha[prior[g], lo:hi], table[g, lo:hi])[0]
        for g in range(30)
        for lo, hi in pairwise(starts)
    ]
    np.testing.assert_allclose(rows.logpmf(alpha), expected, atol=1e-12)
    assert Histogram.from_rows(rows).logp(alpha)[0] == pytest.approx(sum(expected))


def test_a_zero_alpha_removes_its_category_and_a_negative_one_is_impossible():
    histogram = Histogram.from_table(sparse.csr_array([[3, 0, 20]]))
    expected = stats.betabinom.logpmf(3, 23, 1, 2)
    assert histogram.logp(np.array([1.0, 0.0, 2.0]))[0] == pytest.approx(expected)
    for alpha in [[0.0, 1.0, 2.0], [1.0, -0.5, 2.0], [1.0, np.nan, 2.0], [0.0, 0.0, 0.0]]:
        assert histogram.logp(np.array(alpha))[0] == -np.inf
