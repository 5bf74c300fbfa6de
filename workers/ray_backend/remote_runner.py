"""The service's proxy for the `NodeRunner` in a Ray actor."""

import pickle
from collections.abc import Callable, Sequence
from dataclasses import replace
from operator import methodcaller
from pathlib import Path
from typing import Concatenate

from compiler.scheduling.recipe import Recipe
from workers.cluster import WorkerLost
from workers.outcome import BuildResult
from workers.ray_backend.node_runner import NodeRunner
from workers.ray_backend.protocol import Driver, call_driver
from workers.runner import JobSpec, RunnerSession

_CHUNK_BYTES = 8 << 20


def _forward_method[**P, R](
    method: Callable[Concatenate[RunnerSession, P], R],
) -> Callable[Concatenate[RemoteSession, P], R]:
    """Return a method of `RemoteSession` that calls `method` on the actor's session."""
    return lambda session, /, *args, **kwargs: session.runner.call(
        NodeRunner.call_session, methodcaller(method.__name__, *args, **kwargs)
    )


class RemoteSession:
    """The `RunnerSession` that the actor of `runner` has opened."""

    def __init__(self, runner: RemoteRunner) -> None:
        self.runner = runner

    build_candidates = _forward_method(RunnerSession.build_candidates)
    measure_candidate = _forward_method(RunnerSession.measure_candidate)
    retime_candidates = _forward_method(RunnerSession.retime_candidates)
    read_library = _forward_method(RunnerSession.read_library)
    measure_peaks = _forward_method(RunnerSession.measure_peaks)


class RemoteRunner:
    """A `Runner` in the actor with `actor_key`.

    If `shares_files`, the actor reads the service's files directly. Otherwise they are transferred.
    """

    def __init__(self, session_directory: Path, actor_key: str, shares_files: bool) -> None:
        self._session_directory, self._actor_key = session_directory, actor_key
        self._shares_files, self._is_interrupted = shares_files, False

    def call[**P, R](
        self, method: Callable[Concatenate[NodeRunner, P], R], *args: P.args, **kwargs: P.kwargs
    ) -> R:
        """Call `method`, or its override, on the actor's runner. Raise `WorkerLost` if it died."""
        request = pickle.dumps(methodcaller(method.__name__, *args, **kwargs))
        reply = call_driver(self._session_directory, Driver.call_actor, self._actor_key, request)
        result: R = pickle.loads(reply)
        if isinstance(result, Exception):
            raise result
        return result

    def open(
        self, job_spec: JobSpec, initial_recipes: Sequence[Recipe] = ()
    ) -> tuple[RunnerSession, list[BuildResult]]:
        builds = self.call(NodeRunner.open, self._transfer_files(job_spec), initial_recipes)
        return RemoteSession(self), builds

    def close(self) -> None:
        self.call(NodeRunner.close)

    def interrupt(self) -> None:
        self._is_interrupted = True
        self.call(NodeRunner.interrupt)

    def _transfer_files(self, job_spec: JobSpec) -> JobSpec:
        """Send the files that the node lacks, and return `job_spec` with the node's paths."""
        if self._shares_files:
            return job_spec
        paths = {path.name: path for path in job_spec.files if path}
        for name in self.call(NodeRunner.find_missing_files, list(paths)):
            self._send_file(paths[name])
        examples, weights = (path and Path(path.name) for path in job_spec.files)
        return replace(job_spec, examples=examples, weights=weights)

    def _send_file(self, path: Path) -> None:
        with path.open("rb") as file:
            while not self._is_interrupted:
                offset, chunk = file.tell(), file.read(_CHUNK_BYTES)
                self.call(NodeRunner.receive_chunk, path.name, offset, chunk)
                if not chunk:
                    return
        raise WorkerLost("the transfer was interrupted")
