// A libcuda.so.1 for the CPU. An image is its length and then a library built with cuda_on_cpu.h.
//
// Two blocks run at a time with nothing to order them, so ThreadSanitizer sees races between
// blocks as well as within one. Each of the two has its own copy of the library's shared memory.
#include <dlfcn.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <cstdlib>
#include <cstring>
#include <deque>
#include <functional>
#include <string>
#include <vector>

#include "fibers.h"

namespace {
constexpr int MULTIPROCESSORS = 2, WARP = 32, MAX_THREADS = 1024, INVALID_VALUE = 1;
struct Index2D { unsigned x, y; };
constexpr int MAX_DYNAMIC_SHARED_SIZE_BYTES = 8, SM_80_SHARED_BYTES = 163 << 10;
struct Handles { void *per_sm[MULTIPROCESSORS]; unsigned dynamic_shared_limit = 0; };

// All-gathers alternate between two barriers. With one, the sanitizer would order a slow thread's
// departure after a fast one's next arrival, and miss their races.
struct Group {
  int size;
  Barrier barriers[2];
  std::vector<int> words[2];
  explicit Group(int size) : size(size), words{std::vector<int>(size), std::vector<int>(size)} {}
};
struct Member {
  Group *group;
  int rank, phase;
  const int *all_gather(int word) {
    phase ^= 1;
    group->words[phase][rank] = word;
    group->barriers[phase].wait(group->size);
    return group->words[phase].data();
  }
};
struct AsyncCopy { void *to; const void *from; int bytes; };
struct Thread {
  Index2D thread, block;
  Member in_block, in_warp;
  char *dynamic_shared;
  std::vector<AsyncCopy> copies;
};
UNINSTRUMENTED Thread *get_current_thread() { return (Thread *)current_fiber->user_data; }

double get_milliseconds() {
  using namespace std::chrono;
  return duration<double, std::milli>(steady_clock::now().time_since_epoch()).count();
}
}

extern "C" {
Index2D emulated_thread() { return get_current_thread()->thread; }
Index2D emulated_block() { return get_current_thread()->block; }
char *emulated_dynamic_shared() { return get_current_thread()->dynamic_shared; }
const int *emulated_all_gather(bool is_warp, int word, int *count) {
  Thread *thread = get_current_thread();
  Member &member = is_warp ? thread->in_warp : thread->in_block;
  if (count) *count = member.group->size;
  return member.all_gather(word);
}
// The destination is poisoned at once and written as late as is allowed, to expose early reads.
void emulated_copy(void *to, const void *from, int bytes) {
  if (((size_t)to | (size_t)from) % bytes) abort();
  memset(to, 0xFF, bytes);
  get_current_thread()->copies.push_back({to, from, bytes});
}
void emulated_await_copies() {
  for (AsyncCopy copy : get_current_thread()->copies) memcpy(copy.to, copy.from, copy.bytes);
  get_current_thread()->copies.clear();
}

int cuLibraryLoadData(Handles **library, const char *image, void *, void *, unsigned, void *,
                      void *, unsigned) {
  *library = new Handles;
  for (void *&handle : (*library)->per_sm) {
    int file = memfd_create("kernels", 0);
    if (write(file, image + 8, *(const long *)image) < 0) return INVALID_VALUE;
    handle = dlopen(("/proc/self/fd/" + std::to_string(file)).c_str(), RTLD_NOW);
    if (!handle) return fputs(dlerror(), stderr), INVALID_VALUE;
  }
  return 0;
}

int cuLibraryGetKernel(Handles **kernel, Handles *library, const char *name) {
  *kernel = new Handles;
  for (int n = 0; n < MULTIPROCESSORS; n++)
    (*kernel)->per_sm[n] = dlsym(library->per_sm[n], ("call_" + std::string(name)).c_str());
  return (*kernel)->per_sm[0] ? 0 : INVALID_VALUE;
}

int cuKernelSetAttribute(int attribute, int value, Handles *kernel, int) {
  if (attribute != MAX_DYNAMIC_SHARED_SIZE_BYTES || value > SM_80_SHARED_BYTES)
    return INVALID_VALUE;
  return kernel->dynamic_shared_limit = value, 0;
}

int cuLaunchKernel(Handles *kernel, unsigned blocks, unsigned, unsigned, unsigned width,
                   unsigned height, unsigned, unsigned shared_bytes, void *, void **arguments,
                   void **) {
  int size = width * height;
  if (!blocks || !size || size > MAX_THREADS) return INVALID_VALUE;
  if (shared_bytes > kernel->dynamic_shared_limit) return INVALID_VALUE;
  std::deque<std::vector<char>> shared_memories;
  std::deque<Group> groups;
  std::vector<std::function<void()>> threads;
  for (unsigned sm = 0; sm < std::min<unsigned>(blocks, MULTIPROCESSORS); sm++) {
    Group *block = &groups.emplace_back(size), *boundary = &groups.emplace_back(size), *warp;
    char *dynamic_shared = shared_memories.emplace_back(shared_bytes, -1).data();
    for (int n = 0; n < size; n++) {
      if (n % WARP == 0) warp = &groups.emplace_back(std::min(WARP, size - n));
      threads.emplace_back([=] {
        Thread state{{n % width, n / width}, {}, {block, n}, {warp, n % WARP}, dynamic_shared};
        Member block_boundary{boundary, n};
        current_fiber->user_data = &state;
        for (state.block.x = sm; state.block.x < blocks; state.block.x += MULTIPROCESSORS) {
          if (state.block.x > sm) block_boundary.all_gather(0);
          ((void (*)(void **))kernel->per_sm[sm])(arguments);
          if (!state.copies.empty()) abort();
        }
      });
    }
  }
  run_concurrently(threads);
  return 0;
}

int cuMemAlloc_v2(void **memory, size_t bytes) {
  if (posix_memalign(memory, 256, bytes)) return INVALID_VALUE;
  return memset(*memory, 0xFF, bytes), 0;
}
int cuMemFree_v2(void *memory) { return free(memory), 0; }
int cuMemcpyHtoD_v2(void *to, const void *from, size_t bytes) { return memcpy(to, from, bytes), 0; }
int cuMemcpyDtoHAsync_v2(void *to, const void *from, size_t bytes, void *) {
  return memcpy(to, from, bytes), 0;
}
int cuMemsetD32Async(int *words, unsigned word, size_t count, void *) {
  return std::fill_n(words, count, word), 0;
}
int cuEventRecord(double *event, void *) { return *event = get_milliseconds(), 0; }
int cuStreamSynchronize(void *) { return 0; }
int cuInit(unsigned) { return 0; }

static thread_local void *context;
int cuCtxGetCurrent(void **current) { return *current = context, 0; }
int cuCtxSetCurrent(void *current) { return context = current, 0; }
int cuCtxGetDevice(int *device) { return *device = 0, 0; }
int cuDeviceGet(int *device, int index) { return *device = index, 0; }
int cuDevicePrimaryCtxRetain(void **primary, int) { return *primary = &context, 0; }
}
