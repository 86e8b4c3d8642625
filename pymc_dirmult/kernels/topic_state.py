"""What the topic sweeps share: their arguments and their uniforms.

The serial ones redraw each token's topic from its exact conditional, in an order that no label
affects::

    p(k) ∝ (doc_topic[d, k] + alpha[k]) * (word_topic[v, k] + beta[v]) / (totals[k] + sum(beta))

where the counts leave the token out. Every weight is worked out afresh from whole counts, so that
rounding errors do not build up, and every draw is decided to double precision.
"""

from typing import NamedTuple

import numpy as np
from numba import njit

from pymc_dirmult.kernels.simd import SINGLES, at_most, full, pop_lowest, singles
from pymc_dirmult.kernels.special import inlined
from pymc_dirmult.kernels.stream import bits_at

# Counts are int32, and none can exceed the number of tokens.
MAX_TOKENS = 2**31 - 1
TOKEN = np.dtype([("doc", np.uint32), ("word", np.uint32)])
SPARE_VALUES = 2**11

# For loops that allocate nothing: they count no references, and let other threads run.
uncounted = njit(cache=True, fastmath=False, error_model="numpy", nogil=True, _nrt=False)

# The rows, columns and counts of a table's non-zero cells.
type Cells = tuple[np.ndarray, np.ndarray, np.ndarray]


class State(NamedTuple):
    """A chain's tokens and labels in the order of the sweep, and their counts except by word.

    The topic axis is padded with zeros to a whole number of vectors.
    """

    tokens: np.ndarray
    labels: np.ndarray
    doc_topic: np.ndarray
    totals: np.ndarray


class Priors(NamedTuple):
    """One alpha for each topic, padded with zeros; one beta for each word; and their sum."""

    n_topics: int
    alpha: np.ndarray
    beta: np.ndarray
    beta_sum: float


@njit(cache=True)
def recount(state: State, word_topic: np.ndarray) -> None:
    """Add the labels to the counts by document and in all, and by word if that table has rows."""
    for i, token in enumerate(state.tokens):
        topic = state.labels[i]
        state.doc_topic[token.doc, topic] += 1
        state.totals[topic] += 1
        if len(word_topic):
            word_topic[token.word, topic] += 1


@njit(cache=True)
def scatter(labels: np.ndarray, places: np.ndarray, out: np.ndarray) -> None:
    """Set ``out[places] = labels``, several times faster than NumPy does."""
    for i in range(labels.size):
        out[places[i]] = labels[i]


@njit(cache=True)
def count_frequencies(flat: np.ndarray) -> np.ndarray:
    """Return how many cells of a padded table hold each count from 1 up, at that count's place."""
    top = 0
    for i in range(flat.size):
        top = max(top, flat[i])
    frequencies = np.zeros(top + 1, np.int64)
    for start in range(0, flat.size, 64):
        filled = np.uint64(0)
        for j in range(0, min(64, flat.size - start), SINGLES):
            filled |= at_most(full(np.float32(1)), singles(flat, start + j)) << np.uint64(j)
        while filled:
            j, filled = pop_lowest(filled)
            frequencies[np.uint64(flat[np.uint64(start + j)])] += 1
    return frequencies


@inlined
def rough_uniform(key: np.uint64, i: int) -> np.float32:
    """Return `uniform_at`, rounded down to a multiple of 2**-24."""
    return np.float32(np.int32(bits_at(key, i) >> np.uint64(40))) * np.float32(2.0**-24)


@inlined
def spare_bits(key: np.uint64, i: int) -> np.int32:
    """Return the bits that `uniform_at` leaves unused, as a number below `SPARE_VALUES`."""
    return np.int32(bits_at(key, i) & np.uint64(SPARE_VALUES - 1))
