"""A program's search space: the knobs of its nests' sketches, within the user's restrictions."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import zip_longest
from math import prod
from random import Random
from typing import Any

from compiler.ir.heap_arrays import reject_heap_buffers
from compiler.ir.nodes import Program
from compiler.ir.routine_calls import reject_routine_calls
from compiler.ir.symbolic_sizes import build_symbol
from compiler.scheduling.recipe import Recipe
from compiler.scheduling.steps.loop.library import LIBRARIES
from compiler.target import Target
from search_spaces.core.constraints import (
    Constraint,
    SpaceError,
    remove_forbidden_values,
    repair_point,
    satisfy_constraints,
)
from search_spaces.core.sketch import Choice, Knob, KnobGetter, Point, snap_to_knob
from search_spaces.model_space import ModelPlan
from search_spaces.plans import Plan, PlanCache

# At most this many structural knobs each get an initial point with their default toggled.
_MAX_TOGGLED_KNOBS = 3
# A tile size that covers a loop of any extent.
_UNTILED_SIZE = 1 << 48
# `find_similar_point` tries every value of at most this many knobs.
_MAX_MATCHED_KNOBS = 24


class SearchSpace:
    """The knobs, constraints and initial points of one program on one target.

    Structural knobs determine which nests exist. Nests that have the same name in different plans
    share their knobs.
    """

    def __init__(
        self,
        program: Program,
        target: Target,
        narrowing: Mapping[str, Sequence[Choice]] | None = None,
        constraints: Sequence[str] = (),
        sizes: Mapping[str, int] | None = None,
        libraries: Collection[str] = (),
    ) -> None:
        if target.gpu:
            reject_heap_buffers(program)
            reject_routine_calls(program)
        self._plans = (
            ModelPlan(
                program.network, lambda layer: SearchSpace(layer, target, libraries=libraries)
            )
            if program.network
            else PlanCache(program, target, LIBRARIES[target.device] in libraries)
        )
        default_plan = self._plans.get_plan({})
        toggles = [
            {knob.name: 0 if default else knob.values[len(knob.values) // 2]}
            for knob, default in default_plan.structural_defaults.items()
            if 0 in knob.values and knob.kind != "library"
        ][:_MAX_TOGGLED_KNOBS]
        library_choices = {
            knob.name: 1 for knob in default_plan.structural_defaults if knob.kind == "library"
        }
        changes: list[Point] = [*toggles, library_choices] if library_choices else [*toggles]
        plans = [default_plan, *(self._plans.get_plan(change) for change in changes)]
        knobs_by_name: dict[str, Knob] = {}
        for knob in (knob for plan in plans for knob in plan.knobs):
            knobs_by_name.setdefault(knob.name, knob)
        self.knobs = _narrow_knobs(list(knobs_by_name.values()), narrowing or {})
        self._initial_plans = plans
        self._user_constraints = user_constraints = [
            Constraint.parse(text, self.knobs, sizes or {}) for text in constraints
        ]
        self.initial_points = tuple(self._iterate_initial_points(plans))
        self.knobs = [remove_forbidden_values(knob, user_constraints) for knob in self.knobs]

    @cached_property
    def constraints(self) -> list[Constraint]:
        """The hardware limits and the user's constraints. Only an invalid point needs these."""
        formulas = dict.fromkeys(self.build_hardware_limits(build_symbol))
        hardware_limits = (Constraint(str(formula), formula) for formula in formulas)
        return [*hardware_limits, *self._user_constraints]

    def build_hardware_limits(self, get_knob: KnobGetter) -> list[Any]:
        return [limit for plan in self._initial_plans for limit in plan.build_constraints(get_knob)]

    def _is_valid(self, point: Point) -> bool:
        return all(self.build_hardware_limits(point.__getitem__)) and not any(
            constraint.compute_violation(point) for constraint in self._user_constraints
        )

    @property
    def size(self) -> int:
        """The number of points needed to cover the space, ignoring constraints.

        Regions and structural knobs are tuned independently, so their point counts are added, not
        multiplied.
        """
        groups = [*self.get_region_knobs(self.initial_points[0]).values()]
        groups += [[knob] for knob in self.get_structural_knobs(self.initial_points[0])]
        return sum(prod(len(knob.values) for knob in knobs) - 1 for knobs in groups) + 1

    def find_violation(self, point: Point) -> str | None:
        """Return the text of the first constraint that `point` violates, or None."""
        if self._is_valid(point):
            return None
        return next(
            (
                constraint.text
                for constraint in self.constraints
                if constraint.compute_violation(point)
            ),
            None,
        )

    def repair_point(self, point: Point, random: Random) -> Point | None:
        """Return a valid point near `point`, or None if none is found."""
        if self._is_valid(point):
            return point
        return repair_point(point, self.knobs, self.constraints, random)

    def build_recipe(self, point: Point) -> Recipe:
        return self._plans.get_plan(point).build_recipe(point)

    def get_structural_choices(self, point: Point) -> Point:
        """Return the values in `point` of the knobs that determine which nests exist."""
        names = self._plans.get_plan(point).structural_choices
        return {name: value for name, value in point.items() if name in names}

    def get_structural_knobs(self, point: Point) -> list[Knob]:
        """Return the structural knobs at `point` that have more than one value."""
        names = self.get_structural_choices(point)
        return [knob for knob in self.knobs if knob.name in names and len(knob.values) > 1]

    def get_region_knobs(self, point: Point) -> dict[int, list[Knob]]:
        """Return, by region index, the knobs that are active at `point` and have several values."""
        region_indices, region_knobs = self._plans.get_plan(point).knob_regions, defaultdict(list)
        for knob in self.knobs:
            if knob.name in region_indices and len(knob.values) > 1:
                region_knobs[region_indices[knob.name]].append(knob)
        return region_knobs

    def change_structure(self, point: Point, change: Point) -> Point:
        """Return `point` with the structural choices in `change` applied.

        A knob whose default differs in the new plan belongs to a different nest, so it is reset to
        that default.
        """
        changed_point = {**point, **change}
        old_plan, new_plan = self._plans.get_plan(point), self._plans.get_plan(changed_point)
        old_defaults, new_defaults = old_plan.initial_points[0], new_plan.initial_points[0]
        return changed_point | {
            knob.name: snap_to_knob(knob, new_defaults[knob.name])
            for knob in self.knobs
            if knob.name in new_plan.knob_regions
            and old_defaults.get(knob.name) != new_defaults[knob.name]
        }

    def get_knob_overrides(self, point: Point) -> dict[str, Choice]:
        """Return the values in `point` that differ from the defaults, independently of sizes."""
        plan = self._plans.get_plan(point)
        defaults = {
            **plan.initial_points[0],
            **{knob.name: default for knob, default in plan.structural_defaults.items()},
        }
        return {
            knob.name: _UNTILED_SIZE
            if knob.accepts_any_size and value == knob.values[-1]
            else value
            for knob in plan.knobs
            if (value := point.get(knob.name, defaults[knob.name])) != defaults[knob.name]
        }

    def apply_knob_overrides(self, overrides: Point) -> Point | None:
        """Return the default point with each override snapped to its knob's nearest value.

        Return None if the result cannot be repaired to satisfy the constraints.
        """
        snapped_values = {
            knob.name: snap_to_knob(knob, value)
            for knob in self.knobs
            if (value := overrides.get(knob.name)) in knob.values
            or (isinstance(value, int) and isinstance(knob.values[0], int))
        }
        structure = {
            name: snapped_values[name]
            for name in self.get_structural_choices(self.initial_points[0])
            if name in snapped_values
        }
        return self.repair_point(
            {**self.change_structure(self.initial_points[0], structure), **snapped_values},
            Random(0),
        )

    def find_similar_point(self, recipe: Recipe) -> Point:
        """Return a point whose recipe has many steps in common with `recipe`, by greedy search."""

        def count_common_steps(point: Point) -> int:
            return (
                -1
                if self.find_violation(point)
                else sum(step in recipe for step in self.build_recipe(point))
            )

        point = self.initial_points[0]
        for knob in self.get_structural_knobs(point):
            candidates = (
                self.change_structure(point, {knob.name: value}) for value in knob.values[:2]
            )
            point = max([point, *candidates], key=count_common_steps)
        region_knobs = [knob for knobs in self.get_region_knobs(point).values() for knob in knobs]
        for knob in region_knobs[:_MAX_MATCHED_KNOBS]:
            point = max(
                [point, *({**point, knob.name: value} for value in knob.values)],
                key=count_common_steps,
            )
        return point

    def _iterate_initial_points(self, plans: Sequence[Plan | ModelPlan]) -> Iterator[Point]:
        """Yield the plans' valid initial points by rank. The first is repaired if it is invalid."""
        defaults = {
            name: value
            for plan in reversed(plans)
            for name, value in plan.initial_points[0].items()
        }
        ranked_points = (
            initial_point
            for same_rank_points in zip_longest(*(plan.initial_points for plan in plans))
            for initial_point in same_rank_points
            if initial_point is not None
        )
        for index, initial_point in enumerate(ranked_points):
            point = {
                knob.name: snap_to_knob(knob, {**defaults, **initial_point}[knob.name])
                for knob in self.knobs
            }
            if self._is_valid(point):
                yield point
            elif index == 0:
                yield satisfy_constraints(point, self.knobs, self.constraints)


def _narrow_knobs(knobs: list[Knob], narrowing: Mapping[str, Sequence[Choice]]) -> list[Knob]:
    by_name = {knob.name: knob for knob in knobs}
    for name, values in narrowing.items():
        if name not in by_name:
            raise SpaceError(
                f"there is no knob `{name}`", hint=f"Knobs: {', '.join(by_name) or 'none'}"
            )
        allowed_values = by_name[name].values
        accepts_any_size = by_name[name].accepts_any_size and all(
            type(value) is int and value > 0 for value in values
        )
        if not values or not (accepts_any_size or set(values) <= set(allowed_values)):
            raise SpaceError(
                f"knob `{name}` needs one or more of {list(allowed_values)}, got {list(values)}"
            )
        narrowed_values = (
            sorted(set(values))
            if accepts_any_size
            else [value for value in allowed_values if value in values]
        )
        by_name[name] = replace(by_name[name], values=tuple(narrowed_values))
    return list(by_name.values())
