"""A plan is one restructured form of a program, with a sketch for each of its nests."""

from dataclasses import replace
from typing import Any

from compiler.ir.nodes import Program
from compiler.ir.traversal import split_regions
from compiler.scheduling.recipe import Recipe
from compiler.target import Device, Target
from search_spaces.core.loop_nests import Nest, find_nests
from search_spaces.core.sketch import Choice, Knob, KnobGetter, Point, Sketch, snap_to_knob
from search_spaces.rules.pipeline import apply_rewrite_rules
from search_spaces.rules.rewrite_state import RewriteState
from search_spaces.sketches.cpu.generic import GenericCpuSketch
from search_spaces.sketches.cpu.packed_weights import PackedWeightsSketch
from search_spaces.sketches.cpu.register_tiled import RegisterTiledSketch
from search_spaces.sketches.cpu.wavefront import WavefrontSketch
from search_spaces.sketches.gpu.block_tiled import BlockTiledSketch
from search_spaces.sketches.gpu.generic import GenericGpuSketch
from search_spaces.sketches.gpu.launch_nests import find_launch_nests
from search_spaces.sketches.gpu.wavefront import GpuWavefrontSketch
from search_spaces.sketches.library_call import LibraryCallSketch

# A nest gets the first sketch that is applicable to it.
SKETCHES: dict[Device, tuple[type[Sketch], ...]] = {
    "cpu": (PackedWeightsSketch, RegisterTiledSketch, WavefrontSketch, GenericCpuSketch),
    "cuda": (BlockTiledSketch, GpuWavefrontSketch, GenericGpuSketch),
}


def _select_library_sketch(nest: Nest, state: RewriteState) -> Sketch | None:
    """Return the library call sketch for `nest` if its knob selects it, else None.

    A library call has different knobs from generated code, so the choice is structural.
    """
    if not (
        LibraryCallSketch.is_applicable(nest)
        and (loop := (sketch := LibraryCallSketch(nest, state.target)).selector_loop)
    ):
        return None
    return sketch if state.choose_flag("library", loop, "library", False, 0.05) else None


class Plan:
    """The knobs, constraints and initial points for one assignment of the structural knobs."""

    def __init__(
        self,
        program: Program,
        target: Target,
        state: RewriteState,
        choices: Point,
        allow_library: bool,
    ) -> None:
        self.structural_defaults, self._rewrite_steps = state.knob_defaults, state.steps
        if state.steps:
            program = replace(program, regions=split_regions(state.body))
        gpu = target.gpu
        nests = find_launch_nests(program, gpu) if gpu else find_nests(program, state.thread_loops)
        self._sketches = [
            (allow_library and _select_library_sketch(nest, state))
            or next(
                sketch_class
                for sketch_class in SKETCHES[target.device]
                if sketch_class.is_applicable(nest)
            )(nest, target)
            for nest in nests
        ]
        self._sketch_initial_points = [sketch.compute_initial_points() for sketch in self._sketches]
        self._sketch_knobs = [
            [] if sketch.nest.is_cold else sketch.build_knobs() for sketch in self._sketches
        ]
        for sketch, knobs, points in zip(
            self._sketches, self._sketch_knobs, self._sketch_initial_points, strict=True
        ):
            assert points and all(knob.name in point for point in points for knob in knobs), (
                f"{type(sketch).__name__} needs initial points, each with a value for every knob"
            )
        total_work = sum(nest.work for nest in nests)
        self.knobs: list[Knob] = [*state.knob_defaults] + [
            replace(knob, weight=knob.weight * nest.work / total_work)
            for nest, knobs in zip(nests, self._sketch_knobs, strict=True)
            for knob in knobs
        ]
        self.knob_regions = {
            knob.name: nest.region_index
            for nest, knobs in zip(nests, self._sketch_knobs, strict=True)
            for knob in knobs
        }
        self.structural_choices = {
            knob.name: choices.get(knob.name, default)
            for knob, default in state.knob_defaults.items()
        }
        self.initial_points: list[Point] = [
            {
                name: value
                for points in self._sketch_initial_points
                for name, value in points[min(rank, len(points) - 1)].items()
            }
            | self.structural_choices
            for rank in range(max(map(len, self._sketch_initial_points), default=1))
        ]

    def build_constraints(self, get_knob: KnobGetter) -> list[Any]:
        return [
            constraint
            for sketch in self._sketches
            if not sketch.nest.is_cold
            for constraint in sketch.build_constraints(get_knob)
        ]

    def build_recipe(self, point: Point) -> Recipe:
        """Return the recipe for `point`.

        A value that is valid only for the nest of the same name in another plan is replaced by the
        nearest valid value, or by the default.
        """

        def resolve_value(knob: Knob, default: Choice) -> Choice:
            requested = point.get(knob.name, default)
            if requested in knob.values or knob.accepts_any_size:
                return requested
            return snap_to_knob(knob, requested) if isinstance(requested, int) else default

        return [
            *self._rewrite_steps,
            *(
                step
                for sketch, (defaults, *_), knobs in zip(
                    self._sketches, self._sketch_initial_points, self._sketch_knobs, strict=True
                )
                for step in sketch.build_steps(
                    {
                        **defaults,
                        **{knob.name: resolve_value(knob, defaults[knob.name]) for knob in knobs},
                    }
                )
            ),
        ]


class PlanCache:
    """Creates plans on demand. `allow_library` permits calls to the target's BLAS library."""

    def __init__(self, program: Program, target: Target, allow_library: bool) -> None:
        self._program, self._target, self._allow_library = program, target, allow_library
        self._plans: list[Plan] = []

    def get_plan(self, point: Point) -> Plan:
        """Return the plan for the structural choices in `point`."""
        for plan in self._plans:
            if all(
                point.get(knob.name, default) == plan.structural_choices[knob.name]
                for knob, default in plan.structural_defaults.items()
            ):
                return plan
        state = apply_rewrite_rules(self._program, self._target, point)
        self._plans.append(Plan(self._program, self._target, state, point, self._allow_library))
        return self._plans[-1]
