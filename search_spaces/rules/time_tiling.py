"""The rewrite rule for time tiling on a CPU."""

from compiler.analysis.sibling_nests import BlockContext, get_fusion_candidate
from compiler.arithmetic import ceil_div
from compiler.errors import RecipeError
from compiler.ir.expressions import get_variables
from compiler.ir.nodes import Loop, Store
from compiler.ir.traversal import (
    count_buffer_uses,
    get_accesses,
    get_buffers,
    get_private_temporaries,
    get_reads,
    get_stores,
    get_written_buffers,
)
from compiler.scheduling.steps.program.tile_time import (
    MAX_PARTS,
    TileTime,
    TimeTilingAnalysis,
    get_row_axes,
)
from search_spaces.core.sketch import MIN_PARALLEL_WORK, Knob, list_tile_sizes, sort_unique
from search_spaces.rules.rewrite_state import RewriteState, estimate_trip_count

_MIN_TIME_STEPS = 2
_MAX_PARTS_PER_THREAD = 64
_WAVEFRONT_BYTES = 64 << 10


def is_time_loop(state: RewriteState, name: str) -> bool:
    """Return whether every iteration of loop `name` traverses and updates the same arrays."""
    time_loop = BlockContext.from_loop(state.body, name).get_nest(name)
    if estimate_trip_count(time_loop) < _MIN_TIME_STEPS:
        return False
    loop_stores = get_stores(time_loop.body)
    private_buffers = get_private_temporaries(time_loop.body, count_buffer_uses(state.body))
    rank = max(len(get_variables(store.target) - {name}) for store in loop_stores)
    updated_buffers = get_written_buffers(time_loop.body).difference(private_buffers)

    def is_indexed_by_time(store: Store) -> bool:
        return len(get_variables(store.target) - {name}) == rank and any(
            {name} < get_variables(access) and access.buffer not in private_buffers
            for access in get_accesses(store)
        )

    is_recurrence = any(
        load.buffer in updated_buffers for store in loop_stores for load in get_reads(store)
    )
    return bool(rank) and is_recurrence and not any(map(is_indexed_by_time, loop_stores))


def tile_time(state: RewriteState, name: str) -> bool:
    """Add a `tile_time` step for the time loop `name`, and return whether one was added."""
    context, target = BlockContext.from_loop(state.body, name), state.target
    time_loop = context.get_nest(name)
    try:
        row_loops = _select_row_loops(context.enter_loop(time_loop))
        analysis = TimeTilingAnalysis.from_loop(
            context, time_loop, row_loops, count_buffer_uses(state.body)
        )
    except RecipeError:
        return False
    part_count, step_count = target.threads, estimate_trip_count(time_loop)
    if (max_steps := min(step_count, analysis.get_max_steps(part_count))) < 1:
        return False
    used_buffers = get_buffers(candidate.loop for candidate in analysis.candidates)
    total_bytes = sum(
        buffer.estimated_bytes for buffer in used_buffers if buffer not in analysis.private_buffers
    )
    row_bytes = max(1, total_bytes // analysis.rows.extent)
    wavefront_sizes = (1, *list_tile_sizes(2, analysis.rows.extent // part_count))
    wavefront_knob = Knob("wave", "tile", wavefront_sizes, subject=name)
    is_cached = total_bytes <= target.l2_bytes * part_count // 2
    size = state.choose_value(
        wavefront_knob,
        analysis.rows.extent if is_cached else max(1, _WAVEFRONT_BYTES // row_bytes),
    )
    cache_fitting_steps = (target.l2_bytes * 3 // 4 // row_bytes - size) // max(
        1, analysis.right.slope
    )
    balanced_steps = sort_unique(
        ceil_div(step_count, ceil_div(step_count, size))
        for size in (1, *list_tile_sizes(2, max_steps))
    )
    # If the data fits the cache, time tiles only reduce the number of barriers.
    is_parallel = (
        part_count > 1
        and sum(candidate.instance_count for candidate in analysis.candidates) * max_steps
        >= MIN_PARALLEL_WORK
    )
    default_steps = (
        max_steps * is_parallel
        if is_cached
        else max(4 // max(1, analysis.right.slope // 2), cache_fitting_steps)
    )
    tile_steps = state.choose_value(
        Knob("steps", "tile", (0, *balanced_steps), 2.0, subject=name), default_steps
    )
    if not tile_steps:
        return False
    if part_count > 1 and not analysis.rows.length.is_constant:
        # Narrow parts keep every thread busy at sizes far below the hints.
        max_width = ceil_div(analysis.rows.extent, part_count)
        widths = list_tile_sizes(ceil_div(max_width, _MAX_PARTS_PER_THREAD), max_width)
        width = state.choose_value(Knob("width", "tile", widths, subject=name), max_width)
        part_count = min(MAX_PARTS, part_count * round(max_width / width))
    return state.try_add_step(
        TileTime(loop=name, rows=row_loops, steps=tile_steps, size=size, parts=part_count)
    )


def _select_row_loops(context: BlockContext) -> list[str]:
    """Return the hottest nest's outermost loop, and those that index the same array axes."""
    candidates = [
        get_fusion_candidate(context, node, node.name)
        for node in context.block
        if isinstance(node, Loop)
    ]
    if not candidates:
        raise RecipeError("the time loop contains no loop to tile")
    axes: dict[object, int] = {}
    row_loops = set()
    for candidate in sorted(candidates, key=lambda candidate: -candidate.instance_count):
        candidate_axes = get_row_axes([candidate])
        if all(axes.get(buffer, axis) == axis for buffer, axis in candidate_axes.items()):
            axes |= candidate_axes.items()
            row_loops.add(candidate.loop.name)
    return [candidate.loop.name for candidate in candidates if candidate.loop.name in row_loops]
