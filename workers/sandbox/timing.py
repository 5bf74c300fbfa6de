"""Times verified candidates, and detects timings that other load has disturbed."""

import resource
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from math import inf
from operator import attrgetter
from statistics import median

from tilewright.machine.thread_state import ThreadState
from workers.outcome import Outcome, TrialState

# A candidate is timed for at least this duration and number of runs, unless it is slow.
_MIN_SECONDS, _MIN_RUNS = 0.015, 3
_MAX_SECONDS = 0.3
_EARLY_STOP_SLOWDOWN = 1.25
# A finalist runs for this long in each round.
_ROUND_SECONDS = 0.004
_MAX_ROUND_SAMPLES = 150
_MIN_DISTURBED_ROUNDS = 3
# An interval is disturbed if it loses this fraction of its time, and more than the clocks' noise.
_MAX_LOST_FRACTION, _NEGLIGIBLE_SECONDS = 0.2, 0.0005
# It is also disturbed if the median of its runs exceeds their minimum by this factor and time.
_MAX_JITTER_RATIO, _NEGLIGIBLE_JITTER_SECONDS = 1.5, 0.00005
_MAX_ATTEMPTS = 3


@dataclass(frozen=True)
class RunTiming:
    """The timings of one kernel run.

    `region_seconds` is empty for a kernel with one region. See `ThreadState` for
    `divisible_seconds`.
    """

    seconds: float
    region_seconds: Sequence[float] = ()
    divisible_seconds: float = 0


@dataclass(frozen=True)
class _Interval:
    """Consecutive runs of one candidate."""

    runs: Sequence[RunTiming]
    is_disturbed: bool

    @property
    def seconds(self) -> list[float]:
        return [run.seconds for run in self.runs]


def _create_outcome(intervals: Sequence[_Interval], is_disturbed: bool) -> Outcome:
    """Return the outcome of the fastest run, with the minimum time of each region."""
    runs = [run for interval in intervals for run in interval.runs]
    fastest = min(runs, key=attrgetter("seconds"))
    regions = zip(*(run.region_seconds for run in runs), strict=True)
    serial_seconds = fastest.seconds - fastest.divisible_seconds
    return Outcome(
        TrialState.OK,
        1000 * fastest.seconds,
        region_ms=tuple(1000 * min(times) for times in regions),
        is_disturbed=is_disturbed,
        parallelism=fastest.seconds / serial_seconds if serial_seconds > 0 else 1,
    )


class CandidateTimer:
    """Times repeated runs. The candidates' parallel loops must use `thread_state`.

    If `is_gpu`, the runs are timed by events, so preemption of this thread does not disturb them.
    """

    def __init__(self, is_gpu: bool) -> None:
        self.thread_state, self._is_gpu = ThreadState(), is_gpu
        self._was_disturbed = False

    def measure_minimum(self, run_once: Callable[[], RunTiming], best_ms: float | None) -> Outcome:
        """Return the minimum time of several runs. A disturbed interval is repeated."""

        def is_finished(times: Sequence[float], elapsed: float) -> bool:
            if elapsed + times[-1] >= _MAX_SECONDS:
                return True
            return elapsed >= _MIN_SECONDS and (
                len(times) >= _MIN_RUNS
                or 1000 * min(times) > _EARLY_STOP_SLOWDOWN * (best_ms or inf)
            )

        intervals: list[_Interval] = []
        # On a machine that stays busy, more attempts would only cost trials.
        for _ in range(_MAX_ATTEMPTS - self._was_disturbed):
            self.thread_state.reset_throttle()
            intervals.append(self._run_interval(run_once, is_finished))
            if not intervals[-1].is_disturbed:
                del intervals[:-1]
                break
        self._was_disturbed = intervals[-1].is_disturbed
        return _create_outcome(intervals, self._was_disturbed)

    def compare_candidates(
        self, candidates: Sequence[Callable[[], RunTiming]], duration_seconds: float
    ) -> list[Outcome]:
        """Time `candidates` in interleaved rounds for about `duration_seconds`.

        A candidate's time is the median of its undisturbed rounds. If any candidate has too few,
        all outcomes are marked as disturbed, and each has the minimum of all its runs, since load
        multiplies the time of a run unpredictably.
        """
        self.thread_state.reset_throttle()
        samples: list[list[_Interval]] = [[] for _ in candidates]
        deadline = time.perf_counter() + duration_seconds
        while True:
            for run_once, intervals in zip(candidates, samples, strict=True):
                intervals.append(self._run_interval(run_once, _is_round_finished))
            undisturbed = [
                [interval for interval in intervals if not interval.is_disturbed]
                for intervals in samples
            ]
            round_count = len(samples[0])
            has_enough_undisturbed = all(
                3 * len(intervals) >= round_count for intervals in undisturbed
            )
            is_budget_spent = (
                time.perf_counter() >= deadline
                or round_count * len(candidates) >= _MAX_ROUND_SAMPLES
            )
            if is_budget_spent and (has_enough_undisturbed or round_count >= _MIN_DISTURBED_ROUNDS):
                break
        if not has_enough_undisturbed:
            return [_create_outcome(intervals, is_disturbed=True) for intervals in samples]
        medians = (
            median(median(interval.seconds) for interval in intervals) for intervals in undisturbed
        )
        return [Outcome(TrialState.OK, 1000 * median_seconds) for median_seconds in medians]

    def _run_interval(
        self,
        run_once: Callable[[], RunTiming],
        is_finished: Callable[[Sequence[float], float], bool],
    ) -> _Interval:
        disturbed_ns = self.thread_state.disturbed_ns
        usage = resource.getrusage(resource.RUSAGE_THREAD)
        start, cpu_start = time.perf_counter(), time.thread_time()
        runs, times = list[RunTiming](), list[float]()
        while not (runs and is_finished(times, time.perf_counter() - start)):
            divisible_ns, run = self.thread_state.divisible_ns, run_once()
            divisible_seconds = (self.thread_state.divisible_ns - divisible_ns) / 1e9
            runs.append(RunTiming(run.seconds, run.region_seconds, divisible_seconds))
            times.append(runs[-1].seconds)
        elapsed = time.perf_counter() - start
        lost_seconds = (self.thread_state.disturbed_ns - disturbed_ns) / 1e9
        new_usage = resource.getrusage(resource.RUSAGE_THREAD)
        # A thread that has not slept was off the CPU only because it was preempted.
        was_only_preempted = (
            new_usage.ru_nivcsw > usage.ru_nivcsw and new_usage.ru_nvcsw == usage.ru_nvcsw
        )
        if was_only_preempted and not self._is_gpu:
            lost_seconds = max(lost_seconds, elapsed - (time.thread_time() - cpu_start))
        return _Interval(
            runs,
            lost_seconds > max(_MAX_LOST_FRACTION * elapsed, _NEGLIGIBLE_SECONDS)
            or median(times) > _MAX_JITTER_RATIO * min(times) + _NEGLIGIBLE_JITTER_SECONDS,
        )


def _is_round_finished(times: Sequence[float], elapsed: float) -> bool:
    return elapsed >= _ROUND_SECONDS
