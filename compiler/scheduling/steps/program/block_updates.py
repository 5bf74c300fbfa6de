"""The step that turns the updates of a factorisation or a substitution into matrix products."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import accumulate, combinations
from typing import Literal

from pydantic import Field

from compiler.analysis.dependences import get_dependences_between, get_dependences_in_loop
from compiler.analysis.intervals import Interval
from compiler.analysis.sibling_nests import BlockContext
from compiler.errors import RecipeError
from compiler.ir.affine import Affine, build_range_conditions
from compiler.ir.expressions import get_variables
from compiler.ir.loop_nests import get_perfect_nest
from compiler.ir.nodes import Block, Loop, Node
from compiler.ir.schedule_tree import Schedule
from compiler.ir.signature import MAX_ELEMENTS
from compiler.ir.traversal import (
    add_guards,
    clone_block,
    get_control_expressions,
    get_stores,
    get_written_buffers,
    substitute_block,
)
from compiler.scheduling.steps.base import ProgramStep


class BlockUpdates(ProgramStep):
    """Tile a recurrence, and extract from each tile the updates common to all its iterations.

    for i in range(n):             ->    for i0 in range(0, n, size):
        for k in range(i):                   for i in range(i0, i0 + size):
            x[i] -= L[i, k] * x[k]               for k in range(i0): x[i] -= L[i, k] * x[k]
        x[i] /= L[i, i]                      for i in range(i0, i0 + size):
                                                 for k in range(i0, i): x[i] -= L[i, k] * x[k]
                                                 x[i] /= L[i, i]

    `updates` names one loop of each update nest. The extracted nests run before the rest of the
    tile if that is legal, preceded by the initialisation of their sums, and otherwise after it.
    Their loops' names end in `_bulk`, `_bulk1` and so on. With `triangular`, only the loops that
    a nest reduces over are split, so the extracted nest also updates the tile's own triangle.
    """

    step: Literal["block_updates"] = "block_updates"
    loop: str
    updates: list[str] = Field(min_length=1, max_length=16)
    size: int = Field(ge=1, le=MAX_ELEMENTS)
    triangular: bool = False

    @property
    def loop_names(self) -> list[str]:
        return [self.loop, *self.updates]

    def rewrite_body(self, body: Block) -> Block:
        block_context = BlockContext.from_loop(body, self.loop)
        loop = block_context.get_nest(self.loop)
        update_indices = set(map(block_context.enter_loop(loop).get_nest_index, self.updates))
        trip_count = loop.stop - loop.start
        nests = [loop.body[index] for index in sorted(update_indices)]
        if not (
            trip_count.is_invariant
            and all(is_triangular_update(block_context, loop, nest) for nest in nests)
        ):
            raise RecipeError(
                f"loop `{self.loop}` needs a trip count that is constant during a call, and "
                "perfect nests of one reduction whose bounds depend on it"
            )
        tile = Affine.from_value(f"{self.loop}_block")
        inner_iteration = Affine.from_value(self.loop)
        tile_start = loop.start + tile * self.size
        iterations = Interval.from_size(trip_count)
        tile_count = iterations.count_tiles(self.size)
        remainder_guards = iterations.build_guards(
            tile * self.size + inner_iteration, Interval.from_size(tile_count * self.size)
        )

        def build_point_loop(*nodes: Node) -> Node:
            point_body = add_guards(
                substitute_block(nodes, {self.loop: tile_start + inner_iteration}), remainder_guards
            )
            return Loop(self.loop, Affine(), Affine(self.size), point_body)

        def build_tile_loop(*nodes: Node) -> Loop:
            return Loop(str(tile), Affine(), tile_count, nodes)

        nodes: list[Node] = []
        gemm_updates: dict[str, list[int]] = {}
        for index, node in enumerate(loop.body):
            if index in update_indices:
                gemm_updates[f"bulk{len(gemm_updates) or ''}"] = [len(nodes)]
            nodes += self._split_update(node, tile_start) if index in update_indices else [node]
        remainder = [index for index in range(len(nodes)) if [index] not in gemm_updates.values()]
        initializers = [
            index
            for index in remainder
            if any(
                index < gemm_index and _is_initializer(nodes[index], nodes[gemm_index])
                for (gemm_index,) in gemm_updates.values()
            )
        ]
        updates_first = {
            "first": initializers,
            **gemm_updates,
            "": [index for index in remainder if index not in initializers],
        }
        schedule = Schedule.from_region(
            block_context.wrap_nodes(build_tile_loop(build_point_loop(*nodes)))
        )
        for groups in (updates_first, {"": remainder, **gemm_updates}):
            if _can_distribute(
                schedule, nodes, list(groups.values()), len(block_context.outer_loops) + 1
            ):
                parts = (
                    (name, build_point_loop(*(nodes[index] for index in group)))
                    for name, group in groups.items()
                    if group
                )
                loops = (clone_block((part,), name)[0] if name else part for name, part in parts)
                return block_context.splice_nodes(
                    body, block_context.get_nest_index(self.loop), build_tile_loop(*loops)
                )
        raise RecipeError(
            f"the updates {self.updates} have a cyclic dependence with the rest of their tile",
            get_stores(nests)[0].position,
        )

    def _split_update(self, nest: Node, tile_start: Affine) -> list[Node]:
        """Return a nest for the iterations common to a whole tile, then the remainder nests."""

        def tighten_bound(bound: Affine, sign: int) -> Affine:
            uses_last_iteration = sign * (bound.get_stride(self.loop) or 0) > 0
            return bound.substitute({self.loop: tile_start + (self.size - 1) * uses_last_iteration})

        output_loops = get_variables(get_stores([nest])[0].target) if self.triangular else ()
        narrowed = [
            loop
            if loop.name in output_loops
            else replace(
                loop, start=tighten_bound(loop.start, 1), stop=tighten_bound(loop.stop, -1)
            )
            for loop in get_perfect_nest(nest)
        ]
        common = [
            condition
            for old, new in zip(get_perfect_nest(nest), narrowed, strict=True)
            for condition in build_range_conditions(
                Affine.from_value(new.name), new.start, new.stop
            )
            if condition
            not in build_range_conditions(Affine.from_value(old.name), old.start, old.stop)
        ]
        (gemm_update,) = BlockContext(tuple(narrowed), ()).wrap_nodes(*get_stores([nest]))
        return [gemm_update] + [
            clone_block(
                add_guards((nest,), [*common[:index], condition.negate_condition()]), f"rim{index}"
            )[0]
            for index, condition in enumerate(common)
        ]


def is_triangular_update(block_context: BlockContext, loop: Loop, nest: Node) -> bool:
    """Return whether `nest` is a single reduction whose bounds depend on `loop`."""
    (update, *others), loops = get_stores([nest]), get_perfect_nest(nest)
    strides = [
        bound.get_stride(loop.name)
        for nest_loop in loops
        for bound in (nest_loop.start, nest_loop.stop)
    ]
    if (
        others
        or not update.reduction
        or get_control_expressions(update)
        or None in strides
        or not any(strides)
    ):
        return False
    schedule = Schedule.from_region(block_context.enter_loop(loop).wrap_nodes(nest))
    return all(
        scheduled.dependence.is_reorderable
        or not scheduled.distances.has_zero_prefix(len(block_context.outer_loops) + 1)
        for scheduled in get_dependences_in_loop(schedule, loops[0].name)
    )


def _is_initializer(node: Node, nest: Node) -> bool:
    """Return whether `node` initialises the temporary that `nest` reduces into."""
    (array,) = get_written_buffers([nest])
    is_assignment = all(
        store.target.buffer == array and not store.reduction for store in get_stores([node])
    )
    return is_assignment and array.role == "temporary"


def _can_distribute(
    schedule: Schedule, nodes: Sequence[Node], groups: Sequence[list[int]], depth: int
) -> bool:
    """Return whether each group of `nodes` can finish a tile before the next group starts it."""
    starts = list(accumulate((len(get_stores([node])) for node in nodes), initial=0))
    statement_groups = [
        [
            statement_index
            for index in group
            for statement_index in range(starts[index], starts[index + 1])
        ]
        for group in groups
    ]
    return all(
        scheduled.dependence.is_reorderable or not scheduled.distances.has_zero_prefix(depth)
        for earlier, later in combinations(statement_groups, 2)
        for scheduled in get_dependences_between(schedule, later, earlier)
    )
