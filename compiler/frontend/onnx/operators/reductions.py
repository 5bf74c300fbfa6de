"""Operators that reduce or accumulate along axes.

No variable name is frozen. The target of a new `for` statement would be, since it names a loop.
"""

from typing import Any

import numpy as np

from compiler.frontend.onnx.operators.annotations import Number, Static


def _resolve_axes(axes: Any, noop_with_empty_axes: int) -> Any:
    return () if noop_with_empty_axes and not axes else axes or None


def _compute_sum(x: Any, axes: Any, keepdims: Any, noop_with_empty_axes: int) -> Any:
    return np.sum(x, _resolve_axes(axes, noop_with_empty_axes), x.dtype, keepdims=keepdims != 0)


def _get_limits(x: Any) -> Any:
    if x.dtype.kind in "iu":
        return np.iinfo(x.dtype).min, np.iinfo(x.dtype).max
    return (False, True) if x.dtype.kind == "b" else (-np.inf, np.inf)


def ReduceSum(
    x: Any, axes: Static = None, *, keepdims: Any = 1, noop_with_empty_axes: int = 0
) -> Any:
    return _compute_sum(x, axes, keepdims, noop_with_empty_axes)


def ReduceSumSquare(
    x: Any, axes: Static = None, *, keepdims: Any = 1, noop_with_empty_axes: int = 0
) -> Any:
    return _compute_sum(x * x, axes, keepdims, noop_with_empty_axes)


def ReduceL1(
    x: Any, axes: Static = None, *, keepdims: Any = 1, noop_with_empty_axes: int = 0
) -> Any:
    return _compute_sum(np.abs(x), axes, keepdims, noop_with_empty_axes)


def ReduceL2(
    x: Any, axes: Static = None, *, keepdims: Any = 1, noop_with_empty_axes: int = 0
) -> Any:
    return np.sqrt(_compute_sum(x * x, axes, keepdims, noop_with_empty_axes)).astype(x.dtype)


def ReduceLogSum(
    x: Any, axes: Static = None, *, keepdims: Any = 1, noop_with_empty_axes: int = 0
) -> Any:
    return np.log(_compute_sum(x, axes, keepdims, noop_with_empty_axes)).astype(x.dtype)


def ReduceMean(
    x: Any, axes: Static = None, *, keepdims: Any = 1, noop_with_empty_axes: int = 0
) -> Any:
    reduced_axes = _resolve_axes(axes, noop_with_empty_axes)
    return np.mean(x, reduced_axes, keepdims=keepdims != 0).astype(x.dtype)


def ReduceProd(
    x: Any, axes: Static = None, *, keepdims: Any = 1, noop_with_empty_axes: int = 0
) -> Any:
    reduced_axes = _resolve_axes(axes, noop_with_empty_axes)
    return np.prod(x, reduced_axes, x.dtype, keepdims=keepdims != 0)


def ReduceMax(
    x: Any, axes: Static = None, *, keepdims: Any = 1, noop_with_empty_axes: int = 0
) -> Any:
    reduced_axes = _resolve_axes(axes, noop_with_empty_axes)
    return np.max(x, reduced_axes, keepdims=keepdims != 0, initial=_get_limits(x)[0])


def ReduceMin(
    x: Any, axes: Static = None, *, keepdims: Any = 1, noop_with_empty_axes: int = 0
) -> Any:
    reduced_axes = _resolve_axes(axes, noop_with_empty_axes)
    return np.min(x, reduced_axes, keepdims=keepdims != 0, initial=_get_limits(x)[1])


def ReduceLogSumExp(
    x: Any, axes: Static = None, *, keepdims: Any = 1, noop_with_empty_axes: int = 0
) -> Any:
    maximum = ReduceMax(x, axes, noop_with_empty_axes=noop_with_empty_axes)
    maximum = np.where(np.isfinite(maximum), maximum, 0)
    total = np.log(_compute_sum(np.exp(x - maximum), axes, keepdims, noop_with_empty_axes))
    return (total + maximum.reshape(total.shape)).astype(x.dtype)


def _find_extremum_index(
    find_index: Any, x: Any, axis: int, keepdims: Any, select_last: int
) -> Any:
    if select_last:
        return x.shape[axis] - 1 - find_index(np.flip(x, axis), axis, keepdims=keepdims != 0)
    return find_index(x, axis, keepdims=keepdims != 0)


def ArgMax(x: Any, *, axis: int = 0, keepdims: Any = 1, select_last_index: int = 0) -> Any:
    return _find_extremum_index(np.argmax, x, axis, keepdims, select_last_index)


def ArgMin(x: Any, *, axis: int = 0, keepdims: Any = 1, select_last_index: int = 0) -> Any:
    return _find_extremum_index(np.argmin, x, axis, keepdims, select_last_index)


def CumSum(x: Any, axis: Number, *, exclusive: int = 0, reverse: int = 0) -> Any:
    step = -1 if reverse else 1
    terms = np.moveaxis(x, axis, 0)[::step]
    if exclusive:
        terms = np.concatenate((np.zeros_like(terms[:1]), terms[:-1]))
    return np.moveaxis(np.cumsum(terms, 0, x.dtype)[::step], 0, axis)
