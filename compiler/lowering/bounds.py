"""Derives loop bounds from the statements' domains, and guards what the bounds do not imply."""

from collections.abc import Iterable
from dataclasses import replace

from compiler.ir.affine import Affine, extract_bounds, maximum, minimum
from compiler.ir.expressions import (
    get_embedded_expressions,
    get_loads,
    get_variables,
    is_speculatable,
)
from compiler.ir.integer_sets import (
    Domain,
    Projection,
    get_enclosing_bounds,
    get_enclosing_interval,
)
from compiler.ir.loop_nests import get_collapsed_loops
from compiler.ir.nodes import Allocate, Block, Expr, If, Loop, Node
from compiler.ir.schedule_tree import (
    AllocateNode,
    LoopNode,
    ScheduleNode,
    ScheduleTree,
    Statement,
    StatementContext,
    walk_statements,
    walk_tree,
)
from compiler.lowering.full_tiles import find_full_tile_conditions
from compiler.target import MAX_PADDED_THREAD_LOOP

EnforcedTests = frozenset[Affine | Expr]


def derive_bounds(
    tree: ScheduleTree, context: Domain = Domain(), enforced: EnforcedTests = frozenset()
) -> Block:
    """Return `tree` as loops with explicit bounds.

    `context` is the domain that the enclosing loops imply, and `enforced` holds the other tests
    that enclosing code has already evaluated.
    """
    return tuple(node for item in tree for node in _lower_item(item, context, enforced))


def _lower_item(item: ScheduleNode, context: Domain, enforced: EnforcedTests) -> Block:
    if isinstance(item, Statement):
        store = item.store
        predicates = tuple(predicate for predicate in store.predicates if predicate not in enforced)
        guards = (guard for guard in store.guards if guard not in enforced)
        return _add_guard(guards, context, replace(store, guards=(), predicates=predicates))
    if isinstance(item, AllocateNode):
        return (Allocate(item.buffers, derive_bounds(item.body, context, enforced)),)
    # A local copy is needed only where the statements that use it run.
    all_statements = list(walk_statements((item,), context.variables))
    source_statements = [
        statement for statement in all_statements if statement.statement.source_index is not None
    ] or all_statements
    domains = tuple(dict.fromkeys(statement.domain for statement in source_statements))
    is_distributed = item.annotations.binding and not any(
        statement.is_opaque(item.name) for statement in source_statements
    )
    if len(loops := get_collapsed_loops(item)) > 1 or is_distributed:
        return _lower_collapsed_loops(loops, domains, context, enforced)
    return _lower_loop(
        item,
        domains,
        context,
        enforced,
        _HoistableTests(item, source_statements, context, enforced),
    )


class _HoistableTests:
    """The tests that all statements of a loop share and that can be hoisted out of them.

    A loop whose statements all require a flag ends when the flag is false, because none of them can
    set it again.
    """

    def __init__(
        self,
        loop_node: LoopNode,
        source_statements: list[StatementContext],
        context: Domain,
        enforced: EnforcedTests,
    ) -> None:
        first, *others = stores = [statement.store for statement in source_statements]
        local_buffers = {
            buffer
            for item in walk_tree(loop_node.body)
            if isinstance(item, AllocateNode)
            for buffer in item.buffers
        }
        written_buffers = {store.target.buffer for store in stores}
        outer_variables = set(context.variables)
        self.guards = [
            guard
            for guard in first.guards
            if guard not in enforced
            # The loop's hull already covers linear guards.
            and not guard.is_linear
            and guard.variables <= {*outer_variables, loop_node.name}
            and (loop_node.name not in guard.variables or guard.opaques)
            and guard.get_stride(loop_node.name) is not None
            and local_buffers.isdisjoint(
                load.buffer for load in get_loads(*get_embedded_expressions(guard))
            )
            and all(guard in other.guards for other in others)
        ]
        flags = {
            flag: {load.buffer for load in get_loads(flag)}
            for flag in first.predicates
            if flag not in enforced
            and is_speculatable(flag)
            and get_variables(flag) <= outer_variables
            and all(flag in other.predicates for other in others)
        }
        flags = {
            flag: flag_buffers
            for flag, flag_buffers in flags.items()
            if local_buffers.isdisjoint(flag_buffers)
        }
        self.mutable_flags = tuple(
            flag for flag, flag_buffers in flags.items() if flag_buffers & written_buffers
        )
        self.invariant_flags = tuple(
            flag for flag, flag_buffers in flags.items() if not flag_buffers & written_buffers
        )


def _lower_loop(
    loop_node: LoopNode,
    domains: tuple[Domain, ...],
    context: Domain,
    enforced: EnforcedTests,
    hoistable: _HoistableTests,
) -> Block:
    conditions = Projection((*context.variables, loop_node.name), domains).get_hull_conditions(
        context
    )
    starts, stops, invariant_conditions = extract_bounds(
        (*conditions, *hoistable.guards), loop_node.name
    )
    if not (starts and stops):
        return ()
    outer_domain = context.add_conditions(*invariant_conditions)
    start = outer_domain.simplify(maximum(*_drop_redundant_bounds(starts, 1)))
    stop = outer_domain.simplify(minimum(*_drop_redundant_bounds(stops, -1)))
    inner_domain = Domain((*context.variables, loop_node.name), context.conditions + conditions)
    if not (
        body := derive_bounds(
            loop_node.body, inner_domain, enforced | {*hoistable.guards, *hoistable.invariant_flags}
        )
    ):
        return ()
    loop: Node = Loop(
        loop_node.name, start, stop, body, loop_node.annotations, hoistable.mutable_flags
    )
    return _add_guard(
        invariant_conditions,
        context,
        If((), (loop,), (), hoistable.invariant_flags) if hoistable.invariant_flags else loop,
    )


def _drop_redundant_bounds(bounds: list[Affine], sign: int) -> list[Affine]:
    """Return `bounds` without the invariants that a data-dependent bound always dominates.

    `sign` is 1 for lower bounds and -1 for upper bounds.
    """
    guaranteed_limits = [
        Affine(bound.constant) + (atom.lower_bound if sign > 0 else atom.upper_bound)
        for bound in bounds
        for atom in bound.opaques
        if bound.terms == ((atom, 1),)
    ]
    return [
        bound
        for bound in bounds
        if not (
            bound.is_invariant
            and any(Domain().implies((limit - bound) * sign) for limit in guaranteed_limits)
        )
    ]


def _lower_collapsed_loops(
    loops: list[LoopNode], domains: tuple[Domain, ...], context: Domain, enforced: EnforcedTests
) -> Block:
    """Give `loops` the invariant bounds that collapsing needs, and guard their body as needed."""
    names = tuple(loop.name for loop in loops)
    if all(domain.is_empty() for domain in domains):
        return ()
    bounds = [
        _get_invariant_bounds(name, domains, loops[0].annotations.binding == "threads")
        for name in names
    ]
    box = context
    for name, (start, stop) in zip(names, bounds, strict=True):
        box = box.add_loop(name, start, stop)
    conditions = Projection(box.variables, domains).get_hull_conditions()
    inner_body = derive_bounds(
        loops[-1].body, inner_domain := box.add_conditions(*conditions), enforced
    )
    if full_tile_conditions := find_full_tile_conditions(loops, inner_domain):
        unguarded = derive_bounds(
            loops[-1].body, inner_domain.add_conditions(*full_tile_conditions), enforced
        )
        inner_body = (If(full_tile_conditions, unguarded, inner_body),)
    body = _add_guard(conditions, box, *inner_body)
    for loop, (start, stop) in reversed(list(zip(loops, bounds, strict=True))):
        body = (Loop(loop.name, start, stop, body, loop.annotations),)
    return body


def _get_invariant_bounds(
    name: str, domains: tuple[Domain, ...], is_thread_loop: bool
) -> tuple[Affine, Affine]:
    """Return bounds of loop `name`. A GPU's threads cover a whole tile, so their loops unroll."""
    values = [(domain, Affine.from_value(name)) for domain in domains]
    if is_thread_loop:
        start, length = get_enclosing_interval(values, MAX_PADDED_THREAD_LOOP)
        if isinstance(length, int):
            return start, start + length
    return get_enclosing_bounds(values)


def _add_guard(conditions: Iterable[Affine], context: Domain, *body: Node) -> Block:
    unproven = tuple(
        condition for condition in dict.fromkeys(conditions) if not context.implies(condition)
    )
    return (If(unproven, body),) if unproven else body
