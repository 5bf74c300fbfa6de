"""A function under `numba.njit` gives Numba's result, or is rejected.

Each case states its expected result, so that it runs without Numba. `make test-numba` checks that
result.
"""

import copy
import math

import numpy as np
import pytest

from compiler.errors import KernelError
from compiler.ir.traversal import can_fail, get_stores
from tests.helpers.backends import SCALAR
from tests.helpers.compilation import assert_results_match, build_program

PIXELS = np.array([200, 3, 250], np.uint8)
FLOAT32_VALUES = np.array([0.1, 16777216, 1], np.float32)
FLOAT32_TENTH = float(FLOAT32_VALUES[0])
HEADER = "import math\nimport numba as nb\nimport numpy as np\nfrom numba import njit, prange\n"
# The decorator, the body of `kernel(a)`, its argument, and the result.
COMMON_CASES = [
    (
        "njit",
        "s = 0\n for x in a:\n  s += x\n return s, a[1] - a[0], -a[0]",
        PIXELS,
        (453, 2**64 - 197, 56),
    ),
    (
        "njit",
        "s = 0.0\n for x in a[1:]:\n  s += x\n return s, a[0] * 3, a[1] + a[2]",
        FLOAT32_VALUES,
        (16777217.0, FLOAT32_TENTH * 3, 16777216.0),
    ),
    ("njit('i4(i8[:])')", "return a[0] * 4096", np.array([2**30 + 1]), 4096),
    ("njit(locals={'s': nb.uint8})", "s = 0\n for x in a:\n  s += x\n return s", PIXELS, 197),
    ("njit", "return a[0] / (a[1] - 3)", PIXELS, ZeroDivisionError),
    ("njit", "return (a + a) // 2, a + a", PIXELS, (np.array([200, 3, 250]), PIXELS * 2)),
]
OTHER_CASES = [
    ("njit", "return np.linalg.inv(a)", np.diag([np.nan, 1]), np.linalg.LinAlgError),
    ("njit", "return np.linalg.eigvals(a)", np.diag([2.0, 1]), np.array([2.0, 1], complex)),
    ("njit(error_model='numpy')", "return 1 / a, 1 // a, 1.0 / a", 0, (math.inf, 0, math.inf)),
    (
        "njit(parallel=True)",
        "s = 0.0\n for i in prange(2):\n  s += 1 / a[i]\n return s",
        np.zeros(2),
        math.inf,
    ),
    (
        "njit",
        "return math.sqrt(a), a**0.5, math.exp(-1000 * a)",
        -1.0,
        (math.nan, math.nan, math.inf),
    ),
    ("njit", "for i in range(3):\n  a = a * 2**40 + i\n return a", 1, 2**40 + 2),
    ("njit", "return a**-1, 2 ** -a, 10**-3 * a, (-1) ** -a", 3, (0, 0, 0.003, -1)),
    ("njit", "return a**-1", 0.0, ZeroDivisionError),
    (
        "njit",
        "a[0] = 300\n a[1] = a[2] * 1.5\n return a",
        PIXELS,
        np.array([44, 119, 250], np.uint8),
    ),
    (
        "njit",
        "return (a[0] > 1) + (a[1] > 1), ~(a[0] > 1), max(a[1], 2.5)",
        PIXELS,
        (2, False, 3.0),
    ),
    (
        "njit",
        "return a[0] > 0.1, float(a[1]) + a[2], math.fabs(a[1]) + a[2]",
        FLOAT32_VALUES,
        (True, 2.0**24, 2.0**24),
    ),
    (
        "njit",
        "x = 0.0\n for y in a[:1]:\n  x = y\n return x * x",
        FLOAT32_VALUES,
        FLOAT32_TENTH * FLOAT32_TENTH,
    ),
    (
        "njit",
        "return a * 2, a * 2.0, np.where(a > 1, a, 0)",
        FLOAT32_VALUES,
        (FLOAT32_VALUES * 2, FLOAT32_VALUES * np.float64(2), np.array([0, 2.0**24, 0])),
    ),
    (
        "njit",
        "return np.sqrt(a * a), np.clip(a, 0.5, 99.5), a.std() > 0",
        PIXELS,
        (PIXELS.astype("f4"), np.array([99, 3, 99], "u1"), True),
    ),
    ("njit(['f4(f4)', 'i8(i2)'])", "return a * 1.5", np.int8(3), 4),
    ("njit(nb.types.UniTuple(nb.f4, 2)(nb.int8))", "return a, a / 10", 257, (1.0, FLOAT32_TENTH)),
    ("njit((nb.float64[::1],), cache=False)", "return a.sum()", np.ones(2), 2.0),
]
CASES = [*COMMON_CASES, *(pytest.param(*case, marks=pytest.mark.slow) for case in OTHER_CASES)]
KERNEL_WITH_HELPERS = f"""{HEADER}
@njit("f4(f8)")
def narrow(x):
    return x

@njit
def add(x, y):
    return x + y

def kernel(a):
    return narrow(0.1) * 3, add(a[0], a[2]) - 500, a[0] + a[1]
"""


def create_source(decorator, body):
    return f"{HEADER}@{decorator}\ndef kernel(a):\n {body}"


def assert_outcome(function, argument, expected):
    if isinstance(expected, type):
        with pytest.raises(expected):
            function(argument)
    else:
        assert_results_match(function(copy.copy(argument)), expected)


@pytest.mark.parametrize(("decorator", "body", "argument", "expected"), CASES)
def test_result_matches_numba(decorator, body, argument, expected):
    source = create_source(decorator, body)
    assert_outcome(lambda value: SCALAR.compute_result(source, (value,)), argument, expected)


@pytest.mark.numba
@pytest.mark.parametrize(("decorator", "body", "argument", "expected"), COMMON_CASES + OTHER_CASES)
def test_numba_gives_expected_result(decorator, body, argument, expected):
    exec(create_source(decorator, body), namespace := {})
    assert_outcome(namespace["kernel"], argument, expected)


def test_helper_uses_numba_types_and_returns_python_scalars():
    assert_results_match(
        SCALAR.compute_result(KERNEL_WITH_HELPERS, (PIXELS,)),
        (FLOAT32_TENTH * 3, -50, np.uint8(203)),
    )


@pytest.mark.parametrize(
    ("decorator", "body", "reason"),
    [
        (
            "njit('f8(f8[:])')",
            "return a[0]",
            "no signature of the Numba dispatcher takes an array of uint8",
        ),
        ("njit(make_signature())", "return a[0]", "Numba type `make_signature` is not supported"),
        ("njit(locals={'x': nb.f8[:]})", "x = a\n return x", "cannot convert an array of uint8"),
        ("nb.jit(forceobj=True)", "return a[0]", "option `forceobj` is not supported"),
        ("njit", "return np.average(a, weights=a)", "computes `average` of uint8 in that type"),
    ],
)
def test_unsupported_numba_features_are_rejected(decorator, body, reason):
    with pytest.raises(KernelError, match=reason):
        build_program(create_source(decorator, body), (PIXELS,))


def test_widened_updates_stay_reductions_without_checks():
    body = "for i in range(len(a)):\n  a[0] += a[i] * 3 // len(a)"
    program = build_program(create_source("njit", body), (np.zeros(9, np.int32),))
    assert [store.reduction.operator for store in get_stores(program.body)] == ["add"]
    assert not can_fail(program.body)
