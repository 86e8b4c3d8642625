"""The topic sweep for few topics: every weight of a token, for a batch of tokens at a time.

Tokens that share neither document nor word affect each other only through the topic totals, so a
batch of them is proposed side by side, with the whole batch left out of the totals. That can only
overstate a weight. Each token in turn then accepts its proposal with the ratio of the true weight
to the overstated one, or else draws from its true conditional. This is rejection sampling: the
result is distributed exactly as if the tokens had been drawn one by one.
"""

import numpy as np

from pymc_dirmult.kernels.simd import SINGLES, pop_lowest, singles, store
from pymc_dirmult.kernels.stream import uniform_at
from pymc_dirmult.kernels.topic_batch import UNSURE, Room, invert, propose, screen
from pymc_dirmult.kernels.topic_state import (
    SPARE_VALUES,
    Priors,
    State,
    spare_bits,
    uncounted,
)


@uncounted
def sweep(
    state: State,
    word_topic: np.ndarray,
    starts: np.ndarray,
    priors: Priors,
    room: Room,
    key: np.uint64,
) -> int:
    """Redraw every label, keeping the counts up to date, and return how many changed."""
    tokens, labels, doc_topic, totals = state
    beta_sum, least, moved = priors.beta_sum, room.least, 0
    for b in range(starts.size - 1):
        start, stop = starts[b], starts[b + 1]
        for k in range(totals.size):
            least[k] = totals[k]
        for old in labels[start:stop]:
            least[old] -= 1
        for k in range(0, totals.size, SINGLES):
            store(room.inverses, k, 1.0 / (singles(least, k) + beta_sum))
        rest = screen(state, word_topic, 1, start, stop, room, key)
        propose(state, word_topic, start, rest, room)
        while rest:
            t, rest = pop_lowest(rest)
            i, new = start + t, room.topics[t]
            doc, word = tokens[np.uint64(i)].doc, tokens[np.uint64(i)].word
            old = labels[np.uint64(i)]
            doc_topic[doc, old] -= 1
            word_topic[word, old] -= 1
            totals[old] -= 1
            if new == UNSURE:
                first = uniform_at(key, i)
                new = invert(doc_topic[doc], word_topic[word], least, priors, word, first, old)
            # The ratio is above ``1 - size / (least + beta_sum)``, which nearly always settles it.
            if room.inverses[new] * np.float32(stop - start) > room.leeways[t]:
                second = (spare_bits(key, i) + uniform_at(key, -1 - 2 * i)) / SPARE_VALUES
                if second * (totals[new] + beta_sum) >= least[new] + beta_sum:
                    third = uniform_at(key, -2 - 2 * i)
                    new = invert(doc_topic[doc], word_topic[word], totals, priors, word, third, old)
            doc_topic[doc, new] += 1
            word_topic[word, new] += 1
            totals[new] += 1
            labels[np.uint64(i)] = new
            moved += new != old
    return moved
