"""Removes the run-time checks that cannot fail, and hoists loop-invariant checks."""

import sys
from collections import Counter
from dataclasses import replace
from functools import partial

from compiler.ir.checks import DOMAINS, has_check
from compiler.ir.dtypes import COMPLEX
from compiler.ir.expressions import (
    get_loads,
    get_variables,
    is_indirect,
    may_fail,
    may_raise,
    restrict_to_loads,
    rewrite_expr,
    walk_expressions,
)
from compiler.ir.integer_sets import Domain
from compiler.ir.nodes import Block, Buffer, Call, Expr, Load, Node, Store
from compiler.ir.operations import Operation
from compiler.ir.traversal import (
    get_evaluated_expressions,
    get_reads,
    get_stores,
    get_written_buffers,
    rewrite_store,
)
from compiler.normalize.simplify.dead_stores import is_check
from compiler.normalize.simplify.expression_cost import count_expr_nodes, may_be_duplicated
from compiler.normalize.simplify.interval_analysis import (
    Interval,
    IntervalAnalysis,
    get_image_interval,
    get_power_interval,
    get_type_interval,
    map_with_domains,
)

_FINITE = Interval(-sys.float_info.max, sys.float_info.max)
_MAX_HOISTED_NODES = 64


def _find_checked_calls(body: Block) -> list[Call]:
    exprs = (expr for store in get_stores(body) for expr in get_evaluated_expressions(store))
    return [part for part in walk_expressions(*exprs) if isinstance(part, Call) and has_check(part)]


def remove_impossible_checks(body: Block) -> Block:
    """Return `body` without the checks that interval analysis proves always pass."""
    if not (calls := _find_checked_calls(body)):
        return body
    ranges = IntervalAnalysis(body, {load.buffer for load in get_loads(*calls)})

    def simplify(domain: Domain, expr: Expr) -> Expr:
        if isinstance(expr, Call) and has_check(expr) and _always_passes(expr, ranges, domain):
            return expr.unchecked
        return expr

    return map_with_domains(
        body, lambda store, domain: rewrite_store(store, partial(simplify, domain))
    )


def _always_passes(call: Call, ranges: IntervalAnalysis, domain: Domain) -> bool:
    assert call.failure
    if call.operands[0].dtype in COMPLEX:
        return False
    if call.failure.is_warning or call.function == Operation.CAST:
        return get_type_interval(call.dtype).contains(ranges.get_exact_interval(call, domain))
    first, last = (ranges.get_interval(call.operands[index], domain) for index in (0, -1))
    # An infinite operand produces an infinite result with no error.
    finite = Interval(
        *(min(max(bound, _FINITE.lower_bound), _FINITE.upper_bound) for bound in first)
    )
    match call.function:
        case Operation.ASSERT_NONZERO:
            return not first.has_zero
        case Operation.EXP | Operation.EXP2 | Operation.EXPM1:
            return _FINITE.contains(get_image_interval(call.function, finite, call.dtype))
        case Operation.SINH | Operation.COSH:
            return _FINITE.contains(get_image_interval(Operation.EXP, finite.magnitude, call.dtype))
        case Operation.SQUARE:
            return _FINITE.contains(get_power_interval(finite, Interval(2, 2)))
        case Operation.FMOD:
            return _FINITE.contains(first) and not last.has_zero
        case Operation.POWER:
            is_real = first.lower_bound >= 0 or (
                last.lower_bound == last.upper_bound and last.lower_bound % 1 == 0
            )
            return is_real and _FINITE.contains(get_power_interval(finite, last))
    return call.function in DOMAINS and Interval(*DOMAINS[call.function]).contains(first)


def hoist_invariant_checks(body: Block) -> Block:
    """Return `body` with loop-invariant checks moved before their loops.

    The loops can then be inlined, fused and vectorised as if they had no such checks.
    """
    return _CheckHoister(body).hoist_checks() if _find_checked_calls(body) else body


class _CheckHoister:
    """Moves invariant checks out of each top-level node, keeping the order of exceptions."""

    def __init__(self, body: Block) -> None:
        self._body, self._result = body, list[Node]()
        self._write_counts = Counter(store.target.buffer for store in get_stores(body))
        self._checks: set[tuple[Expr, tuple[Expr, ...]]] = set()
        # The values of temporaries, as expressions valid before the current outermost node.
        self._definitions: dict[Load, Expr] = {}
        self._written: set[Buffer] = set()
        self._follows_assertion = False

    def hoist_checks(self) -> Block:
        for node in self._body:
            self._written, self._follows_assertion = get_written_buffers([node]), False
            (rewritten,) = map_with_domains((node,), self._visit_store)
            self._result.append(rewritten)
            for store in get_stores([node]):
                value = self._definitions.get(store.target)
                if value and not (isinstance(node, Store) and _is_scalar_formula(value)):
                    del self._definitions[store.target]
        return tuple(self._result)

    def _visit_store(self, store: Store, domain: Domain) -> Store:
        predicates = tuple(map(self._substitute_definitions, store.predicates))
        if (
            self._follows_assertion
            or any(condition.opaques for condition in domain.conditions)
            or not all(
                self._is_invariant(predicate) and not may_fail(predicate)
                for predicate in predicates
            )
        ):
            self._follows_assertion |= is_check(store)
            return store
        is_worthwhile = domain.variables or may_be_duplicated(
            rewrite_expr(store.value, _remove_check)
        )
        if may_fail(store.value) and is_worthwhile and not domain.is_empty():
            store = replace(store, value=self._extract_checks(store.value, predicates))
        self._follows_assertion |= is_check(store)
        buffer, value = store.target.buffer, self._substitute_definitions(store.value)
        has_single_write = buffer.role == "temporary" and self._write_counts[buffer] == 1
        if has_single_write and self._is_invariant(value) and not (may_fail(value) or predicates):
            self._definitions[store.target] = value
        return store

    def _extract_checks(self, expr: Expr, predicates: tuple[Expr, ...]) -> Expr:
        """Hoist the invariant checks of `expr`, and return `expr` without them."""
        if not isinstance(expr, Call) or expr.function == Operation.LAZY_SELECT:
            return expr
        if has_check(expr) and self._is_invariant(check := self._substitute_definitions(expr)):
            self._insert_check(check, predicates)
            return rewrite_expr(expr, _remove_check)
        operands = tuple(self._extract_checks(operand, predicates) for operand in expr.operands)
        return replace(expr, operands=operands)

    def _substitute_definitions(self, expr: Expr) -> Expr:
        return rewrite_expr(expr, restrict_to_loads(lambda load: self._definitions.get(load, load)))

    def _is_invariant(self, expr: Expr) -> bool:
        return (
            count_expr_nodes(expr) <= _MAX_HOISTED_NODES
            and not get_variables(expr)
            and not any(
                load.buffer in self._written or is_indirect(load) for load in get_loads(expr)
            )
        )

    def _insert_check(self, check: Expr, predicates: tuple[Expr, ...]) -> None:
        """Insert `check` as early as its operands allow, so that it separates no fusable loops."""
        target = Load(Buffer(f"check#{len(self._result)}", check.dtype, ()))
        store = Store(target, Call(Operation.DISCARD, (check,), check.dtype), predicates=predicates)
        sources = {load.buffer for load in get_reads(store)}
        if (check, predicates) in self._checks and not any(map(self._write_counts.get, sources)):
            return
        self._checks.add((check, predicates))
        index = len(self._result)
        while index and not _must_precede(self._result[index - 1], sources):
            index -= 1
        self._result.insert(index, store)


def _is_scalar_formula(expr: Expr) -> bool:
    return may_be_duplicated(expr) and all(load.buffer.role == "scalar" for load in get_loads(expr))


def _remove_check(expr: Expr) -> Expr:
    return expr.unchecked if isinstance(expr, Call) and has_check(expr) else expr


def _must_precede(node: Node, sources: set[Buffer]) -> bool:
    """Return whether `node` writes one of `sources`, or must raise its exception first."""
    if isinstance(node, Store) and may_raise(node.value):
        return True
    return any(is_check(store) or store.target.buffer in sources for store in get_stores([node]))
