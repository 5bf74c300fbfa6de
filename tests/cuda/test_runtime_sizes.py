"""One CUDA build with run-time sizes, called at several sizes on the emulated GPU."""

import numpy as np
import pytest

from benchmarks.kernels import cholesky, gravity, heat2d, matmul, softmax, wave3d
from compiler.codegen.cuda import host_printer
from compiler.errors import RecipeError
from compiler.pipeline import emit_kernel
from compiler.scheduling.recipe import parse_recipe
from search_spaces.space import SearchSpace
from tests.compiler.scheduling.test_solver_steps import LU, make_positive_definite
from tests.cuda.emulation import A100, SMALL_GPU, run_emulated
from tests.helpers.compilation import (
    MATMUL_SOURCE,
    assert_results_match,
    build_program,
    create_normal_arrays,
    get_size_hints,
    make_step,
    run_in_python,
)
from tests.helpers.resized_arguments import sample_arguments

pytestmark = pytest.mark.cuda_emulation

SHIFT_ROWS = """
def f(a, b):
    for i in range(3, a.shape[0]):
        for j in range(a.shape[1]):
            b[i, j] += a[i - 3, j]
"""
ROW_PER_WARP = [
    make_step("bind", loops=["i"], to="warps"),
    make_step("bind", loops=["j"], to="threads"),
]


def build_general_program(kernel, args, scale=1):
    return build_program(kernel, args, size_hints=get_size_hints(kernel, args, scale))


def emit_general_module(kernel, args, recipe):
    return emit_kernel(build_general_program(kernel, args), parse_recipe(recipe), SMALL_GPU)


def check_calls(module, kernel, calls):
    for args in calls:
        assert_results_match(run_emulated(module, args, "address"), run_in_python(kernel, args))


def create_shift_calls(*shapes):
    return [create_normal_arrays(shape, shape) for shape in shapes]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("benchmark", "step"),
    [(matmul, "double_buffer"), (softmax, "fuse"), (heat2d, "overlap_time"), (wave3d, "rotate")],
    ids=lambda value: getattr(value, "__name__", value),
)
def test_default_schedule_for_large_hints_is_correct_at_small_sizes(benchmark, step):
    args = tuple(benchmark.inputs("tiny", np.random.default_rng(0)))
    space = SearchSpace(program := build_general_program(benchmark.kernel, args, 64), A100)
    recipe = space.build_recipe(space.initial_points[0])
    assert step in {entry.step for entry in recipe}
    module = emit_kernel(program, recipe, A100)
    check_calls(module, benchmark.kernel, sample_arguments(module.manifest, args, 2))


@pytest.mark.slow
@pytest.mark.parametrize("kernel", [LU, cholesky.kernel], ids=["lu", "cholesky"])
def test_blocked_factorization_is_correct_at_each_size(kernel):
    calls = [(make_positive_definite(size),) for size in (70, 2, 33)]
    space = SearchSpace(program := build_general_program(kernel, calls[0]), SMALL_GPU)
    recipe = space.build_recipe(space.initial_points[0])
    assert "split_panel" in {entry.step for entry in recipe}
    check_calls(emit_kernel(program, recipe, SMALL_GPU), kernel, calls)


@pytest.mark.slow
def test_empty_grid_is_skipped_and_large_grid_is_split(monkeypatch):
    monkeypatch.setattr(host_printer, "MAX_GROUPS_PER_LAUNCH", 8)
    calls = create_shift_calls((22, 35), (2, 5), (3, 2), (11, 70))
    check_calls(emit_general_module(SHIFT_ROWS, calls[0], ROW_PER_WARP), SHIFT_ROWS, calls)


def test_grid_does_not_extend_to_the_upper_bound_of_a_size():
    args = gravity.inputs("tiny", np.random.default_rng(0))
    space = SearchSpace(program := build_general_program(gravity.kernel, args), SMALL_GPU)
    module = emit_kernel(program, space.build_recipe(space.initial_points[0]), SMALL_GPU)
    assert module.manifest.sizes[0].maximum <= 1 << 16
    assert "for (long first_group = 0;" in module.source


def test_host_selects_64_bit_indices_for_large_values():
    kernel = """
    def f(a, n):
        for i in range(n, n + 40):
            a[i - n] = 3 * i
    """
    calls = [(np.zeros(40, np.int64), n) for n in (5, (1 << 31) // 3, 1 << 33)]
    module = emit_general_module(kernel, calls[0], [make_step("bind", loops=["i"], to="blocks")])
    assert "int size" in module.source
    check_calls(module, kernel, calls)


def test_each_case_computes_the_result():
    recipe = [
        make_step("case", sizes=["a.shape[0]"], below=10),
        make_step("bind", loops=["i", "j"], to="threads", threads=32),
        make_step("case"),
        make_step("bind", loops=["i", "j"], to="blocks"),
    ]
    calls = create_shift_calls((9, 7), (10, 3))
    check_calls(emit_general_module(SHIFT_ROWS, calls[0], recipe), SHIFT_ROWS, calls)


def test_cublas_gets_runtime_leading_dimensions():
    calls = [create_normal_arrays((m, k), (k, n)) for m, k, n in [(9, 8, 7), (2, 11, 13)]]
    recipe = [make_step("library", "i", name="cublas")]
    check_calls(emit_general_module(MATMUL_SOURCE, calls[0], recipe), MATMUL_SOURCE, calls)


@pytest.mark.parametrize(
    "step", [make_step("stage", "j", array="a"), make_step("accumulate", "j")], ids=str
)
def test_storage_around_threads_rejects_runtime_size(step):
    (args,) = create_shift_calls((9, 7))
    with pytest.raises(RecipeError, match="has a run-time size"):
        emit_general_module(SHIFT_ROWS, args, [*ROW_PER_WARP, step])
