"""Turn the cells of a table into counts, or say which cell is wrong and what to do."""

import re
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from pymc_dirmult.data.labels import show

LARGEST_COUNT = 2**53  # Past it, a float cannot hold every whole number.
THOUSANDS = re.compile(r"\d{1,3}([,.'’\s])\d{3}(\1\d{3})*")
DECIMAL_COMMA = re.compile(r"\d+,\d+")

type Labels = pd.Index | range
type Place = Callable[[int], str]
"""Names the cell that holds the i-th value."""


def as_numbers(column: pd.Series, place: Place, text_remedy: str) -> np.ndarray:
    """Return a column as plain numbers, with NaN for empty cells.

    `text_remedy` is the advice to give if the column holds no numbers at all.
    """
    if column.dtype.kind in "biuf":
        if isinstance(column.dtype, np.dtype) or not column.hasnans:
            return column.to_numpy()
        return column.to_numpy(dtype=float, na_value=np.nan)
    cells = column.astype(object)
    if column.dtype.kind in "cmM":
        raise ValueError(f"{place(0)} is {show(cells.iloc[0])}, not a count. {text_remedy}")
    numbers = pd.to_numeric(cells, errors="coerce").to_numpy(dtype=float, na_value=np.nan)
    unread = np.isnan(numbers) & cells.notna().to_numpy()
    # As text, 1.000 may be one or a thousand.
    unread |= [isinstance(cell, str) and bool(THOUSANDS.fullmatch(cell)) for cell in cells]
    if unread.any():
        first = int(np.argmax(unread))
        cell = cells.iloc[first]
        remedy = _remedy_for_text(str(cell).strip(), column.name)
        if remedy is None:
            stray = "Correct the cell (0 if it means none), or drop its row if that is not data."
            remedy = text_remedy if np.isnan(numbers).all() else stray
        raise ValueError(f"{place(first)} is {show(cell)}, not a count. {remedy}")
    return numbers


def _remedy_for_text(text: str, column_name: Any) -> str | None:
    if match := THOUSANDS.fullmatch(text):
        return f"If {match[1]!r} separates thousands, read the file with thousands={match[1]!r}."
    if DECIMAL_COMMA.fullmatch(text):
        return "If the comma is a decimal mark, read the file with decimal=','."
    if text == str(column_name).strip():
        return "The header is repeated here: drop this row."
    return None


def as_whole_numbers(values: np.ndarray, place: Place) -> np.ndarray:
    """Return the values as int64, provided that each is a count."""
    if values.size == 0 or values.dtype.kind == "b":
        return values.astype(np.int64)
    largest = values.max().item()
    if not (values.min() >= 0 and largest <= LARGEST_COUNT):
        wrong = ~((values >= 0) & (values.astype(float) <= LARGEST_COUNT))
        first = int(np.argmax(wrong) if wrong.any() else np.argmax(values))
        raise ValueError(f"{place(first)} {_out_of_range(values[first])}")
    if largest * values.size >= 2**62 and values.sum(dtype=float) >= 2.0**63:
        raise ValueError("The counts add up to more than 2**63. Check that they are raw counts.")
    if values.dtype.kind != "f":
        return values.astype(np.int64, copy=False)
    rounded = np.rint(values)
    inexact = np.flatnonzero(rounded != values)
    # A share times its total can miss the whole number by a few units in the last place.
    error = np.abs(values[inexact] - rounded[inexact])
    fractional = inexact[error > np.minimum(1e-14 * rounded[inexact].astype(float), 1e-3)]
    if fractional.size:
        first = int(fractional[0])
        raise ValueError(
            f"{place(first)} is {values[first]}, not a whole number. {_remedy_for_fraction(values)}"
        )
    return rounded.astype(np.int64)


def _out_of_range(value: np.number) -> str:
    if np.isnan(value):
        return (
            "is empty. If empty means none were counted, use fillna(0). Drop blank rows with "
            "dropna(how='all'), and rows whose counts are unknown with dropna()."
        )
    if value < 0:
        return (
            f"is {value}, and a count cannot be negative. Correct it, or drop the row if this "
            "is a code for a missing value."
        )
    return f"is {value}, past the largest count of 2**53. Correct it, or drop it if it is an id."


def _remedy_for_fraction(values: np.ndarray) -> str:
    if values.max() <= 1:
        return (
            "These look like proportions. The model needs the counts behind them: multiply each "
            "row by its number of observations."
        )
    return (
        "The model needs raw counts, not proportions, percentages, weights or normalised values. "
        "If the point separates thousands, read the file with thousands='.', decimal=','."
    )


def cell_name(group: Any, category: Any) -> str:
    """Name a cell, at the start of a sentence."""
    return f"The cell in row {show(group)}, column {show(category)}"


def as_matrix(values: Any, groups: Labels, categories: Labels) -> sparse.csr_array:
    """Copy a 2-D array of numbers, dense or sparse, to a canonical CSR matrix of counts."""
    if sparse.issparse(values):
        return _from_sparse(values, groups, categories)
    n_rows, width = values.shape
    columns = np.flatnonzero(np.not_equal(values, 0, order="C"))
    rows = columns // width
    columns -= rows * width  # Several times faster than divmod.
    data = as_whole_numbers(
        values[rows, columns], lambda i: cell_name(groups[rows[i]], categories[columns[i]])
    )
    index_type = sparse.get_index_dtype(maxval=max(data.size, n_rows, width))
    indptr = np.zeros(n_rows + 1, dtype=index_type)
    np.cumsum(np.bincount(rows, minlength=n_rows), out=indptr[1:])
    return sparse.csr_array((data, columns.astype(index_type), indptr), shape=values.shape)


def _from_sparse(values: Any, groups: Labels, categories: Labels) -> sparse.csr_array:
    compressed = {"csr": sparse.csr_array, "csc": sparse.csc_array}.get(values.format)
    values = values if compressed else values.tocoo()

    def place(i: int) -> str:
        cells = values.tocoo()
        return cell_name(groups[cells.row[i]], categories[cells.col[i]])

    data = as_whole_numbers(values.data[: values.nnz], place)
    if not compressed:
        return from_cells(data, values.row, values.col, values.shape)
    index_type = sparse.get_index_dtype(maxval=max(data.size, *values.shape))
    indices, indptr = values.indices[: data.size], values.indptr
    fields = data, indices.astype(index_type, copy=False), indptr.astype(index_type, copy=False)
    checked = compressed(fields, shape=values.shape)
    matrix = checked.tocsr(copy=True)
    matrix.has_canonical_format = checked.has_canonical_format  # Long columns are quick to scan.
    return _canonical(matrix)


def from_cells(
    counts: np.ndarray, rows: np.ndarray, columns: np.ndarray, shape: tuple[int, int]
) -> sparse.csr_array:
    """Build a canonical CSR matrix from int64 counts, adding up those in the same cell."""
    index_type = sparse.get_index_dtype(maxval=max(counts.size, *shape))
    coords = rows.astype(index_type, copy=False), columns.astype(index_type, copy=False)
    return _canonical(sparse.csr_array((counts, coords), shape=shape))


def _canonical(matrix: sparse.csr_array) -> sparse.csr_array:
    matrix.sum_duplicates()
    if np.count_nonzero(matrix.data) < matrix.nnz:
        matrix.eliminate_zeros()
    return matrix
