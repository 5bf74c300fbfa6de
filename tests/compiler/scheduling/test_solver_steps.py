"""Tests of the steps for recurrences and factorisations: their effects and legality checks."""

import numpy as np
import pytest

from benchmarks.kernels import cholesky, gauss_seidel
from compiler.errors import RecipeError
from tests.helpers.compilation import (
    check_initial_point,
    check_kernel,
    create_normal_arrays,
    emit_module,
    make_step,
)

LU = """
def lu(A):
    for k in range(len(A) - 1):
        A[k + 1:, k] /= A[k, k]
        A[k + 1:, k + 1:] -= np.outer(A[k + 1:, k], A[k, k + 1:])
"""
CHOLESKY_BY_ROWS = """
def factor(A):
    L = np.zeros_like(A)
    for i in range(len(A)):
        for j in range(i + 1):
            s = 0.0
            for k in range(j):
                s += L[i, k] * L[j, k]
            if i == j:
                L[i, j] = math.sqrt(A[i, i] - s)
            else:
                L[i, j] = (A[i, j] - s) / L[j, j]
    return L
"""
DOOLITTLE = """
def factor(A):
    for i in range(len(A)):
        for j in range(i):
            A[i, j] = (A[i, j] - A[i, :j] @ A[:j, j]) / A[j, j]
        for j in range(i, len(A)):
            A[i, j] -= A[i, :i] @ A[:i, j]
"""
BACK_SUBSTITUTION = """
def solve(U, B):
    for i in range(len(B) - 1, -1, -1):
        B[i] -= U[i, i + 1:] @ B[i + 1:]
        B[i] /= U[i, i]
"""
FLOYD = """
def floyd(d):
    for k in range(len(d)):
        for i in range(len(d)):
            for j in range(len(d)):
                d[i, j] = min(d[i, j], d[i, k] + d[k, j])
"""
NINE_POINT_STENCIL = """
def sweep(A):
    for t in range(9):
        for i in range(1, 199):
            for j in range(1, 209):
                A[i, j] = (A[i - 1, j - 1] + A[i - 1, j + 1] + A[i, j - 1] + A[i + 1, j + 1]) / 5
"""
DYNAMIC_TIME_WARPING = """
def warp(a, b, D):
    for i in range(1, len(a)):
        for j in range(1, len(b)):
            D[i, j] = abs(a[i] - b[j]) + min(D[i - 1, j], D[i, j - 1], D[i - 1, j - 1])
"""


def make_positive_definite(size):
    (noise,) = create_normal_arrays((size, size))
    return (noise + noise.T) / np.sqrt(2 * size) + 4 * np.eye(size)


@pytest.mark.parametrize(
    ("kernel", "args"),
    [
        (LU, [make_positive_definite(131)]),
        (CHOLESKY_BY_ROWS, [make_positive_definite(101)]),
        (DOOLITTLE, [make_positive_definite(101)]),
        (cholesky.kernel, [make_positive_definite(101)]),
        (BACK_SUBSTITUTION, [make_positive_definite(131), *create_normal_arrays((131, 45))]),
    ],
)
@pytest.mark.slow
def test_factorization_default_schedule_has_register_tiled_gemm(kernel, args):
    steps = check_initial_point(kernel, args)
    assert any(entry["step"] == "block_updates" for entry in steps)
    assert any(entry["step"] == "accumulate" and entry["loop"].endswith("_bulk") for entry in steps)


@pytest.mark.parametrize("size", [1, 4, 5, 40])
def test_block_updates_preserves_result_at_any_size(size):
    check_kernel(
        cholesky.kernel,
        [make_positive_definite(23)],
        [make_step("block_updates", "j", updates=["i"], size=size)],
    )


@pytest.mark.parametrize("size", [1, 5, 40])
def test_split_panel_preserves_result_at_any_size(size):
    recipe = [
        make_step("block_updates", "j", updates=["k_2", "i"], size=size, triangular=True),
        make_step("split_panel", "j", rows=["i_rim0", "i_4"]),
    ]
    check_kernel(cholesky.kernel, [make_positive_definite(23)], recipe)


def test_split_panel_rejects_diagonal_block_that_reads_rows_below():
    kernel = """
    def f(a):
        for j in range(4):
            a[j] += a[9]
            for i in range(j + 1, 10):
                a[i] -= a[j]
    """
    with pytest.raises(RecipeError, match="would swap two accesses"):
        emit_module(kernel, create_normal_arrays(10), [make_step("split_panel", "j", rows=["i"])])


def test_block_updates_rejects_cyclic_dependence():
    kernel = """
    def f(A):
        for k in range(19):
            A[k, k] += A[19, 19]
            for i in range(k + 1, 20):
                for j in range(k + 1, 20):
                    A[i, j] -= A[i, k] * A[k, k]
    """
    with pytest.raises(RecipeError, match="cyclic dependence"):
        emit_module(
            kernel,
            create_normal_arrays((20, 20)),
            [make_step("block_updates", "k", updates=["i"], size=4)],
        )


def test_by_columns_rejects_dependence_on_previous_diagonal():
    kernel = """
    def f(A):
        for i in range(9):
            for j in range(i):
                A[i, j] += A[i - 1, i - 1]
            A[i, i] *= 2
    """
    with pytest.raises(RecipeError, match="swap two accesses"):
        emit_module(kernel, create_normal_arrays((9, 9)), [make_step("by_columns", "i")])


def test_cut_step_removes_carried_dependence():
    # The negative diagonal makes the order of the updates matter.
    args = [create_normal_arrays((19, 19))[0] / 1000]
    with pytest.raises(RecipeError):
        emit_module(FLOYD, args, [make_step("vectorize", "j", length=4)])
    vectorize_steps = [make_step("vectorize", loop, length=4) for loop in ("j", "j_2")]
    check_kernel(FLOYD, args, [make_step("cut", "j", at="k"), *vectorize_steps])
    assert {"cut", "vectorize"} <= {entry["step"] for entry in check_initial_point(FLOYD, args)}


def test_skew_makes_interchange_legal():
    args, interchange = create_normal_arrays((200, 210)), make_step("permute", loops=["j", "i"])
    with pytest.raises(RecipeError, match="swap two accesses"):
        emit_module(NINE_POINT_STENCIL, args, [interchange])
    check_kernel(NINE_POINT_STENCIL, args, [make_step("skew", "j", by="i"), interchange])


@pytest.mark.parametrize(
    ("kernel", "args"),
    [
        (NINE_POINT_STENCIL, create_normal_arrays((200, 210))),
        (gauss_seidel.kernel, (*create_normal_arrays((150, 170), (150, 170)), 0.1, 11)),
        (DYNAMIC_TIME_WARPING, create_normal_arrays(500, 550, (500, 550))),
    ],
)
@pytest.mark.slow
def test_recurrence_default_schedule_uses_wavefronts(kernel, args):
    assert {"skew", "parallel", "unroll"} <= {
        entry["step"] for entry in check_initial_point(kernel, args)
    }


def test_symmetric_product_is_mirrored():
    kernel, args = "def f(x):\n return x.T @ x", create_normal_arrays((37, 203))
    assert "mirror" in {entry["step"] for entry in check_initial_point(kernel, args)}


@pytest.mark.parametrize(
    "body",
    [
        "return x.T @ y",
        "for i in range(9):\n  for j in range(9):\n   for k in range(9):\n"
        "    y[i, j] += x[k, i] * x[k, j]",
    ],
)
def test_mirror_rejects_asymmetric_result(body):
    with pytest.raises(RecipeError, match="symmetric"):
        emit_module(
            f"def f(x, y):\n {body}",
            create_normal_arrays((9, 9), (9, 9)),
            [make_step("mirror", loops=["i", "j"])],
        )


def test_restructuring_removes_empty_loop():
    kernel = "def f(A):\n for k in range(9):\n  for i in range(k):\n   for j in range(9):\n"
    check_kernel(
        kernel + "    A[i, j] += A[k, i]",
        create_normal_arrays((9, 9)),
        [make_step("cut", "i", at="k")],
    )


@pytest.mark.parametrize("value", ["a @ b", "a.conj().T @ b", "abs(a * b.conj()) + (a * a).imag"])
def test_split_complex_applies_only_to_matrix_products(value):
    real, imag = create_normal_arrays((2, 41, 41), (2, 41, 41))
    steps = check_initial_point(f"def f(a, b):\n return {value}", tuple(real + 1j * imag))
    assert ("split_complex" in {entry["step"] for entry in steps}) == ("@" in value)
