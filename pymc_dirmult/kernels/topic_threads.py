"""The topic sweep that threads can share (Magnusson et al. 2018).

It draws each topic's word probabilities ``phi`` given the labels, and then each label given them::

    p(k) ∝ (doc_topic[d, k] + alpha[k]) * phi[k, v]

Given ``phi``, documents are independent. It is drawn afresh for every sweep and then forgotten, so
the sweep leaves the collapsed posterior of the labels as it is, whatever changes between sweeps.
Every random number belongs to a token or to a cell of ``phi``, and none to a thread.
"""

from typing import NamedTuple

import numpy as np

from pymc_dirmult.kernels.simd import pop_lowest
from pymc_dirmult.kernels.stream import uniform_at
from pymc_dirmult.kernels.topic_batch import NEGLIGIBLE, UNSURE, Room, invert, propose, screen
from pymc_dirmult.kernels.topic_gammas import fill_gammas
from pymc_dirmult.kernels.topic_state import Priors, State, uncounted

# Sums over the vocabulary are made in blocks of this many words, whatever the number of threads.
BLOCK = 128


class Phi(NamedTuple):
    """Words by topics, not yet divided by their sums: in full, in single precision, by block."""

    gammas: np.ndarray
    rounded: np.ndarray
    block_sums: np.ndarray


@uncounted
def draw_phi(
    word_topic: np.ndarray, priors: Priors, phi: Phi, key: np.uint64, start: int, stop: int
) -> None:
    """Draw the gamma variates of some blocks of words."""
    n_words, width = word_topic.shape
    for block in range(start, stop):
        sums = phi.block_sums[block]
        sums[:] = 0.0
        for word in range(block * BLOCK, min((block + 1) * BLOCK, n_words)):
            gammas, rounded = phi.gammas[word], phi.rounded[word]
            fill_gammas(
                word_topic[word], priors.n_topics, priors.beta[word], key, word * width, gammas
            )
            for k in range(width):
                sums[k] += gammas[k]
                rounded[k] = max(gammas[k], NEGLIGIBLE)


@uncounted
def sweep(
    state: State,
    phi: Phi,
    sums: np.ndarray,
    starts: np.ndarray,
    priors: Priors,
    room: Room,
    key: np.uint64,
) -> int:
    """Redraw the labels of some batches, and return how many changed.

    Of the counts, only those by document are kept up to date. The betas of `priors` are zero.
    """
    tokens, labels, doc_topic, _ = state
    moved = 0
    for k in range(priors.n_topics):
        room.inverses[k] = 1.0 / sums[k]
    for b in range(starts.size - 1):
        rest = screen(state, phi.rounded, 0, starts[b], starts[b + 1], room, key)
        propose(state, phi.rounded, starts[b], rest, room)
        while rest:
            t, rest = pop_lowest(rest)
            i, new = starts[b] + t, room.topics[t]
            doc, word, old = tokens[i].doc, tokens[i].word, labels[i]
            doc_topic[doc, old] -= 1
            if new == UNSURE:
                first = uniform_at(key, i)
                new = invert(doc_topic[doc], phi.gammas[word], sums, priors, word, first, old)
            doc_topic[doc, new] += 1
            labels[i] = new
            moved += new != old
    return moved


@uncounted
def count_words(
    labels: np.ndarray,
    by_word: np.ndarray,
    starts: np.ndarray,
    word_topic: np.ndarray,
    start: int,
    stop: int,
) -> None:
    """Count the labels of some words. `by_word` lists the tokens of each, from `starts` on."""
    for word in range(start, stop):
        counts = word_topic[word]
        counts[:] = 0
        for i in by_word[starts[word] : starts[word + 1]]:
            counts[labels[i]] += 1
