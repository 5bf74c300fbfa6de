"""NumPy's results for non-finite weights, unusual bool bytes and values that are out of range."""

import math

import numpy as np
import pytest

from compiler.errors import KernelError
from tests.helpers.backends import SCALAR, VECTOR, on_all_backends
from tests.helpers.compilation import (
    assert_results_match,
    build_program,
    check_kernel,
    emit_module,
    run_in_python,
    run_module,
)


@on_all_backends
def test_nonzero_bool_bytes_are_true(backend):
    kernel = """
    def kernel(a, b, c):
        c ^= b
        return (a.sum(), a.argmax(), a * 2.0, a.astype(np.uint8), (a & b) * 1, (~a == b) * 1,
                np.where(a, 1.0, 2.0), np.cumsum(a), int(a[1]), c * 1)
    """
    a, b = (np.array(row * 12, np.uint8) for row in ([0, 2, 255, 1, 128, 0], [0, 1, 4, 0, 128, 7]))
    expected, _ = run_in_python(kernel, (a != 0, b != 0, a != 0))
    assert_results_match(
        backend.compute_result(kernel, (a.view(bool), b.view(bool), a.view(bool))), expected
    )


@pytest.mark.parametrize("backend", [VECTOR, pytest.param(SCALAR, marks=pytest.mark.slow)])
def test_convolve_does_not_multiply_padding_by_weights(backend):
    kernel = """
    def kernel(signal, weights):
        return np.convolve(signal, weights), np.convolve(weights, signal, "same")
    """
    signal = np.arange(1.0, 12)
    unit = backend.emit_unit(kernel, (signal, np.ones(4)))
    for weights in ([1, 2, 3, 4.0], [np.inf, 2, 3, 4], [1, -np.inf, 3, 4], [1, 2, 3, np.nan]):
        arguments = signal, np.array(weights)
        assert_results_match(run_module(unit, arguments)[0], run_in_python(kernel, arguments)[0])


@pytest.mark.parametrize(
    ("statement", "value", "error"),
    [
        ("a[:] = np.where(a > 0, a, value)", 300, OverflowError),
        ("a[:] = np.pad(a[1:-1], 1, constant_values=value)", -200, OverflowError),
        ("np.add.at(a, [0], value)", 300, OverflowError),
        ("a[0] = value", np.int64(300), OverflowError),
        ("a[a > 0] = value", 300.0, OverflowError),
        ("a[:2] = [value, 1]", math.nan, ValueError),
        ("a[0] = np.int8(value)", math.nan, ValueError),
        ("a[0] = a[value]", np.uint64(2**64 - 1), OverflowError),
    ],
)
def test_out_of_range_scalar_raises(statement, value, error):
    kernel, a = f"def kernel(a, value):\n {statement}", np.arange(4, dtype=np.int8)
    with pytest.raises(error):
        run_in_python(kernel, (a, value))
    with pytest.raises(error):
        run_module(emit_module(kernel, (a, value), []), (a, value))
    check_kernel(kernel, (a, type(value)(2)))


def test_out_of_range_constant_fails_in_where_and_wraps_in_select():
    pixels = np.arange(3, dtype=np.uint8)
    with pytest.raises(KernelError, match="-1 out of bounds for uint8"):
        build_program("def kernel(a):\n return np.where(a > 0, a, -1)", (pixels,))
    check_kernel("def kernel(a):\n return np.select([a > 0], [a], -1)", (pixels,))


def test_uint64_index_array_wraps():
    kernel = "def kernel(a, indices):\n return a[indices - 1], np.take(a, indices - 2)"
    check_kernel(kernel, (np.arange(4.0), np.array([0, 3], np.uint64)))


def test_complex_powers_match_numpy_fast_paths():
    kernel = "def kernel(z):\n return z**0.5, z**-1"
    z = np.array([-4, complex(-np.inf, 1), complex(np.inf, 1), complex(-4, -0.0)])
    np.testing.assert_array_equal(SCALAR.compute_result(kernel, (z,)), (z**0.5, z**-1))
