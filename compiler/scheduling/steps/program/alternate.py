"""The step that gives a time loop ping-pong buffers."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Literal

from pydantic import Field

from compiler.analysis.dependences import get_dependences_in_loop
from compiler.analysis.intervals import Interval, is_always_true
from compiler.analysis.sibling_nests import BlockContext
from compiler.errors import RecipeError
from compiler.ir.affine import Affine
from compiler.ir.loop_nests import get_perfect_nest
from compiler.ir.nodes import Block, Buffer, Load, Loop, Node, Store
from compiler.ir.schedule_tree import Schedule
from compiler.ir.traversal import (
    add_guards,
    clone_block,
    count_buffer_uses,
    get_control_expressions,
    get_private_temporaries,
    get_reads,
    get_stores,
    map_stores,
    replace_buffers,
    substitute_block,
)
from compiler.scheduling.steps.base import SingleLoopProgramStep

# The public suffix of the loops and arrays of the odd iteration.
ODD_SUFFIX = "odd"


class Alternate(SingleLoopProgramStep):
    """Unroll a loop by two, so that `arrays` and a second copy of each act as ping-pong buffers.

    for t in range(n):        ->    for t in range(n // 2):
        new = f(u)                      new = f(u); u_twin[1:-1] = new
        u[1:-1] = new                   new_odd = f(u_twin); u[1:-1] = new_odd

    The old values then outlive the update, so `inline` can remove the temporary for the new ones.
    """

    step: Literal["alternate"] = "alternate"
    arrays: list[str] = Field(min_length=1, max_length=64)

    def rewrite_body(self, body: Block) -> Block:
        block_context = BlockContext.from_loop(body, self.loop)
        time_loop = block_context.get_nest(self.loop)
        trip_count = time_loop.stop - time_loop.start
        if not trip_count.is_invariant or Schedule.from_region(
            block_context.wrap_nodes(time_loop)
        ).is_opaque(self.loop):
            raise RecipeError(
                f"loop `{self.loop}` needs a trip count that is constant during a call"
            )
        updates_by_name = {
            update.array.name: update
            for update in find_array_updates(block_context, time_loop, body)
        }
        if invalid_names := [name for name in self.arrays if name not in updates_by_name]:
            raise RecipeError(
                f"`arrays` contains `{invalid_names[0]}`, but no nest in loop `{self.loop}` "
                "overwrites a rectangular region of it",
                hint=f"Arrays that can alternate: {', '.join(updates_by_name) or 'none'}",
            )
        selected = [updates_by_name[name] for name in dict.fromkeys(self.arrays)]
        second_buffers = {update.array: update.second_buffer for update in selected}
        even_iteration = time_loop.start + Affine.from_value(self.loop) * 2
        even = _build_even_iteration(time_loop.body, selected)
        odd = replace_buffers(
            even,
            second_buffers
            | {second_buffer: array for array, second_buffer in second_buffers.items()},
        )
        odd = clone_block(
            odd, ODD_SUFFIX, get_private_temporaries(time_loop.body, count_buffer_uses(body))
        )
        is_odd = trip_count % 2 - 1
        can_be_odd = not is_always_true(is_odd.negate_condition())
        odd = add_guards(
            substitute_block(odd, {self.loop: even_iteration + 1}),
            [time_loop.stop - even_iteration - 2] * can_be_odd,
        )
        pair_loop = Loop(
            self.loop,
            Affine(),
            (trip_count + 1) // 2,
            substitute_block(even, {self.loop: even_iteration}) + odd,
        )
        prologue = (
            node
            for update in selected
            if update.is_only_writer
            for node in update.build_border_copies()
        )
        epilogue = add_guards(
            tuple(
                update.build_copy_back()
                for update in selected
                if can_be_odd and not is_always_true(-trip_count)
            ),
            [guard for guard in (is_odd, trip_count - 1) if not is_always_true(guard)],
        )
        return block_context.splice_nodes(
            body, block_context.get_nest_index(self.loop), *prologue, pair_loop, *epilogue
        )


@dataclass(frozen=True)
class ArrayUpdate:
    """A store, in the nest at `nest_index`, that overwrites each element of `region`."""

    nest_index: int
    store: Store
    region: Sequence[Interval]
    is_only_writer: bool
    name_prefix: str

    @property
    def array(self) -> Buffer:
        return self.store.target.buffer

    @property
    def second_buffer(self) -> Buffer:
        return Buffer(f"{self.name_prefix}_twin", self.array.dtype, self.array.shape)

    def build_border_copies(self) -> Iterator[Node]:
        """Yield the nests that copy the elements outside `region` to the second buffer."""
        full_region = list(map(Interval.from_size, self.array.shape))
        for axis, written in enumerate(self.region):
            sides = {
                "low": Interval.from_size(written.start),
                "high": Interval(written.stop, full_region[axis].stop),
            }
            for side, interval in sides.items():
                region = [*self.region[:axis], interval, *full_region[axis + 1 :]]
                if not interval.is_always_empty:
                    yield _build_copy_nest(
                        self.array, self.second_buffer, region, f"{self.name_prefix}_{side}{axis}"
                    )

    def build_copy_back(self) -> Node:
        full_region = list(map(Interval.from_size, self.array.shape))
        region = self.region if self.is_only_writer else full_region
        return _build_copy_nest(self.second_buffer, self.array, region, f"{self.name_prefix}_back")

    def redirect_store(self, store: Store) -> Store:
        if store.target.buffer != self.array:
            return store
        value = store.value
        if store.reduction:
            value = store.reduction.combine_values(store.target, value)
        return replace(
            store, target=Load(self.second_buffer, store.target.index), value=value, reduction=None
        )


def find_array_updates(
    block_context: BlockContext, time_loop: Loop, body: Block
) -> Iterator[ArrayUpdate]:
    """Yield, for each array that outlives an iteration, the first nest to overwrite most of it."""
    seen = set(get_private_temporaries(time_loop.body, count_buffer_uses(body)))
    for nest_index, nest in enumerate(time_loop.body):
        loops = get_perfect_nest(nest)
        nest_stores = get_stores([nest])
        if (
            not loops
            or list(loops[-1].body) != nest_stores
            or any(map(get_control_expressions, nest_stores))
        ):
            continue
        for store_index, store in enumerate(nest_stores):
            array, region = store.target.buffer, _get_written_region(store, loops)
            other_buffers = [other.target.buffer for other in nest_stores if other is not store]
            other_buffers += [
                load.buffer for other in nest_stores[store_index + 1 :] for load in get_reads(other)
            ]
            if (
                array in seen
                or array in other_buffers
                or not region
                or _reads_own_writes(block_context, time_loop, nest, array)
            ):
                continue
            seen.add(array)
            is_only_writer = (
                sum(other.target.buffer == array for other in get_stores(time_loop.body)) == 1
            )
            yield ArrayUpdate(
                nest_index, store, region, is_only_writer, f"{array.name}_{time_loop.name}"
            )


def _get_written_region(store: Store, loops: list[Loop]) -> list[Interval] | None:
    """Return the box that `store` writes, or None unless it can cover over half of each axis."""
    loop_by_terms, region = {Affine.from_value(loop.name).terms: loop for loop in loops}, []
    for subscript, size in zip(store.target.index, store.target.buffer.shape, strict=True):
        loop = loop_by_terms.pop(subscript.select_terms(subscript.variables).terms, None)
        if not (loop and Interval.from_loop(loop)):
            return None
        offset = subscript - Affine.from_value(loop.name)
        region.append(Interval(loop.start + offset, loop.stop + offset))
        if not offset.is_invariant or is_always_true(size - region[-1].length * 2):
            return None
    return None if loop_by_terms or store.guards else region


def _reads_own_writes(
    block_context: BlockContext, time_loop: Loop, nest: Node, array: Buffer
) -> bool:
    """Return whether `nest` reads elements of `array` that it has written."""
    assert isinstance(nest, Loop)
    return any(
        scheduled.dependence.source.is_write
        and scheduled.dependence.source.element.buffer == array
        and scheduled.distances.has_zero_prefix(len(block_context.outer_loops) + 1)
        for scheduled in get_dependences_in_loop(
            Schedule.from_region(block_context.enter_loop(time_loop).wrap_nodes(nest)), nest.name
        )
    )


def _build_even_iteration(body: Block, selected: list[ArrayUpdate]) -> Block:
    """Return one iteration that reads the original arrays and writes their second buffers."""
    nodes: list[Node] = []
    replacements: dict[Buffer, Buffer] = {}
    for nest_index, node in enumerate(body):
        nest = replace_buffers((node,), replacements)
        for update in (candidate for candidate in selected if candidate.nest_index == nest_index):
            nodes += [] if update.is_only_writer else update.build_border_copies()
            nest = map_stores(nest, update.redirect_store)
            replacements[update.array] = update.second_buffer
        nodes += nest
    return tuple(nodes)


def _build_copy_nest(source: Buffer, target: Buffer, region: Sequence[Interval], name: str) -> Node:
    """Return a nest that copies `region`, which may exceed an array with a small run-time size."""
    loops, index, guards = [], [], []
    for axis, (interval, size) in enumerate(zip(region, source.shape, strict=True)):
        if interval.length == Affine(1):
            index.append(interval.start)
        else:
            # Relative to a run-time start, a border has constant bounds and can be unrolled.
            origin = Affine() if interval.start.is_constant else interval.start
            loops.append(
                Loop(f"{name}_{axis}", interval.start - origin, interval.stop - origin, ())
            )
            index.append(origin + Affine.from_value(loops[-1].name))
        guards += Interval.from_size(size).build_guards(index[-1], interval)
    copy = Store(Load(target, tuple(index)), Load(source, tuple(index)), guards=tuple(guards))
    return BlockContext(tuple(loops), ()).wrap_nodes(copy)[0]
