"""Tests of the object file cache."""

import numpy as np
import pytest

from compiler.pipeline import emit_kernel
from search_spaces.space import SearchSpace
from tests.helpers.compilation import (
    HOST_TARGET,
    TWO_CORE_TARGET,
    assert_results_match,
    build_program,
    create_normal_arrays,
    run_in_python,
    run_module,
)
from workers.compilation.builder import Builder

TWO_MATMULS_SOURCE = "def f(a, b, c, d):\n    return a @ b, c @ d\n"
ARGS = create_normal_arrays((67, 45), (45, 71), (53, 59), (59, 83), dtype=np.float32)


@pytest.mark.slow
def test_builder_recompiles_only_changed_region(tmp_path):
    space = SearchSpace(program := build_program(TWO_MATMULS_SOURCE, ARGS), TWO_CORE_TARGET)
    initial_point = space.initial_points[0]
    knob = [knob for knob in space.knobs if knob.name.startswith("unroll")][-1]
    other_value = next(value for value in knob.values if value != initial_point[knob.name])
    builder, object_counts = Builder(tmp_path, HOST_TARGET.architecture), []
    for point in initial_point, {**initial_point, knob.name: other_value}, initial_point:
        unit = emit_kernel(program, space.build_recipe(point), TWO_CORE_TARGET)
        builder.build(unit, tmp_path / "kernel.so")
        object_counts.append(len(list(tmp_path.glob("*.o"))))
        assert_results_match(run_module(unit, ARGS), run_in_python(TWO_MATMULS_SOURCE, ARGS))
    assert object_counts == [2, 3, 3]
