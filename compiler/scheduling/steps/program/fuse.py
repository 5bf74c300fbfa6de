"""The step that fuses sibling loop nests."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import ClassVar, Literal

from pydantic import Field

from compiler.analysis.intervals import Interval, enclose_intervals
from compiler.analysis.sibling_nests import (
    BlockContext,
    FusionCandidate,
    compute_iteration_offsets,
    get_fusion_candidate,
)
from compiler.errors import RecipeError
from compiler.ir.affine import Affine, build_max_size
from compiler.ir.integer_sets import get_enclosing_range
from compiler.ir.nodes import Block, Buffer, Load, Loop, Node
from compiler.ir.signature import MAX_ELEMENTS
from compiler.ir.traversal import (
    add_guards,
    count_buffer_uses,
    get_buffers,
    get_private_temporaries,
    get_stores,
    get_written_buffers,
    map_block_accesses,
    substitute_block,
)
from compiler.scheduling.steps.base import ProgramStep

MAX_HALO = 64
_NO_HALO = range(1)


class Fuse(ProgramStep):
    """Fuse loops of sibling nests, running `size` iterations of each at a time.

    for i in range(n): t[i] = f(i)      ->    for i in range(n):
    for i_2 in range(n): g(t[i_2])                t[i] = f(i); g(t[i])

    Each loop moves to the top of its nest. With a size above 1, or where a nest needs adjacent
    elements of a temporary, the loops stay in place and run over one tile of a new loop `outer`.
    Each tile then computes its own halo of those temporaries.
    """

    supports_heap_buffers: ClassVar = True
    step: Literal["fuse"] = "fuse"
    loops: list[str] = Field(min_length=2, max_length=256)
    size: int = Field(default=1, ge=1, le=MAX_ELEMENTS)
    outer: str | None = Field(default=None, pattern=r"^\w+$", max_length=200)

    @property
    def loop_names(self) -> list[str]:
        return self.loops

    def rewrite_body(self, body: Block) -> Block:
        block_context = BlockContext((), body)
        while (
            len(nest_indices := sorted({block_context.get_nest_index(name) for name in self.loops}))
            == 1
        ):
            nest = block_context.get_nest(self.loops[0])
            if nest.name in self.loops:
                raise RecipeError(f"the loops {self.loops} must be in different nests")
            block_context = block_context.enter_loop(nest)
        if len(nest_indices) < len(self.loops):
            raise RecipeError(f"the loops {self.loops} must be in different nests of one block")
        ordered_names = sorted(self.loops, key=block_context.get_nest_index)
        candidates = [
            get_fusion_candidate(block_context, block_context.block[index], name)
            for index, name in zip(nest_indices, ordered_names, strict=True)
        ]
        first, last = nest_indices[0], nest_indices[-1]
        intervening = [index for index in range(first, last) if index not in nest_indices]
        for index in intervening:
            if not can_move_before(
                block_context.block[index],
                [
                    block_context.block[fused_index]
                    for fused_index in nest_indices
                    if fused_index < index
                ],
            ):
                raise RecipeError(
                    "a statement between the nests depends on those before it",
                    get_stores([block_context.block[index]])[0].position,
                    "Fuse its loop too, or fuse only the nests before it.",
                )
        group = FusionGroup.from_candidates(
            candidates, len(block_context.outer_loops), count_buffer_uses(body)
        )
        fused = group.build_fused_loop(self.size, self.outer or f"{ordered_names[0]}_tile")
        hoisted = (block_context.block[index] for index in intervening)
        return block_context.replace_block(
            body, (*block_context.block[:first], *hoisted, fused, *block_context.block[last + 1 :])
        )


def can_move_before(node: Node, earlier: Sequence[Node]) -> bool:
    """Return whether `node` can move before the nodes `earlier`."""
    return get_written_buffers([node]).isdisjoint(get_buffers(earlier)) and get_written_buffers(
        earlier
    ).isdisjoint(get_buffers([node]))


@dataclass(frozen=True)
class FusionGroup:
    """Nests to fuse. In fused iteration `i`, a candidate runs `i + h` for each `h` in its halo.

    Only the candidates use the `private_buffers`.
    """

    candidates: Sequence[FusionCandidate]
    halos: Sequence[range]
    private_buffers: frozenset[Buffer]

    @staticmethod
    def from_candidates(
        candidates: Sequence[FusionCandidate], depth: int, use_counts: Counter[Buffer]
    ) -> FusionGroup:
        """Compute each candidate's halo. Raise `RecipeError` if fusion is illegal."""
        private = frozenset(
            get_private_temporaries(tuple(candidate.loop for candidate in candidates), use_counts)
        )
        is_recomputable = [
            candidate.written_buffers <= private and not candidate.get_carried_dependences()
            for candidate in candidates
        ]
        pinned_buffers = {
            buffer
            for candidate, can_recompute in zip(candidates, is_recomputable, strict=True)
            if not can_recompute
            for buffer in candidate.written_buffers
        }
        halos, pinned_offsets = [_NO_HALO] * len(candidates), []
        for index, candidate in reversed(list(enumerate(candidates))):
            required_ranges = []
            for later_index in range(index + 1, len(candidates)):
                for buffer, offset in compute_iteration_offsets(
                    candidate, candidates[later_index], depth
                ):
                    if buffer in pinned_buffers:
                        pinned_offsets.append((index, later_index, buffer, offset))
                    elif buffer in candidate.written_buffers:
                        required_ranges.append(
                            range(
                                halos[later_index].start + offset.start,
                                halos[later_index].stop + offset.stop - 1,
                            )
                        )
            if required_ranges:
                halos[index] = get_enclosing_range(required_ranges)
            if len(halos[index]) > MAX_HALO or (
                halos[index] != _NO_HALO and not is_recomputable[index]
            ):
                raise RecipeError(
                    f"later nests need what other iterations of `{candidate.loop.name}` write"
                )
        for index, later_index, buffer, offset in pinned_offsets:
            if not offset == halos[index] == halos[later_index] == _NO_HALO:
                names = f"`{candidates[index].loop.name}` and `{candidates[later_index].loop.name}`"
                raise RecipeError(
                    f"loops {names} use an element of `{buffer.name}` in different iterations"
                )
        return FusionGroup(candidates, halos, private - pinned_buffers)

    @property
    def has_halos(self) -> bool:
        return any(halo != _NO_HALO for halo in self.halos)

    def build_fused_loop(self, size: int, outer: str) -> Loop:
        pairs = list(zip(self.candidates, self.halos, strict=True))
        interval = enclose_intervals(
            candidate.interval for candidate, halo in pairs if halo == _NO_HALO
        )
        if size == 1 and not self.has_halos:
            first = self.candidates[0].loop
            body = (
                node
                for candidate in self.candidates
                for node in _instantiate_body(
                    candidate.loop, Affine.from_value(first.name), interval
                )
            )
            return Loop(first.name, interval.start, interval.stop, tuple(body))
        tile_count, tile = interval.count_tiles(size), Affine.from_value(outer)
        loops: list[Node] = []
        for candidate, halo in pairs:
            name, length = candidate.loop.name, size + len(halo) - 1
            start = interval.start + halo.start
            iterations = Interval(start, start + (tile_count - 1) * size + length)
            inner = _instantiate_body(
                candidate.original_loop, tile * size + Affine.from_value(name) + start, iterations
            )
            loops += candidate.replace_loop(
                replace(candidate.loop, start=Affine(), stop=Affine(length), body=inner)
            )

        def privatize_access(load: Load) -> Load:
            if not (self.has_halos and load.buffer in self.private_buffers):
                return load
            return Load(
                replace(load.buffer, shape=(build_max_size(tile_count, 0), *load.buffer.shape)),
                (tile, *load.index),
            )

        return Loop(outer, Affine(), tile_count, map_block_accesses(tuple(loops), privatize_access))


def _instantiate_body(loop: Loop, iteration: Affine, iterations: Interval) -> Block:
    """Return the guarded body of `loop` at `iteration`, whose values span `iterations`."""
    guards = Interval(loop.start, loop.stop).build_guards(iteration, iterations)
    return add_guards(substitute_block(loop.body, {loop.name: iteration}), guards)
