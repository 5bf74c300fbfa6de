"""Lowers a schedule to GPU launches and the code that each of their threads runs.

A thread group is the block or the warp that runs one iteration of the loops bound to `blocks` or
`warps`.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import lru_cache

from compiler.ir.nodes import Block, Launch
from compiler.ir.passes import PassList, run_passes
from compiler.ir.schedule_tree import Schedule, ScheduleTree
from compiler.ir.traversal import IdentityKey, map_children
from compiler.lowering.bounds import derive_bounds
from compiler.lowering.expand_annotations import expand_annotations
from compiler.lowering.gpu.barriers import insert_barriers
from compiler.lowering.gpu.kernel_outlining import outline_kernels
from compiler.lowering.gpu.register_promotion import promote_thread_private
from compiler.lowering.gpu.thread_mapping import map_to_threads
from compiler.lowering.gpu.vector_accesses import vectorize_accesses
from compiler.lowering.remainder_versioning import specialize_remainders
from compiler.target import Gpu


def get_gpu_passes(gpu: Gpu) -> PassList[Block]:
    """Return the passes that follow `derive_bounds` for `gpu`."""

    def promote_to_registers(launch: Launch) -> Block:
        register_count = gpu.get_registers_per_thread(launch.threads * launch.groups_per_block)
        return promote_thread_private(launch.body, launch.threads, register_count)

    def synchronize_threads(launch: Launch) -> Block:
        return insert_barriers(launch.body) if launch.threads > 1 else launch.body

    return {
        "specialize_remainders": specialize_remainders,
        "expand_annotations": expand_annotations,
        "outline_kernels": outline_kernels,
        "map_to_threads": _create_launch_pass(
            lambda launch: map_to_threads(launch.body, launch.threads)
        ),
        "promote_thread_private": _create_launch_pass(promote_to_registers),
        "insert_barriers": _create_launch_pass(synchronize_threads),
        "vectorize_accesses": _create_launch_pass(lambda launch: vectorize_accesses(launch.body)),
    }


def _create_launch_pass(build_body: Callable[[Launch], Block]) -> Callable[[Block], Block]:
    """Return a pass that replaces the body of each launch with `build_body(launch)`."""

    def visit_block(block: Block) -> Block:
        return tuple(
            replace(node, body=build_body(node))
            if isinstance(node, Launch)
            else map_children(node, visit_block)
            for node in block
        )

    return visit_block


def lower_for_gpu(schedule: Schedule, gpu: Gpu) -> Block:
    return _lower_cached(IdentityKey(schedule.source), schedule.tree, gpu)


@lru_cache(maxsize=128)
def _lower_cached(source: IdentityKey[Block], tree: ScheduleTree, gpu: Gpu) -> Block:
    return run_passes(get_gpu_passes(gpu), derive_bounds(tree))
