"""Checks which sizes stay run-time values, and that one build matches CPython at several sizes."""

import builtins

import numpy as np
import pytest

from compiler.errors import KernelError
from compiler.ir.printer import format_program
from compiler.pipeline import emit_kernel
from tests.helpers.compilation import (
    HOST_TARGET,
    build_program,
    create_normal_arrays,
    get_size_hints,
    run_in_python,
    run_module,
)
from tests.helpers.resized_arguments import assert_module_matches, sample_arguments

ARGUMENTS = (*create_normal_arrays(8, 8, (4, 6)), 5)


def build_kernel_source(code):
    return "def kernel(x, y, A, k):\n n = len(x)\n " + code.replace("\n", "\n ")


def build_general_program(kernel, args=ARGUMENTS):
    return build_program(kernel, args, size_hints=get_size_hints(kernel, args))


def build_general_module(kernel, args=ARGUMENTS):
    return emit_kernel(build_general_program(kernel, args), [], HOST_TARGET)


@pytest.mark.parametrize(
    "code",
    [
        "return x * 2 if n > 3 else x + 1, np.ones(min(n, 5)), x[n // 2 :].mean(), A.size * n",
        "return A.ravel() + 1, A.reshape(-1), A.reshape(len(A), -1, 1), (A.T * 2).flatten()",
        "return (A + 1).ravel().reshape(A.shape[::-1]), x.reshape(-1, 2), A[1:, ::-1].T",
        "return np.linspace(0, 1, k), np.arange(0, n, 3), np.concatenate((x, y)), np.tile(y, 2)",
        "return np.roll(A, (1, -2), (0, 1)), np.roll(x, k), np.roll(x, int(y[0] * 99))",
        "return np.pad(A, k), np.pad(x, 2, 'reflect'), np.pad(y, 1, 'wrap'), np.pad(y, 9, 'edge')",
        "for i in range(n):\n x[i] += y[(i + 1) % n] - y[i - 1] + y[i * 7 % n]\nreturn x[-1]",
        "return x[x > 0].sum(), np.nonzero(A > 0)[1].sum(), np.convolve(x, A[0, :1]), A.argmax()",
        "u, v = x + 0, y + 0\nfor _ in range(k):\n v[1:] = u[:-1] + 1\n u, v = v, u\nreturn u",
        "for _ in range(k - 1):\n x = x * 0.5 + y\nreturn x",
    ],
    ids=lambda code: code[:40],
)
def test_one_build_matches_cpython_at_several_sizes(code):
    kernel = build_kernel_source(code)
    program = build_general_program(kernel)
    assert not program.sizes.fixed_sources
    module = emit_kernel(program, [], HOST_TARGET)
    samples = sample_arguments(module.manifest, ARGUMENTS, 12)
    assert len(samples) == 13
    for args in samples:
        assert_module_matches(module, kernel, args)


@pytest.mark.parametrize(
    ("code", "expected_names"),
    [
        ("return x[::k]", {"k"}),
        ("return np.zeros(n // k)", {"k"}),
        ("return [v for v in x][2]", {"x"}),
        ("for _ in range(k): y = np.append(y, 1)\nreturn y", {"k"}),
        ("return n**30 / 7", {"x"}),
        ("return np.zeros(int(0.8 * n))", {"x", "y", "A", "k"}),
    ],
)
def test_code_that_needs_a_constant_fixes_its_sizes(code, expected_names):
    fixed_sources = build_general_program(build_kernel_source(code)).sizes.fixed_sources
    assert {source.name for source, _ in fixed_sources} == expected_names
    assert {position.line for _, position in fixed_sources} == {3}


@pytest.mark.parametrize(
    ("code", "rejected_length"),
    [
        ("return x + y", 1),
        ("return (x + y[y > 9]).sum()", 1),
        ("return np.squeeze(x)", 1),
        ("assert n > 3", 3),
        ("if x.shape != y.shape: raise ValueError", 7),
        ("return 1 if n > 3 else 2.5", 3),
        ("return x.astype(np.float32).sum()", 257),
    ],
)
def test_variant_rejects_sizes_that_break_its_assumptions(code, rejected_length):
    manifest = build_general_module(build_kernel_source(code)).manifest
    assert manifest.read_sizes(ARGUMENTS)
    assert manifest.read_sizes((np.ones(rejected_length), *ARGUMENTS[1:])) is None


def test_derived_size_of_one_broadcasts():
    kernel = build_kernel_source("return x[: n // 8] + y")
    assert_module_matches(build_general_module(kernel), kernel, ARGUMENTS)


@pytest.mark.parametrize(
    "code",
    [
        *("return x + A", "return A.reshape(5, -1)", "assert n < 4", "x[:0].max()", "x += A"),
        *("return x[8]", "x[A[0] > 0]", "A[np.arange(2), np.arange(3)]", "a, b = x"),
        "np.squeeze(A, 0)",
    ],
)
def test_error_equals_that_of_fixed_sizes_and_has_the_type_of_cpythons(code):
    errors = []
    for build in (build_program, build_general_program):
        with pytest.raises(KernelError) as caught:
            build(build_kernel_source(code), ARGUMENTS)
        errors.append((str(caught.value), caught.value.exception_name))
    assert errors[0] == errors[1]
    with pytest.raises(getattr(builtins, caught.value.exception_name)):
        run_in_python(build_kernel_source(code), ARGUMENTS)


def test_dace_symbol_is_a_runtime_size():
    kernel = """
        import dace
        N = dace.symbol("N")
        def kernel(x: dace.float64[N + 2], y: dace.float64[2 * N]):
            return N, y[N:].sum()
    """
    args = (np.ones(5), np.ones(6))
    module = build_general_module(kernel, args)
    assert run_module(module, (np.ones(9), np.ones(14)))[0] == (7, 7.0)
    assert module.manifest.read_sizes((np.ones(9), np.ones(15))) is None


def test_printed_program_declares_its_sizes():
    text = format_program(build_general_program(build_kernel_source("return x[2:]")))
    assert "size0 = x.shape[0]  # 3 to " in text
    assert "view(x, shape=(size0 - 2,), offset=2, strides=(1,))" in text
