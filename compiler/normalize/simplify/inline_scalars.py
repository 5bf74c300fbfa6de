"""Replaces scalar temporaries by their values, which leaves more loops perfectly nested."""

from collections import Counter, deque
from dataclasses import replace
from functools import partial

from compiler.ir.expressions import get_embedded_expressions, get_loads
from compiler.ir.nodes import Block, Buffer, Expr, Load, Loop, Node, Store
from compiler.ir.routine_calls import is_routine_call
from compiler.ir.traversal import (
    get_control_expressions,
    get_reads,
    get_stores,
    map_reads,
    map_stores,
)
from compiler.normalize.simplify.expression_cost import count_expr_nodes, may_be_duplicated
from compiler.normalize.simplify.path_conditions import may_move_to_use

_MAX_MOVED_NODES = 64
# How many statements a value may move past.
_MAX_DISTANCE = 32


def inline_scalars(body: Block) -> Block:
    all_stores = get_stores(body)
    write_counts = Counter(store.target.buffer for store in all_stores)
    read_counts = Counter(load.buffer for store in all_stores for load in get_reads(store))

    def visit(block: Block) -> Block:
        result: list[Node] = []
        pending = deque(block)
        while pending:
            node = pending.popleft()
            if isinstance(node, Loop):
                inner = visit(node.body)
                result += [replace(node, body=inner)] if inner else []
            elif not (
                isinstance(node, Store) and _try_inline(node, pending, write_counts, read_counts)
            ):
                result.append(node)
        return tuple(result)

    return visit(body)


def _try_inline(
    store: Store, pending: deque[Node], write_counts: Counter[Buffer], read_counts: Counter[Buffer]
) -> bool:
    """Substitute the stored value for its uses in `pending`, if that is legal and cheap.

    Update `pending` and `read_counts` in place, and return whether `store` can be removed.
    """
    target = store.target
    if target.buffer.role != "temporary" or write_counts[target.buffer] > 1 or store.reduction:
        return False
    if is_routine_call(store):
        return False
    count, is_cheap = read_counts[target.buffer], may_be_duplicated(store.value)
    if not count or not (
        is_cheap or (count == 1 and count_expr_nodes(store.value) <= _MAX_MOVED_NODES)
    ):
        return False
    sources = [load.buffer for load in get_loads(store.value)]
    remaining, user_indices = count, []
    clobbered = target.buffer in sources
    for index, node in zip(range(_MAX_DISTANCE), pending, strict=False):
        node_stores = get_stores([node])
        use_count = sum(load == target for other in node_stores for load in get_reads(other))
        overwrites = any(other.target.buffer in sources for other in node_stores)
        if use_count and (clobbered or _must_remain_load(target, node)):
            return False
        if use_count and isinstance(node, Loop) and (overwrites or not is_cheap):
            return False
        if use_count and not all(may_move_to_use(store, other) for other in node_stores):
            return False
        user_indices += [index] if use_count else []
        clobbered |= overwrites
        if not (remaining := remaining - use_count):
            break
    if remaining:
        return False

    def substitute_value(load: Load) -> Expr:
        return store.value if load == target else load

    for index in user_indices:
        (pending[index],) = map_stores(
            (pending[index],), partial(map_reads, transform=substitute_value)
        )
    for source in sources:
        read_counts[source] += count - 1
    read_counts.subtract(
        load.buffer
        for load in get_loads(
            *get_control_expressions(store), *get_embedded_expressions(*target.index)
        )
    )
    return True


def _must_remain_load(target: Load, node: Node) -> bool:
    """Return whether `node` loads `target` in a guard or in a predicate inside a loop.

    Lowering moves guards and the predicates of a whole loop, so they must stay plain loads.
    """
    if isinstance(node, Store):
        return target in get_loads(*get_embedded_expressions(*node.guards))
    return any(target in get_loads(*get_control_expressions(store)) for store in get_stores([node]))
