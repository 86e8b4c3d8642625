"""How results are laid out, so that they can be saved and read without their model."""

import math
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import pymc as pm
import xarray as xr
from pymc.backends.arviz import find_constants
from pymc.pytensorf import extract_obs_data
from scipy import sparse

from pymc_dirmult.data import chunks
from pymc_dirmult.data.blocks import Blocks
from pymc_dirmult.data.counts import Counts, reduced_counts, trusted_counts
from pymc_dirmult.data.limits import check_memory, memory_limit
from pymc_dirmult.data.reduction import Reduction
from pymc_dirmult.distributions.sparse import observed_counts
from pymc_dirmult.results.roles import read_constants
from pymc_dirmult.results.spec import add_constant
from pymc_dirmult.rewrite.labels import add_coord, coords_of, dims_of

SUMS = "observed_sums"
DATA_GROUPS = ("observed_data", SUMS, "constant_data")
# A table with over a million cells has its sums stored too. If it is also mostly zeros, past the
# memory limit as a dense array, or on Dask, it is stored as its non-zero cells.
_LARGE_CELLS, _DENSE_SHARE = 10**6, 0.1
# For each field of `Reduction`, the suffixes of its netCDF variable and of that variable's
# dimension. The suffixes are part of the saved format: renaming a field changes only the key.
_NETCDF_SUFFIXES = {
    "columns": ("columns", "pairs"),
    "counts": ("counts", "pairs"),
    "frequencies": ("frequencies", "pairs"),
    "totals": ("totals", "kinds"),
    "sizes": ("sizes", "kinds"),
    "squares": ("squares", "kinds"),
    "matches": ("matches", "categories"),
}


def labelled(
    values: Mapping[str, np.ndarray],
    model: pm.Model,
    sample_dims: Sequence[str] = ("chain", "draw"),
) -> xr.Dataset:
    """Give the values of a model's variables their dimensions and coordinates."""
    variables = {
        name: ((*sample_dims, *dims_of(model, name, np.ndim(value) - len(sample_dims))), value)
        for name, value in values.items()
    }
    dataset = xr.Dataset(variables)
    return dataset.assign_coords(coords_of(model, dataset.sizes))


def data_groups(model: pm.Model) -> dict[str, xr.Dataset]:
    """Return the groups of a model's result that hold its data."""
    dense, cells, sums = {}, [], []
    for rv in model.observed_RVs:
        counts = observed_counts(model.rvs_to_values[rv])
        if counts is None:
            dense[rv.name] = extract_obs_data(model.rvs_to_values[rv])
            continue
        size, in_memory = math.prod(counts.shape), counts.lazy is None
        coords = coords_of(model, dict(zip(dims_of(model, rv.name, 2), counts.shape, strict=True)))
        if in_memory and size <= _LARGE_CELLS:
            dense[rv.name] = counts.matrix.toarray()
            continue
        if in_memory and size <= min(counts.matrix.nnz / _DENSE_SHARE, memory_limit() / 8):
            dense[rv.name] = counts.matrix.toarray()
        else:
            cells.append(_as_cells(rv.name, counts, coords))
        sums.append(_as_sums(rv.name, counts, *coords.values()))
    observed = labelled(dense, model, sample_dims=())
    groups = {
        "observed_data": xr.merge([observed, *cells]) if cells else observed,
        SUMS: xr.merge(sums),
        "constant_data": labelled(find_constants(model), model, sample_dims=()),
    }
    return {name: group for name, group in groups.items() if group}


def _as_cells(name: str, counts: Counts, coords: dict[Any, pd.Index]) -> xr.Dataset:
    if counts.lazy is None:
        coo = counts.matrix.tocoo()
        values, rows, columns = coo.data, coo.row, coo.col
    else:
        values, rows, columns = chunks.to_cells(counts.lazy, counts.cells_by_chunk)
    cell = f"{name}_cell"
    variables = {
        name: (cell, values, {"sparse_dims": list(coords)}),
        f"{name}_row": (cell, rows),
        f"{name}_column": (cell, columns),
    }
    return xr.Dataset(variables, coords)


def _as_sums(name: str, counts: Counts, groups: pd.Index, categories: pd.Index) -> xr.Dataset:
    """Lay out what spares most readers a pass over a large table.

    The dimensions are its own, so that a selection from the table leaves it whole, and shows.
    """
    in_memory = counts.lazy is None
    statistics = {
        suffix: (dim, getattr(counts.reduction, field))
        for field, (suffix, dim) in _NETCDF_SUFFIXES.items()
    }
    variables = {
        **statistics,
        "row_totals": ("rows", counts.totals),
        "chunk_rows": ("chunks", [len(groups)] if in_memory else list(counts.lazy.chunks[0])),
        "chunk_cells": ("chunks", [counts.matrix.nnz] if in_memory else [*counts.cells_by_chunk]),
    }
    return xr.Dataset(
        {f"{name}_{key}": (f"{name}_{dim}", value) for key, (dim, value) in variables.items()},
        {f"{name}_rows": groups, f"{name}_categories": categories},
    )


def table_dims(variable: xr.DataArray) -> tuple[Any, ...]:
    """Return the dimensions of an observed variable, however it is stored."""
    return tuple(variable.attrs.get("sparse_dims", variable.dims))


def read_counts(result: xr.DataTree, name: str) -> Counts:
    """Read a table from ``observed_data``. The cells of a large one are read only when needed."""
    observed = result["observed_data"].to_dataset()
    sums = result[SUMS].to_dataset() if SUMS in result else xr.Dataset()
    labels = [observed.get_index(dim) for dim in table_dims(observed[name])]
    as_cells = "sparse_dims" in observed[name].attrs
    arrays = [observed[name + each] for each in (["", "_row", "_column"] if as_cells else [""])]
    read = partial(_read_matrix, arrays, (len(labels[0]), len(labels[1])))
    if f"{name}_rows" not in sums.dims:
        return trusted_counts(read(), *labels)
    recorded = [sums.get_index(f"{name}_{dim}") for dim in ["rows", "categories"]]
    if not all(map(pd.Index.equals, labels, recorded)):
        if as_cells:
            raise LookupError(
                f"{name!r} is stored as its non-zero cells, which selecting groups or categories "
                "from the result does not follow. Use the whole result, and choose with groups=."
            )
        return trusted_counts(read(), *labels)
    statistics = {
        field: sums[f"{name}_{suffix}"].to_numpy()
        for field, (suffix, _) in _NETCDF_SUFFIXES.items()
    }
    reduction = Reduction(**statistics)
    heights, n_cells = (sums[f"{name}_chunk_{of}"].to_numpy().tolist() for of in ["rows", "cells"])
    if arrays[0].chunks is None:
        source = read
    elif as_cells:
        source = chunks.of_cells([a.data for a in arrays], heights, n_cells, len(labels[1]))
    else:
        source = chunks.of_dense(arrays[0].data)
    totals = sums[f"{name}_row_totals"].to_numpy()
    return reduced_counts(source, reduction, totals, labels[0], labels[1], tuple(n_cells))


def _read_matrix(arrays: list[xr.DataArray], shape: tuple[int, int]) -> sparse.csr_array:
    """Read a dense table, or its non-zero counts with their rows and columns."""
    if len(arrays) == 1:
        return sparse.csr_array(arrays[0].to_numpy(), dtype=np.int64)
    remedy = "If the result is in a file, open it on Dask with open_datatree(path, chunks='auto')"
    check_memory(32.0 * arrays[0].size, f"Reading {arrays[0].size:,} non-zero counts", remedy)
    values, *place = (each.to_numpy() for each in arrays)
    return sparse.csr_array((values, tuple(place)), shape)


def store_blocks(blocks: Blocks, model: pm.Model) -> None:
    """Record the blocks as data of the model, which PyMC copies to its results."""
    codes, labels = pd.factorize(blocks.labels)
    add_coord(model, "block", blocks.names)
    add_coord(model, "label", labels)
    add_constant(model, "block_size", np.diff(blocks.starts), "block")
    add_constant(model, "label_of_category", codes, "category")
    add_constant(model, "blocks_with_label", np.bincount(codes), "label")
    add_constant(model, "group_in_block", blocks.listed.astype(np.int8), ("group", "block"))


def read_blocks(result: xr.DataTree) -> Blocks | None:
    """Read what `store_blocks` recorded, or return None for a single table."""
    data = read_constants(result)
    if "group_in_block" not in data:
        return None
    return Blocks(
        names=data.get_index("block").rename(None),
        starts=np.append(0, data["block_size"].to_numpy().cumsum()),
        labels=data.get_index("label").rename(None)[data["label_of_category"].to_numpy()],
        listed=data["group_in_block"].to_numpy().astype(bool),
    )
