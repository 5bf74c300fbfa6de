"""The step that replaces the copies between the time levels of a loop by renaming the arrays."""

from dataclasses import dataclass, replace
from itertools import chain
from typing import Literal

from compiler.analysis.intervals import is_always_true
from compiler.analysis.sibling_nests import BlockContext
from compiler.errors import RecipeError
from compiler.ir.affine import Affine, as_size
from compiler.ir.integer_sets import clamp_to_zero
from compiler.ir.loop_nests import get_perfect_nest
from compiler.ir.nodes import Block, Buffer, Load, Loop, Node
from compiler.ir.traversal import (
    add_guards,
    can_fail,
    clone_block,
    count_buffer_uses,
    get_control_expressions,
    get_private_temporaries,
    get_reads,
    get_stores,
    replace_buffers,
    substitute_block,
    walk_nodes,
)
from compiler.scheduling.steps.base import SingleLoopProgramStep
from compiler.scheduling.steps.program.alternate import ArrayUpdate, find_array_updates


class Rotate(SingleLoopProgramStep):
    """Unroll a time loop whose last nests copy each time level to the previous one, and drop them.

    for t in range(n):        ->    for t in range(n // 3):
        c[1:-1] = f(a, b)               c[1:-1] = f(a, b); copy the border of c to a
        a[:] = b                        a[1:-1] = f(b, c); copy the border of a to b
        b[:] = c                        b[1:-1] = f(c, a); copy the border of b to c
                                    c[:] = b

    The loops of the later iterations end in `_level1`, `_level2` and so on. The iterations that
    remain run afterwards, unchanged, with names that end in `_rest`.
    """

    step: Literal["rotate"] = "rotate"

    def rewrite_body(self, body: Block) -> Block:
        block_context = BlockContext.from_loop(body, self.loop)
        loop = block_context.get_nest(self.loop)
        levels = _TimeLevels.analyze_loop(block_context, loop, body)
        *_, previous, newest = levels.arrays
        trip_count = clamp_to_zero(loop.stop - loop.start)
        group_count, remainder = trip_count // len(levels.arrays), trip_count % len(levels.arrays)
        temporaries = get_private_temporaries(loop.body, count_buffer_uses(body))
        temporaries = [buffer for buffer in temporaries if buffer not in levels.arrays]
        iterations = (
            levels.build_iteration(index, temporaries) for index in range(len(levels.arrays))
        )
        last_copy = replace_buffers(loop.body[-1:], {previous: newest, newest: previous})
        rest = replace(loop, start=loop.stop - remainder)
        return block_context.splice_nodes(
            body,
            block_context.get_nest_index(self.loop),
            Loop(self.loop, Affine(), group_count, tuple(chain(*iterations))),
            *add_guards(last_copy, (group_count - 1).split_conjuncts()),
            *(clone_block((rest,), "rest", temporaries) if as_size(remainder) else ()),
        )


@dataclass(frozen=True)
class _TimeLevels:
    """`loop` runs `computation`, and then copies each of `arrays` to the one before it.

    The first access of `computation` to the last array is `update`.
    """

    loop: Loop
    computation: Block
    arrays: list[Buffer]
    update: ArrayUpdate

    @staticmethod
    def analyze_loop(block_context: BlockContext, loop: Loop, body: Block) -> _TimeLevels:
        arrays = _find_copied_arrays(loop.body)
        if not arrays:
            raise RecipeError(f"loop `{loop.name}` does not end with a copy of a whole array")
        trip_count, newest = loop.stop - loop.start, arrays[-1]
        if not trip_count.is_invariant or is_always_true(len(arrays) - trip_count - 1):
            raise RecipeError(
                f"loop `{loop.name}` needs a constant trip count of at least {len(arrays)}"
            )
        if can_fail([loop]) or loop.continue_conditions:
            raise RecipeError(f"loop `{loop.name}` can raise an error or end early")
        computation = loop.body[: 1 - len(arrays)]
        for update in find_array_updates(block_context, replace(loop, body=computation), body):
            nests = computation[: update.nest_index + 1]
            if (
                update.array == newest
                and not update.store.reduction
                and count_buffer_uses(nests)[newest] == 1
                and all(load.buffer != newest for load in get_reads(update.store))
                and not _has_data_dependent_control(nests[-1])
            ):
                return _TimeLevels(loop, computation, arrays, update)
        raise RecipeError(
            f"loop `{loop.name}` must overwrite a rectangular region of `{newest.name}` "
            "before any other access to it"
        )

    def build_iteration(self, index: int, temporaries: list[Buffer]) -> Block:
        """Return iteration `index` of the unrolled loop, with its own copies of `temporaries`."""
        loop, arrays, update = self.loop, self.arrays, self.update
        group = Affine.from_value(loop.name)
        block = substitute_block(
            self.computation, {loop.name: loop.start + group * len(arrays) + index}
        )
        border_copies = replace_buffers(
            tuple(update.build_border_copies()), {update.second_buffer: arrays[0]}
        )
        if sum(store.target.buffer in arrays for store in get_stores(self.computation)) == 1:
            # The border never changes, so each other array needs it once.
            border_copies = add_guards(border_copies, [-group]) * (index < len(arrays) - 1)
        roles = dict(zip(arrays, arrays[index:] + arrays[:index], strict=True))
        block = replace_buffers(block + border_copies, roles)
        return clone_block(block, f"level{index}", temporaries) if index else block


def _find_copied_arrays(block: Block) -> list[Buffer]:
    """Return the distinct arrays a, b, c, ... for which `block` ends with `a[:] = b; b[:] = c`."""
    arrays: list[Buffer] = []
    for node in reversed(block):
        if not (copy := _match_whole_copy(node)):
            break
        target, source = copy
        if arrays and (source != arrays[0] or target in arrays):
            break
        arrays = [target, *(arrays or [source])]
    return arrays


def _match_whole_copy(node: Node) -> tuple[Buffer, Buffer] | None:
    """Return the target and the source if `node` only copies one array to another of its type."""
    loops, stores = get_perfect_nest(node), get_stores([node])
    if len(stores) != 1 or not loops or loops[-1].body != tuple(stores):
        return None
    (store,) = stores
    target, source = store.target, store.value
    if not isinstance(source, Load):
        return None
    is_copy = (
        source.buffer != target.buffer
        and (source.dtype, source.buffer.shape) == (target.dtype, target.buffer.shape)
        and source.index == target.index == tuple(Affine.from_value(loop.name) for loop in loops)
        and [(loop.start, loop.stop) for loop in loops]
        == [(Affine(), Affine.from_value(size)) for size in target.buffer.shape]
        and not (store.reduction or store.guards or _has_data_dependent_control(node))
    )
    return (target.buffer, source.buffer) if is_copy else None


def _has_data_dependent_control(node: Node) -> bool:
    return any(map(get_control_expressions, walk_nodes([node])))
