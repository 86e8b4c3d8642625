"""The columns of a count matrix that have sampled proportions, and pilot estimates for them."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from pytensor.tensor import TensorVariable

from pymc_dirmult.data.blocks import block_of_column
from pymc_dirmult.data.stack import Stack
from pymc_dirmult.distributions.transforms import take


@dataclass(frozen=True)
class Columns:
    """The categories that the sampler sees.

    Attributes
    ----------
    is_sampled : ndarray of bool, shape (all categories,)
        The others never occur, and divide their block's unobserved proportion equally.
    block : ndarray of int or None
        The block of each sampled category, if there are blocks.
    information : ndarray
        The approximate precision of each sampled category's log proportion, or zero if it never
        occurs. It scales coordinates, and never changes the posterior.
    """

    is_sampled: np.ndarray
    block: np.ndarray | None
    information: np.ndarray

    @classmethod
    def from_stack(cls, stack: Stack, has_blocks: bool, icc: float, pool_unobserved: bool) -> Self:
        """Describe the columns, given a pilot `icc`. A block with no counts is never pooled."""
        block, category_totals = block_of_column(stack.starts), stack.category_totals
        is_empty_block = np.bincount(block, category_totals) == 0
        is_sampled = (category_totals > 0) | is_empty_block[block] | (not pool_unobserved)
        icc = np.clip(np.nan_to_num(icc), 0, 1)
        observations = stack.sizes * stack.totals
        effective_count = stack.by_block(observations / np.maximum(1 + icc * (stack.totals - 1), 1))
        efficiency = effective_count / np.maximum(stack.by_block(observations), 1)
        information = category_totals * efficiency[block]
        return cls(is_sampled, block[is_sampled] if has_blocks else None, information[is_sampled])

    @property
    def dim(self) -> str:
        """The dimension of the sampled categories."""
        return "category" if self.is_sampled.all() else "seen_category"

    @property
    def starts(self) -> np.ndarray:
        """The offset of each block among the sampled categories, and their total number."""
        return np.append(0, np.bincount(self._block_index).cumsum())

    def sum_by_block(self, values: np.ndarray) -> np.ndarray:
        """Sum one value per sampled category within each block."""
        return np.bincount(self._block_index, values)

    def broadcast_by_block(self, values: np.ndarray) -> np.ndarray:
        """Repeat one value per block for each of its sampled categories."""
        return values[self._block_index]

    def select_sampled(self, values: Any) -> Any:
        """Keep the sampled categories along the last axis of a tensor."""
        return values if self.is_sampled.all() else take(values, np.flatnonzero(self.is_sampled))

    def insert_zero_columns(self, values: TensorVariable) -> TensorVariable:
        """Invert `select_sampled`, with zeros for the other categories."""
        if self.is_sampled.all():
            return values
        indices = np.maximum(self.is_sampled.cumsum() - 1, 0)
        return take(values, indices) * self.is_sampled.astype(float)

    @property
    def _block_index(self) -> np.ndarray:
        return np.zeros(self.information.size, int) if self.block is None else self.block
