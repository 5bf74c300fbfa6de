"""Kernel-language source of the functions of `math` that are not one operation."""

import math
from typing import Any

import numpy as np


def _check_counts(*values: Any) -> None:
    for value in values:
        if not isinstance(value, (int, np.integer)):
            raise TypeError("the argument must be an integer")
        if value < 0:
            raise ValueError("the argument must not be negative")


def _multiply_exactly(first: Any, second: Any) -> Any:
    if second and first > (2**63 - 1) // second:
        raise OverflowError("a Python integer is beyond int64")
    return first * second


def factorial(n: Any, /) -> Any:
    return perm(n)


def perm(n: Any, k: Any = None, /) -> Any:
    k = n if k is None else k
    _check_counts(n, k)
    product = int(k <= n)
    for index in range(k if k <= n else 0):
        product = _multiply_exactly(product, int(n) - index)
    return product


def comb(n: Any, k: Any, /) -> Any:
    _check_counts(n, k)
    count = int(k <= n)
    for index in range(min(int(k), int(n) - int(k))):
        divisor = math.gcd(count, index + 1)
        count = _multiply_exactly(count // divisor, (int(n) - index) // ((index + 1) // divisor))
    return count


def isqrt(n: Any, /) -> Any:
    _check_counts(n)
    root = np.uint64(np.sqrt(np.float64(n)))
    root = root - np.uint64(root * root > n)
    return int(root + np.uint64((root + 1) * (root + 1) <= n))


def lcm(a: Any, b: Any, /) -> Any:
    return _multiply_exactly(abs(int(a)) // max(math.gcd(a, b), 1), abs(int(b)))


def isclose(a: Any, b: Any, *, rel_tol: Any = 1e-9, abs_tol: Any = 0.0) -> Any:
    if rel_tol < 0 or abs_tol < 0:
        raise ValueError("tolerances must be non-negative")
    a, b = float(a), float(b)
    is_within = abs(a - b) <= max(rel_tol * max(abs(a), abs(b)), abs_tol)
    return bool(a == b or (is_within and math.isfinite(a) and math.isfinite(b)))


def dist(p: Any, q: Any, /) -> Any:
    distance = 0.0
    for first, second in zip(p, q, strict=True):
        distance = math.hypot(distance, float(first) - float(second))
    return distance


def modf(x: Any, /) -> Any:
    fraction, whole = np.modf(np.float64(x))
    return float(fraction), float(whole)


def frexp(x: Any, /) -> Any:
    mantissa, exponent = np.frexp(np.float64(x))
    return float(mantissa), int(exponent)


def ldexp(x: Any, i: Any, /) -> Any:
    scaled = float(np.ldexp(np.float64(x), i))
    if math.isinf(scaled) and math.isfinite(x):
        raise OverflowError("math range error")
    return scaled


def _split_mantissa(x: Any) -> Any:
    """Return two floats of at most 26 significant bits whose sum is `x` (Veltkamp's splitting)."""
    scaled = x * (2.0**27 + 1)
    high = scaled - (scaled - x)
    return high, x - high


def _round_exactly(x: Any, scale: Any) -> Any:
    """Return Python's `round` of a float to the digits of `scale`, which is a power of ten."""
    product = x * scale
    (x_high, x_low), (high, low) = _split_mantissa(x), _split_mantissa(scale)
    error = x_low * low - (product - x_high * high - x_low * high - x_high * low)
    rounded = float(np.rint(product))
    # The rounding of the product may have created the tie.
    if abs(product - rounded) == 0.5 and error != 0:
        rounded = float(np.ceil(product) if error > 0 else np.floor(product))
    return rounded / scale if abs(product) < 2.0**53 else x
