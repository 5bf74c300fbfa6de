"""Dependence analysis: the required order of statement instances, and whether a schedule keeps it.

Dependences are computed on demand: their number is quadratic, and most queries need few.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass
from functools import lru_cache
from itertools import product

from compiler.errors import SourcePosition
from compiler.ir.expressions import is_indirect
from compiler.ir.integer_sets import DependenceRelation, DistanceSet, compute_distances
from compiler.ir.nodes import Block, Buffer, Load, Loop
from compiler.ir.routine_calls import is_span_access
from compiler.ir.schedule_tree import (
    Schedule,
    StatementContext,
    StatementIndex,
    index_statements,
    walk_statements,
)
from compiler.ir.traversal import IdentityKey, get_reads, walk_nodes


@dataclass(frozen=True, eq=False)
class Access:
    """A memory access of a statement. Accesses with equal `class_id` differ only in text order."""

    statement_index: int
    element: Load
    is_write: bool
    class_id: int


@dataclass(frozen=True)
class Dependence:
    """Two accesses to one element, at least one a write, regardless of intervening accesses.

    A dependence between updates of the same reduction `is_reorderable`: any order is valid, but the
    updates still cannot run concurrently.
    """

    source: Access
    sink: Access
    relation: DependenceRelation
    is_reorderable: bool

    def __str__(self) -> str:
        source, sink = self.source, self.sink
        if self.is_reorderable:
            return f"several iterations update the same `{source.element}`"
        verbs = {True: "writes", False: "reads"}
        return (
            f"one iteration {verbs[sink.is_write]} `{sink.element}` "
            f"after another {verbs[source.is_write]} that element as `{source.element}`"
        )


@dataclass(frozen=True)
class ScheduledDependence:
    """A dependence with its distance vectors in the common `loops` of a schedule."""

    dependence: Dependence
    loops: tuple[str, ...]
    distances: DistanceSet
    in_text_order: bool
    position: SourcePosition | None

    def is_reversed(self) -> bool:
        """Return whether the schedule can run the sink before the source, which is illegal."""
        if self.dependence.is_reorderable:
            return False
        depth = len(self.loops)
        backwards = any(self.distances.has_direction(level, -1, level) for level in range(depth))
        return backwards or (not self.in_text_order and self.distances.has_zero_prefix(depth))

    def is_carried_by(self, loop: str, outer_depth: int | None = None) -> bool:
        """Return whether the dependence connects two different iterations of `loop`.

        Only pairs within one iteration of the first `outer_depth` loops count. By default those are
        all the loops that enclose `loop`.
        """
        if loop not in self.loops:
            return False
        level = self.loops.index(loop)
        zero_levels = level if outer_depth is None else outer_depth
        return any(self.distances.has_direction(level, sign, zero_levels) for sign in (1, -1))


def get_dependences_in_loop(schedule: Schedule, loop: str) -> Iterator[ScheduledDependence]:
    """Return the dependences among the statements in `loop`."""
    return get_dependences_among(schedule, schedule.get_statements_in_loop(loop))


def get_dependences_among(
    schedule: Schedule, statements: Iterable[StatementContext]
) -> Iterator[ScheduledDependence]:
    statement_index = index_statements(statements)
    return _find_dependences(schedule.source, statement_index, statement_index, statement_index)


def get_dependences_between(
    schedule: Schedule,
    source_indices: Collection[int],
    sink_indices: Collection[int],
    buffer: Buffer | None = None,
) -> Iterator[ScheduledDependence]:
    """Return the dependences from `source_indices` to `sink_indices`, on `buffer` or on all."""
    return _find_dependences(
        schedule.source, schedule.statement_index, source_indices, sink_indices, buffer
    )


def _find_dependences(
    source_block: Block,
    statement_index: StatementIndex,
    source_indices: Collection[int],
    sink_indices: Collection[int],
    buffer: Buffer | None = None,
) -> Iterator[ScheduledDependence]:
    region = _analyze_region(IdentityKey(source_block))
    sources, sinks = (
        region.select_accesses(statement_index, indices)
        for indices in (source_indices, sink_indices)
    )
    for accessed_buffer in [buffer] if buffer else sources:
        for source, sink in product(reversed(sources[accessed_buffer]), sinks[accessed_buffer]):
            if (source.is_write or sink.is_write) and (
                dependence := region.find_dependence(source, sink)
            ):
                yield _map_to_schedule(statement_index, dependence)


def find_carried_dependence(
    schedule: Schedule, loop: str, allow_reductions: bool = False
) -> ScheduledDependence | None:
    """Return a dependence that prevents concurrent iterations of `loop`, or None."""
    for scheduled in get_dependences_in_loop(schedule, loop):
        if not (
            allow_reductions and scheduled.dependence.is_reorderable
        ) and scheduled.is_carried_by(loop):
            return scheduled
    return None


def is_permutable(
    dependences: list[ScheduledDependence], start_level: int, stop_level: int
) -> bool:
    """Return whether the loops from `start_level` to `stop_level` may be tiled and permuted."""
    return not any(
        scheduled.distances.has_direction(level, -1, start_level)
        for scheduled in dependences
        if not scheduled.dependence.is_reorderable
        for level in range(start_level, stop_level)
    )


def _map_to_schedule(
    statement_index: StatementIndex, dependence: Dependence
) -> ScheduledDependence:
    source_text_index, source = statement_index[dependence.source.statement_index]
    sink_text_index, sink = statement_index[dependence.sink.statement_index]
    common_depth = source.get_common_depth(sink)
    distance_set = compute_distances(
        dependence.relation,
        source.domain,
        source.statement.source_iteration,
        sink.domain,
        sink.statement.source_iteration,
        common_depth,
    )
    in_order = source_text_index < sink_text_index
    return ScheduledDependence(
        dependence, source.loops[:common_depth], distance_set, in_order, sink.store.position
    )


class _RegionAnalysis:
    """The accesses of a source region, and a cache of their dependence relations."""

    def __init__(self, region: Block) -> None:
        self._contexts = list(walk_statements(Schedule.from_region(region).tree))
        self._declared_parallel = {
            node.name
            for node in walk_nodes(region)
            if isinstance(node, Loop) and node.annotations.declared_parallel
        }
        self._relation_cache: dict[tuple[int, int, bool], DependenceRelation | None] = {}
        class_ids: dict[object, int] = {}
        self._accesses = [
            [
                Access(index, access, is_write, class_ids.setdefault(class_key, len(class_ids)))
                for access, is_write in [
                    (context.store.target, True),
                    *((load, False) for load in dict.fromkeys(get_reads(context.store))),
                ]
                for class_key in [
                    (context.domain, access, is_write, is_write and context.store.reduction)
                ]
            ]
            for index, context in enumerate(self._contexts)
        ]

    def select_accesses(
        self, statement_index: StatementIndex, indices: Iterable[int]
    ) -> dict[Buffer, list[Access]]:
        """Return the first and last access of each class, which subsume those between them."""
        by_class: dict[object, list[Access]] = defaultdict(list)
        for index in sorted(indices):
            for access in self._accesses[index]:
                by_class[access.class_id, statement_index[index][1].loops].append(access)
        by_buffer: dict[Buffer, list[Access]] = defaultdict(list)
        for equivalent in by_class.values():
            by_buffer[equivalent[0].element.buffer] += dict.fromkeys(
                [equivalent[0], equivalent[-1]]
            )
        return by_buffer

    def find_dependence(self, source: Access, sink: Access) -> Dependence | None:
        source_context = self._contexts[source.statement_index]
        sink_context = self._contexts[sink.statement_index]
        reduction = source.is_write and sink.is_write and source_context.store.reduction
        is_reorderable = bool(reduction) and reduction == sink_context.store.reduction
        key = source.class_id, sink.class_id, source.statement_index < sink.statement_index
        if key not in self._relation_cache:
            # The iterations of a loop share a heap buffer that is private to each in the source.
            trusts_declaration = not is_reorderable and any(
                is_indirect(element)
                and not (is_span_access(element) or element.buffer.role == "heap")
                for element in (source.element, sink.element)
            )
            declared = self._declared_parallel if trusts_declaration else ()
            self._relation_cache[key] = DependenceRelation.from_accesses(
                source_context.domain,
                source.element.index,
                sink_context.domain,
                sink.element.index,
                source_context.get_common_depth(sink_context),
                source.statement_index < sink.statement_index,
                frozenset(
                    level for level, loop in enumerate(source_context.loops) if loop in declared
                ),
            )
        relation = self._relation_cache[key]
        return Dependence(source, sink, relation, is_reorderable) if relation else None


@lru_cache(maxsize=1024)
def _analyze_region(key: IdentityKey[Block]) -> _RegionAnalysis:
    return _RegionAnalysis(key.value)
