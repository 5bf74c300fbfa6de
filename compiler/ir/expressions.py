"""Building, walking and rewriting expressions, including those inside indices."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from compiler.ir.affine import Affine, Opaque, Size
from compiler.ir.dtypes import (
    COMPLEX,
    FLOATS,
    HALVES,
    INTEGERS,
    ITEM_SIZES,
    Scalar,
    get_compute_dtype,
    load_dtype,
)
from compiler.ir.nodes import Call, Const, Expr, IndexValue, Load, Store
from compiler.ir.operations import Operation
from compiler.key_text import register_labels


@dataclass(frozen=True)
class Indirect(Opaque):
    """A data-dependent int64 expression used as an index or a bound."""

    value: Expr

    @cached_property
    def variables(self) -> frozenset[str]:
        return get_variables(self.value)

    def substitute(self, values: Mapping[str, Affine]) -> Affine:
        return self.replace_value(substitute_expr(self.value, values))

    def replace_value(self, value: Expr) -> Affine:
        return build_indirect_index(value, self.lower_bound, self.upper_bound)

    def __str__(self) -> str:
        return str(self.value) if isinstance(self.value, Load) else "(computed)"


def build_indirect_index(value: Expr, lower_bound: int, upper_bound: Size) -> Affine:
    """Return `value` as an index. The caller guarantees the inclusive bounds.

    An `upper_bound` that is not constant must be invariant and never less than `lower_bound`.
    """
    if isinstance(value, Const):
        return Affine(int(value.value.real))
    if isinstance(upper_bound, int):
        upper_bound = max(lower_bound, upper_bound)
    return Affine.from_value(Indirect(lower_bound, upper_bound, value))


def get_opaque_value(opaque: Opaque) -> Expr:
    assert isinstance(opaque, Indirect), "`Indirect` is the only subclass of `Opaque`"
    return opaque.value


def build_const(value: Scalar | np.generic, dtype: str) -> Const:
    """Return `value` as a constant of `dtype`, converted as by NumPy's `astype`."""
    if dtype not in ("bool", *COMPLEX) and isinstance(value, complex | np.complexfloating):
        value = value.real
    with np.errstate(all="ignore"):
        return Const(np.array(value).astype(load_dtype(dtype)).item(), dtype)


def build_cast(expr: Expr, dtype: str) -> Expr:
    if expr.dtype == dtype:
        return expr
    if isinstance(expr, Const):
        return build_const(load_dtype(expr.dtype).type(expr.value), dtype)
    if expr.dtype in HALVES:
        return build_cast(Call(Operation.CAST, (expr,), "float32"), dtype)
    if dtype in HALVES:
        return _build_narrowing_cast(expr, dtype)
    return Call(Operation.CAST, (expr,), dtype)


def _build_narrowing_cast(expr: Expr, dtype: str) -> Expr:
    """Convert `expr` to the 16-bit float `dtype` through float32, without double rounding."""
    match expr:
        case Call(Operation.CAST, (operand,), "float32") if operand.dtype == dtype:
            return operand
    # An integer that float32 would round is beyond the range of float16.
    is_wide_integer = dtype == "bfloat16" and expr.dtype in INTEGERS and ITEM_SIZES[expr.dtype] > 2
    if is_wide_integer or expr.dtype in ("float64", "complex128"):
        expr = Call(Operation.ROUND_TO_ODD, (build_cast(expr, "float64"),), "float64")
    return Call(Operation.CAST, (build_cast(expr, "float32"),), dtype)


def widen_half(expr: Expr) -> Expr:
    """Return `expr` in the dtype that it is computed in."""
    return build_cast(expr, get_compute_dtype(expr.dtype))


def build_not(test: Expr) -> Expr:
    return Call(Operation.LOGICAL_NOT, (test,), "bool")


def build_and(first: Expr, second: Expr) -> Expr:
    return Call(Operation.BITWISE_AND, (first, second), "bool")


def build_or(first: Expr, second: Expr) -> Expr:
    return Call(Operation.BITWISE_OR, (first, second), "bool")


def build_python_min_max(is_max: bool, first: Expr, second: Expr) -> Expr:
    """Return Python's `max` or `min` of two reals. It differs from NumPy's only for floats."""
    if first.dtype in HALVES:
        widened = build_python_min_max(is_max, widen_half(first), widen_half(second))
        return build_cast(widened, first.dtype)
    if first.dtype in FLOATS:
        operation = Operation.PYTHON_MAX if is_max else Operation.PYTHON_MIN
    else:
        operation = Operation.MAXIMUM if is_max else Operation.MINIMUM
    return Call(operation, (first, second), first.dtype)


def get_indices(expr: Expr) -> tuple[Affine, ...]:
    if isinstance(expr, Load):
        return expr.index
    return (expr.value,) if isinstance(expr, IndexValue) else ()


def get_embedded_expressions(*indices: Affine) -> list[Expr]:
    """Return the data-dependent expressions inside the affine `indices` or conditions."""
    return [get_opaque_value(opaque) for index in indices for opaque in index.opaques]


def is_indirect(load: Load) -> bool:
    return any(subscript.opaques for subscript in load.index)


def strip_index_checks(load: Load) -> Load:
    """Return `load` without the bounds checks of its affine indices, assumed to be in range."""

    def strip_check(opaque: Opaque) -> Affine:
        match get_opaque_value(opaque):
            case Call(Operation.ASSERT_INDEX, (IndexValue(value), _)):
                return value
        return Affine.from_value(opaque)

    return Load(load.buffer, tuple(subscript.map_opaques(strip_check) for subscript in load.index))


def walk_expressions(*exprs: Expr) -> Iterator[Expr]:
    """Yield each expression and its subexpressions, in pre-order."""
    stack = list(reversed(exprs))
    while stack:
        yield (expr := stack.pop())
        children = (
            expr.operands
            if isinstance(expr, Call)
            else get_embedded_expressions(*get_indices(expr))
        )
        stack += reversed(children)


def get_loads(*exprs: Expr) -> list[Load]:
    return [part for part in walk_expressions(*exprs) if isinstance(part, Load)]


def may_fail(*exprs: Expr) -> bool:
    """Return whether `exprs` contain a run-time check that raises or warns."""
    return any(isinstance(part, Call) and part.failure for part in walk_expressions(*exprs))


def may_raise(*exprs: Expr) -> bool:
    """Return whether `exprs` contain a run-time check that raises. Warnings do not count."""
    return any(
        isinstance(part, Call) and part.failure and not part.failure.is_warning
        for part in walk_expressions(*exprs)
    )


def is_speculatable(test: Expr) -> bool:
    """Return whether `test` is safe to evaluate anywhere, as every guard of a whole loop is."""
    return not may_fail(test) and not any(
        is_indirect(load) or load.buffer.role in ("argument", "result", "heap")
        for load in get_loads(test)
    )


def get_variables(expr: Expr) -> frozenset[str]:
    if isinstance(expr, Call):
        return frozenset().union(*map(get_variables, expr.operands))
    return frozenset().union(*(index.variables for index in get_indices(expr)))


def rewrite_expr(expr: Expr, transform: Callable[[Expr], Expr]) -> Expr:
    """Apply `transform` bottom-up to each subexpression and to `expr`."""
    return transform(rewrite_subexpressions(expr, transform))


def rewrite_subexpressions(expr: Expr, transform: Callable[[Expr], Expr]) -> Expr:
    match expr:
        case Call():
            operands = tuple([rewrite_expr(operand, transform) for operand in expr.operands])
            return Call(expr.function, operands, expr.dtype, expr.failure)
        case Load() if is_indirect(expr):
            return Load(
                expr.buffer, tuple(rewrite_index(subscript, transform) for subscript in expr.index)
            )
        case IndexValue():
            return IndexValue(rewrite_index(expr.value, transform), expr.dtype)
    return expr


def rewrite_index(index: Affine, transform: Callable[[Expr], Expr]) -> Affine:
    return index.map_opaques(
        lambda opaque: build_indirect_index(
            rewrite_expr(get_opaque_value(opaque), transform),
            opaque.lower_bound,
            opaque.upper_bound,
        )
    )


def restrict_to_loads(transform: Callable[[Load], Expr]) -> Callable[[Expr], Expr]:
    """Return an expression transform that applies `transform` to loads only."""
    return lambda expr: transform(expr) if isinstance(expr, Load) else expr


def substitute_load(load: Load, values: Mapping[str, Affine]) -> Load:
    return Load(load.buffer, tuple(subscript.substitute(values) for subscript in load.index))


def substitute_expr(expr: Expr, values: Mapping[str, Affine]) -> Expr:
    match expr:
        case Load():
            return substitute_load(expr, values)
        case IndexValue():
            return replace(expr, value=expr.value.substitute(values))
        case Call():
            operands = tuple([substitute_expr(operand, values) for operand in expr.operands])
            return Call(expr.function, operands, expr.dtype, expr.failure)
        case Const():
            return expr


register_labels(Indirect, "Indirect least greatest value")


def is_widened_sum(store: Store) -> bool:
    """Return whether `store` adds a float32 term to a float64 sum."""
    value = store.value
    return (
        store.is_sum
        and isinstance(value, Call)
        and value.function == Operation.CAST
        and (value.operands[0].dtype, value.dtype) == ("float32", "float64")
    )
