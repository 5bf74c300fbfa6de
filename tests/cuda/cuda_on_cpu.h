// Lets a C++ compiler build generated kernels for driver.cpp, which runs them in fibers.
#include <math.h>
#include <string.h>

#include <utility>

struct Index2D { unsigned x, y; };
extern "C" {
Index2D emulated_thread(), emulated_block();
// A barrier at which each thread of the warp, or else the block, adds a word and receives all.
const int *emulated_all_gather(bool is_warp, int word, int *count);
char *emulated_dynamic_shared();
void emulated_copy(void *target, const void *source, int bytes), emulated_await_copies();
}

#define __CUDACC__ 1
#define __global__
#define __device__
#define __constant__ static
#define __shared__ static
#define __launch_bounds__(threads)
#define __align__(bytes) __attribute__((aligned(bytes)))
#define tw_dynamic_shared emulated_dynamic_shared()
#define threadIdx emulated_thread()
#define blockIdx emulated_block()

static int reduce_any(bool is_warp, int word) {
  int count, result = 0;
  const int *words = emulated_all_gather(is_warp, word, &count);
  while (count--) result |= words[count] != 0;
  return result;
}
static void __syncthreads() { emulated_all_gather(false, 0, nullptr); }
static void __syncwarp() { emulated_all_gather(true, 0, nullptr); }
static int __syncthreads_or(int word) { return reduce_any(false, word); }
static int __any_sync(unsigned, int word) { return reduce_any(true, word); }
static int __shfl_sync(unsigned, int word, int lane) {
  return emulated_all_gather(true, word, nullptr)[lane];
}
static int __shfl_down_sync(unsigned, int word, int step) {
  int lane = threadIdx.x % 32;
  return __shfl_sync(-1, word, lane + step < 32 ? lane + step : lane);
}

static int __ldcg(const int *address) { return __atomic_load_n(address, __ATOMIC_RELAXED); }
static void atomicCAS(int *address, int old, int value) {
  __atomic_compare_exchange_n(address, &old, value, false, __ATOMIC_RELAXED, __ATOMIC_RELAXED);
}
template <class T, class V> static void atomicAdd(T *address, V value) {
  T old, sum;
  __atomic_load(address, &old, __ATOMIC_RELAXED);
  do sum = old + (T)value;
  while (!__atomic_compare_exchange(address, &old, &sum, false, __ATOMIC_RELAXED,
                                    __ATOMIC_RELAXED));
}
static long __mul64hi(long a, long b) { return (__int128)a * b >> 64; }
static float __int_as_float(int bits) { return __builtin_bit_cast(float, bits); }

#define TW_OVERRIDES_ASYNC_COPY
template <int BYTES> static void tw_copy_async(void *target, const void *source) {
  emulated_copy(target, source, BYTES);
}
static void tw_await_copies() { emulated_await_copies(); }

template <class T> static T load_argument(const void *address) {
  T value;
  memcpy(&value, address, sizeof value);
  return value;
}
template <class... T> static void call_kernel(void (*kernel)(T...), void **arguments) {
  [&]<size_t... N>(std::index_sequence<N...>) {
    kernel(load_argument<T>(arguments[N])...);
  }(std::index_sequence_for<T...>());
}
