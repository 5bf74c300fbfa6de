"""Concatenation, padding, and the functions that shift or repeat an array."""

from collections.abc import Callable
from functools import partial, reduce

import numpy as np

from compiler.errors import KernelError
from compiler.frontend.library.data_sized import repeat_by_counts
from compiler.frontend.library.elementwise import store_result
from compiler.frontend.library.iteration import unpack_iterable
from compiler.frontend.library.python_builtins import convert_scalar
from compiler.frontend.library.registry import register_function
from compiler.frontend.library.shape_manipulation import (
    expand_dims,
    ravel,
    reshape,
    to_shape,
)
from compiler.frontend.tensors.casts import (
    as_affine,
    as_bound,
    as_constant,
    as_integer_expr,
    as_opaque,
    as_scalar_type,
    cast_tensor,
    coerce_value,
)
from compiler.frontend.tensors.data_sizes import count_elements, has_data_sizes
from compiler.frontend.tensors.index_arithmetic import wrap_index
from compiler.frontend.tensors.ir_builder import get_builder
from compiler.frontend.tensors.materialization import (
    allocate_array,
    as_array,
    as_view,
    copy_array,
    fill_array,
    materialize_value,
)
from compiler.frontend.tensors.operators import apply_operator
from compiler.frontend.tensors.shapes import (
    as_axis,
    as_data_shape,
    as_static_shape,
    as_tuple,
    broadcast_to_shape,
    build_max,
    decide_max,
    insert_unit_axes,
    reindex_axis,
    require_equal_sizes,
    slice_axis,
)
from compiler.frontend.tensors.values import (
    Shape,
    Subscript,
    Tensor,
    Value,
    View,
    from_affine,
    get_scalar_type,
    get_shape,
    is_index,
    is_scalar,
    promote_types,
)
from compiler.ir.affine import Affine, Size, as_size, maximum, minimum
from compiler.ir.nodes import Call, Expr, IndexValue
from compiler.ir.operations import Operation


@register_function("numpy.concatenate", "numpy.concat")
def _concatenate(
    arrays: Value, /, axis: Value = 0, out: Value = None, *, dtype: Value = None
) -> Value:
    parts = [ravel(array) if axis is None else as_array(array) for array in unpack_iterable(arrays)]
    if len({len(part.shape) for part in parts}) != 1:
        raise KernelError("the arrays to concatenate must have the same number of dimensions")
    join_axis = 0 if axis is None else as_axis(axis, len(parts[0].shape))
    unify_sizes = partial(
        require_equal_sizes, message="the arrays to join differ in size on another axis"
    )
    shape = tuple(
        as_size(sum(map(Affine.from_value, sizes), Affine()))
        if n == join_axis
        else reduce(unify_sizes, sizes)
        for n, sizes in enumerate(zip(*(part.shape for part in parts), strict=True))
    )
    result = allocate_array(
        shape, as_scalar_type(dtype, promote_types(*(part.scalar_type for part in parts)))
    )
    start = Affine()
    for part in parts:
        fill_array(
            as_view(slice_axis(result, join_axis, start, part.shape[join_axis])),
            cast_tensor(part, result.scalar_type),
        )
        start += part.shape[join_axis]
    return store_result(out, result)


@register_function("numpy.stack")
def stack(arrays: Value, axis: Value = 0, out: Value = None, *, dtype: Value = None) -> Value:
    return _concatenate(
        tuple(expand_dims(array, axis) for array in unpack_iterable(arrays)), axis, out, dtype=dtype
    )


def _expand_to_rank(rank: int, a: Value) -> Tensor:
    array = as_array(a)
    return insert_unit_axes(array, range(rank - len(array.shape)))


@register_function("numpy.vstack")
def _vstack(tup: Value) -> Value:
    return _concatenate(tuple(_expand_to_rank(2, array) for array in unpack_iterable(tup)))


@register_function("numpy.hstack")
def _hstack(tup: Value) -> Value:
    parts = tuple(_expand_to_rank(1, array) for array in unpack_iterable(tup))
    return _concatenate(parts, int(any(len(part.shape) > 1 for part in parts)))


@register_function("numpy.column_stack")
def _column_stack(tup: Value) -> Value:
    parts = (_expand_to_rank(1, array) for array in unpack_iterable(tup))
    return _concatenate(
        tuple(insert_unit_axes(array, [1]) if len(array.shape) == 1 else array for array in parts),
        1,
    )


@register_function("numpy.roll")
def _roll(a: Value, shift: Value, axis: Value = None) -> Tensor:
    array = as_array(a)
    if axis is None:
        return copy_array(
            reshape(_roll(ravel(array), shift, 0), tuple(map(from_affine, array.shape)))
        )
    shifts, axes = as_tuple(shift), as_tuple(axis)
    if not (shifts and axes) or (len(shifts) != len(axes) and 1 not in (len(shifts), len(axes))):
        raise KernelError(f"`shift` and `axis` differ in length: {len(shifts)} and {len(axes)}")
    for n in range(max(len(shifts), len(axes))):
        array = _roll_axis(
            array, shifts[n % len(shifts)], as_axis(axes[n % len(axes)], len(array.shape))
        )
    return array


def _roll_axis(array: Tensor, shift: Value, axis: int) -> Tensor:
    (size,) = as_data_shape((array.shape[axis],))
    if isinstance(size, Affine):
        return _roll_runtime_axis(array, convert_scalar(int, shift), axis, size)
    size = max(1, size)
    offset = as_bound(apply_operator("remainder", convert_scalar(int, shift), size), "the shift")
    return copy_array(
        reindex_axis(array, axis, array.shape[axis], lambda index: (index - offset) % size)
    )


def _roll_runtime_axis(array: Tensor, shift: Value, axis: int, size: Affine) -> Tensor:
    """Roll an axis of a run-time `size`, by selecting between two affine accesses."""
    assume, offset = get_builder().assume_condition, as_affine(shift) if is_index(shift) else None
    if offset is not None and assume(offset) and assume(size - offset):
        start = offset
    elif offset is not None and assume(-offset) and assume(size + offset):
        start = size + offset
    else:
        period = build_max(size, Affine(1))
        remainder = apply_operator("remainder", shift, from_affine(period))
        start = as_opaque(
            as_integer_expr(remainder, "the shift"), 0, get_builder().get_max_index(size)
        )
        return copy_array(
            reindex_axis(array, axis, size, lambda index: wrap_index(index - start, size, True))
        )
    if start in (Affine(), size):
        return copy_array(array)
    head, tail = (slice_axis(array, axis, first, size) for first in (size - start, -start))

    def get_element(index: Subscript) -> Expr:
        is_tail, value = IndexValue(index[axis] - start, "bool"), tail.element(index)
        return Call(Operation.LAZY_SELECT, (is_tail, value, head.element(index)), value.dtype)

    return Tensor(array.shape, array.scalar_type, get_element)


@register_function("numpy.repeat", method=True)
def _repeat(a: Value, repeats: Value, axis: Value = None) -> Tensor:
    array = ravel(a) if axis is None else as_array(a)
    axis_index = 0 if axis is None else as_axis(axis, len(array.shape))
    is_vector = isinstance(repeats, tuple) or get_shape(repeats)
    if is_vector or (get_builder().allows_data_sizes and has_data_sizes(to_shape((repeats,)))):
        return repeat_by_counts(array, repeats, axis_index)
    (repeat_count,) = as_static_shape(to_shape((repeats,)), "the number of repeats")
    length = as_size(Affine.from_value(array.shape[axis_index]) * repeat_count)
    return copy_array(
        reindex_axis(array, axis_index, length, lambda index: index // max(1, repeat_count))
    )


@register_function("numpy.tile")
def _tile(A: Value, reps: Value) -> Tensor:
    counts = to_shape(reps)
    if not (get_builder().allows_data_sizes and has_data_sizes(counts)):
        counts = as_static_shape(counts, "the number of repeats")
    array = _expand_to_rank(len(counts), A)
    for axis, repeat_count in enumerate(counts, len(array.shape) - len(counts)):
        (size,) = as_data_shape((array.shape[axis],))
        if isinstance(size, int) or repeat_count != 1:
            array = reindex_axis(
                array, axis, count_elements((size, repeat_count)), partial(wrap_index, size=size)
            )
    return copy_array(array)


@register_function("numpy.diff")
def _diff(
    a: Value, n: Value = 1, axis: Value = -1, prepend: Value = None, append: Value = None
) -> Tensor:
    array = as_array(a)
    axis_index = as_axis(axis, len(array.shape))
    if (prepend is not None or append is not None) and as_constant(n, "the order"):
        edge_shape = (*array.shape[:axis_index], 1, *array.shape[axis_index + 1 :])
        parts = (as_array(part) for part in (prepend, array, append) if part is not None)
        array = _concatenate(
            tuple(part if part.shape else broadcast_to_shape(part, edge_shape) for part in parts),
            axis,
        )
    for _ in range(as_constant(n, "the order")):
        get_builder().count_steps()
        array, length = (
            as_view(array),
            as_size(decide_max(Affine.from_value(array.shape[axis_index]) - 1, Affine())),
        )
        later, earlier = (slice_axis(array, axis_index, start, length) for start in (1, 0))
        array = apply_operator(
            "not_equal" if array.scalar_type is np.bool_ else "subtract", later, earlier
        )
    return array


def _mirror_index(repeats_edge: int, size: Size, index: Affine) -> Affine:
    period = Affine.from_value(size - 1 + repeats_edge) * 2
    phase = (
        wrap_index(index, as_size(period))
        if isinstance(size, int)
        else maximum(index, -index - repeats_edge)
    )
    return minimum(phase, period - repeats_edge - phase)


# For each mode of `np.pad`, maps an axis size and an out-of-range index to the source index.
# The padding must be narrower than a run-time size, except in the mode `edge`.
_PADDING_INDEX_MAPS: dict[str, Callable[[Size, Affine], Affine]] = {
    "edge": lambda size, index: minimum(maximum(index, Affine()), Affine.from_value(size - 1)),
    "wrap": lambda size, index: wrap_index(index, size, is_within_one_period=True),
    "reflect": partial(_mirror_index, 0),
    "symmetric": partial(_mirror_index, 1),
}


_PERIODIC_MODES = ("wrap", "reflect", "symmetric")


def _locate_in_period(mode: str, size: Size, index: Affine) -> Affine:
    """Like `_PADDING_INDEX_MAPS`, for padding of any width."""
    if mode == "wrap":
        return wrap_index(index, size)
    repeats_edge = int(mode == "symmetric")
    period = maximum(Affine.from_value(size - 1 + repeats_edge) * 2, Affine(1))
    phase = wrap_index(index, as_size(period))
    return minimum(phase, period - repeats_edge - phase)


def _expand_to_axis_pairs(argument: Value, rank: int) -> list[tuple[Value, ...]]:
    """Return a (before, after) pair for each of `rank` axes.

    `argument` is a value, a pair, or one of these for each axis.
    """
    rows = (
        [as_tuple(row) for row in argument]
        if any(isinstance(item, tuple) for item in as_tuple(argument))
        else [as_tuple(argument)]
    )
    if len(rows) not in (1, rank) or any(len(row) not in (1, 2) for row in rows):
        raise KernelError(
            "`pad_width` and `constant_values` take a value, a pair, or a pair for each axis"
        )
    return [(rows[axis % len(rows)] * 2)[:2] for axis in range(rank)]


@register_function("numpy.pad")
def _pad(
    array: Value, pad_width: Value, mode: Value = "constant", *, constant_values: Value = 0
) -> View:
    source: Tensor = as_view(as_array(array))
    if mode != "constant" and not (isinstance(mode, str) and mode in _PADDING_INDEX_MAPS):
        raise KernelError(
            "this `mode` of `pad` is not supported",
            hint=f"Use constant, {', '.join(_PADDING_INDEX_MAPS)}.",
        )
    sizes = as_data_shape(source.shape)
    widths = [
        as_data_shape(to_shape(pair), "the padding")
        for pair in _expand_to_axis_pairs(pad_width, len(sizes))
    ]
    values = materialize_value(tuple(_expand_to_axis_pairs(constant_values, len(sizes))))
    for axis, (size, (before, after)) in enumerate(zip(sizes, widths, strict=True)):
        if not (before or after):
            continue
        if mode != "constant" and has_data_sizes((size, before, after)):
            get_builder().emit_check(
                Affine.from_value(size) - 1,
                "ValueError",
                "an empty axis can be padded with constants only",
            )
        elif mode != "constant":
            _require_longer_axis(size, (0,) if mode == "edge" else (before, after))
        if mode != "constant" and not size:
            raise KernelError(
                f"axis {axis} is empty, so it can be padded with constants only, not {mode!r}"
            )
        locate = (
            partial(_PADDING_INDEX_MAPS[mode], size) if mode != "constant" else Affine.from_value
        )
        if mode in _PERIODIC_MODES and has_data_sizes((size, before, after)):
            locate = partial(_locate_in_period, mode, size)
        source = slice_axis(
            reindex_axis(source, axis, size, locate), axis, -before, as_size(before + size + after)
        )
        if mode == "constant":
            fill_values = [_convert_padding(value, source.scalar_type) for value in values[axis]]
            source = _pad_with_constants(source, axis, before, size, *fill_values)
    return as_view(copy_array(source))


def _require_longer_axis(size: Size, widths: Shape) -> None:
    """Assume that a run-time `size` exceeds all `widths`, or else make it a constant."""
    sizes = get_builder().sizes
    if isinstance(size, Affine) and not all(
        sizes.assume_condition(size - width - 1) for width in widths
    ):
        sizes.fix_symbols(size)


def _convert_padding(value: Value, scalar_type: type) -> Expr:
    """Convert a padding value to `scalar_type`.

    NumPy raises for an out-of-range Python integer only if `scalar_type` is signed.
    """
    if (
        is_scalar(value)
        and get_scalar_type(value) is int
        and issubclass(scalar_type, np.signedinteger)
    ):
        return coerce_value(value, scalar_type).element(())
    return cast_tensor(as_array(value), scalar_type).element(())


def _pad_with_constants(
    array: Tensor, axis: int, start: Size, size: Size, before: Expr, after: Expr
) -> Tensor:
    """Return `array` with `before` and `after` around `size` elements from `start`."""

    def get_element(index: Subscript) -> Expr:
        position, value = index[axis], array.element(index) if size else before
        for condition, fill_value in (
            (position - start - size, after),
            (-position + start - 1, before),
        ):
            value = Call(
                Operation.LAZY_SELECT,
                (IndexValue(condition, "bool"), fill_value, value),
                value.dtype,
            )
        return value

    return Tensor(array.shape, array.scalar_type, get_element)
