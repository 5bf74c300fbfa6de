"""One time slice of a job: from its claim until it ends, is preempted, or loses its nodes."""

import logging
from collections.abc import Iterator
from contextlib import closing, suppress
from functools import partial
from threading import Event, Thread

# Imported here so that its import is not charged to the first job's budget.
import sympy  # noqa: F401
from sqlalchemy.exc import SQLAlchemyError

from compiler.errors import UserError
from storage import models
from storage.corruption import CorruptDatabase
from storage.errors import NotFound
from storage.leases import Lease, LeaseLost, QueueEntry
from storage.models import JobState
from tuner import metrics
from tuner.analysis.subprocess_runner import AnalysisLimitError
from tuner.analysis.transfer import transfer_points
from tuner.jobs.context import JobContext
from tuner.recipes.cache_invalidation import invalidate_cached_responses
from tuner.requests import JobRequest
from tuner.search.budget import BudgetTracker
from tuner.search.case_selection import combine_best_trials
from tuner.search.example_points import iterate_example_points
from tuner.search.final_selection import FinalSelection, ServedRecipes
from tuner.search.node_session import JobStopped, NodeSession
from tuner.search.session import SearchSession
from tuner.search.trial_executor import TrialExecutor
from tuner.targets import merge_peaks, parse_target_row, should_measure_peaks
from workers.cluster import WorkerLost, find_largest_node_pool
from workers.compilation.toolchain import ToolchainError
from workers.outcome import WorkloadError

_log = logging.getLogger(__name__)
# A job that is interrupted this many times with no new trial may itself be the cause.
MAX_RETRIES = 5
_MIN_TIME_SLICE_SECONDS = 2
# A time slice lasts this multiple of its startup time, so that preemption costs little.
_TIME_SLICE_STARTUP_RATIO = 3
_PAGE_SIZE = 1000


class JobExecution:
    """Runs one time slice of a leased job in a thread. Setting `stop_event` aborts it.

    `blocked_reason` is set if an immediate retry would also fail: no node, or no database.
    """

    def __init__(
        self, context: JobContext, queue_entry: QueueEntry, lease: Lease, wake_event: Event
    ) -> None:
        self.queue_entry, self.lease = queue_entry, lease
        self._context, self._wake_event = context, wake_event
        self.stop_event, self.done_event = Event(), Event()
        self.blocked_reason: str | None = None
        self._node_pool, self._retry_count = queue_entry.node_pool, 0
        self.weights_hash: str | None = None
        self._kernel: str | None = None
        self._search: SearchSession | None = None
        self._start_time, self._startup_seconds = context.clock(), 0.0
        self._initial_trial_count = 0

    def start(self) -> None:
        """Start the thread, which releases the lease and sets `done_event` when it ends."""
        Thread(target=self._run_and_release, name=f"job {self.lease.job_id}", daemon=True).start()

    @property
    def progress(self) -> dict[str, float]:
        """The job's `spent_s` and `left_s` columns, once its search has begun."""
        if not (search := self._search):
            return {}
        return {
            "spent_s": search.budget.elapsed_seconds,
            "left_s": search.budget.estimate_seconds_left(search.log.trial_count),
        }

    def is_preemptible(self) -> bool:
        """Return whether this time slice has run a trial and has amortised its startup time."""
        search = self._search
        if (
            not search
            or search.is_finished()
            or search.log.trial_count == self._initial_trial_count
        ):
            return False
        seconds = self._context.clock() - self._start_time
        self._startup_seconds = self._startup_seconds or seconds
        return seconds > max(
            _MIN_TIME_SLICE_SECONDS, _TIME_SLICE_STARTUP_RATIO * self._startup_seconds
        )

    def preempt(self) -> None:
        if self._search:
            self._search.paused.set()

    def _run_and_release(self) -> None:
        retry_increment, changes = 0, dict[str, object]()
        try:
            self._run_and_record_result()
            changes |= self.progress
        except WorkerLost as error:
            retry_increment = int(self._counts_as_retry)
            self.blocked_reason = None if self._search else str(error)
            changes |= self.progress | {"node_pool": self._node_pool}
        except SQLAlchemyError as error:
            self.blocked_reason = f"the database is unavailable: {error}"
        except LeaseLost, NotFound, JobStopped:
            changes |= self.progress
        finally:
            self._invalidate_client_caches()
            # If this fails, the queue reclaims the job once the database is back.
            with suppress(SQLAlchemyError):
                self.lease.release(retry_increment, **changes)
            self.done_event.set()
            self._wake_event.set()

    @property
    def _counts_as_retry(self) -> bool:
        """Whether losing the nodes counts as a retry.

        A job may wait for a node to join a cluster, but none joins a service's private Ray.
        """
        return bool(self._search) or self._context.cluster.is_local

    def _run_and_record_result(self) -> None:
        try:
            if self._run_time_slice(self._context.store.get_job(self.lease.job_id)):
                self._finish_job(JobState.SUCCEEDED)
        except CorruptDatabase as error:
            self._finish_job(JobState.FAILED, str(error))
        except LeaseLost, NotFound, SQLAlchemyError, JobStopped:
            raise
        except WorkerLost as error:
            if self._search or not self._counts_as_retry or self._retry_count + 1 < MAX_RETRIES:
                raise
            self._finish_job(JobState.FAILED, str(error))
        except (OSError, UserError, ToolchainError, AnalysisLimitError, WorkloadError) as error:
            self._finish_job(JobState.FAILED, str(error))
        except Exception as error:
            _log.exception("a job failed with an internal error", extra={"job": self.lease.job_id})
            self._finish_job(JobState.FAILED, f"{type(error).__name__}: {error}")

    def _invalidate_client_caches(self) -> None:
        """Invalidate once, before the job's end is visible and its client requests the result."""
        if self._kernel:
            invalidate_cached_responses(self._context.data_directory, self._kernel)
        self._kernel = None

    def _finish_job(self, state: JobState, error: str | None = None) -> None:
        self._invalidate_client_caches()
        self.lease.finish_job(state, error)
        metrics.JOBS_ENDED.labels(state).inc()
        _log.info("a job ended", extra={"job": self.lease.job_id, "state": state, "error": error})

    def _run_time_slice(self, job: models.Job) -> bool:
        """Run trials and then the final selection. Return False if the job was preempted."""
        context, self._retry_count = self._context, job.retry_count
        if job.retry_count >= MAX_RETRIES:
            raise WorkloadError(
                f"its worker or service ended {job.retry_count} times with no new trial"
            )
        target = parse_target_row(row := context.store.get_target(job.target))
        get_runners = partial(context.cluster.get_runners, target, job.node_pool)
        if not get_runners():
            self._node_pool = (
                find_largest_node_pool(context.cluster.list_nodes(), target) or job.node_pool
            )
            raise WorkerLost(f"no node has the target {job.target}")
        self.lease.start_job()
        self._start_time, self._initial_trial_count = context.clock(), job.trial_count
        _log.info("a job's time slice began", extra={"job": job.id, "trials": job.trial_count})
        request = JobRequest.model_validate(job.request)
        analyzed_kernel = context.analysis_cache.analyze_kernel(request)
        space = analyzed_kernel.create_space(request, target)
        self.weights_hash = analyzed_kernel.weights_hash
        full_space = (
            analyzed_kernel.create_space(request.remove_narrowing(), target)
            if request.is_narrowed
            else space
        )
        similar_kernels = context.repository.find_similar_kernels(analyzed_kernel, target)
        transferred = transfer_points(analyzed_kernel.structural_key, space, similar_kernels)
        example_points = iterate_example_points(
            context.analysis_cache, analyzed_kernel, request, target, space
        )
        search = SearchSession(
            job,
            self.lease,
            request,
            space,
            [*(point for point, _ in transferred), *example_points],
            BudgetTracker(
                request.budget,
                self._start_time - job.spent_s,
                context.clock,
                len(analyzed_kernel.all_examples),
            ),
            target.threads,
            self._load_trials(job),
        )
        self._search, self._kernel = search, job.kernel
        directory = context.data_directory / "trials" / job.id
        caller = request.caller if context.cluster.is_local else None
        job_spec = analyzed_kernel.create_job_spec(target, request.seed or 0, directory, caller)
        with closing(
            TrialExecutor(search, job_spec, get_runners, context.measurement_lock, self.stop_event)
        ) as executor:
            executor.run_trials()
            if search.paused.is_set():
                return False
            if should_measure_peaks(row, search.budget.elapsed_seconds):
                executor.run_on_one_node(partial(self._measure_peaks, row))
            incumbent = context.repository.find_incumbent(
                analyzed_kernel, target, excluded_job=job.id
            )
            default_point = full_space.initial_points[0]
            served_recipes = ServedRecipes(
                incumbent.recipe if incumbent else None,
                full_space.build_recipe(default_point),
                None if request.is_narrowed or request.start is not None else default_point,
            )

            def select_winner(session: NodeSession) -> None:
                combined = combine_best_trials(search, session, job_spec)
                FinalSelection(
                    search, self.lease, context.binary_cache, served_recipes, session
                ).select_winner(combined)

            executor.run_on_one_node(select_winner)
        return True

    def _measure_peaks(self, target: models.Target, session: NodeSession) -> None:
        if peaks := session.measure_peaks():
            self._context.store.set_peaks(target.name, merge_peaks(target, peaks))

    def _load_trials(self, job: models.Job) -> Iterator[models.Trial]:
        for offset in range(0, job.trial_count, _PAGE_SIZE):
            yield from self._context.store.list_trials(job.id, _PAGE_SIZE, offset)
