"""Failure conditions of checked calls, as expressions printable at any vector width.

These are the errors of Python's floats, `math` and `cmath`, conversions to integers, and NumPy's
warning on scalar overflow. Indices, assertions and int64 arithmetic have C formulas instead.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import reduce

from compiler.ir.dtypes import COMPLEX, COMPONENT_DTYPES, FLOATS, ITEM_SIZES, get_limits, is_inexact
from compiler.ir.expressions import build_and, build_cast, build_const, build_not, build_or
from compiler.ir.nodes import Call, CheckError, Const, Expr
from compiler.ir.operations import Operation

# For each function, the closed interval of valid operands. NaN never causes a domain error.
_SMALLEST_POSITIVE, _LARGEST_FINITE = math.ulp(0), math.nextafter(math.inf, 0)
DOMAINS = {
    Operation.SQRT: (0.0, math.inf),
    **dict.fromkeys(
        (Operation.LOG, Operation.LOG2, Operation.LOG10), (_SMALLEST_POSITIVE, math.inf)
    ),
    Operation.LOG1P: (math.nextafter(-1, 0), math.inf),
    **dict.fromkeys((Operation.ARCSIN, Operation.ARCCOS), (-1.0, 1.0)),
    Operation.ARCCOSH: (1.0, math.inf),
    Operation.ARCTANH: (math.nextafter(-1, 0), math.nextafter(1, 0)),
    **dict.fromkeys(
        (Operation.SIN, Operation.COS, Operation.TAN), (-_LARGEST_FINITE, _LARGEST_FINITE)
    ),
}
_OVERFLOWING = (Operation.EXP, Operation.EXP2, Operation.EXPM1, Operation.SINH, Operation.COSH)
_WITH_COMPLEX_POLES = (Operation.LOG, Operation.ARCTAN, Operation.ARCTANH)
_WITH_COMPLEX_OVERFLOW = (
    Operation.EXP,
    Operation.SIN,
    Operation.COS,
    Operation.TAN,
    Operation.SINH,
    Operation.COSH,
    Operation.TANH,
)
_TRUE = Const(True, "bool")


@dataclass(frozen=True)
class Check:
    """If the cheap test `trigger` holds, the call fails with the first of `cases` that holds."""

    trigger: Expr
    cases: Sequence[tuple[Expr, CheckError]]


def can_raise(function: str, dtype: str) -> bool:
    """Return whether the `math` or `cmath` counterpart of `function` can raise.

    If so, the call's `failure` is the domain error.
    """
    if dtype in COMPLEX:
        return function in (*_WITH_COMPLEX_POLES, *_WITH_COMPLEX_OVERFLOW)
    special_cases = (Operation.GAMMA, Operation.LGAMMA, Operation.FMOD, Operation.POWER)
    return function in (*DOMAINS, *_OVERFLOWING, *special_cases)


def has_check(call: Call) -> bool:
    """Return whether `get_check` describes how `call` fails."""
    return call.failure is not None and (
        call.failure.is_warning
        or call.function == Operation.CAST
        or is_inexact(call.operands[0].dtype)
    )


def get_check(call: Call, result: Expr) -> Check:
    """Return the run-time check of `call`, whose value is `result`.

    The check repeats `result` and the operands of `call`, so these should be variables.
    """
    assert call.failure
    failure, function, operands = call.failure, call.function, call.operands
    operand = operands[0]
    overflow = replace(failure, error="OverflowError", message="math range error")
    if failure.is_warning:
        return _get_wraparound_check(call, result, failure)
    match function:
        case Operation.ASSERT_NONZERO:
            return Check(_compare_with_constant(Operation.EQUAL, operand, 0), [(_TRUE, failure)])
        case Operation.CAST:
            lower_bound, upper_bound = get_limits(operand.dtype)
            allowed = (
                max(lower_bound, get_limits(call.dtype)[0]),
                min(upper_bound, get_limits(call.dtype)[1]),
            )
            return Check(_is_outside(operand, *allowed), [(_TRUE, failure)])
        case Operation.ASSERT_IN_RANGE:
            bounds = zip((Operation.GREATER_EQUAL, Operation.LESS_EQUAL), operands[1:], strict=True)
            is_inside = _build_conjunction(
                *(_build_predicate(name, operand, bound) for name, bound in bounds)
            )
            nan = replace(
                failure, error="ValueError", message="cannot convert float NaN to integer"
            )
            return Check(build_not(is_inside), [(_is_nan(operand), nan), (_TRUE, failure)])
        case Operation.POWER:
            return _get_power_check(call, result, failure, overflow)
        case Operation.ABSOLUTE | Operation.SQUARE:
            return Check(build_not(_is_finite(result)), [(_is_finite(operand), overflow)])
    if operand.dtype in COMPLEX:
        if function in _WITH_COMPLEX_POLES:
            return Check(_is_infinite(result), [(_is_finite(operand), failure)])
        is_invalid = _build_conjunction(_is_nan(result), build_not(_is_nan(operand)))
        cases = [(_is_finite(operand), overflow), (is_invalid, failure)]
        return Check(build_not(_is_finite(result)), cases)
    if function in DOMAINS:
        return Check(_is_outside(operand, *DOMAINS[function]), [(_TRUE, failure)])
    if function in _OVERFLOWING:
        return Check(_is_infinite(result), [(_is_finite(operand), overflow)])
    if function == Operation.FMOD:
        return Check(
            _is_nan(result), [(build_not(_build_disjunction(*map(_is_nan, operands))), failure)]
        )
    is_pole = _build_conjunction(
        _compare_with_constant(Operation.LESS_EQUAL, operand, 0), _is_integral(operand)
    )
    if function == Operation.LGAMMA:
        is_pole = _build_conjunction(is_pole, _is_finite(operand))
    return Check(
        build_not(_is_finite(result)), [(is_pole, failure), (_is_finite(operand), overflow)]
    )


def _get_power_check(call: Call, result: Expr, failure: CheckError, overflow: CheckError) -> Check:
    """`failure` is the error for zero to a negative power, where `**` and `math.pow` differ."""
    base, exponent = call.operands
    is_zero = _compare_with_constant(Operation.EQUAL, base, 0)
    if call.dtype in COMPLEX:
        real, imaginary = _split_components(exponent)
        has_pole = _build_disjunction(
            _compare_with_constant(Operation.LESS, real, 0),
            _compare_with_constant(Operation.NOT_EQUAL, imaginary, 0),
        )
        is_pole = _build_conjunction(is_zero, has_pole)
        is_overflow = _build_disjunction(
            _is_infinite(result), _build_conjunction(_is_finite(base), _is_finite(exponent))
        )
        return Check(
            _build_disjunction(is_pole, build_not(_is_finite(result))),
            [(is_pole, failure), (is_overflow, overflow)],
        )
    not_real = failure
    if failure.error != "ValueError":
        message = "a negative float to a fractional power is complex: convert it with `complex`"
        not_real = replace(failure, error="ValueError", message=message)
    are_finite = _build_conjunction(_is_finite(base), _is_finite(exponent))
    cases = [(is_zero, failure), (_is_nan(result), not_real), (_TRUE, overflow)]
    return Check(
        build_not(_is_finite(result)),
        [(_build_conjunction(are_finite, test), case) for test, case in cases],
    )


def _get_wraparound_check(call: Call, result: Expr, failure: CheckError) -> Check:
    """Return the overflow check for integers of at most 32 bits."""
    left, right, dtype = call.operands[0], call.operands[-1], call.dtype
    lower_bound = get_limits(dtype)[0]

    def build_binary(function: Operation, first: Expr, second: Expr) -> Expr:
        return Call(function, (first, second), first.dtype)

    def have_opposite_signs(*pairs: tuple[Expr, Expr]) -> Expr:
        differences = (build_binary(Operation.BITWISE_XOR, *pair) for pair in pairs)
        return _compare_with_constant(
            Operation.LESS, build_binary(Operation.BITWISE_AND, *differences), 0
        )

    def multiply_as(wide_dtype: str) -> Expr:
        return build_binary(
            Operation.MULTIPLY, build_cast(left, wide_dtype), build_cast(right, wide_dtype)
        )

    match call.function:
        case Operation.ADD if lower_bound:
            trigger = have_opposite_signs((left, result), (right, result))
        case Operation.ADD:
            trigger = _build_predicate(Operation.LESS, result, left)
        case Operation.SUBTRACT if lower_bound:
            trigger = have_opposite_signs((left, right), (left, result))
        case Operation.SUBTRACT:
            trigger = _build_predicate(Operation.LESS, left, right)
        case Operation.MULTIPLY:
            wide_dtype = f"{'' if lower_bound else 'u'}int{16 * ITEM_SIZES[dtype]}"
            trigger = _build_predicate(
                Operation.NOT_EQUAL, multiply_as(wide_dtype), build_cast(result, wide_dtype)
            )
            if dtype == "int32":
                # Vectors multiply float32 several times as fast as int64.
                estimate = Call(Operation.ABSOLUTE, (multiply_as("float32"),), "float32")
                return Check(
                    _compare_with_constant(Operation.GREATER, estimate, 2e9), [(trigger, failure)]
                )
        case Operation.FLOOR_DIVIDE:
            trigger = _build_conjunction(
                _compare_with_constant(Operation.EQUAL, left, lower_bound),
                _compare_with_constant(Operation.EQUAL, right, -1),
            )
        case _:
            trigger = _compare_with_constant(
                Operation.EQUAL if lower_bound else Operation.NOT_EQUAL, left, lower_bound
            )
    return Check(trigger, [(_TRUE, failure)])


def _build_predicate(function: Operation, *operands: Expr) -> Expr:
    return Call(function, operands, "bool")


def _compare_with_constant(function: Operation, value: Expr, number: float) -> Expr:
    return _build_predicate(function, value, build_const(number, value.dtype))


def _build_conjunction(*tests: Expr) -> Expr:
    nontrivial = [test for test in tests if test != _TRUE] or [_TRUE]
    return reduce(build_and, nontrivial)


def _build_disjunction(*tests: Expr) -> Expr:
    return reduce(build_or, tests)


def _is_outside(value: Expr, lower_bound: float, upper_bound: float) -> Expr:
    if value.dtype in FLOATS and lower_bound == -upper_bound:
        return _compare_with_constant(
            Operation.GREATER, Call(Operation.ABSOLUTE, (value,), value.dtype), upper_bound
        )
    if lower_bound == _SMALLEST_POSITIVE:
        return _compare_with_constant(Operation.LESS_EQUAL, value, 0)
    sides = zip(
        (Operation.LESS, Operation.GREATER),
        (lower_bound, upper_bound),
        get_limits(value.dtype),
        strict=True,
    )
    return _build_disjunction(
        *(
            _compare_with_constant(name, value, bound)
            for name, bound, limit in sides
            if bound != limit
        )
    )


def _split_components(value: Expr) -> list[Expr]:
    if value.dtype not in COMPLEX:
        return [value]
    return [
        Call(part, (value,), COMPONENT_DTYPES[value.dtype])
        for part in (Operation.REAL, Operation.IMAG)
    ]


def _test_components(function: Operation, combine: Callable[..., Expr], value: Expr) -> Expr:
    return combine(*(_build_predicate(function, part) for part in _split_components(value)))


def _is_nan(value: Expr) -> Expr:
    return _test_components(Operation.ISNAN, _build_disjunction, value)


def _is_infinite(value: Expr) -> Expr:
    return _test_components(Operation.ISINF, _build_disjunction, value)


def _is_finite(value: Expr) -> Expr:
    return _test_components(Operation.ISFINITE, _build_conjunction, value)


def _is_integral(value: Expr) -> Expr:
    return _build_predicate(Operation.EQUAL, value, Call(Operation.FLOOR, (value,), value.dtype))
