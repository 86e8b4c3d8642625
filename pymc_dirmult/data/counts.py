"""Validated, labelled counts: the one form in which the package holds a table."""

from collections.abc import Callable, Mapping
from copy import copy
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd
from scipy import sparse

from pymc_dirmult.data import chunks, partitions
from pymc_dirmult.data.annotated import is_annotated, naming_layers, unpack
from pymc_dirmult.data.cells import from_cells
from pymc_dirmult.data.checks import check_table
from pymc_dirmult.data.checksum import compute_checksum
from pymc_dirmult.data.labels import as_labels, given_labels, naming_block, show_some
from pymc_dirmult.data.limits import check_memory
from pymc_dirmult.data.long import one_table, read_long, tables_by_block
from pymc_dirmult.data.reduction import Reduction
from pymc_dirmult.data.suspects import as_kept, check_identifiers, check_lost_header
from pymc_dirmult.data.wide import read_wide
from pymc_dirmult.kernels.sums import row_sums


class Counts:
    """A table of counts, with one row per group and one column per category.

    Whatever takes counts converts them to this class, so you need it only to give labels, to
    read a long table, or to vouch for a row or column. The table is copied, never changed.

    Parameters
    ----------
    table : array_like, DataFrame, DataArray, sparse matrix, AnnData, BIOM table or Counts
        Non-negative whole numbers. One dimension means one group. Sparse tables stay sparse,
        a Dask array stays on Dask, and a `Counts` is reused at no cost.
    groups : array_like or str, optional
        A label for each row, or the name of the column that holds them. By default the table's
        own labels, or else positions.
    categories : array_like, optional
        A label for each column, in order. To match by label instead, see `with_categories`.
    keep : label or list of labels, optional
        Rows and columns that are real data, although a check refuses them as totals, identifiers,
        missing-value codes, genotypes, constants or misspellings.

    Attributes
    ----------
    groups, categories : pandas.Index
        Unique labels of the rows and of the columns.
    labelled : bool
        Whether the categories came with labels, rather than being numbered by position.
    lazy : dask.array.Array or None
        For counts on Dask, the table in chunks of whole rows, each of which is like `matrix`.
    metadata : pandas.DataFrame or None
        The sample metadata of an AnnData or BIOM table, with a row for each group.
    """

    groups: pd.Index
    categories: pd.Index
    labelled: bool
    has_word_ids: bool = False  # Columns are word ids, and those past the largest are omitted.
    lazy: Any = None
    cells_by_chunk: tuple[int, ...]  # On Dask, the number of non-zero counts in each chunk.
    metadata: pd.DataFrame | None = None
    _read: Callable[[], sparse.csr_array]

    def __init__(
        self, table: Any, *, groups: Any = None, categories: Any = None, keep: Any = ()
    ) -> None:
        if isinstance(table, Counts):
            vars(self).update(vars(table))
            if groups is not None:
                self.groups = given_labels(groups, table.shape[0], "group")
            if categories is not None:
                self.categories = given_labels(categories, table.shape[1], "category")
                self.labelled = True
        elif is_annotated(table):
            values, groups, categories, self.metadata = unpack(table, groups, categories)
            with naming_layers(table):
                self._read_wide(values, groups, categories, as_kept(keep))
        else:
            self._read_wide(table, groups, categories, as_kept(keep))
        if self.metadata is not None:
            self.metadata = self.metadata.set_axis(self.groups)

    def _read_wide(self, table: Any, groups: Any, categories: Any, kept: set) -> None:
        if chunks.is_dask(table):
            surveyed = chunks.read(table, groups, categories, kept)
            vars(self).update(vars(reduced_counts(*surveyed)))
            return
        own_header = categories is None
        matrix, groups, categories = read_wide(table, groups, categories)
        self.matrix = matrix
        self._label(matrix.shape, groups, categories)
        if own_header and self.labelled:
            check_lost_header(matrix, self.categories, kept)
            check_identifiers(matrix, self.categories, groups is not None, kept)
        check_table(matrix, self.groups, self.categories, kept)

    def _label(
        self, shape: tuple[int, int], groups: pd.Index | None, categories: pd.Index | None
    ) -> None:
        self.groups = pd.RangeIndex(shape[0]) if groups is None else groups
        self.categories = pd.RangeIndex(shape[1]) if categories is None else categories
        self.labelled = categories is not None

    @classmethod
    def from_long(
        cls,
        frame: Any,
        *,
        group: Any,
        category: Any,
        count: Any = None,
        block: Any = None,
        keep: Any = (),
    ) -> Any:
        """Tabulate a table with one row per observation, or per group, category and count.

        Parameters
        ----------
        frame : pandas, polars or Dask DataFrame, or pyarrow Table
            Rows with the same group and category are added up. A Dask frame stays on Dask, and
            the rows of a group may lie in any of its partitions.
        group, category : str or list of str
            The columns that hold the labels. The labels that occur are sorted, in the order of
            their levels if the column is a pandas categorical. The values of several columns are
            joined, as in ``"r1/cortex"``.
        count : str, optional
            The column that holds the counts. By default each row counts as one.
        block : str or list of str, optional
            A column that splits the rows into separate tables, such as loci.
        keep : label or list of labels, optional
            Labels that are real data, although a check refuses them.

        Returns
        -------
        Counts or dict
            With `block`, a dict from each block's label to its `Counts`, which has only the
            groups and categories that occur in that block.
        """
        keys = {"group": group, "category": category} | ({} if block is None else {"block": block})
        kept = as_kept(keep)
        if chunks.is_dask(frame):
            return reduced_counts(*partitions.read(frame, keys, count, kept))
        records = read_long(frame, keys, count, kept)
        if records.block is None:
            return trusted_counts(*one_table(records, kept))
        tables = tables_by_block(records, records.block, kept)
        return {label: trusted_counts(*table) for label, table in tables}

    @property
    def shape(self) -> tuple[int, int]:
        """The numbers of groups and of categories."""
        return len(self.groups), len(self.categories)

    @cached_property
    def matrix(self) -> sparse.csr_array:
        """The int64 counts, with sorted indices and no stored zeros. Do not write to it."""
        require_in_memory(self, "This")
        return self._read()

    @cached_property
    def totals(self) -> np.ndarray:
        """The int64 sum of each row."""
        return row_sums(self.matrix.data, self.matrix.indptr)

    @cached_property
    def reduction(self) -> Reduction:
        """The histograms and sums that stand for the table when all groups share one alpha."""
        return Reduction.of(self.matrix, self.totals)

    @cached_property
    def checksum(self) -> int:
        """A checksum of the counts and their positions, equal in memory and on Dask."""
        if self.lazy is None:
            return compute_checksum(self.matrix)
        return chunks.compute_lazy_checksum(self.lazy)

    def compute(self) -> Self:
        """Return counts that are on Dask as counts in memory."""
        if self.lazy is None:
            return self
        n_cells = self.reduction.frequencies.sum()
        check_memory(24.0 * n_cells, f"Loading {n_cells:,} non-zero counts", "Leave them on Dask")
        counts = copy(self)
        counts.matrix, counts.lazy = chunks.load(self.lazy), None
        return counts

    def persist(self) -> Self:
        """Return counts whose chunks Dask keeps, so that later passes do not read the source."""
        counts = copy(self)
        counts.lazy = None if self.lazy is None else self.lazy.persist()
        return counts

    def take(self, rows: Any) -> "Counts":
        """Return the groups at some positions, in memory. Dask reads only the chunks with them."""
        rows = pd.RangeIndex(self.shape[0])[rows].to_numpy()
        matrix = self.matrix[rows] if self.lazy is None else chunks.take(self.lazy, rows)
        counts = trusted_counts(matrix, self.groups[rows], self.categories)
        counts.labelled = self.labelled
        counts.metadata = None if self.metadata is None else self.metadata.iloc[rows]
        return counts

    def with_categories(self, categories: Any) -> "Counts":
        """Return these counts with the given columns, in their order, matched by label.

        Categories that this table lacks get zeros. A table without labels is matched by
        position, and must have the same number of columns.
        """
        wanted = as_labels(categories, "category")
        if not self.labelled and len(wanted) != self.shape[1]:
            raise ValueError(
                f"The counts have {self.shape[1]} columns and no labels, but there are "
                f"{len(wanted)} categories: {show_some(wanted)}. Give a column for each, in "
                "that order, or label the columns."
            )
        if not self.labelled or wanted.equals(self.categories):
            return trusted_counts(self.matrix, self.groups, wanted)
        position = wanted.get_indexer(self.categories)
        if (position < 0).any():
            raise ValueError(
                f"The counts have unknown categories: {show_some(self.categories[position < 0])}. "
                f"The known ones are {show_some(wanted)}. Rename or drop those columns, or fit "
                "again with them included. To match by position, pass an array without labels."
            )
        cells = self.matrix.tocoo()
        shape = (self.shape[0], len(wanted))
        matrix = from_cells(cells.data, cells.row, position[cells.col], shape)
        return trusted_counts(matrix, self.groups, wanted)

    def to_frame(self) -> pd.DataFrame:
        """Return the counts as a dense, labelled data frame."""
        n_groups, n_categories = self.shape
        check_memory(
            8 * n_groups * n_categories,
            f"A dense table of {n_groups:,} groups and {n_categories:,} categories",
            "Use the sparse Counts.matrix instead.",
        )
        return pd.DataFrame(
            self.matrix.toarray(),
            index=self.groups.rename("group"),
            columns=self.categories.rename("category" if self.labelled else None),
            copy=False,
        )

    def __repr__(self) -> str:
        n_groups, n_categories = self.shape
        return (
            f"<Counts: {n_groups:,} groups x {n_categories:,} categories, "
            f"{self.totals.sum():,} in all, {self.totals.min():,} to {self.totals.max():,} a group"
            f"{'' if self.lazy is None else ', on Dask'}>"
            f"\n  groups: {show_some(self.groups)}\n  categories: {show_some(self.categories)}"
        )


def trusted_counts(matrix: sparse.csr_array, groups: Any = None, categories: Any = None) -> Counts:
    """Wrap a canonical int64 CSR matrix and unique labels, without checking or copying."""
    counts = Counts.__new__(Counts)
    counts.matrix = matrix
    counts._label(matrix.shape, _unnamed_index(groups), _unnamed_index(categories))
    return counts


def reduced_counts(
    source: Any,
    reduction: Reduction,
    totals: np.ndarray,
    groups: Any,
    categories: Any,
    cells_by_chunk: tuple[int, ...],
    checksum: int | None = None,
) -> Counts:
    """Wrap a valid table that is already summed up, without reading its cells.

    `source` is a Dask array like `Counts.lazy`, or a function that returns `Counts.matrix`.
    """
    counts, shape = Counts.__new__(Counts), (totals.size, reduction.matches.size)
    counts.reduction, counts.totals = reduction, totals
    if checksum is not None:
        counts.checksum = checksum
    counts._label(shape, _unnamed_index(groups), _unnamed_index(categories))
    if chunks.is_dask(source):
        counts.lazy, counts.cells_by_chunk = source, cells_by_chunk
    else:
        counts._read = source
    return counts


def require_in_memory(counts: Counts, what: str) -> None:
    """Raise `TypeError` if the counts are on Dask, where `what` cannot use them."""
    if counts.lazy is not None:
        raise TypeError(
            f"{what} needs the counts in memory, but they are on Dask. If they fit, load them "
            "with counts.compute(), or those of a result with result.compute(). Otherwise "
            "work on some of the groups."
        )


def as_blocks(tables: Mapping) -> dict[Any, Counts]:
    """Convert each table of a mapping to `Counts`, naming the block in any error."""
    if not tables:
        raise ValueError("The mapping of blocks is empty. Give at least one table.")
    blocks = {}
    for name, table in tables.items():
        with naming_block(name):
            blocks[name] = Counts(table)
    return blocks


def _unnamed_index(labels: Any) -> pd.Index | None:
    if labels is None or (isinstance(labels, pd.Index) and labels.name is None):
        return labels
    return pd.Index(labels).rename(None)
