"""Counts on Dask: an array whose chunks are CSR matrices of whole rows.

Dask is imported inside the functions, which are reached only with one of its collections.
"""

from collections.abc import Sequence
from itertools import batched, pairwise
from typing import Any, NamedTuple, NoReturn

import numpy as np
import pandas as pd
import xarray as xr
from scipy import sparse

from pymc_dirmult.data.cells import from_cells
from pymc_dirmult.data.checks import find_category_suspects, find_constant_columns, resolve_suspects
from pymc_dirmult.data.checksum import combine_checksums, compute_checksum
from pymc_dirmult.data.limits import check_memory
from pymc_dirmult.data.reduction import Reduction
from pymc_dirmult.data.suspects import check_totals, named_like_totals
from pymc_dirmult.data.wide import (
    choose_labels,
    groups_first,
    library_of,
    read_wide,
    require_cells,
    two_dimensional,
)
from pymc_dirmult.kernels.sums import row_sums

_EMPTY = sparse.csr_array((0, 0), dtype=np.int64)
_FAN_IN = 16
# The search for totals sees at least this many rows as they are, and the others added up.
_SKETCH_ROWS = 2000
# A label and a total stay in memory for each group, and summaries work on copies of them.
_BYTES_PER_GROUP = 64


class Surveyed(NamedTuple):
    """A table on Dask, and all that is kept of it in memory."""

    lazy: Any
    reduction: Reduction
    totals: np.ndarray
    groups: pd.Index | None
    categories: pd.Index | None
    cells_by_chunk: tuple[int, ...]
    checksum: int


class Sketch(NamedTuple):
    """A small table with the sums of a large one, and the position that each row starts at."""

    matrix: sparse.csr_array
    starts: np.ndarray


def is_dask(table: Any) -> bool:
    """Tell whether this is a Dask collection, or a DataArray that holds one."""
    if isinstance(table, xr.DataArray):
        return table.chunks is not None
    return library_of(table) == "dask"


def read(table: Any, groups: Any, categories: Any, kept: set) -> Surveyed:
    """Validate and reduce a Dask array, in one pass."""
    import dask

    array, own_groups, own_categories = _as_matrix(table)
    require_cells(array.shape)
    _check_groups_fit(array.shape[0])
    if isinstance(groups, str):
        raise TypeError(f"groups={groups!r} names a column, but only data frames have names.")
    groups = choose_labels(groups, own_groups, array.shape[0], "group")
    categories = choose_labels(categories, own_categories, array.shape[1], "category")
    rows = pd.RangeIndex(array.shape[0]) if groups is None else groups
    columns = pd.RangeIndex(array.shape[1]) if categories is None else categories
    shared = dask.delayed(columns)
    pieces = [
        dask.delayed(_read_chunk, nout=2)(chunk, rows[span], shared)
        for span, chunk in each_chunk(array)
        if span.stop > span.start
    ]
    surveyed, sketch = survey(pieces, array.shape[1], with_groups=False)
    check_sketch(sketch, rows, columns, kept)
    return surveyed._replace(groups=groups, categories=categories)


def check_sketch(
    sketch: Sketch, groups: pd.Index, categories: pd.Index, kept: set, category_column: str = ""
) -> None:
    """Apply `check_table` as far as `sketch`, in which some rows are sums of groups, permits."""
    is_single_group = np.diff(sketch.starts, append=len(groups)) == 1
    suspects = [
        *find_category_suspects(sketch.matrix, categories, category_column),
        *find_constant_columns(sketch.matrix[is_single_group], categories),
    ]
    kept = resolve_suspects(suspects, kept)
    check_totals(sketch.matrix, groups[sketch.starts], categories, kept)


def _as_matrix(table: Any) -> tuple[Any, pd.Index | None, pd.Index | None]:
    """Return an array in chunks of whole rows, and the labels that it came with."""
    labels: list = [None, None]
    if isinstance(table, xr.DataArray):
        table = groups_first(table)
        labels += [table.indexes.get(dim) for dim in table.dims]
        table = table.data
    if not hasattr(table, "rechunk"):
        raise TypeError(
            f"A Dask {type(table).__name__} is not read as a wide table. With one row per "
            "observation, use Counts.from_long(frame, group=, category=). With one row per group, "
            "use Counts(frame.to_dask_array(), categories=frame.columns)."
        )
    if np.isnan(table.shape).any():
        table = table.copy().compute_chunk_sizes()
    return _whole_rows(two_dimensional(table)), labels[-2], labels[-1]


def _read_chunk(
    chunk: Any, groups: pd.Index, categories: pd.Index
) -> tuple[sparse.csr_array, pd.Index]:
    return read_wide(chunk, groups, categories)[0], groups


def _check_groups_fit(n_groups: int) -> None:
    check_memory(
        float(_BYTES_PER_GROUP * n_groups),
        f"The labels and totals of {n_groups:,} groups",
        "Fit a random sample of the groups",
    )


def survey(pieces: Sequence[Any], width: int, with_groups: bool) -> tuple[Surveyed, Sketch]:
    """Reduce delayed pairs of a CSR matrix and its groups' labels, where they lie."""
    import dask

    whole_rows = _SKETCH_ROWS // len(pieces) + 1
    surveys = [dask.delayed(_survey_chunk, nout=5)(*piece, whole_rows) for piece in pieces]
    reductions, *by_chunk = zip(*surveys, strict=True)
    while len(reductions) > 1:
        reductions = tuple(map(dask.delayed(Reduction.add), batched(reductions, _FAN_IN)))
    labels = [piece[1] for piece in pieces if with_groups]
    reduction, labels, *by_chunk = dask.compute(reductions[0], labels, *by_chunk)
    totals, sketches, cells, checksums = by_chunk

    heights = [each.size for each in totals]
    _check_groups_fit(sum(heights))
    offsets = np.cumsum([0, *heights[:-1]])
    sketch = Sketch(
        _stack([each.matrix for each in sketches]),
        np.concatenate([each.starts + at for each, at in zip(sketches, offsets, strict=True)]),
    )
    matrices = [
        dask.delayed(_unchanged)(piece[0], (each.size, int(each.sum()), n_cells))
        for piece, each, n_cells in zip(pieces, totals, cells, strict=True)
    ]
    lazy = _from_delayed(matrices, (heights, [width]), _EMPTY)
    groups = labels[0].append(labels[1:]) if with_groups else None
    checksum = combine_checksums(checksums, offsets.tolist())
    return Surveyed(lazy, reduction, np.concatenate(totals), groups, None, cells, checksum), sketch


def _survey_chunk(
    matrix: sparse.csr_array, groups: pd.Index, whole_rows: int
) -> tuple[Reduction, np.ndarray, Sketch, int, int]:
    totals = row_sums(matrix.data, matrix.indptr)
    # The rows that could be totals stand alone, as do their neighbours. Runs between are summed.
    named = named_like_totals(groups.astype(str) if groups.dtype == object else groups)
    suspects = np.append(named, totals.argmax())
    starts = np.union1d(np.arange(whole_rows + 1), suspects[:, None] + np.arange(-1, 3))
    starts = starts[(starts >= 0) & (starts < totals.size)]
    runs = np.ones_like(totals), np.arange(totals.size), np.append(starts, totals.size)
    sketch = Sketch((sparse.csr_array(runs) @ matrix).sorted_indices(), starts)
    return Reduction.of(matrix, totals), totals, sketch, matrix.nnz, compute_checksum(matrix)


def _unchanged(matrix: sparse.csr_array, sizes: tuple[int, int, int]) -> sparse.csr_array:
    if (matrix.shape[0], matrix.data.sum(), matrix.nnz) != sizes:
        refuse_changed()
    return matrix


def refuse_changed() -> NoReturn:
    """Raise the error for a source that gives other counts each time that it is read."""
    raise ValueError(
        "The data on Dask have changed since they were first read. Read them and fit again; if "
        "they are random or still being written, save a copy first."
    )


def _from_delayed(values: Sequence[Any], sizes: Sequence[Sequence[int]], meta: Any) -> Any:
    """Stack delayed arrays along their first axis. `sizes` are the chunks along each axis."""
    import dask.array as da
    from dask.base import tokenize
    from dask.highlevelgraph import HighLevelGraph

    name = f"counts-{tokenize([each.key for each in values])}"
    layer: Any = {(name, i, *[0] * (meta.ndim - 1)): each.key for i, each in enumerate(values)}
    graph = HighLevelGraph.from_collections(name, layer, dependencies=values)
    return da.Array(graph, name, tuple(tuple(map(int, each)) for each in sizes), meta=meta)


def to_cells(lazy: Any, cells_by_chunk: Sequence[int]) -> list[Any]:
    """Return Dask vectors of the non-zero counts, their rows and their columns."""
    import dask

    parts = [dask.delayed(_cells, nout=3)(chunk, span.start) for span, chunk in each_chunk(lazy)]
    vectors = zip(zip(*parts, strict=True), [np.int64, np.int64, np.int32], strict=True)
    return [_from_delayed(each, [cells_by_chunk], np.empty(0, dtype)) for each, dtype in vectors]


def _cells(matrix: sparse.csr_array, first_row: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    cells = matrix.tocoo()
    return cells.data, cells.row + np.int64(first_row), cells.col.astype(np.int32)


def of_cells(
    vectors: Sequence[Any], heights: Sequence[int], cells_by_chunk: Sequence[int], width: int
) -> Any:
    """Undo `to_cells`, however its vectors have been chunked since."""
    import dask

    sizes = (tuple(cells_by_chunk),)
    parts = [each.rechunk(sizes, method="tasks").to_delayed(False) for each in vectors]
    tops = np.cumsum([0, *heights[:-1]])
    matrices = [
        dask.delayed(from_cells)(counts, rows - top, columns, (height, width))
        for counts, rows, columns, top, height in zip(*parts, tops, heights, strict=True)
    ]
    return _from_delayed(matrices, (heights, [width]), _EMPTY)


def of_dense(array: Any) -> Any:
    """Return a Dask array of valid counts in chunks that are CSR matrices of whole rows."""
    return _whole_rows(array).map_blocks(sparse.csr_array, meta=_EMPTY)


def _whole_rows(array: Any) -> Any:
    return array if array.numblocks[1] == 1 else array.rechunk(("auto", -1), method="tasks")


def each_chunk(lazy: Any) -> list[tuple[slice, Any]]:
    """Return the rows of each chunk, with the chunk as a delayed value."""
    edges = np.cumsum([0, *lazy.chunks[0]]).tolist()
    spans = [slice(*pair) for pair in pairwise(edges)]
    return list(zip(spans, lazy.to_delayed(optimize_graph=False).ravel(), strict=True))


def split(lazy: Any, most_cells: float) -> Any:
    """Cut the chunks so that each has at most this many cells, zeros included, or one row."""
    step = max(1, int(min(most_cells / lazy.shape[1], lazy.shape[0])))
    heights = [min(step, size - at) for size in lazy.chunks[0] for at in range(0, size, step)]
    return lazy.rechunk({0: tuple(heights)}, method="tasks")


def load(lazy: Any) -> sparse.csr_array:
    """Bring the whole table into memory."""
    import dask

    return _stack(dask.compute(*(chunk for _, chunk in each_chunk(lazy))))


def compute_lazy_checksum(lazy: Any) -> int:
    """Return `compute_checksum` of the whole table, in one pass over its chunks."""
    import dask

    spans, matrices = zip(*each_chunk(lazy), strict=True)
    checksums = dask.compute(*map(dask.delayed(compute_checksum), matrices))
    return combine_checksums(checksums, [span.start for span in spans])


def take(lazy: Any, rows: np.ndarray) -> sparse.csr_array:
    """Bring some rows into memory, computing only the chunks that hold them."""
    import dask

    distinct, position = np.unique(rows, return_inverse=True)
    parts = []
    for span, chunk in each_chunk(lazy):
        start, stop = distinct.searchsorted([span.start, span.stop])
        if stop > start:
            parts.append(chunk[distinct[start:stop] - span.start])
    empty = sparse.csr_array((0, lazy.shape[1]), dtype=np.int64)
    return _stack([empty, *dask.compute(*parts)])[position]


def _stack(matrices: Sequence[sparse.csr_array]) -> sparse.csr_array:
    return sparse.vstack(matrices, format="csr")
