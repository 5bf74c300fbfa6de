"""Steps that change the shape and order of loops."""

from dataclasses import replace
from itertools import pairwise
from typing import ClassVar, Literal

from pydantic import Field

from compiler.analysis.dependences import get_dependences_among
from compiler.errors import RecipeError
from compiler.ir.affine import Affine, MinMax
from compiler.ir.nodes import LoopAnnotations
from compiler.ir.schedule_tree import (
    LoopNode,
    Schedule,
    ScheduleNode,
    ScheduleTree,
    build_loop_nest,
    map_statements,
    strip_mine,
    walk_statements,
)
from compiler.ir.signature import MAX_ELEMENTS
from compiler.ir.traversal import make_unique_name
from compiler.scheduling.steps.base import (
    Phase,
    ScheduleStep,
    SingleLoopScheduleStep,
    require_affine,
)

MAX_DEPTH = 32


class Tile(SingleLoopScheduleStep):
    """Split a loop into tiles. The loop keeps its name and runs over one tile.

    for i in range(100):    ->    for i_outer in range(4):
        a[i] = 0                      for i in range(min(32, 100 - 32 * i_outer)):
                                          a[32 * i_outer + i] = 0

    The first tile starts `offset` iterations before the loop, which can align tiles in memory.
    """

    phase: ClassVar = Phase.REORDER
    step: Literal["tile"] = "tile"
    size: int = Field(ge=1, le=MAX_ELEMENTS)
    outer: str | None = Field(default=None, pattern=r"^\w+$", max_length=200)
    offset: int = Field(default=0, ge=0, le=MAX_ELEMENTS)

    @property
    def outer_name(self) -> str:
        return self.outer or f"{self.loop}_outer"

    def apply(self, schedule: Schedule) -> Schedule:
        if (
            max(len(context.loops) for context in schedule.get_statements_in_loop(self.loop))
            >= MAX_DEPTH
        ):
            raise RecipeError(f"loops would be nested more than {MAX_DEPTH} deep")
        require_affine(schedule, [self.loop], "tiled")
        start = schedule.get_loop_bounds(self.loop)[0]
        if any(isinstance(atom, MinMax) for atom, _ in start.terms):
            # Any origin is correct, and this one would split every domain into cases.
            start = start.with_hints
        start -= self.offset % self.size
        loop_node = schedule.get_path(self.loop)[-1]
        inner = map_statements(
            (loop_node,),
            lambda statement: strip_mine(statement, self.loop, self.outer_name, self.size, start),
        )
        return schedule.replace_loop(self.loop, LoopNode(self.outer_name, inner))


class Permute(ScheduleStep):
    """Put nested loops in this order, outermost first. Loops between them stay in place.

    for i in range(m):            ->    for j in range(n):
        for j in range(n): ...              for i in range(m): ...

    Siblings of an inner loop are distributed into new loops, named `i_2`, `i_3` and so on.
    """

    phase: ClassVar = Phase.REORDER
    step: Literal["permute"] = "permute"
    loops: list[str] = Field(min_length=1, max_length=MAX_DEPTH)

    @property
    def loop_names(self) -> list[str]:
        return self.loops

    def apply(self, schedule: Schedule) -> Schedule:
        path = max(map(schedule.get_path, self.loops), key=len)
        names = [loop_node.name for loop_node in path]
        if len(set(self.loops) & set(names)) < len(self.loops):
            raise RecipeError(f"the loops {self.loops} must be distinct and nested in one another")
        requested_order = iter(self.loops)
        order = [next(requested_order) if name in self.loops else name for name in names]
        moved_levels = [level for level, name in enumerate(names) if order[level] != name]
        if not moved_levels:
            return schedule
        band = path[moved_levels[0] : moved_levels[-1] + 1]
        require_affine(schedule, (loop_node.name for loop_node in band), "moved")
        used_names = {*schedule.loop_names, *schedule.external_loop_names}
        before: list[ScheduleNode] = []
        after: list[ScheduleNode] = []
        for level, (outer, inner) in enumerate(pairwise(band)):
            index = next(
                child_index for child_index, child in enumerate(outer.body) if child is inner
            )
            before += _distribute_into_new_loops(band[: level + 1], outer.body[:index], used_names)
            after[:0] = _distribute_into_new_loops(
                band[: level + 1], outer.body[index + 1 :], used_names
            )
        permuted = build_loop_nest(
            [(name, LoopAnnotations()) for name in order[moved_levels[0] : moved_levels[-1] + 1]],
            band[-1].body,
        )
        result = schedule.replace_loop(band[0].name, *before, *permuted, *after)
        dependences = get_dependences_among(
            result, walk_statements((*before, *permuted, *after), tuple(names[: moved_levels[0]]))
        )
        if violated := next(
            (scheduled for scheduled in dependences if scheduled.is_reversed()), None
        ):
            raise RecipeError(
                f"this order would swap two accesses: {violated.dependence}",
                violated.position,
                f"Keep `{band[0].name}` where it is, or reorder only loops inside it.",
            )
        return result


class Skew(ScheduleStep):
    """Skew a loop, so that it starts `factor` later in each iteration of the outer loop `by`.

    for i in range(m):            ->    for i in range(m):
        for j in range(n):                  for j in range(i, n + i):
            f(i, j)                             f(i, j - i)

    The execution order is unchanged, but it can make `permute` legal.
    """

    phase: ClassVar = Phase.REORDER
    step: Literal["skew"] = "skew"
    loop: str
    by: str
    factor: int = Field(default=1, ge=1, le=1024)

    @property
    def loop_names(self) -> list[str]:
        return [self.loop, self.by]

    def apply(self, schedule: Schedule) -> Schedule:
        *outer, loop_node = schedule.get_path(self.loop)
        if self.by not in [ancestor.name for ancestor in outer]:
            raise RecipeError(f"loop `{self.by}` is not around loop `{self.loop}`")
        require_affine(schedule, self.loop_names, "skewed")
        values = {
            self.loop: Affine.from_value(self.loop) - Affine.from_value(self.by) * self.factor
        }
        return schedule.replace_loop(
            self.loop, *map_statements((loop_node,), lambda statement: statement.substitute(values))
        )


class Collapse(ScheduleStep):
    """Merge directly nested loops into one, which takes the first one's name.

    for i in range(4):            ->    for i in range(12):
        for j in range(3): ...              ... with i // 3 and i % 3
    """

    phase: ClassVar = Phase.COLLAPSE
    step: Literal["collapse"] = "collapse"
    loops: list[str] = Field(min_length=2, max_length=MAX_DEPTH)

    @property
    def loop_names(self) -> list[str]:
        return self.loops

    def apply(self, schedule: Schedule) -> Schedule:
        require_affine(schedule, self.loops, "collapsed")
        for outer, inner in pairwise(self.loops):
            child, *others = schedule.get_path(outer)[-1].body
            if others or not isinstance(child, LoopNode) or child.name != inner:
                raise RecipeError(
                    f"loop `{inner}` is not the whole body of loop `{outer}`",
                    hint="Permute the loops so that they are directly nested.",
                )
            schedule = schedule.replace_loop(
                inner, replace(child, annotations=LoopAnnotations(is_collapsed=True))
            )
        return schedule


def _distribute_into_new_loops(
    loops: tuple[LoopNode, ...], body: ScheduleTree, used_names: set[str]
) -> ScheduleTree:
    """Return `body` in renamed copies of `loops`, and add their names to `used_names`."""
    if not body:
        return ()
    renamed = {}
    for loop in loops:
        renamed[loop.name] = make_unique_name(loop.name, used_names)
        used_names.add(renamed[loop.name])
    values = {old: Affine.from_value(new) for old, new in renamed.items()}
    body = map_statements(body, lambda statement: statement.substitute(values))
    return build_loop_nest([(name, LoopAnnotations()) for name in renamed.values()], body)
