"""Compile a model's log density for nutpie so that the code does not depend on the data.

PyMC builds the data into the compiled code, and nutpie compiles its callback on every call, which
together take many times longer than sampling a collapsed model. Here the data are arguments and
the callback is cached on disk, so a model of a known form is never compiled again.
"""

import math
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate, batched
from typing import Any

import numba
import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.gradient import NullTypeGradError
from pytensor.graph import FunctionGraph, clone_replace
from pytensor.graph.basic import equal_computations
from pytensor.graph.traversal import ancestors
from pytensor.sparse import SparseTensorType
from pytensor.tensor import TensorVariable
from pytensor.tensor.random.type import RandomType

from pymc_dirmult._compat.nutpie_sampler import LOGP_SIGNATURE, address_as_void_pointer
from pymc_dirmult._compat.pytensor_numba import compile_callback, optimize_graph, rewrite_pregrad
from pymc_dirmult.inference.general_form import general_form

# nutpie treats a positive status as a divergence.
_CALLBACK = """
def callback(size, position, gradient_out, logp_out, layout):
    x, gradient = carray(position, size), carray(gradient_out, size)
    arguments = {arguments}
    try:
        value, {gradients}, = evaluate_graph(*arguments)
    except Exception:
        return 1
    at = 0
    for part in ({flat_gradients},):
        for each in part:
            if not isfinite(each):
                return 3
            gradient[at] = each
            at += 1
    logp_out[0] = value.item()
    return 0 if isfinite(logp_out[0]) else 4
"""

# Optimising a graph takes longer than sampling it, and refits repeat the same few graphs.
_recent: deque[tuple] = deque(maxlen=16)


class UnsuitableDensityError(NotImplementedError):
    """The log density is not a differentiable function of dense data, so PyMC must sample it."""


@dataclass(frozen=True)
class Density:
    """A C callback for the log density and its gradient, and the memory that it reads.

    Attributes
    ----------
    callback : numba.core.ccallback.CFunc
        Has nutpie's signature, and takes the address of `layout` last.
    layout : ndarray of int64
        For each value variable its offset in bytes and its shape, then for each of `data` its
        address and its shape.
    data : list of ndarray
        The arrays at those addresses, kept alive.
    size : int
        The length of a position.
    """

    callback: Any
    layout: np.ndarray
    data: list[np.ndarray]
    size: int


def compile_density(
    logp: TensorVariable, model: pm.Model, shapes: Sequence[tuple[int, ...]]
) -> Density:
    """Compile `logp` as a function of the model's value variables, flattened and joined."""
    # A random number, such as a minibatch's index, would be drawn once and taken for data.
    if any(isinstance(each.type, RandomType | SparseTensorType) for each in ancestors([logp])):
        raise UnsuitableDensityError("it has random numbers or sparse matrices")
    logp, arguments, data = general_form(logp, model.value_vars)
    callback = _compile(logp, arguments, len(shapes), model.check_bounds)

    *offsets, end = accumulate((8 * math.prod(shape) for shape in shapes), initial=0)
    places = [*zip(offsets, shapes, strict=True), *((a.ctypes.data, a.shape) for a in data)]
    layout = np.array([n for start, shape in places for n in (start, *shape)], np.int64)
    return Density(callback, layout, data, end // 8)


def _compile(
    logp: TensorVariable, arguments: list[TensorVariable], n_values: int, check_bounds: bool
) -> Any:
    """Differentiate, optimise and compile a graph, unless it equals a recent one."""
    form = ([each.type for each in arguments], n_values, check_bounds)
    for known_form, known_logp, known_arguments, callback in _recent:
        if form == known_form and equal_computations(
            [logp], [known_logp], arguments, known_arguments
        ):
            return callback
    stable = rewrite_pregrad(clone_replace(logp))
    try:
        gradients = pt.grad(stable, arguments[:n_values], disconnected_inputs="ignore")
    except (NotImplementedError, NullTypeGradError) as error:
        raise UnsuitableDensityError("it has no gradient") from error
    fgraph = FunctionGraph(arguments, [stable, *gradients], copy_inputs=False)
    optimize_graph(fgraph, check_bounds)
    callback = _callback(fgraph, n_values)
    _recent.appendleft((form, logp, arguments, callback))
    return callback


def _callback(fgraph: FunctionGraph, n_values: int) -> Any:
    """Wrap the graph in a C function that finds its arguments through `Density.layout`."""
    arguments, at = [], 0
    for i, each in enumerate(fgraph.inputs):
        address = f"layout[{at}]" + (" + np.int64(x.ctypes.data)" if i < n_values else "")
        shape = "".join(f"layout[{at + 1 + axis}], " for axis in range(each.ndim))
        arguments.append(f"carray(pointer({address}), ({shape}), np.dtype('{each.dtype}'))")
        at += 1 + each.ndim
    source = _CALLBACK.format(
        # Numba cannot compile a call or a tuple with over 30 items written out.
        arguments=" + ".join(f"({', '.join(some)},)" for some in batched(arguments, 20)),
        gradients=", ".join(f"g{i}" for i in range(n_values)),
        flat_gradients=", ".join(f"g{i}.flatten()" for i in range(n_values)),
    )
    namespace = {
        "np": np,
        "carray": numba.carray,
        "isfinite": np.isfinite,
        "pointer": address_as_void_pointer,
    }
    return compile_callback(fgraph, source, LOGP_SIGNATURE, namespace)
