"""Kernel-language source of NumPy's correlations, and of its reductions that ignore NaN."""

from typing import Any

import numpy as np


def _replace_nan(a: Any, replacement: float) -> Any:
    a = np.asarray(a)
    return a if a.dtype.kind in "biuV" else np.where(np.isnan(a), replacement, a)


def nanprod(a: Any, axis: Any = None, dtype: Any = None, *, keepdims: Any = False) -> Any:
    return np.prod(_replace_nan(a, 1), axis, dtype, keepdims=keepdims)


def nancumsum(a: Any, axis: Any = None, dtype: Any = None) -> Any:
    return np.cumsum(_replace_nan(a, 0), axis, dtype)


def nancumprod(a: Any, axis: Any = None, dtype: Any = None) -> Any:
    return np.cumprod(_replace_nan(a, 1), axis, dtype)


def nanargmax(a: Any, axis: Any = None, *, keepdims: Any = False) -> Any:
    _check_not_all_nan(a, axis)
    return np.argmax(_replace_nan(a, -np.inf), axis, keepdims=keepdims)


def nanargmin(a: Any, axis: Any = None, *, keepdims: Any = False) -> Any:
    _check_not_all_nan(a, axis)
    return np.argmin(_replace_nan(a, np.inf), axis, keepdims=keepdims)


def _check_not_all_nan(a: Any, axis: Any) -> None:
    if np.any(np.all(np.isnan(a), axis)):
        raise ValueError("a slice holds only NaN")


def nanvar(
    a: Any, axis: Any = None, dtype: Any = None, *, ddof: Any = 0, keepdims: Any = False
) -> Any:
    a = np.asarray(a)
    if a.dtype.kind in "biuV":
        return np.var(a, axis, dtype, ddof=ddof, keepdims=keepdims)
    count = np.sum(~np.isnan(a), axis, keepdims=True)
    total = np.sum(np.where(np.isnan(a), 0, a), axis, dtype, keepdims=True)
    mean = (total / count).astype(total.dtype)
    deviation = np.where(np.isnan(a), 0, (a - mean).astype(a.dtype))
    total = np.sum((deviation * deviation.conj()).real, axis, dtype, keepdims=True)
    variance = np.where(count > ddof, total / (count - ddof), np.nan).astype(total.dtype)
    return variance if keepdims else np.squeeze(variance, axis)[()]


def nanstd(
    a: Any, axis: Any = None, dtype: Any = None, *, ddof: Any = 0, keepdims: Any = False
) -> Any:
    return np.sqrt(nanvar(a, axis, dtype, ddof=ddof, keepdims=keepdims))


def corrcoef(x: Any, y: Any = None, rowvar: Any = True, *, dtype: Any = None) -> Any:
    covariance = np.cov(x, y, rowvar, dtype=dtype)
    if covariance.ndim == 0:
        return covariance / covariance
    deviation = np.sqrt(np.diag(covariance).real)
    correlation = covariance / deviation[:, None] / deviation
    correlation.real = np.clip(correlation.real, -1, 1)
    if correlation.dtype.kind == "c":
        correlation.imag = np.clip(correlation.imag, -1, 1)
    return correlation


def minmax(a: Any, axis: Any = None, *, keepdims: Any = False) -> Any:
    return np.min(a, axis, keepdims=keepdims), np.max(a, axis, keepdims=keepdims)


def cumulative_sum(
    x: Any, /, *, axis: Any = None, dtype: Any = None, include_initial: Any = False
) -> Any:
    return _accumulate(np.cumsum, 0, np.atleast_1d(x), axis, dtype, include_initial)


def cumulative_prod(
    x: Any, /, *, axis: Any = None, dtype: Any = None, include_initial: Any = False
) -> Any:
    return _accumulate(np.cumprod, 1, np.atleast_1d(x), axis, dtype, include_initial)


def _accumulate(
    function: Any, identity: int, x: Any, axis: Any, dtype: Any, include_initial: bool
) -> Any:
    if axis is None and x.ndim > 1:
        raise ValueError("an array of more than one dimension needs `axis`")
    accumulated = function(x, axis, dtype)
    return np.insert(accumulated, 0, identity, axis) if include_initial else accumulated
