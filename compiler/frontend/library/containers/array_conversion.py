"""Converts a stored list to an array: `np.array`, `np.stack`, `np.concatenate` and their kin."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, fields
from functools import partial

import numpy as np

from compiler.frontend.library.containers.item_types import ItemType, ScalarItem, walk_item_type
from compiler.frontend.library.containers.list_storage import ListStorage
from compiler.frontend.library.elementwise import store_result
from compiler.frontend.library.iteration import visit_items
from compiler.frontend.library.registry import CONTAINER_FUNCTIONS, register_handler
from compiler.frontend.library.shape_manipulation import expand_dims, ravel
from compiler.frontend.tensors.branch_merge import materialize_condition
from compiler.frontend.tensors.casts import (
    as_scalar_type,
    cast_tensor,
    coerce_value,
    convert_for_assignment,
)
from compiler.frontend.tensors.container_identity import Container
from compiler.frontend.tensors.container_sites import Usage
from compiler.frontend.tensors.data_sizes import as_data_size
from compiler.frontend.tensors.index_arithmetic import as_index_expr
from compiler.frontend.tensors.ir_builder import get_builder
from compiler.frontend.tensors.materialization import (
    allocate_array,
    as_array,
    as_view,
    fill_array,
)
from compiler.frontend.tensors.shapes import (
    as_axis,
    insert_unit_axes,
    reindex_array,
    require_equal_sizes,
    slice_axis,
)
from compiler.frontend.tensors.values import (
    Shape,
    Tensor,
    Unreachable,
    Value,
    View,
    get_numpy_type,
    is_scalar,
    promote_types,
)
from compiler.ir.affine import Affine, Size, as_size
from compiler.ir.nodes import Load

type Converter = Callable[[Value], Tensor]


@dataclass(frozen=True, eq=False, kw_only=True)
class ListArray(View):
    """The result of `np.array(items)`. For no items, NumPy's has one axis and `empty_type`."""

    empty_type: type


def join_items(
    items: ListStorage,
    convert: Converter,
    axis: Value = 0,
    scalar_type: type | None = None,
) -> View:
    """Concatenate `convert(item)` for each of `items` along `axis`."""
    builder, iterable = get_builder(), items.get_iterable()
    restore, samples = builder.create_checkpoint(), list[Tensor]()
    visit_items(iterable, lambda item: samples.append(convert(item)))
    restore()
    if not samples:
        return allocate_array((0,), scalar_type or np.float64)
    item_shape = samples[0].shape
    join_axis = as_axis(axis, len(item_shape))
    step = item_shape[join_axis]
    shape = list(_measure_first_item(items, convert, item_shape, join_axis))
    offset = builder.allocate_scalar("int64")
    if isinstance(step, int):
        shape[join_axis] = as_size(iterable.stop * step)
    else:
        builder.emit_store(offset, as_index_expr(0))
        visit_items(iterable, lambda item: _advance_offset(offset, convert(item).shape[join_axis]))
        shape[join_axis] = as_data_size(offset)
        builder.emit_store(offset, as_index_expr(0))
    result = allocate_array(tuple(shape), scalar_type or samples[0].scalar_type)
    with builder.enter_loop("item", Affine(), iterable.stop) as index, suppress(Unreachable):
        part = convert(items.load_item(index))
        length = part.shape[join_axis]
        start = index * step if isinstance(step, int) else _advance_offset(offset, length)
        target = slice_axis(result, join_axis, start, length)
        common_shape = tuple(
            require_equal_sizes(*sizes, "the items of this list have different shapes")
            for sizes in zip(target.shape, part.shape, strict=True)
        )
        target, part = (reindex_array(side, common_shape, tuple) for side in (target, part))
        fill_array(as_view(target), cast_tensor(part, result.scalar_type))
    return result


def _advance_offset(offset: Load, length: Size) -> Size:
    """Add `length` to the scalar `offset`, and return its previous value."""
    start = as_data_size(offset)
    get_builder().emit_store(offset, as_index_expr(Affine.from_value(start) + length))
    return start


def _measure_first_item(
    items: ListStorage, convert: Converter, shape: Shape, join_axis: int
) -> Shape:
    """Return `shape` with the first item's sizes where they vary, or 0 if there is no item."""
    builder = get_builder()
    sizes = {
        axis: builder.allocate_scalar("int64")
        for axis, size in enumerate(shape)
        if axis != join_axis and not Affine.from_value(size).is_invariant
    }
    for size in sizes.values():
        builder.emit_store(size, as_index_expr(0))
    if sizes:
        with builder.enter_guard(materialize_condition(items.read_length() - 1)):
            first_shape = convert(items.load_item(Affine())).shape
            for axis, size in sizes.items():
                builder.emit_store(size, as_index_expr(first_shape[axis]))
    return tuple(
        as_data_size(sizes[axis]) if axis in sizes else size for axis, size in enumerate(shape)
    )


def _get_array_type(item_type: ItemType | None, usage: Usage) -> type | None:
    """Return the dtype for items that mix Python's and NumPy's scalars, and else None.

    The Python scalars that a list of fixed length starts with are taken to be overwritten.
    """
    scalars = [part for part in walk_item_type(item_type) if isinstance(part, ScalarItem)]
    if Usage.RESIZED not in usage or not any(scalar.python_type for scalar in scalars):
        return None
    types = [(scalar.python_type or bool, scalar.scalar.scalar_type) for scalar in scalars]
    return promote_types(*(get_numpy_type(member) for pair in types for member in pair))


def convert_to_array(items: ListStorage, scalar_type: type | None = None) -> View:
    """Return `np.array(items, scalar_type)`."""
    mixed_type = _get_array_type(items.storage.items.item_type, items.site.usage)

    def convert(item: Value) -> Tensor:
        array = as_array(item)
        if scalar_type and is_scalar(item):
            array = coerce_value(convert_for_assignment(item, scalar_type), scalar_type)
        elif mixed_type and not scalar_type:
            array = cast_tensor(array, promote_types(array.scalar_type, mixed_type))
        return insert_unit_axes(array, [0])

    result = join_items(items, convert, 0, scalar_type)
    if isinstance(result.shape[0], int) and result.shape[0]:
        return result
    attributes = {field.name: getattr(result, field.name) for field in fields(result)}
    return ListArray(**attributes, empty_type=scalar_type or np.float64)


@register_handler(CONTAINER_FUNCTIONS, "numpy.array", "numpy.asarray")
def _array(items: Container, /, dtype: Value = None, *, copy: Value = True) -> Tensor:
    if not isinstance(items, ListStorage):
        return items.to_array()
    return convert_to_array(items, None if dtype is None else as_scalar_type(dtype))


def _join_nonempty(
    items: Container, convert: Converter, axis: Value, dtype: Value = None, out: Value = None
) -> Value:
    if not isinstance(items, ListStorage):
        return items.to_array()
    get_builder().emit_check(
        items.get_truth_value(), "ValueError", "need at least one array to join"
    )
    if not items.storage.items.item_type:
        raise Unreachable
    scalar_type = None if dtype is None else as_scalar_type(dtype)
    return store_result(out, join_items(items, convert, axis, scalar_type))


@register_handler(CONTAINER_FUNCTIONS, "numpy.concatenate", "numpy.concat")
def _concatenate(
    items: Container, /, axis: Value = 0, out: Value = None, *, dtype: Value = None
) -> Value:
    if axis is None:
        return _join_nonempty(items, ravel, 0, dtype, out)
    return _join_nonempty(items, as_array, axis, dtype, out)


@register_handler(CONTAINER_FUNCTIONS, "numpy.stack")
def _stack(
    items: Container, /, axis: Value = 0, out: Value = None, *, dtype: Value = None
) -> Value:
    return _join_nonempty(items, lambda item: expand_dims(item, axis), axis, dtype, out)


def _expand_to_rank(rank: int, item: Value) -> Tensor:
    array = as_array(item)
    return insert_unit_axes(array, range(rank - len(array.shape)))


@register_handler(CONTAINER_FUNCTIONS, "numpy.vstack")
def _vstack(items: Container, /, *, dtype: Value = None) -> Value:
    return _join_nonempty(items, partial(_expand_to_rank, 2), 0, dtype)


@register_handler(CONTAINER_FUNCTIONS, "numpy.hstack")
def _hstack(items: Container, /, *, dtype: Value = None) -> Value:
    restore, ranks = get_builder().create_checkpoint(), [1]
    visit_items(items, lambda item: ranks.append(len(as_array(item).shape)))
    restore()
    return _join_nonempty(items, partial(_expand_to_rank, 1), int(max(ranks) > 1), dtype)


@register_handler(CONTAINER_FUNCTIONS, "numpy.column_stack")
def _column_stack(items: Container, /) -> Value:
    def convert(item: Value) -> Tensor:
        array = _expand_to_rank(1, item)
        return insert_unit_axes(array, [1]) if len(array.shape) == 1 else array

    return _join_nonempty(items, convert, 1)
