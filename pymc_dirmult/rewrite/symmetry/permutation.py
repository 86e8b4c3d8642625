"""Apply permutations of the components to arrays."""

from dataclasses import dataclass

import numpy as np

from pymc_dirmult.kernels.labels import rename_values


@dataclass(frozen=True)
class Action:
    """How a permutation of the components acts on one tensor.

    Attributes
    ----------
    axes : tuple of int
        The axes that it reorders.
    renames_values : bool
        Whether the elements are assignments, which it renames.
    """

    axes: tuple[int, ...] = ()
    renames_values: bool = False

    @property
    def is_identity(self) -> bool:
        """Whether every permutation leaves the tensor unchanged."""
        return not (self.axes or self.renames_values)


def apply_permutations(draws: np.ndarray, action: Action, permutations: np.ndarray) -> np.ndarray:
    """Return `draws` with component ``k`` of draw ``i`` renamed to ``permutations[i, k]``."""
    if action.is_identity:
        return draws
    permuted = np.empty(draws.shape, draws.dtype)
    for index, permutation in enumerate(permutations):
        draw = draws[index]
        for axis in action.axes:
            draw = draw.take(permutation.argsort(), axis=axis)
        if action.renames_values:
            rename_values(np.ravel(draw), permutation, permuted[index, ...].reshape(-1))
        else:
            permuted[index] = draw
    return permuted
