"""Reductions, `argmin` and `argmax`, and cumulative sums and products."""

from collections.abc import Sequence
from functools import partial, reduce

import numpy as np

from compiler.errors import KernelError
from compiler.frontend.library.elementwise import store_result
from compiler.frontend.library.registry import UFUNC_METHODS, register_function, register_handler
from compiler.frontend.library.shape_manipulation import ravel
from compiler.frontend.library.sources import call_library_function
from compiler.frontend.tensors import ufuncs
from compiler.frontend.tensors.blocked_summation import emit_reduction
from compiler.frontend.tensors.casts import as_flag, as_scalar_type, cast_tensor, fold_constants
from compiler.frontend.tensors.half_reductions import emit_half_reduction
from compiler.frontend.tensors.indexing import read_subscript
from compiler.frontend.tensors.ir_builder import get_builder
from compiler.frontend.tensors.materialization import (
    allocate_array,
    as_array,
    as_result,
    as_view,
    create_filled_array,
    fill_array,
)
from compiler.frontend.tensors.operators import apply_operator
from compiler.frontend.tensors.shapes import (
    as_axes,
    as_axis,
    broadcast_element,
    broadcast_shape,
    broadcast_to_shape,
    decide_max,
    decide_min,
    insert_unit_axes,
    permute_axes,
    slice_axis,
)
from compiler.frontend.tensors.ufuncs import build_ufunc_expr
from compiler.frontend.tensors.values import (
    INT64_RANGE,
    NUMBER_TYPES,
    QualifiedName,
    Subscript,
    Tensor,
    Value,
    get_dtype,
    get_numpy_type,
    is_array,
    is_runtime_size,
    promote_types,
)
from compiler.ir.affine import Affine, as_size
from compiler.ir.dtypes import HALVES, is_inexact
from compiler.ir.expressions import build_const
from compiler.ir.nodes import Expr, IndexValue
from compiler.ir.operations import Operation

_REDUCIBLE_UFUNCS = {"add", "multiply", "maximum", "minimum"} | {
    f"{prefix}_{name}" for prefix in ("bitwise", "logical") for name in ("and", "or", "xor")
}


def _get_result_type(ufunc: np.ufunc, scalar_type: type, dtype: Value, out: Value) -> type:
    if ufunc is np.power:
        raise KernelError("`power` cannot be reduced", hint="Write it as a loop.")
    if dtype is None and is_array(out) and not ufunc.__name__.startswith("logical"):
        dtype = promote_types(scalar_type, out.scalar_type)
    try:
        sample = ufunc.reduce(np.ones(1, scalar_type), dtype=dtype and as_scalar_type(dtype))
    except (TypeError, ValueError) as error:
        raise KernelError(str(error)) from error
    return get_numpy_type(sample.dtype)


def reduce_array(
    ufunc: np.ufunc,
    a: Value,
    /,
    axis: Value = None,
    dtype: Value = None,
    out: Value = None,
    keepdims: Value = False,
    initial: Value = None,
    where: Value = True,
) -> Value:
    """Reduce `a` by `ufunc`, with the parameters of `np.sum`."""
    has_default_options = (axis, dtype, out, keepdims, initial, where) == (
        None,
        None,
        None,
        False,
        None,
        True,
    )
    if (
        has_default_options
        and isinstance(a, tuple)
        and all(isinstance(item, NUMBER_TYPES) for item in a)
    ):
        return fold_constants(ufunc.reduce, a)
    if has_default_options and ufunc in (np.add, np.multiply) and _are_sizes(a):
        return reduce(partial(apply_operator, ufunc.__name__), a, np.int64(ufunc.identity))
    array, mask = as_array(a), None if where is True else cast_tensor(as_array(where), np.bool_)
    rank = len(array.shape)
    axes = as_axes(None if axis in (0, -1) and not rank else axis, rank)
    scalar_type, name = _get_result_type(ufunc, array.scalar_type, dtype, out), ufunc.__name__
    if ufunc.identity is None and initial is None:
        if mask:
            raise KernelError(f"`{name}` with `where=` needs `initial=`")
        for reduced_axis in axes:
            get_builder().emit_check(
                Affine.from_value(array.shape[reduced_axis]) - 1,
                "ValueError",
                f"the {name} of no elements has no value",
            )
    loop_axes = axes
    if (selection := array.selection) and axes and not mask:
        array, mask = selection.dense, selection.mask
        loop_axes = list(range(len(array.shape)))
    shape = broadcast_shape(array.shape, mask.shape) if mask else array.shape
    if len(shape) > len(array.shape):
        raise KernelError("`where=` has more dimensions than the array")
    if initial is None and ufunc.identity is None:
        initial = Operation(name).get_identity(get_dtype(scalar_type))
    start = (
        build_const(ufunc.identity, get_dtype(scalar_type)).value if initial is None else initial
    )
    terms = broadcast_to_shape(cast_tensor(array, scalar_type), shape)
    emit = emit_half_reduction if get_dtype(scalar_type) in HALVES else emit_reduction
    result = emit(name, terms, mask and broadcast_to_shape(mask, shape), loop_axes, start)
    return store_result(
        out,
        _apply_keepdims(
            result if result.scalar_type is scalar_type else cast_tensor(result, scalar_type),
            axes,
            keepdims,
        ),
    )


def _are_sizes(value: Value) -> bool:
    """Return whether `value` is a tuple of Python integers that are constant during a call."""
    return isinstance(value, tuple) and all(
        type(item) is int or (is_runtime_size(item) and item.scalar_type is int) for item in value
    )


def _apply_keepdims(result: Tensor, axes: Sequence[int], keepdims: Value) -> Tensor:
    if as_flag(keepdims, "`keepdims`") and axes:
        return insert_unit_axes(result, axes)
    return as_result(result)


def _reduce_without_dtype(
    ufunc: np.ufunc,
    a: Value,
    /,
    axis: Value = None,
    out: Value = None,
    keepdims: Value = False,
    initial: Value = None,
    where: Value = True,
) -> Value:
    return reduce_array(ufunc, a, axis, None, out, keepdims, initial, where)


@register_handler(UFUNC_METHODS, "reduce")
def _ufunc_reduce(
    ufunc: np.ufunc,
    array: Value,
    /,
    axis: Value = 0,
    dtype: Value = None,
    *,
    keepdims: Value = False,
    initial: Value = None,
) -> Value:
    if ufunc.__name__ in _REDUCIBLE_UFUNCS:
        return reduce_array(ufunc, array, axis, dtype, None, keepdims, initial)
    return _reduce_in_order(ufunc, as_array(array), axis, dtype, keepdims, initial)


def _reduce_in_order(
    ufunc: np.ufunc, array: Tensor, axis: Value, dtype: Value, keepdims: Value, initial: Value
) -> Value:
    """Reduce by a `ufunc` that the IR has no reduction for."""
    axes, name = as_axes(axis, len(array.shape)), ufunc.__name__
    if len(axes) != 1:
        raise KernelError(
            f"`{name}.reduce` is supported along one axis", hint="Reduce each axis in turn."
        )
    terms = cast_tensor(array, _get_result_type(ufunc, array.scalar_type, dtype, None))
    terms = permute_axes(terms, [*axes, *(n for n in range(len(array.shape)) if n not in axes)])
    length, start = (
        Affine.from_value(terms.shape[0]),
        ufunc.identity if initial is None else initial,
    )
    if start is None:
        get_builder().emit_check(
            length - 1, "ValueError", f"the {name} of no elements has no value"
        )
        start = read_subscript(terms, 0)
        terms = slice_axis(terms, 0, 1, as_size(decide_max(length - 1, Affine())))
    result = create_filled_array(terms.shape[1:], start, terms.scalar_type)
    with get_builder().enter_loop_nest(terms.shape) as index:
        operands = result.element(index[1:]), terms.element(index)
        result.write(index[1:], build_ufunc_expr(name, *operands))
    return _apply_keepdims(result, axes, keepdims)


@register_handler(UFUNC_METHODS, "reduceat")
def _ufunc_reduceat(
    ufunc: np.ufunc, array: Value, /, indices: Value, axis: Value = 0, dtype: Value = None
) -> Value:
    scalar_type = _get_result_type(ufunc, as_array(array).scalar_type, dtype, None)
    function = QualifiedName(f"numpy.{ufunc.__name__}")
    return call_library_function(
        "index_source", "_reduce_segments", function, array, indices, axis, scalar_type
    )


numpy_sum = register_function("numpy.sum", method=True)(partial(reduce_array, np.add))
register_function("numpy.prod", method=True)(partial(reduce_array, np.multiply))
numpy_max = register_function("numpy.max", "numpy.amax", method=True)(
    partial(_reduce_without_dtype, np.maximum)
)
numpy_min = register_function("numpy.min", "numpy.amin", method=True)(
    partial(_reduce_without_dtype, np.minimum)
)
register_function("numpy.any", method=True)(partial(_reduce_without_dtype, np.logical_or))
register_function("numpy.all", method=True)(partial(_reduce_without_dtype, np.logical_and))


@register_function("numpy.count_nonzero")
def _count_nonzero(a: Value, axis: Value = None, *, keepdims: Value = False) -> Value:
    return numpy_sum(cast_tensor(as_array(a), np.bool_), axis, keepdims=keepdims)


def _find_extremum_index(
    ufunc: np.ufunc, a: Value, /, axis: Value = None, out: Value = None, *, keepdims: Value = False
) -> Value:
    """Return the `argmin` or `argmax` of `a`.

    Two reductions find the extremum and then its first index, so that both may be reordered.
    """
    array = as_view(as_array(a))
    axes = as_axes(None if axis is None else (axis,), len(array.shape))
    extremum = reduce_array(ufunc, array, tuple(axes), keepdims=True)

    def get_candidate_index(index: Subscript) -> Expr:
        x = array.element(index)
        is_match = build_ufunc_expr("equal", x, broadcast_element(extremum, index))
        if is_inexact(x.dtype):
            is_match = build_ufunc_expr("bitwise_or", is_match, build_ufunc_expr("not_equal", x, x))
        flat_index: Expr = build_const(0, "int64")
        for reduced_axis in axes:
            size, position = (
                IndexValue(Affine.from_value(part), "int64")
                for part in (array.shape[reduced_axis], index[reduced_axis])
            )
            flat_index = (
                position
                if reduced_axis == axes[0]
                else build_ufunc_expr(
                    "add", build_ufunc_expr("multiply", flat_index, size), position
                )
            )
        return ufuncs.build_where(is_match, flat_index, build_const(INT64_RANGE[1], "int64"))

    candidate_indices = Tensor(array.shape, np.int64, get_candidate_index)
    return numpy_min(candidate_indices, tuple(axes), out, keepdims, INT64_RANGE[1])


register_function("numpy.argmax", method=True)(partial(_find_extremum_index, np.maximum))
register_function("numpy.argmin", method=True)(partial(_find_extremum_index, np.minimum))


@register_handler(UFUNC_METHODS, "accumulate")
def _ufunc_accumulate(
    ufunc: np.ufunc, a: Value, /, axis: Value = 0, dtype: Value = None, out: Value = None
) -> Value:
    array = ravel(a) if axis is None else as_array(a)
    axis_index = 0 if axis is None else as_axis(axis, len(array.shape))
    terms = cast_tensor(array, _get_result_type(ufunc, array.scalar_type, dtype, out))
    result = allocate_array(array.shape, terms.scalar_type)
    length = Affine.from_value(array.shape[axis_index])
    head_length = as_size(decide_min(length, Affine(1)))
    fill_array(
        as_view(slice_axis(result, axis_index, 0, head_length)),
        slice_axis(terms, axis_index, 0, head_length),
    )
    tail_length = as_size(decide_max(length - 1, Affine()))
    previous, current = (
        as_view(slice_axis(result, axis_index, start, tail_length)) for start in (0, 1)
    )
    with get_builder().enter_loop_nest(current.shape) as index:
        term = slice_axis(terms, axis_index, 1, tail_length).element(index)
        current.write(index, build_ufunc_expr(ufunc.__name__, previous.element(index), term))
    return store_result(out, result)


def _compute_cumulative(
    ufunc: np.ufunc, a: Value, /, axis: Value = None, dtype: Value = None, out: Value = None
) -> Value:
    return _ufunc_accumulate(ufunc, a, axis, dtype, out)


register_function("numpy.cumsum", method=True)(partial(_compute_cumulative, np.add))
register_function("numpy.cumprod", method=True)(partial(_compute_cumulative, np.multiply))
