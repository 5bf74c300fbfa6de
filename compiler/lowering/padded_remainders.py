"""Computes every element of a partial register tile, so that its inner loop has no branch.

Only the loads respect the tile's bounds: a scalar index is clamped, and a vector load is masked.
The write-back keeps its guards, and so discards the additional elements.
"""

from collections.abc import Mapping
from dataclasses import replace

from compiler.analysis.access_regions import is_in_range
from compiler.ir.affine import Affine, build_range_conditions, maximum, minimum
from compiler.ir.expressions import (
    build_const,
    get_variables,
    is_indirect,
    may_fail,
    substitute_load,
)
from compiler.ir.integer_sets import Domain
from compiler.ir.loop_nests import get_body_domain, get_perfect_nest
from compiler.ir.nodes import Allocate, Call, Expr, If, IndexValue, Load, Loop, Node, Store
from compiler.ir.operations import Operation
from compiler.ir.traversal import (
    get_accesses,
    get_children,
    get_stores,
    walk_nodes,
)


def pad_register_tiles(node: Node, ranges: Mapping[str, range], context: Domain) -> Node:
    """Extend the unrolled loops that update a local accumulator in `node` to their `ranges`.

    `context` is the domain around `node`.
    """

    def visit_node(child: Node, padded_stores: list[Store], domain: Domain) -> Node:
        if isinstance(child, Store):
            return child
        if isinstance(child, Allocate):
            padded_stores = padded_stores + _find_accumulator_stores(child)
        loops = get_perfect_nest(child)
        match loops[-1].body if loops else ():
            case (Store() as store,) if (
                store in padded_stores
                and all(loop.name in ranges and _is_invariant(loop, context) for loop in loops)
                and (padded := _pad_nest(loops, store, ranges, domain))
            ):
                return padded
        inner_domain = get_body_domain(child, domain)
        body = tuple(visit_node(item, padded_stores, inner_domain) for item in child.body)
        return replace(child, body=body)

    return visit_node(node, [], context)


def _find_accumulator_stores(allocation: Allocate) -> list[Store]:
    """Return the initialisation and the update of a buffer that has no other use but its copies."""
    copies = [node for node in allocation.body if _is_copy_nest(node)]
    users = [
        node
        for node in walk_nodes(node for node in allocation.body if not _is_copy_nest(node))
        for access in get_accesses(node)
        if access.buffer in allocation.buffers
    ]
    match users:
        case [Store() as update] if update.reduction and update.target.buffer in allocation.buffers:
            initializations = (
                store for store in get_stores(copies) if store.target.buffer == update.target.buffer
            )
            return [update, *initializations]
    return []


def _is_copy_nest(node: Node) -> bool:
    if isinstance(node, If):
        return all(map(_is_copy_nest, get_children(node)))
    return isinstance(node, Loop) and node.annotations.role == "copy"


def _is_invariant(loop: Loop, context: Domain) -> bool:
    return all(
        not bound.opaques and bound.variables <= set(context.variables)
        for bound in (loop.start, loop.stop)
    )


def _pad_nest(
    loops: list[Loop], store: Store, ranges: Mapping[str, range], domain: Domain
) -> Node | None:
    """Return the nest of `loops` around `store` with constant bounds, or None if that is unsafe."""
    padded_loops = [
        replace(loop, start=Affine(ranges[loop.name].start), stop=Affine(ranges[loop.name].stop))
        for loop in loops
    ]
    padded_domain = domain
    for loop in padded_loops:
        padded_domain = get_body_domain(loop, padded_domain)
    if (
        store.guards
        or store.predicates
        or may_fail(store.value)
        or (store.reduction and store.reduction.warning)
        or any(map(is_indirect, get_accesses(store)))
        or any(Affine.from_value(loop.name) not in store.target.index for loop in loops)
        or not all(domain.implies(loop.stop - loop.start - 1) for loop in loops)
        or not is_in_range(padded_domain, store.target)
    ):
        return None

    clamped_indices, lane_tests = {}, {}
    for loop, padded in zip(loops, padded_loops, strict=True):
        index = variable = Affine.from_value(loop.name)
        index = index if loop.start == padded.start else maximum(index, loop.start)
        index = index if loop.stop == padded.stop else minimum(index, loop.stop - 1)
        if loop.annotations.lanes == 1:
            clamped_indices[loop.name] = index
        elif index != variable:
            implied = build_range_conditions(variable, padded.start, padded.stop)
            tests = build_range_conditions(variable, loop.start, loop.stop)
            lane_tests[loop.name] = minimum(*(test for test in tests if test not in implied))

    def restrict_load(load: Load) -> Expr:
        value: Expr = substitute_load(load, clamped_indices)
        for name in get_variables(load) & lane_tests.keys():
            operands = IndexValue(lane_tests[name], "bool"), value, build_const(0, load.dtype)
            value = Call(Operation.LAZY_SELECT, operands, load.dtype)
        return value

    def restrict_loads(expr: Expr) -> Expr:
        match expr:
            case Load():
                return restrict_load(expr)
            case Call(Operation.PREFETCH, (value, prefetched)):
                return replace(expr, operands=(restrict_loads(value), prefetched))
            case Call():
                return replace(expr, operands=tuple(map(restrict_loads, expr.operands)))
        return expr

    nest: Node = replace(store, value=restrict_loads(store.value))
    for loop in reversed(padded_loops):
        nest = replace(loop, body=(nest,))
    return nest
