"""Kernel-language source of the NumPy functions that assemble, split and rearrange arrays."""

from typing import Any

import numpy as np

from compiler.frontend.library.composites import _index_axis
from compiler.frontend.library.intrinsics import refuse_call


def asanyarray(a: Any, dtype: Any = None) -> Any:
    return np.asarray(a, dtype)


def asarray_chkfinite(a: Any, dtype: Any = None) -> Any:
    a = np.asarray(a, dtype)
    if not np.all(np.isfinite(a)):
        raise ValueError("the array must not contain infinity or NaN")
    return a


def asfortranarray(a: Any, dtype: Any = None) -> Any:
    return np.ascontiguousarray(np.transpose(a), dtype).T


def atleast_3d(a: Any) -> Any:
    a = np.atleast_2d(a)
    return a if a.ndim > 2 else a[..., None]


def logspace(
    start: Any, stop: Any, num: Any = 50, endpoint: Any = True, base: Any = 10.0, dtype: Any = None
) -> Any:
    if np.ndim(base):
        refuse_call(
            "the `base` of `logspace` must be a scalar", "Write `base ** np.linspace(...)`."
        )
    return np.asarray(np.power(base, np.linspace(start, stop, num, endpoint)), dtype)


def geomspace(start: Any, stop: Any, num: Any = 50, endpoint: Any = True, dtype: Any = None) -> Any:
    if start == 0 or stop == 0:
        raise ValueError("a geometric sequence cannot include zero")
    common = np.result_type(np.asarray(start), np.asarray(stop), np.zeros((), dtype), 1.0)
    first, last = common.type(start), common.type(stop)
    sign = np.sign(first)
    points = sign * logspace(np.log10(first * sign), np.log10(last * sign), num, endpoint)
    if endpoint:
        points[-1:] = last
    points[:1] = first
    return np.asarray(points, dtype)


def diagflat(v: Any, k: Any = 0) -> Any:
    return np.diag(np.ravel(v), k)


def dstack(tup: Any) -> Any:
    return np.concatenate([atleast_3d(part) for part in tup], 2)


def block(arrays: Any) -> Any:
    depth, rank = _measure_nesting(arrays)
    return _join_blocks(arrays, depth, max(depth, rank))


def _measure_nesting(arrays: Any) -> Any:
    """Return the depth of the nested lists `arrays`, and the largest rank of their items."""
    if isinstance(arrays, tuple):
        raise TypeError("`block` needs lists, not tuples")
    if not isinstance(arrays, list):
        return 0, np.ndim(arrays)
    depth, rank = _measure_nesting(arrays[0])
    for part in arrays[1:]:
        part_depth, part_rank = _measure_nesting(part)
        if part_depth != depth:
            raise ValueError("the lists of `block` must be nested to the same depth")
        rank = max(rank, part_rank)
    return depth + 1, rank


def _join_blocks(arrays: Any, depth: int, rank: int) -> Any:
    if depth == 0:
        return np.array(arrays, ndmin=rank)
    return np.concatenate([_join_blocks(part, depth - 1, rank) for part in arrays], -depth)


def hsplit(ary: Any, indices_or_sections: Any) -> Any:
    return np.split(ary, indices_or_sections, min(1, ary.ndim - 1))


def vsplit(ary: Any, indices_or_sections: Any) -> Any:
    return np.split(ary, indices_or_sections, 0)


def dsplit(ary: Any, indices_or_sections: Any) -> Any:
    return np.split(ary, indices_or_sections, 2)


def unstack(x: Any, /, *, axis: Any = 0) -> Any:
    return tuple(np.moveaxis(x, axis, 0))


def matrix_transpose(x: Any, /) -> Any:
    return np.swapaxes(x, -1, -2)


def rollaxis(a: Any, axis: Any, start: Any = 0) -> Any:
    axis, start = range(a.ndim)[axis], start + a.ndim if start < 0 else start
    return np.moveaxis(a, axis, start - 1 if axis < start else start)


def rot90(m: Any, k: Any = 1, axes: Any = (0, 1)) -> Any:
    m = np.asarray(m)
    first, second = axes
    if range(m.ndim)[first] == range(m.ndim)[second]:
        raise ValueError("the two `axes` must differ")
    for _ in tuple(range(k % 4)):
        m = np.swapaxes(np.flip(m, second), first, second)
    return m


def broadcast_shapes(*shapes: Any) -> Any:
    return _get_common_shape([np.broadcast_to(False, shape) for shape in shapes])


def _get_common_shape(arrays: Any) -> Any:
    common: Any = False
    for array in arrays:
        common = np.logical_and(common, array)
    return np.shape(common)


def broadcast_arrays(*args: Any) -> Any:
    shape = _get_common_shape(args)
    return tuple(np.broadcast_to(array, shape) for array in args)


def resize(a: Any, new_shape: Any) -> Any:
    flat, resized = np.ravel(a), np.zeros(new_shape, np.asarray(a).dtype)
    if len(flat):
        resized.flat[:] = flat[np.arange(resized.size) % len(flat)]
    return resized


def trim_zeros(filt: Any, trim: Any = "fb") -> Any:
    if not isinstance(filt, np.ndarray) or filt.ndim != 1:
        refuse_call("`trim_zeros` needs a one-dimensional array", "Slice each axis by itself.")
    positions = np.arange(len(filt))
    start = np.min(positions, where=filt != 0, initial=len(filt))
    stop = np.max(positions, where=filt != 0, initial=-1) + 1
    return filt[start if "f" in trim else 0 : stop if "b" in trim else len(filt)]


def _resolve_axis(arr: Any, axis: Any) -> Any:
    arr = np.asarray(arr)
    return (arr.ravel(), 0) if axis is None else (arr, range(arr.ndim)[axis])


def delete(arr: Any, obj: Any, axis: Any = None) -> Any:
    arr, axis = _resolve_axis(arr, axis)
    length = arr.shape[axis]
    if np.isscalar(obj):
        if not -length <= obj < length:
            raise IndexError("the index `obj` is out of bounds")
        positions = np.arange(length - 1)
        return np.take(arr, positions + (positions >= obj % length), axis)
    is_kept = np.ones(length, bool)
    is_kept[list(obj) if isinstance(obj, tuple) else obj] = False
    return np.take(arr, np.flatnonzero(is_kept), axis)


def insert(arr: Any, obj: Any, values: Any, axis: Any = None) -> Any:
    arr, axis = _resolve_axis(arr, axis)
    length = arr.shape[axis]
    indices = np.arange(length)[obj] if isinstance(obj, slice) else np.asarray(obj)
    if indices.dtype.kind not in "iu" or indices.ndim > 1:
        refuse_call(
            "the `obj` of `insert` must hold integers", "Convert a mask by `np.flatnonzero`."
        )
    if np.any((indices < -length) | (indices > length)):
        raise IndexError("an index in `obj` is out of bounds")
    if indices.size == 1:
        values = np.array(values, arr.dtype, ndmin=arr.ndim)
        values = values if indices.ndim else np.moveaxis(values, 0, axis)
        index: Any = obj if np.isscalar(obj) else indices.item()
        shape = (*arr.shape[:axis], values.shape[axis], *arr.shape[axis + 1 :])
        head, tail = (_index_axis(arr, key, axis) for key in (slice(index), slice(index, None)))
        joined = np.empty((*shape[:axis], length + shape[axis], *shape[axis + 1 :]), arr.dtype)
        joined[...] = np.concatenate((head, np.broadcast_to(values, shape), tail), axis)
        return joined
    indices = indices.astype(np.int64) + np.where(indices < 0, length, 0)
    shifts = np.zeros(length + 1, np.int64)
    np.add.at(shifts, indices, 1)
    ends = np.cumsum(shifts) + np.arange(length + 1)
    cursors, targets = ends - shifts, np.empty(len(indices), np.int64)
    for position, index in enumerate(indices):
        targets[position] = cursors[index]
        cursors[index] += 1
    joined = np.empty((*arr.shape[:axis], length + len(indices), *arr.shape[axis + 1 :]), arr.dtype)
    joined[(*(slice(None),) * axis, ends[:-1])] = arr
    joined[(*(slice(None),) * axis, targets)] = values
    return joined


def _get_bit_shifts(bitorder: str) -> Any:
    if bitorder not in ("big", "little"):
        raise ValueError("`bitorder` must be 'big' or 'little'")
    return np.arange(8, dtype=np.uint8)[:: 1 if bitorder == "little" else -1]


def packbits(a: Any, /, axis: Any = None, bitorder: Any = "big") -> Any:
    a, axis = _resolve_axis(a, axis)
    if a.dtype.kind not in "biu":
        raise TypeError("`packbits` needs integers or bools")
    byte_count = (a.shape[axis] + 7) // 8
    packed = np.zeros((*a.shape[:axis], byte_count, *a.shape[axis + 1 :]), np.uint8)
    shifts = _get_bit_shifts(bitorder)
    for bit in tuple(range(8)):
        bits = _index_axis(a, slice(bit, None, 8), axis)
        target = _index_axis(packed, slice(bits.shape[axis]), axis)
        target |= (bits != 0).astype(np.uint8) << shifts[bit]
    return packed


def unpackbits(a: Any, /, axis: Any = None, count: Any = None, bitorder: Any = "big") -> Any:
    a, axis = _resolve_axis(a, axis)
    if a.dtype != np.uint8:
        raise TypeError("`unpackbits` needs an array of uint8")
    bit_count = 8 * a.shape[axis]
    length = bit_count if count is None else bit_count + count if count < 0 else count
    unpacked = np.zeros((*a.shape[:axis], length, *a.shape[axis + 1 :]), np.uint8)
    shifts = _get_bit_shifts(bitorder)
    for bit in tuple(range(8)):
        target = _index_axis(unpacked, slice(bit, bit_count, 8), axis)
        target[...] = (_index_axis(a, slice(target.shape[axis]), axis) >> shifts[bit]) & 1
    return unpacked
