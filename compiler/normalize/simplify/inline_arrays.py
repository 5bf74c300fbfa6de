"""Replaces an intermediate array by its expression, if each element is read at most once."""

from collections import Counter
from dataclasses import replace

from compiler.ir.affine import Affine
from compiler.ir.expressions import get_loads, get_variables, is_indirect, substitute_expr
from compiler.ir.nodes import Block, Buffer, Expr, Load, Loop, Node, Store
from compiler.ir.routine_calls import is_routine_call
from compiler.ir.traversal import get_reads, get_stores, get_written_buffers, map_reads, map_stores
from compiler.normalize.simplify.expression_cost import count_expr_nodes
from compiler.normalize.simplify.path_conditions import may_move_to_use

_MAX_NODES = 256
# How many statements an expression may move past.
_MAX_DISTANCE = 32


def inline_arrays(body: Block) -> Block:
    all_stores = get_stores(body)
    write_counts = Counter(store.target.buffer for store in all_stores)
    read_counts = Counter(load.buffer for store in all_stores for load in get_reads(store))
    candidates = {
        buffer
        for buffer in write_counts
        if buffer.role == "temporary" and write_counts[buffer] == read_counts[buffer] == 1
    }

    def visit(block: Block, outer_loops: frozenset[str]) -> Block:
        nodes = [
            replace(node, body=visit(node.body, outer_loops | {node.name}))
            if isinstance(node, Loop)
            else node
            for node in block
        ]
        remaining = [
            node
            for index, node in enumerate(nodes)
            if not _try_inline(nodes, index, candidates, outer_loops)
        ]
        return tuple(remaining)

    return visit(body, frozenset())


def _try_inline(
    nodes: list[Node], index: int, candidates: set[Buffer], outer_loops: frozenset[str]
) -> bool:
    """Substitute the value that `nodes[index]` stores for its only use in a later node.

    Update `nodes` in place, and return whether the producer can be removed.
    """
    producer, *others = get_stores([nodes[index]])
    buffer = producer.target.buffer
    if (
        others
        or producer.reduction
        or is_routine_call(producer)
        or buffer not in candidates
        or not isinstance(nodes[index], Loop)
    ):
        return False
    loop_axes = {
        loop: (axis, position.constant)
        for axis, position in enumerate(producer.target.index)
        for loop in position.variables - outer_loops
        if position.terms == ((loop, 1),)
    }
    if count_expr_nodes(producer.value) > _MAX_NODES or not get_variables(
        producer.value
    ) <= outer_loops.union(loop_axes):
        return False
    sources = {load.buffer for load in get_loads(producer.value)}
    for user_index, node in enumerate(nodes[index + 1 : index + _MAX_DISTANCE], index + 1):
        if buffer in sources or sources & get_written_buffers([node]):
            return False
        if use := _find_use(node, buffer, frozenset()):
            user, load, loops = use
            if not (_is_one_to_one(load, loops) and may_move_to_use(producer, user)):
                return False
            substitution = {
                loop: load.index[axis] - offset for loop, (axis, offset) in loop_axes.items()
            }
            (nodes[user_index],) = _replace_load(
                node, load, substitute_expr(producer.value, substitution)
            )
            return True
    return False


def _find_use(
    node: Node, buffer: Buffer, loops: frozenset[str]
) -> tuple[Store, Load, frozenset[str]] | None:
    """Return the first store that loads `buffer`, the load, and its enclosing non-unit loops."""
    if isinstance(node, Store):
        return next(
            ((node, load, loops) for load in get_loads(node.value) if load.buffer == buffer), None
        )
    assert isinstance(node, Loop), "front ends produce loops and stores alone"
    is_unit_loop = node.stop - node.start == Affine(1)
    inner = loops if is_unit_loop else loops | {node.name}
    return next(filter(None, (_find_use(child, buffer, inner) for child in node.body)), None)


def _is_one_to_one(load: Load, loops: frozenset[str]) -> bool:
    """Return whether distinct iterations of `loops` load distinct elements."""
    determined_loops = {
        loop
        for position in load.index
        if len(index_loops := position.variables & loops) == 1
        for loop in index_loops
        if position.get_stride(loop)
    }
    return determined_loops == loops and not is_indirect(load)


def _replace_load(node: Node, load: Load, value: Expr) -> Block:
    return map_stores(
        (node,), lambda store: map_reads(store, lambda other: value if other == load else other)
    )
