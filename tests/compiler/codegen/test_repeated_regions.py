"""Tests that regions with the same code share one function, and that no others do."""

import numpy as np
import pytest

from tests.helpers.compilation import (
    check_initial_point,
    check_kernel,
    create_normal_arrays,
    emit_module,
    run_module,
)

LAYER_SOURCE = "def layer(x, w, b):\n    return x + np.maximum(x @ w + b, 0)\n"


def create_network(layer_indices):
    calls = "".join(f"    x = layer(x, W[{index}], B[{index}])\n" for index in layer_indices)
    return f"{LAYER_SOURCE}def f(x, W, B):\n{calls}    return x"


@pytest.mark.parametrize("layer_indices", [(0, 1, 2, 3, 4, 5), (5, 4, 1, 1, 3, 0)])
def test_repeated_layer_is_printed_once(layer_indices):
    arrays = create_normal_arrays((4, 8), (6, 8, 8), (6, 8))
    source = check_kernel(create_network(layer_indices), arrays, [])
    # The first layer reads an argument and the last writes the result, so three layers differ.
    short_source = emit_module(create_network(range(3)), arrays, []).source
    assert source.count("for (") == short_source.count("for (")


def test_repeated_layer_is_correct_under_default_schedule():
    arrays = create_normal_arrays((16, 32), (12, 32, 32), (12, 32))
    check_initial_point(create_network(range(12)), arrays)


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ("a[0] + a[1]", "a[1] + a[0] * 1.5"),
        ("a[0] - a[1]", "a[2] - a[1]"),
        ("a[0] - b[2]", "a[2] - b[0]"),
        ("a[0] - b[0]", "b[0] - b[0]"),
        ("a[1, 0] * b[1]", "a[1, 2] * b[2]"),
        ("a[0] / b[0]", "a[0] / b[:, 0]"),
        ("np.copysign(a[0], 0.0)", "np.copysign(a[1], -0.0)"),
    ],
)
def test_similar_regions_give_their_own_results(first, second):
    source = f"def f(a, b):\n    return {first}, {second}"
    check_kernel(source, create_normal_arrays((3, 3), (3, 3)), [])


def test_failed_check_reports_its_own_line():
    source = "def f(a, i, j):\n    x = a[i]\n    y = a[j]\n    return x, y"
    arrays = np.ones(4), np.array([0, 1]), np.array([0, 9])
    with pytest.raises(IndexError, match=":3"):
        run_module(emit_module(source, arrays, []), arrays)


def test_loop_over_long_tuple_of_arrays_is_unrolled():
    source = f"def f(x, a, b):\n    for w in ({'a, b, ' * 35}):\n        x = x - w\n    return x"
    check_kernel(source, create_normal_arrays(3, 3, 3), [])
