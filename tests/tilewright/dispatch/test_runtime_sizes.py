"""Calls whose shapes and loop counts change."""

import os
import pickle
import subprocess
import sys
import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import tilewright
from tests.helpers.compilation import assert_results_match, create_normal_arrays, make_step
from tilewright.kernel_handle import Kernel

UNROLL_RECIPE = [make_step("unroll", "j", factor=2)]


def relax(grid, weights, steps):
    for _ in range(steps):
        grid[1:-1] = 0.5 * (grid[:-2] + grid[2:]) * weights
    doubled = grid * 2
    return doubled, doubled[1:, ::-1].T, grid[1:]


def scale(values):
    return values * 2


def add(first, second):
    return first + second


def test_changed_sizes_share_one_variant(local_builds):
    compiled = tilewright.jit(relax)
    # The last two results are large enough for the pool.
    for row_count, steps in [(9, 20), (12, 20), (5, 3), (30_000, 2), (20_000, 1)]:
        grid, weights = create_normal_arrays((row_count, 3), (3,))
        # A byte-swapped array is copied.
        for dtype in ("<f8", ">f8"):
            actual_grid, expected_grid = grid.astype(dtype), grid.astype(dtype)
            actual = compiled(actual_grid, weights, steps)
            assert_results_match(actual, relax(expected_grid, weights, steps))
            assert_results_match(actual_grid, expected_grid)
            assert np.shares_memory(actual[2], actual_grid)
            assert np.shares_memory(actual[0], actual[1])
    assert compiled.signatures == [
        {"grid": "float64[9, 3]", "weights": "float64[3]", "steps": "int = 20"},
        {"grid": "float64[size0, 3]", "weights": "float64[3]", "steps": "int"},
    ]
    with pytest.raises(tilewright.KernelError, match="share memory"):
        compiled(grid, grid[-1], 1)
    assert len(local_builds) == 2


@pytest.mark.parametrize(("dynamic", "build_count"), [(True, 1), (False, 3)])
def test_dynamic_option_selects_runtime_sizes(local_builds, dynamic, build_count):
    compiled = tilewright.jit(dynamic=dynamic)(scale)
    for values in create_normal_arrays((4, 3), (5, 3), (2, 7)):
        assert_results_match(compiled(values), scale(values))
    assert len(local_builds) == build_count


def test_negative_integers_share_one_verified_variant(service_builds):
    @tilewright.jit(dynamic=True)
    def shift(values, count):
        return np.roll(values, count), values[:count] * count, values[count:]

    (values,) = create_normal_arrays(20)
    for count in (-3, -1, -19, -8):
        assert_results_match(shift(values, count), shift.py_func(values, count))
    assert [build["verified"] for build in service_builds] == [True]
    # Neither of these may be read as -1.
    for count in (1 << 64, -(1 << 64)):
        with pytest.raises((OverflowError, tilewright.KernelError)):
            shift(values, count)


def test_concurrent_calls_share_builds(local_builds):
    compiled, arrays = tilewright.jit(scale), create_normal_arrays(*range(10, 18))
    with ThreadPoolExecutor(len(arrays)) as executor:
        assert_results_match(tuple(executor.map(compiled, arrays)), tuple(map(scale, arrays)))
    assert len(local_builds) == 2


def test_oversized_allocation_raises_memory_error(local_builds):
    @tilewright.jit(dynamic=True)
    def create_table(size):
        row = np.cumsum(np.ones((size, size)), axis=1)
        return row[::-1] + row

    assert_results_match(create_table(5), create_table.py_func(5))
    # The first exceeds the address space, and the byte counts of the others overflow.
    for size in (1 << 27, 1 << 31, 1 << 32):
        with pytest.raises(MemoryError):
            create_table(size)
    for size in (700, 6):
        assert_results_match(create_table(size), create_table.py_func(size))
    assert len(local_builds) == 1


def test_mismatched_sizes_raise_value_error_with_no_further_request(service_builds, monkeypatch):
    compiled = tilewright.jit(add)
    for length in (4, 5, 6):
        assert_results_match(compiled(np.ones(length), np.ones(length)), np.full(length, 2.0))
    assert [build["verified"] for build in service_builds] == [True, True]
    for _ in range(2):
        with pytest.raises(ValueError, match=r"test_runtime_sizes\.py:\d+"):
            compiled(np.ones(7), np.ones(8))
        monkeypatch.delattr(Kernel, "request_build", raising=False)


@pytest.mark.parametrize("is_rejected", [False, True])
def test_failed_general_build_falls_back_to_fixed_sizes(local_builds, monkeypatch, is_rejected):
    request_build = Kernel.request_build

    def fail_with_runtime_sizes(kernel, *args):
        if kernel.runtime_sizes and not is_rejected:
            raise tilewright.TilewrightError("the C compiler failed")
        return request_build(kernel, *args) | {"rejection": kernel.runtime_sizes and "wrong"}

    monkeypatch.setattr(Kernel, "request_build", fail_with_runtime_sizes)
    compiled = tilewright.jit(scale)
    for values in create_normal_arrays((4,), (5,)):
        assert_results_match(compiled(values), scale(values))
    assert compiled.signatures == [{"values": "float64[4]"}, {"values": "float64[5]"}]


def test_recipe_is_carried_over_to_similar_sizes_and_pickled(service_builds, monkeypatch):
    first, second, third, large = create_normal_arrays((6, 10), (9, 10), (20, 15), (500, 10))
    compiled = tilewright.build(scale, first, recipe=UNROLL_RECIPE)
    for values in (second, third, large):
        assert_results_match(compiled(values), scale(values))
    assert [build["recipe"] == compiled.recipe for build in service_builds] == [True, True, False]
    monkeypatch.delattr(Kernel, "request_build")
    unpickled = pickle.loads(pickle.dumps(compiled))
    assert unpickled.signatures == compiled.signatures
    for values in create_normal_arrays((6, 10), (7, 11), (900, 3)):
        assert_results_match(unpickled(values), scale(values))


@pytest.mark.slow
def test_stored_recipe_for_exact_shape_is_preferred(service_builds):
    def shift(values):
        return values * 3 + 1

    tuned_values, *other_values = create_normal_arrays((40, 30), (11, 12), (13, 14), (15, 16))
    tuned = tilewright.tune(shift, tuned_values, trials=2, seconds=None)
    service_builds.clear()
    compiled = tilewright.jit(shift)
    for values in (*other_values, tuned_values, tuned_values):
        assert_results_match(compiled(values), shift(values))
    _, general, exact = service_builds
    assert (general["match"], general["job"]) == ("nearest", tuned.job)
    assert general["recipe"] == tuned.recipe
    assert (exact["match"], exact["job"]) == ("exact", tuned.job)


@pytest.mark.slow
def test_repeated_builds_warn_once_with_argument_and_line():
    @tilewright.jit
    def sum_along(values, axis):
        return values.sum(axis=axis)

    (values,) = create_normal_arrays((2,) * 9)
    with warnings.catch_warnings(record=True, action="always") as caught:
        for axis in range(9):
            assert_results_match(sum_along(values, axis), values.sum(axis=axis))
    (message,) = (str(warning.message) for warning in caught)
    assert "`sum_along` is built again for each value of `axis`" in message
    assert message.endswith("return values.sum(axis=axis)")


@pytest.mark.slow
def test_job_with_runtime_sizes_is_found_for_other_shapes(service_builds):
    def negate(values):
        return 1 - values

    first, second, *other_values = create_normal_arrays((40, 3), (90, 3), (7, 3), (5000, 3), (8, 3))
    tuned = tilewright.tune(negate, first, examples=[(second,)], trials=2, seconds=None)
    service_builds.clear()
    compiled = tilewright.jit(negate)
    for values in other_values:
        assert_results_match(compiled(values), negate(values))
        assert_results_match(tuned(values), negate(values))
    assert [(build["match"], build["job"]) for build in service_builds] == [
        ("exact", tuned.job)
    ] * 2
    assert compiled.signatures[1:] == tuned.signatures == [{"values": "float64[size0, 3]"}]


@pytest.mark.slow
def test_new_process_reuses_general_build_for_other_shapes(tmp_path):
    (script := tmp_path / "script.py").write_text(
        "import sys, numpy as np, tilewright\n"
        "@tilewright.jit(dynamic=True)\n"
        "def square(values): return values * values\n"
        "print(square(np.ones(int(sys.argv[1]))).sum(), 'tilewright.remote.client' in sys.modules)"
    )
    environment = os.environ | {"TILEWRIGHT_HOME": str(tmp_path / "home")}
    environment.pop("TILEWRIGHT_URL", None)

    def run_python(*arguments):
        return subprocess.check_output([sys.executable, *arguments], env=environment, text=True)

    try:
        assert run_python(script, "100") == "100.0 True\n"
    finally:
        run_python("-m", "tilewright", "stop")
    assert run_python(script, "777") == "777.0 False\n"
