"""The run-time code that chooses the thread count of each parallel loop.

An OpenMP barrier waits for every thread, so one descheduled thread costs a scheduler time slice.
Each loop measures that stall. After one, loops run on half as many threads until they have run for
a multiple of the time lost. The multiple grows while stalls recur, which bounds their share of the
run time on a busy machine, and costs a quiet one no more than the stall itself.
"""

from compiler.codegen.lines import Line

_LINKAGE = '__attribute__((weak, visibility("hidden")))'

DECLARATIONS = f"""\
typedef struct {{
  long start, caller_ns, longest_other_ns, preempted_ns;
  int threads, max_threads;
}} tw_loop;
{_LINKAGE} int tw_begin_loop(tw_loop *, int);
{_LINKAGE} long tw_begin_share(void);
{_LINKAGE} void tw_end_share(tw_loop *, long), tw_end_loop(tw_loop *);"""

# `tw_thread_state` has the layout of `tilewright.machine.thread_state.ThreadState`.
DEFINITIONS = """\
/* Parallel loops use fewer threads while other processes stall their barriers. A host may point
   `tw_threads` at one state for all its kernels. Races on the state only delay a decision. */
typedef struct {
  long limit, openmp_default, cpu_count, cpu_count_time;
  long throttle, throttle_ns, backoff, unstalled_ns, pending_stall_ns, disturbed_ns, divisible_ns;
  int (*get_openmp_limit)(void);
} tw_thread_state;
static tw_thread_state tw_default_thread_state;
__attribute__((weak)) volatile tw_thread_state *tw_threads = &tw_default_thread_state;
enum { TW_SHORT_SHARE_NS = 50000, TW_STALL_NS = 1000000, TW_MAX_BACKOFF = 32 };
int clock_gettime(int, void *), getrusage(int, void *);
int omp_get_max_threads(void), omp_get_num_procs(void), omp_get_thread_num(void);

static long tw_read_clock(int clock) {
  long time[2];
  clock_gettime(clock, time);
  return time[0] * 1000000000 + time[1];
}

/* These take system calls, so a thread samples them at most once per TW_STALL_NS. */
static __thread struct { long time, cpu_ns, preemption_count; } tw_usage;
static void tw_sample_usage(long now) {
  long usage[18];
  getrusage(1 /* RUSAGE_THREAD */, usage);
  tw_usage.time = now;
  tw_usage.cpu_ns = tw_read_clock(3 /* CLOCK_THREAD_CPUTIME_ID */);
  tw_usage.preemption_count = usage[17 /* ru_nivcsw */];
}

/* Returns the thread count, which is at most `max_threads`. */
int tw_begin_loop(tw_loop *loop, int max_threads) {
  volatile tw_thread_state *state = tw_threads;
  long now = tw_read_clock(1 /* CLOCK_MONOTONIC */);
  long openmp_limit = state->get_openmp_limit ? state->get_openmp_limit() : omp_get_max_threads();
  if (now - state->cpu_count_time > TW_STALL_NS)
    state->cpu_count = omp_get_num_procs(), state->cpu_count_time = now;
  long limits[] = {state->limit, state->cpu_count, state->throttle,
                   openmp_limit == state->openmp_default ? 0 : openmp_limit};
  *loop = (tw_loop){now, 0, TW_SHORT_SHARE_NS, 0, max_threads, max_threads};
  for (int n = 0; n < 4; n++)
    if (limits[n] > 0 && limits[n] < loop->threads) loop->threads = limits[n];
  return loop->threads;
}

long tw_begin_share(void) {
  long now = tw_read_clock(1);
  if (now - tw_usage.time > TW_STALL_NS) tw_sample_usage(now);
  return now;
}

void tw_end_share(tw_loop *loop, long start) {
  long now = tw_read_clock(1), busy_ns = now - start, is_caller = !omp_get_thread_num();
  if (is_caller) loop->caller_ns = busy_ns;
  if (busy_ns < TW_SHORT_SHARE_NS) return;
  if (busy_ns > TW_STALL_NS) {
    long cpu_ns = tw_usage.cpu_ns, preemption_count = tw_usage.preemption_count;
    tw_sample_usage(now);
    cpu_ns = tw_usage.cpu_ns - cpu_ns;
    if (tw_usage.preemption_count != preemption_count && cpu_ns >= 0 && cpu_ns < busy_ns) {
      __atomic_store_n(&loop->preempted_ns, busy_ns - cpu_ns, __ATOMIC_RELAXED);
      busy_ns = cpu_ns;
    }
  }
  long longest_ns = __atomic_load_n(&loop->longest_other_ns, __ATOMIC_RELAXED);
  while (!is_caller && longest_ns < busy_ns && !__atomic_compare_exchange_n(
      &loop->longest_other_ns, &longest_ns, busy_ns, 1, __ATOMIC_RELAXED, __ATOMIC_RELAXED)) {}
}

/* A stall is the part of the caller's wait that another thread's work does not explain. Short
   stalls add up while they take over a quarter of the time. */
void tw_end_loop(tw_loop *loop) {
  volatile tw_thread_state *state = tw_threads;
  long elapsed_ns = tw_read_clock(1) - loop->start, throttle = state->throttle;
  long stall_ns = loop->threads > 1 ? elapsed_ns - loop->caller_ns - loop->longest_other_ns : 0;
  state->divisible_ns += elapsed_ns - (long)((double)elapsed_ns / loop->max_threads);
  if (stall_ns <= TW_STALL_NS) stall_ns = (stall_ns > 0 ? stall_ns : 0) - elapsed_ns / 4;
  stall_ns += state->pending_stall_ns;
  state->pending_stall_ns = stall_ns > 0 && stall_ns <= TW_STALL_NS ? stall_ns : 0;
  if (stall_ns > TW_STALL_NS) {
    int is_recurring = state->backoff && state->unstalled_ns < 8 * stall_ns;
    long backoff = is_recurring ? 4 * state->backoff : 1;
    state->backoff = backoff = backoff < TW_MAX_BACKOFF ? backoff : TW_MAX_BACKOFF;
    /* The cap is for a process that was suspended. */
    state->throttle_ns = backoff * (stall_ns < 16 * TW_STALL_NS ? stall_ns : 16 * TW_STALL_NS);
    state->throttle = loop->threads / 2, state->unstalled_ns = 0;
    state->disturbed_ns += stall_ns;
  } else if (throttle && state->throttle_ns > 0) {
    state->throttle_ns -= elapsed_ns;
    state->disturbed_ns += elapsed_ns;
  } else {
    if (throttle) state->throttle = 0;
    state->unstalled_ns += elapsed_ns;
    state->disturbed_ns += loop->preempted_ns;
  }
}
"""


def wrap_parallel_loop(lines: list[Line], max_threads: int, clauses: str) -> list[Line]:
    """Return a parallel region in which each thread runs `lines`, which must have no barrier."""
    return [
        "{",
        "  tw_loop tw_this_loop;",
        f"  int tw_thread_count = tw_begin_loop(&tw_this_loop, {max_threads});",
        f"  #pragma omp parallel num_threads(tw_thread_count){clauses}",
        "  {",
        "    long tw_share_start = tw_begin_share();",
        *("    " + line for line in lines),
        "    tw_end_share(&tw_this_loop, tw_share_start);",
        "  }",
        "  tw_end_loop(&tw_this_loop);",
        "}",
    ]
