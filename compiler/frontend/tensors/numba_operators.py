"""Operators and ufuncs as Numba compiles them."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

from compiler.frontend.tensors.casts import (
    cast_tensor,
    convert_unchecked,
    get_value_limits,
    is_subrange,
    require_nonzero,
)
from compiler.frontend.tensors.materialization import as_operand, materialize_value
from compiler.frontend.tensors.numba_promotion import (
    get_numba_type,
    get_operator_type,
    is_integral_type,
    select_ufunc_loop,
)
from compiler.frontend.tensors.semantics import NumbaOptions
from compiler.frontend.tensors.ufuncs import apply_numpy_ufunc, build_where, map_elements
from compiler.frontend.tensors.values import (
    INT64_RANGE,
    NUMBER_TYPES,
    PYTHON_SCALAR_TYPES,
    Index,
    Tensor,
    Value,
    get_dtype,
    get_scalar_type,
    is_index,
    is_scalar,
)
from compiler.ir.dtypes import COMPLEX
from compiler.ir.operations import COMPARISONS, DIVISIONS, MODULAR_OPERATIONS

# These wrap in the operand's own type.
_WIDENED_AFTERWARDS = ("negative", "invert")


@dataclass(frozen=True, eq=False, kw_only=True)
class _FusedTensor(Tensor):
    """An array of narrow integers. The rest of its expression sees the `unwrapped` values.

    Numba computes a whole array expression element by element, with its rules for scalars.
    """

    unwrapped: Tensor


def operate_on_scalars(
    options: NumbaOptions, apply_python_operator: Callable[..., Value], name: str, *operands: Value
) -> Value:
    """Apply the operator `name` to scalars, with Numba's typing and error model.

    `apply_python_operator` applies an operator by the rules of Python and NumPy.
    """
    scalar_types = list(map(get_numba_type, operands))
    if name in COMPARISONS and (
        all(map(is_integral_type, scalar_types)) or _fits_float32(*operands)
    ):
        return apply_python_operator(name, *operands)
    scalar_type = get_operator_type(name, scalar_types)
    left, right = operands[0], operands[-1]
    if name == "power" and is_integral_type(scalar_types[1]) and get_value_limits(right)[0] < 0:
        return _apply_integer_power(options, scalar_type, left, right)
    if name in DIVISIONS and not (isinstance(right, NUMBER_TYPES) and right):
        is_checked = options.checks_division or get_dtype(scalar_type) in COMPLEX
        if not (is_checked and get_scalar_type(left) is get_scalar_type(right) is int):
            divisor = cast_tensor(right, scalar_type)
            divisor = require_nonzero(divisor) if is_checked else divisor
            return apply_numpy_ufunc(getattr(np, name), cast_tensor(left, scalar_type), divisor)
    if name == "invert" and scalar_type is np.bool_:
        return apply_numpy_ufunc(np.invert, left)
    if name in _WIDENED_AFTERWARDS and scalar_types[0] not in (scalar_type, np.bool_):
        return convert_unchecked(apply_numpy_ufunc(getattr(np, name), left), scalar_type)
    result = apply_python_operator(
        name, *(_convert_operand(operand, scalar_type) for operand in operands)
    )
    return int(convert_unchecked(result, np.int64)) if type(result) is int else result


def _fits_float32(*operands: Value) -> bool:
    """Return whether comparing `operands` in float32 gives the same result as in float64."""
    return all(
        abs(operand) < 1e38 and float(np.float32(operand)) == operand
        if type(operand) in (int, float)
        else get_scalar_type(operand) is np.float32
        for operand in operands
    )


def _convert_operand(operand: Value, scalar_type: type) -> Value:
    """Convert to `scalar_type`. Python numbers stay weakly typed, and an index stays affine."""
    if get_scalar_type(operand) in PYTHON_SCALAR_TYPES and get_numba_type(operand) is not np.uint64:
        return operand
    if (
        scalar_type is np.int64
        and is_index(operand)
        and is_subrange(get_value_limits(operand), INT64_RANGE)
    ):
        return Index(operand.value) if isinstance(operand, Index) else int(operand)
    return convert_unchecked(operand, scalar_type)


def _apply_integer_power(
    options: NumbaOptions, scalar_type: type, base: Value, exponent: Value
) -> Value:
    """Return `base ** exponent` for a possibly negative integer. An integer result is truncated."""
    base, exponent = materialize_value(
        (cast_tensor(base, scalar_type), cast_tensor(exponent, np.int64))
    )
    is_negative = apply_numpy_ufunc(np.less, exponent, 0)

    def select_value(test: Value, if_true: Value, if_false: Value) -> Tensor:
        return map_elements(
            [test, cast_tensor(if_true, scalar_type), cast_tensor(if_false, scalar_type)],
            scalar_type,
            build_where,
        )

    if options.checks_division or not is_integral_type(scalar_type):
        base = materialize_value(
            select_value(is_negative, require_nonzero(select_value(is_negative, base, 1)), base)
        )
    if not is_integral_type(scalar_type):
        return apply_numpy_ufunc(np.power, base, cast_tensor(exponent, scalar_type))
    power = apply_numpy_ufunc(
        np.power, base, cast_tensor(apply_numpy_ufunc(np.absolute, exponent), scalar_type)
    )
    has_fraction = apply_numpy_ufunc(
        np.logical_and,
        is_negative,
        apply_numpy_ufunc(np.greater, apply_numpy_ufunc(np.absolute, base), 1),
    )
    return select_value(has_fraction, 0, power)


def apply_numba_ufunc(ufunc: np.ufunc, *arguments: Value, is_operator: bool = False) -> Value:
    """Apply `ufunc` with Numba's typing. `is_operator` is set within an array expression."""
    name, operands = ufunc.__name__, list(map(as_operand, arguments))
    unwrapped = [
        operand.unwrapped if isinstance(operand, _FusedTensor) else operand for operand in operands
    ]
    scalar_types = list(map(get_numba_type, unwrapped))
    if name in COMPARISONS and (
        all(map(is_integral_type, scalar_types)) or _fits_float32(*operands)
    ):
        return apply_numpy_ufunc(ufunc, *unwrapped)
    *operand_types, result_type = select_ufunc_loop(ufunc, list(map(get_numba_type, operands)))
    if not (is_operator and is_integral_type(result_type)) or name in COMPARISONS:
        converted = map(
            convert_unchecked, unwrapped, select_ufunc_loop(ufunc, scalar_types)[:-1], strict=True
        )
        return convert_unchecked(apply_numpy_ufunc(ufunc, *converted), result_type)
    wide_type = get_operator_type(name, scalar_types)

    def compute_as(scalar_type: type) -> Tensor:
        result: Tensor = apply_numpy_ufunc(
            ufunc, *map(partial(convert_unchecked, scalar_type=scalar_type), unwrapped)
        )
        return result

    wide = compute_as(wide_type)
    if name in _WIDENED_AFTERWARDS:
        wide = cast_tensor(compute_as(scalar_types[0]), wide_type)
    if wide_type is result_type or is_scalar(wide):
        return convert_unchecked(wide, result_type)
    is_modular = name in MODULAR_OPERATIONS and operand_types[0] is not np.bool_
    narrow = compute_as(result_type) if is_modular else cast_tensor(wide, result_type)
    return _FusedTensor(
        narrow.shape, result_type, narrow.element, selection=narrow.selection, unwrapped=wide
    )
