"""Tracks how much of a job's budget of time and trials remains."""

from collections.abc import Callable
from math import inf

from tuner.requests import Budget

_FINAL_TIME_FRACTION, _MAX_FINAL_SECONDS = 0.1, 3.0
_MIN_ASSUMED_SECONDS = 3.0


class BudgetTracker:
    """Charges `budget` with the seconds of `clock` since `start_time`.

    For a resumed job, `start_time` is earlier by the time that it has already spent. With several
    examples, choosing the cases takes as long as the final selection.
    """

    def __init__(
        self, budget: Budget, start_time: float, clock: Callable[[], float], example_count: int = 1
    ) -> None:
        self._budget, self._start_time, self._clock = budget, start_time, clock
        self._selection_count = 1 if example_count == 1 else 2

    @property
    def has_trial_limit(self) -> bool:
        return self._budget.trials is not None

    @property
    def elapsed_seconds(self) -> float:
        """The seconds of its budget that the job has spent."""
        return self._clock() - self._start_time

    @property
    def seconds_left(self) -> float:
        return (self._budget.seconds or inf) - self.elapsed_seconds

    @property
    def final_seconds(self) -> float:
        """The time for the final selection: a fraction of the limit, or else of the time used."""
        seconds = self._budget.seconds or max(self.elapsed_seconds, _MIN_ASSUMED_SECONDS)
        return min(_FINAL_TIME_FRACTION * seconds, _MAX_FINAL_SECONDS)

    @property
    def _search_seconds_left(self) -> float:
        return self.seconds_left - self._selection_count * self.final_seconds

    def is_spent(self, trial_count: int) -> bool:
        """Return whether no trial fits after `trial_count`. The first trial always fits."""
        is_at_trial_limit = trial_count >= (self._budget.trials or inf)
        return trial_count > 0 and (is_at_trial_limit or self._search_seconds_left <= 0)

    def estimate_seconds_left(self, trial_count: int) -> float:
        """Return the time until the budget is spent, at the trial rate so far."""
        elapsed = self.elapsed_seconds
        seconds_per_trial = elapsed / trial_count if trial_count else None
        return self._budget.estimate_remaining_seconds(elapsed, trial_count, seconds_per_trial)

    def estimate_trials_left(self, trial_count: int) -> float:
        """Return how many more trials fit before the final selection, at the trial rate so far."""
        trials_within_budget = (
            self._search_seconds_left / self.elapsed_seconds * trial_count if trial_count else inf
        )
        return min((self._budget.trials or inf) - trial_count, trials_within_budget)
