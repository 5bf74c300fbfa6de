"""If-conversion: turns branches into selects, where computing both sides is safe and cheap."""

from collections import Counter
from dataclasses import replace
from functools import partial, reduce

from compiler.analysis.access_regions import is_in_range
from compiler.ir.expressions import (
    build_and,
    build_or,
    get_loads,
    get_variables,
    is_indirect,
    may_fail,
    walk_expressions,
)
from compiler.ir.heap_arrays import is_resize
from compiler.ir.integer_sets import Domain
from compiler.ir.nodes import Block, Buffer, Call, Const, Expr, Loop, Node, Store
from compiler.ir.operations import Operation
from compiler.ir.routine_calls import is_routine_call
from compiler.ir.traversal import get_stores, rewrite_store
from compiler.normalize.reduction_recognition import match_min_max
from compiler.normalize.simplify.expression_cost import is_cheap
from compiler.normalize.simplify.path_conditions import negate_condition


def convert_branches_to_selects(body: Block) -> Block:
    return _convert_block(
        body, Domain(), Counter(store.target.buffer for store in get_stores(body))
    )


def _convert_block(block: Block, domain: Domain, write_counts: Counter[Buffer]) -> Block:
    merged_nodes: list[Node] = []
    for node in block:
        while merged_nodes and (merged := _merge_branches(merged_nodes[-1], node)):
            merged_nodes.pop()
            node = merged
        merged_nodes.append(node)
    result: list[Node] = []
    for node in merged_nodes:
        if isinstance(node, Loop):
            inner = domain.add_loop(node.name, node.start, node.stop)
            result.append(replace(node, body=_convert_block(node.body, inner, write_counts)))
        elif isinstance(node, Store):
            guarded = domain.add_conditions(*node.guards)
            store = rewrite_store(node, partial(_make_select_eager, guarded))
            result.append(
                _convert_predicates(store, guarded, write_counts[store.target.buffer] == 1)
            )
    return tuple(result)


def _merge_branches(first: Node, second: Node) -> Store | None:
    """Return one store for two opposite branches that write the same element, or None."""
    if not (isinstance(first, Store) and isinstance(second, Store) and first.predicates):
        return None
    if any(is_routine_call(store) or is_resize(store) for store in (first, second)):
        return None
    *outer, condition = first.predicates
    expected_else = replace(
        first, value=second.value, predicates=(*outer, negate_condition(condition))
    )
    if expected_else != second or first.target.buffer in {
        load.buffer for load in get_loads(*first.predicates)
    }:
        return None
    value = Call(Operation.LAZY_SELECT, (condition, first.value, second.value), first.value.dtype)
    return replace(first, value=value, predicates=tuple(outer))


def _convert_predicates(store: Store, domain: Domain, is_only_write: bool) -> Store:
    """Return `store` with the predicates that vary in the innermost loop as a select."""
    invariant_predicates = list(store.predicates)
    while invariant_predicates and get_variables(invariant_predicates[-1]).intersection(
        domain.variables[-1:]
    ):
        invariant_predicates.pop()
    conditions = store.predicates[len(invariant_predicates) :]
    target = store.target
    value = store.value
    if not (
        conditions and _is_safe_to_speculate(domain, conditions[0], target, value, *conditions)
    ):
        return store
    # A temporary with one write is read only where that write would have run.
    if not (is_only_write and target.buffer.role == "temporary"):
        condition = reduce(build_and, conditions)
        if_false = Const(store.reduction.identity, target.dtype) if store.reduction else target
        value = _build_select(condition, value, if_false)
    return replace(store, value=value, predicates=tuple(invariant_predicates))


def _make_select_eager(domain: Domain, expr: Expr) -> Expr:
    match expr:
        case Call(Operation.LAZY_SELECT | Operation.WHERE, (condition, if_true, if_false)):
            if min_max := match_min_max(condition, if_true, if_false):
                return min_max
            if _is_safe_to_speculate(domain, condition, if_true, if_false):
                return _build_select(condition, if_true, if_false)
    return expr


def _build_select(condition: Expr, if_true: Expr, if_false: Expr) -> Expr:
    if if_true.dtype == "bool" and if_false == Const(False, "bool"):
        return build_and(condition, if_true)
    if if_true == Const(True, "bool"):
        return build_or(condition, if_false)
    min_max = match_min_max(condition, if_true, if_false)
    return min_max or Call(Operation.WHERE, (condition, if_true, if_false), if_true.dtype)


def _is_safe_to_speculate(domain: Domain, condition: Expr, *exprs: Expr) -> bool:
    """Return whether `exprs` may be computed where `condition` is false.

    They may contain only the run-time checks that `condition` also contains.
    """
    if may_fail(*exprs):
        checked = {
            part for part in walk_expressions(*exprs) if isinstance(part, Call) and part.failure
        }
        if not checked <= set(walk_expressions(condition)):
            return False
    return is_cheap(*exprs) and all(
        not is_indirect(load) and is_in_range(domain, load)
        for load in dict.fromkeys(get_loads(*exprs))
    )
