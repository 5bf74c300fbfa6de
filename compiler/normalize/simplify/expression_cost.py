"""Decides which expressions are cheap enough to duplicate or to compute speculatively."""

from compiler.ir.expressions import may_raise, walk_expressions
from compiler.ir.nodes import Call, Expr
from compiler.ir.operations import CHEAP_OPERATIONS, Operation

_MAX_DUPLICATED_NODES = 8


def is_cheap(*exprs: Expr) -> bool:
    """Return whether `exprs` use only cheap operations and cannot raise."""
    calls = (part for part in walk_expressions(*exprs) if isinstance(part, Call))
    return all(call.function in CHEAP_OPERATIONS for call in calls) and not may_raise(*exprs)


def count_expr_nodes(expr: Expr) -> int:
    """Return the node count of `expr`. An FMA barrier is free, so it does not count."""
    return sum(
        not (isinstance(part, Call) and part.function == Operation.NO_CONTRACT)
        for part in walk_expressions(expr)
    )


def may_be_duplicated(expr: Expr) -> bool:
    return count_expr_nodes(expr) <= _MAX_DUPLICATED_NODES and is_cheap(expr)
