"""An overflow of a narrow integer scalar gives NumPy's wrapped value and its RuntimeWarning."""

import ctypes
import warnings
from itertools import product

import numpy as np
import pytest

from compiler.ir.traversal import get_stores
from tests.helpers.backends import EMULATED_BACKENDS, SCALAR, VECTOR, on_cpu_backends
from tests.helpers.compilation import (
    assert_results_match,
    build_program,
    compile_library,
    run_in_python,
    run_module,
)
from tilewright.runtime.overflow_warnings import add_overflow_reporting

OPERATIONS = ["x + y", "x - y", "x * y", "-x", "abs(x)", "x // (y | 1)"]
SUM_KERNEL = "def kernel(a):\n total = 0\n for x in a:\n  total += x\n return total"


def record_warnings(function, *arguments):
    with warnings.catch_warnings(record=True, action="always") as caught:
        result = function(*arguments)
    return result, {(warning.category, str(warning.message)) for warning in caught}


def run_with_warnings(unit, arguments):
    return add_overflow_reporting(run_module, ctypes.CDLL(compile_library(unit)))(unit, arguments)[
        0
    ]


def compare_operations(backend, dtype):
    loops = "".join(
        f" for i{index} in range(len(a)):\n  if selector[0] == {index}:\n"
        f"   x, y = a[i{index}], b[i{index}]\n   out[i{index}] = {operation}\n"
        for index, operation in enumerate(OPERATIONS)
    )
    a, b, out = np.zeros((3, 67), dtype)
    arguments = a, b, (selector := np.zeros(1, int)), out
    unit = backend.emit_unit(f"def kernel(a, b, selector, out):\n{loops} return out", arguments)
    min_value, max_value = np.iinfo(dtype).min, np.iinfo(dtype).max
    values = [
        0,
        1,
        max_value // 2,
        max_value // 2 + 1,
        max_value,
        *([min_value, -1] if min_value else [2]),
    ]
    for selector[0], operation in enumerate(OPERATIONS):
        for index, pair in enumerate(product(values, values), 18):
            a[:] = b[:] = 0
            a[index], b[index] = pair
            expected = record_warnings(eval, operation, {"x": a[index], "y": b[index]})
            result, caught = record_warnings(run_with_warnings, unit, arguments)
            assert (result[index], caught) == expected, (operation, pair)


@on_cpu_backends
def test_int32_operations_warn_as_in_numpy(backend):
    compare_operations(backend, "int32")


@pytest.mark.slow
@pytest.mark.parametrize("dtype", ["int8", "uint8", "int16", "uint16", "uint32"])
def test_other_types_warn_as_in_numpy(dtype):
    compare_operations(VECTOR, dtype)


@pytest.mark.parametrize("dtype", ["uint8", "int32"])
def test_sum_stays_reduction_and_warns_only_on_overflow(dtype):
    """No lane overflows by itself."""
    values = np.zeros(1000, dtype)
    assert any(store.reduction for store in get_stores(build_program(SUM_KERNEL, (values,)).body))
    unit = VECTOR.emit_unit(SUM_KERNEL, (values,))
    values[:2] = np.iinfo(dtype).max // 2
    assert record_warnings(run_with_warnings, unit, (values,)) == (values.sum(), set())
    values[2] = 2
    with pytest.warns(RuntimeWarning, match="overflow encountered in scalar add"):
        assert run_with_warnings(unit, (values,)) == values.sum(dtype=dtype)


@pytest.mark.parametrize("backend", EMULATED_BACKENDS)
def test_values_wrap_under_emulation(backend):
    kernel = """
    def kernel(a, b):
        total = 0
        for i in range(len(a)):
            total += a[i] * a[i]
        for i in range(len(a)):
            b[i] += a[i] - b[i] * 3
        return total, b
    """
    arguments = tuple(np.random.default_rng(0).integers(2**31, size=(2, 37), dtype=np.int32))
    assert_results_match(
        backend.compute_result(kernel, arguments), run_in_python(kernel, arguments)[0]
    )


@pytest.mark.parametrize(
    "body",
    [
        "return a + a, np.add(a[0], a[0]), a[0] ** 2, a[0] << 7",
        "with np.errstate(over='ignore'):\n  return (lambda x: x + x)(a[0])",
        "return (a[0] & 15) * 3 + a[1] % 10",
    ],
)
def test_arrays_ufuncs_errstate_and_bounded_values_have_no_check(body):
    unit = SCALAR.emit_unit(f"def kernel(a):\n {body}", (np.full(2, 200, np.uint8),))
    assert "tw_warning" not in unit.source


def test_constant_overflow_warns_but_untaken_branch_does_not():
    kernel = """
    def kernel(a):
        for i in range(len(a)):
            a[i] = a[i] + 100 if a[i] < 100 else a[i]
        return np.uint8(200) * 2 if a[0] == 0 else a[0]
    """
    unit = VECTOR.emit_unit(kernel, arguments := (np.arange(256, dtype=np.uint8),))
    assert record_warnings(run_with_warnings, unit, arguments) == (100, set())
    constant_unit = SCALAR.emit_unit("def kernel():\n return np.uint8(200) * 2", ())
    with pytest.warns(RuntimeWarning, match="scalar multiply"):
        assert run_with_warnings(constant_unit, ()) == 144
    with np.errstate(over="ignore"):
        assert record_warnings(run_with_warnings, constant_unit, ()) == (144, set())
    with np.errstate(over="raise"), pytest.raises(FloatingPointError):
        run_with_warnings(constant_unit, ())
