"""The default prior for ``pi`` in results of format 1, which their refits must use."""

import pymc as pm
from pytensor.tensor import TensorVariable

from pymc_dirmult.data.counts import Counts
from pymc_dirmult.distributions.blocks import BlockDirichlet
from pymc_dirmult.distributions.transforms import LogWeights
from pymc_dirmult.models.columns import Columns
from pymc_dirmult.rewrite.labels import add_coord

# Selects `add_format_1_proportions` as ``priors["pi"]``.
FORMAT_1_PRIOR = object()


def add_format_1_proportions(counts: Counts, columns: Columns) -> TensorVariable:
    """Add ``pi``: Dirichlet(1/K) on each block's K observed categories, and zero on the others."""
    starts = columns.starts
    weights = 1 / columns.broadcast_by_block(starts[1:] - starts[:-1])
    transform = LogWeights(columns.sum_by_block(columns.information + weights), columns.block)
    options = {"dims": columns.dim, "default_transform": transform}
    if columns.is_sampled.all():
        return BlockDirichlet("pi", weights, starts, **options)
    add_coord(pm.modelcontext(None), columns.dim, counts.categories[columns.is_sampled])
    observed = BlockDirichlet("pi_seen", weights, starts, **options)
    return pm.Deterministic("pi", columns.insert_zero_columns(observed), dims="category")
