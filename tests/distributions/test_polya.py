import itertools
import json

import mpmath
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse, stats

from pymc_dirmult.distributions.polya import Polya
from tests.oracles import assert_nine_digits

pytestmark = pytest.mark.filterwarnings("error")

ALPHA = np.array([0.4, 1.5, 2.2])
METHODS = ["compound", "urn", "negative_binomial"]


def by_urn(alpha, n):
    """Return each sequence of n draws, its counts, and its probability by the urn's rule."""
    sequences = np.array(list(itertools.product(range(len(alpha)), repeat=n)))
    counts, probability = np.zeros((len(sequences), len(alpha)), int), np.ones(len(sequences))
    for drawn, colours in enumerate(sequences.T):
        cell = np.arange(len(sequences)), colours
        probability *= (alpha + counts)[cell] / (sum(alpha) + drawn)
        counts[cell] += 1
    return sequences, counts, probability


def enumerate_counts(alpha, n):
    _, counts, probability = by_urn(alpha, n)
    support, which = np.unique(counts, axis=0, return_inverse=True)
    return support, np.bincount(which, weights=probability)


@given(st.lists(st.just(0.0) | st.floats(1e-3, 50), min_size=1, max_size=3), st.integers(1, 4))
def test_everything_equals_enumeration(others, n):
    alpha = np.array([*others, 0.7])
    polya, (x, p) = Polya(alpha, n), enumerate_counts(alpha, n)
    assert_allclose(polya.pmf(x), p)
    assert_allclose(polya.pmf(sparse.csr_array(x)), p)
    assert polya.support_size() == np.count_nonzero(p)
    cov = np.cov(x.T, aweights=p, ddof=0)
    assert_allclose(polya.mean(), p @ x)
    assert_allclose(polya.cov(), cov, atol=1e-12)
    assert_allclose(polya.var(), np.diag(cov), atol=1e-12)
    s = np.linspace(-1.3, 0.8, len(alpha))
    assert_allclose(polya.pgf(s), p @ np.prod(s**x, axis=1), atol=1e-12)
    assert_allclose(polya.mgf(s), p @ np.exp(x @ s))
    assert_allclose(polya.cf(s), p @ np.exp(1j * x @ s), atol=1e-12)
    marginal = np.bincount(x[:, 0], weights=p)
    assert_allclose(polya.marginal(0).pmf(range(n + 1)), marginal)
    assert_allclose(polya.marginal(0).cdf(range(n + 1)), marginal.cumsum())
    sequences, _, probability = by_urn(alpha, n)
    assert_allclose(np.exp(polya.sequence_logpmf(sequences)), probability)


def test_the_reference_cases(data_dir):
    cases = json.loads((data_dir / "logpmf_reference.json").read_text())
    actual = [Polya(case["alpha"], sum(case["x"])).logpmf(case["x"]) for case in cases]
    assert_nine_digits(np.array(actual), np.array([float(case["logpmf"]) for case in cases]))


def test_the_measures_of_overdispersion():
    polya = Polya([2, 3, 4], 100)
    measures = polya.concentration, polya.icc, polya.rho**2, polya.design_effect, polya.effective_n
    assert measures == pytest.approx((9, 0.1, 0.1, 10.9, 100 / 10.9))
    assert_allclose(Polya.from_icc(polya.pi, 0.1, 100).alpha, [2, 3, 4])
    assert_allclose(Polya.from_rho(polya.pi, [0.1**0.5], 100).alpha, [[2, 3, 4]])


def test_the_parameters_are_copied():
    pi = np.array([0.2, 0.8])
    built = Polya(pi, 3), Polya.from_icc(pi, 0.5, 3)
    pi[0] = 9
    assert_allclose([polya.alpha for polya in built], [[0.2, 0.8]] * 2)


def test_correlation_is_the_multinomial_s():
    cov = stats.multinomial(9, ALPHA / ALPHA.sum()).cov()
    assert_allclose(Polya(ALPHA, 9).corr(), cov / np.sqrt(np.outer(*[np.diag(cov)] * 2)))
    assert np.isnan(Polya([0, 1, 2], 9).corr()[0]).all()


def test_one_draw_is_categorical_and_no_draw_is_certain():
    assert_allclose(Polya(ALPHA, 1).pmf(np.eye(3)), ALPHA / ALPHA.sum())
    nothing = Polya(ALPHA, 0)
    assert nothing.pmf([0, 0, 0]) == nothing.mgf([1, 2, 3]) == nothing.support_size() == 1
    assert nothing.sequence_logpmf([]) == 0


@pytest.mark.parametrize("concentration", [1e12, 1e16, 1e18])
def test_it_tends_to_the_multinomial(concentration):
    pi, s = np.array([0.3, 0.5, 0.2]), np.array([0.1, -0.2, 0.3])
    polya = Polya(concentration * pi, 10)
    assert polya.logpmf([3, 5, 2]) == pytest.approx(-2.46451596014, abs=1e-10)
    assert_allclose(polya.cov(), stats.multinomial(10, pi).cov())
    assert_allclose(polya.mgf(s), (pi @ np.exp(s)) ** 10)
    assert_allclose(polya.marginal(0).pmf(range(11)), stats.binom.pmf(range(11), 10, 0.3))


def test_a_variance_survives_a_dominant_category():
    assert_allclose(Polya([1e12, 1e-8], 5).var(), 5e-20)


@pytest.mark.parametrize("alpha", [[1e-6, 3e-6], [0.5, 2.0], [30.0, 3e4], [1e14, 3e15]])
def test_generating_functions_are_stable_at_a_thousand(alpha):
    polya = Polya(alpha, 1000)
    with mpmath.workdps(60):
        a, b = map(mpmath.mpf, alpha)
        pmf = [mpmath.rf(b, 1000) / mpmath.rf(a + b, 1000)]
        for x in range(1000):
            pmf.append(pmf[-1] * (a + x) / (x + 1) * (1000 - x) / (b + 999 - x))

        def mgf(s):
            return mpmath.fsum(p * mpmath.exp(s * x) for x, p in enumerate(pmf))

        for s in (-4.0, 0.01, 5.0):
            assert_nine_digits(polya.logmgf([s, 0]), float(mpmath.log(mgf(s))))
            assert_nine_digits(polya.cf([s, 0]), complex(mgf(1j * s)))
    assert polya.pgf([1, 1]) == pytest.approx(1, abs=1e-10)


def test_aggregation_adds_up_probabilities():
    alpha = np.array([0.4, 1.5, 0.0, 2.2])
    x, p = enumerate_counts(alpha, 4)
    expected = np.bincount(x[:, 0] + x[:, 3], weights=p)
    merged = Polya(alpha, 4).aggregate([[0, 3], [1, 2]])
    assert_allclose(merged.pmf([[k, 4 - k] for k in range(5)]), expected)


def test_the_posterior_obeys_the_chain_rule():
    first, then = [0, 2, 2], [1, 2]
    joint = Polya(ALPHA, 5).sequence_logpmf(first + then)
    prior = Polya(ALPHA, 3)
    later = prior.posterior([1, 0, 2], n=2).sequence_logpmf(then)
    assert joint == pytest.approx(prior.sequence_logpmf(first) + later)
    longer = Polya(ALPHA, 4).sequence_logpmf([[*first, k] for k in range(3)])
    assert_allclose(prior.next_draw([1, 0, 2]), np.exp(longer - prior.sequence_logpmf(first)))


def test_expected_log_theta_equals_quadrature():
    expected = [stats.beta(a, ALPHA.sum() - a).expect(np.log) for a in ALPHA]
    assert_allclose(Polya([*ALPHA, 0], 1).expected_log_theta(), [*expected, -np.inf], rtol=1e-6)


def test_marginals_are_summed_over_a_long_support():
    n, x = 5000, np.arange(5001)
    marginal = Polya([[2.0, 3.0], [0.3, 0.5]], n).marginal(0)
    pmf = stats.betabinom.pmf(x[:, None], n, [2.0, 0.3], [3.0, 0.5])
    assert_allclose(marginal.cdf(x[:, None]), pmf.cumsum(axis=0), rtol=1e-9)
    assert_allclose(marginal.entropy(), stats.entropy(pmf), rtol=1e-9)
    standard = (x[:, None] - marginal.mean()) / marginal.std()
    assert_allclose(marginal.stats("s"), (pmf * standard**3).sum(axis=0), rtol=1e-8)
    q = np.array([1e-9, 0.3, 0.999])[:, None]
    assert_allclose(marginal.ppf(q), (pmf.cumsum(axis=0)[:, None] < q).sum(axis=0))
    assert Polya([1, 1], 9).marginal(0).ppf(np.arange(1, 10) / 10).tolist() == [*range(9)]
    assert Polya([0, 1], 9).marginal(0).interval(0.9) == (0, 0)


@pytest.mark.parametrize(
    "alpha", [[0.5, 2.0], [1e-9, 1e-12], [3e14, 1e14], [4e3, 20.0], [0.0, 1.0], [1.0, 0.0]]
)
def test_a_long_cdf_adds_up_the_probabilities(alpha):
    marginal, x = Polya(alpha, 30_000).marginal(0), np.arange(30_001)
    expected = marginal.pmf(x).cumsum()
    assert_allclose(marginal.cdf(x), expected, rtol=1e-9, atol=1e-300)
    assert marginal.ppf(0.3) == np.count_nonzero(expected < 0.3)


def test_marginals_that_share_some_parameters_keep_their_own_cdfs():
    a, b, n = np.random.default_rng(0).integers(2, 5, (3, 60))
    x = np.arange(5)[:, None]
    cdf = Polya(np.stack([a, b], axis=-1), n).marginal(0).cdf(x)
    assert_allclose(cdf, stats.betabinom.pmf(x, n, a, b).cumsum(axis=0))


def test_the_posterior_checks_an_array_as_it_does_a_list():
    prior, x = Polya(ALPHA, 3), np.array([[1, 0, 2], [0, 4, 0]])
    for form in (x, x.astype(np.uint8), x.tolist()):
        assert_allclose(prior.posterior(form).alpha, ALPHA + x)
    for wrong, message in [(-x, "negative"), (x * 2**53, "largest"), (x[:, :1], "3 categories")]:
        with pytest.raises(ValueError, match=message):
            prior.posterior(wrong)


def test_a_marginal_is_a_whole_scipy_distribution():
    marginal, expected = Polya(ALPHA, 12).marginal(1), stats.betabinom(12, 1.5, 2.6)
    assert_allclose(marginal.stats("mvsk"), expected.stats("mvsk"))
    assert marginal.interval(0.8) == expected.interval(0.8)
    draws = marginal.rvs(4000, random_state=0)
    assert draws.mean() == pytest.approx(expected.mean(), abs=4 * expected.std() / 4000**0.5)


def test_parameters_and_arguments_broadcast():
    rng = np.random.default_rng(0)
    alpha, n = rng.gamma(1, size=(2, 1, 3)), np.array([2, 5, 30, 0])
    polya, x, s = Polya(alpha, n), rng.multinomial(n, [0.2, 0.3, 0.5]), rng.normal(size=(4, 3))
    for i, j in np.ndindex(2, 4):
        one = Polya(alpha[i, 0], n[j])
        for name, argument in [("logpmf", x), ("mgf", s), ("cf", s), ("next_draw", x)]:
            assert_allclose(getattr(polya, name)(argument)[i, j], getattr(one, name)(argument[j]))
        assert_allclose(polya.cov()[i, j], one.cov())
        assert polya.support_size()[i, j] == one.support_size()
    assert_allclose(polya.logpmf(np.stack([x, x])), polya.logpmf(sparse.coo_array(x)))
    for method in METHODS:
        assert_array_equal(polya.rvs((5, 2, 4), 0, method).sum(-1), np.tile(n, (5, 2, 1)))


def test_counts_with_another_total_are_impossible():
    assert Polya(ALPHA, 4).logpmf([1, 1, 1]) == -np.inf


def test_a_huge_sparse_table_and_support_are_exact():
    width = 10**6
    polya = Polya(np.ones(width), 1)
    assert_allclose(polya.logpmf(sparse.eye_array(width)), -np.log(width))
    assert Polya(np.ones(51), 50).support_size() == 100891344545564193334812497256


def test_labelled_arguments_are_matched_by_label():
    polya, plain = Polya(pd.Series(ALPHA, list("abc")), 4), Polya(ALPHA, 4)
    frame = pd.DataFrame({"c": [3, 0], "a": [1, 4]})
    expected = plain.logpmf([[1, 0, 3], [4, 0, 0]])
    assert_allclose(polya.logpmf(frame), expected)
    assert_allclose(polya.logpmf(xr.DataArray(frame.T, dims=["category", "row"])), expected)
    assert polya.logpmf(frame.iloc[0]) == pytest.approx(expected[0])
    assert polya.mgf(pd.Series([3, 1, 2], list("cab"))) == pytest.approx(plain.mgf([1, 2, 3]))
    assert polya.sequence_logpmf(list("abca")) == pytest.approx(plain.sequence_logpmf([0, 1, 2, 0]))
    merged = polya.posterior(frame.iloc[0]).aggregate({"x": ["a", "c"], "y": "b"})
    assert merged.marginal("x").mean() == pytest.approx(4 * 6.6 / 8.1)


def goodness_of_fit(draws, alpha, n):
    x, p = enumerate_counts(alpha, n)
    seen = (draws[:, None] == x[p > 0]).all(axis=-1).sum(axis=0)
    return stats.chisquare(seen, len(draws) * p[p > 0]).pvalue


@pytest.mark.parametrize("method", METHODS)
def test_draws_follow_the_distribution(method):
    alpha = np.array([0.0, 0.4, 1.5, 0.0, 2.2, 0.0])
    assert goodness_of_fit(Polya(alpha, 4).rvs(20_000, 0, method), alpha, 4) > 0.001
    assert goodness_of_fit(Polya(1.2 * alpha, 4).rvs(20_000, 0, method), alpha, 4) < 0.001


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("scale", [1e-300, 1e-6, 1e-3, 1e18])
def test_draws_are_valid_at_any_alpha(method, scale):
    polya = Polya(scale * ALPHA, 2000)
    draws = polya.rvs(400, 1, method)
    assert draws.min() >= 0
    assert_array_equal(draws.sum(axis=1), 2000)
    assert np.all(abs(draws.mean(axis=0) - polya.mean()) < 4 * polya.std() / 20)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: Polya([1, -2], 3), r"alpha\[1\] is -2"),
        (lambda: Polya([1, np.inf], 3), "finite"),
        (lambda: Polya([1, np.nan], 3), r"alpha\[1\] is nan"),
        (lambda: Polya([1e308, 1e308], 3), "sum of alpha is too large"),
        (lambda: Polya([0, 0], 3), "zero in every category"),
        (lambda: Polya(2.0, 3), "each category"),
        (lambda: Polya(ALPHA, 2.5), "n is 2.5, not a whole number"),
        (lambda: Polya(ALPHA, -1), "n is -1"),
        (lambda: Polya(np.ones((2, 3)), [1, 2, 3]), "do not broadcast"),
        (lambda: Polya.from_icc([0.5, 0.6], 0.1, 3), "sums to 1.1"),
        (lambda: Polya.from_rho([0.5, 0.5], -0.1, 3), "rho must lie"),
        (lambda: Polya(ALPHA, 1).logpmf([0.3, 0.6, 0.1]), "proportions"),
        (lambda: Polya(ALPHA, 1).logpmf([0, 1]), "3 categories"),
        (lambda: Polya(ALPHA, 1).marginal(3), "3 is not a category"),
        (lambda: Polya(ALPHA, 1).aggregate([[0], [1]]), "Category 2 is in 0 parts"),
        (lambda: Polya(ALPHA, 1).rvs(method="gibbs"), "method must be"),
        (lambda: Polya(ALPHA, [1, 2]).rvs(1), "size must end"),
        (lambda: Polya(ALPHA, 10**12).rvs(method="urn"), "compound"),
        (lambda: Polya(ALPHA, 10**6).cf([1, 2, 3]), "n squared"),
    ],
)
def test_bad_arguments_are_explained(call, message):
    with pytest.raises(ValueError, match=message):
        call()
