import itertools

import mpmath as mp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from pymc_dirmult.kernels.purchases import frequencies, purchase_rule, reach


def arrays(M, K, a, rest):
    return np.array([M]), np.array([K]), np.array([[a]]), np.array([[rest]])


@pytest.mark.parametrize("M", [1e-3, 1.5, 40.0, 700.0, 1e6])
def test_sums_match_the_hypergeometric_closed_forms(M):
    for K, S, share in itertools.product([0.01, 0.7, 6.0], [0.01, 1.3, 80.0], [1e-10, 0.3, 0.99]):
        inputs = arrays(M, K, S * share, S - S * share)
        with mp.workdps(40):
            k, a, rest = (mp.mpf(each.item()) for each in inputs[1:])
            s, z = a + rest, -M / k
            never = mp.hyp2f1(k, a, s, z)
            purchases = M * (1 - rest / s * mp.hyp2f1(k + 1, a, s + 1, z))
            ways = mp.rf(k, 5) * mp.rf(a, 5) / (mp.rf(s, 5) * 120)
            five = ways * (-z) ** 5 * mp.hyp2f1(k + 5, a + 5, s + 5, z)
            exact = np.array([1 - never, never - (1 - z) ** -k, purchases, five], float)
        found = [*reach(*inputs).ravel(), frequencies(*inputs, 5)[0, 4, 0]]
        np.testing.assert_allclose(found, exact, rtol=1e-11, atol=1e-13 * exact[0])


@pytest.mark.parametrize("M", [2.0, 5000.0])
def test_without_heterogeneity_a_brand_is_poisson(M):
    inputs = arrays(M, 1e15, 1e15 * 1.5 / M, 1e15 * (1 - 1.5 / M))
    assert reach(*inputs)[0].item() == pytest.approx(1 - np.exp(-1.5), rel=1e-9)
    assert frequencies(*inputs, 2)[0, 1, 0] == pytest.approx(np.exp(-1.5) * 1.5**2 / 2, rel=1e-9)


def test_a_brand_without_weight_has_no_buyers():
    inputs = arrays(900.0, 0.5, 0.0, 1.7)
    assert reach(*inputs)[0].item() == 0
    assert not frequencies(*inputs, 3).any()


@given(st.floats(-8, 14), st.floats(-8, 25), st.integers(0, 100))
def test_the_rule_is_short_and_has_the_right_moments(log_mean, log_shape, most):
    M, K = np.exp([log_mean, log_shape])
    pmf, beyond, thinned = purchase_rule(M, K, most)
    nodes = np.append(1 + np.arange(pmf.size), pmf.size + beyond)
    weights = np.append(pmf, thinned)
    assert len(nodes) < 1000
    assert weights.sum() == pytest.approx(-np.expm1(-K * np.log1p(M / K)), rel=1e-7)
    assert weights @ nodes == pytest.approx(M, rel=1e-7)
