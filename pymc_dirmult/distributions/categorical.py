"""Categorical labels whose Dirichlet is integrated out."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
import pytensor.tensor as pt
from pymc.distributions.distribution import Discrete, _support_point
from pymc.distributions.shape_utils import convert_shape
from pymc.model import modelcontext
from pymc.pytensorf import normalize_rng_param
from pytensor.graph import Constant, Variable
from pytensor.tensor import TensorVariable

from pymc_dirmult.distributions.collapsed import CollapsedRV, Integrated
from pymc_dirmult.distributions.constants import shape_of
from pymc_dirmult.distributions.sequence import MAX_ROWS, Entries, Urn


class DirichletCategoricalRV(CollapsedRV):
    """Labels drawn from one Pólya urn for each value of `group`, which has their shape."""

    name = "dirichlet_categorical"
    _print_name = ("DirichletCategorical", "\\operatorname{DirichletCategorical}")

    @classmethod
    def rv_op(
        cls,
        a: TensorVariable,
        group: TensorVariable,
        *given: TensorVariable,
        dtype: str,
        dirichlet: Integrated,
        position: int = 0,
        rng: Any = None,
    ) -> TensorVariable:
        """Build the variable. `given` holds the `Entries` of the `position` earlier children."""
        outer = [normalize_rng_param(rng), a, group, *given]
        inputs = [each.type() for each in outer]
        rng, a, group, *earlier = inputs
        rows, known = group.ravel().astype("int64"), pt.zeros(0, dtype="int64")
        if earlier:
            known_rows, known = (pt.repeat(each, earlier[2]) for each in earlier[:2])
            rows = pt.concatenate([known_rows, rows])
        next_rng, uniforms = pt.random.uniform(size=(group.size,), rng=rng, return_next_rng=True)
        labels = Urn()(pt.atleast_2d(a).cumsum(axis=1), rows, known, uniforms)
        labels = labels.astype(dtype).reshape(group.shape, ndim=group.ndim)
        labels = pt.specify_shape(labels, group.type.shape) if group.ndim else labels
        return cls(inputs, [next_rng, labels], dirichlet=dirichlet, position=position)(*outer)

    def own_entries(self, value: TensorVariable, *inputs: TensorVariable) -> Entries:
        """Return one entry of weight one for each label."""
        group = inputs[2]
        if value.ndim != group.ndim:
            raise ValueError(
                f"These labels have {group.ndim} dimension(s) and one joint probability, but the "
                f"value has {value.ndim}. Give the distribution the value's `shape`."
            )
        if value.dtype.startswith("float"):
            value = pt.switch(pt.eq(value, pt.floor(value)), value, -1)
        rows = group.ravel().astype("int64")
        columns = pt.specify_shape(value.ravel(), (rows.size,)).astype("int64")
        return Entries(rows, columns, pt.ones(rows.size, dtype="int64"))


@_support_point.register(DirichletCategoricalRV)
def _scattered_labels(
    op: DirichletCategoricalRV, rv: TensorVariable, _: Any, a: Any, group: Any, *given: Any
) -> TensorVariable:
    """Draw each label uniformly from the values that its prior allows.

    PyMC does not jitter discrete variables, but does seed this draw for each chain. A draw from
    the prior itself would put most labels in one component whenever `a` is small.
    """
    _, uniforms = pt.random.uniform(
        size=(group.size,), rng=pt.random.shared_rng(seed=None), return_next_rng=True
    )
    # A group without a prior is left for the sampler to report.
    row = (group.ravel().astype("int64").clip(0, a.shape[0] - 1),) if a.ndim == 2 else ()
    allowed_first = pt.argsort(a <= 0, kind="stable").astype(rv.dtype)
    labels = allowed_first[*row, (uniforms * (a > 0).sum(axis=-1)[row]).astype("int64")]
    return rv.type.filter_variable(labels.reshape(group.shape, ndim=group.ndim))


class DirichletCategorical(Discrete):
    r"""Categorical labels, jointly, with their Dirichlet integrated out.

    This is the distribution of ``z`` when ``theta[g] ~ Dirichlet(a)`` and
    ``z[i] ~ Categorical(theta[group[i]])``. With :math:`n_{gk}` labels of value :math:`k` in
    group :math:`g`, and :math:`A = \sum_k a_k`,

    .. math::

        p(z \mid a) = \prod_g \frac{\Gamma(A)}{\Gamma(A + n_g)}
                      \prod_k \frac{\Gamma(a_k + n_{gk})}{\Gamma(a_k)}

    The labels are not independent, so they have one log probability between them. Unobserved ones
    are sampled by `CollapsedGibbs`, and `recover` gives back ``theta``.

    Parameters
    ----------
    a : tensor_like of float
        The prior: a vector with one entry for each category, a matrix with such a row for each
        group, or a scalar together with `k`. A zero rules its category out.
    group : tensor_like of int, optional
        Which copy of the Dirichlet each label comes from, counting from 0 and in any order. It may
        be fixed, another variable's labels, or those indexed by block, as in ``z[doc]``. It gives
        the labels their shape, unless `shape`, `dims` or `observed` does.
    k : int, optional
        The number of categories, for a scalar `a`.
    n_groups : int or tuple of int, optional
        The number of copies, if the last of them may have no labels. With a tuple they are
        recovered in that shape, and `group` numbers them in C order.
    dirichlet : str, optional
        The name under which the Dirichlet is recovered. By default it is ``"theta"``, or
        ``"phi"`` if `group` is latent.
    dirichlet_dims : sequence of str, optional
        Its dimensions: those of the copies, and then that of the categories.
    dtype : str, default "int64"
        The dtype of the variable and of its draws. ``"int8"`` holds up to 128 values in an eighth
        of the memory. Arithmetic stays in that dtype, so write ``z.astype("int64") * 1000``; the
        sampler raises `OverflowError` for an expression that could overflow.

    Examples
    --------
    Latent Dirichlet allocation, for tokens with the indices ``doc`` and ``word``::

        with pm.Model():
            alpha = pm.Gamma("alpha", 1, 1, shape=n_topics)
            z = pdm.DirichletCategorical("z", a=alpha, group=doc)
            pdm.DirichletCategorical("w", a=0.01, k=n_words, group=z, observed=word)
            idata = pdm.sample()
    """

    rv_type = DirichletCategoricalRV
    rv_op = DirichletCategoricalRV.rv_op

    def __new__(
        cls, name: str, a: Any, group: Any = None, *, observed: Any = None, **kwargs: Any
    ) -> TensorVariable:
        """Check the observations, which PyMC would truncate and wrap, and add the variable."""
        model = modelcontext(None)
        _, n_values = _as_prior(a, kwargs.get("k"))
        if isinstance(observed, Variable):
            _as_indices(observed.eval(mode="FAST_COMPILE"), f"The data of {name!r}", n_values)
        elif observed is not None:
            observed = _as_indices(observed, f"The data of {name!r}", n_values)
        if not isinstance(kwargs.get("initval"), Variable | str | None):
            start = _as_indices(kwargs["initval"], f"The `initval` of {name!r}", n_values)
            kwargs["initval"] = start.astype(label_dtype(n_values, kwargs.get("dtype") or "int64"))
        if (dirichlet := kwargs.get("dirichlet")) is not None:
            kwargs["dirichlet"] = dirichlet = model.name_for(dirichlet)
            ops = [rv.owner.op for rv in model.basic_RVs]
            taken = {op.dirichlet.name for op in ops if isinstance(op, CollapsedRV)}
            if dirichlet in taken or dirichlet in model.named_vars:
                raise ValueError(
                    f"The name {dirichlet!r} is taken, so the Dirichlet of {name!r} needs another. "
                    "To give one Dirichlet several children, write it with pm.Dirichlet and "
                    "pm.Categorical, and call pdm.collapse."
                )
        return super().__new__(cls, name, a, group, observed=observed, **kwargs)

    @classmethod
    def dist(
        cls,
        a: Any,
        group: Any = None,
        *,
        dtype: str | None = None,
        shape: Any = None,
        size: Any = None,
        rng: Any = None,
        **kwargs: Any,
    ) -> TensorVariable:
        """Create the variable outside a model. `size` and `shape` both give the labels' shape."""
        a, group, dirichlet = table_arguments(a, group, size if shape is None else shape, **kwargs)
        return cls.rv_op(
            a, group, dtype=label_dtype(_length(a), dtype or "int64"), dirichlet=dirichlet, rng=rng
        )


def table_arguments(
    a: Any,
    group: Any,
    shape: Any,
    *,
    k: int | None = None,
    n_groups: int | Sequence[int] | None = None,
    dirichlet: str | None = None,
    dirichlet_dims: Sequence[str] | None = None,
) -> tuple[TensorVariable, TensorVariable, Integrated]:
    """Check what `DirichletCategorical` takes. Return the prior, the rows and the Dirichlet."""
    (a, _), copies = _as_prior(a, k), convert_shape(n_groups)
    if group is None and a.ndim == 2:
        raise ValueError("`a` has a row for each group, so `group` must say which to use.")
    if group is None and copies is None:
        copies = ()
    dims = (dirichlet_dims,) if isinstance(dirichlet_dims, str) else dirichlet_dims
    n_dims = 2 if copies is None else len(copies) + 1
    if dims is not None and len(dims) != n_dims:
        raise ValueError(
            f"`dirichlet_dims` needs {n_dims} name(s), the last for the categories; got {dims}."
        )
    n_rows = MAX_ROWS if copies is None else math.prod(copies)
    if a.ndim == 2:
        n_rows = min(n_rows, _length(a, axis=0))
    integrated = Integrated(dirichlet, None if dims is None else tuple(dims), copies)
    return a, _as_group(group, n_rows, convert_shape(shape)), integrated


def label_dtype(n_values: int, dtype: str | None = None) -> str:
    """Return the smallest signed type for labels with `n_values` values, or check `dtype`."""
    chosen = np.dtype(dtype or np.min_scalar_type(-n_values))
    if chosen.kind not in "iu" or np.iinfo(chosen).max < n_values - 1:
        raise ValueError(f"{chosen} cannot hold labels up to {n_values - 1}. Use a wider `dtype`.")
    return chosen.name


def _length(a: TensorVariable, axis: int = -1) -> int:
    """Return the present length of an axis."""
    return a.type.shape[axis] or shape_of(a)[axis]


def _as_prior(a: Any, k: int | None) -> tuple[TensorVariable, int]:
    """Return the prior as a vector or a matrix, and the number of categories."""
    a = pt.as_tensor(a if isinstance(a, Variable | list | tuple) else np.asarray(a, np.float64))
    if a.ndim > 2:
        raise ValueError(
            f"`a` has {a.ndim} dimensions. Reshape it to (groups, categories), and number the "
            "groups in the same order."
        )
    if isinstance(a, Constant):
        valid = np.isfinite(a.data) & (a.data >= 0)
        if not (valid.all() and np.atleast_1d(a.data).any(axis=-1).all()):
            raise ValueError(f"`a` must be finite, not negative and not all zero; got {a.data}.")
    if a.ndim == 0:
        if k is None:
            raise ValueError("`a` is a scalar, so give the number of categories as `k`.")
        a = pt.full((k,), a)
    n_values = _length(a)
    if k not in (None, n_values):
        raise ValueError(f"`k` is {k}, but `a` has {n_values} categories. Leave `k` out.")
    if n_values < 1:
        raise ValueError("There must be at least one category.")
    return a.astype("float64"), n_values


def _as_group(group: Any, n_rows: int, shape: tuple | None) -> TensorVariable:
    """Return the row of each label."""
    if group is None:
        group = 0
    if not isinstance(group, Variable):
        group = _as_indices(group, "`group`", n_rows)
        if np.ma.is_masked(group):
            raise ValueError("`group` has missing values. Drop those labels, or make it latent.")
    group = pt.as_tensor(group)
    if group.dtype.startswith("float"):
        raise TypeError(f"`group` must hold integers, not {group.dtype}. Use `.astype('int64')`.")
    if shape is None:
        return group
    lengths = [n if isinstance(n, int | np.integer) else None for n in shape]
    pairs = zip(reversed(group.type.shape), reversed(lengths), strict=False)
    if group.ndim > len(shape) or any(g not in (None, 1, n) and n is not None for g, n in pairs):
        raise ValueError(
            f"`group` has shape {group.type.shape}, but the labels have shape {tuple(lengths)}. "
            "Give one group for each label; `z[doc]` spreads a label over its block."
        )
    return pt.broadcast_to(group, shape)


def _as_indices(values: Any, what: str, limit: int) -> np.ndarray:
    """Return whole numbers in ``range(limit)`` as int32, masked where they are missing."""
    data = np.ma.getdata(values) if np.ma.isMaskedArray(values) else np.asarray(values)
    missing = pd.isna(data) | (np.ma.getmaskarray(values) if np.ma.isMaskedArray(values) else False)
    remedy = "`pandas.factorize` turns any labels into such codes."
    try:
        if data.dtype.kind not in "biufO":
            raise TypeError(data.dtype)
        numbers = np.where(missing, 0, data).astype(np.float64)
    except (TypeError, ValueError) as error:
        raise TypeError(f"{what} must hold integer codes counting from 0. {remedy}") from error
    wrong = (numbers < 0) | (numbers >= limit) | (numbers != np.floor(numbers))
    if wrong.any():
        place = tuple(map(int, np.argwhere(wrong)[0]))
        raise ValueError(
            f"{what} must hold whole numbers from 0 to {limit - 1}, but position "
            f"{list(place)} holds {data[place]}. {remedy}"
        )
    indices = numbers.astype(np.int32)
    return np.ma.masked_array(indices, missing) if np.any(missing) else indices
