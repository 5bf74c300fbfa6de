"""The rewrite rule that splits a reduction into two passes, so that the first can fill the GPU."""

from contextlib import suppress
from math import prod

from compiler.analysis.sibling_nests import BlockContext, FusionCandidate
from compiler.arithmetic import ceil_div
from compiler.errors import RecipeError
from compiler.ir.affine import estimate_size
from compiler.ir.expressions import get_variables, is_indirect
from compiler.ir.loop_nests import get_perfect_nest
from compiler.ir.nodes import Loop, Node, Store
from compiler.ir.traversal import count_strided_accesses, get_reads, get_stores
from compiler.scheduling.steps.program.split_reduction import (
    SplitReduction,
    find_carried_reductions,
    get_varying_axes,
)
from compiler.target import WARP_SIZE
from search_spaces.core.sketch import Knob
from search_spaces.rules.rewrite_state import RewriteState, iterate_fusion_candidates

_MAX_PARTS = 1024
# One block finishes less work than this before a second launch could start.
_MIN_WORK = 1 << 15
# For each mapping: the results per block, the minimum terms per result that justify a block, and
# the blocks that saturate a multiprocessor.
_THREAD_GROUP_PROFILE, _THREAD_PROFILE, _TILED_PROFILE = (1, 2048, 8), (256, 16, 8), (4096, 64, 1)


def split_gpu_reductions(state: RewriteState) -> None:
    for node in state.body:
        _split_reduction(state, node)


def _split_reduction(state: RewriteState, node: Node) -> None:
    if not (isinstance(node, Loop) and any(store.reduction for store in get_stores([node]))):
        return
    context = BlockContext.from_loop(state.body, node.name)
    candidates = list(iterate_fusion_candidates(context, context.get_nest(node.name)))
    for candidate in sorted(
        candidates, key=lambda candidate: -min(candidate.interval.extent, _MAX_PARTS)
    ):
        with suppress(RecipeError):
            return _add_split_knob(state, node, candidate, find_carried_reductions(candidate))
    if (
        prod(
            candidate.interval.extent
            for candidate in candidates
            if not candidate.get_carried_dependences()
        )
        < WARP_SIZE
    ):
        for child in get_perfect_nest(node)[-1].body:
            _split_reduction(state, child)


def _add_split_knob(
    state: RewriteState, nest: Loop, candidate: FusionCandidate, updates: list[Store]
) -> None:
    assert state.target.gpu
    if candidate.instance_count < _MIN_WORK or any(
        is_indirect(update.target) and update.is_sum for update in updates
    ):
        return
    result_count = max(
        prod(
            max(1, estimate_size(update.target.buffer.shape[axis]))
            for axis in get_varying_axes(candidate, update, candidate.depth)
        )
        for update in updates
    )
    results_per_block, min_terms, blocks_per_multiprocessor = _select_profile(
        candidate, updates[0], result_count
    )
    max_parts = min(
        _MAX_PARTS,
        candidate.interval.extent,
        candidate.instance_count // (result_count * min_terms),
    )
    block_count = ceil_div(result_count, results_per_block)
    default_parts = blocks_per_multiprocessor * state.target.gpu.multiprocessors // block_count
    # Nests that were fused along the loop can use several blocks only through this split.
    if sum(isinstance(node, Loop) for node in candidate.loop.body) > 1:
        default_parts = 2 * state.target.gpu.multiprocessors
    if max_parts < 2 or not default_parts:
        return
    name, counts = candidate.loop.name, (1 << shift for shift in range(1, max_parts.bit_length()))
    knob = Knob("parts", "reduction", (0, *counts), subject=name)
    if part_count := state.choose_value(knob, default_parts if default_parts > 2 else 0):
        around = nest.name if candidate.crossed_loops else None
        state.try_add_step(SplitReduction(loop=name, parts=part_count, around=around))


def _select_profile(
    candidate: FusionCandidate, update: Store, result_count: int
) -> tuple[int, int, int]:
    """Return the profile of the mapping that a sketch will probably choose for `update`."""
    loops = set(candidate.contexts[0].loops[candidate.depth :])
    output_loops = loops & get_variables(update.target)
    loops_per_operand = [get_variables(load) & output_loops for load in get_reads(update)]
    if (
        sum(
            bool(operand_loops) and operand_loops != output_loops
            for operand_loops in loops_per_operand
        )
        > 1
    ):
        return _TILED_PROFILE
    loop_stores = get_stores([candidate.loop])
    is_contiguous_reduction = any(
        not count_strided_accesses(loop_stores, loop) for loop in loops - output_loops
    )
    return (
        _THREAD_GROUP_PROFILE
        if is_contiguous_reduction or result_count < WARP_SIZE
        else _THREAD_PROFILE
    )
