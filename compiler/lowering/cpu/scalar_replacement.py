"""Scalar replacement: turns constant-indexed local buffers into scalar and vector variables."""

from collections.abc import Iterator
from itertools import pairwise

from compiler.ir.affine import Affine
from compiler.ir.dtypes import COMPLEX
from compiler.ir.nodes import (
    Allocate,
    Block,
    Buffer,
    Call,
    Const,
    Load,
    Loop,
    Node,
    VectorBlock,
)
from compiler.ir.operations import Operation
from compiler.ir.traversal import get_accesses, get_children, map_block_accesses, map_children
from compiler.lowering.vectorization import LANE_VARIABLE, MAX_REGISTERS


def promote_to_registers(block: Block) -> Block:
    return tuple(map(_promote_node, block))


def _promote_node(node: Node) -> Node:
    node = map_children(node, promote_to_registers)
    if not isinstance(node, Allocate):
        return node
    allocated: list[Buffer] = []
    promoted: dict[Buffer, dict[int, Buffer]] = {}
    accessed_ranges: dict[Buffer, set[range | None]] = {buffer: set() for buffer in node.buffers}
    for access, lane_count in _walk_accesses(node.body, 1):
        if access.buffer in accessed_ranges:
            accessed_ranges[access.buffer].add(_get_element_range(access, lane_count))
    for buffer in node.buffers:
        ranges = accessed_ranges[buffer]
        ordered = sorted(
            (element_range for element_range in ranges if element_range),
            key=lambda element_range: element_range.start,
        )
        has_overlap = any(first.stop > second.start for first, second in pairwise(ordered))
        if None in ranges or has_overlap or len(ranges) > MAX_REGISTERS:
            allocated.append(buffer)
            continue
        promoted[buffer] = {
            element_range.start: Buffer(
                f"{buffer.name}#{element_range.start}",
                buffer.dtype,
                (len(element_range),) if len(element_range) > 1 else (),
                "register",
            )
            for element_range in ordered
        }
        allocated += promoted[buffer].values()
    return Allocate(
        tuple(allocated), _redirect_accesses(node.body, promoted) if promoted else node.body
    )


def _get_element_range(access: Load, lane_count: int) -> range | None:
    """Return the elements that `access` covers, or None unless they are constant and contiguous."""
    offset = access.offset
    if offset.is_constant:
        return range(offset.constant, offset.constant + 1)
    if offset.terms == ((LANE_VARIABLE, 1),) and access.dtype not in COMPLEX:
        return range(offset.constant, offset.constant + lane_count)
    return None


def _walk_accesses(block: Block, lane_count: int) -> Iterator[tuple[Load, int]]:
    """Yield each access in `block` with the number of lanes that perform it."""
    for node in block:
        node_lane_count = lane_count
        match node:
            case Loop(
                continue_conditions=(Call(Operation.ANY_LANE, (_, Const(value=int(count)))),)
            ):
                node_lane_count = count
        yield from ((access, node_lane_count) for access in get_accesses(node))
        body_lane_count = node.count if isinstance(node, VectorBlock) else lane_count
        yield from _walk_accesses(get_children(node), body_lane_count)


def _redirect_accesses(block: Block, promoted: dict[Buffer, dict[int, Buffer]]) -> Block:
    def redirect_access(access: Load) -> Load:
        if access.buffer not in promoted:
            return access
        register = promoted[access.buffer][access.offset.constant]
        return Load(register, (Affine.from_value(LANE_VARIABLE),) if register.shape else ())

    return map_block_accesses(block, redirect_access)
