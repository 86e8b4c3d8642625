"""Several tables over the same groups, such as loci, side by side in one."""

from collections.abc import Mapping
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from pymc_dirmult.data.cells import from_cells
from pymc_dirmult.data.counts import Counts, require_in_memory, trusted_counts
from pymc_dirmult.data.labels import as_labels
from pymc_dirmult.data.limits import check_memory


@dataclass(frozen=True)
class Blocks:
    """How the columns of a joined table divide into blocks.

    Attributes
    ----------
    names : pandas.Index
    starts : ndarray of int, shape (blocks + 1,)
        Block ``b`` has columns ``starts[b]:starts[b + 1]``.
    labels : pandas.Index
        The label that each column has within its block.
    listed : ndarray of bool, shape (groups, blocks)
        Whether the block's own table has a row for the group.
    """

    names: pd.Index
    starts: np.ndarray
    labels: pd.Index
    listed: np.ndarray

    @property
    def of_column(self) -> np.ndarray:
        """The block of each column."""
        return block_of_column(self.starts)

    def totals(self, counts: Counts) -> np.ndarray:
        """Return each group's total in each block."""
        matrix = counts.matrix
        by_block = matrix.data, self.of_column.astype(matrix.indices.dtype)[matrix.indices]
        return sparse.csr_array((*by_block, matrix.indptr), self.listed.shape).toarray()

    def split(self, counts: Counts) -> list[tuple[np.ndarray, slice, Counts]]:
        """Return the rows, the columns and the table of each block."""
        # With the blocks stacked one above another, each is a slice of the same three arrays.
        cells, n_groups, tables = counts.matrix.tocoo(), len(self.listed), []
        block = self.of_column[cells.col]
        place = block * n_groups + cells.row, cells.col - self.starts[block]
        stacked = sparse.csr_array((cells.data, place), (self.listed.size, counts.shape[1]))
        for i, (start, stop) in enumerate(pairwise(self.starts.tolist())):
            rows, columns = np.flatnonzero(self.listed[:, i]), slice(start, stop)
            indptr = stacked.indptr[i * n_groups + np.append(rows, n_groups)]
            own = slice(indptr[0], indptr[-1])
            arrays = stacked.data[own], stacked.indices[own], indptr - indptr[0]
            matrix = sparse.csr_array(arrays, (rows.size, stop - start))
            groups = counts.groups if rows.size == n_groups else counts.groups[rows]
            tables.append((rows, columns, trusted_counts(matrix, groups, self.labels[columns])))
        return tables


def block_of_column(starts: np.ndarray) -> np.ndarray:
    """Return the block of each column, given where the blocks start and the last one ends."""
    return np.repeat(np.arange(len(starts) - 1), np.diff(starts))


def join_blocks(tables: Mapping[Any, Counts]) -> tuple[Counts, Blocks]:
    """Join tables on their group labels. Columns are labelled ``"block: category"``."""
    names = as_labels(list(tables), "block")
    parts = list(tables.values())
    for part in parts:
        require_in_memory(part, "A model with blocks")
    row_of, groups = _number_groups([part.groups for part in parts])
    check_memory(
        64.0 * len(groups) * len(parts),
        f"A model of {len(groups):,} groups in {len(parts):,} blocks",
        "If the blocks share no groups, number the groups from 0 within each block",
    )
    heights, widths = np.array([part.shape for part in parts]).T
    starts = np.append(0, widths.cumsum())
    listed = np.zeros((len(groups), len(parts)), bool)
    listed[row_of, np.repeat(np.arange(len(parts)), heights)] = True

    matrix = _side_by_side([part.matrix for part in parts], row_of, starts, len(groups))

    label_of, labels = pd.factorize(_concatenate([part.categories for part in parts], as_text=True))
    blocks = Blocks(names, starts, as_labels(labels, "category")[label_of], listed)
    pairs = zip(names[blocks.of_column].tolist(), blocks.labels.tolist(), strict=True)
    categories = as_labels([f"{block}: {label}" for block, label in pairs], "category")
    groups = as_labels(groups, "group") if groups.dtype == object else groups
    return trusted_counts(matrix, groups, categories), blocks


def _side_by_side(
    matrices: list[sparse.csr_array], row_of: np.ndarray, starts: np.ndarray, n_rows: int
) -> sparse.csr_array:
    """Move the rows of all the matrices to `row_of`, and their first columns to `starts`."""
    index_type = sparse.get_index_dtype(maxval=max(n_rows, starts[-1]))
    lengths = np.concatenate([each.indptr[1:] - each.indptr[:-1] for each in matrices])
    columns = np.concatenate([each.indices for each in matrices], dtype=index_type)
    columns += starts[:-1].astype(index_type).repeat([each.indices.size for each in matrices])
    values = np.concatenate([each.data for each in matrices])
    rows = row_of.astype(index_type).repeat(lengths)
    return from_cells(values, rows, columns, (n_rows, starts[-1]))


def _number_groups(indexes: list[pd.Index]) -> tuple[np.ndarray, pd.Index]:
    """Factorize the blocks' groups, without hashing them if all blocks list the same."""
    joined, first = _concatenate(indexes), indexes[0]
    codes = np.tile(np.arange(len(first)), len(indexes))
    if joined.dtype == first.dtype and joined.equals(first.take(codes)):
        return codes, joined.take(codes[: len(first)])
    return pd.factorize(joined)


def _concatenate(indexes: list[pd.Index], as_text: bool = False) -> pd.Index:
    """Join labels. With `as_text`, those of different types all become text."""
    if as_text and len({index.dtype for index in indexes}) > 1:
        indexes = [index.astype(str) for index in indexes]
    return indexes[0].append(indexes[1:])
