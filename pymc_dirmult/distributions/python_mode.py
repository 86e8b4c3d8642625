"""PyTensor modes that evaluate a graph in Python, without a limit on the number of operands."""

from itertools import batched

from pytensor.compile import Mode, get_mode, optdb
from pytensor.graph import Apply, FunctionGraph, Variable
from pytensor.graph.rewriting.basic import in2out, node_rewriter
from pytensor.graph.rewriting.db import RewriteDatabaseQuery
from pytensor.scalar import Add, Mul
from pytensor.tensor.elemwise import Elemwise

# The Python implementation of `Elemwise` accepts 32 operands, including its output.
_MAX_INPUT_COUNT = 31
_REWRITE_NAME = "pymc_dirmult_split_operands"


@node_rewriter([Elemwise])
def split_operands(_: FunctionGraph, node: Apply) -> list[Variable] | None:
    """Nest a sum or product of more than `_MAX_INPUT_COUNT` inputs, such as a log density."""
    if len(node.inputs) <= _MAX_INPUT_COUNT or not isinstance(node.op.scalar_op, Add | Mul):
        return None
    # A partial result in a narrower dtype could overflow.
    operands = [operand.astype(node.outputs[0].dtype) for operand in node.inputs]
    while len(operands) > 1:
        batches = batched(operands, _MAX_INPUT_COUNT)
        operands = [node.op(*batch) if len(batch) > 1 else batch[0] for batch in batches]
    return operands


# Without tags, the rewrite runs only in a mode that names it. It follows the rewrites that flatten
# sums and precedes those that make operations in-place.
optdb.register(_REWRITE_NAME, in2out(split_operands), position=49.2)

PYTHON_MODE = get_mode("FAST_COMPILE").including(_REWRITE_NAME)
AS_WRITTEN = Mode(linker="py", optimizer=RewriteDatabaseQuery(include=[_REWRITE_NAME]))
