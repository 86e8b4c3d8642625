"""Read a table with one row per observation, or per (group, category, count)."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NoReturn

import numpy as np
import pandas as pd
from scipy import sparse

from pymc_dirmult.data.cells import as_numbers, as_whole_numbers, from_cells
from pymc_dirmult.data.checks import (
    check_table,
    find_category_suspects,
    find_constant_columns,
    find_spelling_suspects,
    resolve_suspects,
)
from pymc_dirmult.data.labels import MISSING_LABEL_REMEDY, as_labels, naming_block, show, storable
from pymc_dirmult.data.suspects import (
    BOUND_LABEL,
    LOOKALIKE_REMEDY,
    check_totals,
    lookalikes,
    named_like_totals,
    refuse,
)
from pymc_dirmult.data.wide import as_pandas, library_of, require_column, restore_integers

COUNT_LABEL = re.compile(r"counts?|n|freq|frequency", re.IGNORECASE)

type Table = tuple[sparse.csr_array, pd.Index, pd.Index]
"""Counts, with the labels of their groups and categories."""


@dataclass(frozen=True)
class Coded:
    """A column of labels, as positions in its sorted distinct labels."""

    codes: np.ndarray
    labels: pd.Index
    column_name: str


@dataclass(frozen=True)
class Records:
    """The validated columns of a long table."""

    counts: np.ndarray
    group: Coded
    category: Coded
    block: Coded | None = None


def read_long(frame: Any, keys: dict[str, Any], count: Any, kept: set) -> Records:
    """Validate a long table, given the names of its group, category and block columns."""
    if library_of(frame) == "polars" and hasattr(frame, "lazy"):
        names = select_columns(frame.head(1), keys, count).columns
        frame = frame.select(needed_columns(names, keys, count))
    frame = select_columns(frame, keys, count)
    require_rows(len(frame))
    frame, keys = join_key_columns(frame, keys, kept), join_key_names(keys)
    coded = {what: encode(frame[name], what, kept) for what, name in keys.items()}
    counts = read_count_column(frame, keys, count)
    if count is None:
        forgotten = unused_counts(frame, keys)
        if forgotten and not frame.duplicated(list(keys.values())).any():
            refuse_unused_counts(forgotten[0])
    else:
        row = np.argmax(counts)
        labels = {what: column.labels[column.codes[row]] for what, column in coded.items()}
        check_grand_total(counts[row], counts.sum(), labels, kept)
    return Records(counts, **coded)


def is_column_list(key: Any) -> bool:
    """Return whether `key` lists columns. A tuple is one column of a MultiIndex."""
    return pd.api.types.is_list_like(key) and not isinstance(key, tuple)


def _list_columns(keys: dict[str, Any], count: Any) -> list[tuple[str, Any]]:
    """Return each parameter with each of the columns that it names."""
    if is_column_list(count):
        raise TypeError(f"count must name one column; got {count!r}.")
    pairs = []
    for parameter, key in keys.items():
        names = list(key) if is_column_list(key) else [key]
        if not names:
            raise ValueError(f"{parameter} must name at least one column; got {key!r}.")
        pairs += [(parameter, name) for name in names]
    return pairs if count is None else [*pairs, ("count", count)]


def join_key_names(keys: dict[str, Any]) -> dict[str, Any]:
    """Return the name that each key's column has after `join_key_columns`."""
    return {
        role: "/".join(map(str, key)) if is_column_list(key) else key for role, key in keys.items()
    }


def join_key_columns(frame: pd.DataFrame, keys: dict[str, Any], kept: set) -> pd.DataFrame:
    """Add a categorical column for each key that lists columns, ordered by those columns."""
    for role, name in join_key_names(keys).items():
        if not is_column_list(keys[role]):
            continue
        parts = [encode(frame[column], role, kept) for column in keys[role]]
        part_codes = pd.DataFrame({index: part.codes for index, part in enumerate(parts)})
        codes = part_codes.groupby(list(part_codes)).ngroup().to_numpy()
        first_rows = np.unique(codes, return_index=True)[1]
        levels = pd.MultiIndex.from_arrays([part.labels[part.codes[first_rows]] for part in parts])
        labels = as_labels(levels, role) if len(parts) > 1 else parts[0].labels
        frame = frame.assign(**{name: pd.Categorical.from_codes(codes, labels)})
    return frame


def needed_columns(names: pd.Index, keys: dict[str, Any], count: Any) -> list:
    """List the columns that are named, and those that may be counts which were forgotten."""
    named = {name for _, name in _list_columns(keys, count)}
    return [name for name in names if name in named or COUNT_LABEL.fullmatch(str(name))]


def read_count_column(frame: pd.DataFrame, keys: dict[str, Any], count: Any) -> np.ndarray:
    """Return the count of each row, which is one if `count` names no column."""
    if count is None:
        _check_header_not_repeated(frame, list(keys.values()))
        return np.ones(len(frame), dtype=np.int64)

    def place(row: int) -> str:
        labels = ", ".join(show(frame[name].iloc[row]) for name in keys.values())
        return f"The cell in row {show(frame.index[row])} ({labels}), column {show(count)}"

    numbers = as_numbers(frame[count], place, "Give count= the column that holds the counts.")
    return as_whole_numbers(numbers, place)


def select_columns(frame: Any, keys: dict[str, Any], count: Any) -> pd.DataFrame:
    """Return the frame with the named columns out of its index, and without blank rows."""
    names = _list_columns(keys, count)
    frame = as_pandas(frame)
    if isinstance(frame, pd.Series):
        frame = frame.to_frame()
    if not isinstance(frame, pd.DataFrame):
        raise TypeError(
            f"frame must be a pandas, polars, pyarrow or Dask table; got {type(frame).__name__}."
        )
    columns = [name for _, name in names]
    if len(set(columns)) < len(columns):
        arguments = ", ".join(f"{parameter}={show(name)}" for parameter, name in names)
        raise ValueError(f"{arguments} names one column twice. Give each its own column.")
    in_index = [name for name in columns if name in frame.index.names and name not in frame]
    if in_index:
        frame = frame.reset_index(in_index)
    for argument, name in names:
        require_column(frame, name, argument)
    if frame[columns[0]].hasnans:
        frame = frame.dropna(how="all").copy()
        for name in columns:
            frame[name] = restore_integers(frame[name])
    return frame


def require_rows(n_rows: int) -> None:
    """Raise if a long table is empty."""
    if n_rows == 0:
        raise ValueError("The long table has no rows. Check how it was filtered.")


def require_labels(column: pd.Series, what: str) -> None:
    """Raise if a row has no label."""
    if column.hasnans:
        row = column.index[np.argmax(column.isna())]
        raise ValueError(
            f"Row {show(row)} has no {what} in column {show(column.name)}. {MISSING_LABEL_REMEDY}"
        )


def encode(column: pd.Series, what: str, kept: set) -> Coded:
    """Check a column of labels, and number them in their sorted order."""
    require_labels(column, what)
    if isinstance(column.dtype, pd.CategoricalDtype):
        codes, distinct = column.array.codes, column.cat.categories
        used = np.zeros(len(distinct), bool)
        used[codes] = True
        if not used.all():
            codes, distinct = (used.cumsum() - 1)[codes], distinct[used]
    else:
        codes, distinct = pd.factorize(column, sort=True)
    return Coded(codes, column_labels(distinct, column.name, what, kept), str(column.name))


def column_labels(distinct: pd.Index, name: Any, what: str, kept: set) -> pd.Index:
    """Check the distinct values of the column `name`, and return them as labels."""
    # Hashing text again is slow, and only turning other values into text can make two alike.
    is_text = distinct.dtype == "str"
    labels = storable(distinct).rename(None) if is_text else as_labels(distinct, what)
    for label in lookalikes(labels):
        if label not in kept:
            refuse(
                f"The label {show(label)} in column {show(name)} differs from another only in "
                "its spaces or its Unicode form.",
                LOOKALIKE_REMEDY,
                label,
            )
    return labels


def unused_counts(frame: pd.DataFrame, keys: dict[str, Any]) -> list:
    """List the columns that are named like counts, and hold something other than ones."""
    named = [name for name in frame.columns if COUNT_LABEL.fullmatch(str(name))]
    return [name for name in named if name not in keys.values() and np.any(frame[name] != 1)]


def refuse_unused_counts(name: Any) -> NoReturn:
    """Raise the error for counting the rows of a table that is already counted."""
    raise ValueError(
        f"The table has a column {show(name)}, but each row would count as 1. Pass "
        f"count={show(name)}, or drop that column if each row is one observation."
    )


def _check_header_not_repeated(frame: pd.DataFrame, keys: list) -> None:
    for name in reversed(keys):
        frame = frame[frame[name].isin([name])]
        if frame.empty:
            return
    raise ValueError(f"Row {show(frame.index[0])} repeats the header. Drop this row.")


def check_grand_total(largest: int, total: int, labels: dict[str, Any], kept: set) -> None:
    """Raise if a total was appended as one more row, whatever stands in its other cells.

    `labels` are those of the row with the `largest` count.
    """
    for what, label in labels.items():
        if (
            0 < 2 * int(largest) == total
            and BOUND_LABEL.fullmatch(str(label))
            and label not in kept
        ):
            refuse(
                f"The {what} {show(label)} looks like a total of the other rows.",
                "Drop its row: totals are derived from the counts.",
                label,
            )


def one_table(records: Records, kept: set) -> Table:
    """Add up the records by group and category."""
    groups, categories = records.group.labels, records.category.labels
    shape = len(groups), len(categories)
    matrix = from_cells(records.counts, records.group.codes, records.category.codes, shape)
    check_table(matrix, groups, categories, kept, records.category.column_name)
    return matrix, groups, categories


def tables_by_block(records: Records, block: Coded, kept: set) -> Iterator[tuple[Any, Table]]:
    """Add up the records of each block, which has only the labels that occur in it."""
    rows, row_starts, groups = _within_blocks(records.group, block)
    columns, column_starts, categories = _within_blocks(records.category, block)
    # All blocks are summed at once, stacked on top of each other, and then cut apart.
    shape = len(groups), int(np.diff(column_starts).max())
    stack = from_cells(records.counts, rows, columns - column_starts[block.codes], shape)
    kept = _check_labels_across_blocks(records, block, rows, kept)
    suspect = _blocks_with_total_labels(records, block)
    suspect |= _screen_blocks(stack, row_starts, column_starts)
    for i, label in enumerate(block.labels):
        top, bottom = row_starts[i : i + 2]
        left, right = column_starts[i : i + 2]
        indptr = stack.indptr[top : bottom + 1]
        cells = slice(indptr[0], indptr[-1])
        matrix = sparse.csr_array(
            (stack.data[cells], stack.indices[cells], indptr - indptr[0]),
            shape=(bottom - top, right - left),
        )
        table = matrix, groups[top:bottom], categories[left:right]
        if i in suspect:
            with naming_block(label):
                resolve_suspects(find_constant_columns(matrix, table[2], len(block.labels)), kept)
                check_totals(*table, kept)
        yield label, table


def _check_labels_across_blocks(records: Records, block: Coded, rows: np.ndarray, kept: set) -> set:
    """Check all blocks as one table, whose `rows` are (block, group) pairs, and extend `kept`."""
    category, block_count = records.category, len(block.labels)
    shape = int(rows.max()) + 1, len(category.labels)
    matrix = from_cells(records.counts, rows, category.codes, shape)
    suspects = [*find_category_suspects(matrix, category.labels, category.column_name, block_count)]
    for role, column in {"group": records.group, "block": block}.items():
        totals = np.bincount(column.codes, weights=records.counts)
        suspects += find_spelling_suspects(column.labels, totals[None], role)
    return resolve_suspects(suspects, kept)


def _screen_blocks(
    stack: sparse.csr_array, row_starts: np.ndarray, column_starts: np.ndarray
) -> set[int]:
    """Return the blocks that may have a constant column, or a column that sums the others."""
    heights, widths = np.diff(row_starts), np.diff(column_starts)
    cell_columns = column_starts[:-1].repeat(np.diff(stack.indptr[row_starts])) + stack.indices
    totals = np.bincount(cell_columns, weights=stack.data, minlength=column_starts[-1])
    maxima = np.zeros(totals.size, np.int64)
    np.maximum.at(maxima, cell_columns, stack.data)
    is_constant = totals == maxima * heights.repeat(widths)
    offsets = column_starts[:-1]
    has_constant = np.logical_or.reduceat(is_constant & (totals > 0), offsets)
    has_variation = np.logical_or.reduceat(~is_constant, offsets)
    has_half = 2 * np.maximum.reduceat(totals, offsets) == np.add.reduceat(totals, offsets)
    return set(np.flatnonzero((has_constant & has_variation) | (has_half & (widths > 2))).tolist())


def _within_blocks(column: Coded, block: Coded) -> tuple[np.ndarray, np.ndarray, pd.Index]:
    """Return each record's (block, label) pair, each block's first pair, and the pairs' labels."""
    n_labels = len(column.labels)
    numbers, pairs = pd.factorize(block.codes.astype(np.int64) * n_labels + column.codes, sort=True)
    starts = np.searchsorted(pairs, np.arange(len(block.labels) + 1) * n_labels)
    return numbers, starts, column.labels[pairs % n_labels]


def _blocks_with_total_labels(records: Records, block: Coded) -> set[int]:
    named = [
        np.isin(column.codes, named_like_totals(column.labels))
        for column in (records.group, records.category)
    ]
    return set(block.codes[named[0] | named[1]].tolist())
