"""NumPy's elementwise functions, with its promotion and broadcasting."""

import math
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

import numpy as np

from compiler.errors import KernelError
from compiler.frontend.tensors.casts import (
    as_scalar_type,
    coerce_value,
    fold_constants,
    get_type_limits,
    get_value_limits,
    is_subrange,
)
from compiler.frontend.tensors.data_broadcasting import broadcast_data_sizes
from compiler.frontend.tensors.ir_builder import get_builder
from compiler.frontend.tensors.materialization import (
    as_operand,
    has_same_mask,
    materialize_copy,
    materialize_value,
)
from compiler.frontend.tensors.shapes import (
    broadcast_element,
    broadcast_shape,
    create_symbolic_index,
)
from compiler.frontend.tensors.values import (
    INT64_RANGE,
    NUMBER_TYPES,
    MaskedSelection,
    Subscript,
    Tensor,
    Value,
    View,
    create_scalar,
    get_dtype,
    get_integer_parameters,
    get_numpy_type,
    get_scalar_type,
    is_integer,
)
from compiler.ir.dtypes import COMPLEX, FLOATS, HALVES, get_float_info, is_inexact
from compiler.ir.expressions import build_cast, build_const, widen_half
from compiler.ir.nodes import Call, Const, Expr
from compiler.ir.operations import COMPARISONS, Operation

_BOOLEAN_EQUIVALENTS = {
    **dict.fromkeys(("add", "maximum", "fmax", "logical_or"), "bitwise_or"),
    **dict.fromkeys(("multiply", "minimum", "fmin", "logical_and"), "bitwise_and"),
    "logical_xor": "bitwise_xor",
    "invert": "logical_not",
}
_IDENTITY_FUNCTIONS = ("positive", "conjugate", "floor", "ceil", "trunc", "absolute", "real")


def _create_scaler(factor: float) -> Callable[[Expr], Expr]:
    return lambda x: build_ufunc_expr("multiply", x, build_const(factor, x.dtype))


def _build_logaddexp(x: Expr, y: Expr) -> Expr:
    exponent = build_ufunc_expr(
        "negative", build_ufunc_expr("absolute", build_ufunc_expr("subtract", x, y))
    )
    general_case = build_ufunc_expr(
        "add",
        build_ufunc_expr("maximum", x, y),
        build_ufunc_expr("log1p", build_ufunc_expr("exp", exponent)),
    )
    return build_where(
        build_ufunc_expr("equal", x, y),
        build_ufunc_expr("add", x, build_const(math.log(2), x.dtype)),
        general_case,
    )


def _build_heaviside(x: Expr, at_zero: Expr) -> Expr:
    zero = build_const(0, x.dtype)
    return build_where(
        build_ufunc_expr("equal", x, zero),
        at_zero,
        build_ufunc_expr("maximum", build_ufunc_expr("sign", x), zero),
    )


def _build_lcm(x: Expr, y: Expr) -> Expr:
    quotient = build_ufunc_expr(
        "floor_divide", build_ufunc_expr("absolute", x), build_ufunc_expr("gcd", x, y)
    )
    return build_ufunc_expr("multiply", quotient, build_ufunc_expr("absolute", y))


_COMPOSITE_FUNCTIONS: dict[str, Callable[..., Expr]] = {
    "fabs": lambda x: build_ufunc_expr("absolute", x),
    "float_power": lambda x, y: build_ufunc_expr("power", x, y),
    "fmax": lambda x, y: build_ufunc_expr("maximum", x, y),
    "fmin": lambda x, y: build_ufunc_expr("minimum", x, y),
    "reciprocal": lambda x: build_ufunc_expr("divide", build_const(1, x.dtype), x),
    "logaddexp": _build_logaddexp,
    "heaviside": _build_heaviside,
    "lcm": _build_lcm,
    **dict.fromkeys(("deg2rad", "radians"), _create_scaler(math.pi / 180)),
    **dict.fromkeys(("rad2deg", "degrees"), _create_scaler(180 / math.pi)),
}
# These use an operand several times, so it is materialised first.
_OPERAND_REUSING_FUNCTIONS = ("logaddexp", "heaviside", "lcm")


def build_where(test: Expr, if_true: Expr, if_false: Expr) -> Expr:
    return Call(Operation.WHERE, (test, if_true, if_false), if_true.dtype)


def build_ufunc_expr(name: str, *operands: Expr) -> Expr:
    """Return the expression for the ufunc `name` on `operands`, which have one dtype."""
    if name.startswith("logical_"):
        operands = tuple(build_cast(operand, "bool") for operand in operands)
    first, dtype = operands[0], operands[0].dtype
    if dtype in HALVES:
        return _build_half_ufunc(name, *operands)
    name = _BOOLEAN_EQUIVALENTS.get(name, name) if dtype == "bool" else name
    if name in Operation and dtype in (operation := Operation(name)).dtypes:
        return Call(operation, operands, operation.get_result_dtype(dtype))
    if name in _IDENTITY_FUNCTIONS:
        return first
    if name in ("isnan", "isinf", "isfinite"):
        if not is_inexact(dtype):
            return Const(name == "isfinite", "bool")
        parts = (build_ufunc_expr(name, build_ufunc_expr(part, first)) for part in ("real", "imag"))
        return build_ufunc_expr("bitwise_and" if name == "isfinite" else "bitwise_or", *parts)
    if name in _COMPOSITE_FUNCTIONS:
        return _COMPOSITE_FUNCTIONS[name](*operands)
    raise KernelError(
        f"`{name}` is not supported for {dtype}",
        hint="Apply it to `.real`, `.imag` or `abs`."
        if dtype in COMPLEX
        else "Convert with `.astype`.",
    )


def _build_half_ufunc(name: str, *operands: Expr) -> Expr:
    """Compute a ufunc of 16-bit floats in float32 and round its result, as NumPy does."""
    dtype, widened = operands[0].dtype, list(map(widen_half, operands))
    if name == "nextafter":
        return build_cast(_build_half_step(dtype, *widened), dtype)
    result = build_ufunc_expr(name, *widened)
    return result if result.dtype == "bool" else build_cast(result, dtype)


def _build_half_step(dtype: str, x: Expr, toward: Expr) -> Expr:
    """Return a float32 that rounds to the next value of `dtype` after `x`."""
    info, build = get_float_info(dtype), build_ufunc_expr
    factor, min_step, max_value = (
        build_const(float(number), "float32")
        for number in (0.625 * float(info.eps), info.smallest_subnormal, info.max)
    )
    # The step is from 0.625 to 1.25 times the spacing on either side of `x`.
    step = build("maximum", build("multiply", build("absolute", x), factor), min_step)
    moved = build("add", x, build("copysign", step, build("subtract", toward, x)))
    finite = build_where(build("isinf", x), max_value, moved)
    signed = build("copysign", finite, build_where(build_cast(x, "bool"), x, toward))
    is_different = build("bitwise_or", build("less", x, toward), build("greater", x, toward))
    return build_where(is_different, signed, build("maximum", x, toward))


def map_elements(
    operands: Sequence[Tensor], scalar_type: type, combine: Callable[..., Expr]
) -> Tensor:
    """Return the lazy result of `combine` on the broadcast elements of `operands`."""
    arrays = [operand for operand in operands if operand.shape]
    if not arrays:
        expr = combine(*(operand.element(()) for operand in operands))
        return create_scalar(
            expr, scalar_type, integer_parameters=get_integer_parameters(*operands)
        )
    selection = arrays[0].selection
    if selection and all(has_same_mask(array.selection, selection) for array in arrays):
        dense = [operand.selection.dense if operand.selection else operand for operand in operands]
        shape = arrays[0].shape
        selection = MaskedSelection(selection.mask, map_elements(dense, scalar_type, combine))
    else:
        operands = broadcast_data_sizes(operands, materialize_copy)
        shape, selection = broadcast_shape(*(operand.shape for operand in operands)), None
        operands = [
            operand if operand.shape == shape else _materialize_broadcast_operand(operand)
            for operand in operands
        ]

    def get_element(index: Subscript) -> Expr:
        return combine(*(broadcast_element(operand, index) for operand in operands))

    return Tensor(shape, scalar_type, get_element, selection=selection)


def _materialize_broadcast_operand(operand: Tensor) -> Tensor:
    """Materialise a computed `operand`, so that broadcasting does not recompute its elements."""
    if isinstance(operand, View) or not isinstance(
        operand.element(create_symbolic_index(operand.shape)), Call
    ):
        return operand
    result: Tensor = materialize_value(operand)
    return result


def apply_numpy_ufunc(ufunc: np.ufunc, *arguments: Value, dtype: Value = None) -> Value:
    """Apply `ufunc` with NumPy's promotion and broadcasting. Constant operands are folded."""
    name, operands = ufunc.__name__, [as_operand(operand) for operand in arguments]
    if len(operands) != ufunc.nin or ufunc.nout != 1:
        raise KernelError(f"this call of `{name}` is not supported: it takes {ufunc.nin} operands")
    forced_type = dtype and as_scalar_type(dtype)
    if all(isinstance(operand, NUMBER_TYPES) for operand in operands):
        return fold_constants(ufunc, *operands, dtype=forced_type)
    scalar_types = tuple(map(get_scalar_type, operands))
    if name in COMPARISONS and all(map(is_integer, scalar_types)):
        return _compare_integers(name, *operands)
    *operand_types, scalar_type = resolve_loop_types(ufunc, scalar_types, forced_type)
    tensors = [
        coerce_value(operand, operand_type)
        for operand, operand_type in zip(operands, operand_types, strict=True)
    ]
    if name in _OPERAND_REUSING_FUNCTIONS:
        tensors = list(map(materialize_value, tensors))
    if name == "power":
        return _apply_power(*tensors)
    # Reject an unsupported dtype now, so that the error has the source position of this call.
    build_ufunc_expr(
        name, *(build_const(1, get_dtype(operand_type)) for operand_type in operand_types)
    )
    return map_elements(tensors, scalar_type, lambda *elements: build_ufunc_expr(name, *elements))


@cache
def resolve_loop_types(
    ufunc: np.ufunc, scalar_types: tuple[type, ...], forced_type: type | None = None
) -> list[type]:
    """Return the types of the operands and of the result in the loop that NumPy selects."""
    weak_types = (int, float, complex)
    dtypes: Any = (
        *(
            scalar_type if scalar_type in weak_types else np.dtype(scalar_type)
            for scalar_type in scalar_types
        ),
        None,
    )
    signature: Any = (*[None] * len(scalar_types), forced_type and np.dtype(forced_type))
    try:
        return [
            as_scalar_type(dtype) for dtype in ufunc.resolve_dtypes(dtypes, signature=signature)
        ]
    except TypeError as error:
        operand_text = " and ".join(scalar_type.__name__ for scalar_type in scalar_types)
        raise KernelError(
            f"NumPy has no `{ufunc.__name__}` for {operand_text}: {error}",
            hint="Convert with `.astype`. In a condition, put parentheses around each comparison.",
        ) from error


def _compare_integers(name: str, left: Value, right: Value) -> Tensor:
    """Compare integers by their mathematical values, whatever their types."""
    sides = (left, right)
    for scalar_type in (
        *(get_numpy_type(get_scalar_type(side)) for side in sides),
        np.int64,
        np.uint64,
    ):
        if all(is_subrange(get_value_limits(side), get_type_limits(scalar_type)) for side in sides):
            tensors = [coerce_value(side, scalar_type) for side in sides]
            return map_elements(tensors, np.bool_, lambda x, y: build_ufunc_expr(name, x, y))
    if constants := [side for side in sides if isinstance(side, NUMBER_TYPES)]:
        outcome = bool(getattr(np, name)(*(side if side is constants[0] else 0 for side in sides)))
        other = right if left is constants[0] else left
        return map_elements(
            [coerce_value(other, np.bool_)], np.bool_, lambda _: Const(outcome, "bool")
        )
    left_is_signed = is_subrange(get_value_limits(left), INT64_RANGE)
    if_negative = bool(getattr(np, name)(*((-1, 0) if left_is_signed else (0, -1))))

    def compare_mixed_signs(x: Expr, y: Expr) -> Expr:
        signed = x if left_is_signed else y
        is_negative = build_ufunc_expr("less", signed, build_const(0, signed.dtype))
        unsigned = build_ufunc_expr(name, build_cast(x, "uint64"), build_cast(y, "uint64"))
        return build_where(is_negative, Const(if_negative, "bool"), unsigned)

    return map_elements(
        [coerce_value(side, get_scalar_type(side)) for side in sides], np.bool_, compare_mixed_signs
    )


def _apply_power(base: Tensor, exponent: Tensor) -> Tensor:
    power = exponent.element(create_symbolic_index(exponent.shape))
    dtype = get_dtype(base.scalar_type)
    constant_exponent = power.value if isinstance(power, Const) else None
    if constant_exponent == 2:
        return map_elements([base], base.scalar_type, lambda x: build_ufunc_expr("square", x))
    # NumPy takes this fast path for arrays only, and it differs at -0.0 and -inf.
    if constant_exponent == 0.5 and base.shape and not exponent.shape and dtype in FLOATS:
        return map_elements([base], base.scalar_type, lambda x: build_ufunc_expr("sqrt", x))
    if is_integer(base.scalar_type) and (constant_exponent is None or constant_exponent.real < 0):
        failure = get_builder().create_check_error(
            "ValueError", "an integer cannot take a negative power"
        )
        bounds = build_const(0, dtype), build_const(get_type_limits(base.scalar_type)[1], dtype)
        exponent = map_elements(
            [exponent],
            base.scalar_type,
            lambda element: Call(Operation.ASSERT_IN_RANGE, (element, *bounds), dtype, failure),
        )
    return map_elements(
        [base, exponent], base.scalar_type, lambda x, y: build_ufunc_expr("power", x, y)
    )
