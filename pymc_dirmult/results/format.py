"""The format version that results carry, and the groups that say what kind they are."""

import xarray as xr

FORMAT_ATTRIBUTE = "pymc_dirmult_format"
FORMAT_VERSION = 2
# The group that a variational fit has, and a sampled one has not.
APPROXIMATION = "approximation"


def check_format_version(version: int) -> None:
    """Raise if a later release wrote the format `version`."""
    if version > FORMAT_VERSION:
        raise ValueError(
            f"The result has format {version}, and this release reads up to {FORMAT_VERSION}. "
            "Upgrade pymc_dirmult."
        )


def posterior_of(result: xr.DataTree) -> xr.Dataset:
    """Return the posterior of a result that this release can read."""
    if not isinstance(result, xr.DataTree) or "posterior" not in result.children:
        raise TypeError(
            "Expected a result with a posterior, as pdm.sample and pm.sample return, but got "
            f"{type(result).__name__}. Open a saved result with xarray.open_datatree."
        )
    check_format_version(result.attrs.get(FORMAT_ATTRIBUTE, FORMAT_VERSION))
    return result["posterior"].to_dataset()


def approximation_of(result: xr.DataTree) -> xr.Dataset | None:
    """Return the expected counts and the history of a variational fit, or None for any other."""
    posterior_of(result)
    return result[APPROXIMATION].to_dataset() if APPROXIMATION in result.children else None


def get_group(result: xr.DataTree, name: str) -> xr.Dataset:
    """Return the group `name`, which is empty if `result` does not have it."""
    return result[name].to_dataset() if name in result.children else xr.Dataset()
