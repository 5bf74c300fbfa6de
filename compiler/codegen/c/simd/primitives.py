"""Primitive vector functions: a portable formula for each, and target-specific overrides.

Formulas use the notation of `function_library`. Instructions are written as inline assembly where
GCC and Clang have different builtins.
"""

from compiler.codegen.c.scalar_functions import COMPARISONS, ROUND_BITS_TO_ODD
from compiler.codegen.dialect import get_float_suffix
from compiler.ir.dtypes import FLOATS, ITEM_SIZES
from compiler.ir.operations import Operation
from compiler.target import Architecture

_GENERIC = {
    # Subtracting zero broadcasts a scalar and preserves -0.0.
    "splat($T a)": "return a - ($V){0};",
    **{f"$M {name}(a, b)": f"return a {operator} b;" for name, operator in COMPARISONS.items()},
    # GCC compiles the sum to one masked instruction, and a bitwise or to two.
    "where($M m, a, b)": "return ($V)((m & ($M)a) + (~m & ($M)b));",
    "larger(a, b)": "return $where(b > a, b, a);",
    "smaller(a, b)": "return $where(b < a, b, a);",
    "maximum(a, b)": "return $where((a > b) | (a != a), a, b);",
    "minimum(a, b)": "return $where((a < b) | (a != a), a, b);",
    "add(a, b)": "return a + b;",
    "multiply(a, b)": "return a * b;",
    "long any_unlikely($M m)": "return __builtin_expect($any(m), 0);",
    "int any($M m)": "union { $M m; long words[sizeof m / 8]; } u = {m}; long r = 0; "
    "for (int n = 0; n < sizeof m / 8; n++) r |= u.words[n]; return r != 0;",
}
_INTEGER = {
    "add(a, b)": "return ($V)(($U)a + ($U)b);",
    "multiply(a, b)": "return ($V)(($U)a * ($U)b);",
    "negative(a)": "return ($V)-($U)a;",
    "invert(a)": "return ~a;",
    "square(a)": "return ($V)(($U)a * ($U)a);",
    "absolute(a)": "$U m = ($U)(a < 0); return ($V)((($U)a ^ m) - m);",
    "sign(a)": "return ($V)((a < 0) - (a > 0));",
    "left_shift(a, b)": "return ($V)(($U)a << (($U)b & ($bits - 1))) & ($V)(($U)b < $bits);",
    "right_shift(a, b)": "return $where(($U)b < $bits, a >> (b & ($bits - 1)), ($V)(a < 0));",
}
_FLOAT = {
    "absolute(a)": "return ($V)(($U)a & ~$sign_bit);",
    "copysign(a, b)": "return ($V)((($U)a & ~$sign_bit) | (($U)b & $sign_bit));",
    "sign(a)": "return $where(a == a, ($V)((a != 0) & ($M)$copysign($splat(1), a)), a);",
    "$M isnan(a)": "return a != a;",
    "$M isinf(a)": "return $absolute(a) == $inf;",
    "$M isfinite(a)": "return $absolute(a) < $inf;",
    "$M signbit(a)": "return ($M)a < 0;",
    "round_to_odd(a)": f"$U u = ($U)a; return ($V)({ROUND_BITS_TO_ODD.format('u')});",
    "sqrt(a)": "return $libm_sqrt(a);",
    "rint(a)": "$V x = $absolute(a); "
    "return $where(x < $integral_limit, $copysign((x + $integral_limit) - $integral_limit, a), a);",
    "floor(a)": "$V r = $rint(a); return $where(r > a, r - 1, r);",
    "ceil(a)": "return -$floor(-a);",
    "trunc(a)": "return $copysign($floor($absolute(a)), a);",
    # 2^n for integral n and a result that is a normal number.
    "exp2_integer(n)": "return ($V)(($U)(n + ($shifter + $bias)) << $fraction_bits);",
    # a 2^n for integral n. Two factors reach the subnormal numbers and infinity.
    "scale(a, n)": "$U biased_sum = ($U)(n + ($shifter + 2 * $bias)), half = biased_sum >> 1; "
    "return a * ($V)(half << $fraction_bits) * ($V)((biased_sum - half) << $fraction_bits);",
    # Returns m from 0.75 to 1.5, where a = m 2^e. A non-finite logarithm is stored in e.
    "decompose(a, $V *e)": "$V adjustment = {0}; "
    "if ($any_unlikely(~((a >= $min_normal) & (a < $inf)))) { "
    "adjustment = $where(a < $min_normal, $splat(-$fraction_bits), "
    "$where(a < $inf, adjustment, a)); "
    "adjustment = $where(a == 0, $splat(-$inf), $where(a < 0, $splat($nan), adjustment)); "
    "a = $where(a < $min_normal, a * $integral_limit, a); } "
    "$U min_bits = ($U)$splat(0.75), u = ($U)a + (($U)$splat(1) - min_bits); "
    "*e = ($V)(u >> $fraction_bits | ($U)$splat($integral_limit)) - ($integral_limit + $bias) + "
    "adjustment; "
    "return ($V)((u & ((1L << $fraction_bits) - 1)) + min_bits);",
}
_ROUNDING_MODES = {
    Operation.RINT: (8, "n"),
    Operation.FLOOR: (9, "m"),
    Operation.CEIL: (10, "p"),
    Operation.TRUNC: (11, "z"),
}
HORIZONTAL_REDUCTIONS = (Operation.ADD, Operation.MULTIPLY, Operation.MAXIMUM, Operation.MINIMUM)
_MIN_MAX_FUNCTIONS = {"max": Operation.PYTHON_MAX, "min": Operation.PYTHON_MIN}


def get_formulas(architecture: Architecture, dtype: str, width: int) -> dict[str, str]:
    """Return the primitives' formula bodies for `width` lanes of `dtype`, keyed by signature."""
    if dtype not in FLOATS:
        return _GENERIC | _get_reduction_formulas(width) | _INTEGER
    instructions = _get_target_formulas(architecture, ITEM_SIZES[dtype], width)
    return (
        _GENERIC
        | _get_reduction_formulas(width)
        | _FLOAT
        | _get_complex_formulas(dtype, width)
        | instructions
    )


def _get_reduction_formulas(width: int) -> dict[str, str]:
    """Return formulas that reduce all lanes pairwise to a scalar."""
    half = width // 2
    low, high = (", ".join(f"a[{start + n}]" for n in range(half)) for start in (0, half))
    return {
        f"$T reduce_{name}(a)": f"return $halved_reduce_{name}"
        f"($halved_{name}(($halved_V){{{low}}}, ($halved_V){{{high}}}));"
        if half > 1
        else f"return ${name}(a, ($V){{a[1], a[0]}})[0];"
        for name in HORIZONTAL_REDUCTIONS
    }


def _get_complex_formulas(dtype: str, width: int) -> dict[str, str]:
    """Return formulas on interleaved real and imaginary parts, unfused like the scalar ones."""

    def format_pairs(pattern: str) -> str:
        return f"($V){{{', '.join(pattern.format(n, n + 1) for n in range(0, width, 2))}}}"

    real, imaginary, swapped = map(
        format_pairs, ("a[{0}], a[{0}]", "a[{1}], a[{1}]", "b[{1}], b[{0}]")
    )
    return {
        "complex_multiply(a, b)": f"$T z = ${{tw_zero}}{get_float_suffix(dtype)}; "
        f"return ({real} * b + z) + ({imaginary} * {swapped} + z) * {format_pairs('-1, 1')};",
        "complex_square(a)": "return $complex_multiply(a, a);",
        "complex_conjugate(a)": f"return ($V)(($U)a ^ ($U){format_pairs('0.0, -0.0')});",
    }


def _get_target_formulas(architecture: Architecture, item_size: int, width: int) -> dict[str, str]:
    type_suffix = "ps" if item_size == 4 else "pd"
    if "avx512f" in architecture.features:
        return _get_avx_formulas(type_suffix, "v", "vrndscale") | _get_avx512_formulas(
            type_suffix, item_size * width
        )
    if "avx2" in architecture.features:
        return _get_x86_formulas(type_suffix, item_size * width) | _get_avx_formulas(
            type_suffix, "x", "vround"
        )
    if architecture.name == "sse2":
        return _get_x86_formulas(type_suffix, 16) | {
            "sqrt(a)": _format_inline_assembly(f"sqrt{type_suffix} %1, %0", "x", "a")
        }
    if architecture.name == "neon":
        return _get_neon_formulas("4s" if item_size == 4 else "2d")
    return {}


def _format_inline_assembly(instruction: str, constraint: str, *operands: str) -> str:
    inputs = ", ".join(f'"{constraint}"({operand})' for operand in operands)
    return f'$V r; __asm__("{instruction}" : "={constraint}"(r) : {inputs}); return r;'


def _get_x86_formulas(type_suffix: str, vector_bytes: int) -> dict[str, str]:
    """Return SSE and AVX formulas. `max` and `min` return their second operand if either is NaN."""
    suffix = f"{type_suffix}{'256' if vector_bytes == 32 else ''}"
    bodies = {
        "int any($M m)": f"return __builtin_ia32_movmsk{suffix}(($V)m) != 0;",
    }
    for name, python_function in _MIN_MAX_FUNCTIONS.items():
        bodies[f"{python_function}(a, b)"] = f"return __builtin_ia32_{name}{suffix}(b, a);"
        bodies[f"{name}imum(a, b)"] = f"return ($V)(($M)${python_function}(b, a) | (a != a));"
    return bodies


def _get_avx_formulas(type_suffix: str, constraint: str, round_instruction: str) -> dict[str, str]:
    return {"sqrt(a)": _format_inline_assembly(f"vsqrt{type_suffix} %1, %0", constraint, "a")} | {
        f"{name}(a)": _format_inline_assembly(
            f"{round_instruction}{type_suffix} $${mode}, %1, %0", constraint, "a"
        )
        for name, (mode, _) in _ROUNDING_MODES.items()
    }


def _get_avx512_formulas(type_suffix: str, vector_bytes: int) -> dict[str, str]:
    size_suffix, element_type = ("d", "int") if type_suffix == "ps" else ("q", "long long")
    to_bits = (
        f"__builtin_ia32_cvt{size_suffix}2mask{8 * vector_bytes}"
        f"(({element_type} __attribute__((vector_size({vector_bytes}))))m)"
    )
    bodies = {
        "int any($M m)": f"return {to_bits} != 0;",
        "scale(a, n)": _format_inline_assembly(f"vscalef{type_suffix} %2, %1, %0", "v", "a", "n"),
        "exp2_integer(n)": "return $scale($splat(1), n);",
        "exponent(a)": _format_inline_assembly(f"vgetexp{type_suffix} %1, %0", "v", "a"),
        # From 0.75 to 1.5, or NaN for a negative number.
        "mantissa(a)": _format_inline_assembly(f"vgetmant{type_suffix} $$15, %1, %0", "v", "a"),
        "decompose(a, $V *e)": "$V m = $mantissa(a); *e = $exponent(a) - $exponent(m); return m;",
    }
    for name, python_function in _MIN_MAX_FUNCTIONS.items():
        bodies[f"{python_function}(a, b)"] = _format_inline_assembly(
            f"v{name}{type_suffix} %2, %1, %0", "v", "b", "a"
        )
        bodies[f"{name}imum(a, b)"] = (
            f'unsigned short k; __asm__("vcmpord{type_suffix} %1, %1, %0" : "=Yk"(k) : "v"(a)); '
            f'__asm__("v{name}{type_suffix} %1, %0, '
            f'%0%{{%2%}}" : "+v"(a) : "v"(b), "Yk"(k)); return a;'
        )
    return bodies


def _get_neon_formulas(arrangement: str) -> dict[str, str]:
    unary_operands = f"%0.{arrangement}, %1.{arrangement}"
    binary_operands = f"%0.{arrangement}, %1.{arrangement}, %2.{arrangement}"
    return {
        "sqrt(a)": _format_inline_assembly(f"fsqrt {unary_operands}", "w", "a"),
        **{
            f"{name}(a)": _format_inline_assembly(f"frint{mode} {unary_operands}", "w", "a")
            for name, (_, mode) in _ROUNDING_MODES.items()
        },
        **{
            f"{name}imum(a, b)": _format_inline_assembly(
                f"f{name} {binary_operands}", "w", "a", "b"
            )
            for name in _MIN_MAX_FUNCTIONS
        },
    }
