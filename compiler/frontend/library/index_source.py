"""Kernel-language source of the NumPy functions that build indices, or read and write by them."""

from typing import Any

import numpy as np

from compiler.frontend.library.composites import _align_with_axis


def _count_lower_triangle(row_count: Any, column_count: Any, k: Any) -> Any:
    """Return the number of elements on and below the diagonal `k`."""

    def sum_clipped(stop: Any) -> Any:
        side = min(max(stop, 0), column_count)
        return side * (side + 1) // 2 + max(stop - column_count, 0) * column_count

    return sum_clipped(row_count + k) - sum_clipped(k)


def _list_band_indices(row_count: Any, count: Any, get_columns: Any) -> Any:
    rows, columns = np.empty(count, np.int64), np.empty(count, np.int64)
    position = 0
    for row in range(row_count):
        for column in get_columns(row):
            rows[position], columns[position] = row, column
            position += 1
    return rows, columns


def tril_indices(n: Any, k: Any = 0, m: Any = None) -> Any:
    n, m = max(n, 0), max(n if m is None else m, 0)
    count = _count_lower_triangle(n, m, k)
    return _list_band_indices(n, count, lambda row: range(min(row + k + 1, m)))


def triu_indices(n: Any, k: Any = 0, m: Any = None) -> Any:
    n, m = max(n, 0), max(n if m is None else m, 0)
    count = n * m - _count_lower_triangle(n, m, k - 1)
    return _list_band_indices(n, count, lambda row: range(max(row + k, 0), m))


def tril_indices_from(arr: Any, k: Any = 0) -> Any:
    row_count, column_count = arr.shape
    return tril_indices(row_count, k, column_count)


def triu_indices_from(arr: Any, k: Any = 0) -> Any:
    row_count, column_count = arr.shape
    return triu_indices(row_count, k, column_count)


def diag_indices(n: Any, ndim: Any = 2) -> Any:
    index = np.arange(n)
    return (index,) * ndim


def diag_indices_from(arr: Any) -> Any:
    if arr.ndim < 2 or arr.shape != arr.shape[:1] * arr.ndim:
        raise ValueError("`arr` must have at least two dimensions, all of equal length")
    return diag_indices(len(arr), arr.ndim)


def mask_indices(n: Any, mask_func: Any, k: Any = 0) -> Any:
    return np.nonzero(mask_func(np.ones((n, n), int), k))


def _apply_index_mode(index: Any, size: Any, mode: str) -> Any:
    """Return `index` as int64 in `range(size)`: wrapped, clipped or checked, by `mode`."""
    index = np.asarray(index)
    if index.dtype.kind not in "biu":
        raise TypeError("indices must be integers")
    index = index.astype(np.int64, copy=False)
    if mode == "wrap":
        return index % size
    if mode == "clip":
        return np.clip(index, 0, size - 1)
    if mode != "raise":
        raise ValueError("`mode` must be 'raise', 'wrap' or 'clip'")
    if np.any((index < 0) | (index >= size)):
        raise ValueError("an index is out of bounds")
    return index


def ravel_multi_index(multi_index: Any, dims: Any, mode: Any = "raise", order: Any = "C") -> Any:
    dims = (dims,) if np.isscalar(dims) else tuple(dims)
    modes = (mode,) * len(dims) if isinstance(mode, str) else mode
    axes = tuple(zip(multi_index, dims, modes, strict=True))
    offset: Any = 0
    for index, size, axis_mode in axes[::-1] if order == "F" else axes:
        offset = offset * size + _apply_index_mode(index, size, axis_mode)
    return offset


def choose(a: Any, choices: Any, *, mode: Any = "raise") -> Any:
    index = _apply_index_mode(a, len(choices), mode)
    options = tuple(choices)
    chosen = np.asarray(options[0], np.result_type(*[_as_operand(option) for option in options]))
    for number, option in enumerate(options):
        chosen = np.where(index == number, option, chosen)
    return chosen[()]


def _as_operand(value: Any) -> Any:
    return value if np.isscalar(value) else np.asarray(value)


def compress(condition: Any, a: Any, axis: Any = None) -> Any:
    if np.ndim(condition) != 1:
        raise ValueError("`condition` must be one-dimensional")
    return np.take(a, np.flatnonzero(condition), axis)


def extract(condition: Any, arr: Any) -> Any:
    return np.take(arr, np.flatnonzero(condition))


def put(a: Any, ind: Any, v: Any, mode: Any = "raise") -> None:
    targets = np.ravel(ind if mode == "raise" else _apply_index_mode(ind, a.size, mode)).copy()
    values = np.array(v, a.dtype).ravel()
    for position in range(len(targets) if len(values) else 0):
        a.flat[targets[position]] = values[position % len(values)]


def place(arr: Any, mask: Any, vals: Any) -> None:
    if np.size(mask) != arr.size or (np.size(vals) == 0 and np.any(mask)):
        raise ValueError("`mask` must have the size of `arr`, and `vals` must not be empty")
    put(arr, np.flatnonzero(mask), vals)


def putmask(a: Any, /, mask: Any, values: Any) -> None:
    if np.size(mask) != a.size:
        raise ValueError("`mask` must have the size of `a`")
    if np.size(values):
        repeated = np.resize(np.asarray(values, a.dtype), a.shape)
        np.copyto(a, repeated, where=np.reshape(mask, a.shape))


def put_along_axis(arr: Any, indices: Any, values: Any, axis: Any) -> None:
    if axis is None:
        arr.flat[indices] = values
        return
    if indices.ndim != arr.ndim:
        raise ValueError("`indices` and `arr` must have the same number of dimensions")
    keys = tuple(
        indices if n == range(arr.ndim)[axis] else _align_with_axis(np.arange(size), n, arr.ndim)
        for n, size in enumerate(arr.shape)
    )
    arr[keys] = values


def piecewise(x: Any, condlist: Any, funclist: Any, *args: Any) -> Any:
    x = np.asarray(x)
    is_one_condition = np.isscalar(condlist) or (x.ndim > 0 and np.ndim(condlist[0]) == 0)
    masks = [np.asarray(mask, bool) for mask in ([condlist] if is_one_condition else condlist)]
    if len(funclist) == len(masks) + 1:
        masks = [*masks, ~np.any(masks, 0)]
    if len(funclist) != len(masks):
        raise ValueError("`funclist` must have one item for each condition, or one more")
    pieces = np.zeros_like(x)
    source, target = np.atleast_1d(x), np.atleast_1d(pieces)
    for mask, function in zip(masks, funclist, strict=True):
        mask = np.atleast_1d(mask)
        if not callable(function):
            target[mask] = function
        elif np.any(mask):
            target[mask] = function(source[mask], *args)
    return pieces


def apply_along_axis(func1d: Any, axis: Any, arr: Any, *args: Any) -> Any:
    rows = np.moveaxis(arr, axis, -1)
    batch_shape, axis = rows.shape[:-1], range(rows.ndim)[axis]
    if 0 in batch_shape:
        raise ValueError("`apply_along_axis` needs at least one slice")
    origin = (0,) * len(batch_shape)
    first = np.asarray(func1d(rows[origin], *args))
    results = np.empty(batch_shape + first.shape, first.dtype)
    results[origin] = first
    for row in np.ndindex(batch_shape):
        if np.any([index > 0 for index in row]):
            results[row] = func1d(rows[row], *args)
    new_axes = tuple(range(axis, axis + first.ndim))
    return np.moveaxis(results, tuple(range(len(batch_shape), results.ndim)), new_axes)


def apply_over_axes(func: Any, a: Any, axes: Any) -> Any:
    for axis in axes if np.ndim(axes) else (axes,):
        reduced = func(a, range(a.ndim)[axis])
        a = reduced if reduced.ndim == a.ndim else np.expand_dims(reduced, range(a.ndim)[axis])
    return a


def _reduce_segments(ufunc: Any, array: Any, indices: Any, axis: Any, dtype: Any) -> Any:
    """Return `ufunc.reduceat(array, indices, axis)`, whose elements have `dtype`."""
    rows, starts = np.moveaxis(array, axis, 0), np.asarray(indices)
    if np.any((starts < 0) | (starts >= len(rows))):
        raise IndexError("an index of `reduceat` is out of bounds")
    totals = np.take(array, starts, axis).astype(dtype)
    segments = np.moveaxis(totals, axis, 0)
    for segment, start in enumerate(starts):
        stop = starts[segment + 1] if segment + 1 < len(starts) else len(rows)
        for row in range(int(start) + 1, stop):
            segments[segment] = ufunc(segments[segment], rows[row].astype(dtype))
    return totals
