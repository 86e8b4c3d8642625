"""Find the children of a Dirichlet in a model's graph, and the copy that each element reads.

A Beta is treated as a Dirichlet on two categories that has no axis for them.
"""

from collections.abc import Sequence
from functools import singledispatch
from typing import Any

import pytensor.tensor as pt
from pymc.model.fgraph import (
    ModelDeterministic,
    ModelFreeRV,
    ModelObservedRV,
    ModelPotential,
    ModelValuedVar,
)
from pytensor.compile.ops import ViewOp
from pytensor.graph import Apply, FunctionGraph, Op, Variable
from pytensor.graph.traversal import ancestors
from pytensor.scalar import Cast
from pytensor.tensor import TensorVariable
from pytensor.tensor.basic import Alloc
from pytensor.tensor.elemwise import DimShuffle, Elemwise
from pytensor.tensor.random.basic import (
    BernoulliRV,
    BetaRV,
    BinomialRV,
    CategoricalRV,
    MultinomialRV,
)
from pytensor.tensor.shape import SpecifyShape
from pytensor.tensor.subtensor import AdvancedSubtensor, Subtensor, unflatten_index_variables

from pymc_dirmult.rewrite.ancestry import value_ancestors
from pymc_dirmult.rewrite.dependence import Refusal
from pymc_dirmult.rewrite.network import is_label

# These transforms map the whole simplex, or the whole unit interval. Others may cut part off.
_ONTO = ("simplex", "logweights", "logodds")
_SAME_VALUES = ModelDeterministic | ViewOp | SpecifyShape


class Parent:
    """A free Dirichlet or Beta variable, as `fgraph_from_model` wraps it."""

    def __init__(self, fgraph: FunctionGraph, var: TensorVariable) -> None:
        self.fgraph, self.var = fgraph, var
        self.name = var.owner.op.name
        self.binary = isinstance(self.rv.owner.op, BetaRV)
        self.core_ndim = 0 if self.binary else 1
        self.batch_ndim = var.ndim - self.core_ndim
        self._numbers = pt.arange(pt.prod(self.copies, dtype="int64")).reshape(self.copies)

    @property
    def rv(self) -> TensorVariable:
        """The random variable inside the wrapper."""
        return self.var.owner.inputs[0]

    @property
    def copies(self) -> list[Any]:
        """The shape of its copies, as integers where they are known."""
        static = self.var.type.shape[: self.batch_ndim]
        return [self.var.shape[axis] if n is None else n for axis, n in enumerate(static)]

    def feeds(self, variables: Sequence[Variable]) -> bool:
        """Tell whether its value reaches any of the variables other than through a child."""
        return self.var in value_ancestors(variables, blockers=wrapped(self.fgraph, ModelValuedVar))

    def children(self) -> list[Apply]:
        """Return the wrappers of all that it enters, in topological order, or raise `Refusal`.

        Latent children precede observed ones where possible, so that the log probability of an
        observed child is its likelihood given the latent ones.
        """
        transform = self.var.owner.op.transform
        if transform is not None and transform.name not in _ONTO:
            raise Refusal(f"its transform {transform.name!r} may restrict its values")
        factors = [var.owner for var in wrapped(self.fgraph, ModelValuedVar | ModelPotential)]
        children = [node for node in factors if self.feeds(node.inputs[:1])]
        if not children:
            raise Refusal("it has no children")
        for child in children:
            self.rows_read_by(child)
        observed = set(wrapped(self.fgraph, ModelObservedRV))
        return sorted(children, key=lambda node: not observed.isdisjoint(ancestors(node.outputs)))

    def rows_read_by(self, child: Apply) -> TensorVariable:
        """Return the number of the copy in each row of a child's `p`, or raise `Refusal`."""
        name, node = child.op.name, child.inputs[0].owner
        if isinstance(child.op, ModelPotential):
            raise Refusal(f"the potential {name!r} depends on it")
        single, counted = (
            (BernoulliRV, BinomialRV) if self.binary else (CategoricalRV, MultinomialRV)
        )
        if not isinstance(node.op, single | counted):
            kinds = "Bernoulli or Binomial" if self.binary else "Categorical or Multinomial"
            raise Refusal(f"its child {name!r} is not {kinds}")
        *totals, p = node.op.dist_params(node)
        free = wrapped(self.fgraph, ModelFreeRV)
        if value_ancestors(totals, blockers=wrapped(self.fgraph, ModelObservedRV)) & {*free}:
            raise Refusal(f"its child {name!r} has random totals")
        if isinstance(node.op, MultinomialRV) and isinstance(child.op, ModelFreeRV):
            raise Refusal(f"its child {name!r} is a Multinomial that is not observed")
        try:
            return self.rows(p)
        except Refusal as reason:
            raise Refusal(f"on the way to its child {name!r}, {reason}") from None

    def rows(self, p: TensorVariable) -> TensorVariable:
        """Return the number of the copy in each row of `p`, which must rearrange whole copies."""
        if p is self.var:
            return self._numbers
        return _replay(p.owner.op, p.owner, self)

    def is_whole(self, p: TensorVariable) -> bool:
        """Tell whether `p` is the variable itself."""
        while p is not self.var and isinstance(p.owner.op, _SAME_VALUES):
            p = p.owner.inputs[0]
        return p is self.var


def wrapped(fgraph: FunctionGraph, kind: Any) -> list[TensorVariable]:
    """Return the model's variables whose wrapper is of some kind, parents first."""
    return [node.outputs[0] for node in fgraph.toposort() if isinstance(node.op, kind)]


@singledispatch
def _replay(op: Op, node: Apply, parent: Parent) -> TensorVariable:
    """Do to the copies' numbers what `node` does to the copies."""
    what = op.scalar_op if isinstance(op, Elemwise) else type(op).__name__
    raise Refusal(
        f"it passes through `{what}`, and only indexing and broadcasting keep it conjugate"
    )


@_replay.register(_SAME_VALUES)
def _unchanged(op: Op, node: Apply, parent: Parent) -> TensorVariable:
    return parent.rows(node.inputs[0])


@_replay.register(DimShuffle)
def _transposed(op: DimShuffle, node: Apply, parent: Parent) -> TensorVariable:
    rows, order = parent.rows(node.inputs[0]), list(op.new_order)
    if not parent.binary and (not order or order.pop() != op.input_ndim - 1):
        raise Refusal("its categories leave the last axis")
    return rows.dimshuffle(order)


@_replay.register(Alloc)
def _broadcast(op: Alloc, node: Apply, parent: Parent) -> TensorVariable:
    x, *shape = node.inputs
    if parent.feeds(shape):
        raise Refusal("it decides a shape")
    return pt.broadcast_to(parent.rows(x), shape[: len(shape) - parent.core_ndim])


@_replay.register(Subtensor | AdvancedSubtensor)
def _indexed(op: Any, node: Apply, parent: Parent) -> TensorVariable:
    x, *variables = node.inputs
    if parent.feeds(variables):
        raise Refusal("it decides an index")
    rows, indices = parent.rows(x), list(unflatten_index_variables(variables, op.idx_list))
    while indices and isinstance(indices[-1], slice) and indices[-1] == slice(None):
        indices.pop()
    if sum(i.ndim if getattr(i, "dtype", None) == "bool" else 1 for i in indices) > rows.ndim:
        raise Refusal("its categories are indexed")
    if parent.is_whole(x) and rows.ndim == len(indices) == 1 and _only_labels(indices[0]):
        # A label is never negative, so it is the number of its copy. Written without the look-up,
        # the plan can see that without trying every value.
        return indices[0]
    return rows[tuple(indices)]


def _only_labels(index: Any) -> bool:
    """Tell whether an index is a free categorical variable, at most rearranged."""
    node = index.owner if isinstance(index, TensorVariable) else None
    if node is None:
        return False
    if isinstance(node.op, ModelFreeRV):
        return is_label(node.inputs[0])
    widened = isinstance(getattr(node.op, "scalar_op", None), Cast) and index.dtype == "int64"
    moved = isinstance(node.op, _SAME_VALUES | DimShuffle | Subtensor | AdvancedSubtensor)
    return (widened or moved) and _only_labels(node.inputs[0])
