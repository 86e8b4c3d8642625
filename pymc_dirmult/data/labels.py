"""Labels of groups, categories and blocks, in a form that xarray and netCDF keep."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import pandas as pd

MISSING_LABEL_REMEDY = (
    "pandas reads labels such as NA, None and null as missing: if that is the cause, read the "
    "file with keep_default_na=False, na_values=['']. Otherwise fill in the label, or drop the "
    "row if it holds totals, units or notes."
)


def show(label: Any) -> str:
    """Write a label or a value as the user would type it."""
    return repr(label.item() if isinstance(label, np.generic) else label)


def show_some(labels: Any, limit: int = 5) -> str:
    """List the first few labels, and say how many are left out."""
    shown = ", ".join(map(show, labels[:limit]))
    return shown if len(labels) <= limit else f"{shown} and {len(labels) - limit:,} more"


@contextmanager
def naming_block(name: Any) -> Iterator[None]:
    """Say which block a `ValueError` is about."""
    try:
        yield
    except ValueError as error:
        raise ValueError(f"In block {show(name)}: {error}") from None


def as_labels(values: Any, what: str) -> pd.Index:
    """Check labels and return them as an index that can be a coordinate of a saved result.

    Parameters
    ----------
    values : array_like or pandas.Index
        Numbers, text and times without a zone stay as they are. netCDF holds nothing else, so
        other labels become their text, and the levels of a MultiIndex are joined by ``"/"``.
    what : str
        What the labels name, such as ``"group"``, for error messages.
    """
    index = values if isinstance(values, pd.Index) else pd.Index(values)
    missing = (
        index.to_frame(allow_duplicates=True).isna().any(axis=1)
        if index.nlevels > 1
        else index.isna()
    )
    if missing.any():
        raise ValueError(
            f"The {what} at position {np.argmax(missing)} has no label. {MISSING_LABEL_REMEDY}"
        )
    # xarray would take the name of an index for the name of its dimension.
    index = storable(index).rename(None)
    if not index.is_unique:
        label = index[index.duplicated()][0]
        raise ValueError(
            f"The {what} label {show(label)} is repeated, at positions "
            f"{show_some(np.flatnonzero(index == label))}. Give each {what} a label of its own "
            "(for rows, reset_index(drop=True) numbers them), or add up those that belong "
            "together, as groupby(level=0).sum() does."
        )
    return index


def own_labels(index: pd.Index | None, what: str) -> pd.Index | None:
    """Check the labels of a table's axis, or return None if pandas merely numbered it."""
    if isinstance(index, pd.RangeIndex) and (index.start, index.step, index.name) == (0, 1, None):
        return None
    return None if index is None else as_labels(index, what)


def given_labels(given: Any, size: int, what: str) -> pd.Index:
    """Check labels that were given apart from their table, which has `size` of `what`."""
    labels = as_labels(given, what)
    if len(labels) != size:
        axis = "rows" if what == "group" else "columns"
        raise ValueError(
            f"There are {len(labels)} {what} labels for {size} {axis}. Give one for each."
        )
    return labels


def positions_of(labels: pd.Index, known: pd.Index, what: str) -> np.ndarray:
    """Return where each label lies among the `known` ones, or name the first that is unknown."""
    positions = known.get_indexer(labels)
    if (positions < 0).any():
        raise ValueError(
            f"{show(labels[positions.argmin()])} is not a {what}. Use one of {show_some(known)}."
        )
    return positions


def chosen_positions(labels: Any, known: pd.Index, what: str) -> np.ndarray:
    """Return the positions of the label, or the distinct labels, that a user chose."""
    wanted = pd.Index(labels if pd.api.types.is_list_like(labels) else [labels]).unique()
    if wanted.empty:
        raise ValueError(f"No {what} was chosen. Name at least one of {show_some(known)}.")
    return positions_of(wanted, known, what)


def storable(index: pd.Index) -> pd.Index:
    """Copy labels, of which none is missing, in the form that `as_labels` describes."""
    if isinstance(index, pd.MultiIndex):
        return pd.Index(["/".join(map(str, levels)) for levels in index])
    if isinstance(index.dtype, np.dtype) and index.dtype.kind in "biufmM":
        return index if isinstance(index, pd.RangeIndex) else index.copy(deep=True)
    if index.dtype == "str":
        return index.copy(deep=True)
    if isinstance(index.dtype, pd.StringDtype):
        return index.astype(str)
    plain = pd.Index(index.tolist(), tupleize_cols=False)
    if isinstance(plain.dtype, np.dtype) and plain.dtype.kind in "biufmM":
        return plain
    return pd.Index([str(label) for label in plain])
