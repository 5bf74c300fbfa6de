"""A worker whose trials only sleep, for as many milliseconds as their job's seed."""

import time
from collections.abc import Sequence
from hashlib import sha256

from compiler.scheduling.recipe import Recipe
from workers.outcome import BuildResult, Outcome, TrialState
from workers.ray_backend.node_runner import NodeRunner
from workers.runner import JobSpec


class SleepingSession:
    """A fake session that builds nothing, and derives each time from a hash of the recipe."""

    def __init__(self, trial_seconds: float) -> None:
        self._seconds = trial_seconds

    def build_candidates(self, recipes: Sequence[Recipe]) -> list[BuildResult]:
        return [BuildResult(sha256(repr(recipe).encode()).hexdigest()) for recipe in recipes]

    def measure_candidate(self, candidate: str, best_ms: float | None) -> Outcome:
        time.sleep(self._seconds)
        return Outcome(TrialState.OK, 1 + int(candidate[:2], 16) / 256)

    def retime_candidates(self, candidates: Sequence[str], seconds: float) -> list[Outcome]:
        return [self.measure_candidate(candidate, None) for candidate in candidates]

    def read_library(self, candidate: str) -> None:
        return None

    def measure_peaks(self) -> None:
        return None


class SleepingRunner:
    def open(
        self, job_spec: JobSpec, initial_recipes: Sequence[Recipe] = ()
    ) -> tuple[SleepingSession, list[BuildResult]]:
        session = SleepingSession(job_spec.seed / 1000)
        return session, session.build_candidates(initial_recipes)

    def interrupt(self) -> None:
        pass

    def close(self) -> None:
        pass


class SleepingWorker(NodeRunner):
    def __init__(self) -> None:
        super().__init__(SleepingRunner())
