"""Runs waiting jobs, one at a time on each node pool, so that none disturbs another.

Any number of services may schedule from one database.
"""

import logging
from contextlib import suppress
from math import inf
from threading import Event, Thread
from typing import TYPE_CHECKING

from cachetools import TTLCache
from sqlalchemy.exc import SQLAlchemyError

from storage.errors import NotFound
from storage.leases import LEASE_SECONDS, JobQueue, LeaseLost, QueueEntry
from storage.uploads import UploadStore
from tuner.jobs.context import JobContext
from workers.cluster import WorkerLost

if TYPE_CHECKING:
    from tuner.jobs.execution import JobExecution

_log = logging.getLogger(__name__)
_TICK_SECONDS, _RENEW_SECONDS = 0.5, 2.0
_RETRY_SECONDS, _LOG_INTERVAL_SECONDS = 2, 600
_STOP_TIMEOUT_SECONDS = 10
# A job whose uploads only another service has reserves its node pool this long for that service.
_RESERVATION_SECONDS = 2
# A running job is preempted by one that needs at most this fraction of its remaining time.
_PREEMPTION_FRACTION = 0.5


class Scheduler:
    """Claims, supervises and preempts jobs in a background thread."""

    def __init__(self, context: JobContext, queue: JobQueue, uploads: UploadStore) -> None:
        self._context, self._queue, self._uploads = context, queue, uploads
        clock = self._clock = context.clock
        self.executions: dict[str, JobExecution] = {}
        self.wake_event, self._closing = Event(), Event()
        self._renewal_times: dict[str, float] = {}
        self._blocked_targets: TTLCache[str, bool] = TTLCache(1024, _RETRY_SECONDS, clock)
        self._logged_reasons: TTLCache[str, str] = TTLCache(1024, _LOG_INTERVAL_SECONDS, clock)
        self._missing_uploads_since: TTLCache[str, float] = TTLCache(4096, 60, clock)
        self._thread = Thread(target=self._run_loop, name="scheduler", daemon=True)

    def start(self) -> None:
        self._thread.start()

    def stop_execution(self, job_id: str) -> None:
        if execution := self.executions.get(job_id):
            execution.stop_event.set()
            execution.done_event.wait(_STOP_TIMEOUT_SECONDS)

    def close(self) -> None:
        """Stop scheduling. Running jobs resume at the next start, or in another service."""
        self._closing.set()
        self.wake_event.set()
        self._thread.join()
        for job_id in list(self.executions):
            self.stop_execution(job_id)

    def _run_loop(self) -> None:
        was_healthy = True
        while not self._closing.is_set():
            self.wake_event.clear()
            try:
                self._schedule_jobs()
                was_healthy = True
            except Exception as error:
                if was_healthy:
                    is_expected = isinstance(error, SQLAlchemyError)
                    _log.error("the queue cannot be served: %s", error, exc_info=not is_expected)
                was_healthy = False
                self._stop_unrenewed()
            self.wake_event.wait(_TICK_SECONDS)

    def _schedule_jobs(self) -> None:
        for job_id, execution in list(self.executions.items()):
            if execution.done_event.is_set():
                del self.executions[job_id], self._renewal_times[job_id]
                self._record_blocked_target(execution)
            else:
                self._supervise_execution(execution)
        for job_id in self._queue.reclaim_jobs(list(self.executions)):
            _log.warning("a job with an expired lease was reclaimed", extra={"job": job_id})
        busy_pools = {execution.queue_entry.node_pool for execution in self.executions.values()}
        skipped_jobs = [
            job_id
            for job_id in list(self._missing_uploads_since)
            if not self._is_startable_or_reserved(job_id)
        ]
        for entry in self._queue.list_waiting(list(self._blocked_targets), skipped_jobs):
            if entry.node_pool not in busy_pools and self._try_start_job(entry):
                busy_pools.add(entry.node_pool)

    def _record_blocked_target(self, execution: JobExecution) -> None:
        if reason := execution.blocked_reason:
            self._blocked_targets[target := execution.queue_entry.target] = True
            if self._logged_reasons.get(target) != reason:
                self._logged_reasons[target] = reason
                _log.warning(
                    "a job is blocked", extra={"job": execution.lease.job_id, "reason": reason}
                )

    def _supervise_execution(self, execution: JobExecution) -> None:
        """Renew or check the lease, and preempt the job if a much shorter one can start."""
        try:
            if self._clock() - self._renewal_times[execution.lease.job_id] < _RENEW_SECONDS:
                execution.lease.raise_if_lost()
            else:
                execution.lease.renew(**execution.progress)
                self._renewal_times[execution.lease.job_id] = self._clock()
        except LeaseLost:
            execution.stop_event.set()
        if execution.is_preemptible():
            shorter_jobs = self._queue.list_shorter(
                execution.queue_entry.node_pool, _PREEMPTION_FRACTION * execution.progress["left_s"]
            )
            if any(
                self._is_startable_or_reserved(entry.id) and self._has_nodes(entry)
                for entry in shorter_jobs
            ):
                execution.preempt()

    def _stop_unrenewed(self) -> None:
        """Stop the jobs whose leases are about to expire, since another service may claim them."""
        for job_id, execution in self.executions.items():
            if self._clock() - self._renewal_times[job_id] > LEASE_SECONDS - _RENEW_SECONDS:
                execution.stop_event.set()

    def _is_startable_or_reserved(self, job_id: str) -> bool:
        """Return whether this or another service may still be expected to start the job."""
        return self._clock() - self._missing_uploads_since.get(job_id, inf) < _RESERVATION_SECONDS

    def _has_nodes(self, entry: QueueEntry) -> bool:
        with suppress(WorkerLost):
            nodes = self._context.cluster.list_known_nodes()
            return any(target.name == entry.target for node in nodes for target in node.targets)
        return False

    def _try_start_job(self, entry: QueueEntry) -> bool:
        """Claim the job if possible. Return whether its node pool is now taken or reserved."""
        # The search imports Optuna and SymPy, which a service without jobs never needs.
        from tuner.jobs.execution import JobExecution

        try:
            upload_hashes = self._context.store.get_job(entry.id).uploads
        except NotFound:
            return False
        if not all(map(self._uploads.exists, upload_hashes)):
            self._missing_uploads_since.setdefault(entry.id, self._clock())
            return self._is_startable_or_reserved(entry.id)
        if lease := self._queue.claim_job(entry.id):
            self._renewal_times[entry.id] = self._clock()
            execution = JobExecution(self._context, entry, lease, self.wake_event)
            execution.start()
            self.executions[entry.id] = execution
        return bool(lease)
