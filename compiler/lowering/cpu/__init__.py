"""Lowers a schedule to the plain loops that the C printer accepts."""

from functools import lru_cache, partial

from compiler.ir.nodes import Block
from compiler.ir.passes import PassList, run_passes
from compiler.ir.schedule_tree import Schedule, ScheduleTree
from compiler.ir.traversal import IdentityKey
from compiler.lowering.bounds import derive_bounds
from compiler.lowering.cpu.index_set_splitting import split_index_sets
from compiler.lowering.cpu.parallel_work import annotate_heap_work, annotate_parallel_work
from compiler.lowering.cpu.scalable_vectors import promote_with_accumulators, select_scalable_loops
from compiler.lowering.cpu.scalar_replacement import promote_to_registers
from compiler.lowering.cpu.wide_sums import split_wide_sums
from compiler.lowering.expand_annotations import expand_annotations
from compiler.lowering.remainder_versioning import specialize_remainders
from compiler.target import Architecture


def get_cpu_passes(architecture: Architecture) -> PassList[Block]:
    """Return the passes that follow `derive_bounds` for `architecture`."""
    vector_bytes = architecture.fixed_width.vector_bytes
    select_loops = partial(select_scalable_loops, fixed_bytes=vector_bytes)
    promote = promote_with_accumulators if architecture.is_scalable else promote_to_registers
    return {
        "specialize_remainders": specialize_remainders,
        "split_index_sets": split_index_sets,
        **({"select_scalable_loops": select_loops} if architecture.is_scalable else {}),
        "expand_annotations": expand_annotations,
        "split_wide_sums": partial(split_wide_sums, vector_bytes=vector_bytes),
        "promote_to_registers": promote,
    }


def lower_for_cpu(schedule: Schedule, architecture: Architecture) -> Block:
    return _lower_cached(IdentityKey(schedule.source), schedule.tree, architecture)


# A trial leaves some regions unchanged. `source` is part of the key because trees compare equal
# even if their source positions differ.
@lru_cache(maxsize=128)
def _lower_cached(
    source: IdentityKey[Block], tree: ScheduleTree, architecture: Architecture
) -> Block:
    block = derive_bounds(annotate_parallel_work(tree))
    return annotate_heap_work(run_passes(get_cpu_passes(architecture), block))
