"""The functions of `numpy.fft`, in the kernel language. They call NumPy's own transforms.

As in `composites`, the names of variables that hold arrays are part of stored keys.
"""

from typing import Any

import numpy as np

from compiler.frontend.library.intrinsics import get_real_type, transform_axis


def _compute_scale(n: Any, norm: Any, direction: str, dtype: Any) -> Any:
    """Return the factor of a transform, which is `1 / n` if `norm` names its `direction`."""
    if n < 1:
        raise ValueError("a Fourier transform needs at least 1 data point")
    if norm not in (None, "backward", "ortho", "forward"):
        raise ValueError("`norm` must be 'backward', 'ortho' or 'forward'")
    real_type = get_real_type(dtype)
    if norm == "ortho":
        return 1 / np.sqrt(real_type(n))
    return 1 / real_type(n) if (norm or "backward") == direction else real_type(1)


def _store_result(result: Any, out: Any) -> Any:
    if out is None:
        return result
    if out.shape != result.shape:
        raise ValueError("`out` has the wrong shape")
    np.copyto(out, result)
    return out


def _transform_complex(a: Any, n: Any, axis: Any, norm: Any, direction: str) -> Any:
    dtype, length = np.result_type(a.dtype, 1j), a.shape[axis] if n is None else n
    scale = _compute_scale(length, norm, direction, dtype)
    name = "fft" if direction == "forward" else "ifft"
    return transform_axis(name, np.asarray(a, dtype), length, axis, scale, dtype)


def _transform_from_real(a: Any, n: Any, axis: Any, norm: Any, direction: str) -> Any:
    if a.dtype.kind == "c":
        raise TypeError("this Fourier transform needs a real array")
    dtype, length = np.result_type(a.dtype, 1j), a.shape[axis] if n is None else n
    scale = _compute_scale(length, norm, direction, dtype)
    return transform_axis("rfft", np.asarray(a, get_real_type(dtype)), length, axis, scale, dtype)


def _transform_to_real(a: Any, n: Any, axis: Any, norm: Any, direction: str) -> Any:
    dtype, length = np.result_type(a.dtype, 1j), 2 * (a.shape[axis] - 1) if n is None else n
    scale = _compute_scale(length, norm, direction, dtype)
    signal = transform_axis(
        "irfft", np.asarray(a, dtype), length, axis, scale, get_real_type(dtype)
    )
    return np.asarray(signal, np.result_type(a.real.dtype, 1.0))


def fft(a: Any, n: Any = None, axis: Any = -1, norm: Any = None, out: Any = None) -> Any:
    return _store_result(_transform_complex(np.asarray(a), n, axis, norm, "forward"), out)


def ifft(a: Any, n: Any = None, axis: Any = -1, norm: Any = None, out: Any = None) -> Any:
    return _store_result(_transform_complex(np.asarray(a), n, axis, norm, "backward"), out)


def rfft(a: Any, n: Any = None, axis: Any = -1, norm: Any = None, out: Any = None) -> Any:
    return _store_result(_transform_from_real(np.asarray(a), n, axis, norm, "forward"), out)


def irfft(a: Any, n: Any = None, axis: Any = -1, norm: Any = None, out: Any = None) -> Any:
    return _store_result(_transform_to_real(np.asarray(a), n, axis, norm, "backward"), out)


def hfft(a: Any, n: Any = None, axis: Any = -1, norm: Any = None, out: Any = None) -> Any:
    return _store_result(_transform_to_real(np.conj(a), n, axis, norm, "forward"), out)


def ihfft(a: Any, n: Any = None, axis: Any = -1, norm: Any = None, out: Any = None) -> Any:
    return _store_result(
        np.conj(_transform_from_real(np.asarray(a), n, axis, norm, "backward")), out
    )


def _list_transforms(a: Any, s: Any, axes: Any) -> Any:
    """Return the length and the axis of each transform. A length of None is the default."""
    if axes is None:
        axes = range(-(np.ndim(a) if s is None else len(s)), 0)
    if s is None:
        return [(None, axis) for axis in tuple(axes)]
    if len(s) != len(axes):
        raise ValueError("`s` and `axes` differ in length")
    return [
        (np.shape(a)[axis] if n is not None and n == -1 else n, axis)
        for n, axis in zip(tuple(s), tuple(axes), strict=True)
    ]


def _apply_transforms(function: Any, a: Any, transforms: Any, norm: Any) -> Any:
    """Apply the one-dimensional `function` for each of `transforms`, from the last to the first."""
    if not len(transforms):
        return a
    n, axis = transforms[-1]
    return _apply_transforms(function, function(a, n, axis, norm), transforms[:-1], norm)


def fftn(a: Any, s: Any = None, axes: Any = None, norm: Any = None, out: Any = None) -> Any:
    return _store_result(_apply_transforms(fft, a, _list_transforms(a, s, axes), norm), out)


def ifftn(a: Any, s: Any = None, axes: Any = None, norm: Any = None, out: Any = None) -> Any:
    return _store_result(_apply_transforms(ifft, a, _list_transforms(a, s, axes), norm), out)


def rfftn(a: Any, s: Any = None, axes: Any = None, norm: Any = None, out: Any = None) -> Any:
    *others, (n, axis) = _list_transforms(a, s, axes)
    return _store_result(_apply_transforms(fft, rfft(a, n, axis, norm), others, norm), out)


def irfftn(a: Any, s: Any = None, axes: Any = None, norm: Any = None, out: Any = None) -> Any:
    *others, (n, axis) = _list_transforms(a, s, axes)
    return irfft(_apply_transforms(ifft, a, others[::-1], norm), n, axis, norm, out)


def fft2(a: Any, s: Any = None, axes: Any = (-2, -1), norm: Any = None, out: Any = None) -> Any:
    return fftn(a, s, axes, norm, out)


def ifft2(a: Any, s: Any = None, axes: Any = (-2, -1), norm: Any = None, out: Any = None) -> Any:
    return ifftn(a, s, axes, norm, out)


def rfft2(a: Any, s: Any = None, axes: Any = (-2, -1), norm: Any = None, out: Any = None) -> Any:
    return rfftn(a, s, axes, norm, out)


def irfft2(a: Any, s: Any = None, axes: Any = (-2, -1), norm: Any = None, out: Any = None) -> Any:
    return irfftn(a, s, axes, norm, out)


def fftfreq(n: Any, d: Any = 1.0) -> Any:
    return np.concatenate((np.arange((n + 1) // 2), np.arange(-(n // 2), 0))) * (1.0 / (n * d))


def rfftfreq(n: Any, d: Any = 1.0) -> Any:
    return np.arange(n // 2 + 1) * (1.0 / (n * d))


def _shift_by_half(x: Any, axes: Any, sign: int) -> Any:
    x = np.asarray(x)
    axes = tuple(range(x.ndim)) if axes is None else (axes,) if np.isscalar(axes) else axes
    return np.roll(x, [sign * (x.shape[axis] // 2) for axis in axes], axes)


def fftshift(x: Any, axes: Any = None) -> Any:
    return _shift_by_half(x, axes, 1)


def ifftshift(x: Any, axes: Any = None) -> Any:
    return _shift_by_half(x, axes, -1)
