"""Run-time sizes on a real GPU. Tests that are not `real_only` also run on the emulated one."""

import runpy

import numpy as np
import onnx
import pytest

import tilewright
from benchmarks.suite.cases import Case
from compiler.pipeline import emit_kernel
from search_spaces.space import SearchSpace
from tests.helpers.compilation import (
    ROOT,
    assert_results_match,
    build_program,
    create_normal_arrays,
    get_size_hints,
    run_in_python,
    run_module,
)
from tests.helpers.gpu_requirements import requires_ray
from tests.helpers.models import build_attention_model
from tests.helpers.search_points import sample_points
from workers.compilation.builder import Builder
from workers.execution import entry_points
from workers.hardware.gpu import detect_gpu_target

pytestmark = pytest.mark.gpu


def center_rows(x, steps):
    result = x * 2
    for _ in range(steps):
        result += x
    return result - result.mean(axis=1, keepdims=True)


def increment(x):
    x += 1


@requires_ray
def test_jit_stops_building_for_new_shapes():
    import cupy

    fast = tilewright.jit(center_rows, target="cuda")
    for shape, steps in [((5, 7), 2), ((9, 12), 3), ((3, 35), 6), ((14, 2), 4)]:
        (x,) = create_normal_arrays(shape)
        assert_results_match(fast(cupy.asarray(x), steps).get(), center_rows(x, steps))
        assert_results_match(fast(x, steps), center_rows(x, steps))
    assert len(fast.signatures) == 2


@requires_ray
def test_job_on_several_examples_serves_and_exports_other_shapes(client, tmp_path):
    import cupy

    small, large, other = create_normal_arrays((4, 6), (12, 40), (7, 33))
    tuned = tilewright.tune(
        center_rows, small, 2, examples=[(large, 3)], target="cuda", trials=2, seconds=None
    )
    assert [trial["state"] for trial in tuned.trials] == ["ok"] * 2
    expected = center_rows(other, 5)
    assert_results_match(tuned(cupy.asarray(other), 5).get(), expected)
    client.export(tuned.job, tmp_path / "out")
    run = runpy.run_path(tmp_path / "out/tw_center_rows.py")["run"]
    assert_results_match(run(other, 5), expected)


@requires_ray
def test_model_accepts_other_batch_sizes_and_lengths(tmp_path):
    onnx.save(build_attention_model(8, 2), path := tmp_path / "model.onnx")
    first, second, other = (np.arange(b * n).reshape(b, n) % 7 for b, n in [(2, 3), (3, 9), (4, 5)])
    compiled = tilewright.best(path, first, examples=[(second,)], target="cuda")
    assert_results_match(compiled(other), tilewright.best(path, other)(other))


@requires_ray
def test_real_only_array_of_more_than_int32_elements():
    import cupy

    fast = tilewright.jit(increment, target="cuda", dynamic=True)
    for shape in [(300, 500), (65_537, 32_771)]:
        fast(x := cupy.zeros(shape, "uint8"))
        assert x.min() == x.max() == 1
    assert len(fast.signatures) == 1


@pytest.mark.parametrize(
    "path", sorted((ROOT / "benchmarks/kernels").glob("*.py")), ids=lambda path: path.stem
)
def test_real_only_benchmark_matches_numpy_at_several_sizes(tmp_path, path):
    kernel, target = Case(path, "tiny").load_module().kernel, detect_gpu_target()
    args, _ = calls = [tuple(Case(path, size).create_inputs()) for size in ("tiny", "small")]
    program = build_program(kernel, args, size_hints=get_size_hints(kernel, args, 64))
    space, builder = SearchSpace(program, target), Builder(tmp_path, target.architecture)

    def call_library(module, arrays, scalars, scratch):
        addresses = [array.address for array in arrays]
        return entry_points.bind_kernel(library, addresses, scalars, scratch.address)()

    for index, point in enumerate([space.initial_points[0], *sample_points(space, 1, path.stem)]):
        module = emit_kernel(program, space.build_recipe(point), target)
        builder.build(module, library := tmp_path / f"{index}.so")
        for call in calls:
            expected = run_in_python(kernel, call)
            assert_results_match(run_module(module, call, call_library), expected, 1e-4)
