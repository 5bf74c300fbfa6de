"""Creates the database row of a job's best recipe."""

from dataclasses import dataclass

from compiler.scheduling.recipe import FORMAT_VERSION
from search_spaces.core.sketch import Point
from search_spaces.space import SearchSpace
from storage import models
from tuner.search.results import TimedRecipe


@dataclass(frozen=True)
class RecipeRowFactory:
    """`start_point` is the point of `space` nearest to the job's `start` recipe, if it has one."""

    job: models.Job
    space: SearchSpace
    is_narrowed: bool
    start_point: Point | None

    def create_row(self, result: TimedRecipe, retimed: bool) -> models.Recipe:
        """Return the row for `result`.

        Until the final selection, it is withheld unless it is a point of the unrestricted space.
        """
        point = result.parameters
        if self.start_point and not point and not result.is_baseline:
            # A `start` recipe transfers to similar kernels through the point that is nearest to it.
            point = self.start_point
        return models.Recipe(
            job=self.job.id,
            kernel=self.job.kernel,
            target=self.job.target,
            format_version=FORMAT_VERSION,
            recipe=result.recipe,
            parameters=dict(result.parameters),
            ms=result.ms,
            example_ms=list(result.example_ms),
            retimed=retimed,
            knob_overrides=self.space.get_knob_overrides(point),
            is_superseded=False,
            is_withheld=self.is_narrowed or not result.parameters,
        )
