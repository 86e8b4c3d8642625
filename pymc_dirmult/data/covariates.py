"""Find each group's row in a frame of covariates."""

from typing import Any

import numpy as np
import pandas as pd

from pymc_dirmult.data.annotated import is_annotated, sample_metadata
from pymc_dirmult.data.columns import get_value_type
from pymc_dirmult.data.labels import show, show_some, storable
from pymc_dirmult.data.wide import as_pandas, check_header

# A column is taken for the labels, with a slip or two, if this share of it is distinct labels.
_MOSTLY = 0.8


def as_frame(data: Any) -> pd.DataFrame:
    """Return covariates as a pandas data frame, with the declared order of their levels."""
    data = sample_metadata(data) if is_annotated(data) else as_pandas(data, keep_enums=True)
    if not isinstance(data, pd.DataFrame | pd.Series):
        raise TypeError(
            f"data must be a data frame with one row per group, not {type(data).__name__}."
        )
    return pd.DataFrame(data).infer_objects()


def match_rows(data: Any, groups: pd.Index, *, from_array: bool = False) -> pd.DataFrame:
    """Return the row of `data` for each group, found by its label.

    The labels are the frame's index or, if that only numbers the rows, the one column that holds
    them all. Groups that are themselves only numbered take a frame of their length by position.
    `from_array` says that the counts had no index at all.
    """
    data = as_frame(data)
    labels = data.index
    if isinstance(groups, pd.RangeIndex) and _only_numbers(groups):
        if len(data) == len(groups) and not groups.isin(labels).all():
            return data.set_axis(groups)
        if from_array and labels.name is None and not labels.equals(groups):
            _refuse_unlabelled(len(groups), len(data))
    elif _only_numbers(labels):
        labels = _label_column(data, groups)
    if not labels.equals(groups):
        data = data.iloc[_rows_of(groups, labels, data)]
    return data.set_axis(groups)


def _only_numbers(index: pd.Index) -> bool:
    numeric = index.name is None and index.dtype.kind in "iu"
    return numeric and index.equals(pd.RangeIndex(len(index)))


def _refuse_unlabelled(n_groups: int, n_rows: int) -> None:
    if n_rows != n_groups:
        raise ValueError(
            f"The counts have {n_groups:,} rows and no row labels, but data has {n_rows:,} rows. "
            "Give data one row for each, in their order, or label them with Counts(groups=)."
        )
    raise ValueError(
        "The counts have no row labels, and the index of data is out of order, as after "
        "sorting. To match by position pass data.reset_index(drop=True), and to match by "
        "that index, data.sort_index()."
    )


def _group_of_row(groups: pd.Index, labels: pd.Index) -> np.ndarray:
    """Return the position of each label among the groups, or -1 if it is blank or no group's."""
    present = np.full(len(labels), True) if labels.nlevels > 1 else labels.notna()
    positions = np.full(len(labels), -1)
    positions[present] = groups.get_indexer(storable(labels[present]))
    return positions


def _rows_of(groups: pd.Index, labels: pd.Index, data: pd.DataFrame) -> np.ndarray:
    """Return the position among the `labels` of each group, which must be there once."""
    group = _group_of_row(groups, labels)
    used = np.flatnonzero(group >= 0)
    if not used.size:
        check_header(data)
        _check_label_types(groups, data)
    times = np.bincount(group[used], minlength=len(groups))
    if not times.all():
        raise ValueError(
            f"data has no row for the groups {show_some(groups[times == 0])}; its labels are "
            f"{show_some(labels) or 'none'}. Add those rows, or make the group labels its index."
        )
    if times.max() > 1:
        raise ValueError(
            f"data has more than one row for the groups {show_some(groups[times > 1])}. Keep one "
            "for each, as drop_duplicates does."
        )
    rows = np.empty_like(used)
    rows[group[used]] = used
    return rows


def _check_label_types(groups: pd.Index, data: pd.DataFrame) -> None:
    """Raise if `data` has the labels of `groups`, but one has them as text and one as numbers."""
    group_type = get_value_type(groups.dtype)
    group_numbers = pd.to_numeric(groups, errors="coerce")
    candidates = {f"column {show(name)}": column for name, column in data.items()}
    for source, labels in (candidates | {"index": data.index}).items():
        label_type = get_value_type(labels.dtype)
        if {group_type, label_type} != {"numbers", "text"} or group_numbers.hasnans:
            continue
        if group_numbers.isin(pd.to_numeric(labels.astype(str), errors="coerce")).all():
            raise ValueError(
                f"The group labels are {group_type} ({show_some(groups, 3)}), but the {source} of "
                f"data has them as {label_type}. Convert one to the type of the other, as in "
                "data.index = data.index.astype(str), or read both files with the same dtype=."
            )


def _label_column(data: pd.DataFrame, groups: pd.Index) -> pd.Index:
    """Return the column that best holds the groups' labels, or else the row numbers."""
    columns = {f"the column {show(name)}": pd.Index(column) for name, column in data.items()}
    shares = {place: _share_held(groups, labels) for place, labels in columns.items()}
    best = max([_MOSTLY, *shares.values()])
    holders = {place: columns[place] for place, share in shares.items() if share == best}
    if _share_held(groups, data.index) == 1:
        holders["the index"] = data.index
    labels = next(iter(holders.values()), data.index)
    if not all(other is labels or labels.equals(other) for other in holders.values()):
        raise ValueError(
            f"The group labels could be {' or '.join(holders)} of data. Say which with "
            "data.set_index(column), or data.rename_axis('group') for the index."
        )
    return labels


def _share_held(groups: pd.Index, labels: pd.Index) -> float:
    """Return the share of the groups that a column names, or 0 if it names many more than once."""
    if not labels.isin(groups[:: len(groups) // 10 + 1]).any():
        return 0.0
    times = np.bincount(_group_of_row(groups, labels) + 1)[1:]
    named = np.count_nonzero(times)
    return named / len(groups) if named >= _MOSTLY * times.sum() else 0.0
