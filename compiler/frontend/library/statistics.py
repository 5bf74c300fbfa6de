"""Mean, variance, standard deviation and norms."""

from functools import partial

import numpy as np

from compiler.errors import KernelError
from compiler.frontend.library.elementwise import store_result
from compiler.frontend.library.reductions import numpy_max, numpy_min, numpy_sum
from compiler.frontend.library.registry import register_function
from compiler.frontend.library.shape_manipulation import count_elements
from compiler.frontend.library.sources import get_library_function
from compiler.frontend.tensors.casts import as_constant, as_scalar_type, cast_tensor
from compiler.frontend.tensors.materialization import (
    as_array,
    materialize_value,
)
from compiler.frontend.tensors.operators import apply_operator
from compiler.frontend.tensors.shapes import (
    as_axes,
    broadcast_to_shape,
)
from compiler.frontend.tensors.ufuncs import apply_numpy_ufunc, build_ufunc_expr, map_elements
from compiler.frontend.tensors.values import (
    Tensor,
    Value,
    get_compute_type,
    get_dtype,
    get_numpy_type,
)
from compiler.ir.dtypes import HALVES, is_inexact
from compiler.ir.nodes import Expr


@register_function("numpy.mean", method=True)
def _mean(
    a: Value,
    axis: Value = None,
    dtype: Value = None,
    out: Value = None,
    keepdims: Value = False,
    *,
    where: Value = True,
) -> Value:
    array = as_array(a)
    if dtype is None and array.scalar_type is np.float16:
        mean = _compute_mean(array, axis, np.float32, keepdims, where)
        return store_result(out, cast_tensor(mean, np.float16))
    return store_result(out, _compute_mean(array, axis, dtype, keepdims, where))


def _compute_mean(
    array: Tensor, axis: Value, dtype: Value, keepdims: Value, where: Value = True
) -> Tensor:
    scalar_type = as_scalar_type(
        dtype, array.scalar_type if is_inexact(get_dtype(array.scalar_type)) else np.float64
    )
    sums = numpy_sum(array, axis, scalar_type, keepdims=keepdims, where=where)
    count = (
        count_elements(array, axis)
        if where is True
        else numpy_sum(
            broadcast_to_shape(as_array(1), array.shape), axis, keepdims=keepdims, where=where
        )
    )
    return cast_tensor(_divide_by_count(sums, count), scalar_type)


def _divide_by_count(sums: Tensor, count: Value) -> Value:
    """Return `sums / count`. A 16-bit float, which cannot hold a count, is divided in float64."""
    if get_dtype(sums.scalar_type) not in HALVES:
        return apply_numpy_ufunc(np.divide, sums, count)
    return cast_tensor(
        apply_numpy_ufunc(np.divide, sums, count, dtype=np.float64), sums.scalar_type
    )


def _compute_squared_magnitude(x: Value) -> Value:
    if not np.issubdtype(x.scalar_type, np.complexfloating):
        return apply_numpy_ufunc(np.square, x)

    def add_squared_parts(z: Expr) -> Expr:
        return build_ufunc_expr(
            "add",
            *(build_ufunc_expr("square", build_ufunc_expr(part, z)) for part in ("real", "imag")),
        )

    return map_elements(
        [materialize_value(x)], get_numpy_type(np.finfo(x.scalar_type).dtype), add_squared_parts
    )


@register_function("numpy.var", method=True)
def _var(
    a: Value,
    axis: Value = None,
    dtype: Value = None,
    out: Value = None,
    ddof: Value = 0,
    keepdims: Value = False,
) -> Value:
    array = as_array(a)
    array = array if array.selection else materialize_value(array)
    mean = _compute_mean(array, axis, dtype, keepdims=len(array.shape) > 1)
    sums = numpy_sum(
        _compute_squared_magnitude(apply_numpy_ufunc(np.subtract, array, mean)),
        axis,
        dtype,
        keepdims=keepdims,
    )
    degrees_of_freedom = apply_numpy_ufunc(
        np.maximum, apply_operator("subtract", count_elements(array, axis), ddof), 0
    )
    count = cast_tensor(degrees_of_freedom, get_compute_type(sums.scalar_type))
    return store_result(out, _divide_by_count(sums, count))


@register_function("numpy.std", method=True)
def _std(
    a: Value,
    axis: Value = None,
    dtype: Value = None,
    out: Value = None,
    ddof: Value = 0,
    keepdims: Value = False,
) -> Value:
    return store_result(out, apply_numpy_ufunc(np.sqrt, _var(a, axis, dtype, None, ddof, keepdims)))


@register_function("numpy.linalg.norm")
def _norm(x: Value, ord: Value = None, axis: Value = None, keepdims: Value = False) -> Value:
    array = as_array(x)
    array = array if issubclass(array.scalar_type, np.inexact) else cast_tensor(array, np.float64)
    axes = as_axes(axis, len(array.shape))
    if not (ord is None or isinstance(ord, str | float)):
        ord = as_constant(ord, "a norm's order")
    if ord is None or (ord, len(axes)) in ((2, 1), ("fro", 2)):
        if axis is None and array.scalar_type is np.float16:
            # NumPy computes this with `dot`, which does not round the squares.
            squares = _compute_squared_magnitude(cast_tensor(array, np.float32))
            total = cast_tensor(numpy_sum(squares, keepdims=keepdims), np.float16)
            return apply_numpy_ufunc(np.sqrt, total)
        return apply_numpy_ufunc(
            np.sqrt, numpy_sum(_compute_squared_magnitude(array), axis, keepdims=keepdims)
        )
    if len(axes) == 2 and ord in (2, -2, "nuc"):
        compute_norm = get_library_function("linalg_source", "_compute_spectral_norm")
        return compute_norm.call(array, ord, tuple(axes), keepdims)
    magnitudes = apply_numpy_ufunc(np.absolute, array)
    reduce_extremum = (
        partial(numpy_max, initial=0) if isinstance(ord, str) or ord > 0 else numpy_min
    )
    if len(axes) == 1 and not isinstance(ord, str):
        if abs(ord) == np.inf:
            return reduce_extremum(magnitudes, axis, keepdims=keepdims)
        if ord == 0:
            return numpy_sum(
                apply_operator("not_equal", magnitudes, 0),
                axis,
                magnitudes.scalar_type,
                keepdims=keepdims,
            )
        if ord == 1:
            return numpy_sum(magnitudes, axis, keepdims=keepdims)
        return apply_operator(
            "power",
            numpy_sum(apply_operator("power", magnitudes, ord), axis, keepdims=keepdims),
            1 / ord,
        )
    if len(axes) == 2 and ord in (1, -1, np.inf, -np.inf):
        sums = numpy_sum(magnitudes, axes[abs(ord) != 1], keepdims=True)
        return reduce_extremum(sums, tuple(axes), keepdims=keepdims)
    raise KernelError(f"the norm of order {ord!r} over {len(axes)} axes is not supported")
