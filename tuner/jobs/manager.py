"""Submitting, cancelling and deleting jobs."""

import json
import logging
import secrets
from contextlib import suppress
from hashlib import sha256
from threading import Lock

from compiler.errors import KernelError, UserError
from storage import models
from storage.errors import Conflict
from storage.uploads import UploadStore
from tuner import metrics
from tuner.analysis import tasks
from tuner.analysis.analyzed_kernel import encode_arguments
from tuner.analysis.subprocess_runner import AnalysisLimitError
from tuner.jobs.context import JobContext
from tuner.jobs.scheduler import Scheduler
from tuner.recipes.cache_invalidation import invalidate_cached_responses, remove_cached_weights
from tuner.recipes.key_migration import create_kernel_row
from tuner.requests import JobRequest
from tuner.targets import TargetResolver, create_target_row
from workers.cluster import find_largest_node_pool

MAX_ACTIVE_JOBS = 10_000

_log = logging.getLogger(__name__)


class QueueFull(Exception):
    """The limit on active jobs, or on the size of the uploads, is reached."""


class JobManager:
    """Validates and stores jobs, and removes the uploads that they no longer use."""

    def __init__(
        self,
        context: JobContext,
        uploads: UploadStore,
        targets: TargetResolver,
        scheduler: Scheduler,
        host: str,
    ) -> None:
        self._store, self._data_directory = context.store, context.data_directory
        self._analysis_runner = context.analysis_runner
        self._analysis_cache = context.analysis_cache
        self._uploads, self._targets, self._scheduler = uploads, targets, scheduler
        self._host = host
        # A deletion must not remove an upload between a submission's check and its commit.
        self._upload_lock = Lock()

    def submit_job(self, request: JobRequest, idempotency_key: str | None = None) -> models.Job:
        """Validate and queue a job. A repeated `idempotency_key` returns the existing job."""
        request_hash = sha256(request.model_dump_json().encode()).hexdigest()
        job = (
            idempotency_key and self._store.find_job_by_key(idempotency_key)
        ) or self._create_job(request, idempotency_key, request_hash)
        if job.request_hash != request_hash:
            raise Conflict(f"this Idempotency-Key is that of job {job.id}, whose request differs")
        return job

    def cancel_job(self, job_id: str) -> models.Job:
        if self._store.cancel_job(job_id):
            metrics.JOBS_ENDED.labels(models.JobState.CANCELLED).inc()
            self._scheduler.stop_execution(job_id)
        return self._store.get_job(job_id)

    def delete_job(self, job_id: str) -> None:
        """Delete a job, and the uploads that no other job uses."""
        job = self._store.get_job(job_id)
        self._store.delete_job(job_id)
        invalidate_cached_responses(self._data_directory, job.kernel)
        hashes = job.uploads | set(filter(None, [self._find_weights_hash(job)]))
        with self._upload_lock:
            referenced = self._store.find_referenced_uploads(hashes)
            # A remaining job of this model may be too old to have recorded its weights.
            if job.model_hash in referenced:
                hashes = job.uploads
            for name in hashes - referenced:
                self._uploads.remove_upload(name)
                remove_cached_weights(self._data_directory, name)

    def discard_upload(self, name: str) -> bool:
        """Remove an upload, unless a job uses it. Return whether it was removed."""
        with self._upload_lock:
            if self._store.find_referenced_uploads([name]):
                return False
            self._uploads.remove_upload(name)
            return True

    def prune_uploads(self) -> None:
        """Evict old uploads, except those of active jobs and of kernels that have a recipe."""

        def get_referenced_uploads() -> set[str | None]:
            executions = list(self._scheduler.executions.values())
            weights = {execution.weights_hash for execution in executions}
            active = (job.uploads | {job.weights_hash} for job in self._store.list_active_jobs())
            return weights.union(*active, self._store.find_recipe_uploads())

        self._uploads.evict_unused(get_referenced_uploads)

    def _find_weights_hash(self, job: models.Job) -> str | None:
        if job.model_hash and not job.weights_hash:
            with suppress(OSError, UserError, AnalysisLimitError):
                return self._analysis_cache.analyze_stored_request(job.request).weights_hash
        return job.weights_hash

    def _store_job(
        self, job: models.Job, kernel: models.Kernel, target: models.Target
    ) -> models.Job:
        with self._upload_lock:
            if missing := [name for name in job.uploads if not self._uploads.exists(name)]:
                raise KernelError(f"the upload `{missing[0]}` was deleted: send it again")
            return self._store.add_job(job, kernel, target)

    def _create_job(
        self, request: JobRequest, idempotency_key: str | None, request_hash: str
    ) -> models.Job:
        if self._store.count_active_jobs() >= MAX_ACTIVE_JOBS:
            raise QueueFull(f"{MAX_ACTIVE_JOBS:,} jobs are waiting, which is the limit")
        analyzed_kernel = self._analysis_cache.analyze_request(request)
        target, nodes = self._targets.resolve_with_nodes(request)
        largest_node = max(
            (node.info for node in nodes if node.info), key=lambda node: node.memory_bytes
        )
        self._analysis_runner.run_task(
            tasks.check_job, analyzed_kernel, request, target, largest_node
        )
        seed = secrets.randbits(32) if request.seed is None else request.seed
        arguments, *examples = (
            encode_arguments(example.arguments) for example in analyzed_kernel.all_examples
        )
        request = request.model_copy(
            update={
                "seed": seed,
                "arguments": arguments,
                "examples": examples,
                "runtime_sizes": analyzed_kernel.runtime_sizes,
            }
        )
        stored_request = json.loads(request.model_dump_json())
        job = self._store_job(
            models.Job(
                id=secrets.token_hex(6),
                kernel=analyzed_kernel.fingerprint,
                target=target.name,
                node_pool=find_largest_node_pool(nodes, target),
                function=analyzed_kernel.function,
                signature=analyzed_kernel.signature,
                request=stored_request,
                left_s=request.budget.estimate_remaining_seconds(),
                idempotency_key=idempotency_key,
                request_hash=request_hash,
                host=self._host,
                data_hash=request.data,
                model_hash=request.kernel.model,
                weights_hash=analyzed_kernel.weights_hash,
            ),
            create_kernel_row(analyzed_kernel, stored_request),
            create_target_row(target),
        )
        _log.info("a job was submitted", extra={"job": job.id, "target": job.target})
        self._scheduler.wake_event.set()
        return job
