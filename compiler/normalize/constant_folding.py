"""Folds constants, and replaces loads from constant-valued temporaries by their expressions."""

from collections import Counter
from dataclasses import replace
from math import inf

import numpy as np

from compiler.ir.affine import Affine
from compiler.ir.dtypes import INTEGERS, load_dtype
from compiler.ir.expressions import (
    build_cast,
    build_const,
    get_loads,
    get_variables,
    may_fail,
    rewrite_expr,
    substitute_expr,
)
from compiler.ir.nodes import Block, Buffer, Call, Const, Expr, IndexValue, Load, Store
from compiler.ir.operations import Operation
from compiler.ir.routine_calls import is_span_access
from compiler.ir.traversal import filter_stores, get_stores, map_stores, rewrite_store
from compiler.normalize.simplify.expression_cost import may_be_duplicated

_TRUE, _FALSE = Const(True, "bool"), Const(False, "bool")


def fold_constants(body: Block) -> Block:
    write_counts = Counter(store.target.buffer for store in get_stores(body))
    formulas: dict[Buffer, Expr] = {}

    def propagate(expr: Expr) -> Expr:
        if isinstance(expr, Load) and expr.buffer in formulas and not is_span_access(expr):
            index = {f"#{axis}": position for axis, position in enumerate(expr.index)}
            return rewrite_expr(substitute_expr(formulas[expr.buffer], index), _fold_expr)
        return _fold_expr(expr)

    def visit(store: Store) -> Store:
        store = rewrite_store(store, propagate)
        buffer = store.target.buffer
        if (
            buffer.role == "temporary"
            and write_counts[buffer] == 1
            and (formula := _get_element_formula(store))
        ):
            formulas[buffer] = formula
        guards = tuple(part for guard in store.guards for part in guard.split_conjuncts())
        predicates = tuple(
            predicate for predicate in dict.fromkeys(store.predicates) if predicate != _TRUE
        )
        return replace(store, guards=guards, predicates=predicates)

    def may_run(store: Store) -> bool:
        return _FALSE not in store.predicates and not any(
            guard.is_constant for guard in store.guards
        )

    return filter_stores(map_stores(body, visit), may_run)


def _get_element_formula(store: Store) -> Expr | None:
    """Return the stored value in terms of the element's indices `#0`, `#1`, ...

    Return None if it is expensive, may fail, or depends on more than constants and scalar
    arguments.
    """
    value = store.value
    if store.reduction or not may_be_duplicated(value) or may_fail(value):
        return None
    if any(load.buffer.role not in ("constant", "scalar") for load in get_loads(value)):
        return None
    substitution = {
        loop: Affine.from_value(f"#{axis}") - position.constant
        for axis, position in enumerate(store.target.index)
        for loop in position.variables
        if position.terms == ((loop, 1),)
    }
    return (
        substitute_expr(value, substitution) if get_variables(value) <= set(substitution) else None
    )


def _get_max_magnitude(expr: Expr) -> float:
    """Return a bound on the magnitude of an int64 built from narrower integers, or inf."""
    match expr:
        case Const(int(value), "int64"):
            return abs(value)
        case Call(Operation.CAST, (narrow,), "int64") if (
            narrow.dtype in INTEGERS and "64" not in narrow.dtype
        ):
            return 1 << 32
        case Call(
            Operation.ADD | Operation.SUBTRACT | Operation.MAXIMUM | Operation.MINIMUM,
            operands,
            "int64",
        ):
            magnitude = sum(map(_get_max_magnitude, operands))
            return magnitude if magnitude < 1 << 62 else inf
    return inf


def _fold_expr(expr: Expr) -> Expr:
    match expr:
        case Load(Buffer(role="constant") as table) if expr.offset.is_constant:
            values, offset = (
                np.frombuffer(table.content, load_dtype(table.dtype)),
                expr.offset.constant,
            )
            # An out-of-range load is in a branch that is not taken.
            return build_const(values[offset], table.dtype) if 0 <= offset < values.size else expr
        case IndexValue(value, dtype) if value.is_constant:
            return build_const(value.constant >= 0 if dtype == "bool" else value.constant, dtype)
        case Call(Operation.LAZY_SELECT | Operation.WHERE, (Const(condition), if_true, if_false)):
            return if_true if condition else if_false
        case Call(Operation.MAXIMUM, (narrow, Const(int(bound)))) if bound < -_get_max_magnitude(
            narrow
        ):
            return narrow
        case Call(Operation.MINIMUM | Operation.LESS as function, (narrow, Const(int(bound)))) if (
            bound > _get_max_magnitude(narrow)
        ):
            return _TRUE if function == Operation.LESS else narrow
        case Call(Operation.ASSERT_TRUE, (Const(True),)):
            return _TRUE
        case Call(Operation.LOGICAL_NOT, (Call(Operation.LOGICAL_NOT, (condition,)),)):
            return condition
        case Call(Operation.CAST, (Const() as operand,), dtype, None):
            return build_cast(operand, dtype)
        case Call(function, operands, dtype, None) if isinstance(
            ufunc := getattr(np, function, None), np.ufunc
        ):
            numbers = [
                np.array(operand.value, operand.dtype)
                for operand in operands
                if isinstance(operand, Const)
            ]
            if len(numbers) == len(operands):
                with np.errstate(all="ignore"):
                    return build_const(ufunc(*numbers), dtype)
    return expr
