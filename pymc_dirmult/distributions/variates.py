"""Symbolic Dirichlet and multinomial draws that stay valid at any alpha, and with zeros.

Each is one kernel. Made of stock Ops, they take several times as long to compile.
"""

from collections.abc import Callable
from typing import Any, ClassVar

import numpy as np
import pytensor.tensor as pt
from pytensor.graph import Apply
from pytensor.link.numba.dispatch.random import numba_core_rv_funcify
from pytensor.tensor import TensorVariable
from pytensor.tensor.random.op import RandomVariable

from pymc_dirmult.kernels import variates
from pymc_dirmult.kernels.cache import source_stamp


class KernelRV(RandomVariable):
    """A draw by a kernel of vectors, the last two of which are the categories' and the blocks'."""

    of_vectors: ClassVar[Callable]
    of_rows: ClassVar[Callable]

    def _supp_shape_from_params(self, dist_params: list, param_shapes: Any = None) -> tuple:
        return ((dist_params[-2].shape if param_shapes is None else param_shapes[-2])[-1],)

    def rng_fn(self, rng: np.random.Generator, *args: Any) -> np.ndarray:
        """Draw in the Python and C back ends. The last argument is the size."""
        *vectors, size = args
        if size is None:
            size = np.broadcast_shapes(*(x.shape[:-1] for x in vectors))
        every = [np.broadcast_to(x, (*size, x.shape[-1])).copy() for x in vectors]
        out = np.empty(every[-2].shape, self.dtype)
        type(self).of_rows(rng, *(x.reshape(-1, x.shape[-1]) for x in [*every, out]))
        return out


class _Shares(KernelRV):
    name, signature, dtype = "block_shares", "(p),(s)->(p)", "float64"
    of_vectors, of_rows = variates.block_shares, variates.rows_of_shares


class _Counts(KernelRV):
    name, signature, dtype = "block_counts", "(b),(p),(s)->(p)", "int64"
    of_vectors, of_rows = variates.block_counts, variates.rows_of_counts


@numba_core_rv_funcify.register(KernelRV)
def _numba_core(op: KernelRV, node: Apply) -> tuple[Callable, int]:
    kernel: Any = type(op).of_vectors
    kernel.handles_out = True  # PyTensor then passes the array to fill.
    return kernel, source_stamp("variates")


def draw_dirichlet(
    a: TensorVariable, rng: Any, starts: Any = None, size: Any = None
) -> tuple[Any, TensorVariable]:
    """Return the next generator and a draw along the last axis of `a`, or on each of its blocks."""
    arguments = a.astype("float64"), _bounds(a, starts)
    return _Shares()(*arguments, size=size, rng=rng, return_next_rng=True)


def draw_multinomial(
    n: TensorVariable, p: TensorVariable, rng: Any, starts: Any = None
) -> tuple[Any, TensorVariable]:
    """Do as `draw_dirichlet` for counts. With blocks, `n` has a last axis of their totals."""
    totals = (n[..., None] if starts is None else n).astype("int64")
    return _Counts()(totals, p, _bounds(p, starts), rng=rng, return_next_rng=True)


def _bounds(values: TensorVariable, starts: Any) -> TensorVariable:
    return pt.as_tensor([0, values.shape[-1]] if starts is None else starts).astype("int64")
