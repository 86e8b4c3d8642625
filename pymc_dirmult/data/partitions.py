"""Read a long Dask frame, in which the rows of a group may lie in any partition.

A first pass checks the rows and finds the categories. A shuffle then sends each group's rows to
one chunk, by ranges of the labels, so that the groups come out sorted as they do in memory.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from pandas.api.types import union_categoricals
from scipy import sparse

from pymc_dirmult.data import long
from pymc_dirmult.data.cells import from_cells
from pymc_dirmult.data.chunks import Surveyed, check_sketch, refuse_changed, survey
from pymc_dirmult.data.wide import restore_integers

_SAMPLED_ROWS = 200


class _Outline(NamedTuple):
    """What the first pass keeps of a partition that has rows."""

    some_groups: pd.Series
    categories: pd.Series
    had_blank_rows: bool
    unused_counts: list
    largest: int
    labels_of_largest: dict[str, Any]
    total: int


def read(frame: Any, keys: dict[str, Any], count: Any, kept: set) -> Surveyed:
    """Validate and reduce a long Dask frame, given the names of its group and category columns."""
    import dask

    frame = _checked_columns(frame, keys, count)
    if any(map(long.is_column_list, keys.values())):
        meta = _join_partition(frame._meta, keys, count, kept)
        frame = frame.map_partitions(_join_partition, keys, count, kept, meta=meta)
        keys = long.join_key_names(keys)
    parts = enumerate(frame.to_delayed())
    found = dask.compute(*(dask.delayed(_outline)(part, i, keys, count) for i, part in parts))
    outlines = [each for each in found if each is not None]
    long.require_rows(len(outlines))
    top, total = max(outlines, key=lambda each: each.largest), sum(o.total for o in outlines)
    if count is not None:
        long.check_grand_total(top.largest, total, top.labels_of_largest, kept)

    def labels(distinct: Any, what: str) -> pd.Index:
        blank = any(each.had_blank_rows for each in outlines)
        distinct = restore_integers(distinct) if blank else distinct
        return long.column_labels(distinct, keys[what], what, kept)

    distinct = _sorted_union([each.categories for each in outlines])
    categories = labels(distinct, "category")
    cuts = _cuts([each.some_groups for each in outlines])
    shuffled = _by_ranges_of_groups(frame, keys, count, distinct, cuts)
    pieces = [dask.delayed(_tabulate, nout=2)(part, len(distinct)) for part in shuffled]
    table, sketch = survey(pieces, len(distinct), with_groups=True)
    unused = [name for each in outlines for name in each.unused_counts]
    if unused and table.reduction.counts.max() == 1:
        long.refuse_unused_counts(unused[0])
    groups = labels(table.groups, "group")
    check_sketch(sketch, groups, categories, kept, str(keys["category"]))
    return table._replace(groups=groups, categories=categories)


def _checked_columns(frame: Any, keys: dict[str, Any], count: Any) -> Any:
    """Check the names, and drop the other columns, which Parquet then never reads."""
    if "block" in keys:
        raise TypeError(
            "block= needs the frame in memory, but it is on Dask. Load it with frame.compute(), "
            "or select the rows of each block and read them apart: fit_mle takes a dict of those."
        )
    if not hasattr(frame, "columns"):
        raise TypeError(f"A long table on Dask is a DataFrame, not a {type(frame).__name__}.")
    # A lone column is a misread file, whose first row tells which separator it has.
    long.select_columns(frame.head(1) if len(frame.columns) == 1 else frame._meta, keys, count)
    return frame[long.needed_columns(frame.columns, keys, count)]


def _join_partition(
    part: pd.DataFrame, keys: dict[str, Any], count: Any, kept: set
) -> pd.DataFrame:
    """Join composite keys as text, since partitions do not share their levels."""
    rows = long.join_key_columns(long.select_columns(part, keys, count), keys, kept)
    joined_keys = long.join_key_names(keys)
    names = [joined_keys[role] for role, key in keys.items() if long.is_column_list(key)]
    return rows.astype(dict.fromkeys(names, str))


def _outline(part: pd.DataFrame, number: int, keys: dict[str, Any], count: Any) -> _Outline | None:
    rows = long.select_columns(part, keys, count)
    if rows.empty:
        return None
    try:
        for what, name in keys.items():
            long.require_labels(rows[name], what)
        counts = long.read_count_column(rows, keys, count)
    except ValueError as error:
        raise ValueError(f"In partition {number}: {error}") from None
    top, step = int(counts.argmax()), max(1, len(rows) // _SAMPLED_ROWS)
    return _Outline(
        some_groups=_plain(rows[keys["group"]].iloc[::step]).copy(),
        categories=pd.Series(rows[keys["category"]].unique()),
        had_blank_rows=len(rows) < len(part),
        unused_counts=long.unused_counts(rows, keys) if count is None else [],
        largest=int(counts[top]),
        labels_of_largest={what: rows[name].iloc[top] for what, name in keys.items()},
        total=int(counts.sum()),
    )


def _plain(labels: pd.Series) -> pd.Series:
    """Return a categorical as its values, since partitions need not share their levels."""
    categorical = isinstance(labels.dtype, pd.CategoricalDtype)
    return labels.astype(labels.cat.categories.dtype) if categorical else labels


def _sorted_union(parts: Sequence[pd.Series]) -> pd.Index:
    """Return the distinct labels, sorted, or in the order of their levels."""
    categorical = isinstance(parts[0].dtype, pd.CategoricalDtype)
    joined = union_categoricals(parts, ignore_order=True) if categorical else pd.concat(parts)
    return pd.Index(_plain(pd.Series(pd.factorize(joined, sort=True)[1])))


def _cuts(samples: Sequence[pd.Series]) -> pd.Index:
    """Choose the first group of each chunk, so that the chunks have about as many rows each."""
    ordered = pd.Index(pd.concat(samples)).sort_values()
    return ordered[np.arange(len(samples)) * len(ordered) // len(samples)].unique()


def _by_ranges_of_groups(
    frame: Any, keys: dict[str, Any], count: Any, categories: pd.Index, cuts: pd.Index
) -> list:
    """Return delayed frames of checked rows, each with all rows of one range of the groups."""

    def encode(part: pd.DataFrame) -> pd.DataFrame:
        rows = long.select_columns(part, keys, count)
        groups = _plain(rows[keys["group"]]).astype(cuts.dtype)
        columns = {
            "chunk": _range_of(groups, cuts),
            "group": groups.array,
            "column": _positions(rows[keys["category"]], categories),
        }
        if count is not None:
            columns["count"] = long.read_count_column(rows, keys, count)
        return pd.DataFrame(columns, copy=False)

    types = {"chunk": np.int32, "group": cuts.dtype, "column": np.int32}
    types |= {} if count is None else {"count": np.int64}
    meta = pd.DataFrame({name: pd.Series(dtype=dtype) for name, dtype in types.items()})
    rows = frame.map_partitions(encode, meta=meta, clear_divisions=True)
    return rows.set_index("chunk", divisions=list(range(len(cuts) + 1))).to_delayed()


def _range_of(labels: pd.Series, cuts: pd.Index) -> np.ndarray:
    """Find the last cut that each label reaches. `searchsorted` would make objects of all text."""
    if labels.dtype.kind != "O":
        return cuts[1:].searchsorted(labels, side="right").astype(np.int32)
    found = np.zeros(len(labels), np.int32)
    for bit in reversed(range((len(cuts) - 1).bit_length())):
        trial = np.minimum(found + 2**bit, len(cuts) - 1)
        found = np.where(labels.array >= cuts.array.take(trial), trial, found)
    return found


def _positions(labels: pd.Series, categories: pd.Index) -> np.ndarray:
    codes, distinct = pd.factorize(labels)
    positions = categories.get_indexer(distinct.tolist())
    if (positions < 0).any():
        refuse_changed()
    return positions.astype(np.int32)[codes]


def _tabulate(rows: pd.DataFrame, width: int) -> tuple[sparse.csr_array, pd.Index]:
    codes, groups = pd.factorize(rows["group"], sort=True)
    counts = rows["count"].to_numpy() if "count" in rows else np.ones(len(rows), np.int64)
    return from_cells(counts, codes, rows["column"].to_numpy(), (len(groups), width)), groups
