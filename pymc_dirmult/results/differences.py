"""Describe how a model differs from the one that a result records."""

import math
from collections.abc import Collection, Iterator, Mapping
from typing import Any

import numpy as np
import pandas as pd
import pymc as pm
import xarray as xr
from pymc.pytensorf import extract_obs_data

from pymc_dirmult.data.counts import Counts
from pymc_dirmult.data.labels import show_some
from pymc_dirmult.distributions.constants import shape_of
from pymc_dirmult.distributions.sparse import observed_counts
from pymc_dirmult.results.description import (
    describe_model,
    find_collapsed_children,
    find_likelihood_data,
)
from pymc_dirmult.results.format import get_group
from pymc_dirmult.results.roles import read_spec
from pymc_dirmult.results.spec import ModelSpec, get_model_spec
from pymc_dirmult.results.storage import read_counts
from pymc_dirmult.rewrite.collapse import collapse
from pymc_dirmult.rewrite.dependence import Refusal
from pymc_dirmult.rewrite.labels import coords_of, dims_of
from pymc_dirmult.rewrite.values import Values

_FORMULA_OPTIONS = ("mean", "dispersion")


def find_differences(result: xr.DataTree, model: pm.Model) -> list[str]:
    """Describe each difference in data, labels or structure, as far as `result` records them."""
    recorded = read_spec(result)
    free_names = {rv.name for rv in model.free_RVs}
    if names := [name for name in recorded.collapsed or () if name in free_names]:
        try:
            model = collapse(model, names)
        except Refusal:
            return [f"the children of {show_some(names)}"]
    actual = describe_model(model)
    differences = [
        *compare_structure(recorded, actual, model),
        *find_input_differences(recorded, actual),
        *_compare_values(result, recorded, actual, model),
        *_compare_variables(result, recorded, model),
        *_compare_labels(result, recorded, model),
    ]
    return list(dict.fromkeys(differences))


def find_data_differences(result: xr.DataTree, model: pm.Model) -> list[str]:
    """Describe the differences in the observations and their labels only."""
    recorded, actual = read_spec(result), get_model_spec(model)
    return [
        *find_input_differences(recorded, actual),
        *_compare_observations(result, recorded, model),
        *_compare_labels(result, recorded, model),
    ]


def compare_structure(
    recorded: ModelSpec, actual: ModelSpec, model: pm.Model, names: Collection[str] | None = None
) -> Iterator[str]:
    """Compare builders, options and priors, and the graphs of all variables or of `names`."""
    is_recorded = recorded.has_builder_arguments or recorded.values is not None
    if recorded.builder != actual.builder and (
        is_recorded or (recorded.builder and actual.builder)
    ):
        yield _format_pair("the builder", recorded.builder, actual.builder)
        return
    for name in sorted(recorded.options.keys() & actual.options.keys()):
        if _normalize_option(name, recorded) != _normalize_option(name, actual):
            description = f"the formula {name}=" if name in _FORMULA_OPTIONS else f"{name}="
            yield _format_pair(description, recorded.options[name], actual.options[name])
    if recorded.has_builder_arguments:
        for name in _find_unequal_keys(recorded.priors, actual.priors):
            yield f"the prior or fixed value of {name!r}"
    if recorded.graph_version == actual.graph_version:
        # Collapsing changes the graphs of the children, but not the model.
        children = find_collapsed_children(model)
        for name, checksum in recorded.graphs.items():
            is_selected = names is None or name in names
            is_comparable = name in actual.graphs and children.get(name) not in recorded.graphs
            if is_selected and is_comparable and actual.graphs[name] != checksum:
                yield f"the distribution of {name!r}, or its parameters"
    if recorded.potentials is not None and names is None:
        for name in sorted({*recorded.potentials} ^ {*(actual.potentials or ())}):
            yield f"the potential {name!r}"


def _normalize_option(name: str, spec: ModelSpec) -> Any:
    value = spec.options[name]
    return "".join((value or "1").split()).lstrip("~") if name in _FORMULA_OPTIONS else value


def _format_pair(description: str, recorded: Any, actual: Any) -> str:
    return f"{description} ({recorded!r} in the result, {actual!r} in the model)"


def _find_unequal_keys(recorded: Mapping[str, Any], actual: Mapping[str, Any]) -> list[str]:
    return [key for key in {**recorded, **actual} if recorded.get(key) != actual.get(key)]


def find_input_differences(recorded: ModelSpec, actual: ModelSpec) -> list[str]:
    """Describe each data argument that differs between two calls of a builder."""
    if not (recorded.has_builder_arguments and actual.has_builder_arguments):
        return []
    return [f"the data ({name})" for name in _find_unequal_keys(recorded.inputs, actual.inputs)]


def _compare_values(
    result: xr.DataTree, recorded: ModelSpec, actual: ModelSpec, model: pm.Model
) -> Iterator[str]:
    """Compare observations and data variables: by checksum if possible, and else by value."""
    if recorded.values is not None:
        names = _find_unequal_keys(recorded.values, actual.values or {})
        yield from (f"the data of {name!r}" for name in names)
        return
    yield from _compare_observations(result, recorded, model)
    data, posterior = get_group(result, "constant_data"), get_group(result, "posterior")
    variables = find_likelihood_data(model)
    if recorded.builder and actual.builder and not recorded.has_builder_arguments:
        variables += [model[name] for name in recorded.constants if name in actual.constants]
        effects = [{*spec.designs, *spec.random_intercepts} for spec in (recorded, actual)]
        yield from (f"the formula for {name!r}" for name in sorted(effects[0] ^ effects[1]))
    for variable in variables:
        name = variable.name
        if name in posterior or (name in data and not _are_close(Values()[variable], data[name])):
            yield f"the data of {name!r}"


def _compare_observations(
    result: xr.DataTree, recorded: ModelSpec, model: pm.Model
) -> Iterator[str]:
    observed = get_group(result, "observed_data")
    for rv in model.observed_RVs if observed else ():
        counts = observed_counts(model.rvs_to_values[rv])
        if rv.name not in observed:
            # `pymc.sample` omits a count matrix that is too large to be dense.
            is_equal = counts is not None
        elif recorded.has_builder_arguments and _is_selection(observed, model, rv.name):
            is_equal = True
        else:
            is_equal = matches_observed_data(result, model, rv)
        if not is_equal:
            yield f"the data of {rv.name!r}"


def _is_selection(observed: xr.Dataset, model: pm.Model, name: str) -> bool:
    return observed[name].size < math.prod(shape_of(model.rvs_to_values[model[name]]))


def matches_observed_data(result: xr.DataTree, model: pm.Model, rv: Any) -> bool:
    """Return whether `result` has the observations of `rv` that `model` has."""
    observed, value = get_group(result, "observed_data"), model.rvs_to_values[rv]
    if rv.name not in observed:
        return False
    counts = observed_counts(value)
    if counts is None and "sparse_dims" not in observed[rv.name].attrs:
        return _are_close(extract_obs_data(value), observed[rv.name])
    if counts is None:
        return _are_close(extract_obs_data(value), read_counts(result, rv.name).matrix.toarray())
    return _have_equal_counts(read_counts(result, rv.name), counts)


def _have_equal_counts(recorded: Counts, actual: Counts) -> bool:
    return recorded.shape == actual.shape and recorded.checksum == actual.checksum


def _are_close(actual: Any, recorded: Any) -> bool:
    """Compare with an array of a result, in which ArviZ may store a scalar as a vector."""
    if not isinstance(actual, np.ndarray | np.generic):
        return True
    actual, recorded = np.atleast_1d(actual, np.asarray(recorded))
    if actual.shape != recorded.shape:
        return False
    if actual.dtype.kind != "f":
        return np.array_equal(actual, recorded)
    tolerance = 1e-12 * np.abs(actual[np.isfinite(actual)]).max(initial=0)
    return np.allclose(actual, recorded, rtol=0, atol=tolerance, equal_nan=True)


def _compare_variables(result: xr.DataTree, recorded: ModelSpec, model: pm.Model) -> Iterator[str]:
    """Find variables that are observed or fixed in the result only, or differ in their shapes."""
    posterior = _select_sampled(result, recorded, model)
    observed = get_group(result, "observed_data")
    cell_dims = [array.dims for array in observed.values() if "sparse_dims" in array.attrs]
    observed_names = {rv.name for rv in model.observed_RVs}
    for name, array in observed.items():
        is_cell_index = array.dims in cell_dims and "sparse_dims" not in array.attrs
        if recorded.values is None and not is_cell_index and name not in observed_names:
            yield f"the data of {name!r}"
    data = get_group(result, "constant_data")
    yield from (f"the data of {var.name!r}" for var in model.unobserved_RVs if var.name in data)
    if recorded.has_builder_arguments:
        return
    for rv in model.free_RVs:
        if rv.name in posterior:
            shape = posterior[rv.name].transpose("chain", "draw", ...).shape[2:]
            if shape != shape_of(rv):
                yield _format_pair(f"the shape of {rv.name!r}", shape, shape_of(rv))


def _compare_labels(result: xr.DataTree, recorded: ModelSpec, model: pm.Model) -> Iterator[str]:
    """Compare coordinates. A selection of rows is accepted where checksums identify the data."""
    groups = [get_group(result, name) for name in ("observed_data", "constant_data")]
    groups.append(_select_sampled(result, recorded, model))
    constants = [model[name] for name in recorded.constants if name in model.named_vars]
    free_dims = _list_dims(model, model.free_RVs)
    has_checksums = recorded.has_builder_arguments or recorded.values is not None
    for dim in _list_dims(model, [*model.basic_RVs, *constants]):
        indexes = [group.indexes[dim] for group in groups if dim in group.indexes]
        if not indexes:
            continue
        (labels,) = coords_of(model, {dim: 0}).values()
        if labels.empty or _have_equal_labels(indexes[0], labels):
            continue
        may_be_selected = has_checksums and dim not in free_dims and len(indexes[0]) < len(labels)
        if not (may_be_selected and indexes[0].isin(labels).all()):
            yield (
                f"the {dim!r} labels ({show_some(indexes[0])} in the result, {show_some(labels)} "
                "in the model)"
            )


def _select_sampled(result: xr.DataTree, recorded: ModelSpec, model: pm.Model) -> xr.Dataset:
    """Return the draws of the variables of `model`. Recovered ones may cover only some groups."""
    posterior, names = get_group(result, "posterior"), model.named_vars.keys() - recorded.recovered
    return posterior[[name for name in posterior if name in names]]


def _list_dims(model: pm.Model, variables: list) -> list[str]:
    return list(dict.fromkeys(d for var in variables for d in dims_of(model, var.name, var.ndim)))


def _have_equal_labels(recorded: pd.Index, actual: pd.Index) -> bool:
    if len(recorded) != len(actual):
        return False
    return recorded.equals(actual) or [*map(str, recorded)] == [*map(str, actual)]
