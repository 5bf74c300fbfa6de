"""Non-temporal stores, which bypass the caches and so do not read the lines that they overwrite."""

from dataclasses import replace

from compiler.ir.affine import Affine
from compiler.ir.dtypes import COMPLEX, ITEM_SIZES
from compiler.ir.expressions import (
    build_indirect_index,
    get_variables,
    is_indirect,
    substitute_load,
)
from compiler.ir.nodes import Call, Const, Loop, Store
from compiler.ir.operations import Operation
from compiler.ir.traversal import (
    get_external_buffers,
    get_loop_names,
    get_reads,
    get_stores,
    map_stores,
)
from compiler.target import CACHE_LINE


def can_be_nontemporal(store: Store, loop_name: str, loop_stores: list[Store]) -> bool:
    """Return whether `store` writes contiguously to a buffer that `loop_stores` do not read."""
    target = store.target
    return (
        target.offset.get_stride(loop_name) == 1
        and not (store.reduction or store.predicates or is_indirect(target))
        and target.dtype not in COMPLEX
        and all(load.buffer != target.buffer for other in loop_stores for load in get_reads(other))
    )


def _find_nontemporal_stores(loop: Loop) -> list[Store]:
    loop_stores, outer_buffers = get_stores(loop.body), get_external_buffers(loop.body)
    return [
        store
        for store in loop_stores
        if store.target.buffer in outer_buffers
        and can_be_nontemporal(store, loop.name, loop_stores)
    ]


def mark_nontemporal(loop: Loop) -> Loop:
    """Return `loop` with each eligible store marked as non-temporal."""
    eligible = _find_nontemporal_stores(loop)

    def mark_store(store: Store) -> Store:
        value = Call(Operation.NONTEMPORAL, (store.value,), store.value.dtype)
        return replace(store, value=value) if store in eligible else store

    return replace(loop, body=map_stores(loop.body, mark_store))


def build_peel_count(loop: Loop) -> Affine:
    """Return the iterations to peel to align the first non-temporal store, which requires it."""
    inner_loops = set(get_loop_names(loop.body))
    for store in _find_nontemporal_stores(loop):
        first = substitute_load(store.target, {loop.name: loop.start})
        if inner_loops.isdisjoint(get_variables(first)):
            alignment = min(loop.annotations.lanes, CACHE_LINE // ITEM_SIZES[first.dtype])
            operands = first, Const(alignment, "int64")
            distance = Call(Operation.ALIGNMENT_DISTANCE, operands, "int64")
            return build_indirect_index(distance, 0, alignment - 1)
    return Affine()
