"""Converts abstract values to tensors, indices, conditions and other scalar types."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from compiler.errors import KernelError
from compiler.frontend.tensors.ir_builder import as_expr, get_builder
from compiler.frontend.tensors.values import (
    INT64_RANGE,
    NUMBER_TYPES,
    PYTHON_SCALAR_TYPES,
    Condition,
    Function,
    Index,
    Limits,
    MaybeNone,
    NotStaticError,
    Object,
    SpecializationRequired,
    Tensor,
    TruthValue,
    Value,
    create_scalar,
    describe_value,
    get_dtype,
    get_numpy_type,
    get_scalar_type,
    get_shape,
    is_integer,
)
from compiler.ir.affine import Affine, Size, maximum
from compiler.ir.dtypes import (
    COMPLEX,
    DTYPES,
    INTEGERS,
    ITEM_SIZES,
    get_limits,
    is_real_float,
    load_dtype,
)
from compiler.ir.expressions import build_cast, build_const, build_indirect_index
from compiler.ir.nodes import MAX_DATA_SIZE, Call, Const, Expr, IndexValue, Load
from compiler.ir.operations import MODULAR_OPERATIONS, Operation

MAX_CONSTANT_BITS = 2048
# Data-dependent bounds and offsets are clamped to this. No loop runs that many iterations.
MAX_LOOP_BOUND = MAX_DATA_SIZE
_MAX_BOUND_OFFSET = 1 << 20


def fold_constants(function: Callable[..., Any], *operands: Any, **options: Any) -> Value:
    """Call `function` on constants at compile time, with Python's and NumPy's own arithmetic."""
    try:
        with np.errstate(all="ignore"):
            result = function(*operands, **options)
    except (ZeroDivisionError, OverflowError, IndexError, ValueError) as error:
        get_builder().emit_raise(
            next(
                error_class
                for error_class in type(error).__mro__
                if error_class.__module__ == "builtins"
            ).__name__,
            str(error),
        )
    except TypeError as error:
        raise KernelError(str(error)) from error
    if isinstance(result, int) and result.bit_length() > MAX_CONSTANT_BITS:
        raise KernelError(f"an integer constant is too large: over {MAX_CONSTANT_BITS} bits")
    return as_scalar_type(result.dtype)(result) if isinstance(result, np.generic) else result


def as_scalar_type(dtype: Value, default: type = np.float64) -> type:
    """Return the scalar type that a `dtype=` argument names, or `default` for None."""
    if dtype is None:
        return default
    if isinstance(dtype, str) and dtype in DTYPES:
        return load_dtype(dtype).type
    try:
        name = np.dtype(dtype).name if isinstance(dtype, str | type | np.dtype) else None
    except TypeError, ValueError, SyntaxError:
        name = None
    if name not in DTYPES:
        raise KernelError(
            f"{name or describe_value(dtype)} is not a supported dtype",
            hint=f"Convert to one of {', '.join(DTYPES)}.",
        )
    return get_numpy_type(name)


def as_tensor(value: Value) -> Tensor:
    if isinstance(value, Tensor):
        return value
    scalar_type = get_scalar_type(value)
    if isinstance(value, Condition):
        return create_scalar(IndexValue(value.inequality, "bool"), scalar_type)
    if isinstance(value, Index):
        return create_scalar(
            build_cast(IndexValue(value.value, "int64"), get_dtype(scalar_type)), scalar_type
        )
    if scalar_type is int and not is_subrange(get_value_limits(value), INT64_RANGE):
        raise KernelError(f"{value} is beyond int64", hint="Write it as `np.uint64` or a float.")
    return create_scalar(build_const(value, get_dtype(scalar_type)), scalar_type)


def get_value_limits(value: Value) -> Limits:
    """Return the inclusive range of an integer or a bool."""
    if isinstance(value, int | np.integer | np.bool_):
        return int(value), int(value)
    if isinstance(value, Index):
        value_range = get_builder().domain.get_value_range(value.value)
        return value_range.start, max(value_range.start, value_range.stop - 1)
    scalar_type = get_scalar_type(value)
    return value.limits if scalar_type is int else get_type_limits(scalar_type)


def get_type_limits(scalar_type: type) -> Limits:
    lower_bound, upper_bound = get_limits(get_dtype(scalar_type))
    return int(lower_bound), int(upper_bound)


def is_subrange(inner: Limits, outer: Limits) -> bool:
    return outer[0] <= inner[0] and inner[1] <= outer[1]


def assume_in_range(value: Value, limits: Limits) -> bool:
    """Return whether an integer is within `limits`, constraining run-time sizes if needed."""
    if is_subrange(get_value_limits(value), limits):
        return True
    if not (isinstance(value, Index) and get_builder().sizes.solved.symbols):
        return False
    return all(
        map(get_builder().assume_condition, (limits[1] - value.value, value.value - limits[0]))
    )


def cast_tensor(value: Value, scalar_type: type) -> Tensor:
    """Convert as NumPy's `astype` does: out-of-range integers wrap."""
    tensor, dtype = as_tensor(value), get_dtype(scalar_type)
    selection = tensor.selection and replace(
        tensor.selection, dense=cast_tensor(tensor.selection.dense, scalar_type)
    )
    return Tensor(
        tensor.shape,
        scalar_type,
        lambda index: build_cast(tensor.element(index), dtype),
        tensor.integer_parameters,
        selection=selection,
    )


def convert_unchecked(value: Value, scalar_type: type) -> Value:
    """Convert as Numba does: out-of-range integers wrap. A constant stays a constant."""
    if isinstance(value, NUMBER_TYPES):
        number = value % (1 << 64) if type(value) is int and is_integer(scalar_type) else value
        return scalar_type(build_const(number, get_dtype(scalar_type)).value)
    if get_scalar_type(value) is scalar_type:
        return value
    tensor, dtype = as_tensor(value), get_dtype(scalar_type)
    return replace(
        cast_tensor(tensor, scalar_type),
        element=lambda index: _narrow_expr(tensor.element(index), dtype),
    )


def _narrow_expr(expr: Expr, dtype: str) -> Expr:
    """Cast `expr`, cancelling widening casts so that `counts[i] += 1` stays a reduction."""
    if not (dtype in INTEGERS and expr.dtype in INTEGERS):
        return build_cast(expr, dtype)
    match expr:
        case Call(function, operands, _, None) if ITEM_SIZES[dtype] <= ITEM_SIZES[expr.dtype]:
            if function == Operation.CAST and operands[0].dtype in INTEGERS:
                return _narrow_expr(operands[0], dtype)
            if function in MODULAR_OPERATIONS:
                return Call(
                    function, tuple(_narrow_expr(operand, dtype) for operand in operands), dtype
                )
    return build_cast(expr, dtype)


def require_nonzero(divisor: Tensor) -> Tensor:
    """Return the scalar `divisor` with a check that raises `ZeroDivisionError` if it is zero."""
    expr = divisor.element(())
    failure = get_builder().create_check_error("ZeroDivisionError", "division by zero")
    checked = Call(Operation.ASSERT_NONZERO, (expr,), expr.dtype, failure)
    return replace(divisor, element=lambda _: checked)


def add_runtime_check(result: Tensor, error: str, message: str) -> Tensor:
    """Enable the check that `compiler.ir.checks` has for the single call that computes `result`."""
    call = result.element(())
    assert isinstance(call, Call)
    checked = replace(call, failure=get_builder().create_check_error(error, message))
    return replace(result, element=lambda _: checked)


def coerce_value(value: Value, scalar_type: type) -> Tensor:
    """Convert as operators and assignments do: a Python integer must fit `scalar_type`."""
    source_type = get_scalar_type(value)
    if get_builder().semantics.numba and scalar_type not in PYTHON_SCALAR_TYPES:
        return as_tensor(convert_unchecked(value, scalar_type))
    if source_type in (int, float) and isinstance(value, NUMBER_TYPES):
        return as_tensor(fold_constants(scalar_type, value))
    if (
        source_type is int
        and is_integer(scalar_type)
        and not assume_in_range(value, get_type_limits(scalar_type))
    ):
        message = f"Python integer out of bounds for {get_dtype(scalar_type)}"
        return create_scalar(
            get_builder().materialize_expr(build_checked_cast(value, scalar_type, message)),
            scalar_type,
        )
    return (
        value
        if source_type is scalar_type and isinstance(value, Tensor)
        else cast_tensor(value, scalar_type)
    )


def convert_for_assignment(value: Value, scalar_type: type) -> Value:
    """Convert a scalar for assignment to an array element of `scalar_type`.

    As in NumPy, a float, or any scalar that is assigned to a signed integer, must be in range.
    """
    source_type = get_scalar_type(value)
    if source_type is complex and get_dtype(scalar_type) not in ("bool", *COMPLEX):
        raise KernelError(
            f"a complex number cannot be stored as {get_dtype(scalar_type)}",
            hint="Take `.real` or `abs`.",
        )
    if not is_integer(scalar_type) or get_builder().semantics.numba or type(value) is float:
        return value
    if not is_real_float(get_dtype(source_type)):
        is_checked = get_builder().semantics.is_python and issubclass(scalar_type, np.signedinteger)
        if not (is_checked and issubclass(source_type, np.integer)):
            return value
        if isinstance(value, np.integer):
            return int(value)
        if assume_in_range(value, get_type_limits(scalar_type)):
            return value
        message = f"Python integer out of bounds for {get_dtype(scalar_type)}"
        return create_scalar(build_checked_cast(value, scalar_type, message), scalar_type)
    wraps = source_type is not float and get_type_limits(scalar_type)[0] == 0
    return create_scalar(
        build_float_to_int(
            value,
            (INT64_RANGE[0], (1 << 64) - 1) if wraps else get_type_limits(scalar_type),
            scalar_type,
        ),
        scalar_type,
    )


def build_float_to_int(value: Value, allowed_range: Limits, scalar_type: type) -> Expr:
    """Truncate a float to `scalar_type`. Except under Numba, check that it is within `limits`."""
    if get_builder().semantics.numba:
        return cast_tensor(value, scalar_type).element(())
    lower_bound, upper_bound = allowed_range
    bounds = (
        min(lower_bound, math.nextafter(lower_bound - 1, 0)),
        math.nextafter(upper_bound + 1, 0),
    )
    failure = get_builder().create_check_error(
        "OverflowError", f"this float has no value as {get_dtype(scalar_type)}"
    )
    operands = (
        cast_tensor(value, float).element(()),
        *(build_const(bound, "float64") for bound in bounds),
    )
    return build_cast(
        Call(Operation.ASSERT_IN_RANGE, operands, "float64", failure), get_dtype(scalar_type)
    )


def build_checked_cast(value: Value, scalar_type: type, message: str) -> Expr:
    failure = get_builder().create_check_error("OverflowError", message)
    return Call(Operation.CAST, (as_tensor(value).element(()),), get_dtype(scalar_type), failure)


def get_only_element(value: Value, description: str) -> Value:
    """Return a scalar, given a scalar or an array of one element."""
    if not all(map(get_builder().sizes.decide_unit_size, get_shape(value))):
        raise KernelError(f"{description} must be a scalar, not {describe_value(value)}")
    if not isinstance(value, Tensor) or (not value.shape and type(value) is Tensor):
        return value
    return create_scalar(value.element((Affine(),) * len(value.shape)), value.scalar_type)


def as_truth_value(value: Value) -> TruthValue:
    """Return the truth value of `value`, as `bool(value)` defines it."""
    if isinstance(value, Index):
        return get_builder().simplify_condition(
            maximum(value.value - 1, value.value.negate_condition())
        )
    if isinstance(value, Condition):
        return get_builder().simplify_condition(value.inequality)
    if isinstance(value, Object):
        return value.get_truth_value()
    if isinstance(value, MaybeNone):
        is_set = get_builder().materialize_expr(as_expr(as_truth_value(value.is_set)))
        with get_builder().enter_guard(is_set):
            operands = (is_set, as_expr(as_truth_value(value.value)), as_expr(False))
        return Call(Operation.LAZY_SELECT, operands, "bool")
    if isinstance(value, Function):
        return True
    if not isinstance(value, Tensor):
        if not (value is None or isinstance(value, (*NUMBER_TYPES, tuple, str))):
            raise KernelError(f"{describe_value(value)} cannot serve as a condition")
        return bool(value)
    if not all(map(get_builder().sizes.decide_unit_size, value.shape)):
        raise KernelError(
            f"the truth of {describe_value(value)} is ambiguous",
            hint="Use `.any()`, `.all()` or `np.where`.",
        )
    return get_builder().simplify_condition(
        build_cast(get_only_element(value, "a condition").element(()), "bool")
    )


def from_truth_value(test: TruthValue) -> Value:
    if isinstance(test, Affine):
        return test.constant >= 0 if test.is_constant else Condition(test)
    return test if isinstance(test, bool) else create_scalar(test, bool)


def as_integer_expr(value: Value, description: str) -> Expr:
    """Return an integer scalar as an int64 expression. uint64 values saturate."""
    if not (
        isinstance(value, (Tensor, Index, *NUMBER_TYPES)) and is_integer(get_scalar_type(value))
    ):
        raise KernelError(f"{description} must be an integer, not {describe_value(value)}")
    return saturate_to_int64(as_tensor(get_only_element(value, description)).element(()))


def saturate_to_int64(expr: Expr) -> Expr:
    if expr.dtype == "uint64":
        expr = Call(Operation.MINIMUM, (expr, Const(INT64_RANGE[1], "uint64")), "uint64")
    return build_cast(expr, "int64")


def clamp_expr(expr: Expr, lower_bound: Expr, upper_bound: Expr) -> Expr:
    return Call(
        Operation.MINIMUM,
        (Call(Operation.MAXIMUM, (expr, lower_bound), "int64"), upper_bound),
        "int64",
    )


def as_opaque(expr: Expr, lower_bound: int, upper_bound: Size) -> Affine:
    """Materialise `expr`, and return it as an opaque affine term with these inclusive bounds."""
    return build_indirect_index(get_builder().materialize_expr(expr), lower_bound, upper_bound)


def as_affine(value: Value) -> Affine | None:
    """Return an integer as an affine expression, or None if it depends on data.

    Raise `SpecializationRequired` if it is computed from integer parameters alone.
    """
    if isinstance(value, Index):
        return value.value
    if isinstance(value, int | np.integer):
        return Affine(int(value))
    if isinstance(value, Tensor) and value.integer_parameters and is_integer(value.scalar_type):
        raise SpecializationRequired(value.integer_parameters)
    return None


def as_bound(value: Value, description: str) -> Affine:
    """Return an integer as a loop bound, clamped to `MAX_LOOP_BOUND` in magnitude."""
    if (affine := as_affine(value)) is not None:
        return Affine(max(-MAX_LOOP_BOUND, min(affine.constant, MAX_LOOP_BOUND)), affine.terms)
    expr = as_integer_expr(value, description)
    if (stable_bound := _find_stable_bound(expr)) is not None:
        return stable_bound
    return get_builder().reuse_value(
        ("bound", expr),
        [expr],
        lambda: as_opaque(_clamp_bound(expr), -MAX_LOOP_BOUND, MAX_LOOP_BOUND),
    )


def _clamp_bound(expr: Expr) -> Expr:
    return clamp_expr(expr, Const(-MAX_LOOP_BOUND, "int64"), Const(MAX_LOOP_BOUND, "int64"))


def _find_stable_bound(expr: Expr) -> Affine | None:
    """Return a variable plus a small constant as a bound, with one atom for all its uses."""
    match expr:
        case (Load() as variable) | Call(Operation.CAST, (Load() as variable,), _, None) if (
            variable in get_builder().immutable_scalars
        ):
            return build_indirect_index(_clamp_bound(expr), -MAX_LOOP_BOUND, MAX_LOOP_BOUND)
        case Call(Operation.ADD | Operation.SUBTRACT, (left, Const(int(offset))), "int64") if (
            abs(offset) <= _MAX_BOUND_OFFSET and (bound := _find_stable_bound(left)) is not None
        ):
            return bound + (offset if expr.function == Operation.ADD else -offset)
    return None


def as_constant(value: Value, description: str) -> int:
    """Return a compile-time integer, or raise `NotStaticError` that names `description`."""
    affine = value if isinstance(value, Affine) else as_affine(value)
    if affine is None:
        as_integer_expr(value, description)
    if affine is None or not affine.is_invariant:
        raise NotStaticError(
            f"{description} must be known before the kernel runs",
            hint="Compute it from constants, shapes and integer arguments alone.",
        )
    return get_builder().sizes.fix_size(affine)


def as_flag(value: Value, description: str) -> bool:
    return bool(
        as_constant(value if isinstance(value, Tensor) else as_truth_value(value), description)
    )
