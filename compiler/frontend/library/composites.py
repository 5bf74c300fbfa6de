"""NumPy functions that are written in the kernel language itself.

The front end parses this file like user code. Each public function implements the NumPy function of
the same name.

The name of a parameter or variable that can hold an array or a run-time scalar is frozen. The IR
names a buffer after the variable that it is bound to, or after the first target of the assignment
that allocates it, and a loop after its `for` target. Stored keys and recipes contain those names.
Private functions, and variables that hold only constants or existing arrays, may be renamed.
"""

from typing import Any

import numpy as np


def atleast_1d(a: Any) -> Any:
    a = np.asarray(a)
    return a if a.ndim else a[None]


def atleast_2d(a: Any) -> Any:
    a = atleast_1d(a)
    return a if a.ndim > 1 else a[None]


def append(arr: Any, values: Any, axis: Any = None) -> Any:
    return np.concatenate((arr, values), axis)


def array_split(ary: Any, indices_or_sections: Any, axis: Any = 0) -> Any:
    size, given = ary.shape[axis], indices_or_sections
    if isinstance(given, (tuple, list)):
        cuts = [0, *given, size]
    else:
        cuts = [n * (size // given) + min(n, size % given) for n in range(given + 1)]
    before = (slice(None),) * (axis % ary.ndim)
    return [ary[(*before, slice(cuts[n], cuts[n + 1]))] for n in range(len(cuts) - 1)]


def split(ary: Any, indices_or_sections: Any, axis: Any = 0) -> Any:
    if np.isscalar(indices_or_sections) and ary.shape[axis] % indices_or_sections:
        raise ValueError("`indices_or_sections` does not divide the axis into equal parts")
    return array_split(ary, indices_or_sections, axis)


def ix_(*args: Any) -> Any:
    return tuple(
        _align_with_axis(_convert_to_indices(np.asarray(one)), n, len(args))
        for n, one in enumerate(args)
    )


def _convert_to_indices(line: Any) -> Any:
    return np.nonzero(line)[0] if line.dtype == np.bool_ else line


def _align_with_axis(line: Any, axis: int, rank: int) -> Any:
    return line[(None,) * axis + (slice(None),) + (None,) * (rank - axis - 1)]


def _index_axis(a: Any, key: Any, axis: int) -> Any:
    """Return the view of `a` that `key` selects along `axis`."""
    return a[(slice(None),) * range(a.ndim)[axis] + (key, ...)]


def indices(dimensions: Any, dtype: Any = int) -> Any:
    return np.stack(np.meshgrid(*[np.arange(n, dtype=dtype) for n in dimensions], indexing="ij"))


def fromfunction(function: Any, shape: Any, *, dtype: Any = float) -> Any:
    return function(*indices(shape, dtype))


def take_along_axis(arr: Any, indices: Any, axis: Any = -1) -> Any:
    ranks, axis = range(arr.ndim), range(arr.ndim)[axis]
    keys = [
        indices if n == axis else _align_with_axis(np.arange(arr.shape[n]), n, arr.ndim)
        for n in ranks
    ]
    return arr[tuple(keys)]


def unravel_index(indices: Any, shape: Any) -> Any:
    if np.any(indices < 0) or np.any(indices >= np.prod(shape)):
        raise ValueError("an index is out of bounds for this shape")
    strides = [np.prod((1, *shape[n + 1 :])) for n in range(len(shape))]
    return tuple(indices // stride % size for stride, size in zip(strides, shape, strict=True))


def argwhere(a: Any) -> Any:
    if np.ndim(a) == 0:
        return np.zeros((np.count_nonzero(a), 0), np.int64)
    return np.stack(np.nonzero(a), 1)


def flatnonzero(a: Any) -> Any:
    return np.nonzero(np.ravel(a))[0]


def tri(N: Any, M: Any = None, k: Any = 0, dtype: Any = float) -> Any:
    return np.tril(np.ones((N, N if M is None else M), dtype), k)


def select(condlist: Any, choicelist: Any, default: Any = 0) -> Any:
    choices: Any = [one if np.isscalar(one) else np.asarray(one) for one in (*choicelist, default)]
    dtype = np.result_type(*choices)
    # Unlike `np.where`, `np.select` wraps a Python integer that is out of range.
    result = np.astype(choices[-1], dtype, copy=False)
    for n in reversed(tuple(range(len(condlist)))):
        result = np.where(condlist[n], np.astype(choices[n], dtype, copy=False), result)
    return result


def isclose(a: Any, b: Any, rtol: Any = 1e-5, atol: Any = 1e-8, equal_nan: Any = False) -> Any:
    b = b * 1.0
    close = ((np.abs(a - b) <= atol + rtol * abs(b)) & np.isfinite(b)) | (a == b)
    return close | (np.isnan(a) & np.isnan(b)) if equal_nan else close


def allclose(a: Any, b: Any, rtol: Any = 1e-5, atol: Any = 1e-8, equal_nan: Any = False) -> Any:
    return bool(np.all(isclose(a, b, rtol, atol, equal_nan)))


def array_equal(a1: Any, a2: Any) -> Any:
    return np.shape(a1) == np.shape(a2) and bool(np.all(np.equal(a1, a2)))


def ptp(a: Any, axis: Any = None, *, keepdims: Any = False) -> Any:
    return np.max(a, axis, keepdims=keepdims) - np.min(a, axis, keepdims=keepdims)


def average(
    a: Any, axis: Any = None, weights: Any = None, returned: Any = False, *, keepdims: Any = False
) -> Any:
    if returned:
        mean = average(a, axis, weights, keepdims=keepdims)
        weights = np.ones(np.shape(a), mean.dtype) if weights is None else np.asarray(weights)
        total = weights.sum(
            axis if weights.ndim == np.ndim(a) else None, mean.dtype, keepdims=keepdims
        )
        return mean, np.full(mean.shape, total)[()]
    if weights is None:
        return np.mean(a, axis, keepdims=keepdims)
    a, weights = np.asarray(a), np.asarray(weights)
    if weights.ndim != a.ndim:
        weights = _align_with_axis(weights, axis % a.ndim, a.ndim)
    dtype = np.result_type(a, weights, np.float64 if a.dtype.kind in "biu" else a)
    scale = np.sum(weights, axis, dtype, keepdims=keepdims)
    if np.any(scale == 0):
        raise ZeroDivisionError("the weights sum to zero")
    return np.sum(np.multiply(a, weights, dtype=dtype), axis, keepdims=keepdims) / scale


def nansum(a: Any, axis: Any = None, dtype: Any = None, *, keepdims: Any = False) -> Any:
    a = np.asarray(a)
    # NumPy does not take bfloat16, whose kind is "V", for a type that has NaN.
    if a.dtype.kind == "V":
        return np.sum(a, axis, dtype, keepdims=keepdims)
    return np.sum(np.where(np.isnan(a), a.dtype.type(0), a), axis, dtype, keepdims=keepdims)


def nanmean(a: Any, axis: Any = None, *, keepdims: Any = False) -> Any:
    a = np.asarray(a)
    if a.dtype.kind in "biuV":
        return np.mean(a, axis, keepdims=keepdims)
    count = np.sum(~np.isnan(a), axis, keepdims=keepdims)
    return (nansum(a, axis, keepdims=keepdims) / count).astype(a.dtype)


def nanmax(a: Any, axis: Any = None, *, keepdims: Any = False) -> Any:
    return _reduce_ignoring_nan(np.max, -np.inf, a, axis, keepdims)


def nanmin(a: Any, axis: Any = None, *, keepdims: Any = False) -> Any:
    return _reduce_ignoring_nan(np.min, np.inf, a, axis, keepdims)


def _reduce_ignoring_nan(reduce: Any, identity: float, a: Any, axis: Any, keepdims: Any) -> Any:
    a = np.asarray(a)
    if a.dtype.kind in "biu":
        return reduce(a, axis, keepdims=keepdims)
    found = reduce(np.where(np.isnan(a), identity, a), axis, keepdims=keepdims)
    return np.where(np.all(np.isnan(a), axis, keepdims=keepdims), np.nan, found)[()]


def cov(
    m: Any,
    y: Any = None,
    rowvar: Any = True,
    bias: Any = False,
    ddof: Any = None,
    *,
    dtype: Any = None,
) -> Any:
    m = np.asarray(m)
    if y is not None:
        y = atleast_2d(y)
        y = y if rowvar or len(y) == 1 else y.T
        m, rowvar = np.concatenate((atleast_2d(m if rowvar else m.T), y)), True
    if m.ndim > 2:
        raise ValueError("`m` must have at most 2 dimensions")
    dtype = np.result_type(m, np.float64) if dtype is None else dtype
    rows = atleast_2d(m if rowvar else m.T).astype(dtype)
    rows = rows - rows.mean(1, keepdims=True)
    freedom = max(0, rows.shape[1] - (int(not bias) if ddof is None else ddof))
    return np.squeeze(rows @ rows.T.conj() / freedom)


def vecdot(x1: Any, x2: Any, /, *, axis: Any = -1) -> Any:
    if isinstance(x1, np.ndarray) and x1.dtype.kind == "V":
        return vecdot(x1.astype(np.float32), x2, axis=axis)
    return np.einsum("...i,...i", np.moveaxis(x1, axis, -1).conj(), np.moveaxis(x2, axis, -1))


def cross(a: Any, b: Any) -> Any:
    a, b = np.asarray(a), np.asarray(b)
    if a.shape[-1] != 3 or b.shape[-1] != 3:
        raise ValueError("a cross product needs vectors of 3 elements")
    pairs = ((1, 2), (2, 0), (0, 1))
    return np.stack([a[..., i] * b[..., j] - a[..., j] * b[..., i] for i, j in pairs], -1)


def kron(a: Any, b: Any) -> Any:
    a, b = np.asarray(a), np.asarray(b)
    rank = max(a.ndim, b.ndim)
    a, b = a[(None,) * (rank - a.ndim)], b[(None,) * (rank - b.ndim)]
    products = a[(slice(None), None) * rank] * b[(None, slice(None)) * rank]
    return products.reshape([m * n for m, n in zip(a.shape, b.shape, strict=True)])


def convolve(a: Any, v: Any, mode: Any = "full") -> Any:
    a, v = atleast_1d(a), atleast_1d(v)
    if len(v) > len(a):
        a, v = v, a
    taps = len(v)
    if mode not in ("full", "same", "valid"):
        raise ValueError("`mode` must be 'full', 'same' or 'valid'")
    cut = 0 if mode == "full" else (taps - 1) // 2 if mode == "same" else taps - 1
    padded = np.pad(a, (taps - 1 - cut, cut if mode == "same" else taps - 1 - cut))
    windows = np.lib.stride_tricks.sliding_window_view(padded, taps)
    if v.dtype.kind not in "fc" or mode == "valid":
        return (windows @ v[::-1]).astype(np.result_type(a, v), copy=False)
    # The weights over the padding are zeroed too: zero times an infinite weight would be NaN.
    return np.einsum(
        "ik,ik->i",
        windows,
        np.triu(np.tril(np.broadcast_to(v, windows.shape), cut), cut - len(a) + 1)[:, ::-1],
    )


def trapezoid(y: Any, x: Any = None, dx: Any = 1.0, axis: Any = -1) -> Any:
    y = np.moveaxis(y, axis, -1)
    if x is not None:
        x = np.asarray(x)
        dx = np.diff(x if x.ndim == 1 else np.moveaxis(x, axis, -1))
    return np.sum(dx * (y[..., 1:] + y[..., :-1]) / 2.0, -1)


def polyval(p: Any, x: Any) -> Any:
    x, p = np.asarray(x), np.asarray(p)
    y = np.zeros(x.shape, np.result_type(x, p))
    for coefficient in p:
        y[...] = y * x + coefficient
    return y[()]


def sinc(x: Any) -> Any:
    angle = np.pi * np.asarray(x)
    return np.where(angle == 0, 1, np.sin(angle) / angle)[()]


def searchsorted(a: Any, v: Any, side: Any = "left", sorter: Any = None) -> Any:
    if sorter is not None:
        return searchsorted(np.take(a, sorter), v, side)
    if side not in ("left", "right"):
        raise ValueError("`side` must be 'left' or 'right'")
    is_right, queries = side == "right", np.ravel(v)
    places = np.empty(queries.shape, np.int64)
    for n, x in enumerate(queries):
        low, high = 0, len(a)
        while low < high:
            middle = (low + high) // 2
            if (
                not _is_ordered_before(x, a[middle])
                if is_right
                else _is_ordered_before(a[middle], x)
            ):
                low = middle + 1
            else:
                high = middle
        places[n] = low
    return places.reshape(np.shape(v))[()]


def _is_ordered_before(x: Any, y: Any) -> bool:
    return bool(x < y or (y != y and x == x))
