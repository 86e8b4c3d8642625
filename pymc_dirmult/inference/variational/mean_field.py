"""Mean-field variational Bayes, with a Dirichlet or a point for each topic (Blei et al. 2003)."""

from collections.abc import Callable, Sequence

import numpy as np
from scipy.special import gammaln

from pymc_dirmult.inference.variational.approximation import (
    Approximation,
    Corpus,
    RandomTable,
    by_topic,
    lengths_of,
    zeros,
)
from pymc_dirmult.inference.variational.minibatch import Minibatch
from pymc_dirmult.inference.variational.stream import Stream
from pymc_dirmult.kernels.mean_field import digammas, exponentiate, update_documents
from pymc_dirmult.kernels.simd import DOUBLES

# A document is updated until its counts change by less than this on average, or this many times.
DOC_TOL, DOC_STEPS = 1e-3, 100
# The first topics are those of at least this many minibatches of stochastic CVB0.
START_STEPS = 32


class VB(Approximation):
    """Keeps the expected counts. Each Dirichlet of the approximation is its prior plus those."""

    objective_name = "evidence lower bound"
    is_bound = True

    def __init__(self, corpus: Corpus, priors: Sequence[np.ndarray], rng: np.random.Generator):
        super().__init__(corpus, priors, rng)
        # The mean field all but fixes each word in the topics that it starts in.
        shared = [priors[0].mean(axis=0, keepdims=True), priors[1]]
        start = Minibatch(corpus, shared, rng, Stream.in_memory(corpus))
        while start.steps < START_STEPS:
            start.iterate(lambda _: None)
        self.words = start.words.astype(np.float64)
        self.docs = self._zeros(corpus.n_docs)
        alpha = priors[0] * np.ones(corpus.n_topics)
        means = alpha / alpha.sum(axis=1, keepdims=True)
        self.docs[:, : corpus.n_topics] = lengths_of(corpus.cells)[:, None] * means

    def iterate(self, report: Callable[[float], None]) -> None:
        """Update every document, and then the topics."""
        corpus, k = self.corpus, self.corpus.n_topics
        logs = self._log_phi(self.words + self.priors[1].T)
        word_weights = self._zeros(corpus.n_words)
        exponentiate(logs, word_weights)
        alpha = np.array(np.broadcast_to(self.priors[0], (len(self.priors[0]), k)), order="C")
        docs, weights, words = self.docs.copy(), *map(self._zeros, (corpus.n_docs, corpus.n_words))
        entropy = update_documents(
            corpus.cells, word_weights, alpha, DOC_STEPS, DOC_TOL, docs, weights, words
        )
        self.entropy = entropy - np.einsum("vk,vk", words[:, :k], logs)
        self.docs, self.words, self._weights = docs, words[:, :k], (weights, word_weights)

    def objective(self) -> float:
        """Return the bound, which with the best Dirichlets is that of two tables of counts."""
        pairs = zip(self.tables(), self.priors, strict=True)
        return float(self.entropy + sum(table.logp(prior)[0] for table, prior in pairs))

    def tables(self) -> list[RandomTable]:
        """Return the expected counts as if they were certain, which is how the bound has them."""
        return [RandomTable.of(each) for each in self.counts()]

    def counts(self) -> list[np.ndarray]:
        """Return the expected counts."""
        return [self.docs[:, : self.corpus.n_topics], self.words.T]

    def weights(self, docs: slice) -> np.ndarray:
        """Multiply the weights of the last iteration."""
        corpus, (by_doc, by_word) = self.corpus, self._weights
        span = slice(corpus.cells.starts[docs.start], corpus.cells.starts[docs.stop])
        shares = by_doc[corpus.docs[span]] * by_word[corpus.cells.words[span]]
        shares = shares[:, : corpus.n_topics]
        return by_topic(shares / shares.sum(axis=1, keepdims=True), corpus.n_topics)

    def _log_phi(self, parameters: np.ndarray) -> np.ndarray:
        """Return the expectation of log phi, (words, topics), under its Dirichlets."""
        logs = digammas(parameters.ravel()).reshape(parameters.shape)
        return logs - digammas(parameters.sum(axis=0))

    def _zeros(self, n_rows: int) -> np.ndarray:
        return zeros(n_rows, self.corpus.n_topics, np.float64, DOUBLES)


class PointVB(VB):
    """Takes each topic at the mode of its log odds, which is proportional to beta plus counts."""

    objective_name = "lower bound at the estimate of phi"
    has_point_topics = True

    def objective(self) -> float:
        """Return the bound given phi, plus the log prior density of its log odds."""
        parameters = self.words + self.priors[1].T
        beta = np.broadcast_to(self.priors[1], (len(self.priors[1]), self.corpus.n_words))
        log_norms = gammaln(beta.sum(axis=1)) - gammaln(beta).sum(axis=1)
        scale = log_norms.mean() * self.corpus.n_topics
        docs = RandomTable.of(self.counts()[0]).logp(self.priors[0])[0]
        return float(self.entropy + docs + np.vdot(parameters, self._log_phi(parameters)) + scale)

    def _log_phi(self, parameters: np.ndarray) -> np.ndarray:
        return np.log(parameters / parameters.sum(axis=0))
