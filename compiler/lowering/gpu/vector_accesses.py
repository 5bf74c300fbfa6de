"""Merges a thread's accesses to adjacent elements into vector accesses, if provably aligned."""

from collections import defaultdict
from collections.abc import Iterator
from itertools import count, groupby

from compiler.ir.affine import Affine
from compiler.ir.dtypes import ITEM_SIZES
from compiler.ir.expressions import is_indirect, may_fail, walk_expressions
from compiler.ir.nodes import (
    Allocate,
    Block,
    Buffer,
    Call,
    Load,
    Node,
    PerThread,
    Store,
    VectorBlock,
)
from compiler.ir.operations import Operation
from compiler.ir.traversal import (
    get_accesses,
    get_allocated_buffers,
    get_evaluated_expressions,
    get_reads,
    map_accesses,
    map_children,
)
from compiler.lowering.vectorization import LANE_VARIABLE

# The alignment of every array in bytes, which is also the size of the widest load or store.
VECTOR_ALIGNMENT = 16
_MIN_ITEM_BYTES = 4

# An array, and the offset of a vector's first element.
type _VectorKey = tuple[Buffer, Affine]


def vectorize_accesses(block: Block) -> Block:
    name_counter = count()

    def visit_group_code(block: Block) -> Block:
        return tuple(
            PerThread(visit_thread_code(node.body, get_allocated_buffers(node.body)))
            if isinstance(node, PerThread)
            else map_children(node, visit_group_code)
            for node in block
        )

    def visit_thread_code(block: Block, private_buffers: set[Buffer]) -> Block:
        result: list[Node] = []
        for kind, nodes in groupby(block, _classify_store):
            consecutive_nodes = list(nodes)
            if kind is None:
                result += (
                    map_children(node, lambda body: visit_thread_code(body, private_buffers))
                    for node in consecutive_nodes
                )
            else:
                stores = [node for node in consecutive_nodes if isinstance(node, Store)]
                result += (
                    _build_async_copies(stores)
                    if kind == "copy"
                    else _merge_accesses(stores, private_buffers, name_counter)
                )
        return tuple(result)

    return visit_group_code(block)


def _classify_store(node: Node) -> str | None:
    if not isinstance(node, Store) or node.guards or node.predicates:
        return None
    if node.target.buffer.role == "paired" and _get_lane_count(node.target):
        value = node.value
        if isinstance(value, Load) and value.buffer.role in ("argument", "result"):
            return "copy"
    is_warp_reduction = (
        isinstance(node.value, Call) and node.value.function == Operation.WARP_REDUCE
    )
    is_cross_thread = node.reduction and (node.reduction.is_atomic or is_warp_reduction)
    return None if is_cross_thread or may_fail(*get_evaluated_expressions(node)) else "plain"


def _get_lane_count(access: Load) -> int:
    size = ITEM_SIZES[access.dtype]
    return VECTOR_ALIGNMENT // size if size >= _MIN_ITEM_BYTES else 0


def _get_vector_key(access: Load) -> _VectorKey | None:
    """Return the aligned vector that contains `access`, or None if its alignment is unknown."""
    width, offset = _get_lane_count(access), access.offset
    if (
        width < 2
        or not access.index
        or is_indirect(access)
        or any(factor % width for _, factor in offset.terms)
    ):
        return None
    return access.buffer, offset - offset.constant % width


def _index_by_lane(first: Load) -> Load:
    return Load(
        first.buffer, (*first.index[:-1], first.index[-1] + Affine.from_value(LANE_VARIABLE))
    )


def _build_async_copies(stores: list[Store]) -> Iterator[Node]:
    """Make copies into a double buffer asynchronous. They complete at the next barrier."""
    while stores:
        target = stores[0].target
        source = _get_copy_source(stores[0])
        width = _get_lane_count(stores[0].target)
        is_full_vector = len(stores) >= width and all(
            _get_vector_key(access) == (first.buffer, first.offset)
            and access.offset == first.offset + lane
            for lane, store in enumerate(stores[:width])
            for access, first in ((store.target, target), (_get_copy_source(store), source))
        )
        lane_count = width if is_full_vector else 1
        async_load = Call(Operation.ASYNC_LOAD, (_index_by_lane(source),), source.dtype)
        yield VectorBlock(LANE_VARIABLE, lane_count, (Store(_index_by_lane(target), async_load),))
        stores = stores[lane_count:]


def _get_copy_source(copy: Store) -> Load:
    assert isinstance(copy.value, Load)
    return copy.value


def _merge_accesses(
    stores: list[Store], private_buffers: set[Buffer], name_counter: Iterator[int]
) -> Block:
    """Load each full vector before the first use of its elements, and store it after the last."""
    full_vectors = _find_full_vectors(stores, private_buffers)
    registers = {
        key: Buffer(
            f"#vector{next(name_counter)}", first.dtype, (_get_lane_count(first),), "register"
        )
        for key, first in full_vectors.items()
    }
    if not registers:
        return tuple(stores)

    def redirect_access(access: Load) -> Load:
        if (key := _get_vector_key(access)) not in registers or not key:
            return access
        return Load(registers[key], (access.offset - key[1],))

    store_indices: dict[_VectorKey | None, list[int]] = defaultdict(list)
    for index, store in enumerate(stores):
        for access in get_accesses(store):
            store_indices[_get_vector_key(access)].append(index)
    read_vectors = {_get_vector_key(load) for store in stores for load in get_reads(store)}
    read_vectors |= {_get_vector_key(store.target) for store in stores if store.reduction}
    written_vectors = {_get_vector_key(store.target) for store in stores}
    nodes_per_store: list[list[Node]] = [[map_accesses(store, redirect_access)] for store in stores]
    for key, register in registers.items():
        in_register = Load(register, (Affine.from_value(LANE_VARIABLE),))
        in_memory, (lane_count,) = _index_by_lane(full_vectors[key]), register.static_shape
        if key in read_vectors:
            nodes_per_store[store_indices[key][0]].insert(
                0, VectorBlock(LANE_VARIABLE, lane_count, (Store(in_register, in_memory),))
            )
        if key in written_vectors:
            nodes_per_store[store_indices[key][-1]].append(
                VectorBlock(LANE_VARIABLE, lane_count, (Store(in_memory, in_register),))
            )
    return (
        Allocate(
            tuple(registers.values()), tuple(node for nodes in nodes_per_store for node in nodes)
        ),
    )


def _find_full_vectors(stores: list[Store], private_buffers: set[Buffer]) -> dict[_VectorKey, Load]:
    """Return the vectors whose elements are all accessed unconditionally, with their first element.

    Either all elements of such a vector are written, or none is.
    """
    unconditional: dict[_VectorKey, dict[int, Load]] = defaultdict(dict)
    targets: dict[_VectorKey | None, set[int]] = defaultdict(set)
    base_offsets: dict[Buffer, set[object]] = defaultdict(set)
    for store in stores:
        exprs = walk_expressions(*get_evaluated_expressions(store))
        is_lazy = any(
            isinstance(expr, Call) and expr.function == Operation.LAZY_SELECT for expr in exprs
        )
        targets[_get_vector_key(store.target)].add(store.target.offset.constant)
        for access in get_accesses(store):
            base_offsets[access.buffer].add(access.offset.terms)
            if (key := _get_vector_key(access)) and (access is store.target or not is_lazy):
                unconditional[key][access.offset.constant] = access
    written_buffers = {store.target.buffer for store in stores}
    return {
        key: first
        for key, elements in unconditional.items()
        if (buffer := key[0]) not in private_buffers
        and buffer.role != "register"
        and len(elements) == _get_lane_count(first := elements[min(elements)])
        and len(targets[key]) in (0, len(elements))
        # Accesses with another base offset might alias the same elements.
        and (buffer not in written_buffers or len(base_offsets[buffer]) == 1)
    }
