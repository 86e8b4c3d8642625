"""The known classes of some of a table's rows."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from pymc_dirmult.data.labels import as_labels, show_some
from pymc_dirmult.data.wide import as_pandas


def read_classes(labels: Any, groups: pd.Index) -> tuple[np.ma.MaskedArray, pd.Index]:
    """Return the number of each group's class, masked where it is unknown, and the classes.

    The classes are those that occur, sorted, or in the order of a pandas categorical's levels.
    """
    if labels is None:
        return np.ma.masked_all(len(groups), int), pd.Index([])
    codes, found = pd.factorize(_by_group(labels, groups), sort=True)
    classes = pd.Index(found.tolist())
    # pandas turns whole numbers into floats to make room for NaN.
    if classes.dtype.kind == "f" and np.all(classes.to_numpy() % 1 == 0):
        classes = classes.astype(int)
    if classes.dtype.kind == "i" and classes.min() == -1 and set(classes) != {-1, 1}:
        raise ValueError(
            "`labels` holds -1, which scikit-learn reads as unlabelled. Mark unlabelled rows with "
            "None or NaN, as in np.where(labels < 0, np.nan, labels), or rename that class."
        )
    return np.ma.masked_less(codes, 0), as_labels(classes, "class")


def _by_group(labels: Any, groups: pd.Index) -> pd.Series:
    labels = as_pandas(labels)
    if isinstance(labels, xr.DataArray) and labels.ndim == 1:
        labels = labels.to_series()
    if isinstance(labels, Mapping):
        labels = pd.Series(labels)
    if np.ndim(labels) != 1:
        raise ValueError("`labels` must hold one class for each row, such as one column.")
    if isinstance(labels, pd.Series):
        index = as_labels(labels.index, "entry of `labels`")
        rows = groups.get_indexer(index)
        if (rows >= 0).all():
            return labels.set_axis(rows).reindex(range(len(groups)))
        if not index.equals(pd.RangeIndex(len(groups))):
            raise ValueError(
                f"`labels` names rows that the counts lack: {show_some(index[rows < 0])}"
                f". Their rows are {show_some(groups)}. To match by position, pass a list."
            )
    if len(labels) != len(groups):
        raise ValueError(
            f"There are {len(labels):,} labels for {len(groups):,} rows. Give one for each, with "
            "None or NaN where the class is not known."
        )
    return pd.Series(labels)
