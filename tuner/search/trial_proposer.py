"""Asks an Optuna study for trials whose recipes are new, and tells it their outcomes."""

import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import lru_cache

import optuna

from compiler.scheduling.recipe import Recipe, RecipeJson, serialize_recipe
from search_spaces.core.sketch import Choice, Point
from search_spaces.space import SearchSpace
from tuner.requests import JobRequest
from tuner.samplers.base import SpaceExhausted
from tuner.samplers.guided import REGION_MS
from tuner.samplers.registry import SAMPLERS
from workers.outcome import Outcome

optuna.logging.set_verbosity(optuna.logging.WARNING)


@dataclass(frozen=True, eq=False)
class PendingTrial:
    """A trial that has not been recorded. `trial` is None for the user's `start` recipe."""

    trial: optuna.Trial | None
    recipe: Recipe


class TrialProposer:
    """Proposes `initial_points` first, and nothing once `should_stop()`. It is not thread-safe.

    A study learns either from the disturbed times or from the undisturbed ones.
    """

    def __init__(
        self,
        request: JobRequest,
        space: SearchSpace,
        initial_points: Sequence[Point],
        should_stop: Callable[[], bool],
    ) -> None:
        self._request, self._space = request, space
        self._initial_points, self._should_stop = initial_points, should_stop
        self._history: list[tuple[Point, Outcome]] = []
        self._recipe_hashes: set[int] = set()
        # A point's recipe is needed twice in a row: to accept the point, and for its trial.
        self._build_recipe_cached = lru_cache(maxsize=1)(self._build_recipe)
        self._create_study(is_disturbed=False)

    def restore_trial(self, parameters: Point, recipe: RecipeJson, outcome: Outcome) -> None:
        """Learn from a trial of an earlier time slice, and never propose its recipe."""
        self._recipe_hashes.add(_hash_recipe(recipe))
        self._history.append((parameters, outcome))
        self._add_to_study(parameters, outcome)

    def propose_recipe(self, recipe: Recipe) -> PendingTrial | None:
        """Return a trial of `recipe` that bypasses the sampler, or None if it was tried."""
        if (recipe_hash := _hash_recipe(serialize_recipe(recipe))) in self._recipe_hashes:
            return None
        self._recipe_hashes.add(recipe_hash)
        return PendingTrial(None, recipe)

    def propose_trial(self) -> PendingTrial:
        """Return the sampler's next trial. Raise `SpaceExhausted` if there is none."""
        trial = self._study.ask(self._sampler.distributions)
        # Optuna asks the sampler only on demand, and never if every knob is pinned.
        point = trial.relative_params
        recipe, recipe_hash = self._build_recipe_cached(tuple(point.items()))
        self._recipe_hashes.add(recipe_hash)
        return PendingTrial(trial, recipe)

    def set_disturbed(self, is_disturbed: bool) -> None:
        """Select the kind of times to learn from. A change restarts the sampler."""
        if is_disturbed != self._is_disturbed:
            self._create_study(is_disturbed)

    def report_outcome(self, trial: optuna.Trial, outcome: Outcome) -> None:
        self._history.append((trial.params, outcome))
        if trial.study is not self._study:
            self._add_to_study(trial.params, outcome)
        elif self._is_comparable(outcome):
            trial.set_user_attr(REGION_MS, outcome.region_ms)
            state = optuna.trial.TrialState.FAIL if outcome.ms is None else None
            self._study.tell(trial, outcome.ms, state)
        else:
            self._study.tell(trial, state=optuna.trial.TrialState.PRUNED)

    def _create_study(self, is_disturbed: bool) -> None:
        self._is_disturbed = is_disturbed
        self._sampler = SAMPLERS[self._request.sampler](
            self._space, self._initial_points, self._request.seed or 0, self._has_new_recipe
        )
        self._study = optuna.create_study(sampler=self._sampler)
        for parameters, outcome in self._history:
            self._add_to_study(parameters, outcome)

    def _is_comparable(self, outcome: Outcome) -> bool:
        return outcome.ms is None or outcome.is_disturbed == self._is_disturbed

    def _add_to_study(self, parameters: Point, outcome: Outcome) -> None:
        if self._is_comparable(outcome):
            self._sampler.restore_trial(self._study, parameters, outcome.ms, outcome.region_ms)

    def _has_new_recipe(self, point: Point) -> bool:
        """Return whether the recipe of `point` is new: several points can give one recipe."""
        if self._should_stop():
            raise SpaceExhausted
        _, recipe_hash = self._build_recipe_cached(tuple(point.items()))
        return recipe_hash not in self._recipe_hashes

    def _build_recipe(self, point_items: tuple[tuple[str, Choice], ...]) -> tuple[Recipe, int]:
        """Return the recipe of a point, and the recipe's hash."""
        recipe = self._space.build_recipe(dict(point_items))
        return recipe, _hash_recipe(serialize_recipe(recipe))


def _hash_recipe(recipe: RecipeJson) -> int:
    return hash(json.dumps(recipe))
