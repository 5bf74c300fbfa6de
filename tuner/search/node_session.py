"""A job's builds and measurements on one node."""

from collections.abc import Sequence
from threading import Event

from compiler.scheduling.recipe import Recipe, parse_recipe
from tuner.measurement_lock import MeasurementLock
from tuner.search.results import DECISIVE_RATIO
from tuner.search.trial_log import TrialLog
from workers.hardware.peak_performance import PeakPerformance
from workers.outcome import BuildResult, Outcome, TrialState
from workers.runner import RunnerSession


class JobStopped(Exception):
    """The job was asked to stop. The outcome of an interrupted trial is invalid."""


def raise_if_stopped(stop_event: Event) -> None:
    if stop_event.is_set():
        raise JobStopped


class NodeSession:
    """Measures under `measurement_lock`, and raises `JobStopped` once `stop_event` is set."""

    def __init__(
        self,
        runner_session: RunnerSession,
        log: TrialLog,
        measurement_lock: MeasurementLock,
        stop_event: Event,
    ) -> None:
        self._runner_session, self._log = runner_session, log
        self._measurement_lock, self._stop_event = measurement_lock, stop_event

    def build_candidates(self, recipes: Sequence[Recipe]) -> list[BuildResult]:
        return self._runner_session.build_candidates(recipes)

    def measure_build(self, build: BuildResult, is_baseline: bool = False) -> Outcome:
        """Verify and time `build`. Its timeout follows the job's best time unless `is_baseline`."""
        if build.candidate is None:
            outcome = Outcome(TrialState.ILLEGAL, message=build.error)
        else:
            best_ms = None if is_baseline else self._log.best_ms
            with self._measurement_lock.hold_for_measurement():
                outcome = self._runner_session.measure_candidate(build.candidate, best_ms)
        raise_if_stopped(self._stop_event)
        return outcome

    def retime_candidates(self, candidates: Sequence[str], seconds: float) -> list[Outcome]:
        with self._measurement_lock.hold_for_measurement():
            outcomes = self._runner_session.retime_candidates(candidates, seconds)
        raise_if_stopped(self._stop_event)
        return outcomes

    def retime_disturbed_best(self, challenger_ms: float) -> None:
        """Retime a disturbed best, since the undisturbed `challenger_ms` is not comparable."""
        best = self._log.best
        if best and best.is_disturbed and best.ms < DECISIVE_RATIO * challenger_ms:
            (build,) = self.build_candidates([parse_recipe(best.recipe)])
            if build.candidate and self.measure_build(build).ms is not None:
                (outcome,) = self.retime_candidates([build.candidate], 0)
                self._log.replace_best_time(best, outcome)

    def measure_peaks(self) -> PeakPerformance | None:
        with self._measurement_lock.hold_for_measurement():
            return self._runner_session.measure_peaks()

    def read_library(self, candidate: str) -> bytes | None:
        return self._runner_session.read_library(candidate)
