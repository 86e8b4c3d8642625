"""Dirichlets and Dirichlet-multinomials of different lengths, end to end in one variable."""

from typing import Any

import numpy as np
import pytensor.tensor as pt
from pymc.distributions.dist_math import logpow
from pymc.distributions.distribution import Continuous, SymbolicRandomVariable
from pymc.distributions.shape_utils import implicit_size_from_params, rv_size_is_none
from pymc.logprob.abstract import _logprob
from pymc.pytensorf import normalize_rng_param
from pytensor.graph import Apply
from pytensor.tensor import TensorVariable
from pytensor.tensor.random.utils import normalize_size_param

from pymc_dirmult.data.blocks import block_of_column
from pymc_dirmult.distributions.constants import evaluate_constants
from pymc_dirmult.distributions.dirichlet_multinomial import (
    DirichletMultinomial,
    DirichletMultinomialRV,
    row_logp,
    sparse_rows,
)
from pymc_dirmult.distributions.sparse import sparse_table
from pymc_dirmult.distributions.transforms import block_sums, spread
from pymc_dirmult.distributions.variates import draw_dirichlet, draw_multinomial


class BlockDirichletRV(SymbolicRandomVariable):
    """Draws of `BlockDirichlet`."""

    name = "block_dirichlet"
    extended_signature = "[rng],[size],(p),(s)->[rng],(p)"
    _print_name = ("BlockDirichlet", "\\operatorname{BlockDirichlet}")

    @classmethod
    def rv_op(cls, a: Any, starts: Any, *, size: Any = None, rng: Any = None) -> TensorVariable:
        """Draw each block's Dirichlet."""
        a, starts = pt.as_tensor(a), pt.as_tensor(starts)
        rng, size = normalize_rng_param(rng), normalize_size_param(size)
        if rv_size_is_none(size):
            size = implicit_size_from_params(a, starts, ndims_params=cls.ndims_params)
        next_rng, shares = draw_dirichlet(a, rng, starts, size)
        inputs = [rng, size, a, starts]
        return cls(inputs=inputs, outputs=[next_rng, shares])(*inputs)


class BlockDirichlet(Continuous):
    """Independent Dirichlets on the stretches ``starts[b]:starts[b + 1]`` of one vector."""

    rv_type = BlockDirichletRV
    rv_op = BlockDirichletRV.rv_op

    @classmethod
    def dist(cls, a: Any, starts: np.ndarray, **kwargs: Any) -> TensorVariable:
        """Create the variable outside a model. `starts` must be constant."""
        return super().dist([a, starts], **kwargs)

    def support_point(rv: TensorVariable, size: Any, a: Any, starts: Any) -> TensorVariable:
        """Return the mean."""
        block = block_of_column(*evaluate_constants([starts]))
        return a / spread(block_sums(a, block), block)

    def logp(value: TensorVariable, a: Any, starts: Any) -> TensorVariable:
        """Return the joint log density of the blocks."""
        sums = block_sums(a, block_of_column(*evaluate_constants([starts])))
        return logpow(value, a - 1).sum(-1) + (pt.gammaln(sums).sum(-1) - pt.gammaln(a).sum(-1))


class BlockDirichletMultinomialRV(DirichletMultinomialRV):
    """Draws of `BlockDirichletMultinomial`."""

    name = "block_dirichlet_multinomial"
    extended_signature = "[rng],[size],(b),(p),(s)->[rng],(p)"
    _print_name = ("BlockDirichletMultinomial", "\\operatorname{BlockDirichletMultinomial}")

    @classmethod
    def rv_op(  # type: ignore[override]
        cls, n: Any, a: Any, starts: Any, *, size: Any = None, rng: Any = None
    ) -> TensorVariable:
        """Draw each block's counts."""
        n, a, starts = map(pt.as_tensor, (n, a, starts))
        rng, size = normalize_rng_param(rng), normalize_size_param(size)
        if rv_size_is_none(size):
            size = implicit_size_from_params(n, a, starts, ndims_params=cls.ndims_params)
        next_rng, theta = draw_dirichlet(a, rng, starts, size)
        next_rng, counts = draw_multinomial(n, theta, next_rng, starts)
        inputs = [rng, size, n, a, starts]
        return cls(inputs=inputs, outputs=[next_rng, counts])(*inputs)

    def block_starts(self, node: Apply) -> np.ndarray:
        """Return the bounds of the blocks of columns."""
        return evaluate_constants(node.inputs[-1:])[0]


class BlockDirichletMultinomial(DirichletMultinomial):
    """Independent Dirichlet-multinomials on blocks of columns, with a total for each block.

    It is the likelihood of `hierarchical`, and has a density only for an observed `Counts`.
    """

    rv_type = BlockDirichletMultinomialRV
    rv_op = BlockDirichletMultinomialRV.rv_op  # type: ignore[assignment]

    @classmethod
    def dist(cls, n: Any, a: Any, starts: Any, **kwargs: Any) -> Any:  # type: ignore[override]
        """Create the variable outside a model. `starts` must be constant."""
        return super(DirichletMultinomial, cls).dist([n, a, starts], **kwargs)


@_logprob.register(BlockDirichletMultinomialRV)
def _logp(
    op: Any, values: list, rng: Any, size: Any, n: Any, a: Any, starts: Any, **_: Any
) -> TensorVariable:
    table = sparse_table(values[0])
    if table is None:
        raise NotImplementedError("Counts in blocks have a density only as observed Counts.")
    by_block = row_logp(*sparse_rows(table, a, *evaluate_constants([starts])), n)
    return by_block.reshape((table.shape[0], -1)).sum(axis=1)
