"""Compares sorts, quantiles and set operations with NumPy."""

from itertools import product

import numpy as np
import pytest

from compiler.errors import KernelError
from compiler.frontend.tensors.sorting_networks import list_comparators
from compiler.ir.routine_calls import get_routine_calls
from compiler.pipeline import emit_kernel
from search_spaces.space import SearchSpace
from tests.cuda.emulation import SMALL_GPU
from tests.helpers.compilation import (
    TWO_CORE_TARGET,
    assert_results_match,
    build_program,
    check_initial_point,
    check_kernel,
    create_normal_arrays,
    emit_module,
    get_size_hints,
    run_in_python,
    run_module,
)
from tests.helpers.devices import parametrize_devices
from tests.helpers.sorting_calls import (
    NETWORK_CALLS,
    RARE_SORTING_CALLS,
    ROUTINE_CALLS,
    build_call_case,
)

QUANTILE_METHODS = (
    *("inverted_cdf", "averaged_inverted_cdf", "closest_observation", "interpolated_inverted_cdf"),
    *("hazen", "weibull", "linear", "median_unbiased", "normal_unbiased"),
    *("lower", "higher", "midpoint", "nearest"),
)


def get_case_id(line):
    return line[:30]


@pytest.mark.parametrize("length", range(13))
def test_network_sorts_every_sequence_of_zeros_and_ones(length):
    keys = np.array(list(product((0, 1), repeat=length))).T
    expected = np.sort(keys, 0)
    for pair in map(list, list_comparators(length)):
        keys[pair] = np.sort(keys[pair], 0)
    np.testing.assert_array_equal(keys, expected)


@parametrize_devices
@pytest.mark.parametrize("line", NETWORK_CALLS, ids=get_case_id)
def test_short_axis_matches_numpy(line, device):
    kernel, args = build_call_case(line)
    actual = device.run_kernel(kernel, args, use_initial_point=True)
    assert_results_match(actual, run_in_python(kernel, args))


@pytest.mark.parametrize("line", ROUTINE_CALLS, ids=get_case_id)
def test_long_axis_matches_numpy(line):
    check_initial_point(*build_call_case(line))


@pytest.mark.slow
@pytest.mark.parametrize("line", RARE_SORTING_CALLS, ids=get_case_id)
def test_rare_call_matches_numpy(line):
    check_kernel(*build_call_case(line))


@pytest.mark.slow
def test_quantile_methods_match_numpy_for_each_count():
    calls = (f"np.nanquantile(A, q, 1, method={method!r})" for method in QUANTILE_METHODS)
    (values,) = create_normal_arrays((11, 10))
    values[np.triu_indices(10)] = np.nan
    check_kernel(f"def kernel(A, q):\n return {', '.join(calls)}", (values, np.arange(21) / 20))


@pytest.mark.slow
def test_signs_of_zeros_match_numpy():
    kernel = """
        def kernel(A):
            return np.sort(A[:, :5], stable=True), np.sort(A, stable=True), np.median(A, 1)
    """
    zeros = np.copysign(0.0, create_normal_arrays((9, 41))[0])
    actual, _ = run_module(emit_module(kernel, (zeros,), []), (zeros,))
    for result, expected in zip(actual, run_in_python(kernel, (zeros,))[0], strict=True):
        np.testing.assert_array_equal(np.signbit(result), np.signbit(expected))


@pytest.mark.slow
def test_one_build_serves_several_sizes_on_threads():
    kernel = """
        def kernel(A):
            order = np.argpartition(A, 2)
            return np.median(A, 1), np.sort(A, 0), order, np.percentile(A[:, :3], 20, 1)
    """
    calls = [create_normal_arrays(shape) for shape in ((9, 8), (700, 5), (8, 9001), (20_000, 7))]
    program = build_program(kernel, calls[0], size_hints=get_size_hints(kernel, calls[0], 30))
    space = SearchSpace(program, TWO_CORE_TARGET)
    recipe = space.build_recipe(space.initial_points[0])
    module = emit_kernel(program, recipe, TWO_CORE_TARGET)
    assert any(step.step == "parallel" for step in recipe)
    for args in calls:
        assert_results_match(run_module(module, args), run_in_python(kernel, args))


@pytest.mark.slow
def test_invalid_run_time_values_raise_as_in_numpy():
    kernel = """
        def kernel(x, kth, q, threshold):
            return np.partition(x, kth), np.quantile(x[x > threshold], q)
    """
    (x,) = create_normal_arrays(200)
    module = emit_module(kernel, (x, 3, 0.5, 0.0), [])
    for args, error in (
        ((x, 200, 0.5, 0.0), ValueError),
        ((x, -201, 0.5, 0.0), ValueError),
        ((x, 3, np.nan, 0.0), ValueError),
        ((x, 3, 0.5, 9.0), IndexError),
    ):
        with pytest.raises(error):
            run_in_python(kernel, args)
        with pytest.raises(error):
            run_module(module, args)


def test_unique_counts_narrow_integers():
    program = build_program("def kernel(u):\n return np.unique(u // 16)", (np.zeros(999, "u1"),))
    assert not get_routine_calls(program.body)


def test_long_sort_is_refused_on_cuda_with_its_line():
    program = build_program("def kernel(x):\n x += 1\n return np.sort(x)", (np.zeros(999),))
    with pytest.raises(KernelError, match="not supported on a GPU") as caught:
        emit_kernel(program, [], SMALL_GPU)
    assert caught.value.position.line == 3


@pytest.mark.parametrize(
    ("call", "message"),
    [
        ("np.sort(x, 1)", "axis 1 is out of bounds"),
        ("np.sort(x, kind='bubble')", "`kind` must be"),
        ("np.partition(x, 5)", "`kth` is out of bounds"),
        ("np.partition(x, 0.5)", "`kth` must be"),
        ("np.percentile(x, 101)", "Percentiles must be in the range"),
        ("np.quantile(x, 0.5, method='cubic')", "`method` is not"),
        ("np.quantile(x, 0.5, weights=x)", "weights"),
        ("np.median(x * 1j)", "need real numbers"),
        ("x.sort(None)", "`axis` must be an integer"),
    ],
)
def test_invalid_call_is_rejected(call, message):
    with pytest.raises(KernelError, match=message):
        build_program(f"def kernel(x):\n return {call}", (np.zeros(5),))
