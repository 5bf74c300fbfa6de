"""NumPy functions that order elements, in the kernel language. See `composites.py`."""

from typing import Any

import numpy as np


def lexsort(keys: Any, axis: Any = -1) -> Any:
    order = np.argsort(keys[0], axis, stable=True)
    for key in keys[1:]:
        order[...] = np.take_along_axis(
            order,
            np.argsort(np.take_along_axis(np.asarray(key), order, axis), axis, stable=True),
            axis,
        )
        if np.shape(key) != order.shape:
            raise ValueError("all keys need to be the same shape")
    return order


def top_k(a: Any, k: Any, /, *, axis: Any = -1, mode: Any = "largest", sorted: Any = True) -> Any:
    if k < 0 or mode not in ("largest", "smallest"):
        raise ValueError("`k` must not be negative, and `mode` must be 'largest' or 'smallest'")
    a, axis = (np.ravel(a), 0) if axis is None else (np.asarray(a), axis % np.ndim(a))
    descending, before = mode == "largest", (slice(None),) * axis
    indices = np.argpartition(a, max(k - 1, 0), axis, descending=descending)[(*before, slice(k))]
    if sorted:
        order = np.argsort(np.take_along_axis(a, indices, axis), axis, descending=descending)
        indices = np.take_along_axis(indices, order, axis)
    return np.take_along_axis(a, indices, axis), indices


def _check_rank(kth: Any, shape: Any) -> None:
    """Raise NumPy's error unless `kth` is an index into the last axis of a non-empty `shape`."""
    is_invalid = (kth < -shape[-1]) | (kth >= shape[-1])
    if (is_invalid.any() if np.ndim(kth) else is_invalid) and min(shape) > 0:
        raise ValueError("`kth` is out of bounds")
