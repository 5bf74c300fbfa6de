"""The step that packs a model's weights once, in the order in which they are read."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import takewhile
from math import prod
from typing import ClassVar, Literal

from compiler.arithmetic import ceil_div
from compiler.errors import RecipeError
from compiler.ir.affine import Affine, build_range_conditions, flatten_index
from compiler.ir.dtypes import ITEM_SIZES
from compiler.ir.expressions import get_variables, is_indirect
from compiler.ir.nodes import Buffer, Call, Const, Load, LoopAnnotations, Store
from compiler.ir.operations import Operation
from compiler.ir.schedule_tree import (
    AllocateNode,
    Schedule,
    Statement,
    StatementContext,
    build_loop_nest,
    map_statements,
)
from compiler.ir.traversal import get_reads, map_reads
from compiler.scheduling.steps.base import Phase, SingleLoopScheduleStep, require_affine
from compiler.target import CACHE_LINE

# A copy holds whole tiles, so it may be somewhat larger than its array.
_MAX_GROWTH, _SMALL_BYTES = 2, 256 << 10
_MAX_PREFETCHED_LINES = 4


class Pack(SingleLoopScheduleStep):
    """Copy weights before the first call, with one axis for each loop that indexes them.

    for j_tile in range(4):              ->    for j_tile in range(4):
        for k in range(n):                         for k in range(n):
            for j in range(16):                        for j in range(16):
                ... W[16 * j_tile + j, k]                  ... W_packed[j_tile, k, j]

    With `prefetch`, the next panel of the copy is prefetched while the current one is reused.
    """

    phase: ClassVar = Phase.HINT
    device: ClassVar = "cpu"
    step: Literal["pack"] = "pack"
    array: str
    prefetch: bool = False

    def apply(self, schedule: Schedule) -> Schedule:
        context, access = self._find_weight_read(schedule)
        loops = [name for name in context.loops if name in get_variables(access)]
        require_affine(schedule, loops, "an axis of packed weights")
        if any(subscript.size_symbols for subscript in access.index):
            raise RecipeError(f"the index into `{self.array}` depends on a run-time size")
        # Packing precedes every call, so it covers the iterations of all run-time sizes.
        ranges = {name: context.get_loop_range(name) for name in loops}
        shape = tuple(map(len, ranges.values()))
        packed_buffer = Buffer(f"{self.array}_for_{self.loop}", access.dtype, shape, "packed")
        if packed_buffer.estimated_bytes > max(
            _SMALL_BYTES, _MAX_GROWTH * access.buffer.estimated_bytes
        ):
            raise RecipeError(
                f"the copy of `{self.array}` would be over {_MAX_GROWTH} times as large "
                "as the array"
            )
        packed = Load(packed_buffer, _build_zero_based_indices(context, loops))
        dimensions = zip(access.index, access.buffer.shape, strict=True)
        guards = tuple(
            condition
            for name, values in ranges.items()
            for condition in build_range_conditions(
                Affine.from_value(name), values.start, values.stop
            )
        ) + tuple(
            condition
            for subscript, size in dimensions
            for condition in build_range_conditions(subscript, 0, size)
        )
        threads = max(
            loop_node.annotations.threads for loop_node in schedule.get_path(context.loops[-1])
        )
        annotations = [
            LoopAnnotations(threads=1 if level else threads) for level in range(len(loops))
        ]
        packing_nest = build_loop_nest(
            zip(loops, annotations, strict=True), (Statement(Store(packed, access, None, guards)),)
        )

        def redirect_statement(statement: Statement) -> Statement:
            store = map_reads(statement.store, lambda load: packed if load == access else load)
            return replace(statement, store=store) if statement is context.statement else statement

        loop_node = schedule.get_path(self.loop)[-1]
        schedule = schedule.replace_loop(
            self.loop, *map_statements((loop_node,), redirect_statement)
        )
        schedule = replace(schedule, setup=schedule.setup + packing_nest)
        return _add_prefetches(schedule, context, packed, loops) if self.prefetch else schedule

    def _find_weight_read(self, schedule: Schedule) -> tuple[StatementContext, Load]:
        weight_reads = [
            (context, load)
            for context in schedule.get_statements_in_loop(self.loop)
            for load in dict.fromkeys(get_reads(context.store))
            if load.buffer.name == self.array and load.buffer.is_weight
        ]
        if len(weight_reads) != 1 or is_indirect(weight_reads[0][1]):
            raise RecipeError(
                f"loop `{self.loop}` must read a model's weights `{self.array}` in one access, "
                "with no data-dependent index",
                hint="Use `stage` for other arrays.",
            )
        return weight_reads[0]


def _build_zero_based_indices(
    context: StatementContext, loops: Sequence[str]
) -> tuple[Affine, ...]:
    return tuple(Affine.from_value(name) - context.get_loop_range(name).start for name in loops)


def _build_loop_bounds(context: StatementContext, loops: Sequence[str]) -> tuple[Affine, ...]:
    return tuple(
        condition
        for name in loops
        for condition in build_range_conditions(
            Affine.from_value(name), *context.get_loop_bounds(name)
        )
    )


def _add_prefetches(
    schedule: Schedule, context: StatementContext, packed: Load, axes: Sequence[str]
) -> Schedule:
    """Add prefetches, distributed evenly over the passes so that they never stall arithmetic."""
    path = schedule.get_path(context.loops[-1])
    serial_loops = list(
        takewhile(
            lambda loop_node: (
                not loop_node.annotations.unroll_fully and loop_node.annotations.lanes == 1
            ),
            path,
        )
    )
    names = [loop_node.name for loop_node in serial_loops]
    scan_loops = list(takewhile(lambda name: name in axes, reversed(names)))
    reuse_loops = list(takewhile(lambda name: name not in axes, names[::-1][len(scan_loops) :]))
    if not (scan_loops and reuse_loops):
        raise RecipeError("no loop reuses a panel of the weights", hint="Omit `prefetch`.")
    prefetch_loops = names[-len(scan_loops) - len(reuse_loops) :]
    require_affine(schedule, names, "around a prefetch")
    sizes = [len(context.estimate_loop_range(name)) for name in prefetch_loops]
    first_axis = axes.index(scan_loops[-1])
    shape, zeros = packed.buffer.static_shape, (Affine(),) * len(packed.index)
    panel_size = prod(shape[first_axis:])
    stride = ceil_div(panel_size, prod(sizes))
    line_elements = CACHE_LINE // ITEM_SIZES[packed.dtype]
    start = flatten_index(packed.index[:first_axis] + zeros[first_axis:], shape) + panel_size
    start += flatten_index(_build_zero_based_indices(context, prefetch_loops), sizes) * stride
    # A prefetch is an expression, so its value is stored to an unused variable.
    unused = Load(Buffer(f"{packed.buffer.name}.fetched", packed.dtype, ()))
    prefetches = tuple(
        Statement(
            Store(
                unused,
                Call(Operation.PREFETCH, (Const(0, packed.dtype), element), packed.dtype),
                None,
                _build_loop_bounds(context, names),
            )
        )
        for offset in range(0, stride, line_elements)[:_MAX_PREFETCHED_LINES]
        for element in [Load(packed.buffer, (*zeros[1:], start + offset))]
    )
    innermost = serial_loops[-1]
    return schedule.replace_loop(
        innermost.name,
        replace(innermost, body=(AllocateNode((unused.buffer,), prefetches), *innermost.body)),
    )
