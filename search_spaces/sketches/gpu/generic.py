"""The fallback sketch for any launch: a grid loop iteration maps to a thread, a warp or a block.

blocks                                    blocks or warps
  threads                                   inner loops, each distributed over the threads
    serial loops
      a thread's rows and vector, unrolled
"""

from functools import cached_property
from math import prod

from compiler.analysis.dependences import find_carried_dependence
from compiler.arithmetic import ceil_div
from compiler.ir.dtypes import ITEM_SIZES
from compiler.ir.expressions import get_variables, is_indirect
from compiler.ir.nodes import Binding
from compiler.ir.traversal import count_strided_accesses, get_accesses
from compiler.lowering.gpu.vector_accesses import VECTOR_ALIGNMENT
from compiler.normalize.simplify.expression_cost import is_cheap
from compiler.scheduling.steps.base import ScheduleStep
from compiler.scheduling.steps.loop.annotate import Unroll
from compiler.scheduling.steps.loop.bind import Bind
from compiler.scheduling.steps.loop.stage import Accumulate
from compiler.target import WARP_SIZE
from search_spaces.core.loop_nests import SHORT_LOOP_EXTENT, Nest
from search_spaces.core.sketch import Choice, Knob, Point, ScheduleBuilder, snap_to_knob
from search_spaces.sketches.gpu.base import GpuSketch
from search_spaces.sketches.gpu.launch_nests import get_affine_nest
from search_spaces.sketches.gpu.thread_binding import bind_to_threads

# A multiprocessor needs about this many threads to hide the latency of memory.
_SATURATING_THREADS = 512
_DEFAULT_THREADS, _DEFAULT_WIDTH = 256, 64
# The unit in which the GPU transfers global memory.
_SECTOR_BYTES = 32
_MAX_WARP_WORK, _MAX_GROUP_THREADS, _ELEMENTS_PER_THREAD = 512, 512, 16
_TILE_ROWS, _LARGE_TILE_WORK = 4, 4096
_MAX_UNROLLED_STORES, _MAX_REGISTER_TILE_STORES, _MAX_ACCUMULATORS = 4, 128, 32
# Work that a thread group cannot distribute runs in a single thread.
_MIN_PARALLEL_FRACTION = 0.8
# If occupancy is too low by this factor, more threads outweigh the cost of strided loads.
_LOW_OCCUPANCY_FACTOR = 8


class GenericGpuSketch(GpuSketch):
    """Maps any launch nest to blocks, warps and threads."""

    @staticmethod
    def is_applicable(nest: Nest) -> bool:
        return True

    @cached_property
    def _is_scatter(self) -> bool:
        """Whether the only carried dependences are reductions at data-dependent indices."""
        launch = self.launch
        has_scatter = any(store.reduction and is_indirect(store.target) for store in launch.stores)
        step = Bind(loops=list(launch.perfect_loops), to="blocks", atomic=True)
        return (
            has_scatter
            and bool(launch.serial_loops)
            and ScheduleBuilder(launch).try_add_steps(step)
        )

    @cached_property
    def _grid_loops(self) -> list[str]:
        """The grid loops. If they are permutable, the most contiguous one is last."""
        launch = self.launch
        loops = list(launch.perfect_loops if self._is_scatter else launch.grid_loops)
        if not (loops and set(loops) <= set(launch.independent_loops)):
            return loops
        last = min(
            reversed(loops),
            key=lambda loop: (launch.extents[loop] < 2, self._count_strided_accesses(loop)),
        )
        return [*(loop for loop in loops if loop != last), last]

    @cached_property
    def _serial_loops(self) -> list[str]:
        return [loop for loop in self.launch.perfect_loops if loop not in self._grid_loops]

    @cached_property
    def _thread_loop_extents(self) -> dict[str, int]:
        """The extents of the loops inside the grid loops that can be distributed over threads."""
        schedule = self.launch.schedule
        extents = {
            loop: schedule.get_statements_in_loop(loop)[0].get_extent(loop)
            for loop in (*self._serial_loops, *self.launch.inner_loops)
        }
        return {
            loop: extent
            for loop, extent in extents.items()
            if extent > SHORT_LOOP_EXTENT
            and not find_carried_dependence(schedule, loop, allow_reductions=True)
        }

    @cached_property
    def _has_thread_tile(self) -> bool:
        """Whether each thread can compute an unrolled tile of grid loop iterations."""
        launch = self.launch
        is_simple = not (launch.inner_loops or self._is_scatter) and launch.is_rectangular
        is_short = len(launch.stores) <= _MAX_UNROLLED_STORES
        return (
            is_simple
            and is_short
            and set(self._grid_loops) <= set(launch.independent_loops)
            and bool(self._grid_loops)
        )

    @cached_property
    def _group_tile_rank(self) -> int:
        """The depth of the deepest nest inside the grid loops that can map to threads."""
        schedule = self.launch.schedule
        depths = (
            len(get_affine_nest(schedule, schedule.get_path(loop)[-1]))
            for loop in self.launch.inner_loops
            if self._grid_loops and loop in self._thread_loop_extents
        )
        return max(depths, default=0)

    @property
    def _has_group_tile(self) -> bool:
        return self._group_tile_rank > 1

    @cached_property
    def _register_tile_loops(self) -> tuple[str, ...]:
        """The inner loops, if they are parallel and so short that a thread can unroll them all."""
        launch, schedule = self.launch, self.launch.schedule
        if launch.serial_loops or any(
            schedule.is_opaque(loop)
            or launch.is_runtime_loop(loop)
            or find_carried_dependence(schedule, loop)
            for loop in launch.inner_loops
        ):
            return ()
        statement_count = sum(
            prod(context.get_extent(loop) for loop in context.loops if loop in launch.inner_loops)
            for context in schedule.get_statements_in_loop(launch.perfect_loops[-1])
        )
        is_small = statement_count <= _MAX_REGISTER_TILE_STORES
        return launch.inner_loops if is_small and self._has_cheap_values else ()

    @cached_property
    def _has_cheap_values(self) -> bool:
        return all(is_cheap(store.value) for store in self.launch.stores)

    @cached_property
    def _alignment_offset(self) -> int:
        """The tile offset with which the last grid loop's stores start at a sector boundary."""
        loop, target = self._grid_loops[-1], self.launch.stores[-1].target
        sector_length = _SECTOR_BYTES // ITEM_SIZES[target.dtype]
        if not self._has_thread_tile or target.offset.get_stride(loop) != 1:
            return 0
        if any(atom != loop and factor % sector_length for atom, factor in target.offset.terms):
            return 0
        lower_bound = self.launch.schedule.get_loop_range(loop).start
        return (target.offset.constant + lower_bound) % sector_length

    def _count_strided_accesses(self, loop: str) -> float:
        return count_strided_accesses(self.launch.stores, loop)

    def build_knobs(self) -> list[Knob]:
        group_kinds: tuple[str, ...] = ("thread",) * bool(self._grid_loops)
        group_kinds += ("warp",) * bool(self._grid_loops and self._thread_loop_extents)
        group_kinds += ("block",) * (not self._grid_loops or len(group_kinds) > 1)
        knobs = [
            self.build_nest_knob("team", "reduction", group_kinds),
            self.build_nest_knob("threads", "threads", self.list_thread_counts(WARP_SIZE, 1024)),
        ]
        if len(self._grid_loops) > 1:
            knobs.append(self.build_nest_knob("width", "tile", self.list_thread_counts(8, 256)))
        if self._has_thread_tile or (self._thread_loop_extents and not self._has_group_tile):
            knobs.append(self.build_nest_knob("vector", "vector", (1, 2, 4)))
        if self._has_thread_tile:
            knobs += [self.build_nest_knob("align", "vector", (0, 1), 0.5)] * bool(
                self._alignment_offset
            )
            knobs += [self.build_nest_knob("rows", "tile", (1, 2, 4, 8))] * (
                len(self._grid_loops) > 1
            )
        elif self._has_group_tile:
            knobs.append(self.build_nest_knob("rows", "tile", (1, 2, 4, 8)))
        if self._grid_loops and self._serial_loops:
            knobs.append(self.build_nest_knob("unroll", "unroll", (1, 2, 4, 8), 0.5))
        return knobs

    def compute_initial_points(self) -> list[Point]:
        launch, knobs = self.launch, self.build_knobs()
        saturating_threads = self.gpu.multiprocessors * _SATURATING_THREADS
        parallelism = prod(launch.extents[loop] for loop in self._grid_loops)
        has_excess_parallelism = parallelism >= 4 * saturating_threads
        has_cheap_values = self._has_cheap_values
        vector_length = VECTOR_ALIGNMENT // max(4, launch.item_size)
        vector_length = (
            vector_length
            if has_excess_parallelism and self._grid_loops and self._is_aligned(vector_length)
            else 1
        )
        thread_point: dict[str, Choice] = {
            "team": "thread",
            "threads": _DEFAULT_THREADS if parallelism >= saturating_threads else 2 * WARP_SIZE,
            "width": _DEFAULT_WIDTH,
            "align": 0,
            "vector": vector_length,
            "rows": 4 if has_excess_parallelism and has_cheap_values and vector_length == 1 else 1,
            "unroll": 4 if has_cheap_values else 1,
        }
        max_extent = max(self._thread_loop_extents.values(), default=launch.work_per_iteration)
        iteration_work = launch.work_per_iteration * launch.parallelism // parallelism
        group_work = max(max_extent, iteration_work // len(launch.stores))
        uses_warps = group_work <= _MAX_WARP_WORK and parallelism * WARP_SIZE >= saturating_threads
        group_point = thread_point | {
            "team": "warp" if uses_warps else "block",
            **self._compute_group_shape(group_work, max_extent),
        }
        if not self._prefers_thread_groups(saturating_threads):
            ranked_points = [thread_point, group_point]
        else:
            # In a single thread, a tile's buffers would be in global memory.
            ranked_points = [group_point] + [thread_point] * (not self._has_group_tile)
        return [
            {knob.name: snap_to_knob(knob, point[knob.stem]) for knob in knobs}
            for point in ranked_points[: len(knobs[0].values)]
        ]

    def _compute_group_shape(self, group_work: int, max_extent: int) -> dict[str, Choice]:
        """Return the default `threads` of a thread group, and its `rows` if it has a tile."""
        if not self._has_group_tile:
            threads = group_work // _ELEMENTS_PER_THREAD if self._grid_loops else max_extent
            return {"threads": min(_MAX_GROUP_THREADS, max(WARP_SIZE, threads))}
        if self._group_tile_rank == 2 and group_work >= _LARGE_TILE_WORK:
            return {"threads": _DEFAULT_THREADS, "rows": 2 * _TILE_ROWS}
        # Shared memory limits the number of resident blocks, so a thread has few elements.
        threads = min(_MAX_GROUP_THREADS, max(WARP_SIZE, group_work // _TILE_ROWS))
        return {"threads": threads, "rows": _TILE_ROWS}

    def _prefers_thread_groups(self, saturating_threads: int) -> bool:
        if not (self._grid_loops and self._thread_loop_extents):
            return not self._grid_loops
        schedule = self.launch.schedule
        contexts = schedule.get_statements_in_loop(self.launch.perfect_loops[0])
        parallel_work = sum(
            context.iteration_count
            for context in contexts
            if self._thread_loop_extents.keys() & context.loops
        )
        if parallel_work < _MIN_PARALLEL_FRACTION * self.launch.work:
            return False
        if any(map(schedule.has_data_dependent_bounds, self._thread_loop_extents)):
            return True
        inner = min(
            self._thread_loop_extents,
            key=lambda loop: (self._count_strided_accesses(loop), -self._thread_loop_extents[loop]),
        )
        coalescing_gain = self._count_strided_accesses(
            self._grid_loops[-1]
        ) - self._count_strided_accesses(inner)
        has_low_occupancy = (
            self.launch.parallelism < saturating_threads
            and self._thread_loop_extents[inner] >= WARP_SIZE
        )
        if (
            self._thread_loop_extents[inner] > _DEFAULT_THREADS
            and self.launch.parallelism * _LOW_OCCUPANCY_FACTOR < saturating_threads
        ):
            return True
        return (coalescing_gain > 0 and self._thread_loop_extents[inner] >= WARP_SIZE // 2) or (
            coalescing_gain == 0 and has_low_occupancy
        )

    def _is_aligned(self, vector_length: int) -> bool:
        loop = self._grid_loops[-1]
        lower_bound = self.launch.schedule.get_loop_range(loop).start
        offsets = [access.offset for store in self.launch.stores for access in get_accesses(store)]
        return all(
            (offset.constant + lower_bound) % vector_length == 0
            and all(atom == loop or factor % vector_length == 0 for atom, factor in offset.terms)
            for offset in offsets
            if offset.get_stride(loop) == 1
        )

    def build_steps(self, point: Point) -> list[ScheduleStep]:
        builder, group_kind = ScheduleBuilder(self.launch), point[self.get_knob_name("team")]
        threads = int(point[self.get_knob_name("threads")])
        if group_kind == "thread":
            self._map_iterations_to_threads(builder, point, threads)
            return builder.steps
        if self._grid_loops:
            builder.permute_loops([*self._grid_loops, *self._serial_loops])
            binding: Binding = "warps" if group_kind == "warp" else "blocks"
            builder.add_step(Bind(loops=self._grid_loops, to=binding, atomic=self._is_scatter))
        *_, axis = builder.schedule.get_path(
            (self._grid_loops or self._serial_loops)[-1 if self._grid_loops else 0]
        )
        inner_tree = axis.body if self._grid_loops else (axis,)
        row_count = int(point[self.get_knob_name("rows")]) if self._has_group_tile else 1
        threads = WARP_SIZE if group_kind == "warp" else threads
        vector_length = int(point.get(self.get_knob_name("vector"), 1))
        bind_to_threads(builder, inner_tree, threads, row_count, vector_length)
        for array in self._list_accumulated_arrays(threads):
            builder.try_add_steps(Accumulate(loop=self._serial_loops[0], array=array))
        return builder.steps

    def _list_accumulated_arrays(self, threads: int) -> list[str]:
        """Return the arrays whose sums over the serial loops fit in a thread group's registers."""
        launch = self.launch
        if not (self._grid_loops and self._serial_loops) or self._is_scatter:
            return []
        return [
            context.store.target.buffer.name
            for context in launch.schedule.get_statements_in_loop(self._serial_loops[0])
            if context.store.reduction
            and (target_loops := get_variables(context.store.target)).isdisjoint(self._serial_loops)
            and threads
            <= prod(map(context.get_extent, target_loops.intersection(launch.inner_loops)))
            <= threads * _MAX_ACCUMULATORS
        ]

    def _get_grid_extent(self, builder: ScheduleBuilder, loop: str) -> int:
        """Return the extent at the hints. The outermost loop fills a block at any run-time size."""
        if loop == self._grid_loops[0]:
            return len(builder.schedule.get_loop_range(loop))
        return max(1, len(builder.schedule.estimate_loop_range(loop)))

    def _map_iterations_to_threads(
        self, builder: ScheduleBuilder, point: Point, threads: int
    ) -> None:
        def get_knob_value(stem: str, default: int = 1) -> int:
            return int(point.get(self.get_knob_name(stem), default))

        tile_sizes = (get_knob_value("vector"), get_knob_value("rows")) * self._has_thread_tile
        thread_tile = dict(zip(reversed(self._grid_loops), tile_sizes, strict=False))
        block_loops: list[str] = []
        thread_loops: list[str] = []
        unrolled_loops: list[str] = []
        remaining_threads, max_width = threads, get_knob_value("width", threads)
        for loop in reversed(self._grid_loops):
            offset = (
                self._alignment_offset * (loop == self._grid_loops[-1]) * get_knob_value("align", 0)
            )
            extent = self._get_grid_extent(builder, loop) + offset
            per_thread = min(thread_tile.get(loop, 1), extent)
            is_outermost = loop == self._grid_loops[0]
            other_iterations = prod(
                self.launch.extents[other] for other in self._grid_loops if other != loop
            )
            requested_threads = (
                remaining_threads
                if thread_loops or is_outermost
                else max(max_width, threads // other_iterations)
            )
            thread_count = max(
                1, min(remaining_threads, requested_threads, ceil_div(extent, per_thread))
            )
            remaining_threads //= thread_count
            if thread_count == per_thread == 1 and thread_loops:
                block_loops.insert(0, loop)
                continue
            block_loops.insert(
                0, builder.tile_loop(loop, thread_count * per_thread, "block", offset)
            )
            # If one block covers the loop, its tile starts at `offset`.
            offset = offset and builder.schedule.get_loop_range(loop).start
            thread_loops.insert(
                0, builder.tile_loop(loop, per_thread, "thread", offset) if per_thread > 1 else loop
            )
            unrolled_loops[:0] = [loop] * (per_thread > 1)
        builder.permute_loops([*block_loops, *thread_loops, *self._serial_loops, *unrolled_loops])
        builder.add_step(Bind(loops=block_loops, to="blocks", atomic=self._is_scatter))
        builder.add_step(Bind(loops=thread_loops, to="threads", atomic=self._is_scatter))
        for loop in (*unrolled_loops, *self._register_tile_loops):
            builder.add_step(Unroll(loop=loop))
        if self._serial_loops and not (self.launch.inner_loops or self._is_scatter):
            if get_knob_value("unroll") > 1:
                builder.add_step(
                    Unroll(loop=self._serial_loops[-1], factor=get_knob_value("unroll"))
                )
            builder.try_add_steps(Accumulate(loop=self._serial_loops[0]))
