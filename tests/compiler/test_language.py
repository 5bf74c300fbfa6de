"""Compares each example kernel with NumPy, untransformed and under sampled recipes."""

import random

import pytest

from compiler.pipeline import emit_kernel
from search_spaces.space import SearchSpace
from tests.compiler.programs.examples import EXAMPLES
from tests.helpers.compilation import (
    HOST_TARGET,
    SMALL_CACHE_TARGET,
    assert_results_match,
    get_tolerance,
    run_module,
)

parametrize_examples = pytest.mark.parametrize(
    "example", EXAMPLES, ids=lambda example: example.name
)


@parametrize_examples
def test_untransformed_kernel_matches_numpy(example):
    program, args, expected = example.prepare_case()
    assert_results_match(
        run_module(emit_kernel(program, [], HOST_TARGET), args), expected, get_tolerance(*args)
    )


@pytest.mark.slow
@parametrize_examples
def test_initial_and_sampled_points_match_numpy(example):
    program, args, expected = example.prepare_case()
    space, choose = SearchSpace(program, SMALL_CACHE_TARGET), random.Random(0).choice
    sampled_points = [{knob.name: choose(knob.values) for knob in space.knobs} for _ in range(3)]
    for point in [space.initial_points[0], *sampled_points]:
        unit = emit_kernel(program, space.build_recipe(point), HOST_TARGET)
        assert_results_match(run_module(unit, args), expected, get_tolerance(*args))
