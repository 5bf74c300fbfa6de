"""The sketch that replaces a matrix product with a call to the target's BLAS library."""

from compiler.arithmetic import ceil_div
from compiler.errors import RecipeError
from compiler.scheduling.steps.base import ScheduleStep
from compiler.scheduling.steps.loop.library import LIBRARIES, Library
from search_spaces.core.contraction_analysis import ContractionSketch, find_contraction_loops
from search_spaces.core.loop_nests import Nest
from search_spaces.core.sketch import MIN_PARALLEL_WORK, Knob, Point, ScheduleBuilder

_MIN_EXTENT = 8
_CACHE_LINE_ELEMENTS = 16


class LibraryCallSketch(ContractionSketch):
    """Calls the library's GEMM. On a CPU, generated loops divide the work among threads."""

    @staticmethod
    def is_applicable(nest: Nest) -> bool:
        roles = find_contraction_loops(nest)
        gemm_loops = (roles.row, roles.column, roles.depth) if roles else ()
        return (
            not nest.is_cold
            and min(map(nest.extents.__getitem__, gemm_loops), default=0) >= _MIN_EXTENT
        )

    @property
    def selector_loop(self) -> str | None:
        """The subject of the knob that selects this sketch, or None if the call is illegal."""
        try:
            self.build_steps(self.compute_initial_points()[0])
        except RecipeError:
            return None
        return self._loops.depth

    def build_knobs(self) -> list[Knob]:
        parallel_choices = (*self._loops.batch[:1], self._loops.row, self._loops.column)
        knobs = [
            self.build_threads_knob(),
            self.build_nest_knob("parallel", "threads", parallel_choices, 0.7),
        ]
        return [] if self.target.gpu else knobs

    def compute_initial_points(self) -> list[Point]:
        """Return the default point, which parallelises a batch loop or the longer output loop.

        Each thread packs the whole operand that it does not split, so that one should be the
        smaller.
        """
        if self.target.gpu:
            return [{}]
        roles, extents = self._loops, self.nest.extents
        work = self.nest.work if self.nest.outer_parallel_loop else self.nest.band_work
        threads = (
            int(max(self.build_threads_knob().values))
            if self.nest.is_worth_threads(work, 16 * MIN_PARALLEL_WORK)
            else 1
        )
        batch_loops = [loop for loop in roles.batch[:1] if extents[loop] >= threads]
        parallel_loop = (*batch_loops, max(roles.row, roles.column, key=extents.__getitem__))[0]
        return [
            {self.get_knob_name("threads"): threads, self.get_knob_name("parallel"): parallel_loop}
        ]

    def build_steps(self, point: Point) -> list[ScheduleStep]:
        nest, roles, builder = self.nest, self._loops, ScheduleBuilder(self.nest)
        threads = int(point.get(self.get_knob_name("threads"), 1))
        parallel_loop = str(point.get(self.get_knob_name("parallel")))
        gemm_loops, tile_loops = [roles.row, roles.depth, roles.column], []
        if threads > 1 and parallel_loop in gemm_loops and not nest.outer_parallel_loop:
            cache_line_count = ceil_div(nest.extents[parallel_loop], threads * _CACHE_LINE_ELEMENTS)
            tile_loops = builder.tile_loop_if_needed(
                parallel_loop, cache_line_count * _CACHE_LINE_ELEMENTS, "outer"
            )
        reduction_loops = [loop for loop in nest.reduction_loops if loop != roles.depth]
        builder.permute_loops(
            [*tile_loops, *reduction_loops, *roles.batch, *gemm_loops]
            if self.target.gpu
            else [*tile_loops, *roles.batch, *reduction_loops, *gemm_loops]
        )
        if threads > 1 and (
            loops := [nest.outer_parallel_loop]
            if nest.outer_parallel_loop
            else tile_loops or roles.batch
        ):
            _ = builder.try_parallelize(loops, threads, False) or builder.try_parallelize(
                loops[:1], threads, False
            )
        library_name = LIBRARIES[self.target.device]
        if not (
            self.target.gpu
            and roles.batch
            and builder.try_add_steps(Library(loop=roles.batch[-1], name=library_name))
        ):
            builder.add_step(Library(loop=roles.row, name=library_name))
        return builder.steps
