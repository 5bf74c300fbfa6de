"""Steps that keep a loop's data in local storage, or prefetch it."""

from dataclasses import replace
from typing import ClassVar, Literal

from pydantic import Field

from compiler.errors import RecipeError
from compiler.ir.affine import Affine
from compiler.ir.expressions import (
    get_loads,
    get_variables,
    is_indirect,
    strip_index_checks,
    substitute_load,
)
from compiler.ir.nodes import Buffer, Call, Load, Reduction, Store
from compiler.ir.operations import Operation
from compiler.ir.routine_calls import is_routine_call
from compiler.ir.schedule_tree import AllocateNode, Schedule, Statement, map_statements, walk_tree
from compiler.ir.signature import MAX_ELEMENTS
from compiler.ir.traversal import get_accesses
from compiler.scheduling.staging.local_buffers import Layout, LocalCopy
from compiler.scheduling.staging.shared_memory import (
    SharedCopy,
    accumulate_per_thread,
    is_shared_by_thread_group,
)
from compiler.scheduling.steps.base import Phase, SingleLoopScheduleStep, get_uncollapsed_loop


class Stage(SingleLoopScheduleStep):
    """Copy the part of an array that a loop uses to local storage, and back if it is written.

    for i in range(m):            ->    B_local = B[k0 : k0 + 256, j0 : j0 + 32].copy()
        ... B[k0 + k, j0 + j]           for i in range(m):
                                            ... B_local[k, j]

    `order` lists the copy's axes, outermost first. With `panel`, the last of them is split into
    panels of that many elements, and each panel is stored whole before the next. With
    `indexed_by`, only the accesses whose index uses that loop go to the copy. `pad` lengthens the
    copy's rows.

    Around a GPU's threads the copy is in shared memory, and each thread copies `vector` elements
    at a time.
    """

    phase: ClassVar = Phase.STORE
    step: Literal["stage"] = "stage"
    array: str
    order: list[int] | None = None
    panel: int | None = Field(default=None, ge=1, le=MAX_ELEMENTS)
    indexed_by: str | None = None
    pad: int = Field(default=0, ge=0, le=64)
    vector: int = Field(default=1, ge=1, le=16)

    def apply(self, schedule: Schedule) -> Schedule:
        def is_selected(access: Load, _: Store | None) -> bool:
            is_indexed = self.indexed_by is None or self.indexed_by in get_variables(access)
            return access.buffer.name == self.array and is_indexed

        available = _get_external_buffers(schedule, self.loop)
        if self.array not in available:
            raise RecipeError(
                f"loop `{self.loop}` uses no array `{self.array}`",
                hint=f"Its arrays: {', '.join(available)}",
            )
        axes = list(range(len(available[self.array].shape)))
        if sorted(self.order or axes) != axes or (self.panel and not axes):
            raise RecipeError(f"the layout must order the axes of `{self.array}`, which are {axes}")
        layout = Layout(tuple(self.order or axes), self.panel, self.pad)
        if is_shared_by_thread_group(schedule, self.loop):
            return SharedCopy(schedule, self.loop, is_selected).stage_in_shared_memory(
                layout, self.vector
            )
        return LocalCopy(schedule, self.loop, is_selected).stage_array(layout)


class Accumulate(SingleLoopScheduleStep):
    """Sum into local storage during a loop, and add that to the array afterwards.

    for k in range(n):                ->    C_local = zeros(16)
        for j in range(16):                 for k in range(n):
            C[i, j] += f(k, j)                  for j in range(16): C_local[j] += f(k, j)
                                            C[i, :16] += C_local

    With no `array`, this applies to every reduction in the loop. A tile whose loops are all
    fully unrolled stays in registers. `prefetch` fetches the array's tile while the loop runs.
    With `epilogue`, a finished tile also does its part of the next nest, if that is cheap,
    elementwise, and the only one to read the array.
    """

    phase: ClassVar = Phase.STORE
    step: Literal["accumulate"] = "accumulate"
    array: str | None = None
    prefetch: bool = False
    epilogue: bool = False

    def apply(self, schedule: Schedule) -> Schedule:
        available = _get_external_buffers(schedule, self.loop)
        reduced: dict[tuple[Buffer, Reduction], None] = {}
        for context in schedule.get_statements_in_loop(self.loop):
            buffer, reduction = context.store.target.buffer, context.store.reduction
            if reduction and buffer.name in available and self.array in (None, buffer.name):
                reduced[buffer, reduction] = None
        if not reduced:
            array_clause = f" into `{self.array}`" if self.array else ""
            raise RecipeError(
                f"loop `{self.loop}` holds no reduction{array_clause}",
                hint="Use `stage` for other writes.",
            )
        for buffer, reduction in reduced:
            schedule = self._accumulate_buffer(schedule, buffer, reduction)
            if self.epilogue and not schedule.gpu:
                schedule = replace(schedule, epilogue_buffers=(*schedule.epilogue_buffers, buffer))
        return schedule

    def _accumulate_buffer(
        self, schedule: Schedule, buffer: Buffer, reduction: Reduction
    ) -> Schedule:
        def is_selected(access: Load, writer: Store | None) -> bool:
            return access.buffer == buffer and writer is not None and writer.reduction == reduction

        if is_shared_by_thread_group(schedule, self.loop):
            return accumulate_per_thread(schedule, self.loop, buffer, reduction)
        prefetch = self.prefetch and not schedule.gpu
        return LocalCopy(schedule, self.loop, is_selected).accumulate_locally(reduction, prefetch)


class Prefetch(SingleLoopScheduleStep):
    """While a loop reads an array, fetch what it will read `distance` iterations of `ahead` later.

    for i in range(m):            ->    for i in range(m):
        for j in range(n):                  for j in range(n):
            ... x[i, j]                         prefetch(x[i + 1, j]); ... x[i, j]
    """

    phase: ClassVar = Phase.HINT
    device: ClassVar = "cpu"
    step: Literal["prefetch"] = "prefetch"
    array: str
    ahead: str
    distance: int = Field(default=1, ge=1, le=1 << 20)

    @property
    def loop_names(self) -> list[str]:
        return [self.loop, self.ahead]

    def apply(self, schedule: Schedule) -> Schedule:
        *outer, loop_node = schedule.get_path(self.loop)
        array = _get_external_buffers(schedule, self.loop).get(self.array)
        candidates = (
            (context.statement, load)
            for context in schedule.get_statements_in_loop(self.loop)
            if not is_routine_call(context.store)
            for load in map(strip_index_checks, get_loads(context.store.value))
            if load.buffer == array and not is_indirect(load) and self.ahead in get_variables(load)
        )
        reader, load = next(candidates, (None, None))
        if not (
            load and self.ahead in [enclosing_loop.name for enclosing_loop in (*outer, loop_node)]
        ):
            raise RecipeError(
                f"loop `{self.loop}` reads no `{self.array}` that is indexed by a loop "
                f"`{self.ahead}` at or around it"
            )
        future_element = substitute_load(
            load, {self.ahead: Affine.from_value(self.ahead) + self.distance}
        )

        def add_prefetch(statement: Statement) -> Statement:
            value = Call(
                Operation.PREFETCH,
                (statement.store.value, future_element),
                statement.store.value.dtype,
            )
            return (
                replace(statement, store=replace(statement.store, value=value))
                if statement is reader
                else statement
            )

        return schedule.replace_loop(self.loop, *map_statements((loop_node,), add_prefetch))


def _get_external_buffers(schedule: Schedule, loop: str) -> dict[str, Buffer]:
    """Return, by name, the buffers that `loop` uses and that outlive it.

    Raise `RecipeError` if storage cannot be placed around the loop.
    """
    loop_node = get_uncollapsed_loop(schedule, loop)
    if vector_loop := next(
        (ancestor for ancestor in schedule.get_path(loop)[:-1] if ancestor.annotations.lanes > 1),
        None,
    ):
        raise RecipeError(
            f"loop `{loop}` is inside the vectorised loop `{vector_loop.name}`",
            hint=f"Place the storage around `{vector_loop.name}`, or further out.",
        )
    allocated = {
        buffer
        for node in walk_tree(loop_node.body)
        if isinstance(node, AllocateNode)
        for buffer in node.buffers
    }
    used = (
        access.buffer
        for context in schedule.get_statements_in_loop(loop)
        for access in get_accesses(context.store)
    )
    return {buffer.name: buffer for buffer in used if buffer not in allocated}
