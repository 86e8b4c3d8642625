"""The tables of Dirichlet-multinomial components, and a row's move together with its tables.

Tables that were drawn under one concentration rule out a component with another, and a drawn alpha
favours the rows that it was drawn from. So a row is offered each component by the mean alpha that
the other rows give it, and takes new tables there.
"""

import math

import numpy as np

from pymc_dirmult.kernels.clusters import Mixture, count, gumbel, log_fit, log_weight
from pymc_dirmult.kernels.special import (
    STIRLING_FROM,
    log1p,
    log_rising,
    stirling_step,
    stirling_tails,
)
from pymc_dirmult.kernels.stream import (
    GOLDEN,
    exponential,
    inner,
    kernel,
    uniform,
    uniform_at,
)

# While one observation in this many opens a table, trying each is cheaper than jumping.
_WALK = 64.0
_TINY = 1e-150
_RESCALINGS = 3


@kernel
def log_risings(a: np.ndarray, n: np.ndarray) -> None:
    """Overwrite `a` with `log_rising` at each element. Having no branches, it is vectorised."""
    for i in range(a.size):
        x = max(a[i], _TINY)
        before, after = 1.0, 1.0
        for j in range(int(STIRLING_FROM)):
            before *= x + j
            after *= x + n[i] + j
        base = x + STIRLING_FROM
        shifted = stirling_step(base, n[i])[0] - stirling_tails(base)[0]
        a[i] = shifted + n[i] * (log1p(base - 1.0) - 1.0) - log1p(after / before - 1.0)


@inner
def _count_tables(alpha: float, n: int, stream: np.ndarray) -> int:
    """Draw the tables at which `n` observations sit.

    With j seated, the next opens a table with probability ``alpha / (alpha + j)``.
    """
    key, tables = stream[0], 1
    j = n if _WALK * (alpha + 1) >= n else int(_WALK * (alpha + 1))
    for seated in range(1, j):
        tables += uniform_at(key, seated) * (alpha + seated) < alpha
    stream[0] = key + np.uint64(j) * GOLDEN
    while j < n:
        # The probability only falls: jump as if it stayed, then thin by how far it fell.
        gap = exponential(stream) / math.log1p(alpha / j)
        if not gap < n - j:
            break
        landing = j + int(gap)
        tables += uniform(stream) * (alpha + landing) < alpha + j
        j = landing + 1
    return tables


@kernel
def draw_tables(
    alpha: np.ndarray, counts: np.ndarray, tables: np.ndarray, stream: np.ndarray
) -> None:
    """Overwrite `tables` with a draw for each of some positive counts, under its own alpha."""
    for i in range(counts.size):
        tables[i] = _count_tables(alpha[i], counts[i], stream)


@kernel
def draw_sorted_tables(
    alpha: np.ndarray, counts: np.ndarray, tables: np.ndarray, stream: np.ndarray
) -> None:
    """Do as `draw_tables` for ascending counts, given `tables` of ones.

    The small counts seat their next observations side by side, which is vectorised.
    """
    first, stop = 0, counts.size
    while stop and counts[stop - 1] > _WALK:
        stop -= 1
        tables[stop] = _count_tables(alpha[stop], int(counts[stop]), stream)
    for j in range(1, int(_WALK), 2):
        while first < stop and counts[first] <= j:
            first += 1
        key, own, sizes, opened = (
            stream[0],
            alpha[first:stop],
            counts[first:stop],
            tables[first:stop],
        )
        for i in range(own.size):
            # One uniform says whether both of the next two open a table, and whether either does.
            a, b = own[i], own[i] if sizes[i] > j + 1 else 0.0
            target = uniform_at(key, i + 1) * (a + j) * (b + j + 1)
            opened[i] += (target < a * b) + (target < a * (b + j + 1) + b * j)
        stream[0] = key + np.uint64(own.size) * GOLDEN


@inner
def _log_scaled(room: np.ndarray, n_cells: int, n: int, factor: float) -> float:
    """Return the log probability of some rows, as sequences, with their alpha times a factor.

    ``room[0]`` holds alpha at their cells and then its sum for each row, and ``room[1]`` the counts
    and the lengths.
    """
    alphas, terms, logp = room[0], room[2][:n], 0.0
    for i in range(n):
        terms[i] = alphas[i] * factor
    log_risings(terms, room[1])
    for i in range(n):
        logp += terms[i] if i < n_cells else -terms[i]
    return logp


@inner
def _gather(
    state: Mixture, k: int, alpha: np.ndarray, counts: np.ndarray, room: np.ndarray
) -> tuple[int, int]:
    """Lay a component's rows out for `_log_scaled`, and return where its two parts end."""
    n = 0
    for row in range(state.labels.size):
        if state.labels[row] == k:
            for i in range(state.indptr[row], state.indptr[row + 1]):
                room[0, n], room[1, n] = alpha[np.uint64(state.columns[i])], counts[i]
                n += 1
    n_cells = n
    for row in range(state.labels.size):
        if state.labels[row] == k:
            room[0, n], room[1, n] = state.concentrations[k], state.lengths[row]
            n += 1
    return n_cells, n


@kernel
def rescale(
    state: Mixture, alpha: np.ndarray, counts: np.ndarray, room: np.ndarray, shifts: np.ndarray
) -> None:
    """Add to `shifts` a move of each log concentration, by Metropolis steps without the tables.

    `counts` are the observations. `room` has three rows, each with space for all cells and rows.
    """
    for k in range(shifts.size):
        n_cells, n = _gather(state, k, alpha[k], counts, room)
        current, step = -np.inf, 0.0
        for _ in range(1 + _RESCALINGS):
            shift = shifts[k] + step
            logp = _log_scaled(room, n_cells, n, math.exp(shift))
            logp += shift - 1.5 * math.log1p(state.concentrations[k] * math.exp(shift))
            if logp > current - exponential(state.stream):
                current, shifts[k] = logp, shift
            # Mostly two posterior deviations, if each non-zero cell says what it usually does.
            size = 1.0 if uniform(state.stream) < 0.1 else 4 / math.sqrt(n_cells + 4.0)
            step = math.copysign(size * (0.5 + uniform(state.stream)), uniform(state.stream) - 0.5)


@inner
def _mean_alphas(state: Mixture, row: int, k: int, alphas: np.ndarray) -> None:
    """Write a component's mean alpha at each of a row's cells."""
    scale, start = state.concentrations[k] / (state.totals[k] + state.beta[-1]), state.indptr[row]
    cells = state.cells[k]
    for i in range(state.indptr[row + 1] - start):
        column = np.uint64(state.columns[np.uint64(start + i)])
        alphas[i] = scale * (cells[column] + state.beta[column])


@inner
def _log_excess(state: Mixture, row: int, k: int) -> float:
    """Return how much likelier a row's tables are with the shares unknown than at their mean."""
    logp, total = log_fit(state, row, k)
    for i in range(state.indptr[row], state.indptr[row + 1]):
        column = state.columns[i]
        logp -= state.counts[i] * math.log(state.cells[k, column] + state.beta[column])
    return logp + total * math.log(state.totals[k] + state.beta[-1])


@inner
def _offer(state: Mixture, row: int, counts: np.ndarray, room: np.ndarray) -> int:
    """Draw a component for a row that was taken out, as if each had its mean alpha."""
    terms, repeated, n, n_components = room[0], room[1], counts.size, state.sizes.size
    for k in range(n_components):
        _mean_alphas(state, row, k, terms[k * n :])
        for i in range(n):
            repeated[np.uint64(k * n + i)] = counts[i]
    log_risings(terms[: n_components * n], repeated)
    best, chosen = -np.inf, state.labels[row]
    for k in range(n_components):
        weight = log_weight(state.sizes, state.gamma, state.restaurant, k) + gumbel(state.stream)
        weight -= log_rising(state.concentrations[k], state.lengths[row])
        for term in terms[k * n : (k + 1) * n]:
            weight += term
        if weight > best:
            best, chosen = weight, k
    return chosen


@kernel
def reseat(state: Mixture, counts: np.ndarray, room: np.ndarray) -> None:
    """Move each free row and its tables by Metropolis-Hastings.

    `counts` are the observations behind the tables. `room` has two rows, each with space for the
    cells of any row in every component.
    """
    for row in state.free:
        own = slice(state.indptr[row], state.indptr[row + 1])
        tables, kept = state.counts[own], room[1]
        count(state, row, -1.0)
        old, new = state.labels[row], _offer(state, row, counts[own], room)
        if new != old:
            level = _log_excess(state, row, old) - exponential(state.stream)
            for i in range(tables.size):
                kept[i] = tables[i]
            _mean_alphas(state, row, new, room[0])
            draw_tables(room[0], counts[own], tables, state.stream)
            if _log_excess(state, row, new) > level:
                state.labels[row] = new
            else:
                for i in range(tables.size):
                    tables[i] = kept[i]
        count(state, row, 1.0)
