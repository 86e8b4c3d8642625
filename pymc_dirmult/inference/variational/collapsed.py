"""Collapsed variational Bayes (Teh et al. 2007), and its zeroth order (Asuncion et al. 2009)."""

from collections.abc import Callable, Sequence

import numpy as np

from pymc_dirmult.data.limits import check_memory
from pymc_dirmult.inference.variational.approximation import (
    Approximation,
    Corpus,
    RandomTable,
    kernel_priors,
    lengths_of,
    runs,
    some_documents,
    zeros,
)
from pymc_dirmult.kernels import cvb
from pymc_dirmult.kernels.simd import SINGLES, padded

# Rounding errors build up in running sums, so they are counted afresh after this many sweeps.
_RECOUNT_EVERY = 20


class CVB0(Approximation):
    """Keeps the topic shares of every cell, and their sums."""

    objective_name = "leave-one-out log probability"
    window = period = 10

    def __init__(self, corpus: Corpus, priors: Sequence[np.ndarray], rng: np.random.Generator):
        super().__init__(corpus, priors, rng)
        n_cells, k = corpus.docs.size, corpus.n_topics
        check_memory(
            4.0 * (n_cells + 8 * (corpus.n_docs + corpus.n_words)) * padded(k, SINGLES),
            f"The shares of {k:,} topics in {n_cells:,} pairs of a document and a word",
            "Use method='minibatch', which does not keep them",
        )
        self.shares, self.means = zeros(n_cells, k), self._empty()
        self.variances: cvb.Tables | None = None
        self._norms, self._sweeps = np.empty(n_cells, np.float32), 0
        self._lengths, self._counts = lengths_of(corpus.cells), corpus.cells.counts.astype(float)

    def set_priors(self, priors: Sequence[np.ndarray]) -> None:
        """Lay the priors out as the kernel reads them."""
        super().set_priors(priors)
        self._priors = kernel_priors(self.corpus, *priors)

    def iterate(self, report: Callable[[float], None]) -> None:
        """Sweep. The first sweep adds the cells one by one, with noise to tell the topics apart."""
        if self._sweeps % _RECOUNT_EVERY == _RECOUNT_EVERY - 1:
            self.recount()
        key = np.uint64(0) if self._sweeps else self.rng.integers(1, 2**64, dtype=np.uint64)
        self.sweep(key)
        self._sweeps += 1

    def sweep(self, key: np.uint64) -> None:
        """Run the kernel."""
        state = self.shares, self.means, self.variances, self._priors
        k = self.corpus.n_topics
        cvb.sweep(self.corpus.cells, *state, k, key, self._norms, zeros(5, k))

    def recount(self) -> None:
        """Sum the shares afresh."""
        self.means = self._summed(lambda shares: shares)

    def objective(self) -> float:
        """Sum the log probability that each token had, given the others, when it was visited."""
        totals = self._lengths - 1 + self._priors.docs.sum(axis=1, dtype=np.float64)
        some = self._lengths > 0
        logs = self._counts @ np.log(self._norms)
        return float(logs - self._lengths[some] @ np.log(totals[some]))

    def tables(self) -> list[RandomTable]:
        """Return the counts with the chance that each is not zero.

        Expected counts alone look far less sparse than any draw, and would inflate the priors.
        """
        (docs, words, _), k = self._empty(), self.corpus.n_topics
        cvb.occupy(self.corpus.cells, self.shares, docs, words)
        return list(map(RandomTable.of, self.counts(), [docs[:, :k], words[:, :k].T]))

    def counts(self) -> list[np.ndarray]:
        """Return the running sums."""
        (docs, words, _), k = self.means, self.corpus.n_topics
        return [np.maximum(each, 0) for each in (docs[:, :k], words[:, :k].T)]

    def weights(self, docs: slice) -> np.ndarray:
        """Return the shares themselves."""
        starts = self.corpus.cells.starts
        return self.shares[starts[docs.start] : starts[docs.stop]]

    def _empty(self) -> cvb.Tables:
        corpus = self.corpus
        docs, words = (zeros(n, corpus.n_topics) for n in (corpus.n_docs, corpus.n_words))
        return cvb.Tables(docs, words, np.zeros(docs.shape[1]))

    def _summed(self, function: Callable[[np.ndarray], np.ndarray]) -> cvb.Tables:
        """Sum a function of each token's shares, without holding it for all of them."""
        docs, words, _ = self._empty()
        for run in runs(self.corpus.n_docs, 64):
            cells, span = some_documents(self.corpus.cells, run)
            cvb.tally(cells, function(self.shares[span]), docs[run], words, np.float32(1))
        return cvb.Tables(docs, words, docs.sum(axis=0, dtype=np.float64))


class CVB(CVB0):
    """Also keeps the variances of the sums, from the end of the first sweep on."""

    def iterate(self, report: Callable[[float], None]) -> None:
        """Sweep, having started as CVB0 does."""
        if self._sweeps == 1:
            self.recount()
        super().iterate(report)

    def recount(self) -> None:
        """Sum the shares and their variances afresh."""
        super().recount()
        self.variances = self._summed(lambda shares: shares * (1 - shares))
