"""Read a table with one row per group and one column per category, whatever holds it."""

import re
from collections.abc import Mapping
from functools import partial
from os import PathLike
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from scipy import sparse

from pymc_dirmult.data.cells import Labels, as_matrix, as_numbers, cell_name
from pymc_dirmult.data.labels import given_labels, own_labels, show, show_some

UNNAMED = re.compile(r"Unnamed: \d+")


def read_wide(
    table: Any, groups: Any, categories: Any
) -> tuple[sparse.csr_array, pd.Index | None, pd.Index | None]:
    """Return the counts and the labels of their rows and columns, or None where there are none."""
    table = _as_frame_or_array(table)
    if isinstance(groups, str):
        if not isinstance(table, pd.DataFrame):
            raise TypeError(f"groups={groups!r} names a column, but only data frames have names.")
        require_column(table, groups, "groups")
        table, groups = table.set_index(groups), None
    own_groups = own_categories = None
    if isinstance(table, pd.DataFrame):
        table = _without_blank_lines(table)
        if categories is None:
            check_header(table)
        own_groups, own_categories = table.index, table.columns
    require_cells(table.shape)
    groups = choose_labels(groups, own_groups, table.shape[0], "group")
    categories = choose_labels(categories, own_categories, table.shape[1], "category")
    rows = range(table.shape[0]) if groups is None else groups
    columns = range(table.shape[1]) if categories is None else categories
    values = _frame_values(table, rows, columns) if isinstance(table, pd.DataFrame) else table
    return as_matrix(values, rows, columns), groups, categories


def require_cells(shape: tuple[int, ...]) -> None:
    """Raise if a table has no rows or no columns."""
    if 0 in shape:
        raise ValueError(
            f"The table has {shape[0]} rows and {shape[1]} columns, so no counts. "
            "Check how it was filtered, and the sep= with which it was read."
        )


def library_of(table: Any) -> str:
    """Name the package that defines a table's type, which then need not be imported."""
    return type(table).__module__.partition(".")[0]


def as_pandas(table: Any, *, keep_enums: bool = False) -> Any:
    """Convert a polars or pyarrow table to pandas, and return anything else as it is.

    With `keep_enums`, a polars Enum becomes an ordered categorical instead of text.
    """
    if library_of(table) == "pyarrow" and hasattr(table, "column_names"):
        return table.to_pandas()
    if library_of(table) != "polars":
        return table
    if hasattr(table, "collect"):
        table = table.collect()
    if not hasattr(table, "columns"):
        return table.to_numpy()
    import polars as pl

    # A Categorical has its levels in order of appearance. As text, they are sorted later.
    dtypes = [pl.Categorical] if keep_enums else [pl.Categorical, pl.Enum]
    return table.with_columns(pl.col(*dtypes).cast(pl.String)).to_pandas()


def is_mapping(table: Any) -> bool:
    """Tell whether this is a mapping of tables. SciPy's DOK matrix is a dict, but one table."""
    return isinstance(table, Mapping) and not sparse.issparse(table)


def require_column(frame: pd.DataFrame, name: Any, argument: str) -> None:
    """Raise unless the frame has exactly one column of this name."""
    found = frame.columns.tolist().count(name)
    if found > 1:
        raise ValueError(f"{found} columns are called {show(name)}. Rename or drop all but one.")
    if found == 0:
        check_header(frame)
        raise ValueError(
            f"{argument}={show(name)} is not a column. The table has "
            f"{show_some(frame.columns, 12)}. Name one of these, or, if the header is not the "
            "file's first line, read it with skiprows= or names=."
        )


def check_header(frame: pd.DataFrame) -> None:
    """Raise if the column names show that the file was read with the wrong layout."""
    names = [name for name in frame.columns if isinstance(name, str)]
    if frame.shape[1] <= 1 and len(frame):
        _check_separator(frame)
    unnamed = [name for name in names if UNNAMED.fullmatch(name) and name != "Unnamed: 0"]
    if unnamed:
        raise ValueError(
            f"The header has no name for {show_some(unnamed)}. If a title or a blank line stands "
            "above the real header, read the file with skiprows=. Otherwise name or drop "
            f"{'these columns' if len(unnamed) > 1 else 'this column'}."
        )


def _check_separator(frame: pd.DataFrame) -> None:
    if frame.shape[1] == 1 and frame.dtypes.iloc[0].kind in "biuf":
        return
    header = str(frame.columns[0] if frame.shape[1] else frame.index.name)
    line = str(frame.iloc[0, 0] if frame.shape[1] else frame.index[0])
    for separator in ";\t|, ":
        if separator in header and separator in line:
            sep = r"r'\s+'" if separator == " " else repr(separator)
            raise ValueError(
                f"The whole header {header[:60]!r} was read as one column. "
                f"Read the file with sep={sep}."
            )
    if frame.index.nlevels > 1 or any(separator in line for separator in ";\t|"):
        raise ValueError(
            f"The table's only column is {header[:60]!r}, which looks like a title. Read the "
            "file with skiprows= to start at the real header, and with the right sep=."
        )


def _as_frame_or_array(table: Any) -> Any:
    table = as_pandas(table)
    if is_mapping(table) or isinstance(table, str | PathLike):
        raise TypeError(
            f"Expected one table of counts, not a {type(table).__name__}. Pass an array, a "
            "sparse matrix, a DataArray or a data frame, such as pd.read_csv(path, index_col=0)."
        )
    if isinstance(table, xr.DataArray) and table.ndim in (1, 2):
        table = groups_first(table)
        indexes = [table.indexes.get(dim) for dim in table.dims]
        table = (pd.Series if table.ndim == 1 else pd.DataFrame)(table.to_numpy(), *indexes)
    if isinstance(table, pd.Series):
        if table.index.nlevels > 1:
            return table.unstack(fill_value=0)
        return table.to_frame(name=0).T
    if not (sparse.issparse(table) or isinstance(table, pd.DataFrame)):
        table = _as_array(table)
    return table if isinstance(table, pd.DataFrame) else _numeric(two_dimensional(table))


def groups_first(table: xr.DataArray) -> xr.DataArray:
    """Transpose a table whose dimensions' names say that its rows are the categories."""
    return table.T if table.dims[0] == "category" or table.dims[-1] == "group" else table


def two_dimensional(table: Any) -> Any:
    """Return an array as a matrix, in which a vector is one row."""
    if table.ndim not in (1, 2):
        raise ValueError(
            f"Counts have two dimensions, groups and categories, but these have shape "
            f"{table.shape}. Select one table, or reshape them."
        )
    return table.reshape((1, table.shape[0])) if table.ndim == 1 else table


def _numeric(table: Any) -> Any:
    if table.dtype.kind in "biuf":
        return table
    if sparse.issparse(table):
        raise TypeError(f"Counts are real numbers, not {table.dtype}. Convert them with astype.")
    return pd.DataFrame(table)


def _as_array(table: Any) -> Any:
    """Convert to an array, or to a frame if the rows label their cells."""
    if np.ma.is_masked(table):
        return table.astype(float).filled(np.nan)
    listed = isinstance(table, list | tuple) and len(table) > 0
    if listed and all(isinstance(row, pd.Series | Mapping) for row in table):
        return pd.DataFrame(table)
    try:
        array = np.asarray(table)
    except ValueError:
        _check_row_lengths(table)
        raise
    return pd.DataFrame(array) if array.dtype.names else array


def _check_row_lengths(rows: list | tuple) -> None:
    lengths = [len(row) if isinstance(row, list | tuple | np.ndarray) else 1 for row in rows]
    for position, length in enumerate(lengths):
        if length != lengths[0]:
            raise ValueError(
                f"Row {position} has {length} cells, but row 0 has {lengths[0]}. "
                "Give every row one count for each category. Documents of (id, count) pairs go "
                "directly to lda or mixture."
            )


def _without_blank_lines(frame: pd.DataFrame) -> pd.DataFrame:
    """Drop rows and columns with neither a label nor a cell, which spreadsheets leave behind."""
    blank = [
        name
        for name in frame.columns
        if isinstance(name, str) and UNNAMED.fullmatch(name) and frame[name].isna().all(axis=None)
    ]
    if blank:
        frame = frame.drop(columns=blank)
    if frame.index.nlevels == 1 and frame.index.hasnans:
        frame = frame[frame.index.notna() | frame.notna().any(axis=1).to_numpy()]
        frame = frame.set_axis(restore_integers(frame.index))
    return frame


def restore_integers(labels: Any) -> Any:
    """Undo pandas' reading of whole-number labels as floats, which a blank row causes."""
    if labels.dtype.kind == "f" and np.all((labels % 1 == 0) & (abs(labels) < 2**53)):
        return labels.astype(np.int64)
    return labels


def choose_labels(given: Any, own: pd.Index | None, size: int, what: str) -> pd.Index | None:
    """Check the labels that were `given`, or else the table's `own`."""
    return own_labels(own, what) if given is None else given_labels(given, size, what)


def _frame_values(frame: pd.DataFrame, groups: Labels, categories: Labels) -> Any:
    dtypes = set(frame.dtypes)
    if all(isinstance(dtype, pd.SparseDtype) and dtype.fill_value == 0 for dtype in dtypes):
        return frame.sparse.to_coo()
    if any(dtype.kind == "f" for dtype in dtypes) and frame.iloc[:, -1].isna().all():
        raise ValueError(
            f"The last column, {show(categories[-1])}, is empty. If the file's lines end in a "
            "separator, read it with index_col=False. Otherwise drop the column, or use fillna(0)."
        )
    if all(isinstance(dtype, np.dtype) and dtype.kind in "iuf" for dtype in dtypes):
        return frame.to_numpy()

    def place(category: Any, row: int) -> str:
        return cell_name(groups[row], category)

    columns = [
        as_numbers(column, partial(place, category), _text_column_remedy(category))
        for category, (_, column) in zip(categories, frame.items(), strict=True)
    ]
    return np.stack(columns).T


def _text_column_remedy(name: Any) -> str:
    return (
        f"If this column names the rows, use Counts(table, groups={show(name)}) or set_index. "
        "If the table has one row per observation, use Counts.from_long. Otherwise drop the column."
    )
