"""Runs a built kernel once, and measures its total time and that of each region."""

import ctypes
import time
from collections.abc import Sequence
from itertools import pairwise
from pathlib import Path

import numpy as np

from workers.execution import entry_points
from workers.execution.kernel_resources import KernelResources
from workers.outcome import TrialFailure, TrialState


class KernelTimer:
    """Times a CPU kernel with the monotonic clock."""

    def __init__(
        self,
        library: Path,
        arrays: Sequence[int],
        scalars: Sequence[np.generic],
        scratch: int,
        resources: KernelResources,
    ) -> None:
        self._run = entry_points.bind_kernel(
            library, arrays, scalars, scratch, "tw_run", resources.addresses
        )
        self.resources, self._start_time = resources, 0.0
        self._region_end_times: Sequence[Sequence[int]] = []
        if hasattr(handle := ctypes.CDLL(str(library)), "tw_region_ends"):
            ctypes.c_int.in_dll(handle, "tw_is_timed").value = 1
            times_type = ctypes.c_long * 2 * _get_region_count(handle)
            self._region_end_times = times_type.in_dll(handle, "tw_region_ends")  # type: ignore[assignment]

    def time_run(self) -> float:
        """Run the kernel, and return its run time in seconds."""
        self._start_time = time.monotonic()
        status = self._run()
        seconds = time.monotonic() - self._start_time
        _check_status(status)
        return seconds

    def get_region_times(self) -> list[float]:
        """Return each region's seconds in the last run, or an empty list for a single region."""
        ends = (seconds + nanoseconds / 1e9 for seconds, nanoseconds in self._region_end_times)
        return [end - start for start, end in pairwise([self._start_time, *ends])]


class GpuKernelTimer(KernelTimer):
    """Times a GPU kernel with default-stream events: one at the start, one after each region."""

    def __init__(
        self,
        library: Path,
        arrays: Sequence[int],
        scalars: Sequence[np.generic],
        scratch: int,
        resources: KernelResources,
    ) -> None:
        from cupy import cuda

        self._run = entry_points.bind_kernel(
            library, arrays, scalars, scratch, "tw_launch", resources.addresses
        )
        self.resources, self._cuda = resources, cuda
        handle = ctypes.CDLL(str(library))
        self._events = [cuda.Event() for _ in range(_get_region_count(handle) + 2)]
        self._event_handles = (ctypes.c_void_p * len(self._events))(
            *(event.ptr for event in self._events[1:])
        )
        self._handles_pointer = ctypes.c_void_p.in_dll(handle, "tw_region_ends")

    def time_run(self) -> float:
        first, *_, last = self._events
        self._handles_pointer.value = ctypes.addressof(self._event_handles)
        first.record()
        _check_status(self._run())
        last.record()
        last.synchronize()
        return float(self._cuda.get_elapsed_time(first, last)) / 1000

    def get_region_times(self) -> list[float]:
        pairs = pairwise(self._events[:-1]) if len(self._events) > 3 else ()
        return [self._cuda.get_elapsed_time(start, end) / 1000 for start, end in pairs]


def _get_region_count(handle: ctypes.CDLL) -> int:
    return ctypes.c_int.in_dll(handle, "tw_regions").value


def _check_status(status: int) -> None:
    if status < 0:
        raise TrialFailure(TrialState.CRASHED, f"the CUDA driver reported error {-status}")
    if status:
        message = f"the kernel stopped with status {status}, and the reference did not"
        raise TrialFailure(TrialState.WRONG_RESULT, message)
