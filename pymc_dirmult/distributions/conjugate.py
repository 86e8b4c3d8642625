"""The proportions behind rows of counts, given draws of their priors."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
from scipy.sparse import csr_array

from pymc_dirmult.data.blocks import block_of_column
from pymc_dirmult.data.rows import Rows
from pymc_dirmult.kernels.draws import dirichlet_in_place, in_streams
from pymc_dirmult.kernels.over_draws import add_posterior_means


@dataclass(frozen=True)
class Conjugate:
    """The posterior ``theta[g] ~ Dirichlet(alpha[prior[g]] + counts[g])`` of each row.

    Attributes
    ----------
    counts : csr_array, shape (rows, categories)
    prior : ndarray of int, shape (rows,)
        The row of alpha under which each row was drawn.
    block_starts : ndarray of int, optional
        Where each block of columns with a Dirichlet of its own starts, then the last one's end.
    """

    counts: csr_array
    prior: np.ndarray
    block_starts: np.ndarray | None = None

    def take(self, rows: np.ndarray | slice) -> Self:
        """Keep only some rows."""
        return replace(self, counts=self.counts[rows], prior=self.prior[rows])

    @cached_property
    def _starts(self) -> np.ndarray:
        whole = np.array([0, self.counts.shape[1]])
        return whole if self.block_starts is None else self.block_starts

    @cached_property
    def _dense(self) -> np.ndarray:
        return self.counts.toarray()

    def draw(
        self, alpha: np.ndarray, rng: np.random.Generator, out: np.ndarray | None = None
    ) -> np.ndarray:
        """Draw theta, (draws, rows, categories), given alpha, (draws, priors, categories)."""
        theta = np.empty((len(alpha), *self.counts.shape)) if out is None else out
        dense = self._dense

        def fill(span: slice, stream: np.random.Generator) -> None:
            priors, part = alpha[span], theta[span]
            np.add(priors if priors.shape[1] == 1 else priors[:, self.prior], dense, out=part)
            dirichlet_in_place(part.reshape(-1, dense.shape[1]), self._starts, stream)

        in_streams(fill, len(alpha), dense.size, rng)
        return theta

    def mean(self, alphas: Iterable[np.ndarray]) -> np.ndarray:
        """Return the mean of theta over chunks of draws of alpha, without drawing theta."""
        rows = Rows.from_table(self.counts, self.prior, self.prior.max() + 1, self.block_starts)
        # Rows with the same prior and total differ only in their counts, which enter linearly.
        shape = (rows.prior_starts.size, rows.totals.max() + 1)
        keys = np.ravel_multi_index((rows.priors, rows.totals), shape)
        keys, pair = np.unique(keys, return_inverse=True)
        priors, totals = np.divmod(keys, shape[1])
        widths = np.diff(rows.prior_starts)[priors]
        prior_part, count_weight, n_draws = np.zeros(widths.sum()), np.zeros(keys.size), 0
        for alpha in alphas:
            flat = np.require(alpha, np.float64, ["C", "W"]).reshape(len(alpha), -1)
            add_posterior_means(flat, rows.prior_starts, priors, totals, prior_part, count_weight)
            n_draws += len(alpha)

        block = block_of_column(self._starts)
        pair = pair.reshape(len(self.prior), -1)
        first = (widths.cumsum() - widths)[pair] - self._starts[:-1]
        mean = (prior_part / n_draws)[first[:, block] + np.arange(block.size)]
        cells = self.counts.tocoo()
        weights = count_weight[pair[cells.row, block[cells.col]]] / n_draws
        mean[cells.row, cells.col] += cells.data * weights
        return mean
