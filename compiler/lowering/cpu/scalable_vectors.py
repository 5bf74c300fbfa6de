"""Selects the vectorised loops that use scalable vectors.

Such a loop stays a loop, annotated with the number of vectors per iteration, and its local scalars
become vector registers. Any other loop uses the fixed-width vectors of NEON.
"""

from dataclasses import replace

from compiler.arithmetic import ceil_div
from compiler.ir.affine import Affine, minimum
from compiler.ir.dtypes import COMPLEX, ITEM_SIZES
from compiler.ir.expressions import get_variables, walk_expressions
from compiler.ir.loop_nests import get_collapsed_loops
from compiler.ir.nodes import (
    Allocate,
    Block,
    Call,
    Expr,
    If,
    Load,
    Loop,
    LoopAnnotations,
    Node,
    Store,
)
from compiler.ir.traversal import (
    get_control_expressions,
    get_evaluated_expressions,
    get_stores,
    map_block_accesses,
    map_children,
    walk_nodes,
)
from compiler.lowering.cpu.scalable_tiles import hoist_column_loop, is_register_tile
from compiler.lowering.cpu.scalar_replacement import promote_to_registers
from compiler.lowering.expand_annotations import expand_annotations
from compiler.lowering.vectorization import find_deferrable_reductions

_ITERATIONS_PER_CHUNK = 4


def select_scalable_loops(block: Block, fixed_bytes: int) -> Block:
    def visit_node(node: Node) -> Node:
        if isinstance(node, Loop) and node.annotations.lanes > 1:
            return _try_make_scalable(node) or _clamp_to_fixed_width(node, fixed_bytes)
        if isinstance(node, Allocate) and is_register_tile(node):
            # Scalable loops inside the tile would keep its sums in memory.
            column_loop = hoist_column_loop(node)
            return (column_loop and _try_make_scalable(column_loop)) or _clamp_to_fixed_width(
                node, fixed_bytes
            )
        return map_children(node, lambda body: tuple(map(visit_node, body)))

    return tuple(map(visit_node, block))


def promote_with_accumulators(block: Block) -> Block:
    """Promote buffers to registers, then annotate each scalable loop's deferred reductions.

    The annotation holds the reductions' targets, so no later pass may rewrite accesses.
    """

    def visit_node(node: Node) -> Node:
        if isinstance(node, Loop) and node.annotations.scalable_vectors:
            reductions = tuple(find_deferrable_reductions(node))
            annotations = replace(node.annotations, deferred_reductions=reductions)
            return replace(node, annotations=annotations)
        return map_children(node, lambda body: tuple(map(visit_node, body)))

    return tuple(map(visit_node, promote_to_registers(block)))


def _clamp_to_fixed_width(node: Node, fixed_bytes: int) -> Node:
    """Limit lane counts, which were chosen for scalable vectors, to `fixed_bytes` per vector."""
    if not isinstance(node, Loop) or node.annotations.lanes == 1:
        return map_children(
            node, lambda body: tuple(_clamp_to_fixed_width(child, fixed_bytes) for child in body)
        )
    narrowest = min((ITEM_SIZES[store.target.dtype] for store in get_stores(node.body)), default=1)
    lane_count = min(node.annotations.lanes, max(2, fixed_bytes // narrowest))
    return replace(node, annotations=replace(node.annotations, lanes=lane_count))


def _try_make_scalable(loop: Loop) -> Loop | None:
    """Return `loop` annotated for scalable vectors, or None if it has no such form."""
    annotations, trip_count = loop.annotations, loop.stop - loop.start
    supported = replace(
        annotations.threading,
        lanes=annotations.lanes,
        unroll=annotations.unroll,
        unroll_fully=annotations.unroll_fully,
        # Only a hint, which ordinary stores may ignore.
        nontemporal=annotations.nontemporal,
        declared_parallel=annotations.declared_parallel,
        role=annotations.role,
    )
    if (
        loop.continue_conditions
        or annotations != supported
        or any((inner.stop - inner.start).size_symbols for inner in get_collapsed_loops(loop)[1:])
        or (trip_count.is_constant and trip_count.constant < 2)
    ):
        return None
    body = _index_registers_by_lane(promote_to_registers(expand_annotations(loop.body)), loop.name)
    if not all(_is_supported_node(node, loop.name) for node in walk_nodes(body)):
        return None
    vector_count = annotations.unroll
    if trip_count.is_constant:
        total_vectors = ceil_div(trip_count.constant, annotations.lanes)
        vector_count = (
            total_vectors if annotations.unroll_fully else min(vector_count, total_vectors)
        )
    scalable = replace(loop, body=body, annotations=LoopAnnotations(scalable_vectors=vector_count))
    return _split_into_thread_chunks(scalable, annotations) if annotations.threads > 1 else scalable


def _split_into_thread_chunks(loop: Loop, annotations: LoopAnnotations) -> Loop:
    """Split `loop` into chunks for threads, because its vector iteration count is not known."""
    trip_count, step = loop.stop - loop.start, annotations.lanes * loop.annotations.scalable_vectors
    chunk_size = step if annotations.dynamic else step * _ITERATIONS_PER_CHUNK
    if trip_count.is_constant and not annotations.dynamic:
        chunk_size = step * ceil_div(trip_count.constant, step * annotations.threads)
    name = f"{loop.name}#share"
    start = loop.start + Affine.from_value(name) * chunk_size
    chunk = replace(loop, start=start, stop=minimum(start + chunk_size, loop.stop))
    return Loop(
        name, Affine(), (trip_count + chunk_size - 1) // chunk_size, (chunk,), annotations.threading
    )


def _index_registers_by_lane(block: Block, lane_variable: str) -> Block:
    """Index each local register by the lane, so that expressions that read it count as varying."""

    def visit_node(node: Node) -> Node:
        node = map_children(node, lambda body: _index_registers_by_lane(body, lane_variable))
        if not isinstance(node, Allocate):
            return node
        expanded = {
            buffer: replace(buffer, shape=(1,))
            for buffer in node.buffers
            if buffer.role == "register"
        }

        def index_by_lane(load: Load) -> Load:
            return (
                Load(expanded[load.buffer], (Affine.from_value(lane_variable),))
                if load.buffer in expanded
                else load
            )

        allocated = tuple(expanded.get(buffer, buffer) for buffer in node.buffers)
        return Allocate(allocated, map_block_accesses(node.body, index_by_lane))

    return tuple(map(visit_node, block))


def _is_supported_node(node: Node, lane_variable: str) -> bool:
    match node:
        case Store():
            stride = node.target.offset.get_size_stride(lane_variable)
            # Lanes may write the same element only if they all reduce into it.
            is_conflict_free = stride is not None if node.reduction else stride != 0
            has_supported_dtype = (
                node.value.dtype == node.target.dtype and node.target.dtype not in COMPLEX
            )
            return (
                is_conflict_free
                and has_supported_dtype
                and _are_supported_exprs(get_evaluated_expressions(node), lane_variable)
            )
        case Loop():
            has_uniform_bounds = lane_variable not in node.start.variables | node.stop.variables
            return (
                has_uniform_bounds
                and node.annotations.threads == 1
                and _are_supported_exprs(get_control_expressions(node), lane_variable)
            )
        case Allocate():
            return all(buffer.role == "register" for buffer in node.buffers)
    return isinstance(node, If) and _are_supported_exprs(
        get_control_expressions(node), lane_variable
    )


def _are_supported_exprs(exprs: list[Expr], lane_variable: str) -> bool:
    def is_supported(expr: Expr) -> bool:
        if not isinstance(expr, Call):
            return expr.dtype not in COMPLEX
        is_elementwise = bool(expr.failure) or expr.operands[-1].dtype in expr.function.dtypes
        return is_elementwise and all(part.dtype not in COMPLEX for part in (expr, *expr.operands))

    return all(
        is_supported(expr) or lane_variable not in get_variables(expr)
        for expr in walk_expressions(*exprs)
    )
