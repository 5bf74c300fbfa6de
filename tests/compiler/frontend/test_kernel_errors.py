"""Tests of the front end: diagnostics, argument binding and the normalised program."""

# ruff: noqa: E501  Kernels are written on one line.

from contextlib import nullcontext

import numpy as np
import pytest

from compiler.errors import KernelError, RecipeError
from compiler.frontend.parsed_kernel import ParsedKernel
from compiler.frontend.syntax.source_module import Source
from compiler.ir.signature import ArrayType, SymbolicType
from compiler.pipeline import emit_kernel
from search_spaces.space import SearchSpace
from tests.compiler.programs import basic_kernels
from tests.helpers.compilation import (
    HOST_TARGET,
    MATMUL_SOURCE,
    ROOT,
    build_program,
    check_kernel,
    create_normal_arrays,
    emit_module,
    make_step,
    run_module,
)


@pytest.mark.parametrize(
    ("body", "line", "reason"),
    [
        ("for i in range(9):\n    a[i] = b[i + 1]", 3, "index 9 is out of bounds"),
        ("a[-10] = 1", 2, "index -10 is out of bounds"),
        ("return a + b[1:]", 2, "cannot be broadcast"),
        ("return a @ b[1:]", 2, "cannot be multiplied"),
        ("a[:] = b[1:]", 2, "cannot assign"),
        ("open('pitfall.txt', 'w').close()", 2, "is not supported"),
        ("import os\nos.system('true')", 3, "`os.system` is not supported"),
        ("a[b[0]] = 0", 2, "must be an integer"),
        ("x = y\ny = 1", 2, "before it has a value"),
        ("if a[0] > 0:\n    return a\nreturn 1.0", 4, "on one path and a scalar"),
        ("a.astype(int)[:] += b", 2, "cannot be stored in place"),
        ("if a > 0:\n    pass", 2, "ambiguous"),
        ("return c", 2, "`c` is not defined"),
        ("a[0] = 9 ** 9 ** 9", 2, "too large"),
        ("x = (0,) * 10**12", 2, "too long"),
        ("a[0] = 1 / 0", 2, "division by zero"),
        ("return np.zeros(3, like=a)", 2, "this call of `numpy.zeros`"),
        ("return (a +", 2, "not valid Python"),
    ],
)
def test_invalid_kernel_error_reports_line(body, line, reason):
    source = "def kernel(a, b):\n" + "\n".join(f"    {text}" for text in body.split("\n"))
    with pytest.raises(KernelError) as error_info:
        build_program(source, create_normal_arrays(9, 9))
    assert error_info.value.position.line == line
    assert reason in error_info.value.reason


def test_kernel_error_shows_line_with_caret():
    source = Source("def f(é):\n    return é + größe\n", filename="f.py", first_line=10)
    with pytest.raises(KernelError) as error_info:
        ParsedKernel(source).build_program({"é": ArrayType("float64", (3,))}, {})
    assert str(error_info.value).splitlines() == [
        "f.py:11: `größe` is not defined",
        "    return é + größe",
        "               ^",
    ]


def test_source_is_not_executed(tmp_path):
    marker_path = tmp_path / "witness"
    side_effect = f"open({str(marker_path)!r}, 'w')"
    source = f"{side_effect}\nunused = {side_effect}\ndef f(a: {side_effect}) -> {side_effect}:\n    return a * 2\n"
    assert build_program(source, create_normal_arrays(3)).regions
    with pytest.raises(KernelError):
        SymbolicType.parse(f"float64[{side_effect}]")
    assert not marker_path.exists()


@pytest.mark.subprocess
def test_generated_code_omits_source_identifiers():
    kernel = """
    def secret(hidden):
        for private in range(3):
            unseen = hidden[private]
            hidden[0] = 1
            hidden[private] = unseen
    """
    source = check_kernel(kernel, create_normal_arrays(3))
    assert not any(word in source for word in ("secret", "hidden", "private", "unseen"))


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff" + MATMUL_SOURCE,
        MATMUL_SOURCE.replace("\n", "\r\n"),
        MATMUL_SOURCE.replace("    ", "\t"),
        '# -*- coding: latin-1 -*-\ndef product(A, B):\n    """Café."""\n    return (A @\n  B)',
    ],
)
def test_source_formatting_does_not_change_program(text):
    args = create_normal_arrays((3, 4), (4, 5))
    assert repr(build_program(text, args)) == repr(build_program(MATMUL_SOURCE, args))


def test_source_loop_order_does_not_change_program():
    text = "def f(A, B):\n for {} in range(9):\n  for {} in range(9):\n   B[i, j] = A[i, j]"
    args = create_normal_arrays((9, 9), (9, 9))
    assert build_program(text.format(*"ij"), args) == build_program(text.format(*"ji"), args)


@pytest.mark.subprocess
def test_top_level_constants_and_imports_are_resolved():
    check_kernel(
        """
        import numpy as xp
        from math import pi
        N, SCALE = 4, 2 * pi
        def kernel(a):
            out = xp.zeros(N, xp.float32)
            out += a[:N] * SCALE
            return out
        """,
        create_normal_arrays(9),
    )


@pytest.mark.parametrize(
    "statement", ["N = 4", "N += 1", "if x:\n    N = 5", "def g():\n    global N"]
)
def test_reassigned_global_is_rejected(statement):
    source = Source(f"N = 3\n{statement}\ndef f(a):\n    a[N] = 0", "f")
    with pytest.raises(KernelError, match="cannot use `N`"):
        ParsedKernel(source).build_program({"a": ArrayType("float64", (9,))}, {})


def test_only_loop_bound_integers_are_compiled_in():
    program = build_program(
        basic_kernels.gauss_seidel, basic_kernels.CASES[basic_kernels.gauss_seidel]
    )
    assert [parameter.value for parameter in program.parameters] == [None, None, None, "3"]
    assert (
        build_program("def f(a, n):\n    return a * (n + 1)", (*create_normal_arrays(3), 7))
        .parameters[1]
        .buffer
    )


@pytest.mark.subprocess
def test_long_float32_dot_product_is_accurate():
    x = np.random.default_rng(0).random(3_000_000, np.float32) + np.float32(10)
    result, _ = run_module(emit_module(MATMUL_SOURCE, (x, x), []), (x, x))
    assert type(result) is np.float32
    assert result == pytest.approx(x.astype(float) @ x.astype(float), rel=1e-6)


ANNOTATED_KERNEL = ParsedKernel(
    Source('def f(A: "float32[N, N + 2]", b: "float32[2 * M]", N, c=0.5): pass')
)


def test_bind_arguments_solves_sizes_from_shapes():
    arguments, sizes = ANNOTATED_KERNEL.bind_arguments(
        {"b": ArrayType("float32", (14,))}, {}, {"N": 5}
    )
    assert sizes == {"N": 5, "M": 7}
    assert [str(argument) for argument in arguments.values()] == [
        "float32[5, 7]",
        "float32[14]",
        "5",
        "0.5",
    ]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({}, "missing sizes: M, N"),
        ({"A": ArrayType("float32", (5, 8)), "b": ArrayType("float32", (2,))}, "is declared"),
        ({"A": ArrayType("float64", (5, 7)), "b": ArrayType("float32", (2,))}, "is declared"),
        ({"A": ArrayType("float32", (5, 7)), "b": ArrayType("float32", (3,))}, "is declared"),
        ({"A": 1.0}, "is not given one"),
        ({"z": 1.0}, "no parameter z"),
    ],
)
def test_bind_arguments_reports_mismatches(arguments, message):
    with pytest.raises(KernelError, match=message):
        ANNOTATED_KERNEL.bind_arguments(arguments, {}, {})


def summarize_knobs(kernel, args):
    space = SearchSpace(build_program(kernel, args), HOST_TARGET)
    return [(knob.kind, len(knob.values)) for knob in space.knobs]


def test_equivalent_kernels_have_same_search_space():
    variants = [
        "C[:] = 0\n for i in range(96):\n  for j in range(96):\n   for k in range(96): C[i, j] += A[i, k] * B[k, j]",
        "for j in range(96):\n  for i in range(96):\n   s = 0.0\n   for k in range(96): s = A[i, k] * B[k, j] + s\n   C[i, j] = s",
        "i = 0\n while i < len(C):\n  for j in range(96): C[i, j] = A[i] @ B[:, j]\n  i += 1",
        "C[:] = np.einsum('ik,kj', A, B)",
        "products = A[:, :, None] * B\n C[:] = products.sum(1)",
        "C[:] = A @ B",
    ]
    args = create_normal_arrays(*[(96, 96)] * 3)
    first, *others = (summarize_knobs(f"def f(A, B, C):\n {variant}", args) for variant in variants)
    assert others == [first] * len(others)


def test_data_dependent_branch_becomes_select_or_reduction():
    branching = (
        "def f(a, b):\n for i in range(9):\n  if a[i] > 0: b[i] = a[i]\n  else: b[i] = -b[i]"
    )
    selecting = "def f(a, b):\n b[:] = np.where(a > 0, a, -b)"
    assert build_program(branching, create_normal_arrays(9, 9)) == build_program(
        selecting, create_normal_arrays(9, 9)
    )
    maximum_kernel = "def f(a):\n top = 0.0\n for x in a:\n  if x > top: top = x\n return top"
    (loop,) = build_program(maximum_kernel, create_normal_arrays(9)).regions[1]
    assert [(store.reduction.operator, store.predicates) for store in loop.body] == [("larger", ())]


DIALECT = (ROOT / "tests/compiler/programs/dialect.py").read_text()


def test_dace_map_reduce_needs_no_scratch_memory():
    kernel = ParsedKernel(Source(DIALECT, "matmul"))
    program = kernel.build_program(
        *kernel.bind_arguments({}, {}, {"M": 1000, "K": 1100, "N": 1200})
    )
    assert emit_kernel(program, [], HOST_TARGET).manifest.scratch_bytes == 0


def test_bind_arguments_reports_missing_sizes_used_in_body():
    source = "import dace\nK, N = dace.symbol('K'), dace.symbol('N')\ndef f(a: dace.float64[N]): a[:K] = 0"
    with pytest.raises(KernelError, match="missing sizes: K, N"):
        ParsedKernel(Source(source)).bind_arguments({}, {}, {})


@pytest.mark.parametrize(("loop", "is_trusted"), [("dace.map[0:9]", True), ("range(9)", False)])
def test_dace_map_allows_parallel_indirect_writes(loop, is_trusted):
    kernel = f"import dace\ndef f(a, b, index):\n for i in {loop}: b[index[i]] = a[i]"
    with nullcontext() if is_trusted else pytest.raises(RecipeError):
        emit_module(
            kernel, (*create_normal_arrays(9, 9), np.arange(9)), [make_step("parallel", "i")]
        )


@pytest.mark.subprocess
def test_numba_prange_does_not_bypass_dependence_check():
    kernel = "from numba import njit, prange\n@njit(parallel=True)\ndef f(a):\n for i in prange(1, 9): a[i] += a[i - 1]"
    (a,) = create_normal_arrays(9)
    assert run_module(emit_module(kernel, (a,), []), (a,))[1][0] == pytest.approx(a.cumsum())
    with pytest.raises(RecipeError):
        emit_module(kernel, (a,), [make_step("parallel", "i")])


@pytest.mark.parametrize(
    ("size", "dtype"), [(4000, "float32"), (2_000_003, "float64"), ((3, 700_001), "float64")]
)
@pytest.mark.subprocess
def test_long_sum_matches_numpy_accuracy(size, dtype):
    x = np.full(size, 0.1, dtype)
    result, _ = run_module(emit_module("def f(x): return x.sum()", (x,), []), (x,))
    assert result == pytest.approx(x.sum(), rel=5e-7 if dtype == "float32" else 2e-13)
