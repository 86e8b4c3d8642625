"""Record the index of a labelled vector on the tensor that PyTensor converts it to.

``pm.Dirichlet.dist(series)`` converts its parameter before a model builder receives the
distribution, and PyTensor's conversion dispatcher is private.
"""

from typing import Any

import pandas as pd
import pymc as pm
import pytensor.tensor as pt
import xarray as xr
from pytensor.graph import Variable
from pytensor.tensor import TensorVariable, _as_tensor_variable

_convert_series_in_pymc = _as_tensor_variable.dispatch(pd.Series)
_convert_data_array_in_pymc = _as_tensor_variable.dispatch(xr.DataArray)


def get_labelled_vector(variable: Variable) -> pd.Series | xr.DataArray | None:
    """Return the Series or DataArray that `variable` was converted from, if any."""
    return getattr(variable.tag, "labelled_vector", None)


@_as_tensor_variable.register(pd.Series)
def _convert_series(series: pd.Series, *args: Any, **kwargs: Any) -> TensorVariable:
    tensor = _convert_series_in_pymc(series, *args, **kwargs)
    tensor.tag.labelled_vector = series
    return tensor


@_as_tensor_variable.register(xr.DataArray)
def _convert_data_array(array: xr.DataArray, *args: Any, **kwargs: Any) -> TensorVariable:
    """Accept only what can be the parameter of a prior: a vector, outside any model context.

    A model would read the array by position, so there PyMC's own behaviour applies.
    """
    if array.ndim != 1 or pm.Model.get_context(error_if_none=False) is not None:
        return _convert_data_array_in_pymc(array, *args, **kwargs)
    tensor = pt.as_tensor_variable(array.to_numpy(), *args, **kwargs)
    tensor.tag.labelled_vector = array
    return tensor
