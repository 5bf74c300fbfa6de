"""The row lookups that the tuner and the API share. Returned rows are detached."""

from collections.abc import Sequence
from typing import Any

from sqlalchemy import Engine, Select, select
from sqlalchemy.orm import sessionmaker

from storage.errors import NotFound
from storage.models import Job, Recipe, Target, Trial

_MAX_TRIAL_NUMBER = (1 << 31) - 1
# Whether a recipe is from a final selection. Those of schema 0004 have no `source_hash`.
IS_SELECTED = Recipe.retimed | Recipe.source_hash.is_not(None)
RECIPE_ORDER = Recipe.is_superseded, IS_SELECTED.desc(), Recipe.ms


def rank_recipes[S: Select[*tuple[Any, ...]]](query: S) -> S:
    """Restrict `query` to the recipes that may be served, the preferred ones first.

    Times from different jobs order only the recipes that no final selection has compared. A job
    with no trial is excluded, because it has only timed the untransformed program.
    """
    return (
        query.join(Job, Job.id == Recipe.job)
        .where(IS_SELECTED | (Job.trial_count > 0), ~Recipe.is_withheld)
        .order_by(*RECIPE_ORDER)
    )


def paginate_trials[S: Select[*tuple[Any, ...]]](
    query: S, job_id: str, limit: int, offset: int
) -> S:
    """Restrict `query` to a page of trials: a primary key range, since numbers have no gaps."""
    in_range = Trial.number >= offset, Trial.number < min(offset + limit, _MAX_TRIAL_NUMBER)
    return query.where(Trial.job == job_id, *in_range).order_by(Trial.number)


class RowReader:
    """Reads jobs, targets, trials and recipes, with one transaction for each call."""

    def __init__(self, engine: Engine) -> None:
        self._transaction = sessionmaker(engine, expire_on_commit=False).begin

    def list_targets(self) -> Sequence[Target]:
        with self._transaction() as session:
            return session.scalars(select(Target)).all()

    def get_job(self, job_id: str) -> Job:
        with self._transaction() as session:
            if job := session.get(Job, job_id):
                return job
        raise NotFound(f"there is no job `{job_id}`")

    def get_target(self, name: str) -> Target:
        with self._transaction() as session:
            return session.get_one(Target, name)

    def list_trials(self, job_id: str, limit: int, offset: int) -> Sequence[Trial]:
        with self._transaction() as session:
            return session.scalars(paginate_trials(select(Trial), job_id, limit, offset)).all()

    def list_best_recipes(self, kernel: str, target: str, limit: int = 8) -> Sequence[Recipe]:
        """Return the servable recipes for `kernel` and `target`, the preferred one first."""
        with self._transaction() as session:
            query = rank_recipes(select(Recipe)).where(
                Recipe.kernel == kernel, Recipe.target == target
            )
            return session.scalars(query.limit(limit)).all()
