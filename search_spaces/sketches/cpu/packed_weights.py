"""The sketch for a product with a model's weights, which are packed once, before any call.

Each panel of weights is loaded from memory once, and stays in the cache while it is applied to all
rows. For a convolution, the rows are the pixels.
"""

from functools import cached_property
from math import gcd, prod

from compiler.arithmetic import ceil_div
from compiler.ir.expressions import get_variables, is_indirect
from compiler.ir.nodes import Load
from compiler.ir.traversal import get_reads
from compiler.scheduling.steps.base import ScheduleStep
from compiler.scheduling.steps.loop.pack import Pack
from search_spaces.core.contraction_analysis import Operand, find_contraction_loops
from search_spaces.core.loop_nests import Nest
from search_spaces.core.sketch import (
    MIN_PARALLEL_WORK,
    Choice,
    Knob,
    Point,
    ScheduleBuilder,
    snap_to_knob,
)
from search_spaces.sketches.cpu.register_tiled import RegisterTiledSketch

# With fewer rows in the cache, the weights would be fetched too often.
_MIN_CACHED_ROWS = 192
# Addresses a page apart map to the same L1 set, which has at least this many ways.
_PAGE_BYTES, _L1_ASSOCIATIVITY = 4096, 8


def _find_weights(nest: Nest) -> Load | None:
    roles = find_contraction_loops(nest)
    weight_loads = (
        load
        for load in (get_reads(nest.stores[0]) if roles else ())
        if roles and load.buffer.is_weight and not is_indirect(load)
        if get_variables(load) & {roles.row, roles.column, roles.depth}
        == {roles.column, roles.depth}
    )
    return next(weight_loads, None)


class PackedWeightsSketch(RegisterTiledSketch):
    """A register-tiled contraction whose column operand is a prepacked constant."""

    @staticmethod
    def is_applicable(nest: Nest) -> bool:
        return _find_weights(nest) is not None

    @cached_property
    def _weights(self) -> Load:
        weights = _find_weights(self.nest)
        assert weights, "`is_applicable` guarantees that the nest loads weights"
        return weights

    @property
    def _row_loops(self) -> tuple[str, ...]:
        outer_row_loops = (
            loop for loop in self._loops.batch if loop not in get_variables(self._weights)
        )
        return *outer_row_loops, self._loops.row

    @cached_property
    def _operands(self) -> list[Operand]:
        return [operand for operand in super()._operands if operand.access != self._weights]

    def build_knobs(self) -> list[Knob]:
        return [
            *super().build_knobs(),
            self.build_nest_knob("prefetch", "storage", (0, 1), 0.3),
            self.build_nest_knob("epilogue", "fusion", (0, 1), 0.3),
        ]

    def _estimate_load_cost(self, rows: int, vectors: int) -> float:
        """Return the load cost, given that weights miss L1, as do rows that conflict in a set."""
        row_strides = (
            operand.access.offset.estimate_stride(self._loops.row) or 0
            for operand in self._operands
        )
        set_count = min(
            (
                _PAGE_BYTES // gcd(_PAGE_BYTES, stride * self.nest.item_size)
                for stride in row_strides
                if stride
            ),
            default=rows,
        )
        return vectors + rows * (1 if rows > _L1_ASSOCIATIVITY * set_count else 0.2)

    def compute_initial_points(self) -> list[Point]:
        outer_row, j = self._row_loops[0], self._loops.column
        store = self.nest.stores[0]
        activation_bytes = sum(
            access.buffer.estimated_bytes
            for access in (store.target, *get_reads(store))
            if access != self._weights
        )
        # Threads that split the columns each read all rows; those that split rows, all weights.
        parallel_loops = (
            [j, outer_row]
            if 2 * self._weights.buffer.estimated_bytes >= activation_bytes
            else [outer_row, j]
        )
        return [
            self._compute_blocked_point(*shape, loop)
            for loop in parallel_loops
            for shape in self._rank_register_shapes(self.target.threads if loop == j else 1)[:2]
        ]

    def _compute_blocked_point(self, rows: int, vectors: int, parallel_loop: str) -> Point:
        nest, target, extents = self.nest, self.target, self.nest.extents
        outer_row = self._row_loops[0]
        i, j, k = self._loops.row, self._loops.column, self._loops.depth
        knobs = {knob.name: knob for knob in self.build_knobs()}
        l2_elements = target.l2_bytes // nest.item_size
        row_count = prod(extents[loop] for loop in self._row_loops)
        tap_count = prod(extents[loop] for loop in nest.reduction_loops if loop != k)
        # The cache holds two panels, the one in use and the next, and the rows.
        max_depth = min(
            l2_elements // 5 // (vectors * self.lane_count * tap_count),
            l2_elements // 2 // min(row_count, _MIN_CACHED_ROWS),
        )
        depth = ceil_div(extents[k], ceil_div(extents[k], max(1, max_depth)))
        row_tile_size = ceil_div(extents[outer_row] * (l2_elements // 2 // depth), row_count)
        work = nest.work if nest.outer_parallel_loop else nest.band_work
        threads = target.threads if nest.is_worth_threads(work, 16 * MIN_PARALLEL_WORK) else 1
        if (
            min(ceil_div(extents[j], vectors * self.lane_count), ceil_div(row_count, rows))
            < threads
        ):
            parallel_loop = outer_row if extents[j] < threads * vectors * self.lane_count else j
        has_batches = self._batch_loops and extents[self._batch_loops[0]] >= threads
        requested: dict[str, Choice] = {
            f"tile_{outer_row}": row_tile_size,
            f"tile_{j}": extents[j],
            f"tile_{k}": depth,
            f"rows_{i}": rows,
            f"vectors_{j}": vectors,
            self.get_knob_name("order"): f"{outer_row},{j},{k}"
            if parallel_loop == outer_row
            else f"{j},{outer_row},{k}",
            self.get_knob_name("inner_order"): f"{j},{i}",
            self.get_knob_name("vector"): self.lane_count,
            self.get_knob_name("threads"): threads,
            self.get_knob_name("parallel"): self._batch_loops[0] if has_batches else parallel_loop,
            self.get_knob_name("prefetch"): 1,
            self.get_knob_name("epilogue"): 1,
        }
        return {
            name: snap_to_knob(knob, requested.get(name, knob.values[0]))
            for name, knob in knobs.items()
        }

    def build_steps(self, point: Point) -> list[ScheduleStep]:
        builder, array = ScheduleBuilder(self.nest), self._weights.buffer.name
        builder.try_add_steps(*super().build_steps(point))
        for prefetch in dict.fromkeys([bool(point[self.get_knob_name("prefetch")]), False]):
            if builder.try_add_steps(Pack(loop=self._loops.depth, array=array, prefetch=prefetch)):
                break
        return builder.steps
