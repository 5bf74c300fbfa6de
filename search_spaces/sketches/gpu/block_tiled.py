"""The sketch for a contraction on a GPU.

batch loops and tiles of the rows and columns, one per block
  the other reduction loops, and tiles of the depth: operands are staged in shared memory here
    threads along the rows and columns
      the depth
        a thread's accumulators, unrolled

A thread's rows and columns are vector-sized runs, interleaved with those of the block's other
threads. Adjacent threads therefore read adjacent vectors, without shared memory bank conflicts.
"""

from functools import cached_property
from math import prod
from typing import Any

from compiler.arithmetic import ceil_div
from compiler.ir.dtypes import ITEM_SIZES
from compiler.lowering.gpu.register_promotion import RESERVED_REGISTERS
from compiler.lowering.gpu.vector_accesses import VECTOR_ALIGNMENT
from compiler.normalize.simplify.expression_cost import is_cheap
from compiler.scheduling.steps.base import ScheduleStep
from compiler.scheduling.steps.loop.annotate import Unroll
from compiler.scheduling.steps.loop.bind import Bind
from compiler.scheduling.steps.loop.double_buffer import DoubleBuffer
from compiler.scheduling.steps.loop.stage import Accumulate, Stage
from compiler.target import WARP_SIZE
from search_spaces.core.contraction_analysis import (
    ContractionLoops,
    ContractionSketch,
    Operand,
    find_contraction_loops,
)
from search_spaces.core.loop_nests import Nest
from search_spaces.core.sketch import Choice, Knob, KnobGetter, Point, ScheduleBuilder, snap_to_knob
from search_spaces.sketches.gpu.base import GpuSketch
from search_spaces.sketches.gpu.launch_nests import LaunchNest

MIN_EXTENT = 8
_DEFAULT_THREADS_PER_AXIS = 16


class BlockTiledSketch(ContractionSketch, GpuSketch):
    """Tiles a contraction for blocks and threads, with its operands in shared memory."""

    @staticmethod
    def is_applicable(nest: Nest) -> bool:
        assert isinstance(nest, LaunchNest)
        roles = find_contraction_loops(nest)
        return (
            roles is not None
            and nest.band == nest.perfect_loops
            and min(nest.extents[loop] for loop in (roles.row, roles.column, roles.depth))
            >= MIN_EXTENT
        )

    @cached_property
    def _accumulator_bytes(self) -> int:
        return max(4, ITEM_SIZES[self.nest.stores[0].target.dtype])

    def build_knobs(self) -> list[Knob]:
        loops, extents = self._loops, self.nest.extents
        # Unrolling an expensive term compiles slowly and gains little.
        max_per_thread = 16 if is_cheap(self.nest.stores[0].value) else 2
        axis_knobs = [
            knob
            for loop in (loops.row, loops.column)
            for knob in (
                Knob(
                    "threads",
                    "threads",
                    _limit_to_extent(self.list_thread_counts(4, 32), extents[loop]),
                    subject=loop,
                ),
                Knob(
                    "each",
                    "tile",
                    _limit_to_extent((1, 2, 4, 8, 16), min(max_per_thread, extents[loop])),
                    1.5,
                    subject=loop,
                ),
            )
        ]
        return [
            *axis_knobs,
            Knob(
                "depth",
                "tile",
                _limit_to_extent((4, 8, 16, 32), extents[loops.depth]),
                subject=loops.depth,
            ),
            self.build_nest_knob("buffers", "storage", (1, 2)),
            *(
                self.build_nest_knob(
                    "stage", "storage", ("none", "shared", "padded"), 0.3, array=operand.label
                )
                for operand in self._operands
            ),
        ]

    def build_constraints(self, get_knob: KnobGetter) -> list[Any]:
        i, j = self._loops.row, self._loops.column
        rows, columns = get_knob(f"each_{i}"), get_knob(f"each_{j}")
        threads = get_knob(f"threads_{i}") * get_knob(f"threads_{j}")
        registers_per_value = self._accumulator_bytes // 4
        registers = registers_per_value * (rows * columns + rows + columns) + RESERVED_REGISTERS
        bytes_per_slice = sum(
            ITEM_SIZES[operand.access.dtype]
            * get_knob(f"threads_{operand.loop}")
            * get_knob(f"each_{operand.loop}")
            + VECTOR_ALIGNMENT
            for operand in self._operands
        )
        slice_count = get_knob(f"depth_{self._loops.depth}") * get_knob(
            self.get_knob_name("buffers")
        )
        return [
            threads <= self.gpu.threads,
            registers <= self.gpu.get_registers_per_thread(1),
            threads * registers <= self.gpu.registers,
            slice_count * bytes_per_slice <= self.gpu.staging_bytes,
        ]

    def compute_initial_points(self) -> list[Point]:
        """Return the two largest tiles that still give each multiprocessor a block."""
        knobs, loops = {knob.name: knob for knob in self.build_knobs()}, self._loops
        batch_count = prod(self.nest.extents[loop] for loop in loops.batch)
        axis_threads = (
            _DEFAULT_THREADS_PER_AXIS
            if self.gpu.threads >= _DEFAULT_THREADS_PER_AXIS**2
            else _DEFAULT_THREADS_PER_AXIS // 2
        )
        tiles = [(8, 8), (8, 4), (4, 4), (2, 2), (1, 1)][self._accumulator_bytes.bit_length() - 3 :]
        points: list[Point] = []
        for index, tile in enumerate(tiles):
            requested: dict[str, Choice] = {
                # A smaller tile needs more depth to hide the latency of the next copy.
                f"depth_{loops.depth}": max(8, min(32, 256 // prod(tile))),
                self.get_knob_name("buffers"): 2,
            }
            block_count = batch_count
            for loop, per_thread in zip((loops.row, loops.column), tile, strict=True):
                extent = self.nest.extents[loop]
                per_thread = min(per_thread, ceil_div(extent, axis_threads))
                requested |= {f"threads_{loop}": axis_threads, f"each_{loop}": per_thread}
                block_count *= ceil_div(extent, axis_threads * per_thread)
            if block_count >= self.gpu.multiprocessors or index == len(tiles) - 1:
                points.append(
                    {
                        name: snap_to_knob(knob, requested.get(name, "padded"))
                        for name, knob in knobs.items()
                    }
                )
        return points[:2]

    def build_steps(self, point: Point) -> list[ScheduleStep]:
        builder, loops = ScheduleBuilder(self.nest), self._loops
        block_loops, thread_loops, unrolled_loops = list(loops.batch), [], []
        for loop in (loops.row, loops.column):
            threads, per_thread = int(point[f"threads_{loop}"]), int(point[f"each_{loop}"])
            vector_length = min(per_thread, VECTOR_ALIGNMENT // self._accumulator_bytes)
            block_loops.append(builder.tile_loop(loop, threads * per_thread, "block"))
            unrolled_loops += (
                [builder.tile_loop(loop, threads * vector_length, "run")]
                if per_thread > vector_length
                else []
            )
            thread_loops.append(builder.tile_loop(loop, vector_length, "thread"))
            unrolled_loops.append(loop)
        reduction_loops = [loop for loop in self.nest.reduction_loops if loop != loops.depth]
        reduction_loops.append(
            builder.tile_loop(loops.depth, int(point[f"depth_{loops.depth}"]), "tile")
        )
        builder.permute_loops(
            [*block_loops, *reduction_loops, *thread_loops, loops.depth, *unrolled_loops]
        )
        builder.add_step(Bind(loops=block_loops, to="blocks"))
        builder.add_step(
            Bind(
                loops=thread_loops,
                to="threads",
                threads=max(WARP_SIZE, _count_block_threads(point, loops)),
            )
        )
        for loop in (loops.depth, *unrolled_loops):
            builder.add_step(Unroll(loop=loop))
        stage_steps = [
            self._build_stage_step(operand, thread_loops[0], staging_mode == "padded")
            for operand in self._operands
            if (staging_mode := point[self.get_knob_name("stage", operand.label)]) != "none"
        ]
        # Staging first lets partial tiles compute without guards. But a copy of an array that is
        # updated in place would also hold the sums, unless those are in registers already.
        target_name = self.nest.stores[0].target.buffer.name
        for step in stage_steps:
            if step.array != target_name:
                builder.try_add_steps(step)
        if builder.try_add_steps(Accumulate(loop=reduction_loops[0])):
            for step in stage_steps:
                if step.array == target_name:
                    builder.try_add_steps(step)
        if (
            point[self.get_knob_name("buffers")] == 2
            and len(builder.schedule.get_loop_range(reduction_loops[-1])) > 1
        ):
            builder.try_add_steps(DoubleBuffer(loop=reduction_loops[-1]))
        return builder.steps

    def _build_stage_step(self, operand: Operand, loop: str, is_padded: bool) -> Stage:
        """Return the step that stages `operand`. Padding avoids a transpose's bank conflicts."""
        array, rank = operand.access.buffer, len(operand.access.index)
        vector_length = max(1, VECTOR_ALIGNMENT // ITEM_SIZES[array.dtype])
        is_transposed = operand.axis != rank - 1
        is_array_shared = sum(other.access.buffer == array for other in self._operands) > 1
        return Stage(
            loop=loop,
            array=array.name,
            order=[*(axis for axis in range(rank) if axis != operand.axis), operand.axis]
            if is_transposed
            else None,
            indexed_by=operand.loop if is_array_shared else None,
            pad=vector_length if is_transposed and is_padded else 0,
            vector=1
            if is_transposed or array.shape[-1] % vector_length or vector_length > 4
            else vector_length,
        )


def _count_block_threads(point: Point, loops: ContractionLoops) -> int:
    return int(point[f"threads_{loops.row}"]) * int(point[f"threads_{loops.column}"])


def _limit_to_extent(values: tuple[int, ...], extent: int) -> tuple[int, ...]:
    """Return the powers of two in `values`, up to the first that covers `extent`."""
    return tuple(value for value in values if value < 2 * extent) or values[:1]
