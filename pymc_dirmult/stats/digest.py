"""What the checks and summaries of a fitted table share, each computed once."""

import math
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import xarray as xr
from rich.progress import track
from scipy.sparse import csr_array

from pymc_dirmult.data import chunks
from pymc_dirmult.data.counts import Counts, require_in_memory, trusted_counts
from pymc_dirmult.data.histogram import Histogram
from pymc_dirmult.data.labels import chosen_positions, show, show_some
from pymc_dirmult.results.format import posterior_of
from pymc_dirmult.results.roles import read_spec
from pymc_dirmult.rewrite.evaluate import CHUNK_SIZE
from pymc_dirmult.stats.tables import FittedTable, fitted_tables

_SOME_DRAWS = 64
_MANY_TABLES = 500
# Large output is thinned by default to about this many numbers, but to no fewer draws than this.
_OUTPUT_SIZE, _LEAST_DRAWS = 4e6, 100


class Kinds(NamedTuple):
    """The distinct pairs of a profile and a total. Groups of one kind have one distribution."""

    profiles: np.ndarray
    totals: np.ndarray
    sizes: np.ndarray
    of_group: np.ndarray


class Digest:
    """A fitted table, with reductions of its counts and of its draws."""

    def __init__(self, table: FittedTable) -> None:
        self.table, self.counts, self.profile = table, table.counts, table.profile
        self.n_profiles = int(table.profile.max(initial=0)) + 1

    @property
    def is_plain(self) -> bool:
        """Whether this is a lone table with one alpha, whose `Counts.reduction` may be at hand."""
        return self.table.block is None and self.n_profiles == 1

    def label(self, within: Hashable) -> Hashable:
        """Name a group or a category, together with its block if there are several."""
        within = within.item() if isinstance(within, np.generic) else within
        return within if self.table.block is None else (self.table.block, within)

    def take(self, rows: np.ndarray) -> "Digest":
        """Keep only some rows."""
        counts = self.counts.take(rows)
        return Digest(replace(self.table, counts=counts, profile=self.profile[rows]))

    def pieces(self, most_cells: float = math.inf) -> list[tuple[slice, Any]]:
        """Cut counts on Dask into delayed tables in memory, each with the rows that it holds.

        Their groups are labelled by position in the whole table.
        """
        import dask

        if self.table.profile.any():
            require_in_memory(self.counts, "An alpha that differs between the groups")
        empty = replace(self.table, counts=self.counts.take(np.arange(0)), profile=np.arange(0))
        shared, lazy = (
            dask.delayed(empty, traverse=False),
            chunks.split(self.counts.lazy, most_cells),
        )
        return [
            (rows, dask.delayed(_piece)(shared, matrix, rows.start))
            for rows, matrix in chunks.each_chunk(lazy)
        ]

    def map[T](self, function: Callable[["Digest"], T]) -> list[T]:
        """Apply a function to the table or, if it is on Dask, to each of its `pieces`."""
        if self.counts.lazy is None:
            return [function(self)]
        import dask

        return list(dask.compute(*(dask.delayed(function)(piece) for _, piece in self.pieces())))

    def merged(self, parts: Sequence[Any]) -> "Digest":
        """Add up the columns of each of `parts`, and all other columns in a last one."""
        target = np.full(self.counts.shape[1], len(parts))
        for i, columns in enumerate(parts):
            target[columns] = i
        ones, shape = np.ones(target.size, np.int64), (target.size, len(parts) + 1)
        sums = csr_array((ones, (np.arange(target.size), target)), shape)
        counts = trusted_counts((self.counts.matrix @ sums).sorted_indices(), self.counts.groups)
        dense = sums.toarray().astype(float)
        return self._with_alpha(lambda alpha: alpha @ dense, counts)

    def scaled(self, factor: float) -> "Digest":
        """Multiply alpha by `factor`."""
        return self._with_alpha(lambda alpha: factor * alpha, self.counts)

    def _with_alpha(self, change: Callable[[np.ndarray], np.ndarray], counts: Counts) -> "Digest":
        table = replace(
            self.table,
            counts=counts,
            alpha=lambda draws: change(self.alpha(draws)),
            concentration=lambda draws: change(self.alpha(draws)).sum(axis=-1),
        )
        digest = Digest(table)
        digest.draw_size = self.draw_size
        return digest

    def alpha(self, draws: slice | np.ndarray) -> np.ndarray:
        """Return some draws of alpha, as a contiguous array that the kernels take."""
        return np.ascontiguousarray(self.table.alpha(draws)[:, : self.n_profiles], np.float64)

    def chunks(
        self, width: int = 1, draws: np.ndarray | None = None
    ) -> Iterator[tuple[slice, np.ndarray]]:
        """Yield slices of all or some `draws` with their alpha, leaving room for `width` a draw."""
        step = max(1, CHUNK_SIZE // max(width, self.draw_size))
        n_draws = self.table.n_draws if draws is None else draws.size
        for start in range(0, n_draws, step):
            span = slice(start, min(start + step, n_draws))
            yield span, self.alpha(span if draws is None else draws[span])

    @cached_property
    def draw_size(self) -> int:
        """The number of values in one draw of alpha."""
        return self.table.alpha(slice(1)).size

    @cached_property
    def some_alpha(self) -> np.ndarray:
        """A few dozen draws of alpha from all chains, or fewer if there are many profiles."""
        affordable = 2 * CHUNK_SIZE // self.draw_size
        return self.alpha(evenly_spaced(self.table.n_draws, min(max(affordable, 8), _SOME_DRAWS)))

    @cached_property
    def typical_alpha(self) -> np.ndarray:
        """The mean shares times the median concentration, which may have no mean."""
        concentration = self.some_alpha.sum(axis=-1, keepdims=True)
        return (self.some_alpha / concentration).mean(axis=0) * np.median(concentration, axis=0)

    @cached_property
    def kinds(self) -> Kinds:
        """The kinds of group, in order of profile."""
        base = int(self.counts.totals.max(initial=0)) + 1
        keys = self.profile * base + self.counts.totals
        seen, keys = pd.factorize(keys)  # Its own sort takes longer than this, on a small table.
        of_group, keys = keys.argsort().argsort()[seen], np.sort(keys)
        return Kinds(keys // base, keys % base, np.bincount(of_group), of_group)

    @cached_property
    def scored_rows(self) -> np.ndarray:
        """The positions of the rows whose counts could have been otherwise."""
        can_vary = np.count_nonzero(self.some_alpha.any(axis=0), axis=1) > 1
        return np.flatnonzero((self.counts.totals > 0) & can_vary[self.profile])

    @cached_property
    def cell_rows(self) -> np.ndarray:
        """The row of each non-zero count."""
        return np.repeat(np.arange(self.counts.shape[0]), np.diff(self.counts.matrix.indptr))

    @cached_property
    def category_totals(self) -> np.ndarray:
        """The sum of each column, as floats."""
        if self.is_plain:
            return self.counts.reduction.category_totals
        matrix = self.counts.matrix
        return np.bincount(matrix.indices, matrix.data, matrix.shape[1])

    @cached_property
    def seen(self) -> np.ndarray:
        """Whether each category occurs."""
        return self.category_totals > 0

    @cached_property
    def histogram(self) -> Histogram:
        """The sufficient statistics."""
        if self.is_plain:
            return self.counts.reduction.histogram
        return Histogram.from_table(self.counts.matrix, self.profile, self.n_profiles)

    @cached_property
    def informs_icc(self) -> bool:
        """Whether there are two groups, two categories, and two observations from one group."""
        totals = self.counts.totals
        return bool(np.count_nonzero(totals) > 1 and totals.max() > 1 and self.seen.sum() > 1)


def _piece(empty: FittedTable, matrix: csr_array, first: int) -> Digest:
    positions = pd.RangeIndex(first, first + matrix.shape[0])
    counts = trusted_counts(matrix, positions, empty.counts.categories)
    return Digest(replace(empty, counts=counts, profile=np.zeros(matrix.shape[0], np.int64)))


def digests(
    result: xr.DataTree, alpha: str | None = None, observed: str | None = None
) -> list[Digest]:
    """Read a result's tables. The arguments are those of `fitted_tables`."""
    posterior_of(result)
    spec = read_spec(result)
    has_components = spec.family is None and bool(spec.builder or spec.assignments)
    if has_components and (alpha is None or spec.builder or alpha == spec.roles.get("alpha")):
        raise ValueError(
            "The result has latent labels, as a topic model or a mixture does, so its rows have no "
            "alpha of their own to be read or scored under. Score held-out rows with perplexity or "
            "compare_k, and read the fit with membership and top_words. If a hand-written model "
            "stores the alpha of its rows, name that with alpha=."
        )
    return [Digest(table) for table in fitted_tables(result, alpha, observed)]


def digests_if_any(
    result: xr.DataTree, alpha: str | None = None, observed: str | None = None
) -> list[Digest]:
    """Like `digests`, but a result with no evident table has none, unless the user named one."""
    if alpha is not None or observed is not None:
        return digests(result, alpha, observed)
    posterior_of(result)
    return evident_tables(result)


def evident_tables(result: xr.DataTree) -> list[Digest]:
    """Read the tables that `digests` can read, or else return none."""
    try:
        return digests(result)
    except (KeyError, ValueError):
        return []


def evenly_spaced(size: int, at_most: Any) -> np.ndarray:
    """Choose up to `at_most` of the positions below `size`, spread evenly."""
    count = min(size, int(at_most))
    return (2 * np.arange(count) + 1) * size // (2 * count)


def with_progress[T](steps: Sequence[T], description: str, n_tables: int = 0) -> Iterator[T]:
    """Iterate over tables, or over steps that cover `n_tables`, showing progress if many."""
    if max(len(steps), n_tables) < _MANY_TABLES:
        return iter(steps)
    return iter(track(steps, description, transient=True))


def select_groups(tables: list[Digest], groups: Any) -> list[Digest]:
    """Keep the groups that a user chose by label, and the tables that have any of them."""
    if groups is None:
        return tables
    labels = all_groups(tables)
    wanted = labels[chosen_positions(groups, labels, "group")]
    found = (table.counts.groups.get_indexer(wanted) for table in tables)
    return [
        t.take(rows[rows >= 0]) for t, rows in zip(tables, found, strict=True) if rows.max() >= 0
    ]


def all_groups(tables: list[Digest]) -> pd.Index:
    """List the groups of all tables, in order of first appearance."""
    return union([table.counts.groups for table in tables])


def union(indexes: list[pd.Index]) -> pd.Index:
    """Join labels, in order of first appearance."""
    others = [each for each in indexes[1:] if not each.equals(indexes[0])]
    return indexes[0].append(others).unique() if others else indexes[0]


def block_of_columns(tables: list[Digest]) -> np.ndarray:
    """Return the position of each column's table, for the columns of all tables."""
    return np.repeat(np.arange(len(tables)), [table.counts.shape[1] for table in tables])


def one_table(tables: list[Digest], block: Any) -> Digest:
    """Return the table of the block that a user named, who need not name an only one."""
    names = [table.table.block for table in tables]
    if block is None and len(tables) == 1:
        return tables[0]
    if names == [None]:
        raise ValueError("The result has one table and no blocks. Leave out block=.")
    if block not in names:
        fault = "The result has several blocks" if block is None else f"No block is {show(block)}"
        raise ValueError(f"{fault}. Choose one with block=, among {show_some(names)}.")
    return tables[names.index(block)]


def kept_draws(posterior: xr.Dataset, draws: int | None, width: float) -> tuple[np.ndarray, dict]:
    """Thin the posterior for output of `width` numbers a draw, to `draws` a chain if given.

    Return the positions among all draws, chain after chain, and their coordinates.
    """
    n_chains, n_draws = posterior.sizes["chain"], posterior.sizes["draw"]
    if draws is None:
        draws = math.ceil(max(_LEAST_DRAWS, _OUTPUT_SIZE / max(width, 1)) / n_chains)
    elif not isinstance(draws, Integral) or not 1 <= draws <= n_draws:
        raise ValueError(f"draws must be a whole number from 1 to {n_draws:,}, not {draws!r}.")
    kept = evenly_spaced(n_draws, draws)
    coords = {"chain": posterior.get_index("chain"), "draw": posterior.get_index("draw")[kept]}
    return np.add.outer(n_draws * np.arange(n_chains), kept).ravel(), coords
