"""Array contraction: shrinks each temporary to the part that is live at one time."""

from collections import Counter, defaultdict
from dataclasses import replace

from compiler.analysis.access_regions import AccessRegion, StatementAccess
from compiler.analysis.dependences import get_dependences_between
from compiler.ir.affine import Affine, estimate_size
from compiler.ir.nodes import Buffer, Load
from compiler.ir.schedule_tree import (
    AllocateNode,
    LoopNode,
    Schedule,
    ScheduleNode,
    ScheduleTree,
    Statement,
    index_statements,
    walk_statements,
)
from compiler.ir.traversal import get_accesses, get_buffers, map_accesses

_MAX_EXCESS_LENGTH = 1 << 10


def contract_temporaries(schedules: list[Schedule]) -> list[Schedule]:
    """Shrink each single-region temporary, and allocate it in the innermost valid loop."""
    region_counts = Counter(
        buffer for schedule in schedules for buffer in get_buffers(schedule.source)
    )
    private_buffers = {
        buffer
        for buffer, count in region_counts.items()
        if buffer.role == "temporary" and count == 1
    }
    return [_contract_region(schedule, private_buffers) for schedule in schedules]


def _contract_region(schedule: Schedule, private_buffers: set[Buffer]) -> Schedule:
    uses: dict[Buffer, list[StatementAccess]] = defaultdict(list)
    for context in walk_statements(schedule.tree):
        for access in dict.fromkeys(get_accesses(context.store)):
            if access.buffer in private_buffers:
                uses[access.buffer].append(StatementAccess(context, access))
    if not uses:
        return schedule
    live_regions = {
        buffer: _compute_live_region(schedule, buffer_uses) for buffer, buffer_uses in uses.items()
    }
    allocations: dict[tuple[str, ...], list[Buffer]] = defaultdict(list)
    for buffer, region in live_regions.items():
        allocations[region.outer_loops[-1:]].append(replace(buffer, shape=region.shape))

    def redirect_access(access: Load) -> Load:
        region = live_regions.get(access.buffer)
        return (
            Load(replace(access.buffer, shape=region.shape), region.get_relative_index(access))
            if region
            else access
        )

    def visit_node(node: ScheduleNode) -> ScheduleNode:
        if isinstance(node, Statement):
            return replace(node, store=map_accesses(node.store, redirect_access))
        assert isinstance(node, LoopNode), "contraction must precede the storage steps"
        return replace(node, body=add_allocations(node.body, (node.name,)))

    def add_allocations(body: ScheduleTree, loop: tuple[str, ...]) -> ScheduleTree:
        body = tuple(map(visit_node, body))
        return (AllocateNode(tuple(allocations[loop]), body),) if allocations[loop] else body

    return replace(schedule, tree=add_allocations(schedule.tree, ()))


def _compute_live_region(schedule: Schedule, uses: list[StatementAccess]) -> AccessRegion:
    common_loops = uses[0].context.loops[
        : min(uses[0].context.get_common_depth(use.context) for use in uses)
    ]
    indices = index_statements(use.context for use in uses)
    dependences = (
        list(get_dependences_between(schedule, indices, indices, uses[0].access.buffer))
        if common_loops
        else []
    )
    depth = next(
        (
            level
            for level, loop in enumerate(common_loops)
            if any(scheduled.is_carried_by(loop) for scheduled in dependences)
        ),
        len(common_loops),
    )
    # An allocation cannot be inserted between collapsed loops.
    while (
        0 < depth < len(common_loops)
        and schedule.get_path(common_loops[depth])[-1].annotations.is_collapsed
    ):
        depth -= 1
    region = AccessRegion.from_accesses(uses, common_loops[:depth])
    has_opaques = any(
        value.opaques for use in uses for value in (*use.access.index, *use.context.store.guards)
    )
    return _clip_to_buffer(region, uses[0].access.buffer) if has_opaques else region


def _clip_to_buffer(region: AccessRegion, buffer: Buffer) -> AccessRegion:
    """Keep each axis whole whose indices seem to range far beyond it, as opaque ones may."""
    origin, shape = list(region.origin), list(region.shape)
    for axis, size in enumerate(buffer.shape):
        if estimate_size(shape[axis]) > 2 * estimate_size(size) + _MAX_EXCESS_LENGTH:
            origin[axis], shape[axis] = Affine(), size
    return replace(region, origin=tuple(origin), shape=tuple(shape))
