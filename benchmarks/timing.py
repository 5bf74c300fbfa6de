"""Times contenders in interleaved rounds. Each has a process that is suspended between rounds."""

import multiprocessing
import os
import signal
import time
from collections.abc import Callable, Collection, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from multiprocessing.connection import Connection
from statistics import median
from typing import Literal
from unittest.mock import patch

State = Literal["ok", "rejected", "failed", "hung", "wrong"]


@dataclass(frozen=True)
class TimingOptions:
    """The number and the length of the timing rounds.

    `timeout_seconds` limits preparation and each round. For `max_slowdown`, see
    `compare_contenders`.
    """

    round_count: int = 7
    round_seconds: float = 0.3
    timeout_seconds: float = 120
    max_slowdown: float = 2.5


@dataclass(frozen=True)
class Workload:
    """A function to time. `reset` is called before each run, and is not timed."""

    run: Callable[[], object]
    reset: Callable[[], object] = lambda: None
    note: str = ""


@dataclass
class Timing:
    """A contender's result. `turns` has each round's median in milliseconds, and `ms` their median.

    The field names are keys of saved result files.
    """

    state: State = "ok"
    note: str = ""
    ms: float | None = None
    turns: list[float] = field(default_factory=list)


class ContenderError(Exception):
    """A contender cannot be timed. `timing` holds the state and the reason."""

    def __init__(self, state: State, cause: Exception | str) -> None:
        text = cause if isinstance(cause, str) else f"{type(cause).__name__}: {cause}"
        self.timing = Timing(state, " ".join(text.split())[:300])
        super().__init__(self.timing.note)


def get_milliseconds(timings: Mapping[str, Timing]) -> dict[str, float]:
    """Return each contender's time. Exit the program if any contender has none."""
    if errors := {name: timing.note for name, timing in timings.items() if timing.state != "ok"}:
        raise SystemExit(f"some contenders could not be timed: {errors}")
    return {name: timing.ms for name, timing in timings.items() if timing.ms}


def measure_call_seconds(workload: Workload, seconds: float) -> list[float]:
    """Run `workload` for about `seconds`, and return the duration of each call.

    The first call is a warm-up and is dropped, unless it is the only one.
    """
    times: list[float] = []
    deadline = time.perf_counter() + seconds
    while not times or time.perf_counter() < deadline:
        workload.reset()
        start_time = time.perf_counter()
        workload.run()
        times.append(time.perf_counter() - start_time)
    return times[1:] or times


def _run_contender(
    prepare: Callable[[], Workload], connection: Connection, options: TimingOptions
) -> None:
    # The group includes child compilers. If the parent dies, a suspended group gets SIGHUP.
    os.setpgrp()
    connection.recv()
    try:
        workload = prepare()
        timing = Timing(note=workload.note)
        while True:
            connection.send(timing)
            connection.recv()
            timing.turns.append(
                1000 * median(measure_call_seconds(workload, options.round_seconds))
            )
            timing.ms = median(timing.turns)
    except Exception as error:
        connection.send(
            (error if isinstance(error, ContenderError) else ContenderError("failed", error)).timing
        )


class _ContenderProcess:
    def __init__(self, prepare: Callable[[], Workload], options: TimingOptions) -> None:
        context = multiprocessing.get_context("spawn")
        self._connection, child_connection = context.Pipe()
        self._process = context.Process(
            target=_run_contender, args=(prepare, child_connection, options), daemon=True
        )
        self._process.start()
        child_connection.close()
        self._timeout_seconds = options.timeout_seconds
        self.timing = Timing()

    def run_next_phase(self) -> None:
        """Resume the process to prepare, on the first call, or to time one round."""
        self._send_signal(signal.SIGCONT)
        try:
            self._connection.send(None)
            has_reply = self._connection.poll(self._timeout_seconds)
            timeout_result = Timing("hung", f"timed out after {self._timeout_seconds:g} s")
            self.timing = self._connection.recv() if has_reply else timeout_result
        except EOFError, OSError:
            self._process.join(1)
            self.timing = Timing("failed", f"process exited with code {self._process.exitcode}")
        # Idle OpenMP and BLAS threads spin, which would slow the next contender.
        self._send_signal(signal.SIGSTOP)

    def kill(self) -> None:
        self._send_signal(signal.SIGKILL)
        self._process.kill()
        self._process.join()

    def _send_signal(self, signal_number: int) -> None:
        with suppress(ProcessLookupError):
            if self._process.pid:
                os.killpg(self._process.pid, signal_number)


def compare_contenders(
    contenders: Mapping[str, Callable[[], Workload]],
    environments: Mapping[str, Mapping[str, str]] | None = None,
    peers: Collection[str] = (),
    options: TimingOptions | None = None,
) -> dict[str, Timing]:
    """Time `contenders`, each of which is a picklable function that returns a `Workload`.

    `environments` holds additional environment variables by contender. Only the fastest of `peers`
    matters, so a peer that is more than `max_slowdown` times slower skips the remaining rounds.
    """
    options = options or TimingOptions()
    processes: dict[str, _ContenderProcess] = {}
    # The stack unwinds first, so that an interrupt does not wait for a compiler.
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool, ExitStack() as stack:
        for name, prepare in contenders.items():
            with patch.dict(os.environ, (environments or {}).get(name, {})):
                processes[name] = _ContenderProcess(prepare, options)
            stack.callback(processes[name].kill)
        list(pool.map(_ContenderProcess.run_next_phase, processes.values()))
        for _ in range(options.round_count):
            times = {name: ms for name in peers if (ms := processes[name].timing.ms)}
            slow_peers = {
                name for name in times if times[name] > options.max_slowdown * min(times.values())
            }
            for name, contender in processes.items():
                if contender.timing.state == "ok" and name not in slow_peers:
                    contender.run_next_phase()
    return {name: contender.timing for name, contender in processes.items()}
