"""Evaluate the Python expressions of a formula, such as ``I(age - np.mean(age))``.

Expressions are interpreted, never passed to `eval`. The interpreter admits only operations under
which a row's value depends on that row and on statistics of the fitted rows, which it stores.
"""

import ast
import operator
import re
from collections.abc import Callable, Container
from dataclasses import dataclass, field
from functools import partial, reduce
from typing import Any, NoReturn

import numpy as np
import pandas as pd

from pymc_dirmult.data.columns import cast_to_levels
from pymc_dirmult.data.formula_functions import (
    ATTRIBUTES,
    FunctionKind,
    get_constants,
    get_functions,
)

_STRING_OR_QUOTED_NAME = re.compile(r"""'(?:\\.|[^'\\])*'|"(?:\\.|[^"\\])*"|`([^`]*)`""")
_ACCESSORS = {"cat", "dt", "str"}
_ARITHMETIC_OPERATORS: dict[type, Callable] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
    ast.Pow: operator.pow,
    ast.UAdd: operator.pos,
    ast.USub: operator.neg,
}
_BOOLEAN_OPERATORS: dict[type, Callable] = {
    ast.BitAnd: operator.and_,
    ast.BitOr: operator.or_,
    ast.Invert: np.logical_not,
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
}


def parse_expression(source: str, column_names: Container) -> ast.expr:
    """Parse `source`, with every reference to a column rewritten to ``Q("name")``."""

    def replace_backticks(match: re.Match) -> str:
        return match[0] if match[1] is None else f"Q({match[1]!r})"

    tree = ast.parse(_STRING_OR_QUOTED_NAME.sub(replace_backticks, source).strip(), mode="eval")
    return _ColumnResolver(column_names).visit(tree.body)


def create_column_reference(name: str) -> ast.expr:
    """Return the expression ``Q(name)``."""
    return ast.Call(ast.Name("Q"), [ast.Constant(name)], [])


def find_column_names(tree: ast.expr) -> list[str]:
    """List the columns that a parsed expression reads."""
    return [name for node in ast.walk(tree) if (name := _get_column_name(node)) is not None]


def _get_column_name(node: ast.AST) -> str | None:
    match node:
        case ast.Call(ast.Name("Q"), [ast.Constant(str(name))], []):
            return name
    return None


def _get_dotted_name(node: ast.AST) -> str | None:
    match node:
        case ast.Name(name):
            return name
        case ast.Attribute(value, attribute) if (prefix := _get_dotted_name(value)) is not None:
            return f"{prefix}.{attribute}"
    return None


@dataclass
class _ColumnResolver(ast.NodeTransformer):
    """Rewrite names to column references. A called name is a function, even if a column has it."""

    column_names: Container

    def visit(self, node: ast.AST) -> Any:
        name = _get_dotted_name(node)
        if name is not None and name in self.column_names:
            return create_column_reference(name)
        if name in get_constants():
            return node
        if isinstance(node, ast.Name):
            return create_column_reference(node.id)
        if isinstance(node, ast.Call):
            return self._resolve_call(node)
        return self.generic_visit(node)

    def _resolve_call(self, node: ast.Call) -> ast.Call:
        name = _get_dotted_name(node.func)
        is_function = name is not None and ("." not in name or self._is_in_module(name))
        if not is_function:
            self.generic_visit(node.func)
        node.args = [self.visit(argument) for argument in node.args]
        node.keywords = [self.visit(keyword) for keyword in node.keywords]
        return node

    def _is_in_module(self, name: str) -> bool:
        root = name.partition(".")[0]
        is_module = root in {"contr", "np", "pd"} and root not in self.column_names
        return is_module or name in get_functions()


@dataclass
class ExpressionEvaluator:
    """Evaluate parsed expressions on `columns`, which have a default index.

    Values that vary by row are Series or formulaic's ``FactorValues``; all others are constants.
    The first evaluation stores the statistics of its rows in `state`, and later ones reuse them.
    """

    columns: pd.DataFrame
    state: dict[str, dict] = field(default_factory=dict)

    def evaluate_node(self, node: ast.expr) -> Any:
        """Return the value of `node`, or raise `ValueError` if it is not permitted."""
        if (column_name := _get_column_name(node)) is not None:
            return self.columns[column_name].copy()
        if (name := _get_dotted_name(node)) in get_constants():
            return get_constants()[name]
        match node:
            case ast.Constant(value):
                return value
            case ast.List(elements) | ast.Tuple(elements):
                return self._evaluate_constants(elements)
            case ast.Dict(keys, values) if None not in keys:
                key_values = self._evaluate_constants(keys)
                return dict(zip(key_values, self._evaluate_constants(values), strict=True))
            case ast.BinOp(left, operation, right):
                return self._apply_operator(operation, [left, right])
            case ast.UnaryOp(operation, operand):
                return self._apply_operator(operation, [operand])
            case ast.Compare(left, operations, comparators):
                pairs = zip(operations, [left, *comparators], comparators, strict=False)
                results = [self._apply_operator(op, operands) for op, *operands in pairs]
                return reduce(operator.and_, results)
            case ast.Attribute():
                return self._evaluate_attribute(node)
            case ast.Subscript(ast.Attribute(receiver, "str"), index):
                return self.evaluate_node(receiver).str[self._evaluate_constants([index])[0]]
            case ast.Slice(lower, upper, step):
                bounds = [bound or ast.Constant(None) for bound in (lower, upper, step)]
                return slice(*self._evaluate_constants(bounds))
            case ast.Call():
                return self._evaluate_call(node)
        _raise_unsupported(f"The syntax {type(node).__name__}")

    def _evaluate_constants(self, nodes: list) -> list:
        values = [self.evaluate_node(node) for node in nodes]
        if any(map(varies_by_row, values)):
            _raise_unsupported("A column inside a list, a dict or an index")
        return values

    def _apply_operator(self, operation: ast.AST, operand_nodes: list) -> Any:
        operator_type = type(operation)
        if operator_type is ast.BitXor:
            raise ValueError("In Python ^ is the exclusive or. Write ** for a power.")
        if operator_type not in _ARITHMETIC_OPERATORS | _BOOLEAN_OPERATORS:
            _raise_unsupported(f"The operator {operator_type.__name__}")
        operands = [self.evaluate_node(operand) for operand in operand_nodes]
        _check_broadcast(operands)
        if operator_type in _BOOLEAN_OPERATORS:
            return _BOOLEAN_OPERATORS[operator_type](*operands)
        # NumPy adds booleans by logical or, and products of integers can wrap around.
        minimum_dtype = float if operator_type in {ast.Mult, ast.Pow} else int
        promoted = [_promote_integers(operand, minimum_dtype) for operand in operands]
        return _ARITHMETIC_OPERATORS[operator_type](*promoted)

    def _evaluate_attribute(self, node: ast.Attribute) -> Any:
        receiver, path = _split_attribute(node)
        if path == ".values":
            return self.evaluate_node(receiver)
        if path not in ATTRIBUTES:
            _raise_unsupported(f"The attribute {path}")
        return operator.attrgetter(path[1:])(self.evaluate_node(receiver))

    def _evaluate_call(self, node: ast.Call) -> Any:
        name, argument_nodes = _get_dotted_name(node.func), node.args
        if name is None and isinstance(node.func, ast.Attribute):
            receiver, name = _split_attribute(node.func)
            argument_nodes = [receiver, *node.args]
        if name not in get_functions():
            _raise_unsupported(f"The function {name or ast.unparse(node.func)}")
        function, kind = get_functions()[name]
        state = self.state.setdefault(ast.dump(node), {})
        if "statistic" in state:
            return state["statistic"]
        args = [self.evaluate_node(argument) for argument in argument_nodes]
        kwargs = {_get_keyword(item): self.evaluate_node(item.value) for item in node.keywords}
        arguments = [*args, *kwargs.values()]
        if kind is FunctionKind.STATISTIC:
            value = function(*args, **kwargs)
            state["statistic"] = np.asarray(value) if pd.api.types.is_list_like(value) else value
            return state["statistic"]
        if kind is FunctionKind.ELEMENTWISE:
            _check_broadcast(arguments)
        elif not (args and varies_by_row(args[0])) or any(map(varies_by_row, arguments[1:])):
            raise ValueError(
                f"{name} takes a column, without quotes, as its first argument and constants as "
                "the others."
            )
        function = partial(function, _state=state) if kind is FunctionKind.STATEFUL else function
        value = function(*args, **kwargs)
        return _wrap_rows(value, state) if any(map(varies_by_row, arguments)) else value


def varies_by_row(value: Any) -> bool:
    """Return whether an evaluated expression has one value per row."""
    return isinstance(value, pd.Series) or is_encoded(value)


def is_encoded(value: Any) -> bool:
    """Return whether `value` is formulaic's ``FactorValues``, as ``C`` and ``bs`` return."""
    return hasattr(value, "__formulaic_metadata__")


def _wrap_rows(value: Any, state: dict) -> Any:
    """Convert a function's result to a type for which `varies_by_row` holds."""
    from formulaic.materializers import FactorValues

    if is_encoded(value):
        return value
    if np.ndim(value) == 2:
        return FactorValues(value)
    values = pd.Series(value)
    if isinstance(values.dtype, pd.CategoricalDtype) and not values.hasnans:
        # astype("category") would number the levels of the new rows alone.
        return cast_to_levels(values, state.setdefault("result_dtype", values.dtype))
    return values


def _split_attribute(node: ast.Attribute) -> tuple[ast.expr, str]:
    """Split ``x.dt.year`` into ``x`` and ``".dt.year"``."""
    if isinstance(node.value, ast.Attribute) and node.value.attr in _ACCESSORS:
        return node.value.value, f".{node.value.attr}.{node.attr}"
    return node.value, f".{node.attr}"


def _get_keyword(keyword: ast.keyword) -> str:
    # The `method` of pandas' fillna and replace reads neighbouring rows.
    if keyword.arg in {None, "hash_func", "inplace", "limit", "method", "out"}:
        _raise_unsupported(f"The argument {keyword.arg or '**'}")
    return str(keyword.arg)


def _promote_integers(value: Any, dtype: type) -> Any:
    if isinstance(value, pd.Series) and value.dtype.kind in "bi":
        return value.astype(dtype)
    return dtype(value) if isinstance(value, int | np.integer) else value


def _check_broadcast(operands: list) -> None:
    constants = [operand for operand in operands if not varies_by_row(operand)]
    has_array = any(isinstance(constant, list | dict | np.ndarray) for constant in constants)
    if has_array and len(constants) < len(operands):
        _raise_unsupported("Matching a list to the rows by position")


def _raise_unsupported(description: str) -> NoReturn:
    raise ValueError(
        f"{description} is not supported: a term may use only operations that can be repeated on "
        "new rows. Compute the term as a column of data, and name that column."
    )
