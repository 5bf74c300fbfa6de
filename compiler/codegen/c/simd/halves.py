"""Vector conversions between float32 and the bit patterns of 16-bit floats.

Formulas use the notation of `function_library`. For each 16-bit dtype, `widen` takes `$H` and
`narrow` returns it, and `round` is the one after the other. `encode` and `decode` keep each bit
pattern in the low bits of a 32-bit lane.
"""

from compiler.ir.dtypes import HALVES
from compiler.target import Architecture

_PORTABLE = {
    # Adding 0.5 rounds a number that becomes subnormal, and subtracting 2^-14 normalises one.
    "$U encode_float16(a)": "$V x = $absolute(a); $U u = ($U)x; "
    "$V normal = ($V)((u - 0x37fff001 + (u >> 13 & 1)) >> 13); "
    "$V finite = $where(x < 0x1p-14f, ($V)(($U)(x + 0.5f) - 0x3f000000), normal); "
    "$V special = ($V)((($U)(a != a) & 0x200) | 0x7c00); "
    "return ($U)$where(x < 65536.0f, finite, special) | (($U)a >> 16 & 0x8000);",
    "decode_float16($U h)": "$U u = ((h & 0x7fff) << 13) + 0x38000000; $V x = ($V)u; "
    "x = $where(x < 0x1p-14f, ($V)(u + 0x800000) - 0x1p-14f, x); "
    "return ($V)((($U)x + (($U)(x >= 65536.0f) & 0x38000000)) | (h & 0x8000) << 16);",
    "round_float16(a)": "return $decode_float16($encode_float16(a));",
    "round_bfloat16(a)": "$U u = ($U)a; "
    "$V rounded = $where(a != a, ($V)(u | 0x400000), ($V)(u + 0x7fff + (u >> 16 & 1))); "
    "return ($V)(($U)rounded & 0xffff0000);",
    "$U encode_bfloat16(a)": "return ($U)$round_bfloat16(a) >> 16;",
    "decode_bfloat16($U h)": "return ($V)(h << 16);",
}
for _dtype in HALVES:
    _PORTABLE[f"widen_{_dtype}($H h)"] = f"return $decode_{_dtype}($zero_extend(h));"
    _PORTABLE[f"$H narrow_{_dtype}(a)"] = (
        f"return __builtin_convertvector($encode_{_dtype}(a), $H);"
    )
_ZERO_EXTEND = "$U zero_extend($H h)"
_PORTABLE[_ZERO_EXTEND] = "return __builtin_convertvector(h, $U);"


def get_formulas(architecture: Architecture, width: int) -> dict[str, str]:
    """Return the formula bodies for `width` lanes of float32, keyed by signature."""
    # Clang passes no vector of 8 bytes in an SSE register.
    register_type = "double" if width == 4 else "$H"
    union = f"union {{ $H vector; {register_type} operand; }}"

    def format_widening(instruction: str, constraint: str, result_type: str) -> str:
        return (
            f"{union} x = {{h}}; {result_type} r; "
            f'__asm__("{instruction}" : "={constraint}"(r) : "{constraint}"(x.operand)); return r;'
        )

    if "avx2" in architecture.features:
        constraint = "v" if "avx512f" in architecture.features else "x"
        widen, narrow = "vcvtph2ps %1, %0", "vcvtps2ph $$0, %1, %0"
        # GCC extends each half of the vector separately.
        overrides = {_ZERO_EXTEND: format_widening("vpmovzxwd %1, %0", constraint, "$U")}
    elif architecture.name == "neon":
        widen, narrow, constraint, overrides = "fcvtl %0.4s, %1.4h", "fcvtn %0.4h, %1.4s", "w", {}
    else:
        return _PORTABLE
    narrowing = f'__asm__("{narrow}" : "={constraint}"(r.operand) : "{constraint}"(a));'
    return {
        **_PORTABLE,
        **overrides,
        "widen_float16($H h)": format_widening(widen, constraint, "$V"),
        "$H narrow_float16(a)": f"{union} r; {narrowing} return r.vector;",
        "round_float16(a)": "return $widen_float16($narrow_float16(a));",
    }
