// Cooperative threads for driver.cpp. A barrier among host threads would cost each a system call.
//
// ThreadSanitizer treats each fiber as a thread. Only barriers and launches synchronise, not
// switches, so it also reports races that this interleaving does not trigger.
#include <sys/mman.h>
#include <ucontext.h>

#include <cstdio>
#include <cstdlib>
#include <functional>
#include <mutex>
#include <vector>

#ifdef __SANITIZE_THREAD__
#include <sanitizer/tsan_interface.h>
#define IF_THREAD_SANITIZER(call) call
#else
#define IF_THREAD_SANITIZER(call)
#endif
// All fibers access the scheduler's state without synchronisation.
#define UNINSTRUMENTED __attribute__((no_sanitize("thread", "address"), noinline))

namespace {
constexpr size_t STACK_BYTES = 8 << 20, GUARD_BYTES = 1 << 16;

struct Fiber {
  // For the builtins, since AddressSanitizer erases redzones in `swapcontext` and `longjmp`.
  void *jump_buffer[5] = {};
  ucontext_t initial_context;
  bool is_started = false;
  void *sanitizer_state = nullptr, *user_data = nullptr;
  const std::function<void()> *task = nullptr;
  Fiber *next = nullptr;
};

struct FiberQueue {
  Fiber *head = nullptr, *tail = nullptr;
  UNINSTRUMENTED void push(Fiber *fiber) {
    fiber->next = nullptr;
    (head ? tail->next : head) = fiber;
    tail = fiber;
  }
  UNINSTRUMENTED Fiber *pop() {
    Fiber *fiber = head;
    if (fiber) head = fiber->next;
    return fiber;
  }
};

Fiber host_fiber, *current_fiber;
FiberQueue ready_queue;
size_t unfinished_count;
char launch_start, launch_end;

UNINSTRUMENTED void resume_fiber(Fiber *fiber) {
  current_fiber = fiber;
  IF_THREAD_SANITIZER(
      __tsan_switch_to_fiber(fiber->sanitizer_state, __tsan_switch_to_fiber_no_sync));
  if (fiber->is_started) __builtin_longjmp(fiber->jump_buffer, 1);
  fiber->is_started = true;
  setcontext(&fiber->initial_context);
}

UNINSTRUMENTED void suspend_current_fiber() {
  Fiber *next = ready_queue.pop();
  if (!next) fputs("deadlock: some threads do not reach a barrier\n", stderr), abort();
  if (!__builtin_setjmp(current_fiber->jump_buffer)) resume_fiber(next);
}

struct Barrier {
  int arrival_count = 0;
  FiberQueue waiting_queue;
  UNINSTRUMENTED void wait(int fiber_count) {
    IF_THREAD_SANITIZER(__tsan_release(this));
    if (++arrival_count < fiber_count) {
      waiting_queue.push(current_fiber);
      suspend_current_fiber();
    } else {
      arrival_count = 0;
      while (Fiber *fiber = waiting_queue.pop()) ready_queue.push(fiber);
    }
    IF_THREAD_SANITIZER(__tsan_acquire(this));
  }
};

UNINSTRUMENTED void run_fiber_tasks() {
  for (;;) {
    IF_THREAD_SANITIZER(__tsan_acquire(&launch_start));
    (*current_fiber->task)();
    IF_THREAD_SANITIZER(__tsan_release(&launch_end));
    if (!--unfinished_count) ready_queue.push(&host_fiber);
    suspend_current_fiber();
  }
}

Fiber *create_fiber() {
  void *stack = mmap(nullptr, STACK_BYTES, PROT_READ | PROT_WRITE,
                     MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | MAP_STACK, -1, 0);
  if (stack == MAP_FAILED || mprotect(stack, GUARD_BYTES, PROT_NONE))
    perror("fiber stack"), abort();
  Fiber *fiber = new Fiber;
  getcontext(&fiber->initial_context);
  fiber->initial_context.uc_stack = {.ss_sp = stack, .ss_size = STACK_BYTES};
  makecontext(&fiber->initial_context, run_fiber_tasks, 0);
  IF_THREAD_SANITIZER(fiber->sanitizer_state = __tsan_create_fiber(0));
  return fiber;
}

// Fibers are slow to create under the sanitizers, so they are pooled.
std::vector<Fiber *> fiber_pool;
std::mutex launch_mutex;

void run_concurrently(const std::vector<std::function<void()>> &tasks) {
  std::lock_guard lock(launch_mutex);
  while (fiber_pool.size() < tasks.size()) fiber_pool.push_back(create_fiber());
  for (size_t n = 0; n < tasks.size(); n++) {
    fiber_pool[n]->task = &tasks[n];
    ready_queue.push(fiber_pool[n]);
  }
  unfinished_count = tasks.size(), current_fiber = &host_fiber, host_fiber.is_started = true;
  IF_THREAD_SANITIZER(host_fiber.sanitizer_state = __tsan_get_current_fiber());
  IF_THREAD_SANITIZER(__tsan_release(&launch_start));
  suspend_current_fiber();
  IF_THREAD_SANITIZER(__tsan_acquire(&launch_end));
}
}
