"""The moment estimate of the ICC, which needs no fitting."""

from typing import Any

import numpy as np

from pymc_dirmult.data.counts import Counts, as_blocks
from pymc_dirmult.data.stack import Stack
from pymc_dirmult.data.wide import is_mapping

_PRIOR_DEGREES_OF_FREEDOM = 10


def moment_icc(counts: Any) -> float:
    """Estimate the ICC by an analysis of variance of the proportions (Weir and Hill 2002).

    Parameters
    ----------
    counts : table or mapping of tables
        Anything that `Counts` takes. Blocks are pooled by adding their variance components.

    Returns
    -------
    float
        The estimate, which is negative if the groups vary less than multinomial samples do, and
        NaN without two groups, two categories and a group of two or more observations.
    """
    tables = list(as_blocks(counts).values()) if is_mapping(counts) else [Counts(counts)]
    return moment_icc_of_stack(Stack.of(tables))


def moment_icc_of_stack(stack: Stack) -> float:
    """Return `moment_icc`, from each block's variances between groups and within them."""
    between, within, _ = _compute_variance_components(stack)
    total = between.sum() + within.sum()
    return float(between.sum() / total) if total > 0 else np.nan


def estimate_block_iccs(stack: Stack) -> np.ndarray:
    """Return each block's moment estimate, shrunk towards the common one, or zero if undefined."""
    between, within, degrees_of_freedom = _compute_variance_components(stack)
    common = np.nan_to_num(moment_icc_of_stack(stack))
    unpooled = between / np.where(degrees_of_freedom > 0, between + within, 1)
    weight = degrees_of_freedom / (degrees_of_freedom + _PRIOR_DEGREES_OF_FREEDOM)
    return common + weight * (unpooled - common)


def _compute_variance_components(stack: Stack) -> np.ndarray:
    """Return each block's variances between and within groups, and its degrees of freedom.

    All three are zero for a block that cannot inform the ICC.
    """
    by_category, totals = stack.category_totals, stack.totals.astype(float)
    by_row = np.minimum(totals, 1), totals, totals**2
    group_count, n, squared_totals = (stack.by_block(term * stack.sizes) for term in by_row)
    by_column = [by_category > 0, by_category**2]
    observed_category_count, pooled_squares = np.add.reduceat(by_column, stack.starts[:-1], axis=1)
    squares = stack.by_block(stack.squares / np.maximum(totals, 1))
    with np.errstate(divide="ignore", invalid="ignore"):
        mean_square_between = (squares - pooled_squares / n) / (group_count - 1)
        within = (n - squares) / (n - group_count)
        effective_total = (n - squared_totals / n) / (group_count - 1)
        between = (mean_square_between - within) / effective_total
    informative = (group_count > 1) & (n > group_count) & (observed_category_count > 1)
    degrees_of_freedom = (group_count - 1) * (observed_category_count - 1)
    return np.where(informative, [between, within, degrees_of_freedom], 0)
