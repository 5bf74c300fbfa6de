"""Evaluates statements and arrays at particular values of a program's run-time sizes.

`size_values` are in the order of `Program.sizes.symbols`. None selects the hints.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from compiler.ir.affine import Affine, Size
from compiler.ir.nodes import Block, Buffer, RuntimeSizes
from compiler.ir.schedule_tree import Schedule, StatementContext, walk_statements

type SizeValues = Sequence[int] | None


def bind_sizes(value: Size, size_values: SizeValues) -> Affine:
    return Affine.from_value(value).map_sizes(
        lambda symbol: symbol.hint if size_values is None else size_values[symbol.index]
    )


def accepts_sizes(sizes: RuntimeSizes, size_values: Sequence[int]) -> bool:
    """Return whether `size_values` are within the bounds of `sizes` and meet its conditions."""
    return all(
        symbol.lower_bound <= value <= symbol.upper_bound
        for symbol, value in zip(sizes.symbols, size_values, strict=True)
    ) and all(bind_sizes(condition, size_values).constant >= 0 for condition in sizes.conditions)


def count_bytes(buffer: Buffer, size_values: SizeValues) -> int:
    """Return the size of `buffer`. That of a heap buffer is unknown, and counts as 0."""
    return 0 if buffer.role == "heap" else bind_sizes(buffer.bytes, size_values).constant


def walk_bound_statements(region: Block, size_values: SizeValues) -> Iterator[StatementContext]:
    """Yield the statements of `region`, with iteration domains that have no run-time sizes."""
    for context in walk_statements(Schedule.from_region(region).tree):
        guards = tuple(bind_sizes(guard, size_values) for guard in context.store.guards)
        statement = replace(context.statement, store=replace(context.store, guards=guards))
        yield replace(context, statement=statement)
