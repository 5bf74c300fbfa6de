"""The C formulas of the operations that `compiler.analysis.rounding_noise` adds."""

from compiler.ir.operations import Operation

GENERATOR = """\
/* The seed. While it is 0, there is no noise. */
unsigned long tw_noise;
static unsigned long tw_noise_counter;
/* Returns up to `epsilon * magnitude` of either sign, or 0 for a number with so few significant
   bits that it is probably exact. Equal magnitudes with an equal `key` get equal noise. */
static double tw_draw_noise(double magnitude, double epsilon, unsigned long key) {
  double split = magnitude * (epsilon > 0x1p-52 ? 0x1p42 + 1 : 0x1p26 + 1);
  if (!tw_noise || !__builtin_isfinite(split) || split - (split - magnitude) == magnitude) return 0;
  union { double number; unsigned long bits; } hash = {__builtin_fabs(magnitude)};
  hash.bits ^= tw_noise + key;
  for (int n = 0; n < 3; n++) hash.bits = (hash.bits ^ hash.bits >> 31) * 0x9E3779B97F4A7C15;
  return (long)hash.bits * 0x1p-63 * epsilon * magnitude;
}"""

_EPSILON = "sizeof($P) == 4 ? 0x1p-23 : 0x1p-52"
FLOAT_FORMULAS = {
    Operation.DITHERED_ADD: "$T noise = "
    f"$tw_draw_noise(a + b, {_EPSILON}, ++tw_noise_counter << 24); "
    "return noise ? a + (b + noise) : a + b;",
    Operation.PERTURB: f"$T noise = b * $tw_draw_noise(a, {_EPSILON}, 0); "
    "return noise ? a + noise : a;",
}
COMPLEX_FORMULAS = {
    Operation.PERTURB: "$P magnitude = $builtin_cabs(a), ulps = $real_b; "
    f"$P real = $tw_draw_noise(magnitude, {_EPSILON}, 0); "
    f"$P imaginary = $tw_draw_noise(magnitude, {_EPSILON}, 1); "
    "return real ? a + ulps * $builtin_complex(real, imaginary) : a;"
}
