"""Resize, one axis at a time: a table has the input indices and weights of each output index.

The targets of `for` statements are frozen: they name loops in stored keys and recipes.
"""

import math
from typing import Any

import numpy as np

from compiler.frontend.onnx.operators.annotations import Static

# Every float32 scale that leaves an element is a multiple of its reciprocal.
_SCALE_DENOMINATOR = 1 << 60


def Resize(
    x: Any,
    roi: Static = None,
    scales: Static = None,
    sizes: Static = None,
    *,
    antialias: int = 0,
    axes: Any = None,
    coordinate_transformation_mode: str = "half_pixel",
    cubic_coeff_a: float = -0.75,
    exclude_outside: int = 0,
    extrapolation_value: float = 0.0,
    keep_aspect_ratio_policy: str = "stretch",
    mode: str = "nearest",
    nearest_mode: str = "round_prefer_floor",
) -> Any:
    axes = [range(x.ndim)[axis] for axis in axes or tuple(range(x.ndim))]
    if bool(scales) == bool(sizes) or len(scales or sizes) != len(axes):
        raise ValueError("either `scales` or `sizes` must have one value for each axis")
    if mode not in ("nearest", "linear", "cubic"):
        raise ValueError("this `mode` is not defined")
    is_cropped = coordinate_transformation_mode == "tf_crop_and_resize"
    roi = roi if is_cropped and roi else (0.0,) * len(axes) + (1.0,) * len(axes)
    lengths = [x.shape[axis] for axis in axes]
    plans = (
        [_apply_scale(*pair) for pair in zip(lengths, scales, strict=True)]
        if scales
        else _apply_sizes(lengths, sizes, keep_aspect_ratio_policy)
    )

    def resize_axis(y: Any, n: int) -> Any:
        (count, ratio), axis, length = plans[n], axes[n], lengths[n]
        start, end = roi[n], roi[n + len(axes)]
        if ratio is None and (start, end) == (0, 1):
            return y
        numerator, denominator = ratio or (1, 1)
        scale = numerator / max(1, denominator)
        coordinates = _compute_coordinates(
            coordinate_transformation_mode, length, count, scale, start, end
        )
        if mode == "nearest":
            indices = _round_coordinates(coordinates, nearest_mode, scale)
            y = np.take(y, _clamp_indices(indices, length), axis)
        else:
            radius = 2 if mode == "cubic" else 1
            if antialias:
                radius = max(radius, -(-radius * denominator // numerator))
            indices = np.floor(coordinates) + np.arange(1 - radius, 1 + radius)[:, None]
            distances = np.abs(indices - coordinates) * (min(scale, 1.0) if antialias else 1.0)
            weights = _compute_weights(distances, mode, cubic_coeff_a)
            if exclude_outside:
                weights = np.where((indices < 0) | (indices >= length), 0, weights)
            if exclude_outside or antialias:
                total = weights.sum(0)
                weights = weights / np.where(total == 0, 1, total)
            y = _sum_taps(y, axis, _clamp_indices(indices, length), weights.astype(y.dtype))
        if not is_cropped:
            return y
        is_outside = _align_with_axis((coordinates < 0) | (coordinates > length - 1), axis, y)
        return np.where(is_outside, np.float64(extrapolation_value).astype(y.dtype), y)

    is_rounded = mode != "nearest" and x.dtype.kind != "f"
    result = x.astype(np.float64) if is_rounded else x
    for n in reversed(tuple(range(len(axes)))):
        result = resize_axis(result, n)
    if is_rounded:
        limits = np.iinfo(x.dtype)
        return np.clip(np.rint(result), float(limits.min), float(limits.max)).astype(x.dtype)
    return result


def Resize_before_11(x: Any, scales: Static, *, mode: str = "nearest") -> Any:
    return Resize(
        x, None, scales, coordinate_transformation_mode="asymmetric", mode=mode, nearest_mode=""
    )


def _apply_scale(length: int, scale: float) -> Any:
    """Return the output length, and `scale` as a fraction or None for 1.

    Integer arithmetic keeps the length an expression of a run-time size.
    """
    if not scale > 0:
        raise ValueError("`scales` must be positive")
    numerator = int(scale * _SCALE_DENOMINATOR)
    divisor = math.gcd(numerator, _SCALE_DENOMINATOR)
    ratio = numerator // divisor, _SCALE_DENOMINATOR // divisor
    return length * ratio[0] // ratio[1], None if scale == 1 else ratio


def _apply_sizes(lengths: Any, sizes: Any, policy: str) -> Any:
    """Return for each axis the output length, and the scale as a fraction or None for 1."""
    ratios = list(zip(sizes, lengths, strict=True))
    if policy == "stretch":
        return [(size, None if size == length else (size, length)) for size, length in ratios]
    if policy not in ("not_larger", "not_smaller"):
        raise ValueError("this `keep_aspect_ratio_policy` is not defined")
    numerator, denominator = ratios[0]
    for size, length in tuple(ratios[1:]):
        if (size * denominator < numerator * length) == (policy == "not_larger"):
            numerator, denominator = size, length
    return [
        ((2 * numerator * length + denominator) // (2 * denominator), (numerator, denominator))
        for length in lengths
    ]


def _compute_coordinates(
    mode: str, length: int, count: int, scale: float, start: float, end: float
) -> Any:
    """Return the coordinate in an input of `length` for each of `count` output indices."""
    y = np.arange(count).astype(np.float64)
    if mode == "half_pixel":
        return (y + 0.5) / scale - 0.5
    if mode == "half_pixel_symmetric":
        return length / 2 * (1 - np.divide(count, scale * length)) + (y + 0.5) / scale - 0.5
    if mode == "pytorch_half_pixel":
        return np.where(count > 1, (y + 0.5) / scale - 0.5, 0)
    if mode == "align_corners":
        return y * (length - 1) / max(1, count - 1)
    if mode == "asymmetric":
        return y / scale
    if mode == "tf_half_pixel_for_nn":
        return (y + 0.5) / scale
    if mode == "tf_crop_and_resize":
        steps = np.where(count > 1, y, 0.5) * (end - start) * (length - 1)
        return steps / max(1, count - 1) + start * (length - 1)
    raise ValueError("this `coordinate_transformation_mode` is not defined")


def _round_coordinates(coordinates: Any, mode: str, scale: float) -> Any:
    """Round by `nearest_mode`. Opset 10 has none, and rounds up when it downsamples."""
    if mode == "round_prefer_floor":
        return np.ceil(coordinates - 0.5)
    if mode == "round_prefer_ceil":
        return np.floor(coordinates + 0.5)
    if mode not in ("floor", "ceil", ""):
        raise ValueError("this `nearest_mode` is not defined")
    rounds_up = mode == "ceil" if mode else scale < 1
    return np.ceil(coordinates) if rounds_up else np.floor(coordinates)


def _clamp_indices(indices: Any, length: int) -> Any:
    return np.minimum(np.maximum(indices.astype(np.int64), 0), max(0, length - 1))


def _compute_weights(distances: Any, mode: str, a: float) -> Any:
    if mode == "linear":
        return np.maximum(1 - distances, 0)
    near = ((a + 2) * distances - (a + 3)) * distances * distances + 1
    far = a * (((distances - 5) * distances + 8) * distances - 4)
    return np.where(distances <= 1, near, np.where(distances < 2, far, 0))


def _align_with_axis(values: Any, axis: int, x: Any) -> Any:
    return values[(...,) + (None,) * (x.ndim - axis - 1)]


def _sum_taps(x: Any, axis: int, indices: Any, weights: Any) -> Any:
    """Return the weighted sum over the first axis of `indices`, which index `axis` of `x`."""
    total = np.take(x, indices[0], axis) * _align_with_axis(weights[0], axis, x)
    for t in tuple(range(1, len(indices))):
        total = total + np.take(x, indices[t], axis) * _align_with_axis(weights[t], axis, x)
    return total
