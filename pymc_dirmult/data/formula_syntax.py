"""Parse a formula into its terms and random intercepts, without evaluating any of it."""

import ast
import re
from typing import Any, NamedTuple

import pandas as pd

from pymc_dirmult.data.formula_expressions import create_column_reference, parse_expression

_RANDOM_INTERCEPT = re.compile(
    r"(?:^|\+)\s*\(\s*1\s*\|\s*(?:`([^`]+)`|([^()|`]+?))\s*\)\s*(?=[-+]|$)"
)


class ParsedFormula(NamedTuple):
    """The parts of a formula.

    Attributes
    ----------
    terms : formulaic.Formula
        The fixed terms. Each factor is looked up by its source text, so formulaic evaluates none.
    expressions : dict
        The syntax tree of each factor, by its source text.
    random_intercepts : list of str
        The columns that have random intercepts.
    """

    terms: Any
    expressions: dict[str, ast.expr]
    random_intercepts: list[str]


def parse_formula(text: str, column_names: pd.Index) -> ParsedFormula:
    """Parse `text`, and raise `ValueError` if an operator would discard one of its operands."""
    import formulaic  # Slow to load, and most models have no formula.
    from formulaic.parser import DefaultFormulaParser
    from formulaic.parser.types import Factor, Term

    right_side = text.strip().removeprefix("~")
    random_intercepts = ["".join(groups) for groups in _RANDOM_INTERCEPT.findall(right_side)]
    fixed = _RANDOM_INTERCEPT.sub("", right_side).strip().strip("+") or "1"
    try:
        _check_right_side_only(fixed)
        factor_lists = [term.factors for term in formulaic.Formula(fixed)]
        if ["1"] not in ([factor.expr for factor in factors] for factors in factor_lists):
            raise ValueError("It needs its intercept: drop the 0 or -1.")
        _check_operators(DefaultFormulaParser().get_ast(fixed))
        expressions = {
            factor.expr: _parse_factor(factor, column_names)
            for factors in factor_lists
            for factor in factors
            if factor.eval_method is not Factor.EvalMethod.LITERAL
        }
    except (formulaic.errors.FormulaicError, SyntaxError) as error:
        reason = str(error).partition("\n")[0]
        raise ValueError(f"It has invalid syntax: {reason}") from None

    def convert_to_lookup(factor: Factor) -> Factor:
        return Factor(factor.expr, eval_method="lookup") if factor.expr in expressions else factor

    terms = formulaic.Formula([Term(map(convert_to_lookup, factors)) for factors in factor_lists])
    return ParsedFormula(terms, expressions, random_intercepts)


def _parse_factor(factor: Any, column_names: pd.Index) -> ast.expr:
    if factor.eval_method is factor.EvalMethod.LOOKUP:
        return create_column_reference(factor.expr)
    return parse_expression(factor.expr, column_names)


def _check_right_side_only(fixed: str) -> None:
    """Raise for ``~`` and ``|``. This precedes parsing, which evaluates parts of a left side."""
    from formulaic.parser.algos import tokenize

    tokens = list(tokenize(fixed))
    operators = "".join(token.token for token in tokens if token.kind is token.Kind.OPERATOR)
    # The parser also splits at a quoted tilde.
    if set(operators) & {"~", "|"} or any(token.token == "~" for token in tokens):
        raise ValueError(
            "It must have a right-hand side only, with random intercepts written (1 | column), "
            "as in '~ treatment + (1 | subject)'."
        )


def _check_operators(node: Any) -> None:
    """Raise where an operator on sets of terms has no effect, so arithmetic was intended."""
    if not hasattr(node, "operator"):
        return
    for operand in node.args:
        _check_operators(operand)
    symbol = node.operator.symbol
    *left_operands, right = [_get_term_names(operand) for operand in node.args]
    left = left_operands[0] if left_operands else set()
    if symbol == "-" and right != {"1"} and not left & right:
        operation = f"- {' - '.join(sorted(right))}"
    elif (symbol in {"^", "**"} and len(left) == 1) or (symbol in "*:/" and left == right):
        operation = f"{' + '.join(sorted(left))} {symbol} {' + '.join(sorted(right))}"
    else:
        return
    raise ValueError(
        f"{operation!r} has no effect, because {symbol} operates on sets of terms. Write "
        "arithmetic inside I(), as in I(after - before) or I(age**2)."
    )


def _get_term_names(node: Any) -> set[str]:
    """Return the terms of a syntax tree, each with its factors in sorted order."""
    return {":".join(sorted(factor.expr for factor in term.factors)) for term in node.to_terms()}
