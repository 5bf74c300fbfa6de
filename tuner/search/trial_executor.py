"""Runs a job's trials on all nodes of its target. Nodes may join and leave during the job."""

import logging
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from contextlib import suppress
from threading import Event

from compiler.scheduling.recipe import Recipe
from tuner.measurement_lock import MeasurementLock
from tuner.search.node_session import NodeSession, raise_if_stopped
from tuner.search.session import SearchSession
from workers.cluster import WorkerLost
from workers.compilation.toolchain import ToolchainError
from workers.outcome import BuildResult, WorkloadError
from workers.runner import JobSpec, Runner

_log = logging.getLogger(__name__)
_POLL_SECONDS = 0.2
_MAX_NODES = 1024
# These may be specific to one node, such as a full disk, so the other nodes continue.
_NODE_ERRORS = (OSError, ToolchainError, WorkerLost, WorkloadError)


class TrialExecutor:
    """Drives each node from its own thread.

    `get_runners` returns the target's current nodes. Setting `stop_event` interrupts their work.
    """

    def __init__(
        self,
        search: SearchSession,
        job_spec: JobSpec,
        get_runners: Callable[[], Mapping[str, Runner]],
        measurement_lock: MeasurementLock,
        stop_event: Event,
    ) -> None:
        self._search, self._job_spec, self._get_runners = search, job_spec, get_runners
        self._measurement_lock, self._stop_event = measurement_lock, stop_event
        self._thread_pool = ThreadPoolExecutor(_MAX_NODES, "node session")
        self._runners: dict[str, Runner] = {}
        self._sessions: dict[str, NodeSession] = {}
        self._running_nodes: dict[Future[None], str] = {}
        self._node_errors: dict[str, BaseException] = {}

    def run_trials(self) -> None:
        """Run until the search ends. If all nodes fail, raise the last error."""
        self._add_nodes()
        while self._running_nodes:
            self._collect_finished()
            if self._running_nodes and not self._search.is_finished():
                with suppress(WorkerLost):
                    self._add_nodes()
        raise_if_stopped(self._stop_event)
        if not self._runners:
            raise WorkerLost("no node has the job's target")
        if len(self._node_errors) == len(self._runners):
            raise next(reversed(self._node_errors.values()))

    def run_on_one_node(self, task: Callable[[NodeSession], None]) -> None:
        """Run `task` on a node that has not failed, preferring one that has a session."""
        usable_nodes = (node for node in self._runners if node not in self._node_errors)
        node = max(usable_nodes, key=lambda node: node in self._sessions)

        def open_and_run() -> None:
            session, _ = self._build_on_node(node, [])
            task(session)

        future = self._thread_pool.submit(open_and_run)
        self._running_nodes[future] = node
        while self._running_nodes:
            self._collect_finished()
        raise_if_stopped(self._stop_event)
        future.result()

    def close(self) -> None:
        if self._running_nodes:
            self._stop_event.set()
        while self._running_nodes:
            with suppress(Exception):
                self._collect_finished()
        for runner in self._runners.values():
            with suppress(WorkerLost):
                runner.close()
        self._thread_pool.shutdown()

    def _add_nodes(self) -> None:
        for node, runner in self._get_runners().items():
            if node not in self._runners:
                self._runners[node] = runner
                self._running_nodes[self._thread_pool.submit(self._run_batches, node)] = node

    def _run_batches(self, node: str) -> None:
        """Build and measure batches until the search ends. Unfinished trials are requeued."""
        queue = self._search.queue
        while batch := queue.take_batch():
            try:
                session, builds = self._build_on_node(node, [trial.recipe for trial in batch])
                for build in builds:
                    if self._search.is_finished():
                        break
                    outcome = session.measure_build(build)
                    if outcome.ms is not None and not outcome.is_disturbed:
                        session.retime_disturbed_best(outcome.ms)
                    queue.complete_trial(batch[0], outcome)
                    del batch[0]
            finally:
                queue.requeue_trials(batch)

    def _build_on_node(
        self, node: str, recipes: Sequence[Recipe]
    ) -> tuple[NodeSession, list[BuildResult]]:
        """Return the session of `node` and the builds of `recipes`.

        The first builds overlap the opening of the session, which on a CPU measures the baseline.
        """
        if session := self._sessions.get(node):
            return session, session.build_candidates(recipes)
        # On a GPU, the untransformed program would run in one thread.
        has_baseline = not self._job_spec.target.gpu
        baseline_recipe: Recipe = []
        runner_session, builds = self._runners[node].open(
            self._job_spec, [baseline_recipe, *recipes] if has_baseline else recipes
        )
        log = self._search.log
        session = NodeSession(runner_session, log, self._measurement_lock, self._stop_event)
        self._sessions[node] = session
        if has_baseline:
            log.record_baseline(session.measure_build(builds.pop(0), is_baseline=True))
        return session, builds

    def _collect_finished(self) -> None:
        if self._stop_event.is_set():
            self._search.paused.set()
            # Repeated on each poll, because a trial may start before its thread sees the pause.
            for node in self._running_nodes.values():
                with suppress(WorkerLost):
                    self._runners[node].interrupt()
        for future in wait(self._running_nodes, _POLL_SECONDS, FIRST_COMPLETED).done:
            node, error = self._running_nodes.pop(future), future.exception()
            if error and not self._stop_event.is_set():
                if not isinstance(error, _NODE_ERRORS):
                    raise error
                _log.warning("a job failed on a node", extra={"reason": str(error)})
                self._node_errors[node] = error
