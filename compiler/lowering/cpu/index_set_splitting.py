"""Index-set splitting of innermost loops into a prologue, a steady state and an epilogue.

The steady state is free of tests on the loop variable, of clamped or wrapped indices, and of bounds
checks of indices that are affine in the loop variable.
"""

from collections.abc import Iterator
from dataclasses import replace

from compiler.ir.affine import (
    Affine,
    FloorDiv,
    MinMax,
    Opaque,
    Size,
    build_range_conditions,
    extract_bounds,
    maximum,
    minimum,
)
from compiler.ir.expressions import get_indices, get_opaque_value, may_fail, walk_expressions
from compiler.ir.integer_sets import Domain
from compiler.ir.loop_nests import get_body_domain
from compiler.ir.nodes import (
    Block,
    Call,
    Const,
    Expr,
    If,
    IndexValue,
    Load,
    Loop,
    LoopAnnotations,
    Node,
    Store,
)
from compiler.ir.operations import Operation
from compiler.ir.traversal import (
    get_evaluated_expressions,
    get_loop_names,
    get_stores,
    map_children,
    rewrite_store,
    walk_nodes,
)

_MAX_STATEMENTS = 160
# A quotient with more values than this expresses a layout or a stride, not a wraparound.
_MAX_QUOTIENT_VALUES = 3


def split_index_sets(block: Block, context: Domain = Domain()) -> Block:
    """Return `block` with its innermost loops split. `context` is the enclosing domain."""
    return tuple(split_node for node in block for split_node in _split_node(node, context))


def _split_node(node: Node, context: Domain) -> Block:
    if isinstance(node, Store):
        return (node,)
    if isinstance(node, If):
        then_body = split_index_sets(node.body, get_body_domain(node, context))
        return (replace(node, body=then_body, orelse=split_index_sets(node.orelse, context)),)
    if isinstance(node, Loop) and _is_innermost(node):
        return _split_loop(node, context)
    return (
        map_children(node, lambda body: split_index_sets(body, get_body_domain(node, context))),
    )


def _is_innermost(loop: Loop) -> bool:
    return not (loop.annotations.unroll_fully or loop.annotations.is_collapsed) and all(
        node.annotations.unroll_fully for node in walk_nodes(loop.body) if isinstance(node, Loop)
    )


def _split_loop(loop: Loop, context: Domain) -> Block:
    if loop.continue_conditions or len(get_stores(loop.body)) > _MAX_STATEMENTS:
        return (loop,)
    domain = get_body_domain(loop, context)
    conditions = list(dict.fromkeys(_SteadyStateAnalysis(loop, domain).find_conditions()))
    starts, stops, invariant_conditions = extract_bounds(conditions, loop.name)
    invariant_conditions = [
        condition for condition in invariant_conditions if not context.implies(condition)
    ]
    if not conditions:
        return (loop,)
    steady_body = _simplify_block(loop.body, domain.add_conditions(*conditions))
    if steady_body == loop.body:
        return (loop,)
    if (loop.stop - loop.start).opaques:
        # With data-dependent bounds a loop is often short and all steady state, so version it.
        tests = [*(loop.start - bound for bound in starts), *(bound - loop.stop for bound in stops)]
        fallback = replace(loop, annotations=replace(loop.annotations, unroll=1, nontemporal=False))
        return (
            If((*invariant_conditions, *tests), (replace(loop, body=steady_body),), (fallback,)),
        )
    outer_domain = context.add_conditions(*invariant_conditions)
    start = _simplify_affine(minimum(maximum(loop.start, *starts), loop.stop), outer_domain)
    stop = _simplify_affine(maximum(minimum(loop.stop, *stops), start), outer_domain)
    parts = (
        *_build_boundary_loop(replace(loop, stop=start), outer_domain),
        replace(loop, start=start, stop=stop, body=steady_body),
        *_build_boundary_loop(replace(loop, start=stop), outer_domain),
    )
    return (
        (If(tuple(invariant_conditions), parts, _build_boundary_loop(loop, context)),)
        if invariant_conditions
        else parts
    )


def _build_boundary_loop(loop: Loop, context: Domain) -> Block:
    """Return a prologue or epilogue loop, which is vectorised only if it may be long."""
    domain = get_body_domain(loop, context)
    if domain.is_empty() or not (body := _simplify_block(loop.body, domain)):
        return ()
    trip_count = loop.stop - loop.start
    is_long = (
        not trip_count.opaques
        and context.get_value_range(trip_count)[-1] > loop.annotations.lanes // 2
    )
    annotations = (
        replace(loop.annotations, unroll=1, nontemporal=False) if is_long else LoopAnnotations()
    )
    return (replace(loop, body=body, annotations=annotations),)


class _SteadyStateAnalysis:
    """Finds the conditions under which an iteration behaves like the domain's midpoint."""

    def __init__(self, loop: Loop, domain: Domain) -> None:
        self._loop, self._domain = loop, domain
        self._is_hot = loop.annotations.lanes > 1 or bool(get_loop_names(loop.body))
        self._midpoint: dict[str, Affine] = {}

    def find_conditions(self) -> Iterator[Affine]:
        for condition in self._analyze_block(self._loop.body, {}):
            if not condition.is_constant and condition.is_linear:
                yield condition

    def _analyze_block(self, block: Block, unrolled: dict[str, range]) -> Iterator[Affine]:
        for node in block:
            if isinstance(node, Store):
                for condition in self._analyze_store(node):
                    yield from _quantify_over_unrolled(condition, unrolled)
            elif isinstance(node, Loop):
                if node.start.is_constant and node.stop.is_constant:
                    loop_range = range(node.start.constant, node.stop.constant)
                    yield from (
                        self._analyze_block(node.body, unrolled | {node.name: loop_range})
                        if loop_range
                        else ()
                    )
            else:
                for test in node.conditions if isinstance(node, If) else ():
                    for condition in (
                        self._analyze_test(test) if self._is_split_candidate(test) else ()
                    ):
                        yield from _quantify_over_unrolled(condition, unrolled)
                yield from self._analyze_block(node.body, unrolled)

    def _analyze_store(self, store: Store) -> Iterator[Affine]:
        for expr in walk_expressions(store.target, *get_evaluated_expressions(store)):
            if (checked := _match_checked_index(expr)) and checked[0].get_stride(self._loop.name):
                yield from build_range_conditions(checked[0], 0, checked[1])
            for index in filter(self._is_split_candidate, get_indices(expr)):
                is_test = isinstance(expr, IndexValue) and expr.dtype == "bool"
                yield from self._analyze_test(index) if is_test else self._analyze_value(index)

    def _is_split_candidate(self, value: Affine) -> bool:
        return self._is_hot and self._loop.name in value.variables and not value.opaques

    def _analyze_test(self, test: Affine) -> Iterator[Affine]:
        for conjunct in (
            test if self._evaluate_at_midpoint(test) >= 0 else test.negate_condition()
        ).split_conjuncts():
            alternatives = conjunct.negate_condition().split_conjuncts()
            if len(alternatives) > 1:
                # For a disjunction, one alternative that holds at the midpoint is sufficient.
                yield from self._analyze_test(min(alternatives, key=self._evaluate_at_midpoint))
            else:
                conditions: list[Affine] = []
                yield self._linearize_at_midpoint(conjunct, conditions)
                yield from conditions

    def _analyze_value(self, value: Affine) -> list[Affine]:
        self._linearize_at_midpoint(value, conditions := list[Affine]())
        return conditions

    def _linearize_at_midpoint(self, value: Affine, conditions: list[Affine]) -> Affine:
        """Return the linear form of `value` at the midpoint; append its `conditions`."""
        for atom, factor in value.terms:
            if not self._is_split_candidate(term := Affine.from_value(atom)):
                continue
            if isinstance(atom, MinMax):
                sign = 1 if atom.operator == "max" else -1
                operands = [
                    self._linearize_at_midpoint(operand, conditions) for operand in atom.operands
                ]
                selected = max(
                    operands, key=lambda operand: sign * self._evaluate_at_midpoint(operand)
                )
                conditions += ((selected - other) * sign for other in operands)
                value += (selected - term) * factor
            elif isinstance(atom, FloorDiv) and self._has_few_values(term):
                first = self._evaluate_at_midpoint(term) * atom.divisor
                conditions += build_range_conditions(
                    self._linearize_at_midpoint(atom.numerator, conditions),
                    first,
                    first + atom.divisor,
                )
                value += (Affine(self._evaluate_at_midpoint(term)) - term) * factor
        return value

    def _has_few_values(self, value: Affine) -> bool:
        is_in_domain = value.variables <= set(self._domain.variables)
        return is_in_domain and len(self._domain.get_value_range(value)) <= _MAX_QUOTIENT_VALUES

    def _evaluate_at_midpoint(self, value: Affine) -> int:
        if not self._midpoint:
            ranges = self._domain.get_midpoint_ranges().items()
            self._midpoint = {
                name: Affine(loop_range.start + len(loop_range) // 2) for name, loop_range in ranges
            }
        midpoint = dict.fromkeys(value.variables, Affine()) | self._midpoint
        return value.with_hints.substitute(midpoint).constant


def _quantify_over_unrolled(condition: Affine, unrolled: dict[str, range]) -> Iterator[Affine]:
    """Yield a condition that implies `condition` in every iteration of the `unrolled` loops."""
    for name, loop_range in unrolled.items():
        if (stride := condition.get_stride(name)) is None:
            return
        condition = condition.substitute({name: Affine(loop_range[0 if stride > 0 else -1])})
    yield condition


def _match_checked_index(expr: Expr) -> tuple[Affine, Size] | None:
    match expr:
        case Call(Operation.ASSERT_INDEX, (IndexValue(value=index), Const(value=int(size)))):
            return None if index.opaques else (index, size)
        case Call(Operation.ASSERT_INDEX, (IndexValue(value=index), IndexValue(value=length))):
            return None if index.opaques or not length.is_invariant else (index, length)
    return None


def _simplify_block(block: Block, domain: Domain) -> Block:
    result: list[Node] = []
    for node in block:
        if isinstance(node, Store):
            result.append(_simplify_store(node, domain))
        elif not isinstance(node, If):
            inner_body = _simplify_block(node.body, get_body_domain(node, domain))
            result += [replace(node, body=inner_body)] if inner_body else []
        elif domain.add_conditions(*node.conditions).is_empty():
            result += _simplify_block(node.orelse, domain)
        else:
            unproven = tuple(
                condition for condition in node.conditions if not domain.implies(condition)
            )
            body = _simplify_block(node.body, domain)
            is_always_true = not (unproven or node.predicates)
            result += body if is_always_true else [replace(node, conditions=unproven, body=body)]
    return tuple(result)


def _simplify_store(store: Store, domain: Domain) -> Store:
    def unwrap_opaque(opaque: Opaque) -> Affine:
        value = get_opaque_value(opaque)
        return value.value if isinstance(value, IndexValue) else Affine.from_value(opaque)

    def simplify_index(value: Affine) -> Affine:
        return _simplify_affine(value.map_opaques(unwrap_opaque), domain)

    def simplify_expr(expr: Expr) -> Expr:
        if checked := _match_checked_index(expr):
            is_safe = all(map(domain.implies, build_range_conditions(checked[0], 0, checked[1])))
            return IndexValue(checked[0], "int64") if is_safe else expr
        match expr:
            case Load():
                return Load(expr.buffer, tuple(map(simplify_index, expr.index)))
            case IndexValue(dtype="bool") if domain.implies(expr.value):
                return Const(True, "bool")
            case IndexValue(dtype="bool") if domain.implies(expr.value.negate_condition()):
                return Const(False, "bool")
            case IndexValue():
                return IndexValue(simplify_index(expr.value), expr.dtype)
            case Call(
                Operation.LAZY_SELECT | Operation.WHERE, (Const(value=test), if_true, if_false)
            ) if not may_fail(expr):
                return if_true if test else if_false
        return expr

    store = rewrite_store(store, simplify_expr)
    return replace(
        store, target=Load(store.target.buffer, tuple(map(simplify_index, store.target.index)))
    )


def _simplify_affine(value: Affine, domain: Domain) -> Affine:
    """Return `value` without the minima, maxima and quotients that `domain` determines."""
    for atom, factor in value.terms:
        if isinstance(atom, MinMax) and not Affine.from_value(atom).opaques:
            sign = 1 if atom.operator == "max" else -1
            operands = [_simplify_affine(operand, domain) for operand in atom.operands]
            dominant_operands = (
                operand
                for operand in operands
                if all(domain.implies((operand - other) * sign) for other in operands)
            )
            rebuilt = (maximum if sign > 0 else minimum)(*operands)
            value += (next(dominant_operands, rebuilt) - Affine.from_value(atom)) * factor
    return domain.simplify(value)
