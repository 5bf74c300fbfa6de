"""The number of threads that kernels use in this process."""

import ctypes
import operator
import os
from contextlib import suppress

from tilewright.machine.cpus import read_cpu_quota
from tilewright.machine.thread_state import ThreadState

_OMP_PAUSE_SOFT = 1


def _read_omp_num_threads() -> int | None:
    """Return the outermost level's count in OMP_NUM_THREADS, or None if it is unset or invalid."""
    outermost_count = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()
    return int(outermost_count) or None if outermost_count.isdecimal() else None


class _ThreadLimit:
    """The process-wide thread limit.

    Generated code applies the affinity mask and OpenMP's limit itself, at each parallel loop.
    """

    def __init__(self) -> None:
        self.requested_count: int | None = None
        default = _read_omp_num_threads() or len(os.sched_getaffinity(0))
        self.state = ThreadState(openmp_default=default)
        self.openmp: ctypes.CDLL | None = None
        # threadpoolctl limits only the libraries that are loaded when its block is entered.
        with suppress(OSError):
            self.openmp = ctypes.CDLL("libgomp.so.1")
            # Kernels built by clang query this library's limit too.
            get_limit = ctypes.cast(self.openmp.omp_get_max_threads, ctypes.c_void_p)
            self.state.get_openmp_limit = get_limit.value

    def update_state(self) -> None:
        defaults = filter(None, (_read_omp_num_threads(), read_cpu_quota()))
        self.state.limit = self.requested_count or min(defaults, default=0)

    def stop_openmp_threads(self) -> None:
        """Stop GNU OpenMP's thread pool, which a forked child would wait for indefinitely."""
        if self.openmp:
            self.openmp.omp_pause_resource_all(_OMP_PAUSE_SOFT)


_limit = _ThreadLimit()
os.register_at_fork(before=_limit.stop_openmp_threads)


def set_num_threads(count: int) -> None:
    """Limit every later call in this process to `count` threads. This builds nothing."""
    if not 1 <= (count := operator.index(count)) < 1 << 31:
        raise ValueError(f"`count` must be a positive 32-bit integer, not {count}")
    _limit.requested_count = count
    _limit.update_state()


def get_num_threads() -> int:
    """Return the maximum number of threads that a call from this thread uses.

    It is the value of `set_num_threads`, or else the minimum of `OMP_NUM_THREADS`, the cgroup
    quotas and the affinity mask. threadpoolctl can lower it.
    """
    _limit.update_state()
    state = _limit.state
    # With OMP_PROC_BIND, OpenMP has narrowed this thread's mask to one of its CPUs.
    cpu_count = _limit.openmp.omp_get_num_procs() if _limit.openmp else os.process_cpu_count()
    limits = [state.limit, 0 if _limit.requested_count else cpu_count]
    if _limit.openmp and (count := _limit.openmp.omp_get_max_threads()) != state.openmp_default:
        limits.append(count)
    return int(min(filter(None, limits)))


def limit_threads(library: ctypes.CDLL) -> None:
    """Apply this process's thread limit to a kernel's `library`."""
    _limit.update_state()
    _limit.state.attach_library(library)
