"""The step that computes half of a symmetric result."""

from dataclasses import replace
from typing import Literal

from pydantic import Field

from compiler.analysis.intervals import Interval
from compiler.analysis.sibling_nests import BlockContext
from compiler.errors import RecipeError
from compiler.ir.affine import Affine
from compiler.ir.expressions import get_variables, rewrite_expr, substitute_expr, substitute_load
from compiler.ir.loop_nests import get_perfect_nest
from compiler.ir.nodes import Block, Call, Const, Expr, Load, Node, Store
from compiler.ir.operations import Operation
from compiler.ir.traversal import add_guards, clone_block, get_buffers, get_reads, get_stores
from compiler.scheduling.steps.base import ProgramStep


class Mirror(ProgramStep):
    """Reduce into the lower triangle only, and copy it across the diagonal.

    for i, j, k in ...:                 ->    for i, j, k in ...:
        G[i, j] += x[k, i] * x[k, j]              if j <= i: G[i, j] += x[k, i] * x[k, j]
                                              for i, j in ...:
                                                  if j > i: G[i, j] = G[j, i]
    """

    step: Literal["mirror"] = "mirror"
    loops: list[str] = Field(min_length=2, max_length=2)

    @property
    def loop_names(self) -> list[str]:
        return self.loops

    def rewrite_body(self, body: Block) -> Block:
        block_context = BlockContext((), body)
        while not set(self.loops) <= {
            loop.name for loop in get_perfect_nest(block_context.get_nest(self.loops[0]))
        }:
            if (outer_nest := block_context.get_nest(self.loops[0])).name == self.loops[0]:
                raise RecipeError(f"the loops {self.loops} must be perfectly nested")
            block_context = block_context.enter_loop(outer_nest)
        nest_index = block_context.get_nest_index(self.loops[0])
        if find_symmetric_loops(block_context, nest_index) != self.loops:
            raise RecipeError(
                f"the nest is not one reduction from a constant, symmetric in {self.loops}"
            )
        nest = block_context.block[nest_index]
        (update,), (row, column) = get_stores([nest]), map(Affine.from_value, self.loops)
        transposed = substitute_load(update.target, _build_swap(self.loops))
        target_loops = tuple(
            loop for loop in get_perfect_nest(nest) if loop.name in get_variables(update.target)
        )
        copy = BlockContext(target_loops, ()).wrap_nodes(
            Store(update.target, transposed, guards=(column - row - 1,))
        )
        lower_triangle = add_guards((nest,), [row - column])
        return block_context.splice_nodes(
            body, nest_index, *lower_triangle, *clone_block(copy, "mirror")
        )


def find_symmetric_loops(block_context: BlockContext, nest_index: int) -> list[str] | None:
    """Return the loops over the last two axes of the nest's target if it is symmetric, or None."""
    loops = {loop.name: loop for loop in get_perfect_nest(block_context.block[nest_index])}
    update, *others = get_stores([block_context.block[nest_index]])
    names = [str(subscript) for subscript in update.target.index[-2:]]
    if others or not (update.reduction and len(set(names) & set(loops)) == 2):
        return None
    array, (row, column) = update.target.buffer, map(loops.__getitem__, names)
    earlier = [node for node in block_context.block[:nest_index] if array in get_buffers([node])]
    is_symmetric = (
        not (update.guards or update.predicates)
        and all(map(Interval.from_loop, loops.values()))
        and (row.start, row.stop) == (column.start, column.stop)
        and not any(
            subscript.variables & set(names) or subscript.opaques
            for subscript in update.target.index[:-2]
        )
        and all(load.buffer != array for load in get_reads(update))
        and _canonicalize_operands(update.value)
        == _canonicalize_operands(substitute_expr(update.value, _build_swap(names)))
    )
    return (
        names
        if is_symmetric and earlier and _is_constant_initializer(earlier[-1], update.target)
        else None
    )


def _build_swap(names: list[str]) -> dict[str, Affine]:
    return dict(zip(names, map(Affine.from_value, reversed(names)), strict=True))


def _canonicalize_operands(value: Expr) -> Expr:
    def sort_operands(expr: Expr) -> Expr:
        if isinstance(expr, Call) and expr.function in (Operation.ADD, Operation.MULTIPLY):
            return replace(expr, operands=tuple(sorted(expr.operands, key=repr)))
        return expr

    return rewrite_expr(value, sort_operands)


def _is_constant_initializer(node: Node, target: Load) -> bool:
    """Return whether `node` sets every element that `target` can refer to to one constant."""
    init, *others = get_stores([node])
    loops = {Affine.from_value(nest_loop.name): nest_loop for nest_loop in get_perfect_nest(node)}
    return (
        not (others or init.reduction or init.guards or init.predicates)
        and isinstance(init.value, Const)
        and init.target.buffer == target.buffer
        and all(
            (loop.start, loop.stop) == (Affine(), Affine.from_value(size))
            if (loop := loops.pop(subscript, None))
            else subscript == expected
            for subscript, expected, size in zip(
                init.target.index, target.index, target.buffer.shape, strict=True
            )
        )
        and not loops
    )
