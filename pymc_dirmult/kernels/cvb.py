"""Collapsed variational updates for topic models.

A cell is a distinct pair of a document and a word, and all its tokens share one distribution over
the topics, a row of `shares`. Tables are float32, with the topics last and padded with zeros to
whole vectors. A prior has a row for each document or word, or one row for all.
"""

from typing import NamedTuple

import numpy as np

from pymc_dirmult.kernels.simd import (
    SINGLES,
    count_at_most,
    cumulate,
    full,
    maximum,
    prefetch,
    singles,
    store,
)
from pymc_dirmult.kernels.special import exact
from pymc_dirmult.kernels.stream import inner, kernel, uniform_at

_ZERO, _ONE = np.float32(0), np.float32(1)
# How many cells ahead a word's counts are fetched.
_AHEAD = 4
# CVB's correction counts as no less than e to this power of the cell's largest, to stay in range.
_LEAST_EXPONENT = -30.0


class Cells(NamedTuple):
    """The fields of a CSR matrix of documents by words, as int64."""

    starts: np.ndarray
    words: np.ndarray
    counts: np.ndarray


class Tables(NamedTuple):
    """Numbers for each topic: by document, by word, and over all words, as float64."""

    docs: np.ndarray
    words: np.ndarray
    totals: np.ndarray


class Topics(NamedTuple):
    """The word probabilities ``(scale * words + beta) * norms``, which are never tabulated."""

    words: np.ndarray
    scale: np.float32
    beta: np.ndarray
    norms: np.ndarray


@kernel
def sweep(
    cells: Cells,
    shares: np.ndarray,
    means: Tables,
    variances: Tables | None,
    priors: Tables,
    n_topics: int,
    key: np.uint64,
    norms: np.ndarray,
    room: np.ndarray,
) -> None:
    """Update each cell in turn, with its `means` and, for CVB, its `variances`.

    With counts that leave out one of the cell's tokens, the shares of CVB0 are proportional to
    ``(docs + alpha) * (words + beta) / (totals + sum(beta))``, whose sum is written to `norms`.
    A `key` other than 0 moves half of each cell to a topic drawn from its shares, which is a start.
    `room` has five rows for work.
    """
    width = shares.shape[1]
    weights, exponents, rest, rest_variance = room[0], room[1], room[2], room[3]
    for d in range(len(means.docs)):
        doc, alpha = d * width, d % len(priors.docs) * width
        _set_aside(means, d, rest)
        if variances is not None:
            _set_aside(variances, d, rest_variance)
        for k in range(width):
            rest[k] += priors.totals[k]
        for i in range(cells.starts[d], cells.starts[d + 1]):
            cell, word, count = i * width, cells.words[i] * width, np.float32(cells.counts[i])
            beta = word if len(priors.words) > 1 else 0
            later, total = cells.words[min(i + _AHEAD, norms.size - 1)] * width, full(_ZERO)
            for k in range(0, width, SINGLES):
                prefetch(means.words, later + k)
                old = singles(shares, cell + k)
                in_doc = maximum(singles(means.docs, doc + k) - old, _ZERO)
                a, t = in_doc + singles(priors.docs, alpha + k), in_doc + singles(rest, k)
                b = maximum(singles(means.words, word + k) - old, _ZERO)
                b = b + singles(priors.words, beta + k)
                weight = a * b / t
                total = total + weight
                store(weights, k, weight)
                if variances is not None:
                    own = old - old * old
                    of_a = maximum(singles(variances.docs, doc + k) - own, _ZERO)
                    of_b = maximum(singles(variances.words, word + k) - own, _ZERO)
                    of_t = of_a + singles(rest_variance, k)
                    store(exponents, k, (of_t / (t * t) - of_a / (a * a) - of_b / (b * b)) * 0.5)
            norm = norms[i] = cumulate(total)[1]
            if variances is not None:
                norm = _correct(weights, exponents, room[4])
            if key:
                weights[_choose(weights, n_topics, np.float32(uniform_at(key, i)) * norm)] += norm
                norm += norm
            for k in range(0, width, SINGLES):
                old, new = singles(shares, cell + k), singles(weights, k) * (_ONE / norm)
                store(shares, cell + k, new)
                change = (new - old) * count
                store(means.docs, doc + k, singles(means.docs, doc + k) + change)
                store(means.words, word + k, singles(means.words, word + k) + change)
                if variances is not None:
                    change = change * (_ONE - new - old)
                    store(variances.docs, doc + k, singles(variances.docs, doc + k) + change)
                    store(variances.words, word + k, singles(variances.words, word + k) + change)
        _put_back(means, d)
        if variances is not None:
            _put_back(variances, d)


@inner
def _set_aside(tables: Tables, d: int, rest: np.ndarray) -> None:
    """Take a document out of the totals, which are too large to follow it in single precision."""
    for k in range(rest.size):
        tables.totals[k] -= tables.docs[d, k]
        rest[k] = max(tables.totals[k], 0.0)


@inner
def _put_back(tables: Tables, d: int) -> None:
    for k in range(tables.totals.size):
        tables.totals[k] += tables.docs[d, k]


@inner
def _correct(weights: np.ndarray, exponents: np.ndarray, lanes: np.ndarray) -> np.float32:
    """Multiply the weights by the exponentials, up to a common factor, and return their sum."""
    # `maximum` passes over a NaN in its first argument, which is what the padding has.
    tops, total = full(exponents[0]), full(_ZERO)
    for k in range(0, weights.size, SINGLES):
        tops = maximum(singles(exponents, k), tops)
    store(lanes, 0, tops)
    top = lanes[0]
    for k in range(SINGLES):
        top = max(top, lanes[k])
    for k in range(0, weights.size, SINGLES):
        # The series of exp(x / 32), squared five times.
        x, factor = maximum(singles(exponents, k) - top, _LEAST_EXPONENT) * (1 / 32), full(_ONE)
        for term in range(8, 0, -1):
            factor = factor * (x * (1 / term)) + _ONE
        for _ in range(5):
            factor = factor * factor
        weight = singles(weights, k) * factor
        store(weights, k, weight)
        total = total + weight
    return cumulate(total)[1]


@inner
def _choose(weights: np.ndarray, n_topics: int, target: np.float32) -> int:
    """Return the first topic at which the running sum of the weights passes a target."""
    passed = 0
    for k in range(0, weights.size, SINGLES):
        before, total = cumulate(singles(weights, k))
        passed += count_at_most(before, full(target))
        target -= total
    return min(passed, n_topics) - 1


@kernel
def tally(
    cells: Cells, shares: np.ndarray, docs: np.ndarray, words: np.ndarray, weight: np.float32
) -> None:
    """Add the shares of each token to its document's row, and times `weight` to its word's."""
    width = shares.shape[1]
    for d in range(len(docs)):
        for i in range(cells.starts[d], cells.starts[d + 1]):
            doc, word, count = d * width, cells.words[i] * width, np.float32(cells.counts[i])
            for k in range(0, width, SINGLES):
                tokens = singles(shares, i * width + k) * count
                store(docs, doc + k, singles(docs, doc + k) + tokens)
                store(words, word + k, singles(words, word + k) + tokens * weight)


@kernel
def occupy(cells: Cells, shares: np.ndarray, docs: np.ndarray, words: np.ndarray) -> None:
    """Raise the chances that a document or a word has a topic at all, token by token."""
    width = shares.shape[1]
    for d in range(len(docs)):
        for i in range(cells.starts[d], cells.starts[d + 1]):
            doc, word = d * width, cells.words[i] * width
            for k in range(0, width, SINGLES):
                chance = share = singles(shares, i * width + k)
                for _ in range(1, cells.counts[i]):
                    chance = chance + share * (_ONE - chance)
                in_doc, in_word = singles(docs, doc + k), singles(words, word + k)
                store(docs, doc + k, in_doc + chance * (_ONE - in_doc))
                store(words, word + k, in_word + chance * (_ONE - in_word))


@exact
def infer(
    cells: Cells,
    topics: Topics,
    alpha: np.ndarray,
    retained: np.ndarray,
    passes: int,
    shares: np.ndarray,
    norms: np.ndarray,
) -> None:
    """Find the shares of a minibatch under fixed topics, as in Foulds et al. (2013).

    A document's counts start evenly spread. The token at step ``t`` retains ``retained[t]`` of
    them, and gives the rest to ``length * shares``. Counting steps by cells would let one frequent
    word wipe out the others.
    """
    width = shares.shape[1]
    doc, even = np.empty(width, np.float32), alpha / alpha.sum()
    for d in range(cells.starts.size - 1):
        start, stop = cells.starts[d], cells.starts[d + 1]
        length, step = np.float32(cells.counts[start:stop].sum()), 0
        for k in range(width):
            doc[k] = length * even[k]
        for _ in range(passes):
            for i in range(start, stop):
                cell, word, total = i * width, cells.words[i] * width, full(_ZERO)
                beta = word if len(topics.beta) > 1 else 0
                for k in range(0, width, SINGLES):
                    phi = singles(topics.words, word + k) * topics.scale
                    phi = (phi + singles(topics.beta, beta + k)) * singles(topics.norms, k)
                    weight = (singles(doc, k) + singles(alpha, k)) * phi
                    store(shares, cell + k, weight)
                    total = total + weight
                norm = norms[i] = cumulate(total)[1]
                kept = 1.0
                for _ in range(cells.counts[i]):
                    kept *= retained[step]
                    step += 1
                for k in range(0, width, SINGLES):
                    new = singles(shares, cell + k) * (_ONE / norm)
                    store(shares, cell + k, new)
                    store(doc, k, singles(doc, k) * kept + new * (length * (1 - kept)))


@exact
def draw_labels(
    weights: np.ndarray,
    starts: np.ndarray,
    places: np.ndarray,
    n_topics: int,
    key: np.uint64,
    out: np.ndarray,
) -> None:
    """Draw topics into `out`, (draws, tokens), in proportion to the `weights` of their cells.

    The tokens of cell ``i`` are ``places[starts[i]:starts[i + 1]]``.
    """
    n_draws, width = len(out), weights.shape[1]
    edges = np.empty(width, np.float32)
    for i in range(len(weights)):
        total = _ZERO
        for k in range(0, width, SINGLES):
            before, part = cumulate(singles(weights, i * width + k))
            store(edges, k, before + total)
            total += part
        for j in range(starts[i], starts[i + 1]):
            for draw in range(n_draws):
                target, passed = full(np.float32(uniform_at(key, j * n_draws + draw)) * total), 0
                for k in range(0, width, SINGLES):
                    passed += count_at_most(singles(edges, k), target)
                out[draw, places[j]] = min(passed, n_topics) - 1
