"""Who buys what in a market: as the NBD-Dirichlet predicts it, and as a panel shows it.

`Market` and `Panel` give the same sums over households, so that each marketing measure is defined
once for both. Every array has a leading axis of draws, which has length one for a panel.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np
import xarray as xr
from scipy.sparse import csr_array

from pymc_dirmult.kernels import purchases as kernels
from pymc_dirmult.results.roles import read_constants, read_parameters
from pymc_dirmult.rewrite.evaluate import flat_draws

# The buyers of about this many pairs of brands are summed at a time.
_PAIRS = 2**16


class CategorySums(NamedTuple):
    """The households, their buyers and their purchases, each of shape (draws, 1)."""

    households: np.ndarray
    buyers: np.ndarray
    purchases: np.ndarray


class BrandSums(NamedTuple):
    """Each brand's buyers and their purchases, of shape (draws, brands)."""

    buyers: np.ndarray
    purchases: np.ndarray
    category_purchases: np.ndarray
    sole_buyers: np.ndarray


@dataclass(frozen=True)
class Market:
    """Draws of the NBD-Dirichlet's parameters. Its sums are over one household.

    Attributes
    ----------
    M, K, S : ndarray, shape (draws,)
    alpha : ndarray, shape (draws, brands)
        For all brands or some of them, so that its sum is at most `S`.
    """

    M: np.ndarray
    K: np.ndarray
    S: np.ndarray
    alpha: np.ndarray

    @classmethod
    def from_result(cls, result: xr.DataTree) -> Self:
        """Read the posterior of `nbd_dirichlet`."""
        parameters = read_parameters(result)
        if not {"M", "K", "alpha"} <= set(parameters):
            raise ValueError(
                "The posterior lacks M, K or alpha. Sample a model from pdm.nbd_dirichlet, and "
                "include all three if you use var_names."
            )
        M, K, alpha = (flat_draws(parameters[name]).astype(float) for name in ["M", "K", "alpha"])
        return cls(M, K, alpha.sum(axis=1), alpha)

    def select(self, brands: np.ndarray) -> Self:
        """Keep the brands at these positions. The others stay in the category."""
        return replace(self, alpha=self.alpha[:, brands])

    def category(self) -> CategorySums:
        """Sum over the whole category."""
        buyers = -np.expm1(-self.K * np.log1p(self.M / self.K))
        return CategorySums(np.ones((1, 1)), buyers[:, None], self.M[:, None])

    def brands(self) -> BrandSums:
        """Sum over the buyers of each brand."""
        own, rest = self._split(self.alpha)
        # Sole buyers are those who miss the set of all other brands.
        sums = kernels.reach(self.M, self.K, np.hstack([own, rest]), np.hstack([rest, own]))
        (buyers, _, category_purchases), (_, sole_buyers, _) = np.split(sums, 2, axis=-1)
        return BrandSums(buyers, own * (self.M / self.S)[:, None], category_purchases, sole_buyers)

    def frequencies(self, most: int) -> np.ndarray:
        """Count the buyers with 1 to `most` purchases of each brand: (draws, brands, most)."""
        return kernels.frequencies(self.M, self.K, *self._split(self.alpha), most).mT

    def category_frequencies(self, most: int) -> np.ndarray:
        """Count the buyers with 1 to `most` purchases in the category: (draws, most)."""
        return replace(self, alpha=self.S[:, None]).frequencies(most)[:, 0]

    def buyers(self, alpha: np.ndarray) -> np.ndarray:
        """Count the buyers of sets of brands, from the summed `alpha` of each: (draws, sets)."""
        return kernels.reach(self.M, self.K, *self._split(alpha))[0]

    def shared_buyers(self) -> np.ndarray:
        """Count those who buy both of two brands: (draws, brands, brands)."""
        n_draws, n_brands = self.alpha.shape
        first, second = np.triu_indices(n_brands)
        pair = np.empty((n_brands, n_brands), int)
        pair[first, second] = pair[second, first] = np.arange(first.size)
        both, step = np.empty((n_draws, *pair.shape)), max(1, _PAIRS // first.size)
        for span in (slice(start, start + step) for start in range(0, n_draws, step)):
            some = Market(self.M[span], self.K[span], self.S[span], self.alpha[span])
            # Two brands together behave as one brand with the sum of their alphas.
            either = some.buyers(some.alpha[:, first] + some.alpha[:, second] * (first != second))
            alone = either[:, pair.diagonal()]
            both[span] = np.maximum(alone[:, first] + alone[:, second] - either, 0)[:, pair]
        return both

    def _split(self, alpha: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the weights inside and outside each set. The kernels divide by the latter."""
        S = self.S[:, None]
        return np.ascontiguousarray(alpha), np.ascontiguousarray(np.maximum(S - alpha, 1e-30 * S))


@dataclass(frozen=True)
class Panel:
    """Observed purchases, with the methods of `Market`.

    Attributes
    ----------
    counts : csr_array, shape (rows, brands)
    totals : ndarray, shape (rows,)
        Each row's purchases in the category, of these brands or others.
    households : float
        The size of the panel, or NaN if the non-buyers are unknown.
    """

    counts: csr_array
    totals: np.ndarray
    households: float

    def select(self, brands: np.ndarray) -> Self:
        """Keep the brands at these positions. The others stay in the category."""
        return replace(self, counts=self.counts[:, brands])

    def category(self) -> CategorySums:
        """Sum over the whole category."""
        sums = np.array([self.households, np.count_nonzero(self.totals), self.totals.sum()])
        return CategorySums(*sums.reshape(3, 1, 1))

    def brands(self) -> BrandSums:
        """Sum over the buyers of each brand."""
        cells = self.counts.tocoo()
        totals = self.totals[cells.row]
        terms = None, cells.data, totals, cells.data == totals
        return BrandSums(*(np.bincount(cells.col, each, cells.shape[1])[None] for each in terms))

    def frequencies(self, most: int) -> np.ndarray:
        """Count the buyers with 1 to `most` purchases of each brand: (1, brands, most)."""
        light = self.counts.data <= most
        cells = self.counts.indices[light].astype(np.int64) * most + self.counts.data[light] - 1
        return np.bincount(cells, minlength=self.counts.shape[1] * most).reshape(1, -1, most)

    def category_frequencies(self, most: int) -> np.ndarray:
        """Count the buyers with 1 to `most` purchases in the category: (1, most)."""
        return np.bincount(self.totals[self.totals <= most], minlength=most + 1)[None, 1:]

    def shared_buyers(self) -> np.ndarray:
        """Count those who buy both of two brands: (1, brands, brands)."""
        bought = self.counts.sign()
        return (bought.T @ bought).toarray()[None]


def panel_size(result: xr.DataTree) -> float:
    """Return the number of households behind a result, or NaN if its non-buyers are unknown."""
    return float(read_constants(result).get("households", np.nan))
