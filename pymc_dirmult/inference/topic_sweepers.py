"""Sweepers for plans that have the shape of LDA."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np

from pymc_dirmult.data.histogram import Histogram
from pymc_dirmult.data.limits import check_memory
from pymc_dirmult.kernels import topic_dense, topic_sparse, topic_threads
from pymc_dirmult.kernels.draws import dirichlet
from pymc_dirmult.kernels.gibbs import nonzero_cells
from pymc_dirmult.kernels.simd import SINGLES, aligned_zeros, padded
from pymc_dirmult.kernels.tally import bucket_starts, symmetric_histogram
from pymc_dirmult.kernels.topic_batch import BATCH, NEGLIGIBLE, deal, make_room
from pymc_dirmult.kernels.topic_state import (
    MAX_TOKENS,
    TOKEN,
    Cells,
    Priors,
    State,
    count_frequencies,
    recount,
    scatter,
)
from pymc_dirmult.rewrite.dependence import Refusal
from pymc_dirmult.rewrite.plan import Plan
from pymc_dirmult.rewrite.topics import TopicModel, as_topic_model

# Past this many topics, visiting only a word's own is faster than weighing them all.
MOST_DENSE_TOPICS = 128
# Threads take whole shards. One of this many documents fills its batches.
SHARD_DOCS = 2 * BATCH


def serial_sweeper(plan: Plan, corpus: TopicModel) -> "TopicSweeper":
    """Return the faster sweeper for some tokens."""
    return (DenseSweeper if corpus.n_topics <= MOST_DENSE_TOPICS else SparseSweeper)(plan, corpus)


def tuned_corpus(plan: Plan, *, may_miss: bool = False) -> TopicModel:
    """Return the tokens of a plan that these sweepers can take, or raise `Refusal`."""
    corpus = as_topic_model(plan, may_miss=may_miss)
    if any(table.prior_shape[0] > 1 for table in plan.tables):
        raise Refusal("its documents, or its topics, do not share one prior")
    if corpus.doc.size > MAX_TOKENS:
        raise Refusal(f"it has more than {MAX_TOKENS:,} tokens")
    return corpus


class TopicSweeper(ABC):
    """A `Sweeper`, apart from the counts by word, which each kernel keeps in its own way.

    It visits the corpus's tokens in the given `order`.
    """

    def __init__(self, plan: Plan, corpus: TopicModel, order: np.ndarray) -> None:
        self._plan, self._corpus, self._order = plan, corpus, order.astype(np.uint32)
        tokens = np.empty(order.size, TOKEN)
        tokens["doc"], tokens["word"] = corpus.doc.take(order), corpus.word.take(order)
        doc_topic = _table(corpus.n_docs, corpus.n_topics, "documents")
        totals = aligned_zeros(doc_topic.shape[1], np.int32)
        self._state = State(tokens, np.zeros(tokens.size, np.uint32), doc_topic, totals)
        self._lengths = np.bincount(corpus.doc)

    def set_priors(self, priors: Sequence[np.ndarray]) -> None:
        """Spell out alpha for each topic and beta for each word."""
        alpha, beta = (
            aligned_zeros(self._state.totals.size, np.float64),
            np.empty(self._corpus.n_words),
        )
        alpha[: self._corpus.n_topics], beta[:] = (prior[0] for prior in priors)
        self._priors = Priors(int(self._corpus.n_topics), alpha, beta, beta.sum())

    def set_labels(self, labels: Sequence[np.ndarray]) -> None:
        """Copy the labels, and count them."""
        state = self._state
        state.labels[:], state.doc_topic[:], state.totals[:] = labels[0].take(self._order), 0, 0
        self._recount()

    def sweep(
        self, rng: np.random.Generator, latent: int, log_likelihood: np.ndarray | None
    ) -> int:
        """Redraw every label, from a stream of uniforms that `rng` seeds."""
        return self._sweep(rng.integers(2**64, dtype=np.uint64))

    def labels(self) -> list[np.ndarray]:
        """Return the labels in the corpus's order."""
        labels = np.empty(self._order.size, self._plan.latents[0].var.dtype)
        scatter(self._state.labels, self._order, labels)
        return [labels]

    def histogram(self, table: int) -> Histogram:
        """Summarise the counts by document (0) or by word (1)."""
        layout, state = self._plan.tables[table], self._state
        if not layout.graph.prior.symmetric:
            return layout.histogram(*self.cells(table))
        counts = self._word_counts() if table else state.doc_topic
        totals = state.totals.astype(np.int64) if table else self._lengths
        return Histogram(*symmetric_histogram(count_frequencies(counts.ravel()), totals))

    def cells(self, table: int) -> Cells:
        """Return the non-zero counts by document (0) or by word (1)."""
        return self._word_cells() if table else nonzero_cells(self._state.doc_topic)

    @abstractmethod
    def _recount(self) -> None: ...

    @abstractmethod
    def _sweep(self, key: np.uint64) -> int: ...

    @abstractmethod
    def _word_cells(self) -> Cells: ...

    @abstractmethod
    def _word_counts(self) -> np.ndarray:
        """Return the counts by word in any layout, among any number of zeros."""


class TableSweeper(TopicSweeper):
    """Keeps the counts by word in a full table, of 16 bits if they fit, to spare the cache."""

    def __init__(self, plan: Plan, corpus: TopicModel, order: np.ndarray) -> None:
        super().__init__(plan, corpus, order)
        dtype = np.int16 if np.bincount(corpus.word).max(initial=0) < 2**15 else np.int32
        self._word_topic = _table(corpus.n_words, corpus.n_topics, "words", dtype)

    def _recount(self) -> None:
        self._word_topic[:] = 0
        recount(self._state, self._word_topic)

    def _word_cells(self) -> Cells:
        words, topics, counts = nonzero_cells(self._word_topic)
        return topics, words, counts

    def _word_counts(self) -> np.ndarray:
        return self._word_topic


class DenseSweeper(TableSweeper):
    """Runs `kernels.topic_dense`."""

    def __init__(self, plan: Plan, corpus: TopicModel) -> None:
        order = _by_document(corpus)
        dealt, self._starts = deal(corpus.doc[order], corpus.word[order], corpus.n_words)
        super().__init__(plan, corpus, order[dealt])

    def set_priors(self, priors: Sequence[np.ndarray]) -> None:
        """Keep them in single precision too."""
        super().set_priors(priors)
        self._room = make_room(self._priors, self._order.size, self._priors.beta_sum)

    def _sweep(self, key: np.uint64) -> int:
        state, priors = self._state, self._priors
        return topic_dense.sweep(state, self._word_topic, self._starts, priors, self._room, key)


class ThreadedSweeper(TableSweeper):
    """Runs `kernels.topic_threads`. No thread outlives a sweep, so it is always safe to fork."""

    def __init__(self, plan: Plan, corpus: TopicModel, threads: int) -> None:
        order, self._threads = _by_document(corpus), threads
        docs = corpus.doc[order]
        cuts = (np.flatnonzero(np.diff(docs)) + 1)[SHARD_DOCS - 1 :: SHARD_DOCS]
        edges, stops = np.concatenate([[0], cuts, [order.size]]), []
        for first, last in pairwise(edges):
            # Given phi, a batch may repeat a word, so each token is dealt as a word of its own.
            dealt, starts = deal(docs[first:last], np.arange(last - first), last - first)
            order[first:last] = order[first + dealt]
            stops.append(first + starts[1:])
        super().__init__(plan, corpus, order)
        self._batches = [np.concatenate([[edges[i]], *stops[i:j]]) for i, j in self._shares(edges)]
        self._by_word = np.argsort(self._state.tokens["word"], kind="stable").astype(np.uint32)
        self._word_starts = bucket_starts(corpus.word.astype(np.int64), corpus.n_words)
        self._phi = topic_threads.Phi(
            _table(corpus.n_words, corpus.n_topics, "words", np.float64),
            _table(corpus.n_words, corpus.n_topics, "words", np.float32),
            _table(-(-corpus.n_words // topic_threads.BLOCK), corpus.n_topics, "words", np.float64),
        )

    def _sweep(self, key: np.uint64) -> int:
        state, rng = self._state, np.random.default_rng(key)
        phi_key, label_key = rng.integers(2**64, size=2, dtype=np.uint64)
        priors = self._priors._replace(beta=np.zeros(self._corpus.n_words), beta_sum=0.0)

        def redraw(starts: np.ndarray) -> int:
            room = make_room(priors, state.labels.size, sums[: priors.n_topics].min())
            return topic_threads.sweep(state, self._phi, sums, starts, priors, room, label_key)

        draw = partial(topic_threads.draw_phi, self._word_topic, self._priors, self._phi, phi_key)
        count = partial(
            topic_threads.count_words,
            *(state.labels, self._by_word, self._word_starts, self._word_topic),
        )
        with ThreadPoolExecutor(self._threads) as pool:
            _share(pool, draw, self._shares(np.arange(len(self._phi.block_sums) + 1)))
            sums = self._sum_phi(rng)
            moved = sum(_share(pool, redraw, [(starts,) for starts in self._batches]))
            _share(pool, count, self._shares(self._word_starts))
        state.doc_topic.sum(axis=0, out=state.totals)
        return moved

    def _sum_phi(self, rng: np.random.Generator) -> np.ndarray:
        """Add up each topic's variates, after redrawing those that may all have underflowed."""
        phi, priors = self._phi, self._priors
        sums = phi.block_sums.sum(axis=0)
        for topic in np.flatnonzero(self._state.totals[: priors.n_topics] + priors.beta_sum < 1):
            phi.gammas[:, topic], sums[topic] = dirichlet(priors.beta, rng), 1.0
            phi.rounded[:, topic] = np.maximum(phi.gammas[:, topic], NEGLIGIBLE)
        return sums

    def _shares(self, edges: np.ndarray) -> list[tuple[int, int]]:
        """Give each thread a range of the pieces between some edges, of about equal length."""
        n = min(self._threads, edges.size)
        cuts = np.searchsorted(edges, edges[-1] * np.arange(1, n) / n)
        return list(pairwise(sorted({0, *cuts.tolist(), edges.size - 1})))


class SparseSweeper(TopicSweeper):
    """Runs `kernels.topic_sparse`."""

    def __init__(self, plan: Plan, corpus: TopicModel) -> None:
        super().__init__(plan, corpus, _by_document(corpus))
        frequencies = np.bincount(corpus.word, minlength=corpus.n_words)
        self._lists = topic_sparse.WordLists.allocate(frequencies, corpus.n_topics)

    def _recount(self) -> None:
        recount(self._state, self._state.doc_topic[:0])
        topic_sparse.relist(self._state, self._lists, self._corpus.n_topics)

    def _sweep(self, key: np.uint64) -> int:
        return topic_sparse.sweep(self._state, self._lists, self._priors, key)

    def _word_cells(self) -> Cells:
        return topic_sparse.listed_cells(self._lists)

    def _word_counts(self) -> np.ndarray:
        return self._lists.counts


def _share(pool: ThreadPoolExecutor, function: Callable, calls: Sequence[tuple]) -> list[Any]:
    """Make the calls at once, the first of them in this thread."""
    others = [pool.submit(function, *arguments) for arguments in calls[1:]]
    return [function(*calls[0]), *(each.result() for each in others)]


def _by_document(corpus: TopicModel) -> np.ndarray:
    return np.argsort(corpus.doc, kind="stable")


def _table(n_rows: int, n_topics: int, rows: str, dtype: type = np.int32) -> np.ndarray:
    size = n_rows * padded(n_topics, SINGLES)
    check_memory(
        np.dtype(dtype).itemsize * size,
        f"The counts of {n_rows:,} {rows} in {n_topics:,} topics",
        f"Number the {rows} without gaps, or use fewer topics",
    )
    return aligned_zeros(size, dtype).reshape(n_rows, -1)
