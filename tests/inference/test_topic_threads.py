import threading

import numpy as np
import pymc as pm
import pytest
from scipy import stats

import pymc_dirmult as pdm
from pymc_dirmult.inference import topic_sweepers
from pymc_dirmult.inference.topic_sweepers import ThreadedSweeper
from pymc_dirmult.kernels import topic_gammas, topic_threads
from pymc_dirmult.rewrite.topics import TopicModel
from tests import networks
from tests.exactness import assert_geweke, assert_matches_enumeration, assigned_step
from tests.fitting import PYTHON
from tests.inference.test_topic_sweepers import (
    lda_in_batches,
    lda_with_an_impossible_topic,
    simulated_tokens,
)


def check(network, threads, draws=4000):
    model, logp, latents = networks.build(network)
    step = pdm.CollapsedGibbs(model=model, threads=threads)
    assert_matches_enumeration(step, model.initial_point(0), logp, latents, draws)


@pytest.mark.parametrize("shape", [0.003, 0.05, 0.6, 0.999, 1.0, 1.01, 7.3, 1e9])
def test_the_variates_are_gamma(shape):
    counts, out = np.full(200_000, min(int(shape), 5), np.int32), np.empty(200_000)
    topic_gammas.fill_gammas(counts, out.size, shape - counts[0], np.uint64(1), 0, out)
    edges = stats.gamma.ppf([0.2, 0.35, 0.5, 0.65, 0.8, 0.9, 0.97, 0.99, 0.999, 0.9999], shape)
    expected = np.diff([0, *stats.gamma.cdf(edges, shape), 1]) * out.size
    assert stats.chisquare(np.bincount(edges.searchsorted(out), minlength=11), expected)[1] > 1e-3


def test_the_exponential_is_accurate():
    y = np.append(np.geomspace(1e-20, 689, 2000), 0)
    np.testing.assert_allclose([topic_gammas.decay(x) for x in y], np.exp(-y), rtol=1e-15)


@pytest.mark.parametrize(
    ("network", "threads"),
    [(networks.lda, 1), (lda_in_batches, 2), (lda_with_an_impossible_topic, 1)],
)
def test_the_step_matches_enumeration(network, threads, monkeypatch):
    monkeypatch.setattr(topic_sweepers, "SHARD_DOCS", 2)
    check(network, threads)


def test_enumeration_catches_phi_from_stale_counts(monkeypatch):
    monkeypatch.setattr(topic_threads, "count_words", lambda *_: None)
    with pytest.raises(AssertionError, match="standard errors"):
        check(networks.lda, 1, draws=2000)


def test_an_empty_topic_is_joined_though_its_variates_underflow():
    corpus, rng = TopicModel(np.zeros(1, int), np.zeros(1, int), 1, 2, 2), np.random.default_rng(0)
    sweeper = ThreadedSweeper(None, corpus, 1)
    sweeper.set_priors([np.ones((1, 2)), np.array([[3e-7, 1e-7]])])
    sweeper.set_labels([np.zeros(1, int)])
    moved = sum(sweeper.sweep(rng, 0, None) for _ in range(1000))
    # The empty topic has this word alone with probability 3/4, and then an even chance.
    assert stats.binomtest(moved, 1000, 3 / 8).pvalue > 1e-3


def test_the_draws_do_not_depend_on_the_number_of_threads():
    def labels(threads):
        rng = np.random.default_rng(0)
        corpus = TopicModel(*simulated_tokens(rng, 20_000, 300, 700), 300, 19, 700)
        sweeper = ThreadedSweeper(None, corpus, threads)
        sweeper.set_priors([np.full((1, 1), 0.1), np.full((1, 1), 0.05)])
        sweeper.set_labels([rng.integers(19, size=20_000)])
        return [sweeper.sweep(rng, 0, None) for _ in range(10)], sweeper._state.labels

    running = threading.active_count()
    for threads in (2, 3, 10**9):
        np.testing.assert_equal(labels(threads), labels(1))
    assert threading.active_count() == running


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_one_seed_gives_the_same_draws_in_any_process(method):
    doc, word = simulated_tokens(np.random.default_rng(0), 2000, 100, 300)
    with pm.Model():
        z = pdm.DirichletCategorical("z", 0.3, doc, k=4)
        pdm.DirichletCategorical("w", 0.1, z, k=300, observed=word)
        options = {"draws": 5, "tune": 5, "chains": 2, "random_seed": 1, "progressbar": False}
        options |= {"compute_convergence_checks": False, "compile_kwargs": PYTHON}
        here = pdm.sample(cores=1, collapsed_gibbs={"threads": 3}, **options)
        there = pdm.sample(cores=2, mp_ctx=method, collapsed_gibbs={"threads": 2}, **options)
    np.testing.assert_array_equal(here.posterior["z"], there.posterior["z"])


def joint_statistics(alpha_log__, beta_log__, z, w):
    same_topic, same_word = (np.equal.outer(x, x) for x in (z, w))
    parameters, repeats = np.hstack([alpha_log__, beta_log__]), np.mean(same_topic & same_word)
    ties = [
        (alpha_log__[1] - alpha_log__[0]) * (z.mean() - 0.5),
        beta_log__ * (repeats / same_topic.mean() - 0.75),
    ]
    return np.hstack([parameters, parameters**2, z.mean(), same_topic.mean(), repeats, ties])


def test_it_passes_geweke_beside_nuts_on_alpha_and_beta():
    with pm.Model() as model:
        alpha, beta = pm.LogNormal("alpha", [-0.5, 0.5], 0.7), pm.LogNormal("beta", -0.5, 1.0)
        z = pdm.DirichletCategorical("z", alpha, networks.DOC)
        pdm.DirichletCategorical("w", beta, z, k=3, observed=pm.Data("w_data", networks.WORD))
    options = {"nuts": {"step_scale": 0.7, "max_treedepth": 3}, "collapsed_gibbs": {"threads": 2}}
    step = assigned_step(model, **options)
    assert_geweke(model, step, joint_statistics, draws=1000)
    assert type(step.methods[1]._move._sweeper) is ThreadedSweeper


def test_it_follows_a_change_of_beta():
    corpus, rng = (
        TopicModel(np.zeros(0, int), np.zeros(0, int), 1, 2, 500),
        np.random.default_rng(0),
    )
    sweeper = ThreadedSweeper(None, corpus, 2)
    for beta in (1e4, 1e6):
        sweeper.set_priors([np.ones((1, 2)), np.full((1, 1), beta)])
        sweeper.sweep(rng, 0, None)
        np.testing.assert_allclose(sweeper._phi.gammas[:, :2], beta, rtol=0.06)


@pytest.mark.parametrize("network", [networks.naive_bayes, networks.potential_on_the_sum])
def test_other_models_are_refused(network):
    with pytest.raises(ValueError, match="Only LDA can share a sweep"):
        pdm.sample(networks.build(network)[0], collapsed_gibbs={"threads": 2})


@pytest.mark.parametrize("threads", [0, -1, 1.5, True, "all"])
def test_threads_must_be_a_count(threads):
    with pytest.raises(ValueError, match="`threads` must be a whole number"):
        pdm.CollapsedGibbs(model=networks.build(networks.lda)[0], threads=threads)
