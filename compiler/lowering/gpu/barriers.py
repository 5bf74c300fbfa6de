"""Inserts a barrier between any two accesses by different threads that may conflict."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import partial

from compiler.ir.affine import Affine, build_equality_conditions
from compiler.ir.integer_sets import Domain
from compiler.ir.nodes import Barrier, Block, Buffer, If, Load, Loop, Node, PerThread, Store
from compiler.ir.traversal import (
    can_fail,
    get_allocated_buffers,
    get_node_reads,
    map_children,
    walk_nodes,
)


@dataclass(frozen=True)
class _Access:
    """A memory access. `buffer_half` is the index of a double buffer's half, if known."""

    buffer: Buffer
    is_write: bool
    buffer_half: Affine | None

    def conflicts_with(self, other: _Access) -> bool:
        if self.buffer != other.buffer or not (self.is_write or other.is_write):
            return False
        if self.buffer_half is None or other.buffer_half is None:
            return True
        names = tuple(self.buffer_half.variables | other.buffer_half.variables)
        return not Domain(
            names, build_equality_conditions(self.buffer_half, other.buffer_half)
        ).is_empty()


# A `pending` set holds the accesses since the last barrier.
type _AccessSet = frozenset[_Access]


def insert_barriers(block: Block) -> Block:
    return _insert_in_block(_insert_after_checks(block, is_last=True), frozenset())[0]


def _insert_after_checks(block: Block, is_last: bool) -> Block:
    """Insert a barrier after per-thread code that can fail, unless it ends the kernel.

    A failed thread computes nothing more, so its whole group must exit at that barrier.
    """
    result: list[Node] = []
    for node in block:
        ends_kernel = is_last and node is block[-1] and not isinstance(node, Loop)
        if isinstance(node, PerThread):
            result += [node, Barrier()] if can_fail(node.body) and not ends_kernel else [node]
        else:
            result.append(map_children(node, partial(_insert_after_checks, is_last=ends_kernel)))
    return tuple(result)


def _insert_in_block(block: Block, pending: _AccessSet) -> tuple[Block, _AccessSet]:
    """Return `block` with barriers, and the accesses that are pending after it.

    Barriers are only added, so a second pass over a loop body keeps those of the first.
    """
    result: list[Node] = []
    for node in block:
        barriers, pending = _record_accesses(_collect_accesses(node), pending)
        if isinstance(node, Barrier):
            pending = frozenset()
        elif isinstance(node, Loop):
            node, pending = _insert_in_loop(node, pending)
        elif isinstance(node, If):
            body, then_pending = _insert_in_block(node.body, pending)
            orelse, else_pending = _insert_in_block(node.orelse, pending)
            node, pending = replace(node, body=body, orelse=orelse), then_pending | else_pending
        elif not isinstance(node, Store | PerThread):
            body, pending = _insert_in_block(node.body, pending)
            node = replace(node, body=body)
        result += [*barriers, node]
    return tuple(result), pending


def _insert_in_loop(loop: Loop, entry_pending: _AccessSet) -> tuple[Loop, _AccessSet]:
    def process_iteration(body: Block, pending: _AccessSet) -> tuple[Block, _AccessSet]:
        body, pending = _insert_in_block(body, pending)
        # Each iteration ends by evaluating the loop's continue conditions.
        barriers, pending = _record_accesses(_collect_accesses(loop), pending)
        return body + barriers, frozenset(replace(access, buffer_half=None) for access in pending)

    body, carried = process_iteration(loop.body, entry_pending)
    body, exit_pending = process_iteration(body, entry_pending | carried)
    trip_count = loop.stop - loop.start
    is_entered = trip_count.is_constant and trip_count.constant > 0 and not loop.continue_conditions
    return replace(loop, body=body), exit_pending if is_entered else exit_pending | entry_pending


def _record_accesses(accesses: _AccessSet, pending: _AccessSet) -> tuple[Block, _AccessSet]:
    """Return a barrier if `accesses` conflict with `pending`, and the new pending set."""
    if any(
        access.conflicts_with(pending_access) for access in accesses for pending_access in pending
    ):
        return (Barrier(),), accesses
    return (), pending | accesses


def _collect_accesses(node: Node) -> _AccessSet:
    """Return all shared accesses in a per-thread node, or any other node's direct accesses."""
    nodes: Iterable[Node] = walk_nodes([node]) if isinstance(node, PerThread) else [node]
    private_buffers = get_allocated_buffers([node]) if isinstance(node, PerThread) else set()
    accesses: list[tuple[Load, bool]] = []
    for child in nodes:
        accesses += [(load, False) for load in get_node_reads(child)]
        accesses += [(child.target, True)] if isinstance(child, Store) else []
    return frozenset(
        _Access(load.buffer, is_write, load.index[0] if load.buffer.role == "paired" else None)
        for load, is_write in accesses
        if load.buffer not in private_buffers and load.buffer.role not in ("register", "scalar")
    )
