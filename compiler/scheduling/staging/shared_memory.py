"""Local storage around loops that are bound to a GPU's threads."""

from collections.abc import Callable
from dataclasses import replace

from compiler.analysis.access_regions import StatementAccess, is_in_range
from compiler.analysis.dependences import get_dependences_in_loop
from compiler.errors import RecipeError
from compiler.ir.affine import Affine, build_range_conditions
from compiler.ir.expressions import get_variables, is_indirect, may_fail
from compiler.ir.integer_sets import Domain, Projection, get_enclosing_interval
from compiler.ir.loop_nests import get_collapsed_loops
from compiler.ir.nodes import Buffer, Const, Load, LoopAnnotations, Reduction, Store
from compiler.ir.schedule_tree import (
    AllocateNode,
    LoopNode,
    Schedule,
    ScheduleTree,
    Statement,
    StatementContext,
    build_copy_nest,
    get_loop_nodes,
    map_statements,
    strip_mine,
    walk_tree,
)
from compiler.ir.traversal import get_control_expressions, get_reads
from compiler.scheduling.staging.local_buffers import Layout, LocalCopy, simplify_indices
from compiler.target import MAX_PADDED_THREAD_LOOP, WARPS_PER_BLOCK


def is_shared_by_thread_group(schedule: Schedule, loop: str) -> bool:
    """Return whether storage around `loop` is shared by threads. Raise if it would span blocks."""
    loop_by_binding = {
        loop_node.annotations.binding: loop_node.name
        for loop_node in get_loop_nodes(schedule.get_path(loop)[-1:])
    }
    if grid_loop := loop_by_binding.get("blocks") or loop_by_binding.get("warps"):
        raise RecipeError(
            f"storage around loop `{loop}` would be outside the GPU's blocks",
            hint=f"Place it at a loop inside `{grid_loop}` and those bound with it.",
        )
    return "threads" in loop_by_binding


def check_shared_memory(schedule: Schedule, loop: str) -> Schedule:
    """Return `schedule`, or raise if the block that runs `loop` exceeds the shared memory limit."""
    assert schedule.gpu, "shared memory requires a GPU target"
    path = schedule.get_path(loop)
    grid_loop = next(
        (loop_node for loop_node in path if loop_node.annotations.binding in ("blocks", "warps")),
        None,
    )
    scopes = (
        node
        for node in walk_tree(grid_loop.body if grid_loop else schedule.tree)
        if isinstance(node, AllocateNode)
    )
    required_bytes = 0
    for buffer in (buffer for scope in scopes for buffer in scope.buffers if buffer.is_shared):
        if not isinstance(buffer_bytes := buffer.bytes, int):
            raise RecipeError(
                f"`{buffer.name}` has a run-time size, so it may not fit in shared memory",
                hint="Tile the loops that index it.",
            )
        required_bytes += buffer_bytes
    required_bytes *= (
        WARPS_PER_BLOCK if grid_loop and grid_loop.annotations.binding == "warps" else 1
    )
    if required_bytes > schedule.gpu.staging_bytes:
        raise RecipeError(
            f"a block would stage {required_bytes} bytes, "
            f"but the limit is {schedule.gpu.staging_bytes}",
            hint="Use smaller tiles.",
        )
    return schedule


class SharedCopy(LocalCopy):
    """A copy in shared memory. Adjacent threads copy adjacent elements, `vector` at a time."""

    def stage_in_shared_memory(self, layout: Layout, vector: int) -> Schedule:
        local, original = self._build_accesses(layout, "shared")
        copy_in = self._build_cooperative_copy("in", Store(local, original), self._all_uses, vector)
        write_back = self._build_cooperative_copy(
            "out", Store(original, local), self._get_dense_writes(), vector
        )
        schedule = self._insert_copies(local.buffer, layout, copy_in, write_back)
        return check_shared_memory(schedule, self._loop_node.name)

    def _build_cooperative_copy(
        self, direction: str, store: Store, uses: list[StatementAccess], vector: int
    ) -> ScheduleTree:
        if not (uses and self._coordinates):
            return (self._build_copy_statement(direction, store, uses),) if uses else ()
        statement = self._build_copy_statement(direction, store, uses)
        loops = [f"{name}.{direction}" for name in self._coordinates]
        annotations = [
            LoopAnnotations(binding="threads"),
            *[LoopAnnotations(is_collapsed=True)] * (len(loops) - 1),
        ]
        if vector > 1:
            loops.insert(-1, f"{loops[-1]}.vector")
            statement = strip_mine(statement, loops[-1], loops[-2], vector, 0)
            annotations.append(LoopAnnotations(unroll_fully=True))
        context = StatementContext(statement, (*self._region.outer_loops, *loops))
        return build_copy_nest(zip(loops, annotations, strict=True), simplify_indices(context))


def accumulate_per_thread(
    schedule: Schedule, loop: str, array: Buffer, reduction: Reduction
) -> Schedule:
    """Accumulate `array` around `loop` in a buffer whose elements each belong to one thread.

    The buffer is indexed by the inner loops that the update's target depends on.
    """
    *outer, loop_node = schedule.get_path(loop)
    context, *others = (
        context
        for context in schedule.get_statements_in_loop(loop)
        if context.store.target.buffer == array
    )
    target, outer_loops = context.store.target, context.loops[: len(outer)]
    inner = schedule.get_path(context.loops[-1])[len(outer) :]
    indexing_loops = [
        inner_loop for inner_loop in inner if inner_loop.name in get_variables(target)
    ]
    bound_loops = [
        inner_loop
        for head in inner
        if head.annotations.binding
        for inner_loop in get_collapsed_loops(head)
    ]
    if (
        others
        or _reads_updated_elements(schedule, loop, context.statement)
        or is_indirect(target)
        or not bound_loops
        or any(inner_loop not in indexing_loops for inner_loop in bound_loops)
    ):
        raise RecipeError(
            f"around threads, loop `{loop}` must write `{array.name}` in one update, "
            "in which the threads write disjoint elements that nothing else reads",
            context.store.position,
        )
    names = tuple(inner_loop.name for inner_loop in indexing_loops)
    order = (
        *outer_loops,
        *names,
        *(name for name in context.loops if name not in outer_loops + names),
    )
    updated = Projection(outer_loops + names, (Domain(order, context.store.guards),))
    if not updated.is_equal_to_hull() or any(map(context.is_opaque, names)):
        raise RecipeError(f"loop `{loop}` writes `{array.name}` with gaps", context.store.position)
    intervals = {
        variable: get_enclosing_interval([(context.domain, variable)], MAX_PADDED_THREAD_LOOP)
        for variable in map(Affine.from_value, names)
    }
    shape = tuple(length for _, length in intervals.values())
    buffer = Buffer(f"{array.name}_at_{loop}", array.dtype, shape)
    if not buffer.has_static_shape:
        raise RecipeError(
            f"the part of `{array.name}` that loop `{loop}` updates has a run-time size",
            hint="Tile the loops that index it.",
        )
    local = Load(buffer, tuple(variable - start for variable, (start, _) in intervals.items()))
    tile_bounds = tuple(
        condition
        for variable, (start, length) in intervals.items()
        for condition in build_range_conditions(variable, start, start + length)
    )
    in_range = tuple(
        condition
        for subscript, size in zip(target.index, array.shape, strict=True)
        for condition in build_range_conditions(subscript, 0, size)
    )
    init = Store(local, Const(reduction.identity, array.dtype), guards=tile_bounds)
    write_back = Store(
        target, local, reduction, (*updated.get_hull_conditions(), *tile_bounds, *in_range)
    )
    update = replace(
        context.store,
        target=local,
        reduction=Reduction(reduction.operator, reduction.identity),
        guards=_compute_padded_guards(context, outer_loops, names, tile_bounds),
    )
    redirected = map_statements((loop_node,), _make_store_replacer(context.statement, update))
    body = (
        *_clone_loop_nest(indexing_loops, init, f"{buffer.name}.in"),
        *redirected,
        *_clone_loop_nest(indexing_loops, write_back, f"{buffer.name}.out"),
    )
    return schedule.replace_loop(loop, AllocateNode((buffer,), body))


def _reads_updated_elements(schedule: Schedule, loop: str, update: Statement) -> bool:
    """Return whether one execution of `loop` may read an element that `update` writes in it."""
    if not any(
        load.buffer == update.store.target.buffer
        for context in schedule.get_statements_in_loop(loop)
        for load in get_reads(context.store)
    ):
        return False
    # The dependences of a statement that an earlier step added are unknown.
    return update.source_index is None or any(
        access.is_write
        and access.statement_index == update.source_index
        and scheduled.distances.has_zero_prefix(len(schedule.get_path(loop)) - 1)
        for scheduled in get_dependences_in_loop(schedule, loop)
        if not scheduled.dependence.is_reorderable
        for access in (scheduled.dependence.source, scheduled.dependence.sink)
    )


def _make_store_replacer(old: Statement, store: Store) -> Callable[[Statement], Statement]:
    return lambda statement: replace(statement, store=store) if statement is old else statement


def _clone_loop_nest(loops: list[LoopNode], store: Store, suffix: str) -> ScheduleTree:
    renamed = {loop.name: f"{loop.name}.{suffix}" for loop in loops}
    statement = Statement(store).substitute(
        {old: Affine.from_value(new) for old, new in renamed.items()}
    )
    return build_copy_nest([(renamed[loop.name], loop.annotations) for loop in loops], statement)


def _compute_padded_guards(
    context: StatementContext,
    outer_loops: tuple[str, ...],
    indexing_loops: tuple[str, ...],
    tile_bounds: tuple[Affine, ...],
) -> tuple[Affine, ...]:
    """Return guards without the partial-tile bounds that no read needs.

    The write-back discards the accumulators beyond those bounds.
    """
    store = context.store
    guards = [*store.guards, *Projection(outer_loops, (context.domain,)).get_hull_conditions()]
    if not (
        get_control_expressions(store)
        or may_fail(store.value)
        or any(map(is_indirect, get_reads(store)))
    ):
        for guard in store.guards:
            if guard.variables <= {
                *outer_loops,
                *indexing_loops,
            } and not guard.variables.isdisjoint(indexing_loops):
                relaxed = [other for other in guards if other != guard]
                domain = Domain(context.loops, (*relaxed, *tile_bounds))
                guards = (
                    relaxed
                    if all(is_in_range(domain, load) for load in get_reads(store))
                    else guards
                )
    return tuple(dict.fromkeys([*guards, *tile_bounds]))
