"""Read-only queries for browsing jobs, trials and recipes."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from sqlalchemy import (
    ColumnElement,
    SQLColumnExpression,
    Text,
    cast,
    func,
    or_,
    select,
    type_coerce,
)
from sqlalchemy.orm import defer

from storage.errors import NotFound
from storage.models import Job, JobState, Recipe, Trial
from storage.reader import RECIPE_ORDER, RowReader, paginate_trials, rank_recipes

SORTABLE_COLUMNS = ("number", "state", "ms", "elapsed_s")
_BATCH_SIZE = 2000
_MAX_SEARCH_WORDS = 16


@dataclass(frozen=True)
class FailureGroup:
    """The failed trials of a job that have the same `state` and `message`."""

    state: str
    message: str | None
    count: int
    first_trial: int


def _build_search_conditions(search: str) -> list[ColumnElement[bool]]:
    """Return conditions that find each word in a job's id, function, signature or target."""
    columns = Job.id, Job.function, Job.target, type_coerce(cast(Job.signature, Text), Job.id.type)
    words = search.split()[:_MAX_SEARCH_WORDS]
    return [or_(*(column.icontains(word, autoescape=True) for column in columns)) for word in words]


class Queries(RowReader):
    """The read-only queries of the HTTP routes and the dashboard."""

    def list_jobs(
        self, limit: int, offset: int, search: str = "", **filters: str | None
    ) -> tuple[Sequence[Job], int]:
        """Return a page of jobs, newest first, and the total count.

        `filters` are required column values. Empty ones are ignored.
        """
        conditions = [
            *_build_search_conditions(search),
            *(getattr(Job, name) == value for name, value in filters.items() if value),
        ]
        page = select(Job).where(*conditions).order_by(Job.created_at.desc(), Job.id)
        with self._transaction() as session:
            total = session.scalar(select(func.count(Job.id)).where(*conditions)) or 0
            return session.scalars(page.limit(limit).offset(offset)).all(), total

    def count_jobs_by_state(self) -> dict[str, int]:
        with self._transaction() as session:
            return dict(session.execute(select(Job.state, func.count()).group_by(Job.state)).all())

    def list_busy_targets(self) -> Sequence[str]:
        """Return the target of each job that is running now."""
        with self._transaction() as session:
            query = select(Job.target).where(Job.owner.is_not(None), Job.state == JobState.RUNNING)
            return session.scalars(query).all()

    def list_trials_as_json(self, job_id: str, limit: int, offset: int) -> list[str]:
        """Return a page of trials as JSON texts, without the cost of parsing their recipes."""
        scalar_columns = (
            Trial.number,
            Trial.state,
            Trial.ms,
            Trial.example_ms,
            Trial.message,
            Trial.elapsed_s,
            Trial.is_disturbed,
        )
        query = select(cast(Trial.parameters, Text), cast(Trial.recipe, Text), *scalar_columns)
        page = paginate_trials(query, job_id, limit, offset)
        with self._transaction() as session:
            rows = session.connection().execute(page).all()
        names = [column.key for column in scalar_columns]
        return [
            json.dumps(dict(zip(names, values, strict=True))).removesuffix("}")
            + f', "parameters": {parameters}, "recipe": {recipe}}}'
            for parameters, recipe, *values in rows
        ]

    def get_trial(self, job_id: str, number: int) -> Trial:
        with self._transaction() as session:
            if trial := session.get(Trial, (job_id, number)):
                return trial
        raise NotFound(f"job {job_id} has no trial {number}")

    def get_timeline(self, job_id: str, start: int) -> Sequence[Sequence[float | None]]:
        """Return the elapsed seconds and the time in ms of each trial, from number `start` on."""
        query = select(Trial.elapsed_s, Trial.ms).where(Trial.job == job_id, Trial.number >= start)
        with self._transaction() as session:
            return list(map(tuple, session.connection().execute(query.order_by(Trial.number))))

    def group_failures(self, job_id: str) -> list[FailureGroup]:
        """Return the failed trials grouped by state and message, the largest group first."""
        query = select(
            Trial.state, Trial.message, count := func.count(), first_trial := func.min(Trial.number)
        )
        query = query.where(Trial.job == job_id, Trial.ms.is_(None)).group_by(
            Trial.state, Trial.message
        )
        with self._transaction() as session:
            return [
                FailureGroup(*row)
                for row in session.execute(query.order_by(count.desc(), first_trial))
            ]

    def sample_trials(self, job_id: str, stride: int, fastest_count: int) -> list[Trial]:
        """Return every `stride`-th trial and the `fastest_count` fastest, sorted by time.

        Failed trials are omitted, and recipes are not loaded.
        """
        timed = Trial.job == job_id, Trial.ms.is_not(None)
        fastest_numbers = select(Trial.number).where(*timed).order_by(Trial.ms).limit(fastest_count)
        with self._transaction() as session:
            is_chosen = (Trial.number % stride == 0) | Trial.number.in_(
                session.scalars(fastest_numbers).all()
            )
            query = select(Trial).where(*timed, is_chosen).options(defer(Trial.recipe))
            return list(session.scalars(query.order_by(Trial.ms)))

    def list_sorted_trials(
        self,
        job_id: str,
        key: str | tuple[str, type],
        descending: bool,
        state: str | None,
        limit: int,
        offset: int,
    ) -> tuple[Sequence[Trial], int]:
        """Return a page of trials and the total count.

        `key` is in `SORTABLE_COLUMNS`, or is a knob's name and the type of its values.
        """
        column: SQLColumnExpression[Any]
        if isinstance(key, str):
            column = getattr(Trial, key)
        else:
            value = Trial.parameters[key[0]]
            column = value.as_float() if key[1] is int else value.as_string()
        conditions = [Trial.job == job_id, *([Trial.state == state] if state else [])]
        order = (column.desc() if descending else column.asc()).nulls_last(), Trial.number
        # Sort only the numbers, so that the database does not copy the recipes.
        numbers = (
            select(Trial.number).where(*conditions).order_by(*order).limit(limit).offset(offset)
        )
        with self._transaction() as session:
            page = select(Trial).where(
                *conditions, Trial.number.in_(session.scalars(numbers).all())
            )
            total = session.scalar(select(func.count()).where(*conditions)) or 0
            return session.scalars(page.order_by(*order)).all(), total

    def iterate_trial_batches(self, job_id: str) -> Iterator[Sequence[Trial]]:
        """Yield all trials in batches, without recipes. No transaction spans a yield."""
        start, query = 0, select(Trial).where(Trial.job == job_id).options(defer(Trial.recipe))
        while True:
            with self._transaction() as session:
                remaining = query.where(Trial.number >= start).order_by(Trial.number)
                batch = session.scalars(remaining.limit(_BATCH_SIZE)).all()
            if not batch:
                return
            yield batch
            start += len(batch)

    def list_incumbents(
        self, search: str, limit: int, offset: int
    ) -> tuple[list[tuple[Job, int]], int]:
        """Return a page of entries, one for each kernel and target, and the total count.

        An entry is the job whose recipe is served, and the number of jobs that have a recipe.
        """
        partition = Recipe.kernel, Recipe.target
        rank = func.row_number().over(partition_by=partition, order_by=RECIPE_ORDER).label("rank")
        ranking = rank_recipes(
            select(
                Recipe.job, rank, func.count().over(partition_by=partition).label("recipe_count")
            ).select_from(Recipe)
        ).subquery()
        query = select(Job, ranking.c.recipe_count).join(ranking, ranking.c.job == Job.id)
        query = query.where(ranking.c.rank == 1, *_build_search_conditions(search))
        with self._transaction() as session:
            total = session.scalar(select(func.count()).select_from(query.subquery())) or 0
            page = query.order_by(Job.created_at.desc(), Job.id).limit(limit).offset(offset)
            return [(job, count) for job, count in session.execute(page)], total

    def list_competing_jobs(self, job: Job, limit: int) -> Sequence[Job]:
        """Return the jobs that have a recipe for the kernel and target of `job`, newest first."""
        query = select(Job).where(
            Job.kernel == job.kernel, Job.target == job.target, Job.best.has()
        )
        with self._transaction() as session:
            return session.scalars(query.order_by(Job.created_at.desc()).limit(limit)).all()
