"""The functions, methods and constants that a formula may name.

A formula can come from a saved result, so nothing here accesses files or calls its arguments.
Names that start with a dot are methods and attributes of a column.
"""

import builtins
from collections.abc import Callable
from enum import Enum, auto
from functools import cache, partial
from operator import attrgetter
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import special

from pymc_dirmult.data.columns import cast_to_levels


class FunctionKind(Enum):
    """How the value for one row depends on the arguments."""

    ELEMENTWISE = auto()
    """On the same row of each argument."""
    PARAMETRIC = auto()
    """On the same row of the first argument; the other arguments are constants."""
    STATEFUL = auto()
    """As `PARAMETRIC`, and on what the function stores in ``_state`` for the fitted rows."""
    STATISTIC = auto()
    """On the fitted rows only."""


class FormulaFunction(NamedTuple):
    """A permitted function."""

    function: Callable
    kind: FunctionKind


ATTRIBUTES = {
    ".cat.codes",
    ".dt.day",
    ".dt.day_of_week",
    ".dt.day_of_year",
    ".dt.dayofweek",
    ".dt.dayofyear",
    ".dt.days",
    ".dt.hour",
    ".dt.minute",
    ".dt.month",
    ".dt.quarter",
    ".dt.weekday",
    ".dt.year",
}
_NAMES_BY_KIND = {
    FunctionKind.ELEMENTWISE: """
        abs pow round np.array np.asarray np.clip np.round np.where .abs .add .between .clip .div
        .eq .fillna .ge .gt .le .lt .mask .mul .ne .pow .round .sub .to_numpy .where
        .dt.day_name .dt.month_name .dt.total_seconds
    """,
    FunctionKind.PARAMETRIC: """
        np.digitize np.interp np.isin .astype .isin .map .replace .dt.strftime .str.contains
        .str.endswith .str.get .str.len .str.lower .str.replace .str.slice .str.split
        .str.startswith .str.strip .str.upper
    """,
    FunctionKind.STATISTIC: """
        len max min sum np.arange np.average np.datetime64 np.linspace np.max np.mean np.median
        np.min np.nanmax np.nanmean np.nanmedian np.nanmin np.nanstd np.percentile np.ptp
        np.quantile np.std np.sum np.timedelta64 np.unique np.var pd.Timedelta pd.Timestamp .count
        .max .mean .median .min .nunique .quantile .std .sum .unique .var
    """,
}
_NUMERIC_TRANSFORMS = ["bs", "cc", "center", "cr", "cs", "poly", "scale", "standardize"]
_CONTRASTS = ["Diff", "Helmert", "Poly", "Sum", "Treatment"]
_REGISTERED_CONTRASTS = ["SAS", "custom", "diff", "helmert", "poly", "sum", "treatment"]


@cache
def get_constants() -> dict[str, Any]:
    """Return the values that a formula may name, other than columns."""
    numbers = {f"np.{name}": getattr(np, name) for name in ["e", "inf", "nan", "pi"]}
    dtypes = {"bool": bool, "float": float, "int": int, "str": str}
    return numbers | dtypes | {"np.float64": float, "np.int64": int} | _get_contrasts()


def _get_contrasts() -> dict[str, Any]:
    from formulaic.transforms import TRANSFORMS

    registry = TRANSFORMS["contr"]
    registered = {f"contr.{name}": getattr(registry, name) for name in _REGISTERED_CONTRASTS}
    return registered | {name: TRANSFORMS[name] for name in _CONTRASTS}


@cache
def get_functions() -> dict[str, FormulaFunction]:
    """Return the functions that a formula may call, by name."""
    from formulaic.transforms import TRANSFORMS

    ufuncs = {
        f"np.{name}": ufunc
        for name, ufunc in vars(np).items()
        if isinstance(ufunc, np.ufunc) and ufunc.signature is None
    }
    ufuncs |= {name: ufuncs[f"np.{name}"] for name in ["exp", "exp2", "log", "log10", "log2"]}
    ufuncs |= {"exp10": special.exp10, "sqrt": np.sqrt}
    transforms = {name: TRANSFORMS[name] for name in _NUMERIC_TRANSFORMS}
    functions: dict[FunctionKind, dict[str, Any]] = {
        FunctionKind.ELEMENTWISE: _wrap_with_floats(ufuncs) | {"I": TRANSFORMS["I"]},
        FunctionKind.PARAMETRIC: {"hashed": TRANSFORMS["hashed"]},
        FunctionKind.STATEFUL: _wrap_with_floats(transforms) | {"C": _mark_categorical},
        FunctionKind.STATISTIC: _get_contrasts(),
    }
    functions[FunctionKind.STATEFUL]["pd.cut"] = _cut_values
    functions[FunctionKind.STATEFUL]["pd.qcut"] = _cut_quantiles
    for kind, names in _NAMES_BY_KIND.items():
        functions[kind] |= {name: _resolve_function(name) for name in names.split()}
    return {
        name: FormulaFunction(function, kind)
        for kind, by_name in functions.items()
        for name, function in by_name.items()
    }


def _resolve_function(name: str) -> Callable:
    if name.startswith("."):
        return partial(_call_method, name[1:])
    module, _, attribute = name.rpartition(".")
    return getattr({"": builtins, "np": np, "pd": pd}[module], attribute)


def _call_method(path: str, receiver: Any, /, *args: Any, **kwargs: Any) -> Any:
    return attrgetter(path)(receiver)(*args, **kwargs)


def _wrap_with_floats(functions: dict[str, Any]) -> dict[str, Callable]:
    return {name: partial(_call_with_floats, function) for name, function in functions.items()}


def _call_with_floats(function: Callable, values: Any, /, *args: Any, **kwargs: Any) -> Any:
    """Call `function` with integers converted to floats, whose powers cannot wrap around."""
    if isinstance(values, pd.Series) and values.dtype.kind in "iu":
        values = values.astype(float)
    return function(values, *args, **kwargs)


def cast_to_factor(values: pd.Series, state: dict, levels: Any = None) -> pd.Series:
    """Convert to a categorical of the given `levels`, or of those that the fitted rows have."""
    if "dtype" not in state:
        levels = pd.factorize(values, sort=True)[1] if levels is None else levels
        state["dtype"] = pd.CategoricalDtype(list(levels))
    return cast_to_levels(values, state["dtype"])


def _mark_categorical(
    values: pd.Series, *args: Any, levels: Any = None, _state: dict, **kwargs: Any
) -> Any:
    from formulaic.transforms import C

    factor = cast_to_factor(values, _state, levels)
    return C(factor, *args, levels=list(factor.cat.categories), **kwargs)


def _cut_values(values: pd.Series, bins: Any, *, _state: dict, **kwargs: Any) -> pd.Series:
    if "edges" not in _state:
        _state["edges"] = pd.cut(values, bins, retbins=True, **kwargs)[1]
    return pd.cut(values, _state["edges"], **kwargs)


def _cut_quantiles(values: pd.Series, q: Any, *, _state: dict, **kwargs: Any) -> pd.Series:
    if "edges" not in _state:
        _state["edges"] = pd.qcut(values, q, retbins=True, **kwargs)[1]
    return pd.cut(values, _state["edges"], include_lowest=True, **kwargs)
