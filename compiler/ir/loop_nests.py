"""Finds directly nested loops and their domains, in a program or in a schedule tree."""

from itertools import takewhile
from typing import Any, overload

from compiler.ir.integer_sets import Domain
from compiler.ir.nodes import If, Loop, Node
from compiler.ir.schedule_tree import LoopNode


@overload
def get_perfect_nest(node: Node) -> list[Loop]: ...
@overload
def get_perfect_nest[T: Loop | LoopNode](node: T) -> list[T]: ...
def get_perfect_nest(node: object) -> list[Any]:
    """Return the perfectly nested loops at the top of `node`, outermost first."""
    loops = []
    while isinstance(node, (Loop, LoopNode)):
        loops.append(node)
        node = node.body[0] if len(node.body) == 1 else None
    return loops


def get_collapsed_loops[T: Loop | LoopNode](loop: T) -> list[T]:
    """Return `loop` and the loops that are collapsed into it."""
    inner_loops = get_perfect_nest(loop)[1:]
    return [loop, *takewhile(lambda inner: inner.annotations.is_collapsed, inner_loops)]


def get_body_domain(node: Node, context: Domain) -> Domain:
    """Return `context` extended with the bounds or conditions of `node`."""
    if isinstance(node, Loop):
        return context.add_loop(node.name, node.start, node.stop)
    return context.add_conditions(*node.conditions) if isinstance(node, If) else context
