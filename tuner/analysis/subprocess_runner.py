"""Runs analyses of user input in subprocesses, with time and memory limits.

An analysis can therefore neither block the service's other requests nor exhaust its memory.
"""

import multiprocessing
import os
import resource
import signal
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from contextvars import ContextVar
from multiprocessing import forkserver
from multiprocessing.connection import Connection, wait
from threading import BoundedSemaphore, Lock, Thread
from traceback import format_exc
from typing import Any

from tuner.measurement_lock import MeasurementLock

MAX_SECONDS = 120
MAX_MEMORY_BYTES = 2 << 30
_CONCURRENCY_LIMIT = BoundedSemaphore(4)
# Starting a process polls all others, and would read from a pipe that another thread has closed.
_CHILDREN_LOCK = Lock()
_CONTEXT = multiprocessing.get_context("forkserver")
_CONTEXT.set_forkserver_preload(["tuner.analysis.forkserver_preload"])


class AnalysisLimitError(Exception):
    """An analysis exceeded its time or memory limit."""


class AnalysisRunner:
    """Runs analyses in subprocesses, between the measurements of local jobs."""

    def __init__(self, measurement_lock: MeasurementLock) -> None:
        self._measurement_lock = measurement_lock

    def run_task[**P, R](self, function: Callable[P, R], *args: P.args, **kwargs: P.kwargs) -> R:
        """As `run_isolated`, while holding the measurement lock."""
        with self._measurement_lock.hold_for_request():
            return run_isolated(function, *args, **kwargs)


def start_forkserver() -> None:
    """Start the fork server, which loads the compiler in the background."""
    forkserver.ensure_running()


class ForkedProcess:
    """A child of the fork server that calls `function(*args)`, and exits if this process does."""

    def __init__(self, function: Callable[..., None], *args: object) -> None:
        self._process = _CONTEXT.Process(target=_run_child, args=(function, args), daemon=True)
        with _CHILDREN_LOCK:
            self._process.start()
        assert self._process.pid
        self.pid = self._process.pid
        self._exit_status: int | None = None

    def kill(self) -> None:
        with _CHILDREN_LOCK:
            if self._exit_status is None and self._process.is_alive():
                self._process.kill()

    def wait(self) -> int:
        """Return the exit status, which is negative for a signal."""
        if self._exit_status is None:
            wait([self._process.sentinel])
            with _CHILDREN_LOCK:
                self._process.join()
                self._exit_status = self._process.exitcode
                self._process.close()
        assert self._exit_status is not None
        return self._exit_status


class _AnalysisProcess:
    """A subprocess that runs one task at a time. It starts on demand, and ends after an error."""

    def __init__(self) -> None:
        self._child: tuple[ForkedProcess, Connection] | None = None

    def run_task(self, function: Callable[..., Any], args: object, kwargs: object) -> Any:
        with _CONCURRENCY_LIMIT:
            if not self._child:
                connection, child_connection = _CONTEXT.Pipe()
                with child_connection:
                    self._child = ForkedProcess(_serve_tasks, child_connection), connection
            process, connection = self._child
            try:
                connection.send((function, args, kwargs))
                result = connection.recv()
            except EOFError, ConnectionError:
                # Native code crashes when an allocation fails.
                result = _create_limit_error(is_timeout=process.wait() == -signal.SIGALRM)
        if isinstance(result, Exception):
            self.close()
            raise result
        return result

    def close(self) -> None:
        """Make the subprocess exit. The start of a later one collects its exit status."""
        if self._child:
            self._child[1].close()
        self._child = None


_shared_process: ContextVar[_AnalysisProcess | None] = ContextVar("shared_process", default=None)


@contextmanager
def share_subprocess() -> Iterator[None]:
    """Run this thread's analyses in one subprocess, so that each uses the earlier ones' caches."""
    with closing(_AnalysisProcess()) as process, _shared_process.set(process):
        yield


def run_isolated[**P, R](function: Callable[P, R], *args: P.args, **kwargs: P.kwargs) -> R:
    """Call `function` in a subprocess, and return its result or raise its exception."""
    with closing(_AnalysisProcess()) as own_process:
        result: R = (_shared_process.get() or own_process).run_task(function, args, kwargs)
    return result


def raise_memory_limit(extra_bytes: int) -> None:
    """Raise this process's memory limit by `extra_bytes`, to load a large file."""
    soft, hard = resource.getrlimit(resource.RLIMIT_DATA)
    if soft != resource.RLIM_INFINITY:
        new_limit = (
            soft + extra_bytes if hard == resource.RLIM_INFINITY else min(hard, soft + extra_bytes)
        )
        resource.setrlimit(resource.RLIMIT_DATA, (new_limit, hard))


def _create_limit_error(is_timeout: bool) -> AnalysisLimitError:
    limit = f"{MAX_SECONDS} s" if is_timeout else f"{MAX_MEMORY_BYTES >> 30} GiB of memory"
    return AnalysisLimitError(f"the analysis needs more than the limit of {limit}")


def _exit_with_parent() -> None:
    if service := multiprocessing.parent_process():
        service.join()
        os._exit(1)


def _run_child(function: Callable[..., None], args: tuple[object, ...]) -> None:
    Thread(target=_exit_with_parent, daemon=True).start()
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    function(*args)


def _serve_tasks(connection: Connection) -> None:
    # Memory that libraries have already reserved, such as per-core buffers, does not count.
    with open("/proc/self/statm") as statm:
        reserved_bytes = int(statm.read().split()[5]) * resource.getpagesize()
    hard = resource.getrlimit(resource.RLIMIT_DATA)[1]
    if hard == resource.RLIM_INFINITY or reserved_bytes + MAX_MEMORY_BYTES < hard:
        resource.setrlimit(resource.RLIMIT_DATA, (reserved_bytes + MAX_MEMORY_BYTES, hard))
    with suppress(EOFError, ConnectionError):
        while True:
            function, args, kwargs = connection.recv()
            signal.alarm(MAX_SECONDS)
            try:
                connection.send(function(*args, **kwargs))
            except MemoryError:
                connection.send(_create_limit_error(is_timeout=False))
            except Exception as error:
                error.add_note(format_exc())
                connection.send(error)
            signal.alarm(0)
