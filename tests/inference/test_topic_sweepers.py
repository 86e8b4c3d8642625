from functools import partial

import numpy as np
import pymc as pm
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pymc_dirmult.distributions.categorical import DirichletCategorical
from pymc_dirmult.inference import topic_sweepers
from pymc_dirmult.inference.gibbs import CollapsedGibbs
from pymc_dirmult.inference.sweepers import GeneralSweeper, choose_sweeper
from pymc_dirmult.inference.topic_imputer import ImputingSweeper
from pymc_dirmult.inference.topic_sweepers import DenseSweeper, SparseSweeper, ThreadedSweeper
from pymc_dirmult.kernels import topic_batch
from pymc_dirmult.rewrite.plan import make_plan
from pymc_dirmult.rewrite.topics import TopicModel, as_topic_model
from tests import networks
from tests.exactness import assert_matches_enumeration, urn_logp

KINDS = [DenseSweeper, SparseSweeper]
ALL_KINDS = [*KINDS, partial(ThreadedSweeper, threads=2)]


def lda_in_batches():
    """Its first three tokens, and its last three, share neither a document nor a word."""
    doc, word = np.array([0, 1, 2, 2, 3, 4]), np.array([0, 1, 2, 0, 1, 2])
    alpha, beta = networks.A3, networks.BETA / 3
    z = DirichletCategorical("z", alpha, doc)
    DirichletCategorical("w", beta, z, observed=word)
    return lambda z: urn_logp(alpha, z, doc) + urn_logp(beta, word, z), {"z": (6, 3)}


def lda_with_an_impossible_topic():
    return networks.lda(alpha=np.array([0.6, 1.5, 0.0]))


def plan_of(doc, word, alpha, beta):
    with pm.Model() as model:
        z = DirichletCategorical("z", alpha, doc)
        DirichletCategorical("w", beta, z, observed=word)
    return make_plan(model)


def simulated_tokens(rng, n_tokens, n_docs, n_words):
    """Return tokens in no order, with a few common words and many rare ones."""
    return rng.integers(n_docs, size=n_tokens), (n_words * rng.random(n_tokens) ** 3).astype(int)


def started(kind, corpus, alpha, beta, labels, plan=None):
    sweeper = kind(plan, corpus)
    sweeper.set_priors([alpha[None], beta[None]])
    sweeper.set_labels([labels])
    return sweeper


def labels_of(sweeper):
    """Return the labels in the corpus's order, without asking a plan for their type."""
    return sweeper._state.labels[sweeper._order.argsort()].astype(int)


def replay(sweeper, corpus, alpha, beta, rng):
    """Run one sweep, and return its events, and their probabilities by the textbook formula."""
    before = labels_of(sweeper)
    moved = sweeper.sweep(rng, 0, None)
    after = labels_of(sweeper)
    assert moved == np.count_nonzero(before != after)
    topics = np.arange(corpus.n_topics)
    by_doc, by_word = (
        np.zeros((corpus.n_docs, topics.size)),
        np.zeros((corpus.n_words, topics.size)),
    )
    np.add.at(by_doc, (corpus.doc, before), 1)
    np.add.at(by_word, (corpus.word, before), 1)
    totals, rows = by_doc.sum(axis=0), []
    for i in sweeper._order:
        d, v, change = corpus.doc[i], corpus.word[i], np.eye(topics.size)[[before[i], after[i]]]
        counts = np.array([by_doc[d], by_word[v], totals]) - change[0]
        by_doc[d], by_word[v], totals = counts + change[1]
        rows.append([*counts, *change, (counts[0] + alpha) * (counts[1] + beta[v])])
    in_doc, of_word, totals, old, new, weights = np.moveaxis(rows, 1, 0)
    weights /= totals + beta.sum()
    weights /= weights.sum(axis=1, keepdims=True)
    small = totals <= np.median(totals, axis=1, keepdims=True)
    kinds = np.array([old > 0, in_doc == 0, of_word == 0, of_word > 1, totals == 0, small])
    return [np.hstack([x, (kinds * x).sum(axis=2).T]) for x in (new, weights)]


def assert_draws_follow_the_conditional(kind, n_topics, scale):
    """Check each draw of some sweeps, on a corpus with full batches and long lists."""
    rng = np.random.default_rng(n_topics)
    corpus = TopicModel(*simulated_tokens(rng, 300, 40, 90), 40, n_topics, 90)
    sweeper, sweeps = kind(None, corpus), []
    for sweep in range(80):
        alpha, beta = scale * rng.lognormal(size=n_topics), scale * rng.lognormal(-3, size=90)
        sweeper.set_priors([alpha[None], beta[None]])
        if sweep % 10 == 0:
            sweeper.set_labels([rng.integers(n_topics, size=300)])
        sweeps.append(replay(sweeper, corpus, alpha, beta, rng))
    happened, chance = np.concatenate(sweeps, axis=1)
    # Each sum is a martingale, so its variance is known. The 1 allows for rare events.
    errors = (happened - chance).sum(axis=0) / np.sqrt((chance * (1 - chance)).sum(axis=0) + 1)
    assert np.abs(errors).max() < 4.5, f"{np.abs(errors).max():.1f} standard errors"


@pytest.mark.parametrize("most_dense", [3, 2], ids=["dense", "sparse"])
@pytest.mark.parametrize(
    "network",
    [networks.lda, networks.lda_with_symmetric_words, lda_in_batches, lda_with_an_impossible_topic],
)
def test_the_step_matches_enumeration(network, most_dense, monkeypatch):
    monkeypatch.setattr(topic_sweepers, "MOST_DENSE_TOPICS", most_dense)
    model, logp, latents = networks.build(network)
    step = CollapsedGibbs(model=model)
    assert type(choose_sweeper(step.plan)) is KINDS[3 - most_dense]
    assert_matches_enumeration(step, model.initial_point(0), logp, latents, draws=8000)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(("n_topics", "scale"), [(5, 1.0), (16, 30.0), (43, 0.3), (70, 1e-30)])
def test_each_draw_follows_the_conditional(kind, n_topics, scale):
    assert_draws_follow_the_conditional(kind, n_topics, scale)


@pytest.mark.parametrize("n_topics", [3, 50, 112])
@pytest.mark.parametrize(("alpha", "beta"), [(0.1, 0.01), (1e-44, 1e-3), (1, 1e-42), (1e30, 1e37)])
def test_single_precision_never_changes_a_draw(n_topics, alpha, beta, monkeypatch):
    def labels():
        rng = np.random.default_rng(0)
        corpus = TopicModel(*simulated_tokens(rng, 3000, 400, 900), 400, n_topics, 900)
        priors = alpha * rng.lognormal(size=n_topics), beta * rng.lognormal(size=900)
        for kind in (DenseSweeper, ALL_KINDS[-1]):
            sweeper = started(kind, corpus, *priors, rng.integers(n_topics - 1, size=3000))
            for _ in range(20):
                sweeper.sweep(rng, 0, None)
            yield sweeper._state.labels

    def never_sure(*args):
        return topic_batch.make_room(*args)._replace(underflow=np.float32("inf"))

    fast = list(labels())
    monkeypatch.setattr(topic_sweepers, "make_room", never_sure)
    np.testing.assert_array_equal(fast, list(labels()))


def test_the_replay_catches_stale_counts(monkeypatch):
    def ignoring_repeats(docs, *_):
        order = np.arange(docs.size)
        return order, np.append(order[:: topic_batch.BATCH], docs.size)

    monkeypatch.setattr(topic_sweepers, "deal", ignoring_repeats)
    with pytest.raises(AssertionError, match="standard errors"):
        assert_draws_follow_the_conditional(DenseSweeper, 43, 0.3)


@given(n_tokens=st.integers(0, 400), n_docs=st.integers(1, 80), n_words=st.integers(1, 80))
def test_a_batch_repeats_no_document_or_word(n_tokens, n_docs, n_words):
    doc, word = simulated_tokens(np.random.default_rng(n_tokens), n_tokens, n_docs, n_words)
    order, starts = topic_batch.deal(np.sort(doc), word, n_words)
    assert sorted(order) == list(range(n_tokens))
    assert starts[-1] == n_tokens
    for batch in np.split(order, starts)[1:-1]:
        assert 0 < len({*np.sort(doc)[batch]}) == len({*word[batch]}) == batch.size
        assert batch.size <= topic_batch.BATCH


@pytest.mark.parametrize("kind", ALL_KINDS)
@pytest.mark.parametrize("spread", [0.0, 1.0], ids=["symmetric", "asymmetric"])
def test_histograms_equal_those_of_a_recount(kind, spread):
    rng = np.random.default_rng(1)
    alpha, beta = rng.lognormal(0, spread, 19), rng.lognormal(-2, spread, 60)
    plan = plan_of(*simulated_tokens(rng, 900, 30, 50), alpha, beta)
    sweeper = started(kind, as_topic_model(plan), alpha, beta, rng.integers(19, size=900), plan)
    for _ in range(5):
        sweeper.sweep(rng, 0, None)
    general = GeneralSweeper(plan)
    general.set_labels(sweeper.labels())
    assert sweeper.labels()[0].dtype == plan.latents[0].var.dtype
    for table in range(2):
        np.testing.assert_equal(tuple(sweeper.histogram(table)), tuple(general.histogram(table)))


@settings(max_examples=90)
@given(
    kind=st.sampled_from(ALL_KINDS),
    n_tokens=st.integers(0, 150),
    shape=st.tuples(st.integers(1, 20), st.integers(1, 33), st.integers(1, 20)),
    scales=st.tuples(*[st.sampled_from([1e-320, 1e-160, 1e-9, 1.0, 1e12, 1e200])] * 2),
)
def test_counts_follow_the_labels_at_any_size_and_prior(kind, n_tokens, shape, scales):
    (n_docs, n_topics, n_words), rng = shape, np.random.default_rng(n_tokens)
    corpus = TopicModel(*simulated_tokens(rng, n_tokens, n_docs, n_words), *shape)
    priors = np.full(n_topics, scales[0]), np.full(n_words, scales[1])
    sweeper = started(kind, corpus, *priors, rng.integers(n_topics, size=n_tokens))
    for _ in range(4):
        sweeper.sweep(rng, 0, None)
    by_doc, by_word = np.zeros((n_docs, n_topics)), np.zeros((n_topics, n_words))
    np.add.at(by_doc, (corpus.doc, labels_of(sweeper)), 1)
    np.add.at(by_word, (labels_of(sweeper), corpus.word), 1)
    topics, words, counts = sweeper._word_cells()
    by_word[topics, words] -= counts
    assert not by_word.any()
    np.testing.assert_array_equal(sweeper._state.doc_topic[:, :n_topics], by_doc)
    np.testing.assert_array_equal(sweeper._state.totals[:n_topics], by_doc.sum(axis=0))


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("n_tokens", [2**15 - 1, 2**15, 70_000])
def test_counts_pass_sixteen_bits(kind, n_tokens):
    zeros = np.zeros(n_tokens, int)
    sweeper = started(kind, TopicModel(zeros, zeros, 1, 2, 1), np.full(2, 1e-12), np.ones(1), zeros)
    assert sweeper.sweep(np.random.default_rng(0), 0, None) == 0
    np.testing.assert_array_equal(sweeper._word_cells(), [[0], [0], [n_tokens]])


@pytest.mark.parametrize("kind", ALL_KINDS)
def test_the_generator_decides_the_draws(kind):
    corpus = TopicModel(*simulated_tokens(np.random.default_rng(0), 200, 9, 30), 9, 6, 30)

    def labels(seed):
        sweeper = started(kind, corpus, np.ones(6), np.ones(30), np.zeros(200, int))
        sweeper.sweep(np.random.default_rng(seed), 0, None)
        return sweeper._state.labels.tolist()

    assert labels(1) == labels(1) != labels(2)


@pytest.mark.filterwarnings("ignore::pymc.exceptions.ImputationWarning")
@pytest.mark.parametrize("n_topics", [7, 130])
def test_missing_words_keep_the_tuned_sweep(n_topics):
    rng = np.random.default_rng(0)
    doc, word = simulated_tokens(rng, 900, 30, 50)
    word = np.ma.masked_array(word, (rng.random(900) < 0.2) | (doc == 3))
    priors = [rng.lognormal(size=(1, n_topics)), np.full((1, 1), 0.3)]
    plan = plan_of(doc, word, priors[0][0], np.full(50, 0.3))
    sweeper, general = choose_sweeper(plan), GeneralSweeper(plan)
    assert type(sweeper) is ImputingSweeper
    labels = [rng.integers(latent.n_values, size=latent.size) for latent in plan.latents]
    sweeper.set_priors(priors)
    sweeper.set_labels(labels)
    np.testing.assert_equal(sweeper.labels(), labels)
    moved = sweeper.sweep(rng, 0, None) + sweeper.sweep(rng, 1, None)
    assert moved == np.count_nonzero(np.hstack(labels) != np.hstack(sweeper.labels()))
    general.set_labels(sweeper.labels())
    for table in range(2):
        np.testing.assert_equal(tuple(sweeper.histogram(table)), tuple(general.histogram(table)))


def test_other_plans_get_the_general_sweeper(monkeypatch):
    for network in [networks.lda_with_a_prior_for_each_row, networks.naive_bayes]:
        assert type(choose_sweeper(make_plan(networks.build(network)[0]))) is GeneralSweeper
    monkeypatch.setattr(topic_sweepers, "MAX_TOKENS", 4)
    assert type(choose_sweeper(make_plan(networks.build(networks.lda)[0]))) is GeneralSweeper


def test_a_table_past_the_memory_limit_is_refused(monkeypatch):
    plan = plan_of(np.array([0, 10**5]), np.array([0, 1]), np.ones(3), np.ones(2))
    monkeypatch.setenv("PYMC_DIRMULT_MAX_GB", "0.001")
    with pytest.raises(MemoryError, match="Number the documents without gaps"):
        choose_sweeper(plan)
