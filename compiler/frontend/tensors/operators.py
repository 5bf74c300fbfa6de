"""Python's operators on all types of abstract value."""

import operator
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from compiler.errors import KernelError
from compiler.frontend.tensors.branch_merge import evaluate_conditional, split_mixed_integer
from compiler.frontend.tensors.casts import (
    MAX_CONSTANT_BITS,
    add_runtime_check,
    as_tensor,
    as_truth_value,
    cast_tensor,
    coerce_value,
    fold_constants,
    from_truth_value,
    get_value_limits,
    is_subrange,
    require_nonzero,
)
from compiler.frontend.tensors.heap import get_heap
from compiler.frontend.tensors.integer_arithmetic import (
    apply_index_operator,
    apply_integer_operator,
    build_checked_divisor,
)
from compiler.frontend.tensors.ir_builder import get_builder
from compiler.frontend.tensors.materialization import materialize_value
from compiler.frontend.tensors.mixed_floats import track_python_float
from compiler.frontend.tensors.numba_operators import apply_numba_ufunc, operate_on_scalars
from compiler.frontend.tensors.optional_values import require_value
from compiler.frontend.tensors.ufuncs import apply_numpy_ufunc, resolve_loop_types
from compiler.frontend.tensors.values import (
    NUMBER_TYPES,
    PYTHON_SCALAR_TYPES,
    Condition,
    Index,
    IntegerTagsRequired,
    MaybeNone,
    NamedTuple,
    Object,
    SpecializationRequired,
    Tensor,
    Value,
    create_scalar,
    describe_value,
    get_dtype,
    get_integer_parameters,
    get_numpy_type,
    get_scalar_type,
    is_array,
    is_index,
    is_integer,
    is_loop_index,
    is_runtime_size,
    is_scalar,
    promote_types,
)
from compiler.ir.affine import maximum, minimum
from compiler.ir.dtypes import COMPLEX
from compiler.ir.nodes import OVERFLOW_WARNING
from compiler.ir.operations import COMPARISONS, DIVISIONS
from compiler.ir.symbolic_sizes import build_power, is_symbolic

OPERATORS: dict[str, Callable[..., Any]] = {
    "add": operator.add,
    "subtract": operator.sub,
    "multiply": operator.mul,
    "divide": operator.truediv,
    "floor_divide": operator.floordiv,
    "remainder": operator.mod,
    "power": operator.pow,
    "left_shift": operator.lshift,
    "right_shift": operator.rshift,
    "bitwise_and": operator.and_,
    "bitwise_or": operator.or_,
    "bitwise_xor": operator.xor,
    "positive": operator.pos,
    "negative": operator.neg,
    "invert": operator.invert,
    "absolute": abs,
    "less": operator.lt,
    "less_equal": operator.le,
    "greater": operator.gt,
    "greater_equal": operator.ge,
    "equal": operator.eq,
    "not_equal": operator.ne,
}
# The operators on NumPy's integer scalars that warn of overflow.
_OVERFLOW_CHECKED_OPERATORS = (
    "add",
    "subtract",
    "multiply",
    "negative",
    "absolute",
    "floor_divide",
)
_ORDERINGS = ("less", "less_equal", "greater", "greater_equal")
# Every integer in this range is exactly representable in float64.
_FLOAT64_EXACT_RANGE = (-(1 << 53), 1 << 53)


def apply_operator(name: str, *operands: Value) -> Value:
    """Apply the operator with the ufunc name `name`, under the active semantics."""
    if name not in ("equal", "not_equal"):
        operands = tuple(map(require_value, operands))
    elif any(isinstance(operand, MaybeNone) for operand in operands):
        return split_optional(partial(apply_operator, name), *operands)
    if any(isinstance(operand, Object | NamedTuple) for operand in operands):
        if (result := apply_overloaded_operator(name, *operands)) is not NotImplemented:
            return result
        operands = tuple(
            tuple(operand) if isinstance(operand, NamedTuple) else operand for operand in operands
        )
    if options := get_builder().semantics.numba:
        if all(map(is_scalar, operands)):
            return operate_on_scalars(options, _apply_python_operator, name, *operands)
        if _dispatches_to_numpy(name, operands):
            return apply_numba_ufunc(getattr(np, name), *operands, is_operator=True)
    return _apply_python_operator(name, *operands)


def split_optional(apply: Callable[..., Value], *operands: Value) -> Value:
    """Return `apply(*operands)`, in one branch for each case of an operand that may be None."""
    for index, operand in enumerate(operands):
        if isinstance(operand, MaybeNone):
            sides = (
                partial(split_optional, apply, *operands[:index], side, *operands[index + 1 :])
                for side in (operand.value, None)
            )
            return evaluate_conditional(as_truth_value(operand.is_set), *sides)
    return apply(*operands)


def apply_overloaded_operator(name: str, *operands: Value) -> Value:
    """Return the result of the first operand that overloads the operator, or NotImplemented."""
    for index, operand in enumerate(operands):
        handler = (
            get_heap().classes.get(operand.reference)
            if isinstance(operand, NamedTuple)
            else operand
        )
        if (
            isinstance(handler, Object)
            and (result := handler.apply_operator(name, operands, index)) is not NotImplemented
        ):
            return result
    return NotImplemented


def _apply_python_operator(name: str, *operands: Value) -> Value:
    if all(isinstance(operand, NUMBER_TYPES) for operand in operands):
        return _apply_to_constants(name, *operands)
    if any(map(is_symbolic, operands)):
        return _apply_to_symbols(name, *operands)
    if not all(map(is_scalar, operands)):
        return (_apply_to_arrays if _dispatches_to_numpy(name, operands) else _apply_to_objects)(
            name, *operands
        )
    if (
        all(map(is_index, operands))
        and (result := apply_index_operator(name, *operands)) is not None
    ):
        return result
    if name in ("bitwise_and", "bitwise_or") and all(
        isinstance(operand, Condition) for operand in operands
    ):
        return from_truth_value(
            (minimum if name == "bitwise_and" else maximum)(
                *(operand.inequality for operand in operands)
            )
        )
    scalar_types = list(map(get_scalar_type, operands))
    parameters = get_integer_parameters(*operands)
    if parameters and name in COMPARISONS and any(map(is_loop_index, operands)):
        raise SpecializationRequired(parameters)
    if any(isinstance(operand, Tensor) and operand.numpy_type for operand in operands):
        return _apply_to_mixed_integer(name, *operands)
    # np.float64 is a Python float too, which is how a Python complex takes it.
    if all(scalar_type in PYTHON_SCALAR_TYPES for scalar_type in scalar_types) or scalar_types == [
        complex,
        np.float64,
    ]:
        return _apply_to_python_scalars(name, *operands)
    result = _add_overflow_warning(name, apply_numpy_ufunc(getattr(np, name), *operands))
    return track_python_float(name, operands, result)


def _can_warn(name: str, scalar_type: type) -> bool:
    is_narrow = is_integer(scalar_type) and np.dtype(scalar_type).itemsize < 8
    if not (is_narrow and get_builder().semantics.is_python) or get_builder().ignores_overflow:
        return False
    return name in (
        _OVERFLOW_CHECKED_OPERATORS
        if issubclass(scalar_type, np.signedinteger)
        else _OVERFLOW_CHECKED_OPERATORS[:4]
    )


def _add_overflow_warning(name: str, result: Tensor) -> Tensor:
    if not _can_warn(name, result.scalar_type):
        return result
    return add_runtime_check(result, OVERFLOW_WARNING, f"overflow encountered in scalar {name}")


def _dispatches_to_numpy(name: str, operands: tuple[Value, ...]) -> bool:
    """Return whether NumPy implements the operator for these `operands`.

    An array or a NumPy scalar converts a list to an array, except that multiplication by a scalar
    repeats the list.
    """
    if any(operand is None for operand in operands):
        return False
    has_scalar = any(
        is_scalar(operand) and get_scalar_type(operand) not in PYTHON_SCALAR_TYPES
        for operand in operands
    )
    has_list = any(isinstance(operand, tuple) for operand in operands)
    return any(map(is_array, operands)) or (has_scalar and has_list and name != "multiply")


def _apply_to_constants(name: str, *numbers: Any) -> Value:
    if name in ("power", "left_shift") and all(type(number) is int for number in numbers):
        can_grow = abs(numbers[0]) > (name == "power")
        if can_grow and numbers[1] > MAX_CONSTANT_BITS:
            raise KernelError(f"the result of `{name}` is too large: over {MAX_CONSTANT_BITS} bits")
    result = fold_constants(OPERATORS[name], *numbers)
    can_warn = _can_warn(name, type(result)) and all(numbers[1:])
    if can_warn and result != OPERATORS[name](*map(int, numbers)):
        operands = (cast_tensor(number, type(result)) for number in numbers)
        return _add_overflow_warning(name, apply_numpy_ufunc(getattr(np, name), *operands))
    return result


def _apply_to_symbols(name: str, *operands: Value) -> Value:
    if not all(isinstance(operand, int) or is_symbolic(operand) for operand in operands):
        raise KernelError("outside a kernel, a symbol combines only with integers and symbols")
    return fold_constants(build_power if name == "power" else OPERATORS[name], *operands)


def _apply_to_arrays(name: str, *operands: Value) -> Value:
    if any(isinstance(operand, Tensor) and operand.numpy_type for operand in operands):
        return _apply_to_mixed_integer(name, *operands)
    base, exponent = operands[0], operands[-1]
    if name == "power" and type(exponent) is int and exponent == 2:
        return apply_numpy_ufunc(np.square, base)
    # These fast paths of `**` differ from `np.power` at infinities and on the negative real axis.
    if name == "power" and is_array(base) and issubclass(base.scalar_type, np.inexact):
        if type(exponent) is float and exponent == 0.5:
            return apply_numpy_ufunc(np.sqrt, base)
        if type(exponent) is int and exponent == -1 and get_dtype(base.scalar_type) in COMPLEX:
            return apply_numpy_ufunc(np.reciprocal, base)
    return apply_numpy_ufunc(getattr(np, name), *operands)


def _apply_to_objects(name: str, *operands: Value) -> Value:
    """Apply an operator to tuples, lists, strings, dtypes or None."""
    left, right = operands[0], operands[-1]
    if name in ("equal", "not_equal") and not any(isinstance(side, Object) for side in operands):
        is_equal = compare_equal(left, right)
        return (
            is_equal
            if name == "equal"
            else evaluate_conditional(as_truth_value(is_equal), lambda: False, lambda: True)
        )
    if name in _ORDERINGS and isinstance(left, tuple) and type(left) is type(right):
        return _compare_sequences(name, left, right)
    if name == "add" and isinstance(left, tuple) and type(left) is type(right):
        get_builder().count_steps(len(left) + len(right))
        return type(left)((*left, *right))
    if name == "multiply" and {isinstance(left, tuple), isinstance(right, tuple)} == {True, False}:
        items, repeat_count = (left, right) if isinstance(left, tuple) else (right, left)
        if parameters := get_integer_parameters(repeat_count):
            raise SpecializationRequired(parameters)
        if is_runtime_size(repeat_count) and repeat_count.scalar_type is int:
            repeat_count = get_builder().sizes.fix_size(repeat_count.value)
        if type(repeat_count) is int:
            get_builder().count_steps(len(items) * max(0, repeat_count))
            return type(items)(tuple(items) * repeat_count)
    operand_text = " and ".join(map(describe_value, operands))
    raise KernelError(f"the operator `{name}` is not supported for {operand_text}")


def _compare_sequences(name: str, left: tuple[Value, ...], right: tuple[Value, ...]) -> Value:
    """Compare two tuples or lists lexicographically."""
    if not (left and right):
        return OPERATORS[name](len(left), len(right))
    return evaluate_conditional(
        as_truth_value(apply_operator("equal", left[0], right[0])),
        lambda: _compare_sequences(name, left[1:], right[1:]),
        lambda: from_truth_value(as_truth_value(apply_operator(name, left[0], right[0]))),
    )


def compare_equal(left: Value, right: Value) -> Value:
    """Return `left == right`, where at least one side is not a number or an array."""
    if isinstance(left, tuple) and type(left) is type(right) and len(left) == len(right) > 0:
        tails = (type(left)(side[1:]) for side in (left, right))
        first = as_truth_value(apply_operator("equal", left[0], right[0]))
        return evaluate_conditional(first, lambda: compare_equal(*tails), lambda: False)
    if any(isinstance(side, Tensor) and side.shape for side in (left, right)):
        raise KernelError(
            f"{describe_value(left)} cannot be compared with {describe_value(right)}",
            hint="Write `is None`.",
        )
    return not (is_scalar(left) or is_scalar(right)) and bool(
        fold_constants(operator.eq, left, right)
    )


def _apply_to_mixed_integer(name: str, *operands: Value) -> Value:
    """Apply an operator to an integer or bool that is Python's on some paths and else NumPy's."""
    mixed_index = next(
        index
        for index, operand in enumerate(operands)
        if isinstance(operand, Tensor) and operand.numpy_type
    )
    mixed = operands[mixed_index]

    def apply_with(value: Tensor) -> Value:
        return apply_operator(name, *operands[:mixed_index], value, *operands[mixed_index + 1 :])

    untagged = replace(mixed, numpy_type=None, is_python=None)
    if name in COMPARISONS:
        return apply_with(untagged)
    others = [operand for operand in operands if operand is not mixed]
    if mixed.numpy_type is np.bool_:
        if name.startswith("bitwise") or any(_is_number_or_numpy(operand) for operand in others):
            return apply_with(untagged)
        raise KernelError(
            "this is Python's bool on some paths and NumPy's on others, and they differ here",
            hint="Convert it with `int(...)` or `bool(...)`.",
        )
    as_python, as_numpy = split_mixed_integer(mixed)
    if (
        others
        and get_scalar_type(others[0]) not in PYTHON_SCALAR_TYPES
        and not getattr(others[0], "numpy_type", None)
    ):
        scalar_types = [
            [scalar_type if operand is mixed else get_scalar_type(operand) for operand in operands]
            for scalar_type in (int, mixed.numpy_type)
        ]
        if resolve_loop_types(getattr(np, name), tuple(scalar_types[0])) == resolve_loop_types(
            getattr(np, name), tuple(scalar_types[1])
        ):
            return apply_with(untagged)
    if not mixed.is_python:
        raise IntegerTagsRequired
    if not all(map(is_scalar, operands)):
        return apply_with(as_numpy)
    return evaluate_conditional(
        mixed.is_python, lambda: apply_with(as_python), lambda: apply_with(as_numpy)
    )


def _is_number_or_numpy(value: Value) -> bool:
    return get_scalar_type(value) is not bool and getattr(value, "numpy_type", None) is not np.bool_


def _apply_to_python_scalars(name: str, *operands: Value) -> Value:
    samples = [get_scalar_type(operand)(1) for operand in operands]
    if name == "power" and isinstance(operands[1], NUMBER_TYPES):
        samples[1] = operands[1]
    elif (
        name == "power"
        and get_scalar_type(exponent := operands[1]) is int
        and get_value_limits(exponent)[0] < 0
    ):
        if parameters := get_integer_parameters(exponent):
            raise SpecializationRequired(parameters)
        # A negative power is a float. A data-dependent exponent is checked to be non-negative.
        samples[1] = -1 if isinstance(exponent, Index) or get_value_limits(exponent)[1] <= 0 else 1
    scalar_type = type(fold_constants(OPERATORS[name], *samples))
    if scalar_type is int:
        return apply_integer_operator(name, *operands)
    scalar_types = list(map(get_scalar_type, operands))
    if name == "divide" and scalar_types[0] in (int, bool) and scalar_types[1] in (int, bool):
        operands = (operands[0], create_scalar(build_checked_divisor(operands[1]), int))
        return replace(
            apply_numpy_ufunc(
                np.divide, *(coerce_value(operand, np.float64) for operand in operands)
            ),
            scalar_type=scalar_type,
        )
    if name in COMPARISONS and all(map(is_integer, scalar_types)):
        return replace(
            as_tensor(apply_numpy_ufunc(getattr(np, name), *operands)), scalar_type=scalar_type
        )
    is_python = get_builder().semantics.is_python
    if name in COMPARISONS and is_python and set(scalar_types) == {int, float}:
        order = 1 if scalar_types[0] is float else -1
        operands = _make_comparison_exact(*operands[::order])[::order]
    compute_type = get_numpy_type(promote_types(scalar_type, *scalar_types))
    tensors = [coerce_value(operand, compute_type) for operand in operands]
    if name in DIVISIONS and is_python:
        tensors[1] = require_nonzero(tensors[1])
    result = replace(
        as_tensor(apply_numpy_ufunc(getattr(np, name), *tensors)), scalar_type=scalar_type
    )
    if name == "power" and is_python:
        return add_runtime_check(result, "ZeroDivisionError", "zero to a negative power")
    if name == "absolute" and is_python and scalar_types == [complex]:
        return add_runtime_check(result, "OverflowError", "absolute value too large")
    return result


def _make_comparison_exact(real: Value, integer: Value) -> tuple[Value, Value]:
    """Return two floats that compare as `real` and `integer` do in Python, without rounding."""
    is_small = isinstance(real, float) and not abs(real) >= _FLOAT64_EXACT_RANGE[1]
    if is_small or is_subrange(get_value_limits(integer), _FLOAT64_EXACT_RANGE):
        return real, integer
    if isinstance(integer, int):
        low_part = integer - int(fold_constants(float, integer))
        return apply_operator("subtract", real, float(integer)), low_part
    integer = cast_tensor(materialize_value(integer), np.int64)
    low_part = apply_numpy_ufunc(np.fmod, integer, 1 << 11)
    high_part = cast_tensor(apply_numpy_ufunc(np.subtract, integer, low_part), float)
    return apply_operator("subtract", real, high_part), low_part
