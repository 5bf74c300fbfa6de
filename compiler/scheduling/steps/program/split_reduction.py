"""The step that splits a reduction into independent partial results (rfactor)."""

from dataclasses import replace
from functools import partial
from itertools import takewhile
from typing import ClassVar, Literal

from pydantic import Field

from compiler.analysis.access_regions import is_in_range
from compiler.analysis.intervals import Interval
from compiler.analysis.sibling_nests import BlockContext, FusionCandidate, get_fusion_candidate
from compiler.arithmetic import ceil_div
from compiler.errors import RecipeError
from compiler.ir.affine import Affine, build_range_conditions
from compiler.ir.expressions import get_loads, get_variables, is_speculatable
from compiler.ir.integer_sets import Domain, get_enclosing_interval
from compiler.ir.nodes import Block, Buffer, Const, Expr, Load, Loop, Node, Store
from compiler.ir.traversal import (
    add_guards,
    get_buffers,
    get_stores,
    make_unique_name,
    map_stores,
    substitute_block,
)
from compiler.scheduling.steps.base import SingleLoopProgramStep

_CHUNKS_PER_PART, _MIN_CHUNK_SIZE, _MAX_CHUNK_SIZE = 16, 16, 1 << 14


class SplitReduction(SingleLoopProgramStep):
    """Split a loop into `parts` that reduce into separate arrays, and combine those afterwards.

    for i in range(n): s += f(i)    ->    for i_part in range(2):
                                              for i in range(n // 2): s_part[i_part] += f(...)
                                          s += s_part[0] + s_part[1]

    The new loop `LOOP_part` can run in parallel. It may go `around` a loop that this one is
    perfectly nested in. If the trip count is a run-time size, equal parts would have non-affine
    bounds, so each part iterates over every `parts`-th chunk in another new loop `LOOP_chunk`.
    """

    supports_heap_buffers: ClassVar = True
    step: Literal["split_reduction"] = "split_reduction"
    parts: int = Field(ge=2, le=1024)
    around: str | None = None

    @property
    def loop_names(self) -> list[str]:
        return [self.loop, self.around or self.loop]

    def rewrite_body(self, body: Block) -> Block:
        block_context = BlockContext.from_loop(body, self.around or self.loop)
        nest_index = block_context.get_nest_index(self.around or self.loop)
        candidate = get_fusion_candidate(block_context, block_context.block[nest_index], self.loop)
        part = Affine.from_value(f"{self.loop}_part")
        inner, init_nests, combine_nests = candidate.loop.body, [], []
        used_names = [buffer.name for buffer in get_buffers(body)]
        for index, update in enumerate(find_carried_reductions(candidate)):
            used_names.append(make_unique_name(f"{update.target.buffer.name}_part", used_names))
            results = _PartialResults(block_context, candidate, update, used_names[-1], self.parts)
            inner = map_stores(inner, partial(results.redirect_store, part=part))
            init_nests.append(results.build_init_nest(f"{self.loop}_fill{index}"))
            combine_nests.append(results.build_combine_nest(f"{self.loop}_join{index}"))
        part_loop = self._build_part_loop(replace(candidate.loop, body=inner), candidate.interval)
        return block_context.splice_nodes(body, nest_index, *init_nests, part_loop, *combine_nests)

    def _build_part_loop(self, loop: Loop, interval: Interval) -> Loop:
        chunk_size = self._compute_chunk_size(interval)
        chunk_count = interval.count_tiles(chunk_size * self.parts)
        loops = [Loop(f"{self.loop}_part", Affine(), Affine(self.parts), ())]
        chunk = Affine.from_value(loops[0].name)
        if not interval.length.is_constant:
            loops.append(Loop(f"{self.loop}_chunk", Affine(), chunk_count, ()))
            chunk += Affine.from_value(loops[1].name) * self.parts
        iteration = interval.start + chunk * chunk_size + Affine.from_value(self.loop)
        stop = interval.start + chunk_count * self.parts * chunk_size
        guards = interval.build_guards(iteration, Interval(interval.start, stop))
        body = add_guards(substitute_block(loop.body, {self.loop: iteration}), guards)
        chunk_loop = replace(loop, start=Affine(), stop=Affine(chunk_size), body=body)
        return replace(loops[0], body=BlockContext(tuple(loops[1:]), ()).wrap_nodes(chunk_loop))

    def _compute_chunk_size(self, interval: Interval) -> int:
        """Return the number of consecutive iterations that one part runs."""
        part_size = max(1, ceil_div(interval.extent, self.parts))
        if interval.length.is_constant:
            return part_size
        balanced_size = 1 << (part_size // _CHUNKS_PER_PART).bit_length() >> 1
        return min(part_size, _MAX_CHUNK_SIZE, max(_MIN_CHUNK_SIZE, balanced_size))


def find_carried_reductions(candidate: FusionCandidate) -> list[Store]:
    """Return one update of each array that the loop reduces into. Raise on other dependences."""
    carried = candidate.get_carried_dependences()
    if blocking := next(
        (scheduled for scheduled in carried if not scheduled.dependence.is_reorderable), None
    ):
        raise RecipeError(
            f"loop `{candidate.loop.name}` is more than a reduction: {blocking.dependence}",
            blocking.position,
        )
    updates = []
    for buffer in dict.fromkeys(scheduled.dependence.sink.element.buffer for scheduled in carried):
        if buffer.role == "heap":
            raise RecipeError(f"the size of `{buffer.name}` depends on data")
        first, *_ = uses = candidate.accesses_by_buffer[buffer]
        if not all(
            is_write and context.store.reduction == first[0].store.reduction
            for context, _, is_write in uses
        ):
            raise RecipeError(
                f"loop `{candidate.loop.name}` does more with `{buffer.name}` than reduce into it"
            )
        updates.append(first[0].store)
    if not updates:
        raise RecipeError(f"loop `{candidate.loop.name}` holds no reduction over its iterations")
    return updates


def get_varying_axes(candidate: FusionCandidate, update: Store, depth: int) -> list[int]:
    """Return the axes of the target of `update` whose subscripts vary within the loop."""
    outer = set(candidate.contexts[0].loops[:depth])
    indices = [access.index for _, access, _ in candidate.accesses_by_buffer[update.target.buffer]]
    return [
        axis
        for axis, subscript in enumerate(update.target.index)
        if subscript.opaques
        or not subscript.variables <= outer
        or any(other[axis] != subscript for other in indices)
    ]


def _get_hoistable_conditions(
    candidate: FusionCandidate, outer: Domain
) -> tuple[tuple[Affine, ...], tuple[Expr, ...]]:
    """Return the guards and predicates common to the whole loop that are safe outside it.

    They may be the exit conditions of outer loops.
    """
    first, *others = get_stores(candidate.loop.body)
    names = set(outer.variables)
    guards = [
        guard
        for guard in first.guards
        if guard.variables <= names and all(guard in other.guards for other in others)
    ]
    guarded_domain = outer.add_conditions(*guards)

    def is_hoistable(test: Expr) -> bool:
        is_outer = get_variables(test) <= names and all(
            test in other.predicates for other in others
        )
        return (
            is_outer
            and is_speculatable(test)
            and all(is_in_range(guarded_domain, load) for load in get_loads(test))
        )

    return tuple(guards), tuple(takewhile(is_hoistable, first.predicates))


class _PartialResults:
    """The partial results of one array, with a separate set for each outer loop iteration."""

    def __init__(
        self,
        block_context: BlockContext,
        candidate: FusionCandidate,
        update: Store,
        name: str,
        part_count: int,
    ) -> None:
        self._update, self._part_count = update, part_count
        self._axes = get_varying_axes(candidate, update, len(block_context.outer_loops))
        self._sizes = [update.target.buffer.shape[axis] for axis in self._axes]
        domain = Domain()
        for loop in block_context.outer_loops:
            domain = domain.add_loop(loop.name, loop.start, loop.stop)
        intervals = {
            variable: get_enclosing_interval([(domain, variable)])
            for variable in map(Affine.from_value, domain.variables)
        }
        self._guards, self._predicates = _get_hoistable_conditions(candidate, domain)
        # Where no update runs, the target's index may be out of range.
        for axis, (subscript, size) in enumerate(
            zip(update.target.index, update.target.buffer.shape, strict=True)
        ):
            self._guards += () if axis in self._axes else build_range_conditions(subscript, 0, size)
        self._prefix = tuple(variable - start for variable, (start, _) in intervals.items())
        outer_shape = (length for _, length in intervals.values())
        self._buffer = Buffer(name, update.target.dtype, (*outer_shape, part_count, *self._sizes))

    def redirect_store(self, store: Store, part: Affine) -> Store:
        if store.target.buffer != self._update.target.buffer:
            return store
        return replace(
            store,
            target=self._build_element(part, [store.target.index[axis] for axis in self._axes]),
        )

    def build_init_nest(self, name: str) -> Node:
        assert self._update.reduction
        part, *index = self._build_loop_variables(name)
        return self._build_nest(
            name,
            Store(
                self._build_element(part, index),
                Const(self._update.reduction.identity, self._buffer.dtype),
            ),
        )

    def build_combine_nest(self, name: str) -> Node:
        part, *index = self._build_loop_variables(name)
        subscript_by_axis, target = dict(zip(self._axes, index, strict=True)), self._update.target
        result = Load(
            target.buffer,
            tuple(
                subscript_by_axis.get(axis, subscript)
                for axis, subscript in enumerate(target.index)
            ),
        )
        return self._build_nest(
            name, Store(result, self._build_element(part, index), self._update.reduction)
        )

    def _build_element(self, part: Affine, index: list[Affine]) -> Load:
        return Load(self._buffer, (*self._prefix, part, *index))

    def _build_loop_variables(self, name: str) -> list[Affine]:
        return [Affine.from_value(f"{name}_{level}") for level in range(len(self._axes) + 1)]

    def _build_nest(self, name: str, store: Store) -> Node:
        node: Node = replace(store, guards=self._guards, predicates=self._predicates)
        for level, size in reversed(list(enumerate([self._part_count, *self._sizes]))):
            node = Loop(f"{name}_{level}", Affine(), Affine.from_value(size), (node,))
        return node
