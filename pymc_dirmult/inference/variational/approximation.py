"""What the variational methods share."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import ClassVar, Self

import numpy as np

from pymc_dirmult.kernels.cvb import Cells, Tables
from pymc_dirmult.kernels.fractional import expected_logp
from pymc_dirmult.kernels.simd import SINGLES, aligned_zeros, padded
from pymc_dirmult.rewrite.topics import TopicModel


@dataclass(frozen=True)
class Corpus:
    """A topic model's distinct pairs of a document and a word.

    The tokens of cell ``i`` are the labels ``places[token_starts[i]:token_starts[i + 1]]``.
    """

    cells: Cells
    docs: np.ndarray
    token_starts: np.ndarray
    places: np.ndarray
    n_docs: int
    n_topics: int
    n_words: int

    @classmethod
    def of(cls, tokens: TopicModel) -> Self:
        """Gather tokens, which may be in any order."""
        keys = tokens.doc.astype(np.int64) * tokens.n_words + tokens.word
        places = np.argsort(keys, kind="stable")
        keys = keys[places]
        token_starts = np.flatnonzero(np.r_[True, keys[1:] != keys[:-1], True])
        first = places[token_starts[:-1]]
        docs, words = (np.asarray(each[first], np.int64) for each in (tokens.doc, tokens.word))
        starts = np.searchsorted(docs, np.arange(tokens.n_docs + 1))
        sizes = map(int, (tokens.n_docs, tokens.n_topics, tokens.n_words))
        return cls(Cells(starts, words, np.diff(token_starts)), docs, token_starts, places, *sizes)


@dataclass(frozen=True)
class RandomTable:
    """Counts under an approximation: a cell holds its size with its chance, and else nothing.

    Each row stands for `weight` rows of the corpus.
    """

    sizes: np.ndarray
    chances: np.ndarray
    totals: np.ndarray
    weight: float = 1.0

    @classmethod
    def of(cls, means: np.ndarray, chances: np.ndarray | None = None, weight: float = 1.0) -> Self:
        """Describe expected counts. Without the chances of their cells, they count as certain."""
        means = np.maximum(means, 0, dtype=np.float64, order="C")
        if chances is None:
            return cls(means, np.ones_like(means), means.sum(axis=1), weight)
        chances = np.maximum(chances, 1e-30, dtype=np.float64, order="C")
        return cls(np.maximum(means / chances, 1), chances, means.sum(axis=1), weight)

    def logp(self, prior: np.ndarray) -> tuple[float, np.ndarray]:
        """Return the expected log probability, and its gradient, shaped like the `prior`."""
        whole = np.array(np.broadcast_to(prior, (len(prior), self.sizes.shape[1])), order="C")
        value, gradient = expected_logp(whole, self.sizes, self.chances, self.totals)
        if prior.shape[1] == 1:
            gradient = gradient.sum(axis=1, keepdims=True)
        return self.weight * value, self.weight * gradient


class Approximation(ABC):
    """One start of one method.

    Tables and priors come in pairs, as in the plan: documents by topics, and topics by words.

    Attributes
    ----------
    objective_name : str
    is_bound : bool
        Whether the objective is a log joint probability, to which the hyperpriors add.
    tol, window : float, int
        The default stopping rule: nats a token and an iteration, averaged over some iterations.
    period : int
        The iterations from one estimate of the hyperparameters to the next.
    """

    objective_name: ClassVar[str]
    is_bound: ClassVar[bool] = False
    has_point_topics: ClassVar[bool] = False
    tol: ClassVar[float] = 1e-4
    window: ClassVar[int] = 3
    period: ClassVar[int] = 1

    def __init__(self, corpus: Corpus, priors: Sequence[np.ndarray], rng: np.random.Generator):
        self.corpus, self.rng, self.n_tokens = corpus, rng, corpus.places.size
        self.set_priors(priors)

    def set_priors(self, priors: Sequence[np.ndarray]) -> None:
        """Take alpha and beta, each with length 1 on any axis along which it does not vary."""
        self.priors = list(priors)

    @abstractmethod
    def iterate(self, report: Callable[[float], None]) -> None:
        """Visit every document once. A long visit may `report` the share that is done."""

    @abstractmethod
    def objective(self) -> float:
        """Return the objective after the last iteration."""

    @abstractmethod
    def tables(self) -> list[RandomTable]:
        """Return the tables from which to estimate the priors."""

    @abstractmethod
    def counts(self) -> list[np.ndarray]:
        """Return the expected counts."""

    @abstractmethod
    def weights(self, docs: slice) -> np.ndarray:
        """Return rows of `by_topic`, proportional to the topic shares of some documents' cells."""


def zeros(n_rows: int, n_topics: int, dtype: type = np.float32, lanes: int = SINGLES) -> np.ndarray:
    """Return a table whose rows are whole, aligned vectors."""
    width = padded(n_topics, lanes)
    return aligned_zeros(n_rows * width, dtype).reshape(n_rows, width)


def by_topic(values: np.ndarray, n_topics: int) -> np.ndarray:
    """Copy a matrix with a column for each topic, or one for all, into `zeros`."""
    table = zeros(len(values), n_topics)
    table[:, :n_topics] = values
    return table


def kernel_priors(corpus: Corpus, alpha: np.ndarray, beta: np.ndarray) -> Tables:
    """Return alpha, beta and the sums of beta, with the topics last."""
    k = corpus.n_topics
    # Ones in the padding keep it from dividing by zero.
    sums = np.ones(padded(k, SINGLES))
    sums[:k] = beta.mean(axis=1) * corpus.n_words
    return Tables(by_topic(alpha, k), by_topic(beta.T, k), sums)


def some_documents(cells: Cells, docs: slice) -> tuple[Cells, slice]:
    """Return the cells of a run of documents, and where they lie among all the cells."""
    starts = cells.starts[docs.start : docs.stop + 1]
    span = slice(starts[0], starts[-1])
    return Cells(starts - starts[0], cells.words[span], cells.counts[span]), span


def runs(size: int, length: int) -> list[slice]:
    """Cut a range into runs of about equal size, and at most some length."""
    edges = np.linspace(0, size, -(-size // length) + 1).round().astype(int).tolist()
    return list(map(slice, edges, edges[1:]))


def lengths_of(cells: Cells) -> np.ndarray:
    """Return the number of tokens in each document."""
    return np.diff(np.append(0, cells.counts.cumsum())[cells.starts])
