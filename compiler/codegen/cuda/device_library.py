"""The device functions that generated kernels call. Each is included only if it is referenced."""

from compiler.target import WARP_SIZE

_ALL_LANES = "0xffffffffu"

_BASIC_DEFINITIONS = {
    "tw_min": """\
template <class A, class B> __device__ inline auto tw_min(A a, B b) { return a < b ? a : b; }""",
    "tw_max": """\
template <class A, class B> __device__ inline auto tw_max(A a, B b) { return a > b ? a : b; }""",
    "tw_floordiv": """\
template <class A, class B> __device__ inline auto tw_floordiv(A a, B b) {
  return (a < 0 ? a - b + 1 : a) / b;
}""",
    "tw_zero": """\
/* Adding this to a product rounds it. Were it `const`, the compiler would drop the sum. */
__constant__ double tw_zero = -0.0;
__constant__ float tw_zerof = -0.0f;""",
    "tw_vector": """\
template <class T, int N> struct alignas(sizeof(T) * N) tw_vector { T elements[N]; };""",
    "tw_interleaved": """\
/* A thread's array in global memory. Adjacent threads have adjacent elements, so loads coalesce. */
template <class T, long THREADS> struct tw_interleaved {
  T *base;
  __device__ T &operator[](long index) const { return base[index * THREADS]; }
};""",
    "tw_runtime_interleaved": """\
/* As `tw_interleaved`, for a number of threads that depends on run-time sizes. */
template <class T> struct tw_runtime_interleaved {
  T *base;
  long threads;
  __device__ T &operator[](long index) const { return base[index * threads]; }
};""",
    "tw_dynamic_shared": """\
#ifndef tw_dynamic_shared
extern __shared__ __align__(16) char tw_dynamic_shared[];
#endif""",
    "tw_warp_reduce": f"""\
/* Reduces `value` over the warp with `combine`. Every lane gets the same bits. */
template <class T, class F> __device__ inline T tw_warp_reduce(T value, F combine) {{
  int words[(sizeof(T) + 3) / 4] = {{}};
#pragma unroll
  for (int step = {WARP_SIZE // 2}; step; step /= 2) {{
    T other;
    memcpy(words, &value, sizeof(T));
    for (int &word : words) word = __shfl_down_sync({_ALL_LANES}, word, step);
    memcpy(&other, words, sizeof(T));
    value = combine(value, other);
  }}
  memcpy(words, &value, sizeof(T));
  for (int &word : words) word = __shfl_sync({_ALL_LANES}, word, 0);
  memcpy(&value, words, sizeof(T));
  return value;
}}""",
    "tw_atomic_add": """\
template <class T> __device__ inline void tw_atomic_add(T *destination, T value) {
  if constexpr (sizeof(T) == 8 && T(0.5) == 0) atomicAdd((unsigned long long *)destination, value);
  else atomicAdd(destination, value);
}""",
    "tw_copy_async": """\
#ifndef TW_OVERRIDES_ASYNC_COPY
/* Copies from global to shared memory. The copy is complete after `tw_await_copies`. */
template <int BYTES> __device__ inline void tw_copy_async(void *target, const void *source) {
#if __CUDA_ARCH__ >= 800
  asm volatile("cp.async.ca.shared.global [%0], [%1], %2;" ::"r"(
      (unsigned)__cvta_generic_to_shared(target)), "l"(__cvta_generic_to_global(source)), "n"(BYTES)
      : "memory");
#else
  memcpy(__builtin_assume_aligned(target, BYTES), __builtin_assume_aligned(source, BYTES), BYTES);
#endif
}
__device__ inline void tw_await_copies() {
#if __CUDA_ARCH__ >= 800
  asm volatile("cp.async.wait_all;" ::: "memory");
#endif
}
#endif""",
}

# A thread cannot return while others wait for it at a barrier. So a failed check sets `status` and
# returns a value that is safe to use until the end of the statement.
_CHECKS = """\
struct tw_check {
  int &status, code;
  __device__ bool fail_if(bool condition) {
    if (condition && !status) status = code;
    return condition;
  }
  template <class R> __device__ R saturate(bool is_negative) {
    R lower_bound = R(-1) < 0 ? R(1UL << (8 * sizeof(R) - 1)) : 0;
    return is_negative ? lower_bound : R(~lower_bound);
  }
  template <class R, class A> __device__ R cast(A a) {
    R r = (R)a;
    return fail_if((A)r != a || (r < 0) != (a < 0)) ? saturate<R>(a < 0) : r;
  }
  template <class R> __device__ R add(long a, long b) {
    long r = (unsigned long)a + b;
    return fail_if(((a ^ r) & (b ^ r)) < 0) ? saturate<R>(a < 0) : cast<R>(r);
  }
  template <class R> __device__ R subtract(long a, long b) {
    long r = (unsigned long)a - b;
    return fail_if(((a ^ b) & (a ^ r)) < 0) ? saturate<R>(a < 0) : cast<R>(r);
  }
  template <class R> __device__ R multiply(long a, long b) {
    long r = (unsigned long)a * b;
    return fail_if(__mul64hi(a, b) != r >> 63) ? saturate<R>((a < 0) != (b < 0)) : cast<R>(r);
  }
  template <class R> __device__ R power(long a, long n) {
    long r = 1;
    for (; n > 0; n >>= 1) {
      if (n & 1) r = multiply<long>(r, a);
      if (n > 1) a = multiply<long>(a, a);
    }
    return r;
  }
  template <class R> __device__ R require(bool a) { return !fail_if(!a); }
  template <class R> __device__ R nonzero(R a) { return fail_if(a == R(0)) ? R(1) : a; }
  template <class R, class A, class B> __device__ R within(R a, A lower_bound, B upper_bound) {
    return fail_if(!(a >= lower_bound && a <= upper_bound)) ? R(lower_bound) : a;
  }
  template <class R> __device__ R index(long a, long size) {
    return fail_if(a < -size || a >= size) ? 0 : a < 0 ? a + size : a;
  }
};"""

_COMPLEX = """\
template <class T> struct alignas(2 * sizeof(T)) tw_complex {
  T re, im;
  tw_complex() = default;
  __device__ tw_complex(T re, T im = 0) : re(re), im(im) {}
  template <class S> __device__ explicit tw_complex(tw_complex<S> z) : re(z.re), im(z.im) {}
  __device__ explicit operator bool() const { return re != 0 || im != 0; }
  __device__ tw_complex operator-() const { return {-re, -im}; }
  __device__ tw_complex operator~() const { return {re, -im}; }
  __device__ tw_complex operator+(tw_complex z) const { return {re + z.re, im + z.im}; }
  __device__ tw_complex operator-(tw_complex z) const { return {re - z.re, im - z.im}; }
  __device__ bool operator==(tw_complex z) const { return re == z.re && im == z.im; }
  __device__ bool operator!=(tw_complex z) const { return !(*this == z); }
};
template <class T> __device__ inline tw_complex<T> tw_make_complex(T re, T im) {
  return {re, im};
}"""

_ROTATED_TEMPLATE = "auto w = tw_c{}(tw_make_complex(-y, x)); return tw_make_complex(w.im, -w.re);"
_SQUARE_ROOTS_TEMPLATE = (
    "auto p = tw_csqrt(tw_make_complex({}, {}y)), q = tw_csqrt(tw_make_complex(1 + x, y)); "
)
# Bodies in the double-precision parts `x` and `y`. The inverse functions preserve the sign of a
# zero on their branch cuts.
_ELEMENTARY = {
    "sqrt": "if (isinf(y)) return tw_make_complex(fabs(y), y); "
    "if (!x && !y) return tw_make_complex(0.0, y); "
    "double t = sqrt(fabs(x) / 2 + hypot(x / 2, y / 2)); "
    "return x >= 0 ? tw_make_complex(t, y / (2 * t)) : "
    "tw_make_complex(fabs(y) / (2 * t), copysign(t, y));",
    "exp": "double e = exp(x); return tw_make_complex(e * cos(y), y ? e * sin(y) : y);",
    "log": "double h = hypot(x, y), m = fmax(fabs(x), fabs(y)), n = fmin(fabs(x), fabs(y)); "
    "return tw_make_complex(h > 0.7 && h < 1.4 ? log1p((m - 1) * (m + 1) + n * n) / 2 : log(h), "
    "atan2(y, x));",
    "sinh": "return tw_make_complex(sinh(x) * cos(y), y ? cosh(x) * sin(y) : y);",
    "cosh": "return tw_make_complex(cosh(x) * cos(y), y ? sinh(x) * sin(y) : "
    "copysign(1.0, x) * y);",
    "tanh": "if (fabs(x) > 22) "
    "return tw_make_complex(copysign(1.0, x), 4 * sin(y) * cos(y) * exp(-2 * fabs(x))); "
    "double t = tan(y), b = 1 + t * t, s = sinh(x), d = 1 + b * s * s; "
    "return tw_make_complex(b * sqrt(1 + s * s) * s / d, t / d);",
    "sin": _ROTATED_TEMPLATE.format("sinh"),
    "cos": "return tw_ccosh(tw_make_complex(-y, x));",
    "tan": _ROTATED_TEMPLATE.format("tanh"),
    "asin": _SQUARE_ROOTS_TEMPLATE.format("1 - x", "-")
    + "return tw_make_complex(atan2(x, p.re * q.re - p.im * q.im), "
    "asinh(p.re * q.im - p.im * q.re));",
    "acos": _SQUARE_ROOTS_TEMPLATE.format("1 - x", "-")
    + "return tw_make_complex(2 * atan2(p.re, q.re), asinh(q.re * p.im - q.im * p.re));",
    "acosh": _SQUARE_ROOTS_TEMPLATE.format("x - 1", "")
    + "return tw_make_complex(asinh(p.re * q.re + p.im * q.im), 2 * atan2(p.im, q.re));",
    "asinh": _ROTATED_TEMPLATE.format("asin"),
    "atanh": "double a = fabs(x); "
    "return tw_make_complex(copysign(log1p(4 * a / ((1 - a) * (1 - a) + y * y)) / 4, x), "
    "atan2(2 * y, (1 - a) * (1 + a) - y * y) / 2);",
    "atan": _ROTATED_TEMPLATE.format("atanh"),
}
COMPLEX_FUNCTIONS = {
    **{
        f"tw_c{name}": "template <class T> "
        f"__device__ tw_complex<T> tw_c{name}(tw_complex<T> z) {{\n"
        f"  return tw_complex<T>([](double x, double y) {{ {body} }}(z.re, z.im));\n}}"
        for name, body in _ELEMENTARY.items()
    },
    "tw_cabs": "template <class T> __device__ T tw_cabs(tw_complex<T> z) "
    "{ return hypot(z.re, z.im); }",
    "tw_cpow": """\
template <class T> __device__ tw_complex<T> tw_cpow(tw_complex<T> a, tw_complex<T> b) {
  auto l = tw_clog(tw_complex<double>(a));
  return tw_complex<T>(tw_cexp(
      tw_make_complex(l.re * b.re - l.im * b.im, l.re * b.im + l.im * b.re)));
}""",
}
_COMPLEX_CALLEES = {
    "tw_csin": ["tw_csinh"],
    "tw_ccos": ["tw_ccosh"],
    "tw_ctan": ["tw_ctanh"],
    "tw_casin": ["tw_csqrt"],
    "tw_cacos": ["tw_csqrt"],
    "tw_cacosh": ["tw_csqrt"],
    "tw_casinh": ["tw_casin"],
    "tw_catan": ["tw_catanh"],
    "tw_cpow": ["tw_clog", "tw_cexp"],
}

# Keyed by symbol. Each definition follows its dependencies.
DEFINITIONS = {
    **_BASIC_DEFINITIONS,
    "tw_check": _CHECKS,
    "tw_complex": _COMPLEX,
    **COMPLEX_FUNCTIONS,
}
DEPENDENCIES = {
    symbol: ["tw_complex", *_COMPLEX_CALLEES.get(symbol, ())] for symbol in COMPLEX_FUNCTIONS
}
