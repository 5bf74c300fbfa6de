"""Sibling loop nests, and the dependence distances between their iterations."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from itertools import product
from math import prod

from compiler.analysis.dependences import (
    ScheduledDependence,
    get_dependences_in_loop,
    is_permutable,
)
from compiler.analysis.intervals import Interval
from compiler.errors import RecipeError
from compiler.ir.affine import Affine, build_equality_conditions
from compiler.ir.integer_sets import Domain, get_enclosing_range
from compiler.ir.loop_nests import get_perfect_nest
from compiler.ir.nodes import Block, Buffer, Load, Loop, Node
from compiler.ir.schedule_tree import Schedule, StatementContext, walk_statements
from compiler.ir.traversal import IdentityKey, get_loop_names, get_reads, get_written_buffers


@dataclass(frozen=True)
class BlockContext:
    """A block of a program and its enclosing loops."""

    outer_loops: tuple[Loop, ...]
    block: Block

    @staticmethod
    def from_loop(body: Block, loop: str) -> BlockContext:
        """Return the context of the block that directly contains `loop`."""
        block_context = BlockContext((), body)
        while True:
            nest = block_context.get_nest(loop)
            if nest.name == loop:
                return block_context
            block_context = block_context.enter_loop(nest)

    def get_nest_index(self, loop: str) -> int:
        """Return the index in `block` of the node that is or contains `loop`."""
        for index, node in enumerate(self.block):
            if isinstance(node, Loop) and (
                node.name == loop or loop in _get_nest_loop_names(IdentityKey(node))
            ):
                return index
        raise RecipeError(f"loop `{loop}` is not in a sibling nest of the other loops")

    def get_nest(self, loop: str) -> Loop:
        """Return the node of `block` that is or contains `loop`."""
        node = self.block[self.get_nest_index(loop)]
        assert isinstance(node, Loop)
        return node

    def enter_loop(self, loop: Loop) -> BlockContext:
        return BlockContext((*self.outer_loops, loop), loop.body)

    def wrap_nodes(self, *nodes: Node) -> Block:
        """Return `nodes` wrapped in the enclosing loops, without their siblings."""
        for loop in reversed(self.outer_loops):
            nodes = (replace(loop, body=nodes),)
        return nodes

    def splice_nodes(self, body: Block, index: int, *nodes: Node) -> Block:
        """Return the program `body` with the node at `index` of this block replaced by `nodes`."""
        return self.replace_block(body, (*self.block[:index], *nodes, *self.block[index + 1 :]))

    def replace_block(self, body: Block, block: Block) -> Block:
        """Return the program `body` with this block replaced by `block`."""
        parents = [body, *(loop.body for loop in self.outer_loops)][:-1]
        for loop, parent in zip(self.outer_loops[::-1], parents[::-1], strict=True):
            block = tuple(replace(loop, body=block) if node is loop else node for node in parent)
        return block


@lru_cache(maxsize=4096)
def _get_nest_loop_names(nest: IdentityKey[Loop]) -> frozenset[str]:
    return frozenset(get_loop_names([nest.value]))


class FusionCandidate:
    """A loop nest with `loop` interchanged to the outermost position, for fusion or time tiling."""

    def __init__(self, block_context: BlockContext, nest: Node, name: str) -> None:
        loops = get_perfect_nest(nest)
        names = [loop.name for loop in loops]
        if name not in names:
            raise RecipeError(f"loop `{name}` is not perfectly nested in its nest")
        self.depth, level = len(block_context.outer_loops), names.index(name)
        schedule = Schedule.from_region(block_context.wrap_nodes(nest))
        loop = loops[level]
        interval = Interval.from_loop(loop)
        if not interval or any(map(schedule.is_opaque, names[: level + 1])):
            raise RecipeError(f"loop `{name}` must have bounds that are constant during a call")
        self._dependences = list(get_dependences_in_loop(schedule, names[0]))
        if level and not is_permutable(self._dependences, self.depth, self.depth + level + 1):
            raise RecipeError(f"loop `{name}` cannot be moved to the top of its nest")
        self.original_loop, self._crossed_context = loop, BlockContext(tuple(loops[:level]), ())
        self.loop = replace(loop, body=self._crossed_context.wrap_nodes(*loop.body))
        self.crossed_loops = names[:level]
        self.interval = interval
        self.contexts = list(walk_statements(schedule.tree))
        self.written_buffers = get_written_buffers([nest])

    def replace_loop(self, loop: Loop) -> Block:
        """Return the nest in its original loop order, with `loop` replacing the selected loop."""
        return self._crossed_context.wrap_nodes(loop)

    def get_carried_dependences(self, loop: str | None = None) -> list[ScheduledDependence]:
        """Return the dependences carried by the selected loop, or by the inner `loop`."""
        return [
            scheduled
            for scheduled in self._dependences
            if scheduled.is_carried_by(loop or self.loop.name, self.depth)
        ]

    @property
    def instance_count(self) -> int:
        """The estimated number of statement instances in one execution of the nest."""
        return sum(
            prod(map(context.get_extent, context.loops[self.depth :])) for context in self.contexts
        )

    @cached_property
    def accesses_by_buffer(self) -> dict[Buffer, list[tuple[StatementContext, Load, bool]]]:
        by_buffer: dict[Buffer, list[tuple[StatementContext, Load, bool]]] = {}
        for context in self.contexts:
            statement_accesses = [
                (context.store.target, True),
                *((load, False) for load in dict.fromkeys(get_reads(context.store))),
            ]
            for access, is_write in statement_accesses:
                by_buffer.setdefault(access.buffer, []).append((context, access, is_write))
        return by_buffer


def get_fusion_candidate(block_context: BlockContext, nest: Node, name: str) -> FusionCandidate:
    """Return the cached candidate for loop `name` of `nest`."""
    return _build_fusion_candidate(
        tuple(replace(loop, body=()) for loop in block_context.outer_loops), IdentityKey(nest), name
    )


@lru_cache(maxsize=1024)
def _build_fusion_candidate(
    outer: tuple[Loop, ...], nest: IdentityKey[Node], name: str
) -> FusionCandidate:
    return FusionCandidate(BlockContext(outer, ()), nest.value, name)


def compute_iteration_offsets(
    first: FusionCandidate, second: FusionCandidate, common_depth: int
) -> Iterator[tuple[Buffer, range]]:
    """Yield each buffer on which two nests conflict, and the range of their iteration offsets.

    An offset is the iteration of `first` minus that of `second` for accesses to the same element,
    within one iteration of the `common_depth` outermost loops, at any run-time sizes.
    """
    return _find_offsets(first, second, common_depth, is_estimate=False)


def estimate_reuse_offsets(
    first: FusionCandidate, second: FusionCandidate
) -> Iterator[tuple[Buffer, range]]:
    """Yield the iteration offsets at the hints, including those of pairs of reads."""
    return _find_offsets(first, second, first.depth, is_estimate=True)


def _find_offsets(
    first: FusionCandidate, second: FusionCandidate, common_depth: int, is_estimate: bool
) -> Iterator[tuple[Buffer, range]]:
    get_range = Domain.estimate_value_range if is_estimate else Domain.get_value_range
    offset = Affine.from_value(first.loop.name) - Affine.from_value(f"{second.loop.name}'")
    for buffer, accesses in first.accesses_by_buffer.items():
        ranges = [
            get_range(
                _build_pair_domain(
                    context.domain, access, other.domain, other_access, common_depth
                ),
                offset,
            )
            for (context, access, is_write), (other, other_access, other_is_write) in product(
                accesses, second.accesses_by_buffer.get(buffer, ())
            )
            if is_write or other_is_write or is_estimate
        ]
        if any(ranges):
            yield buffer, get_enclosing_range(ranges)


@lru_cache(maxsize=4096)
def _build_pair_domain(
    domain: Domain, access: Load, other_domain: Domain, other_access: Load, common_depth: int
) -> Domain:
    """Return the iteration pairs that access one element. The second's inner loops are primed."""
    renamed = {
        name: Affine.from_value(f"{name}'") for name in other_domain.variables[common_depth:]
    }
    same_element: Sequence[Affine] = [
        condition
        for subscript, other_subscript in zip(access.index, other_access.index, strict=True)
        for condition in build_equality_conditions(subscript, other_subscript.substitute(renamed))
    ]
    return Domain(
        (*domain.variables, *(f"{name}'" for name in renamed)),
        (
            *domain.conditions,
            *(condition.substitute(renamed) for condition in other_domain.conditions),
            *same_element,
        ),
    )
