"""Maps statements to the threads of a group. Control flow outside per-thread code is uniform."""

from collections.abc import Iterator
from dataclasses import replace
from functools import reduce
from itertools import count, groupby
from math import prod

from compiler.ir.affine import Affine, build_equality_conditions
from compiler.ir.dtypes import FLOATS
from compiler.ir.expressions import build_not, build_or, get_variables, is_indirect
from compiler.ir.nodes import (
    Allocate,
    Block,
    Buffer,
    Call,
    Const,
    Expr,
    If,
    Load,
    Loop,
    Node,
    PerThread,
    Reduction,
    Store,
)
from compiler.ir.operations import Operation
from compiler.ir.traversal import (
    get_allocated_buffers,
    get_children,
    get_external_buffers,
    get_loop_names,
    get_node_reads,
    get_stores,
    get_written_buffers,
    map_children,
    map_stores,
    replace_allocations,
    replace_buffers,
    substitute_block,
    walk_nodes,
)
from compiler.target import WARP_SIZE

THREAD_VARIABLE = "#thread"
_THREAD_INDEX = Affine.from_value(THREAD_VARIABLE)
# Unrolling the strided loop lets a thread keep its elements of a row in registers.
_MAX_UNROLLED_ITERATIONS, _MAX_UNROLLED_STORES = 32, 128
_MAX_REPLICATED_ELEMENTS = 8


def map_to_threads(block: Block, thread_count: int) -> Block:
    """Return `block` with every statement assigned to the `thread_count` threads of a group."""
    name_counter = count()

    def distribute_block(block: Block) -> Iterator[Node]:
        for node in block:
            if isinstance(node, Loop) and node.annotations.binding:
                yield from _distribute_loop(node, thread_count, name_counter)
            else:
                yield map_children(node, lambda body: tuple(distribute_block(body)))

    distributed = tuple(distribute_block(block))
    return _assign_serial_code(distributed, _find_replicable_buffers(distributed), thread_count)


def _distribute_loop(loop: Loop, thread_count: int, name_counter: Iterator[int]) -> Block:
    """Distribute the iterations of `loop` cyclically over the threads.

    A reduction over the whole loop accumulates per thread, then across each warp, and then across
    warps through shared memory.
    """
    reductions = _find_group_reductions(loop)
    partials = {
        element: Load(Buffer(f"#partial{next(name_counter)}", element.dtype, (), "register"))
        for element in reductions
    }

    def redirect_store(store: Store) -> Store:
        if (reduction := store.reduction) and reduction.is_shared and not reduction.is_atomic:
            assert store.target in partials, f"`bind` accepted a data race on `{store.target}`"
        return replace(store, target=partials.get(store.target, store.target))

    strided_loop = _build_strided_loop(
        replace(loop, body=map_stores(loop.body, redirect_store)), thread_count
    )
    if not reductions:
        return (PerThread(strided_loop),)
    initializations = [
        Store(partials[element], Const(reduction.identity, element.dtype))
        for element, reduction in reductions.items()
    ]
    warp_reductions = [
        Store(
            partials[element],
            Call(Operation.WARP_REDUCE, (partials[element],), element.dtype),
            reduction,
        )
        for element, reduction in reductions.items()
    ]
    warp_stores: list[Node] = []
    block_reductions: list[Node] = []
    local_buffers = [element.buffer for element in partials.values()]
    for target, reduction in reductions.items():
        partial_result = partials[target]
        if thread_count > WARP_SIZE:
            local_buffers.append(
                warp_results := Buffer(
                    f"{partial_result.buffer.name}s",
                    partial_result.dtype,
                    (thread_count // WARP_SIZE,),
                    "shared",
                )
            )
            warp_stores.append(
                If(
                    build_equality_conditions(_THREAD_INDEX % WARP_SIZE, 0),
                    (Store(Load(warp_results, (_THREAD_INDEX // WARP_SIZE,)), partial_result),),
                )
            )
            warp_loads: list[Expr] = [
                Load(warp_results, (Affine(warp_index),))
                for warp_index in range(thread_count // WARP_SIZE)
            ]
            block_reductions.append(
                Store(
                    partial_result,
                    reduce(lambda a, b: Call(reduction.operator, (a, b), a.dtype), warp_loads),
                )
            )
    updates = [
        Store(
            element,
            partials[element],
            reduction,
            predicates=(_build_differs_from_identity(partials[element], reduction),),
        )
        for element, reduction in reductions.items()
    ]
    phases = [
        (*initializations, *strided_loop, *warp_reductions, *warp_stores),
        tuple(block_reductions),
    ]
    return (
        Allocate(
            tuple(local_buffers), (*(PerThread(phase) for phase in phases if phase), *updates)
        ),
    )


def _find_group_reductions(loop: Loop) -> dict[Load, Reduction]:
    """Return the elements that all iterations reduce into, in arrays otherwise unused in `loop`."""
    inner_loops = {loop.name, *get_loop_names(loop.body)}
    reductions = {}
    excluded = get_allocated_buffers(loop.body)
    operators: dict[Buffer, Reduction] = {}
    for node in walk_nodes(loop.body):
        excluded.update(load.buffer for load in get_node_reads(node))
        if isinstance(node, Store):
            target, reduction = node.target, node.reduction
            is_invariant = inner_loops.isdisjoint(get_variables(target)) and not is_indirect(target)
            if (
                reduction
                and is_invariant
                and operators.setdefault(target.buffer, reduction) == reduction
            ):
                reductions[target] = reduction
            else:
                excluded.add(target.buffer)
    return {
        element: reduction
        for element, reduction in reductions.items()
        if element.buffer not in excluded
    }


def _build_differs_from_identity(total: Load, reduction: Reduction) -> Expr:
    """Return the predicate `total != reduction.identity`, which tells +0.0 from -0.0 in a sum.

    It guards the final store: if no update ran, the target may be out of range or another group's.
    """
    differs = Call(Operation.NOT_EQUAL, (total, Const(reduction.identity, total.dtype)), "bool")
    if reduction.operator != Operation.ADD or total.dtype not in FLOATS:
        return differs
    is_positive = build_not(Call(Operation.SIGNBIT, (total,), "bool"))
    return build_or(differs, is_positive)


def _build_strided_loop(loop: Loop, thread_count: int) -> Block:
    """Return a thread's iterations of `loop`. Adjacent threads run adjacent iterations."""

    def instantiate_body(iteration: Affine) -> Block:
        return substitute_block(
            loop.body, {loop.name: loop.start + iteration * thread_count + _THREAD_INDEX}
        )

    def build_loop(iteration_count: Affine) -> Block:
        return (
            Loop(
                loop.name,
                Affine(),
                iteration_count,
                instantiate_body(Affine.from_value(loop.name)),
                continue_conditions=loop.continue_conditions,
            ),
        )

    trip_count = loop.stop - loop.start
    if not trip_count.is_constant or loop.continue_conditions:
        return build_loop((trip_count - _THREAD_INDEX + thread_count - 1) // thread_count)
    full_count, remainder = divmod(trip_count.constant, thread_count)
    remainder_block = (
        (If((Affine(remainder - 1) - _THREAD_INDEX,), instantiate_body(Affine(full_count))),)
        if remainder
        else ()
    )
    is_short = full_count <= _MAX_UNROLLED_ITERATIONS and not get_loop_names(loop.body)
    if full_count <= 1 or (
        is_short and full_count * len(get_stores(loop.body)) <= _MAX_UNROLLED_STORES
    ):
        return (
            *(
                node
                for iteration in range(full_count)
                for node in instantiate_body(Affine(iteration))
            ),
            *remainder_block,
        )
    return build_loop(Affine(full_count)) + remainder_block


def _has_thread_code(node: Node) -> bool:
    return any(isinstance(child, PerThread) for child in walk_nodes([node]))


def _walk_uniform(block: Block) -> Iterator[Node]:
    """Yield the nodes that the whole group executes uniformly, and their direct children."""
    for node in block:
        yield node
        if _has_thread_code(node) and not isinstance(node, Store | PerThread):
            yield from _walk_uniform(get_children(node))


def _get_written_outer_buffers(node: Node) -> set[Buffer]:
    return get_written_buffers([node]).intersection(get_external_buffers((node,)))


def _find_replicable_buffers(block: Block) -> set[Buffer]:
    """Return the small temporaries that each thread can compute redundantly, with no barrier."""
    nodes = list(_walk_uniform(block))
    replicable = {
        buffer
        for node in nodes
        if isinstance(node, Allocate) and _has_thread_code(node)
        for buffer in node.buffers
        if buffer.role == "temporary"
        and buffer.has_static_shape
        and prod(buffer.static_shape) <= _MAX_REPLICATED_ELEMENTS
    }
    replicable.difference_update(
        *(get_written_buffers([node]) for node in nodes if isinstance(node, PerThread))
    )
    serial_writes = [
        _get_written_outer_buffers(node) for node in nodes if not _has_thread_code(node)
    ]
    while mixed_writes := [
        written_buffers
        for written_buffers in serial_writes
        if written_buffers & replicable and written_buffers - replicable
    ]:
        replicable.difference_update(*mixed_writes)
    return replicable


def _assign_serial_code(block: Block, replicated: set[Buffer], thread_count: int) -> Block:
    """Run serial code on every thread if it writes only `replicated` buffers, else on thread 0."""

    def get_executor(node: Node) -> str:
        if _has_thread_code(node):
            return "group"
        return (
            "each"
            if thread_count == 1 or _get_written_outer_buffers(node) <= replicated
            else "first"
        )

    def visit_block(block: Block) -> Iterator[Node]:
        for executor, nodes in groupby(block, get_executor):
            if executor != "group":
                serial_nodes = tuple(nodes)
                yield PerThread(
                    serial_nodes if executor == "each" else (If((-_THREAD_INDEX,), serial_nodes),)
                )
                continue
            for node in nodes:
                is_assigned = isinstance(node, PerThread)
                yield (
                    node
                    if is_assigned
                    else map_children(node, lambda body: tuple(visit_block(body)))
                )

    registers = {buffer: replace(buffer, role="register") for buffer in replicated}
    return replace_allocations(replace_buffers(tuple(visit_block(block)), registers), registers)
