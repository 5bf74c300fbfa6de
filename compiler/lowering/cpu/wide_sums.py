"""Splits the float64 partial sums of a float32 loop into vectors that fit a register.

A C compiler keeps a wider vector in memory, which would add a store and a load to each update.
"""

from collections.abc import Collection
from dataclasses import replace

from compiler.ir.affine import Affine
from compiler.ir.expressions import is_widened_sum
from compiler.ir.nodes import Allocate, Block, Buffer, Node, VectorBlock
from compiler.ir.traversal import get_buffers, get_stores, map_children, substitute_block


def split_wide_sums(block: Block, vector_bytes: int, sums: Collection[Buffer] = ()) -> Block:
    """Return `block` with each vector operation on such partial sums, or on `sums`, in halves."""
    return tuple(part for node in block for part in _split_node(node, vector_bytes, sums))


def _split_node(node: Node, vector_bytes: int, sums: Collection[Buffer]) -> Block:
    if isinstance(node, VectorBlock):
        if node.count % 2 or not any(buffer in sums for buffer in get_buffers(node.body)):
            return (node,)
        half = replace(node, count=node.count // 2)
        upper_lanes = {node.name: Affine.from_value(node.name) + half.count}
        return half, replace(half, body=substitute_block(node.body, upper_lanes))
    if isinstance(node, Allocate) and (
        wide := [buffer for buffer in node.buffers if buffer.bytes == 2 * vector_bytes]
    ):
        widened = {store.target.buffer for store in get_stores(node.body) if is_widened_sum(store)}
        # The accumulators of the unrolled copies are added to each other, so all must be split.
        sums = [*sums, *(wide if widened.intersection(wide) else ())]
    return (map_children(node, lambda body: split_wide_sums(body, vector_bytes, sums)),)
