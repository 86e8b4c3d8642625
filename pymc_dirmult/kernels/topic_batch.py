"""Draws of a topic for a batch of tokens side by side, from every topic's weight.

One token after another, a sweep mostly waits for the last draw; a batch keeps the processor busy.
The weight of topic ``k`` for a token of document ``d`` and word ``v`` is::

    (doc_topic[d, k] + alpha[k]) * (word_topic[v, k] + beta[v]) / (totals[k] + beta_sum)

where the counts leave the token out. Its present topic comes first in its distribution, and then
the others, lane after lane. Most tokens keep their topic, which `screen` finds from the total
weight alone; `propose` places the rest. Both work in single precision, and answer only if the
uniform falls farther from every boundary between topics than rounding can reach. They then agree
with `invert`, which works in double precision and settles what is left.
"""

from typing import Any, NamedTuple

import numpy as np
from numba import njit

from pymc_dirmult.kernels.simd import (
    SINGLES,
    aligned_zeros,
    at_most,
    count_at_most,
    cumulate,
    full,
    pop_lowest,
    prefetch,
    row_sums,
    singles,
    store,
    without,
)
from pymc_dirmult.kernels.special import inlined
from pymc_dirmult.kernels.topic_state import (
    SPARE_VALUES,
    Priors,
    State,
    rough_uniform,
    spare_bits,
    uncounted,
)

BATCH = 32
UNSURE = 2**32 - 1
# The single-precision copy of a number may be out by this much, besides its rounding.
NEGLIGIBLE = 2.0**-80
# A loop over at most this many topics becomes straight code, which suits the hottest one.
_UNROLLED = 8 * SINGLES

# Where a token's counts by document, its counts by word and its masks start; and its beta.
type _Rows = tuple[int, int, int, float]


class Room(NamedTuple):
    """One thread's single-precision priors, and its scratch space.

    A draw is trusted at a distance of ``rounding * total + underflow`` from every boundary.
    """

    alpha: np.ndarray
    beta: np.ndarray
    rounding: np.float32
    underflow: np.float32
    masks: np.ndarray  # At ``width - j``, the bit of lane ``j``, if there is such a lane.
    order: np.ndarray  # The topics, lane after lane.
    # For each topic:
    least: np.ndarray
    inverses: np.ndarray
    sums: np.ndarray
    # For each token of a batch:
    topics: np.ndarray
    lanes: np.ndarray  # The weight of its other topics in each lane.
    limits: np.ndarray  # Its target, less the weight of the lanes before each.
    stays: np.ndarray
    own_inverses: np.ndarray
    targets: np.ndarray  # Its uniform times its total weight, less the weight of staying.
    margins: np.ndarray
    leeways: np.ndarray  # A lower bound on one less its second uniform.


def make_room(priors: Priors, n_tokens: int, least_divisor: float) -> Room:
    """Allocate for one thread, given a lower bound on ``totals + beta_sum``."""
    width = priors.alpha.size
    alpha, inverses, sums = aligned_zeros(3 * width, np.float32).reshape(3, -1)
    # A weight takes at most 10 roundings, and a sum 5 more than there are vectors. Both the target
    # and a boundary have those errors, and comparing them takes 6 more. The margin is twice that.
    rounding = 2 * (2 * (15 + width // SINGLES) + 6) * 2.0**-24
    with np.errstate(all="ignore"):
        alpha[:], beta = priors.alpha, priors.beta.astype(np.float32)
        underflow = 4 * NEGLIGIBLE * (n_tokens + priors.alpha.sum()) / min(least_divisor, 1.0)
        errors = np.float32(rounding), np.float32(underflow)
    masks = np.zeros(2 * width, np.uint16)
    masks[width - np.arange(SINGLES)] = 1 << np.arange(SINGLES)
    order = np.arange(width, dtype=np.uint32).reshape(-1, SINGLES).T.ravel()
    by_topic = aligned_zeros(width, np.int32), inverses, sums
    by_token = (
        np.zeros(BATCH, np.uint32),
        *aligned_zeros(2 * BATCH * SINGLES, np.float32).reshape(2, -1),
        *aligned_zeros(5 * BATCH, np.float32).reshape(5, -1),
    )
    return Room(alpha, beta, *errors, masks, order, *by_topic, *by_token)


@njit(cache=True)
def deal(docs: np.ndarray, words: np.ndarray, n_words: int) -> tuple[np.ndarray, np.ndarray]:
    """Return an order for tokens that are sorted by document, and where its batches start.

    The tokens are cut into `BATCH` piles. A batch takes the top token of each, unless it already
    has that document or word.
    """
    order, starts = np.empty(docs.size, np.int64), np.zeros(docs.size + 1, np.int64)
    taken, last_batch = np.zeros(BATCH, np.int64), np.zeros(n_words, np.int64)
    batch = n = 0
    while n < docs.size:
        batch, doc = batch + 1, -1
        for pile in range(BATCH):
            i = docs.size * pile // BATCH + taken[pile]
            left = i < docs.size * (pile + 1) // BATCH
            if left and docs[i] != doc and last_batch[words[i]] != batch:
                order[n], doc, last_batch[words[i]] = i, docs[i], batch
                taken[pile] += 1
                n += 1
        starts[batch] = n
    return order, starts[: batch + 1].copy()


@inlined
def _find_rows(state: State, room: Room, i: int) -> _Rows:
    token, old, width = state.tokens[np.uint64(i)], state.labels[np.uint64(i)], room.alpha.size
    return token.doc * width, token.word * width, width - old, room.beta[token.word]


@inlined
def _weights(state: State, word_topic: np.ndarray, room: Room, rows: _Rows, k: int) -> Any:
    """Return a token's weights for a vector of topics, with zero for its present one."""
    doc, word, masks, beta = rows
    in_doc = singles(state.doc_topic, doc + k) + singles(room.alpha, k)
    of_word = singles(word_topic, word + k) + beta
    in_doc = without(in_doc, room.masks[np.uint64(masks + k)])
    return in_doc * (of_word * singles(room.inverses, k))


@inlined
def screen(
    state: State,
    word_topic: np.ndarray,
    own: int,
    start: int,
    stop: int,
    room: Room,
    key: np.uint64,
) -> np.uint64:
    """Set a bit for each token from `start` to `stop` that is not sure to keep its topic.

    The room holds the inverses of ``totals + beta_sum``. If `own` is 1, then `word_topic` counts
    each token, and a token is sure only if no moves of the others could make it reject its draw
    (see `topic_dense`). The loops are separate so that each has many short, independent steps.
    """
    batch, olds, width = state.tokens[start:stop], state.labels[start:stop], room.alpha.size
    for t in range(room.targets.size):
        room.targets[t] = rough_uniform(key, start + t)
        room.leeways[t] = np.float32(SPARE_VALUES - 1 - spare_bits(key, start + t)) / SPARE_VALUES
    for t in range(batch.size):
        doc, word, old = batch[t].doc, batch[t].word, olds[t]
        in_doc = np.float32(state.doc_topic[doc, old] - 1) + room.alpha[old]
        of_word = np.float32(word_topic[word, old] - own) + room.beta[word]
        inverse = room.inverses[old]
        room.stays[t], room.own_inverses[t] = in_doc * (of_word * inverse), inverse
    for t in range(batch.size):
        ahead = state.tokens[np.uint64(min(stop + t, state.tokens.size - 1))].word * width
        running, rows = full(np.float32(0)), _find_rows(state, room, start + t)
        for block in range(0, width, _UNROLLED):
            for k in range(block, block + _UNROLLED, SINGLES):
                if k == width:
                    break
                if k % (2 * SINGLES) == 0:  # A cache line holds two vectors of 16-bit counts.
                    prefetch(word_topic, ahead + k)
                running = running + _weights(state, word_topic, room, rows, k)
        store(room.lanes, t * SINGLES, running)
    sure = np.uint64(0)
    for t in range(0, batch.size, SINGLES):
        total = singles(room.stays, t) + row_sums(room.lanes, t * SINGLES)
        target = singles(room.targets, t) * total - singles(room.stays, t)
        margin = total * room.rounding + room.underflow
        store(room.targets, t, target)
        store(room.margins, t, margin)
        drift = singles(room.own_inverses, t) * (own * batch.size)
        stay = at_most(target + margin, full(np.float32(0)))
        sure |= (stay & at_most(drift, singles(room.leeways, t))) << np.uint64(t)
    return ~sure & np.uint64((1 << batch.size) - 1)


@inlined
def propose(state: State, word_topic: np.ndarray, start: int, rest: np.uint64, room: Room) -> None:
    """Write a topic, or `UNSURE`, for each token that `screen` left."""
    width = room.alpha.size
    while rest:
        t, rest = pop_lowest(rest)
        target, margin, i = room.targets[t], room.margins[t], start + t
        limits = target - cumulate(singles(room.lanes, t * SINGLES))[0]
        store(room.limits, t * SINGLES, limits)
        running, rows, passed = full(np.float32(0)), _find_rows(state, room, i), 0
        for k in range(0, width, SINGLES):
            running = running + _weights(state, word_topic, room, rows, k)
            store(room.sums, k, running)
            passed += count_at_most(running, limits - margin)
        # That many boundaries are surely below the target, so only the next is in doubt.
        topic = room.order[np.uint64(min(passed, width - 1))]
        high = room.limits[np.uint64(t * SINGLES + topic % SINGLES)] + margin
        otherwise = state.labels[np.uint64(i)] if target < -margin else UNSURE
        room.topics[t] = topic if (target > margin) & (room.sums[topic] > high) else otherwise


@uncounted
def invert(
    in_doc: np.ndarray,
    of_word: np.ndarray,
    totals: np.ndarray,
    priors: Priors,
    word: int,
    uniform: float,
    old: int,
) -> np.uint32:
    """Return the topic at which a token's distribution passes `uniform`, from counts without it."""

    def weight(k: int) -> float:
        share = (of_word[k] + priors.beta[word]) / (totals[k] + priors.beta_sum)
        return (in_doc[k] + priors.alpha[k]) * share

    total = 0.0
    for k in range(priors.n_topics):
        total += weight(k)
    remaining = uniform * total - weight(old)
    if remaining >= 0.0:
        for lane in range(SINGLES):
            for k in range(lane, priors.n_topics, SINGLES):
                remaining -= 0.0 if k == old else weight(k)
                if remaining < 0.0:
                    return np.uint32(k)
    return np.uint32(old)
