"""Sparse counts as the observed value of a random variable."""

import math
from collections.abc import Sequence

import numpy as np
import pytensor.tensor as pt
from pytensor.graph import Apply, FunctionGraph, Op
from pytensor.scalar import Cast
from pytensor.tensor import TensorVariable
from scipy.sparse import csr_array

from pymc_dirmult.data.counts import Counts, require_in_memory, trusted_counts
from pymc_dirmult.data.limits import check_memory


class _TooLargeError(MemoryError, TypeError):
    """PyMC leaves observations that raise TypeError out of a result, and so keeps the draws."""


class SparseTable(Op):
    """A constant matrix that looks dense to PyMC, while likelihoods read its non-zero cells.

    PyMC cannot take a sparse matrix as ``observed``. This Op is evaluated only if something asks
    for the dense table, as `pymc.sample` does to fill ``observed_data``. Its inputs hold the
    cells, and it remembers the `Counts`, so that their sums need not be taken again.
    """

    __props__ = ("shape",)

    def __init__(self, counts: Counts) -> None:
        self.shape, self.counts = counts.shape, counts

    def make_node(self, *fields: np.ndarray) -> Apply:
        """Take the ``data``, ``indices`` and ``indptr`` of a CSR matrix."""
        table = pt.tensor(dtype="int64", shape=self.shape)
        return Apply(self, [pt.as_tensor(field) for field in fields], [table])

    def perform(self, node: Apply, inputs: Sequence[np.ndarray], outputs: list) -> None:
        """Fill in the zeros."""
        try:
            check_memory(8 * math.prod(self.shape), "The dense table", "Use pdm.sample")
        except MemoryError as error:
            raise _TooLargeError(*error.args) from None
        outputs[0][0] = csr_array(tuple(inputs), shape=self.shape).toarray()

    def infer_shape(self, node: Apply, shapes: list) -> list:
        """Give the table's shape."""
        return [self.shape]

    def do_constant_folding(self, fgraph: FunctionGraph, node: Apply) -> bool:
        """Keep the optimiser from filling in the zeros."""
        return False


class DaskTable(SparseTable):
    """Counts on Dask, whose cells never enter the graph."""

    __props__ = ("counts",)

    def perform(self, node: Apply, inputs: Sequence[np.ndarray], outputs: list) -> None:
        """Refuse."""
        require_in_memory(self.counts, "PyMC's own function")


def as_observed(table: Counts | csr_array) -> TensorVariable:
    """Wrap a `Counts`, or its canonical CSR matrix, for use as ``observed``."""
    counts = table if isinstance(table, Counts) else trusted_counts(table)
    if counts.lazy is not None:
        return DaskTable(counts)()
    return SparseTable(counts)(counts.matrix.data, counts.matrix.indices, counts.matrix.indptr)


def observed_counts(value: TensorVariable) -> Counts | None:
    """Return the counts that `as_observed` wrapped, or None for any other variable."""
    while value.owner and isinstance(getattr(value.owner.op, "scalar_op", None), Cast):
        (value,) = value.owner.inputs
    op = value.owner and value.owner.op
    return op.counts if isinstance(op, SparseTable) else None


def sparse_table(value: TensorVariable) -> csr_array | None:
    """Return the matrix that `as_observed` wrapped, or None for any other variable."""
    counts = observed_counts(value)
    return None if counts is None else counts.matrix
