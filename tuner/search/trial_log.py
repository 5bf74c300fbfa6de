"""Stores a job's trials, and keeps its best results."""

from bisect import insort
from collections import Counter
from dataclasses import replace
from operator import attrgetter
from threading import Lock

from compiler.scheduling.recipe import RecipeJson
from search_spaces.core.sketch import Point
from storage import models
from storage.leases import Lease
from tuner import metrics
from tuner.search.early_stopping import EarlyStopping
from tuner.search.recipe_rows import RecipeRowFactory
from tuner.search.results import TimedRecipe
from workers.outcome import Outcome

_MAX_RANKED_RESULTS = 64
_MAX_RESULTS_PER_EXAMPLE = 2
# `is_disturbed` switches to the other kind of timing once that is this many times as frequent.
_SWITCH_RATIO = 2


class TrialLog:
    """Writes through `lease`, and is thread-safe. `baseline_ms` is from an earlier time slice.

    Disturbed and undisturbed times are not comparable, so they have separate `rankings`.
    `is_disturbed` is the kind that the sampler and early stopping use. With several examples,
    `example_rankings` has the fastest results on each, by its index.
    """

    def __init__(
        self,
        lease: Lease,
        row_factory: RecipeRowFactory,
        knob_count: int,
        baseline_ms: float | None,
    ) -> None:
        self._lease, self._row_factory, self._knob_count = lease, row_factory, knob_count
        self._lock = Lock()
        self.baseline = None if baseline_ms is None else TimedRecipe({}, [], baseline_ms)
        self.best = self.baseline
        self.trial_count, self.last_failure = 0, "no trial was run"
        # The disturbed come first among the finalists, since they are the more parallel.
        self.rankings: dict[bool, list[TimedRecipe]] = {True: [], False: []}
        self.example_rankings: dict[int, list[TimedRecipe]] = {}
        self.is_disturbed = False
        self._timing_counts = Counter[bool]()
        self._early_stopping = EarlyStopping(knob_count)

    @property
    def best_ms(self) -> float | None:
        return self.best.ms if self.best else None

    def has_converged(self, elapsed_seconds: float) -> bool:
        return self._early_stopping.should_stop(elapsed_seconds)

    def restore_trial(self, parameters: Point, recipe: RecipeJson, outcome: Outcome) -> None:
        """Count a trial that an earlier time slice has stored."""
        with self._lock:
            result = TimedRecipe.from_outcome(parameters, recipe, outcome)
            self._update_statistics(result, outcome.message)

    def record_trial(
        self, parameters: Point, recipe: RecipeJson, outcome: Outcome, elapsed_seconds: float
    ) -> None:
        """Store a trial, and its recipe if that is the job's best so far."""
        with self._lock:
            row = models.Trial(
                job=self._lease.job_id,
                number=self.trial_count,
                state=outcome.state,
                parameters=parameters,
                recipe=recipe,
                ms=outcome.ms,
                region_ms=list(outcome.region_ms),
                example_ms=list(outcome.example_ms),
                message=outcome.message,
                elapsed_s=elapsed_seconds,
                is_disturbed=outcome.is_disturbed,
            )
            best_row, result = None, TimedRecipe.from_outcome(parameters, recipe, outcome)
            if result and self._is_new_best(result):
                best_row = self._row_factory.create_row(result, retimed=False)
            self._lease.add_trial(row, best_row)
            self._update_statistics(result, outcome.message)
        metrics.TRIALS.labels(outcome.state).inc()

    def record_baseline(self, outcome: Outcome) -> None:
        """Store the time of the untransformed program, unless the job already has one."""
        with self._lock:
            self.last_failure = outcome.message or self.last_failure
            if not self.baseline and (baseline := TimedRecipe.from_outcome({}, [], outcome)):
                if self._is_new_best(baseline):
                    self._lease.set_best(self._row_factory.create_row(baseline, retimed=False))
                    self.best = baseline
                self._lease.set_baseline(baseline.ms)
                self.baseline = baseline

    def replace_best_time(self, best: TimedRecipe, outcome: Outcome) -> None:
        """Take the undisturbed `outcome` as the time of `best`, if that is still the best."""
        with self._lock:
            if self.best is best and outcome.ms is not None and not outcome.is_disturbed:
                self.best = replace(best, ms=outcome.ms, is_disturbed=False)

    def _is_new_best(self, result: TimedRecipe) -> bool:
        return not self.best or result.is_faster_than(self.best)

    def _rank_on_example(self, result: TimedRecipe, index: int) -> None:
        ranking = self.example_rankings.setdefault(index, [])
        insort(ranking, result, key=lambda ranked: ranked.example_ms[index])
        del ranking[_MAX_RESULTS_PER_EXAMPLE:]

    def _update_statistics(self, result: TimedRecipe | None, message: str | None) -> None:
        if result:
            self.best = result if self._is_new_best(result) else self.best
            insort(ranking := self.rankings[result.is_disturbed], result, key=attrgetter("ms"))
            del ranking[_MAX_RANKED_RESULTS:]
            for index in range(len(result.example_ms)):
                self._rank_on_example(result, index)
            counts = self._timing_counts
            counts[result.is_disturbed] += 1
            if counts[not self.is_disturbed] > _SWITCH_RATIO * counts[self.is_disturbed]:
                self.is_disturbed = not self.is_disturbed
                self._early_stopping = EarlyStopping(self._knob_count)
        self.last_failure = message or self.last_failure
        is_comparable = result and result.is_disturbed == self.is_disturbed
        self._early_stopping.record_trial(result.ms if result and is_comparable else None)
        self.trial_count += 1
