"""The state through which a process's kernels choose their thread counts."""

import ctypes


class ThreadState(ctypes.Structure):
    """`tw_thread_state` of `compiler/codegen/c/thread_runtime.py`. A field that is 0 sets no limit.

    `get_openmp_limit` is the address of an `omp_get_max_threads`, by default the kernel's own.
    That limit is ignored while it equals `openmp_default`. `disturbed_ns` adds up the time
    that parallel loops were stalled, preempted or throttled. `divisible_ns` adds up the
    estimated time that loops which ran on one thread would save with their recipe's thread count.
    """

    _fields_ = tuple(
        (name, ctypes.c_long)
        for name in (
            *("limit", "openmp_default", "cpu_count", "cpu_count_time"),
            *("throttle", "throttle_ns", "backoff", "unstalled_ns", "pending_stall_ns"),
            *("disturbed_ns", "divisible_ns", "get_openmp_limit"),
        )
    )

    def reset_throttle(self) -> None:
        self.throttle = self.backoff = 0

    def attach_library(self, library: ctypes.CDLL) -> None:
        """Make the parallel loops of `library` use this state, which must outlive their runs."""
        if hasattr(library, "tw_threads"):
            ctypes.c_void_p.in_dll(library, "tw_threads").value = ctypes.addressof(self)
