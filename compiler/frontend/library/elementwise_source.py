"""Kernel-language source of NumPy's rarer elementwise functions, tests and vector products."""

from typing import Any

import numpy as np


def _as_float(x: Any) -> Any:
    """Return `x` in the dtype that a ufunc for floats converts it to."""
    x = np.asarray(x)
    return x.astype(np.result_type(x, np.float16), copy=False) if x.dtype.kind in "biu" else x


def fix(x: Any, out: Any = None) -> Any:
    return np.trunc(x, out=out)


def modf(x: Any, /) -> Any:
    x = _as_float(x)
    return np.copysign(np.where(np.isinf(x), 0, x - np.trunc(x)), x), np.trunc(x)


def ldexp(x1: Any, x2: Any, /) -> Any:
    x1, exponent = _as_float(x1), np.asarray(x2)
    if exponent.dtype.kind not in "biu":
        raise TypeError("the exponent of `ldexp` must be an integer")
    # Each factor is a normal number, and only the last product can be rounded.
    exponent = np.clip(exponent.astype(np.float64), -2200, 2200)
    last = np.clip(exponent, -1000, 1000)
    half = np.floor((exponent - last) / 2)
    return (x1 * np.exp2(half) * np.exp2(exponent - last - half) * np.exp2(last)).astype(x1.dtype)


def frexp(x: Any, /) -> Any:
    x = _as_float(x)
    is_regular = np.isfinite(x) & (x != 0)
    estimate = np.floor(np.log2(np.where(is_regular, np.abs(x), 0.5).astype(np.float64))) + 1
    estimate = estimate.astype(np.int32)
    magnitude = np.abs(ldexp(x, -estimate))
    exponent = estimate + (is_regular & (magnitude >= 1)) - (is_regular & (magnitude < 0.5))
    return ldexp(x, -exponent), exponent


def spacing(x: Any, /) -> Any:
    x = _as_float(x)
    # For float16 alone, NumPy always steps upward.
    steps_down = (x < 0) & (x.dtype != np.float16)
    return np.nextafter(x, np.where(steps_down, -np.inf, np.inf).astype(x.dtype)) - x


def logaddexp2(x1: Any, x2: Any, /) -> Any:
    larger = _as_float(np.maximum(x1, x2))
    increment = np.log1p(np.exp2(np.minimum(x1, x2) - larger)) * (1 / float(np.log(2)))
    return larger + np.where(np.equal(x1, x2), 1, increment)


def bitwise_count(x: Any, /) -> Any:
    x = np.asarray(x)
    if x.dtype.kind not in "biu":
        raise TypeError("`bitwise_count` needs integers")
    bits = (np.abs(x.astype(np.int64)) if x.dtype.kind == "i" else x).astype(np.uint64)
    bits = bits - ((bits >> 1) & 0x5555555555555555)
    bits = (bits & 0x3333333333333333) + ((bits >> 2) & 0x3333333333333333)
    bits = (bits + (bits >> 4)) & 0x0F0F0F0F0F0F0F0F
    return ((bits * 0x0101010101010101) >> 56).astype(np.uint8)


def isposinf(x: Any) -> Any:
    return np.greater(x, 0) & np.isinf(x)


def isneginf(x: Any) -> Any:
    return np.less(x, 0) & np.isinf(x)


def iscomplex(x: Any) -> Any:
    return np.not_equal(np.imag(x), 0)


def isreal(x: Any) -> Any:
    return np.imag(x) == 0


def iscomplexobj(x: Any) -> Any:
    return np.asarray(x).dtype.kind == "c"


def isrealobj(x: Any) -> Any:
    return not iscomplexobj(x)


def array_equiv(a1: Any, a2: Any) -> Any:
    for first, second in zip(np.shape(a1)[::-1], np.shape(a2)[::-1], strict=False):
        if first != second and first != 1 and second != 1:
            return False
    return bool(np.all(np.equal(a1, a2)))


def _widen_bfloat16(x: Any) -> Any:
    x = np.asarray(x)
    return x.astype(np.float32) if x.dtype.kind == "V" else x


def matvec(x1: Any, x2: Any, /) -> Any:
    return np.einsum("...ij,...j->...i", _widen_bfloat16(x1), x2)


def vecmat(x1: Any, x2: Any, /) -> Any:
    return np.einsum("...i,...ij->...j", _widen_bfloat16(x1).conj(), x2)
