"""Match arguments with any number of leading axes to known categories.

Matching is by label if both sides have labels, and by position otherwise.
"""

from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from scipy import sparse

from pymc_dirmult.data.annotated import is_annotated, unpack
from pymc_dirmult.data.cells import LARGEST_COUNT
from pymc_dirmult.data.counts import Counts, trusted_counts
from pymc_dirmult.data.labels import own_labels, positions_of
from pymc_dirmult.data.wide import as_pandas, read_wide


def _split_labels(values: Any) -> tuple[Any, pd.Index | None]:
    """Return the values with categories on the last axis, and the labels of that axis."""
    values, labels = as_pandas(values), None
    if isinstance(values, xr.DataArray) and values.ndim:
        if "category" in values.dims:
            values = values.transpose(..., "category")
        labels = values.indexes.get(values.dims[-1])
    elif isinstance(values, pd.Series | pd.DataFrame):
        labels = values.axes[-1]
    return values, own_labels(labels, "category")


def labelled_values(values: Any) -> tuple[np.ndarray, pd.Index | None]:
    """Return numbers as a float or complex array, and the labels of its last axis."""
    values, labels = _split_labels(values)
    return np.asarray(values, dtype=complex if np.iscomplexobj(values) else float), labels


def align_values(values: Any, categories: pd.Index | None, width: int) -> np.ndarray:
    """Return numbers with one value for each category on the last axis."""
    array, labels = labelled_values(values)
    _check_width(array.shape, width)
    if labels is None or categories is None:
        return array
    return array[..., np.argsort(category_codes(labels, categories, width))]


def align_counts(
    x: Any, categories: pd.Index | None, width: int
) -> tuple[sparse.csr_array, tuple[int, ...]]:
    """Return counts as the rows of a matrix, and the shape of their leading axes.

    These are points to evaluate, so they are not searched for totals or identifiers.
    """
    if is_annotated(x):
        x = trusted_counts(*read_wide(*unpack(x, None, None)[:3]))
    x, labels = _split_labels(x)
    shape = np.shape(x)
    if not isinstance(x, Counts):
        if len(shape) > 2 or isinstance(x, xr.DataArray):
            x = np.asarray(x).reshape(-1, shape[-1])
        x = trusted_counts(*read_wide(x, None, labels))
    if categories is not None and x.labelled:
        return x.with_categories(categories).matrix, shape[:-1]
    _check_width(shape, width)
    return x.matrix, shape[:-1]


def is_count_array(x: Any, width: int) -> bool:
    """Tell whether this is a plain array of counts, which needs no reading or matching."""
    plain = type(x) is np.ndarray and x.dtype.kind in "iu" and x.shape[-1:] == (width,)
    return plain and x.size > 0 and x.min() >= 0 and x.max() <= LARGEST_COUNT


def category_codes(labels: Any, categories: pd.Index | None, width: int) -> np.ndarray:
    """Return the position of each label. Unlabelled categories are known by their positions."""
    known = pd.RangeIndex(width) if categories is None else categories
    labels = np.asarray(labels, dtype=None if hasattr(labels, "shape") else object)
    flat = pd.Index(labels.ravel(), copy=False).infer_objects()
    return positions_of(flat, known, "category").reshape(labels.shape)


def _check_width(shape: tuple[int, ...], width: int) -> None:
    if shape[-1:] != (width,):
        raise ValueError(
            f"There are {width} categories, but the argument has shape {shape}. "
            "Give one value for each category, on the last axis."
        )
