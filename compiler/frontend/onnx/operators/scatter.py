"""Operators that update a copy of a tensor at indices from data.

No variable name is frozen. The target of a new `for` statement would be, since it names a loop.
"""

from typing import Any

import numpy as np


def ScatterND(data: Any, indices: Any, updates: Any, *, reduction: str = "none") -> Any:
    index_rank = indices.shape[-1]
    if updates.shape != indices.shape[:-1] + data.shape[index_rank:]:
        raise ValueError("the shape of `updates` does not fit those of `indices` and `data`")
    if not index_rank:
        key = (np.zeros(indices.shape[:-1], np.int64),)
        return _scatter_updates(data[None], key, updates, reduction)[0]
    key = tuple(indices[..., n] for n in range(index_rank))
    return _scatter_updates(data, key, updates, reduction)


def ScatterElements(
    data: Any, indices: Any, updates: Any, *, axis: int = 0, reduction: str = "none"
) -> Any:
    if indices.ndim != data.ndim or updates.shape != indices.shape:
        raise ValueError("`indices` must have the rank of `data` and the shape of `updates`")
    axis, rank = range(data.ndim)[axis], data.ndim
    key = tuple(
        indices if n == axis else np.arange(indices.shape[n])[(...,) + (None,) * (rank - n - 1)]
        for n in range(rank)
    )
    return _scatter_updates(data, key, updates, reduction)


def _scatter_updates(data: Any, key: Any, updates: Any, reduction: str) -> Any:
    if reduction == "mean":
        return _scatter_mean(data, key, updates)
    result = data.copy()
    if reduction == "none":
        result[key] = updates
    elif reduction == "add":
        np.add.at(result, key, updates)
    elif reduction == "mul":
        np.multiply.at(result, key, updates)
    elif reduction == "max":
        np.maximum.at(result, key, updates)
    elif reduction == "min":
        np.minimum.at(result, key, updates)
    else:
        raise ValueError("this `reduction` is not defined")
    return result


def _scatter_mean(data: Any, key: Any, updates: Any) -> Any:
    """Average each element with its updates. Dividing before summing prevents overflow."""
    if data.dtype.kind in "bc":
        raise ValueError("the reduction `mean` needs integers or floats")
    is_integer = data.dtype.kind in "iu"
    dtype = np.uint64 if data.dtype.kind == "u" else np.int64 if is_integer else np.float64
    counts = np.ones(data.shape, dtype)
    np.add.at(counts, key, dtype(1))

    def sum_parts(divide: Any) -> Any:
        sums = divide(data.astype(dtype), counts)
        np.add.at(sums, key, divide(updates.astype(dtype), counts[key]))
        return sums

    if is_integer:
        return (sum_parts(np.floor_divide) + sum_parts(np.remainder) // counts).astype(data.dtype)
    return sum_parts(np.divide).astype(data.dtype)
