"""Steps that annotate a loop as parallel, vectorised or unrolled."""

from dataclasses import replace
from math import prod
from typing import ClassVar, Literal

from pydantic import Field

from compiler.analysis.dependences import find_carried_dependence
from compiler.arithmetic import ceil_div
from compiler.errors import RecipeError
from compiler.ir.loop_nests import get_collapsed_loops
from compiler.ir.nodes import LoopAnnotations
from compiler.ir.routine_calls import is_routine_call
from compiler.ir.schedule_tree import (
    LoopNode,
    Schedule,
    ScheduleTree,
    Statement,
    get_loop_nodes,
    walk_loop_paths,
)
from compiler.scheduling.steps.base import (
    Phase,
    SingleLoopScheduleStep,
    get_uncollapsed_loop,
    require_affine,
)

MAX_THREADS = 1024
MAX_ADDED_STATEMENTS = 2048


class Parallel(SingleLoopScheduleStep):
    """Distribute a loop's iterations over threads: in equal chunks, or `dynamic` small ones."""

    phase: ClassVar = Phase.ANNOTATE
    device: ClassVar = "cpu"
    step: Literal["parallel"] = "parallel"
    threads: int | None = Field(default=None, ge=1, le=MAX_THREADS)
    dynamic: bool = False

    def apply(self, schedule: Schedule) -> Schedule:
        loop_node = get_uncollapsed_loop(schedule, self.loop)
        for collapsed in get_collapsed_loops(loop_node):
            _require_independent(
                schedule, collapsed.name, "run in parallel", allow_reductions=False
            )
        annotations = replace(
            loop_node.annotations, threads=self.threads or schedule.threads, dynamic=self.dynamic
        )
        return _annotate_loop(schedule, loop_node, annotations)


class Vectorize(SingleLoopScheduleStep):
    """Run `length` iterations at once. The last vector may be partly filled.

    for j in range(6):    ->    c[0:4] = a[0:4] + b
        c[j] = a[j] + b         c[4:6] = a[4:6] + b

    A sum over the loop keeps one partial sum in each lane. With `stream`, arrays that the loop
    only writes use non-temporal stores.
    """

    phase: ClassVar = Phase.ANNOTATE
    device: ClassVar = "cpu"
    step: Literal["vectorize"] = "vectorize"
    length: int = Field(ge=2, le=64)
    stream: bool = False

    def apply(self, schedule: Schedule) -> Schedule:
        if self.length.bit_count() > 1:
            raise RecipeError(f"`length` must be a power of two, not {self.length}")
        loop_node = get_uncollapsed_loop(schedule, self.loop)
        for context in schedule.get_statements_in_loop(self.loop):
            if is_routine_call(context.store):
                raise RecipeError(
                    f"loop `{self.loop}` cannot be vectorised: it calls a library routine",
                    context.store.position,
                )
        for collapsed in get_collapsed_loops(loop_node):
            _require_independent(schedule, collapsed.name, "be vectorised", allow_reductions=True)
        return _annotate_loop(
            schedule,
            loop_node,
            replace(loop_node.annotations, lanes=self.length, nontemporal=self.stream),
        )


class Unroll(SingleLoopScheduleStep):
    """Repeat a loop's body `factor` times, or with no factor, unroll it fully.

    for k in range(5):    ->    for k in range(2):
        f(k)                        f(2 * k); f(2 * k + 1)
                                f(4)

    In a vectorised loop the factor counts vectors.
    """

    phase: ClassVar = Phase.ANNOTATE
    step: Literal["unroll"] = "unroll"
    factor: int | None = Field(default=None, ge=1, le=MAX_ADDED_STATEMENTS)

    def apply(self, schedule: Schedule) -> Schedule:
        loop_node = get_uncollapsed_loop(schedule, self.loop)
        if loop_node.annotations.binding:
            raise RecipeError(f"loop `{loop_node.name}` cannot be both bound and unrolled")
        if len(get_collapsed_loops(loop_node)) > 1 and not self.factor:
            raise RecipeError(f"the collapsed loop `{self.loop}` can be unrolled only by a factor")
        require_affine(schedule, [] if self.factor else [self.loop], "unrolled fully")
        annotations = replace(
            loop_node.annotations, unroll=self.factor or 1, unroll_fully=self.factor is None
        )
        return _annotate_loop(schedule, loop_node, annotations)


def check_code_size(schedule: Schedule) -> None:
    """Raise `RecipeError` if unrolling would add over `MAX_ADDED_STATEMENTS` statements."""

    def count_copies(loop_node: LoopNode) -> int:
        if loop_node.annotations.unroll_fully:
            trip_count = len(schedule.get_loop_range(loop_node.name))
            return ceil_div(trip_count, loop_node.annotations.lanes)
        return 2 * loop_node.annotations.unroll - 1

    added = sum(
        (prod(map(count_copies, path)) - 1) * _count_direct_statements(path[-1].body)
        for path in walk_loop_paths(schedule.tree)
    )
    if added > MAX_ADDED_STATEMENTS:
        raise RecipeError(
            f"unrolling would add {added} statements, and the limit is {MAX_ADDED_STATEMENTS}",
            hint="Tile the loop first, or unroll it by a small factor.",
        )


def _count_direct_statements(body: ScheduleTree) -> int:
    return sum(isinstance(node, Statement) for node in body)


def _require_independent(
    schedule: Schedule, loop: str, action: str, allow_reductions: bool
) -> None:
    def format_alternatives() -> str:
        nest = [*schedule.get_path(loop)[:-1], *get_loop_nodes(schedule.get_path(loop)[-1].body)]
        independent_loops = [
            node.name
            for node in nest
            if not find_carried_dependence(schedule, node.name, allow_reductions)
        ]
        return f"Loops that can: {', '.join(independent_loops) or 'none'}"

    if carried := find_carried_dependence(schedule, loop, allow_reductions):
        reason = f"loop `{loop}` cannot {action}: {carried.dependence}"
        raise RecipeError(reason, carried.position, format_alternatives)


def _annotate_loop(
    schedule: Schedule, loop_node: LoopNode, annotations: LoopAnnotations
) -> Schedule:
    if annotations.threads > 1 and annotations.unroll_fully:
        raise RecipeError(f"loop `{loop_node.name}` cannot be both parallel and fully unrolled")
    pairs = [
        (outer, loop_node.name, outer.annotations, annotations)
        for outer in schedule.get_path(loop_node.name)[:-1]
    ]
    pairs += [
        (loop_node, inner.name, annotations, inner.annotations)
        for inner in get_loop_nodes(loop_node.body)
    ]
    for outer, inner, outer_annotations, inner_annotations in pairs:
        has_nested_threads = (
            inner_annotations.threads > 1
            and max(outer_annotations.threads, outer_annotations.lanes) > 1
        )
        if has_nested_threads or min(outer_annotations.lanes, inner_annotations.lanes) > 1:
            raise RecipeError(
                f"loops `{outer.name}` and `{inner}` are nested: a nest may have one parallel "
                "loop and, at or inside it, one vectorised loop"
            )
    return schedule.replace_loop(loop_node.name, replace(loop_node, annotations=annotations))
