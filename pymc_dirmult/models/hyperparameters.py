"""The Dirichlet weights of topic models and mixtures: learned, unless given as numbers."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pymc as pm

from pymc_dirmult.data.counts import Counts
from pymc_dirmult.models.priors import add_prior, by_label, is_distribution
from pymc_dirmult.rewrite.labels import coords_of


def add_weights(name: str, given: Any, dim: str | None, *, each: bool = False) -> Any:
    """Return fixed weights, or add learned ones to the model on the context stack.

    Parameters
    ----------
    name : str
    given : None, distribution, float or vector
        None stands for a Gamma(1, 1) prior.
    dim : str or None
        The dimension along which fixed weights may differ.
    each : bool
        Whether to learn one weight for each label of `dim`, and not one for all.
    """
    if given is None:
        return pm.Gamma(name, 1.0, 1.0, dims=dim if each else None)
    if is_distribution(given):
        return add_prior(name, given, dim=dim if each else None)
    weights = given
    if dim is not None:
        weights = by_label(given, coords_of(pm.modelcontext(None), {dim: 0})[dim], name)
    weights = np.asarray(weights)
    numeric = weights.dtype.kind in "iuf" and (dim is not None or weights.ndim == 0)
    if not (numeric and np.all((weights > 0) & np.isfinite(weights))):
        raise ValueError(
            f"`{name}` must be a positive number{f', or one for each {dim}' if dim else ''}, not "
            f"{given!r}. Leave it out to learn it, or give it a prior such as pm.Gamma.dist(2, 10)."
        )
    return weights.astype(float)


def check_number(value: Any, name: str) -> int:
    """Return a number of components."""
    if isinstance(value, bool) or not isinstance(value, int | np.integer) or value < 1:
        raise ValueError(
            f"`{name}` must be a whole number of at least 1, not {value!r}. To try several, use "
            "pdm.compare_k."
        )
    return int(value)


def check_has_components(counts: Counts) -> None:
    """Refuse counts in which no components could be told apart."""
    if counts.shape[1] < 2:
        raise ValueError(
            "The counts have one column, but components differ in their shares of two or more. "
            "Check that documents are in rows and words in columns."
        )
    if not counts.matrix.nnz:
        raise ValueError("All the counts are zero. Check how the table was built and filtered.")


def select_given_weights(arguments: Mapping[str, Any], weights: Mapping[str, Any]) -> dict:
    """Return the `weights`, from `add_weights`, whose builder `arguments` are not the default."""
    return {name: weights[name] for name, argument in arguments.items() if argument is not None}
