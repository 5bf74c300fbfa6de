"""Tests of the program steps, rewrite rules and analyses on programs with run-time sizes."""

import numpy as np
import pytest

from benchmarks.kernels import two_matvecs
from compiler.analysis.error_bounds import compute_error_bounds
from compiler.analysis.operation_counts import estimate_work
from compiler.errors import RecipeError
from compiler.pipeline import emit_kernel
from compiler.scheduling.recipe import parse_recipe, serialize_recipe
from search_spaces.rules.pipeline import apply_rewrite_rules
from tests.helpers.compilation import (
    MATMUL_SOURCE,
    SMALL_CACHE_TARGET,
    assert_results_match,
    build_program,
    create_normal_arrays,
    get_size_hints,
    make_step,
    run_in_python,
    run_module,
)

# Each is a row count and a second size, which is also the step count.
EXAMPLE_SIZES = (201, 200)
CALL_SIZES = [(1, 1), (2, 3), (3, 2), (4, 4), (5, 7), (17, 1), (33, 6), (50, 9)]

IN_PLACE_STENCIL = """
def f(u, steps):
    for t in range(steps - 1):
        old = u.copy()
        for i in range(2, len(u) - 2):
            u[i] = 0.3 * (old[i - 2] + old[i + 2])
"""
BOUNDARY_STENCIL = """
def f(u, v, steps):
    for t in range(steps):
        for row in range(1, len(u) - 1):
            v[row] = 0.5 * (u[row - 1] + u[row + 1])
        v[len(u) - 1] = u[len(u) - 1]
        for copied_row in range(1, len(u)):
            u[copied_row] = 0.9 * v[copied_row]
"""
HALO_PIPELINE = """
def f(a, b):
    t = np.exp(a)
    for i in range(2, len(a) - 1):
        b[i] = t[i - 2] * t[i + 1]
"""
CHOLESKY_BY_ROWS = """
def f(A):
    for i in range(len(A)):
        for j in range(i):
            for k in range(j):
                A[i, j] -= A[i, k] * A[j, k]
            A[i, j] /= A[j, j]
        for k in range(i):
            A[i, i] -= A[i, k] * A[i, k]
        A[i, i] = math.sqrt(A[i, i])
"""
FLOYD = """
def f(d):
    for k in range(len(d)):
        for i in range(len(d)):
            for j in range(len(d)):
                d[i, j] = min(d[i, j], d[i, k] + d[k, j])
"""


def create_dominant_matrix(rows, _):
    """Return a diagonally dominant matrix with positive elements, as the only argument."""
    return [np.abs(*create_normal_arrays((rows, rows))) + 4 * rows * np.eye(rows)]


def create_matrix_pair(rows, columns):
    return create_normal_arrays((rows, columns), (rows, columns))


def create_complex_operands(rows, columns):
    left, right = create_normal_arrays((rows, columns), (columns, rows))
    return left * (1 + 2j), right * (2 - 1j)


def build_runtime_program(kernel, args, hint=None):
    """Return the program with run-time sizes, whose hints are `hint` or the sizes of `args`."""
    hints = get_size_hints(kernel, args)
    return build_program(kernel, args, size_hints=dict.fromkeys(hints, hint) if hint else hints)


@pytest.mark.parametrize(
    ("kernel", "create_args", "expected_steps"),
    [
        (HALO_PIPELINE, create_matrix_pair, {"fuse"}),
        (
            IN_PLACE_STENCIL,
            lambda rows, count: (*create_normal_arrays((rows, 5)), count),
            {"alternate", "inline", "tile_time"},
        ),
        (
            two_matvecs.kernel,
            lambda rows, columns: create_normal_arrays((rows, columns), columns),
            {"fuse", "split_reduction"},
        ),
        (
            "def f(a):\n return a.T @ a",
            lambda rows, columns: create_normal_arrays((columns, rows)),
            {"mirror"},
        ),
        (MATMUL_SOURCE, create_complex_operands, {"split_complex"}),
        (CHOLESKY_BY_ROWS, create_dominant_matrix, {"by_columns", "block_updates"}),
        (FLOYD, create_dominant_matrix, {"cut"}),
    ],
    ids=["halo", "in_place", "matvecs", "gram", "complex", "cholesky", "floyd"],
)
def test_fixed_shape_steps_are_chosen_and_correct_at_all_sizes(kernel, create_args, expected_steps):
    example = create_args(*EXAMPLE_SIZES)
    fixed_recipe, recipe = (
        apply_rewrite_rules(program, SMALL_CACHE_TARGET, {}).steps
        for program in (build_program(kernel, example), build_runtime_program(kernel, example))
    )
    assert recipe == fixed_recipe
    assert expected_steps <= {entry["step"] for entry in serialize_recipe(recipe)}
    # Neither legality nor results may depend on the hints.
    module = emit_kernel(build_runtime_program(kernel, example, hint=1), recipe, SMALL_CACHE_TARGET)
    for args in (create_args(*sizes) for sizes in CALL_SIZES):
        assert_results_match(run_module(module, args), run_in_python(kernel, args))


def test_time_tile_parts_are_parallel_at_all_sizes():
    recipe = [
        make_step("tile_time", "t", rows=["row", "copied_row"], steps=2, size=3, parts=2),
        *(make_step("parallel", loop, threads=2) for loop in ("t_part", "t_part_edge")),
    ]
    program = build_runtime_program(BOUNDARY_STENCIL, (*create_matrix_pair(30, 5), 4))
    module = emit_kernel(program, parse_recipe(recipe), SMALL_CACHE_TARGET)
    for rows in range(1, 70):
        args = (*create_matrix_pair(rows, 5), 5)
        assert_results_match(run_module(module, args), run_in_python(BOUNDARY_STENCIL, args))


def test_fuse_rejects_halo_that_grows_with_size():
    kernel, args = "def f(a, b):\n t = a * 2\n b[:] = t[::-1] * t", create_normal_arrays(9, 9)
    recipe = parse_recipe([make_step("fuse", loops=["i", "i_2"])])
    emit_kernel(build_program(kernel, args), recipe, SMALL_CACHE_TARGET)
    with pytest.raises(RecipeError, match="other iterations"):
        emit_kernel(build_runtime_program(kernel, args), recipe, SMALL_CACHE_TARGET)


def test_alternate_rejects_while_loop_that_does_not_run_at_hints():
    kernel = """
    def f(u):
        for r in range(len(u) - 1):
            while u[0] > 1:
                u[:-1] = 0.5 * u[1:]
    """
    program = build_runtime_program(kernel, create_normal_arrays(9), hint=1)
    with pytest.raises(RecipeError, match="constant during a call"):
        emit_kernel(
            program,
            parse_recipe([make_step("alternate", "while", arrays=["u"])]),
            SMALL_CACHE_TARGET,
        )


def test_work_and_error_bounds_equal_those_of_fixed_shapes():
    example, other = create_normal_arrays((3, 4), (4, 5)), create_normal_arrays((6, 70), (70, 8))
    program = build_runtime_program(MATMUL_SOURCE, example)
    size_values = emit_kernel(program, [], SMALL_CACHE_TARGET).manifest.read_sizes(other)
    for analyze in (estimate_work, compute_error_bounds):
        assert analyze(program) == analyze(build_program(MATMUL_SOURCE, example))
        assert analyze(program, size_values) == analyze(build_program(MATMUL_SOURCE, other))
