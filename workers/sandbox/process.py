"""Runs generated code in a child process, under time and memory limits."""

import os
import signal
import subprocess
import sys
from collections.abc import Callable
from multiprocessing.connection import Connection, Pipe
from typing import Any, Concatenate, Protocol

import psutil

from tilewright.machine.installation import build_python_path, get_private_directory
from workers.outcome import TrialFailure, TrialState
from workers.sandbox.harness import Harness
from workers.verification.reference import Workload

_START_TIMEOUT_SECONDS = 60
_MIN_POLL_SECONDS = 0.1


class ChildProcess(Protocol):
    pid: int

    def kill(self) -> None: ...
    def wait(self) -> int: ...


# Starts a process that runs `child_main.serve_requests` on the given connection.
type ChildStarter = Callable[[Connection], ChildProcess]


def start_interpreter(connection: Connection) -> ChildProcess:
    """Start a sandbox's child as a new Python interpreter."""
    return subprocess.Popen(
        [sys.executable, "-m", "workers.sandbox.child_main", str(connection.fileno())],
        pass_fds=[connection.fileno()],
        stdin=subprocess.DEVNULL,
        cwd=get_private_directory(),
        env=os.environ | {"OPENBLAS_NUM_THREADS": "1", "PYTHONPATH": build_python_path()},
    )


def _send_and_wait(
    connection: Connection, child: psutil.Process, request: object, timeout_seconds: float
) -> bool:
    """Return whether a reply arrived in time, not counting the child's wait for a CPU."""
    cpu_start, remaining_seconds = sum(child.cpu_times()[:2]), timeout_seconds
    connection.send(request)
    while not connection.poll(remaining_seconds):
        remaining_seconds = timeout_seconds - (sum(child.cpu_times()[:2]) - cpu_start)
        if remaining_seconds < _MIN_POLL_SECONDS or child.status() != psutil.STATUS_RUNNING:
            return connection.poll()
    return True


class Sandbox:
    """Runs a `Harness` in a child process, which is restarted after any call that fails."""

    def __init__(self, workload: Workload, memory_bytes: int, start_child: ChildStarter) -> None:
        self._start_child = start_child
        self._workload, self._memory_bytes = workload, memory_bytes
        self._child: tuple[ChildProcess, Connection] | None = None
        self._is_ready = False

    def call[**P, R](
        self,
        timeout_seconds: float,
        method: Callable[Concatenate[Harness, P], R],
        *args: P.args,
        **kwargs: P.kwargs,
    ) -> R:
        """Call `method` on the child's harness. Raise `TrialFailure` on a timeout or a crash."""
        try:
            if not self._is_ready:
                self.spawn_child()
                self._send_request((self._workload, self._memory_bytes), _START_TIMEOUT_SECONDS)
                self._is_ready = True
            result: R = self._send_request((method, args, kwargs), timeout_seconds)
        except BaseException:
            # The kernel may have corrupted the child's memory, which must not affect later trials.
            self.close()
            raise
        return result

    def interrupt(self) -> None:
        """Kill the child, so that a call in progress in another thread fails immediately."""
        if child := self._child:
            child[0].kill()

    def close(self) -> None:
        if self._child:
            (process, connection), self._child = self._child, None
            self._is_ready = False
            process.kill()
            process.wait()
            connection.close()

    def spawn_child(self) -> None:
        """Start the child if it is not running, so that its imports overlap the caller's work."""
        if self._child:
            return
        parent_connection, child_connection = Pipe()
        with child_connection:
            process = self._start_child(child_connection)
        self._child = process, parent_connection

    def _send_request(self, request: object, timeout_seconds: float) -> Any:
        assert self._child
        process, connection = self._child
        try:
            if not _send_and_wait(
                connection, psutil.Process(process.pid), request, timeout_seconds
            ):
                message = f"the process ran for more than {timeout_seconds:.1f} s"
                raise TrialFailure(TrialState.TIMED_OUT, message)
            reply = connection.recv()
        except EOFError, ConnectionError, psutil.NoSuchProcess:
            status = process.wait()
            cause = signal.Signals(-status).name if status < 0 else f"exit status {status}"
            raise TrialFailure(TrialState.CRASHED, f"the process ended with {cause}") from None
        if isinstance(reply, Exception):
            raise reply
        return reply
