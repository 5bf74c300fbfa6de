"""Rewrite rules for reductions: symmetric and complex products, and parallel partial results."""

from math import prod

from compiler.analysis.sibling_nests import BlockContext, FusionCandidate, get_fusion_candidate
from compiler.errors import RecipeError
from compiler.ir.affine import estimate_size
from compiler.ir.loop_nests import get_perfect_nest
from compiler.ir.nodes import Loop, Node
from compiler.ir.schedule_tree import Schedule, walk_statements
from compiler.ir.traversal import get_buffers, get_stores
from compiler.scheduling.steps.program.mirror import Mirror, find_symmetric_loops
from compiler.scheduling.steps.program.split_complex import SplitComplex, get_complex_factors
from compiler.scheduling.steps.program.split_reduction import (
    SplitReduction,
    find_carried_reductions,
    get_varying_axes,
)
from compiler.scheduling.steps.program.tile_time import TileTime
from search_spaces.core.loop_nests import find_imbalanced_loops
from search_spaces.core.sketch import MIN_PARALLEL_WORK
from search_spaces.rules.rewrite_state import RewriteState

_MIN_MIRROR_SIZE, _MIN_DEFAULT_MIRROR_SIZE = 32, 192
_WORK_PER_PARTIAL_RESULT = 8
_IMBALANCED_PARTS_PER_THREAD = 8


def mirror_products(state: RewriteState) -> None:
    """Compute one triangle of each large symmetric product, and copy it to the other."""
    for index in reversed(range(len(state.body))):
        nest = state.body[index]
        if len(get_perfect_nest(nest)) > 2 and (
            loops := find_symmetric_loops(BlockContext((), state.body), index)
        ):
            size = estimate_size(get_stores([nest])[0].target.buffer.shape[-1])
            if size >= _MIN_MIRROR_SIZE and state.choose_flag(
                "mirror", loops[0], "symmetry", size >= _MIN_DEFAULT_MIRROR_SIZE
            ):
                state.try_add_step(Mirror(loops=loops))


def split_complex_products(state: RewriteState) -> None:
    """Use a planar layout for complex products with enough reuse to amortise the conversion."""
    for nest in (
        node for node in state.body if isinstance(node, Loop) and get_complex_factors(node)
    ):
        work = sum(
            context.iteration_count
            for context in walk_statements(Schedule.from_region((nest,)).tree)
        )
        if work >= _WORK_PER_PARTIAL_RESULT * sum(
            prod(map(estimate_size, buffer.shape)) for buffer in get_buffers([nest])
        ):
            state.try_add_step(SplitComplex(loop=nest.name))


def split_reductions(state: RewriteState) -> None:
    """Split the outermost loops that only reductions prevent from running in parallel."""
    for node in state.body if state.target.threads > 1 else ():
        _split_reduction(state, node)


def _split_reduction(state: RewriteState, node: Node) -> None:
    if not (isinstance(node, Loop) and any(store.reduction for store in get_stores([node]))):
        return
    # The parts of a time tile are already parallel, and their dependences are slow to analyse.
    if any(isinstance(step, TileTime) and step.outer_name == node.name for step in state.steps):
        return
    context, target = BlockContext.from_loop(state.body, node.name), state.target
    try:
        candidate = get_fusion_candidate(context, context.get_nest(node.name), node.name)
        if not candidate.get_carried_dependences() and candidate.interval.extent > 1:
            return
        updates = find_carried_reductions(candidate)
    except RecipeError:
        for child in node.body:
            _split_reduction(state, child)
        return
    element_count = sum(
        prod(
            estimate_size(update.target.buffer.shape[axis])
            for axis in get_varying_axes(candidate, update, candidate.depth)
        )
        for update in updates
    )
    min_work = _WORK_PER_PARTIAL_RESULT * target.threads * element_count
    if candidate.instance_count < max(2 * MIN_PARALLEL_WORK, min_work):
        return
    is_imbalanced = node.name in find_imbalanced_loops(candidate.contexts, candidate.depth)
    part_count = target.threads
    if is_imbalanced and candidate.instance_count >= min_work * _IMBALANCED_PARTS_PER_THREAD**2:
        part_count *= _IMBALANCED_PARTS_PER_THREAD
    is_default = element_count * 8 <= target.l2_bytes // 4 or not _has_independent_inner_loop(
        candidate
    )
    if state.choose_flag("split", node.name, "threads", is_default) and state.try_add_step(
        SplitReduction(loop=node.name, parts=part_count)
    ):
        state.thread_loops.update([f"{node.name}_part", f"{node.name}_chunk"])


def _has_independent_inner_loop(candidate: FusionCandidate) -> bool:
    """Return whether threads can own large disjoint parts of the result, as in a matrix product."""
    inner = get_perfect_nest(candidate.loop)[1:]
    return len(inner) > 1 and any(
        not candidate.get_carried_dependences(loop.name) for loop in inner
    )
