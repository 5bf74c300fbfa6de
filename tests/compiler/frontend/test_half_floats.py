"""float16 and bfloat16 give NumPy's dtypes, and round where NumPy rounds."""

from functools import partial

import numpy as np
import pytest
from ml_dtypes import bfloat16

from compiler.analysis.error_bounds import compute_error_bounds
from compiler.errors import KernelError
from compiler.ir.dtypes import DTYPE_TABLE, HALVES
from compiler.target import ARCHITECTURES, Gpu, Target
from tests.helpers.arm_emulation import run_on_arm
from tests.helpers.backends import (
    CPU_BACKENDS,
    EMULATED_BACKENDS,
    SCALAR,
    VECTOR,
    Backend,
    create_slow_parameter,
)
from tests.helpers.compilation import (
    HOST_TARGET,
    build_program,
    emit_module,
    make_step,
    run_in_python,
    run_module,
)
from workers.compilation import nvrtc
from workers.compilation.toolchain import build_library
from workers.execution.comparison import ExpectedOutput, compute_typical_magnitude
from workers.execution.entry_points import bind_kernel
from workers.outcome import TrialFailure

NEON = create_slow_parameter(
    "neon", Target(ARCHITECTURES["neon"]), partial(run_on_arm, bits=0), marks=[pytest.mark.qemu]
)
CONVERSIONS = """
import ml_dtypes
import numpy as np

def kernel(h, b, single, double):
    return (
        h.astype(np.float32),
        b.astype(np.float32),
        single.astype(np.float16),
        single.astype(ml_dtypes.bfloat16),
        double.astype(np.float16),
        double.astype(ml_dtypes.bfloat16),
        np.where(h > 1, h * h + h, 0.1),
        np.where(b > 1, b * b + b, 0.1),
    )
"""


def create_conversion_arguments():
    """Return every 16-bit pattern, and the floats at and next to each tie between two of them."""
    h, b = (np.arange(3, 1 << 16, dtype=np.uint16).view(dtype) for dtype in HALVES)
    with np.errstate(all="ignore"):
        ties = np.concatenate([x[1:].astype(float) / 2 + x[:-1].astype(float) / 2 for x in (h, b)])
        ties = np.append(ties, [65520, np.finfo(np.float32).max, 1e300, 2**-25, 2**-134])
        single, double = (
            np.concatenate([x, np.nextafter(x, 0), np.nextafter(x, np.inf)])
            for x in (ties.astype(np.float32), ties)
        )
    return h, b, single, double


def assert_rounded_alike(actual, expected, description, max_ulps=0):
    """Assert equal types, and values that are equal with their signs or within `max_ulps`."""
    assert type(actual) is type(expected), description
    actual, expected = np.asarray(actual), np.asarray(expected)
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape), description
    tolerance = max_ulps * DTYPE_TABLE[expected.dtype.name].epsilon
    with np.errstate(invalid="ignore"):
        actual, expected = actual.astype(float), expected.astype(float)
    np.testing.assert_allclose(actual, expected, tolerance, err_msg=description)
    assert (np.signbit(actual) == np.signbit(expected))[expected == 0].all(), description


def check_calls(backend, calls, arguments, max_ulps=0):
    kernel = f"import ml_dtypes\ndef kernel({', '.join(arguments)}):\n return {', '.join(calls)}"
    values = tuple(arguments.values())
    results = backend.compute_result(kernel, values), run_in_python(kernel, values)[0]
    for call, actual, expected in zip(calls, *results, strict=True):
        assert_rounded_alike(actual, expected, call, max_ulps)


def sample_values(dtype, *shape):
    return np.random.default_rng(0).uniform(0.5, 2, shape).astype(dtype)


@pytest.mark.parametrize("backend", [*CPU_BACKENDS, NEON, *EMULATED_BACKENDS])
def test_conversions_round_once_to_nearest_even(backend):
    arguments = create_conversion_arguments()
    expected = run_in_python(CONVERSIONS, arguments)[0]
    for index, actual in enumerate(backend.compute_result(CONVERSIONS, arguments)):
        assert_rounded_alike(actual, expected[index], f"result {index}")


@pytest.mark.slow
@pytest.mark.parametrize("compiler", ["gcc", pytest.param("clang", marks=pytest.mark.clang)])
def test_conversions_are_exact_at_each_vector_width(compiler, tmp_path, monkeypatch):
    arguments = tuple(values[::97].copy() for values in create_conversion_arguments())
    program, architecture = build_program(CONVERSIONS, arguments), HOST_TARGET.architecture
    widths = zip(program.body, (2, 4, 32, 8, 4, 2, 16, 32), strict=True)
    recipe = [make_step("vectorize", loop.name, length=width) for loop, width in widths]
    module = emit_module(CONVERSIONS, arguments, recipe)
    monkeypatch.setenv("CC", compiler)
    build_library(module.source, library := tmp_path / "kernel.so", architecture)

    def call_library(module, arrays, scalars, scratch):
        return bind_kernel(library, [array.address for array in arrays], scalars, scratch.address)()

    results = run_module(module, arguments, call_library)[0]
    for pair in zip(results, run_in_python(CONVERSIONS, arguments)[0], strict=True):
        assert_rounded_alike(*pair, compiler)


@pytest.mark.slow
def test_nvrtc_compiles_conversions():
    target = Target.from_gpu(75, Gpu())
    module = Backend(target).emit_unit(CONVERSIONS, create_conversion_arguments())
    assert nvrtc.compile_kernels(module.source, target.architecture).cubin


@pytest.mark.parametrize("dtype", HALVES)
def test_elementwise_results_are_bitwise_equal(dtype):
    calls = [
        "a * s + 0.1 - a / n",
        "a * x",
        "a + i",
        "a + i.astype(np.int8)",
        "a.astype(np.float16) * a.astype(ml_dtypes.bfloat16)",
        "(i * 4097).astype(a.dtype)",
        "(a * 50).astype(np.uint8)",
        "np.sqrt(i.astype(np.uint8))",
        "np.clip(a, 0.7, 1.3)",
        "np.round(a, 1)",
        "np.nextafter(a, s)",
        "np.concatenate((a[::2], np.full(3, s), np.array([0.1, 0.2], a.dtype)))",
        "np.arange(0.1, 400, 1.1, a.dtype)",
        "max(a[0], s) * 3",
        "float(a[1]) + int(s)",
        "a[i % 5] > ml_dtypes.finfo(a.dtype).eps * 128",
    ]
    arguments = {"a": sample_values(dtype, 37), "i": np.arange(37, dtype=np.int32) * 111}
    check_calls(SCALAR, calls, arguments | {"s": np.dtype(dtype).type(1.1), "x": 0.3, "n": 7})


@pytest.mark.slow
@pytest.mark.parametrize("dtype", HALVES)
def test_reductions_accumulate_as_in_numpy(dtype):
    # A sum that rounds after each term is far less than the exact one.
    calls = [
        "a.sum()",
        "a.sum(0)",
        "a.T.sum(0)",
        "a.T.sum(1, initial=3)",
        "a.reshape(-1, 3, 2).sum((0, 2))",
        "a[a > 1].sum()",
        "a[:9].prod(0)",
        "a.mean(0)",
        "a.var(0)",
        "a.max(0)",
        "a.argmin()",
        "a.cumsum(0)",
        "a.T.dot(a)",
        "np.vdot(a, a)",
        "np.linalg.norm(a[:99, 0]).astype(np.float16)",
        "(a[:20] @ a[:20].T).astype(a.dtype)",
        "(a[0] @ a[1]).dtype.type(1)",
    ]
    check_calls(VECTOR, calls, {"a": sample_values(dtype, 3000, 6)}, max_ulps=1)


def accumulate_in_loop(a, limit):
    total, largest = 0.0, a[0]
    for i in range(len(a)):
        if a[i] < limit:
            total += a[i] * 1.1
            a[i] = total
        largest = max(largest, a[i])
    return total, largest, a[::-1]


@pytest.mark.parametrize("dtype", HALVES)
def test_scalar_loop_rounds_each_operation(dtype):
    arguments = sample_values(dtype, 500), 1.8
    actual = VECTOR.compute_result(accumulate_in_loop, arguments)
    for pair in zip(actual, run_in_python(accumulate_in_loop, arguments)[0], strict=True):
        assert_rounded_alike(*pair, dtype)


@pytest.mark.parametrize(
    ("name", "expected_text"),
    [("avx512", "vcvtph2ps %1"), ("avx2", "vcvtph2ps %1"), ("neon", "fcvtl"), ("sve", "svcvt_f32")],
)
def test_default_schedule_converts_whole_vectors(name, expected_text):
    backend = Backend(Target(ARCHITECTURES[name]))
    module = backend.emit_unit("def kernel(a):\n return a * a + 1", (np.ones(4096, np.float16),))
    assert expected_text in module.source
    assert "tw_narrow_float16(" not in module.source


def test_einsum_of_bfloat16_is_rejected_as_by_numpy():
    with pytest.raises(KernelError, match="no `einsum` for bfloat16"):
        build_program("def kernel(a):\n return np.einsum('i,i', a, a)", (np.ones(3, bfloat16),))


def test_tolerance_of_long_bfloat16_product_stays_near_one_ulp():
    a, b = sample_values(bfloat16, 4, 4096), sample_values(bfloat16, 4096, 4)
    bound = compute_error_bounds(build_program("def kernel(a, b):\n return a.dot(b)", (a, b)))[-1]
    values = a.dot(b)
    expected = ExpectedOutput("result", values, bound, compute_typical_magnitude(values))
    expected.check_result(np.nextafter(values, bfloat16(0)))
    with pytest.raises(TrialFailure, match="the reference has"):
        expected.check_result(a[:, 128:].dot(b[128:]))
