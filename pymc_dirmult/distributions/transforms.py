"""Coordinates on the simplex in which NUTS moves freely."""

from typing import Any

import numpy as np
import pytensor.tensor as pt
from pymc.logprob.transforms import Transform
from pytensor.tensor import TensorVariable


def take(values: TensorVariable, positions: np.ndarray) -> TensorVariable:
    """Index the last axis. Given a bare array, PyTensor would inspect each position in Python."""
    return values[..., pt.as_tensor(positions)]


def block_sums(values: TensorVariable, block: np.ndarray | None) -> TensorVariable:
    """Sum the last axis within each block. `block` gives each position's, or None for one."""
    if block is None:
        return values.sum(axis=-1, keepdims=True)
    sums = pt.zeros_like(take(values, np.arange(block.max() + 1)))
    return take(sums, block).inc(values)


def spread(values: TensorVariable, block: np.ndarray | None) -> TensorVariable:
    """Repeat one value per block at each of the block's positions."""
    return values if block is None else take(values, block)


class LogWeights(Transform):
    """Shares as free log weights, one per category, whose sum is softly pinned to one.

    The weights have one more dimension than the simplex: their log sum, which gets a normal
    density of its own and so leaves the shares' distribution alone. If that density is about as
    narrow as the data make the shares, the log weights are nearly independent, as the gamma
    variates behind a Dirichlet are. A diagonal mass matrix then fits.

    Parameters
    ----------
    precision : ndarray, shape (blocks,)
        The precision of each log sum. Any positive value gives the same posterior.
    block : ndarray of int, optional
        The simplex to which each category belongs, if there are several.
    """

    name = "logweights"
    ndim_supp = 1

    def __init__(self, precision: np.ndarray, block: np.ndarray | None = None) -> None:
        self.precision, self.block = precision, block

    def forward(self, value: TensorVariable, *inputs: Any) -> TensorVariable:
        """Return log weights that sum to one."""
        return pt.log(value)

    def backward(self, value: TensorVariable, *inputs: Any) -> TensorVariable:
        """Return the shares, as an exponential that their log density can cancel."""
        return pt.exp(value - spread(self._log_sums(value), self.block))

    def log_jac_det(self, value: TensorVariable, *inputs: Any) -> TensorVariable:
        """Return the log Jacobian of (shares, log sum), plus the log density of the log sum."""
        log_sums = self._log_sums(value)
        pin = 0.5 * (np.log(self.precision / (2 * np.pi)) - self.precision * log_sums**2)
        return (value - spread(log_sums, self.block)).sum(axis=-1) + pin.sum(axis=-1)

    def _log_sums(self, value: TensorVariable) -> TensorVariable:
        return pt.log(block_sums(pt.exp(value), self.block))


class LongTailedLogWeights(LogWeights):
    """`LogWeights` with coordinates of their own for categories that were never observed.

    Under a Dirichlet weight ``a < 1``, the log share of such a category has an exponential tail of
    length ``1 / a`` below a cliff of width one, and no step size suits both. Its coordinate here
    is stretched by ``1 / a`` below the cliff only, and is close to logistic.

    Parameters
    ----------
    precision, block
        As for `LogWeights`. The cliff lies near the share ``1 / precision``.
    unseen : ndarray of int
        The positions of these categories.
    weights : ndarray
        Their Dirichlet weights.
    """

    def __init__(
        self, precision: np.ndarray, block: Any, unseen: np.ndarray, weights: np.ndarray
    ) -> None:
        super().__init__(precision, block)
        self.unseen, self.weights = unseen, weights
        self.cliff = -np.log(precision if block is None else precision[block[unseen]])

    def forward(self, value: TensorVariable, *inputs: Any) -> TensorVariable:
        """Return the coordinates of shares."""
        log_weights = super().forward(value)
        depth = pt.softplus(self.cliff - take(log_weights, self.unseen))
        return take(log_weights, self.unseen).set(-inverse_softplus(self.weights * depth))

    def backward(self, value: TensorVariable, *inputs: Any) -> TensorVariable:
        """Return the shares."""
        return super().backward(self._log_weights(value))

    def log_jac_det(self, value: TensorVariable, *inputs: Any) -> TensorVariable:
        """Add the log slope of the stretch."""
        own = take(value, self.unseen)
        log_slope = -pt.softplus(own) - np.log(self.weights) - pt.log1mexp(-self._depth(value))
        return super().log_jac_det(self._log_weights(value)) + log_slope.sum(axis=-1)

    def _depth(self, value: TensorVariable) -> TensorVariable:
        return pt.softplus(-take(value, self.unseen)) / self.weights

    def _log_weights(self, value: TensorVariable) -> TensorVariable:
        return take(value, self.unseen).set(self.cliff - inverse_softplus(self._depth(value)))


class PinnedShift(Transform):
    """Coordinates for effects on log shares, which the data know only up to a common shift.

    The effects' plain mean is free but for the prior, so moving it moves every well-measured
    effect together. Here a narrow direction, the mean weighted by information, stands in for it,
    which leaves the coordinates nearly independent. The map is linear and one to one.

    Parameters
    ----------
    weights : ndarray, shape (categories,)
        Positive. A block's mean effect is the weighted sum of its coordinates.
    block : ndarray of int, optional
        As for `LogWeights`.
    """

    name = "pinnedshift"
    ndim_supp = 1

    def __init__(self, weights: np.ndarray, block: np.ndarray | None = None) -> None:
        self.weights, self.block = weights, block
        self.sums = np.bincount(np.zeros(weights.size, int) if block is None else block, weights)

    def forward(self, value: TensorVariable, *inputs: Any) -> TensorVariable:
        """Return the coordinates of effects."""
        centred = centre(value, self.block)
        shift = _block_means(value, self.block) - block_sums(centred * self.weights, self.block)
        return centred + spread(shift / self.sums, self.block)

    def backward(self, value: TensorVariable, *inputs: Any) -> TensorVariable:
        """Return the effects."""
        mean = block_sums(value * self.weights, self.block)
        return centre(value, self.block) + spread(mean, self.block)

    def log_jac_det(self, value: TensorVariable, *inputs: Any) -> TensorVariable:
        """Return the constant log Jacobian."""
        return pt.zeros_like(value[..., 0]) + pt.log(self.sums).sum()


def centre(values: TensorVariable, block: np.ndarray | None) -> TensorVariable:
    """Subtract each block's mean along the last axis."""
    return values - spread(_block_means(values, block), block)


def _block_means(values: TensorVariable, block: np.ndarray | None) -> TensorVariable:
    if block is None:
        return values.mean(axis=-1, keepdims=True)
    return block_sums(values, block) / np.bincount(block).astype(float)


def inverse_softplus(x: TensorVariable) -> TensorVariable:
    """Return ``log(exp(x) - 1)``."""
    return x + pt.log1mexp(-x)
