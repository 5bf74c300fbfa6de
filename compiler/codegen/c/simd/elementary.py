"""Elementary functions of float vectors, accurate to 4 ulp with or without FMA contraction.

Formulas use the notation of `function_library`. The `$*_polynomial` formulas are generated from
`coefficients`.
"""

import math
from fractions import Fraction
from functools import cache

import numpy as np

from compiler.codegen.c.simd.coefficients import COEFFICIENTS
from compiler.codegen.dialect import format_literal

_LN2 = Fraction("0.693147180559945309417232121458176568075500134360255")
_LN10 = Fraction("2.302585092994045684017991454684364207601101488628773")
_HALF_PI = Fraction("1.570796326794896619231321691639751442098584699687553")

# Splits x into n ln 2 + r. Adding `$shifter` rounds to an integer.
_RANGE_REDUCTION = "$V n = (x * $log2_e + $shifter) - $shifter, r = (x - n * $ln2_0) - n * $ln2_1; "
# Splits a into m 2^e, with ln m in `l`.
_LOG_DECOMPOSITION = "$V e, l = $log_near_one($decompose(a, &e)); "

_EXPONENTIALS = {
    "clamp(a, $T limit)": "return $smaller($larger(a, $splat(-limit)), $splat(limit));",
    "exp(a)": "$V x = $clamp(a, $exp_limit); "
    + _RANGE_REDUCTION
    + "return $scale(1 + r * $exp_polynomial(r), n);",
    "exp2(a)": "$V x = $clamp(a, $exp2_limit), n = $rint(x), r = x - n; "
    "return $scale(1 + r * $exp2_polynomial(r), n);",
    "expm1_near_zero(r)": "return r + r * r * $expm1_polynomial(r);",
    # For arguments that are far from overflow.
    "bounded_expm1(x)": _RANGE_REDUCTION
    + "$V s = $exp2_integer(n); return s * $expm1_near_zero(r) + (s - 1);",
    "expm1(a)": "$V x = $smaller($larger(a, $splat(-40)), $splat($exp_limit)); "
    + _RANGE_REDUCTION
    + "$V offset = 1 - $exp2_integer(-$smaller(n, $splat(64))); "
    "return $copysign($scale($expm1_near_zero(r) + offset, n), a);",
    "tanh(a)": "$V x = $smaller($absolute(a), $splat(20)), t = $bounded_expm1(x + x); "
    "return $copysign(t / (t + 2), a);",
    # The logarithm of erfc is smooth enough for one polynomial to cover all arguments.
    "erf(a)": "$V x = $smaller($absolute(a), $splat($erf_limit)); "
    "return $copysign($bounded_expm1(-x - x * $erf_polynomial(x)), a);",
}
_LOGARITHMS = {
    # ln m = 2 atanh(s), and 2 s = f - s f, whose leading term is exact.
    "log_near_one(m)": "$V f = m - 1, s = f / (m + 1), z = s * s; "
    "return f - s * (f - z * $atanh_polynomial(z));",
    "log(a)": _LOG_DECOMPOSITION + "return e * $ln2 + l;",
    "log2(a)": _LOG_DECOMPOSITION + "return l * $log2_e + e;",
    # log10(2) is split in two terms, so that powers of ten give exact integers.
    "log10(a)": _LOG_DECOMPOSITION + "return e * $log10_2_0 + (e * $log10_2_1 + l * $log10_e);",
    "log1p(a)": "$V u = a + 1, correction = (a - (u - 1)) / u; "
    "return $copysign($log(u) + ($V)(($M)correction & (correction == correction)), a);",
}
_TRIGONOMETRIC = {
    # sin(x + quadrant_offset * pi / 2) for x >= 0.
    "shifted_sin(x, int quadrant_offset)": "$V t = x * $two_over_pi + $shifter, n = t - $shifter, "
    "r = x - n * $half_pi_0 - n * $half_pi_1 - n * $half_pi_2 - n * $half_pi_3, z = r * r; "
    "$U quadrant = ($U)t + quadrant_offset; "
    "$V y = $where((quadrant & 1) == 0, r + r * z * $sin_polynomial(z), "
    "1 + z * $cos_polynomial(z)); "
    "return ($V)(($U)y ^ (quadrant << ($bits - 2) & $sign_bit));",
    "sin(a)": "$V x = $absolute(a); if ($any_unlikely(x > $trig_limit)) return $libm_sin(a); "
    "return ($V)(($U)$shifted_sin(x, 0) ^ (($U)a & $sign_bit));",
    "cos(a)": "$V x = $absolute(a); if ($any_unlikely(x > $trig_limit)) return $libm_cos(a); "
    "return $shifted_sin(x, 1);",
}
_INVERSE_TRIGONOMETRIC = {
    # The angle of the point (x, y), for x and y >= 0 that are not both zero or both infinite.
    "first_quadrant_angle(y, x)": "$M is_swapped = y > x; "
    "$V t = $where(is_swapped, x, y) / $where(is_swapped, y, x), z = t * t, "
    "r = t + t * z * $atan_polynomial(z); "
    "return $where(is_swapped, $atan_half_pi_0 - (r - $atan_half_pi_1), r);",
    "reflect_angle($M m, r)": "return $where(m, "
    "2 * $atan_half_pi_0 - (r - 2 * $atan_half_pi_1), r);",
    "sqrt_one_minus_square(a)": "return $sqrt((1 - a) * (1 + a));",
    "arctan(a)": "return $copysign($first_quadrant_angle($absolute(a), $splat(1)), a);",
    "arctan2(a, b)": "$V y = $absolute(a), x = $absolute(b); "
    "if ($any_unlikely((x == $inf) & (y == $inf))) return $libm_arctan2(a, b); "
    "x = $where((x == 0) & (y == 0), $splat(1), x); "
    "return $copysign($reflect_angle($signbit(b), $first_quadrant_angle(y, x)), a);",
    "arcsin(a)": "return $copysign($first_quadrant_angle($absolute(a), "
    "$sqrt_one_minus_square(a)), a);",
    "arccos(a)": "return $reflect_angle(a < 0, $first_quadrant_angle($sqrt_one_minus_square(a), "
    "$absolute(a)));",
    "hypot(a, b)": "$V s = a * a + b * b; "
    "if ($any_unlikely(~(((s > $min_normal * $integral_limit) & (s < $inf)) "
    "| ((a == 0) & (b == 0))))) "
    "return $libm_hypot(a, b); return $sqrt(s);",
}
# Zero is common in data and in inactive lanes, so a zero base avoids the libm fallback.
_REPLACE_ZERO_BASE = "$M zero = (($U)a == 0) & (b > 0); $V x = $where(zero, $splat(1), a); "
_POWER = {
    "float32": {
        "power(a, b)": _REPLACE_ZERO_BASE
        + "if ($any_unlikely(~((x > 0) & (x < $inf) & ($absolute(b) < $inf)))) "
        "return $libm_power(a, b); "
        "return ($V)(~zero & ($M)__builtin_convertvector($wide_low_precision_power("
        "__builtin_convertvector(x, $W), __builtin_convertvector(b, $W)), $V));"
    },
    "float64": {
        # For positive float32 operands widened to float64; accurate to float32 precision only.
        "low_precision_power(a, b)": "$V e, m = $decompose(a, &e), s = (m - 1) / (m + 1), "
        "z = s * s, "
        "x = $clamp(b * (e + s * $log2_e * (2 + z * $short_atanh_polynomial(z))), 200), "
        "n = (x + $shifter) - $shifter, r = x - n; "
        "return (1 + r * $short_exp2_polynomial(r)) * $exp2_integer(n);",
        # The leading 26 bits. Products of these are exact, with or without FMA contraction.
        "high_bits(a)": "return ($V)(($U)a >> 27 << 27);",
        # The logarithm is h + l, to about 60 bits.
        "power(a, b)": _REPLACE_ZERO_BASE
        + "$V e, m = $decompose(x, &e), f = m - 1, q = 1 / (m + 1), "
        "sh = $high_bits(f * q), fh = $high_bits(f), "
        "sl = (f - 2 * sh - sh * fh - sh * (f - fh)) * q, "
        "s = sh + sl, z = s * s, tail = 2 * sl + s * z * $long_atanh_polynomial(z), "
        "h = $high_bits(e * $ln2_0 + 2 * sh + tail), "
        "l = (e * $ln2_0 - h + 2 * sh) + (tail + e * $ln2_1), "
        "bh = $high_bits(b), low = (b - bh) * h + b * l; x = bh * h; "
        "if ($any_unlikely(~(($absolute(x) < $exp_limit) & ($absolute(b * s) < 10)))) "
        "return $libm_power(a, b); "
        + _RANGE_REDUCTION
        + "return ($V)(~zero & ($M)$scale(1 + $expm1_near_zero(r + low), n));",
    },
}

# Each rounds at most four times, and overflows or underflows only where its result does.
CONSTANT_POWERS = {
    1.0: "return a;",
    2.0: "return a * a;",
    3.0: "return a * a * a;",
    4.0: "a *= a; return a * a;",
    5.0: "$V s = a * a; return s * s * a;",
    -1.0: "return 1 / a;",
    -2.0: "a = 1 / a; return a * a;",
    -3.0: "$V r = 1 / a; return r * r / a;",
    0.5: "return $sqrt($radicand(a));",
    1.5: "a = $radicand(a); return a * $sqrt(a);",
    2.5: "a = $radicand(a); return a * a * $sqrt(a);",
    -0.5: "return 1 / $sqrt($radicand(a));",
    -1.5: "a = 1 / (a + 0); return a * $sqrt(a);",
}


def get_power_function_name(exponent: float) -> str:
    return f"power_{exponent:g}".replace("-", "minus_").replace(".", "_")


def select_power_function(exponent: float) -> tuple[str, bool]:
    """Return the formula name for a constant `exponent`, and whether it is also an operand."""
    if exponent in CONSTANT_POWERS:
        return get_power_function_name(exponent), False
    # Negative bases would take the libm fallback, and their integer powers are common.
    return {0.0: "even_power", 1.0: "odd_power"}.get(exponent % 2, "power"), True


def get_formulas(dtype: str) -> dict[str, str]:
    """Return the elementary functions' formula bodies for `dtype`, keyed by signature."""
    return {
        **_EXPONENTIALS,
        **_LOGARITHMS,
        **_TRIGONOMETRIC,
        **_INVERSE_TRIGONOMETRIC,
        **_POWER[dtype],
        "even_power(a, b)": "return $power($absolute(a), b);",
        "odd_power(a, b)": "return $copysign($even_power(a, b), a);",
        # Unlike a square root, a power takes -0.0 and -inf as positive.
        "radicand(a)": "return $where(a == -$inf, $splat($inf), a + 0);",
        **{
            f"{get_power_function_name(exponent)}(a)": body
            for exponent, body in CONSTANT_POWERS.items()
        },
        **{
            f"{name}_polynomial(x)": _build_polynomial(
                [format_literal(coefficient, dtype) for coefficient in coefficients]
            )
            for name, coefficients in COEFFICIENTS[dtype].items()
        },
    }


def _build_polynomial(coefficients: list[str]) -> str:
    """Return a formula body that evaluates the polynomial by Horner's rule.

    Long polynomials are split into odd and even terms, which halves the dependency chain.
    """

    def format_horner(terms: list[str], x: str) -> str:
        return f"({terms[0]} + {x} * {format_horner(terms[1:], x)})" if terms[1:] else terms[0]

    if len(coefficients) < 7:
        return f"return {format_horner(coefficients, 'x')};"
    # The constant term is added last, so that only one sum rounds at the result's magnitude.
    constant_term, odd, even = coefficients[0], coefficients[1::2], coefficients[2::2]
    return (
        f"$V z = x * x; return {constant_term} + "
        f"x * ({format_horner(odd, 'z')} + x * {format_horner(even, 'z')});"
    )


@cache
def get_constants(dtype: str) -> dict[str, str]:
    """Return the C literals that formulas of `dtype` reference as `$name`."""
    is_float32, float_info = dtype == "float32", np.finfo(dtype)
    numbers: dict[str, float | Fraction] = {
        "inf": math.inf,
        "nan": math.nan,
        "min_normal": float(float_info.tiny),
        "integral_limit": 2.0**float_info.nmant,
        "shifter": 1.5 * 2.0**float_info.nmant,
        "ln2": _LN2,
        "log2_e": 1 / _LN2,
        "log10_e": 1 / _LN10,
        "two_over_pi": 1 / _HALF_PI,
        "exp_limit": 110 if is_float32 else 760,
        "exp2_limit": 160 if is_float32 else 1100,
        "erf_limit": 4 if is_float32 else 6,
        "trig_limit": 12_000 if is_float32 else 2**24,
        **_split_constant("ln2", _LN2, [15] if is_float32 else [40]),
        # At these bits the remainder is positive, so that an infinite exponent does not cancel.
        **_split_constant("log10_2", _LN2 / _LN10, [14] if is_float32 else [38]),
        **_split_constant("atan_half_pi", _HALF_PI, [float_info.nmant]),
        **_split_constant("half_pi", _HALF_PI, [10, 22, 34] if is_float32 else [26, 52, 79]),
    }
    return {name: format_literal(float(value), dtype) for name, value in numbers.items()} | {
        "fraction_bits": str(float_info.nmant),
        "bias": str(float_info.maxexp - 1),
    }


def _split_constant(name: str, value: Fraction, bit_positions: list[int]) -> dict[str, Fraction]:
    """Split `value` into the terms `name_0`, `name_1`, ... that end at `bit_positions`.

    Small multiples of these terms are exact. The last term is the remainder.
    """
    parts: list[Fraction] = []
    for bit_position in bit_positions:
        parts.append(Fraction(round((value - sum(parts)) * 2**bit_position), 2**bit_position))
    return {f"{name}_{index}": part for index, part in enumerate([*parts, value - sum(parts)])}
