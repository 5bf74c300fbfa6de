"""Tests the `library` step with the real OpenBLAS and a fake cuBLAS."""

import ctypes
import re

import numpy as np
import pytest

from compiler.errors import RecipeError
from compiler.pipeline import emit_kernel
from compiler.scheduling.recipe import get_required_libraries
from search_spaces.space import SearchSpace
from tests.compiler.scheduling.printed_ir import check_and_lower
from tests.cuda.emulation import SMALL_GPU, run_emulated
from tests.helpers.compilation import (
    MATMUL_SOURCE,
    TWO_CORE_TARGET,
    assert_results_match,
    build_program,
    check_kernel,
    create_normal_arrays,
    emit_module,
    make_step,
    run_in_python,
    run_module,
)
from tilewright.abi.vendor_libraries import load_vendor_libraries

LIBRARIES = ("openblas", "cublas")
PRODUCTS = {
    "plain": ("A @ B", (70, 33), (33, 45)),
    "left transposed": ("A.T @ B", (33, 70), (33, 45)),
    "right transposed": ("A @ B.T", (20, 33), (145, 33)),
    "both transposed": ("A.T @ B.T", (33, 70), (45, 33)),
    "slices": ("A[3:, 2:-1] @ B[1:, ::1][:, 4:]", (70, 33), (31, 45)),
    "every other row": ("A[::2] @ B", (70, 33), (33, 45)),
    "batched": ("A @ B", (3, 20, 33), (3, 33, 45)),
    "broadcast right operand": ("A @ B", (3, 20, 33), (33, 45)),
    "two sums": ("np.einsum('ilk,lkj->ij', A, B)", (20, 3, 33), (3, 33, 45)),
    "threaded": ("np.maximum(A @ B, 0)", (150, 140), (140, 130)),
}


@pytest.fixture(scope="module", autouse=True)
def load_openblas():
    load_vendor_libraries(["openblas"])


def emit_library_schedule(kernel, args, target):
    space = SearchSpace(program := build_program(kernel, args), target, libraries=LIBRARIES)
    recipes = [
        recipe
        for recipe in map(space.build_recipe, space.initial_points)
        if get_required_libraries(recipe)
    ]
    assert recipes
    assert not get_required_libraries(space.build_recipe(space.initial_points[0]))
    return emit_kernel(program, recipes[0], target)


@pytest.mark.parametrize("name", PRODUCTS)
@pytest.mark.parametrize(
    "device", ["cpu", pytest.param("cuda", marks=[pytest.mark.slow, pytest.mark.cuda_emulation])]
)
def test_initial_point_maps_product_to_library_call(name, device):
    formula, *shapes = PRODUCTS[name]
    kernel = f"def f(A, B):\n    return {formula}\n"
    args = create_normal_arrays(*shapes, dtype=np.float32 if len(name) % 2 else np.float64)
    module = emit_library_schedule(kernel, args, TWO_CORE_TARGET if device == "cpu" else SMALL_GPU)
    assert module.manifest.libraries == (LIBRARIES[device == "cuda"],)
    outcome = run_module(module, args) if device == "cpu" else run_emulated(module, args, "address")
    assert_results_match(outcome, run_in_python(kernel, args))


def test_library_step_handles_tiled_subtraction():
    kernel = """
    def f(A, B, C):
        for i, j, k in np.ndindex(50, 40, 30):
            C[i, j] -= A[i, k] * B[k, j]
    """
    recipe = [
        *(make_step("tile", loop, size=16) for loop in "ijk"),
        make_step("permute", loops=["i_outer", "j_outer", "k_outer", "i", "j", "k"]),
        make_step("parallel", "i_outer", threads=2),
        make_step("library", "i", name="openblas"),
    ]
    args = create_normal_arrays((50, 30), (30, 40), (50, 40))
    ir_text = check_and_lower(kernel, args, recipe)
    assert "for i in range(min(-16*i_outer + 50, 16)):  # library=openblas" in ir_text
    assert emit_module(kernel, args, recipe).manifest.libraries == ("openblas",)


def test_openblas_runs_single_threaded():
    check_kernel(
        MATMUL_SOURCE,
        create_normal_arrays((9, 9), (9, 9)),
        [make_step("library", "i", name="openblas")],
    )
    assert ctypes.CDLL("libscipy_openblas.so").scipy_openblas_get_num_threads() == 1


@pytest.mark.parametrize(
    ("body", "reason"),
    [
        ("C[i, j] += A[i, k] + B[k, j]", "not one product"),
        ("C[i, j] += A[i, 2 * k] * B[k, j]", "not one product"),
        ("C[i, j] += A[0, i + k] * B[k, j]", "cannot take `A[0, i + k]`"),
        ("if j <= i: C[i, j] += A[i, k] * B[k, j]", "rectangular"),
        ("C[i, j] += C[i + 10, k] * B[k, j]", "also writes"),
    ],
)
def test_library_step_rejects_non_gemm_nest(body, reason):
    kernel = f"def f(A, B, C):\n    for i, k, j in np.ndindex(9, 9, 9):\n        {body}\n"
    args = create_normal_arrays(*[(20, 20)] * 3)
    with pytest.raises(RecipeError, match=re.escape(reason)):
        emit_module(kernel, args, [make_step("library", "i", name="openblas")])
    space = SearchSpace(build_program(kernel, args), TWO_CORE_TARGET, libraries=LIBRARIES)
    assert "library" not in {knob.kind for knob in space.knobs}


def test_library_step_rejects_other_targets_library():
    with pytest.raises(RecipeError, match="this target's library is `openblas`"):
        emit_module(
            MATMUL_SOURCE,
            create_normal_arrays((9, 9), (9, 9)),
            [make_step("library", "i", name="cublas")],
        )
