"""Derive a `ModelSpec` for a result of format 1, which has none.

This is the only module that infers the role of a variable from its name. The names are those of
release 0.1.0, so they are literals here and never follow the builders.
"""

from dataclasses import replace

import numpy as np
import xarray as xr

from pymc_dirmult.results.format import FORMAT_ATTRIBUTE, get_group
from pymc_dirmult.results.spec import ModelSpec

_PROPORTION_ROLES = ("icc", "rho", "concentration", "pi", "alpha")
_POOLING_ROLES = ("typical_icc", "typical_rho", "typical_concentration", "block_sd")
_BLOCK_CONSTANTS = ("block_size", "label_of_category", "blocks_with_label", "group_in_block")
_OTHER_CONSTANTS = ("profile_of_group", "term_scale", "households", "buyers", "purchases_per_buyer")
_AUXILIARY = {
    "pi_seen": "pi",
    "block_raw": "concentration",
    "effect_raw": "effect",
    "dispersion_effect_raw": "dispersion_effect",
    "M_buyers": "M",
}


def migrate_format_1(result: xr.DataTree) -> ModelSpec:
    """Return the specification that the names and dimensions in `result` imply.

    `pymc.sample` records no format. Its results are migrated only if they have a builder's layout.
    """
    posterior, observed = get_group(result, "posterior"), get_group(result, "observed_data")
    is_versioned = FORMAT_ATTRIBUTE in result.attrs
    # Without a version, these may as well be variables that a hand-written model sampled.
    recovered = ["theta", "phi"] if is_versioned else []
    if _has_hierarchical_layout(result) and (is_versioned or _has_consistent_icc(result)):
        return replace(_migrate_hierarchical(result), recovered=recovered)
    has_tokens = _get_dims(observed, "w") == ("token",)
    has_clusters = _get_dims(posterior, "z") == ("group",) and "counts" in observed
    if not (is_versioned or has_tokens or has_clusters):
        return ModelSpec()
    roles = {name: name for name in _PROPORTION_ROLES} if {"alpha", "icc"} <= {*posterior} else {}
    if "collapsed_logp" in get_group(result, "sample_stats") or "approximation" in result.children:
        assignments = [str(name) for name in posterior if _is_integer_array(posterior[name])]
        return ModelSpec(1, roles=roles, assignments=assignments, recovered=recovered)
    return ModelSpec(1, family="dirichlet" if roles else None, roles=roles)


def _get_dims(group: xr.Dataset, name: str) -> tuple | None:
    """Return the dimensions of one draw or one observation of `name`, if `group` has it."""
    if name not in group:
        return None
    dims = group[name].attrs.get("sparse_dims", group[name].dims)
    return tuple(dim for dim in dims if dim not in ("chain", "draw"))


def _is_integer_array(variable: xr.DataArray) -> bool:
    return variable.dtype.kind in "iub" and variable.ndim > 2


def _has_hierarchical_layout(result: xr.DataTree) -> bool:
    posterior = get_group(result, "posterior")
    return (
        _get_dims(get_group(result, "observed_data"), "counts") == ("group", "category")
        and _get_dims(posterior, "alpha") == ("category",)
        and ("icc" in posterior or {"M", "K"} <= {*posterior})
        and ("effect" not in posterior or "effect_design" in get_group(result, "constant_data"))
    )


def _has_consistent_icc(result: xr.DataTree) -> bool:
    """Return whether ``alpha`` determines ``icc`` at the first draw, as in a builder's model."""
    posterior = get_group(result, "posterior")
    if "icc" not in posterior or "block_size" in get_group(result, "constant_data"):
        return True
    first = posterior[["alpha", "icc"]].isel(chain=0, draw=0, missing_dims="ignore")
    return np.allclose(first["icc"], 1 / (1 + first["alpha"].sum()))


def _migrate_hierarchical(result: xr.DataTree) -> ModelSpec:
    """Return the specification of a result of `hierarchical` or `nbd_dirichlet`."""
    posterior, data = get_group(result, "posterior"), get_group(result, "constant_data")
    effects = ("effect", "dispersion_effect")
    designs = {name: f"{name}_design" for name in effects if f"{name}_design" in data}
    suffix = "_effect_of_profile"
    factors = [str(name).removesuffix(suffix) for name in data if str(name).endswith(suffix)]
    intercepts = {
        f"{factor}_effect": {"levels": factor + suffix, "sd": f"{factor}_sd"} for factor in factors
    }
    auxiliary = dict(_AUXILIARY)
    for name, intercept in intercepts.items():
        auxiliary |= dict.fromkeys([name, f"{name}_raw"], intercept["sd"])
    constants = [*_BLOCK_CONSTANTS, *_OTHER_CONSTANTS, *designs.values()]
    constants += [intercept["levels"] for intercept in intercepts.values()]
    role_names = ["counts", *_POOLING_ROLES, *_PROPORTION_ROLES, *designs, *intercepts]
    role_names += [intercept["sd"] for intercept in intercepts.values()]
    spec = ModelSpec(
        format=1,
        builder="hierarchical",
        family="dirichlet",
        roles={name: name for name in role_names},
        auxiliary=auxiliary,
        designs=designs,
        random_intercepts=intercepts,
        constants={name: "" for name in constants if name in data},
    )
    if "totals" in get_group(result, "observed_data") or {"M", "K"} <= {*posterior}:
        roles = spec.roles | {name: name for name in ["M", "K", "totals"]}
        return replace(spec, builder="nbd_dirichlet", roles=roles)
    return replace(spec, options=_infer_pooling(posterior))


def _infer_pooling(posterior: xr.Dataset) -> dict[str, str]:
    """Return the option ``pooling``, unless ``var_names`` omitted the variables that show it."""
    if _get_dims(posterior, "icc") == ():
        return {"pooling": "complete"}
    if any(name in posterior for name in [*_POOLING_ROLES, "block_raw"]):
        return {"pooling": "partial"}
    return {"pooling": "none"} if {*_PROPORTION_ROLES} <= {*posterior} else {}
