"""The response bodies that only the API uses. The others are in `tuner.responses`."""

from datetime import UTC, datetime
from typing import Annotated, Literal

from pydantic import AfterValidator

from compiler.scheduling.recipe import RecipeJson
from storage.models import JobState
from tuner.requests import Budget
from tuner.responses import ResponseModel
from workers.outcome import TrialState

UtcDatetime = Annotated[datetime, AfterValidator(lambda value: value.replace(tzinfo=UTC))]


class Page[T](ResponseModel):
    items: list[T]
    total: int


class Error(ResponseModel):
    detail: str
    """The complete human-readable message."""
    kind: Literal["kernel", "recipe", "request", "service"] = "request"
    reason: str | None = None
    """The cause alone, without the position and the hint."""
    line: int | None = None
    column: int | None = None
    """Counted from 1."""
    exception: str | None = None
    """The built-in exception that Python would raise, if the kernel fails on every call."""


class JobBest(ResponseModel):
    ms: float
    example_ms: list[float]
    """The time on each of the job's `examples`. `ms` is then their geometric mean."""
    parameters: dict[str, int | str]
    """Empty if the untransformed program won."""
    recipe: RecipeJson
    retimed: bool
    """Whether `ms` comes from the final selection, not from the search."""


class Job(ResponseModel):
    id: str
    state: JobState
    function: str
    signature: dict[str, str]
    examples: list[dict[str, str]]
    """The arguments in which each example differs from another. Empty if there is only one."""
    target: str
    budget: Budget
    trial_count: int
    baseline_ms: float | None
    """The time of the untransformed program."""
    best: JobBest | None
    is_disturbed: bool
    """Whether other work on the machine disturbed most trials, or the final selection."""
    error: str | None
    created_at: UtcDatetime
    started_at: UtcDatetime | None
    finished_at: UtcDatetime | None


class Trial(ResponseModel):
    number: int
    state: TrialState
    parameters: dict[str, int | str]
    recipe: RecipeJson
    ms: float | None
    example_ms: list[float]
    """The time on each of the job's `examples`. `ms` is then their geometric mean."""
    message: str | None
    """Why it failed."""
    elapsed_s: float
    """The seconds that the job had run by the end of this trial, without its waits."""
    is_disturbed: bool
    """Whether other work disturbed each attempt to time it, so that `ms` may be too high."""


class Upload(ResponseModel):
    hash: str
    bytes: int


class Link(ResponseModel):
    path: str
    """Opened in a browser within 15 minutes, it signs in with the rights of this token."""


class Health(ResponseModel):
    status: Literal["ok"] = "ok"
