"""Kernel-language source of the functions of `scipy.special`."""

import math
from typing import Any

import numpy as np
from scipy.special import erfc

import compiler.frontend.library.special_coefficients as coefficients
from compiler.frontend.library.intrinsics import apply_operation, refuse_call
from compiler.frontend.library.lookup_source import _map_scalars


def _get_real_dtype(*values: Any) -> Any:
    """Return the dtype of the loop that a SciPy ufunc selects for `values`."""
    operands: Any = [value if np.isscalar(value) else np.asarray(value) for value in values]
    dtype = np.result_type(np.result_type(*operands), np.float32)
    if dtype.kind == "c":
        refuse_call(
            "this function of `scipy.special` is not supported for complex numbers",
            "Call it outside the kernel, and pass the result as an argument.",
        )
    return dtype


def _as_reals(*values: Any) -> Any:
    return [np.asarray(value, _get_real_dtype(*values))[()] for value in values]


def expm1(x: Any, /) -> Any:
    return np.expm1(*_as_reals(x))


def log1p(x: Any, /) -> Any:
    return np.log1p(*_as_reals(x))


def exprel(x: Any, /) -> Any:
    (x,) = _as_reals(x)
    return np.where(x == 0, 1, np.where(x == np.inf, x, np.expm1(x) / x))[()]


def expit(x: Any, /) -> Any:
    (x,) = _as_reals(x)
    return 1 / (1 + np.exp(-x))


def log_expit(x: Any, /) -> Any:
    (x,) = _as_reals(x)
    return np.minimum(x, 0) - np.log1p(np.exp(-np.abs(x)))


def softplus(x: Any) -> Any:
    return np.logaddexp(0, x)


def logit(x: Any, /) -> Any:
    x = np.asarray(x)
    (x,) = _as_reals(x if x.dtype == np.float32 else x + np.float64(0))
    # The argument of `log1p` is never negative, so both 0.5 and the tails are accurate.
    return np.copysign(np.log1p(np.abs(2 * x - 1) / np.abs(np.minimum(x, 1 - x))), x - 0.5) + (
        np.where((x < 0) | (x > 1), np.nan, 0).astype(x.dtype)
    )


def gamma(x: Any, /) -> Any:
    return apply_operation("gamma", np.asarray(x, np.float64)).astype(_get_real_dtype(x))


def _evaluate_polynomial(terms: Any, x: Any) -> Any:
    value = terms[0]
    # Loops over short tuples are unrolled.
    for start in tuple(range(1, len(terms), 8)):
        for term in terms[start : start + 8]:
            value = value * x + term
    return value


def _compute_gammaln(x: Any) -> Any:
    """Return `gammaln` of a scalar. Unlike the C library's function, this can be vectorised."""
    x = np.float64(x)
    is_large, nearest = x >= coefficients.MIN_STIRLING_ARGUMENT, np.rint(x)
    # The recurrence moves a small argument to within 0.5 of 2.
    product = np.float64(1)
    for offset in (1, 2, 3, 4, 5, 6, 7, 8, 9, 10):
        product *= x - offset if nearest >= offset + 2 else np.float64(1)
    divisor = x * (x + 1) if nearest == 0 else x
    logarithm = np.log(x if is_large else divisor if nearest < 2 else product)
    z, inverse = x - nearest, 1 / x
    series = _evaluate_polynomial(coefficients.GAMMALN_TAYLOR_SERIES, z)
    correction = inverse * _evaluate_polynomial(coefficients.STIRLING_SERIES, inverse * inverse)
    large_value = (x - 0.5) * (logarithm - 1) + (math.log(2 * np.pi) - 1) / 2 + correction
    small_value = z * series + (-logarithm if nearest < 2 else logarithm)
    value = large_value if is_large else small_value
    if x < 0:
        value = x if np.isinf(x) else apply_operation("lgamma", x)
    return value


def gammaln(x: Any, /) -> Any:
    return _map_scalars(_compute_gammaln, np.asarray(x), _get_real_dtype(x))


def factorial(n: Any) -> Any:
    n = np.asarray(n, np.float64)
    return np.where(n < 0, 0.0, gamma(n + 1))[()]


def betaln(a: Any, b: Any, /) -> Any:
    low, high = np.minimum(a, b, dtype=np.float64), np.maximum(a, b, dtype=np.float64)
    # At a pole of `gamma(low)` that `gamma(low + high)` cancels, use the reflected arguments.
    is_reflected = (low <= 0) & (low % 1 == 0) & (high % 1 == 0) & (low + high < 1)
    low = np.where(is_reflected, 1 - low - high, low)
    is_swapped = np.abs(low) > np.abs(high)
    small, large = np.where(is_swapped, high, low), np.where(is_swapped, low, high)
    # The difference of two large logarithms would cancel, so it has an asymptotic series.
    product = small * (1 - small)
    series = product / (2 * large) * (1 + (1 - 2 * small - product / large) / (6 * large))
    difference = np.where(
        large > 1e6 * np.maximum(np.abs(small), 1),
        series - small * np.log(large),
        gammaln(large) - gammaln(large + small),
    )
    return (gammaln(small) + difference).astype(_get_real_dtype(a, b))


def xlogy(x: Any, y: Any, /) -> Any:
    x, y = _as_reals(x, y)
    return np.where((x == 0) & ~np.isnan(y), 0, x * np.log(y))[()]


def xlog1py(x: Any, y: Any, /) -> Any:
    x, y = _as_reals(x, y)
    return np.where((x == 0) & ~np.isnan(y), 0, x * np.log1p(y))[()]


def entr(x: Any, /) -> Any:
    (x,) = _as_reals(x)
    return np.where(x < 0, -np.inf, -xlogy(x, x))[()]


def rel_entr(x: Any, y: Any, /) -> Any:
    x, y = _as_reals(x, y)
    ratio = x / y
    is_representable = (ratio > np.finfo(x.dtype).tiny) & (ratio < np.inf)
    logarithm = np.where(is_representable, np.log(ratio), np.log(x) - np.log(y))
    logarithm = np.where((ratio > 0.5) & (ratio < 2), np.log1p((x - y) / y), logarithm)
    return _restrict_divergence(x, y, x * logarithm, 0)


def kl_div(x: Any, y: Any, /) -> Any:
    x, y = _as_reals(x, y)
    return _restrict_divergence(x, y, x * np.log(x / y) - x + y, y)


def _restrict_divergence(x: Any, y: Any, divergence: Any, at_zero: Any) -> Any:
    is_inside = ((x > 0) & (y > 0)) | np.isnan(x) | np.isnan(y)
    return np.where(is_inside, divergence, np.where((x == 0) & (y >= 0), at_zero, np.inf))[()]


def ndtr(x: Any, /) -> Any:
    return (0.5 * erfc(np.asarray(x, np.float64) * -math.sqrt(0.5))).astype(_get_real_dtype(x))


def ndtri(p: Any, /) -> Any:
    def invert(probability: Any) -> Any:
        probability = np.float64(probability)
        return _invert_normal(probability - 0.5, np.minimum(probability, 1 - probability))

    return _map_scalars(invert, np.asarray(p), _get_real_dtype(p))


def erfinv(y: Any, /) -> Any:
    def invert(value: Any) -> Any:
        half = np.float64(value) / 2
        return _invert_normal(half, 0.5 - np.abs(half)) * math.sqrt(0.5)

    return _map_scalars(invert, np.asarray(y), _get_real_dtype(y))


def _invert_normal(offset: Any, tail: Any) -> Any:
    """Return the normal quantile of `0.5 + offset`. `tail` is `0.5 - abs(offset)`, more exactly."""

    def divide_polynomials(numerator: Any, denominator: Any, x: Any) -> Any:
        return _evaluate_polynomial(numerator, x) / _evaluate_polynomial(denominator, x)

    center = offset * divide_polynomials(
        coefficients.CENTER_NUMERATOR, coefficients.CENTER_DENOMINATOR, 0.180625 - offset * offset
    )
    root = np.sqrt(-np.log(tail))
    magnitude = divide_polynomials(
        coefficients.TAIL_NUMERATOR, coefficients.TAIL_DENOMINATOR, root - 1.6
    )
    if root > 5:
        magnitude = divide_polynomials(
            coefficients.FAR_TAIL_NUMERATOR, coefficients.FAR_TAIL_DENOMINATOR, root - 5
        )
        magnitude = root if np.isinf(root) else magnitude
    return center if np.abs(offset) <= 0.425 else np.copysign(magnitude, offset)


def softmax(x: Any, axis: Any = None) -> Any:
    x = np.asarray(x)
    weights = np.exp(x - np.max(x, axis, keepdims=True))
    return weights / np.sum(weights, axis, keepdims=True)


def log_softmax(x: Any, axis: Any = None) -> Any:
    x = np.asarray(x)
    largest = np.max(x, axis, keepdims=True)
    shifted = x - np.where(np.isfinite(largest), largest, 0)
    return shifted - np.log(np.sum(np.exp(shifted), axis, keepdims=True))


def logsumexp(
    a: Any, axis: Any = None, b: Any = None, keepdims: Any = False, return_sign: Any = False
) -> Any:
    a, b = np.atleast_1d(a), b if b is None or np.isscalar(b) else np.asarray(b)
    _get_real_dtype(a, 1.0 if b is None else b)
    a = np.asarray(a, np.result_type(a, 1.0 if b is None else b, 1.0))
    if b is not None:
        a = np.where(b == 0, -np.inf, a)
    largest = np.max(a, axis, keepdims=True, initial=-np.inf)
    shift = np.where(np.isfinite(largest), largest, 0)
    # The largest terms are counted apart, so that `log1p` keeps the contribution of small ones.
    is_largest, weights = a == shift, a.dtype.type(1) if b is None else np.asarray(b, a.dtype)
    rest = np.sum(np.where(is_largest, 0, weights * np.exp(a - shift)), axis, keepdims=True)
    rest += np.sum(np.where(is_largest, weights, 0), axis, keepdims=True) - 1
    if b is None:
        logarithm, sign = np.log1p(rest) + shift, np.sign(rest + 1)
    else:
        total = np.sum(weights * np.exp(a - shift), axis, keepdims=True)
        logarithm, sign = np.log(np.abs(total) if return_sign else total) + shift, np.sign(total)
    if not keepdims:
        logarithm, sign = np.squeeze(logarithm, axis)[()], np.squeeze(sign, axis)[()]
    return (logarithm, sign) if return_sign else logarithm
