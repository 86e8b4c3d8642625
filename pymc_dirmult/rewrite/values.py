"""Evaluate graphs one node at a time, for those that change shape or are not worth compiling."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pytensor
import xarray as xr
from pymc import Model
from pytensor.basic import as_symbolic
from pytensor.compile import SharedVariable
from pytensor.compile.builders import OpFromGraph
from pytensor.graph import Apply, Constant, Variable
from pytensor.graph.traversal import toposort
from pytensor.raise_op import CheckAndRaise
from pytensor.tensor.elemwise import Elemwise

from pymc_dirmult.distributions.python_mode import PYTHON_MODE
from pymc_dirmult.rewrite.ancestry import value_ancestors, value_inputs
from pymc_dirmult.rewrite.evaluate import flat_draws


class Values(dict):
    """The value of each variable in a graph, computed when asked for and without compiling."""

    def __missing__(self, var: Variable) -> Any:
        if isinstance(var, Constant):
            return var.data
        if isinstance(var, SharedVariable):
            return var.get_value(borrow=True)
        if var.owner is None:
            raise KeyError(var)
        for node in toposort([var], blockers=self):
            self.update(zip(node.outputs, self._run(node), strict=True))
        return self[var]

    def _run(self, node: Apply) -> list:
        if isinstance(node.op, CheckAndRaise):
            return [self[node.inputs[0]]]
        if isinstance(node.op, OpFromGraph):
            return [self[output] for output in node.op.fgraph.bind(node.inputs)]
        if isinstance(node.op, Elemwise):
            # Unprepared, it leaves integers to NumPy, whose reciprocal of 4 is 0.
            node.op.prepare_node(node, None, None, "py")
        storage: list[list] = [[None] for _ in node.outputs]
        inputs = [self[each] for each in node.inputs]
        with np.errstate(all="ignore"):
            try:
                node.op.perform(node, inputs, storage)
            except NotImplementedError:
                return _compiled(node, inputs)
        return [cell[0] for cell in storage]


def _compiled(node: Apply, values: list) -> list:
    """Run a node that works only once it is rewritten, as those of `pymc.dims` do."""
    # The rewrites have to see a slice's bounds.
    inputs = [
        as_symbolic(value) if isinstance(value, slice) else each.type()
        for each, value in zip(node.inputs, values, strict=True)
    ]
    given = {
        x: value for x, value in zip(inputs, values, strict=True) if not isinstance(value, slice)
    }
    outputs = node.clone_with_new_inputs(inputs).outputs
    function = pytensor.function([*given], outputs, mode=PYTHON_MODE, on_unused_input="ignore")
    return function(*given.values())


def at_each_draw(
    variables: Sequence[Variable], model: Model, posterior: xr.Dataset
) -> Iterator[list[np.ndarray]]:
    """Yield the values of a model's `variables` at each draw, chain after chain.

    What does not change between draws is computed once, and yielded as the same array.
    """
    stored = [each for each in model.unobserved_RVs if each.name in posterior]
    read = value_ancestors(variables, blockers=[*stored, *model.basic_RVs])
    if missing := [rv.name for rv in model.free_RVs if rv in read and rv not in stored]:
        raise ValueError(
            f"The result has no draws of {missing[0]!r}. Pass the model that it was sampled from, "
            "and do not leave that variable out of var_names."
        )
    draws = {each: flat_draws(posterior[each.name]) for each in stored}
    moving = {each for each in stored if each in read}
    for node in toposort(variables, blockers=[*stored, *model.basic_RVs]):
        if not moving.isdisjoint(value_inputs(node)):
            moving.update(node.outputs)
    values = Values()
    values.update({rv: values[model.rvs_to_values[rv]] for rv in model.observed_RVs if rv in read})
    for i in range(posterior.sizes["chain"] * posterior.sizes["draw"]):
        values = Values({var: value for var, value in values.items() if var not in moving})
        fresh = moving.intersection(draws) if i else draws
        values.update({var: np.asarray(draws[var][i], var.dtype) for var in fresh})
        yield [values[each] for each in variables]
