"""Tests vector functions and loads: accuracy, special values and other instruction sets."""

from dataclasses import replace

import numpy as np
import pytest

from compiler.ir.dtypes import COMPLEX, FLOATS, INTEGERS
from compiler.ir.nodes import Call
from compiler.ir.operations import Operation
from compiler.ir.traversal import map_stores
from compiler.pipeline import emit_kernel
from compiler.scheduling.recipe import parse_recipe
from compiler.target import ARCHITECTURES, Target
from tests.helpers.compilation import (
    HOST_TARGET,
    assert_results_match,
    build_program,
    make_step,
    run_in_python,
    run_module,
)
from tests.helpers.standalone_programs import needs_x86, run_as_program
from tests.helpers.vector_functions import (
    EXACT_EXPRESSIONS,
    INTEGER_EXPRESSIONS,
    build_expression_kernel,
    check_exact,
    check_inexact,
    compute_reference,
    compute_ulp_errors,
    emit_vectorized,
    make_float_inputs,
    make_integer_inputs,
    needs_long_double,
    run_on_host,
)


@needs_long_double
@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("lanes", [2, 16])
def test_elementary_functions_are_within_four_ulp(dtype, lanes):
    check_inexact(dtype, lanes)


@needs_long_double
def test_float32_erf_is_within_four_ulp():
    """`math.erf` widens its argument, so the call is put into the program directly."""
    x, _ = make_float_inputs("float32")
    args = x, np.zeros_like(x)
    program = build_program(
        "def f(a, out):\n    for i in range(len(a)):\n        out[i] = a[i]", args
    )

    def apply_erf(store):
        return replace(store, value=Call(Operation.ERF, (store.value,), "float32"))

    program = replace(
        program, regions=tuple(map_stores(region, apply_erf) for region in program.regions)
    )
    unit = emit_kernel(program, parse_recipe([make_step("vectorize", "i", length=8)]), HOST_TARGET)
    assert (
        compute_ulp_errors(
            run_on_host(unit, args), compute_reference("math.erf(a)", "float32")
        ).max()
        <= 4
    )


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("lanes", [2, 8, 64])
def test_exact_float_functions_match_numpy(dtype, lanes):
    check_exact(EXACT_EXPRESSIONS, *make_float_inputs(dtype), lanes)


@pytest.mark.parametrize("dtype", INTEGERS)
def test_integer_functions_match_numpy(dtype):
    check_exact(INTEGER_EXPRESSIONS, *make_integer_inputs(dtype), 8)


def test_operand_of_scalar_only_function_stays_vectorized():
    x = np.linspace(-3, 3, 21)
    unit, args = build_expression_kernel(["np.arctan(np.exp(a))"], 8, x, x)
    assert "__builtin_exp" not in unit.source
    np.testing.assert_allclose(run_on_host(unit, args)[0], np.arctan(np.exp(x)), rtol=1e-15)


def test_logarithms_of_integer_powers_are_exact():
    for dtype in FLOATS:
        exponents = np.arange(11, dtype=dtype)
        rows = run_on_host(
            *build_expression_kernel(["np.log2(a)", "np.log10(b)"], 8, 2**exponents, 10**exponents)
        )
        assert (rows == exponents).all()


@pytest.mark.parametrize("dtype", ["float32", "float64", "int16"])
@pytest.mark.parametrize("lanes", [2, 8, 32])
@pytest.mark.parametrize("count", [64, 67])
def test_strided_loads_stay_in_bounds(dtype, lanes, count):
    source = "def f(a, b, c, out):\n    out[:] = a[::-1] + b[::2] * c[::-3] - b[::-2]"
    sizes = count, 2 * count - 1, 3 * count - 2, count
    args = tuple(np.arange(size, dtype=dtype) for size in sizes)
    assert (
        run_on_host(emit_vectorized(source, args, lanes), args)
        == run_in_python(source, args)[1][-1]
    ).all()


@pytest.mark.parametrize("dtype", ["int32", "int64"])
@pytest.mark.parametrize("lanes", [4, 16])
@pytest.mark.parametrize(
    "body", ["out[:] = a[at]", "for i in range(len(at)):\n        out[i] = a[at[i]]"]
)
def test_gather_wraps_negative_indices_and_checks_bounds(dtype, lanes, body):
    indices = np.random.default_rng(0).integers(0, 50, 35, dtype)
    indices[[3, 20, 34]] = -50, -1, -7
    args = np.arange(50.0), indices, np.zeros(len(indices))
    unit = emit_vectorized(f"def f(a, at, out):\n    {body}", args, lanes)
    assert (run_on_host(unit, args) == args[0][indices]).all()
    assert "tw_any_unlikely" in unit.source
    for position, invalid_index in [(0, 50), (15, -51), (17, np.iinfo(dtype).max), (34, 50)]:
        invalid_indices = indices.copy()
        invalid_indices[position] = invalid_index
        with pytest.raises(IndexError):
            run_module(unit, (args[0], invalid_indices, args[2]))


def check_complex(dtype, lanes, target=HOST_TARGET, run_kernel=run_on_host):
    x, y = np.random.default_rng(0).standard_normal((2, 74)).view(complex).astype(dtype)
    expressions = ["a * np.conj(a)", "-a * b + 2j * a - b**2", "a * (b / a) + a.real"]
    unit, args = build_expression_kernel(expressions, lanes, x, y, target)
    assert "tw_complex_multiply" in unit.source
    rows = run_kernel(unit, args)
    assert not rows[0].imag.any()
    for expression, actual in zip(expressions, rows, strict=True):
        assert_results_match(actual, eval(expression, {"np": np, "a": x, "b": y}))


@pytest.mark.parametrize("dtype", COMPLEX)
@pytest.mark.parametrize("lanes", [2, 16])
def test_complex_arithmetic_matches_numpy(dtype, lanes):
    check_complex(dtype, lanes)


def check_architecture(architecture, dtype, build_directory, compiler, launcher=()):
    target = Target(ARCHITECTURES[architecture])
    command = [*compiler, *(f"-m{feature}" for feature in target.architecture.features)]

    def run_kernel(unit, args):
        return run_as_program(unit, args, build_directory, command, launcher)[1][-1]

    native_lanes = target.architecture.vector_bytes // np.dtype(dtype).itemsize
    for lanes in sorted({2, native_lanes, 2 * native_lanes}):
        check_inexact(dtype, lanes, target, run_kernel)
        check_exact(EXACT_EXPRESSIONS, *make_float_inputs(dtype), lanes, target, run_kernel)
    check_complex(np.result_type(dtype, 1j), native_lanes, target, run_kernel)
    for integer_dtype in ("int8", "uint32") if dtype == "float32" else ("uint16", "int64"):
        check_exact(
            INTEGER_EXPRESSIONS,
            *make_integer_inputs(integer_dtype),
            native_lanes,
            target,
            run_kernel,
        )


@needs_x86
@needs_long_double
@pytest.mark.slow
@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("architecture", ["avx512", "avx2", "sse2"])
@pytest.mark.parametrize("compiler", ["gcc", pytest.param("clang", marks=pytest.mark.clang)])
def test_vector_functions_on_each_x86_instruction_set(compiler, architecture, dtype, tmp_path):
    if not set(ARCHITECTURES[architecture].features) <= set(HOST_TARGET.architecture.features):
        pytest.skip(f"needs a CPU with {architecture}")
    check_architecture(architecture, dtype, tmp_path, [compiler])


@needs_long_double
@pytest.mark.slow
@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.qemu
def test_vector_functions_on_neon_under_qemu(dtype, tmp_path):
    compiler = ["aarch64-linux-gnu-gcc", "-static"]
    check_architecture("neon", dtype, tmp_path, compiler, ["qemu-aarch64"])
