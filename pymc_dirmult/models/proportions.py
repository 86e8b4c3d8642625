"""The mean proportions ``pi`` of a hierarchical model, under a prior that the user gives."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pymc as pm
from pytensor.graph import Constant
from pytensor.tensor import TensorVariable

from pymc_dirmult.data.blocks import Blocks
from pymc_dirmult.data.counts import Counts
from pymc_dirmult.distributions.blocks import BlockDirichlet
from pymc_dirmult.distributions.transforms import LogWeights, LongTailedLogWeights
from pymc_dirmult.models.columns import Columns
from pymc_dirmult.models.priors import add_prior, by_label, is_distribution


def add_proportions(
    counts: Counts, blocks: Blocks | None, columns: Columns, prior: Any
) -> TensorVariable:
    """Add ``pi`` to the model on the context stack, from a distribution or Dirichlet weights."""
    if is_distribution(prior) and blocks is None:
        return add_prior(
            "pi",
            prior,
            simplex=True,
            dim="category",
            transform=lambda rv: _choose_transform(_get_dirichlet_weights(rv, columns), columns),
        )
    weights = _read_weights(prior, counts, blocks)
    options = {"dims": "category", "default_transform": _choose_transform(weights, columns)}
    if blocks is None:
        return pm.Dirichlet("pi", weights, **options)
    return BlockDirichlet("pi", weights, blocks.starts, **options)


def _read_weights(prior: Any, counts: Counts, blocks: Blocks | None) -> np.ndarray:
    """Read Dirichlet weights, which with blocks are one number or a mapping by block."""
    if blocks is None or np.isscalar(prior):
        weights = by_label(prior, counts.categories, "pi")
    elif isinstance(prior, Mapping) and set(prior) == set(blocks.names):
        spans = zip(blocks.names, blocks.starts, blocks.starts[1:], strict=False)
        weights = np.concatenate(
            [by_label(prior[name], blocks.labels[a:b], f"pi of {name}") for name, a, b in spans]
        )
    else:
        raise TypeError(
            "With blocks, the prior for pi is a Dirichlet given by its weights: one number, or a "
            "mapping with the weights of every block."
        )
    is_valid = (weights > 0) & np.isfinite(weights)
    if not is_valid.all():
        raise ValueError(
            "The Dirichlet weights in the prior for pi must all be positive and finite; got "
            f"{weights[~is_valid][0]}."
        )
    return weights.astype(float)


def _get_dirichlet_weights(prior: TensorVariable, columns: Columns) -> np.ndarray:
    """Return the constant weights of a Dirichlet, or ones for any other distribution."""
    weights = prior.owner.inputs[-1]
    if isinstance(prior.owner.op, pm.Dirichlet) and isinstance(weights, Constant):
        return weights.data
    return np.ones(columns.is_sampled.size)


def _choose_transform(weights: np.ndarray, columns: Columns) -> LogWeights:
    precision = columns.sum_by_block(columns.information + weights)
    (unobserved,) = np.nonzero((columns.information == 0) & (weights < 1))
    if unobserved.size:
        return LongTailedLogWeights(precision, columns.block, unobserved, weights[unobserved])
    return LogWeights(precision, columns.block)
