"""Chooses the memory layouts of a layer's arrays."""

from collections.abc import Callable, Collection
from dataclasses import replace
from functools import partial
from operator import is_not

from compiler.ir.affine import Affine
from compiler.ir.expressions import is_indirect
from compiler.ir.nodes import Block, Buffer, Load, Loop, Node, Program, Store
from compiler.ir.traversal import (
    filter_stores,
    get_reads,
    get_return_values,
    get_stores,
    map_block_accesses,
    map_result,
    substitute_block,
)

AxisOrder = tuple[int, ...]


def remove_unit_loops(program: Program) -> Program:
    """Return `program` with each loop of one iteration replaced by its body."""

    def visit(node: Node) -> Block:
        if not isinstance(node, Loop):
            return (node,)
        body = tuple(new_node for child in node.body for new_node in visit(child))
        if node.stop - node.start == Affine(1):
            return substitute_block(body, {node.name: node.start})
        return (replace(node, body=body),)

    return replace(
        program, regions=(tuple(new_node for node in program.body for new_node in visit(node)),)
    )


def eliminate_result_copies(program: Program) -> Program:
    """Replace a temporary by the result that is a copy of it, in any axis order."""
    body = program.body
    for result in (return_value.buffer for return_value in get_return_values(program.result)):
        copies = [store for store in get_stores(body) if store.target.buffer == result]
        if len(copies) == 1 and (redirect := _build_copy_forwarder(copies[0])):
            remaining = filter_stores(body, partial(is_not, copies[0]))
            body = map_block_accesses(remaining, redirect)
    return replace(program, regions=(body,))


def _build_copy_forwarder(copy: Store) -> Callable[[Load], Load] | None:
    """Return a function that redirects accesses from the source of `copy` to its target.

    Return None unless `copy` copies a whole temporary.
    """
    target, source = copy.target, copy.value
    if not isinstance(source, Load) or source.buffer.role != "temporary":
        return None
    axes = {position: n for n, position in enumerate(source.index) if not position.is_constant}
    is_full_copy = source.buffer.bytes == target.buffer.bytes
    if not (
        is_full_copy
        and axes.keys() == {position for position in target.index if not position.is_constant}
    ):
        return None

    def redirect(load: Load) -> Load:
        if load.buffer != source.buffer:
            return load
        index = (
            load.index[axes[position]] if position in axes else position
            for position in target.index
        )
        return Load(target.buffer, tuple(index))

    return redirect


def propagate_layouts(
    program: Program, fixed: Collection[Buffer], follows_gathers: bool = False
) -> tuple[Program, dict[Buffer, AxisOrder]]:
    """Give each new array the axis order of its source, so that channels stay last.

    The arrays in `fixed` keep their order. With `follows_gathers`, a source may have indices from
    data. Return the program and the orders, outermost axis first, of the arrays that have a source.
    """
    orders: dict[Buffer, AxisOrder] = {}

    def permute_buffer(buffer: Buffer) -> Buffer:
        return (
            replace(buffer, shape=tuple(buffer.shape[n] for n in orders.get(buffer, ())))
            if buffer in orders
            else buffer
        )

    def permute_access(load: Load) -> Load:
        order = orders.get(load.buffer)
        return (
            Load(permute_buffer(load.buffer), tuple(load.index[n] for n in order))
            if order
            else load
        )

    for store in get_stores(program.body):
        buffer = store.target.buffer
        if buffer not in orders and buffer not in fixed:
            sources = [permute_access(load) for load in get_reads(store) if load.buffer != buffer]
            if order := _infer_axis_order(store, sources, follows_gathers):
                orders[buffer] = order
    regions = tuple(map_block_accesses(region, permute_access) for region in program.regions)
    return replace(
        program, regions=regions, result=map_result(program.result, permute_buffer)
    ), orders


def _infer_axis_order(store: Store, sources: list[Load], follows_gathers: bool) -> AxisOrder | None:
    """Return the axis order of the first source that varies along all of the target's axes.

    Weights and axes of size 1 are ignored.
    """
    target = store.target
    non_unit_axes = [n for n, size in enumerate(target.buffer.shape) if size not in (0, 1)]
    for source in sources:
        strides = {
            n: min(
                (
                    abs(source.offset.with_hints.get_stride(variable) or 0)
                    for variable in target.index[n].variables
                ),
                default=0,
            )
            for n in non_unit_axes
        }
        if follows_gathers and is_indirect(source):
            strides = {n: _count_inner_axes(source, target.index[n]) for n in non_unit_axes}
        if all(strides.values()) and not source.buffer.is_weight:
            permutation = dict(
                zip(
                    non_unit_axes,
                    sorted(non_unit_axes, key=strides.__getitem__, reverse=True),
                    strict=True,
                )
            )
            return tuple(permutation.get(n, n) for n in range(len(target.index)))
    return None


def _count_inner_axes(source: Load, position: Affine) -> int:
    """Return the rank of `source` from the first axis that varies with `position`, or 0 if none."""
    axes = (n for n, index in enumerate(source.index) if index.variables & position.variables)
    return len(source.index) - next(axes, len(source.index))
