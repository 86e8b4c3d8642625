"""Take the data and their sizes out of a log density, so that one graph serves all data."""

import numpy as np
import pytensor.tensor as pt
from pytensor.compile import SharedVariable
from pytensor.graph import Constant, FunctionGraph, Variable
from pytensor.graph.rewriting.basic import in2out
from pytensor.graph.traversal import toposort
from pytensor.scalar import ScalarConstant
from pytensor.tensor import TensorVariable
from pytensor.tensor.basic import ScalarFromTensor
from pytensor.tensor.shape import SpecifyShape
from pytensor.tensor.subtensor import (
    AdvancedIncSubtensor,
    AdvancedSubtensor,
    IncSubtensor,
    Subtensor,
)

from pymc_dirmult.distributions.constants import evaluate_constants
from pymc_dirmult.distributions.ops import KernelOp, sum_of_rows_to_histogram
from pymc_dirmult.distributions.purchases import sum_of_lookup_to_weights


def general_form(
    logp: TensorVariable, value_vars: list[TensorVariable]
) -> tuple[TensorVariable, list[TensorVariable], list[np.ndarray]]:
    """Return the graph, its arguments, and the data for those that follow the value variables."""
    fgraph = FunctionGraph(outputs=[logp], copy_inputs=False, copy_orphans=False)
    in2out(sum_of_lookup_to_weights).rewrite(fgraph)
    folded = _fold_data(fgraph, value_vars)
    in2out(sum_of_rows_to_histogram).rewrite(fgraph)
    folded |= _slice_bounds(fgraph)
    constants = [
        each
        for each in _arguments(fgraph, fgraph.variables)
        if isinstance(each, Constant) and _is_argument(each, fgraph, folded)
    ]
    logp, arguments = _of_any_size(fgraph.outputs[0], [*value_vars, *constants])
    return logp, arguments, [np.array(each.data, order="C") for each in constants]


def _fold_data(fgraph: FunctionGraph, value_vars: list[TensorVariable]) -> set[Constant]:
    """Work out all that depends on the data alone, and return the constants that then hold it."""
    moving = set(value_vars)
    from_data = {each for each in fgraph.variables if _holds_data(each)}
    for node in fgraph.toposort():
        if not moving.isdisjoint(node.inputs):
            moving.update(node.outputs)
        elif not from_data.isdisjoint(node.inputs):
            from_data.update(node.outputs)
    # Only a tensor can be an argument, so a scalar is traced back to its own.
    read = dict.fromkeys(
        each.owner.inputs[0] if isinstance(each.owner_op, ScalarFromTensor) else each
        for each in _arguments(fgraph, moving)
        if each in from_data
    )
    frontier = [each for each in read if isinstance(each, TensorVariable)]
    folded = [pt.constant(value, dtype=value.dtype) for value in evaluate_constants(frontier)]
    fgraph.replace_all(list(zip(frontier, folded, strict=True)), import_missing=True)
    return set(folded)


def _slice_bounds(fgraph: FunctionGraph) -> set[Constant]:
    """Make tensors of slices' bounds. PyTensor turns data that index a range into a slice."""
    bounds = set()
    for node in fgraph.toposort():
        if isinstance(node.op, Subtensor | IncSubtensor) and node.outputs[0].dtype == "float64":
            for i, each in enumerate(node.inputs):
                if isinstance(each, ScalarConstant) and each.data > 1:
                    bounds.add(bound := pt.constant(each.data, dtype=each.dtype))
                    fgraph.change_node_input(node, i, pt.scalar_from_tensor(bound))
    return bounds


def _is_argument(constant: Constant, fgraph: FunctionGraph, folded: set[Constant]) -> bool:
    users = [node.op for node, _ in fgraph.clients[constant]]
    if any(isinstance(op, KernelOp) for op in users):
        return True
    if constant not in folded:
        return False
    if constant.ndim == 0:
        # Truth values and lengths of one let the graph simplify and broadcast.
        return constant.dtype == "float64" or constant.data > 1
    # A short vector of integers may be a shape, which the graph's types rely on.
    indexes = any(isinstance(op, AdvancedSubtensor | AdvancedIncSubtensor) for op in users)
    return indexes or "int" not in constant.dtype or constant.data.size > 32


def _of_any_size(
    logp: TensorVariable, inputs: list[TensorVariable]
) -> tuple[TensorVariable, list[TensorVariable]]:
    """Rebuild a graph on new inputs, without static lengths, which would be compiled in.

    Lengths of one stay, because broadcasting relies on them.
    """
    new = {
        each: pt.tensor(dtype=each.dtype, shape=[1 if one else None for one in each.broadcastable])
        for each in inputs
    }
    for node in toposort([logp], blockers=inputs):
        given = [new.get(each, each) for each in node.inputs]
        if isinstance(node.op, SpecifyShape):
            outputs = given[:1]
        else:
            outputs = node.clone_with_new_inputs(given, strict=False).outputs
        for old, output in zip(node.outputs, outputs, strict=True):
            ones = old.broadcastable if isinstance(old, TensorVariable) else ()
            lost = [axis for axis, one in enumerate(ones) if one and not output.broadcastable[axis]]
            new[old] = pt.specify_broadcastable(output, *lost) if lost else output
    return new.get(logp, logp), [new[each] for each in inputs]


def _holds_data(variable: Variable) -> bool:
    if isinstance(variable, Constant):
        return isinstance(variable, TensorVariable) and variable.ndim > 0
    return isinstance(variable, SharedVariable)


def _arguments(fgraph: FunctionGraph, variables: set[Variable]) -> list[Variable]:
    """List the inputs of the nodes that compute `variables`, in a reproducible order."""
    nodes = [node for node in fgraph.toposort() if node.outputs[0] in variables]
    return list(dict.fromkeys(each for node in nodes for each in node.inputs))
