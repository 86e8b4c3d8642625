"""One rule for each operator that commutes with some permutations."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import pytensor.scalar as ps
import pytensor.tensor as pt
from pytensor.compile.builders import OpFromGraph
from pytensor.compile.ops import ViewOp
from pytensor.graph import Op, Variable
from pytensor.raise_op import CheckAndRaise
from pytensor.tensor.basic import (
    Alloc,
    ExtractDiag,
    Join,
    ScalarFromTensor,
    Split,
    TensorFromScalar,
)
from pytensor.tensor.blockwise import Blockwise
from pytensor.tensor.elemwise import CAReduce, DimShuffle, Elemwise
from pytensor.tensor.extra_ops import CumOp, Repeat
from pytensor.tensor.math import Dot
from pytensor.tensor.reshape import JoinDims, SplitDims
from pytensor.tensor.shape import Reshape, SpecifyShape
from pytensor.tensor.sort import SortOp
from pytensor.tensor.subtensor import (
    AdvancedIncSubtensor,
    AdvancedSubtensor,
    IncSubtensor,
    Subtensor,
    unflatten_index_variables,
)
from pytensor.tensor.type import integer_dtypes
from pytensor.xtensor.basic import XTypeCastOp

from pymc_dirmult.rewrite.ancestry import value_inputs
from pymc_dirmult.rewrite.symmetry.analyzer import (
    Analyzer,
    apply_default_rule,
    apply_rule,
    create_axes,
)
from pymc_dirmult.rewrite.symmetry.constraints import FIXED, AbstractTensor, Axes, Domain, Lookup

_COMMUTATIVE = ps.Add | ps.Mul | ps.Maximum | ps.Minimum | ps.AND | ps.OR | ps.XOR
# Index arithmetic on more operands than this is treated as ordinary arithmetic.
_MAX_TABLE_NDIM = 6


@apply_rule.register(ViewOp | SpecifyShape | CheckAndRaise | XTypeCastOp)
@apply_rule.register(ScalarFromTensor | TensorFromScalar)
def _analyze_view(op: Op, output: Variable, analyzer: Analyzer) -> AbstractTensor:
    operand, *conditions = output.owner.inputs
    for condition in conditions:
        analyzer.fix_variable(condition)
    return analyzer.analyze(operand)


@apply_rule.register(OpFromGraph)
def _analyze_inner_graph(op: OpFromGraph, output: Variable, analyzer: Analyzer) -> AbstractTensor:
    return analyzer.analyze(op.fgraph.bind(output.owner.inputs)[output.index])


@apply_rule.register(Elemwise)
def _analyze_elementwise(op: Elemwise, output: Variable, analyzer: Analyzer) -> AbstractTensor:
    scalar_op, inputs = op.scalar_op, output.owner.inputs
    if isinstance(scalar_op, ps.Identity | ps.Cast) and _is_lossless(output, analyzer):
        return analyzer.analyze(inputs[0])
    if isinstance(scalar_op, ps.Second):
        return _broadcast_operand(inputs[1], value_inputs(output.owner)[1:], output, analyzer)
    if isinstance(scalar_op, ps.Switch):
        condition_axes = analyzer.analyze_numbers(inputs[0])
        branch_axes, domain = _merge_values(inputs[1:], analyzer)
        return AbstractTensor(analyzer.broadcast([condition_axes, *branch_axes]), domain)
    are_integers = all(variable.dtype in integer_dtypes for variable in inputs)
    if are_integers and isinstance(scalar_op, ps.EQ | ps.NEQ):
        # Renaming both operands alike preserves equality.
        domain = Domain()
        operand_axes = [analyzer.analyze_indices(variable, domain) for variable in inputs]
        return AbstractTensor(analyzer.broadcast(operand_axes), FIXED)
    is_index_arithmetic = are_integers and isinstance(scalar_op, ps.Add | ps.Sub | ps.Mul)
    if is_index_arithmetic and (tensor := _tabulate_arithmetic(op, inputs, analyzer)):
        return tensor
    return AbstractTensor(analyzer.broadcast(map(analyzer.analyze_numbers, inputs)), FIXED)


def _is_lossless(output: Variable, analyzer: Analyzer) -> bool:
    """Return whether the dtype of `output` holds every value of its operand."""
    (operand,) = output.owner.inputs
    size = getattr(analyzer.analyze(operand).values, "size", None)
    if size is not None and output.dtype in integer_dtypes:
        return size - 1 <= np.iinfo(output.dtype).max
    return np.can_cast(operand.dtype, output.dtype)


def _merge_values(operands: Sequence[Variable], analyzer: Analyzer) -> tuple[list[Axes], Domain]:
    """Return the axes of `operands` whose elements enter one tensor, and its domain of values."""
    domain, tensors = Domain(), [analyzer.analyze(operand) for operand in operands]
    for tensor in tensors:
        analyzer.bind(tensor.values, domain)
    return [tensor.axes for tensor in tensors], domain


def _tabulate_arithmetic(
    op: Elemwise, inputs: Sequence[Variable], analyzer: Analyzer
) -> AbstractTensor | None:
    """Express an index such as ``3 * z + offset`` as a lookup in the table of its outcomes."""
    lookups = []
    for variable in inputs:
        values = analyzer.analyze(variable).values
        if not analyzer.is_random(variable):
            values = Lookup(pt.unique(variable.ravel()), (FIXED,))
        elif isinstance(values, Domain):
            if values.size is None:
                return None
            values = Lookup(pt.arange(values.size), (values,))
        lookups.append(values)
    table_axes = tuple(domain for lookup in lookups for domain in lookup.axes)
    if len(table_axes) > _MAX_TABLE_NDIM:
        return None
    table = lookups[0].table.astype("int64")
    for lookup in lookups[1:]:
        table = op(pt.shape_padright(table, lookup.table.ndim), lookup.table)
    operand_axes = [
        analyzer.analyze(variable).axes
        if analyzer.is_random(variable)
        else analyzer.analyze_numbers(variable)
        for variable in inputs
    ]
    lookup = Lookup(table, table_axes, is_computed=True)
    return AbstractTensor(analyzer.broadcast(operand_axes), lookup)


@apply_rule.register(Alloc)
def _analyze_alloc(op: Alloc, output: Variable, analyzer: Analyzer) -> AbstractTensor:
    operand, *shape = output.owner.inputs
    return _broadcast_operand(operand, shape, output, analyzer)


def _broadcast_operand(
    operand: Variable, shape: Sequence[Variable], output: Variable, analyzer: Analyzer
) -> AbstractTensor:
    """Add axes along which the output does not vary, so that any permutation of them is valid."""
    if any(map(analyzer.is_random, shape)):
        return apply_default_rule(output.owner.op, output, analyzer)
    tensor = analyzer.analyze(operand)
    return tensor._replace(axes=analyzer.broadcast([tensor.axes, create_axes(output)]))


@apply_rule.register(DimShuffle)
def _analyze_transpose(op: DimShuffle, output: Variable, analyzer: Analyzer) -> AbstractTensor:
    tensor = analyzer.analyze(output.owner.inputs[0])
    axes = tuple(None if axis == "x" else tensor.axes[axis] for axis in op.new_order)
    return tensor._replace(axes=axes)


@apply_rule.register(Reshape | JoinDims | SplitDims)
def _analyze_reshape(op: Op, output: Variable, analyzer: Analyzer) -> AbstractTensor:
    """Keep the axes whose length and stride are unchanged, and fix the others."""
    operand, *shape = output.owner.inputs
    if any(map(analyzer.is_random, [*shape, operand.shape])):
        return apply_default_rule(op, output, analyzer)
    tensor = analyzer.analyze(operand)
    input_layout, output_layout = (_get_layout(x, analyzer) for x in (operand, output))
    domains = dict(zip(input_layout, tensor.axes, strict=True))
    axes = tuple(None if key[0] == 1 else domains.pop(key, FIXED) for key in output_layout)
    analyzer.fix(*domains.values())
    return tensor._replace(axes=axes)


def _get_layout(variable: Variable, analyzer: Analyzer) -> list[tuple[int, int]]:
    """Return the length and the C-order stride of each axis."""
    shape = analyzer.get_shape(variable)
    return [(length, math.prod(shape[axis + 1 :])) for axis, length in enumerate(shape)]


@apply_rule.register(CAReduce)
def _analyze_reduction(op: CAReduce, output: Variable, analyzer: Analyzer) -> AbstractTensor:
    """Drop the reduced axes, whose order a commutative reduction ignores."""
    if not isinstance(op.scalar_op, _COMMUTATIVE):
        return apply_default_rule(op, output, analyzer)
    axes = analyzer.analyze_numbers(output.owner.inputs[0])
    reduced = range(len(axes)) if op.axis is None else [axis % len(axes) for axis in op.axis]
    return AbstractTensor(tuple(x for axis, x in enumerate(axes) if axis not in reduced), FIXED)


@apply_rule.register(CumOp | SortOp)
def _analyze_ordered_axis(op: Any, output: Variable, analyzer: Analyzer) -> AbstractTensor:
    axes = analyzer.analyze_numbers(output.owner.inputs[0])
    analyzer.fix(axes[op.axis])
    return AbstractTensor(axes, FIXED)


@apply_rule.register(Repeat | Split)
def _analyze_resized_axis(op: Any, output: Variable, analyzer: Analyzer) -> AbstractTensor:
    operand, lengths = output.owner.inputs
    analyzer.fix_variable(lengths)
    tensor = analyzer.analyze(operand)
    return tensor._replace(axes=_fix_axis(tensor.axes, op.axis, analyzer))


@apply_rule.register(Join)
def _analyze_join(op: Join, output: Variable, analyzer: Analyzer) -> AbstractTensor:
    operand_axes, domain = _merge_values(output.owner.inputs, analyzer)
    return AbstractTensor(_fix_axis(analyzer.broadcast(operand_axes), op.axis, analyzer), domain)


def _fix_axis(axes: Axes, axis: int, analyzer: Analyzer) -> Axes:
    """Fix an axis whose length an operator changes, and return the axes of the output."""
    analyzer.fix(axes[axis])
    return tuple(FIXED if index == axis % len(axes) else x for index, x in enumerate(axes))


@apply_rule.register(ExtractDiag)
def _analyze_diagonal(op: ExtractDiag, output: Variable, analyzer: Analyzer) -> AbstractTensor:
    tensor = analyzer.analyze(output.owner.inputs[0])
    diagonal = analyzer.unify(tensor.axes[op.axis1], tensor.axes[op.axis2])
    if op.offset or None in (tensor.axes[op.axis1], tensor.axes[op.axis2]):
        analyzer.fix(diagonal)
    batch_axes = [x for axis, x in enumerate(tensor.axes) if axis not in (op.axis1, op.axis2)]
    return tensor._replace(axes=(*batch_axes, diagonal))


@apply_rule.register(Dot)
def _analyze_matrix_product(op: Op, output: Variable, analyzer: Analyzer) -> AbstractTensor:
    left, right = map(analyzer.analyze_numbers, output.owner.inputs)
    analyzer.unify(left[-1], right[-2])
    batch_axes = analyzer.broadcast([left[:-2], right[:-2]])
    return AbstractTensor((*batch_axes, left[-2], right[-1]), FIXED)


@apply_rule.register(Blockwise)
def _analyze_blockwise(op: Blockwise, output: Variable, analyzer: Analyzer) -> AbstractTensor:
    """Treat the batch axes as elementwise, and fix the core axes."""
    if isinstance(op.core_op, Dot):
        return _analyze_matrix_product(op, output, analyzer)
    batch_ndim = op.batch_ndim(output.owner)
    operand_axes = [analyzer.analyze_numbers(variable) for variable in output.owner.inputs]
    for axes in operand_axes:
        analyzer.fix(*axes[batch_ndim:])
    batch_axes = analyzer.broadcast(axes[:batch_ndim] for axes in operand_axes)
    core_axes = (domain and FIXED for domain in create_axes(output)[batch_ndim:])
    return AbstractTensor((*batch_axes, *core_axes), FIXED)


@apply_rule.register(Subtensor | AdvancedSubtensor)
def _analyze_indexing(op: Any, output: Variable, analyzer: Analyzer) -> AbstractTensor:
    operand, *indices = output.owner.inputs
    tensor = analyzer.analyze(operand)
    if _is_identity_matrix(operand, analyzer):
        # A one-hot encoding moves its columns as its rows are renamed.
        analyzer.unify(*tensor.axes)
    entries = unflatten_index_variables(indices, op.idx_list)
    return tensor._replace(axes=_index_axes(tensor.axes, entries, analyzer)[0])


def _is_identity_matrix(variable: Variable, analyzer: Analyzer) -> bool:
    if variable.ndim != 2 or analyzer.is_random(variable):
        return False
    row_count, column_count = analyzer.get_shape(variable)
    return row_count == column_count and np.array_equal(
        analyzer.values[variable], np.eye(row_count)
    )


@apply_rule.register(IncSubtensor | AdvancedIncSubtensor)
def _analyze_update(op: Any, output: Variable, analyzer: Analyzer) -> AbstractTensor:
    target, update, *indices = output.owner.inputs
    (target_axes, update_axes), domain = _merge_values([target, update], analyzer)
    if not op.set_instead_of_inc:
        analyzer.fix(domain)
    entries = unflatten_index_variables(indices, op.idx_list)
    selected_axes, index_axes = _index_axes(target_axes, entries, analyzer)
    # Among duplicate indices the last write prevails, so their order matters.
    analyzer.fix(*index_axes)
    analyzer.broadcast([selected_axes, update_axes])
    return AbstractTensor(target_axes, domain)


def _index_axes(axes: Axes, entries: Sequence[Any], analyzer: Analyzer) -> tuple[Axes, Axes]:
    """Return the axes of ``x[entries]``, and those of the broadcast index arrays.

    An index ranges over the domain of the axis that it selects from.
    """
    remaining, sliced_axes = list(axes), []
    index_axes: dict[int, Axes] = {}
    for position, entry in enumerate(entries):
        if isinstance(entry, slice):
            domain = remaining.pop(0)
            bounds = [x for x in (entry.start, entry.stop, entry.step) if x is not None]
            for bound in bounds:
                analyzer.fix_variable(bound)
            sliced_axes.append(analyzer.unify(FIXED, domain) if bounds and domain else domain)
        elif entry.type.dtype == "bool":
            analyzer.fix_variable(entry)
            analyzer.fix(*(remaining.pop(0) for _ in range(entry.type.ndim)))
            index_axes[position] = (FIXED,)
        else:
            index_axes[position] = analyzer.analyze_indices(entry, remaining.pop(0), is_index=True)
    broadcast_axes = analyzer.broadcast(index_axes.values())
    # NumPy puts the axes of adjacent index arrays at their position, and otherwise first.
    are_adjacent = index_axes and max(index_axes) - min(index_axes) < len(index_axes)
    offset = min(index_axes) if are_adjacent else 0
    sliced_axes[offset:offset] = broadcast_axes
    return (*sliced_axes, *remaining), broadcast_axes
