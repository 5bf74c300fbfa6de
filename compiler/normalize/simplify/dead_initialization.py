"""Removes the initialisation of a new array that is entirely overwritten before it is read."""

from collections import defaultdict
from dataclasses import replace

from compiler.ir.affine import Affine, build_equality_conditions
from compiler.ir.expressions import get_loads, is_indirect
from compiler.ir.integer_sets import Domain, Projection
from compiler.ir.nodes import Block, Buffer, Const, Loop, Node, Store
from compiler.ir.traversal import (
    get_buffers,
    get_control_expressions,
    get_reads,
    get_stores,
    get_written_buffers,
)

_MAX_WRITERS = 16


def remove_dead_initializations(block: Block, domain: Domain = Domain()) -> Block:
    user_indices: dict[Buffer, list[int]] = defaultdict(list)
    for index, node in enumerate(block):
        for buffer in get_buffers([node]):
            user_indices[buffer].append(index)

    def is_overwritten(index: int) -> bool:
        init, *others = get_stores([block[index]])
        buffer = init.target.buffer
        if (
            others
            or init.reduction
            or buffer.role == "argument"
            or not isinstance(init.value, Const)
        ):
            return False
        control_buffers = {load.buffer for load in get_loads(*get_control_expressions(init))}
        overwritten = []
        for later_index in [
            user_index for user_index in user_indices[buffer] if user_index > index
        ][:_MAX_WRITERS]:
            later_stores = get_stores([block[later_index]])
            if any(load.buffer == buffer for store in later_stores for load in get_reads(store)):
                break
            if any(store.reduction for store in later_stores if store.target.buffer == buffer):
                break
            if control_buffers and control_buffers & get_written_buffers(
                block[index : later_index + 1]
            ):
                break
            overwritten += _find_definite_writes(block[later_index], init, domain)
        shared_variables = (*(f"#{axis}" for axis in range(len(buffer.shape))), *domain.variables)
        initialized = _find_definite_writes(block[index], init, domain)
        return bool(overwritten and initialized) and Projection(
            shared_variables, tuple(overwritten)
        ).covers(Projection(shared_variables, tuple(initialized)))

    return tuple(
        replace(
            node,
            body=remove_dead_initializations(
                node.body, domain.add_loop(node.name, node.start, node.stop)
            ),
        )
        if isinstance(node, Loop)
        else node
        for index, node in enumerate(block)
        if not is_overwritten(index)
    )


def _find_definite_writes(node: Node, init: Store, domain: Domain) -> list[Domain]:
    """Return the element sets that `node` is certain to write whenever `init` runs."""
    if isinstance(node, Loop):
        inner = domain.add_loop(node.name, node.start, node.stop)
        return [
            elements
            for child in node.body
            for elements in _find_definite_writes(child, init, inner)
        ]
    assert isinstance(node, Store), "front ends produce loops and stores alone"
    guards = [guard for guard in node.guards if not (guard.opaques and guard in init.guards)]
    if (
        node.target.buffer != init.target.buffer
        or not set(node.predicates) <= set(init.predicates)
        or is_indirect(node.target)
        or any(guard.opaques for guard in guards)
    ):
        return []
    axes = tuple(f"#{axis}" for axis in range(len(node.target.index)))
    index_constraints = (
        constraint
        for axis, position in zip(axes, node.target.index, strict=True)
        for constraint in build_equality_conditions(Affine.from_value(axis), position)
    )
    return [Domain((*axes, *domain.variables), (*domain.conditions, *guards, *index_constraints))]
