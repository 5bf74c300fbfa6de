"""Estimates the work of each parallel loop as a function of the run-time sizes."""

from collections import defaultdict
from dataclasses import replace
from math import prod

from compiler.analysis.routine_work import estimate_statement_cost
from compiler.ir.affine import Affine, estimate_size, maximum
from compiler.ir.expressions import get_embedded_expressions, get_loads
from compiler.ir.integer_sets import clamp_to_zero
from compiler.ir.nodes import Block, Loop, Node, Store, VectorBlock
from compiler.ir.schedule_tree import (
    LoopNode,
    ScheduleNode,
    ScheduleTree,
    Statement,
    StatementContext,
    get_loop_nodes,
    walk_statements,
)
from compiler.ir.signature import MAX_ELEMENTS
from compiler.ir.traversal import (
    get_children,
    get_loop_names,
    get_written_buffers,
    map_children,
    uses_heap_buffers,
)
from compiler.normalize.simplify.expression_cost import count_expr_nodes, is_cheap

# Starting a parallel loop costs about as much as evaluating this many expression nodes.
MIN_PARALLEL_NODES = 1 << 17
# The cost of a statement that calls an elementary function or divides, in expression nodes.
_MIN_EXPENSIVE_NODES = 16
# The iterations that stand for a loop with data-dependent bounds.
_OPAQUE_EXTENT = 32
# A product in registers or in a library runs about this many times as fast as other statements.
_MATRIX_PRODUCT_SPEEDUP = 8
# A loop whose range is this many times its trip count is a window that an outer loop moves.
_MIN_WINDOW_RATIO = 4


def annotate_parallel_work(tree: ScheduleTree, outer_loops: tuple[str, ...] = ()) -> ScheduleTree:
    """Return `tree` with the `work` of the parallel loops whose extents have run-time sizes."""

    def visit_node(node: ScheduleNode) -> ScheduleNode:
        if isinstance(node, Statement):
            return node
        if not isinstance(node, LoopNode):
            return replace(node, body=annotate_parallel_work(node.body, outer_loops))
        if node.annotations.threads == 1:
            return replace(node, body=annotate_parallel_work(node.body, (*outer_loops, node.name)))
        work = _estimate_work(node, outer_loops)
        return replace(node, annotations=replace(node.annotations, work=work))

    return tuple(map(visit_node, tree))


def _estimate_work(
    loop_node: LoopNode, outer_loops: tuple[str, ...]
) -> tuple[tuple[float, tuple[Affine, ...]], ...]:
    contexts = list(walk_statements((loop_node,), outer_loops))
    if not any(guard.size_symbols for context in contexts for guard in context.store.guards):
        return ()
    annotations = {node.name: node.annotations for node in get_loop_nodes((loop_node,))}
    weights: dict[tuple[Affine, ...], float] = defaultdict(float)
    for context in contexts:
        loops = context.loops[len(outer_loops) :]
        if any(annotations[name].role == "copy" for name in loops[1:]) and len(contexts) > 1:
            continue
        weight = _estimate_store_weight(context.store)
        if not is_cheap(context.store.value):
            weight = max(weight, estimate_statement_cost(context))
        is_register_tile = len(loops) > 2 and all(
            annotations[name].unroll_fully for name in loops[-2:]
        )
        if is_register_tile or any(annotations[name].library for name in loops):
            weight /= _MATRIX_PRODUCT_SPEEDUP
        extents = [_get_extent(context, name) for name in loops]
        weight *= prod(extent.constant for extent in extents if extent.is_constant)
        weights[tuple(extent for extent in extents if not extent.is_constant)] += weight
    return tuple((weight, extents) for extents, weight in weights.items()) if any(weights) else ()


def _estimate_store_weight(store: Store) -> float:
    """Return the cost of one execution of `store`, in expression nodes."""
    return max(count_expr_nodes(store.value), 0 if is_cheap(store.value) else _MIN_EXPENSIVE_NODES)


def _get_extent(context: StatementContext, loop: str) -> Affine:
    start, stop = context.get_loop_bounds(loop)
    if context.has_data_dependent_bounds(loop) or estimate_size(stop - start) > MAX_ELEMENTS:
        return Affine(_OPAQUE_EXTENT)
    extent = context.get_extent(loop)
    is_tile = len(context.get_loop_range(loop)) < extent * _MIN_WINDOW_RATIO
    trip_count = extent if is_tile else len(context.domain.get_midpoint_ranges()[loop])
    if 0 < trip_count * _MIN_WINDOW_RATIO < extent:
        return Affine(trip_count)
    return clamp_to_zero(stop - start)


def annotate_heap_work(block: Block) -> Block:
    """Return the lowered `block` with the `work` of the parallel loops over heap buffers.

    Their lengths come from data, so the work is taken from the loops' final bounds. That holds for
    any other loop with a length from data too, if `block` uses a heap buffer.
    """
    if not uses_heap_buffers(block):
        return block

    def visit_node(node: Node) -> Node:
        if not (isinstance(node, Loop) and node.annotations.threads > 1):
            return map_children(node, lambda body: tuple(map(visit_node, body)))
        has_data_length = bool((node.stop - node.start).opaques)
        if not (has_data_length or uses_heap_buffers([node])):
            return node
        work = tuple((weight, extents) for extents, weight in _sum_lowered_work(node).items())
        return replace(node, annotations=replace(node.annotations, work=work))

    return tuple(map(visit_node, block))


def _sum_lowered_work(loop: Loop) -> dict[tuple[Affine, ...], float]:
    """Return the weight of each product of trip counts that are known before `loop`."""
    inner_variables, written_buffers = set(get_loop_names([loop])), get_written_buffers([loop])
    weights: dict[tuple[Affine, ...], float] = defaultdict(float)

    def visit_node(node: Node, factor: float, extents: tuple[Affine, ...]) -> None:
        if isinstance(node, Store):
            weights[extents] += factor * _estimate_store_weight(node)
        elif isinstance(node, VectorBlock):
            factor *= node.count
        elif isinstance(node, Loop):
            length = node.stop - node.start
            loads = get_loads(*get_embedded_expressions(length))
            if length.is_constant:
                factor *= _OPAQUE_EXTENT if length.constant > MAX_ELEMENTS else length.constant
            elif length.variables & inner_variables or any(
                load.buffer in written_buffers or load.buffer.role == "heap" for load in loads
            ):
                factor *= _OPAQUE_EXTENT
            else:
                extents = (*extents, maximum(length, Affine()))
        for child in get_children(node):
            visit_node(child, factor, extents)

    visit_node(loop, 1.0, ())
    return weights
