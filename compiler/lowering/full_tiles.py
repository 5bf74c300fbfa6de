"""Finds the blocks of a launch whose tiles touch no array boundary, and so need no guards."""

from compiler.ir.affine import Affine
from compiler.ir.integer_sets import Domain
from compiler.ir.schedule_tree import AllocateNode, LoopNode, walk_statements, walk_tree


def find_full_tile_conditions(loops: list[LoopNode], domain: Domain) -> tuple[Affine, ...]:
    """Return conditions on the block `loops` under which the guards of their tile always hold.

    `domain` is that of their body. A guard between loads makes each wait for the previous one, so
    this matters where a thread has many elements, as in a launch with local buffers.
    """
    body = loops[-1].body
    if loops[0].annotations.binding != "blocks" or not any(
        isinstance(item, AllocateNode) for item in walk_tree(body)
    ):
        return ()
    ranges = {
        loop.name: domain.estimate_value_range(Affine.from_value(loop.name)) for loop in loops
    }
    central_block = {
        name: Affine(loop_range[len(loop_range) // 2])
        for name, loop_range in ranges.items()
        if loop_range
    }
    minimum_constants: dict[Affine, int] = {}
    for statement in walk_statements(body, domain.variables):
        for guard in statement.store.guards:
            if guard.variables.isdisjoint(ranges) or not guard.is_linear:
                continue
            for name in guard.variables.difference(domain.variables):
                if loop_range := statement.get_loop_range(name):
                    worst_value = (
                        loop_range[0] if (guard.get_stride(name) or 0) > 0 else loop_range[-1]
                    )
                    guard = guard.substitute({name: Affine(worst_value)})
            at_center = guard.substitute(central_block).with_hints
            if at_center.is_constant and at_center.constant >= 0 and not domain.implies(guard):
                terms = guard - guard.constant
                minimum_constants[terms] = min(
                    guard.constant, minimum_constants.get(terms, guard.constant)
                )
    return tuple(terms + constant for terms, constant in minimum_constants.items())
