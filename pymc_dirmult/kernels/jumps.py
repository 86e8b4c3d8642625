"""Exact moves of many of a mixture's labels at once: splits, merges and swaps.

Each returns its log Hastings ratio. The argument `room` has space for every free row.
"""

import math

import numpy as np

from pymc_dirmult.kernels.clusters import Mixture, count, log_join, log_seating, put
from pymc_dirmult.kernels.components import prior_concentration
from pymc_dirmult.kernels.stream import below, exponential, inner, kernel, uniform

SPLIT_OR_MERGE, MERGE_AND_SPLIT, SWAP = range(3)
# A split gives the new component a log concentration about this far from the old one's.
_SPREAD = 0.3


@inner
def _members(state: Mixture, a: int, b: int, room: np.ndarray) -> int:
    """List the free rows of two components in random order, and return their number."""
    n = 0
    for row in state.free:
        if state.labels[row] == a or state.labels[row] == b:
            place = below(state.stream, n + 1)
            room[n] = room[place]
            room[place] = row
            n += 1
    return n


@inner
def _take_out(state: Mixture, rows: np.ndarray) -> None:
    for row in rows:
        count(state, row, -1.0)


@inner
def _gather(state: Mixture, rows: np.ndarray, k: int) -> float:
    """Put rows into one component, and return the log probability of that."""
    logp = 0.0
    for row in rows:
        logp += log_join(state, row, k)
        put(state, row, k)
    return logp


@inner
def _allocate(state: Mixture, rows: np.ndarray, i: int, j: int, replay: bool) -> float:
    """Share rows between the components of `i` and `j`, each given those before it (Dahl 2003).

    With `replay`, each goes where its label says. Return the log of the probability of the result
    over that of proposing it.
    """
    a, b = state.labels[i], state.labels[j]
    log_ratio = log_join(state, i, a)
    put(state, i, a)
    log_ratio += log_join(state, j, b)
    put(state, j, b)
    for row in rows:
        if row != i and row != j:
            first, second = log_join(state, row, a), log_join(state, row, b)
            both = max(first, second) + math.log1p(math.exp(-abs(first - second)))
            log_ratio += both
            if not replay:
                state.labels[row] = a if uniform(state.stream) < math.exp(first - both) else b
            count(state, row, 1.0)
    return log_ratio


@inner
def _log_birth(old: float, new: float) -> float:
    """Return the log prior density of a new log concentration, less that of proposing it."""
    prior = math.log(0.5 * new) - 1.5 * math.log1p(new)
    proposal = -0.5 * (math.log(new / old) / _SPREAD) ** 2 - math.log(_SPREAD * 2.5066282746310002)
    return prior - proposal


@inner
def _split(state: Mixture, i: int, j: int, b: int, room: np.ndarray) -> float:
    """Part the component of rows `i` and `j`, sending `j` to `b`."""
    a, concentrations, log_ratio = state.labels[i], state.concentrations, 0.0
    if concentrations.size and not state.sizes[b]:
        radius = math.sqrt(2 * exponential(state.stream))
        normal = radius * math.cos(2 * math.pi * uniform(state.stream))
        concentrations[b] = concentrations[a] * math.exp(_SPREAD * normal)
        log_ratio += _log_birth(concentrations[a], concentrations[b])
    rows = room[: _members(state, a, a, room)]
    _take_out(state, rows)
    log_ratio -= _gather(state, rows, a)
    _take_out(state, rows)
    state.labels[j] = b
    return log_ratio + _allocate(state, rows, i, j, np.bool_(False))


@inner
def _merge(state: Mixture, i: int, j: int, room: np.ndarray) -> float:
    """Send the free rows of the component of `j` to that of `i`. This undoes `_split`."""
    a, b, concentrations = state.labels[i], state.labels[j], state.concentrations
    rows = room[: _members(state, a, b, room)]
    _take_out(state, rows)
    log_ratio = -_allocate(state, rows, i, j, np.bool_(True))
    _take_out(state, rows)
    log_ratio += _gather(state, rows, a)
    if concentrations.size and not state.sizes[b]:
        log_ratio -= _log_birth(concentrations[a], concentrations[b])
        concentrations[b] = prior_concentration(state.stream)
    return log_ratio


@inner
def _split_or_merge(state: Mixture, i: int, j: int, room: np.ndarray) -> float:
    """Merge the rows' components, or split their one into any that has no free row."""
    n_vacant, b = np.int64(0), np.int64(0)
    for k in range(state.sizes.size):
        if state.sizes[k] == state.n_known[k]:
            n_vacant += 1
            b = b if below(state.stream, n_vacant) else np.int64(k)
    if state.labels[i] != state.labels[j]:
        return _merge(state, i, j, room) - math.log(n_vacant + 1.0)
    return _split(state, i, j, b, room) + math.log(float(n_vacant)) if n_vacant else -np.inf


@inner
def _merge_and_split(state: Mixture, i: int, j: int, room: np.ndarray) -> float:
    """Merge two components and split any one, which needs no empty component on the way."""
    a, b = state.labels[i], state.labels[j]
    if a == b:
        return -np.inf
    log_ratio = _merge(state, i, j, room)
    log_ratio -= math.log(state.sizes[a] - state.n_known[a] - 1.0)
    i = state.free[below(state.stream, state.free.size)]
    n = _members(state, state.labels[i], state.labels[i], room)
    if n < 2:
        return -np.inf
    j = room[1] if room[0] == i else room[0]
    return log_ratio + math.log(n - 1.0) + _split(state, i, j, b, room)


@inner
def _log_known_seating(state: Mixture) -> float:
    """Return what the concentrations add for the rows whose labels are known."""
    logp = 0.0
    for row in state.known[: state.known.size if state.concentrations.size else 0]:
        tables = np.int64(0)
        for i in range(state.indptr[row], state.indptr[row + 1]):
            tables += state.counts[i]
        logp += log_seating(state.concentrations, state.labels[row], tables, state.lengths[row])
    return logp


@inner
def _swap(state: Mixture, i: int, room: np.ndarray) -> float:
    """Exchange the free rows of two components, which matters if the prior tells them apart.

    One is that of row `i`. The other is any component, or as often that of a known row.
    """
    k, known, concentrations = state.sizes.size, state.known, state.concentrations
    a, b = state.labels[i], below(state.stream, k)
    if known.size and uniform(state.stream) < 0.5:
        b = state.labels[known[below(state.stream, known.size)]]
    if a == b:
        return -np.inf
    first = room[: _members(state, a, a, room)]
    rest = room[first.size :]
    second = rest[: _members(state, b, b, rest)]
    odds_a = 1 / k + state.n_known[a] / max(known.size, 1)
    odds_b = 1 / k + state.n_known[b] / max(known.size, 1)
    log_ratio = math.log(first.size * odds_a + second.size * odds_b)
    log_ratio -= math.log(first.size * odds_b + second.size * odds_a)
    for sign in range(-1, 2, 2):
        _take_out(state, first)
        _take_out(state, second)
        if sign > 0:
            a, b = b, a
            if concentrations.size:
                concentrations[a], concentrations[b] = concentrations[b], concentrations[a]
        log_ratio += sign * (_gather(state, first, a) + _gather(state, second, b))
        log_ratio += sign * _log_known_seating(state)
    return log_ratio


@kernel
def jump(
    state: Mixture, kind: int, labels: np.ndarray, concentrations: np.ndarray, room: np.ndarray
) -> bool:
    """Try one move, and tell whether it was accepted. Copies of the state serve to undo it."""
    n = state.free.size
    if n < 2 or state.sizes.size < 2:
        return False
    first, gap = below(state.stream, n), 1 + below(state.stream, n - 1)
    i, j = state.free[first], state.free[(first + gap) % n]
    if kind == SPLIT_OR_MERGE:
        log_ratio = _split_or_merge(state, i, j, room)
    elif kind == MERGE_AND_SPLIT:
        log_ratio = _merge_and_split(state, i, j, room)
    else:
        log_ratio = _swap(state, i, room)
    if -exponential(state.stream) < log_ratio:
        return True
    for k in range(concentrations.size):
        state.concentrations[k] = concentrations[k]
    for row in state.free:
        if state.labels[row] != labels[row]:
            count(state, row, -1.0)
            put(state, row, labels[row])
    return False
