"""Recognise Dirichlet weights that have a Gamma prior, and so can be sampled without gradients."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from pymc import Model
from pymc.distributions.continuous import Gamma
from pymc.logprob.transforms import LogTransform
from pytensor.compile.ops import ViewOp
from pytensor.graph.traversal import ancestors
from pytensor.scalar import Cast
from pytensor.tensor import TensorVariable
from pytensor.tensor.elemwise import DimShuffle

from pymc_dirmult.distributions.collapsed import CollapsedRV
from pymc_dirmult.distributions.sequence import Prior
from pymc_dirmult.rewrite.network import children_of
from pymc_dirmult.rewrite.values import Values


@dataclass(frozen=True)
class Weights:
    """The parameter of a Dirichlet prior, or of a Chinese restaurant process.

    Attributes
    ----------
    graph : TensorVariable
        One weight for all, or one for each, as a function of the model's random variables.
    learned : TensorVariable or None
        The variable that `graph` is, if it has a fixed Gamma prior and no other use.
    shape, rate : float or ndarray
        Those of that prior.
    """

    graph: TensorVariable
    learned: TensorVariable | None = None
    shape: np.ndarray | float = np.nan
    rate: np.ndarray | float = np.nan


def read_weights(
    model: Model, a: TensorVariable, users: Sequence[TensorVariable], most_dims: int
) -> Weights:
    """Describe the parameter `a` of some `users`. Past `most_dims`, a variable is not `learned`."""
    rv = graph = Prior.of(a).values if a.ndim else a
    while _only_reshapes(rv):
        rv = rv.owner.inputs[0]
    if rv not in model.free_RVs or rv.ndim > most_dims or not isinstance(rv.owner.op, Gamma):
        return Weights(graph)
    shape, scale = rv.owner.op.dist_params(rv.owner)
    if not only_serves(model, rv, users) or set(ancestors([shape, scale])) & {*model.basic_RVs}:
        return Weights(graph)
    values = Values()
    return Weights(graph, rv, values[shape].astype(float)[()], 1 / values[scale].astype(float))


def is_weight(model: Model, rv: TensorVariable) -> bool:
    """Tell whether a variable is the `learned` parameter of one collapsed variable."""
    children = children_of(model, [rv])
    if len(children) != 1 or not isinstance(children[0].owner.op, CollapsedRV):
        return False
    return read_weights(model, children[0].owner.inputs[1], children, most_dims=1).learned is rv


def only_serves(model: Model, rv: TensorVariable, users: Sequence[TensorVariable]) -> bool:
    """Tell whether a free variable is sampled as its log, and has no children but `users`."""
    logged = isinstance(model.rvs_to_transforms[rv], LogTransform)
    return logged and set(children_of(model, [rv])) <= set(users)


def _only_reshapes(var: TensorVariable) -> bool:
    op = var.owner and getattr(var.owner.op, "scalar_op", var.owner.op)
    return isinstance(op, DimShuffle | ViewOp) or (isinstance(op, Cast) and var.dtype == "float64")
