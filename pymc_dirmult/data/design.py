"""Turn covariates into the columns of a design matrix by a formula."""

import re
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd

from pymc_dirmult.data.columns import cast_column, get_value_dtype, get_value_type, read_column
from pymc_dirmult.data.formula_expressions import (
    ExpressionEvaluator,
    find_column_names,
    is_encoded,
    varies_by_row,
)
from pymc_dirmult.data.formula_functions import cast_to_factor
from pymc_dirmult.data.formula_syntax import ParsedFormula, parse_formula
from pymc_dirmult.data.labels import as_labels, show, show_some
from pymc_dirmult.data.limits import check_memory
from pymc_dirmult.data.spelling import find_misspellings
from pymc_dirmult.data.suspects import LOOKALIKE_REMEDY, lookalikes
from pymc_dirmult.data.wide import check_header

_NUMBER = r"\s*[-+]?[$€£]?\d+([.,'’\s]\d+)*\s*%?\s*"


@dataclass(frozen=True)
class Formula:
    """A formula, with the encoding that it derived from the fitted rows.

    Attributes
    ----------
    text : str
        The formula as the user wrote it.
    parsed : ParsedFormula
    dtypes : dict
        The canonical dtype of each column that the formula reads.
    state : dict
        The levels, knots and other statistics of the fitted rows, by expression.
    columns : pandas.Index
        The fixed terms, without the intercept.
    centre, scale : ndarray
        Each column's mean, and its range if it has two values or else two standard deviations.
    factors : dict
        The levels of each column of the data that has random intercepts.
    """

    text: str
    parsed: ParsedFormula
    dtypes: dict[str, Any]
    state: dict[str, dict]
    columns: pd.Index
    centre: np.ndarray
    scale: np.ndarray
    factors: dict[str, pd.Index]

    @classmethod
    def fit(cls, text: str, data: pd.DataFrame, parameter: str) -> Self:
        """Fit `text`, such as ``"~ treatment + (1 | subject)"``, given for `parameter`."""
        if not isinstance(text, str):
            raise TypeError(f"{parameter} must be a formula such as '~ age'; got {text!r}.")
        state: dict[str, dict] = {}
        try:
            parsed = parse_formula(text, data.columns)
            rows = _read_fitted_rows(parsed, data)
            matrix = _build_matrix(parsed, rows, state)
            _check_term_columns(matrix)
            values = _get_finite_values(matrix, data.index)
        except ValueError as error:
            hint = _suggest_backticks(text, data.columns)
            raise ValueError(f"In the formula {parameter}={text!r}: {error}{hint}") from None
        columns = pd.Index(matrix.columns[1:].tolist(), dtype=str)
        two_valued = np.all((values == values.min(axis=0)) | (values == values.max(axis=0)), axis=0)
        scale = np.where(two_valued, np.ptp(values, axis=0), 2 * values.std(axis=0))
        centre = values.mean(axis=0)
        _check_rank(values - centre, scale, columns, parameter)
        factors = {
            name: as_labels(pd.factorize(rows[name], sort=True)[1], name)
            for name in parsed.random_intercepts
        }
        return cls(text, parsed, dict(rows.dtypes), state, columns, centre, scale, factors)

    @property
    def variables(self) -> list[str]:
        """The columns of the data that the fixed terms read."""
        return _find_variables(self.parsed)

    def matrix(self, data: pd.DataFrame) -> np.ndarray:
        """Return the fixed terms of any rows, in their own units, less the fitted rows' mean."""
        columns = {
            name: cast_column(read_column(data, name), self.dtypes[name]).array
            for name in self.variables
        }
        matrix = _build_matrix(self.parsed, pd.DataFrame(columns, data.index), self.state)
        return _get_finite_values(matrix, data.index) - self.centre

    def levels(self, data: pd.DataFrame, factor: str) -> np.ndarray:
        """Return each row's level of a random intercept, numbering new ones after the fitted."""
        known = self.factors[factor]
        if factor not in data:
            return len(known) + np.arange(len(data))
        column, fitted_dtype = read_column(data, factor), get_value_dtype(self.dtypes[factor])
        codes, labels = pd.factorize(cast_column(column, fitted_dtype))
        position = known.get_indexer(as_labels(labels, factor))
        value_types = get_value_type(fitted_dtype), get_value_type(column.dtype)
        if value_types == ("text", "numbers") and (position < 0).any():
            raise ValueError(
                f"The covariate {factor!r} was fitted as text, but has the number "
                f"{labels[position.argmin()]}. Convert it to text such as {show(known[0])}."
            )
        position[position < 0] = len(known) + np.arange(np.count_nonzero(position < 0))
        return position[codes]


def _find_variables(parsed: ParsedFormula) -> list[str]:
    return sorted(
        {name for tree in parsed.expressions.values() for name in find_column_names(tree)}
    )


def _suggest_backticks(text: str, column_names: pd.Index) -> str:
    """Return a remedy if `text` contains, unquoted, a column name that is not an identifier."""
    for name in column_names:
        is_special = isinstance(name, str) and re.search(r"[^\w.]|^\d", name)
        if is_special and re.search(rf"""(?<![\w`'"]){re.escape(name)}(?![\w`'"])""", text):
            return f" To name the column {name!r}, write `{name}` with the backticks."
    return ""


def _read_fitted_rows(parsed: ParsedFormula, data: pd.DataFrame) -> pd.DataFrame:
    """Return the validated columns of `data` that the formula reads, in canonical dtypes."""
    columns = {}
    for name in [*_find_variables(parsed), *parsed.random_intercepts]:
        if name not in data:
            check_header(data)
        column = read_column(data, name)
        if get_value_type(column.dtype) == "text":
            _check_text(column, is_factor=name in parsed.expressions)
        columns[name] = column.array
    return pd.DataFrame(columns, data.index)


def _check_text(column: pd.Series, is_factor: bool) -> None:
    """Raise for spurious levels: numbers that were read as text, or one level in two forms."""
    levels, name = pd.Index(column.unique()).astype(str), column.name
    for level in lookalikes(levels):
        raise ValueError(
            f"The level {level!r} of the covariate {name!r} differs from another only in its "
            f"spaces or its Unicode form. {LOOKALIKE_REMEDY}"
        )
    if column.dtype == "category":
        return
    frequencies = column.value_counts()
    for rare, common in find_misspellings(frequencies.index, frequencies.to_numpy()[None]):
        raise ValueError(
            f"The rare level {rare!r} of the covariate {name!r} differs from {common!r} only in "
            f"case or punctuation. Merge them with replace({rare!r}, {common!r}). If both are "
            "real, declare them with astype('category')."
        )
    if is_factor and len(levels) > 2:
        _check_numbers_as_text(column)


def _check_numbers_as_text(column: pd.Series) -> None:
    if get_value_type(column.dtype) != "text":
        return
    levels, name = pd.Index(column.unique()).astype(str), column.name
    if np.mean([bool(re.fullmatch(_NUMBER, level)) for level in levels[:1000]]) > 0.5:
        example = levels[np.argmax(pd.to_numeric(levels, errors="coerce").isna())]
        raise ValueError(
            f"The covariate {name!r} holds numbers as text, such as {example!r}, so each value "
            "would be a level. Correct stray cells and use pd.to_numeric, or read the file with "
            f"thousands= or decimal=. If they are levels, write C({name})."
        )


def _build_matrix(parsed: ParsedFormula, rows: pd.DataFrame, state: dict[str, dict]) -> Any:
    """Evaluate the factors on `rows`, and let formulaic form their contrasts and interactions."""
    from formulaic.errors import FormulaicError

    evaluator = ExpressionEvaluator(rows.reset_index(drop=True), state)
    factors = {}
    for source, tree in parsed.expressions.items():
        try:
            with np.errstate(all="ignore"):
                value = evaluator.evaluate_node(tree)
            factors[source] = _convert_factor(value, source, state.setdefault(source, {}))
        except (ArithmeticError, AttributeError, LookupError, TypeError, ValueError) as error:
            for name in find_column_names(tree) if isinstance(error, TypeError) else []:
                _check_numbers_as_text(rows[name])
            raise ValueError(f"The term {source!r} cannot be evaluated. {error}") from None
    no_columns = pd.DataFrame(index=evaluator.columns.index)
    try:
        with np.errstate(all="ignore"):
            return parsed.terms.get_model_matrix(no_columns, context=factors, na_action="ignore")
    except (FormulaicError, TypeError) as error:
        raise ValueError(f"The terms cannot be encoded. {error}") from None


def _convert_factor(value: Any, source: str, state: dict) -> Any:
    """Convert an evaluated factor to floats, or to a categorical with the fitted levels."""
    if not varies_by_row(value):
        raise ValueError(
            "It does not depend on the row. Name columns without quotes, and write arithmetic "
            "inside I(), as in I(age / age.max())."
        )
    if is_encoded(value):
        return value
    if value.dtype.kind in "biuf":
        return value.astype(float)
    if value.dtype.kind in "mM":
        raise ValueError(
            f"It has {get_value_type(value.dtype)}, which need a unit. For a trend per day write "
            f"I(({source} - {source}.min()).dt.days); for one level per value, C({source})."
        )
    factor = cast_to_factor(value, state)
    level_count = len(factor.cat.categories)
    check_memory(
        32.0 * len(factor) * level_count,
        f"The {level_count:,} levels of {source!r} in {len(factor):,} groups",
        f"Give them random intercepts, (1 | {source}), or convert dates to numbers",
    )
    return factor


def _check_term_columns(matrix: Any) -> None:
    """Raise if a term has no column, or if one column has overwritten another of its name."""
    for term, indices in matrix.model_spec.term_indices.items():
        if not indices:
            raise ValueError(
                f"The term {str(term)!r} is constant: a factor needs two or more levels among the "
                "groups. Leave it out."
            )
    names = pd.Index(matrix.model_spec.column_names)
    for name in names[names.duplicated()]:
        raise ValueError(f"Two terms are named {name!r}. Rename that column of data.")


def _get_finite_values(matrix: pd.DataFrame, row_labels: pd.Index) -> np.ndarray:
    """Return a model matrix without its intercept."""
    values = matrix.to_numpy(dtype=float)
    for row, column in np.argwhere(~np.isfinite(values))[:1]:
        raise ValueError(
            f"The term {matrix.columns[column]!r} is {values[row, column]} for "
            f"{show(row_labels[row])}. Correct the value, or transform it another way."
        )
    return values[:, 1:]


def _check_rank(centred: np.ndarray, scale: np.ndarray, columns: pd.Index, what: str) -> None:
    scaled = centred / np.where(scale > 0, scale, np.inf)
    own = np.abs(np.linalg.qr(scaled, mode="r").diagonal())
    own = np.pad(own, (0, len(columns) - own.size))
    for j in np.flatnonzero(own <= 1e-7 * np.linalg.norm(scaled, axis=0))[:1]:
        weights = np.linalg.lstsq(scaled[:, :j], scaled[:, j])[0]
        others = columns[:j][np.abs(weights) > 1e-6]
        fault = f"is collinear with {show_some(others)}" if len(others) else "is constant"
        raise ValueError(
            f"In the formula for {what}, the term {columns[j]!r} {fault}, so the data cannot tell "
            "its effect apart. Leave it out."
        )
