"""The posterior of one integrated-out Dirichlet, with the labels of its axes."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pandas as pd
import xarray as xr

from pymc_dirmult.data.counts import Counts
from pymc_dirmult.data.labels import chosen_positions
from pymc_dirmult.data.limits import check_memory
from pymc_dirmult.distributions.conjugate import Conjugate
from pymc_dirmult.distributions.lazy_conjugate import lazy_draws, lazy_mean
from pymc_dirmult.rewrite.table_posterior import TablePosterior

# Yields slices of the draws, each with alpha there as (draws, distinct rows, categories).
type AlphaIterator = Callable[[], Iterator[tuple[slice, np.ndarray]]]


@dataclass(frozen=True)
class CountPosterior:
    """The theta of one observed Dirichlet-multinomial, with the draws that give its prior."""

    conjugate: Conjugate
    iterate_alpha: AlphaIterator

    @property
    def rows(self) -> np.ndarray:
        """The row of alpha that each row has."""
        return self.conjugate.prior

    def take(self, rows: np.ndarray) -> Self:
        """Keep only some rows."""
        return replace(self, conjugate=self.conjugate.take(rows))

    def draw(self, n_draws: int, rng: np.random.Generator) -> np.ndarray:
        """Draw theta once for each draw of alpha."""
        theta = np.empty((n_draws, *self.conjugate.counts.shape))
        for span, alpha in self.iterate_alpha():
            self.conjugate.draw(alpha, rng, out=theta[span])
        return theta

    def mean(self) -> np.ndarray:
        """Return the mean of theta."""
        return self.conjugate.mean(alpha for _, alpha in self.iterate_alpha())


@dataclass(frozen=True)
class LazyProportions:
    """The theta of counts on Dask. Some chosen groups are brought into memory."""

    name: str
    coords: dict[Any, pd.Index]
    counts: Counts
    iterate_alpha: AlphaIterator
    by_group = True

    def select(self, groups: Any) -> "Proportions":
        """Load the given groups."""
        dim, labels = next(iter(self.coords.items()))
        rows = chosen_positions(groups, labels, "group")
        conjugate = Conjugate(self.counts.take(rows).matrix, np.zeros_like(rows))
        source = CountPosterior(conjugate, self.iterate_alpha)
        return Proportions(self.name, self.coords | {dim: labels[rows]}, source)

    def draw(self, chains: int, draws: int, rng: np.random.Generator) -> xr.DataArray:
        """Return draws as a Dask array."""
        theta = lazy_draws(self.counts.lazy, self._alphas().reshape(chains, draws, -1), rng)
        return xr.DataArray(theta, self.coords, ("chain", "draw", *self.coords))

    def mean(self) -> xr.DataArray:
        """Return the mean as a Dask array."""
        mean = lazy_mean(self.counts.lazy, self._alphas())
        return xr.DataArray(mean, self.coords, tuple(self.coords))

    def _alphas(self) -> np.ndarray:
        return np.concatenate([alpha[:, 0] for _, alpha in self.iterate_alpha()])


@dataclass(frozen=True)
class Proportions:
    """An integrated-out Dirichlet's name and labels, and the `source` of its numbers."""

    name: str
    coords: dict[Any, pd.Index]
    source: CountPosterior | TablePosterior
    by_group: bool = True

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape of one draw."""
        return tuple(map(len, self.coords.values()))

    def select(self, groups: Any) -> Self:
        """Keep the given labels of the first dimension."""
        dim, labels = next(iter(self.coords.items()))
        positions = chosen_positions(groups, labels, "group")
        rows = np.arange(self.source.rows.size).reshape(len(labels), -1)[positions].ravel()
        coords = self.coords | {dim: labels[positions]}
        return replace(self, coords=coords, source=self.source.take(rows))

    def draw(self, chains: int, draws: int, rng: np.random.Generator) -> xr.DataArray:
        """Return labelled draws."""
        check_memory(
            8.0 * chains * draws * np.prod(self.shape),
            f"{chains * draws:,} draws of {self.name}, of shape {self.shape},",
            "Choose some groups with groups=, thin the result with "
            "result.sel(draw=slice(None, None, 10)), or use posterior_mean, which needs no draws",
        )
        theta = self.source.draw(chains * draws, rng).reshape(chains, draws, *self.shape)
        return xr.DataArray(theta, self.coords, ("chain", "draw", *self.coords))

    def mean(self) -> xr.DataArray:
        """Return the labelled mean."""
        what = f"The mean of {self.name}, of shape {self.shape},"
        check_memory(8.0 * np.prod(self.shape), what, "Choose some groups with groups=")
        return xr.DataArray(self.source.mean().reshape(self.shape), self.coords, tuple(self.coords))
