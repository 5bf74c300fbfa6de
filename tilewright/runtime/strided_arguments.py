"""Calls a compiled kernel with arrays of any memory layout, by copying them if necessary."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import as_strided

from tilewright.abi.manifest import (
    INTEGER_LIMIT,
    Manifest,
    ParameterEntry,
    ResultEntry,
    ViewEntry,
    get_scalar_type,
    map_tree,
)
from tilewright.arguments import LITERAL
from tilewright.runtime.layout_checks import check_c_order, check_writes


def call_with_copies(
    native: Callable[..., Any], manifest: Manifest, arguments: Mapping[str, Any]
) -> Any:
    """Call `native` with contiguous copies where needed, and copy written arrays back.

    `arguments` must match the parameters of `manifest`. An array for which it has a layout is never
    copied, and the result is NotImplemented if `native` declines it.
    """
    arrays = {entry.name: arguments[entry.name] for entry in manifest.arrays if entry.is_argument}
    written = {entry.name for entry in manifest.arrays if entry.is_argument and entry.written}
    check_writes(arrays, written)
    if manifest.needs_c_order:
        check_c_order(arrays)
    in_place = {
        entry.name: np.asarray(arrays[entry.name]) for entry in manifest.arrays if entry.axes
    }
    converted = {
        parameter.name: in_place[parameter.name]
        if parameter.name in in_place
        else convert_argument(parameter, arguments[parameter.name])
        for parameter in manifest.parameters
    }
    try:
        result = native(*converted.values())
    finally:
        for name in written:
            if not np.may_share_memory(converted[name], arrays[name]):
                np.copyto(arrays[name], converted[name])
    if result is NotImplemented:
        assert in_place, "the extension rejected a converted argument"
        return result
    originals = {parameter.array: arguments[parameter.name] for parameter in manifest.parameters}
    if manifest.sizes:
        manifest = manifest.bind_sizes(manifest.read_sizes(list(converted.values())) or ())
    entries = iter(manifest.list_result_entries())
    return map_tree(result, lambda value: _restore_alias(value, next(entries), originals))


def convert_argument(parameter: ParameterEntry, value: Any) -> Any:
    """Return `value` in the layout, byte order and scalar type that the extension accepts."""
    if parameter.array is not None:
        return np.require(value, value.dtype.newbyteorder("="), ["C", "A", "E"])
    if parameter.scalar is not None and type(value) is int and abs(value) >= INTEGER_LIMIT:
        raise OverflowError(
            f"`{parameter.name}` is out of range: a Python integer must be below 2**62 in "
            "magnitude, so pass a NumPy integer or a float"
        )
    # Some dtypes have two scalar types, such as `int64` and `longlong`.
    return value if parameter.type == LITERAL else get_scalar_type(parameter.type)(value)


def _restore_alias(value: Any, entry: ResultEntry, originals: Mapping[int | None, Any]) -> Any:
    """If `value` is a copy of an argument, or a view of one, return the original or its view."""
    if entry.scalar or entry.array not in originals:
        return value
    original = originals[entry.array]
    if entry.window is None:
        return original
    window = entry.window
    if window.extents_array is not None:
        if np.may_share_memory(value, original):
            return value
        byte_offset = value.ctypes.data - value.base.ctypes.data
        window = ViewEntry(value.shape, byte_offset // value.itemsize, window.strides)
    view = _create_view(original, window)
    return value if view is None else view


def create_result_view(
    array: Any, shape: tuple[int, ...], offset: int, strides: tuple[int, ...]
) -> Any:
    """Return that `ViewEntry` of an argument of any layout, or a copy if it is no view."""
    entry = ViewEntry(shape, offset, strides)
    if (view := _create_view(array, entry)) is not None:
        return view
    layout = entry.compute_byte_layout(array.itemsize)
    return np.ndarray(shape, array.dtype, np.ascontiguousarray(array), *layout)


def _create_view(array: Any, view: ViewEntry) -> Any:
    """Return `view` of `array`, which may have any layout.

    Return None if strides cannot express the view, in which case NumPy copies too.
    """
    shape, offset, strides = view.shape, view.offset, view.strides
    if not all(shape):
        return None
    sizes, byte_strides = _merge_axes(array)
    start = np.array(np.unravel_index(offset, sizes))
    index_deltas = np.zeros((len(shape), len(sizes)), np.int64)
    for axis, (count, stride) in enumerate(zip(shape, strides, strict=True)):
        if count > 1:
            index_deltas[axis] = np.unravel_index(offset + stride, sizes) - start
    # The index deltas are linear only if no axis carries into the next axis.
    index_spans = index_deltas * (np.array(shape, np.int64)[:, None] - 1)
    min_index = start + index_spans.clip(max=0).sum(0)
    max_index = start + index_spans.clip(min=0).sum(0)
    if (min_index < 0).any() or (max_index >= sizes).any():
        return None
    origin = as_strided(array, sizes, byte_strides)[tuple(slice(index, None) for index in start)]
    return as_strided(origin, shape, (index_deltas @ byte_strides).tolist())


def _merge_axes(array: Any) -> tuple[list[int], list[int]]:
    """Return the sizes and byte strides of `array` after merging adjacent contiguous axes."""
    sizes, strides = [1], [0]
    for size, stride in zip(array.shape, array.strides, strict=True):
        if size == 1:
            continue
        if strides[-1] == size * stride:
            sizes[-1], strides[-1] = sizes[-1] * size, stride
        else:
            sizes.append(size)
            strides.append(stride)
    return sizes, strides
