"""Rewrite graphs into equivalent forms that the rules of the proof cover."""

from collections.abc import Mapping, Sequence

import numpy as np
from pymc.pytensorf import replace_vars_in_graphs
from pytensor.graph import Apply, Constant, FunctionGraph, Variable, rewrite_graph
from pytensor.graph.traversal import ancestors
from pytensor.scalar import EQ, Switch
from pytensor.tensor.elemwise import DimShuffle
from pytensor.tensor.subtensor import Subtensor
from pytensor.xtensor.basic import XOp

from pymc_dirmult.rewrite.symmetry.constraints import AbstractTensor


def canonicalize_graphs(
    graphs: Sequence[Variable], sources: Mapping[Variable, AbstractTensor]
) -> list[Variable]:
    """Lower the operators of `pymc.dims`, and write ``switch(z, x[1], x[0])`` as ``x[z]``."""
    graphs = list(graphs)
    if any(isinstance(variable.owner_op, XOp) for variable in ancestors(graphs)):
        fgraph = FunctionGraph(outputs=graphs, copy_inputs=False, copy_orphans=False)
        graphs = rewrite_graph(fgraph, include=("lower_xtensor",)).outputs
    replacements = {
        variable: indexed
        for variable in ancestors(graphs)
        if _has_scalar_op(variable, Switch)
        and (indexed := _rewrite_switch(variable.owner, sources)) is not None
    }
    return replace_vars_in_graphs(graphs, replacements) if replacements else list(graphs)


def _has_scalar_op(variable: Variable, op_type: type) -> bool:
    return isinstance(getattr(variable.owner_op, "scalar_op", None), op_type)


def _rewrite_switch(node: Apply, sources: Mapping[Variable, AbstractTensor]) -> Variable | None:
    """Return ``x[z]`` if `node` selects between the elements of ``x`` by a binary variable."""
    condition, *branches = node.inputs
    true_value = 1
    if _has_scalar_op(condition, EQ):
        condition, constant = condition.owner.inputs
        true_value = _get_constant(constant)
    is_binary = condition in sources and getattr(sources[condition].values, "size", None) == 2
    if not is_binary or true_value not in (0, 1):
        return None
    vectors = set()
    for branch, index in zip(branches, (true_value, 1 - true_value), strict=True):
        element = _strip_broadcasting(branch)
        if not isinstance(element.owner_op, Subtensor) or element.ndim:
            return None
        vector, *indices = element.owner.inputs
        if list(map(_get_constant, indices)) != [index]:
            return None
        vectors.add(vector)
    if len(vectors) > 1:
        return None
    return node.outputs[0].type.filter_variable(vector[condition])


def _strip_broadcasting(variable: Variable) -> Variable:
    return variable.owner.inputs[0] if isinstance(variable.owner_op, DimShuffle) else variable


def _get_constant(variable: Variable) -> int:
    """Return the value of a broadcast scalar constant if it is 0 or 1, and otherwise -1."""
    constant = _strip_broadcasting(variable)
    is_scalar = isinstance(constant, Constant) and np.size(constant.data) == 1
    return int(constant.data.item()) if is_scalar and constant.data.item() in (0, 1) else -1
