"""Checks whether a value may be computed at its use, given the path conditions of its store."""

from collections.abc import Iterator

from compiler.ir.affine import Affine
from compiler.ir.expressions import (
    build_not,
    get_embedded_expressions,
    get_indices,
    get_loads,
    is_indirect,
    may_fail,
)
from compiler.ir.nodes import Buffer, Call, Expr, IndexValue, Load, Store
from compiler.ir.operations import Operation

Conditions = frozenset[Affine | Expr]


def may_move_to_use(producer: Store, user: Store) -> bool:
    """Return whether the conditions of `producer` hold wherever `user` reads its target.

    A conditional value can be unsafe to compute elsewhere, and a select may read it speculatively.
    Predicates matter only if the value may fail or loads indirectly.
    """
    value = producer.value
    is_unsafe = may_fail(value) or any(
        is_indirect(load) or load.buffer.role == "heap" for load in get_loads(value)
    )
    required = {*producer.guards, *(producer.predicates if is_unsafe else ())}
    return not required or all(
        required <= conditions for conditions in _find_read_conditions(user, producer.target.buffer)
    )


def _find_read_conditions(store: Store, buffer: Buffer) -> Iterator[Conditions]:
    """Yield the conditions that hold at each read of `buffer` in `store`."""

    def visit(expr: Expr, conditions: Conditions) -> Iterator[Conditions]:
        if isinstance(expr, Load) and expr.buffer == buffer:
            yield conditions
        if isinstance(expr, Call) and expr.function == Operation.LAZY_SELECT:
            condition, if_true, if_false = expr.operands
            yield from visit(condition, conditions)
            yield from visit(if_true, conditions | _get_implied_conditions(condition, True))
            yield from visit(if_false, conditions | _get_implied_conditions(condition, False))
        else:
            for part in (
                expr.operands
                if isinstance(expr, Call)
                else get_embedded_expressions(*get_indices(expr))
            ):
                yield from visit(part, conditions)

    for expr in get_embedded_expressions(*store.guards):
        yield from visit(expr, frozenset())
    conditions: Conditions = frozenset(store.guards)
    for predicate in store.predicates:
        yield from visit(predicate, conditions)
        conditions |= {predicate}
    for expr in (store.value, *get_embedded_expressions(*store.target.index)):
        yield from visit(expr, conditions)


def _get_implied_conditions(condition: Expr, outcome: bool) -> Conditions:
    if isinstance(condition, IndexValue):
        return frozenset(
            (condition.value if outcome else condition.value.negate_condition()).split_conjuncts()
        )
    return frozenset([condition if outcome else negate_condition(condition)])


def negate_condition(condition: Expr) -> Expr:
    """Return the negation of `condition`, cancelling a double negation."""
    if isinstance(condition, Call) and condition.function == Operation.LOGICAL_NOT:
        return condition.operands[0]
    return build_not(condition)
