"""The step that splits a loop's index set at the iteration that carries its dependences."""

from dataclasses import replace
from typing import ClassVar, Literal

from compiler.analysis.sibling_nests import BlockContext
from compiler.errors import RecipeError
from compiler.ir.affine import Affine, build_range_conditions
from compiler.ir.nodes import Block
from compiler.ir.schedule_tree import Schedule
from compiler.ir.traversal import (
    NameGenerator,
    add_guards,
    get_loop_names,
    rename_loops,
    substitute_block,
)
from compiler.scheduling.steps.base import ProgramStep, require_affine


class Cut(ProgramStep):
    """Split a loop into the iterations before, at and after the value of the outer loop `at`.

    for j in range(n):      ->    for j in range(k): d[j] += d[k]
        d[j] += d[k]              d[k] += d[k]
                                  for j_2 in range(k + 1, n): d[j_2] += d[k]
    """

    supports_heap_buffers: ClassVar = True
    step: Literal["cut"] = "cut"
    loop: str
    at: str

    @property
    def loop_names(self) -> list[str]:
        return [self.loop, self.at]

    def rewrite_body(self, body: Block) -> Block:
        block_context = BlockContext.from_loop(body, self.loop)
        loop = block_context.get_nest(self.loop)
        iteration = Affine.from_value(self.loop)
        pivot = Affine.from_value(self.at)
        if self.at not in [outer_loop.name for outer_loop in block_context.outer_loops]:
            raise RecipeError(f"loop `{self.at}` is not around loop `{self.loop}`")
        require_affine(Schedule.from_region(block_context.wrap_nodes(loop)), [self.loop], "cut")
        before, after = (
            replace(loop, body=add_guards(loop.body, [distance - 1]))
            for distance in (pivot - iteration, iteration - pivot)
        )
        pivot_iteration = add_guards(
            substitute_block(loop.body, {self.loop: pivot}),
            build_range_conditions(pivot, loop.start, loop.stop),
        )
        name_generator = NameGenerator(get_loop_names(body))
        copies = rename_loops((*pivot_iteration, after), name_generator.generate_name)
        return block_context.splice_nodes(
            body, block_context.get_nest_index(self.loop), before, *copies
        )
