"""Small blocks of one width, one above another, so that each step is taken once for them all."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np
from scipy.sparse import csr_array

from pymc_dirmult.data.counts import trusted_counts
from pymc_dirmult.stats.digest import Digest, with_progress

# A pile of several blocks stays below the sizes at which any check would take fewer draws.
_MOST_CELLS = 2**13


class Pile:
    """The `parts` at some `places` among a result's tables, and the `whole` that they make.

    The whole has the rows of each part in turn, and likewise its profiles. A lone table is its own.
    """

    def __init__(self, tables: Sequence[Digest], places: list[int]) -> None:
        self.places, self.parts = places, [tables[i] for i in places]
        heights, depths = np.array([(len(t.profile), t.n_profiles) for t in self.parts]).T
        self.first_rows, self.first_profiles = heights.cumsum() - heights, depths.cumsum() - depths
        self.part_of_profile = np.arange(len(places)).repeat(depths)
        self.whole = self.parts[0] if len(places) == 1 else self._joined(heights)

    def _joined(self, heights: np.ndarray) -> Digest:
        parts, first = self.parts, self.parts[0].table
        arrays = [(m.data, m.indices, m.indptr[1:]) for m in (t.counts.matrix for t in parts)]
        data, indices, ends = map(np.concatenate, zip(*arrays, strict=True))
        n_cells = np.array([len(each[0]) for each in arrays])
        indptr = np.append(0, ends + np.repeat(n_cells.cumsum() - n_cells, heights))
        matrix = csr_array((data, indices, indptr), (heights.sum(), first.counts.shape[1]))
        profile = np.concatenate([t.profile for t in parts]) + self.first_profiles.repeat(heights)

        def alpha(draws: slice | np.ndarray) -> np.ndarray:
            return np.concatenate([t.table.alpha(draws)[:, : t.n_profiles] for t in parts], axis=1)

        table = replace(first, counts=trusted_counts(matrix), profile=profile)
        return Digest(replace(table, alpha=alpha, concentration=lambda d: alpha(d).sum(axis=-1)))

    @cached_property
    def part_of_kind(self) -> np.ndarray:
        """The part of each of the whole's `Digest.kinds`, ascending."""
        return self.part_of_profile[self.whole.kinds.profiles]

    @cached_property
    def seen(self) -> np.ndarray:
        """Whether each category occurs, with shape (parts, categories)."""
        return np.array([part.seen for part in self.parts])

    def sum_profiles(self, values: np.ndarray) -> np.ndarray:
        """Add up `values` by part, along a last axis of profiles."""
        return np.add.reduceat(values, self.first_profiles, axis=-1)

    def sum_kinds(self, values: np.ndarray) -> np.ndarray:
        """Add up `values` by part, along a last axis of kinds."""
        starts = self.part_of_kind.searchsorted(np.arange(len(self.parts)))
        return np.add.reduceat(values, starts, axis=-1)


def piles(tables: Sequence[Digest]) -> list[Pile]:
    """Gather tables into piles."""
    filling: dict[int, list[int]] = {}
    cells: dict[int, int] = defaultdict(int)
    gathered = []
    for i, table in enumerate(tables):
        n_groups, width = table.counts.shape
        size = max(n_groups * width, table.draw_size) if len(tables) > 1 else 0
        if width not in filling or cells[width] + size > _MOST_CELLS:
            filling[width], cells[width] = [], 0
            gathered.append(filling[width])
        filling[width].append(i)
        cells[width] += size
    return [Pile(tables, places) for places in gathered]


def by_table[T](
    function: Callable[[Pile], Iterable[T]], piles: Sequence[Pile], description: str
) -> list[T]:
    """List what a `function` gives for each part of each pile, in the order of the tables."""
    found: dict[int, T] = {}
    for pile in with_progress(piles, description, sum(len(each.parts) for each in piles)):
        found.update(zip(pile.places, function(pile), strict=True))
    return [found[place] for place in sorted(found)]
