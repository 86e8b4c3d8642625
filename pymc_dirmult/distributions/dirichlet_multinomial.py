"""The Dirichlet-multinomial distribution for PyMC models."""

from typing import Any

import numpy as np
import pytensor.tensor as pt
from pymc.distributions.dist_math import check_parameters
from pymc.distributions.distribution import Discrete, SymbolicRandomVariable
from pymc.distributions.shape_utils import implicit_size_from_params, rv_size_is_none
from pymc.logprob.abstract import ValuedRV, _logprob
from pymc.pytensorf import convert_observed_data, normalize_rng_param
from pytensor.compile import SharedVariable
from pytensor.graph import Apply, Constant, Variable
from pytensor.tensor import TensorVariable
from pytensor.tensor.random.utils import normalize_size_param
from pytensor.tensor.subtensor import AdvancedSubtensor
from scipy import sparse

from pymc_dirmult.data.annotated import is_annotated
from pymc_dirmult.data.cells import as_whole_numbers
from pymc_dirmult.data.counts import Counts, require_in_memory
from pymc_dirmult.data.rows import Rows
from pymc_dirmult.distributions.constants import evaluate_constants, is_constant, shape_of
from pymc_dirmult.distributions.ops import RowLogpmf, TableLogp
from pymc_dirmult.distributions.sparse import as_observed, observed_counts
from pymc_dirmult.distributions.variates import draw_dirichlet, draw_multinomial


class DirichletMultinomialRV(SymbolicRandomVariable):
    """Draws of `DirichletMultinomial`."""

    name = "dirichlet_multinomial"
    extended_signature = "[rng],[size],(),(p)->[rng],(p)"
    _print_name = ("DirichletMultinomial", "\\operatorname{DirichletMultinomial}")

    @classmethod
    def rv_op(cls, n: Any, a: Any, *, size: Any = None, rng: Any = None) -> TensorVariable:
        """Compound a multinomial with a Dirichlet."""
        n, a = pt.as_tensor(n).astype("int64"), pt.as_tensor(a)
        rng, size = normalize_rng_param(rng), normalize_size_param(size)
        if rv_size_is_none(size):
            size = implicit_size_from_params(n, a, ndims_params=cls.ndims_params)
        next_rng, theta = draw_dirichlet(a, rng, size=size)
        next_rng, counts = draw_multinomial(n, theta, next_rng)
        return cls(inputs=[rng, size, n, a], outputs=[next_rng, counts])(rng, size, n, a)

    def block_starts(self, node: Apply) -> np.ndarray | None:
        """Return the bounds of the blocks of columns that have a Dirichlet each, if several."""
        return None


class DirichletMultinomial(Discrete):
    r"""Counts from a multinomial whose Dirichlet probabilities are integrated out.

    It takes the place of `pymc.DirichletMultinomial`. Its log-pmf and gradient keep nine digits
    at any concentration, their cost follows the non-zero counts, and its draws are valid at any
    `a`.

    .. math::

        p(x \mid n, a) = \frac{n!\,\Gamma(A)}{\Gamma(A + n)}
            \prod_k \frac{\Gamma(a_k + x_k)}{x_k!\,\Gamma(a_k)}, \qquad A = \sum_k a_k

    Parameters
    ----------
    n : tensor_like of int
        The total of each row.
    a : tensor_like of float
        The Dirichlet's parameters, with categories along the last axis. A zero rules its category
        out. Rows that share their `a`, because it is a vector or is written ``levels[index]``
        with a constant index, are evaluated together on their distinct counts.

    Notes
    -----
    ``observed`` may also be a SciPy sparse matrix, an AnnData, a BIOM table or a `Counts`. A
    `Counts` on Dask needs a vector `a`, and has one log probability for all rows.

    Examples
    --------
    >>> with pm.Model():
    ...     a = pm.LogNormal("a", shape=3)
    ...     x = pdm.DirichletMultinomial("x", n=10, a=a, observed=[[3, 5, 2], [9, 0, 1]])
    """

    rv_type = DirichletMultinomialRV
    rv_op = DirichletMultinomialRV.rv_op

    def __new__(
        cls, name: str, n: Any, a: Any, *args: Any, observed: Any = None, **kwargs: Any
    ) -> Any:
        """Check the observations, which PyMC would truncate, and add the variable."""
        if isinstance(observed, Counts) or sparse.issparse(observed) or is_annotated(observed):
            observed = as_observed(Counts(observed))
        elif observed is not None:
            observed = _as_counts(observed, name)
        if observed is not None:
            _check_shapes(pt.as_tensor(a), observed, name)
        return super().__new__(cls, name, n, a, *args, observed=observed, **kwargs)

    @classmethod
    def dist(cls, n: Any, a: Any, **kwargs: Any) -> TensorVariable:
        """Create the variable outside a model."""
        return super().dist([n, a], **kwargs)

    def support_point(rv: TensorVariable, size: Any, n: Any, a: Any) -> TensorVariable:
        """Round the running sum of the mean, which keeps the total and never goes negative."""
        running = pt.cumsum(a, axis=-1)
        running = pt.round(n[..., None] * (running / running[..., -1, None])).astype("int64")
        counts = pt.concatenate([running[..., :1], pt.diff(running, axis=-1)], axis=-1)
        return counts if rv_size_is_none(size) else pt.broadcast_to(counts, (*size, a.shape[-1]))


def _as_counts(observed: Any, name: str) -> Any:
    """Return observations as PyMC reads them, provided that each is a count or is missing."""
    observed = convert_observed_data(observed)
    if isinstance(observed, Variable) and not isinstance(observed, SharedVariable | Constant):
        return observed
    data = observed if isinstance(observed, np.ndarray) else evaluate_constants([observed])[0]

    def place(i: int) -> str:
        return f"Position {list(map(int, np.unravel_index(i, data.shape)))} of {name!r}"

    whole = as_whole_numbers(np.ma.filled(data, 0).ravel(), place).reshape(data.shape)
    return whole if type(observed) is np.ndarray else observed


def _check_shapes(a: TensorVariable, observed: Any, name: str) -> None:
    """Refuse a transposed `a`, which the kernels cannot notice because they read it flat."""
    prior = shape_of(a)
    counts = shape_of(observed) if isinstance(observed, Variable) else observed.shape
    if prior[-1:] != counts[-1:]:
        raise ValueError(
            f"The counts of {name!r} have shape {counts}, but `a` has shape {prior}. Put the "
            "categories on the last axis of both."
        )


@_logprob.register(DirichletMultinomialRV)
def _logp(op: Any, values: list, rng: Any, size: Any, n: Any, a: Any, **_: Any) -> TensorVariable:
    (value,) = values
    if n.owner and isinstance(n.owner.op, ValuedRV):
        # The totals are another variable of the model, whose value may well be constant.
        _, n = n.owner.inputs
    if (counts := observed_counts(value)) is not None and counts.lazy is not None:
        return _summed_logp(counts, n, a)
    if value.ndim - 1 < pt.get_vector_length(size):
        value = pt.broadcast_to(value, (*size, value.shape[-1]))
    alpha, rows, shape = as_rows(value, n, a)
    logp = row_logp(alpha, rows, n)
    return logp if len(shape) == 1 else logp.reshape(shape)


def _summed_logp(counts: Counts, n: TensorVariable, a: TensorVariable) -> TensorVariable:
    """Return the log probability of all rows of counts on Dask, from their histograms."""
    if not all(a.type.broadcastable[:-1]):
        require_in_memory(counts, "An `a` that differs between the rows")
    if not _has_totals(counts, n):
        raise ValueError("With counts on Dask, n must be their totals. Pass n=counts.totals.")
    alpha = check_parameters(a.ravel(), a >= 0, msg="a >= 0")
    return TableLogp()(alpha, *counts.reduction.histogram)[0]


def _has_totals(counts: Counts, n: TensorVariable) -> bool:
    known = n.ndim <= 1 and is_constant(n)
    return known and bool(np.all(counts.totals == evaluate_constants([n])[0]))


def row_logp(alpha: TensorVariable, rows: Rows, n: TensorVariable) -> TensorVariable:
    """Return the log-pmf of each of the symbolic `rows`, checking the parameters."""
    return RowLogpmf()(check_parameters(alpha, alpha >= 0, n >= 0, msg="a >= 0, n >= 0"), *rows)


def as_rows(
    value: TensorVariable, n: TensorVariable, a: TensorVariable
) -> tuple[TensorVariable, Rows, tuple]:
    """Return flat alpha, the `Rows` of `value` with symbolic fields, and their batch shape.

    Wherever it can, the layout takes its sizes from `value`, so that it is constant if `value` is.
    """
    counts = observed_counts(value)
    if counts is not None and a.ndim <= 2 and _has_totals(counts, n):
        alpha, rows = _rows_of_components(counts.matrix, a) or sparse_rows(counts.matrix, a)
        return alpha, rows, counts.shape[:1]

    levels, index = shared_levels(a)
    # A row with the wrong total gets negative counts, which are impossible.
    value = pt.switch(pt.eq(value.sum(axis=-1), n)[..., None], value, -1)
    value, a = pt.atleast_Nd(value, n=a.ndim), pt.atleast_Nd(a, n=value.ndim)
    axes, width = range(a.ndim - 1), value.shape[-1]
    shape = tuple((a if value.type.broadcastable[i] else value).shape[i] for i in axes)
    if index is None:
        a_shape = [1 if a.type.broadcastable[i] else shape[i] for i in axes]
        n_priors = pt.prod(a_shape, dtype="int64")
        index = pt.arange(n_priors).reshape(a_shape)
    else:
        n_priors = int(index.max()) + 1
    priors = pt.broadcast_to(index, shape).ravel()
    rows = Rows(
        prior_starts=width * pt.arange(n_priors + 1),
        priors=priors,
        indptr=width * pt.arange(priors.size + 1),
        indices=pt.arange(width),
        counts=pt.broadcast_to(value, (*shape, width)).ravel(),
    )
    return levels.ravel(), rows, shape


def _rows_of_components(
    table: sparse.csr_array, a: TensorVariable
) -> tuple[TensorVariable, Rows] | None:
    """Read a mixture's ``alpha[z]`` without building it, for it is as large as the dense table."""
    op = a.owner and a.owner.op
    if not (isinstance(op, AdvancedSubtensor) and op.idx_list == (0,)):
        return None
    alpha, z = a.owner.inputs
    k = alpha.type.shape[0]
    if alpha.ndim != 2 or k is None or z.type.shape != table.shape[:1] or is_constant(z):
        return None
    rows = Rows.from_table(table, n_priors=k)
    return alpha.ravel(), rows._replace(priors=pt.arange(k, dtype="int64")[z])


def sparse_rows(
    table: sparse.csr_array, a: TensorVariable, block_starts: np.ndarray | None = None
) -> tuple[TensorVariable, Rows]:
    """Return flat alpha and the `Rows` of a constant table, for a vector or matrix `a`."""
    levels, index = shared_levels(a)
    if index is None and a.ndim == 2 and not a.type.broadcastable[0]:
        index = np.arange(table.shape[0])
    n_priors = 1 if index is None else int(index.max()) + 1
    return levels.ravel(), Rows.from_table(table, index, n_priors, block_starts)


def shared_levels(a: TensorVariable) -> tuple[TensorVariable, np.ndarray | None]:
    """Split a matrix written ``levels[index]``, with a constant index. Else give ``(a, None)``."""
    op = a.owner and a.owner.op
    if a.ndim == 2 and isinstance(op, AdvancedSubtensor) and op.idx_list == (0,):
        levels, index = a.owner.inputs
        fixed = levels.ndim == 2 and isinstance(index, Constant) and index.dtype != "bool"
        if fixed and index.data.size > 1 and index.data.min() >= 0:
            used = int(index.data.max()) + 1
            return levels if levels.type.shape[0] == used else levels[:used], index.data
    return a, None
