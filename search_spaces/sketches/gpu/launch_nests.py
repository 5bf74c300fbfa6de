"""Finds the nests that become kernel launches. The loops around them run on the host."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import takewhile
from math import prod

from compiler.analysis.dependences import find_carried_dependence
from compiler.ir.loop_nests import get_perfect_nest
from compiler.ir.nodes import Program
from compiler.ir.schedule_tree import LoopNode, Schedule, ScheduleTree
from compiler.target import Gpu
from search_spaces.core.loop_nests import Nest, analyze_nest, rank_nests

# With fewer independent iterations than this, a separate launch for each is faster.
MIN_BLOCK_COUNT = 32
# One block executes about this many statements in the time that launching takes.
_LAUNCH_OVERHEAD_WORK = 1 << 13


@dataclass(frozen=True)
class LaunchNest(Nest):
    """A nest whose `perfect_loops` start at the launch. Its `grid_loops` can map to blocks."""

    grid_loops: tuple[str, ...] = ()

    @property
    def serial_loops(self) -> tuple[str, ...]:
        return tuple(loop for loop in self.perfect_loops if loop not in self.grid_loops)

    @property
    def parallelism(self) -> int:
        return prod(self.extents[loop] for loop in self.grid_loops)

    @property
    def work_per_iteration(self) -> int:
        """The number of statement executions in one iteration of the grid loops."""
        host_loops = self.loops[: -len(self.perfect_loops)]
        return self.work // max(
            1, self.parallelism * prod(self.extents[loop] for loop in host_loops)
        )


def find_launch_nests(program: Program, gpu: Gpu) -> list[Nest]:
    """Return the program's launch nests, hottest first."""

    def find_region_launches(schedule: Schedule) -> Iterator[Nest]:
        return _iterate_launch_nests(schedule := replace(schedule, gpu=gpu), schedule.tree, ())

    return rank_nests(program, find_region_launches)


def get_affine_nest(schedule: Schedule, loop_node: LoopNode) -> list[LoopNode]:
    """Return the perfectly nested loops from `loop_node` down that have affine bounds.

    If `loop_node` itself has data-dependent bounds, return it alone.
    """
    loops = get_perfect_nest(loop_node)
    return list(takewhile(lambda loop: not schedule.is_opaque(loop.name), loops)) or [loop_node]


def _iterate_launch_nests(
    schedule: Schedule, tree: ScheduleTree, outer: tuple[LoopNode, ...]
) -> Iterator[LaunchNest]:
    for loop_node in (
        node for node in tree if isinstance(node, LoopNode) and schedule.get_loop_range(node.name)
    ):
        launch = _analyze_launch_nest(schedule, outer, get_affine_nest(schedule, loop_node))
        if _should_run_on_host(launch):
            yield from _iterate_launch_nests(schedule, loop_node.body, (*outer, loop_node))
        else:
            yield launch


def _analyze_launch_nest(
    schedule: Schedule, outer: tuple[LoopNode, ...], perfect_loops: list[LoopNode]
) -> LaunchNest:
    nest = analyze_nest(
        schedule,
        (*outer, *perfect_loops),
        lambda loop: False,
        [loop_node.name for loop_node in outer],
    )
    names = tuple(loop_node.name for loop_node in perfect_loops)
    grid_loops = tuple(
        takewhile(
            lambda loop: not (schedule.is_opaque(loop) or find_carried_dependence(schedule, loop)),
            names,
        )
    )
    if len(names) - len(nest.band) <= len(grid_loops) and len(names) > 1:
        grid_loops += tuple(loop for loop in nest.independent_loops if loop not in grid_loops)
    return LaunchNest(**{**vars(nest), "perfect_loops": names}, grid_loops=grid_loops)


def _should_run_on_host(launch: LaunchNest) -> bool:
    outermost, schedule = launch.perfect_loops[0], launch.schedule
    if schedule.has_data_dependent_bounds(outermost) or not (
        launch.inner_loops or len(launch.perfect_loops) > 1
    ):
        return False
    if launch.grid_loops:
        has_few_blocks = launch.parallelism < MIN_BLOCK_COUNT and bool(launch.inner_loops)
        return (
            has_few_blocks and launch.work_per_iteration > MIN_BLOCK_COUNT * _LAUNCH_OVERHEAD_WORK
        )
    is_single_band = outermost in launch.band and not launch.inner_loops
    return (
        not is_single_band
        and launch.work_per_iteration // launch.extents[outermost] > _LAUNCH_OVERHEAD_WORK
    )
