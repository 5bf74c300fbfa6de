"""Python integer arithmetic: exact on indices, and otherwise int64 with overflow checks."""

import operator
from collections.abc import Callable, Sequence
from itertools import product

from compiler.frontend.tensors.casts import (
    assume_in_range,
    coerce_value,
    from_truth_value,
    get_type_limits,
    get_value_limits,
    is_subrange,
)
from compiler.frontend.tensors.index_arithmetic import divide_sizes, wrap_index
from compiler.frontend.tensors.ir_builder import get_builder
from compiler.frontend.tensors.shapes import build_max
from compiler.frontend.tensors.values import (
    INT64_RANGE,
    SAFE_INT_RANGE,
    Index,
    Limits,
    Tensor,
    Value,
    create_scalar,
    from_affine,
    get_integer_parameters,
    get_scalar_type,
    is_integer,
    promote_types,
)
from compiler.ir.affine import Affine, build_equality_conditions, maximum, minimum, multiply_sizes
from compiler.ir.expressions import build_const
from compiler.ir.nodes import Call, Expr
from compiler.ir.operations import Operation

# Each maps `left - right` to an expression that is non-negative where the comparison holds.
_AFFINE_COMPARISONS: dict[str, Callable[[Affine], Affine]] = {
    "less": lambda difference: difference.negate_condition(),
    "less_equal": lambda difference: -difference,
    "greater": lambda difference: difference - 1,
    "greater_equal": lambda difference: difference,
    "equal": lambda difference: minimum(Affine(), *build_equality_conditions(difference, 0)),
    "not_equal": lambda difference: maximum(difference - 1, difference.negate_condition()),
}
_MONOTONIC_OPERATORS: dict[str, Callable[[int, int], int]] = {
    "add": operator.add,
    "subtract": operator.sub,
    "multiply": operator.mul,
}
_UNCHECKED_RANGE: Limits = (-3 << 61, 3 << 61)
# Adding a constant smaller than this cannot make an index overflow.
_MAX_UNCHECKED_OFFSET = 1 << 40
_INDEX_RANGE: Limits = (SAFE_INT_RANGE[0] // 4, SAFE_INT_RANGE[1] // 4)
_MAX_SIZE_PRODUCT, _MAX_SIZE_EXPONENT = 1 << 48, 4


def apply_index_operator(name: str, *operands: Value) -> Value | None:
    """Return the result of an operator if it is affine in the loop variables, else None."""
    left, right = (
        operand.value if isinstance(operand, Index) else Affine(int(operand))
        for operand in (operands[0], operands[-1])
    )
    if max(abs(left.constant), abs(right.constant)) > SAFE_INT_RANGE[1] // 4:
        return None
    if name in _AFFINE_COMPARISONS:
        return from_truth_value(
            get_builder().simplify_condition(_AFFINE_COMPARISONS[name](left - right))
        )
    right_constant = right.constant if right.is_constant else None
    match name:
        case "add" | "subtract":
            value = left + right if name == "add" else left - right
        case "positive" | "negative" | "invert":
            value = {"positive": left, "negative": -left, "invert": -left - 1}[name]
        case "absolute":
            value = build_max(left, -left)
        case "multiply" if left.is_constant or right.is_constant:
            value = left * right
        case "multiply" | "power" | "left_shift" if (
            left.is_invariant
            and right.is_invariant
            and not (name == "left_shift" and right.is_constant)
        ):
            return _apply_to_sizes(name, left, right, operands)
        case "floor_divide" if right_constant:
            value = left // right_constant
        case "remainder" if right_constant:
            value = left % right_constant
        case "floor_divide" if (quotient := divide_sizes(left, right)) is not None:
            value = quotient
        case "remainder" if right.is_invariant and get_builder().domain.implies(right - 1):
            get_builder().sizes.prefer_constant(right)
            if left.is_invariant:
                return None
            value = _wrap_loop_index(left, right)
        case "left_shift" | "right_shift" if (
            right_constant is not None and 0 <= right_constant < 62
        ):
            value = (
                left * (1 << right_constant)
                if name == "left_shift"
                else left // (1 << right_constant)
            )
        case "bitwise_and" if (
            right_constant and right_constant > 0 and not right_constant & (right_constant + 1)
        ):
            value = left % (right_constant + 1)
        case "divide":
            return None
        case _:
            for operand in (right, left):
                get_builder().sizes.prefer_constant(operand)
            return None
    scalar_type = promote_types(*map(get_scalar_type, operands))
    if (
        scalar_type is int
        and name not in ("multiply", "left_shift")
        and abs(value.constant) < _MAX_UNCHECKED_OFFSET
    ):
        return from_affine(value)
    return _as_exact_index(value, scalar_type)


def _as_exact_index(value: Affine, scalar_type: type) -> Value | None:
    """Return `value` as an index of `scalar_type`, or None if it may overflow."""
    is_exact = is_integer(scalar_type) and all(
        assume_in_range(Index(value), limits)
        for limits in (_INDEX_RANGE, get_type_limits(scalar_type))
    )
    return from_affine(value, scalar_type) if is_exact else None


def _apply_to_sizes(name: str, left: Affine, right: Affine, operands: Sequence[Value]) -> Value:
    """Return a product, a power or a shift of run-time sizes, or None if it is not an index.

    Sizes become constants where the result may exceed int64, since Python's integers are unbounded.
    """
    sizes = get_builder().sizes
    is_product = name == "multiply" or (name == "power" and right.is_constant)
    if is_product and right.is_constant and right.constant < 0:
        return None
    if is_product and (name == "multiply" or right.constant <= _MAX_SIZE_EXPONENT):
        factors = [left, right] if name == "multiply" else [left] * right.constant
        value = Affine.from_value(multiply_sizes(factors))
        # isl takes every product to be small, so the limits of its terms must be conditions.
        if all(
            sizes.assume_condition(_MAX_SIZE_PRODUCT + Affine.from_value(atom) * sign)
            for atom in value.parameters
            for sign in (1, -1)
        ):
            return _as_exact_index(value, promote_types(*map(get_scalar_type, operands)))
    for operand in (right,) if right.size_symbols else (left,):
        sizes.fix_symbols(operand)
    if name == "multiply":
        sizes.fix_symbols(left)
    return None


def _wrap_loop_index(index: Affine, size: Affine) -> Affine:
    """Return `index % size`, for a positive run-time `size`."""
    implies, assume = get_builder().domain.implies, get_builder().assume_condition
    if implies(index) and implies(size - index - 1):
        return index
    return wrap_index(index, size, assume(index + size) and assume(size * 2 - index - 1))


def apply_integer_operator(name: str, *operands: Value) -> Tensor:
    """Apply an operator whose operands and result are Python integers."""
    if len(operands) == 1:
        (operand,) = operands
        if name == "absolute":
            magnitude = max(map(abs, get_value_limits(operand)))
            expr = Call(
                Operation.MAXIMUM,
                (
                    _as_int64_expr(operand),
                    _as_int64_expr(apply_integer_operator("negative", operand)),
                ),
                "int64",
            )
            return _create_integer(expr, (0, magnitude), operand)
        return apply_integer_operator(
            *{"negative": ("subtract", 0, operand), "invert": ("subtract", -1, operand)}.get(
                name, ("add", operand, 0)
            )
        )
    operation, (left, right) = Operation(name), operands
    left_expr, right_expr = _as_int64_expr(left), _as_int64_expr(right)
    ranges = get_value_limits(left), get_value_limits(right)
    magnitude, right_magnitude = (max(map(abs, value_range)) for value_range in ranges)
    overflow_error = None
    if not get_builder().semantics.numba:
        overflow_error = get_builder().create_check_error(
            "OverflowError", "a Python integer is beyond int64"
        )
    if operation in _MONOTONIC_OPERATORS:
        corners = [_MONOTONIC_OPERATORS[name](*pair) for pair in product(*ranges)]
        result_range = (min(corners), max(corners))
        failure = None if is_subrange(result_range, _UNCHECKED_RANGE) else overflow_error
        result_range = (
            result_range
            if overflow_error or is_subrange(result_range, INT64_RANGE)
            else INT64_RANGE
        )
        return _create_integer(
            Call(operation, (left_expr, right_expr), "int64", failure), result_range, left, right
        )
    if operation in (Operation.FLOOR_DIVIDE, Operation.REMAINDER):
        expr = Call(operation, (left_expr, build_checked_divisor(right)), "int64")
        if operation == Operation.REMAINDER:
            return _create_integer(expr, (min(0, ranges[1][0]), max(0, ranges[1][1])), left, right)
        magnitude = magnitude // max(1, ranges[1][0]) + 1
        return _create_integer(
            expr,
            (0 if min(ranges[0][0], ranges[1][0]) >= 0 else -magnitude, magnitude),
            left,
            right,
        )
    if operation == Operation.LEFT_SHIFT:
        return apply_integer_operator("multiply", left, apply_integer_operator("power", 2, right))
    if operation == Operation.POWER:
        is_small = right_magnitude < 64 and magnitude**right_magnitude < SAFE_INT_RANGE[1]
        expr = Call(
            operation,
            (left_expr, _build_checked_count(right)),
            "int64",
            None if is_small else overflow_error,
        )
        upper_bound = max(1, magnitude**right_magnitude) if is_small else INT64_RANGE[1]
        is_positive = ranges[0][0] >= 0 and bool(is_small or overflow_error)
        return _create_integer(
            expr, (0 if is_positive else -upper_bound - 1, upper_bound), left, right
        )
    if operation == Operation.RIGHT_SHIFT:
        expr = Call(operation, (left_expr, _build_checked_count(right)), "int64")
        return _create_integer(expr, (min(0, ranges[0][0]), max(0, ranges[0][1])), left, right)
    upper_bound = 1 << max(magnitude, right_magnitude).bit_length()
    masks = [value_range[1] for value_range in ranges if value_range[0] >= 0]
    result_range = (
        (0, min(masks))
        if operation == Operation.BITWISE_AND and masks
        else (-upper_bound * (len(masks) < 2), upper_bound)
    )
    return _create_integer(
        Call(operation, (left_expr, right_expr), "int64"), result_range, left, right
    )


def build_checked_divisor(divisor: Value) -> Expr:
    """Return `divisor` as an expression, checked against zero if its range includes zero."""
    if not is_subrange((0, 0), get_value_limits(divisor)):
        return _as_int64_expr(divisor)
    failure = get_builder().create_check_error("ZeroDivisionError", "division by zero")
    return Call(Operation.ASSERT_NONZERO, (_as_int64_expr(divisor),), "int64", failure)


def _build_checked_count(count: Value) -> Expr:
    """Return a shift count or an exponent as an expression, checked if it may be negative."""
    if get_value_limits(count)[0] >= 0:
        return _as_int64_expr(count)
    failure = get_builder().create_check_error(
        "ValueError", "a shift or an integer's power cannot be negative"
    )
    return Call(
        Operation.ASSERT_IN_RANGE,
        (_as_int64_expr(count), build_const(0, "int64"), build_const(INT64_RANGE[1], "int64")),
        "int64",
        failure,
    )


def _as_int64_expr(value: Value) -> Expr:
    return coerce_value(value, int).element(())


def _create_integer(expr: Expr, value_range: Limits, *operands: Value) -> Tensor:
    limits = max(value_range[0], INT64_RANGE[0]), min(value_range[1], INT64_RANGE[1])
    return create_scalar(
        expr, int, integer_parameters=get_integer_parameters(*operands), limits=limits
    )
