"""Parses integer expressions in user input into SymPy expressions.

They are built from the syntax tree, since SymPy's own parsers call `eval`. SymPy is slow to import
and most kernels have no symbols, so each function imports it when it is called.
"""

import ast
import operator
import sys
from collections.abc import Callable, Mapping
from functools import cache
from itertools import pairwise
from typing import TYPE_CHECKING, Any, TypeGuard

from compiler.errors import UserError

if TYPE_CHECKING:
    import sympy

MAX_LENGTH = 500

MAX_EXPONENT = 64


def is_symbolic(value: object) -> TypeGuard[sympy.Basic]:
    """Return whether `value` is a SymPy expression. None exists before SymPy is imported."""
    if "sympy" not in sys.modules:
        return False
    import sympy

    return isinstance(value, sympy.Basic)


def get_symbol_names(value: int | sympy.Basic) -> set[str]:
    return set() if isinstance(value, int) else {symbol.name for symbol in value.free_symbols}


def build_power(base: Any, exponent: Any) -> Any:
    """Return an unevaluated power, as nested powers can take unbounded time to evaluate."""
    import sympy

    return sympy.Pow(base, exponent, evaluate=False)


@cache
def _get_operators() -> dict[type[ast.AST], Callable[..., Any]]:
    import sympy

    return {
        ast.Add: operator.add,
        ast.Sub: operator.sub,
        ast.Mult: operator.mul,
        ast.Div: operator.truediv,
        ast.FloorDiv: operator.floordiv,
        ast.Mod: operator.mod,
        ast.Pow: build_power,
        ast.USub: operator.neg,
        ast.Lt: sympy.Lt,
        ast.LtE: sympy.Le,
        ast.Gt: sympy.Gt,
        ast.GtE: sympy.Ge,
        ast.Eq: sympy.Eq,
        ast.NotEq: sympy.Ne,
        ast.And: sympy.And,
        ast.Or: sympy.Or,
        ast.Not: sympy.Not,
    }


def build_symbol(name: str) -> sympy.Symbol:
    import sympy

    return sympy.Symbol(name, integer=True)


def bind_symbols(expr: sympy.Basic, values: Mapping[str, int]) -> sympy.Basic:
    """Substitute `values` into `expr`, and evaluate the powers whose operands are within limits."""
    import sympy

    if isinstance(expr, sympy.Symbol):
        return sympy.Integer(values[expr.name]) if expr.name in values else expr
    parts = [bind_symbols(part, values) for part in expr.args]
    if isinstance(expr, sympy.Pow):
        if not all(isinstance(part, sympy.Rational) for part in parts):
            return build_power(*parts)
        if abs(parts[1]) > MAX_EXPONENT or abs(parts[0]) >= 1 << MAX_EXPONENT:
            raise TypeError("a power is too large")
    return expr.func(*parts) if parts else expr


def parse_text(text: str, error_type: type[UserError]) -> ast.expr:
    """Parse `text` as a Python expression. Raise `error_type` if it is invalid or too long."""
    if len(text) > MAX_LENGTH:
        raise error_type(f"`{text[:30]}...` is longer than {MAX_LENGTH} characters")
    try:
        return ast.parse(text.strip(), mode="eval").body
    except (SyntaxError, ValueError) as error:
        raise error_type(f"cannot parse `{text}`: {error.args[0]}") from error


def convert_to_sympy(node: ast.expr, error_type: type[UserError]) -> sympy.Basic:
    import sympy

    operators = _get_operators()

    def convert_node(node: ast.expr) -> sympy.Basic:
        match node:
            case ast.Constant(value=int(value)):
                return sympy.Integer(value)
            case ast.Name():
                return build_symbol(node.id)
            case ast.BinOp() if type(node.op) in operators:
                return operators[type(node.op)](convert_node(node.left), convert_node(node.right))
            case ast.UnaryOp() if type(node.op) in operators:
                return operators[type(node.op)](convert_node(node.operand))
            case ast.BoolOp():
                return operators[type(node.op)](*map(convert_node, node.values))
            case ast.Compare() if all(type(op) in operators for op in node.ops):
                operand_pairs = pairwise(map(convert_node, [node.left, *node.comparators]))
                comparisons = zip(node.ops, operand_pairs, strict=True)
                return sympy.And(*(operators[type(op)](*pair) for op, pair in comparisons))
        raise error_type(
            f"`{ast.unparse(node)}` is not made of integers, names, + - * / // % **, "
            "< <= == != >= > and `and`, `or`, `not`"
        )

    try:
        return convert_node(node)
    except (TypeError, ZeroDivisionError) as error:
        raise error_type(f"`{ast.unparse(node)}` has no value: {error}") from error
