"""Binds the loops inside one iteration of a block or a warp to its threads."""

from math import prod

from compiler.analysis.dependences import find_carried_dependence
from compiler.ir.schedule_tree import LoopNode, ScheduleTree
from compiler.ir.traversal import count_strided_accesses
from compiler.scheduling.steps.loop.annotate import Unroll
from compiler.scheduling.steps.loop.bind import Bind
from compiler.scheduling.steps.loop.reorder import Permute, Skew, Tile
from compiler.target import WARP_SIZE
from search_spaces.core.loop_nests import SHORT_LOOP_EXTENT
from search_spaces.core.sketch import ScheduleBuilder
from search_spaces.sketches.gpu.launch_nests import get_affine_nest


def bind_to_threads(
    builder: ScheduleBuilder, tree: ScheduleTree, threads: int, row_count: int, vector_length: int
) -> None:
    """Bind as many outer loops of each nest as is legal, or else recurse into its body.

    If that divides the nest evenly, each thread takes `row_count` adjacent rows, which share loads,
    or `vector_length` adjacent iterations of a single loop, whose accesses become vectors.
    """
    for loop_node in (node for node in tree if isinstance(node, LoopNode)):
        perfect_loops = [loop.name for loop in get_affine_nest(builder.schedule, loop_node)]
        if not (
            _try_bind_row_groups(builder, perfect_loops, threads, row_count)
            or _try_bind_vectors(builder, loop_node, threads, vector_length)
            or _try_bind_nest(builder, perfect_loops, threads)
        ):
            bind_to_threads(builder, loop_node.body, threads, row_count, vector_length)


def _try_bind_vectors(
    builder: ScheduleBuilder, loop_node: LoopNode, threads: int, vector_length: int
) -> bool:
    loop, schedule = loop_node.name, builder.schedule
    if vector_length == 1 or loop_node.child_by_loop or schedule.is_opaque(loop):
        return False
    extent = len(schedule.get_loop_range(loop))
    has_runtime_extent = extent > len(schedule.estimate_loop_range(loop))
    if has_runtime_extent or extent % vector_length or extent < threads * vector_length:
        return False
    vector_loop = builder.choose_loop_name(f"{loop}_thread")
    return builder.try_add_steps(
        Tile(loop=loop, size=vector_length, outer=vector_loop),
        Bind(loops=[vector_loop], to="threads", threads=threads),
        Unroll(loop=loop),
    )


def _try_bind_row_groups(
    builder: ScheduleBuilder, perfect_loops: list[str], threads: int, row_count: int
) -> bool:
    if (
        row_count == 1
        or len(perfect_loops) < 2
        or builder.schedule.get_path(perfect_loops[-1])[-1].child_by_loop
    ):
        return False
    *outer, row, column = perfect_loops
    extents = {loop: len(builder.schedule.estimate_loop_range(loop)) for loop in perfect_loops}
    if extents[row] % row_count or prod(extents.values()) % (threads * row_count):
        return False
    row_group = builder.choose_loop_name(f"{row}_thread")
    return builder.try_add_steps(
        Tile(loop=row, size=row_count, outer=row_group),
        Permute(loops=[column, row]),
        Bind(loops=[*outer, row_group, column], to="threads", threads=threads),
        Unroll(loop=row),
    )


def _try_bind_nest(builder: ScheduleBuilder, perfect_loops: list[str], threads: int) -> bool:
    def build_bind_step(*loops: str) -> Bind:
        return Bind(loops=list(loops), to="threads", threads=threads)

    contexts = builder.schedule.get_statements_in_loop(perfect_loops[0])
    extents = {loop: context.get_extent(loop) for context in contexts for loop in context.loops}
    max_extent = max(
        extents[loop]
        for loop in [
            perfect_loops[0],
            *builder.schedule.get_path(perfect_loops[0])[-1].child_by_loop,
        ]
    )
    stores, schedule = [context.store for context in contexts], builder.schedule
    for count in range(len(perfect_loops), 0, -1):
        if any(
            extents[loop] >= WARP_SIZE
            and count_strided_accesses(stores, loop)
            < count_strided_accesses(stores, perfect_loops[count - 1])
            and not find_carried_dependence(schedule, loop, allow_reductions=True)
            for loop in schedule.get_path(perfect_loops[count - 1])[-1].child_by_loop
        ):
            # Binding a deeper loop would coalesce the threads' accesses.
            continue
        iterations = prod(extents[loop] for loop in perfect_loops[:count])
        is_worthwhile = iterations > SHORT_LOOP_EXTENT and iterations >= min(WARP_SIZE, max_extent)
        if is_worthwhile and builder.try_add_steps(build_bind_step(*perfect_loops[:count])):
            return True
    if (
        len(perfect_loops) != 2
        or len(contexts[0].loops) > contexts[0].loops.index(perfect_loops[1]) + 1
    ):
        return False
    row, column = perfect_loops
    if min(extents[row], extents[column]) <= SHORT_LOOP_EXTENT or not find_carried_dependence(
        builder.schedule, column, True
    ):
        return False
    # If each element depends on its neighbours, those on an anti-diagonal are independent.
    return any(
        builder.try_add_steps(
            Skew(loop=column, by=row, factor=lag),
            Permute(loops=[column, row]),
            build_bind_step(row),
        )
        for lag in (1, 2)
    )
