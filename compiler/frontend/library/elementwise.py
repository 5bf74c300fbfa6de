"""NumPy's ufuncs and other elementwise functions."""

from dataclasses import replace
from functools import partial

import numpy as np

from compiler.errors import KernelError
from compiler.frontend.library.registry import (
    ATTRIBUTES,
    FUNCTIONS,
    METHODS,
    UFUNC_METHODS,
    register_function,
    register_handler,
)
from compiler.frontend.tensors import indexing, ufuncs
from compiler.frontend.tensors.casts import (
    as_constant,
    as_flag,
    as_scalar_type,
    cast_tensor,
    coerce_value,
    get_type_limits,
)
from compiler.frontend.tensors.ir_builder import get_builder
from compiler.frontend.tensors.materialization import (
    as_array,
    as_array_result,
    as_operand,
    as_result,
    as_view,
    assign_array,
    copy_array,
    materialize_copy,
    materialize_value,
)
from compiler.frontend.tensors.operators import apply_operator
from compiler.frontend.tensors.shapes import (
    as_tuple,
    broadcast_element,
    broadcast_shape,
    build_min,
    insert_unit_axes,
    is_fortran_order,
    reindex_array,
    reverse_axes,
)
from compiler.frontend.tensors.ufuncs import apply_numpy_ufunc, build_ufunc_expr, map_elements
from compiler.frontend.tensors.values import (
    INT64_RANGE,
    PYTHON_SCALAR_TYPES,
    Subscript,
    Tensor,
    Value,
    View,
    create_scalar,
    describe_value,
    get_dtype,
    get_numpy_type,
    get_scalar_type,
    get_shape,
    is_array,
    is_integer,
    is_scalar,
    promote_types,
)
from compiler.ir.affine import Affine, as_size
from compiler.ir.dtypes import COMPLEX, FLOATS, get_float_info, is_inexact
from compiler.ir.expressions import build_const
from compiler.ir.nodes import Call, Expr
from compiler.ir.operations import Operation

_UFUNC_NAMES = """
    add subtract multiply divide true_divide floor_divide remainder mod fmod power pow float_power
    negative positive absolute abs fabs sign square sqrt cbrt reciprocal conjugate conj
    exp exp2 expm1 log log2 log10 log1p logaddexp hypot copysign nextafter heaviside
    sin cos tan arcsin arccos arctan arctan2 sinh cosh tanh arcsinh arccosh arctanh
    asin acos atan atan2 asinh acosh atanh deg2rad rad2deg degrees radians
    floor ceil trunc rint maximum minimum fmax fmin gcd lcm isnan isinf isfinite signbit
    less less_equal greater greater_equal equal not_equal
    logical_and logical_or logical_xor logical_not
    bitwise_and bitwise_or bitwise_xor bitwise_not invert left_shift right_shift
    bitwise_invert bitwise_left_shift bitwise_right_shift
"""


def store_result(out: Value, result: Value, where: Value = True) -> Value:
    """Store `result` in `out` where `where` holds and return `out`; without `out`, `result`."""
    if out is None:
        if where is not True:
            raise KernelError("`where=` needs `out=`", hint="Or write `np.where`.")
        return result
    (out,) = as_tuple(out) if len(as_tuple(out)) == 1 else [None]
    if not is_array(out):
        raise KernelError("`out=` must be an array")
    out, result_type = as_view(out), get_numpy_type(get_scalar_type(result))
    if not np.can_cast(result_type, out.scalar_type, "same_kind"):
        raise KernelError(
            f"a result of {get_dtype(result_type)} cannot "
            f"be stored in place in {describe_value(out)}",
            hint="Convert one of them with `.astype`.",
        )
    if len(get_shape(result)) > len(out.shape):
        raise KernelError(
            f"cannot store {describe_value(result)} in {describe_value(out)}",
            exception_name="ValueError",
        )
    assign_array(out, result, None if where is True else cast_tensor(as_array(where), np.bool_))
    return out


def _call_ufunc(
    ufunc: np.ufunc,
    /,
    *operands: Value,
    out: Value = None,
    where: Value = True,
    dtype: Value = None,
) -> Value:
    if len(operands) == ufunc.nin + 1 and out is None:
        operands, out = operands[:-1], operands[-1]
    return store_result(out, apply_numpy_ufunc(ufunc, *operands, dtype=dtype), where)


FUNCTIONS.update(
    {f"numpy.{name}": partial(_call_ufunc, getattr(np, name)) for name in _UFUNC_NAMES.split()}
)


def _call_special_function(name: str, x: Value, /) -> Value:
    array = as_array(x)
    if get_dtype(array.scalar_type) not in FLOATS:
        array = cast_tensor(array, promote_types(array.scalar_type, np.float32))
    if get_dtype(array.scalar_type) not in FLOATS:
        raise KernelError(
            f"`{name}` is supported for floats only, not {get_dtype(array.scalar_type)}",
            hint="Convert with `.astype`.",
        )
    return map_elements([array], array.scalar_type, partial(build_ufunc_expr, name))


FUNCTIONS.update(
    {f"scipy.special.{name}": partial(_call_special_function, name) for name in ("erf", "erfc")}
)


@register_handler(METHODS, "conj", "conjugate")
def _conjugate(x: Value, /) -> Value:
    if get_dtype(get_scalar_type(x)) not in COMPLEX:
        return x
    return replace(as_array(apply_numpy_ufunc(np.conjugate, x)), scalar_type=get_scalar_type(x))


@register_handler(UFUNC_METHODS, "outer")
def ufunc_outer(ufunc: np.ufunc, a: Value, b: Value, /, out: Value = None) -> Value:
    left, right = as_array(a), as_array(b)
    rank = len(left.shape)
    return store_result(
        out,
        apply_numpy_ufunc(
            ufunc, insert_unit_axes(left, range(rank, rank + len(right.shape))), right
        ),
    )


@register_handler(UFUNC_METHODS, "at")
def _ufunc_at(ufunc: np.ufunc, a: Value, indices: Value, /, *operands: Value) -> None:
    target = indexing.get_assignment_target(as_view(as_array(a)), indices)
    values = [
        as_array(materialize_value(copy_array(array) if is_array(array) else array))
        for array in operands
    ]
    for operand in operands:
        if (
            is_scalar(operand)
            and get_scalar_type(operand) is int
            and is_integer(target.scalar_type)
        ):
            values = [coerce_value(operand, target.scalar_type)]
    if len(broadcast_shape(target.shape, *(array.shape for array in values))) > len(target.shape):
        raise KernelError(
            f"the values of `{ufunc.__name__}.at` have more dimensions than `indices` select"
        )
    shape = broadcast_shape(target.shape, *(array.shape for array in values))
    if any(target_size == 1 != size for target_size, size in zip(target.shape, shape, strict=True)):
        raise KernelError(
            f"the values of `{ufunc.__name__}.at` cannot be broadcast to the indices' shape"
        )
    with get_builder().enter_loop_nest(shape) as index:
        elements = [
            create_scalar(broadcast_element(array, index), array.scalar_type)
            for array in (target, *values)
        ]
        target.write(
            index, cast_tensor(apply_numpy_ufunc(ufunc, *elements), target.scalar_type).element(())
        )
    get_builder().aliases.record_write(target.buffers)


@register_function("numpy.divmod")
def _divmod(x: Value, y: Value, /) -> Value:
    x, y = materialize_value((x, y))
    return apply_numpy_ufunc(np.floor_divide, x, y), apply_numpy_ufunc(np.remainder, x, y)


@register_function("numpy.where")
def where(condition: Value, /, *choices: Value) -> Value:
    if not choices:
        return tuple(indexing.find_nonzero(cast_tensor(as_array(condition), np.bool_)))
    if len(choices) != 2:
        raise KernelError("`where` takes a condition and two values, or the condition alone")
    branches = list(map(as_operand, choices))
    scalar_type = get_numpy_type(promote_types(*map(get_scalar_type, branches)))
    converted = (
        (coerce_value if get_scalar_type(branch) is int else cast_tensor)(branch, scalar_type)
        for branch in branches
    )
    operands = [cast_tensor(as_operand(condition), np.bool_), *converted]
    return as_array_result(map_elements(operands, scalar_type, ufuncs.build_where))


@register_function("numpy.clip", method=True)
def _clip(
    a: Value,
    a_min: Value = None,
    a_max: Value = None,
    out: Value = None,
    *,
    min: Value = None,
    max: Value = None,
) -> Value:
    result = as_array(a)
    for ufunc, bounds in ((np.maximum, (a_min, min)), (np.minimum, (a_max, max))):
        for bound in (candidate for candidate in bounds if candidate is not None):
            if (
                is_scalar(bound)
                and get_scalar_type(bound) is int
                and is_integer(result.scalar_type)
            ):
                bound = _clamp_to_type_range(ufunc, bound, result.scalar_type)
            # ml_dtypes has no loop for `clip`, so NumPy selects that of float32.
            if get_dtype(result.scalar_type) == "bfloat16":
                result = cast_tensor(result, np.float32)
            result = apply_numpy_ufunc(ufunc, bound, result)
    return store_result(out, copy_array(result))


def _clamp_to_type_range(ufunc: np.ufunc, bound: Value, scalar_type: type) -> Value:
    """Clamp a Python integer `bound` of `clip` to the range of `scalar_type`.

    The bound may exceed that range on the side where it clips nothing.
    """
    limit = get_type_limits(scalar_type)[ufunc is np.minimum]
    if isinstance(bound, int):
        return min(bound, limit) if ufunc is np.minimum else max(bound, limit)
    return (
        bound
        if limit > INT64_RANGE[1]
        else replace(apply_numpy_ufunc(ufunc, bound, limit), scalar_type=int)
    )


@register_function("numpy.astype", method=True)
def _astype(x: Value, /, dtype: Value, *, copy: Value = True) -> Value:
    scalar_type = as_scalar_type(dtype)
    if scalar_type is get_scalar_type(x) and not as_flag(copy, "`copy`"):
        return x
    return (
        cast_tensor(x, scalar_type)
        if is_scalar(x)
        else as_array_result(cast_tensor(as_array(x), scalar_type))
    )


@register_function("numpy.round", "numpy.around", method=True)
def numpy_round(a: Value, decimals: Value = 0, out: Value = None) -> Value:
    x, digits = as_array(a), as_constant(decimals, "the number of decimals")
    if not is_inexact(get_dtype(x.scalar_type)):
        return store_result(
            out,
            copy_array(x)
            if digits >= 0
            else cast_tensor(numpy_round(cast_tensor(x, np.float64), digits), x.scalar_type),
        )
    if not digits:
        return store_result(out, apply_numpy_ufunc(np.rint, x))
    scale_operation, unscale_operation = (
        ("multiply", "divide") if digits > 0 else ("divide", "multiply")
    )
    scale = apply_operator("power", 10.0, abs(digits))
    return store_result(
        out,
        apply_operator(
            unscale_operation,
            apply_numpy_ufunc(np.rint, apply_operator(scale_operation, x, scale)),
            scale,
        ),
    )


def _get_complex_part(name: str, value: Value, /) -> Value:
    """Return the "real" or "imag" part of `value`: a writable view if it is a complex view."""
    x = as_array(value)
    if not np.issubdtype(x.scalar_type, np.complexfloating):
        zero = build_const(0, get_dtype(x.scalar_type))
        imaginary = map_elements([x], get_scalar_type(value), lambda _: zero)
        return value if name == "real" else imaginary
    scalar_type = (
        float
        if get_scalar_type(value) is complex
        else get_numpy_type(np.finfo(x.scalar_type).dtype)
    )
    part = map_elements([x], scalar_type, lambda z: build_ufunc_expr(name, z))
    if not isinstance(x, View):
        return part
    view = x

    def write(index: Subscript, new_part: Expr) -> None:
        other_part = build_ufunc_expr("imag" if name == "real" else "real", view.element(index))
        parts = (new_part, other_part) if name == "real" else (other_part, new_part)
        view.write(index, Call(Operation.MAKE_COMPLEX, parts, get_dtype(view.scalar_type)))

    return View(
        x.shape,
        scalar_type,
        lambda index: build_ufunc_expr(name, view.element(index)),
        write=write,
        buffers=x.buffers,
    )


for _name in ("real", "imag"):
    FUNCTIONS[f"numpy.{_name}"] = ATTRIBUTES[_name] = partial(_get_complex_part, _name)


@register_function("numpy.angle")
def angle(z: Value, deg: Value = False) -> Value:
    z = materialize_value(as_array(z))
    phase = apply_numpy_ufunc(
        np.arctan2, _get_complex_part("imag", z), _get_complex_part("real", z)
    )
    return apply_numpy_ufunc(np.degrees, phase) if as_flag(deg, "`deg`") else phase


@register_function("numpy.nan_to_num")
def _nan_to_num(x: Value, *, nan: Value = 0.0, posinf: Value = None, neginf: Value = None) -> Value:
    array: Tensor = materialize_value(as_array(x))
    if not issubclass(array.scalar_type, np.inexact):
        return copy_array(array)
    max_value, result = get_float_info(get_dtype(array.scalar_type)).max, array
    for condition, replacement, default in (
        (apply_operator("greater", array, max_value), posinf, max_value),
        (apply_operator("less", array, -max_value), neginf, -max_value),
        (apply_numpy_ufunc(np.isnan, array), nan, 0.0),
    ):
        result = where(
            condition,
            coerce_value(default if replacement is None else replacement, array.scalar_type),
            result,
        )
    return as_result(result)


@register_function("numpy.copyto")
def _copyto(dst: Value, src: Value, *, where: Value = True) -> None:
    is_weak = is_scalar(src) and get_scalar_type(src) in PYTHON_SCALAR_TYPES
    store_result(
        dst,
        coerce_value(src, promote_types(get_scalar_type(src), get_scalar_type(dst)))
        if is_weak
        else as_array(src),
        where,
    )


@register_handler(METHODS, "fill")
def _fill(a: Value, value: Value, /) -> None:
    assign_array(as_view(as_array(a)), value)


@register_function("numpy.fill_diagonal")
def _fill_diagonal(a: Value, val: Value) -> None:
    array = as_view(as_array(a))
    if len(array.shape) != 2:
        raise KernelError(f"`fill_diagonal` needs a matrix, not {describe_value(a)}")
    length = as_size(build_min(*map(Affine.from_value, array.shape)))
    assign_array(as_view(reindex_array(array, (length,), lambda index: index * 2)), val)


@register_function("numpy.copy")
def _copy(a: Value, order: Value = "K") -> Value:
    return as_array_result(copy_array(as_array(a)))


@register_handler(METHODS, "copy")
def _copy_in_order(a: Value, /, order: Value = "C") -> Value:
    if is_scalar(a):
        return a
    if is_fortran_order(order):
        return reverse_axes(_copy_in_order(reverse_axes(a)))
    result = materialize_copy(a)
    get_builder().aliases.c_ordered |= result.buffers
    return result
