"""The count of one category of a Dirichlet-multinomial, as a SciPy distribution."""

from typing import Any

import numpy as np
import pandas as pd
from scipy import special, stats

from pymc_dirmult.data.limits import check_memory
from pymc_dirmult.data.rows import Rows
from pymc_dirmult.kernels.draws import dirichlet
from pymc_dirmult.kernels.polya import STRETCH, beta_binomial_cdfs


class _BetaBinomial(stats.rv_discrete):
    """Unlike SciPy's own, it allows a zero parameter and is accurate at any concentration."""

    def _argcheck(self, n: np.ndarray, a: np.ndarray, b: np.ndarray) -> np.ndarray:
        return a + b > 0

    def _get_support(self, n: np.ndarray, a: np.ndarray, b: np.ndarray) -> tuple[int, np.ndarray]:
        return 0, n

    def _logpmf(self, x: np.ndarray, n: Any, a: Any, b: Any) -> np.ndarray:
        x, n, a, b = np.broadcast_arrays(x, n, a, b)
        starts, counts = 2 * np.arange(x.size + 1), np.stack([x, n - x], axis=-1).astype(np.int64)
        rows = Rows(starts, np.arange(x.size), starts, np.arange(2), counts.ravel())
        return rows.logpmf(np.stack([a, b], axis=-1)).reshape(x.shape)

    def _pmf(self, x: np.ndarray, n: Any, a: Any, b: Any) -> np.ndarray:
        return np.exp(self._logpmf(x, n, a, b))

    def _cdf(self, x: np.ndarray, n: np.ndarray, a: np.ndarray, b: np.ndarray) -> np.ndarray:
        x, n, a, b = np.broadcast_arrays(np.asarray(x, np.int64), n, a, b)
        cdf, starts = self._cdf_tables(x, n, a, b)
        return cdf[starts + x]

    def _ppf(self, q: np.ndarray, n: np.ndarray, a: np.ndarray, b: np.ndarray) -> np.ndarray:
        q, n, a, b = np.broadcast_arrays(q, np.asarray(n, np.int64), a, b)
        cdf, starts = self._cdf_tables(n, n, a, b)
        low, high = np.zeros_like(n), n
        while np.any(low < high):
            middle = (low + high) // 2
            # A quantile that the CDF reaches exactly may be missed by its rounding.
            reached = cdf[starts + middle] >= q * (1 - 1e-14)
            low, high = np.where(reached, low, middle + 1), np.where(reached, middle, high)
        return high

    def _cdf_tables(
        self, last: np.ndarray, n: np.ndarray, a: np.ndarray, b: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the distinct CDFs from 0 to `last`, end to end, and where each element's starts.

        SciPy would sum the probabilities afresh for each element, and each step of a search.
        """
        parameters = [each.ravel() for each in (n, a, b)]
        kind_of, examples = _kinds(parameters)
        lengths = np.zeros(examples.size, np.int64)
        np.maximum.at(lengths, kind_of, last.ravel() + 1)
        _check_terms(lengths.sum(dtype=float))
        n, a, b = (each[examples] for each in parameters)
        stretches = -(-lengths // STRETCH)
        kind = np.arange(lengths.size).repeat(stretches)
        x = STRETCH * (np.arange(kind.size) - (stretches.cumsum() - stretches)[kind])
        anchors = self._logpmf(x, n[kind], a[kind], b[kind])
        cdf = beta_binomial_cdfs(n.astype(np.int64), a, b, lengths, anchors)
        return cdf, (lengths.cumsum() - lengths)[kind_of].reshape(last.shape)

    def _stats(self, n: np.ndarray, a: np.ndarray, b: np.ndarray, moments: str = "mv") -> tuple:
        mean = n * (a / (a + b))
        shape = stats.betabinom.stats(n, a, b, moments="sk") if moments.strip("mv") else [None] * 2
        return mean, mean * (b / (a + b)) * ((a + b + n) / (a + b + 1)), *shape

    def _entropy(self, n: int, a: float, b: float) -> float:
        """Sum over the whole support, where SciPy would stop at a thousand terms."""
        _check_terms(n + 1.0)
        return special.entr(self._pmf(np.arange(n + 1), n, a, b)).sum()

    def _rvs(self, n: Any, a: Any, b: Any, size: Any, random_state: Any) -> np.ndarray:
        rng = np.random.default_rng(random_state)
        alpha = np.stack([np.broadcast_to(each, size) for each in (a, b)], axis=-1)
        return rng.binomial(n, dirichlet(alpha, rng)[..., 0])


def _kinds(columns: list[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    """Return a number for each distinct row of some columns, and where each number occurs once."""
    kind = np.zeros(columns[0].size, np.intp)
    examples = kind[:1]
    for column in columns:
        if np.any(column[examples][kind] != column):  # Hashing is slow, and often splits nothing.
            codes, values = pd.factorize(column)
            kind = pd.factorize(kind * values.size + codes)[0] if examples.size > 1 else codes
            examples = np.empty(kind.max() + 1, np.intp)
            examples[kind] = np.arange(kind.size)
    return kind, examples


def _check_terms(size: float) -> None:
    check_memory(120 * size, f"A sum of {size:,.0f} probabilities", "Use draws from rvs")


beta_binomial = _BetaBinomial(name="betabinom")
