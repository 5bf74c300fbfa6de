"""Tests masked vector code and index-set splitting."""

import re

import numpy as np
import pytest

from compiler.target import ARCHITECTURES, Target
from tests.helpers.compilation import (
    HOST_TARGET,
    assert_results_match,
    check_initial_point,
    check_kernel,
    create_normal_arrays,
    emit_module,
    make_step,
    run_in_python,
    run_module,
)

needs_masks = pytest.mark.skipif(
    "avx2" not in HOST_TARGET.architecture.features, reason="needs AVX2"
)
TRIANGULAR_LOOP = "def f(a, s):\n for i in range(len(a)):\n  for j in range(i):\n   {}"


@pytest.mark.parametrize("dtype", ["uint8", "int16", "int32", "int64", "float32", "float64"])
@pytest.mark.parametrize("length", [2, 8, 64])
@pytest.mark.slow
def test_masked_remainders_access_only_their_elements(dtype, length):
    a, s = (np.abs(9 * array).astype(dtype) for array in create_normal_arrays((70, 70), 70))
    kernel = TRIANGULAR_LOOP.format("s[i] = max(s[i], a[i, j])\n   a[i, j] += a[j, j]")
    check_kernel(kernel, (a, s), [make_step("vectorize", "j", length=length)])


@needs_masks
def test_data_dependent_branch_is_vectorized_with_masks():
    kernel = TRIANGULAR_LOOP.format(
        "if a[i, j] > 0:\n    a[i, j] = np.log(a[i, j])\n    s[i] += 1 / a[i, j]"
    )
    source = check_kernel(
        kernel, create_normal_arrays((40, 40), 40), [make_step("vectorize", "j", length=4)]
    )
    assert "tw_log_float64x4(" in source
    assert "tw_store_float64x4(" in source


@needs_masks
def test_mask_wider_than_a_register_compiles():
    kernel = "def f(a, b):\n for i in range(len(a)):\n  if a[i] > 0:\n   b[i] = a[a[i]]"
    args = [(9 * array).astype("int8") for array in create_normal_arrays(200, 200)]
    recipe = [make_step("vectorize", "i", length=64)]
    module = emit_module(kernel, args, recipe, Target(ARCHITECTURES["avx2"]))
    assert "tw_bitmask_int8x32(" in module.source
    assert_results_match(run_module(module, args), run_in_python(kernel, args))


def test_inactive_lane_does_not_fail_bounds_check():
    kernel = """
    def f(a, index, out):
        for i in range(len(index)):
            out[i] = a[index[i]] if index[i] < 5 else -1.0
            if index[i] < 7:
                out[i] += a[index[i] - 2]
    """
    index, recipe = np.arange(37) % 11 - 2, [make_step("vectorize", "i", length=8)]
    check_kernel(kernel, (*create_normal_arrays(5), index, *create_normal_arrays(37)), recipe)
    index[20] = -4
    with pytest.raises(IndexError):
        run_module(
            emit_module(
                kernel, args := (*create_normal_arrays(5), index, *create_normal_arrays(37)), recipe
            ),
            args,
        )


@pytest.mark.parametrize(
    "value",
    [
        "a[max(i - 1, 0)] + a[min(i + 1, 99)]",
        "a[(i - 1) % 100] + a[(i + 2) % 100]",
        "a[abs(i - 2)] + a[i]",
        "0.0 if i == 0 or i == 99 else a[i - 1] + a[i + 1]",
    ],
)
def test_steady_state_has_no_boundary_tests(value):
    kernel = f"def f(a, b):\n for i in range(100):\n  b[i] = {value}"
    source = check_kernel(
        kernel, create_normal_arrays(100, 100), [make_step("vectorize", "i", length=4)]
    )
    (line,) = re.findall(r"for \(.*\n *(\(\*\(double4_memory .*)", source)
    assert not re.search(r"tw_|\?|\bif\b", line)


@pytest.mark.parametrize("first", [0, -3, 28, -31])
def test_data_dependent_loop_bounds_are_range_checked(first):
    kernel = "def f(p, a):\n s = 0.0\n for k in range(p[0], p[1]):\n  s += a[k]\n return s"
    args, recipe = (
        (np.array([first, first + 9]), *create_normal_arrays(30)),
        [make_step("vectorize", "k", length=4)],
    )
    if -30 <= first <= 21:
        check_kernel(kernel, args, recipe)
    else:
        with pytest.raises(IndexError):
            run_module(emit_module(kernel, args, recipe), args)


@pytest.mark.parametrize("width", [3, 61, 200])
def test_nontemporal_stores_handle_any_row_alignment(width):
    kernel = "def f(a, b, c):\n for i in range(9):\n  for j in range(len(a[0])):\n"
    kernel += "   b[i, j] = a[i, j] * 2\n   c[i, j + 1] = a[i, j]"
    args = (*create_normal_arrays((9, width), (9, width)), np.zeros((9, width + 1), np.float32))
    recipe = [
        make_step("parallel", "i", threads=2),
        make_step("vectorize", "j", length=8, stream=True),
    ]
    assert ("tw_store_nontemporal_" in check_kernel(kernel, args, recipe)) == (width > 8)


def test_divergent_while_loop_is_vectorized():
    kernel = """
    def f(x, steps):
        for i in range(len(x)):
            z, k = x[i], 0
            while k < 50 and abs(z) < 9:
                z, k = z * z + x[i], k + 1
            steps[i] = k
    """
    steps = check_initial_point(kernel, (*create_normal_arrays(101), np.zeros(101, np.int32)))
    assert ("vectorize", "i") in {
        (recipe_step["step"], recipe_step.get("loop")) for recipe_step in steps
    }


def test_short_inner_loop_is_unrolled_inside_vector_loop():
    kernel = """
    def f(pos, m):
        d = pos[None, :, :] - pos[:, None, :]
        r = (np.sum(d * d, axis=2) + 0.01) ** -1.5
        return np.sum(d * (r * m)[:, :, None], axis=1)
    """
    steps = {
        (recipe_step["step"], recipe_step.get("loop"))
        for recipe_step in check_initial_point(kernel, create_normal_arrays((211, 3), 211))
    }
    assert {("vectorize", "j"), ("unroll", "k"), ("stage", "i")} <= steps


@pytest.mark.parametrize("stride", [-4, -3, -1, 2, 3, 4, 5])
@pytest.mark.slow
def test_strided_loads_and_stores_stay_in_bounds(stride):
    kernel = f"def f(a, b):\n b[::{stride}] = a[::{stride}] * 2"
    size = abs(stride) * 31 + 1
    check_kernel(
        kernel,
        create_normal_arrays(size, size, dtype=np.float32),
        [make_step("vectorize", "i", length=8)],
    )
