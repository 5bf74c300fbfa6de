"""Finds a program's loop nests, and computes the properties that sketches depend on."""

from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cache
from itertools import combinations
from math import prod

from compiler.analysis.dependences import (
    find_carried_dependence,
    get_dependences_in_loop,
    is_permutable,
)
from compiler.analysis.routine_work import estimate_statement_cost
from compiler.ir.dtypes import ITEM_SIZES
from compiler.ir.expressions import walk_expressions
from compiler.ir.nodes import Program, Store
from compiler.ir.schedule_tree import (
    LoopNode,
    Schedule,
    ScheduleTree,
    StatementContext,
    get_loop_nodes,
)
from compiler.ir.traversal import uses_heap_buffers

# A nest is cold if it has less than this fraction of the work, or is not among the hottest few.
MIN_WORK_FRACTION = 0.02
MAX_HOT_NESTS = 8
SHORT_LOOP_EXTENT, _MAX_UNROLLED_STATEMENTS = 4, 64


@dataclass(frozen=True)
class Nest:
    """A vectorisation candidate loop and the perfectly nested loops around it.

    Attributes:
        loops: All loops from the root down to the candidate, which is usually an innermost loop.
        perfect_loops: The perfectly nested suffix of `loops`.
        band: The suffix of `loops` that may be tiled and permuted freely.
        inner_loops: Loops inside the candidate that are too short to vectorise, or that carry
            dependences.
        independent_loops: The loops of `band` that carry no dependence.
        reduction_loops: The loops of `band` that carry only reductions.
        work: The number of statement executions. A routine call counts as its operations.
        imbalanced_loops: Loops whose iterations differ in their amount of work.
        outer_parallel_loop: A loop outside `band` that can run in parallel.
        knob_qualifier: The loop that identifies the nest in knob names. The hottest nest has none.
        is_cold: Whether the nest gets no knobs, and a schedule that is quick to compile.
    """

    schedule: Schedule
    loops: tuple[str, ...]
    perfect_loops: tuple[str, ...]
    band: tuple[str, ...]
    inner_loops: tuple[str, ...]
    extents: dict[str, int]
    independent_loops: tuple[str, ...]
    reduction_loops: tuple[str, ...]
    stores: tuple[Store, ...]
    work: int
    is_rectangular: bool
    imbalanced_loops: frozenset[str]
    outer_parallel_loop: str | None
    region_index: int = 0
    may_use_threads: bool = True
    knob_qualifier: str = ""
    is_cold: bool = False

    @property
    def item_size(self) -> int:
        """The element size in bytes that determines the number of vector lanes."""
        size = max(ITEM_SIZES[store.target.dtype] for store in self.stores)
        if size < 4:
            expressions = walk_expressions(*(store.value for store in self.stores))
            size = max(size, *(min(4, ITEM_SIZES[expression.dtype]) for expression in expressions))
        return min(8, size)

    @property
    def has_runtime_size(self) -> bool:
        return any(guard.size_symbols for store in self.stores for guard in store.guards)

    def can_exceed(self, loop: str, extent: int) -> bool:
        """Return whether `loop` has more than `extent` iterations at some run-time sizes."""
        return len(self.schedule.get_loop_range(loop)) > extent

    def is_runtime_loop(self, loop: str) -> bool:
        """Return whether run-time sizes can make `loop` longer than it is at the hints."""
        return self.can_exceed(loop, len(self.schedule.estimate_loop_range(loop)))

    def is_worth_threads(self, work: int, min_work: int) -> bool:
        """Return whether `work` reaches `min_work`. With run-time sizes, each call decides."""
        return work >= min_work or self.has_runtime_size or uses_heap_buffers(self.stores)

    @property
    def band_work(self) -> int:
        """The number of statement executions in one execution of the band."""
        return self.work // max(
            1, prod(self.extents[loop] for loop in self.loops[: -len(self.band)])
        )


def find_nests(program: Program, thread_loops: Collection[str] = ()) -> list[Nest]:
    """Return the program's nests, hottest first. `thread_loops` are reserved for threads."""
    return rank_nests(program, lambda schedule: _find_schedule_nests(schedule, thread_loops))


def rank_nests(
    program: Program, find_region_nests: Callable[[Schedule], Iterable[Nest]]
) -> list[Nest]:
    """Return the nests of all regions, hottest first, with knob qualifiers and cold flags set."""
    schedules = [Schedule.from_region(region) for region in program.regions]
    names = frozenset(name for schedule in schedules for name in schedule.loop_names)
    unranked_nests = [
        replace(nest, region_index=index)
        for index, schedule in enumerate(schedules)
        for nest in find_region_nests(replace(schedule, external_loop_names=names))
    ]
    nests: list[Nest] = []
    total_work = sum(nest.work for nest in unranked_nests)
    for nest in sorted(unranked_nests, key=lambda nest: -nest.work):
        # Nests under one parallel loop share its threads, and the hottest one sets their number.
        has_shared_threads = nest.outer_parallel_loop and any(
            hotter.outer_parallel_loop == nest.outer_parallel_loop for hotter in nests
        )
        qualifier = nest.band[-1] if nests else ""
        is_cold = len(nests) >= MAX_HOT_NESTS or nest.work < MIN_WORK_FRACTION * total_work
        nests.append(
            replace(
                nest,
                may_use_threads=not has_shared_threads,
                knob_qualifier=qualifier,
                is_cold=is_cold,
            )
        )
    return nests


def _find_schedule_nests(schedule: Schedule, thread_loops: Collection[str]) -> Iterator[Nest]:
    is_parallel = cache(
        lambda loop: (
            len(schedule.get_loop_range(loop)) > 1 and not find_carried_dependence(schedule, loop)
        )
    )

    def prefers_outer_vectorization(loop_node: LoopNode) -> bool:
        """Return whether to vectorise this loop instead of the loops inside it."""
        inner_loops = [loop.name for loop in get_loop_nodes(loop_node.body)]
        is_perfect = len(loop_node.body) == 1
        if (is_perfect and len(inner_loops) == 1) or len(
            schedule.get_loop_range(loop_node.name)
        ) <= 2 * SHORT_LOOP_EXTENT:
            return False
        if all(len(schedule.get_loop_range(name)) <= SHORT_LOOP_EXTENT for name in inner_loops):
            unrolled_count = sum(
                prod(
                    map(
                        context.get_extent, context.loops[context.loops.index(loop_node.name) + 1 :]
                    )
                )
                for context in schedule.get_statements_in_loop(loop_node.name)
            )
            return unrolled_count <= _MAX_UNROLLED_STATEMENTS and not find_carried_dependence(
                schedule, loop_node.name, True
            )
        has_inner_dependences = not is_perfect and all(
            find_carried_dependence(schedule, name, True) for name in inner_loops
        )
        return has_inner_dependences and is_parallel(loop_node.name)

    def visit_tree(tree: ScheduleTree, outer: tuple[LoopNode, ...]) -> Iterator[Nest]:
        for loop_node in (
            node
            for node in tree
            if isinstance(node, LoopNode) and schedule.get_loop_range(node.name)
        ):
            if not loop_node.child_by_loop or (
                _has_only_perfect_subnests(loop_node) and prefers_outer_vectorization(loop_node)
            ):
                yield analyze_nest(schedule, (*outer, loop_node), is_parallel, thread_loops)
            else:
                yield from visit_tree(loop_node.body, (*outer, loop_node))

    return visit_tree(schedule.tree, ())


def _has_only_perfect_subnests(loop_node: LoopNode) -> bool:
    """Return whether every nested loop that contains a loop contains nothing else."""
    return all(
        len(loop.body) == 1 or not loop.child_by_loop for loop in get_loop_nodes(loop_node.body)
    )


def analyze_nest(
    schedule: Schedule,
    path: tuple[LoopNode, ...],
    is_parallel: Callable[[str], bool],
    thread_loops: Collection[str],
) -> Nest:
    """Return the `Nest` for the last loop of `path`."""
    loops = tuple(loop_node.name for loop_node in path)
    contexts = schedule.get_statements_in_loop(loops[-1])
    dependences = list(get_dependences_in_loop(schedule, loops[-1]))
    perfect_start = band_start = len(path) - 1
    while (
        perfect_start
        and len(path[perfect_start - 1].body) == 1
        and loops[perfect_start - 1] not in thread_loops
        and not any(map(schedule.is_opaque, loops[perfect_start - 1 : perfect_start + 1]))
    ):
        perfect_start -= 1
    while band_start > perfect_start and is_permutable(dependences, band_start - 1, len(path)):
        band_start -= 1
    outer_parallel_loop = next((loop for loop in loops[:band_start] if is_parallel(loop)), None)
    inner_loops = tuple(loop_node.name for loop_node in get_loop_nodes(path[-1].body))
    band = loops[band_start:]
    carried_dependences = {
        loop: [
            relation.dependence
            for relation in dependences
            if relation.is_carried_by(loop, band_start)
        ]
        for loop in band
    }
    # A loop that is empty at the hints may run at other sizes.
    extents = {loop: max(1, *(context.get_extent(loop) for context in contexts)) for loop in loops}
    return Nest(
        schedule,
        loops,
        loops[perfect_start:],
        band,
        inner_loops,
        extents,
        independent_loops=tuple(loop for loop in band if not carried_dependences[loop]),
        reduction_loops=tuple(
            loop
            for loop in band
            if carried_dependences[loop]
            and all(dependence.is_reorderable for dependence in carried_dependences[loop])
        ),
        stores=tuple(context.store for context in contexts),
        work=max(
            1,
            sum(context.iteration_count * estimate_statement_cost(context) for context in contexts),
        ),
        is_rectangular=all(
            len(guard.variables.intersection(band)) <= 1 and not guard.opaques
            for context in contexts
            for guard in context.store.guards
        ),
        imbalanced_loops=find_imbalanced_loops(
            contexts, loops.index(outer_parallel_loop) if outer_parallel_loop else band_start
        ),
        outer_parallel_loop=outer_parallel_loop,
    )


def find_imbalanced_loops(contexts: Iterable[StatementContext], depth: int) -> frozenset[str]:
    """Return the loops from `depth` on whose bounds depend on data or on each other."""
    imbalanced: set[str] = set()
    for context in contexts:
        inner_loops = context.loops[depth:]
        if context.store.predicates and context.is_opaque(context.loops[-1]):
            imbalanced.update(inner_loops)
        for guard in context.store.guards:
            strides = {
                loop: abs(stride) for loop in inner_loops if (stride := guard.get_stride(loop))
            }
            if guard.opaques or any(strides[a] == strides[b] for a, b in combinations(strides, 2)):
                imbalanced.update(inner_loops if guard.opaques else strides)
    return frozenset(imbalanced)
