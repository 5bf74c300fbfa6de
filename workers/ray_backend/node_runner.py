"""A runner on a Ray node, which shares no files with the service."""

import os
import secrets
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

from compiler.scheduling.recipe import Recipe
from workers.cluster import NodeInfo, WorkerLost
from workers.local_cluster import detect_node_info
from workers.local_runner import LocalRunner
from workers.outcome import BuildResult
from workers.ray_backend.work_directory import WorkDirectory
from workers.runner import JobSpec, Runner, RunnerSession


class NodeRunner:
    """Keeps the session of `runner` on the node, since a session cannot be pickled.

    It receives example data and weights by hash, and stores them until `close`.
    """

    def __init__(self, runner: Runner | None = None) -> None:
        self._work_directory = WorkDirectory(Path(os.environ["TILEWRIGHT_WORK"]))
        self._files_directory = self._work_directory.path / "files"
        self._files_directory.mkdir()
        self._runner = runner or LocalRunner()
        self._session: RunnerSession | None = None

    def get_node_info(self) -> NodeInfo:
        return detect_node_info()

    def find_missing_files(self, names: Sequence[str]) -> list[str]:
        return [name for name in names if not (self._files_directory / name).exists()]

    def receive_chunk(self, name: str, offset: int, chunk: bytes) -> None:
        """Write `chunk` at `offset` of the file `name`. An empty chunk completes the file."""
        partial_path = self._files_directory / "partial"
        with partial_path.open("ab" if offset else "wb") as file:
            file.write(chunk)
        if not chunk:
            partial_path.replace(self._files_directory / name)

    def open(self, job_spec: JobSpec, initial_recipes: Sequence[Recipe] = ()) -> list[BuildResult]:
        """Open a job, in which relative paths refer to received files."""
        examples, weights = (path and self._files_directory / path for path in job_spec.files)
        directory = self._work_directory.path / secrets.token_hex(6)
        job_spec = replace(job_spec, examples=examples, weights=weights, directory=directory)
        self._session = None
        self._session, builds = self._runner.open(job_spec, initial_recipes)
        return builds

    def call_session[R](self, request: Callable[[RunnerSession], R]) -> R:
        """Apply `request` to the open job's session."""
        if not (session := self._session):
            raise WorkerLost("the job's session on the worker was closed")
        return request(session)

    def interrupt(self) -> None:
        self._runner.interrupt()

    def close(self) -> None:
        self._session = None
        self._runner.close()
        for path in self._files_directory.iterdir():
            path.unlink()
