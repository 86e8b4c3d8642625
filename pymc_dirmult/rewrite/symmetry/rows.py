"""How a permutation acts on the rows of a collapsed Dirichlet's count table."""

from collections.abc import Sequence

import numpy as np
from pytensor.graph import Variable
from pytensor.scalar import Cast
from pytensor.tensor.shape import Reshape, SpecifyShape

from pymc_dirmult.rewrite.ancestry import value_ancestors
from pymc_dirmult.rewrite.symmetry.analyzer import Analyzer
from pymc_dirmult.rewrite.symmetry.constraints import FIXED, Axes, Domain, Lookup


def constrain_rows(
    prior: Variable, groups: Sequence[Variable], columns: Domain, analyzer: Analyzer
) -> tuple[Axes, list[Axes]]:
    """Require that a permutation maps rows to rows one to one, and preserves the `prior`.

    `groups` holds the row index of each element of each child. Return the domains of the axes of
    the Dirichlet's copies, and the axes of each of `groups`.
    """
    tensors = [analyzer.analyze(group) for group in groups]
    lookups = [tensor.values for tensor in tensors if isinstance(tensor.values, Lookup)]
    is_flattened = len(lookups) == len(groups) and any(map(analyzer.is_random, groups))
    if is_flattened and _constrain_flattened_rows(prior, lookups, columns, analyzer):
        return lookups[0].axes, [tensor.axes for tensor in tensors]
    rows = Domain()
    analyzer.broadcast([analyzer.analyze_numbers(prior), (rows, columns)])
    return (rows,), [analyzer.analyze_indices(group, rows) for group in groups]


def _constrain_flattened_rows(
    prior: Variable, lookups: Sequence[Lookup], columns: Domain, analyzer: Analyzer
) -> bool:
    """Constrain rows whose index encodes several indices, such as a rater and a true class.

    If the row indices in the tables of `lookups` are distinct, then a permutation of an axis of
    those tables is a permutation of the rows. Return False if that is not proved.
    """
    tables: dict[tuple, tuple[np.ndarray, Lookup]] = {}
    for lookup in lookups:
        array = np.asarray(analyzer.values[lookup.table], np.int64)
        _, first_lookup = tables.setdefault((array.shape, array.tobytes()), (array, lookup))
        analyzer.broadcast([first_lookup.axes, lookup.axes])
    row_indices = np.concatenate([array.ravel() for array, _ in tables.values()])
    if np.unique(row_indices).size < row_indices.size:
        return False
    for array, lookup in tables.values():
        unflattened_prior = _unflatten_prior(prior, array, analyzer)
        if unflattened_prior is None:
            return False
        analyzer.broadcast([analyzer.analyze_numbers(unflattened_prior), (*lookup.axes, columns)])
        # The axis must have the length of the assignments that index it.
        blank = lookup.table.zeros_like()
        analyzer.bind(Lookup(blank, lookup.axes), FIXED)
    return True


def _unflatten_prior(
    prior: Variable, row_indices: np.ndarray, analyzer: Analyzer
) -> Variable | None:
    """Return a graph that broadcasts to the prior of each of `row_indices`, if one is known."""
    if prior.ndim == 1:
        return prior
    # `analyzer.is_random` would apply the rule for Reshape, which fixes the flattened axes.
    if value_ancestors([prior]).isdisjoint(analyzer.sources):
        return prior[row_indices]
    if not np.array_equal(row_indices.ravel(), np.arange(row_indices.size)):
        return None
    # `collapse` flattens the copies in C order, which is undone here.
    while analyzer.get_shape(prior)[:-1] != row_indices.shape:
        op = prior.owner and getattr(prior.owner.op, "scalar_op", prior.owner.op)
        is_widening = isinstance(op, Cast) and prior.dtype == "float64"
        if not (is_widening or isinstance(op, Reshape | SpecifyShape)):
            return None
        prior = prior.owner.inputs[0]
    return prior
