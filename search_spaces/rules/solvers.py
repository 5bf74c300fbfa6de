"""Rewrite rules that remove dependences from the inner loops of solvers and factorisations."""

from collections.abc import Iterator
from contextlib import suppress

from compiler.analysis.dependences import find_carried_dependence
from compiler.analysis.sibling_nests import BlockContext
from compiler.errors import RecipeError
from compiler.ir.expressions import get_variables
from compiler.ir.loop_nests import get_perfect_nest
from compiler.ir.nodes import Loop, Node
from compiler.ir.schedule_tree import Schedule
from compiler.ir.traversal import get_loop_names, get_reads, get_stores, walk_nodes
from compiler.scheduling.recipe import apply_restructuring
from compiler.scheduling.steps.program.block_updates import BlockUpdates, is_triangular_update
from compiler.scheduling.steps.program.by_columns import ByColumns
from compiler.scheduling.steps.program.cut import Cut
from compiler.scheduling.steps.program.split_panel import SplitPanel, find_row_loops
from search_spaces.core.sketch import Knob, list_tile_sizes
from search_spaces.rules.rewrite_state import RewriteState, estimate_trip_count, get_top_level_loops

_MAX_CUTS, _MAX_CUT_STATEMENTS = 4, 3
_MIN_BLOCKED_EXTENT, _MAX_BLOCK_SIZE = 64, 256
_DEFAULT_BLOCK_COUNT, _DEFAULT_GPU_PANEL = 20, 32


def cut_loops(state: RewriteState) -> None:
    """Split the index set of loops in which one pivot iteration writes what the others read."""
    for _ in range(_MAX_CUTS):
        if not ((step := next(_iterate_cuts(state), None)) and state.try_add_step(step)):
            return


def _iterate_cuts(state: RewriteState) -> Iterator[Cut]:
    for loop in (node for node in walk_nodes(state.body) if isinstance(node, Loop)):
        loop_stores = get_stores(loop.body)
        pivots = {
            str(load_index)
            for store in loop_stores
            for load in get_reads(store)
            if load.buffer == store.target.buffer
            for store_index, load_index in zip(store.target.index, load.index, strict=True)
            if str(store_index) == loop.name
        }
        if pivots and len(loop_stores) <= _MAX_CUT_STATEMENTS:
            context = BlockContext.from_loop(state.body, loop.name)
            steps = (
                Cut(loop=loop.name, at=outer.name)
                for outer in context.outer_loops
                if outer.name in pivots
            )
            yield from (step for step in steps if _removes_dependence(context, loop, step))


def _removes_dependence(context: BlockContext, loop: Loop, step: Cut) -> bool:
    isolated_nest = context.wrap_nodes(loop)
    schedule = Schedule.from_region(isolated_nest)
    if schedule.is_opaque(loop.name) or not find_carried_dependence(
        schedule, loop.name, allow_reductions=True
    ):
        return False
    split_nest = step.rewrite_body(isolated_nest)
    before, *_, after = get_top_level_loops(BlockContext.from_loop(split_nest, loop.name))
    return not any(
        find_carried_dependence(Schedule.from_region(split_nest), name) for name in (before, after)
    )


def reorder_by_columns(state: RewriteState) -> None:
    """Reorder triangular nests whose rows are recurrences and whose columns are independent."""
    for row_loop in (node for node in state.body if isinstance(node, Loop)):
        column_loop = row_loop.body[0]
        if not (isinstance(column_loop, Loop) and get_loop_names(column_loop.body)):
            continue
        has_row_recurrence = (
            row_loop.name in column_loop.stop.variables
            and find_carried_dependence(Schedule.from_region((row_loop,)), column_loop.name, True)
        )
        if (
            has_row_recurrence
            and state.is_legal(step := ByColumns(loop=row_loop.name))
            and state.choose_flag("columns", row_loop.name, "permutation", True)
        ):
            state.try_add_step(step)


def block_updates(state: RewriteState) -> None:
    """Block each outermost recurrence so that its update nests become matrix products."""
    for loop, knob, step in _iterate_blocked_recurrences(state):
        extent = estimate_trip_count(loop)
        if size := state.choose_value(knob, max(16, min(48, extent // _DEFAULT_BLOCK_COUNT))):
            state.try_add_step(step.model_copy(update={"size": size}))


def block_gpu_updates(state: RewriteState) -> None:
    """Block each outermost recurrence, and split its panels so that each needs few launches.

    Without that split, blocking adds launches, so it is not the default.
    """
    for loop, knob, rectangular_step in _iterate_blocked_recurrences(state):
        # Every long sum leaves the panel, since one block runs its diagonal part.
        updates = [
            nest.name
            for nest in loop.body
            if isinstance(nest, Loop) and is_triangular_update(BlockContext((), ()), loop, nest)
        ]
        triangular_step = rectangular_step.model_copy(
            update={"updates": updates, "triangular": True}
        )
        step, split = next(
            (
                (step, split)
                for step in (triangular_step, rectangular_step)
                if (split := _find_panel_split(state, step))
            ),
            (rectangular_step, None),
        )
        size = state.choose_value(knob, _DEFAULT_GPU_PANEL if split else 0)
        if size and state.try_add_step(step.model_copy(update={"size": size})) and split:
            state.try_add_step(split)


def _find_panel_split(state: RewriteState, step: BlockUpdates) -> SplitPanel | None:
    """Return the `split_panel` step that is legal after `step`, or None."""
    with suppress(RecipeError):
        body = apply_restructuring(state.body, step)
        panel = BlockContext.from_loop(body, step.loop).get_nest(step.loop)
        if rows := [loop.name for loop in find_row_loops(panel)]:
            apply_restructuring(body, split := SplitPanel(loop=step.loop, rows=rows))
            return split
    return None


def _iterate_blocked_recurrences(state: RewriteState) -> Iterator[tuple[Loop, Knob, BlockUpdates]]:
    """Yield each outermost loop that can be blocked, its knob, and the step at the least size."""
    for loop in (node for node in state.body if isinstance(node, Loop)):
        if (extent := estimate_trip_count(loop)) < _MIN_BLOCKED_EXTENT:
            continue
        updates = [
            get_perfect_nest(nest)[0].name
            for nest in loop.body
            if _is_matrix_product(loop, nest)
            and is_triangular_update(BlockContext((), ()), loop, nest)
        ]
        if not (
            updates and find_carried_dependence(Schedule.from_region((loop,)), loop.name, True)
        ):
            continue
        sizes = tuple(size for size in list_tile_sizes(8, extent // 2) if size <= _MAX_BLOCK_SIZE)
        if state.is_legal(step := BlockUpdates(loop=loop.name, updates=updates, size=sizes[0])):
            yield loop, Knob("panel", "tile", (0, *sizes), 1.5, subject=loop.name), step


def _is_matrix_product(outer: Loop, nest: Node) -> bool:
    """Return whether a tile of loop `outer` would reuse a matrix that `nest` accesses."""
    update, *_ = get_stores([nest])
    names = {loop.name for loop in get_perfect_nest(nest)}
    return any(
        outer.name not in get_variables(access) and len(names & get_variables(access)) > 1
        for access in (update.target, *get_reads(update))
    )
