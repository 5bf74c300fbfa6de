"""Constructs and connects the components of a running tuner."""

import logging
import os
import secrets
import time
from collections.abc import Callable
from contextlib import AbstractContextManager, suppress
from pathlib import Path
from threading import Event, Thread

from sqlalchemy.exc import SQLAlchemyError

from compiler.target import Target
from storage.engine import open_database
from storage.errors import Conflict
from storage.leases import LEASE_SECONDS, JobQueue
from storage.logins import LoginStore
from storage.queries import Queries
from storage.store import Store
from storage.uploads import MAX_BYTES, UploadStore, UploadWriter
from tuner.analysis.cache import AnalysisCache
from tuner.analysis.subprocess_runner import AnalysisRunner
from tuner.job_reports import JobReports
from tuner.jobs.context import JobContext
from tuner.jobs.manager import JobManager, QueueFull
from tuner.jobs.scheduler import Scheduler
from tuner.kernel_service import KernelService
from tuner.measurement_lock import MeasurementLock
from tuner.recipes.binary_cache import BinaryCache
from tuner.recipes.key_migration import rekey_kernels, rekey_targets
from tuner.recipes.lookup import RecipeLookup
from tuner.recipes.repository import RecipeRepository
from tuner.recipes.verified_builds import VerifyingBuilder
from tuner.responses import Worker
from tuner.targets import TargetResolver
from workers.cluster import Cluster, WorkerLost
from workers.compilation.toolchain import ToolchainError

_ADOPTION_INTERVAL_SECONDS = 2

_log = logging.getLogger(__name__)


class Service:
    """A running tuner. Concurrent services in one `data_directory` differ in `slot_number`.

    Services with different data directories may share a `database` URL and an `uploads` directory.

    The API uses the methods, `kernels`, `jobs`, `reports`, `logins` and the read-only `queries`.
    """

    def __init__(
        self,
        data_directory: Path,
        cluster: Cluster,
        database: str | None = None,
        uploads: Path | None = None,
        slot_number: int = 1,
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        self.cluster, self.is_local = cluster, cluster.is_local
        self._engine = open_database(database or data_directory / "tilewright.db")
        self.store, self.queries = Store(self._engine), Queries(self._engine)
        self.logins = LoginStore(self._engine)
        rekey_targets(self.store)
        self.uploads = UploadStore(uploads or data_directory / "uploads")
        self.targets = TargetResolver(cluster, self.store)

        lock = MeasurementLock(cluster.is_local)
        runner = AnalysisRunner(lock)
        self.analysis_cache = cache = AnalysisCache(runner, self.uploads)
        self.binary_cache = BinaryCache(lock)
        self.repository = RecipeRepository(self.store, cache)
        self.recipe_lookup = RecipeLookup(self.store, self.repository, cache, lock)
        self.builds = VerifyingBuilder(runner, cache, self.binary_cache, lock)

        context = JobContext(
            store=self.store,
            analysis_runner=runner,
            analysis_cache=cache,
            repository=self.repository,
            binary_cache=self.binary_cache,
            cluster=cluster,
            measurement_lock=lock,
            data_directory=data_directory,
            clock=clock,
        )
        self._host = os.uname().nodename if cluster.is_local else ""
        identity = f"{_get_directory_identity(data_directory)}-{slot_number}"
        queue = JobQueue(self._engine, identity, secrets.token_hex(4), self._host)
        self._scheduler = Scheduler(context, queue, self.uploads)
        self._scheduler.start()
        self.jobs = JobManager(context, self.uploads, self.targets, self._scheduler, self._host)
        self.kernels = KernelService(
            self.targets, self.uploads, runner, cache, self.recipe_lookup, self.builds, self.jobs
        )
        self.reports = JobReports(self.queries, runner, cache, lock)

        self._closing = Event()
        self.migration_thread = Thread(target=self._rekey_kernels, daemon=True)
        self.migration_thread.start()
        Thread(target=self._adopt_jobs_until_closed, name="adoption", daemon=True).start()

    def admit_upload(self) -> AbstractContextManager[UploadWriter]:
        """Evict unused uploads, and return the context of a new one, or raise `QueueFull`."""
        self.jobs.prune_uploads()
        if self.uploads.is_full():
            raise QueueFull(
                f"uploads that are new or in use have reached the limit of {MAX_BYTES >> 30} GiB"
            )
        return self.uploads.receive_upload()

    def get_upload_path(self, name: str) -> Path:
        return self.uploads.get_path(name)

    def delete_upload(self, name: str) -> int:
        """Delete an upload and return its size in bytes. Raise `Conflict` if a job uses it."""
        size = self.uploads.get_path(name).stat().st_size
        if not self.jobs.discard_upload(name):
            raise Conflict(f"a job uses the upload `{name}`: delete that job")
        return size

    def list_workers(self, start_cluster: bool) -> list[Worker]:
        """Return one entry for each target of each node, and one for each node with no target."""
        nodes = self.cluster.list_nodes() if start_cluster else self.cluster.list_known_nodes()
        busy_targets = self.queries.list_busy_targets()
        return [
            Worker(
                id=node.id,
                address=node.address,
                target=target.name if target else None,
                hardware=target,
                load=busy_targets.count(target.name) if target else 0,
                refusal=node.rejection_reason,
            )
            for node in nodes
            for target in list[Target | None](node.targets) or [None]
        ]

    def list_worker_targets(self) -> list[Target]:
        """Return the targets of the known nodes, or an empty list if they cannot be listed."""
        with suppress(ToolchainError, WorkerLost):
            return [target for node in self.cluster.list_known_nodes() for target in node.targets]
        return []

    def is_busy(self) -> bool:
        return bool(self._scheduler.executions)

    def close(self) -> None:
        self._closing.set()
        self._scheduler.close()
        self.cluster.close()
        self._engine.dispose()

    def _rekey_kernels(self) -> None:
        try:
            rekey_kernels(self.store, self.analysis_cache, self._closing)
        except SQLAlchemyError as error:
            _log.error("the stored kernels could not be rekeyed", extra={"reason": str(error)})

    def _adopt_jobs_until_closed(self) -> None:
        """Take over the jobs of hosts whose services have ended, if this one has their targets."""

        def get_targets() -> set[str]:
            return {target.name for target in self.list_worker_targets()}

        while not self._closing.is_set():
            with suppress(OSError, SQLAlchemyError):
                for job_id in self.store.adopt_jobs(self._host, get_targets, LEASE_SECONDS):
                    _log.info("a job of another host was adopted", extra={"job": job_id})
            self._closing.wait(_ADOPTION_INTERVAL_SECONDS)


def _get_directory_identity(data_directory: Path) -> str:
    """Return an id that survives a restart, but differs for a copy or on another machine."""
    boot_id = Path("/proc/sys/kernel/random/boot_id").read_text().strip()
    status = data_directory.stat()
    return f"{boot_id}-{status.st_dev}-{status.st_ino}"
