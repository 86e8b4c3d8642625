"""Each category's variance and zeros, in the data and in tables simulated from a fit."""

from typing import NamedTuple

import numpy as np

from pymc_dirmult.kernels.draws import dirichlet, in_streams
from pymc_dirmult.stats.digest import Digest, evenly_spaced

# Tables are simulated this often, and fewer times, down to the least, to draw this many cells.
_MOST, _LEAST, _CELLS = 1000, 100, 2e6
# Of a taller table, an even sample of rows stands for the whole.
_LARGEST_TABLE, _LEAST_ROWS = 50_000, 1000


class Replicates(NamedTuple):
    """Two statistics of each category, among `n_groups` groups.

    The first is the variance of its shares between groups, as a multiple of the multinomial's. The
    second is the fraction of groups without it.

    Attributes
    ----------
    observed : ndarray, shape (statistics, categories)
    simulated : ndarray, shape (replicates, model or multinomial, statistics, categories)
    """

    observed: np.ndarray
    simulated: np.ndarray
    n_groups: int


def replicate(
    table: Digest, columns: np.ndarray, n_shown: int, rng: np.random.Generator
) -> Replicates:
    """Simulate some `columns`, which share the budget of cells with `n_shown` in all tables."""
    rows = np.flatnonzero(table.counts.totals)
    rows = rows[evenly_spaced(rows.size, max(_LEAST_ROWS, _LARGEST_TABLE // n_shown))]
    sample = table if rows.size == table.counts.shape[0] else table.take(rows)
    n, counts = sample.counts.totals, sample.counts.matrix[:, columns].toarray()
    draws = evenly_spaced(table.table.n_draws, n_replicates(rows.size * n_shown))
    pooled = _with_rest(table.category_totals + table.seen / table.seen.sum(), columns)
    typical = _with_rest(sample.typical_alpha, columns)[sample.profile]
    shares = typical / typical.sum(axis=-1, keepdims=True)
    if table.n_profiles == 1:
        shares = pooled / pooled.sum()

    simulated = np.empty((draws.size, 2, 2, columns.size))

    def fill(span: slice, stream: np.random.Generator) -> None:
        alpha = _with_rest(sample.alpha(draws[span]), columns)
        theta, pi = dirichlet(alpha[:, sample.profile], stream), shares
        if table.n_profiles == 1:
            # Without covariates, the multinomial's own posterior is a Dirichlet.
            pi = dirichlet(np.tile(pooled, (len(alpha), 1, 1)), stream)
        for source, p in enumerate([theta, pi]):
            tables = stream.multinomial(n, p, size=theta.shape[:2])
            simulated[span, source] = _statistics(tables[..., :-1], n).swapaxes(0, 1)

    in_streams(fill, draws.size, max(counts.size, sample.draw_size), rng)
    unit = np.ones((2, columns.size))
    unit[0] = (shares * (1 - shares) / n[:, None]).mean(axis=0)[:-1]
    unit[unit == 0] = np.nan
    return Replicates(_statistics(counts, n) / unit, simulated / unit, rows.size)


def n_replicates(n_cells: int) -> int:
    """Return how many tables of this size to simulate."""
    return int(np.clip(_CELLS // n_cells, _LEAST, _MOST))


def _with_rest(alpha: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """Keep some columns, and add the sum of the others."""
    rest = np.delete(alpha, columns, axis=-1).sum(axis=-1, keepdims=True)
    return np.concatenate([alpha[..., columns], rest], axis=-1)


def _statistics(counts: np.ndarray, totals: np.ndarray) -> np.ndarray:
    # NumPy is slow to average along a short axis, and quick to multiply by weights.
    shares, weights = counts / totals[:, None], np.full(totals.size, 1 / totals.size)
    shares -= (weights @ shares)[..., None, :]
    variance = np.einsum("...gk,...gk->...k", shares, shares) / (totals.size - 1)
    return np.array([variance, np.ones(totals.size) @ (counts == 0) / totals.size])
