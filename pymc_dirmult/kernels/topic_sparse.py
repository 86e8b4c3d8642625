"""The topic sweep for many topics, whose cost follows the few topics that a word is in.

Within a document, ``shares[k] = (doc_topic[d, k] + alpha[k]) / (totals[k] + sum(beta))`` changes in
only two places when a token moves. A token's weights then fall into three parts:

- *stay*, the whole weight of its present topic, which settles most draws;
- *listed*, ``word_topic[v, k] * shares[k]`` over the other topics that its word is in;
- *prior*, ``beta[v] * shares[k]`` over all other topics, which is seldom reached.

The last part is given room by an upper bound on the sum of the shares. A draw that lands there has
the true sum worked out, and is made afresh if it lies beyond it, so the bound affects only speed.
"""

from typing import Any, NamedTuple

import numpy as np
from numba import njit

from pymc_dirmult.kernels.simd import (
    DOUBLES,
    SINGLES,
    aligned_zeros,
    count_at_most,
    cumulate,
    doubles,
    find,
    full,
    gather,
    padded,
    prefetch,
    store,
)
from pymc_dirmult.kernels.special import exact, inlined
from pymc_dirmult.kernels.stream import uniform_at
from pymc_dirmult.kernels.topic_state import Cells, Priors, State

# How many tokens ahead a word's list is fetched into the cache.
_LOOKAHEAD = 4


class WordLists(NamedTuple):
    """Each word's topics and its count in each, in no order.

    Word ``v`` fills ``lengths[v]`` slots from ``starts[v]`` on. Its other slots, up to a whole
    number of vectors, hold a count of zero for the topic after the last.
    """

    starts: np.ndarray
    lengths: np.ndarray
    topics: np.ndarray
    counts: np.ndarray

    @classmethod
    def allocate(cls, frequencies: np.ndarray, n_topics: int) -> "WordLists":
        """Make room for words with these numbers of tokens, one of which may be on the move."""
        starts = np.append(0, padded(np.minimum(frequencies + 1, n_topics), DOUBLES).cumsum())
        size = padded(starts[-1], SINGLES)
        slots = aligned_zeros(size, np.uint32), aligned_zeros(size, np.int32)
        return cls(starts, np.zeros(frequencies.size, np.int32), *slots)


@inlined
def _slot_of(lists: WordLists, word: int, topic: int) -> int:
    """Return the slot of a topic in a word's list, or else the first free one."""
    start = lists.starts[word]
    slot = stop = start + lists.lengths[word]
    for j in range(start, stop, DOUBLES):
        lane = find(lists.topics, j, topic)
        slot = j + lane if lane < DOUBLES else slot
    return slot


@inlined
def _add(lists: WordLists, word: int, topic: int, slot: int) -> None:
    lists.lengths[word] += lists.counts[np.uint64(slot)] == 0
    lists.topics[np.uint64(slot)] = topic
    lists.counts[np.uint64(slot)] += 1


@inlined
def _remove(lists: WordLists, word: int, slot: int, no_topic: int) -> None:
    topics, counts, at = lists.topics, lists.counts, np.uint64(slot)
    counts[at] -= 1
    if counts[at] == 0:
        lists.lengths[word] -= 1
        last = np.uint64(lists.starts[word] + lists.lengths[word])
        topics[at], counts[at] = topics[last], counts[last]
        topics[last], counts[last] = no_topic, 0


@njit(cache=True)
def relist(state: State, lists: WordLists, n_topics: int) -> None:
    """Fill the lists from the labels."""
    lists.lengths[:], lists.topics[:], lists.counts[:] = 0, n_topics, 0
    for i, token in enumerate(state.tokens):
        topic = state.labels[i]
        _add(lists, token.word, topic, _slot_of(lists, token.word, topic))


@njit(cache=True)
def listed_cells(lists: WordLists) -> Cells:
    """Return the topic, the word and the count of each filled slot."""
    cells, n = np.empty((3, lists.lengths.sum()), np.int64), 0
    for word, length in enumerate(lists.lengths):
        for slot in range(lists.starts[word], lists.starts[word] + length):
            cells[0, n], cells[1, n], cells[2, n] = lists.topics[slot], word, lists.counts[slot]
            n += 1
    return cells[0], cells[1], cells[2]


@inlined
def _share(state: State, priors: Priors, doc: int, topic: int, change: int) -> float:
    """Return a topic's share in a document, were `change` more of its tokens in that topic."""
    in_doc = (state.doc_topic[doc, topic] + change) + priors.alpha[topic]
    return in_doc / ((state.totals[topic] + change) + priors.beta_sum)


@inlined
def _enter(state: State, priors: Priors, doc: int, shares: np.ndarray) -> float:
    """Write a document's shares, and return their sum."""
    width, running = state.totals.size, full(0.0)
    for k in range(0, width, DOUBLES):
        in_doc = doubles(state.doc_topic, doc * width + k) + doubles(priors.alpha, k)
        store(shares, k, in_doc / (doubles(state.totals, k) + priors.beta_sum))
        running = running + doubles(shares, k)
    return cumulate(running)[1]


@inlined
def _sum_shares(shares: np.ndarray, sums: np.ndarray) -> tuple[Any, float]:
    """Write the running sums of the shares, lane by lane, and `cumulate` the lanes."""
    running = full(0.0)
    for k in range(0, sums.size, DOUBLES):
        running = running + doubles(shares, k)
        store(sums, k, running)
    return cumulate(running)


@inlined
def _sum_listed(
    lists: WordLists, word: int, old: int, shares: np.ndarray, sums: np.ndarray
) -> tuple[Any, float, int]:
    """Do as `_sum_shares` for a word's listed weights, and find the slot of topic `old`."""
    start, running, slot = lists.starts[word], full(0.0), 0
    for j in range(0, lists.lengths[word], DOUBLES):
        running = running + gather(lists.topics, start + j, shares) * doubles(
            lists.counts, start + j
        )
        store(sums, j, running)
        lane = find(lists.topics, start + j, old)
        slot = j + lane if lane < DOUBLES else slot
    before, total = cumulate(running)
    return before, total, start + slot


@inlined
def _locate(sums: np.ndarray, size: int, limits: Any) -> int:
    """Return the index of the weight in which a target falls, taking them lane after lane.

    ``sums[:size]`` holds the running sums within each lane, and `limits` is the target
    less the weight of the earlier lanes. The index is below `size` whatever the numbers are.
    """
    passed = 0
    for j in range(0, size, DOUBLES):
        passed += count_at_most(doubles(sums, j), limits)
    lane = count_at_most(full(0.0), limits) - 1
    index = lane + DOUBLES * (passed - lane * (size // DOUBLES))
    return index if 0 <= index < size else size - 1


@exact
def sweep(state: State, lists: WordLists, priors: Priors, key: np.uint64) -> int:
    """Redraw every label, keeping the counts up to date, and return how many changed."""
    tokens, labels, doc_topic, totals = state
    width, moved, doc, bound = totals.size, 0, -1, 0.0
    shares = aligned_zeros(width + 1, np.float64)
    listed_sums, prior_sums = aligned_zeros(width, np.float64), aligned_zeros(width, np.float64)
    for i, token in enumerate(tokens):
        if token.doc != doc:
            doc, bound = token.doc, _enter(state, priors, token.doc, shares)
        ahead = lists.starts[tokens[np.uint64(min(i + _LOOKAHEAD, tokens.size - 1))].word]
        prefetch(lists.topics, ahead)
        prefetch(lists.counts, ahead)

        word, old, beta = token.word, labels[i], priors.beta[token.word]
        with_token, without = shares[old], _share(state, priors, token.doc, old, -1)
        shares[old] = 0.0
        listed_before, listed, old_slot = _sum_listed(lists, word, old, shares, listed_sums)
        stay = (lists.counts[np.uint64(old_slot)] - 1 + beta) * without
        target = uniform_at(key, i) * (stay + listed + beta * bound) - stay
        new, slot = old, old_slot
        if target >= listed:
            prior_before, others = _sum_shares(shares, prior_sums)
            bound = others + with_token
            if target >= listed + beta * others:
                target = uniform_at(key, -1 - i) * (stay + listed + beta * others) - stay
            if target >= listed:
                new = np.uint32(_locate(prior_sums, width, (target - listed) / beta - prior_before))
                slot = _slot_of(lists, word, new)
        if 0.0 <= target < listed:
            size = (lists.lengths[word] + DOUBLES - 1) & -DOUBLES
            slot = lists.starts[word] + _locate(listed_sums, size, target - listed_before)
            new = lists.topics[np.uint64(slot)]
        if new == old or new >= priors.n_topics:  # Only rounding can land on the padding.
            shares[old] = with_token
            continue

        joined = _share(state, priors, token.doc, new, 1)
        bound += max(without - with_token, 0.0) + max(joined - shares[new], 0.0)
        shares[old], shares[new], labels[i] = without, joined, new
        doc_topic[token.doc, old] -= 1
        doc_topic[token.doc, new] += 1
        totals[old] -= 1
        totals[new] += 1
        _add(lists, word, new, slot)
        _remove(lists, word, old_slot, priors.n_topics)
        moved += 1
    return moved
