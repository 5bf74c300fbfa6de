"""Equal products cancel exactly, as in NumPy, and other products still fuse with their sums."""

import numpy as np
import pytest

from compiler.ir.expressions import walk_expressions
from compiler.ir.nodes import Call
from compiler.ir.traversal import get_stores
from tests.cuda.emulation import SMALL_GPU
from tests.helpers.backends import VECTOR, on_all_backends
from tests.helpers.build_cache import compile_kernels
from tests.helpers.compilation import (
    build_program,
    create_normal_arrays,
    emit_module,
    run_in_python,
)

# `c` equals `a`, and `d` equals `b`.
CANCELLING_KERNEL = """
RADIUS = 0.7

def scale(x, y):
    return x * y

def kernel(a, b, c, d, z, w, zero, radii, vectors, copies):
    stored, in_place, accumulated = a * b, a.copy(), np.zeros(len(a))
    in_place *= b
    in_place -= c * d
    accumulated += a * b
    accumulated -= d * c
    by_scalars, carried, previous, total = np.empty(len(a)), np.empty(len(a)), a[0] * b[0], 0.0
    for i in range(len(a)):
        left = a[i] * b[i]
        right = scale(c[i], d[i])
        by_scalars[i] = math.sqrt(left - right) + (right - left)
        carried[i] = previous - c[max(i - 1, 0)] * d[max(i - 1, 0)]
        previous = left
        total += a[i] * d[i] - b[i] * c[i]
    return (
        np.sqrt(a * a - c * c), a**2 - np.square(c), a**3 - c**3, a * b - c * d, a * b + (-c) * d,
        0.3 * a - 0.3 * c, a * a / 2 - 0.5 * c * c, a * b + np.negative(c * d),
        abs(a * b) - abs(c) * abs(d),
        a * a - zero * zero - c * c, (a * a + b * b) - (d * d + c * c), 0.3 * a - 0.6 * c + 0.3 * a,
        np.where(a > 0, a * b, b * a) - c * d, stored - c * d, stored[::-1] - (c * d)[::-1],
        RADIUS * RADIUS - radii * radii, np.sqrt(zero + a * a - c * c),
        in_place, accumulated, by_scalars, carried, total, np.cross(vectors, copies),
        (z * w.conj()).imag, z / (w + 1) - w / (z + 1),
        (z * w).real - (z.real * w.real - z.imag * w.imag),
    )
"""


def count_fma_barriers(body, *arguments):
    program = build_program(f"def kernel(a, b, c, w):\n {body}", arguments)
    expressions = walk_expressions(*(store.value for store in get_stores(program.body)))
    return sum(isinstance(expr, Call) and expr.function == "rounded" for expr in expressions)


def create_arguments(dtype):
    a, b, vectors = create_normal_arrays(37, 37, (37, 3), dtype=dtype)
    z, radii = (a + 1j * b), np.full(37, 0.7)
    return a, b, a.copy(), b.copy(), z, z.copy(), 0 * a, radii, vectors, vectors.copy()


@on_all_backends
def test_differences_of_equal_products_are_zero(backend):
    results = backend.compute_result(CANCELLING_KERNEL, create_arguments(np.float64))
    assert [index for index, result in enumerate(results) if np.any(result != 0)] == []


@pytest.mark.slow
def test_differences_of_equal_products_are_zero_in_float32():
    results = VECTOR.compute_result(CANCELLING_KERNEL, create_arguments(np.float32))
    assert [index for index, result in enumerate(results) if np.any(result != 0)] == []


def test_products_with_opposite_data_cancel():
    kernel = "def kernel(x, y, u, v, squares):\n return x * u + y * v, np.sqrt(x * x - squares)"
    x, y = create_normal_arrays(37, 37)
    arguments = x, y, -y, x.copy(), x * x
    assert not np.any(run_in_python(kernel, arguments)[0])
    assert not np.any(VECTOR.compute_result(kernel, arguments))


@pytest.mark.slow
def test_cuda_rounds_both_products():
    module = emit_module(
        "def kernel(a, b):\n return a * a - b * b", create_normal_arrays(9, 9), [], SMALL_GPU
    )
    assert module.source.count("+ tw_zero)") == 2
    assert compile_kernels(module.source, SMALL_GPU.architecture).cubin


@pytest.mark.parametrize(
    "body",
    [
        "return a @ b",
        "c -= a @ b",
        "c *= w[0]\n for k in range(9):\n"
        "  c += w[1] * (a[:, k, None] * b[k] + b[:, k, None] * a[k])",
        "for k in range(8):\n  a[k + 1 :, k] *= w[k]\n"
        "  a[k + 1 :, k + 1 :] -= np.outer(a[k + 1 :, k], a[k, k + 1 :])",
        "return a * b + c",
        "return np.sqrt(a * a + b * b + w[0])",
        "return ((w[0] * a + w[1]) * a - 0.3) * a + 1",
        "return w[0] * a[:-2] + w[1] * a[1:-1] + w[2] * a[2:]",
        "return -2.8 * a[2:-2] + 1.6 * (a[1:-3] + a[3:-1]) - 0.07 * (a[:-4] + a[4:])",
        "return w[0] * a[1:-1] + w[1] * (a[:-2] + a[2:])",
        "return 0.5 * a - 0.25 * b",
    ],
)
def test_matrix_products_stencils_and_polynomials_stay_fused(body):
    assert count_fma_barriers(body, *create_normal_arrays((9, 9), (9, 9), (9, 9), 9)) == 0
