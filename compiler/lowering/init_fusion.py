"""Fuses the constant initialisation of an array into the write-back of its accumulator tiles."""

from dataclasses import replace

from compiler.analysis.access_regions import AccessRegion, StatementAccess
from compiler.ir.affine import Affine
from compiler.ir.expressions import get_variables, is_indirect
from compiler.ir.integer_sets import DependenceRelation
from compiler.ir.nodes import Const, Store
from compiler.ir.schedule_tree import (
    Schedule,
    Statement,
    StatementContext,
    build_loop_nest,
    walk_statements,
)
from compiler.ir.traversal import get_accesses, get_control_expressions


def fuse_initializations(schedules: list[Schedule]) -> list[Schedule]:
    """Remove each region that only initialises an array, if the next use can take it over."""
    result = list(schedules)
    for index, schedule in enumerate(schedules):
        init, *others = walk_statements(result[index].tree)
        store = init.store
        if others or store.reduction or get_control_expressions(store) or not _is_constant(store):
            continue
        for later_index in range(index + 1, len(result)):
            if uses := _find_uses(result[later_index], store):
                if len(uses) == 1 and (
                    fused := _fuse_initialization(init, uses[0], result[later_index])
                ):
                    result[index], result[later_index] = replace(schedule, tree=()), fused
                break
    return result


def _is_constant(store: Store) -> bool:
    return isinstance(store.value, Const) and not is_indirect(store.target)


def _find_uses(schedule: Schedule, init: Store) -> list[StatementContext]:
    """Return one statement context for each access to the array that `init` writes."""
    return [
        context
        for context in walk_statements(schedule.tree)
        for access in get_accesses(context.store)
        if access.buffer == init.target.buffer
    ]


def _fuse_initialization(
    init: StatementContext, write_back: StatementContext, schedule: Schedule
) -> Schedule | None:
    """Make the first update of each element start from the constant instead of from memory."""
    store = write_back.store
    copy_loops = schedule.get_copy_loops(write_back)
    if not (copy_loops and store.reduction and store.target.buffer == init.store.target.buffer):
        return None
    if store.reduction.is_shared or any(
        get_control_expressions(context.store) for context in walk_statements(schedule.tree)
    ):
        return None
    # Zero in the first pass over the array, and positive in the later ones.
    progress = Affine()
    for loop in set(write_back.loops) - get_variables(store.target):
        progress += Affine.from_value(loop) - write_back.get_loop_range(loop).start
    value = store.reduction.combine_values(init.store.value, store.value)
    first_update = Store(store.target, value, guards=store.guards + (-progress).split_conjuncts())
    later_update = replace(store, guards=store.guards + (progress - 1).split_conjuncts())
    first_context, later_context = (
        StatementContext(Statement(update), write_back.loops)
        for update in (first_update, later_update)
    )

    index, depth = store.target.index, len(write_back.loops)
    if any(
        DependenceRelation.from_accesses(
            context.domain, index, first_context.domain, index, depth, False
        )
        for context in (first_context, later_context)
    ):
        return None
    full_region = AccessRegion((), (Affine(),) * len(index), store.target.buffer.shape)
    names = [f"#{axis}" for axis in range(len(index))]
    initialized, first_updated, updated = (
        full_region.get_accessed_elements([StatementAccess(context, context.store.target)], names)
        for context in (init, first_context, write_back)
    )
    if not (
        first_updated.covers(initialized)
        and initialized.covers(first_updated)
        and first_updated.covers(updated)
    ):
        return None

    renamed = {loop.name: Affine.from_value(f"{loop.name}.first") for loop in copy_loops}
    first_nest = build_loop_nest(
        [(f"{loop_node.name}.first", loop_node.annotations) for loop_node in copy_loops],
        (first_context.statement.substitute(renamed),),
    )
    later_nest = build_loop_nest(
        [(loop_node.name, loop_node.annotations) for loop_node in copy_loops],
        (later_context.statement,),
    )
    return schedule.replace_loop(copy_loops[0].name, *first_nest, *later_nest)
