"""Kernel-language source of the linear filters of `scipy.ndimage`."""

from typing import Any

import numpy as np

from compiler.frontend.library.intrinsics import refuse_call


def _filter_array(array: Any, weights: Any, mode: str, cval: Any, is_convolution: bool) -> Any:
    array, weights = np.asarray(array), np.asarray(weights)
    if "c" in (array.dtype.kind, weights.dtype.kind):
        refuse_call("complex filters are not supported", "Filter `.real` and `.imag` separately.")
    if array.ndim != weights.ndim:
        raise RuntimeError("`weights` must have as many dimensions as `input`")
    widths = [(size // 2, (size - 1) // 2) for size in weights.shape]
    if is_convolution:
        weights, widths = np.flip(weights), [pair[::-1] for pair in widths]
    if mode == "constant":
        padded = np.pad(array.astype(np.float64), widths, constant_values=cval)
    else:
        padded = np.pad(array, widths, _get_padding_mode(mode))
    windows = np.lib.stride_tricks.sliding_window_view(padded, weights.shape)
    weights = weights.astype(np.float64)
    # SciPy leaves out negligible weights, so NaN does not spread through them.
    is_used = np.abs(weights) > np.finfo(np.float64).eps
    window_axes = tuple(range(array.ndim, 2 * array.ndim))
    return np.sum(np.where(is_used, windows * weights, 0.0), window_axes).astype(array.dtype)


def _get_padding_mode(mode: str) -> Any:
    if mode not in ("reflect", "mirror", "nearest", "wrap"):
        refuse_call(
            "this `mode` is not supported", "Use reflect, mirror, nearest, wrap or constant."
        )
    if mode in ("reflect", "mirror"):
        return "symmetric" if mode == "reflect" else "reflect"
    return "edge" if mode == "nearest" else "wrap"


def correlate(input: Any, weights: Any, *, mode: Any = "reflect", cval: Any = 0.0) -> Any:
    return _filter_array(input, weights, mode, cval, False)


def convolve(input: Any, weights: Any, *, mode: Any = "reflect", cval: Any = 0.0) -> Any:
    return _filter_array(input, weights, mode, cval, True)
