"""The step that separates a factorisation's diagonal block from the independent rows below it."""

from collections.abc import Collection, Iterator
from dataclasses import replace
from typing import Literal

from pydantic import Field

from compiler.analysis.dependences import get_dependences_among
from compiler.analysis.sibling_nests import BlockContext
from compiler.errors import RecipeError
from compiler.ir.affine import Affine
from compiler.ir.integer_sets import get_enclosing_range
from compiler.ir.nodes import Block, Loop, Node
from compiler.ir.schedule_tree import LoopNode, Schedule, map_statements, walk_statements
from compiler.ir.traversal import add_guards, clone_block, get_loop_names, substitute_block
from compiler.scheduling.steps.base import ProgramStep, require_affine

_SUFFIX = "below"


class SplitPanel(ProgramStep):
    """Move the rows that all iterations of `loop` update behind it, with their loop outermost.

    for j in range(8):                    ->    for j in range(8):
        g(j)                                        g(j)
        for i in range(j + 1, n): f(i, j)           for i in range(j + 1, 8): f(i, j)
                                                for i_below in range(8, n):
                                                    for j_below in range(8): f(i_below, j_below)

    `rows` are loops directly inside `loop` that have the same bounds. Their moved parts are fused.
    """

    step: Literal["split_panel"] = "split_panel"
    loop: str
    rows: list[str] = Field(min_length=1, max_length=16)

    @property
    def loop_names(self) -> list[str]:
        return [self.loop, *self.rows]

    def rewrite_body(self, body: Block) -> Block:
        block_context = BlockContext.from_loop(body, self.loop)
        panel = block_context.get_nest(self.loop)
        row_loops = [loop for loop in find_row_loops(panel) if loop.name in self.rows]
        if (
            len(row_loops) < len(self.rows)
            or len({(loop.start, loop.stop) for loop in row_loops}) > 1
        ):
            raise RecipeError(
                f"`rows` must be loops directly inside loop `{self.loop}` with equal bounds, "
                "whose start grows with it and whose end does not"
            )
        require_affine(
            Schedule.from_region(block_context.wrap_nodes(panel)), self.loop_names, "split"
        )
        first_row = row_loops[0].start.substitute({self.loop: panel.stop - 1})
        split_nodes = tuple(
            part for node in panel.body for part in self._split_rows(node, first_row)
        )
        self._check_dependences(block_context, replace(panel, body=split_nodes))
        moved = [
            node
            for node in split_nodes
            if isinstance(node, Loop) and node.name in self._moved_loops
        ]
        row, column = moved[0].name, f"{self.loop}_{_SUFFIX}"
        row_body = tuple(
            node
            for loop in moved
            for node in substitute_block(
                loop.body, {loop.name: Affine.from_value(row), self.loop: Affine.from_value(column)}
            )
        )
        nests = (
            replace(panel, body=tuple(node for node in split_nodes if node not in moved)),
            replace(moved[0], body=(replace(panel, name=column, body=row_body),)),
        )
        origin = row_loops[0].start.substitute({self.loop: panel.start})
        return block_context.splice_nodes(
            body,
            block_context.get_nest_index(self.loop),
            *_rebase_loops(block_context, nests, origin - origin.constant),
        )

    @property
    def _moved_loops(self) -> list[str]:
        return [f"{name}_{_SUFFIX}" for name in self.rows]

    def _split_rows(self, node: Node, first_row: Affine) -> Block:
        """Return a loop of `rows` as the parts before and from `first_row`, or else `node`."""
        if not (isinstance(node, Loop) and node.name in self.rows):
            return (node,)
        return (
            *add_guards((node,), [first_row - Affine.from_value(node.name) - 1]),
            *clone_block((replace(node, start=first_row),), _SUFFIX),
        )

    def _check_dependences(self, block_context: BlockContext, panel: Loop) -> None:
        schedule = Schedule.from_region(block_context.wrap_nodes(panel))
        nodes, row = schedule.get_path(self.loop)[-1].body, self._moved_loops[0]
        moved = [
            node for node in nodes if isinstance(node, LoopNode) and node.name in self._moved_loops
        ]
        column = f"{self.loop}_{_SUFFIX}"
        values = dict.fromkeys(self._moved_loops, Affine.from_value(row))
        values[self.loop] = Affine.from_value(column)
        row_body = map_statements(
            tuple(node for loop in moved for node in loop.body),
            lambda statement: statement.substitute(values),
        )
        reordered = schedule.replace_loop(
            self.loop,
            LoopNode(self.loop, tuple(node for node in nodes if node not in moved)),
            LoopNode(row, (LoopNode(column, row_body),)),
        )
        for scheduled in get_dependences_among(reordered, walk_statements(reordered.tree)):
            if scheduled.is_reversed():
                raise RecipeError(
                    f"this order would swap two accesses: {scheduled.dependence}",
                    scheduled.position,
                )


def find_row_loops(panel: Loop) -> list[Loop]:
    """Return the loops directly inside `panel` whose start grows with it and whose end does not."""
    return [
        node
        for node in panel.body
        if isinstance(node, Loop)
        and (node.start.get_stride(panel.name) or 0) > 0
        and panel.name not in node.stop.variables
    ]


def _rebase_loops(block_context: BlockContext, block: Block, origin: Affine) -> Block:
    """Count from `origin` each loop of `block` whose range of values is then smaller."""
    contexts = list(walk_statements(Schedule.from_region(block_context.wrap_nodes(*block)).tree))

    def count_values(name: str, shift: Affine) -> int:
        return len(
            get_enclosing_range(
                context.domain.get_value_range(Affine.from_value(name) - shift)
                for context in contexts
                if name in context.loops
            )
        )

    names = {
        name
        for name in get_loop_names(block)
        if count_values(name, origin) < count_values(name, Affine())
    }
    return tuple(_shift_loops(block, names, origin))


def _shift_loops(block: Block, names: Collection[str], origin: Affine) -> Iterator[Node]:
    for node in block:
        if not isinstance(node, Loop):
            yield node
            continue
        loop = replace(node, body=tuple(_shift_loops(node.body, names, origin)))
        if loop.name in names:
            body = substitute_block(loop.body, {loop.name: Affine.from_value(loop.name) + origin})
            loop = replace(loop, start=loop.start - origin, stop=loop.stop - origin, body=body)
        yield loop
