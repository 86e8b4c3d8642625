"""The topics of new documents, given those of a corpus.

Each document has a random stream that follows from its words alone, so that its result does not
depend on its position or on the documents beside it. Documents are the rows of a CSR matrix.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from numba import njit

from pymc_dirmult.kernels.simd import (
    DOUBLES,
    aligned_zeros,
    count_at_most,
    cumulate,
    doubles,
    padded,
    store,
)
from pymc_dirmult.kernels.special import inlined
from pymc_dirmult.kernels.stream import GOLDEN, inner, kernel, mix, uniform_at

# This many documents take turns, token by token. Within one, each draw has to wait for the last.
_BATCH = 16


class _Documents(NamedTuple):
    """Longest first: where their tokens start, and their tokens in each of the padded topics."""

    starts: np.ndarray
    lengths: np.ndarray
    keys: np.ndarray
    in_topic: np.ndarray
    expected: np.ndarray


class _Room(NamedTuple):
    """Scratch space for a token of each document of a batch."""

    shares: np.ndarray  # Where its word's row of phi starts.
    uniforms: np.ndarray
    scales: np.ndarray  # One over its total weight.
    passed: np.ndarray  # The place of its new topic, counting lane after lane.
    targets: np.ndarray  # Its uniform times its total weight, less that of the lanes before each.
    sums: np.ndarray  # Zeros, and then its weight in each lane after each vector of topics.


@inner
def _stream(words: np.ndarray, counts: np.ndarray, seed: int) -> np.uint64:
    state = mix(np.uint64(seed) + GOLDEN)
    for i in range(words.size):
        state = mix(mix(state + np.uint64(words[i])) + np.uint64(counts[i]))
    return state


@kernel
def _fill_keys(
    indptr: np.ndarray, words: np.ndarray, counts: np.ndarray, seed: int, keys: np.ndarray
) -> None:
    for d in range(keys.size):
        keys[d] = _stream(words[indptr[d] : indptr[d + 1]], counts[indptr[d] : indptr[d + 1]], seed)


@inner
def _uniform(state: np.uint64) -> tuple[np.uint64, float]:
    return state + GOLDEN, uniform_at(state, 1)


@njit(cache=True)
def random_half(indptr: np.ndarray, words: np.ndarray, counts: np.ndarray, seed: int) -> np.ndarray:
    """Return the counts of a random half of each document's tokens, rounded down."""
    half = np.zeros_like(counts)
    for d in range(indptr.size - 1):
        cells = slice(indptr[d], indptr[d + 1])
        state, left = _stream(words[cells], counts[cells], seed), counts[cells].sum()
        wanted = left // 2
        for cell in range(indptr[d], indptr[d + 1]):
            for _ in range(counts[cell]):
                state, uniform = _uniform(state)
                taken = uniform * left < wanted
                half[cell] += taken
                wanted -= taken
                left -= 1
    return half


def fold_in(
    indptr: np.ndarray,
    words: np.ndarray,
    counts: np.ndarray,
    phi: np.ndarray,
    alpha: np.ndarray,
    burn_in: int,
    sweeps: int,
    seed: int,
) -> np.ndarray:
    """Return the posterior mean of each document's tokens in each topic, by Gibbs sampling.

    `phi` has shape (words, topics) and stays fixed. The mean is over `sweeps` after `burn_in`, of
    each token's conditional probabilities. With no `sweeps`, the result is the last draw.
    """
    k, keys = alpha.size, np.empty(indptr.size - 1, np.uint64)
    width, edges = padded(k, DOUBLES), np.append(0, counts.cumsum())[indptr]
    _fill_keys(indptr, words, counts, seed, keys)
    by_word, prior, order = _zeros(len(phi), width), _zeros(width), np.argsort(-np.diff(edges))
    by_word[:, :k], prior[:k] = phi, alpha
    tables = _zeros(2, keys.size, width)
    docs = _Documents(edges[order], np.diff(edges)[order], keys[order], *tables)
    by_lane = np.arange(width, dtype=np.uint32).reshape(-1, DOUBLES).T.ravel()
    room = _Room(
        shares=np.zeros(_BATCH, np.int64),
        uniforms=_zeros(_BATCH),
        scales=_zeros(_BATCH),
        passed=np.zeros(_BATCH, np.int64),
        targets=_zeros(_BATCH, DOUBLES),
        sums=_zeros(width + DOUBLES, _BATCH),
    )
    tokens = words.repeat(counts), np.zeros(edges[-1], np.uint32)
    _sample(docs, *tokens, by_word, prior, by_lane, room, burn_in, sweeps)
    return (docs.expected / sweeps if sweeps else docs.in_topic)[order.argsort(), :k]


def _zeros(*shape: int) -> np.ndarray:
    return aligned_zeros(math.prod(shape), np.float64).reshape(shape)


@kernel
def _sample(
    docs: _Documents,
    words: np.ndarray,
    labels: np.ndarray,
    phi: np.ndarray,
    alpha: np.ndarray,
    by_lane: np.ndarray,
    room: _Room,
    burn_in: int,
    sweeps: int,
) -> None:
    for first in range(0, docs.keys.size, _BATCH):
        own = slice(first, first + _BATCH)
        starts, lengths, keys = docs.starts[own], docs.lengths[own], docs.keys[own]
        in_topic, expected = docs.in_topic[own], docs.expected[own]
        for sweep in range(1 + burn_in + sweeps):
            n = keys.size
            for i in range(lengths[0]):
                while lengths[n - 1] <= i:
                    n -= 1
                for t in range(n):
                    room.uniforms[t] = uniform_at(keys[t], sweep * lengths[t] + i + 1)
                for t in range(n):
                    token = np.uint64(starts[t] + i)
                    room.shares[t] = words[token] * alpha.size
                    # The first pass places the tokens, each given those before it.
                    in_topic[t, labels[token]] -= sweep > 0
                _draw(in_topic, phi, alpha, room, n)
                if sweep > burn_in:
                    _add_probabilities(expected, in_topic, phi, alpha, room, n)
                for t in range(n):
                    token = np.uint64(starts[t] + i)
                    new = by_lane[np.uint64(min(room.passed[t], alpha.size - 1))]
                    # A word that no topic has keeps its label.
                    new = new if phi[np.uint64(words[token]), new] > 0 else labels[token]
                    labels[token] = new
                    in_topic[t, new] += 1


@inlined
def _weights(
    in_topic: np.ndarray, phi: np.ndarray, alpha: np.ndarray, room: _Room, t: int, k: int
) -> Any:
    """Return a token's weights for a vector of topics."""
    in_doc = doubles(in_topic, t * alpha.size + k) + doubles(alpha, k)
    return in_doc * doubles(phi, room.shares[t] + k)


@inlined
def _draw(in_topic: np.ndarray, phi: np.ndarray, alpha: np.ndarray, room: _Room, n: int) -> None:
    """Fill the room for `n` tokens. Their loop is the inner one, since there may be few vectors."""
    for k in range(0, alpha.size, DOUBLES):
        for t in range(n):
            at = k * _BATCH + t * DOUBLES
            running = doubles(room.sums, at) + _weights(in_topic, phi, alpha, room, t, k)
            store(room.sums, at + _BATCH * DOUBLES, running)
    for t in range(n):
        before, total = cumulate(doubles(room.sums, alpha.size * _BATCH + t * DOUBLES))
        store(room.targets, t * DOUBLES, room.uniforms[t] * total - before)
        room.scales[t], room.passed[t] = 1 / total if total > 0 else 0.0, 0
    for k in range(DOUBLES, alpha.size + 1, DOUBLES):
        for t in range(n):
            running = doubles(room.sums, k * _BATCH + t * DOUBLES)
            room.passed[t] += count_at_most(running, doubles(room.targets, t * DOUBLES))


@inlined
def _add_probabilities(
    out: np.ndarray, in_topic: np.ndarray, phi: np.ndarray, alpha: np.ndarray, room: _Room, n: int
) -> None:
    for k in range(0, alpha.size, DOUBLES):
        for t in range(n):
            at, weights = t * alpha.size + k, _weights(in_topic, phi, alpha, room, t, k)
            store(out, at, doubles(out, at) + weights * room.scales[t])
