"""Schedules kernels for the emulated GPU and checks their results."""

from compiler.scheduling.recipe import serialize_recipe
from search_spaces.space import SearchSpace
from tests.cuda.emulation import SMALL_GPU, run_emulated
from tests.helpers.compilation import (
    assert_results_match,
    build_program,
    emit_module,
    run_in_python,
)


def build_default_recipe(kernel, args, target=SMALL_GPU, **knobs):
    space = SearchSpace(
        build_program(kernel, args), target, {name: [value] for name, value in knobs.items()}
    )
    return serialize_recipe(space.build_recipe(space.initial_points[0]))


def check_emulated(kernel, args, recipe, sanitizer="none", target=SMALL_GPU):
    """Assert that the emulated kernel matches Python's result, and return its CUDA source."""
    unit = emit_module(kernel, args, recipe, target)
    assert_results_match(run_emulated(unit, args, sanitizer), run_in_python(kernel, args))
    return unit.source
