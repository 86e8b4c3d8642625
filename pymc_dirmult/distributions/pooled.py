"""Rows of counts that may share their proportions, with the Dirichlet integrated out."""

from typing import Any

import numpy as np
import pytensor.tensor as pt
from pymc.distributions.distribution import Discrete, _support_point, support_point
from pymc.logprob.abstract import _logprob
from pymc.logprob.basic import logp
from pymc.pytensorf import normalize_rng_param
from pytensor.tensor import TensorVariable
from scipy.special import gammaln

from pymc_dirmult.distributions.categorical import table_arguments
from pymc_dirmult.distributions.collapsed import CollapsedRV, Integrated
from pymc_dirmult.distributions.dirichlet_multinomial import DirichletMultinomial
from pymc_dirmult.distributions.sequence import Entries
from pymc_dirmult.distributions.sparse import sparse_table
from pymc_dirmult.distributions.variates import draw_dirichlet, draw_multinomial


class PooledMultinomialRV(CollapsedRV):
    """A row of `n` counts from the proportions of each element of `group`.

    If the Dirichlet was a Beta, the value is the second of each row's two counts.
    """

    name = "pooled_multinomial"
    _print_name = ("PooledMultinomial", "\\operatorname{PooledMultinomial}")

    @classmethod
    def rv_op(
        cls,
        a: TensorVariable,
        group: TensorVariable,
        n: TensorVariable,
        *given: TensorVariable,
        dirichlet: Integrated,
        position: int = 0,
        rng: Any = None,
    ) -> TensorVariable:
        """Build the variable. `given` holds the `Entries` of the `position` earlier children."""
        outer = [normalize_rng_param(rng), a, group, pt.as_tensor(n).astype("int64"), *given]
        inputs = [each.type() for each in outer]
        rng, a, group, n, *earlier = inputs
        rows = pt.concatenate([[0], group.ravel().astype("int64"), *earlier[:1]])
        alpha = a if a.ndim == 2 else pt.tile(a, (rows.max() + 1, 1))
        if earlier:
            alpha = alpha[earlier[0], earlier[1]].inc(earlier[2])
        rng, theta = draw_dirichlet(alpha, rng)
        rng, counts = draw_multinomial(n, theta[group], rng)
        value = counts[..., 1] if dirichlet.binary else counts
        return cls(inputs, [rng, value], dirichlet=dirichlet, position=position)(*outer)

    def counts(self, value: TensorVariable, n: TensorVariable) -> TensorVariable:
        """Return a value as rows of counts."""
        return pt.stack([n - value, value], axis=-1) if self.dirichlet.binary else value

    def own_entries(self, value: TensorVariable, *inputs: TensorVariable) -> Entries:
        """Return an entry for each non-zero count."""
        _, _, group, n, *_ = inputs
        if (table := sparse_table(value)) is not None:
            cells = table.tocoo()
            rows, columns, weights = map(pt.as_tensor, (cells.row, cells.col, cells.data))
        else:
            counts = self.counts(value, n)
            counts = counts.reshape((group.size, counts.shape[-1]))
            rows, columns = counts.nonzero()
            weights = counts[rows, columns]
        return Entries(*(x.astype("int64") for x in (group.ravel()[rows], columns, weights)))

    def log_coefficient(self, value: TensorVariable, *inputs: TensorVariable) -> TensorVariable:
        """Return the log multinomial coefficients, or minus infinity if a total is wrong."""
        n = inputs[3]
        if (table := sparse_table(value)) is not None:
            totals, below = pt.as_tensor(table.sum(axis=1)), gammaln(table.data + 1.0).sum()
        else:
            counts = self.counts(value, n)
            totals, below = counts.sum(axis=-1), pt.gammaln(pt.maximum(counts, 0) + 1.0).sum()
        return pt.switch(pt.eq(totals, n).all(), pt.gammaln(totals + 1.0).sum() - below, -np.inf)


class SeparateMultinomialRV(PooledMultinomialRV):
    """The only child of its Dirichlet, with a copy for each row, in order.

    The rows are then independent, and each has a log probability of its own, as LOO needs.
    """

    name = "separate_multinomial"
    _print_name = ("DirichletMultinomial", "\\operatorname{DirichletMultinomial}")


@_logprob.register(SeparateMultinomialRV)
def _row_logp(
    op: SeparateMultinomialRV, values: list, _: Any, a: Any, group: Any, n: Any, **kwargs: Any
) -> TensorVariable:
    counts = op.counts(values[0], n)
    a = a.reshape((*group.shape, a.shape[-1])) if a.ndim == 2 and group.ndim != 1 else a
    return logp(DirichletMultinomial.dist(n, a), counts)


@_support_point.register(PooledMultinomialRV)
def _even_counts(
    op: PooledMultinomialRV, rv: TensorVariable, _: Any, a: Any, group: Any, n: Any, *given: Any
) -> TensorVariable:
    alpha = a[group] if a.ndim == 2 else pt.broadcast_to(a, (*group.shape, a.shape[-1]))
    counts = support_point(DirichletMultinomial.dist(n, alpha))
    return rv.type.filter_variable(counts[..., 1] if op.dirichlet.binary else counts)


class PooledMultinomial(Discrete):
    """Multinomial rows whose `group` picks their proportions, which are integrated out.

    It is `DirichletCategorical` for counts, and takes the same arguments as well as `n`, the total
    of each row. `group` has one element for each row. The rows have one joint log probability.
    """

    rv_type = PooledMultinomialRV
    rv_op = PooledMultinomialRV.rv_op

    @classmethod
    def dist(
        cls, a: Any, group: Any, *, n: Any, shape: Any = None, rng: Any = None, **kwargs: Any
    ) -> TensorVariable:
        """Create the variable outside a model."""
        a, group, dirichlet = table_arguments(
            a, group, None if shape is None else shape[:-1], **kwargs
        )
        return cls.rv_op(a, group, n, dirichlet=dirichlet, rng=rng)
