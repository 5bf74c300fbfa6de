"""Removes the stores that neither a result, an argument nor a check depends on."""

from compiler.ir.nodes import Block, Call, Store
from compiler.ir.operations import Operation
from compiler.ir.traversal import filter_stores, get_source_buffers, get_stores


def is_check(store: Store) -> bool:
    """Return whether `store` is needed for its run-time check, even if its value is not."""
    match store.value:
        case Call(Operation.ASSERT_TRUE | Operation.DISCARD):
            return True
        case Call(Operation.ROUTINE, failure=failure):
            return failure is not None
    return False


def remove_dead_stores(body: Block) -> Block:
    all_stores = get_stores(body)
    roots = {
        store.target.buffer
        for store in all_stores
        if store.target.buffer.role != "temporary" or is_check(store)
    }
    live_buffers = get_source_buffers(roots, all_stores)
    return filter_stores(body, lambda store: store.target.buffer in live_buffers)
