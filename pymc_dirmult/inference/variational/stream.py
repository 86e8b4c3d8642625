"""The documents from which minibatches are drawn."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd
from scipy import sparse

from pymc_dirmult.data.cells import from_cells
from pymc_dirmult.data.chunks import each_chunk
from pymc_dirmult.data.counts import trusted_counts
from pymc_dirmult.data.documents import as_documents, within_vocabulary
from pymc_dirmult.inference.variational.approximation import Corpus


@dataclass(frozen=True)
class Stream:
    """Documents that can be read again and again, one chunk at a time."""

    read: Callable[[int], sparse.csr_array]
    n_chunks: int
    n_docs: int
    n_tokens: int

    @classmethod
    def in_memory(cls, corpus: Corpus) -> Self:
        """Return a model's own documents as one chunk."""
        starts, words, counts = corpus.cells
        matrix = sparse.csr_array((counts, words, starts), (corpus.n_docs, corpus.n_words))
        return cls(lambda _: matrix, 1, corpus.n_docs, corpus.places.size)

    @classmethod
    def of(cls, documents: Any, words: pd.Index) -> Self:
        """Match a corpus to a model's words. One that is on Dask stays there."""
        counts = as_documents(documents)
        if counts.has_word_ids:
            counts = within_vocabulary(counts, words)
        categories = counts.categories if counts.labelled else None
        totals = sparse.csr_array(counts.reduction.category_totals[None].astype(np.int64))
        # One row of totals is enough to check the columns, and to say once what is left out.
        known = within_vocabulary(trusted_counts(totals, pd.RangeIndex(1), categories), words)
        if not (n_tokens := int(known.matrix.sum())):
            raise ValueError(
                "`counts` has none of the model's words. Prepare both in the same way."
            )
        places = np.arange(len(words)) if categories is None else words.get_indexer(categories)
        (kept,) = np.nonzero(places >= 0)
        choose = from_cells(np.ones_like(kept), kept, places[kept], (places.size, len(words)))
        parts = [] if counts.lazy is None else [part for _, part in each_chunk(counts.lazy)]

        def read(i: int) -> sparse.csr_array:
            chunk = parts[i].compute() if parts else counts.matrix
            return (sparse.csr_array(chunk) @ choose).sorted_indices()

        return cls(read, len(parts) or 1, counts.shape[0], n_tokens)

    def chunks(self, rng: np.random.Generator) -> Iterator[sparse.csr_array]:
        """Yield the chunks in random order."""
        return map(self.read, rng.permutation(self.n_chunks).tolist())
