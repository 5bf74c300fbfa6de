"""Orders the loops of rectangular perfect nests by their memory strides."""

from dataclasses import replace
from itertools import combinations

from compiler.analysis.dependences import get_dependences_in_loop, is_permutable
from compiler.ir.loop_nests import get_perfect_nest
from compiler.ir.nodes import Block, Loop, Node, Store
from compiler.ir.schedule_tree import Schedule
from compiler.ir.traversal import count_strided_accesses, get_accesses, get_stores


def order_loops(region: Block) -> Block:
    schedule = Schedule.from_region(region)

    def visit(node: Node, depth: int) -> Node:
        if not isinstance(node, Loop):
            return node
        nest = get_perfect_nest(node)
        body = nest[-1].body
        names = {loop.name for loop in nest}
        if not (
            len(nest) > 1
            and all(isinstance(child, Store) for child in body)
            and all(names.isdisjoint(loop.start.variables | loop.stop.variables) for loop in nest)
            and not any(map(schedule.is_opaque, names))
            and is_permutable(
                dependences := list(get_dependences_in_loop(schedule, node.name)),
                depth,
                depth + len(nest),
            )
        ):
            return replace(node, body=tuple(visit(child, depth + 1) for child in node.body))
        order = _sort_by_stride(nest, get_stores(body))
        # The terms of a sum keep their order, so that the untransformed program rounds as written.
        swapped = [
            (outer.name, inner.name)
            for outer, inner in combinations(nest, 2)
            if order.index(outer) > order.index(inner)
        ]
        if any(
            relation.is_carried_by(outer, depth) and relation.is_carried_by(inner, depth)
            for relation in dependences
            if relation.dependence.is_reorderable
            for outer, inner in swapped
        ):
            return node
        for loop in reversed(order):
            body = (replace(loop, body=body),)
        return body[0]

    return tuple(visit(node, 0) for node in region)


def _sort_by_stride(nest: list[Loop], statements: list[Store]) -> list[Loop]:
    """Return the loops of `nest`, outermost first. Ties keep their source order."""
    offsets = [access.offset.with_hints for store in statements for access in get_accesses(store)]

    def get_sort_key(loop: Loop) -> tuple[int, int]:
        """Rank `loop` by the count of loops with a smaller stride, in all accesses.

        The first access, which is a write, breaks ties.
        """
        smaller_stride_counts = [
            sum(
                0 < abs(offset.get_stride(other.name) or 0) < abs(offset.get_stride(loop.name) or 0)
                for other in nest
            )
            for offset in offsets
        ]
        return -sum(smaller_stride_counts), -smaller_stride_counts[0]

    ranked = sorted(nest, key=get_sort_key)
    innermost = min(
        reversed(ranked), key=lambda loop: count_strided_accesses(statements, loop.name)
    )
    return [*(loop for loop in ranked if loop is not innermost), innermost]
