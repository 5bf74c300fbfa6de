"""Greedy loop fusion. Each significant group of nests has a knob, where 0 means no fusion."""

from collections import Counter
from collections.abc import Iterable
from contextlib import suppress
from functools import lru_cache, partial
from math import prod

from compiler.analysis.sibling_nests import BlockContext, FusionCandidate, estimate_reuse_offsets
from compiler.arithmetic import ceil_div
from compiler.errors import RecipeError
from compiler.ir.dtypes import ITEM_SIZES
from compiler.ir.expressions import get_variables
from compiler.ir.loop_nests import get_perfect_nest
from compiler.ir.nodes import Block, Buffer, Const, Node
from compiler.ir.traversal import (
    IdentityKey,
    count_buffer_uses,
    get_buffers,
    get_loop_names,
    get_reads,
    get_stores,
    make_unique_name,
)
from compiler.scheduling.steps.program.fuse import Fuse, FusionGroup, can_move_before
from compiler.target import Target
from search_spaces.core.sketch import (
    Knob,
    list_tile_sizes,
)
from search_spaces.rules.rewrite_state import (
    RewriteState,
    get_top_level_loops,
    is_recurrence,
    iterate_fusion_candidates,
)

_MAX_HALO, _MAX_SIZE_RATIO = 12, 16
# With this many operations per element of a temporary, its memory traffic is negligible.
_COMPUTE_BOUND_INTENSITY = 400
_JAM_ROW_COUNT, _MIN_ROWS_FOR_PACKING = 8, 192
_COLUMN_TILE_SIZE = 1024
_BLOCK_ROWS, _BLOCK_COLUMNS, _BLOCK_1D_SIZE = 16, 64, 1024
_MIN_DEPTH_FOR_STAGING, _LONG_ROW_WORK = 16, 1 << 15


def fuse_nests(state: RewriteState, parent: str | None, tiling_modes: Iterable[bool]) -> None:
    """Fuse the nests in the body of `parent`, with one pass for each of `tiling_modes`.

    A mode of True fuses tile by tile, and False iteration by iteration.
    """
    for use_tiles in tiling_modes:
        visited_loops: set[str] = set()
        while first_loop := next(
            (
                loop
                for loop in get_top_level_loops(state.get_block_context(parent))
                if loop not in visited_loops
            ),
            None,
        ):
            visited_loops |= _fuse_group(
                state, state.get_block_context(parent), first_loop, use_tiles
            )


def _fuse_group(
    state: RewriteState, context: BlockContext, first_loop: str, use_tiles: bool
) -> set[str]:
    """Fuse the group that starts at `first_loop`. Return the loops that need no further visit."""
    if first_loop == get_top_level_loops(context)[-1] or _is_constant_init(
        context.block[start_index := context.get_nest_index(first_loop)]
    ):
        return {first_loop}
    groups = (
        _grow_group(state, context, start_index, candidate, use_tiles)
        for candidate in iterate_fusion_candidates(context, context.block[start_index])
    )
    if not (group := next(filter(None, groups), None)):
        return {first_loop}
    loops = [candidate.loop.name for candidate in group.candidates]
    extent = group.candidates[0].interval.extent
    size = _compute_tile_size(state, group) if use_tiles else 1
    has_low_occupancy = _has_low_occupancy(state, group)
    is_significant = has_low_occupancy or _count_shared_bytes(group) > state.target.l2_bytes // 2
    is_thread_tile = is_significant and not use_tiles and _is_row_of_gpu_tile(state, group)
    if size == 1 and not group.has_halos and is_significant:
        size = int(state.choose_flag("fuse", loops[0], "fusion", not has_low_occupancy, 0.2))
        if size and is_thread_tile:
            size = state.choose_value(Knob("block", "fusion", (1, 2, 4), subject=loops[0]), 1)
    elif use_tiles:
        size = state.choose_value(
            Knob("block", "fusion", (0, *list_tile_sizes(2, extent)), subject=loops[0]), size
        )
    outer = make_unique_name(f"{loops[0]}_tile", get_loop_names(state.body))
    is_tiled = size > 1 or group.has_halos
    if not (
        size and state.try_add_step(Fuse(loops=loops, size=size, outer=outer if is_tiled else None))
    ):
        return {context.get_nest(name).name for name in loops}
    state.tiled_loops.update([outer, *loops] if is_tiled else ())
    if not (is_thread_tile and is_tiled):
        fuse_nests(state, outer if is_tiled else loops[0], (False, True))
    return {outer, *loops}


def _is_row_of_gpu_tile(state: RewriteState, group: FusionGroup) -> bool:
    """Return whether `group` fuses the innermost loops of a tile, so its size is a thread's."""
    return bool(state.target.gpu) and all(
        candidate.crossed_loops
        and get_loop_names(candidate.loop.body) == candidate.crossed_loops
        and state.tiled_loops.issuperset(candidate.crossed_loops)
        for candidate in group.candidates
    )


def _has_low_occupancy(state: RewriteState, group: FusionGroup) -> bool:
    """Return whether the group would reduce a few long rows, one per block, on an idle GPU."""
    if not (gpu := state.target.gpu):
        return False
    work = max(
        context.iteration_count for candidate in group.candidates for context in candidate.contexts
    )
    return any(
        context.store.reduction
        and candidate.loop.name in (output_loops := get_variables(context.store.target))
        and prod(map(context.get_extent, output_loops)) < gpu.multiprocessors
        and work > _LONG_ROW_WORK * prod(map(context.get_extent, output_loops))
        for candidate in group.candidates
        for context in candidate.contexts
    )


def _grow_group(
    state: RewriteState,
    context: BlockContext,
    start_index: int,
    first: FusionCandidate,
    use_tiles: bool,
) -> FusionGroup | None:
    """Grow a group greedily from `first`. Return None if fusion is not profitable.

    With `use_tiles`, nests are fused if they share much data. Otherwise, only nests that fusion
    does not slow down are.
    """
    users, members = _count_buffer_users(IdentityKey(state.body)), dict[int, FusionCandidate]()

    def try_add_member(index: int, candidate: FusionCandidate) -> FusionGroup | None:
        is_fusible = partial(_is_fusible_on_gpu, state) if state.target.gpu else _is_fusible_on_cpu
        if not is_fusible(candidate, use_tiles) or (
            use_tiles and candidate.loop.name in state.tiled_loops
        ):
            return None
        if members and not any(_are_aligned(existing, candidate) for existing in members.values()):
            return None
        extended_members = (
            members | _find_initializers(context, index, candidate) | {index: candidate}
        )
        with suppress(RecipeError):
            extended_group = FusionGroup.from_candidates(
                [extended_members[key] for key in sorted(extended_members)],
                len(context.outer_loops),
                users,
            )
            if state.target.gpu and _joins_border_and_interior(extended_group):
                return None
            if use_tiles or not extended_group.has_halos:
                members.update(extended_members)
                return extended_group
        return None

    if not try_add_member(start_index, first):
        return None
    group = None
    for index, node in enumerate(context.block[start_index + 1 :], start_index + 1):
        attempts = (
            try_add_member(index, candidate)
            for candidate in iterate_fusion_candidates(context, node)
        )
        if not _is_constant_init(node) and (extended_group := next(filter(None, attempts), None)):
            group = extended_group
        elif not can_move_before(node, [candidate.loop for candidate in members.values()]):
            break
    if group and use_tiles and _count_shared_bytes(group) <= state.target.l2_bytes // 2:
        return None
    # On a GPU, tiles serve only to keep halos in shared memory.
    return None if group and use_tiles and state.target.gpu and not group.has_halos else group


def _joins_border_and_interior(group: FusionGroup) -> bool:
    """Return whether `group` has only parallel nests of very different sizes, and saves no array.

    Their inner loops could not fuse, so they would run in one block instead of over the whole GPU.
    """
    sizes = [
        candidate.instance_count
        for candidate in group.candidates
        if not _is_constant_init(candidate.loop)
    ]
    return (
        max(sizes, default=0) > _MAX_SIZE_RATIO * min(sizes, default=0)
        and not group.private_buffers
        and not any(
            candidate.get_carried_dependences(loop)
            for candidate in group.candidates
            for loop in get_loop_names([candidate.loop])
        )
    )


def _compute_tile_size(state: RewriteState, group: FusionGroup) -> int:
    """Return the default tile size for fusing `group`, or 0 if it should not be fused."""
    extent = group.candidates[0].interval.extent
    if state.target.gpu:
        first = group.candidates[0]
        is_innermost = get_loop_names(first.loop.body) == first.crossed_loops
        return (
            _BLOCK_ROWS
            if not is_innermost
            else _BLOCK_COLUMNS
            if first.crossed_loops
            else _BLOCK_1D_SIZE
        )
    preferred_size = max(
        _compute_preferred_rows(candidate, state.target) for candidate in group.candidates
    )
    if group.has_halos:
        halo = max(map(len, group.halos)) - 1
        cache_fitting_size = state.target.l2_bytes // 2 * extent // _count_shared_bytes(group)
        preferred_size = max(preferred_size, min(16 * halo, max(4 * halo, cache_fitting_size)), 2)
    private_bytes = sum(
        size
        for buffer, size in _compute_shared_footprints(group).items()
        if buffer in group.private_buffers
    )
    work = sum(candidate.instance_count for candidate in group.candidates)
    # Each tile of rows would fetch all of a model's weights again.
    reused_buffers = (
        buffer
        for candidate in group.candidates
        for buffer in _find_reused_operands(candidate, candidate.loop.name)
    )
    if any(
        buffer.is_weight and buffer.estimated_bytes > state.target.l2_bytes // 2
        for buffer in reused_buffers
    ):
        return 0
    if (
        preferred_size >= _MIN_ROWS_FOR_PACKING
        and work * 4 >= _COMPUTE_BOUND_INTENSITY * private_bytes
    ):
        return 0
    return min(preferred_size, max(1, extent // state.target.threads))


@lru_cache(maxsize=1)
def _count_buffer_users(body: IdentityKey[Block]) -> Counter[Buffer]:
    return count_buffer_uses(body.value)


def _are_aligned(first: FusionCandidate, second: FusionCandidate) -> bool:
    """Return whether both nests access common data within a small iteration distance."""
    return any(
        len(offset_range) <= min(_MAX_HALO, max(1, second.interval.extent // 2))
        for _, offset_range in estimate_reuse_offsets(first, second)
    )


def _is_constant_init(node: Node) -> bool:
    first, *others = get_stores([node])
    return not (others or first.reduction) and isinstance(first.value, Const)


def _find_initializers(
    context: BlockContext, nest_index: int, candidate: FusionCandidate
) -> dict[int, FusionCandidate]:
    """Return, by index in the block, the initialisers of the arrays that the nest uses first."""
    initializers: dict[int, FusionCandidate] = {}
    for buffer in (
        buffer for buffer in candidate.accesses_by_buffer if buffer in candidate.written_buffers
    ):
        user_indices = [
            index for index in range(nest_index) if buffer in get_buffers([context.block[index]])
        ]
        if user_indices and _is_constant_init(initializer := context.block[user_indices[-1]]):
            aligned = (
                init_candidate
                for init_candidate in iterate_fusion_candidates(context, initializer)
                if _are_aligned(init_candidate, candidate)
            )
            initializers |= dict(zip(user_indices[-1:], aligned, strict=False))
    return initializers


def _is_fusible_on_cpu(candidate: FusionCandidate, use_tiles: bool) -> bool:
    if is_recurrence(candidate, candidate.loop.name):
        return False
    perfect_loops = [loop.name for loop in get_perfect_nest(candidate.loop)]
    if (
        candidate.get_carried_dependences()
        and len(perfect_loops) > 2
        and any(_find_reused_operands(candidate, name) for name in perfect_loops)
    ):
        return False
    if use_tiles:
        return not (candidate.crossed_loops and candidate.get_carried_dependences())
    keeps_order = all(is_recurrence(candidate, name) for name in candidate.crossed_loops)
    return keeps_order and not (
        _find_reused_operands(candidate, candidate.loop.name) or _is_latency_bound(candidate)
    )


def _is_fusible_on_gpu(state: RewriteState, candidate: FusionCandidate, use_tiles: bool) -> bool:
    """Return whether a nest may be fused on a GPU.

    A contraction stays a separate launch, unless its reduction is too short for tiling.
    """
    if is_recurrence(candidate, candidate.loop.name) or (
        use_tiles and candidate.get_carried_dependences()
    ):
        return False
    perfect_loops = [loop.name for loop in get_perfect_nest(candidate.loop)]
    if len(perfect_loops) > 2 and any(
        _find_reused_operands(candidate, name) for name in perfect_loops
    ):
        context = candidate.contexts[0]
        reduction_loops = set(perfect_loops) - get_variables(context.store.target)
        depth = prod(map(context.get_extent, reduction_loops))
        if depth >= _MIN_DEPTH_FOR_STAGING or candidate.get_carried_dependences():
            return False
    # A thread may iterate over a tile's column, but whole columns would leave too few threads.
    return use_tiles or all(
        name in state.tiled_loops or is_recurrence(candidate, name)
        for name in candidate.crossed_loops
    )


def _find_reused_operands(candidate: FusionCandidate, loop: str) -> list[Buffer]:
    """Return the reduction operands that every iteration of `loop` rereads."""
    return [
        load.buffer
        for context in candidate.contexts
        if context.store.reduction
        and not get_variables(context.store.target).issuperset(context.loops[candidate.depth :])
        for load in get_reads(context.store)
        if loop in get_variables(context.store.target)
        and loop not in get_variables(load)
        and get_variables(load) - get_variables(context.store.target)
    ]


def _is_latency_bound(candidate: FusionCandidate) -> bool:
    """Return whether all inner loops are recurrences, so only this loop can hide their latency."""
    inner_loops = get_loop_names(candidate.loop.body)
    return (
        len(candidate.loop.body) == 1
        and bool(inner_loops)
        and all(is_recurrence(candidate, name) for name in inner_loops)
    )


def _compute_preferred_rows(candidate: FusionCandidate, target: Target) -> int:
    reused_buffers = _find_reused_operands(candidate, candidate.loop.name)
    if len(get_perfect_nest(candidate.loop)) > 2 and any(
        buffer.estimated_bytes > target.l1_bytes for buffer in reused_buffers
    ):
        return ceil_div(_MIN_ROWS_FOR_PACKING, _count_inner_reuses(candidate, reused_buffers))
    if _is_latency_bound(candidate):
        return _JAM_ROW_COUNT
    is_innermost = (
        candidate.crossed_loops and get_loop_names(candidate.loop.body) == candidate.crossed_loops
    )
    return _COLUMN_TILE_SIZE if is_innermost else _JAM_ROW_COUNT if reused_buffers else 1


def _count_inner_reuses(candidate: FusionCandidate, reused_buffers: list[Buffer]) -> int:
    """Return how many times a single iteration of the fused loop reads the reused operands."""
    context, access, _ = candidate.accesses_by_buffer[reused_buffers[0]][0]
    inner = set(context.loops[candidate.depth :]) - {candidate.loop.name} - get_variables(access)
    return prod(context.get_extent(loop) for loop in inner & get_variables(context.store.target))


def _compute_shared_footprints(group: FusionGroup) -> dict[Buffer, int]:
    """Return the accessed bytes of each array that several members of `group` use."""
    footprints: dict[Buffer, list[int]] = {}
    for candidate in group.candidates:
        for buffer, uses in candidate.accesses_by_buffer.items():
            context, access, _ = uses[0]
            index_loops = get_variables(access).intersection(context.loops[candidate.depth :])
            footprints.setdefault(buffer, []).append(
                prod(map(context.get_extent, index_loops)) * ITEM_SIZES[buffer.dtype]
            )
    return {
        buffer: min(buffer.estimated_bytes, max(sizes))
        for buffer, sizes in footprints.items()
        if len(sizes) > 1
    }


def _count_shared_bytes(group: FusionGroup) -> int:
    return sum(_compute_shared_footprints(group).values())
