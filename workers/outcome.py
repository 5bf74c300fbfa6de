"""The results and errors of trials."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum
from statistics import geometric_mean


class TrialState(StrEnum):
    """The final state of a trial."""

    OK = "ok"
    ILLEGAL = "illegal"
    BUILD_FAILED = "build_failed"
    WRONG_RESULT = "wrong_result"
    CRASHED = "crashed"
    TIMED_OUT = "timed_out"


@dataclass(frozen=True)
class Outcome:
    """The result of a trial.

    `region_ms` has the time of each region or each distinct layer, if there are several. If
    `is_disturbed`, the time was measured under other load and is not comparable to others. It may
    then be a single-threaded time, and `parallelism` is the speed-up with all threads.

    If the job has several examples, `example_ms` has the time of each, and the other numbers are
    geometric means over them.
    """

    state: TrialState
    ms: float | None = None
    message: str | None = None
    region_ms: tuple[float, ...] = ()
    is_disturbed: bool = False
    parallelism: float = 1.0
    example_ms: tuple[float, ...] = ()


def combine_outcomes(outcomes: Sequence[Outcome]) -> Outcome:
    """Return the mean of a candidate's `outcomes` on the examples, or the first untimed one."""
    example_ms = [outcome.ms for outcome in outcomes if outcome.ms is not None]
    if len(outcomes) == 1 or len(example_ms) < len(outcomes):
        return min(outcomes, key=lambda outcome: outcome.ms is not None)
    # An undisturbed retiming has no region times, and then neither has the mean.
    regions = zip(*(outcome.region_ms for outcome in outcomes), strict=False)
    return Outcome(
        TrialState.OK,
        geometric_mean(example_ms),
        region_ms=tuple(map(geometric_mean, regions)),
        is_disturbed=any(outcome.is_disturbed for outcome in outcomes),
        parallelism=geometric_mean(outcome.parallelism for outcome in outcomes),
        example_ms=tuple(example_ms),
    )


@dataclass(frozen=True)
class BuildResult:
    """A recipe's candidate id. For an illegal recipe it is None, and `error` gives the reason.

    A recipe whose source does not compile has an id. Measuring it returns `BUILD_FAILED`.
    """

    candidate: str | None
    error: str | None = None


class TrialFailure(Exception):
    """A trial failed. `is_inexact` marks a value mismatch that rounding might explain."""

    def __init__(self, state: TrialState, message: str, is_inexact: bool = False) -> None:
        super().__init__(state, message, is_inexact)
        self.state, self.message, self.is_inexact = state, message, is_inexact

    @property
    def outcome(self) -> Outcome:
        return Outcome(self.state, message=self.message)


class WorkloadError(Exception):
    """None of a job's trials can be run or verified."""


class ExampleDataRequired(WorkloadError):
    """Generated data cannot verify the kernel, so it needs example data."""
