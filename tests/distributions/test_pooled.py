import numpy as np
import pymc as pm
import pytest
from scipy import stats
from scipy.sparse import csr_array

import pymc_dirmult as pdm
from pymc_dirmult.distributions.pooled import PooledMultinomial
from pymc_dirmult.distributions.sparse import as_observed
from tests.exactness import assert_frequencies, enumerate_posterior
from tests.fitting import PYTHON
from tests.networks import A2, A3

GROUP, COUNTS = np.array([1, 0, 1]), np.array([[2, 0, 1], [0, 4, 0], [1, 1, 3]])


def expected_logp(a, counts):
    """Apply the chain rule: the last row is drawn given the first, whose proportions it shares."""
    priors = [a, a, a + counts[0]]
    return stats.dirichlet_multinomial.logpmf(counts, priors, counts.sum(axis=1)).sum()


@pytest.mark.parametrize("store", [np.asarray, lambda x: as_observed(csr_array(x))])
def test_logp_and_wrong_totals(store):
    for n, expected in [([3, 4, 5], expected_logp(A3, COUNTS)), (4, -np.inf)]:
        with pm.Model() as model:
            PooledMultinomial("x", A3, GROUP, n=n, observed=store(COUNTS))
        assert model.logp().eval(**PYTHON) == pytest.approx(expected)


def test_draws_match_the_probabilities():
    dist = PooledMultinomial.dist(A2, GROUP, n=2)
    draws = pm.draw(dist, draws=2000, random_seed=1, **PYTHON)

    def logp(x):
        return expected_logp(A2, np.column_stack([2 - x, x]))

    assert_frequencies(draws[..., 1], *enumerate_posterior(logp, {"x": (3, 3)}))


def test_a_model_with_nothing_left_to_sample_still_gives_its_proportions():
    with pm.Model() as model:
        PooledMultinomial("x", A3, GROUP, n=[3, 4, 5], observed=as_observed(csr_array(COUNTS)))
    result = pdm.sample(model, draws=3, chains=2)
    posterior = A3 + np.array([COUNTS[1], COUNTS[0] + COUNTS[2]])
    mean = pdm.posterior_mean(result, model)["theta"]
    np.testing.assert_allclose(mean, posterior / posterior.sum(axis=1, keepdims=True))
    assert pdm.recover(result, model).posterior["theta"].shape == (2, 3, 2, 3)
