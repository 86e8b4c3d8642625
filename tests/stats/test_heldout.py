import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from scipy import sparse

from pymc_dirmult.kernels.fold_in import fold_in, random_half
from pymc_dirmult.stats.heldout import completion_perplexity, csr_fields, topic_shares
from tests.exactness import enumerate_posterior, urn_logp

PHI = np.array([[0.6, 0.3, 0.05, 0.05], [0.1, 0.1, 0.5, 0.3], [0.25, 0.25, 0.25, 0.25]])
ALPHA = np.array([0.3, 0.8, 0.2])


def simulate(n_docs, length, seed=0):
    rng = np.random.default_rng(seed)
    return sparse.csr_array(rng.multinomial(length, rng.dirichlet(ALPHA, n_docs) @ PHI))


@pytest.mark.parametrize("sweeps", [0, 500])
@pytest.mark.parametrize(("k", "words"), [(3, [0, 0, 1, 2, 2, 2]), (11, [0, 2, 2])])
def test_folding_in_matches_the_enumerated_posterior(k, words, sweeps):
    phi, alpha = np.resize(PHI, (k, 4)), np.resize(ALPHA, k) * np.linspace(1, 2, k)
    states, probabilities = enumerate_posterior(
        lambda z: urn_logp(alpha, z) + np.log(phi[z, words]).sum(), {"z": ((len(words),), k)}
    )
    exact = probabilities @ (states[..., None] == np.arange(k)).sum(axis=1)
    fields = csr_fields(sparse.csr_array([np.bincount(words, minlength=4)]))
    seeds = range(100 if sweeps else 2000)
    means = np.array([fold_in(*fields, phi.T, alpha, 20, sweeps, seed)[0] for seed in seeds])
    assert np.all(np.abs(means.mean(axis=0) - exact) < 4 * means.std(axis=0) / len(seeds) ** 0.5)


def test_a_document_is_folded_in_as_if_it_were_alone():
    counts = simulate(40, np.arange(40) * 7 % 23)
    alone = [topic_shares(PHI, ALPHA, counts[[row]])[0] for row in range(40)]
    np.testing.assert_allclose(topic_shares(PHI, ALPHA, counts), alone, rtol=1e-14)


@given(arrays(np.int64, (3, 4), elements=st.integers(0, 9)), st.integers(0, 2**40))
def test_a_half_is_half_of_each_document(table, seed):
    counts = sparse.csr_array(table)
    half = counts.copy()
    half.data = random_half(*csr_fields(counts), seed)
    assert np.all((half.data >= 0) & (half.data <= counts.data))
    assert half.sum(axis=1).tolist() == (table.sum(axis=1) // 2).tolist()


def test_a_half_is_a_hypergeometric_draw():
    fields = csr_fields(sparse.csr_array([[4, 6]]))
    first = np.array([random_half(*fields, seed)[0] for seed in range(4000)])
    exact = np.array([6, 60, 120, 60, 6]) / 252
    assert np.all(np.abs(np.bincount(first) / 4000 - exact) < 4 * np.sqrt(exact / 4000))


def test_perplexity_ignores_the_order_and_the_repetition_of_documents():
    five = simulate(5, 40)
    once = completion_perplexity(PHI, ALPHA, five)
    assert completion_perplexity(PHI, ALPHA, sparse.vstack([five] * 10)) == pytest.approx(once)
    assert completion_perplexity(PHI, ALPHA, five[::-1]) == pytest.approx(once)


def test_perplexity_is_the_vocabulary_for_uniform_topics_and_least_for_the_true_ones():
    counts = simulate(300, 60)
    assert completion_perplexity(np.full((3, 4), 0.25), 0.1, counts) == pytest.approx(4)
    true = completion_perplexity(PHI, ALPHA, counts)
    assert true < completion_perplexity(PHI[:, [2, 1, 0, 3]], ALPHA, counts)
    assert true < completion_perplexity(PHI, 100 * ALPHA, counts)


def test_an_empty_document_gets_the_prior_mean_and_no_score():
    counts = sparse.csr_array([[9, 0, 0, 0], [0, 0, 0, 0], [0, 0, 9, 0]])
    shares = topic_shares(PHI, ALPHA, counts)
    np.testing.assert_allclose(shares[1], ALPHA / ALPHA.sum())
    assert shares[[0, 2]].argmax(axis=1).tolist() == [0, 1]
    with pytest.raises(ValueError, match="no counts to score"):
        completion_perplexity(PHI, ALPHA, counts[[1]])
