"""Checksums of the graphs of a model's variables, which are equal for a rebuilt or copied model."""

import hashlib
from collections.abc import Sequence
from importlib.metadata import version
from typing import Any

import numpy as np
import pymc as pm
from pytensor.compile import SharedVariable
from pytensor.compile.ops import ViewOp
from pytensor.graph import Apply, Constant, Op, Variable
from pytensor.graph.traversal import toposort
from pytensor.scalar import Cast, Identity
from pytensor.tensor.elemwise import DimShuffle
from pytensor.tensor.random.op import RandomVariable
from pytensor.tensor.random.type import RandomType
from pytensor.tensor.shape import SpecifyShape
from scipy import sparse

from pymc_dirmult.data.checksum import compute_checksum
from pymc_dirmult.distributions.collapsed import CollapsedRV
from pymc_dirmult.distributions.sparse import SparseTable

# Other minor versions may build another graph for the same model.
GRAPH_VERSION = " ".join(
    ".".join(version(name).split(".")[:2]) for name in ("pymc-dirmult", "pymc", "pytensor")
)


def compute_graph_checksums(model: pm.Model, variables: Sequence[Variable]) -> list[str]:
    """Return a checksum of the operations and constants between each variable and its parents.

    The parents, which are the other random variables of `model`, enter by name.
    """
    parent_names = {rv: rv.name for rv in model.basic_RVs}
    checksums: dict[Variable, str] = {}

    def get_input_checksum(variable: Variable) -> str:
        if variable in parent_names:
            return parent_names[variable]
        return get_checksum(variable)

    def get_checksum(variable: Variable) -> str:
        if variable not in checksums:
            checksums[variable] = _describe_root(variable)
        return checksums[variable]

    for node in toposort(variables, blockers=parent_names.keys() - set(variables)):
        if isinstance(node.op, SparseTable):
            checksums[node.outputs[0]] = format_checksum(node.op.counts.checksum, node.op.shape)
        elif _preserves_value(node):
            checksums[node.outputs[0]] = get_input_checksum(node.inputs[0])
        else:
            inputs = [get_input_checksum(variable) for variable in _get_value_inputs(node)]
            for index, output in enumerate(node.outputs):
                checksums[output] = hash_text(repr([_describe_op(node.op), index, inputs]))
    return [get_checksum(variable) for variable in variables]


def hash_text(text: str) -> str:
    """Return a 64-bit hash of `text` in hexadecimal."""
    return hashlib.blake2b(text.encode(), digest_size=8).hexdigest()


def hash_array(values: Any) -> str:
    """Return a hash of the shape and the exact values of a dense or CSR array."""
    return format_checksum(compute_checksum(values), values.shape)


def format_checksum(checksum: int, shape: tuple[int, ...]) -> str:
    """Return a hash of `checksum` and of `shape` without its leading axes of length 1."""
    while shape[:1] == (1,):
        shape = shape[1:]
    return hash_text(repr([checksum, *map(int, shape)]))


def _describe_root(variable: Variable) -> str:
    if isinstance(variable, SharedVariable):
        value = variable.get_value(borrow=True)
    else:
        value = variable.data if isinstance(variable, Constant) else variable.name
    if sparse.issparse(value):
        return hash_array(sparse.csr_array(value))
    if not isinstance(value, np.ndarray | np.generic):
        return _describe_property(value)
    if value.dtype.kind == "f":
        # Another platform may round a preprocessing step differently.
        with np.errstate(over="ignore"):
            value = np.where(value == np.rint(value), value, value.astype(np.float32))
    return hash_array(value)


def _preserves_value(node: Apply) -> bool:
    """Return whether the output of `node` equals its first input, up to dtype and broadcasting."""
    if isinstance(node.op, DimShuffle):
        return node.op.is_left_expand_dims
    scalar_op = getattr(node.op, "scalar_op", None)
    return isinstance(node.op, ViewOp | SpecifyShape) or isinstance(scalar_op, Cast | Identity)


def _get_value_inputs(node: Apply) -> list[Variable]:
    """Return the inputs without generators, sizes, and the earlier children of a Dirichlet."""
    op, inputs = node.op, node.inputs
    if isinstance(op, CollapsedRV):
        inputs = inputs[:-3] if op.position else inputs
    elif isinstance(op, RandomVariable) or getattr(op, "extended_signature", None):
        inputs = op.dist_params(node)
    return [variable for variable in inputs if not isinstance(variable.type, RandomType)]


def _describe_op(op: Any) -> str:
    if isinstance(op, CollapsedRV):
        return f"collapsed {op.dirichlet.name}"
    if isinstance(op, RandomVariable | pm.SymbolicRandomVariable):
        return op.name or type(op).__name__
    properties = [getattr(op, name) for name in getattr(op, "__props__", ())]
    return type(op).__name__ + _describe_property(properties)


def _describe_property(value: Any) -> str:
    """Describe `value` without any memory address."""
    if isinstance(value, Op):
        return _describe_op(value)
    if isinstance(value, tuple | list):
        return repr([_describe_property(item) for item in value])
    is_literal = isinstance(value, str | int | float | slice | np.generic | None)
    return str(value) if is_literal else type(value).__name__
