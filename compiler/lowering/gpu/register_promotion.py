"""Promotes a thread group's temporaries to registers if each element is private to one thread."""

from collections import defaultdict
from dataclasses import replace

from compiler.ir.affine import Affine
from compiler.ir.dtypes import ITEM_SIZES
from compiler.ir.nodes import Allocate, Block, Buffer, Load, PerThread
from compiler.ir.traversal import (
    get_accesses,
    get_children,
    map_block_accesses,
    replace_allocations,
    walk_nodes,
)
from compiler.lowering.gpu.thread_mapping import THREAD_VARIABLE

# The registers reserved for addresses, loop variables and intermediate values.
RESERVED_REGISTERS = 40
_REGISTER_BYTES = 4


def promote_thread_private(block: Block, thread_count: int, register_count: int) -> Block:
    """Return `block` with thread-private temporaries in at most `register_count` registers."""
    offsets: dict[Buffer, set[Affine]] = defaultdict(set)
    for node in walk_nodes(block):
        for access in get_accesses(node):
            offsets[access.buffer].add(access.offset)
    free_bytes = (register_count - RESERVED_REGISTERS) * _REGISTER_BYTES
    promoted: dict[Buffer, Buffer] = {}
    register_indices: dict[Buffer, dict[int, int]] = {}
    for buffer in dict.fromkeys(get_group_buffers(block)):
        size = len(buffer_offsets := offsets[buffer]) * ITEM_SIZES[buffer.dtype]
        if (
            buffer.role == "temporary"
            and size <= free_bytes
            and _is_thread_private(buffer_offsets, thread_count)
        ):
            free_bytes -= size
            promoted[buffer] = replace(buffer, shape=(len(buffer_offsets),), role="register")
            register_indices[buffer] = {
                constant: index
                for index, constant in enumerate(
                    sorted(offset.constant for offset in buffer_offsets)
                )
            }

    def redirect_access(access: Load) -> Load:
        if access.buffer not in promoted:
            return access
        register_index = register_indices[access.buffer][access.offset.constant]
        return Load(promoted[access.buffer], (Affine(register_index),))

    return (
        replace_allocations(map_block_accesses(block, redirect_access), promoted)
        if promoted
        else block
    )


def get_group_buffers(block: Block) -> list[Buffer]:
    """Return the buffers that are allocated outside per-thread code."""
    group_buffers: list[Buffer] = []
    for node in block:
        group_buffers += node.buffers if isinstance(node, Allocate) else ()
        if not isinstance(node, PerThread):
            group_buffers += get_group_buffers(get_children(node))
    return group_buffers


def _is_thread_private(offsets: set[Affine], thread_count: int) -> bool:
    """Return whether `offsets` are one per-thread base plus constants, disjoint across threads."""
    base, *other_bases = {Affine(0, offset.terms) for offset in offsets} or [Affine()]
    if other_bases or base.variables != {THREAD_VARIABLE} or base.opaques or base.size_symbols:
        return False
    starts = (
        base.substitute({THREAD_VARIABLE: Affine(thread_index)}).constant
        for thread_index in range(thread_count)
    )
    return len(
        {start + offset.constant for start in starts for offset in offsets}
    ) == thread_count * len(offsets)
