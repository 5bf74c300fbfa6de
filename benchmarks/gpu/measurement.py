"""Checks and times the contenders of one case.

This is apart from `__main__`, which a spawned process cannot import.
"""

import time
import traceback
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager
from functools import partial
from importlib.util import find_spec
from math import ceil
from pathlib import Path
from statistics import median
from threading import Barrier
from typing import Any

from benchmarks.gpu.cases import CASES, LOOP_CASES
from benchmarks.gpu.contenders import (
    BoundKernel,
    SharedGpuRunner,
    bind_cupy,
    bind_tilewright,
    bind_torch,
)
from benchmarks.search.workloads import ShapedCase
from benchmarks.suite.cases import Arguments, get_array_indices
from benchmarks.suite.comparison import ReferenceResult
from benchmarks.timing import ContenderError
from tilewright.runtime.device_arrays import copy_to_host

PEERS = ("CuPy", "torch.compile", "CPU default")
COLUMNS = ("kernel", *PEERS, "GPU default", "GPU tuned", "speed-up", "of the copy rate")
# A round has enough calls that the host's time before the first launch is negligible.
ROUND_COUNT, ROUND_MILLISECONDS = 5, 30

type Lock = AbstractContextManager[Any]
type Binder = Callable[[ShapedCase, Arguments], BoundKernel]


def _time_calls(call: Callable[[], Any], call_count: int) -> float:
    """Return the milliseconds per call of `call_count` consecutive calls."""
    from cupy.cuda.runtime import deviceSynchronize

    deviceSynchronize()
    start_time = time.perf_counter()
    for _ in range(call_count):
        call()
    deviceSynchronize()
    return 1000 * (time.perf_counter() - start_time) / call_count


def measure_milliseconds(calls: dict[str, Callable[[], Any]]) -> dict[str, float]:
    """Return the median time of each of `calls` over interleaved rounds."""
    call_counts = {
        name: ceil(ROUND_MILLISECONDS / min(_time_calls(call, 1) for _ in range(2)))
        for name, call in calls.items()
    }
    rounds = [
        {name: _time_calls(call, call_counts[name]) for name, call in calls.items()}
        for _ in range(ROUND_COUNT)
    ]
    return {name: median(times[name] for times in rounds) for name in calls}


def measure_copy_rate() -> float:
    """Return the bytes that a large copy reads and writes in a millisecond."""
    import cupy

    source, target = (cupy.empty(1 << 30, "uint8") for _ in range(2))
    copy = partial(target.data.copy_from_device_async, source.data, source.nbytes)
    return 2 * source.nbytes / measure_milliseconds({"copy": copy})["copy"]


def count_compulsory_bytes(arguments: Arguments, expected: ReferenceResult) -> int:
    """Count each array once in each time step, the minimum for code with no tiles in time."""
    step_count = next((value for value in arguments if type(value) is int), 1)
    argument_bytes = sum(arguments[index].nbytes for index in get_array_indices(arguments))
    return step_count * argument_bytes + sum(result.nbytes for result in expected.results)


def select_binders(case: ShapedCase, trial_count: int, gpu_lock: Lock) -> dict[str, Binder]:
    runner = SharedGpuRunner(gpu_lock)
    # The job comes first, since it takes longer than the reference that runs meanwhile.
    trial_counts = {"GPU tuned": trial_count} if trial_count else {}
    binders: dict[str, Binder] = {
        column: partial(bind_tilewright, "cuda", count, runner)
        for column, count in (trial_counts | {"GPU default": 0}).items()
    }
    if case in LOOP_CASES:
        return binders | {"CPU default": partial(bind_tilewright, "cpu", 0, runner)}
    return (
        binders
        | {"CuPy": bind_cupy}
        | ({"torch.compile": bind_torch} if find_spec("torch") else {})
    )


def _check_call(
    function: Callable[..., Any],
    bound: Arguments,
    arguments: Arguments,
    reference: Future[ReferenceResult],
) -> None:
    """Call `function` on `bound`, a copy of `arguments`, and compare it with `reference`."""
    result = function(*bound)
    results = list(map(copy_to_host, result if isinstance(result, tuple) else [result]))
    reference.result().check(results, arguments, tuple(map(copy_to_host, bound)))


def benchmark_case(
    name: str, trial_count: int, copy_rate: float, gpu_lock: Lock, all_ready: Barrier
) -> str:
    """Return the case's row of the table. A contender that fails gets its error in its cell."""
    case, calls, cells = CASES[name], {}, {"kernel": name}
    start_time = time.monotonic()

    def print_progress(message: str) -> None:
        print(f"{time.monotonic() - start_time:4.0f} s  {name}: {message}", flush=True)

    @contextmanager
    def record_failure(column: str) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            cells[column] = ContenderError("failed", error).timing.note[:120]
            print_progress(f"{column} failed: {traceback.format_exc()}")

    try:
        with ThreadPoolExecutor(1) as executor:
            reference = executor.submit(ReferenceResult.compute, case, Path())
            arguments = case.create_inputs()
            for column, bind in select_binders(case, trial_count, gpu_lock).items():
                with record_failure(column):
                    function, bound = bind(case, arguments)
                    print_progress(f"{column} is built")
                    _check_call(function, bound, arguments, reference)
                    calls[column] = partial(function, *bound)
                    print_progress(f"{column} gives the expected result")
    finally:
        all_ready.wait()
    with gpu_lock:
        times = measure_milliseconds(calls)
    cells |= {column: f"{ms:.3g}" for column, ms in times.items()}
    peer_times = [times[peer] for peer in PEERS if peer in times]
    if (ms := times.get("GPU tuned") or times.get("GPU default")) and peer_times:
        cells["speed-up"] = f"{min(peer_times) / ms:.2f}"
        rate = count_compulsory_bytes(arguments, reference.result()) / ms
        cells["of the copy rate"] = f"{rate / copy_rate:.0%}"
    return f"| {' | '.join(cells.get(column, '') for column in COLUMNS)} |"
