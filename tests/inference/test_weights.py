import itertools

import numpy as np
import pymc as pm
import pytest
from pymc.step_methods import CompoundStep
from scipy import stats
from scipy.special import gammaln, softmax

import pymc_dirmult as pdm
from pymc_dirmult.inference import weights
from pymc_dirmult.inference.weights import WeightSlice
from tests.exactness import assert_frequencies, assert_means, run_chain
from tests.fitting import PYTHON

DOC, WORD = np.array([0, 0, 0, 0, 1, 1]), np.array([0, 0, 0, 1, 2, 2])
SHAPES, RATES = np.array([1.5, 3.0]), np.array([2.0, 1.0])


def topics(prior=lambda alpha: alpha):
    with pm.Model() as model:
        alpha, beta = pm.Gamma("alpha", SHAPES, RATES), pm.Gamma("beta", 2, 3)
        z = pdm.DirichletCategorical("z", prior(alpha), DOC)
        pdm.DirichletCategorical("w", beta, z, k=3, observed=WORD)
    return model


def steps_of(model):
    gibbs = pdm.CollapsedGibbs(model=model, compile_kwargs=PYTHON)
    return [gibbs, *WeightSlice.beside(gibbs, model, set())]


def exact_posterior():
    """Sum over the labels and over a grid of the weights' logs."""
    states, logs = np.array(list(itertools.product(range(2), repeat=6))), np.linspace(-9, 4, 60)
    pairs = np.array(list(itertools.product(logs, logs)))

    def joint(a, rows, columns):
        table = np.zeros((2, 1, a.shape[1]))
        np.add.at(table, (rows, 0, columns), 1)
        norms = gammaln(a.sum(axis=1) + table.sum(axis=2)) - gammaln(a.sum(axis=1))
        return ((gammaln(a + table) - gammaln(a)).sum(axis=2) - norms).sum(axis=0)

    of_alpha = (stats.gamma.logpdf(np.exp(pairs), SHAPES, scale=1 / RATES) + pairs).sum(axis=1)
    of_alpha = np.exp([of_alpha + joint(np.exp(pairs), DOC, z) for z in states])
    of_beta = stats.gamma.logpdf(np.exp(logs), 2, scale=1 / 3) + logs
    of_beta = np.exp([of_beta + joint(np.exp(logs)[:, None] * np.ones(3), z, WORD) for z in states])
    probabilities = softmax(np.log(of_alpha.sum(axis=1) * of_beta.sum(axis=1)))
    of_alpha, of_beta = (x / x.sum(axis=1, keepdims=True) for x in (of_alpha, of_beta))
    moments = [np.column_stack([of_alpha @ pairs**p, of_beta @ logs**p]) for p in (1, 2)]
    return states, probabilities, probabilities @ np.hstack(moments)


def assert_exact(draws):
    model, (states, probabilities, moments) = topics(), exact_posterior()
    names = ["z", "alpha_log__", "beta_log__"]
    chain = run_chain(CompoundStep(steps_of(model)), model.initial_point(0), names, draws)
    powers = np.hstack([chain[:, 6:], chain[:, 6:] ** 2])
    assert_means(powers, moments, powers.std(axis=0))
    assert_frequencies(chain[:, :6].astype(int), states, probabilities)


def test_labels_and_weights_match_quadrature():
    assert_exact(3000)


def test_single_weights_alone_match_too_but_not_with_a_third_more_rate(monkeypatch):
    together, rate = weights.slice_sample, weights._added_rate

    def only_beta(density, log_x, stream):
        return log_x if density.shape == SHAPES.sum() else together(density, log_x, stream)

    monkeypatch.setattr(weights, "slice_sample", only_beta)
    assert_exact(2500)
    monkeypatch.setattr(weights, "_added_rate", lambda *args: 4 / 3 * rate(*args))
    with pytest.raises(AssertionError, match="standard errors"):
        assert_exact(2500)


@pytest.mark.parametrize(
    "prior",
    [
        lambda alpha: alpha + 1,
        lambda alpha: alpha.astype("int64"),
        lambda alpha: pm.math.broadcast_to(alpha[:, None], (2, 2)),
        lambda alpha: (pm.Normal("other", alpha, observed=[1, 2]), alpha)[1],
    ],
)
def test_a_weight_that_is_changed_or_has_another_use_is_left_to_nuts(prior):
    _, step = steps_of(topics(prior))
    assert step.var_names == ["beta_log__"]


@pytest.mark.parametrize("options", [{}, {"target_accept": 0.9}])
def test_sample_uses_nuts_for_the_weights_only_if_given_its_options(options):
    quick = {"chains": 1, "tune": 2, "draws": 2, "progressbar": False, "compile_kwargs": PYTHON}
    result = pdm.sample(topics(), align=False, compute_convergence_checks=False, **quick, **options)
    assert ("diverging" in result["sample_stats"]) == bool(options)
