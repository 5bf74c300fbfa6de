"""The fixed C definitions that generated code may reference."""

from compiler.codegen.c import heap_arrays, noise_functions
from compiler.codegen.context import CodegenContext, SupportCode
from compiler.codegen.dialect import C_DIALECT
from compiler.codegen.half_conversions import get_conversion_definitions

_DEFINITIONS = {
    "tw_min": "static inline long tw_min(long a, long b) { return a < b ? a : b; }",
    "tw_max": "static inline long tw_max(long a, long b) { return a > b ? a : b; }",
    "tw_low_bits_mask": "static inline unsigned long tw_low_bits_mask(long n) "
    "{ return n >= 64 ? -1 : (1UL << (n > 0 ? n : 0)) - 1; }",
    # `b` is a positive constant. Without the shift, GCC can take a minute on the many branches.
    "tw_floordiv": "static inline long tw_floordiv(long a, long b) "
    "{ return b & (b - 1) ? (a < 0 ? a - b + 1 : a) / b : a >> __builtin_ctzl(b); }",
    "tw_pow_overflow": "static inline int tw_pow_overflow(long a, long n, long *r) { "
    "for (*r = 1; n; n >>= 1) if ((n & 1 && __builtin_mul_overflow(*r, a, r)) "
    "|| (n > 1 && __builtin_mul_overflow(a, a, &a))) return 1; return 0; }",
    # Adding this to a product rounds it. Were it constant, compilers would drop the sum.
    "tw_zero": "__attribute__((weak)) double tw_zero = -0.0; "
    "__attribute__((weak)) float tw_zerof = -0.0f;",
    **get_conversion_definitions(C_DIALECT.inline_specifiers),
    heap_arrays.DESCRIPTOR_TYPE: heap_arrays.DEFINITIONS,
    "tw_draw_noise": noise_functions.GENERATOR,
    # The message of a RuntimeWarning. The caller reads and clears it.
    "tw_warning": "__attribute__((weak)) const char *tw_warning;",
    "omp_get_num_threads": "int omp_get_num_threads(void);",
    "omp_get_thread_num": "int omp_get_thread_num(void);",
}


def create_c_context() -> CodegenContext:
    """Return an empty context for code that a C compiler builds."""
    return CodegenContext(SupportCode(_DEFINITIONS))
