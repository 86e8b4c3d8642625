"""The table likelihood as PyTensor Ops, and the rewrite that puts its sum on histograms."""

import importlib
import inspect
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import pytensor.tensor as pt
from pytensor.compile import optdb
from pytensor.gradient import DisconnectedType, disconnected_type
from pytensor.graph import Apply, FunctionGraph, Op, node_rewriter
from pytensor.graph.rewriting.basic import in2out
from pytensor.tensor import TensorVariable
from pytensor.tensor.elemwise import DimShuffle
from pytensor.tensor.math import Sum
from pytensor.tensor.rewriting.basic import register_canonicalize
from pytensor.tensor.shape import Reshape, SpecifyShape

from pymc_dirmult._compat.pytensor_numba import numba_njit, register_funcify_default_op_cache_key
from pymc_dirmult.data.histogram import Histogram
from pymc_dirmult.data.rows import Rows
from pymc_dirmult.distributions.constants import evaluate_constants, is_constant
from pymc_dirmult.distributions.opaque import Opaque
from pymc_dirmult.distributions.variates import KernelRV
from pymc_dirmult.kernels.cache import compute_source_checksum
from pymc_dirmult.kernels.rows import row_logpmf, row_logpmf_pullback
from pymc_dirmult.kernels.table import table_logp


class KernelOp(Op):
    """An Op on vectors that calls one numba kernel, in every back end.

    Attributes
    ----------
    kernel : callable
        Takes the inputs and returns the outputs.
    dtypes : tuple of str
        The type to which each input is cast. The first input is alpha.
    shaped_like : tuple
        For each output, the position of an input with its shape, or None for a scalar.
    kernel_version : int
        A checksum of the subclass's module and of the kernel modules it imports. It goes into
        PyTensor's cache key, which otherwise ignores source code.
    """

    __props__ = ()
    kernel: ClassVar[Callable]
    dtypes: ClassVar[tuple[str, ...]]
    shaped_like: ClassVar[tuple[int | None, ...]]
    kernel_version: ClassVar[int]

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        # At import time, so that an upgrade cannot give the loaded code the new files' checksum.
        cls.kernel_version = compute_source_checksum(Path(inspect.getfile(cls)))

    def make_node(self, *inputs: Any) -> Apply:
        """Cast the inputs and type the outputs."""
        pairs = zip(inputs, self.dtypes, strict=True)
        vectors = [pt.as_tensor(each, ndim=1).astype(dtype) for each, dtype in pairs]
        shapes = [() if i is None else vectors[i].type.shape for i in self.shaped_like]
        return Apply(self, vectors, [pt.tensor(dtype="float64", shape=shape) for shape in shapes])

    def evaluate(self, *inputs: np.ndarray) -> list[np.ndarray]:
        """Return the outputs as arrays."""
        results = type(self).kernel(*(np.require(each, None, ["C", "W"]) for each in inputs))
        return [np.asarray(each) for each in (results if len(self.shaped_like) > 1 else [results])]

    def perform(self, node: Apply, inputs: Sequence[np.ndarray], outputs: list) -> None:
        """Run the kernel for the Python and C back ends."""
        for storage, result in zip(outputs, self.evaluate(*inputs), strict=True):
            storage[0] = result

    def infer_shape(self, node: Apply, shapes: list) -> list:
        """Give the shapes of the outputs."""
        return [() if i is None else shapes[i] for i in self.shaped_like]

    def connection_pattern(self, node: Apply) -> list[list[bool]]:
        """Say that only alpha has a gradient."""
        return [[i == 0] * len(node.outputs) for i in range(len(node.inputs))]


class TableLogp(KernelOp):
    """Flat alpha and the fields of a `Histogram` to the table's log probability and gradient."""

    kernel = table_logp
    dtypes = ("float64", "int64", "int64", "float64", "float64", "float64")
    shaped_like = (None, 0)

    def pullback(self, inputs: list, outputs: list, cotangents: list) -> list:
        """Reuse the gradient that came with the value."""
        alpha, prior_starts, run_starts, counts, weights, _ = inputs
        terms = []
        if not isinstance(cotangents[0].type, DisconnectedType):
            terms.append(cotangents[0] * outputs[1])
        if not isinstance(cotangents[1].type, DisconnectedType):
            runs = _owners(run_starts)
            terms.append(_hessian_times(cotangents[1], alpha, prior_starts, runs, counts, weights))
        return [pt.add(*terms), *(disconnected_type() for _ in inputs[1:])]


class RowLogpmf(KernelOp):
    """Flat alpha and the fields of a `Rows` to the log-pmf of each row."""

    kernel = row_logpmf
    dtypes = ("float64", *["int64"] * 5)
    shaped_like = (2,)

    def pullback(self, inputs: list, outputs: list, cotangents: list) -> list:
        """Weigh each row's gradient."""
        gradient = RowLogpmfPullback()(*inputs, *cotangents)
        return [gradient, *(disconnected_type() for _ in inputs[1:])]


class RowLogpmfPullback(KernelOp):
    """The inputs of `RowLogpmf`, and a weight for each row, to the weighted gradient."""

    kernel = row_logpmf_pullback
    dtypes = (*RowLogpmf.dtypes, "float64")
    shaped_like = (0,)

    def connection_pattern(self, node: Apply) -> list[list[bool]]:
        """Say that alpha and the weights have gradients."""
        return [[True], *[[False]] * 5, [True]]

    def pullback(self, inputs: list, outputs: list, cotangents: list) -> list:
        """Give second derivatives."""
        alpha, prior_starts, priors, indptr, indices, counts, weights = inputs
        row = _owners(indptr)
        cells = prior_starts[priors[row]] + indices[pt.arange(counts.size) % indices.size]
        runs = pt.concatenate([cells, alpha.size + priors])
        values = pt.concatenate([counts, _sum_runs(counts, indptr)])
        row = pt.concatenate([row, pt.arange(priors.size)])
        direction = _directions(cotangents[0], prior_starts)[runs]
        base = pt.concatenate([alpha, _sum_runs(alpha, prior_starts)])[runs]
        slopes = pt.switch(values > 0, direction * (pt.psi(base + values) - pt.psi(base)), 0)
        return [
            _hessian_times(cotangents[0], alpha, prior_starts, runs, values, weights[row]),
            *(disconnected_type() for _ in range(5)),
            pt.zeros_like(weights)[row].inc(slopes),
        ]


def _owners(starts: TensorVariable) -> TensorVariable:
    """Return the run to which each element belongs."""
    return pt.repeat(pt.arange(starts.size - 1), pt.diff(starts))


def _sum_runs(values: TensorVariable, starts: TensorVariable) -> TensorVariable:
    return pt.zeros(starts.size - 1, dtype=values.dtype)[_owners(starts)].inc(values)


def _directions(vector: TensorVariable, prior_starts: TensorVariable) -> TensorVariable:
    """Extend a change of alpha by that of each concentration, with the sign of its term."""
    return pt.concatenate([vector, -_sum_runs(vector, prior_starts)])


def _hessian_times(
    vector: TensorVariable,
    alpha: TensorVariable,
    prior_starts: TensorVariable,
    runs: TensorVariable,
    counts: TensorVariable,
    weights: TensorVariable,
) -> TensorVariable:
    """Multiply by a table's Hessian. Samplers never ask for it, so stock Ops will do."""
    bases = pt.concatenate([alpha, _sum_runs(alpha, prior_starts)])
    steps = pt.polygamma(1, bases[runs] + counts) - pt.polygamma(1, bases[runs])
    curvature = pt.zeros_like(bases)[runs].inc(pt.switch(counts > 0, weights * steps, 0))
    product = curvature * _directions(vector, prior_starts)
    return product[: alpha.size] + product[alpha.size :][_owners(prior_starts)]


@register_canonicalize
@node_rewriter([Sum])
def sum_of_rows_to_histogram(fgraph: FunctionGraph, node: Apply) -> list[TensorVariable] | None:
    """Evaluate the summed log-pmf of constant rows on their distinct counts alone."""
    terms = node.inputs[0]
    while terms.owner and isinstance(terms.owner.op, Sum | Reshape | DimShuffle | SpecifyShape):
        terms = terms.owner.inputs[0]
    if node.outputs[0].ndim or not (terms.owner and isinstance(terms.owner.op, RowLogpmf)):
        return None
    alpha, *fields = terms.owner.inputs
    if not is_constant(*fields):
        return None
    rows = Rows(*evaluate_constants(fields))
    if rows.counts.min(initial=0) < 0:
        return None
    return [TableLogp()(alpha, *Histogram.from_rows(rows))[0].astype(node.outputs[0].dtype)]


@register_funcify_default_op_cache_key(KernelOp)
def _numba_kernel(op: KernelOp, **_: Any) -> tuple[Callable, int]:
    return type(op).kernel, op.kernel_version


@register_funcify_default_op_cache_key(TableLogp)
def _numba_table_logp(op: TableLogp, **_: Any) -> tuple[Callable, int]:
    @numba_njit
    def value_and_gradient(*inputs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        value, gradient = table_logp(*inputs)
        return np.array(value), gradient

    return value_and_gradient, op.kernel_version


@node_rewriter([KernelOp, KernelRV, Opaque])
def _register_with_jax(fgraph: FunctionGraph, node: Apply) -> None:
    """Import JAX, which is optional and slow to load, only once a graph is bound for it."""
    importlib.import_module("pymc_dirmult.distributions.jax_ops")


optdb.register("pymc_dirmult_register_with_jax", in2out(_register_with_jax), "jax", position=100)
