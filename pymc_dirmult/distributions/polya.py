"""The Dirichlet-multinomial distribution as plain numbers."""

import math
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any, Literal, Self

import numpy as np
import pandas as pd
from scipy import sparse, special

from pymc_dirmult.data.aligned import (
    align_counts,
    align_values,
    category_codes,
    is_count_array,
    labelled_values,
)
from pymc_dirmult.data.cells import as_whole_numbers
from pymc_dirmult.data.labels import as_labels, show
from pymc_dirmult.data.limits import check_memory
from pymc_dirmult.data.rows import Rows
from pymc_dirmult.distributions.beta_binomial import beta_binomial
from pymc_dirmult.kernels.draws import dirichlet
from pymc_dirmult.kernels.generating import log_generating
from pymc_dirmult.kernels.polya import conditioned_counts, urn_counts
from pymc_dirmult.kernels.sums import row_sums

MOST_STEPS = 1e10  # For the calls whose work grows with n.


class Polya:
    """The Dirichlet-multinomial (Pólya) distribution, used like a frozen SciPy distribution.

    Parameters
    ----------
    alpha : array_like, shape (..., categories)
        Non-negative, with a positive sum. A category whose alpha is zero never occurs. If alpha
        has labels (a Series, DataFrame or DataArray), labelled arguments are matched to them.
    n : int or array_like
        The number of observations. It broadcasts against the leading axes of alpha.

    Attributes
    ----------
    alpha, n : ndarray
        The parameters, broadcast to the same leading axes.
    categories : pandas.Index or None
        The labels of the last axis.
    """

    def __init__(self, alpha: Any, n: Any) -> None:
        alpha, categories = labelled_values(alpha)
        _checked_sums(alpha, "alpha")
        self._set(alpha.copy(), n, categories)

    def _set(self, alpha: np.ndarray, n: Any, categories: pd.Index | None) -> None:
        n = np.asarray(n)
        if n.dtype.kind not in "iuf":
            raise TypeError(f"n must be a whole number, or an array of them, not {n.dtype}.")
        n = as_whole_numbers(n.flatten(), lambda _: "n").reshape(n.shape)
        shape = _common_shape(alpha.shape[:-1], n.shape, "n")
        # What depends on alpha alone is worked out before broadcasting.
        self._alpha, self.categories = alpha, categories
        self.alpha = np.broadcast_to(alpha, (*shape, alpha.shape[-1]))
        self.n = np.broadcast_to(n, shape)

    @classmethod
    def from_icc(cls, pi: Any, icc: Any, n: Any) -> Self:
        """Build the distribution from its mean shares and ``icc = 1 / (1 + sum(alpha))``."""
        pi, categories = labelled_values(pi)
        sums, icc = _checked_sums(pi, "pi")[..., None], _checked_correlation(icc, "icc")[..., None]
        if np.any(abs(sums - 1) > 1e-6):
            worst = sums.flat[abs(sums - 1).argmax()]
            raise ValueError(f"pi must sum to 1, but sums to {worst:g}. Divide it by its sum.")
        scale = (1 - icc) / icc / sums
        _checked_sums(scale, "alpha")  # It overflows at a subnormal ICC.
        return cls._of_valid(pi * scale, n, categories)

    @classmethod
    def from_rho(cls, pi: Any, rho: Any, n: Any) -> Self:
        """Build the distribution from its mean shares and ``rho = sqrt(icc)``."""
        return cls.from_icc(pi, _checked_correlation(rho, "rho") ** 2, n)

    @classmethod
    def _of_valid(cls, alpha: np.ndarray, n: Any, categories: pd.Index | None) -> Self:
        """Build the distribution from a valid alpha, without copying it."""
        polya = cls.__new__(cls)
        polya._set(alpha, n, categories)
        return polya

    def __repr__(self) -> str:
        return f"Polya(alpha={np.array2string(self._alpha, separator=', ')}, n={self.n})"

    @property
    def concentration(self) -> np.ndarray:
        """The sum of alpha."""
        return self._sums + np.zeros(self.n.shape)

    @property
    def pi(self) -> np.ndarray:
        """The mean share of each category."""
        return self.alpha / self.concentration[..., None]

    @cached_property
    def _sums(self) -> np.ndarray:
        return np.einsum("...k->...", self._alpha)  # Unlike sum, it is quick on a short axis.

    @property
    def _pi(self) -> np.ndarray:
        return self._alpha / self._sums[..., None]

    @property
    def icc(self) -> np.ndarray:
        """The correlation between two observations from one group."""
        return 1 / (1 + self.concentration)

    @property
    def rho(self) -> np.ndarray:
        """The square root of the ICC."""
        return np.sqrt(self.icc)

    @property
    def design_effect(self) -> np.ndarray:
        """The ratio of the covariance to the multinomial's, ``1 + icc * (n - 1)``."""
        return (self.concentration + self.n) * self.icc

    @property
    def effective_n(self) -> np.ndarray:
        """The number of independent observations that would be as informative about pi."""
        return self.n / self.design_effect

    def logpmf(self, x: Any) -> np.ndarray:
        """Return the log probability of counts, which is ``-inf`` unless they sum to `n`.

        `x` has categories on its last axis. It may be a sparse matrix, which stays sparse.
        """
        return self._logpmf(*self._counts(x))[()]

    def pmf(self, x: Any) -> np.ndarray:
        """Return the probability of counts."""
        return np.exp(self.logpmf(x))

    def sequence_logpmf(self, sequence: Any) -> np.ndarray:
        """Return the log probability of `n` observations in a given order.

        The last axis of `sequence` lists categories: labels if alpha has them, or else positions.
        """
        width = self.alpha.shape[-1]
        codes = np.atleast_1d(category_codes(sequence, self.categories, width))
        shape, length = codes.shape[:-1], codes.shape[-1]
        rows = np.arange(math.prod(shape)).repeat(length)
        cells = np.ones(codes.size, np.int64), (rows, codes.ravel())
        matrix = sparse.csr_array(cells, shape=(math.prod(shape), width))
        log_factorials = special.gammaln(1 + np.arange(matrix.data.max(initial=0) + 1))
        repeats = row_sums(log_factorials[matrix.data], matrix.indptr)
        log_orders = special.gammaln(length + 1) - repeats
        return (self._logpmf(matrix, shape) - log_orders.reshape(shape))[()]

    def _counts(self, x: Any) -> tuple[sparse.csr_array, tuple[int, ...]]:
        return align_counts(x, self.categories, self.alpha.shape[-1])

    def _logpmf(self, matrix: sparse.csr_array, rows: tuple[int, ...]) -> np.ndarray:
        _common_shape(self.n.shape, rows, "x")
        shape = np.broadcast_shapes(self._alpha.shape[:-1], rows)
        totals = row_sums(matrix.data, matrix.indptr).reshape(rows)
        if math.prod(shape) != matrix.shape[0]:
            matrix = matrix[_positions(rows, shape)]
        own = self._alpha.shape[:-1]
        logpmf = Rows.from_table(matrix, _positions(own, shape), math.prod(own)).logpmf(self._alpha)
        return np.where(totals == self.n, logpmf.reshape(shape), -np.inf)

    def mean(self) -> np.ndarray:
        """Return the expected counts."""
        return self.n[..., None] * self._pi

    def var(self) -> np.ndarray:
        """Return the variance of each count."""
        return self._var(self._pi)

    def _var(self, pi: np.ndarray) -> np.ndarray:
        others, dominant = 1 - pi, pi > 0.99
        if dominant.any():  # Subtraction would lose the others beside it.
            others = np.where(dominant, np.sum(pi * ~dominant, axis=-1, keepdims=True), others)
        return (self.n * self.design_effect)[..., None] * pi * others

    def std(self) -> np.ndarray:
        """Return the standard deviation of each count."""
        return np.sqrt(self.var())

    def cov(self) -> np.ndarray:
        """Return the covariance matrix of the counts."""
        pi = self._pi
        return _outer((-self.n * self.design_effect)[..., None] * pi, pi, self._var(pi))

    def corr(self) -> np.ndarray:
        """Return the correlation matrix, which is NaN where a count cannot vary."""
        pi = self._pi
        std = np.sqrt(self._var(pi))
        with np.errstate(divide="ignore", invalid="ignore"):
            scaled = pi * (np.sqrt(self.n * self.design_effect)[..., None] / std)
            scaled[std == 0] = np.nan
            return _outer(-scaled, scaled, std / std)

    def support_size(self) -> Any:
        """Return the number of possible count vectors, as exact Python integers."""
        bars = np.einsum("...k->...", self._alpha > 0, dtype=np.int64) - 1
        return np.frompyfunc(math.comb, 2, 1)(self.n + bars, self.n)

    def expected_log_theta(self) -> np.ndarray:
        """Return the mean log share under the Dirichlet."""
        return special.digamma(self._alpha) - special.digamma(self.concentration)[..., None]

    def pgf(self, t: Any) -> np.ndarray:
        """Return the probability-generating function ``E[prod(t ** x)]``; `t` may be complex."""
        t = self._where_possible(self._point(t), 0.0)
        scale = np.abs(t).max(axis=-1)
        scale = np.where(scale > 0, scale, 1.0)
        sign, log_modulus = self._log_generating(t / scale[..., None])
        return sign * np.exp(log_modulus + self.n * np.log(scale))

    def logmgf(self, s: Any) -> np.ndarray:
        """Return the log of `mgf`, which stays finite where that overflows."""
        s = self._where_possible(self._point(s, real=True), -np.inf)
        largest = s.max(axis=-1)
        return self._log_generating(np.exp(s - largest[..., None]))[1] + self.n * largest

    def mgf(self, s: Any) -> np.ndarray:
        """Return the moment-generating function ``E[exp(s @ x)]``."""
        return np.exp(self.logmgf(s))

    def cf(self, s: Any) -> np.ndarray:
        """Return the characteristic function ``E[exp(1j * s @ x)]``."""
        return self.pgf(np.exp(1j * self._point(s, real=True)))

    def _point(self, values: Any, real: bool = False) -> np.ndarray:
        point = align_values(values, self.categories, self.alpha.shape[-1])
        _common_shape(self.n.shape, point.shape[:-1], "the argument")
        if not np.isfinite(point).all() or (real and np.iscomplexobj(point)):
            raise ValueError("The argument must be finite, and only that of pgf may be complex.")
        return point

    def _where_possible(self, point: np.ndarray, otherwise: float) -> np.ndarray:
        """Blank the categories that never occur. If there are none, one point serves all rows."""
        return point if self._alpha.all() else np.where(self._alpha > 0, point, otherwise)

    def _log_generating(self, t: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the generating function's sign, or phase, and the log of its modulus."""
        shape = np.broadcast_shapes(t.shape[:-1], self.n.shape)
        n = np.broadcast_to(self.n, shape).flatten()
        _check_steps(
            n @ (n / 2 + t.shape[-1]),
            "The generating function, whose time grows with n squared,",
            "Evaluate fewer points at a time, or average over draws from rvs.",
        )
        values, log_factors = np.empty(n.size, t.dtype), np.empty(n.size)
        alpha, t = _as_rows(self._alpha, shape), _as_rows(t, shape)
        sums, terms = np.empty((2, n.max(initial=0) + 1), t.dtype)
        log_generating(alpha, n, t, values, log_factors, sums, terms, np.empty(t.shape[1], t.dtype))
        with np.errstate(divide="ignore"):
            log_moduli = np.log(np.abs(values)) + log_factors
        return np.sign(values).reshape(shape), log_moduli.reshape(shape)

    def aggregate(self, parts: Sequence | Mapping) -> Self:
        """Return the distribution of sums of categories.

        `parts` lists the categories of each sum, or maps a new label to them. Every category
        must be in exactly one part.
        """
        width = self.alpha.shape[-1]
        listed = parts.values() if isinstance(parts, Mapping) else parts
        members = [np.asarray(part, dtype=object).ravel() for part in listed]
        codes = category_codes(np.concatenate([[], *members]), self.categories, width)
        uses = np.bincount(codes, minlength=width)
        if np.any(uses != 1):
            k = np.argmax(uses != 1)
            label = k if self.categories is None else self.categories[k]
            raise ValueError(
                f"Category {show(label)} is in {uses[k]} parts. Put it in exactly one."
            )
        part_of = np.arange(len(members)).repeat(list(map(len, members)))
        sums = sparse.csr_array((np.ones(width), (codes, part_of)), (width, len(members)))
        alpha = (self._alpha.reshape(-1, width) @ sums).reshape(*self._alpha.shape[:-1], -1)
        labels = as_labels(list(parts), "part") if isinstance(parts, Mapping) else None
        return self._of_valid(alpha, self.n, labels)

    def marginal(self, category: Any) -> Any:
        """Return one category's count as a frozen SciPy distribution: a beta-binomial."""
        k = category_codes(category, self.categories, self.alpha.shape[-1])
        if k.ndim:
            raise ValueError("marginal takes one category. For a sum of several, aggregate first.")
        others = self._alpha @ (np.arange(self._alpha.shape[-1]) != k).astype(float)
        return beta_binomial(self.n, self._alpha[..., k], others)

    def posterior(self, x: Any, n: Any = None) -> Self:
        """Return the distribution of `n` more observations from a group that gave counts `x`.

        Its alpha is that of the group's posterior Dirichlet. `x` may have any total, and `n`
        defaults to this distribution's.
        """
        width = self.alpha.shape[-1]
        x, rows = (x, x.shape[:-1]) if is_count_array(x, width) else self._counts(x)
        shape = _common_shape(self._alpha.shape[:-1], rows, "x")
        check_memory(8 * math.prod(shape) * width, "The posterior", "Pass fewer rows")
        alpha = self._alpha + (x.toarray().reshape(*rows, width) if sparse.issparse(x) else x)
        return self._of_valid(alpha, self.n if n is None else n, self.categories)

    def next_draw(self, x: Any) -> np.ndarray:
        """Return the probability of each category for the observation after counts `x`."""
        return self.posterior(x, n=1).pi

    def rvs(
        self,
        size: int | tuple[int, ...] | None = None,
        random_state: Any = None,
        method: Literal["compound", "urn", "negative_binomial"] = "compound",
    ) -> np.ndarray:
        """Draw counts.

        Parameters
        ----------
        size : int or tuple of int, optional
            The leading axes of the result, by default those of the parameters.
        random_state : int or numpy.random.Generator, optional
        method : {"compound", "urn", "negative_binomial"}
            A Dirichlet and then a multinomial; the Pólya urn; or independent negative binomials
            conditioned on their sum. All are exact. The last two take time in proportion to `n`.
        """
        if method not in _SAMPLERS:
            raise ValueError(f"method must be one of {list(_SAMPLERS)}, not {method!r}.")
        shape = self.n.shape if size is None else np.broadcast_shapes(size)
        if _common_shape(self.n.shape, shape, "size") != shape:
            raise ValueError(f"size must end in the parameters' shape {self.n.shape}, not {shape}.")
        alpha, n = _as_rows(self.alpha, shape), np.broadcast_to(self.n, shape).flatten()
        if method != "compound":
            remedy = "Use method='compound', which has the same distribution."
            _check_steps(n.sum(dtype=float) * alpha.shape[1], f"method={method!r}", remedy)
        draws = _SAMPLERS[method](alpha, n, np.random.default_rng(random_state))
        return draws.reshape(*shape, alpha.shape[1])


def _compound_counts(alpha: np.ndarray, n: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    return rng.multinomial(n, dirichlet(alpha, rng))


_SAMPLERS = {
    "compound": _compound_counts,
    "urn": urn_counts,
    "negative_binomial": conditioned_counts,
}


def _outer(rows: np.ndarray, columns: np.ndarray, diagonal: np.ndarray) -> np.ndarray:
    """Return outer products with another diagonal."""
    width = rows.shape[-1]
    check_memory(8 * rows.size * width, "The covariance", "Aggregate the categories")
    matrix = rows[..., :, None] * columns[..., None, :]
    np.einsum("...kk->...k", matrix)[...] = diagonal
    return matrix


def _check_steps(steps: float, what: str, remedy: str) -> None:
    if steps > MOST_STEPS:
        raise ValueError(
            f"{what} would take up to {steps:.1e} steps, and the limit is {MOST_STEPS:.0e}. "
            + remedy
        )


def _positions(own: tuple[int, ...], shape: tuple[int, ...]) -> np.ndarray:
    """Return the flat position that each element comes from, when `own` broadcasts to `shape`."""
    check_memory(40 * math.prod(shape), f"Evaluating {math.prod(shape):,} rows", "Work in batches")
    return np.broadcast_to(np.arange(math.prod(own)).reshape(own), shape).flatten()


def _as_rows(values: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """Broadcast vectors to the leading axes `shape`, and copy them to the rows of a matrix."""
    width = values.shape[-1]
    check_memory(
        3 * values.itemsize * math.prod(shape) * width,
        f"Working on {math.prod(shape):,} rows of {width:,} categories",
        "Work in batches",
    )
    return np.broadcast_to(values, (*shape, width)).copy().reshape(-1, width)


def _common_shape(own: tuple[int, ...], other: tuple[int, ...], what: str) -> tuple[int, ...]:
    try:
        return np.broadcast_shapes(own, other)
    except ValueError:
        raise ValueError(
            f"The leading axes of {what}, {other}, do not broadcast against the distribution's, "
            f"{own}. Add axes of length 1 to pair each with each."
        ) from None


def _checked_sums(values: np.ndarray, name: str) -> np.ndarray:
    """Check weights, and return their sums over the categories."""
    if values.ndim == 0 or np.iscomplexobj(values):
        raise ValueError(f"{name} needs a real number for each category, on its last axis.")
    with np.errstate(invalid="ignore", over="ignore"):
        sums = values @ np.ones(values.shape[-1])
    if not (values.min(initial=0) >= 0 and np.isfinite(sums).all()):
        for where in np.argwhere(~(np.isfinite(values) & (values >= 0)))[:1].tolist():
            raise ValueError(f"{name}{where} is {values[*where]}. It must be finite and >= 0.")
        raise ValueError(f"The sum of {name} is too large for a float. Scale it down.")
    if np.any(sums == 0):
        raise ValueError(f"{name} is zero in every category. At least one must be positive.")
    return sums


def _checked_correlation(value: Any, name: str) -> np.ndarray:
    value = np.asarray(value, dtype=float)
    wrong = value[~((value > 0) & (value < 1))]
    if wrong.size:
        raise ValueError(
            f"{name} must lie strictly between 0 and 1, but is {wrong[0]}. For the limit at 0, "
            "the multinomial, use a tiny value such as 1e-30."
        )
    return value
