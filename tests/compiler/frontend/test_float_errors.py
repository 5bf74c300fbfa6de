"""Python's floats, `math` and `cmath` raise what they raise in Python. NumPy's scalars do not."""

import cmath
import math
from itertools import product

import numpy as np
import pytest

from compiler.ir.expressions import may_fail
from compiler.ir.traversal import can_fail, get_stores
from compiler.pipeline import emit_kernel
from compiler.scheduling.recipe import serialize_recipe
from search_spaces.space import SearchSpace
from tests.helpers.backends import EMULATED_BACKENDS, SCALAR, VECTOR, on_cpu_backends
from tests.helpers.build_cache import compile_kernels
from tests.helpers.compilation import (
    TWO_CORE_TARGET,
    build_program,
    check_kernel,
    create_normal_arrays,
    emit_module,
    make_step,
    run_module,
)

ERRORS = (ArithmeticError, ValueError)
FLOATS = [0.0, -0.0, 1.0, -1.0, 0.5, -2.5, 2.0, 710.0, 1e-320, 1e200, math.inf, -math.inf, math.nan]
COMMON_EXPRESSIONS = [
    *("x / y", "x**2", "math.pow(x, y)", "math.sqrt(x)", "math.log(x)", "math.exp(x)"),
    *("math.acos(x)", "math.sin(x)", "int(x if abs(x) != 1e200 else y % 2)"),
]
OTHER_EXPRESSIONS = [
    *("x // y", "x % y", "x**-1", "x**3", "abs(x) ** y", "math.fmod(x, y)", "math.log(x, y)"),
    *(f"math.{name}(x)" for name in ("log2", "log10", "log1p", "exp2", "expm1", "cos", "tan")),
    *(f"math.{name}(x)" for name in ("asin", "acosh", "atanh", "sinh", "cosh", "gamma", "lgamma")),
    *("math.hypot(x, y)", "math.tanh(x)"),
]
COMPLEX_EXPRESSIONS = [
    *("1 / z", "z**2", "z**-1", "abs(z)"),
    *(f"cmath.{name}(z)" for name in ("exp", "log", "sin", "cosh", "tan", "atan", "atanh", "sqrt")),
]
LENGTH = 19


def get_outcome(function, *arguments):
    try:
        return function(*arguments)
    except ERRORS as error:
        return type(error)


def create_kernel(expressions, assignments):
    """Return a kernel with one loop for each expression. `selector` picks the one that runs."""
    loops = "".join(
        f" for i{index} in range(len(a)):\n  if selector[0] == {index}:\n"
        f"   {assignments.format(f'i{index}')}\n   out[i{index}] = {expression}\n"
        for index, expression in enumerate(expressions)
    )
    return f"import cmath\ndef kernel(a, b, selector, out):\n{loops} return out"


def compare_with_python(backend, expressions, cases, assignments, dtype=float):
    """Assert that each expression gives Python's result or exception in each case.

    A case is put in one element, at an index that varies. The other elements cannot fail.
    """
    a, b, out = (np.full(LENGTH, 0.5, dtype) for _ in range(3))
    arguments = a, b, (selector := np.zeros(1, int)), out
    unit = backend.emit_unit(create_kernel(expressions, assignments), arguments)
    for selector[0], expression in enumerate(expressions):
        a[:] = b[:] = 1.5 if "acosh" in expression else 0.5
        for case_index, (x, y) in enumerate(cases if "y" in expression else dict(cases).items()):
            index, names = case_index % LENGTH, {"math": math, "cmath": cmath}
            original, a[index], b[index] = a[index], x, y
            expected = get_outcome(eval, expression, names | {"x": x, "y": y, "z": x})
            actual = get_outcome(
                lambda element_index: backend.run(unit, arguments)[0][element_index], index
            )
            a[index] = b[index] = original
            if isinstance(expected, type) or isinstance(actual, type):
                assert actual is expected, (expression, x, y)
            else:
                np.testing.assert_allclose(actual, expected, 1e-13, 1e-300, err_msg=expression)


REAL_ASSIGNMENTS = "x, y = float(a[{0}]), float(b[{0}])"


@on_cpu_backends
def test_common_operations_raise_as_in_python(backend):
    cases = list(product(FLOATS, [0.0, -1.0, 0.5, math.nan]))
    compare_with_python(backend, COMMON_EXPRESSIONS, cases, REAL_ASSIGNMENTS)


@pytest.mark.slow
@pytest.mark.parametrize("backend", [SCALAR, VECTOR], ids=["scalar", "vector"])
def test_other_operations_raise_as_in_python(backend):
    compare_with_python(backend, OTHER_EXPRESSIONS, list(product(FLOATS, FLOATS)), REAL_ASSIGNMENTS)
    numbers = [0j, 1 + 0j, 1j, 800 + 1j, 1 + 800j, 1e200 + 0j, complex(math.nan, 1)]
    cases = [(number, 0) for number in numbers]
    compare_with_python(backend, COMPLEX_EXPRESSIONS, cases, "z = complex(a[{0}])", complex)


@pytest.mark.parametrize("backend", EMULATED_BACKENDS)
def test_float_errors_raise_under_emulation(backend):
    kernel = """
    def kernel(a, out):
        for i in range(len(a)):
            x = float(a[i])
            out[i] = math.sqrt(x) + 1 / x + math.exp(x) + int(x) + x ** a[0].item()
        return out
    """
    a = np.linspace(1, 2, LENGTH)
    unit = backend.emit_unit(kernel, arguments := (a, np.zeros(LENGTH)))
    if backend.target.gpu:
        assert compile_kernels(unit.source, backend.target.architecture).cubin
    expected = np.sqrt(a) + 1 / a + np.exp(a) + a.astype(int) + a
    np.testing.assert_allclose(backend.run(unit, arguments)[0], expected, 1e-14)
    for a[-1], error in ((-1, ValueError), (0, ZeroDivisionError), (800, OverflowError)):
        with pytest.raises(error):
            backend.run(unit, arguments)


def test_numpy_scalars_and_dace_programs_do_not_raise():
    arguments = np.array([0.0, -1.0]), 0.0
    check_kernel(
        "def kernel(a, h):\n return 1 / a[0], a[1] / h, np.sqrt(a[1]), np.divide(1, h)", arguments
    )
    dace_kernel = "import dace\n@dace.program\ndef kernel(a, h):\n return 1 / h + math.sqrt(a[1])"
    assert not can_fail(build_program(dace_kernel, arguments).body)


def test_float_power_with_complex_result_raises():
    with pytest.raises(ValueError, match="fractional power is complex"):
        SCALAR.compute_result("def kernel(x):\n return x**0.5", (-4.0,))


def test_checked_sum_stays_vectorized_and_parallel():
    kernel = "def kernel(a):\n s = 0.0\n for x in a:\n  s += math.sqrt(x)\n return s"
    values = np.ones(1 << 20)
    space = SearchSpace(program := build_program(kernel, (values,)), TWO_CORE_TARGET)
    unit = emit_kernel(
        program, recipe := space.build_recipe(space.initial_points[0]), TWO_CORE_TARGET
    )
    assert {"vectorize", "parallel"} <= {entry["step"] for entry in serialize_recipe(recipe)}
    assert "tw_sqrt_float64x" in unit.source
    assert "__builtin_sqrt" not in unit.source
    assert run_module(unit, (values,))[0] == len(values)
    values[-3] = -1
    with pytest.raises(ValueError, match="math domain error"):
        run_module(unit, (values,))


CONDITIONAL_MEAN = """
def kernel(a):
    total, weight, count = 0.0, 0.0, 0
    for value in a:
        if value > 5:
            total += value
            weight += value - 7
            count += 1
    return {}
"""


@pytest.mark.parametrize(
    "expression",
    [
        *("total / count", "total / weight", "1 / (2 * weight)", "total // count"),
        *("np.float64(total) / count", "(total + a[0]) / count", "total / (count + 1)"),
    ],
)
def test_accumulator_is_python_float_until_element_is_added(expression):
    kernel, namespace = CONDITIONAL_MEAN.format(expression), {"np": np}
    exec(kernel, namespace)
    unit = emit_module(kernel, (np.zeros(2),), [])
    for values in map(np.array, ([1.0, 2.0], [6.0, 8.0], [1.0, 9.0])):
        with np.errstate(all="ignore"):
            expected = get_outcome(namespace["kernel"], values)
        np.testing.assert_equal(get_outcome(lambda a: run_module(unit, (a,))[0], values), expected)


def test_conditional_mean_stays_vectorized_and_parallel():
    values = np.arange(1.0, 1 << 20)
    program = build_program(CONDITIONAL_MEAN.format("total / count"), (values,))
    space = SearchSpace(program, TWO_CORE_TARGET)
    unit = emit_kernel(
        program, recipe := space.build_recipe(space.initial_points[0]), TWO_CORE_TARGET
    )
    assert {"vectorize", "parallel"} <= {entry["step"] for entry in serialize_recipe(recipe)}
    assert run_module(unit, (values,))[0] == values[5:].mean()
    with pytest.raises(ZeroDivisionError):
        run_module(unit, (-values,))


def test_inactive_lanes_do_not_raise():
    kernel = """
    def kernel(a):
        for i in range(len(a)):
            if a[i] > 0:
                a[i] = math.log(a[i])
            a[i] = 1 / float(a[i]) if a[i] else 0.0
    """
    check_kernel(kernel, (np.arange(-9.0, 10),), [make_step("vectorize", "i", length=8)])


@pytest.mark.parametrize(
    "expression",
    [
        "math.sqrt(x * x + y**2 + 1e-9)",
        "math.sqrt(max(x, 0.0)) + math.sqrt(abs(x))",
        "math.exp(-x * x) / (i + 1)",
        "1 / (1 + math.exp(-abs(x)))",
        "math.log(1 + x * x) / len(a)",
        "math.cos(math.tau * i / 9) ** 2",
        "math.acos(min(max(x, -1.0), 1.0))",
    ],
)
def test_checks_that_cannot_fail_are_removed(expression):
    kernel = f"def kernel(a):\n for i in range(9):\n  x, y = a[i], a[0]\n  a[i] = {expression}"
    assert not can_fail(build_program(kernel, create_normal_arrays(9)).body)


@pytest.mark.parametrize(
    "expression", ["math.sqrt(max(x, y * y))", "1 / math.exp(-abs(x))", "math.log(x * x)"]
)
def test_checks_that_can_fail_are_kept(expression):
    """The first fails if `y` is NaN, and the others where a value underflows."""
    kernel = f"def kernel(a):\n x, y = a[1], a[0]\n return {expression}"
    assert can_fail(build_program(kernel, create_normal_arrays(9)).body)


def test_loop_invariant_checks_are_hoisted():
    kernel = """
    def kernel(a, dt, dx, count):
        assert dx < 5
        for _ in range(count):
            for i in range(len(a)):
                spacing = dx**2
                if dt > 0:
                    a[i] += dt / spacing
    """
    (a,) = create_normal_arrays(9)
    *_, loop = build_program(kernel, (a, 0.1, 0.5, 3)).body
    assert not any(may_fail(store.value) for store in get_stores([loop]))
    unit = emit_module(kernel, (a, 0.1, 0.5, 3), [])
    cases = [
        (0.1, 0.0, ZeroDivisionError),
        (0.1, 1e200, AssertionError),
        (0.0, -1e200, OverflowError),
    ]
    for dt, dx, error in cases:
        with pytest.raises(error):
            run_module(unit, (a, dt, dx, 3))
    np.testing.assert_array_equal(run_module(unit, (a, 0.0, 0.0, 3))[1][0], a)
    assert not can_fail(build_program(kernel.replace("assert ", ""), (a, 0.1, 0.0, 0)).body)


def test_floats_and_integers_compare_exactly():
    kernel = "def kernel(x, n):\n return x == n, n < x, x <= n, x < 2**53 + 1"
    unit = emit_module(kernel, (1.0, 1), [])
    reals = [2.0**53, -(2.0**53), 2.0**61, -5 + 1e-15, -5.0, math.inf, math.nan]
    for x, n in product(reals, [2**53, 2**53 + 1, -(2**53) - 1, 2**61 - 1, -5]):
        assert run_module(unit, (x, n))[0] == (x == n, n < x, x <= n, x < 2**53 + 1), (x, n)
