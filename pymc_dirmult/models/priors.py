"""The priors that users hand to builders: checked, matched by label, and added to a model."""

import copy
from collections.abc import Callable, Collection, Mapping
from typing import Any

import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt
import xarray as xr
from pymc.distributions.shape_utils import change_dist_size
from pymc.util import UNSET
from pytensor.graph import graph_replace
from pytensor.graph.traversal import graph_inputs
from pytensor.tensor import TensorVariable

from pymc_dirmult._compat.tensor_conversion import get_labelled_vector
from pymc_dirmult.data.labels import as_labels, show_some
from pymc_dirmult.rewrite.labels import coords_of


def check_names(priors: Mapping[str, Any] | None, known: Collection[str]) -> dict[str, Any]:
    """Return `priors` as a new dict, refusing any name that the model does not have."""
    if not isinstance(priors, Mapping | None):
        raise TypeError(
            "priors must map names to distributions, as in {'icc': pm.Beta.dist(1, 9)}."
        )
    if unknown := [name for name in priors or {} if name not in known]:
        raise ValueError(
            f"This model has no prior called {show_some(unknown)}. It takes priors for "
            f"{show_some(list(known), limit=len(known))}."
        )
    return dict(priors or {})


def by_label(values: Any, labels: pd.Index, name: str) -> np.ndarray:
    """Return one number for each of `labels`, from a scalar, a vector or a labelled vector."""
    if isinstance(values, xr.DataArray) and values.ndim == 1:
        values = values.to_series()
    if isinstance(values, Mapping):
        values = pd.Series(values)
    if isinstance(values, pd.Series) and not _numbers_positions(values.index, labels):
        given = as_labels(values.index, f"entry of the prior for {name}")
        position = given.get_indexer(labels)
        if (position < 0).any() or len(given) > len(labels):
            odd = labels[position < 0].append(given[labels.get_indexer(given) < 0])
            raise ValueError(
                f"The prior for {name} and the counts have different labels: only one of them has "
                f"{show_some(odd)}. Use the same labels, or an array to match by position."
            )
        return values.to_numpy()[position]
    if np.shape(values) not in {(), (len(labels),)}:
        raise ValueError(
            f"The prior for {name} has shape {np.shape(values)}, but needs one value or "
            f"{len(labels)}, one for each of {show_some(labels)}."
        )
    return np.broadcast_to(values, len(labels))


def _numbers_positions(index: pd.Index, labels: pd.Index) -> bool:
    """Tell whether a Series has only pandas' default index, which names none of `labels`."""
    return index.equals(pd.RangeIndex(len(index))) and set(index) != set(labels)


def is_distribution(prior: Any) -> bool:
    """Tell whether `prior` is made by ``.dist()``, or works like a pymc-extras ``Prior``."""
    node = prior.owner if isinstance(prior, TensorVariable) else None
    return hasattr(prior, "create_variable") or (node is not None and hasattr(node.op, "ndim_supp"))


def add_prior(
    name: str,
    prior: Any,
    *,
    upper: float = np.inf,
    simplex: bool = False,
    dim: str | None = None,
    transform: Callable[[TensorVariable], Any] = lambda _: UNSET,
) -> TensorVariable:
    """Add a positive variable with a user's `prior` to the model on the context stack.

    Parameters
    ----------
    name : str
        The variable's name.
    prior : TensorVariable or object with ``create_variable``
        A distribution from ``.dist()``, or a pymc-extras ``Prior``. It is not changed.
    upper : float
        The largest value that the variable can take.
    simplex : bool
        Whether the variable must sum to one.
    dim : str, optional
        The variable's dimension, if it is a vector.
    transform : callable, optional
        Takes a PyMC distribution and returns the transform to use in place of its default.
    """
    if not is_distribution(prior):
        raise TypeError(
            f"The prior for {name} must be a PyMC distribution made with .dist(), such as "
            f"pm.Beta.dist(1, 9), or a pymc-extras Prior, not {type(prior).__name__}."
        )
    model = pm.modelcontext(None)
    labels = None if dim is None else coords_of(model, {dim: 0})[dim]
    if isinstance(prior, TensorVariable):
        variable = _aligned_distribution(prior, name, labels)
        _check_draws(variable, name, labels, upper, simplex)
        return model.register_rv(variable, name, dims=dim, default_transform=transform(variable))
    variable = _aligned_object(prior, name, dim, labels).create_variable(name)
    _check_draws(variable, name, labels, upper, simplex)
    return variable


def _aligned_object(prior: Any, name: str, dim: str | None, labels: pd.Index | None) -> Any:
    if labels is None:
        return prior
    prior = copy.deepcopy(prior)
    if not getattr(prior, "dims", None):
        prior.dims = (dim,)
    for key, value in list(getattr(prior, "parameters", {}).items()):
        if isinstance(value, pd.Series | xr.DataArray):
            prior.parameters[key] = by_label(value, labels, name)
    return prior


def _aligned_distribution(
    prior: TensorVariable, name: str, labels: pd.Index | None
) -> TensorVariable:
    """Return a copy with its own random state, one entry per label, in the labels' order."""
    if labels is None:
        return change_dist_size(prior, (), expand=True)
    ordered = {
        parameter: pt.constant(by_label(vector, labels, name).reshape(parameter.type.shape))
        for parameter in graph_inputs([prior])
        if (vector := get_labelled_vector(parameter)) is not None
    }
    prior = graph_replace(prior, ordered)
    return change_dist_size(prior, () if prior.ndim else (len(labels),), expand=True)


def _check_draws(
    variable: TensorVariable, name: str, labels: pd.Index | None, upper: float, simplex: bool
) -> None:
    draws = pm.draw(variable, 200, random_seed=0, mode="FAST_COMPILE")
    shape = () if labels is None else (len(labels),)
    if draws.shape[1:] != shape:
        raise ValueError(
            f"The prior for {name} has shape {draws.shape[1:]}, but {name} has shape {shape}. "
            "Give its parameters that shape."
        )
    outside = draws[~((draws >= 0) & (draws <= upper))]
    if outside.size or draws.dtype.kind != "f":
        fault = f"gives values such as {outside[0]:.3g}" if outside.size else "is discrete"
        raise ValueError(
            f"The prior for {name} {fault}, but {name} is continuous between 0 and {upper:g}. "
            "Choose a distribution on that range, or bound this one with pm.Truncated.dist."
        )
    if simplex and not np.allclose(draws.sum(axis=-1), 1):
        raise ValueError(
            f"The prior for {name} gives values that do not sum to one. Use pm.Dirichlet.dist, or "
            "give a prior for alpha in its place."
        )
