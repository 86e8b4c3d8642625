"""Bring back the proportions that a model integrated out."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import pymc as pm
import xarray as xr
from pymc.util import get_random_generator
from pytensor.tensor import TensorVariable
from scipy.sparse import csr_array

from pymc_dirmult.data.counts import Counts, trusted_counts
from pymc_dirmult.distributions.collapsed import CollapsedRV
from pymc_dirmult.distributions.conjugate import Conjugate
from pymc_dirmult.distributions.constants import evaluate_constants
from pymc_dirmult.distributions.dirichlet_multinomial import DirichletMultinomialRV, shared_levels
from pymc_dirmult.distributions.sparse import observed_counts
from pymc_dirmult.results.align import aligned, best_mode, resolve_component_model
from pymc_dirmult.results.format import approximation_of, posterior_of
from pymc_dirmult.results.pairing import check_pair, get_optional_model
from pymc_dirmult.results.roles import assign_spec, read_parameters, read_spec
from pymc_dirmult.results.spec import get_model_spec
from pymc_dirmult.results.storage import read_blocks, read_counts
from pymc_dirmult.rewrite.collapse import collapse_if_possible
from pymc_dirmult.rewrite.evaluate import at_posterior
from pymc_dirmult.rewrite.labels import coords_of, dims_of
from pymc_dirmult.rewrite.network import distribution_node
from pymc_dirmult.rewrite.proportions import (
    AlphaIterator,
    CountPosterior,
    LazyProportions,
    Proportions,
)
from pymc_dirmult.rewrite.table_posterior import table_posteriors
from pymc_dirmult.stats.regression import Profiles
from pymc_dirmult.stats.tables import iterate_joined_alpha


def recover(
    result: xr.DataTree,
    model: pm.Model | None = None,
    *,
    var_names: Any = None,
    groups: Any = None,
    random_seed: Any = None,
) -> xr.DataTree:
    """Add exact posterior draws of the integrated-out proportions to a result.

    For each draw of alpha, ``theta`` of each group is drawn from ``Dirichlet(alpha + counts)``.
    If that name is ambiguous or taken, the proportions of ``x`` are called ``theta_x``.
    The Dirichlet of a `DirichletCategorical` is drawn given the labels of the same draw. Unless
    it was given a name, it is ``theta``, or ``phi`` if latent labels choose among its copies.
    For a result of `fit_variational`, the counts are their expectations under the approximation.

    Parameters
    ----------
    result : xarray.DataTree
        From `sample` or `pymc.sample`. It is not changed.
    model : pymc.Model, optional
        The model that was sampled, collapsed or not. By default the one on the context stack. A
        builder's result needs none.
    var_names : str or list of str, optional
        The variables to add. By default all.
    groups : label or list of labels, optional
        The groups to draw for, in each variable that has fixed groups. By default all.
    random_seed : int or numpy.random.Generator, optional

    Returns
    -------
    xarray.DataTree
        The result, with the new variables in its posterior. For counts on Dask, ``theta`` is a
        Dask array, unless `groups` chooses some.

    Raises
    ------
    MemoryError
        Before drawing, if the draws would pass the size limit.

    See Also
    --------
    posterior_mean : The means alone, which need no draws.
    """
    result, model = _resolve_pair(result, model)
    recovered, names = add_recovered(result, model, var_names, groups, random_seed)
    spec = read_spec(result)
    return assign_spec(recovered, replace(spec, recovered=sorted({*names, *spec.recovered})))


def add_recovered(
    result: xr.DataTree, model: pm.Model | None, var_names: Any, groups: Any, random_seed: Any
) -> tuple[xr.DataTree, list[str]]:
    """Return `result` with the draws of `recover`, and their names. `model` is not checked."""
    posterior, rng = posterior_of(result), get_random_generator(random_seed)
    model_names = () if model is None else model.named_vars
    # Other draws may be functions of a variable that the model spells out, so it is not redrawn.
    drawn = {
        each.name: each.draw(posterior.sizes["chain"], posterior.sizes["draw"], rng)
        for each in _proportions(model, result, var_names, groups)
        if not (each.name in model_names and each.name in posterior)
    }
    recovered = result.copy()
    recovered["posterior"] = _replace_variables(posterior, drawn)
    return recovered, list(drawn)


def posterior_mean(
    result: xr.DataTree, model: pm.Model | None = None, *, var_names: Any = None, groups: Any = None
) -> xr.Dataset:
    """Return the posterior means of the integrated-out proportions, without drawing them.

    Exchangeable components are aligned first. If chains found different modes, only those of the
    most probable one are used, and the log says so.

    Parameters
    ----------
    result, model, var_names, groups
        As for `recover`.

    Returns
    -------
    xarray.Dataset
        The variables that `recover` would add, without their chain and draw dimensions.
    """
    result, model = _resolve_pair(result, model)
    result = result if model is None else best_mode(aligned(result, model))
    proportions = _proportions(model, result, var_names, groups)
    return xr.Dataset({each.name: each.mean() for each in proportions})


def _resolve_pair(result: xr.DataTree, model: Any) -> tuple[xr.DataTree, pm.Model | None]:
    """Return `result` and its checked model, which is None if the stored alpha suffices."""
    model = get_optional_model(model)
    if model is not None or _has_builder_alpha(result):
        return check_pair(result, model), model
    return result, resolve_component_model(result, None)


def _has_builder_alpha(result: xr.DataTree) -> bool:
    """Return whether `result` has all that `iterate_joined_alpha` reads."""
    parameters, spec = read_parameters(result), read_spec(result)
    required_roles = {"alpha", *spec.designs, *spec.random_intercepts}
    return bool(spec.builder and spec.family) and required_roles <= set(parameters)


def _proportions(
    model: pm.Model | None, result: xr.DataTree, var_names: Any, groups: Any
) -> list[Proportions | LazyProportions]:
    readers = {"theta": partial(_read_stored, result)}
    readers = readers if model is None else _find_readers(model, result)
    requested = list(readers) if var_names is None else np.atleast_1d(var_names).tolist()
    if unknown := [name for name in requested if name not in readers]:
        raise KeyError(f"The model has no {unknown} to recover. Choose among {list(readers)}.")
    found = [read(name) for name, read in readers.items() if name in requested]
    if groups is None:
        return found
    if not any(each.by_group for each in found):
        raise ValueError(f"`groups` chooses among fixed groups, and {requested} have none.")
    return [each.select(groups) if each.by_group else each for each in found]


def _find_readers(model: pm.Model, result: xr.DataTree) -> dict[str, Any]:
    """Return for each recoverable variable a function from its name to its proportions."""
    posterior, approximation = posterior_of(result), approximation_of(result)
    collapsed = DirichletMultinomialRV | CollapsedRV
    if not any(isinstance(distribution_node(rv).op, collapsed) for rv in model.basic_RVs):
        model = collapse_if_possible(model)
    observed = [rv for rv in model.observed_RVs if isinstance(rv.owner.op, DirichletMultinomialRV)]
    table_readers = {
        name: partial(
            Proportions, coords=coords_of(model, sizes), source=table, by_group=table.by_group
        )
        for name, sizes, table in table_posteriors(model, posterior, len(observed), approximation)
    }
    is_unique = len(observed) == 1 and "theta" not in {*table_readers, *model.named_vars}
    count_readers = {
        "theta" if is_unique else f"theta_{rv.name}": partial(_read_observed, rv, model, result)
        for rv in observed
    }
    if not (count_readers or table_readers):
        raise ValueError(
            "The model has nothing to recover: it has no pdm.DirichletCategorical, and none of its "
            "observed variables is a pdm.DirichletMultinomial."
        )
    return count_readers | table_readers


def _read_stored(result: xr.DataTree, name: str) -> Proportions | LazyProportions:
    """Read the proportions of a builder's counts from `result` alone."""
    if name in posterior_of(result) and name not in read_spec(result).recovered:
        name = f"{name}_{read_spec(result).roles['counts']}"
    counts = read_counts(result, read_spec(result).roles["counts"])
    coords = {"group": counts.groups, "category": counts.categories}
    profiles, blocks = Profiles.from_result(result), read_blocks(result)
    alpha_rows = np.zeros(counts.shape[0], np.int64) if profiles is None else profiles.of_group
    iterate_alpha = partial(iterate_joined_alpha, result)
    starts = None if blocks is None else blocks.starts
    return _build_proportions(name, coords, counts, iterate_alpha, alpha_rows, starts)


def _read_observed(
    rv: TensorVariable, model: pm.Model, result: xr.DataTree, name: str
) -> Proportions | LazyProportions:
    if name in model.named_vars:
        raise ValueError(f"The model has a variable of its own called {name!r}. Rename it.")
    _, a, *_ = rv.owner.op.dist_params(rv.owner)
    counts = observed_counts(model.rvs_to_values[rv])
    if counts is None:
        (dense,) = evaluate_constants([model.rvs_to_values[rv]])
        shape = dense.shape
        counts = trusted_counts(csr_array(dense.reshape(-1, shape[-1])))
    else:
        shape = counts.shape
    coords = coords_of(model, dict(zip(dims_of(model, rv.name, len(shape)), shape, strict=True)))
    levels, alpha_rows = shared_levels(a)
    if rv.name == get_model_spec(model).roles.get("counts") and _has_builder_alpha(result):
        # The draws are then the same with and without the model.
        iterate_alpha: AlphaIterator = partial(iterate_joined_alpha, result)
        alpha_rows = np.zeros(1, np.int64) if alpha_rows is None else alpha_rows
    else:
        iterate_alpha = partial(_iterate_graph, levels, model, posterior_of(result))
    if alpha_rows is None:
        _, (first,) = next(at_posterior([levels], model, posterior_of(result)))
        alpha_rows = np.arange(first[0, ..., 0].size).reshape(first.shape[1:-1])
    alpha_rows = np.broadcast_to(alpha_rows, shape[:-1]).ravel()
    starts = rv.owner.op.block_starts(rv.owner)
    return _build_proportions(name, coords, counts, iterate_alpha, alpha_rows, starts)


def _iterate_graph(
    alpha: TensorVariable, model: pm.Model, posterior: xr.Dataset
) -> Iterator[tuple[slice, np.ndarray]]:
    for span, (values,) in at_posterior([alpha], model, posterior):
        yield span, values.reshape(len(values), -1, values.shape[-1])


def _build_proportions(
    name: str,
    coords: dict[str, pd.Index],
    counts: Counts,
    iterate_alpha: AlphaIterator,
    alpha_rows: np.ndarray,
    block_starts: np.ndarray | None,
) -> Proportions | LazyProportions:
    if counts.lazy is not None and block_starts is None and not alpha_rows.any():
        return LazyProportions(name, coords, counts, iterate_alpha)
    conjugate = Conjugate(counts.compute().matrix, alpha_rows, block_starts)
    return Proportions(name, coords, CountPosterior(conjugate, iterate_alpha))


def _replace_variables(posterior: xr.Dataset, new: dict[str, xr.DataArray]) -> xr.Dataset:
    """Add variables, giving a dimension a new name where only some of its labels were drawn."""
    stale = [name for name in new if name in posterior]
    kept = posterior.drop_vars(stale)
    kept = kept.drop_dims(set(kept.dims) - {dim for each in kept.values() for dim in each.dims})
    for name, variable in new.items():
        partial_dims = [
            dim
            for dim in variable.dims[2:]
            if dim in kept.dims and variable.sizes[dim] != kept.sizes[dim]
        ]
        kept[name] = variable.rename({dim: f"{name}_{dim}" for dim in partial_dims})
    return kept
