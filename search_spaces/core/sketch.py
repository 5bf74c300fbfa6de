"""Base classes for sketches: recipe templates for one loop nest, with knobs as parameters."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

from compiler.errors import RecipeError
from compiler.ir.schedule_tree import Schedule
from compiler.ir.traversal import make_unique_name
from compiler.scheduling.steps.base import ScheduleStep
from compiler.scheduling.steps.loop.annotate import Parallel
from compiler.scheduling.steps.loop.reorder import Collapse, Permute, Tile
from compiler.target import Target
from search_spaces.core.loop_nests import Nest

type Choice = int | str
type Point = Mapping[str, Choice]
# Returns a knob's integer value or its SymPy symbol, so a condition is a bool or a formula.
type KnobGetter = Callable[[str], Any]
type KnobKind = Literal[
    "fusion",
    "library",
    "permutation",
    "reduction",
    "storage",
    "symmetry",
    "threads",
    "tile",
    "unroll",
    "vector",
]

# Starting a parallel loop costs about as much as executing this many statements.
MIN_PARALLEL_WORK = 1 << 15


@dataclass(frozen=True)
class Knob:
    """A tunable parameter.

    Attributes:
        stem: What it controls, such as `tile` or `order`.
        kind: Its category. A `library` knob enables a vendor library, and a `threads` knob sets a
            thread count, which is not transferred between targets.
        weight: Its relative share of the search effort.
        subject: The loop or array that it applies to, if any.
        nest: The loop that identifies its nest, if its name needs that to be unique.
        layer: Its layer in a model.
        accepts_any_size: Whether it is a tile size for which every positive integer is valid. Its
            last value then means no tiling.
        name: Its public name: `<stem>_<subject>_of_<nest>_in_<layer>`, without the empty parts.
    """

    stem: str
    kind: KnobKind
    values: tuple[Choice, ...]
    weight: float = 1.0
    subject: str = ""
    nest: str = ""
    layer: str = ""
    accepts_any_size: bool = False
    name: str = field(init=False)

    def __post_init__(self) -> None:
        name = _format_knob_name(self.stem, self.subject, self.nest)
        object.__setattr__(self, "name", qualify_knob_name(name, self.layer))


def _format_knob_name(stem: str, subject: str, nest: str) -> str:
    return stem + (subject and f"_{subject}") + (nest and f"_of_{nest}")


def qualify_knob_name(name: str, layer: str) -> str:
    """Return the name that the knob `name` of `layer` has in a model's space."""
    return name + (layer and f"_in_{layer}")


def build_tile_knob(loop: str, sizes: tuple[int, ...], weight: float = 1.0) -> Knob:
    """Return the knob `tile_<loop>`. Users may also request sizes that are not in `sizes`."""
    return Knob("tile", "tile", sizes, weight, subject=loop, accepts_any_size=True)


class Sketch(ABC):
    """A recipe template that maps the values of its knobs to the steps for one loop nest."""

    def __init__(self, nest: Nest, target: Target) -> None:
        self.nest, self.target = nest, target
        self.lane_count = target.architecture.vector_bytes // nest.item_size

    @staticmethod
    @abstractmethod
    def is_applicable(nest: Nest) -> bool:
        """Return whether `nest` has the structure that this sketch requires."""

    @abstractmethod
    def build_knobs(self) -> list[Knob]:
        """Return the nest's knobs. This is not called for a cold nest, which is not tuned."""

    def build_constraints(self, get_knob: KnobGetter) -> list[Any]:
        """Return the hardware limits, as conditions on the results of `get_knob`."""
        return []

    @abstractmethod
    def compute_initial_points(self) -> list[Point]:
        """Return heuristic points derived from the target's caches and registers, best first.

        There must be at least one, and each must have a value for every knob.
        """

    @abstractmethod
    def build_steps(self, point: Point) -> list[ScheduleStep]:
        """Return the steps for `point`. A cold nest gets its first initial point."""

    def build_nest_knob(
        self,
        stem: str,
        kind: KnobKind,
        values: tuple[Choice, ...],
        weight: float = 1.0,
        array: str = "",
    ) -> Knob:
        """Return a knob that applies to the whole nest, or to its operand `array`."""
        return Knob(stem, kind, values, weight, subject=array, nest=self.nest.knob_qualifier)

    def get_knob_name(self, stem: str, array: str = "") -> str:
        """Return the name of the knob that `build_nest_knob` returns for `stem` and `array`."""
        return _format_knob_name(stem, array, self.nest.knob_qualifier)

    def build_threads_knob(self) -> Knob:
        max_threads = self.target.threads if self.nest.may_use_threads else 1
        counts = [max_threads, max_threads // 2, max_threads // 4, 1]
        return self.build_nest_knob(
            "threads", "threads", sort_unique(count for count in counts if count), 0.3
        )


class ScheduleBuilder:
    """Applies steps to a nest's schedule as they are added, so a sketch can test legality."""

    def __init__(self, nest: Nest) -> None:
        self.schedule: Schedule = nest.schedule
        self.steps: list[ScheduleStep] = []

    def add_step(self, step: ScheduleStep) -> None:
        """Apply and record `step`. Raise `RecipeError` if it is illegal."""
        self.schedule = step.apply(self.schedule)
        self.steps.append(step)

    def try_add_steps(self, *steps: ScheduleStep) -> bool:
        """Add all of `steps`, or none if any is illegal. Return whether steps were added."""
        snapshot = self.schedule, list(self.steps)
        try:
            for step in steps:
                self.add_step(step)
        except RecipeError:
            self.schedule, self.steps = snapshot
        return len(self.steps) > len(snapshot[1])

    def tile_loop_if_needed(self, loop: str, size: int, suffix: str) -> list[str]:
        """Tile `loop`, and return a list that contains the name of the new outer loop.

        The list is empty if one tile would cover the loop, or if its bounds are not affine.
        """
        if size >= len(self.schedule.get_loop_range(loop)) or self.schedule.is_opaque(loop):
            return []
        return [self.tile_loop(loop, size, suffix)]

    def tile_loop(self, loop: str, size: int, suffix: str, offset: int = 0) -> str:
        """Tile `loop`, even into a single tile, and return the name of the new outer loop."""
        outer = self.choose_loop_name(f"{loop}_{suffix}")
        self.add_step(Tile(loop=loop, size=size, outer=outer, offset=offset))
        return outer

    def choose_loop_name(self, stem: str) -> str:
        """Return a loop name that starts with `stem` and that no region uses."""
        return make_unique_name(
            stem, {*self.schedule.loop_names, *self.schedule.external_loop_names}
        )

    def permute_loops(self, loops: list[str]) -> None:
        """Add a `Permute` step, unless `loops` are already in this order."""
        if [name for name in self.schedule.loop_names if name in loops] != loops:
            self.add_step(Permute(loops=loops))

    def try_parallelize(self, loops: Sequence[str], threads: int, dynamic: bool) -> bool:
        """Collapse and parallelise the perfectly nested `loops`. Return whether that is legal."""
        collapse_steps = [Collapse(loops=list(loops))] if len(loops) > 1 else []
        return self.try_add_steps(
            *collapse_steps, Parallel(loop=loops[0], threads=threads, dynamic=dynamic)
        )


def sort_unique(values: Iterable[int]) -> tuple[int, ...]:
    return tuple(sorted(set(values)))


def list_tile_sizes(min_size: int, extent: int) -> tuple[int, ...]:
    """Return the sizes 2^n and 3 * 2^n from `min_size` up, then `extent`, which means no tiling."""
    sizes = (factor << shift for shift in range(48) for factor in (2, 3))
    return sort_unique([*(size for size in sizes if min_size <= size < extent), extent])


def find_nearest_value(values: Sequence[Choice], requested: float) -> int:
    """Return the element of `values` whose ratio to `requested` is closest to 1."""
    return min(map(int, values), key=lambda value: max(value / requested, requested / value))


def snap_to_knob(knob: Knob, requested: Choice) -> Choice:
    """Return `requested` if `knob` allows it, else its nearest nonzero value, else its first."""
    if requested in knob.values:
        return requested
    nonzero_values = [value for value in knob.values if isinstance(value, int) and value]
    return (
        find_nearest_value(nonzero_values, requested)
        if nonzero_values and isinstance(requested, int) and requested
        else knob.values[0]
    )
