"""Stochastic CVB0 (Foulds et al. 2013), which keeps nothing for a document between its visits."""

from collections.abc import Callable, Iterator, Sequence

import numpy as np

from pymc_dirmult.data.limits import check_memory
from pymc_dirmult.inference.variational.approximation import (
    Approximation,
    Corpus,
    RandomTable,
    by_topic,
    kernel_priors,
    lengths_of,
    runs,
    some_documents,
    zeros,
)
from pymc_dirmult.inference.variational.stream import Stream
from pymc_dirmult.kernels import cvb
from pymc_dirmult.stats.heldout import csr_fields

# By default a pass has at least this many minibatches, each of at most this many documents.
LEAST_BATCHES, BATCH_SIZE = 16, 256
# Passes over a document at each visit, and the offset and the power of its decreasing steps.
PASSES, DOC_DELAY, DOC_DECAY = 3, 10.0, 0.9
# The same for the steps of the topics, one for each minibatch.
TOPIC_DELAY, TOPIC_DECAY = 2.0, 0.6
# A smaller scale is multiplied into the table, long before that could overflow.
_LEAST_SCALE = 1e-10
# Alpha is estimated from about this many documents.
_KEPT_DOCS = 10_000


class Minibatch(Approximation):
    """Keeps a running average of the counts by word of the documents in a stream.

    The average is a scale times a table, so that a step costs its tokens, whatever the vocabulary.
    """

    objective_name = "log probability of the minibatches"
    tol, window = 3e-4, 5

    def __init__(
        self,
        corpus: Corpus,
        priors: Sequence[np.ndarray],
        rng: np.random.Generator,
        stream: Stream,
        batch_size: int | None = None,
    ):
        super().__init__(corpus, priors, rng)
        k, self._stream = corpus.n_topics, stream
        self._batch_size = batch_size or min(BATCH_SIZE, -(-stream.n_docs // LEAST_BATCHES))
        check_memory(
            64.0 * k * (corpus.n_docs + corpus.n_words),
            f"Counting {k:,} topics in {corpus.n_docs:,} documents and {corpus.n_words:,} words",
            "Use fewer topics or words, or stream the documents with counts=",
        )
        self._n_docs, self.n_tokens = stream.n_docs, stream.n_tokens
        noise = rng.standard_exponential((corpus.n_words, k), np.float32)
        self._words, self._scale = by_topic(noise * (self.n_tokens / noise.size), k), 1.0
        self._rescale()
        self.steps, self._logp = 0, 0.0
        self._kept: list = []

    @property
    def words(self) -> np.ndarray:
        """The average counts, (words, topics)."""
        return self._words[:, : self.corpus.n_topics] * np.float32(self._scale)

    def set_priors(self, priors: Sequence[np.ndarray]) -> None:
        """Lay the priors out as the kernel reads them."""
        super().set_priors(priors)
        self._priors = kernel_priors(self.corpus, *priors)

    def iterate(self, report: Callable[[float], None]) -> None:
        """Pass over all the documents in random minibatches, and tally the pass for `tables`."""
        k, logp, done, kept = self.corpus.n_topics, 0.0, 0, []
        words, chances = (zeros(self.corpus.n_words, k) for _ in range(2))
        for cells in self._batches():
            shares, batch_logp = self.step(cells)
            docs, in_docs = (zeros(cells.starts.size - 1, k) for _ in range(2))
            cvb.tally(cells, shares, docs, words, np.float32(1))
            cvb.occupy(cells, shares, in_docs, chances)
            chosen = self.rng.random(len(docs)) * self._n_docs < _KEPT_DOCS
            kept.append(np.stack([docs[chosen, :k], in_docs[chosen, :k]]))
            logp, done = logp + batch_logp, done + len(docs)
            report(done / self._n_docs)
        self._logp, self._kept = logp, [np.hstack(kept), (words.T[:k], chances.T[:k])]

    def step(self, cells: cvb.Cells) -> tuple[np.ndarray, float]:
        """Move the topics towards one minibatch. Return its shares and its log probability."""
        shares, logp = self._infer(cells)
        # A minibatch that is much of the corpus has little noise to average away.
        part = cells.counts.sum() / self.n_tokens
        rate = max((TOPIC_DELAY + self.steps) ** -TOPIC_DECAY, part)
        if part:
            self._scale *= 1 - rate
            if self._scale < _LEAST_SCALE:
                self._rescale()
            weight = np.float32(rate / part / self._scale)
            docs = zeros(cells.starts.size - 1, self.corpus.n_topics)
            cvb.tally(cells, shares, docs, self._words, weight)
            self._totals += weight * docs.sum(axis=0, dtype=np.float64)
            self.steps += 1
        return shares, logp

    def objective(self) -> float:
        """Sum each token's log probability when it was visited."""
        return self._logp

    def tables(self) -> list[RandomTable]:
        """Return the counts of the last pass, with a sample of the documents."""
        (docs, in_docs), words = self._kept
        return [RandomTable.of(docs, in_docs, self._n_docs / len(docs)), RandomTable.of(*words)]

    def counts(self) -> list[np.ndarray]:
        """Visit the model's own documents once more, under the final topics."""
        corpus, k = self.corpus, self.corpus.n_topics
        docs, unused = zeros(corpus.n_docs, k), zeros(corpus.n_words, k)
        for run in runs(corpus.n_docs, BATCH_SIZE):
            cells = some_documents(corpus.cells, run)[0]
            cvb.tally(cells, self._infer(cells)[0], docs[run], unused, np.float32(0))
        return [docs[:, :k], self.words.T]

    def weights(self, docs: slice) -> np.ndarray:
        """Work out again the shares that `counts` found."""
        return self._infer(some_documents(self.corpus.cells, docs)[0])[0]

    def _batches(self) -> Iterator[cvb.Cells]:
        for chunk in self._stream.chunks(self.rng):
            order = self.rng.permutation(chunk.shape[0])
            for run in runs(order.size, self._batch_size):
                yield cvb.Cells(*csr_fields(chunk[order[run]]))

    def _rescale(self) -> None:
        self._words *= np.float32(self._scale)
        self._scale, self._totals = 1.0, self._words.sum(axis=0, dtype=np.float64)

    def _topics(self) -> cvb.Topics:
        norms = 1 / (self._scale * self._totals + self._priors.totals)
        scale, beta = np.float32(self._scale), self._priors.words
        return cvb.Topics(self._words, scale, beta, norms.astype(np.float32))

    def _infer(self, cells: cvb.Cells) -> tuple[np.ndarray, float]:
        k, lengths = self.corpus.n_topics, lengths_of(cells)
        # A pass updates each distinct word once, so documents that repeat their words need more.
        passes = PASSES * int(np.clip(lengths.sum() // max(cells.words.size, 1), 1, 10))
        alpha, steps = self._priors.docs[0], passes * lengths.max()
        retained = 1 - (DOC_DELAY + np.arange(steps)) ** -DOC_DECAY
        shares, norms = zeros(cells.words.size, k), np.empty(cells.words.size, np.float32)
        cvb.infer(cells, self._topics(), alpha, retained, passes, shares, norms)
        logp = cells.counts @ np.log(norms) - lengths @ np.log(lengths + alpha.sum())
        return shares, float(logp)
