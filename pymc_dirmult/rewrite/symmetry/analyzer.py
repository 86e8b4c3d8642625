"""The abstract interpreter, which applies the rule of each operator in a graph."""

from collections.abc import Mapping
from functools import singledispatch

import numpy as np
from pytensor.graph import Apply, Op, Variable
from pytensor.graph.traversal import toposort
from pytensor.tensor.basic import AllocEmpty
from pytensor.tensor.random.op import RNGConsumerOp

from pymc_dirmult.rewrite.ancestry import value_ancestors, value_inputs
from pymc_dirmult.rewrite.symmetry.constraints import (
    FIXED,
    AbstractTensor,
    Axes,
    Constraints,
    Domain,
    Lookup,
)
from pymc_dirmult.rewrite.values import Values


class Analyzer(Constraints):
    """Computes abstract tensors, and collects the constraints under which they are valid.

    Parameters
    ----------
    sources : mapping
        The abstract tensor of each input variable that is random.
    values : Values
        A value for each of `sources`. Only shapes and constants are read from it.
    """

    def __init__(self, sources: Mapping[Variable, AbstractTensor], values: Values) -> None:
        super().__init__()
        self.values, self.sources = values, set(sources)
        self._random_tensors = dict(sources)
        self._visited = set(sources)

    def is_random(self, variable: Variable) -> bool:
        """Return whether the value of `variable` depends on a source."""
        if variable.owner is not None and variable not in self._visited:
            required = value_ancestors([variable], blockers=self._visited)
            for node in toposort([variable], blockers=self._visited):
                if not required.isdisjoint(node.outputs):
                    self._visit_node(node)
        return variable in self._random_tensors

    def analyze(self, variable: Variable) -> AbstractTensor:
        """Return the abstract tensor of `variable`. Each use of a constant gets new domains."""
        if self.is_random(variable):
            return self._random_tensors[variable]
        axes = create_axes(variable)
        # The elements of an uninitialised array are overwritten before they are read.
        is_uninitialised = variable.owner is not None and isinstance(variable.owner.op, AllocEmpty)
        return AbstractTensor(axes, Domain() if is_uninitialised else Lookup(variable, axes))

    def analyze_numbers(self, variable: Variable) -> Axes:
        """Require that the values of `variable` are not renamed, and return its axes."""
        tensor = self.analyze(variable)
        self.bind(tensor.values, FIXED)
        return tensor.axes

    def analyze_indices(
        self, variable: Variable, domain: Domain | None, is_index: bool = False
    ) -> Axes:
        """Require that the values of `variable` range over `domain`, and return its axes."""
        tensor = self.analyze(variable)
        self.bind(tensor.values, domain, is_index)
        long_axes = [axis for axis in tensor.axes if axis is not None]
        if len(long_axes) == 1 and not self.is_random(variable):
            # `arange(n)` maps an axis to itself, so its axis and its values have one domain.
            indices = np.ravel(self.values[variable])
            if np.array_equal(indices, np.arange(indices.size)):
                self.unify(domain or FIXED, *long_axes)
        return tensor.axes

    def fix_variable(self, variable: Variable) -> None:
        """Require that `variable` is invariant."""
        if self.is_random(variable):
            self.fix(*self.analyze_numbers(variable))

    def get_shape(self, variable: Variable) -> tuple[int, ...]:
        """Return the shape of `variable`, which must not be random."""
        static_shape = variable.type.shape
        return np.shape(self.values[variable]) if None in static_shape else static_shape

    def _visit_node(self, node: Apply) -> None:
        if self._visited.issuperset(node.outputs):
            return
        is_draw = isinstance(node.op, RNGConsumerOp)
        if is_draw or any(map(self.is_random, value_inputs(node))):
            rule = apply_default_rule if is_draw else apply_rule
            for output in node.outputs:
                self._random_tensors[output] = rule(node.op, output, self)
        self._visited.update(node.outputs)


def create_axes(variable: Variable) -> Axes:
    """Return a new domain for each axis of `variable` that does not broadcast."""
    return tuple(None if size == 1 else Domain() for size in getattr(variable.type, "shape", ()))


def apply_default_rule(op: Op, output: Variable, analyzer: Analyzer) -> AbstractTensor:
    """Fix every input: any function of invariant inputs is invariant."""
    for variable in value_inputs(output.owner):
        analyzer.fix_variable(variable)
    return AbstractTensor(tuple(domain and FIXED for domain in create_axes(output)), FIXED)


# Maps an Op, one of its outputs and the analyzer to the abstract tensor of that output.
apply_rule = singledispatch(apply_default_rule)
