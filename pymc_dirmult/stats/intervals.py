"""Equal-tailed intervals, with ArviZ's default probability."""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple, Self

import numpy as np
from arviz_base import rcParams

from pymc_dirmult.stats.chains import in_batches, sorted_quantiles


def resolve_ci_prob(ci_prob: float | None) -> float:
    """Validate `ci_prob`, or return ArviZ's default if it is None."""
    if ci_prob is None:
        return rcParams["stats.ci_prob"]
    if not 0 < ci_prob <= 1:
        raise ValueError(
            f"ci_prob should be in the interval (0, 1]; got {ci_prob}. "
            "For a 95% interval, pass ci_prob=0.95."
        )
    return ci_prob


class Interval(NamedTuple):
    """The probabilities at the two ends of an interval."""

    lower: float
    upper: float

    @classmethod
    def of(cls, ci_prob: float | None) -> Self:
        """Read a user's ``ci_prob``."""
        prob = resolve_ci_prob(ci_prob)
        return cls((1 - prob) / 2, (1 + prob) / 2)

    @property
    def percent(self) -> str:
        """The probability that it holds, as in ``"89"``."""
        return f"{100 * (self.upper - self.lower):g}"


def quantiles(draws: np.ndarray, probs: Sequence[float]) -> np.ndarray:
    """Return ``np.quantile(draws, probs, axis=0)``, but faster."""
    columns = in_batches(partial(sorted_quantiles, probs=probs), draws.reshape(len(draws), -1).T)
    return columns.T.reshape(-1, *draws.shape[1:])
