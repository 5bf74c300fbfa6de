"""Analyses accesses for flattening, non-temporal stores, prefetching and transposition."""

from dataclasses import dataclass
from functools import lru_cache
from math import prod

from compiler.ir.affine import as_size
from compiler.ir.expressions import get_loads, get_variables, is_indirect, strip_index_checks
from compiler.ir.nodes import Block, Buffer, Load
from compiler.ir.schedule_tree import walk_statements
from compiler.ir.traversal import (
    IdentityKey,
    get_accesses,
    get_buffers,
    get_reads,
    get_stores,
    get_written_buffers,
)
from compiler.lowering.nontemporal_stores import can_be_nontemporal
from compiler.scheduling.steps.loop.stage import Prefetch
from compiler.target import Target
from search_spaces.core.loop_nests import Nest

_MIN_NONTEMPORAL_BYTES = 512
_MIN_REUSES_FOR_COPY = 8
_PREFETCH_DISTANCE = 160


@dataclass(frozen=True)
class _RegionArrays:
    """The arrays that a region accesses. `persistent_bytes` excludes its temporaries."""

    read: set[Buffer]
    written: set[Buffer]
    persistent_bytes: int


@lru_cache(maxsize=256)
def _collect_region_arrays(region: IdentityKey[Block]) -> _RegionArrays:
    return _RegionArrays(
        {load.buffer for store in get_stores(region.value) for load in get_reads(store)},
        get_written_buffers(region.value),
        sum(
            buffer.estimated_bytes
            for buffer in get_buffers(region.value)
            if buffer.role != "temporary"
        ),
    )


def _get_region_arrays(nest: Nest) -> _RegionArrays:
    return _collect_region_arrays(IdentityKey(nest.schedule.source))


def is_flattenable(nest: Nest, outer: str, inner: str) -> bool:
    """Return whether each access is contiguous over `outer` and `inner`, or invariant in both."""
    start, stop = nest.schedule.get_loop_bounds(inner)
    length = as_size(stop - start)
    offsets = [access.offset for store in nest.stores for access in get_accesses(store)]
    strides = {(offset.get_size_stride(outer), offset.get_stride(inner)) for offset in offsets}
    return nest.is_rectangular and (length, 1) in strides and strides <= {(length, 1), (0, 0)}


def exceeds_cache(nest: Nest, target: Target) -> bool:
    """Return whether the arrays of the nest's region are too large for the last-level cache."""
    return _get_region_arrays(nest).persistent_bytes > target.l3_bytes // 2


def allows_nontemporal_stores(nest: Nest, loop: str) -> bool:
    """Return whether `loop` writes long contiguous runs of an array that its region never reads."""
    read_buffers = _get_region_arrays(nest).read
    return nest.extents[loop] * nest.item_size >= _MIN_NONTEMPORAL_BYTES and any(
        can_be_nontemporal(store, loop, [])
        and store.target.buffer not in read_buffers
        and store.target.buffer.role != "temporary"
        and get_variables(store.target).issuperset(nest.loops)
        for store in nest.stores
    )


def build_prefetch_steps(nest: Nest, loop: str) -> list[Prefetch]:
    """Return the software prefetches for `loop`.

    Short runs with data-dependent bounds defeat the hardware prefetcher.
    """
    if nest.schedule.is_opaque(loop):
        value_loads = map(strip_index_checks, get_loads(*(store.value for store in nest.stores)))
        # A temporary may be contracted to a scalar.
        contiguous_arrays = {
            load.buffer.name: None
            for load in value_loads
            if load.offset.get_stride(loop) == 1 and load.buffer.role != "temporary"
        }
        return [
            Prefetch(loop=loop, array=name, ahead=loop, distance=_PREFETCH_DISTANCE)
            for name in contiguous_arrays
        ]
    reread = None if nest.is_cold else _find_reread_row(nest)
    return [Prefetch(loop=loop, array=reread[0].name, ahead=reread[1])] if reread else []


def _find_reread_row(nest: Nest) -> tuple[Buffer, str] | None:
    """Return an argument whose row a preceding nest has just read, and the loop over the rows.

    The preceding nest is memory-bound, while this one hits the cache and can prefetch the next row.
    """
    nest_contexts = nest.schedule.get_statements_in_loop(nest.band[-1])
    for context in walk_statements(nest.schedule.tree):
        if context.statement is nest_contexts[0].statement:
            return None
        if depth := context.get_common_depth(nest_contexts[0]):
            row_loop = context.loops[depth - 1]
            cached_buffers = {load.buffer for load in get_reads(context.store)}
            cached_buffers -= _get_region_arrays(nest).written
            for load in (load for store in nest.stores for load in get_loads(store.value)):
                is_row = {row_loop, nest.band[-1]} <= get_variables(load) and not is_indirect(load)
                is_row &= (load.offset.estimate_stride(row_loop) or 0) > 0
                if is_row and load.buffer in cached_buffers and load.buffer.role == "argument":
                    return load.buffer, row_loop
    return None


def find_transpose_candidates(nest: Nest, loop: str) -> list[tuple[Load, int]]:
    """Return (load, axis) for each load that is strided in `loop` and reused by an outer loop."""
    written_buffers, candidates = _get_region_arrays(nest).written, {}
    for load in (load for store in nest.stores for load in get_reads(store)):
        axes = [axis for axis, index in enumerate(load.index) if loop in index.variables]
        if (
            load.offset.get_size_stride(loop) not in (0, 1, -1, None)
            and len(axes) == 1
            and axes[0] < len(load.index) - 1
            and load.buffer not in written_buffers
            and prod(nest.extents[name] for name in set(nest.loops) - get_variables(load))
            >= _MIN_REUSES_FOR_COPY
        ):
            candidates[load.buffer] = load, axes[0]
    return list(candidates.values())
