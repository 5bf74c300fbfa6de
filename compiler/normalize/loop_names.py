"""Gives every loop a unique name. The deepest nests get the unsuffixed ones, at any size."""

from itertools import count

from compiler.ir.nodes import Block
from compiler.ir.schedule_tree import Schedule, walk_statements
from compiler.ir.traversal import NameGenerator, get_source_name, rename_loops


def make_loop_names_unique(block: Block) -> Block:
    """Return `block` with numbered loop names, to distinguish the copies of a distributed loop."""
    numbers = count()
    return rename_loops(block, lambda name: f"{name}#{next(numbers)}")


def name_loops(body: Block) -> Block:
    names: dict[str, str] = {}
    namer = NameGenerator()
    for context in sorted(
        walk_statements(Schedule.from_region(body).tree), key=lambda context: -len(context.loops)
    ):
        for loop in context.loops:
            if loop not in names:
                names[loop] = namer.generate_name(get_source_name(loop))
    return rename_loops(body, names.__getitem__)
