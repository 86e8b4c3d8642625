"""Corpora of (id, count) pairs."""

import numpy as np
import pandas as pd
import polars as pl
import pytest

import pymc_dirmult as pdm
from pymc_dirmult.data.documents import as_documents, within_vocabulary

WORDS = ["cat", "dog", "gas", "oil", "tax"]
CORPUS = [[], [(0, 2), (1, 1), (3, 4)], [(1, 1), (2, 3), (2, 2)]]
EXPECTED = [[0, 0, 0, 0, 0], [2, 1, 0, 4, 0], [0, 1, 5, 0, 0]]


class StreamedCorpus:
    def __iter__(self):
        yield from CORPUS


@pytest.mark.parametrize(
    "vocabulary", [WORDS, dict(enumerate(WORDS)), {word: WORDS.index(word) for word in WORDS}]
)
@pytest.mark.parametrize(
    "corpus",
    [
        CORPUS,
        StreamedCorpus(),
        pd.Series(CORPUS),
        pl.Series([[list(pair) for pair in row] for row in CORPUS]),
        [np.array(row, float) for row in CORPUS],
        [[(WORDS[word_id], count) for word_id, count in row] for row in CORPUS],
    ],
)
def test_pairs_give_document_term_matrix(corpus, vocabulary):
    counts = as_documents(corpus, vocabulary)
    assert counts.matrix.toarray().tolist() == EXPECTED
    assert counts.categories.tolist() == WORDS


def test_lda_accepts_pairs_without_vocabulary():
    model = pdm.lda(iter(CORPUS), k=2)
    assert np.bincount(model.rvs_to_values[model["w"]].eval()).tolist() == [2, 2, 5, 4]


def test_rows_of_two_counts_are_not_pairs():
    assert as_documents([(3, 1), (0, 2)]).matrix.toarray().tolist() == [[3, 1], [0, 2]]


def test_new_pairs_are_matched_by_id(caplog):
    for document in ([(1, 3)], [(1, 3), (7, 2)]):
        counts = within_vocabulary(as_documents([document]), pd.Index(WORDS))
        assert counts.matrix.toarray().tolist() == [[0, 3, 0, 0, 0]]
    assert "2 of 5 tokens are left out" in caplog.text


@pytest.mark.parametrize(
    ("corpus", "message"),
    [
        ([[(0, 1)], [(1, 0.7)]], "count of a pair in document 1 is 0.7"),
        ([[(-1, 1)]], "id of a pair in document 0 is -1"),
        ([[(5, 1)]], "word id 5, but vocabulary has 5 words"),
        ([[(0, 1)], [3]], "document 1 is not a list of .id, count. pairs"),
    ],
)
def test_invalid_pairs_are_refused(corpus, message):
    with pytest.raises((TypeError, ValueError), match=message):
        as_documents(corpus, WORDS)


def test_minibatch_corpus_of_pairs_may_omit_the_last_words():
    model = pdm.lda(pd.DataFrame([[3, 1, 0, 2], [0, 1, 4, 1]], columns=list("abcd")), k=2)
    options = {"max_iter": 3, "random_seed": 1, "progressbar": False}
    actual, expected = (
        pdm.fit_variational(model, "minibatch", counts=corpus, **options)["approximation"]
        for corpus in ([[(0, 2), (1, 1)], [(2, 5)]], [[2, 1, 0, 0], [0, 0, 5, 0]])
    )
    np.testing.assert_array_equal(actual["w_counts"], expected["w_counts"])
