"""The tuner's database operations, apart from those of a running job."""

from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from typing import Any

from sqlalchemy import (
    delete,
    func,
    select,
    union,
    update,
)
from sqlalchemy.exc import IntegrityError
from sqlalchemy.orm import QueryableAttribute, aliased, defer

from storage.errors import Conflict
from storage.models import (
    ACTIVE_STATES,
    DATABASE_CLOCK,
    Base,
    Job,
    JobState,
    Kernel,
    Recipe,
    Target,
    get_utc_now,
)
from storage.reader import IS_SELECTED, RowReader, rank_recipes

_MAX_RETRIES = 4
# The limit on the recipes that are read for one structural hash or function name.
_MAX_SIMILAR_RECIPES = 500


class Store(RowReader):
    """Reads and writes jobs, kernels, targets and recipes, with one transaction for each call."""

    def add_job(self, job: Job, kernel: Kernel, target: Target) -> Job:
        """Insert `job`, and `kernel` and `target` if new. Return the stored job.

        If another job has the same idempotency key, return that one.
        """
        attempts = iter(range(_MAX_RETRIES))
        while True:
            try:
                with self._transaction() as session:
                    for shared, key in ((kernel, kernel.fingerprint), (target, target.name)):
                        if not session.get(type(shared), key):
                            session.merge(shared)
                    session.flush()
                    session.merge(job)
                return self.get_job(job.id)
            except IntegrityError:
                # Another transaction has just added the key or a shared row, or deleted the kernel.
                if job.idempotency_key and (existing := self.find_job_by_key(job.idempotency_key)):
                    return existing
                if next(attempts, None) is None:
                    raise

    def find_job_by_key(self, key: str) -> Job | None:
        with self._transaction() as session:
            return session.scalar(select(Job).where(Job.idempotency_key == key))

    def cancel_job(self, job_id: str) -> bool:
        """Cancel a job. Return False if it had already ended."""
        statement = update(Job).where(Job.id == job_id, Job.state.in_(ACTIVE_STATES))
        with self._transaction() as session:
            statement = statement.values(state=JobState.CANCELLED, finished_at=get_utc_now())
            return session.scalar(statement.returning(Job.id)) is not None

    def delete_job(self, job_id: str) -> None:
        """Delete a job with its trials and its recipe, and its kernel if no other job uses that."""
        if (job := self.get_job(job_id)).state in ACTIVE_STATES:
            raise Conflict(f"job {job.id} is {job.state}: cancel it first")
        with self._transaction() as session:
            session.execute(delete(Recipe).where(Recipe.job == job_id))
            session.execute(delete(Job).where(Job.id == job_id))
            # The kernel's request may be this job's, and name uploads that are deleted with it.
            remaining = select(Job.request).where(Job.kernel == job.kernel).order_by(Job.created_at)
            if request := session.scalar(remaining.limit(1)):
                statement = update(Kernel).where(Kernel.fingerprint == job.kernel)
                session.execute(statement.values(request=request))
            if job.best and not job.best.is_superseded:
                same_key = Recipe.kernel == job.kernel, Recipe.target == job.target
                incumbents = select(Recipe.job).where(*same_key, IS_SELECTED, ~Recipe.is_superseded)
                if not session.scalar(incumbents.limit(1)):
                    session.execute(update(Recipe).where(*same_key).values(is_superseded=False))
        with suppress(IntegrityError), self._transaction() as session:
            session.execute(delete(Kernel).where(Kernel.fingerprint == job.kernel))

    def find_referenced_uploads(self, hashes: Collection[str]) -> set[str]:
        """Return those of `hashes` that a stored job uses."""
        columns = Job.data_hash, Job.model_hash, Job.weights_hash
        query = union(*(select(column).where(column.in_(hashes)) for column in columns))
        with self._transaction() as session:
            return set(session.scalars(query))

    def find_recipe_uploads(self) -> set[str]:
        """Return the hashes of the models and weights of each kernel that has a recipe."""
        query = select(Job.model_hash, Job.weights_hash).distinct()
        query = query.where(Job.model_hash.is_not(None), Job.kernel.in_(select(Recipe.kernel)))
        with self._transaction() as session:
            return {name for row in session.execute(query) for name in row if name}

    def adopt_jobs(
        self, host: str, get_targets: Callable[[], Collection[str]], timeout_seconds: float
    ) -> Sequence[str]:
        """Move to `host` the waiting jobs of hosts with no activity for `timeout_seconds`.

        `get_targets` gives the targets of `host`, and is called only if there is such a job.
        """
        other_job = aliased(Job)
        active_hosts = select(other_job.host).where(
            other_job.state.in_(ACTIVE_STATES) | other_job.owner.is_not(None),
            other_job.since >= DATABASE_CLOCK - timeout_seconds,
        )
        is_waiting = Job.state.in_(ACTIVE_STATES), Job.owner.is_(None)
        is_orphaned = *is_waiting, Job.host != host, Job.host.not_in(active_hosts)
        with self._transaction() as session:
            targets = set(session.scalars(select(Job.target).where(*is_orphaned).distinct()))
        if not (targets and (targets := targets.intersection(get_targets()))):
            return []
        statement = update(Job).where(*is_orphaned, Job.target.in_(targets)).values(host=host)
        with self._transaction() as session:
            options = {"synchronize_session": False}
            return session.scalars(statement.returning(Job.id), execution_options=options).all()

    def list_outdated_kernels(self, version: str) -> Sequence[str]:
        """Return the fingerprints that other versions stored, the most recently tuned first."""
        query = select(Kernel.fingerprint).join(Job).where(Kernel.version != version)
        with self._transaction() as session:
            newest = func.max(Job.created_at).desc()
            return session.scalars(query.group_by(Kernel.fingerprint).order_by(newest)).all()

    def get_kernel(self, fingerprint: str) -> Kernel:
        with self._transaction() as session:
            return session.get_one(Kernel, fingerprint)

    def rekey_kernel(self, old_key: str, new_row: Kernel) -> None:
        self._rekey_row(old_key, new_row, Kernel.fingerprint, Job.kernel, Recipe.kernel)

    def rekey_target(self, old_key: str, new_row: Target) -> None:
        self._rekey_row(old_key, new_row, Target.name, Job.target, Job.node_pool, Recipe.target)

    def _rekey_row(
        self,
        old_key: str,
        new_row: Base,
        key: QueryableAttribute[str],
        *referencing_columns: QueryableAttribute[str],
    ) -> None:
        with self._transaction() as session:
            session.merge(new_row)
            if (name := getattr(new_row, key.key)) != old_key:
                for column in referencing_columns:
                    session.execute(
                        update(column.parent).where(column == old_key).values({column: name})
                    )
                session.execute(delete(type(new_row)).where(key == old_key))

    def count_active_jobs(self) -> int:
        with self._transaction() as session:
            query = select(func.count()).where(Job.state.in_(ACTIVE_STATES))
            return session.scalar(query) or 0

    def set_peaks(self, target: str, peaks: dict[str, Any]) -> None:
        with self._transaction() as session:
            session.execute(update(Target).where(Target.name == target).values(peaks=peaks))

    def list_active_jobs(self) -> Sequence[Job]:
        """Return the queued and running jobs, oldest first."""
        with self._transaction() as session:
            query = select(Job).where(Job.state.in_(ACTIVE_STATES)).order_by(Job.created_at)
            return session.scalars(query).all()

    def list_tuned_arguments(self, function: str, target: str) -> Sequence[tuple[Any, Any]]:
        """Return `arguments` and `runtime_sizes` of each servable recipe of `function`."""
        with self._transaction() as session:
            columns = Job.request["arguments"], Job.request["runtime_sizes"]
            query = rank_recipes(select(*columns).select_from(Recipe)).where(
                Job.function == function, Recipe.target == target, ~Recipe.is_superseded
            )
            return session.execute(query.limit(_MAX_SIMILAR_RECIPES)).all()

    def list_similar_recipes(
        self, structural_hash: str
    ) -> Sequence[tuple[Recipe, Kernel, Target, float | None]]:
        """Return the recipes for kernels with `structural_hash`, preferred ones first.

        Each comes with its kernel, its target and its job's `baseline_ms`.
        """
        with self._transaction() as session:
            query = (
                rank_recipes(select(Recipe, Kernel, Target, Job.baseline_ms).select_from(Recipe))
                .join(Kernel, Kernel.fingerprint == Recipe.kernel)
                .join(Target, Target.name == Recipe.target)
                .where(Kernel.structural_hash == structural_hash, ~Recipe.is_superseded)
            )
            query = query.options(defer(Kernel.request), defer(Recipe.recipe))
            return session.execute(query.limit(_MAX_SIMILAR_RECIPES)).all()
