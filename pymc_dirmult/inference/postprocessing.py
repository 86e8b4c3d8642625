"""The steps that follow sampling. An error in one of them never discards the draws."""

import inspect
import logging
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import pymc as pm
import xarray as xr

from pymc_dirmult._compat.model_view import hide_initial_values
from pymc_dirmult.results.description import describe_model
from pymc_dirmult.results.roles import assign_spec
from pymc_dirmult.results.spec import get_model_spec
from pymc_dirmult.results.storage import data_groups

_log = logging.getLogger(__name__)

# These keys of ``idata_kwargs`` are applied to the complete result, whichever sampler produced it.
_DEFERRED_KEYS = ("log_likelihood", "log_prior", "coords", "dims")
_DENSITY_FUNCTIONS = {
    "log_likelihood": pm.stats.compute_log_likelihood,
    "log_prior": pm.stats.compute_log_prior,
}


@contextmanager
def log_postprocessing_errors(consequence: str) -> Iterator[None]:
    """Log an exception or an interrupt with its `consequence`, and suppress it."""
    try:
        yield
    except (Exception, KeyboardInterrupt):
        _log.exception("%s. The draws are returned as they are.", consequence)


def add_data_groups(result: xr.DataTree, model: pm.Model) -> xr.DataTree:
    """Add the observed and constant data of `model` to `result` in place, and return it."""
    with log_postprocessing_errors("The data were not stored"):
        for name, group in data_groups(model).items():
            result[name] = group
    return result


def add_spec(result: xr.DataTree, model: pm.Model) -> xr.DataTree:
    """Return `result` with the specification of `model`, which was fitted, and the format."""
    spec = get_model_spec(model)
    with log_postprocessing_errors("The structure of the model was not recorded"):
        spec = describe_model(model)
    return assign_spec(result, spec)


def pop_deferred_options(options: dict[str, Any], model: pm.Model) -> dict[str, Any]:
    """Validate ``options["idata_kwargs"]``, and remove and return the keys that are deferred."""
    idata_kwargs = dict(options.pop("idata_kwargs", None) or {})
    valid_keys = inspect.signature(pm.to_inference_data).parameters
    if invalid_keys := sorted(idata_kwargs.keys() - valid_keys):
        raise TypeError(
            f"`idata_kwargs` has the keys {invalid_keys}, which pm.to_inference_data does not "
            f"accept. Use {list(_DEFERRED_KEYS)} or another of its parameters."
        )
    deferred = {key: idata_kwargs.pop(key) for key in _DEFERRED_KEYS if key in idata_kwargs}
    if idata_kwargs:
        options["idata_kwargs"] = idata_kwargs
    var_names = options.get("var_names")
    if var_names is not None and any(deferred.get(key) for key in _DENSITY_FUNCTIONS):
        missing_names = [rv.name for rv in model.free_RVs if rv.name not in var_names]
        if missing_names:
            raise ValueError(
                "The log densities in `idata_kwargs` require draws of every free variable. Add "
                f"{missing_names} to `var_names`."
            )
    return deferred


def apply_deferred_options(
    result: xr.DataTree, model: pm.Model, options: Mapping[str, Any]
) -> xr.DataTree:
    """Return `result` with the log densities, dimensions and coordinates in `options`."""
    for key, compute_density in _DENSITY_FUNCTIONS.items():
        if requested := options.get(key):
            with log_postprocessing_errors(f"The group {key} was not computed"):
                var_names = None if requested is True else requested
                view = hide_initial_values(model)
                compute_density(result, var_names=var_names, model=view, progressbar=False)
    dims, coords = options.get("dims") or {}, options.get("coords") or {}
    if dims or coords:
        with log_postprocessing_errors("The `dims` and `coords` of `idata_kwargs` were ignored"):
            result = result.map_over_datasets(lambda group: _relabel_group(group, dims, coords))
    return result


def _relabel_group(
    group: xr.Dataset, dims: Mapping[str, Sequence[str]], coords: Mapping[str, Any]
) -> xr.Dataset:
    """Rename the dimensions of the variables in `dims`, and then assign `coords`."""
    variables = {}
    for name, array in group.data_vars.items():
        old_dims = [dim for dim in array.dims if dim not in ("chain", "draw")]
        # A joint log density has none of its variable's dimensions.
        pairs = zip(old_dims, dims.get(str(name), ()), strict=False)
        renamed = {old: new for old, new in pairs if new not in (None, old)}
        variables[name] = array.drop_vars(renamed, errors="ignore").rename(renamed)
    relabelled = xr.Dataset(variables, attrs=group.attrs) if variables else group.copy()
    for dim, size in relabelled.sizes.items():
        if dim in coords:
            relabelled = relabelled.assign_coords({dim: list(coords[str(dim)])})
        elif dim not in relabelled.coords and dim not in group.dims:
            relabelled = relabelled.assign_coords({dim: range(size)})
    return relabelled
