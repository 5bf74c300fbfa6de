"""Shifts a loop over a slice so that its variable is the index into the sliced array.

`for i in range(n - k): A[k + i]` becomes `for i in range(k, n): A[i]`.
"""

from dataclasses import replace

from compiler.ir.affine import Affine
from compiler.ir.nodes import Block, Loop, Node
from compiler.ir.traversal import get_accesses, get_stores, substitute_block


def rebase_loops(body: Block) -> Block:
    return tuple(map(_rebase_node, body))


def _rebase_node(node: Node) -> Node:
    if not isinstance(node, Loop):
        return node
    outer_variables = node.start.variables | node.stop.variables
    variable = Affine.from_value(node.name)
    if outer_variables:
        offsets = [
            position - variable
            for store in get_stores(node.body)
            for access in get_accesses(store)
            if access.buffer.role != "temporary"
            for position in access.index
            if position.get_stride(node.name) == 1
        ]
        variable_offsets = [
            offset for offset in offsets if offset.variables and offset.variables <= outer_variables
        ]
        shift = max(variable_offsets, key=offsets.count, default=Affine())
        if not shift.opaques and offsets.count(shift) > sum(
            offset.is_constant for offset in offsets
        ):
            body = substitute_block(node.body, {node.name: variable - shift})
            node = replace(node, start=node.start + shift, stop=node.stop + shift, body=body)
    return replace(node, body=rebase_loops(node.body))
