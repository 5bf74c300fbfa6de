"""The step that copies the next staged tile while the current one is in use."""

from collections.abc import Iterator
from dataclasses import replace
from typing import ClassVar, Literal

from compiler.errors import RecipeError
from compiler.ir.affine import Affine, build_equality_conditions
from compiler.ir.integer_sets import Projection
from compiler.ir.nodes import Buffer, Load
from compiler.ir.schedule_tree import (
    AllocateNode,
    LoopNode,
    Schedule,
    ScheduleNode,
    ScheduleTree,
    Statement,
    get_loop_nodes,
    map_statements,
    walk_statements,
)
from compiler.ir.traversal import get_control_expressions, get_reads, map_accesses
from compiler.scheduling.staging.shared_memory import check_shared_memory
from compiler.scheduling.steps.base import Phase, SingleLoopScheduleStep, get_uncollapsed_loop


class DoubleBuffer(SingleLoopScheduleStep):
    """Double-buffer the copies that a loop stages in shared memory.

    for k in range(n):            ->    fill(tile[0], 0)
        fill(tile, k)                   for k in range(n):
        use(tile)                           fill(tile[(k + 1) % 2], k + 1)
                                            use(tile[k % 2])

    From sm_80 on, the copies are asynchronous.
    """

    phase: ClassVar = Phase.HINT
    device: ClassVar = "cuda"
    step: Literal["double_buffer"] = "double_buffer"

    def apply(self, schedule: Schedule) -> Schedule:
        loop_node = get_uncollapsed_loop(schedule, self.loop)
        copy_ins: dict[Buffer, ScheduleNode] = {}
        computation = tuple(_extract_copy_ins(loop_node.body, copy_ins))
        if not copy_ins or loop_node.annotations.binding:
            raise RecipeError(
                f"loop `{self.loop}` stages nothing in shared memory in each iteration",
                hint="Name the serial loop directly around the loop of a `stage` step.",
            )
        start = self._check_legality(schedule, copy_ins, computation)
        paired = {
            buffer: replace(buffer, shape=(2, *buffer.shape), role="paired") for buffer in copy_ins
        }
        iteration = Affine.from_value(self.loop)

        def select_half(tree: ScheduleTree, target_iteration: Affine) -> ScheduleTree:
            def redirect_access(access: Load) -> Load:
                pair = paired.get(access.buffer)
                return Load(pair, (iteration % 2, *access.index)) if pair else access

            def redirect_statement(statement: Statement) -> Statement:
                redirected = replace(
                    statement, store=map_accesses(statement.store, redirect_access)
                )
                return (
                    redirected
                    if target_iteration == iteration
                    else redirected.substitute({self.loop: target_iteration})
                )

            return map_statements(tree, redirect_statement)

        copy_nests = tuple(copy_ins.values())
        loop = replace(
            loop_node,
            body=(*select_half(copy_nests, iteration + 1), *select_half(computation, iteration)),
        )
        scope = AllocateNode(
            tuple(paired.values()),
            (*_rename_prologue_loops(select_half(copy_nests, Affine(start))), loop),
        )
        return check_shared_memory(schedule.replace_loop(self.loop, scope), self.loop)

    def _check_legality(
        self, schedule: Schedule, copy_ins: dict[Buffer, ScheduleNode], computation: ScheduleTree
    ) -> int:
        """Return the loop's start. Raise if the copies cannot run one iteration ahead."""
        sources = {
            load.buffer
            for context in walk_statements(tuple(copy_ins.values()))
            for load in get_reads(context.store)
        }
        inner_buffers = {
            buffer
            for node in computation
            if isinstance(node, AllocateNode)
            for buffer in node.buffers
        }
        for context in walk_statements(computation):
            if (array := context.store.target.buffer) in sources or sources & inner_buffers:
                raise RecipeError(
                    f"loop `{self.loop}` writes `{array.name}`, so it cannot be read in advance",
                    context.store.position,
                )
        consumers = [
            context
            for context in schedule.get_statements_in_loop(self.loop)
            if context.statement.source_index is not None
        ]
        start = min(context.get_loop_range(self.loop).start for context in consumers)
        outer = consumers[0].loops[: consumers[0].loops.index(self.loop)]
        first_iterations = tuple(
            context.domain.add_conditions(
                *build_equality_conditions(Affine.from_value(self.loop), start)
            )
            for context in consumers
        )
        if any(get_control_expressions(context.store) for context in consumers) or not Projection(
            outer, first_iterations
        ).covers(Projection(outer, tuple(context.domain for context in consumers))):
            raise RecipeError(
                f"loop `{self.loop}` needs a constant start and no data-dependent control flow"
            )
        return start


def _extract_copy_ins(
    tree: ScheduleTree, copy_ins: dict[Buffer, ScheduleNode]
) -> Iterator[ScheduleNode]:
    """Yield `tree` without its shared allocations, and collect their copy nests in `copy_ins`."""
    for node in tree:
        if isinstance(node, AllocateNode) and node.buffers[0].role == "shared":
            copy_ins[node.buffers[0]], *remaining = node.body
            yield from _extract_copy_ins(tuple(remaining), copy_ins)
        elif isinstance(node, AllocateNode):
            yield replace(node, body=tuple(_extract_copy_ins(node.body, copy_ins)))
        else:
            yield node


def _rename_prologue_loops(tree: ScheduleTree) -> ScheduleTree:
    values = {
        loop_node.name: Affine.from_value(f"{loop_node.name}.ahead")
        for loop_node in get_loop_nodes(tree)
    }

    def rename_node(node: ScheduleNode) -> ScheduleNode:
        if isinstance(node, Statement):
            return node.substitute(values)
        assert isinstance(node, LoopNode), "a copy-in nest has no allocation"
        return LoopNode(f"{node.name}.ahead", tuple(map(rename_node, node.body)), node.annotations)

    return tuple(map(rename_node, tree))
