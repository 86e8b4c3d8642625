"""The default prior for ``pi``: a learned Dirichlet weight, with unobserved categories pooled.

A fixed weight biases the ICC when groups are few, and more blocks do not remove that bias. The
method is derived in docs/mathematics.md. "Tables" here are those of the Chinese restaurant process:
their number in a category is the effective count of observations of its mean proportion.
"""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.tensor import TensorVariable
from scipy.special import digamma

from pymc_dirmult.data.blocks import block_of_column
from pymc_dirmult.data.histogram import Histogram
from pymc_dirmult.data.stack import Stack
from pymc_dirmult.distributions.opaque import as_data
from pymc_dirmult.distributions.ops import TableLogp
from pymc_dirmult.distributions.species import (
    ObservedProportions,
    SpeciesExpansion,
    StandardizedLogWeights,
)
from pymc_dirmult.distributions.transforms import spread
from pymc_dirmult.models.columns import Columns
from pymc_dirmult.rewrite.labels import add_coord, coords_of

# The means and standard deviations of the normal priors of log(weight) without rare categories,
# log(1 + weight) with them, and the log overdispersion of the blocks' numbers of categories.
_LOG_WEIGHT, _LOG1P_WEIGHT, _LOG_DISPERSION = (0.0, 1.5), (0.5, 1.0), (-1.0, 1.5)
_LOG_RICHNESS_SD = 0.5
# Beyond this, rounding errors in differences of log-gammas would trap a chain during tuning.
_MAX_SHAPE = 1e5
# The effective count that one block's unobserved categories get in addition to their learned one.
_MIN_UNOBSERVED_COUNT = 0.25
# Unobserved categories shift the ICC by about `singletons / sqrt(non-zero cells)` times half of its
# posterior standard deviation. Below this ratio they are ignored.
_MAX_NEGLIGIBLE_SINGLETON_RATIO = 0.5
_PILOT_ITERATIONS = 5
# Blocks share their integrals if their table counts differ by less than this log ratio.
_TABLE_COUNT_RESOLUTION = 0.1


@dataclass(frozen=True)
class PilotEstimates:
    """Rough statistics about which the prior is expanded.

    Attributes
    ----------
    table_counts : ndarray, shape (sampled categories,)
        The expected number of tables in each category, given a pilot ICC.
    category_counts, draw_counts : ndarray, shape (blocks,)
        The number of observed categories, and of tables.
    has_rare_categories : bool
        Whether so many categories occur in only one group that unobserved ones affect the ICC.
    """

    table_counts: np.ndarray
    category_counts: np.ndarray
    draw_counts: np.ndarray
    has_rare_categories: bool

    @classmethod
    def from_stack(cls, stack: Stack, columns: Columns, icc: np.ndarray) -> Self:
        """Estimate by fixed-point iteration, given a pilot `icc` for each block."""
        block, column_count = block_of_column(stack.starts), stack.starts[-1]
        incidence = np.bincount(stack.columns, stack.frequencies, column_count)
        concentration = 1 / np.clip(icc, 1e-6, 0.99) - 1
        table_counts, unobserved = stack.category_totals, np.zeros(icc.size)
        for _ in range(_PILOT_ITERATIONS):
            total = np.bincount(block, table_counts) + 1
            alpha = table_counts * (concentration * (1 - unobserved) / total)[block]
            cell_alpha = alpha[stack.columns]
            cell_tables = cell_alpha * (digamma(cell_alpha + stack.counts) - digamma(cell_alpha))
            table_counts = np.bincount(stack.columns, cell_tables * stack.frequencies, column_count)
            # Good and Turing's estimate, from the probability that a category has one table.
            singletons = (incidence == 1) * np.exp(1 - table_counts)
            unobserved = np.bincount(block, singletons) / (np.bincount(block, table_counts) + 1)
        singleton_ratio = np.sum(incidence == 1) / np.sqrt(max(incidence.sum(), 1))
        return cls(
            table_counts[columns.is_sampled],
            np.bincount(block, incidence > 0),
            np.bincount(block, table_counts),
            bool(singleton_ratio > _MAX_NEGLIGIBLE_SINGLETON_RATIO),
        )


class _PriorTerms(NamedTuple):
    """Parameters of `ObservedProportions`, and each block's ``-log(1 - unobserved proportion)``."""

    weight: TensorVariable
    draw_weight: TensorVariable
    log_factor: TensorVariable
    unobserved_mass: TensorVariable | float = 0.0


def add_default_proportions(
    stack: Stack, columns: Columns, concentration: TensorVariable, pilot_icc: np.ndarray
) -> TensorVariable:
    """Add ``pi`` and its hyperparameters to the model on the context stack.

    Returns
    -------
    TensorVariable, shape (categories,)
        The mean proportion of each listed category among all categories. It is less than ``pi``
        in a block whose unobserved categories have no column.
    """
    pilot = PilotEstimates.from_stack(stack, columns, pilot_icc)
    if not pilot.has_rare_categories and columns.is_sampled.all():
        return _add_observed_proportions("pi", _add_dirichlet_prior(pilot), pilot, columns)

    raw = pm.Normal("unobserved_raw", dims=None if columns.block is None else "block")
    raw = pt.atleast_1d(raw)
    if pilot.has_rare_categories:
        terms = _add_species_prior(pilot, raw)
    else:
        terms = _add_dirichlet_prior(pilot)
    min_count = _MIN_UNOBSERVED_COUNT / np.sqrt(pilot.draw_counts.size)
    min_mass = as_data(min_count / np.maximum(pilot.draw_counts, 1)) * pt.softplus(2 * raw)
    unobserved = -pt.expm1(-(terms.unobserved_mass + min_mass))

    block = block_of_column(stack.starts)
    is_unlisted = (np.bincount(block, ~columns.is_sampled) == 0) & (pilot.category_counts > 0)
    if not (pilot.has_rare_categories and is_unlisted.any()):
        return _add_listed_proportions(terms, pilot, columns, block, unobserved)
    absence_logp = _compute_absence_logp(stack, concentration, unobserved, is_unlisted)
    terms = terms._replace(log_factor=terms.log_factor + absence_logp)
    pi = _add_listed_proportions(terms, pilot, columns, block, unobserved)
    listed = 1 - unobserved * as_data(is_unlisted)
    return pi * spread(listed, None if columns.block is None else block)


def _add_listed_proportions(
    terms: _PriorTerms,
    pilot: PilotEstimates,
    columns: Columns,
    block: np.ndarray,
    unobserved: TensorVariable,
) -> TensorVariable:
    """Add ``pi``, in which a block's all-zero columns divide its `unobserved` proportion."""
    if columns.is_sampled.all():
        return _add_observed_proportions("pi", terms, pilot, columns)
    model = pm.modelcontext(None)
    labels = coords_of(model, {"category": block.size})["category"]
    add_coord(model, columns.dim, labels[columns.is_sampled])
    observed = _add_observed_proportions("pi_seen", terms, pilot, columns)
    zero_column_counts = np.bincount(block, ~columns.is_sampled)
    pooled = unobserved * as_data(zero_column_counts > 0)
    pooled = spread(pooled, None if columns.block is None else block)
    fractions = as_data(~columns.is_sampled / np.maximum(zero_column_counts, 1)[block])
    pi = (1 - pooled) * columns.insert_zero_columns(observed) + pooled * fractions
    return pm.Deterministic("pi", pi, dims="category")


def _add_observed_proportions(
    name: str, terms: _PriorTerms, pilot: PilotEstimates, columns: Columns
) -> TensorVariable:
    """Add the sampled proportions. Those of a block with no counts are uniform on the simplex."""
    is_observed = as_data(pilot.table_counts > 0)
    weights = terms.weight * is_observed + (1 - is_observed)
    draw_weights = terms.draw_weight * is_observed + (1 - is_observed)
    transform = StandardizedLogWeights(pilot.table_counts, columns.block)
    parameters = weights, draw_weights, terms.log_factor, columns.starts
    return ObservedProportions(name, *parameters, dims=columns.dim, default_transform=transform)


def _add_weight(prior: tuple[float, float], lower_bound: float) -> TensorVariable:
    """Add ``pi_weight``, whose distance from `lower_bound` is log-normal, up to `_MAX_SHAPE`."""
    raw = pm.Normal("pi_weight_raw", *prior)
    return pm.Deterministic("pi_weight", lower_bound + 1 / (pt.exp(-raw) + 1 / _MAX_SHAPE))


def _add_dirichlet_prior(pilot: PilotEstimates) -> _PriorTerms:
    """Add the weight of a symmetric Dirichlet on each block's observed categories."""
    weight = _add_weight(_LOG_WEIGHT, 0.0)
    sizes = as_data(np.maximum(pilot.category_counts, 1))
    log_normalizer = pt.gammaln(sizes * weight).sum() - sizes.sum() * pt.gammaln(weight)
    return _PriorTerms(weight, weight, log_normalizer)


def _add_species_prior(pilot: PilotEstimates, raw: TensorVariable) -> _PriorTerms:
    """Add the hyperparameters of the species-sampling prior, and expand it about the pilot.

    `raw` is a standard normal variable for each block's unobserved proportion.
    """
    weight = _add_weight(_LOG1P_WEIGHT, -1.0)
    dispersion = pm.LogNormal("richness_dispersion", *_LOG_DISPERSION) + 1 / _MAX_SHAPE
    # The log richness is normal. Its posterior scale is divided out, to avoid a funnel.
    scale = pt.sqrt(1 + dispersion)
    log_richness = scale * pm.Normal("richness_raw", 0.0, _LOG_RICHNESS_SD / scale)

    is_used = pilot.category_counts > 0
    category_counts = np.maximum(pilot.category_counts, 1)
    log_ratios = np.log(np.maximum(pilot.draw_counts, 1) / category_counts)
    log_ratios = np.round(log_ratios / _TABLE_COUNT_RESOLUTION) * _TABLE_COUNT_RESOLUTION
    draw_counts = category_counts * np.exp(log_ratios)
    pairs, pair_index = np.unique([category_counts, draw_counts], axis=1, return_inverse=True)
    hyperparameters = pt.stack([weight, log_richness, dispersion])
    expansions = SpeciesExpansion()(hyperparameters, *pairs, np.bincount(pair_index, is_used))
    expansions = expansions[pt.as_tensor(pair_index)]
    log_factors, intercept, slope, curvature = (expansions[:, row, 0] for row in range(4))
    mass = pt.exp(intercept + raw * (slope - curvature * raw))
    log_factor = pt.sum(as_data(is_used) * (log_factors + as_data(draw_counts) * mass))
    return _PriorTerms(weight, 1 + weight, log_factor, mass)


def _compute_absence_logp(
    stack: Stack, concentration: TensorVariable, unobserved: TensorVariable, is_unlisted: np.ndarray
) -> TensorVariable:
    """Return the log probability that no count falls in the unobserved categories of some blocks.

    Where these have a column, the likelihood of the counts includes this term.
    """
    is_used = is_unlisted[stack.blocks]
    blocks, totals, sizes = stack.blocks[is_used], stack.totals[is_used], stack.sizes[is_used]
    starts = 2 * np.arange(is_unlisted.size + 1)
    histogram = Histogram.from_cells(starts, 2 * blocks, totals, blocks, totals, sizes, sizes)
    alpha = pt.stack([concentration * (1 - unobserved), concentration * unobserved], axis=-1)
    return TableLogp()(alpha.ravel(), *histogram)[0]
