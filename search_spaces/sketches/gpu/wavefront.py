"""The sketch for two nested recurrences on a GPU, as in a sweep or in dynamic programming.

anti-diagonals of tiles, on the host
  the tiles of one anti-diagonal, from all sweeps that can overlap: a warp each
    anti-diagonals of the tile
      rows: a thread each
"""

from compiler.ir.traversal import get_written_buffers
from compiler.scheduling.steps.base import ScheduleStep
from compiler.scheduling.steps.loop.bind import Bind
from compiler.scheduling.steps.loop.reorder import Permute, Skew
from compiler.scheduling.steps.loop.stage import Stage
from compiler.target import WARP_SIZE
from search_spaces.core.loop_nests import Nest
from search_spaces.core.sketch import Knob, Point, ScheduleBuilder
from search_spaces.sketches.cpu.wavefront import find_skew_factor
from search_spaces.sketches.gpu.base import GpuSketch

# One block is as fast for a nest with fewer tiles than this along an axis.
_MIN_TILE_COUNT = 8
_SWEEP_LAGS = (2, 3, 4)


class GpuWavefrontSketch(GpuSketch):
    """Skews and tiles two nested recurrences, with one launch per anti-diagonal of tiles."""

    @staticmethod
    def is_applicable(nest: Nest) -> bool:
        return (
            len(nest.perfect_loops) == 2
            and not (
                nest.independent_loops or nest.reduction_loops or nest.inner_loops or nest.is_cold
            )
            and min(nest.extents[loop] for loop in nest.perfect_loops)
            >= _MIN_TILE_COUNT * WARP_SIZE
            and find_skew_factor(nest.schedule, *nest.perfect_loops) is not None
            and GpuWavefrontSketch._add_tile_loops(ScheduleBuilder(nest), nest, WARP_SIZE)
        )

    def build_knobs(self) -> list[Knob]:
        return [
            self.build_nest_knob("columns", "tile", (16, 32, 64, 128)),
            self.build_nest_knob("stage", "storage", (0, 1)),
        ]

    def compute_initial_points(self) -> list[Point]:
        return [
            {self.get_knob_name("columns"): WARP_SIZE, self.get_knob_name("stage"): stage}
            for stage in (0, 1)
        ]

    def build_steps(self, point: Point) -> list[ScheduleStep]:
        builder, column = ScheduleBuilder(self.nest), self.nest.perfect_loops[1]
        if self._add_tile_loops(builder, self.nest, int(point[self.get_knob_name("columns")])):
            arrays = (
                get_written_buffers(self.nest.stores) if point[self.get_knob_name("stage")] else ()
            )
            for name in sorted(array.name for array in arrays if len(array.shape) > 1):
                builder.try_add_steps(Stage(loop=column, array=name))
        return builder.steps

    @staticmethod
    def _add_tile_loops(builder: ScheduleBuilder, nest: Nest, column_count: int) -> bool:
        """Tile and bind `nest` in `builder`, and return whether that is legal."""
        row, column = nest.perfect_loops
        if factor := find_skew_factor(nest.schedule, row, column):
            builder.add_step(Skew(loop=column, by=row, factor=factor))
        tile_row = builder.tile_loop(row, WARP_SIZE, "warp")
        diagonal = builder.tile_loop(column, column_count, "diagonal")
        if not builder.try_add_steps(
            Permute(loops=[tile_row, diagonal, row]),
            Skew(loop=diagonal, by=tile_row),
            Skew(loop=column, by=row),
            Permute(loops=[column, row]),
        ):
            return False

        def bind_loops(*tile_loops: str) -> list[ScheduleStep]:
            return [
                Permute(loops=[diagonal, *tile_loops]),
                Bind(loops=list(tile_loops), to="warps"),
                Bind(loops=[row], to="threads", threads=WARP_SIZE),
            ]

        enclosing = builder.schedule.get_path(tile_row)[-2:-1]
        return any(
            builder.try_add_steps(
                Skew(loop=diagonal, by=sweep.name, factor=lag), *bind_loops(sweep.name, tile_row)
            )
            for sweep in enclosing
            if len(sweep.body) == 1
            for lag in _SWEEP_LAGS
        ) or builder.try_add_steps(*bind_loops(tile_row))
