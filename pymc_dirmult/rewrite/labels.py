"""The dimensions and coordinates of a model's variables."""

from collections.abc import Mapping
from typing import Any
from weakref import WeakKeyDictionary

import pandas as pd
import pymc as pm

from pymc_dirmult.distributions.sparse import observed_counts

# A cache: PyMC keeps coordinates as tuples, and a million labels are slow to index again.
_INDEXES: WeakKeyDictionary[pm.Model, dict[str, tuple[tuple, pd.Index]]] = WeakKeyDictionary()


def add_coord(model: pm.Model, dim: str, labels: pd.Index, listed: bool = True) -> None:
    """Add a dimension to a model, remembering its index. Unless `listed`, PyMC gets its length."""
    model.add_coord(dim, labels.tolist() if listed else None, length=len(labels))
    _INDEXES.setdefault(model, {})[dim] = model.coords[dim], labels


def dims_of(model: pm.Model, name: str, ndim: int) -> tuple[str, ...]:
    """Return a variable's dimensions, with ArviZ's default for any unnamed or repeated one."""
    given = model.named_vars_to_dims.get(name, ())
    given = (*given, *[None] * (ndim - len(given)))
    return tuple(
        dim if dim and dim not in given[:axis] else f"{name}_dim_{axis}"
        for axis, dim in enumerate(given)
    )


def coords_of(model: pm.Model, sizes: Mapping[Any, int]) -> dict[Any, pd.Index]:
    """Return the labels of each dimension, or its positions if the model has none."""
    coords = {}
    for dim, size in sizes.items():
        labels = model.coords.get(dim)
        known, index = _INDEXES.get(model, {}).get(str(dim), (None, None))
        if index is None or labels is not known:
            index = _build_index(model, dim, size)
        coords[dim] = index
    return coords


def _build_index(model: pm.Model, dim: Any, size: int) -> pd.Index:
    """Return the coordinates of `dim`. Those of rows on Dask are stored only in their `Counts`."""
    if (labels := model.coords.get(dim)) is not None:
        return pd.Index(labels, tupleize_cols=False)
    for rv in model.observed_RVs:
        counts = observed_counts(model.rvs_to_values[rv])
        if counts is not None and counts.lazy is not None and dim == dims_of(model, rv.name, 2)[0]:
            return counts.groups
    return pd.RangeIndex(size)
