"""A cluster on Ray: a private node on this machine, or the nodes of an existing head."""

import pickle
import socket
import time
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cache, lru_cache
from operator import methodcaller
from pathlib import Path
from threading import Lock
from typing import Any

from compiler.scheduling.recipe import Recipe
from compiler.target import Target
from workers.cluster import Node, NodeInfo, WorkerLost, reduce_gc_frequency
from workers.hardware.peak_performance import PeakPerformance
from workers.local_cluster import detect_node_info
from workers.outcome import BuildResult, Outcome
from workers.ray_backend.launcher import (
    EXIT_REJECTED,
    NodeSettings,
    RayProcess,
    check_token,
    probe_head,
)
from workers.ray_backend.protocol import SOCKET_NAME, ActorStatus
from workers.runner import JobSpec, Runner, RunnerSession

_START_TIMEOUT_SECONDS, _POLL_SECONDS = 60, 0.02
_REJECTION_BACKOFF_SECONDS = 10
_CHUNK_BYTES = 8 << 20


class RayCluster:
    """A `Cluster` that starts Ray when a worker is first needed, and restarts it after it exits."""

    def __init__(
        self,
        work_directory: Path,
        address: str | None = None,
        worker_class: str = NodeSettings.worker_class,
        process: RayProcess | None = None,
    ) -> None:
        reduce_gc_frequency()
        self.is_local, self._address, self._work_directory, self._worker_class = (
            not address,
            address,
            work_directory,
            worker_class,
        )
        self._process = process
        self._lock, self._is_closed, self._backoff_deadline = Lock(), False, 0.0
        self._detect_node_info = cache(detect_node_info)
        if address:
            check_token()

    def list_known_nodes(self) -> list[Node]:
        return (
            [Node("local", "127.0.0.1", self._detect_node_info())]
            if self.is_local
            else self.list_nodes()
        )

    def list_nodes(self) -> list[Node]:
        return [_create_node(status) for status in self._fetch_actor_statuses()[1]]

    def get_runners(self, target: Target, node_pool: str) -> Mapping[str, Runner]:
        session_directory, statuses = self._fetch_actor_statuses()
        return {
            status.key: _RemoteRunner(session_directory, status.key, self.is_local)
            for status in statuses
            if _create_node(status).can_run(target, node_pool)
        }

    def close(self) -> None:
        self._is_closed = True
        with self._lock:
            if self._process:
                self._process.close()

    def _fetch_actor_statuses(self) -> tuple[Path, list[ActorStatus]]:
        """Return the session directory and the statuses of the actors that have started.

        While no actor is usable, wait for those that are starting.
        """
        process, deadline = self._ensure_running(), time.monotonic() + _START_TIMEOUT_SECONDS
        while process.exit_status is None and not self._is_closed and time.monotonic() < deadline:
            if (process.session_directory / SOCKET_NAME).exists():
                statuses: list[ActorStatus] = _send_request(process.session_directory, None)
                is_pending = any(status.is_starting for status in statuses) or (
                    self.is_local and not statuses
                )
                if any(status.node_info for status in statuses) or not is_pending:
                    return process.session_directory, [
                        status for status in statuses if not status.is_starting
                    ]
            time.sleep(_POLL_SECONDS)
        if process.exit_status == EXIT_REJECTED:
            self._backoff_deadline = time.monotonic() + _REJECTION_BACKOFF_SECONDS
        raise self._create_error(process)

    def _ensure_running(self) -> RayProcess:
        with self._lock:
            process = self._process
            if process and time.monotonic() < self._backoff_deadline:
                raise self._create_error(process)
            if self._is_closed:
                raise WorkerLost("the service is stopping")
            if not process or process.exit_status is not None:
                if process:
                    process.close()
                settings = (
                    NodeSettings("client", *probe_head(self._address))
                    if self._address
                    else NodeSettings("local")
                )
                process = self._process = RayProcess(
                    replace(settings, worker_class=self._worker_class), self._work_directory
                )
            return process

    @staticmethod
    def _create_error(process: RayProcess) -> WorkerLost:
        if process.exit_status == EXIT_REJECTED:
            return WorkerLost("the Ray head has another token or version: see the service's log")
        return WorkerLost("Ray has ended, or did not start: see the service's log")


@lru_cache(maxsize=1024)
def _create_node(status: ActorStatus) -> Node:
    node_info: NodeInfo | Exception | None = (
        pickle.loads(status.node_info) if status.node_info else None
    )
    if isinstance(node_info, NodeInfo):
        return Node(status.node_id, status.address, node_info)
    return Node(status.node_id, status.address, None, status.rejection_reason or str(node_info))


def _send_request(session_directory: Path, request: object) -> Any:
    try:
        with socket.socket(socket.AF_UNIX) as connection:
            connection.connect(str(session_directory / SOCKET_NAME))
            connection.sendall(pickle.dumps(request))
            with connection.makefile("rb") as replies:
                return pickle.load(replies)
    except (EOFError, OSError, pickle.UnpicklingError) as error:
        raise WorkerLost("the connection to Ray was lost") from error


class _RemoteRunner:
    """A proxy for the `NodeRunner` in an actor.

    If `shares_files`, the actor reads the service's files in place. Otherwise they are transferred.
    """

    def __init__(self, session_directory: Path, key: str, shares_files: bool) -> None:
        self._session_directory, self._key, self._shares_files = (
            session_directory,
            key,
            shares_files,
        )
        self._is_interrupted = False

    def open(
        self, job_spec: JobSpec, initial_recipes: Sequence[Recipe] = ()
    ) -> tuple[RunnerSession, list[BuildResult]]:
        if not self._shares_files:
            paths = {path.name: path for path in job_spec.files if path}
            for name in self._call_method("find_missing_files", list(paths)):
                self._send_file(paths[name])
            examples, weights = (path and Path(path.name) for path in job_spec.files)
            job_spec = replace(job_spec, examples=examples, weights=weights)
        return self, self._call_method("open", job_spec, initial_recipes)

    def build_candidates(self, recipes: Sequence[Recipe]) -> list[BuildResult]:
        return list(self._call_session("build_candidates", recipes))

    def measure_candidate(self, candidate: str, best_ms: float | None) -> Outcome:
        outcome: Outcome = self._call_session("measure_candidate", candidate, best_ms)
        return outcome

    def retime_candidates(
        self, candidates: Sequence[str], duration_seconds: float
    ) -> list[Outcome]:
        return list(self._call_session("retime_candidates", candidates, duration_seconds))

    def read_library(self, candidate: str) -> bytes | None:
        library: bytes | None = self._call_session("read_library", candidate)
        return library

    def measure_peaks(self) -> PeakPerformance | None:
        peaks: PeakPerformance | None = self._call_session("measure_peaks")
        return peaks

    def interrupt(self) -> None:
        self._is_interrupted = True
        self._call_method("interrupt")

    def close(self) -> None:
        self._call_method("close")

    def _send_file(self, path: Path) -> None:
        with path.open("rb") as file:
            while not self._is_interrupted:
                self._call_method(
                    "receive_chunk", path.name, file.tell(), chunk := file.read(_CHUNK_BYTES)
                )
                if not chunk:
                    return
        raise WorkerLost("the transfer was interrupted")

    def _call_session(self, method: str, *args: object) -> Any:
        return self._call_method("call_session", methodcaller(method, *args))

    def _call_method(self, method: str, *args: object) -> Any:
        reply = _send_request(self._session_directory, (self._key, pickle.dumps((method, args))))
        if isinstance(reply, str):
            raise WorkerLost(f"the worker was lost ({reply})")
        if isinstance(result := pickle.loads(reply), Exception):
            raise result
        return result
