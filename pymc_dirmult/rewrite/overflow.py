"""Prove, by interval arithmetic, that no expression on compact assignments overflows.

Assignments are int64 unless their `dtype` is given, as `lda` does to save memory. PyTensor keeps
arithmetic in the dtype of its operands, so an expression on compact assignments needs this proof.
"""

import math
import operator
from collections.abc import Callable
from itertools import chain, product

import numpy as np
import pytensor.scalar as ps
from pytensor.compile import SharedVariable
from pytensor.compile.builders import OpFromGraph
from pytensor.compile.ops import ViewOp
from pytensor.graph import Apply, Variable
from pytensor.graph.op import HasInnerGraph
from pytensor.graph.traversal import toposort
from pytensor.raise_op import CheckAndRaise
from pytensor.tensor import basic, subtensor
from pytensor.tensor.elemwise import DimShuffle, Elemwise
from pytensor.tensor.extra_ops import Repeat, Unique
from pytensor.tensor.math import Max, Min
from pytensor.tensor.reshape import JoinDims, SplitDims
from pytensor.tensor.shape import Reshape, SpecifyShape
from pytensor.tensor.sort import SortOp

from pymc_dirmult.distributions.collapsed import CollapsedRV
from pymc_dirmult.distributions.constants import is_constant
from pymc_dirmult.rewrite.ancestry import value_ancestors, value_inputs
from pymc_dirmult.rewrite.network import Network, children_of, distribution_node, is_label
from pymc_dirmult.rewrite.plan import Point, values_at
from pymc_dirmult.rewrite.values import Values

type Interval = tuple[float, float]

_UNBOUNDED = (-math.inf, math.inf)
# Each function takes its extremes where every argument is an endpoint of its interval, or zero.
_ARITHMETIC: dict[type, Callable[..., float]] = {
    ps.Add: lambda *terms: sum(terms),
    ps.Mul: lambda *factors: math.prod(factors),
    ps.Sub: operator.sub,
    ps.Neg: operator.neg,
    ps.Abs: abs,
    ps.Sqr: lambda base: base**2,
    ps.Sign: np.sign,
    ps.Cast: lambda value: value,
    ps.IntDiv: lambda dividend, divisor: dividend // divisor if divisor else math.inf,
    # Any exponent above 64 overflows with the same bases.
    ps.Pow: lambda base, exponent: base ** min(max(exponent, 0), 64),
}
# Each element of the output is an element of the first input.
_UNARY_SELECTIONS = (
    *(subtensor.Subtensor, subtensor.AdvancedSubtensor, DimShuffle, basic.Alloc, Repeat),
    *(Reshape, SpecifyShape, JoinDims, SplitDims, basic.ExtractDiag, SortOp, Unique),
    *(basic.ScalarFromTensor, basic.TensorFromScalar, Max, Min, ViewOp, CheckAndRaise),
)
# Each element of the output lies between zero and the elements of the inputs.
_SELECTIONS = (
    *(ps.Switch, ps.Second, ps.Identity, ps.Clip, ps.Maximum, ps.Minimum, ps.Mod),
    *(basic.Join, basic.MakeVector),
)


def check_overflow(network: Network, point: Point) -> None:
    """Raise `OverflowError` unless every expression on compact assignments fits its dtype.

    `point` is any point of the model; it gives the number of values of each assignment variable.
    """
    model = network.model
    compact_rvs = [rv for rv in model.basic_RVs if is_label(rv) and _is_compact(rv)]
    if not compact_rvs:
        return
    values = values_at(model, point)
    names = {model.rvs_to_values[rv]: rv.name for rv in compact_rvs}
    intervals: dict[Variable, Interval] = {}
    for variable in names:
        if variable in network.labels:
            intervals[variable] = (0, int(values[network.labels[variable]]) - 1)
        else:
            intervals[variable] = (0, int(values[variable].max(initial=0)))
    _IntervalAnalyzer(names, intervals).check_graphs(_collect_graphs(network, compact_rvs))


def _is_compact(variable: Variable) -> bool:
    """Return whether a variable has an integer dtype of fewer than 64 bits."""
    dtype = np.dtype(getattr(variable.type, "dtype", object))
    return dtype.kind in "iu" and dtype.itemsize < 8


def _collect_graphs(network: Network, compact_rvs: list[Variable]) -> list[Variable]:
    """Return the graphs of value variables in which `compact_rvs` may occur."""
    model = network.model
    graphs = list(model.deterministics)
    for child in children_of(model, compact_rvs):
        node = distribution_node(child) if child in model.basic_RVs else None
        # A collapsed distribution counts in int64, so only its parameters need the proof.
        if node is not None and isinstance(node.op, CollapsedRV):
            graphs += node.inputs[1:]
        else:
            graphs.append(network.factors[child])
    return model.replace_rvs_by_values(graphs) if graphs else []


class _IntervalAnalyzer:
    """Bounds each compact integer tensor that depends on the assignment variables in `names`."""

    def __init__(self, names: dict[Variable, str], intervals: dict[Variable, Interval]) -> None:
        self._names, self._intervals = names, intervals

    def check_graphs(self, graphs: list[Variable]) -> None:
        """Visit the nodes of `graphs` in topological order."""
        required = value_ancestors(graphs)
        for node in toposort(graphs, blockers=self._intervals):
            reads_assignments = any(variable in self._intervals for variable in value_inputs(node))
            if reads_assignments and not required.isdisjoint(node.outputs):
                self._check_node(node)

    def _check_node(self, node: Apply) -> None:
        if isinstance(node.op, OpFromGraph):
            inlined = node.op.fgraph.bind(node.inputs)
            self.check_graphs(list(inlined))
            for output, inlined_output in zip(node.outputs, inlined, strict=True):
                if _is_compact(output):
                    self._intervals[output] = self._get_interval(inlined_output)
            return
        if isinstance(node.op, HasInnerGraph):
            for variable in filter(self._intervals.__contains__, node.inputs):
                self._check_interval(node, variable, _UNBOUNDED)
        for output in filter(_is_compact, node.outputs):
            interval = self._compute_interval(node)
            self._check_interval(node, output, interval)
            self._intervals[output] = interval

    def _get_interval(self, variable: Variable) -> Interval:
        if variable in self._intervals:
            return self._intervals[variable]
        if isinstance(variable, SharedVariable) or is_constant(variable):
            data = np.asarray(Values()[variable])
            return (data.min().item(), data.max().item()) if data.size else (0, 0)
        if variable.dtype == "bool":
            return (0, 1)
        return _get_dtype_range(variable) if _is_compact(variable) else _UNBOUNDED

    def _compute_interval(self, node: Apply) -> Interval:
        """Return bounds on the exact value of the node's output."""
        op = node.op.scalar_op if isinstance(node.op, Elemwise) else node.op
        if isinstance(op, _UNARY_SELECTIONS):
            return self._get_interval(node.inputs[0])
        if isinstance(op, _SELECTIONS) or getattr(op, "set_instead_of_inc", False):
            operands = node.inputs if isinstance(op, _SELECTIONS) else node.inputs[:2]
            operands = operands[1:] if isinstance(op, ps.Switch | ps.Second) else operands
            endpoints = [0, *chain.from_iterable(map(self._get_interval, operands))]
            return min(endpoints), max(endpoints)
        if type(op) not in _ARITHMETIC:
            return _UNBOUNDED
        intervals = map(self._get_interval, node.inputs)
        arguments = [{low, high, min(max(0, low), high)} for low, high in intervals]
        if isinstance(op, ps.Pow):
            # The sign of a power of a negative base alternates with the exponent.
            arguments[1].add(max(max(arguments[1]) - 1, min(arguments[1])))
        extremes = [_ARITHMETIC[type(op)](*corner) for corner in product(*arguments)]
        return min(extremes), max(extremes)

    def _check_interval(self, node: Apply, variable: Variable, interval: Interval) -> None:
        (low, high), (dtype_min, dtype_max) = interval, _get_dtype_range(variable)
        if dtype_min <= low and high <= dtype_max:
            return
        ancestors = value_ancestors(node.outputs)
        name = next(name for source, name in self._names.items() if source in ancestors)
        extreme = low if low < dtype_min else high
        outcome = "may overflow" if math.isinf(extreme) else f"can reach {extreme} and overflow"
        raise OverflowError(
            f"{name!r} is stored in a compact integer dtype, and the operation {node.op} on it "
            f"{outcome} {variable.dtype}. Write `{name}.astype('int64')` in that expression."
        )


def _get_dtype_range(variable: Variable) -> Interval:
    limits = np.iinfo(variable.dtype)
    return limits.min, limits.max
