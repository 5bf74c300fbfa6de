"""The scalar conversions between float32 and the bit patterns of 16-bit floats, in C and CUDA.

`_Float16` is not used: older compilers lack it, and others call their run-time library for it.
Every CPU with AVX2 has F16C.
"""

from string import Template

from compiler.ir.dtypes import HALVES
from compiler.ir.nodes import Call
from compiler.ir.operations import Operation

_DEFINITIONS = {
    "tw_widen_float16": """\
$inline float tw_widen_float16(unsigned short h) {
  union { unsigned bits; float number; } r;
#if defined __CUDA_ARCH__
  asm("{ .reg .f16 t; mov.b16 t, %1; cvt.f32.f16 %0, t; }" : "=f"(r.number) : "h"(h));
#elif defined __AVX2__
  r.bits = h;
  __asm__("vcvtph2ps %0, %0" : "+x"(r.number));
#elif defined __aarch64__
  r.bits = h;
  __asm__("fcvt %s0, %h0" : "+w"(r.number));
#else
  unsigned magnitude = h & 0x7fff;
  if (magnitude < 0x400) r.number = (int)magnitude / 16777216.0f;
  else r.bits = (magnitude << 13) + (magnitude < 0x7c00 ? 0x38000000 : 0x70000000);
  r.bits |= (h & 0x8000u) << 16;
#endif
  return r.number;
}""",
    "tw_narrow_float16": """\
$inline unsigned short tw_narrow_float16(float a) {
#if defined __CUDA_ARCH__
  unsigned short h;
  asm("{ .reg .f16 t; cvt.rn.f16.f32 t, %1; mov.b16 %0, t; }" : "=h"(h) : "f"(a));
  return h;
#else
  union { float number; unsigned bits; } r = {a};
#if defined __AVX2__
  __asm__("vcvtps2ph $$0, %0, %0" : "+x"(r.number));
  return r.bits;
#elif defined __aarch64__
  __asm__("fcvt %h0, %s0" : "+w"(r.number));
  return r.bits;
#else
  unsigned sign = r.bits >> 16 & 0x8000, magnitude = r.bits &= 0x7fffffff;
  if (magnitude >= 0x47800000) return sign | (magnitude > 0x7f800000 ? 0x7e00 : 0x7c00);
  if (magnitude >= 0x38800000) return sign | (magnitude - 0x37fff001 + (magnitude >> 13 & 1)) >> 13;
  r.number += 0.5f;
  return sign | (r.bits - 0x3f000000);
#endif
#endif
}""",
    "tw_widen_bfloat16": """\
$inline float tw_widen_bfloat16(unsigned short h) {
  union { unsigned bits; float number; } r = {(unsigned)h << 16};
  return r.number;
}""",
    "tw_narrow_bfloat16": """\
$inline unsigned short tw_narrow_bfloat16(float a) {
  union { float number; unsigned bits; } r = {a};
  return (a != a ? r.bits | 0x400000 : r.bits + 0x7fff + (r.bits >> 16 & 1)) >> 16;
}""",
}


def get_conversion_definitions(inline_specifiers: str) -> dict[str, str]:
    """Return the definition of each conversion function, keyed by its symbol."""
    return {
        symbol: Template(text).substitute(inline=inline_specifiers)
        for symbol, text in _DEFINITIONS.items()
    }


def get_conversion_name(call: Call) -> str | None:
    """Return a name such as `widen_float16` if `call` converts a 16-bit float, and else None."""
    if call.function != Operation.CAST:
        return None
    if (source_dtype := call.operands[0].dtype) in HALVES:
        return f"widen_{source_dtype}"
    return f"narrow_{call.dtype}" if call.dtype in HALVES else None
