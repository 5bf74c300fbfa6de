"""Operators that select elements by their values.

The targets of `for` statements are frozen, since they name loops.
"""

from typing import Any

import numpy as np

from compiler.frontend.onnx.operators.annotations import Number

# Up to this `k`, `TopK` takes the minimum `k` times, which needs no library routine.
_MAX_REPEATED_COUNT = 8


def NonZero(x: Any) -> Any:
    if x.ndim == 0:
        return np.empty((0, np.count_nonzero(x)), np.int64)
    return np.stack(np.nonzero(x))


def TopK(x: Any, k: Number, *, axis: int = -1, largest: int = 1, sorted: int = 1) -> Any:
    if not 0 <= k <= x.shape[axis]:
        raise ValueError("`k` must be between 0 and the length of the axis")
    keys, is_integer = np.moveaxis(x, axis, -1), x.dtype.kind in "iu"
    limit = np.iinfo(x.dtype).max if is_integer else np.inf
    if is_integer:
        keys = ~keys if largest else keys
    else:
        # NaN counts as infinity.
        keys = np.where(np.isnan(keys), np.inf, keys) * (-1 if largest else 1)
    order = _take_minima(keys, k, limit) if k <= _MAX_REPEATED_COUNT else _sort_smallest(keys, k)
    indices = np.moveaxis(order, -1, axis)
    return np.take_along_axis(x, indices, axis), indices


def _take_minima(keys: Any, k: int, limit: Any) -> Any:
    """Return the indices of the `k` smallest `keys` of each row. Ties go to the lower index."""
    length = keys.shape[-1]
    order, is_left = np.empty((*keys.shape[:-1], k), np.int64), np.ones(keys.shape, bool)
    for rank in range(k):
        minimum = np.min(np.where(is_left, keys, limit), -1, keepdims=True)
        column = np.min(np.where(is_left & (keys == minimum), np.arange(length), length - 1), -1)
        order[..., rank] = column
        is_left &= np.arange(length) != np.expand_dims(column, -1)
    return order


def _sort_smallest(keys: Any, k: int) -> Any:
    """Like `_take_minima`, but sort the keys that do not exceed the `k`th smallest."""
    thresholds = np.partition(keys, k - 1)[..., k - 1]
    order = np.empty((*keys.shape[:-1], k), np.int64)
    for row in np.ndindex(keys.shape[:-1]):
        columns = np.flatnonzero(keys[row] <= thresholds[row])
        order[row] = columns[np.argsort(keys[row][columns], stable=True)[np.arange(k)]]
    return order
