"""Columns of covariates: their canonical dtypes, and their representation in netCDF."""

from collections.abc import Hashable
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from pymc_dirmult.data.labels import show, show_some

_NUMERIC_OBJECT_TYPES = {"integer", "floating", "mixed-integer-float", "decimal", "boolean"}
_VALUE_TYPES = dict.fromkeys("biuf", "numbers") | {"M": "dates", "m": "durations"}


def read_column(data: pd.DataFrame, name: Hashable) -> pd.Series:
    """Return the column `name` in its canonical dtype. It must be unique and complete."""
    column_count = data.columns.tolist().count(name)
    if column_count == 0:
        raise ValueError(
            f"data has no column {name!r}. It has {show_some(data.columns, limit=20)}."
        )
    if column_count > 1:
        raise ValueError(f"data has {column_count} columns named {name!r}. Drop all but one.")
    if (is_missing := data[name].isna()).any():
        raise ValueError(
            f"The covariate {name!r} is missing for {show_some(data.index[is_missing])}. Fill it "
            "in, or drop those groups from the counts."
        )
    return _normalize_column(data[name])


def _normalize_column(column: pd.Series) -> pd.Series:
    """Convert to bool, int64, float64, datetime, timedelta, text or a categorical of these."""
    if isinstance(column.dtype, pd.ArrowDtype):
        import pyarrow as pa

        column = pa.array(column).to_pandas().set_axis(column.index).rename(column.name)
    if isinstance(column.dtype, pd.PeriodDtype | pd.IntervalDtype):
        column = column.astype("category")  # Retains the sort order, which text would not.
    if not isinstance(column.dtype, pd.CategoricalDtype):
        return _normalize_values(column)
    levels = _normalize_values(pd.Series(column.cat.categories))
    return column.cat.rename_categories(pd.Index(levels))


def _normalize_values(values: pd.Series) -> pd.Series:
    if values.dtype.kind == "O":
        object_type = pd.api.types.infer_dtype(values)
        if object_type in _NUMERIC_OBJECT_TYPES:
            values = pd.to_numeric(values)
        elif object_type in {"date", "datetime"}:
            values = pd.to_datetime(values)
        else:
            values = values.infer_objects()
    if values.dtype.kind in "mM":
        return values
    if values.dtype.kind not in "biuf":
        return values.astype(str)
    numbers = values.to_numpy()
    if numbers.dtype.kind == "f":
        numbers = numbers.astype(np.float64)
    elif numbers.dtype.kind in "iu" and numbers.max(initial=0) < 2**63:
        numbers = numbers.astype(np.int64)
    return pd.Series(numbers, values.index, name=values.name)


def get_value_dtype(dtype: Any) -> Any:
    """Return the dtype of a categorical's levels, or any other `dtype` unchanged."""
    return dtype.categories.dtype if isinstance(dtype, pd.CategoricalDtype) else dtype


def get_value_type(dtype: Any) -> str:
    """Return ``"numbers"``, ``"dates"``, ``"durations"`` or ``"text"``."""
    return _VALUE_TYPES.get(get_value_dtype(dtype).kind, "text")


def cast_column(column: pd.Series, fitted_dtype: Any) -> pd.Series:
    """Convert a canonical `column` of new rows to the dtype that it had in the fitted rows."""
    values = column.astype(get_value_dtype(column.dtype))
    value_dtype = get_value_dtype(fitted_dtype)
    actual_type, expected_type = get_value_type(values.dtype), get_value_type(value_dtype)
    try:
        if (actual_type, expected_type) == ("text", "dates"):
            values = pd.to_datetime(values, format="ISO8601")
        elif (actual_type, expected_type) == ("numbers", "text"):
            values = values.astype(str)  # The fitted column may have mixed numbers and text.
        elif actual_type != expected_type:
            raise TypeError
        with np.errstate(invalid="ignore"):
            converted = values.astype(value_dtype)
    except (TypeError, ValueError):
        raise ValueError(
            f"The covariate {column.name!r} was fitted as {expected_type} ({value_dtype}), but "
            f"has {actual_type} ({values.dtype}) such as {show_some(column.array, 1)}. Convert it "
            "to the fitted type."
        ) from None
    # An age of 30.5 is valid although the fitted ages were integers.
    is_truncated = expected_type == "numbers" and not (converted == values).all()
    values = values if is_truncated else converted
    if isinstance(fitted_dtype, pd.CategoricalDtype):
        return cast_to_levels(values, fitted_dtype)
    return values


def cast_to_levels(values: pd.Series, dtype: pd.CategoricalDtype) -> pd.Series:
    """Convert `values` to the categorical `dtype`, and raise for a value that is not a level."""
    codes = dtype.categories.get_indexer(pd.Index(values))
    if (codes < 0).any():
        source = "" if values.name is None else f" of {values.name!r}"
        raise ValueError(
            f"The value {show(values.iloc[codes.argmin()])}{source} is not one of the fitted "
            f"levels, {show_some(dtype.categories, limit=12)}. Use one of those."
        )
    return pd.Series(pd.Categorical.from_codes(codes, dtype=dtype), values.index, name=values.name)


def encode_frame(frame: pd.DataFrame) -> xr.Dataset:
    """Represent a frame of canonical columns as arrays of numbers and text.

    Variables are numbered, because netCDF restricts the characters of their names.
    """
    variables = {"row_label": _encode_values(frame.index, "row")}
    for index, (name, column) in enumerate(frame.items()):
        key = f"column_{index}"
        if isinstance(column.dtype, pd.CategoricalDtype):
            variables[f"{key}_levels"] = _encode_values(column.cat.categories, f"{key}_level")
            variables[f"{key}_levels"].attrs["ordered"] = int(column.cat.ordered)
            column = column.cat.codes
        variables[key] = _encode_values(pd.Index(column), "row")
        variables[key].attrs["column_name"] = name
    return xr.Dataset(variables, attrs={"column_count": frame.shape[1]})


def decode_frame(dataset: xr.Dataset) -> pd.DataFrame:
    """Invert `encode_frame`."""
    columns = {}
    for index in range(int(dataset.attrs["column_count"])):
        key = f"column_{index}"
        values = _decode_values(dataset[key])
        if (levels := dataset.get(f"{key}_levels")) is not None:
            is_ordered = bool(levels.attrs["ordered"])
            values = pd.Categorical.from_codes(values, _decode_values(levels), is_ordered)
        columns[dataset[key].attrs["column_name"]] = values
    return pd.DataFrame(columns, index=_decode_values(dataset["row_label"]))


def _encode_values(values: pd.Index, dim: str) -> xr.Variable:
    attrs = {}
    if isinstance(values.dtype, pd.DatetimeTZDtype):
        import pyarrow as pa

        attrs["time_zone"] = pa.array(values).type.tz
        values = values.tz_convert(None)
    array = values.to_numpy()
    if array.dtype.kind in "mM":
        # xarray's own encoding of times does not retain their resolution.
        attrs["time_dtype"] = str(array.dtype)
        array = array.view(np.int64)
    return xr.Variable(dim, array, attrs)


def _decode_values(variable: xr.DataArray) -> pd.Index:
    array = variable.to_numpy()
    if "time_dtype" in variable.attrs:
        array = array.astype(variable.attrs["time_dtype"])
    values = pd.Index(array)
    if "time_zone" in variable.attrs:
        return values.tz_localize("UTC").tz_convert(variable.attrs["time_zone"])
    return values
