"""Search for a good start of a topic model's chain. It runs in warm-up, so it need not be exact.

From random labels, a chain often joins two topics and splits a third, and never mends that.
"""

from dataclasses import replace

import numpy as np

from pymc_dirmult.inference.moves import PlannedMove
from pymc_dirmult.inference.topic_sweepers import serial_sweeper, tuned_corpus
from pymc_dirmult.inference.ward import merged_names
from pymc_dirmult.rewrite.dependence import Refusal
from pymc_dirmult.rewrite.matching import match_draws
from pymc_dirmult.rewrite.plan import Point

# A warm-up of fewer sweeps than this would take far longer for the search.
SHORTEST_WARM_UP = 100
_SWEEPS, _MOST_TOPICS = 70, 56
# Under these, spare topics share out a topic's documents rather than its words, and so stay alike.
_ALPHA, _BETA = 0.05, 0.2


def better_start(
    move: PlannedMove, point: Point, priors: list[np.ndarray], rng: np.random.Generator
) -> Point:
    """Sweep with twice the topics and merge the closest, unless the given labels are likelier.

    Any model but LDA, and one with very many topics, keeps its point.
    """
    try:
        corpus = tuned_corpus(move.plan)
    except Refusal:
        return point
    k, (latent,) = corpus.n_topics, move.plan.latents
    if not 1 < k <= _MOST_TOPICS:
        return point
    sweeper = serial_sweeper(move.plan, replace(corpus, n_topics=2 * k))
    sweeper.set_priors([np.array([_ALPHA]), np.array([_BETA])])
    sweeper.set_labels([rng.integers(2 * k, size=latent.size, dtype=np.int8)])
    for _ in range(_SWEEPS):
        sweeper.sweep(rng, 0, None)

    topics, words, counts = sweeper.cells(1)
    sizes, sums = np.bincount(topics, counts, 2 * k), np.zeros((2 * k, corpus.n_words), np.float32)
    sums[topics, words] = np.sqrt(counts * sizes[topics])
    names = merged_names(sums, sizes, k, np.zeros(2 * k, bool))
    assignments = names[sweeper.labels()[0]]
    alpha = np.broadcast_to(priors[0][0], k)
    assignments = _orient_topics(assignments, np.ravel(point[latent.name]), alpha)
    found = {**point, latent.name: assignments.astype(latent.var.dtype).reshape(latent.shape)}

    def logp(start: Point) -> float:
        move.histograms(start)
        return move.logp(start)

    return max(point, found, key=logp)


def _orient_topics(assignments: np.ndarray, initial: np.ndarray, alpha: np.ndarray) -> np.ndarray:
    """Permute the topics to match the `initial` assignments, unless those are uninformative.

    In that case the largest topic takes the largest `alpha`.
    """
    (permutation,) = match_draws(assignments[None], initial, np.zeros(alpha.size, int))
    match_count = np.count_nonzero(permutation[assignments] == initial)
    # The best matching of random assignments exceeds chance by about sqrt(2 * size * log(topics)).
    is_informative = match_count > initial.size / alpha.size + 4 * np.sqrt(initial.size)
    if not is_informative and np.ptp(alpha) > 0:
        ranks = np.bincount(assignments, minlength=alpha.size).argsort().argsort()
        permutation = alpha.argsort()[ranks]
    return permutation[assignments]
