"""Store a dataset of numbers and text in the constant data of a model."""

from typing import Any

import numpy as np
import pandas as pd
import pymc as pm
import xarray as xr

from pymc_dirmult.results.spec import add_constant


def store_dataset(model: pm.Model, dataset: xr.Dataset, prefix: str) -> dict[str, Any]:
    """Add each vector in `dataset` as a constant, and return the rest as a JSON object.

    Text is stored as codes. All names and dimensions start with `prefix`, so that selecting groups
    from a result leaves the dataset whole.
    """
    variables = {}
    for name, variable in dataset.items():
        values, levels = variable.to_numpy(), None
        if values.dtype.kind not in "biuf":
            values, unique_values = pd.factorize(values)
            levels = unique_values.tolist()
        add_constant(model, f"{prefix}{name}", values, f"{prefix}{variable.dims[0]}")
        variables[str(name)] = {"attrs": variable.attrs, "levels": levels}
    return {"prefix": prefix, "attrs": dataset.attrs, "variables": variables}


def read_dataset(constants: xr.Dataset, encoding: dict[str, Any]) -> xr.Dataset:
    """Invert `store_dataset`, given the `encoding` that it returned."""
    prefix, variables = encoding["prefix"], {}
    for name, fields in encoding["variables"].items():
        stored = constants[prefix + name]
        values = stored.to_numpy()
        if fields["levels"] is not None:
            values = np.array(fields["levels"], object)[values]
        variables[name] = str(stored.dims[0]).removeprefix(prefix), values, fields["attrs"]
    return xr.Dataset(variables, attrs=encoding["attrs"])
