"""Matrix products, normalisation, global pooling and softmax.

No variable name is frozen. The target of a new `for` statement would be, since it names a loop.
"""

from typing import Any

import numpy as np


def MatMul(a: Any, b: Any) -> Any:
    return a @ b


def Einsum(*operands: Any, equation: str) -> Any:
    return np.einsum(equation, *operands)


def Gemm(
    a: Any,
    b: Any,
    c: Any = None,
    *,
    alpha: float = 1.0,
    beta: float = 1.0,
    transA: int = 0,
    transB: int = 0,
) -> Any:
    y = _apply_scale((a.mT if transA and a.ndim > 1 else a) @ (b.T if transB else b), alpha)
    if c is not None and beta:
        y = y + np.broadcast_to(_apply_scale(c, beta), y.shape)
    return y.astype(a.dtype)


def _apply_scale(x: Any, factor: float) -> Any:
    return x if factor == 1 else factor * x


def _get_trailing_axes(axis: int, x: Any) -> Any:
    return tuple(range(range(x.ndim)[axis], x.ndim))


def _compute_softmax(x: Any, axes: Any) -> Any:
    exponentials = np.exp(x - np.max(x, axes, keepdims=True, initial=-np.inf))
    return exponentials * (1 / np.sum(exponentials, axes, keepdims=True))


def _compute_log_softmax(x: Any, axes: Any) -> Any:
    shifted = x - np.max(x, axes, keepdims=True, initial=-np.inf)
    # The largest term is 1. Adding the small terms to it would round them away, so use `log1p`.
    small_term_sum = np.sum(np.where(shifted == 0, 0, np.exp(shifted)), axes, keepdims=True)
    tie_count = np.sum(shifted == 0, axes, x.dtype, keepdims=True) - 1
    return shifted - np.log1p(small_term_sum + tie_count)


def Softmax(x: Any, *, axis: int = -1) -> Any:
    return _compute_softmax(x, axis)


def Softmax_before_13(x: Any, *, axis: int = 1) -> Any:
    return _compute_softmax(x, _get_trailing_axes(axis, x))


def LogSoftmax(x: Any, *, axis: int = -1) -> Any:
    return _compute_log_softmax(x, axis)


def LogSoftmax_before_13(x: Any, *, axis: int = 1) -> Any:
    return _compute_log_softmax(x, _get_trailing_axes(axis, x))


def _align_with_channels(values: Any, x: Any) -> Any:
    return values[(...,) + (None,) * (x.ndim - 2)]


def _standardize_axes(x: Any, axes: Any, epsilon: float) -> Any:
    mean = np.mean(x, axes, keepdims=True)
    centered = x - mean
    factor = 1 / np.sqrt(np.mean(centered * centered, axes, keepdims=True) + epsilon)
    return centered * factor, mean, factor


def BatchNormalization(
    x: Any,
    scale: Any,
    bias: Any,
    mean: Any,
    variance: Any,
    *,
    epsilon: float = 1e-5,
    momentum: float = 0.9,
    training_mode: int = 0,
    spatial: int = 1,
) -> Any:
    if training_mode or not spatial:
        raise ValueError("BatchNormalization is supported by channel, in inference mode")
    factor = _align_with_channels(scale / np.sqrt(variance + epsilon), x)
    return ((x - _align_with_channels(mean, x)) * factor + _align_with_channels(bias, x)).astype(
        x.dtype
    )


def LayerNormalization(
    x: Any,
    scale: Any,
    bias: Any = None,
    *,
    axis: int = -1,
    epsilon: float = 1e-5,
    stash_type: int = 1,
) -> Any:
    y, mean, factor = _standardize_axes(x, _get_trailing_axes(axis, x), epsilon)
    stash_dtype = np.float64 if stash_type == 11 else np.float32
    return (
        y * scale if bias is None else y * scale + bias,
        mean.astype(stash_dtype),
        factor.astype(stash_dtype),
    )


def RMSNormalization(
    x: Any, scale: Any, *, axis: int = -1, epsilon: float = 1e-5, stash_type: int = 1
) -> Any:
    factor = 1 / np.sqrt(np.mean(x * x, _get_trailing_axes(axis, x), keepdims=True) + epsilon)
    return (x * factor).astype(scale.dtype) * scale


def InstanceNormalization(x: Any, scale: Any, bias: Any, *, epsilon: float = 1e-5) -> Any:
    y = _standardize_axes(x, _get_trailing_axes(2, x), epsilon)[0]
    return y * _align_with_channels(scale, x) + _align_with_channels(bias, x)


def GroupNormalization(
    x: Any, scale: Any, bias: Any, *, num_groups: int, epsilon: float = 1e-5, stash_type: int = 1
) -> Any:
    groups = x.reshape(len(x), num_groups, -1, *x.shape[2:])
    y = _standardize_axes(groups, _get_trailing_axes(2, groups), epsilon)[0]
    # Before opset 21 there is one scale and one bias for each group.
    shape = (num_groups, -1) + (1,) * (x.ndim - 2)
    return (y * scale.reshape(shape) + bias.reshape(shape)).reshape(x.shape)


def LpNormalization(x: Any, *, axis: int = -1, p: int = 2) -> Any:
    norm = np.sum(np.abs(x) ** p, axis, keepdims=True) ** (1 / p)
    return np.where(norm == 0, 0, x / norm)


def LRN(x: Any, *, size: int, alpha: float = 1e-4, beta: float = 0.75, bias: float = 1.0) -> Any:
    squares = np.pad(x * x, ((0, 0), ((size - 1) // 2, size // 2)) + ((0, 0),) * (x.ndim - 2))
    window_sums = np.lib.stride_tricks.sliding_window_view(squares, size, 1).sum(-1)
    return x / (bias + alpha / size * window_sums) ** beta


def GlobalAveragePool(x: Any) -> Any:
    return np.mean(x, _get_trailing_axes(2, x), keepdims=True)


def GlobalMaxPool(x: Any) -> Any:
    return np.max(x, _get_trailing_axes(2, x), keepdims=True)
