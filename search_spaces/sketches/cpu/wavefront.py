"""The sketch for a nest in which every loop is a recurrence, as in dynamic programming.

The tiles of one anti-diagonal run in parallel. Within a tile, a few rows are skewed and jammed,
which hides the latency of each row's recurrence.
"""

from functools import cached_property

from compiler.analysis.dependences import get_dependences_in_loop, is_permutable
from compiler.arithmetic import round_up
from compiler.ir.schedule_tree import Schedule
from compiler.scheduling.steps.base import ScheduleStep
from compiler.scheduling.steps.loop.annotate import Unroll
from compiler.scheduling.steps.loop.reorder import Skew
from search_spaces.core.loop_nests import Nest
from search_spaces.core.sketch import (
    MIN_PARALLEL_WORK,
    Knob,
    Point,
    ScheduleBuilder,
    Sketch,
    build_tile_knob,
    find_nearest_value,
    list_tile_sizes,
)

_MAX_SKEW_FACTOR = 3
_MAX_JAMMED_STATEMENTS = 48
_TILES_PER_THREAD = 12


def find_skew_factor(schedule: Schedule, outer: str, inner: str) -> int | None:
    """Return the minimum skew that makes two directly nested loops permutable, or None."""
    level = len(schedule.get_path(outer)) - 1
    for factor in range(_MAX_SKEW_FACTOR + 1):
        skewed = Skew(loop=inner, by=outer, factor=factor).apply(schedule) if factor else schedule
        dependences = list(get_dependences_in_loop(skewed, inner))
        if is_permutable(dependences, level, level + 2):
            return factor
    return None


class WavefrontSketch(Sketch):
    """Skews and tiles two nested recurrences for parallel execution on a CPU."""

    @staticmethod
    def is_applicable(nest: Nest) -> bool:
        has_only_recurrences = not (
            nest.independent_loops or nest.reduction_loops or nest.inner_loops or nest.is_cold
        )
        return (
            has_only_recurrences
            and len(nest.perfect_loops) > 1
            and find_skew_factor(nest.schedule, *nest.perfect_loops[-2:]) is not None
        )

    @cached_property
    def _wavefront_loops(self) -> tuple[str, str, int] | None:
        """The outer and inner loop whose tiles run in parallel, and their skew factor."""
        nest = self.nest
        for outer, inner in (nest.perfect_loops[-3:-1], nest.perfect_loops[-2:])[
            len(nest.perfect_loops) < 3 :
        ]:
            skew_factor = find_skew_factor(nest.schedule, outer, inner)
            if skew_factor is not None and nest.extents[outer] >= 2 * self.target.threads:
                return None if nest.outer_parallel_loop else (outer, inner, skew_factor)
        return None

    def build_knobs(self) -> list[Knob]:
        tiled_loops = self._wavefront_loops[:2] if self._wavefront_loops else ()
        return [
            *(
                build_tile_knob(loop, (1, *list_tile_sizes(2, self.nest.extents[loop])))
                for loop in tiled_loops
            ),
            self.build_nest_knob("jam", "tile", (1, 2, 3, 4, 6, 8, 12)),
            self.build_nest_knob("lag", "tile", (0, 1, 2), 0.5),
            self.build_threads_knob(),
        ]

    def compute_initial_points(self) -> list[Point]:
        nest, knobs = self.nest, {knob.name: knob.values for knob in self.build_knobs()}
        threads = (
            self.target.threads if nest.is_worth_threads(nest.work, 8 * MIN_PARALLEL_WORK) else 1
        )
        point = {
            self.get_knob_name("jam"): 8 if len(nest.stores) == 1 else 4,
            self.get_knob_name("lag"): 1,
            self.get_knob_name("threads"): find_nearest_value(
                knobs[self.get_knob_name("threads")], threads
            ),
        }
        for loop in self._wavefront_loops[:2] if self._wavefront_loops else ():
            size = nest.extents[loop] / _TILES_PER_THREAD / self.target.threads
            point[f"tile_{loop}"] = find_nearest_value(knobs[f"tile_{loop}"], max(size, 1))
        return [
            point,
            point | {self.get_knob_name("jam"): 4},
            point | {self.get_knob_name("lag"): 0},
        ]

    def build_steps(self, point: Point) -> list[ScheduleStep]:
        nest, builder = self.nest, ScheduleBuilder(self.nest)
        row, column = nest.perfect_loops[-2:]
        jam = min(int(point[self.get_knob_name("jam")]), _MAX_JAMMED_STATEMENTS // len(nest.stores))
        threads, parallel_loop = int(point[self.get_knob_name("threads")]), nest.outer_parallel_loop
        if threads > 1 and self._wavefront_loops:
            parallel_loop = self._add_wavefront_tiles(builder, point, max(1, jam))
        if jam > 1:
            builder.tile_loop_if_needed(row, jam, "middle")
            lag = (find_skew_factor(builder.schedule, row, column) or 0) + int(
                point[self.get_knob_name("lag")]
            )
            if lag:
                builder.add_step(Skew(loop=column, by=row, factor=lag))
            builder.permute_loops([column, row])
            builder.add_step(Unroll(loop=row))
        if threads > 1 and parallel_loop:
            builder.try_parallelize([parallel_loop], threads, dynamic=False)
        return builder.steps

    def _add_wavefront_tiles(self, builder: ScheduleBuilder, point: Point, jam: int) -> str | None:
        """Tile and skew the nest, and return the loop over the tiles of one anti-diagonal."""
        assert self._wavefront_loops
        outer, inner, skew_factor = self._wavefront_loops
        sizes = {loop: int(point[f"tile_{loop}"]) for loop in (outer, inner)}
        if any(size >= self.nest.extents[loop] for loop, size in sizes.items()):
            return None
        row = self.nest.perfect_loops[-2]
        sizes[row] = min(round_up(sizes[row], jam), self.nest.extents[row] - 1)
        if skew_factor:
            builder.add_step(Skew(loop=inner, by=outer, factor=skew_factor))
        (tile_loop,), (diagonal_loop,) = (
            builder.tile_loop_if_needed(loop, size, "outer") for loop, size in sizes.items()
        )
        builder.permute_loops([tile_loop, diagonal_loop, outer])
        builder.add_step(Skew(loop=diagonal_loop, by=tile_loop))
        builder.permute_loops([diagonal_loop, tile_loop])
        return tile_loop
