"""Reduces directly into the array that a finished reduction is copied or added to.

t = 0; t += f(k); C[i] = t    ->    C[i] = 0; C[i] += f(k)
t = 0; t += f(k); C[i] += t   ->    C[i] += f(k)
"""

from collections import Counter
from dataclasses import replace

from compiler.ir.affine import Affine
from compiler.ir.expressions import is_indirect, substitute_load
from compiler.ir.loop_nests import get_perfect_nest
from compiler.ir.nodes import Block, Buffer, Const, Load, Loop, Node, Store
from compiler.ir.traversal import count_buffer_uses, get_buffers, get_reads, get_stores, map_stores


def forward_reductions(body: Block) -> Block:
    use_counts = count_buffer_uses(body)

    def visit(block: Block) -> Block:
        result: list[Node] = []
        for node in block:
            result.append(replace(node, body=visit(node.body)) if isinstance(node, Loop) else node)
            if len(result) >= 3 and (
                forwarded := _forward_reduction(result[-3], result[-2], result[-1], use_counts)
            ):
                use_counts.subtract(count_buffer_uses(result[-3:]))
                use_counts.update(count_buffer_uses(forwarded))
                result[-3:] = forwarded
        return tuple(result)

    return visit(body)


def _forward_reduction(
    first: Node, second: Node, third: Node, use_counts: Counter[Buffer]
) -> Block:
    """Return the forwarded form of an initialisation, its updates and a write-back.

    The first and third node must cover the same elements. Return an empty block if the nodes do not
    match the pattern.
    """
    init, write_back = _get_only_store(first), _get_only_store(third)
    if not (
        init and write_back and isinstance(init.value, Const) and isinstance(write_back.value, Load)
    ):
        return ()
    accumulator, destination, loops = init.target.buffer, write_back.target, get_perfect_nest(third)
    if (
        accumulator.role != "temporary"
        or init.reduction
        or write_back.value.buffer != accumulator
        or is_indirect(destination)
    ):
        return ()
    if [(loop.start, loop.stop) for loop in get_perfect_nest(first)] != [
        (loop.start, loop.stop) for loop in loops
    ]:
        return ()
    renaming = {
        init_loop.name: Affine.from_value(loop.name)
        for init_loop, loop in zip(get_perfect_nest(first), loops, strict=True)
    }
    axes = {
        loop.name: axis
        for loop in loops
        for axis, position in enumerate(write_back.value.index)
        if position == Affine.from_value(loop.name)
    }
    updates = [update for update in get_stores([second]) if update.target.buffer == accumulator]
    if not (
        substitute_load(init.target, renaming) == write_back.value
        and len(axes) == len(loops)
        and all(
            any(
                position.variables & set(axes) == {name} and position.get_stride(name)
                for position in destination.index
            )
            for name in axes
        )
        and use_counts[accumulator] == len(updates) + 2
        and updates
        and all(
            update.reduction == (write_back.reduction or updates[0].reduction) for update in updates
        )
        and all(
            update.reduction and accumulator not in {load.buffer for load in get_reads(update)}
            for update in updates
        )
        and (init.guards, init.predicates) == (write_back.guards, write_back.predicates) == ((), ())
        and destination.buffer not in get_buffers([second])
        and (not write_back.reduction or init.value.value == write_back.reduction.identity)
    ):
        return ()

    def redirect(store: Store) -> Store:
        if store.target.buffer != accumulator:
            return store
        return replace(
            store,
            target=substitute_load(
                destination, {name: store.target.index[axis] for name, axis in axes.items()}
            ),
        )

    return map_stores((second,) if write_back.reduction else (first, second), redirect)


def _get_only_store(node: Node) -> Store | None:
    inner = get_perfect_nest(node)[-1].body if isinstance(node, Loop) else (node,)
    return inner[0] if len(inner) == 1 and isinstance(inner[0], Store) else None
