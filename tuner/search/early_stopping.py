"""Early stopping: decides when more trials are unlikely to improve the best time."""

from math import inf

_MIN_SECONDS = 10.0
_MIN_STALLED_TRIALS, _STALLED_TRIALS_PER_KNOB = 200, 10
# A search continues for this multiple of the trials that it needed to find its best.
_STALL_FACTOR = 2
# A time below this fraction of the best counts as an improvement. The margin is within the noise,
# because small improvements add up.
_IMPROVEMENT_RATIO = 0.995


class EarlyStopping:
    """Stops a search only when all criteria hold, since stopping late only uses granted budget."""

    def __init__(self, knob_count: int) -> None:
        self._min_stalled_trials = max(_MIN_STALLED_TRIALS, _STALLED_TRIALS_PER_KNOB * knob_count)
        self._best_ms, self._trial_count, self._trials_to_best = inf, 0, 0

    def record_trial(self, ms: float | None) -> None:
        """Count a trial. `ms` is None if it has no comparable time."""
        self._trial_count += 1
        if ms is not None and ms < _IMPROVEMENT_RATIO * self._best_ms:
            self._best_ms, self._trials_to_best = ms, self._trial_count

    def should_stop(self, elapsed_seconds: float) -> bool:
        stalled_trials = self._trial_count - self._trials_to_best
        return (
            elapsed_seconds >= _MIN_SECONDS
            and self._best_ms < inf
            and stalled_trials
            >= max(self._min_stalled_trials, _STALL_FACTOR * self._trials_to_best)
        )
