"""The step that recomputes an intermediate array wherever it is read."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import ClassVar, Literal

from compiler.analysis.access_regions import AccessRegion, StatementAccess
from compiler.analysis.sibling_nests import BlockContext
from compiler.errors import RecipeError
from compiler.ir.affine import Affine, build_range_conditions
from compiler.ir.checks import has_check
from compiler.ir.dtypes import FLOATS
from compiler.ir.expressions import (
    get_loads,
    get_variables,
    is_indirect,
    substitute_expr,
    walk_expressions,
)
from compiler.ir.loop_nests import get_perfect_nest
from compiler.ir.nodes import Block, Buffer, Call, Expr, Load, Loop, Node, Store
from compiler.ir.operations import Operation
from compiler.ir.routine_calls import is_routine_call
from compiler.ir.schedule_tree import Schedule, StatementContext, walk_statements
from compiler.ir.traversal import (
    count_buffer_uses,
    filter_stores,
    get_control_expressions,
    get_reads,
    get_stores,
    map_reads,
    map_stores,
    substitute_conditions,
)
from compiler.scheduling.steps.base import ProgramStep


class Inline(ProgramStep):
    """Replace each read of an intermediate array with the expression that defines it.

    for i in range(n): t[i] = 2 * a[i]    ->    for i in range(n - 1):
    for i in range(n - 1):                          b[i] = 2 * a[i] + 2 * a[i + 1]
        b[i] = t[i] + t[i + 1]
    """

    supports_heap_buffers: ClassVar = True
    step: Literal["inline"] = "inline"
    array: str

    @property
    def loop_names(self) -> list[str]:
        return []

    def rewrite_body(self, body: Block) -> Block:
        definitions = {
            definition.buffer.name: definition for definition in find_array_definitions(body)
        }
        if self.array not in definitions:
            raise RecipeError(
                f"`{self.array}` is not an intermediate array with a single definition",
                hint=f"Arrays that can be inlined: {', '.join(definitions) or 'none'}",
            )
        definition = definitions[self.array]
        definition.check_legality()
        if len(definition.uses) > 1:
            # Equal elements must still cancel, so no use may contract the product into an FMA.
            definition = replace(
                definition,
                store=replace(definition.store, value=_prevent_contraction(definition.store.value)),
            )
        remaining = filter_stores(body, lambda store: store.target.buffer != definition.buffer)
        return map_stores(remaining, partial(map_reads, transform=definition.inline_load))


@dataclass(frozen=True)
class ArrayDefinition:
    """The only store of a temporary, in the perfect nest at `nest_index`."""

    block_context: BlockContext
    nest_index: int
    store: Store
    axis_by_loop: dict[str, int]

    @property
    def buffer(self) -> Buffer:
        return self.store.target.buffer

    def inline_load(self, load: Load) -> Expr:
        """Return the expression that defines `load`, or `load` itself for another array."""
        if load.buffer != self.buffer:
            return load
        return substitute_expr(self.store.value, self._get_writing_iteration(load))

    def _get_writing_iteration(self, load: Load) -> dict[str, Affine]:
        """Return the loop values at which the store writes the element of `load`."""
        return {
            loop: load.index[axis] - self.store.target.index[axis] + Affine.from_value(loop)
            for loop, axis in self.axis_by_loop.items()
        }

    def _is_defined_at(self, use: StatementAccess) -> bool:
        """Return whether the store writes every element that `use` reads.

        An eager select may read an undefined element, whose expression could be out of bounds.
        """
        loops = get_perfect_nest(self.block_context.block[self.nest_index])
        values = {loop.name: loop.start for loop in loops} | self._get_writing_iteration(use.access)
        bounds = (
            condition
            for loop in loops
            for condition in build_range_conditions(
                Affine.from_value(loop.name), loop.start, loop.stop
            )
        )
        required = substitute_conditions((*bounds, *self.store.guards), values)
        enclosing_loops = set(use.context.loops)
        return all(
            condition.variables <= enclosing_loops and use.context.domain.implies(condition)
            for condition in required
        )

    @cached_property
    def live_contexts(self) -> list[StatementContext]:
        """The statements from the defining nest to the last nest that reads the array."""
        following = self.block_context.block[self.nest_index :]
        last = max(
            (index for index, node in enumerate(following) if _reads_buffer(node, self.buffer)),
            default=0,
        )
        return list(
            walk_statements(
                Schedule.from_region(self.block_context.wrap_nodes(*following[: last + 1])).tree
            )
        )

    @cached_property
    def uses(self) -> list[StatementAccess]:
        return [
            StatementAccess(context, load)
            for context in self.live_contexts
            for load in dict.fromkeys(get_reads(context.store))
            if load.buffer == self.buffer
        ]

    def check_legality(self) -> None:
        """Raise `RecipeError` if inlining would change the kernel's result."""
        name, live_contexts = self.buffer.name, self.live_contexts
        for use in self.uses:
            is_in_control = use.access in get_loads(*get_control_expressions(use.context.store))
            if is_in_control or is_indirect(use.access) or not self._is_defined_at(use):
                raise RecipeError(
                    f"`{use.access}` controls a branch, or may read an undefined element",
                    use.context.store.position,
                )
        defining_context = next(
            context for context in live_contexts if context.store.target == self.store.target
        )
        outer = tuple(loop.name for loop in self.block_context.outer_loops)
        for source in dict.fromkeys(get_loads(self.store.value)):
            full_region = AccessRegion(outer, (Affine(),) * len(source.index), source.buffer.shape)
            names = [f"#{axis}" for axis in range(len(source.index))]
            for context in (
                live_context
                for live_context in live_contexts
                if live_context.store.target.buffer == source.buffer
            ):
                changed = full_region.get_accessed_elements(
                    [StatementAccess(context, context.store.target)], names
                )
                if changed.overlaps(
                    full_region.get_accessed_elements(
                        [StatementAccess(defining_context, source)], names
                    )
                ):
                    raise RecipeError(
                        f"`{source}` changes before the last read of `{name}`",
                        context.store.position,
                    )


def _prevent_contraction(value: Expr) -> Expr:
    match value:
        case Call(Operation.MULTIPLY | Operation.SQUARE) if value.dtype in FLOATS:
            return Call(Operation.NO_CONTRACT, (value,), value.dtype)
        case Call(Operation.NEGATIVE, (inner,)):
            return replace(value, operands=(_prevent_contraction(inner),))
    return value


def _has_integer_checks(store: Store) -> bool:
    """Only integer checks prevent inlining: the others vectorise, so repeating them is cheap."""
    calls = (part for part in walk_expressions(store.value) if isinstance(part, Call))
    return any(call.failure and not has_check(call) for call in calls)


def _reads_buffer(node: Node, buffer: Buffer) -> bool:
    return any(load.buffer == buffer for store in get_stores([node]) for load in get_reads(store))


def find_array_definitions(body: Block) -> Iterator[ArrayDefinition]:
    """Yield the definition of each temporary that is a candidate for inlining."""
    writers = Counter(store.target.buffer for store in get_stores(body))
    readers = count_buffer_uses(body) - writers

    def visit_block(block_context: BlockContext) -> Iterator[ArrayDefinition]:
        for nest_index, node in enumerate(block_context.block):
            if not isinstance(node, Loop):
                continue
            loops = get_perfect_nest(node)
            if not all(isinstance(child, Store) for child in loops[-1].body):
                yield from visit_block(block_context.enter_loop(node))
                continue
            for store in get_stores([node]):
                buffer = store.target.buffer
                is_inlinable = not (
                    store.reduction or get_control_expressions(store) or _has_integer_checks(store)
                )
                is_inlinable &= not is_routine_call(store)
                is_inlinable &= all(load.buffer != buffer for load in get_loads(store.value))
                if buffer.role == "temporary" and writers[buffer] == 1 and is_inlinable:
                    axes = _map_loops_to_axes(store, {loop.name for loop in loops})
                    is_read_only_later = readers[buffer] == sum(
                        _reads_buffer(later_store, buffer)
                        for later_store in get_stores(block_context.block[nest_index + 1 :])
                    )
                    if axes is not None and is_read_only_later:
                        yield ArrayDefinition(block_context, nest_index, store, axes)

    return visit_block(BlockContext((), body))


def _map_loops_to_axes(store: Store, loops: set[str]) -> dict[str, int] | None:
    """Return, for each loop that the value uses, an axis whose subscript determines it, or None."""
    axes = {
        loop: axis
        for axis, subscript in enumerate(store.target.index)
        for loop in subscript.variables & loops
        if subscript.variables & loops == {loop} and subscript.get_stride(loop) == 1
    }
    return axes if get_variables(store.value) & loops <= axes.keys() else None
