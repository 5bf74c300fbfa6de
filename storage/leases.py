"""The job queue. A service leases a job, and with it the job's node pool, while it runs it.

Every write of a running job checks the lease, so a service that has lost one cannot write.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any

from sqlalchemy import ColumnElement, Engine, bindparam, delete, func, insert, select, update
from sqlalchemy.exc import IntegrityError
from sqlalchemy.orm import Session, sessionmaker

from storage.models import ACTIVE_STATES, DATABASE_CLOCK, Job, JobState, Recipe, Trial, get_utc_now

LEASE_SECONDS = 10
_MAX_LISTED_JOBS = 64
_IS_WAITING = Job.state.in_(ACTIVE_STATES), Job.owner.is_(None)
# Building these for each trial would take longer than running them.
_INSERT_TRIAL = insert(Trial)
_INCREMENT_TRIAL_COUNT = (
    update(Job)
    .where(
        Job.id == bindparam("job"), Job.owner == bindparam("lease_owner"), Job.finished_at.is_(None)
    )
    .where(Job.trial_count == bindparam("number"))
    .values(
        trial_count=Job.trial_count + 1,
        spent_s=bindparam("elapsed"),
        retry_count=0,
        since=DATABASE_CLOCK,
    )
)


class LeaseLost(Exception):
    """The job has ended, or another service has taken it over."""


@dataclass(frozen=True)
class QueueEntry:
    """A job that waits for a lease. `left_s` is its estimated remaining time."""

    id: str
    target: str
    node_pool: str
    left_s: float


class JobQueue:
    """Lists and leases the jobs of `host`.

    `service_id` identifies this service across restarts, and `instance_id` identifies one start.
    """

    def __init__(self, engine: Engine, service_id: str, instance_id: str, host: str = "") -> None:
        self._is_on_host = Job.host == host
        self._transaction = sessionmaker(engine, expire_on_commit=False).begin
        self._service_id, self.owner = service_id, f"{service_id}:{instance_id}"

    def list_waiting(
        self, excluded_targets: Sequence[str] = (), excluded_jobs: Sequence[str] = ()
    ) -> list[QueueEntry]:
        """Return the waiting jobs of free node pools, by priority.

        Priority is waiting time over remaining time, so no job starves.
        """
        busy_pools = (
            select(Job.node_pool).where(Job.owner.is_not(None), self._is_on_host).correlate(None)
        )
        return self._list_by_priority(
            Job.node_pool.not_in(busy_pools),
            Job.target.not_in(excluded_targets),
            Job.id.not_in(excluded_jobs),
        )

    def list_shorter(self, node_pool: str, left_s: float) -> list[QueueEntry]:
        """Return the waiting jobs of `node_pool` that need at most `left_s` seconds."""
        return self._list_by_priority(Job.node_pool == node_pool, Job.left_s <= left_s)

    def claim_job(self, job_id: str) -> Lease | None:
        """Return a lease, or None if the job is not waiting or its node pool is busy."""
        claim = (
            update(Job)
            .where(Job.id == job_id, *_IS_WAITING)
            .values(owner=self.owner, since=DATABASE_CLOCK)
        )
        # A unique index lets only one job of a node pool have an owner.
        with suppress(IntegrityError), self._transaction() as session:
            if session.scalar(claim.returning(Job.id)):
                return Lease(self._transaction, job_id, self.owner)
        return None

    def reclaim_jobs(self, running_jobs: Sequence[str]) -> Sequence[str]:
        """Release orphaned jobs, and return their ids.

        A job is orphaned if its service has died, or if this one failed to release it.
        """
        is_dead = Job.owner.startswith(f"{self._service_id}:") | (
            Job.since < DATABASE_CLOCK - LEASE_SECONDS
        )
        orphaned = Job.owner.is_not(None), Job.id.not_in(running_jobs), is_dead
        with self._transaction() as session:
            if not session.scalar(select(Job.id).where(*orphaned).limit(1)):
                return []
            freed = (
                update(Job)
                .where(*orphaned)
                .values(owner=None, since=DATABASE_CLOCK, retry_count=Job.retry_count + 1)
            )
            return session.scalars(freed.returning(Job.id)).all()

    def _list_by_priority(self, *conditions: ColumnElement[bool]) -> list[QueueEntry]:
        query = select(Job.id, Job.target, Job.node_pool, Job.left_s).where(self._is_on_host)
        priority = (DATABASE_CLOCK - Job.since + 1) / Job.left_s
        query = query.where(*_IS_WAITING, *conditions).order_by(priority.desc(), Job.created_at)
        with self._transaction() as session:
            return [QueueEntry(*row) for row in session.execute(query.limit(_MAX_LISTED_JOBS))]


class Lease:
    """Write access to one job. All methods but `release` raise `LeaseLost` once it is lost."""

    def __init__(self, transaction: Callable[[], Any], job_id: str, owner: str) -> None:
        self._transaction, self.job_id, self._owner = transaction, job_id, owner
        self._is_owned = Job.id == job_id, Job.owner == owner
        self._is_held = *self._is_owned, Job.state.in_(ACTIVE_STATES)

    def raise_if_lost(self) -> None:
        with self._transaction() as session:
            if not session.scalar(select(Job.id).where(*self._is_held)):
                raise LeaseLost

    def start_job(self) -> None:
        self._update_job(
            state=JobState.RUNNING, started_at=func.coalesce(Job.started_at, get_utc_now())
        )

    def renew(self, **progress: float) -> None:
        """Extend the lease. `progress` holds `spent_s` and `left_s`, once the search has begun."""
        self._update_job(**progress)

    def finish_job(self, state: JobState, error: str | None = None) -> None:
        self._update_job(state=state, error=error, finished_at=get_utc_now())

    def release(self, retry_increment: int = 0, **changes: object) -> None:
        """End the lease. A job that has not ended waits for its next time slice."""
        values = {
            "owner": None,
            "since": DATABASE_CLOCK,
            "retry_count": Job.retry_count + retry_increment,
            **changes,
        }
        with self._transaction() as session:
            session.execute(update(Job).where(*self._is_owned).values(values))

    def set_baseline(self, ms: float) -> None:
        self._update_job(baseline_ms=ms)

    def set_disturbed(self, is_disturbed: bool) -> None:
        self._update_job(is_disturbed=is_disturbed)

    def add_trial(self, trial: Trial, best: Recipe | None = None) -> None:
        """Insert `trial`, and store `best` in the same transaction if it is not None."""
        row = {name: value for name, value in vars(trial).items() if name in Trial.__table__.c}
        keys = {"job": self.job_id, "lease_owner": self._owner, "number": trial.number}
        with self._transaction() as session:
            connection = session.connection()
            result = connection.execute(_INCREMENT_TRIAL_COUNT, keys | {"elapsed": trial.elapsed_s})
            if not result.rowcount:
                raise LeaseLost
            connection.execute(_INSERT_TRIAL, row)
            if best:
                session.merge(best)

    def set_best(self, best: Recipe) -> None:
        with self._begin_transaction() as session:
            session.merge(best)

    def set_incumbent(self, best: Recipe) -> None:
        """Store `best`, and mark the other recipes for its kernel and target as superseded."""
        statement = update(Recipe).where(Recipe.kernel == best.kernel, Recipe.target == best.target)
        with self._begin_transaction() as session:
            session.execute(statement.values(is_superseded=True))
            session.merge(best)

    def withhold_other_recipes(self, best: Recipe) -> None:
        """Stop serving the recipes that other jobs found for the kernel and target of `best`."""
        others = (
            Recipe.kernel == best.kernel,
            Recipe.target == best.target,
            Recipe.job != self.job_id,
        )
        with self._begin_transaction() as session:
            session.execute(update(Recipe).where(*others).values(is_withheld=True))

    def delete_best(self) -> None:
        with self._begin_transaction() as session:
            session.execute(delete(Recipe).where(Recipe.job == self.job_id))

    def _update_job(self, **values: object) -> None:
        with self._begin_transaction(**values):
            pass

    @contextmanager
    def _begin_transaction(self, **values: object) -> Iterator[Session]:
        """Renew the lease and set the job's `values`, then yield the same transaction's session."""
        statement = update(Job).where(*self._is_held).values(since=DATABASE_CLOCK, **values)
        with self._transaction() as session:
            if not session.scalar(
                statement.returning(Job.id), execution_options={"synchronize_session": False}
            ):
                raise LeaseLost
            yield session
