"""Timed recipes, and when one is known to be faster than another."""

from dataclasses import dataclass

from compiler.scheduling.recipe import RecipeJson
from search_spaces.core.sketch import Point
from workers.outcome import Outcome

# A disturbed time is noisy, so it must win by this factor.
_DISTURBED_MARGIN = 0.9
# A time that is this multiple of another is slower, even if either is disturbed.
DECISIVE_RATIO = 10


@dataclass(frozen=True, eq=False)
class TimedRecipe:
    """A recipe and its time. `parameters` is empty for the baseline and for a user's `start`."""

    parameters: Point
    recipe: RecipeJson
    ms: float
    is_disturbed: bool = False
    parallelism: float = 1.0
    example_ms: tuple[float, ...] = ()

    @property
    def is_baseline(self) -> bool:
        """Whether this is the untransformed program, which a trial's recipe may also be."""
        return not self.recipe

    @property
    def total_ms(self) -> float:
        """The time of one run on each example."""
        return sum(self.example_ms) or self.ms

    @staticmethod
    def from_outcome(parameters: Point, recipe: RecipeJson, outcome: Outcome) -> TimedRecipe | None:
        """Return None for an `outcome` with no time."""
        if outcome.ms is None:
            return None
        return TimedRecipe(
            parameters,
            recipe,
            outcome.ms,
            outcome.is_disturbed,
            outcome.parallelism,
            outcome.example_ms,
        )

    def estimate_ms(self, other: TimedRecipe) -> float:
        """Return this time on the scale of the disturbed time of `other`, or else unchanged.

        On a busy machine parallel code runs on fewer threads, so a tie with it is a loss.
        """
        if not other.is_disturbed or DECISIVE_RATIO * self.ms < other.ms:
            return self.ms
        return self.ms * max(1, other.parallelism / self.parallelism)

    def is_faster_than(self, other: TimedRecipe, margin: float = 1) -> bool:
        """Whether this time is below `margin` times that of `other`, in comparable conditions."""
        if self.is_disturbed != other.is_disturbed:
            margin = 1 / DECISIVE_RATIO
        elif self.is_disturbed:
            margin = min(margin, _DISTURBED_MARGIN)
        return self.estimate_ms(other) < margin * other.ms
