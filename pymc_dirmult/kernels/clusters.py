"""A mixture's labels, with its weights and its components' shares integrated out.

Every move is made of taking rows out and putting them back. The product of the probabilities with
which rows go back, one after another, is the joint probability of the result.

Dirichlet-multinomial components use the same moves. Seat the observations of each cell at the
tables of a Chinese restaurant (Teh et al. 2006). Given the numbers of tables, a component's mean
shares enter as a multinomial's would, and its concentration adds one factor for each row.
"""

import math
from typing import NamedTuple

import numpy as np

from pymc_dirmult.kernels.special import log_rising
from pymc_dirmult.kernels.stream import exponential, inner, kernel

# Up to this count, multiplying out a rising factorial is faster than taking its log.
_SHORT = 8
# Uniforms of 53 bits give no finite `gumbel` above this.
_MOST_NOISE = 37.0


class Mixture(NamedTuple):
    """One chain's state.

    Attributes
    ----------
    indptr, columns, counts : ndarray of int64
        The rows, as a CSR matrix. With Dirichlet-multinomial components, the counts are tables.
    lengths : ndarray, shape (rows,)
        The observations in each row.
    free, known : ndarray of int64
        The rows whose labels move, and the others.
    labels : ndarray of int64, shape (rows,)
    sizes, totals : ndarray, shape (components,)
        The rows in each component, and the sum of their counts.
    n_known : ndarray, shape (components,)
        The rows in each component whose labels are known.
    cells : ndarray, shape (components, columns)
        Those counts by column.
    gamma : ndarray, shape (components,)
        The Dirichlet prior of the weights, or the concentration of the `restaurant`, repeated.
    beta : ndarray, shape (columns + 1,)
        The Dirichlet prior of a component's shares, and then its sum.
    concentrations : ndarray
        One for each Dirichlet-multinomial component; none for multinomial ones.
    restaurant : bool
        Whether the labels follow a Chinese restaurant process.
    stream : ndarray of uint64, shape (1,)
        The state of the random numbers.
    """

    indptr: np.ndarray
    columns: np.ndarray
    counts: np.ndarray
    lengths: np.ndarray
    free: np.ndarray
    known: np.ndarray
    labels: np.ndarray
    sizes: np.ndarray
    totals: np.ndarray
    n_known: np.ndarray
    cells: np.ndarray
    gamma: np.ndarray
    beta: np.ndarray
    concentrations: np.ndarray
    restaurant: bool
    stream: np.ndarray


@inner
def count(state: Mixture, row: int, sign: float) -> None:
    """Add a row to its component, or take it out."""
    k, columns, counts, total = state.labels[row], state.columns, state.counts, 0
    cells = state.cells[k]
    for i in range(state.indptr[row], state.indptr[row + 1]):
        cells[np.uint64(columns[i])] += sign * counts[i]
        total += counts[i]
    state.sizes[k] += sign
    state.totals[k] += sign * total


@kernel
def recount(state: Mixture) -> None:
    """Count the rows into the components that their labels name."""
    for k in range(state.sizes.size):
        if state.totals[k]:
            for column in range(state.cells.shape[1]):
                state.cells[k, column] = 0.0
        state.sizes[k] = state.totals[k] = 0.0
    for row in range(state.labels.size):
        count(state, row, 1.0)


@kernel
def dense_logp(cells: np.ndarray, prior: np.ndarray) -> float:
    """Return the log probability of rows as sequences, given a Dirichlet prior and then its sum."""
    logp = 0.0
    for row in range(cells.shape[0]):
        total = 0.0
        for column in range(cells.shape[1]):
            if cells[row, column]:
                logp += log_rising(prior[column], cells[row, column])
                total += cells[row, column]
        logp -= log_rising(prior[-1], total)
    return logp


@inner
def log_fit(state: Mixture, row: int, k: int) -> tuple[float, int]:
    """Return the log probability of a row's counts given those in a component, and their sum."""
    cells, beta, columns, counts = state.cells[k], state.beta, state.columns, state.counts
    logp, product, total = 0.0, 1.0, 0
    for i in range(state.indptr[row], state.indptr[row + 1]):
        column, count = np.uint64(columns[i]), counts[i]
        base = cells[column] + beta[column]
        total += count
        if count > _SHORT or not 1e-100 < base < 1e20:
            logp += log_rising(base, float(count))
            continue
        for j in range(count):
            product *= base + j
        if not 1e-100 < product < 1e100:
            logp += math.log(product)
            product = 1.0
    return logp + math.log(product) - log_rising(state.totals[k] + beta[-1], float(total)), total


@inner
def log_weight(sizes: np.ndarray, gamma: np.ndarray, restaurant: bool, k: int) -> float:
    """Return the log prior weight of a label. A restaurant's new table is any of its empty ones."""
    if not restaurant:
        return math.log(sizes[k] + gamma[k])
    if sizes[k]:
        return math.log(sizes[k])
    n_empty = 0
    for j in range(sizes.size):
        n_empty += sizes[j] == 0
    return math.log(gamma[k] / n_empty)


@inner
def log_seating(concentrations: np.ndarray, k: int, tables: int, length: float) -> float:
    """Return the factor that a component's concentration adds for one row."""
    if not concentrations.size:
        return 0.0
    return tables * math.log(concentrations[k]) - log_rising(concentrations[k], length)


@inner
def log_join(state: Mixture, row: int, k: int) -> float:
    """Return the log probability, but for a constant, with which a row goes into a component."""
    fit, total = log_fit(state, row, k)
    weight = log_weight(state.sizes, state.gamma, state.restaurant, k)
    return weight + fit + log_seating(state.concentrations, k, total, state.lengths[row])


@inner
def put(state: Mixture, row: int, k: int) -> None:
    """Add a row that was taken out to a component."""
    state.labels[row] = k
    count(state, row, 1.0)


@inner
def gumbel(stream: np.ndarray) -> float:
    """Draw the noise under which the largest of some log weights is a draw from them."""
    return -math.log(exponential(stream))


@kernel
def sweep(state: Mixture) -> None:
    """Redraw each free label from its exact conditional."""
    sizes, concentrations = state.sizes, state.concentrations
    for row in state.free:
        count(state, row, -1.0)
        blank, total, best, chosen = np.nan, np.int64(0), -np.inf, state.labels[row]
        for k in range(sizes.size):
            if sizes[k] or not state.restaurant:
                weight = log_join(state, row, k)
            else:
                # A restaurant's empty tables differ in their concentrations at most.
                if math.isnan(blank):
                    blank, total = log_fit(state, row, k)
                    blank += log_weight(sizes, state.gamma, state.restaurant, k)
                weight = blank + log_seating(concentrations, k, total, state.lengths[row])
            if weight > best - _MOST_NOISE:
                weight += gumbel(state.stream)
                if weight > best:
                    best, chosen = weight, k
        put(state, row, chosen)
