"""Epilogue fusion: moves the nest that follows a reduction into the write-back of its tiles."""

from collections.abc import Iterator
from dataclasses import replace

from compiler.analysis.access_regions import AccessRegion, StatementAccess
from compiler.ir.affine import Affine, build_range_conditions
from compiler.ir.expressions import get_variables, is_indirect, substitute_expr, substitute_load
from compiler.ir.integer_sets import DependenceRelation, Domain, Projection, get_enclosing_bounds
from compiler.ir.nodes import Buffer, Load, Store
from compiler.ir.schedule_tree import (
    Schedule,
    Statement,
    StatementContext,
    build_loop_nest,
    walk_statements,
)
from compiler.ir.traversal import (
    get_accesses,
    get_buffers,
    get_control_expressions,
    get_reads,
    get_written_buffers,
    map_reads,
)
from compiler.normalize.simplify.expression_cost import count_expr_nodes, is_cheap

# The epilogue is duplicated for each vector of a tile. An expensive one would also spill the
# accumulators from their registers.
_MAX_NODES = 48


def fuse_epilogues(schedules: list[Schedule]) -> list[Schedule]:
    """Fuse the epilogues that `accumulate` steps request, skipping those that do not qualify."""
    result = list(schedules)
    for index, schedule in enumerate(schedules):
        for accumulator in (
            buffer for buffer in schedule.epilogue_buffers if buffer.role == "temporary"
        ):
            consumers = [
                later_index
                for later_index in range(index + 1, len(result))
                if accumulator in get_buffers(result[later_index].source)
            ]
            if len(consumers) != 1 or not _can_move_after(
                result[index], result[index + 1 : consumers[0]]
            ):
                continue
            if fused := _fuse_epilogue(result[index], accumulator, result[consumers[0]]):
                result[index], result[consumers[0]] = replace(schedule, tree=(), setup=()), fused
    return result


def _can_move_after(schedule: Schedule, others: list[Schedule]) -> bool:
    """Return whether `schedule` can run after `others`, including what was fused into them."""
    used, written_buffers = set(get_buffers(schedule.source)), get_written_buffers(schedule.source)
    stores = [context.store for other in others for context in walk_statements(other.tree)]
    return not any(
        store.target.buffer in used
        or not written_buffers.isdisjoint(load.buffer for load in get_reads(store))
        for store in stores
    )


def _fuse_epilogue(producer: Schedule, accumulator: Buffer, consumer: Schedule) -> Schedule | None:
    """Return `producer` with `consumer` fused into its final write-backs, or None if illegal."""
    epilogue, *others = walk_statements(Schedule.from_region(consumer.source).tree)
    accumulator_loads = {
        access for access in get_reads(epilogue.store) if access.buffer == accumulator
    }
    if (
        others
        or len(accumulator_loads) != 1
        or consumer.setup
        or not _is_elementwise(epilogue, load := accumulator_loads.pop())
    ):
        return None
    producer_stores = [context.store for context in walk_statements(producer.tree)]
    written_buffers = {store.target.buffer for store in producer_stores} - {accumulator}
    write_backs = [
        context
        for context in walk_statements(producer.tree)
        if context.store.target.buffer == accumulator
    ]
    if (
        not (write_backs and consumer.tree)
        or any(map(get_control_expressions, producer_stores))
        or any(
            access.buffer in (accumulator, epilogue.store.target.buffer)
            for store in producer_stores
            for access in get_reads(store)
        )
        or any(access.buffer in written_buffers for access in get_accesses(epilogue.store))
    ):
        return None
    copy_nests = list(map(producer.get_copy_loops, write_backs))
    outer_loops, *other_outer_loops = {
        context.loops[: -len(copy_loops)]
        for context, copy_loops in zip(write_backs, copy_nests, strict=True)
    }
    if other_outer_loops or not all(copy_nests):
        return None
    # Zero in the last pass over the array, and positive in the earlier passes.
    remaining_passes = Affine()
    for loop in set(outer_loops) - get_variables(write_backs[0].store.target):
        variable = Affine.from_value(loop)
        _, stop = get_enclosing_bounds((context.domain, variable) for context in write_backs)
        remaining_passes += stop - 1 - variable
    final_updates = [_add_guard(context, -remaining_passes) for context in write_backs]
    if not _are_final_updates(final_updates, write_backs, accumulator, len(outer_loops)):
        return None
    for write_back, final_update, copy_loops in zip(
        write_backs, final_updates, copy_nests, strict=True
    ):
        store = _build_epilogue_store(final_update.store, epilogue.store, load)
        if any(
            access.offset.get_stride(copy_loops[-1].name) not in (0, 1)
            for access in get_accesses(store)
        ):
            return None
        renamed = {
            loop_node.name: Affine.from_value(f"{loop_node.name}.last") for loop_node in copy_loops
        }
        producer = producer.replace_loop(
            copy_loops[0].name,
            *build_loop_nest(
                [(loop_node.name, loop_node.annotations) for loop_node in copy_loops],
                (_add_guard(write_back, remaining_passes - 1).statement,),
            ),
            *build_loop_nest(
                [(f"{loop_node.name}.last", loop_node.annotations) for loop_node in copy_loops],
                (Statement(store).substitute(renamed),),
            ),
        )
    return producer


def _add_guard(context: StatementContext, condition: Affine) -> StatementContext:
    return replace(
        context, statement=context.statement.substitute({}, *condition.split_conjuncts())
    )


def _is_elementwise(context: StatementContext, load: Load) -> bool:
    """Return whether the statement maps each element of `load` to one of another array."""
    store, counters = context.store, set(map(Affine.from_value, context.loops))
    return (
        not (store.reduction or get_control_expressions(store))
        and is_cheap(store.value)
        and count_expr_nodes(store.value) <= _MAX_NODES
        and not any(
            is_indirect(access) or access.buffer == store.target.buffer
            for access in get_reads(store)
        )
        and all(
            _get_varying_subscripts(access) == (len(counters), counters)
            for access in (load, store.target)
        )
        and _reads_every_element(context, load)
    )


def _reads_every_element(context: StatementContext, load: Load) -> bool:
    axes = list(zip(load.index, load.buffer.shape, strict=True))
    bounds = (bound for index, size in axes for bound in build_range_conditions(index, 0, size))
    elements = Domain(context.loops, tuple(bounds))
    return all(size == 1 for index, size in axes if index.is_constant) and all(
        map(elements.implies, context.store.guards)
    )


def _get_varying_subscripts(load: Load) -> tuple[int, set[Affine]]:
    subscripts = [subscript for subscript in load.index if not subscript.is_constant]
    return len(subscripts), set(subscripts)


def _are_final_updates(
    final_updates: list[StatementContext],
    write_backs: list[StatementContext],
    accumulator: Buffer,
    depth: int,
) -> bool:
    """Return whether every element has a final update that no other write-back follows.

    The write-backs share `depth` outer loops.
    """
    if any(
        DependenceRelation.from_accesses(
            final_update.domain,
            final_update.store.target.index,
            other.domain,
            other.store.target.index,
            depth,
            False,
        )
        for final_update in final_updates
        for other in write_backs
    ):
        return False
    names = tuple(f"#{axis}" for axis in range(len(accumulator.shape)))
    full_region = AccessRegion((), (Affine(),) * len(names), accumulator.shape)
    updated = full_region.get_accessed_elements(
        [
            StatementAccess(final_update, final_update.store.target)
            for final_update in final_updates
        ],
        names,
    )
    return updated.covers(
        Projection(names, (Domain(names, tuple(_build_bounds(names, accumulator))),))
    )


def _build_bounds(names: tuple[str, ...], buffer: Buffer) -> Iterator[Affine]:
    for name, length in zip(names, buffer.shape, strict=True):
        yield from build_range_conditions(Affine.from_value(name), 0, length)


def _build_epilogue_store(write_back: Store, epilogue: Store, load: Load) -> Store:
    value = write_back.value
    if write_back.reduction:
        value = write_back.reduction.combine_values(write_back.target, value)
    pairs = zip(load.index, write_back.target.index, strict=True)
    values = {
        min(subscript.variables): target_subscript
        for subscript, target_subscript in pairs
        if not subscript.is_constant
    }
    store = Store(
        substitute_load(epilogue.target, values),
        substitute_expr(epilogue.value, values),
        None,
        write_back.guards,
        (),
        epilogue.position,
    )
    return map_reads(store, lambda access: value if access.buffer == load.buffer else access)
