"""The sketch for a contraction on a CPU: cache blocking around a register-tiled micro-kernel.

batch loops
  cache tiles of the row, column and depth loops, in any order
    register tiles of the row and column loops, in either order
      the reduction loops
        one register tile, unrolled and vectorised along the columns
"""

from dataclasses import dataclass
from itertools import permutations, product
from typing import Any

from compiler.arithmetic import ceil_div
from compiler.ir.expressions import get_variables
from compiler.ir.traversal import get_reads
from compiler.normalize.simplify.expression_cost import is_cheap
from compiler.scheduling.steps.base import ScheduleStep
from compiler.scheduling.steps.loop.annotate import Unroll, Vectorize
from compiler.scheduling.steps.loop.stage import Accumulate, Stage
from search_spaces.core.contraction_analysis import (
    ContractionSketch,
    Operand,
    find_contraction_loops,
)
from search_spaces.core.loop_nests import Nest
from search_spaces.core.sketch import (
    MIN_PARALLEL_WORK,
    Choice,
    Knob,
    KnobGetter,
    Point,
    ScheduleBuilder,
    build_tile_knob,
    find_nearest_value,
    list_tile_sizes,
    sort_unique,
)

_MAX_ROWS, _MAX_VECTORS = 14, 6
# Two multiply-add units with a latency of four cycles need this many independent accumulators.
_MIN_ACCUMULATORS = 8
_MIN_ROWS_FOR_PACKING = 48
_MIN_RUNTIME_TILE = 256
_RUNTIME_COLUMN_PANELS = 2
_IMBALANCED_TILES_PER_THREAD = 2
_STAGING_LEVELS = ("none", "register_tile", "cache_tile", "whole")


@dataclass(frozen=True)
class _Blocking:
    """A cache blocking: one operand's tile stays in L2, and a micro-panel of the other in L1.

    With `caches_columns`, the column operand is the one in L2.
    """

    order: tuple[str, str, str]
    parallel_loop: str
    caches_columns: bool


class RegisterTiledSketch(ContractionSketch):
    """Schedules a contraction like a BLAS GEMM, with optional packing of its operands."""

    @staticmethod
    def is_applicable(nest: Nest) -> bool:
        return find_contraction_loops(nest) is not None

    @property
    def _row_loops(self) -> tuple[str, ...]:
        """The row loops. The first is tiled for the cache, and the last for registers."""
        return (self._loops.row,)

    @property
    def _batch_loops(self) -> list[str]:
        return [loop for loop in self._loops.batch if loop not in self._row_loops]

    @property
    def _has_runtime_rows(self) -> bool:
        """Whether no constant tile size divides the rows evenly among the threads."""
        return len(self._row_loops) == 1 and self.nest.is_runtime_loop(self._loops.row)

    def build_knobs(self) -> list[Knob]:
        outer_row = self._row_loops[0]
        i, j, k = self._loops.row, self._loops.column, self._loops.depth
        extents = self.nest.extents
        # An expensive term hides the accumulation latency, and unrolling it compiles slowly.
        is_cheap_term = is_cheap(self.nest.stores[0].value)
        max_rows, max_vectors = (_MAX_ROWS, _MAX_VECTORS) if is_cheap_term else (4, 2)
        max_vectors = min(max_vectors, ceil_div(extents[j], self.lane_count))
        parallel_choices = (*self._batch_loops[:1], outer_row, j, f"{outer_row},{j}")
        sharing_choices = ("static", "dynamic", *(("cyclic",) if self._has_runtime_rows else ()))
        return [
            build_tile_knob(
                outer_row, list_tile_sizes(16 if outer_row == i else 2, extents[outer_row]), 1.5
            ),
            build_tile_knob(j, list_tile_sizes(16, extents[j]), 1.5),
            build_tile_knob(k, list_tile_sizes(32, extents[k]), 1.5),
            Knob("rows", "tile", tuple(range(1, min(max_rows, extents[i]) + 1)), 0.7, subject=i),
            Knob("vectors", "tile", tuple(range(1, max_vectors + 1)), 0.7, subject=j),
            self.build_nest_knob(
                "order", "permutation", tuple(map(",".join, permutations((outer_row, j, k))))
            ),
            self.build_nest_knob("inner_order", "permutation", (f"{i},{j}", f"{j},{i}"), 0.5),
            *(
                self.build_nest_knob("stage", "storage", _STAGING_LEVELS, 0.7, array=operand.label)
                for operand in self._operands
            ),
            *(
                self.build_nest_knob(
                    "layout", "storage", ("panels", "rows"), 0.2, array=operand.label
                )
                for operand in self._operands
            ),
            self.build_nest_knob(
                "vector",
                "vector",
                sort_unique([max(2, self.lane_count // 2), self.lane_count]),
                0.1,
            ),
            Knob("unroll", "unroll", (1, 2, 4, 8) if is_cheap_term else (1,), subject=k),
            self.build_threads_knob(),
            self.build_nest_knob("parallel", "threads", parallel_choices, 0.7),
            self.build_nest_knob("sharing", "threads", sharing_choices, 0.7),
        ]

    def build_constraints(self, get_knob: KnobGetter) -> list[Any]:
        rows = get_knob(f"rows_{self._loops.row}")
        vectors = get_knob(f"vectors_{self._loops.column}")
        return [self._count_registers(rows, vectors) <= self.target.architecture.vector_registers]

    @staticmethod
    def _count_registers(rows: int, vectors: int) -> int:
        """Count the accumulators, one row of the column operand and one row operand value."""
        return rows * vectors + vectors + 1

    def compute_initial_points(self) -> list[Point]:
        i, j, k = self._loops.row, self._loops.column, self._loops.depth
        extents = self.nest.extents
        by_rows = _Blocking((i, j, k), parallel_loop=i, caches_columns=True)
        by_columns = _Blocking((j, k, i), parallel_loop=j, caches_columns=True)
        shared_packing = _Blocking((j, k, i), parallel_loop=i, caches_columns=False)
        # Threads that split the rows write no common cache lines, but each packs all columns.
        has_enough_rows = extents[i] >= min(_MIN_ROWS_FOR_PACKING * self.target.threads, extents[j])
        blockings = [by_rows, by_columns] if has_enough_rows else [by_columns, by_rows]
        shapes = self._rank_register_shapes()[:2]
        return [
            self._compute_initial_point(*shape, blocking)
            for blocking in (*blockings, shared_packing)
            for shape in shapes
        ]

    def _rank_register_shapes(self, column_threads: int = 1) -> list[tuple[int, int]]:
        """Return the (rows, vectors) tiles that fit the registers, cheapest first.

        The cost is the instruction count, including remainder tiles, of the most loaded of the
        `column_threads` threads that split the columns.
        """
        i, j = self._loops.row, self._loops.column
        knobs = {knob.name: knob.values for knob in self.build_knobs()}

        runtime_loops = set(filter(self.nest.is_runtime_loop, (i, j)))

        def split_extent(loop: str, extent: int, size: int) -> list[tuple[int, float]]:
            if loop in runtime_loops:
                # A partial tile is padded, which wastes half a tile on average.
                return [(size, extent / size + 0.5)]
            return [(size, extent // size), (extent % size, 1 if extent % size else 0)]

        registers = self.target.architecture.vector_registers

        def estimate_cost(shape: tuple[int, int]) -> float:
            # With no register to spare, compilers reload an operand.
            spill_penalty = 1.05 if self._count_registers(*shape) == registers else 1
            row_tiles = split_extent(i, self.nest.extents[i], shape[0])
            vector_count = ceil_div(self.nest.extents[j], self.lane_count)
            column_tiles = split_extent(
                j,
                min(vector_count, ceil_div(vector_count, column_threads * shape[1]) * shape[1]),
                shape[1],
            )
            return spill_penalty * sum(
                row_tile_count
                * column_tile_count
                * (
                    max(rows * vectors, rows + vectors, _MIN_ACCUMULATORS)
                    + self._estimate_load_cost(rows, vectors)
                )
                for (rows, row_tile_count), (vectors, column_tile_count) in product(
                    row_tiles, column_tiles
                )
            )

        shapes = product(map(int, knobs[f"rows_{i}"]), map(int, knobs[f"vectors_{j}"]))
        return sorted(
            (shape for shape in shapes if self._count_registers(*shape) <= registers),
            key=estimate_cost,
        )

    def _estimate_load_cost(self, rows: int, vectors: int) -> float:
        """Return the cost of the loads of one depth iteration, in multiply-adds."""
        return 0.2 * (rows + vectors)

    def _compute_initial_point(self, rows: int, vectors: int, blocking: _Blocking) -> Point:
        nest, target, roles = self.nest, self.target, self._loops
        caches_columns = blocking.caches_columns
        i, j, k = roles.row, roles.column, roles.depth
        knobs = {knob.name: knob.values for knob in self.build_knobs()}
        panel_width = rows if caches_columns else vectors * self.lane_count
        depth = find_nearest_value(
            knobs[f"tile_{k}"], min(384, target.l1_bytes / 2 / panel_width / nest.item_size)
        )
        l2_extent = target.l2_bytes / 2 / depth / nest.item_size
        l3_extent = target.l3_bytes / 4 / depth / nest.item_size
        work = nest.work if nest.outer_parallel_loop else nest.band_work
        threads = (
            int(max(knobs[self.get_knob_name("threads")]))
            if nest.is_worth_threads(work, 16 * MIN_PARALLEL_WORK)
            else 1
        )
        has_enough_batches = bool(roles.batch) and nest.extents[roles.batch[0]] >= threads
        point: dict[str, Choice] = {
            f"tile_{i}": find_nearest_value(
                knobs[f"tile_{i}"], l3_extent if caches_columns else l2_extent
            ),
            f"tile_{j}": find_nearest_value(
                knobs[f"tile_{j}"], l2_extent if caches_columns else l3_extent
            ),
            f"tile_{k}": depth,
            f"rows_{i}": rows,
            f"vectors_{j}": vectors,
            self.get_knob_name("order"): ",".join(blocking.order),
            self.get_knob_name("inner_order"): f"{i},{j}" if caches_columns else f"{j},{i}",
            self.get_knob_name("vector"): self.lane_count,
            f"unroll_{k}": 1,
            self.get_knob_name("threads"): threads,
            self.get_knob_name("parallel"): roles.batch[0]
            if has_enough_batches
            else blocking.parallel_loop,
            self.get_knob_name("sharing"): "dynamic"
            if nest.imbalanced_loops & {i, j, nest.outer_parallel_loop}
            else "static",
        }
        # At sizes below the hints, tiles that fill the cache would leave threads without work.
        parallel_loop = point[self.get_knob_name("parallel")] if threads > 1 else None
        if parallel_loop == i and caches_columns and self._has_runtime_rows:
            point[self.get_knob_name("sharing")] = "cyclic"
        elif parallel_loop == j and nest.is_runtime_loop(j):
            point[f"tile_{j}"] = find_nearest_value(
                knobs[f"tile_{j}"], _RUNTIME_COLUMN_PANELS * vectors * self.lane_count
            )
        for operand in self._operands:
            point[self.get_knob_name("stage", operand.label)] = (
                "cache_tile" if self._is_packing_profitable(operand, caches_columns) else "none"
            )
            point[self.get_knob_name("layout", operand.label)] = "panels"
        return point

    def _is_packing_profitable(self, operand: Operand, caches_columns: bool) -> bool:
        is_column = operand.loop == self._loops.column
        contiguous_loop = operand.loop if is_column else self._loops.depth
        if operand.access.offset.get_stride(contiguous_loop) not in (0, 1):
            return True
        extents = self.nest.extents
        size = extents[operand.loop] * extents[self._loops.depth] * self.nest.item_size
        has_runtime_size = any(map(self.nest.is_runtime_loop, (operand.loop, self._loops.depth)))
        return (size > self.target.l1_bytes or has_runtime_size) and (
            is_column or not caches_columns
        )

    def build_steps(self, point: Point) -> list[ScheduleStep]:
        nest, roles, builder = self.nest, self._loops, ScheduleBuilder(self.nest)
        i, j, k = roles.row, roles.column, roles.depth
        vector_length = int(point[self.get_knob_name("vector")])
        threads = int(point[self.get_knob_name("threads")])
        register_sizes = dict.fromkeys(self._row_loops, 1)
        register_sizes |= {
            i: int(point[f"rows_{i}"]),
            j: int(point[f"vectors_{j}"]) * vector_length,
            k: 1,
        }
        order = str(point[self.get_knob_name("order")]).split(",")
        parallel_loops = (
            []
            if nest.outer_parallel_loop or threads == 1
            else str(point[self.get_knob_name("parallel")]).split(",")
        )

        # Thread `t` then takes the register tiles whose row index is `t` modulo `threads`.
        is_cyclic = point[self.get_knob_name("sharing")] == "cyclic" and parallel_loops == [i]
        strides = register_sizes | {i: register_sizes[i] * (threads if is_cyclic else 1)}

        cache_loops = {}
        for loop in order:
            thread_count = threads if [loop] == parallel_loops and not is_cyclic else 1
            thread_count *= (
                _IMBALANCED_TILES_PER_THREAD
                if thread_count > 1
                and (loop in nest.imbalanced_loops or nest.is_runtime_loop(loop))
                else 1
            )
            extent, size = nest.extents[loop], int(point[f"tile_{loop}"])
            if nest.is_runtime_loop(loop) and size >= extent:
                # One tile at the hint must not become many small tiles at larger sizes.
                min_extent = (
                    _MIN_ROWS_FOR_PACKING * thread_count if thread_count > 1 else _MIN_RUNTIME_TILE
                )
                extent = size = max(extent, min_extent)
            size = _balance_tile_size(extent, size, strides[loop], thread_count)
            cache_loops[loop] = builder.tile_loop_if_needed(loop, size, "outer")
        register_loops = {
            loop: builder.tile_loop_if_needed(loop, strides[loop], "middle")
            if loop in (i, j)
            else [loop]
            for role_loop in str(point[self.get_knob_name("inner_order")]).split(",")
            for loop in (self._row_loops if role_loop == i else [j])
        }
        reduction_loops = [*(loop for loop in nest.reduction_loops if loop != k), k]
        top_loops = {loop: [loop] for loop in self._batch_loops}
        if is_cyclic:
            top_loops[i] = builder.tile_loop_if_needed(i, register_sizes[i], "thread")
        levels = [top_loops, cache_loops, register_loops]
        loops = [
            *(name for level in levels for names in level.values() for name in names),
            *reduction_loops,
            i,
            j,
        ]
        builder.permute_loops(loops)

        dynamic = point[self.get_knob_name("sharing")] == "dynamic"
        if nest.outer_parallel_loop and threads > 1:
            builder.try_parallelize([nest.outer_parallel_loop], threads, dynamic)
        elif parallel_loops:
            candidate_loops = (
                self._batch_loops
                if parallel_loops[0] in self._batch_loops
                else [
                    name
                    for loop in parallel_loops
                    for name in top_loops.get(loop) or cache_loops[loop] or register_loops[loop]
                ]
            )
            if selected_loops := [name for name in loops if name in candidate_loops]:
                _ = builder.try_parallelize(
                    selected_loops, threads, dynamic
                ) or builder.try_parallelize(selected_loops[:1], threads, dynamic)
        builder.try_add_steps(Vectorize(loop=j, length=vector_length))
        builder.add_step(Unroll(loop=i))
        builder.add_step(Unroll(loop=j))
        if (factor := int(point[f"unroll_{k}"])) > 1:
            builder.add_step(Unroll(loop=k, factor=factor))

        for operand in self._operands:
            staging_level = _STAGING_LEVELS.index(
                str(point[self.get_knob_name("stage", operand.label)])
            )
            if staging_level:
                outer_loops = [
                    name
                    for level in levels[: len(_STAGING_LEVELS) - staging_level]
                    for loop, names in level.items()
                    if loop in get_variables(operand.access)
                    for name in names
                ]
                inner_loops = loops[loops.index(outer_loops[-1]) + 1 if outer_loops else 0 :]
                uses_panels = point[self.get_knob_name("layout", operand.label)] == "panels"
                self._stage_operand(
                    builder,
                    operand,
                    inner_loops,
                    register_sizes[operand.loop] if uses_panels else None,
                )
        exceeds_l2 = nest.stores[0].target.buffer.estimated_bytes > self.target.l2_bytes
        epilogue = bool(point.get(self.get_knob_name("epilogue")))
        builder.try_add_steps(
            Accumulate(
                loop=reduction_loops[0], prefetch=exceeds_l2 and not epilogue, epilogue=epilogue
            )
        )
        return builder.steps

    def _stage_operand(
        self, builder: ScheduleBuilder, operand: Operand, inner_loops: list[str], panel: int | None
    ) -> None:
        buffer = operand.access.buffer
        identity_order = list(range(len(buffer.shape)))
        moves_last = panel or operand.loop == self._loops.column
        order = (
            sorted(identity_order, key=lambda axis: axis == operand.axis)
            if moves_last
            else identity_order
        )
        store = self.nest.stores[0]
        other_accesses = {
            access for access in (store.target, *get_reads(store)) if access.buffer == buffer
        } - {operand.access}
        builder.try_add_steps(
            Stage(
                loop=next(
                    name
                    for name in inner_loops
                    if not builder.schedule.get_path(name)[-1].annotations.is_collapsed
                ),
                array=buffer.name,
                order=None if order == identity_order else order,
                panel=panel,
                indexed_by=operand.loop if other_accesses else None,
            )
        )


def _balance_tile_size(extent: int, requested_size: int, multiple: int, thread_count: int) -> int:
    """Return a multiple of `multiple` near `requested_size` that balances the threads' loads."""
    register_tile_count = ceil_div(extent, multiple)
    min_tile_count = ceil_div(ceil_div(extent, requested_size), thread_count) * thread_count
    sizes = [
        ceil_div(register_tile_count, tile_count)
        for tile_count in range(
            min_tile_count, min_tile_count + min_tile_count // 3 + 1, thread_count
        )
    ]

    def compute_max_load(size: int) -> int:
        return min(
            register_tile_count, ceil_div(ceil_div(register_tile_count, size), thread_count) * size
        )

    return min(sizes, key=compute_max_load) * multiple
