"""Kernel-language source of NumPy's differences, correlation, phase unwrapping and windows."""

from typing import Any

import numpy as np

from compiler.frontend.library.composites import _align_with_axis, _index_axis


def gradient(f: Any, *varargs: Any, axis: Any = None, edge_order: Any = 1) -> Any:
    f = np.asarray(f)
    f = f.astype(np.float64) if f.dtype.kind in "iu" else f
    axes: Any = tuple(range(f.ndim)) if axis is None else (axis,) if np.isscalar(axis) else axis
    spacings = varargs if len(varargs) else (1.0,)
    if len(spacings) == 1 and np.ndim(spacings[0]) == 0:
        spacings = spacings * len(axes)
    if len(spacings) != len(axes):
        raise TypeError("`gradient` needs one spacing, or one for each axis")
    if edge_order not in (1, 2):
        raise ValueError("`edge_order` must be 1 or 2")
    derivatives = tuple(
        _differentiate(f, spacing, range(f.ndim)[index], edge_order)
        for index, spacing in zip(axes, spacings, strict=True)
    )
    return derivatives[0] if len(axes) == 1 else derivatives


def _differentiate(f: Any, spacing: Any, axis: int, edge_order: int) -> Any:
    if f.shape[axis] <= edge_order:
        raise ValueError("`gradient` needs at least `edge_order + 1` elements along each axis")
    derivative = np.empty(f.shape, np.float64 if f.dtype.kind == "V" else f.dtype)
    before, center, after = (
        _index_axis(f, key, axis) for key in (slice(-2), slice(1, -1), slice(2, None))
    )
    interior = _index_axis(derivative, slice(1, -1), axis)
    if np.ndim(spacing) == 0:
        interior[...] = (after - before) / (2.0 * spacing)
        first_steps = last_steps = (spacing, spacing)
    else:
        steps = _compute_steps(np.asarray(spacing), f.shape[axis])
        # With equal steps the center has no weight, so its NaN does not spread.
        if np.all(steps == steps[0]):
            interior[...] = (after - before) / (2.0 * steps[0])
        else:
            left, right = (_align_with_axis(part, axis, f.ndim) for part in (steps[:-1], steps[1:]))
            interior[...] = (
                -right / (left * (left + right)) * before
                + (right - left) / (left * right) * center
                + left / (right * (left + right)) * after
            )
        first_steps, last_steps = steps, steps[::-1]
    for end, direction, end_steps in ((0, 1, first_steps), (-1, -1, last_steps)):
        values = [_index_axis(f, end + direction * n, axis) for n in range(edge_order + 1)]
        _index_axis(derivative, end, axis)[...] = direction * _differentiate_end(values, end_steps)
    return derivative


def _compute_steps(coordinates: Any, length: Any) -> Any:
    if coordinates.ndim != 1 or len(coordinates) != length:
        raise ValueError("the coordinates of `gradient` must match the length of their axis")
    if coordinates.dtype.kind in "iu":
        return np.diff(coordinates.astype(np.int64)).astype(np.float64)
    return np.diff(coordinates)


def _differentiate_end(values: Any, steps: Any) -> Any:
    """Return the one-sided derivative at the first of two or three `values`."""
    if len(values) == 2:
        return (values[1] - values[0]) / steps[0]
    near, far = steps[0], steps[1]
    return (
        -(2.0 * near + far) / (near * (near + far)) * values[0]
        + (near + far) / (near * far) * values[1]
        - near / (far * (near + far)) * values[2]
    )


def ediff1d(ary: Any, to_end: Any = None, to_begin: Any = None) -> Any:
    flat = np.ravel(ary)
    parts = [part for part in (to_begin, flat[1:] - flat[:-1], to_end) if part is not None]
    for part in parts:
        if not np.can_cast(np.asarray(part).dtype, flat.dtype, "same_kind"):
            raise TypeError("`to_begin` and `to_end` must be of the same kind as `ary`")
    return np.concatenate(parts, None, dtype=flat.dtype)


def correlate(a: Any, v: Any, mode: Any = "valid") -> Any:
    a, v = np.asarray(a), np.asarray(v)
    if len(v) > len(a):
        return np.convolve(v.conj(), a[::-1], mode)[::-1].copy()
    return np.convolve(a, v[::-1].conj(), mode)


def unwrap(p: Any, discont: Any = None, axis: Any = -1, *, period: Any = 2 * np.pi) -> Any:
    p = np.asarray(p)
    unwrapped = p.astype(np.result_type(p, period))
    is_integral = unwrapped.dtype.kind in "iu"
    half_period = period // 2 if is_integral else period / 2
    jumps = np.diff(unwrapped, axis=axis)
    wrapped = (jumps + half_period) % period - half_period
    is_ambiguous = (wrapped == -half_period) & (jumps > 0) & (not is_integral or period % 2 == 0)
    is_small = np.abs(jumps) < (period / 2 if discont is None else discont)
    corrections = np.where(is_small, 0, np.where(is_ambiguous, half_period, wrapped) - jumps)
    tail = _index_axis(unwrapped, slice(1, None), axis)
    tail += np.cumsum(corrections, axis, unwrapped.dtype)
    return unwrapped


def _compute_window_positions(length: Any) -> Any:
    """Return `length` positions from -1 to 1. A single position is 0."""
    return (2 * np.arange(length) + 1 - length) / max(length - 1, 1)


def bartlett(M: Any) -> Any:
    return 1 - np.abs(_compute_window_positions(M))


def hanning(M: Any) -> Any:
    return 0.5 + 0.5 * np.cos(np.pi * _compute_window_positions(M))


def hamming(M: Any) -> Any:
    return 0.54 + 0.46 * np.cos(np.pi * _compute_window_positions(M))


def blackman(M: Any) -> Any:
    angle = np.pi * _compute_window_positions(M)
    return 0.42 + 0.5 * np.cos(angle) + 0.08 * np.cos(2 * angle)


def kaiser(M: Any, beta: Any) -> Any:
    return i0(beta * np.sqrt(1 - _compute_window_positions(M) ** 2)) / i0(np.float64(beta))


# The power series of `i0` is accurate below this argument, and its asymptotic series above.
_I0_SERIES_LIMIT = 20.0
_I0_TERM_COUNT = 36


def i0(x: Any) -> Any:
    x = np.asarray(x)
    values = np.empty(x.shape, x.dtype if x.dtype.kind == "f" else np.float64)
    for element in np.ndindex(x.shape):
        magnitude = np.abs(np.float64(x[element]))
        is_small = magnitude < _I0_SERIES_LIMIT
        ratio = magnitude * magnitude / 4 if is_small else 1 / (8 * magnitude)
        series = np.float64(1)
        for term in range(_I0_TERM_COUNT, 0, -1):
            factor = 1 / (term * term) if is_small else (2 * term - 1) ** 2 / term
            series = 1 + series * ratio * factor
        scale = np.exp(magnitude) / np.sqrt(2 * np.pi * magnitude)
        values[element] = series if is_small else series * scale
    return values
