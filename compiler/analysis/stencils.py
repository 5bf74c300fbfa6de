"""Analyses a time loop whose nests are stencils: how far each time step reads along each axis."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass

from compiler.analysis.sibling_nests import BlockContext, get_fusion_candidate
from compiler.errors import RecipeError
from compiler.ir.affine import Affine, Size, as_size, build_max_size
from compiler.ir.integer_sets import clamp_to_zero
from compiler.ir.loop_nests import get_perfect_nest
from compiler.ir.nodes import Block, Buffer, Load, Loop, Node
from compiler.ir.schedule_tree import Schedule, walk_statements
from compiler.ir.traversal import (
    can_fail,
    count_buffer_uses,
    get_accesses,
    get_loop_names,
    get_private_temporaries,
    get_stores,
    get_written_buffers,
)

MAX_RADIUS = 16


@dataclass(frozen=True)
class Halo:
    """A number of elements at each end of an axis."""

    low: int
    high: int

    @property
    def width(self) -> int:
        return self.low + self.high


@dataclass(frozen=True)
class StencilAccess:
    """`offsets` has, for each axis, the index of the access minus the position of its nest."""

    load: Load
    offsets: Sequence[range]
    is_write: bool


@dataclass(frozen=True)
class StencilNest:
    """A nest whose `loops` run `body` independently at each `position` of a grid.

    Along each axis, the position is invariant, or one of `loops` plus a constant. `accesses` are
    those to buffers that change during the time loop and that the nest shares with others.
    """

    loops: Sequence[Loop]
    body: Block
    position: Sequence[Affine]
    accesses: Sequence[StencilAccess]


@dataclass(frozen=True)
class TimeLoop:
    """`arrays` outlive an iteration; each indexes the leading axes that the loop does not vary.

    `shared_buffers` are the arrays and those of the `temporaries` that pass between nests.
    """

    loop: Loop
    nests: Sequence[StencilNest]
    arrays: Sequence[Load]
    temporaries: Collection[Buffer]
    shared_buffers: Collection[Buffer]
    rank: int

    @staticmethod
    def analyze_loop(body: Block, name: str, rank: int) -> TimeLoop:
        """Raise `RecipeError` unless loop `name` runs stencils over the last `rank` axes."""
        block_context, use_counts = BlockContext.from_loop(body, name), count_buffer_uses(body)
        loop = block_context.get_nest(name)
        _check_control_flow(block_context, loop)
        temporaries = get_private_temporaries(loop.body, use_counts)
        shared = get_written_buffers(loop.body).difference(
            *(get_private_temporaries((nest,), use_counts) for nest in loop.body)
        )
        nests = [
            _analyze_nest(block_context.enter_loop(loop), nest, shared, rank) for nest in loop.body
        ]
        arrays = dict.fromkeys(
            Load(access.load.buffer, access.load.index[:-rank])
            for nest in nests
            for access in nest.accesses
            if access.load.buffer not in temporaries
        )
        varying = set(get_loop_names([loop]))
        for array in arrays:
            if sum(other.buffer == array.buffer for other in arrays) > 1 or any(
                index.opaques or index.variables & varying for index in array.index
            ):
                raise RecipeError(
                    f"loop `{name}` varies more than the last {rank} axes of `{array.buffer.name}`"
                )
        if not arrays:
            raise RecipeError(f"loop `{name}` writes no array that outlives an iteration")
        return TimeLoop(loop, nests, list(arrays), temporaries, shared, rank)

    @property
    def step_count(self) -> Size:
        return as_size(clamp_to_zero(self.loop.stop - self.loop.start))

    @property
    def extents(self) -> list[Size]:
        shapes = (array.buffer.shape[-self.rank :] for array in self.arrays)
        return [build_max_size(*sizes) for sizes in zip(*shapes, strict=True)]

    @property
    def radii(self) -> list[Halo]:
        """For each axis, the maximum offset of any access from the position of its nest."""
        offsets = (access.offsets for nest in self.nests for access in nest.accesses)
        return [
            Halo(
                max(-offset_range[0] for offset_range in offset_ranges),
                max(offset_range[-1] for offset_range in offset_ranges),
            )
            for offset_ranges in zip(*offsets, strict=True)
        ]

    def compute_halos(self, step_count: int) -> list[Halo]:
        """Return, for each axis, the part of a tile that is invalid after `step_count` steps."""
        return [
            Halo(*(self._compute_margin(step_count, axis, sign) for sign in (-1, 1)))
            for axis in range(self.rank)
        ]

    def _compute_margin(self, step_count: int, axis: int, sign: int) -> int:
        """Return the invalid width at one end of `axis`.

        The nests run over the tile only, on copies that are initially valid at any distance.
        """
        margins: dict[Buffer, int] = {}
        for nest in list(self.nests) * step_count:
            distances = [
                (access, [sign * offset for offset in access.offsets[axis]])
                for access in nest.accesses
            ]
            nest_margin = max(
                margins.get(access.load.buffer, -MAX_RADIUS) + max(outward)
                for access, outward in distances
            )
            for access, outward in distances:
                if access.is_write:
                    margin = max(0, nest_margin) - min(outward)
                    buffer = access.load.buffer
                    margins[buffer] = max(margin, margins.get(buffer, margin))
        return max(0, *(margins[array.buffer] for array in self.arrays))


def _check_control_flow(block_context: BlockContext, loop: Loop) -> None:
    """A halo holds stale values, which must neither raise an error nor prolong a loop."""
    for enclosing_loop in (*block_context.outer_loops, loop):
        if not (enclosing_loop.start.is_invariant and enclosing_loop.stop.is_invariant):
            raise RecipeError(f"loop `{enclosing_loop.name}` must have constant bounds")
    if can_fail([loop]) or any(
        context.is_opaque(name)
        for context in walk_statements(Schedule.from_region(block_context.wrap_nodes(loop)).tree)
        for name in context.loops
    ):
        raise RecipeError(
            f"loop `{loop.name}` can raise an error, or has a loop with data-dependent bounds"
        )


def _analyze_nest(
    block_context: BlockContext, nest: Node, shared: Collection[Buffer], rank: int
) -> StencilNest:
    all_stores = get_stores([nest])
    anchor = next((store for store in all_stores if store.target.buffer in shared), all_stores[0])
    position = anchor.target.index[-rank:]
    varying_indices = [index for index in position if not index.is_invariant]
    loops = get_perfect_nest(nest)[: len(varying_indices)]
    if (
        len(position) < rank
        or len(loops) < len(varying_indices)
        or {index.terms for index in varying_indices}
        != {Affine.from_value(loop.name).terms for loop in loops}
        or any(
            get_fusion_candidate(block_context, nest, loop.name).get_carried_dependences()
            for loop in loops
        )
    ):
        raise RecipeError(
            f"independent outermost loops must index the last {rank} axes of `{anchor.target}`",
            anchor.position,
        )
    nest_accesses = list(_find_accesses(block_context, nest, shared, position))
    if not nest_accesses:
        raise RecipeError(f"no other nest reads `{anchor.target}`", anchor.position)
    return StencilNest(loops, loops[-1].body if loops else (nest,), position, nest_accesses)


def _find_accesses(
    block_context: BlockContext, nest: Node, shared: Collection[Buffer], position: Sequence[Affine]
) -> Iterator[StencilAccess]:
    for context in walk_statements(Schedule.from_region(block_context.wrap_nodes(nest)).tree):
        for load in (load for load in get_accesses(context.store) if load.buffer in shared):
            pairs = zip(load.index[-len(position) :], position, strict=False)
            offsets = [context.domain.get_value_range(index - origin) for index, origin in pairs]
            if len(offsets) < len(position) or not all(
                offset_range and max(-offset_range[0], offset_range[-1]) <= MAX_RADIUS
                for offset_range in offsets
            ):
                raise RecipeError(
                    f"`{load}` is not within {MAX_RADIUS} elements of what its nest writes",
                    context.store.position,
                )
            yield StencilAccess(load, offsets, load is context.store.target)
