import numpy as np
import pytest
from scipy import stats

from pymc_dirmult.kernels.draws import dirichlet


@pytest.mark.parametrize("concentration", [1e-310, 1e-6, 1e-3, 1.0, 50.0, 1e15])
def test_draws_lie_on_the_simplex_and_have_the_right_mean(concentration):
    pi, size = np.array([0.2, 0.0, 0.5, 0.3]), 20_000
    draws = dirichlet(np.tile(concentration * pi, (size, 1)), np.random.default_rng(1))
    assert draws.min() >= 0
    np.testing.assert_allclose(draws.sum(axis=1), 1)
    error = np.sqrt(pi * (1 - pi) / (1 + concentration) / size)
    assert np.all(np.abs(draws.mean(axis=0) - pi) <= 4 * error)


@pytest.mark.parametrize("others", [1e-3, 0.1, 2.0])
def test_a_negative_zero_is_a_zero(others):
    draws = dirichlet(np.tile([-0.0, others, others], (1000, 1)), np.random.default_rng(0))
    assert not draws[:, 0].any()
    np.testing.assert_allclose(draws.sum(axis=1), 1)


@pytest.mark.parametrize(
    "alpha",
    [[0.2, 0.3, 0.4], [0.2, 3.0, 0.4], [1.0, 1.0], [0.999, 0.02, 1e4], [1e12, 3e12], [0.01, 0.2]],
)
def test_a_margin_is_beta(alpha):
    draws = dirichlet(np.tile(alpha, (200_000, 1)), np.random.default_rng(2))
    assert stats.kstest(draws[:, 0], stats.beta(alpha[0], sum(alpha[1:])).cdf).pvalue > 0.001


def test_rows_whose_variates_all_but_underflow_are_redrawn_without_bias():
    # About half of the sums fall short. Both tails are measured where doubles are dense.
    draws = dirichlet(np.tile([0.01, 0.02], (100_000, 1)), np.random.default_rng(3))
    edges = np.array([1e-100, 1e-30, 1e-10, 1e-3, 0.5])
    exact = stats.beta([0.01, 0.02], [0.02, 0.01]).cdf(edges[:, None])
    assert np.all(
        np.abs((draws[:, None] < edges[:, None]).mean(axis=0) - exact) < 4 * np.sqrt(exact / 1e5)
    )


@pytest.mark.parametrize("bad", [np.nan, np.inf])
def test_an_alpha_that_is_not_finite_is_refused(bad):
    with pytest.raises(ValueError, match="NaN or infinite"):
        dirichlet(np.array([0.5, bad]), np.random.default_rng(4))
