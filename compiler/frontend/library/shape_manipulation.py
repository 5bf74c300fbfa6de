"""Shape queries, and the views that reshape, transpose or broadcast an array."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial, reduce

import numpy as np

from compiler.errors import KernelError
from compiler.frontend.library.iteration import unpack_iterable
from compiler.frontend.library.registry import (
    ATTRIBUTES,
    FUNCTIONS,
    METHODS,
    register_function,
    register_handler,
)
from compiler.frontend.library.sources import call_library_function
from compiler.frontend.tensors import data_sizes, indexing
from compiler.frontend.tensors.casts import (
    as_affine,
    as_bound,
    as_constant,
    as_integer_expr,
    cast_tensor,
)
from compiler.frontend.tensors.data_broadcasting import stretch_data_sizes
from compiler.frontend.tensors.data_reshaping import resolve_data_groups
from compiler.frontend.tensors.data_sizes import has_data_sizes, is_invariant_integer
from compiler.frontend.tensors.ir_builder import get_builder
from compiler.frontend.tensors.materialization import (
    as_array,
    as_array_result,
    as_operand,
    as_view,
    copy_array,
    create_dynamic_size_error,
    materialize_copy,
)
from compiler.frontend.tensors.operators import apply_operator
from compiler.frontend.tensors.reshaping import (
    build_contiguous_view,
    group_axes,
    is_contiguous,
    is_reshape_a_view,
    map_reshaped_index,
    resolve_new_shape,
)
from compiler.frontend.tensors.shapes import (
    as_axes,
    as_axis,
    as_data_shape,
    as_invariant_shape,
    as_tuple,
    broadcast_shape,
    broadcast_to_shape,
    build_max,
    create_symbolic_index,
    decide_max,
    decide_min,
    drop_axes,
    get_strided_view,
    insert_unit_axes,
    is_fortran_order,
    permute_axes,
    reindex_array,
    require_equal_sizes,
)
from compiler.frontend.tensors.values import (
    FlatView,
    NotStaticError,
    Shape,
    Subscript,
    Tensor,
    Value,
    View,
    format_shape,
    from_affine,
    get_buffers,
    get_scalar_type,
    get_shape,
)
from compiler.ir.affine import Affine, Size, as_size, multiply_sizes
from compiler.ir.nodes import Load, StridedView


def to_shape(shape: Value) -> Shape:
    """Convert a `shape` argument to sizes, and check that none is negative."""

    def to_size(value: Value) -> Size:
        if (affine := as_affine(value)) is None:
            as_integer_expr(value, "a size")
            if not get_builder().allows_data_sizes:
                raise create_dynamic_size_error()
            affine = as_bound(value, "a size")
        get_builder().emit_check(affine, "ValueError", "a size cannot be negative")
        return as_size(build_max(affine, Affine()))

    return tuple(map(to_size, unpack_iterable(shape) if get_shape(shape) else as_tuple(shape)))


def count_elements(a: Value, /, axis: Value = None) -> Value:
    shape = as_array(a).shape
    sizes = [shape[index] for index in as_axes(axis, len(shape))]
    if all(Affine.from_value(size).is_invariant for size in sizes):
        return from_affine(multiply_sizes(sizes))
    return reduce(partial(apply_operator, "multiply"), map(from_affine, sizes), 1)


ATTRIBUTES.update(
    shape=lambda a, /: tuple(map(from_affine, as_array(a).shape)),
    ndim=lambda a, /: len(as_array(a).shape),
    size=count_elements,
    dtype=lambda a: np.dtype(get_scalar_type(a)),
    itemsize=lambda a: np.dtype(get_scalar_type(a)).itemsize,
    nbytes=lambda a: apply_operator("multiply", count_elements(a), ATTRIBUTES["itemsize"](a)),
)
FUNCTIONS.update({f"numpy.{name}": ATTRIBUTES[name] for name in ("shape", "ndim", "size")})


@register_function("numpy.transpose", "numpy.permute_dims")
def _transpose(a: Value, axes: Value = None) -> Tensor:
    array = as_array(a)
    order = as_axes(axes, len(array.shape))
    return permute_axes(array, order[::-1] if axes is None else order)


METHODS["transpose"] = lambda a, /, *axes: _transpose(
    a, axes[0] if len(axes) == 1 else axes or None
)


@register_function("numpy.swapaxes", method=True)
def _swapaxes(a: Value, axis1: Value, axis2: Value) -> Tensor:
    array = as_array(a)
    order = list(range(len(array.shape)))
    first, second = as_axis(axis1, len(order)), as_axis(axis2, len(order))
    order[first], order[second] = second, first
    return permute_axes(array, order)


ATTRIBUTES.update(T=_transpose, mT=lambda a: _swapaxes(a, -1, -2))


@register_function("numpy.moveaxis")
def _moveaxis(a: Value, source: Value, destination: Value) -> Tensor:
    array = as_array(a)
    source_axes, destination_axes = (
        as_axes(as_tuple(axes), len(array.shape)) for axes in (source, destination)
    )
    order = [axis for axis in range(len(array.shape)) if axis not in source_axes]
    for position, axis in sorted(zip(destination_axes, source_axes, strict=False)):
        order.insert(position, axis)
    return permute_axes(array, order)


@register_function("numpy.expand_dims")
def expand_dims(a: Value, axis: Value) -> Tensor:
    array = as_array(a)
    return insert_unit_axes(array, as_axes(as_tuple(axis), len(array.shape) + len(as_tuple(axis))))


@register_function("numpy.squeeze", method=True)
def _squeeze(a: Value, axis: Value = None) -> Tensor:
    array = as_array(a)
    axes = as_axes(axis, len(array.shape))
    if get_builder().allows_data_sizes and has_data_sizes(array.shape[index] for index in axes):
        if axis is None:
            raise NotStaticError(
                "the number of dimensions after this `squeeze` depends on data", hint="Pass `axis`."
            )
        for size in (array.shape[index] for index in axes):
            require_equal_sizes(size, 1, "`squeeze` needs `axis` of size 1")
        return as_array_result(drop_axes(array, axes))
    sizes = zip(axes, as_invariant_shape(tuple(array.shape[index] for index in axes)), strict=True)
    unit_axes = [index for index, size in sizes if get_builder().sizes.decide_unit_size(size)]
    if axis is not None and unit_axes != axes:
        raise KernelError(
            f"`squeeze` needs `axis` of size 1, but the shape is {format_shape(array.shape)}",
            exception_name="ValueError",
        )
    return drop_axes(array, unit_axes)


@register_function("numpy.broadcast_to")
def broadcast_to(array: Value, shape: Value) -> Tensor:
    source, requested_shape = as_array(array), to_shape(shape)
    source = stretch_data_sizes(source, requested_shape, materialize_copy)
    common_shape = broadcast_shape(source.shape, requested_shape)
    if len(common_shape) > len(requested_shape) or any(
        size == 1 != common_size
        for size, common_size in zip(requested_shape, common_shape, strict=True)
    ):
        raise KernelError(
            f"{format_shape(source.shape)} cannot be broadcast to {format_shape(requested_shape)}"
        )
    return _make_read_only(broadcast_to_shape(source, common_shape))


def _make_read_only(array: Tensor) -> Tensor:
    def write(*_: object) -> None:
        raise KernelError(
            "this view is read-only", hint="Write to a `.copy()`, or use `np.fill_diagonal`."
        )

    return replace(array, write=write) if isinstance(array, View) else array


@register_function("numpy.flip")
def _flip(m: Value, axis: Value = None) -> Tensor:
    array = as_array(m)
    axes = as_axes(axis, len(array.shape))
    return indexing.read_subscript(
        array, tuple(slice(None, None, -1 if n in axes else 1) for n in range(len(array.shape)))
    )


FUNCTIONS["numpy.flipud"] = lambda m: _flip(m, 0)
FUNCTIONS["numpy.fliplr"] = lambda m: _flip(m, 1)


@register_function("numpy.diagonal", method=True)
def diagonal(a: Value, offset: Value = 0, axis1: Value = 0, axis2: Value = 1) -> Tensor:
    array, shift = _moveaxis(a, (axis1, axis2), (-2, -1)), as_constant(offset, "the offset")
    row, column = max(0, -shift), max(0, shift)
    length = decide_min(
        Affine.from_value(array.shape[-2]) - row, Affine.from_value(array.shape[-1]) - column
    )
    shape = (*array.shape[:-2], as_size(decide_max(length, Affine())))
    return _make_read_only(
        reindex_array(
            array, shape, lambda index: (*index[:-1], index[-1] + row, index[-1] + column)
        )
    )


@register_function("numpy.lib.stride_tricks.sliding_window_view")
def _sliding_window_view(x: Value, window_shape: Value, axis: Value = None) -> Tensor:
    array, window = as_array(x), as_data_shape(to_shape(window_shape))
    rank, shape = len(array.shape), list(as_data_shape(array.shape))
    axes = as_axes(axis, rank)

    def fits_window(margin: Affine) -> bool:
        if margin.is_invariant:
            return get_builder().sizes.assume_condition(margin)
        get_builder().emit_check(margin, "ValueError", "a window is larger than the array")
        return True

    if len(axes) != len(window) or not all(
        fits_window(Affine.from_value(shape[n]) - size)
        for n, size in zip(axes, window, strict=True)
    ):
        raise KernelError(f"windows of {window} do not fit the shape {format_shape(array.shape)}")
    for n, size in zip(axes, window, strict=True):
        count = Affine.from_value(shape[n] - size + 1)
        shape[n] = as_size(count if count.is_invariant else build_max(count, Affine()))

    def get_source_index(index: Subscript) -> Subscript:
        return tuple(
            position + (index[rank + axes.index(n)] if n in axes else 0)
            for n, position in enumerate(index[:rank])
        )

    return _make_read_only(reindex_array(array, (*shape, *window), get_source_index))


@register_function("numpy.take", method=True)
def _take(a: Value, indices: Value, axis: Value = None, *, mode: Value = "raise") -> Tensor:
    array = ravel(a) if axis is None else as_array(a)
    leading_slices = (slice(None),) * (0 if axis is None else as_axis(axis, len(array.shape)))
    if mode != "raise":
        size = from_affine(array.shape[len(leading_slices)])
        indices = call_library_function("index_source", "_apply_index_mode", indices, size, mode)
    positions = (
        cast_tensor(as_array(indices), np.int64)
        if get_scalar_type(as_operand(indices)) is np.bool_
        else indices
    )
    return copy_array(indexing.read_subscript(array, (*leading_slices, positions)))


@register_function("numpy.nonzero", method=True)
def _nonzero(a: Value) -> Value:
    return tuple(indexing.find_nonzero(as_array(apply_operator("not_equal", as_array(a), 0))))


@register_function("numpy.reshape")
def reshape(a: Value, /, shape: Value, order: Value = "C") -> Tensor:
    """Return a view where NumPy would return one, and otherwise a copy."""
    if is_fortran_order(order):
        return _transpose(reshape(_transpose(a), as_tuple(shape)[::-1]))
    array, requested_shape = as_array(a), as_tuple(shape)
    non_unit_sizes = [size for size in array.shape if size != 1]
    if len(non_unit_sizes) == 1 and [size for size in requested_shape if size != 1] in (
        [-1],
        [from_affine(non_unit_sizes[0])],
    ):
        vector = drop_axes(array, [axis for axis, size in enumerate(array.shape) if size == 1])
        return insert_unit_axes(
            vector, [axis for axis, size in enumerate(requested_shape) if size == 1]
        )
    if get_builder().allows_data_sizes and (
        has_data_sizes(array.shape) or not all(map(is_invariant_integer, requested_shape))
    ):
        return _reshape_data_sizes(array, requested_shape)
    old_shape = as_invariant_shape(array.shape)
    new_shape = resolve_new_shape(old_shape, requested_shape)
    groups = group_axes(old_shape, new_shape)
    reshaped = reindex_array(array, new_shape, partial(map_reshaped_index, groups))
    if not isinstance(array, View) or not isinstance(reshaped, View) or 0 in old_shape:
        return reshaped
    window = get_strided_view(array)
    if window and is_contiguous(window) and _has_only_opaque_layout(array, reshaped):
        reshaped = replace(reshaped, layout=build_contiguous_view(new_shape, window.offset))
    # With equal strides no axes can merge, so this tests for a view in every layout.
    if is_reshape_a_view(old_shape, (1,) * len(old_shape), new_shape):
        return reshaped
    aliases = get_builder().aliases
    is_c_ordered = array.buffers <= aliases.c_ordered
    aliased_buffers = [buffer for buffer in array.buffers if aliases.count_references(buffer)]
    aliases.record_reshape(
        () if is_c_ordered else aliased_buffers, in_loop=bool(get_builder().domain.variables)
    )
    is_argument = all(buffer.role == "argument" for buffer in array.buffers)
    if window and (is_c_ordered or is_argument or not (aliased_buffers and aliases.has_transposed)):
        if is_reshape_a_view(old_shape, window.strides, new_shape):
            return reshaped
        if _is_static(window):
            return copy_array(reshaped)
    return _copy_possible_view(reshaped)


def _reshape_data_sizes(array: Tensor, requested_shape: Sequence[Value]) -> Tensor:
    def to_size(value: Value) -> Size | None:
        size = as_affine(value)
        is_inferred = (
            size is not None and size.is_invariant and get_builder().assume_condition(-size - 1)
        )
        return None if is_inferred else to_shape((value,))[0]

    groups = resolve_data_groups(array.shape, list(map(to_size, requested_shape)))
    new_shape = tuple(size for _, new in groups for size in new)
    reshaped = reindex_array(array, new_shape, partial(map_reshaped_index, groups))
    merges_axes = any(sum(size != 1 for size in old) > 1 for old, _ in groups)
    if not (merges_axes and isinstance(array, View)):
        return reshaped
    return reshaped if _is_c_contiguous(array) else _copy_possible_view(reshaped)


def _is_c_contiguous(array: View) -> bool:
    """Return whether an array with sizes from data is known to be C-contiguous in NumPy."""
    aliases = get_builder().aliases
    if not array.is_whole or aliases.get_originals(array.buffers):
        return False
    if not array.buffers <= aliases.c_ordered:
        aliased_buffers = list(filter(aliases.count_references, array.buffers))
        if aliased_buffers and aliases.has_transposed:
            return False
        aliases.record_reshape(aliased_buffers, in_loop=bool(get_builder().domain.variables))
    return True


def _is_static(window: StridedView) -> bool:
    return all(isinstance(size, int) for size in (*window.shape, *window.strides))


def _has_only_opaque_layout(array: View, reshaped: View) -> bool:
    """Return whether `reshaped` has opaque indices although the offset of `array` reads no data."""
    old, new = (view.element(create_symbolic_index(view.shape)) for view in (array, reshaped))
    assert isinstance(old, Load) and isinstance(new, Load)
    return bool(new.offset.opaques and (array.layout or not old.offset.opaques))


METHODS["reshape"] = lambda a, /, *shape, order="C": reshape(
    a, shape[0] if len(shape) == 1 else shape, order
)


@register_function("numpy.ravel", method=True)
def ravel(a: Value, order: Value = "C") -> Tensor:
    """Return `a` flattened. Unlike `reshape`, this copies any non-contiguous array."""
    array = _transpose(a) if is_fortran_order(order) else as_array(a)
    flat = array if len(array.shape) == 1 else reshape(array, -1)
    is_data_sized = get_builder().allows_data_sizes and has_data_sizes(array.shape)
    if is_data_sized and isinstance(array, View) and _is_c_contiguous(array):
        return flat
    window = get_strided_view(flat)
    if not isinstance(flat, View) or flat.shape == (1,) or (window and window.strides == (1,)):
        return flat
    return (
        copy_array(flat)
        if window and isinstance(flat.shape[0], int) and _is_static(window)
        else _copy_possible_view(flat)
    )


def _copy_possible_view(view: Tensor) -> View:
    """Copy a view that NumPy may or may not copy, and record that the two may alias."""
    aliases, result = get_builder().aliases, materialize_copy(view)
    aliases.add_aliases(result.buffer, get_buffers(view))
    get_builder().sizes.prefer_constant(multiply_sizes(result.buffer.shape))
    return result


@register_handler(ATTRIBUTES, "flat")
def _create_flat_view(a: Value) -> FlatView:
    array = as_view(as_array(a))
    if len(array.shape) == 1:
        flat = array
    else:
        old_shape = as_data_shape(array.shape)
        new_shape = (data_sizes.count_elements(old_shape),)
        map_index = partial(map_reshaped_index, [(old_shape, new_shape)])
        flat = as_view(reindex_array(array, new_shape, map_index))
    return FlatView(
        flat.shape, flat.scalar_type, flat.element, write=flat.write, buffers=flat.buffers
    )


for _name, _module_name in (
    *((name, "index_source") for name in ("choose", "put")),
    ("searchsorted", "composites"),
):
    METHODS[_name] = partial(call_library_function, _module_name, _name)
METHODS["compress"] = lambda a, /, condition, axis=None: call_library_function(
    "index_source", "compress", condition, a, axis
)
METHODS["flatten"] = lambda a, /, order="C": copy_array(ravel(copy_array(as_array(a)), order))
