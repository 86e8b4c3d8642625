import numpy as np
import pandas as pd
import pymc as pm
import pytest

import pymc_dirmult as pdm

COUNTS = pd.DataFrame([[6, 2, 1, 3], [1, 0, 5, 2]], ["novel", "report"], list("abcd"))
OPTIONS = {"chains": 2, "cores": 1, "draws": 8, "tune": 8, "random_seed": 1, "progressbar": False}
FITS = pytest.mark.parametrize(
    "fit",
    [
        lambda model: pdm.sample(model, compute_convergence_checks=False, **OPTIONS),
        lambda model: pdm.fit_variational(model, random_seed=1, progressbar=False),
    ],
    ids=["sample", "variational"],
)


def build_textbook_lda(document_count, topic_count, word_count):
    token_indices = np.arange(6)
    with pm.Model() as model:
        theta = pm.Dirichlet("theta", np.ones(topic_count), shape=(document_count, topic_count))
        phi = pm.Dirichlet("phi", np.ones(word_count), shape=(topic_count, word_count))
        z = pm.Categorical("z", theta[token_indices % document_count])
        pm.Categorical("w", phi[z], observed=token_indices % word_count)
    return model


@FITS
@pytest.mark.parametrize("counts", [COUNTS[:1], COUNTS.mul([1, 0], axis=0)], ids=["one", "empty"])
def test_membership_has_a_row_for_each_document(fit, counts):
    model = pdm.lda(counts, k=2)
    result = fit(model)
    membership = pdm.membership(result, model)
    assert membership.index.tolist() == counts.index.tolist()
    np.testing.assert_allclose(membership, pdm.posterior_mean(result, model)["theta"])
    assert list(pdm.predict(result, model, counts=COUNTS).predictions) == ["theta"]


@FITS
def test_one_topic_gives_the_smoothed_word_frequencies(fit):
    model = pdm.lda(COUNTS, k=1, alpha=1, beta=0.5)
    result = fit(model)
    expected = (COUNTS.sum() + 0.5) / (COUNTS.sum() + 0.5).sum()
    actual = pdm.top_words(result, model).set_index("word")["mean"]
    np.testing.assert_allclose(actual[expected.index], expected, rtol=1e-6)
    np.testing.assert_allclose(pdm.membership(result, model), np.ones((2, 1)))


@pytest.mark.parametrize("sizes", [(1, 2, 4), (2, 1, 4), (2, 2, 1), (1, 1, 1)])
def test_textbook_lda_keeps_dimensions_of_length_one(sizes):
    model = build_textbook_lda(*sizes)
    result = pdm.sample(model, compute_convergence_checks=False, **OPTIONS)
    assert pdm.membership(result, model).shape == sizes[:2]
    assert pdm.top_words(result, model)["word"].unstack().shape == sizes[1:]
    if sizes[2] == 1:
        with pytest.raises(ValueError, match="n=10 and 1 word"):
            pdm.coherence(result, model)


@pytest.mark.parametrize(("row_count", "k"), [(1, 2), (2, 1)])
def test_a_mixture_keeps_dimensions_of_length_one(row_count, k):
    model = pdm.mixture(COUNTS[:row_count], k)
    result = pdm.sample(model, compute_convergence_checks=False, **OPTIONS)
    assert pdm.membership(result, model).shape == (row_count, k)
