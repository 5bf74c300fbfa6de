"""Rewrites a register tile as one loop over its columns, which can then use any vector length.

tile = zeros(2, 8)                     ->    for j in range(8):
for k in range(n):                               tile = zeros(2)
    for i in range(2):                           for k in range(n):
        for j in range(8):                           for i in range(2):
            tile[i, j] += f(i, j, k)                     tile[i] += f(i, j, k)
C[:2, :8] += tile                                C[:2, j] += tile
"""

from collections.abc import Iterator
from dataclasses import replace

from compiler.ir.affine import Affine
from compiler.ir.nodes import Allocate, Block, If, Load, Loop, Node
from compiler.ir.traversal import (
    get_accesses,
    get_children,
    get_stores,
    map_block_accesses,
    map_children,
    substitute_block,
    walk_nodes,
)


def is_register_tile(allocation: Allocate) -> bool:
    """Return whether only fully unrolled vector loops reduce into the buffers of `allocation`."""
    reduction_loops = [
        loop
        for loop in _get_vector_loops(allocation.body)
        # A copy loop only writes back an inner tile.
        if loop.annotations.role != "copy"
        and any(
            store.reduction
            and store.target.buffer in allocation.buffers
            and store.target.offset.get_stride(loop.name)
            for store in get_stores(loop.body)
        )
    ]
    return bool(reduction_loops) and all(
        loop.annotations.unroll_fully and loop.start.is_constant and loop.stop.is_constant
        for loop in reduction_loops
    )


def hoist_column_loop(tile: Allocate) -> Loop | None:
    """Return `tile` as a loop over its columns, or None unless they are provably independent."""
    first, *others = loops = _get_vector_loops(tile.body)
    if any((loop.start, loop.stop) != (first.start, first.stop) for loop in others):
        return None
    if not all(_is_column_independent(loop, tile) for loop in loops):
        return None
    for node in _walk_outside_vector_loops(tile.body):
        if not isinstance(node, Loop | If) or any(
            access.buffer in tile.buffers for access in get_accesses(node)
        ):
            return None
    column = f"{tile.buffers[0].name}#column"
    column_buffers = {buffer: replace(buffer, shape=buffer.shape[:-1]) for buffer in tile.buffers}

    def select_column(block: Block) -> Block:
        return tuple(
            rewritten
            for node in block
            for rewritten in (
                substitute_block(node.body, {node.name: Affine.from_value(column)})
                if isinstance(node, Loop) and node.annotations.lanes > 1
                else (map_children(node, select_column),)
            )
        )

    def drop_column(load: Load) -> Load:
        return (
            Load(column_buffers[load.buffer], load.index[:-1])
            if load.buffer in column_buffers
            else load
        )

    body = Allocate(
        tuple(column_buffers.values()), map_block_accesses(select_column(tile.body), drop_column)
    )
    return Loop(
        column, first.start, first.stop, (body,), replace(first.annotations, unroll_fully=True)
    )


def _is_column_independent(loop: Loop, tile: Allocate) -> bool:
    """Return whether each iteration accesses only its column of `tile` and writes no other array.

    The tile's copy loops may write the source array: staging has checked that nothing else here
    uses those elements.
    """
    is_copy = loop.annotations.role == "copy"
    nodes = list(walk_nodes(loop.body))
    local_buffers = {
        *tile.buffers,
        *(buffer for node in nodes if isinstance(node, Allocate) for buffer in node.buffers),
    }
    return (
        not loop.continue_conditions
        and (
            is_copy or all(store.target.buffer in local_buffers for store in get_stores(loop.body))
        )
        and all(
            access.index[-1:] == (Affine.from_value(loop.name),)
            for node in nodes
            for access in get_accesses(node)
            if access.buffer in tile.buffers
        )
    )


def _get_vector_loops(block: Block) -> list[Loop]:
    return [
        node for node in walk_nodes(block) if isinstance(node, Loop) and node.annotations.lanes > 1
    ]


def _walk_outside_vector_loops(block: Block) -> Iterator[Node]:
    """Yield the nodes that are neither vectorised loops nor inside one."""
    for node in block:
        if not (isinstance(node, Loop) and node.annotations.lanes > 1):
            yield node
            yield from _walk_outside_vector_loops(get_children(node))
