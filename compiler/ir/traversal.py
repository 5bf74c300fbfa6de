"""Traversal and rewriting of IR statements and blocks."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Container, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import count, groupby

from compiler.ir.affine import Affine
from compiler.ir.expressions import (
    get_embedded_expressions,
    get_loads,
    get_variables,
    may_raise,
    restrict_to_loads,
    rewrite_expr,
    rewrite_index,
    substitute_expr,
    substitute_load,
)
from compiler.ir.nodes import (
    Allocate,
    Block,
    Buffer,
    Expr,
    If,
    Load,
    Loop,
    Node,
    Program,
    Result,
    ReturnValue,
    Store,
)


def make_unique_name(base_name: str, used_names: Collection[str]) -> str:
    """Return `base_name`, with a numeric suffix if it is in `used_names`."""
    if base_name not in used_names:
        return base_name
    return next(name for number in count(2) if (name := f"{base_name}_{number}") not in used_names)


def rename_base_names(name: str, new_names: Mapping[str, str]) -> str:
    """Return a derived name such as `i_2` or `A_i_part` with its base names replaced.

    A base name is a key of `new_names` that is delimited by underscores. The longest one matches.
    """
    if not new_names:
        return name
    alternatives = "|".join(map(re.escape, sorted(new_names, key=len, reverse=True)))
    return re.sub(rf"(?<![^_])({alternatives})(?![^_])", lambda match: new_names[match[0]], name)


def get_source_name(name: str) -> str:
    """Return a generated name such as `i#3` without the suffix that makes it unique."""
    return name.partition("#")[0]


@dataclass(frozen=True, eq=False)
class IdentityKey[T]:
    """A cache key that compares by identity, since hashing IR by value is linear in its size."""

    value: T

    def __hash__(self) -> int:
        return id(self.value)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, IdentityKey) and self.value is other.value


class NameGenerator(Counter[str]):
    """Generates unique names `x`, `x_2`, ..., resuming from the last suffix of each base name."""

    def generate_name(self, base_name: str) -> str:
        name = base_name
        while self[name]:
            self[base_name] += 1
            name = f"{base_name}_{self[base_name]}"
        self[name] += 1
        return name


def get_control_expressions(node: Node) -> list[Expr]:
    """Return the expressions that determine whether, or how often, `node` executes."""
    match node:
        case Store():
            return [*get_embedded_expressions(*node.guards), *node.predicates]
        case If():
            return [*get_embedded_expressions(*node.conditions), *node.predicates]
        case Loop():
            return [*get_embedded_expressions(node.start, node.stop), *node.continue_conditions]
    return []


def get_evaluated_expressions(store: Store) -> list[Expr]:
    """Return every expression that `store` evaluates."""
    return [
        store.value,
        *get_embedded_expressions(*store.target.index),
        *get_control_expressions(store),
    ]


def get_reads(store: Store) -> list[Load]:
    """Return the loads of `store`, excluding a reduction's implicit read of its target."""
    return get_loads(*get_evaluated_expressions(store))


def get_accesses(node: Node) -> list[Load]:
    """Return the reads and the write of `node` itself, excluding its body."""
    return [node.target, *get_reads(node)] if isinstance(node, Store) else get_node_reads(node)


def get_node_reads(node: Node) -> list[Load]:
    """Return the reads of `node` itself, excluding its body."""
    return get_reads(node) if isinstance(node, Store) else get_loads(*get_control_expressions(node))


def count_strided_accesses(
    statements: Iterable[Store], loop: str, ignored: Container[Buffer] = ()
) -> float:
    """Return the number of non-unit-stride accesses along `loop`. A write counts as 1.5."""
    return sum(
        1.5 if access is store.target else 1.0
        for store in statements
        for access in get_accesses(store)
        if access.buffer not in ignored and access.offset.get_typical_stride(loop) not in (-1, 0, 1)
    )


def get_children(node: Node) -> Block:
    """Return the nodes directly inside `node`, including both branches of an `If`."""
    if isinstance(node, Store):
        return ()
    return node.body + node.orelse if isinstance(node, If) else node.body


def walk_nodes(block: Iterable[Node]) -> Iterator[Node]:
    """Yield every node of `block` in pre-order."""
    for node in block:
        yield node
        if not isinstance(node, Store):
            yield from walk_nodes(get_children(node))


def get_stores(block: Iterable[Node]) -> list[Store]:
    return [node for node in walk_nodes(block) if isinstance(node, Store)]


def get_loop_names(block: Iterable[Node]) -> list[str]:
    return [node.name for node in walk_nodes(block) if isinstance(node, Loop)]


def get_written_buffers(block: Iterable[Node]) -> set[Buffer]:
    return {store.target.buffer for store in get_stores(block)}


def get_buffers(block: Iterable[Node]) -> list[Buffer]:
    """Return every accessed buffer, in order of first appearance."""
    return list(
        {access.buffer: None for node in walk_nodes(block) for access in get_accesses(node)}
    )


def uses_heap_buffers(block: Iterable[Node]) -> bool:
    return any(buffer.role == "heap" for buffer in get_buffers(block))


def count_buffer_uses(block: Iterable[Node]) -> Counter[Buffer]:
    """Return the number of statements that use each buffer.

    A temporary that is carried between a loop's iterations is initialised outside the loop, so a
    temporary whose uses are all inside a loop is not carried by it.
    """
    return Counter(buffer for store in get_stores(block) for buffer in get_buffers([store]))


def can_fail(block: Iterable[Node]) -> bool:
    """Return whether `block` contains a run-time check that can raise an exception."""
    return any(
        may_raise(
            *(
                get_evaluated_expressions(node)
                if isinstance(node, Store)
                else get_control_expressions(node)
            )
        )
        for node in walk_nodes(block)
    )


def get_allocated_buffers(block: Iterable[Node]) -> set[Buffer]:
    return {
        buffer
        for node in walk_nodes(block)
        if isinstance(node, Allocate)
        for buffer in node.buffers
    }


def get_external_buffers(block: Block) -> list[Buffer]:
    """Return the buffers that `block` accesses but does not allocate."""
    allocated = get_allocated_buffers(block)
    return [buffer for buffer in get_buffers(block) if buffer not in allocated]


def replace_allocations(block: Block, replacements: Mapping[Buffer, Buffer]) -> Block:
    nodes = (
        map_children(node, lambda body: replace_allocations(body, replacements)) for node in block
    )
    return tuple(
        Allocate(tuple(replacements.get(buffer, buffer) for buffer in node.buffers), node.body)
        if isinstance(node, Allocate)
        else node
        for node in nodes
    )


def get_used_variables(block: Block) -> set[str]:
    names: set[str] = set()
    for node in walk_nodes(block):
        exprs = (
            [node.target, *get_evaluated_expressions(node)]
            if isinstance(node, Store)
            else get_control_expressions(node)
        )
        bounds = (
            (node.start, node.stop)
            if isinstance(node, Loop)
            else node.guards
            if isinstance(node, Store)
            else node.conditions
            if isinstance(node, If)
            else ()
        )
        names.update(*map(get_variables, exprs), *(bound.variables for bound in bounds))
    return names


def get_private_temporaries(block: Block, use_counts: Counter[Buffer]) -> list[Buffer]:
    """Return the temporaries used only in `block`, given the whole program's `use_counts`."""
    block_use_counts = count_buffer_uses(block)
    return [
        buffer
        for buffer in block_use_counts
        if buffer.role == "temporary" and block_use_counts[buffer] == use_counts[buffer]
    ]


def replace_buffers(block: Block, replacements: Mapping[Buffer, Buffer]) -> Block:
    return map_block_accesses(
        block, lambda access: Load(replacements.get(access.buffer, access.buffer), access.index)
    )


def clone_block(block: Block, suffix: str, private_buffers: Iterable[Buffer] = ()) -> Block:
    """Return a copy of `block` with `suffix` appended to its loop names and `private_buffers`."""
    renamed = {
        buffer: replace(buffer, name=f"{buffer.name}_{suffix}") for buffer in private_buffers
    }
    return rename_loops(replace_buffers(block, renamed), lambda name: f"{name}_{suffix}")


def get_source_buffers(roots: Collection[Buffer], statements: Iterable[Store]) -> set[Buffer]:
    """Return `roots` and every buffer that their values transitively depend on."""
    sources: dict[Buffer, set[Buffer]] = defaultdict(set)
    for store in statements:
        sources[store.target.buffer].update(load.buffer for load in get_reads(store))
    reachable, worklist = set(roots), list(roots)
    while worklist:
        unvisited = sources[worklist.pop()] - reachable
        reachable |= unvisited
        worklist += unvisited
    return reachable


def get_abi_arrays(program: Program) -> list[Buffer]:
    """Return the arrays that a caller passes: the array arguments, then the result arrays."""
    arguments = [
        parameter.buffer
        for parameter in program.parameters
        if parameter.buffer and parameter.buffer.role == "argument"
    ]
    results = [return_value.buffer for return_value in get_return_values(program.result)]
    views = filter(None, (value.view for value in get_return_values(program.result)))
    offsets = (Affine.from_value(view.offset) for view in views)
    extents = [load.buffer for load in get_loads(*get_embedded_expressions(*offsets))]
    return list(dict.fromkeys(arguments + results + extents))


def get_return_values(result: Result) -> list[ReturnValue]:
    """Return the leaves of `result`, in order."""
    if isinstance(result, tuple):
        return [leaf for item in result for leaf in get_return_values(item)]
    return [result] if result else []


def map_result(result: Result, transform: Callable[[Buffer], Buffer]) -> Result:
    if isinstance(result, tuple):
        return tuple(map_result(item, transform) for item in result)
    return result and replace(result, buffer=transform(result.buffer))


def map_children(node: Node, transform: Callable[[Block], Block]) -> Node:
    if isinstance(node, Store):
        return node
    if isinstance(node, If):
        return If(node.conditions, transform(node.body), transform(node.orelse), node.predicates)
    return replace(node, body=transform(node.body))


def map_stores(block: Block, transform: Callable[[Store], Store]) -> Block:
    return tuple(
        transform(node)
        if isinstance(node, Store)
        else map_children(node, lambda body: map_stores(body, transform))
        for node in block
    )


def filter_stores(block: Block, predicate: Callable[[Store], bool]) -> Block:
    """Remove the stores that fail `predicate`, and the loops that become empty."""
    nodes = (map_children(node, lambda body: filter_stores(body, predicate)) for node in block)
    return tuple(
        node for node in nodes if (predicate(node) if isinstance(node, Store) else node.body)
    )


def rewrite_store(store: Store, transform: Callable[[Expr], Expr]) -> Store:
    """Apply `transform` to every expression that `store` evaluates."""
    return Store(
        Load(
            store.target.buffer,
            tuple(rewrite_index(index, transform) for index in store.target.index),
        ),
        rewrite_expr(store.value, transform),
        store.reduction,
        tuple(rewrite_index(guard, transform) for guard in store.guards),
        tuple(rewrite_expr(predicate, transform) for predicate in store.predicates),
        store.position,
    )


def map_reads(store: Store, transform: Callable[[Load], Expr]) -> Store:
    return rewrite_store(store, restrict_to_loads(transform))


def map_accesses(store: Store, transform: Callable[[Load], Load]) -> Store:
    store = map_reads(store, transform)
    return replace(store, target=transform(store.target))


def map_block_reads(block: Block, transform: Callable[[Load], Expr]) -> Block:
    def visit_node(node: Node) -> Node:
        if isinstance(node, Store):
            return map_reads(node, transform)
        node = map_children(node, lambda body: tuple(map(visit_node, body)))
        return _map_controls(
            node,
            lambda index: rewrite_index(index, restrict_to_loads(transform)),
            lambda expr: rewrite_expr(expr, restrict_to_loads(transform)),
        )

    return tuple(map(visit_node, block))


def map_block_accesses(block: Block, transform: Callable[[Load], Load]) -> Block:
    return map_stores(
        map_block_reads(block, transform),
        lambda store: replace(store, target=transform(store.target)),
    )


def substitute_conditions(
    conditions: Iterable[Affine], values: Mapping[str, Affine]
) -> tuple[Affine, ...]:
    return tuple(
        conjunct
        for condition in conditions
        for conjunct in condition.substitute(values).split_conjuncts()
    )


def substitute_store(store: Store, values: Mapping[str, Affine]) -> Store:
    return Store(
        substitute_load(store.target, values),
        substitute_expr(store.value, values),
        store.reduction,
        substitute_conditions(store.guards, values),
        tuple(substitute_expr(predicate, values) for predicate in store.predicates),
        store.position,
    )


def substitute_block(block: Block, values: Mapping[str, Affine]) -> Block:
    """Substitute loop variables throughout `block`, and fold branches that become constant."""
    result: list[Node] = []
    for node in block:
        if isinstance(node, Store):
            store = substitute_store(node, values)
            result += [] if _is_trivially_false(store.guards) else [store]
            continue
        node = _map_controls(
            map_children(node, lambda body: substitute_block(body, values)),
            lambda index: index.substitute(values),
            lambda expr: substitute_expr(expr, values),
        )
        if isinstance(node, If) and _is_trivially_false(node.conditions):
            result += node.orelse
        elif isinstance(node, If) and not (node.conditions or node.predicates):
            result += node.body
        else:
            result.append(node)
    return tuple(result)


def rename_loops(block: Block, get_new_name: Callable[[str], str]) -> Block:
    def visit_node(node: Node, names: dict[str, Affine]) -> Block:
        if not isinstance(node, Loop):
            return substitute_block((node,), names)
        name = get_new_name(node.name)
        inner_names = names | {node.name: Affine.from_value(name)}
        body = tuple(part for child in node.body for part in visit_node(child, inner_names))
        start, stop = node.start.substitute(names), node.stop.substitute(names)
        return (replace(node, name=name, start=start, stop=stop, body=body),)

    return tuple(part for node in block for part in visit_node(node, {}))


def add_guards(block: Block, guards: Sequence[Affine]) -> Block:
    return map_stores(block, lambda store: replace(store, guards=(*store.guards, *guards)))


def split_regions(body: Block) -> tuple[Block, ...]:
    """Split `body` into regions: each outermost loop, and each statement sequence between them."""
    regions: list[Block] = []
    for are_loops, nodes in groupby(body, lambda node: isinstance(node, Loop)):
        group = tuple(nodes)
        regions += [(node,) for node in group] if are_loops else [group]
    return tuple(regions)


def _map_controls(
    node: Node, map_index: Callable[[Affine], Affine], map_expr: Callable[[Expr], Expr]
) -> Node:
    if isinstance(node, If):
        conditions = tuple(
            conjunct
            for condition in node.conditions
            for conjunct in map_index(condition).split_conjuncts()
        )
        return If(conditions, node.body, node.orelse, tuple(map(map_expr, node.predicates)))
    if isinstance(node, Loop):
        continue_conditions = tuple(map(map_expr, node.continue_conditions))
        return Loop(
            node.name,
            map_index(node.start),
            map_index(node.stop),
            node.body,
            node.annotations,
            continue_conditions,
        )
    return node


def _is_trivially_false(conditions: Iterable[Affine]) -> bool:
    return any(condition.is_constant and condition.constant < 0 for condition in conditions)
