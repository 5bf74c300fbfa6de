"""The rewrite rules for time loops on a GPU: rotation, and overlapped tiles in shared memory."""

from dataclasses import replace
from math import prod

from compiler.analysis.sibling_nests import BlockContext
from compiler.analysis.stencils import TimeLoop
from compiler.arithmetic import ceil_div
from compiler.errors import RecipeError
from compiler.ir.affine import estimate_size
from compiler.ir.dtypes import ITEM_SIZES
from compiler.ir.expressions import get_variables, walk_expressions
from compiler.ir.nodes import Call
from compiler.ir.operations import Operation
from compiler.ir.traversal import get_loop_names, get_stores
from compiler.normalize.simplify.expression_cost import is_cheap
from compiler.scheduling.steps.program.overlap_time import OverlapTime
from compiler.scheduling.steps.program.rotate import Rotate
from search_spaces.core.sketch import Knob, find_nearest_value, list_tile_sizes, sort_unique
from search_spaces.rules.rewrite_state import RewriteState

_MAX_STEPS = 64
# By the number of axes: each axis's knob and its values. The first tile that fits is the default.
_AXIS_KNOBS: dict[int, dict[str, tuple[int, ...]]] = {
    1: {"columns": (256, 512, 1024, 2048, 4096, 8192)},
    2: {"lines": (16, 32, 48, 64, 96, 128), "columns": (32, 64, 128)},
    3: {"planes": (8, 12, 16, 24, 32), "lines": (8, 16, 32), "columns": (32, 64)},
}
_DEFAULT_TILES: dict[int, list[tuple[int, ...]]] = {
    1: [(2048,), (1024,), (256,)],
    2: [(64, 64), (48, 64), (32, 64), (32, 32), (16, 32)],
    3: [(16, 16, 32), (12, 16, 32), (8, 16, 32), (8, 8, 32)],
}
_BLOCKS_PER_MULTIPROCESSOR = 2
# The minimum fraction of a tile that is not halo: for the default, and for any candidate.
_DEFAULT_EFFICIENCY, _MIN_EFFICIENCY = 0.55, 0.25


def rotate_time_levels(state: RewriteState) -> None:
    """Remove the copies with which a time loop shifts its time levels."""
    for name in get_loop_names(state.body):
        if state.is_legal(step := Rotate(loop=name)) and state.choose_flag(
            "rotate", name, "storage", True
        ):
            state.try_add_step(step)


def overlap_time_steps(state: RewriteState, name: str) -> bool:
    """Add an `overlap_time` step for the time loop `name`, and return whether one was added."""
    loop_stores = get_stores([BlockContext.from_loop(state.body, name).get_nest(name)])
    outer_names = {
        name,
        *(loop.name for loop in BlockContext.from_loop(state.body, name).outer_loops),
    }
    rank = max(len(get_variables(store.target) - outer_names) for store in loop_stores)
    if rank not in _AXIS_KNOBS:
        return False
    try:
        time_loop = TimeLoop.analyze_loop(state.body, name, rank)
    except RecipeError:
        return False
    shared_bytes = state.target.max_shared_bytes
    default_tile = next(
        (
            tile
            for tile in _DEFAULT_TILES[rank]
            if _compute_tile_bytes(time_loop, tile) * _BLOCKS_PER_MULTIPROCESSOR < shared_bytes
            and all(
                size <= estimate_size(extent)
                for size, extent in zip(tile, time_loop.extents, strict=True)
            )
        ),
        None,
    )
    if not default_tile:
        return False
    # Passes come in pairs, so these counts divide the loop evenly among an even number of passes.
    half_count = ceil_div(max(1, estimate_size(time_loop.step_count)), 2)
    step_counts = sort_unique(
        ceil_div(half_count, ceil_div(half_count, count))
        for count in (1, *list_tile_sizes(2, min(half_count, _MAX_STEPS)))
    )
    efficiencies = {
        count: _compute_efficiency(time_loop, default_tile, count) for count in step_counts
    }
    candidates = [count for count in step_counts if efficiencies[count] >= _MIN_EFFICIENCY]
    if not candidates:
        return False
    is_memory_bound = all(
        expression.function == Operation.DIVIDE or is_cheap(replace(expression, operands=()))
        for expression in walk_expressions(*(store.value for store in loop_stores))
        if isinstance(expression, Call)
    )
    default_count = max(
        (count for count in candidates if efficiencies[count] >= _DEFAULT_EFFICIENCY), default=0
    )
    steps_knob = Knob("steps", "tile", (0, *candidates), 2.0, subject=name)
    step_count = state.choose_value(
        steps_knob, default_count * (is_memory_bound and default_count > 1)
    )
    sizes = [
        state.choose_value(
            Knob(stem, "tile", values, 0.7, subject=name), find_nearest_value(values, default)
        )
        for (stem, values), default in zip(_AXIS_KNOBS[rank].items(), default_tile, strict=True)
    ]
    return (
        bool(step_count)
        and _compute_tile_bytes(time_loop, tuple(sizes)) <= shared_bytes
        and state.try_add_step(OverlapTime(loop=name, steps=step_count, sizes=sizes))
    )


def _compute_tile_bytes(time_loop: TimeLoop, tile: tuple[int, ...]) -> int:
    extents = (size + reach.width for size, reach in zip(tile, time_loop.radii, strict=True))
    return prod(extents) * sum(ITEM_SIZES[buffer.dtype] for buffer in time_loop.shared_buffers)


def _compute_efficiency(time_loop: TimeLoop, tile: tuple[int, ...], step_count: int) -> float:
    halos = time_loop.compute_halos(step_count)
    return prod(max(0, 1 - halo.width / size) for halo, size in zip(halos, tile, strict=True))
