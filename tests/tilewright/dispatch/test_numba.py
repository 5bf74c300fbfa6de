"""Real Numba dispatchers through the client, which sends their options without their decorators."""

import numpy as np
import pytest

import tilewright

pytestmark = pytest.mark.numba
PIXELS = np.full(100, 200, np.uint8)


@pytest.fixture
def numba():
    return pytest.importorskip("numba")


def sum_scaled(pixels, scale):
    total = 0
    for pixel in pixels:
        total += pixel * scale
    return total


def compute_extremes(bounds, values, scale=None):
    return max(bounds[0], values.max()), min(bounds[1], values.min())


def assert_same_result(function, *arguments):
    actual, expected = tilewright.best(function, *arguments)(*arguments), function(*arguments)
    assert (type(actual), actual) == (type(expected), expected)


def test_signatures_and_locals_are_sent_to_service(numba):
    assert_same_result(numba.njit(sum_scaled), PIXELS, 3)
    assert_same_result(numba.njit("i2(u1[::1], i1)")(sum_scaled), PIXELS, 259)
    assert_same_result(numba.njit(locals={"total": numba.int8})(sum_scaled), PIXELS, 3)
    signature = "Tuple((f4, i8))(UniTuple(f8, 2), f8[:, :], optional(f8))"
    assert_same_result(numba.njit(signature)(compute_extremes), (0.1, 9.0), -np.eye(2), None)


def test_lazy_dispatcher_accepts_new_types_until_compilation_is_disabled(numba):
    dispatcher = numba.njit(sum_scaled)
    dispatcher(np.ones(2), 1.0)
    assert_same_result(dispatcher, PIXELS, 3)
    dispatcher.disable_compile()
    with pytest.raises(tilewright.KernelError, match="no signature"):
        tilewright.best(dispatcher, np.ones(2, np.int16), 1)


def test_helper_is_callable_with_and_without_numba_semantics(numba):
    dispatcher = numba.njit(sum_scaled)

    def call_both(pixels):
        return dispatcher(pixels, 1), sum_scaled(pixels, 1)

    with pytest.warns(RuntimeWarning, match="overflow encountered in scalar add"):
        assert tilewright.jit(call_both)(PIXELS) == (20000, 20000 % 256)


def test_dispatcher_error_model_is_applied(numba):
    def invert_first(values):
        return 1 / values[0]

    zeros = np.zeros(1)
    assert tilewright.jit(numba.njit(error_model="numpy")(invert_first))(zeros) == np.inf
    with pytest.raises(ZeroDivisionError):
        tilewright.jit(numba.njit(invert_first))(zeros)
