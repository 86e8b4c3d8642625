"""Statistics of the data that are never compiled in as literals."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor.graph import Apply, FunctionGraph, Op
from pytensor.tensor import TensorVariable

from pymc_dirmult._compat.pytensor_numba import numba_njit, register_funcify_default_op_cache_key


class Opaque(Op):
    """A copy of a constant, whose value no graph rewrite can see."""

    __props__ = ()

    def make_node(self, values: TensorVariable) -> Apply:
        """Type the output like the input."""
        return Apply(self, [values], [values.type()])

    def perform(self, node: Apply, inputs: Sequence[np.ndarray], outputs: list) -> None:
        """Copy the input."""
        outputs[0][0] = inputs[0].copy()

    def do_constant_folding(self, fgraph: FunctionGraph, node: Apply) -> bool:
        """Refuse, so that the node stays in the graph."""
        return False


def as_data(values: np.ndarray) -> TensorVariable:
    """Return `values` as a float64 tensor that the compiled density takes as an argument.

    PyTensor replaces a constant whose elements are all equal by a scalar literal, so a model with
    one block would be compiled anew for each data set.
    """
    return Opaque()(pt.constant(values, dtype="float64"))


@register_funcify_default_op_cache_key(Opaque)
def _numba_opaque(op: Opaque, **_: Any) -> Callable:
    @numba_njit
    def copy_values(values: np.ndarray) -> np.ndarray:
        return values.copy()

    return copy_values
