"""Read and write the specification of a result, and read its variables by their roles."""

import xarray as xr

from pymc_dirmult.results.format import FORMAT_ATTRIBUTE, FORMAT_VERSION, get_group, posterior_of
from pymc_dirmult.results.migrations import migrate_format_1
from pymc_dirmult.results.spec import SPEC_NAME, ModelSpec

_TO_ICC = {
    "icc": lambda icc: icc,
    "rho": lambda rho: rho**2,
    "concentration": lambda concentration: 1 / (1 + concentration),
}


def read_spec(result: xr.DataTree) -> ModelSpec:
    """Return the specification of `result`, which is empty if nothing is known of its model.

    The attribute takes precedence, because PyMC's predictive functions replace ``constant_data``.
    """
    if SPEC_NAME in result.attrs:
        return ModelSpec.from_json(result.attrs[SPEC_NAME])
    data = get_group(result, "constant_data")
    if SPEC_NAME in data and result.attrs.get(FORMAT_ATTRIBUTE) != 1:
        return ModelSpec.from_json(data[SPEC_NAME].to_numpy().tobytes())
    return migrate_format_1(result)


def assign_spec(result: xr.DataTree, spec: ModelSpec) -> xr.DataTree:
    """Return a shallow copy of `result` with `spec` and the format version as attributes."""
    result = result.copy()
    result.attrs = {**result.attrs, FORMAT_ATTRIBUTE: FORMAT_VERSION, SPEC_NAME: spec.to_json()}
    return result


def read_constants(result: xr.DataTree) -> xr.Dataset:
    """Return the builder's variables in ``constant_data``, without any that a user added."""
    data = get_group(result, "constant_data")
    return data[[name for name in read_spec(result).constants if name in data]]


def read_parameters(result: xr.DataTree, alpha: str | None = None) -> xr.Dataset:
    """Return the draws of the variables that have a role, each under the name of its role.

    A variable that `pymc.do` fixed is repeated for each draw. If `alpha` names another variable
    than the specification does, it is the only one returned.
    """
    posterior, spec = posterior_of(result), read_spec(result)
    roles = spec.roles
    if alpha not in (None, roles.get("alpha")):
        roles = {"alpha": str(alpha)}
    data = get_group(result, "constant_data")
    sampled = {role: posterior[name] for role, name in roles.items() if name in posterior}
    fixed = {role: data[name] for role, name in roles.items() if name in data}
    if not fixed.keys().isdisjoint([*_TO_ICC, "alpha"]):
        # The forms upstream of an intervention are draws from the prior.
        sampled = {role: draws for role, draws in sampled.items() if role not in _TO_ICC}
        for role in sorted(fixed.keys() & _TO_ICC.keys())[:1]:
            fixed["icc"] = _TO_ICC[role](fixed[role])
    sample_coords = {dim: posterior[dim].to_numpy() for dim in ("chain", "draw")}
    repeated = {role: value.expand_dims(sample_coords) for role, value in fixed.items()}
    return xr.Dataset(sampled | repeated)
