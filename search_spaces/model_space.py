"""The plan of an ONNX model: the union of the search spaces of its distinct layers.

Each layer is timed separately, so a sampler treats it as one region, whose knobs include the
layer's structural knobs.
"""

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import lru_cache
from typing import Any, Protocol

from compiler.ir.nodes import Network, Program
from compiler.scheduling.recipe import Recipe
from compiler.scheduling.steps.program.layer import SelectLayer
from search_spaces.core.sketch import Choice, Knob, KnobGetter, Point, qualify_knob_name


class LayerSpace(Protocol):
    """The part of `SearchSpace` that a model's plan uses for each layer."""

    knobs: list[Knob]
    initial_points: list[Point]

    def build_hardware_limits(self, get_knob: KnobGetter) -> list[Any]: ...
    def build_recipe(self, point: Point) -> Recipe: ...


class ModelPlan:
    """Combines the layers' spaces. Knob `tile_i` of layer `conv_2` becomes `tile_i_in_conv_2`."""

    def __init__(self, network: Network, create_space: Callable[[Program], LayerSpace]) -> None:
        self._spaces = {layer.name: create_space(layer.program) for layer in network.layers}
        self._get_layer_steps = lru_cache(maxsize=4096)(self._build_layer_steps)
        self.knobs: list[Knob] = []
        self.knob_regions: dict[str, int] = {}
        self.structural_choices: dict[str, Choice] = {}
        self.structural_defaults: Mapping[Knob, int] = {}
        for index, (layer, space) in enumerate(self._spaces.items()):
            knobs = [replace(knob, layer=layer) for knob in space.knobs]
            self.knobs += knobs
            self.knob_regions |= {knob.name: index for knob in knobs}
        self.initial_points: list[Point] = [
            {
                qualify_knob_name(name, layer): value
                for layer, space in self._spaces.items()
                for name, value in space.initial_points[
                    rank if rank < len(space.initial_points) else 0
                ].items()
            }
            for rank in range(max(len(space.initial_points) for space in self._spaces.values()))
        ]

    def build_constraints(self, get_knob: KnobGetter) -> list[Any]:
        def build_layer_limits(layer: str) -> list[Any]:
            space = self._spaces[layer]
            return space.build_hardware_limits(
                lambda name: get_knob(qualify_knob_name(name, layer))
            )

        return [limit for layer in self._spaces for limit in build_layer_limits(layer)]

    def get_plan(self, point: Point) -> ModelPlan:
        return self

    def build_recipe(self, point: Point) -> Recipe:
        return [
            step
            for layer, space in self._spaces.items()
            for step in self._get_layer_steps(
                layer, *(point[qualify_knob_name(knob.name, layer)] for knob in space.knobs)
            )
        ]

    def _build_layer_steps(self, layer: str, *values: Choice) -> Recipe:
        space = self._spaces[layer]
        steps = space.build_recipe(
            {knob.name: value for knob, value in zip(space.knobs, values, strict=True)}
        )
        return [SelectLayer(name=layer), *steps] if steps else []
