"""Documents, as a document-term matrix, lists of tokens or lists of (id, count) pairs."""

import logging
from collections.abc import Iterable, Mapping
from itertools import chain
from typing import Any, NoReturn

import numpy as np
import pandas as pd
from scipy import sparse

from pymc_dirmult.data.cells import as_numbers, as_whole_numbers, from_cells
from pymc_dirmult.data.counts import Counts, trusted_counts
from pymc_dirmult.data.labels import own_labels, show, show_some
from pymc_dirmult.data.limits import check_memory
from pymc_dirmult.data.wide import as_pandas, is_mapping

_log = logging.getLogger(__name__)
_SEQUENCE_TYPES = (list, tuple, np.ndarray)


def as_documents(documents: Any, vocabulary: Any = None) -> Counts:
    """Return counts with a row for each document and a column for each word.

    Parameters
    ----------
    documents : table or iterable of sequences
        Anything that `Counts` takes, or each document's tokens or (id, count) pairs.
    vocabulary : sequence of str or mapping, optional
        The word in each column, or a mapping between the two. Tokens outside it are left out.
    """
    words = _in_column_order(vocabulary)
    documents = _load_stream(as_pandas(documents))
    rows = _read_document_lists(documents)
    if rows is None:
        return Counts(documents, categories=words)
    counts = _count_pairs(rows) if _is_pair(_get_first_item(rows)) else _count_tokens(rows)
    if counts.has_word_ids and words is not None and counts.shape[1] > len(words):
        raise ValueError(
            f"The documents have the word id {counts.shape[1] - 1:,}, but vocabulary has "
            f"{len(words):,} words. Give the corpus's own vocabulary, with ids counting from 0."
        )
    return counts if words is None else within_vocabulary(counts, pd.Index(words))


def within_vocabulary(counts: Counts, words: pd.Index) -> Counts:
    """Match the columns to some words by label, and leave out the others."""
    if counts.has_word_ids:
        by_id = trusted_counts(counts.matrix, counts.groups, counts.categories)
        matrix = within_vocabulary(by_id, pd.RangeIndex(len(words))).matrix
        return trusted_counts(matrix, counts.groups).with_categories(words)
    if counts.labelled and not (known := words.unique().get_indexer(counts.categories) >= 0).all():
        sums = counts.matrix.sum(axis=0)
        if not known.any():
            raise ValueError(
                f"None of the documents' words ({show_some(counts.categories)}) is in the "
                f"vocabulary ({show_some(words)}). Prepare both in the same way."
            )
        _log.warning(
            "%s of %s tokens are left out, because they are not in the vocabulary: %s.",
            *(f"{n:,}" for n in (sums[~known].sum(), sums.sum())),
            show_some(counts.categories[~known]),
        )
        counts = trusted_counts(counts.matrix[:, known], counts.groups, counts.categories[known])
    return counts.with_categories(words)


def to_tokens(matrix: sparse.csr_array) -> tuple[np.ndarray, np.ndarray]:
    """Return the row and the column of each single observation, row by row."""
    n_tokens = matrix.sum()
    remedy = "Use fewer documents, or pdm.mixture, which needs only the counts"
    check_memory(32.0 * n_tokens, f"The indices of {n_tokens:,} tokens", remedy)
    cells = matrix.tocoo()
    return cells.row.repeat(cells.data), cells.col.repeat(cells.data)


def _in_column_order(vocabulary: Any) -> Any:
    if not isinstance(vocabulary, Mapping):
        return vocabulary
    word_ids = range(len(vocabulary))
    if set(vocabulary) == set(word_ids) != set(vocabulary.values()):
        return [vocabulary[word_id] for word_id in word_ids]
    if set(vocabulary.values()) != set(word_ids):
        raise ValueError(
            "A vocabulary that is a mapping must give each word its own column, counting from 0, "
            "as scikit-learn's `vocabulary_` and gensim's `Dictionary` do. Otherwise list the "
            "words in column order."
        )
    return sorted(vocabulary, key=vocabulary.__getitem__)


def _load_stream(documents: Any) -> Any:
    """Convert a generator or a streamed corpus to a list, and return anything else unchanged."""
    if isinstance(documents, np.ndarray) and documents.dtype == object and documents.ndim == 1:
        return documents.tolist()
    is_container = hasattr(documents, "shape") or isinstance(documents, str | Mapping)
    return list(documents) if isinstance(documents, Iterable) and not is_container else documents


def _read_document_lists(documents: Any) -> pd.Series | None:
    """Return the tokens or pairs of each document, or None if `documents` is a table."""
    if not (isinstance(documents, list | pd.Series) or is_mapping(documents)):
        return None
    rows = pd.Series(documents, dtype=object)
    if any(issubclass(kind, str) for kind in set(map(type, rows.to_numpy()))):
        raise TypeError(
            "Each document must be a list of tokens, not one string. Split the texts first, as in "
            "[text.split() for text in texts], or use scikit-learn's CountVectorizer."
        )
    first_item = _get_first_item(rows)
    if first_item is None:
        return rows if any(isinstance(row, _SEQUENCE_TYPES) for row in rows) else None
    return rows if isinstance(first_item, str) or _is_pair(first_item) else None


def _get_first_item(documents: pd.Series) -> Any:
    sequences = (row for row in documents if isinstance(row, _SEQUENCE_TYPES))
    return next(chain.from_iterable(sequences), None)


def _is_pair(item: Any) -> bool:
    return isinstance(item, _SEQUENCE_TYPES) and len(item) == 2


def _count_pairs(documents: pd.Series) -> Counts:
    """Tabulate (id, count) or (word, count) pairs."""
    for label, row in documents.items():
        if not (isinstance(row, _SEQUENCE_TYPES) and all(map(_is_pair, row))):
            raise TypeError(
                f"The document {show(label)} is not a list of (id, count) pairs, as the first is. "
                "Give an empty list for a document without tokens."
            )
    pairs = pd.DataFrame(map(tuple, chain.from_iterable(documents)), columns=["id", "count"])
    rows = np.arange(len(documents)).repeat(list(map(len, documents)))

    def read_field(field: str) -> np.ndarray:
        def describe_pair(index: int) -> str:
            return f"The {field} of a pair in document {show(documents.index[rows[index]])}"

        numbers = as_numbers(pairs[field], describe_pair, "Give (id, count) pairs.")
        return as_whole_numbers(numbers, describe_pair)

    if pd.api.types.infer_dtype(pairs["id"], skipna=False) == "string":
        columns, words = pd.factorize(pairs["id"], sort=True)
    else:
        columns, words = read_field("id"), None
    width = int(columns.max()) + 1
    check_memory(64.0 * width, f"A vocabulary of {width:,} ids", "Number the words from 0")
    matrix = from_cells(read_field("count"), rows, columns, (len(documents), width))
    counts = trusted_counts(matrix, own_labels(documents.index, "document"), words)
    counts.has_word_ids = words is None
    return counts


def _count_tokens(documents: pd.Series) -> Counts:
    lists = documents.to_numpy()
    listed = all(issubclass(kind, Iterable) for kind in set(map(type, lists)))
    tokens = np.fromiter(chain.from_iterable(lists if listed else []), object)
    if pd.api.types.infer_dtype(tokens, skipna=False) != "string":
        _refuse_tokens(documents)
    columns, words = pd.factorize(tokens, sort=True)
    rows = np.arange(len(documents)).repeat(list(map(len, lists)))
    matrix = from_cells(np.ones_like(rows), rows, columns, (len(documents), len(words)))
    return trusted_counts(matrix, own_labels(documents.index, "document"), pd.Index(words))


def _refuse_tokens(documents: pd.Series) -> NoReturn:
    for label, row in documents.items():
        if not isinstance(row, Iterable) or not all(isinstance(token, str) for token in row):
            raise TypeError(
                f"The document {show(label)} is not a list of strings, as the others are. Give "
                "an empty list for a document without tokens."
            )
    raise ValueError("The documents have no tokens. Check how they were split and filtered.")
