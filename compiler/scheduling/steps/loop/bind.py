"""The step that maps loops to a GPU's blocks, warps or threads."""

from dataclasses import replace
from math import prod
from typing import ClassVar, Literal

from pydantic import Field

from compiler.analysis.dependences import Dependence, get_dependences_in_loop
from compiler.errors import RecipeError
from compiler.ir.expressions import get_variables, is_indirect
from compiler.ir.loop_nests import get_collapsed_loops
from compiler.ir.nodes import Binding, Store
from compiler.ir.operations import Operation
from compiler.ir.schedule_tree import LoopNode, Schedule, Statement, get_loop_nodes, map_statements
from compiler.ir.traversal import get_accesses
from compiler.scheduling.steps.base import Phase, ScheduleStep, get_uncollapsed_loop, require_affine
from compiler.scheduling.steps.loop.reorder import MAX_DEPTH, Collapse
from compiler.target import MAX_BLOCKS

ATOMIC_TYPES = ("float32", "float64", "int32", "uint32", "int64", "uint64")
_DEFAULT_THREADS = 256


class Bind(ScheduleStep):
    """Map the iterations of directly nested loops to blocks or warps, or cyclically to threads.

    for i in range(m):            ->    i = block
        for j in range(n): ...          for j in range(thread, n, threads): ...

    Loops outside the block loops run on the host. Threads may reduce into one element. With
    `atomic`, iterations may add to any elements.
    """

    phase: ClassVar = Phase.ANNOTATE
    device: ClassVar = "cuda"
    step: Literal["bind"] = "bind"
    loops: list[str] = Field(min_length=1, max_length=MAX_DEPTH)
    to: Binding
    threads: int | None = Field(default=None, ge=1)
    atomic: bool = False

    @property
    def loop_names(self) -> list[str]:
        return self.loops

    def apply(self, schedule: Schedule) -> Schedule:
        head = self.loops[0]
        get_uncollapsed_loop(schedule, head)
        if len(self.loops) > 1:
            schedule = Collapse(loops=self.loops).apply(schedule)
        *outer, loop_node = schedule.get_path(head)
        if [collapsed.name for collapsed in get_collapsed_loops(loop_node)] != self.loops:
            raise RecipeError(f"`loops` must list all the loops that are collapsed into `{head}`")
        self._check_nesting(schedule, outer, loop_node)
        is_atomic = {
            scheduled.dependence.sink.element.buffer: self._needs_atomic(
                schedule, loop_node, scheduled.dependence
            )
            for scheduled in get_dependences_in_loop(schedule, head)
            if any(map(scheduled.is_carried_by, self.loops))
        }

        def mark_reduction(statement: Statement) -> Statement:
            reduction, array = statement.store.reduction, statement.store.target.buffer
            if not (reduction and array in is_atomic) or (
                is_atomic[array] and reduction.operator != Operation.ADD
            ):
                return statement
            reduction = replace(
                reduction, is_shared=True, is_atomic=reduction.is_atomic or is_atomic[array]
            )
            return replace(statement, store=replace(statement.store, reduction=reduction))

        body = map_statements(loop_node.body, mark_reduction) if is_atomic else loop_node.body
        annotations = replace(
            loop_node.annotations, binding=self.to, group_size=self._compute_group_size(schedule)
        )
        return schedule.replace_loop(head, LoopNode(head, body, annotations))

    def _check_nesting(
        self, schedule: Schedule, outer: list[LoopNode], loop_node: LoopNode
    ) -> None:
        if loop_node.annotations.unroll_fully or loop_node.annotations.unroll > 1:
            raise RecipeError(f"loop `{loop_node.name}` cannot be both bound and unrolled")
        is_grid_level = self.to != "threads"
        outer_bindings = [other for other in outer if other.annotations.binding]
        inner_bindings = [
            other for other in get_loop_nodes((loop_node,)) if other.annotations.binding
        ]
        conflicts = [
            other
            for other in outer_bindings
            if is_grid_level or other.annotations.binding == "threads"
        ]
        conflicts += [
            other
            for other in inner_bindings
            if not is_grid_level or other.annotations.binding != "threads"
        ]
        if conflicts or loop_node.annotations.binding:
            raise RecipeError(
                f"loop `{(conflicts or [loop_node])[0].name}` is bound already",
                hint="A nest binds once to blocks or warps, and inside that once to threads.",
            )
        if not is_grid_level:
            return
        require_affine(schedule, self.loops, f"bound to {self.to}")
        if data_dependent := next(
            (other for other in outer if schedule.has_data_dependent_bounds(other.name)), None
        ):
            raise RecipeError(
                f"loop `{data_dependent.name}` would run on the host, "
                "but its bounds depend on GPU data",
                hint="Bind the loops inside it to threads.",
            )
        bounds = (bound for name in self.loops for bound in schedule.get_loop_bounds(name))
        # A grid that depends on run-time sizes is launched in parts.
        if self._count_iterations(schedule) > MAX_BLOCKS and not any(
            bound.size_symbols for bound in bounds
        ):
            raise RecipeError(f"there can be at most {MAX_BLOCKS} {self.to}", hint="Tile first.")

    def _needs_atomic(
        self, schedule: Schedule, loop_node: LoopNode, dependence: Dependence
    ) -> bool:
        """Return whether `dependence` needs atomics. Raise if it forbids concurrent iterations."""
        store = schedule.statement_index[dependence.sink.statement_index][1].store
        if dependence.is_reorderable:
            if self.to == "threads" and _is_group_reduction(schedule, loop_node, store):
                return False
            assert store.reduction
            if (
                self.atomic
                and store.reduction.operator == Operation.ADD
                and store.target.dtype in ATOMIC_TYPES
            ):
                return True
        raise RecipeError(
            f"loop `{self.loops[0]}` cannot be bound to {self.to}: {dependence}",
            store.position,
            "Use `split_reduction`, or for sums `atomic`." if dependence.is_reorderable else "",
        )

    def _count_iterations(self, schedule: Schedule) -> int:
        return prod(len(schedule.get_loop_range(name)) for name in self.loops)

    def _compute_group_size(self, schedule: Schedule) -> int:
        assert schedule.gpu, "`bind` requires a GPU target"
        if self.to != "threads":
            if self.threads:
                raise RecipeError("`threads` belongs to the step that binds loops to threads")
            return 0
        max_threads, iteration_count = schedule.gpu.threads, self._count_iterations(schedule)
        if self.threads and self.threads > max_threads:
            raise RecipeError(
                f"`threads` is {self.threads}, "
                f"but a block of this GPU has at most {max_threads} threads"
            )
        return self.threads or (
            iteration_count
            if iteration_count <= max_threads
            else min(max_threads, _DEFAULT_THREADS)
        )


def _is_group_reduction(schedule: Schedule, loop_node: LoopNode, update: Store) -> bool:
    """Return whether the loop's only accesses to the array reduce into loop-invariant elements."""
    inner_loops, array = {node.name for node in get_loop_nodes((loop_node,))}, update.target.buffer
    return all(
        access is context.store.target
        and context.store.reduction == update.reduction
        and not is_indirect(access)
        and inner_loops.isdisjoint(get_variables(access))
        for context in schedule.get_statements_in_loop(loop_node.name)
        for access in get_accesses(context.store)
        if access.buffer == array
    )
