import logging
from itertools import product

import numpy as np
import pandas as pd
import pymc as pm
import pytest
import xarray as xr
from arviz_stats import rhat
from scipy import sparse, stats
from sklearn.feature_extraction.text import CountVectorizer

import pymc_dirmult as pdm
from pymc_dirmult.data.documents import as_documents
from pymc_dirmult.inference import gibbs
from tests.exactness import urn_logp
from tests.fitting import PYTHON

QUIET = {"cores": 1, "progressbar": False, "random_seed": 1}
WORDS = [f"w{i:02}" for i in range(50)]
# Five topics of ten words each, the first of which is the commonest.
PHI = np.kron(np.eye(5), 1 / np.arange(1, 11)) + 1e-3
PHI /= PHI.sum(axis=1, keepdims=True)


def simulate(n_docs, seed):
    rng = np.random.default_rng(seed)
    theta = rng.dirichlet(np.full(5, 0.2), n_docs)
    return pd.DataFrame(rng.multinomial(40, theta @ PHI), columns=WORDS), theta


@pytest.fixture(scope="module")
def fit():
    counts, theta = simulate(150, 0)
    counts.iloc[3] = 0
    model = pdm.lda(counts, 5)
    result = pdm.sample(model, draws=200, tune=200, **QUIET)
    topics = [WORDS.index(w) // 10 for w in pdm.top_words(result, model, 1)["word"]]
    return result, model, counts, theta[:, topics], topics


def test_the_logp_is_that_of_two_urns():
    model = pdm.lda([["b", "a", "b"], [], ["c"]], 2, alpha=[0.3, 0.9], beta=0.2)
    z = np.array([0, 1, 1, 0], "int8")
    exact = urn_logp([0.3, 0.9], z, [0, 0, 0, 2]) + urn_logp([0.2] * 3, [0, 1, 1, 2], z)
    assert model.compile_logp(**PYTHON)({"z": z}) == pytest.approx(exact)


def test_every_form_of_a_corpus_gives_the_same_counts():
    texts = ["oil gas oil", "", "cat dog total", "dog"]
    vectoriser = CountVectorizer()
    matrix, tokens = vectoriser.fit_transform(texts), [text.split() for text in texts]
    frame = pd.DataFrame(matrix.toarray(), columns=vectoriser.get_feature_names_out())
    for form in [
        as_documents(matrix, vectoriser.get_feature_names_out()),
        as_documents(matrix, vectoriser.vocabulary_),
        as_documents(tokens),
        as_documents(pd.Series(tokens)),
        as_documents(frame),
    ]:
        assert form.categories.tolist() == frame.columns.tolist()
        np.testing.assert_array_equal(form.matrix.toarray(), frame)
    assert as_documents({"x": ["a"], "y": ["b"]}).groups.tolist() == ["x", "y"]
    assert as_documents(tokens, ["oil", "cat"]).matrix.toarray()[:3].tolist() == [
        [2, 0],
        [0, 0],
        [0, 1],
    ]


@pytest.mark.parametrize(
    ("counts", "options", "message"),
    [
        (["oil gas", "cat"], {}, "list of tokens, not one string"),
        ([["oil"], None], {}, "document 1 is not a list"),
        ([[], []], {}, "no tokens"),
        ([[0, 0], [0, 0]], {}, "All the counts are zero"),
        ([[1, 2]], {"k": 2.5}, "whole number"),
        ([[1, 2]], {"alpha": 0}, "positive number"),
        ([[1, 2]], {"alpha": [1, 2, 3]}, "one for each"),
        ([[1, 2]], {"vocabulary": {"a": 0, "b": 5}}, "its own column"),
        ([[0.3, 0.7]], {}, "proportions"),
    ],
)
def test_bad_input_is_named(counts, options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        pdm.lda(counts, **{"k": 2, **options})


def test_four_chains_agree_on_clear_topics(fit):
    result, model, _, theta, topics = fit
    assert sorted(topics) == [0, 1, 2, 3, 4]
    assert not result["sample_stats"]["mode"].any()
    assert rhat(result, var_names=["alpha"])["alpha"].max() < 1.05
    assert np.abs(pdm.membership(result, model) - theta).mean(axis=None) < 0.04


def test_chains_agree_on_twelve_clear_topics_which_they_miss_from_random_labels(monkeypatch):
    rng = np.random.default_rng(12)
    phi, alpha = rng.dirichlet(np.full(500, 0.05), 12), rng.uniform(0.06, 0.34, 12)
    model = pdm.lda(rng.multinomial(25, rng.dirichlet(alpha, 1500) @ phi), 12, alpha=0.2, beta=0.05)
    options = {"tune": 100, "draws": 20, "compute_convergence_checks": False, **QUIET}
    assert not pdm.sample(model, **options)["sample_stats"]["mode"].any()
    monkeypatch.setattr(gibbs, "SHORTEST_WARM_UP", np.inf)
    assert pdm.sample(model, **options)["sample_stats"]["mode"].any()


def test_top_words_match_recovered_draws_and_cover_the_truth(fit):
    result, model, *_, topics = fit
    table = pdm.top_words(result, model, 5, ci_prob=0.9)
    phi = pdm.recover(result, model, var_names="phi", random_seed=0)["posterior"]["phi"]
    at = {"component": table.index.get_level_values(0), "category": table["word"].to_numpy()}
    draws = phi.sel({dim: xr.DataArray(np.asarray(labels)) for dim, labels in at.items()})
    for column, prob in [("lower", 0.05), ("upper", 0.95)]:
        gaps = table[column] - draws.quantile(prob, ["chain", "draw"]).to_numpy()
        assert np.all(np.abs(gaps) < 0.5 * table["sd"])
    true = PHI[np.repeat(topics, 5), [WORDS.index(w) for w in table["word"]]]
    assert np.sum((table["lower"] < true) & (true < table["upper"])) >= stats.binom.ppf(
        1e-3, 25, 0.9
    )


def test_pointwise_scores_are_refused_in_favour_of_perplexity(fit):
    approximate = pdm.fit_variational(fit[1], max_iter=2, random_seed=0, progressbar=False)
    for result, read, alpha in product(
        [fit[0], approximate], [pdm.log_likelihood, pdm.loo], [None, "alpha"]
    ):
        with pytest.raises(ValueError, match=r"latent labels.*perplexity"):
            read(result, alpha=alpha)


def test_an_empty_document_keeps_its_row_and_gets_the_prior_mean(fit):
    result, model, counts, *_ = fit
    alpha = result["posterior"]["alpha"]
    prior = (alpha / alpha.sum("component")).mean(["chain", "draw"])
    for table in (pdm.membership(result, model), pdm.membership(result, model, counts[:5])):
        np.testing.assert_allclose(table.loc[3], prior, atol=0.005)


def test_new_documents_are_matched_by_word(fit, caplog):
    result, model, *_, topics = fit
    new, theta = simulate(40, 1)
    shares = pdm.membership(result, model, new)
    assert np.abs(shares - theta[:, topics]).mean(axis=None) < 0.04
    pd.testing.assert_frame_equal(shares, pdm.membership(result, model, new[WORDS[::-1]]))
    with caplog.at_level(logging.WARNING):
        tokens = pdm.membership(result, model, [["w00", "w01", "zebra", "w00"]])
    assert "1 of 4 tokens" in caplog.text
    assert tokens.loc[0].idxmax() == topics.index(0)
    drawn = pdm.predict(result, model, counts=new, draws=50, random_seed=0)["predictions"]["theta"]
    errors = np.abs(drawn.mean(["chain", "draw"]) - shares.to_numpy())
    assert np.all(errors < 5 * drawn.std(["chain", "draw"]) / np.sqrt(200) + 0.01)


def test_five_documents_and_ten_copies_of_them_have_equal_perplexity(fit):
    result, model, *_ = fit
    five = sparse.csr_array(simulate(5, 2)[0])
    once = pdm.perplexity(result, model, five)
    assert 5 < once < 30
    assert pdm.perplexity(result, model, sparse.vstack([five] * 10)) == pytest.approx(once)


def test_coherence_follows_its_definition(fit):
    result, model, counts, *_ = fit
    scores = pdm.coherence(result, model, n=2)
    for topic, (first, second) in pdm.top_words(result, model, 2)["word"].unstack().iterrows():
        a, b = counts[first] > 0, counts[second] > 0
        npmi = np.log((a & b).mean() / (a.mean() * b.mean())) / -np.log((a & b).mean())
        umass = np.log(((a & b).sum() + 1) / a.sum())
        np.testing.assert_allclose(scores.loc[topic], [npmi, umass])


def test_a_textbook_model_is_read_like_the_builders():
    doc, word = np.repeat(np.arange(6), 10), np.tile([0, 1], 30) + np.repeat([0, 2] * 3, 10)
    with pm.Model(coords={"topic": ["p", "q"], "word": list("abcd")}) as model:
        theta = pm.Dirichlet("theta", np.full(2, 0.1), shape=(6, 2))
        phi = pm.Dirichlet("phi", np.full(4, 0.1), dims=("topic", "word"))
        pm.Categorical("w", phi[pm.Categorical("z", theta[doc])], observed=word)
    result = pdm.sample(model, draws=50, tune=100, **QUIET)
    found = pdm.top_words(result, model, 2)["word"].unstack()
    assert sorted("".join(sorted(row)) for row in found.to_numpy()) == ["ab", "cd"]
    assert result["posterior"]["phi"].mean("draw").std("chain").max() < 0.05


def test_the_held_out_score_is_best_at_the_five_true_topics():
    table = pdm.compare_k(
        pdm.lda,
        simulate(100, 3)[0],
        [2, 5, 10, 20],
        held_out=0.1,
        chains=1,
        draws=50,
        tune=150,
        **QUIET,
    )
    assert table["chosen"].idxmax() == 5
    assert table["perplexity"][2] > 1.2 * table["perplexity"][5]
    assert pdm.plot_compare_k(table).viz["figure"].item().axes[0].get_xticks().tolist() == [
        2,
        5,
        10,
        20,
    ]


def test_plots_show_the_tables(fit):
    result, model, *_ = fit
    words = pdm.plot_top_words(result, model, 3, components=[4, 0]).viz["figure"].item()
    shown = [text.get_text() for text in words.axes[0].texts]
    assert shown == pdm.top_words(result, model, 3).loc[4, "word"].tolist()
    bars = pdm.plot_membership(result, model, sort=False)
    np.testing.assert_allclose(bars.data["membership"], pdm.membership(result, model))
