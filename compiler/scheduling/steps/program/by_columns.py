"""The step that traverses a triangular loop nest column by column."""

from dataclasses import replace
from typing import Literal

from compiler.analysis.dependences import get_dependences_among
from compiler.analysis.sibling_nests import BlockContext
from compiler.errors import RecipeError
from compiler.ir.affine import Affine
from compiler.ir.nodes import Block, Loop
from compiler.ir.schedule_tree import LoopNode, Schedule, map_statements, walk_statements
from compiler.ir.traversal import (
    NameGenerator,
    get_buffers,
    get_loop_names,
    get_source_name,
    rename_loops,
    substitute_block,
)
from compiler.normalize.loop_distribution import distribute_loops
from compiler.scheduling.steps.base import SingleLoopProgramStep, require_affine


class ByColumns(SingleLoopProgramStep):
    """Interchange the loops over a lower triangle. Statements after a row move before its column.

    for i in range(n):                  ->    for j in range(n):
        for j in range(i): f(i, j)                g(j)
        g(i)                                      for i in range(j + 1, n): f(i, j)

    An outermost nest is then distributed as far as its dependences allow.
    """

    step: Literal["by_columns"] = "by_columns"

    def rewrite_body(self, body: Block) -> Block:
        block_context = BlockContext.from_loop(body, self.loop)
        rows = block_context.get_nest(self.loop)
        columns, *trailing = rows.body
        row = Affine.from_value(rows.name)
        if not (
            isinstance(columns, Loop)
            and columns.start == rows.start
            and columns.stop in (row, row + 1)
        ):
            raise RecipeError(
                f"loop `{self.loop}` does not start with an inner loop that ends at `{self.loop}`"
            )
        if columns.stop != row:
            diagonal = substitute_block(columns.body, {columns.name: row})
            trailing[:0] = rename_loops(diagonal, NameGenerator(get_loop_names(body)).generate_name)
        self._check_dependences(
            block_context, replace(rows, body=(replace(columns, stop=row), *trailing))
        )
        column = Affine.from_value(columns.name)
        below_diagonal = Loop(rows.name, column + 1, rows.stop, columns.body)
        inner = (*substitute_block(tuple(trailing), {rows.name: column}), below_diagonal)
        swapped = Loop(columns.name, rows.start, rows.stop, inner)
        nodes = (swapped,) if block_context.outer_loops else _distribute_loop(swapped, body)
        return block_context.splice_nodes(body, block_context.get_nest_index(self.loop), *nodes)

    def _check_dependences(self, block_context: BlockContext, rows: Loop) -> None:
        schedule = Schedule.from_region(block_context.wrap_nodes(rows))
        columns, *trailing = schedule.get_path(rows.name)[-1].body
        assert isinstance(columns, LoopNode)
        require_affine(schedule, [rows.name, columns.name], "moved")
        values = {rows.name: Affine.from_value(columns.name)}
        leading = map_statements(tuple(trailing), lambda statement: statement.substitute(values))
        swapped = schedule.replace_loop(
            rows.name, LoopNode(columns.name, (*leading, LoopNode(rows.name, columns.body)))
        )
        if violated := next(
            (
                scheduled
                for scheduled in get_dependences_among(swapped, walk_statements(swapped.tree))
                if scheduled.is_reversed()
            ),
            None,
        ):
            raise RecipeError(
                f"this order would swap two accesses: {violated.dependence}", violated.position
            )


def _distribute_loop(loop: Loop, body: Block) -> Block:
    """Return `loop` after loop distribution. The first copy of each loop keeps its name."""
    unused = set(get_loop_names([loop]))
    name_generator = NameGenerator({*get_loop_names(body), *unused})

    def assign_name(copy_name: str) -> str:
        name = get_source_name(copy_name)
        if name not in unused:
            return name_generator.generate_name(name)
        unused.remove(name)
        return name

    return rename_loops(
        distribute_loops((loop,), max(buffer.estimated_bytes for buffer in get_buffers([loop]))),
        assign_name,
    )
