"""The step that runs several time steps in each launch, by overlapped tiling."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Annotated, ClassVar, Literal

from pydantic import Field

from compiler.analysis.sibling_nests import BlockContext
from compiler.analysis.stencils import Halo, StencilNest, TimeLoop
from compiler.errors import RecipeError
from compiler.ir.affine import Affine, Size, as_size, build_range_conditions
from compiler.ir.integer_sets import clamp_to_zero
from compiler.ir.nodes import Block, Buffer, Load, Loop, Node, Store
from compiler.ir.traversal import (
    add_guards,
    clone_block,
    get_written_buffers,
    map_block_accesses,
    substitute_block,
)
from compiler.scheduling.steps.base import SingleLoopProgramStep

MAX_STEPS = 256


class OverlapTime(SingleLoopProgramStep):
    """Run `steps` iterations of the time loop `loop` on a private copy of each tile.

    for t in range(n):        ->    for t_pair in range(n / (2 * steps)):
        v[1:-1] = f(u)                  for each tile:
        u[1:-1] = f(v)                      copy the tile of u and v to u_t_local and v_t_local
                                            for t in range(steps): update the copies
                                            copy all but the halo to u_t_next and v_t_next
                                        the same, from u_t_next and v_t_next to u and v

    `sizes` are the extents of a tile along the last axes of the arrays, including the halo that
    adjacent tiles compute again. Names in the second half end in `_back`.
    """

    device: ClassVar = "cuda"
    step: Literal["overlap_time"] = "overlap_time"
    steps: int = Field(ge=1, le=MAX_STEPS)
    sizes: list[Annotated[int, Field(ge=1, le=1 << 20)]] = Field(min_length=1, max_length=3)

    def rewrite_body(self, body: Block) -> Block:
        block_context = BlockContext.from_loop(body, self.loop)
        time_loop = TimeLoop.analyze_loop(body, self.loop, len(self.sizes))
        halos = time_loop.compute_halos(self.steps)
        if any(halo.width >= size for halo, size in zip(halos, self.sizes, strict=True)):
            raise RecipeError(
                f"`sizes` is {self.sizes}, but the halo of {self.steps} steps "
                f"has the widths {[halo.width for halo in halos]}",
                hint="Use fewer steps or larger tiles.",
            )
        axes = [
            _TileAxis(f"{self.loop}_tile{index}", size, extent, halo, radius)
            for index, (size, extent, halo, radius) in enumerate(
                zip(self.sizes, time_loop.extents, halos, time_loop.radii, strict=True)
            )
        ]
        pair_loop = _PairBuilder(
            time_loop, axes, self.steps, block_context.outer_loops
        ).build_loop()
        return block_context.splice_nodes(body, block_context.get_nest_index(self.loop), pair_loop)


@dataclass(frozen=True)
class _TileAxis:
    """`loop` iterates over the tiles. A local copy extends `radius` beyond the tile's `size`."""

    loop: str
    size: int
    extent: Size
    halo: Halo
    radius: Halo

    @property
    def stride(self) -> int:
        return self.size - self.halo.width

    @property
    def tile_count(self) -> Affine:
        return Affine.from_value(self.extent + self.stride - 1) // self.stride

    @property
    def origin(self) -> Affine:
        return Affine.from_value(self.loop) * self.stride - self.halo.low


class _PairBuilder:
    """Builds the loop whose iterations run two passes of `steps` time steps each."""

    def __init__(
        self, time_loop: TimeLoop, axes: Sequence[_TileAxis], steps: int, outer: Sequence[Loop]
    ) -> None:
        self._time_loop, self._axes, self._steps = time_loop, axes, steps
        self._name = time_loop.loop.name
        pair_count = Affine.from_value(time_loop.step_count + 2 * steps - 1) // (2 * steps)
        self._pair_loop = Loop(f"{self._name}_pair", Affine(), pair_count, ())
        self._tile_loops = [Loop(axis.loop, Affine(), axis.tile_count, ()) for axis in axes]
        self._enclosing_loops = [*outer, self._pair_loop, *self._tile_loops]

    def build_loop(self) -> Loop:
        originals = self._time_loop.arrays
        rank = len(self._axes)
        next_arrays = [
            Load(Buffer(f"{array.name}_{self._name}_next", array.dtype, array.shape[-rank:]))
            for array in (original.buffer for original in originals)
        ]
        forward = self._build_pass(originals, next_arrays, 0)
        backward = self._build_pass(next_arrays, originals, 1)
        return replace(self._pair_loop, body=(*forward, *backward))

    def _build_pass(self, sources: Sequence[Load], targets: Sequence[Load], parity: int) -> Block:
        """Each of `sources` and `targets` indexes the leading axes of an array."""
        loop, arrays = self._time_loop.loop, [array.buffer for array in self._time_loop.arrays]
        step_index = (Affine.from_value(self._pair_loop.name) * 2 + parity) * self._steps
        time = loop.start + step_index + Affine.from_value(loop.name)
        nests = tuple(node for nest in self._time_loop.nests for node in self._restrict_nest(nest))
        nests = add_guards(substitute_block(nests, {loop.name: time}), [loop.stop - time - 1])
        block: Block = (
            *self._build_copies(arrays, sources, is_inbound=True),
            Loop(loop.name, Affine(), Affine(self._steps), nests),
            *self._build_copies(arrays, targets, is_inbound=False),
        )
        private = get_written_buffers(block).difference(target.buffer for target in targets)
        block = BlockContext(tuple(self._tile_loops), ()).wrap_nodes(*block)
        return clone_block(block, "back", private) if parity else block

    def _restrict_nest(self, nest: StencilNest) -> Block:
        """Return `nest` over one tile, on the tile's private buffers."""
        block, guards, values = nest.body, list[Affine](), {}
        loops = {loop.name: loop for loop in nest.loops}
        for position, axis in zip(nest.position, self._axes, strict=True):
            if position.is_invariant:
                guards += build_range_conditions(position - axis.origin, 0, axis.size)
                continue
            (name,) = position.variables
            values[name] = axis.origin + Affine.from_value(name) - position.constant
            guards += build_range_conditions(values[name], loops[name].start, loops[name].stop)
            loops[name] = Loop(name, Affine(), Affine(axis.size), ())
        block = map_block_accesses(substitute_block(block, values), self._redirect_access)
        return BlockContext(tuple(loops.values()), ()).wrap_nodes(*add_guards(block, guards))

    def _redirect_access(self, access: Load) -> Load:
        """Return the element of a tile's private buffer for `access`, if its array changes."""
        buffer, rank = access.buffer, len(self._axes)
        is_temporary = buffer in self._time_loop.temporaries
        counts = [as_size(clamp_to_zero(loop.stop - loop.start)) for loop in self._enclosing_loops]
        owner = [Affine.from_value(loop.name) - loop.start for loop in self._enclosing_loops]
        if buffer not in self._time_loop.shared_buffers:
            private = replace(buffer, shape=(*counts, *buffer.shape))
            return Load(private, (*owner, *access.index)) if is_temporary else access
        # The loop does not vary the leading axes of an array, so its copy needs none.
        leading_axes = slice(-rank if is_temporary else 0)
        extents = (axis.size + axis.radius.width for axis in self._axes)
        shape = (*counts, *buffer.shape[leading_axes], *extents)
        offsets = (
            position - axis.origin + axis.radius.low
            for position, axis in zip(access.index[-rank:], self._axes, strict=True)
        )
        local = Buffer(f"{buffer.name}_{self._name}_local", buffer.dtype, shape)
        return Load(local, (*owner, *access.index[leading_axes], *offsets))

    def _build_copies(
        self, arrays: Sequence[Buffer], global_arrays: Sequence[Load], is_inbound: bool
    ) -> Iterator[Node]:
        """Copy in all that a tile reads, or copy out all but its halo."""
        loops, index = [], []
        for axis_index, axis in enumerate(self._axes):
            name = f"{self._name}_{'in' if is_inbound else 'out'}{axis_index}"
            count = axis.size + axis.radius.width if is_inbound else axis.stride
            loops.append(Loop(name, Affine(), Affine(count), ()))
            start = axis.origin + (-axis.radius.low if is_inbound else axis.halo.low)
            index.append(start + Affine.from_value(name))
        copies = []
        for array, global_array in zip(arrays, global_arrays, strict=True):
            local = self._redirect_access(Load(array, tuple(index)))
            element = Load(global_array.buffer, (*global_array.index, *index))
            bounds = zip(index, array.shape[-len(index) :], strict=True)
            guards = tuple(
                guard
                for subscript, extent in bounds
                for guard in build_range_conditions(subscript, 0, extent)
            )
            target, source = (local, element) if is_inbound else (element, local)
            copies.append(Store(target, source, guards=guards))
        yield from BlockContext(tuple(loops), ()).wrap_nodes(*copies)
