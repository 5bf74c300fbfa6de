"""Base classes and legality checks common to all steps."""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from enum import IntEnum
from typing import ClassVar

from pydantic import BaseModel, ConfigDict

from compiler.errors import RecipeError
from compiler.ir.nodes import Block
from compiler.ir.schedule_tree import LoopNode, Schedule
from compiler.target import Device


class Phase(IntEnum):
    """Steps are applied phase by phase, so each is checked against the final loop structure."""

    RESTRUCTURE = 0  # Rewrite the program.
    REORDER = 1  # Split, permute and skew loops.
    COLLAPSE = 2  # Merge nested loops.
    ANNOTATE = 3  # Choose how each loop runs.
    STORE = 4  # Add local buffers.
    HINT = 5  # Change when or in which layout data is loaded.
    REPLACE = 6  # Replace a nest by a library call.


class Step(BaseModel, ABC):
    """One validated entry of a recipe."""

    model_config = ConfigDict(frozen=True, extra="forbid", strict=True)

    phase: ClassVar[Phase]
    # The only device that supports the step, or None if all do.
    device: ClassVar[Device | None] = None

    @property
    @abstractmethod
    def loop_names(self) -> list[str]:
        """The existing loops that the step names."""


class ProgramStep(Step):
    """A step that rewrites the program. Later steps apply to the rewritten program."""

    phase: ClassVar = Phase.RESTRUCTURE
    # Whether the step is valid on heap buffers, because it does not rely on their shapes.
    supports_heap_buffers: ClassVar[bool] = False

    @abstractmethod
    def rewrite_body(self, body: Block) -> Block:
        """Return the rewritten body. Raise `RecipeError` if the kernel's result would change."""


class ScheduleStep(Step):
    """A step that transforms the schedule of one region."""

    @abstractmethod
    def apply(self, schedule: Schedule) -> Schedule:
        """Return the transformed schedule. Raise `RecipeError` if the result would change."""


class SingleLoopMixin(Step):
    """A step with a `loop` field."""

    loop: str

    @property
    def loop_names(self) -> list[str]:
        return [self.loop]


class SingleLoopScheduleStep(SingleLoopMixin, ScheduleStep):
    """A schedule step that applies to one loop."""


class SingleLoopProgramStep(SingleLoopMixin, ProgramStep):
    """A program step that applies to one loop."""


def require_affine(schedule: Schedule, names: Iterable[str], action: str) -> None:
    """Raise `RecipeError` if any of the loops `names` has data-dependent bounds."""
    if opaque_loop := next(filter(schedule.is_opaque, names), None):
        raise RecipeError(
            f"loop `{opaque_loop}` cannot be {action}: its bounds are data-dependent",
            hint="Transform the loops around it or inside it.",
        )


def get_uncollapsed_loop(schedule: Schedule, name: str) -> LoopNode:
    """Return loop `name`. Raise `RecipeError` if it is collapsed into another loop."""
    *outer, loop_node = schedule.get_path(name)
    if loop_node.annotations.is_collapsed:
        head = next(
            ancestor for ancestor in reversed(outer) if not ancestor.annotations.is_collapsed
        )
        raise RecipeError(
            f"loop `{name}` is collapsed into `{head.name}`", hint=f"Name `{head.name}` instead."
        )
    return loop_node
