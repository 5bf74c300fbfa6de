"""Arrays whose sizes come from data are computed and returned as in NumPy."""

import numpy as np
import pytest

from compiler.errors import KernelError
from compiler.pipeline import emit_kernel
from compiler.target import Gpu, Target
from search_spaces.space import SearchSpace
from tests.compiler.programs.data_size_kernels import KERNELS, select_by_masks, shrink_and_grow
from tests.helpers.backends import EMULATED_BACKENDS
from tests.helpers.compilation import (
    TWO_CORE_TARGET,
    assert_results_match,
    build_program,
    check_kernel,
    create_normal_arrays,
    emit_module,
    get_size_hints,
    run_in_python,
    run_module,
)

ARGUMENTS = (*create_normal_arrays(21, 21, (5, 6)), 0.3)


@pytest.mark.parametrize("kernel", [select_by_masks, shrink_and_grow])
def test_kernel_matches_numpy(kernel):
    check_kernel(kernel, ARGUMENTS)


@pytest.mark.slow
@pytest.mark.parametrize("kernel", KERNELS)
def test_default_recipe_matches_numpy_at_runtime_sizes(kernel):
    program = build_program(kernel, ARGUMENTS, size_hints=get_size_hints(kernel, ARGUMENTS, 100))
    space = SearchSpace(program, TWO_CORE_TARGET)
    module = emit_kernel(program, space.build_recipe(space.initial_points[0]), TWO_CORE_TARGET)
    for args in ARGUMENTS, (*create_normal_arrays(70, 70, (9, 11)), 0.45):
        assert_results_match(run_module(module, args), run_in_python(kernel, args))


def fail_by_case(a, sizes):
    zeros = np.zeros((sizes[0], sizes[1]))
    joined = a[: sizes[2]] + a[:3].copy()
    return zeros, joined, a[: sizes[3]].reshape(2, -1), np.repeat(a, sizes[4:])


def test_invalid_sizes_raise_as_in_numpy():
    a, valid = np.arange(5.0), np.array([2, 0, 1, 4, 2])
    module = emit_module(fail_by_case, (a, valid), [])
    assert_results_match(run_module(module, (a, valid)), run_in_python(fail_by_case, (a, valid)))
    for sizes, error in (
        ([-1, 0, 1, 4, 2], ValueError),
        ([1 << 25, 1 << 25, 1, 4, 2], MemoryError),
        ([2, 0, 2, 4, 2], ValueError),
        ([2, 0, 1, 3, 2], ValueError),
        ([2, 0, 1, 4, -1], ValueError),
    ):
        for run in (run_in_python, lambda _, args: run_module(module, args)):
            with pytest.raises(error):
                run(fail_by_case, (a, np.array(sizes)))


@pytest.mark.parametrize(
    "body",
    ["a.shape = 3, 2", "b = c = a + 1; b.shape = 3, 2", "b = a.reshape(2, 3).T; b.shape = 6"],
)
def test_shape_assignment_that_is_visible_elsewhere_or_copies_is_rejected(body):
    with pytest.raises(KernelError, match=r"x = x\.reshape"):
        build_program(f"def kernel(a):\n    {body}\n", [np.zeros(6)])


def test_gpu_rejects_allocation_with_its_line():
    source = "def kernel(a):\n    k = int(a[0])\n    return np.zeros(k)\n"
    with pytest.raises(KernelError, match="depends on data") as error:
        emit_module(source, [np.ones(2)], [], Target.from_gpu(90, Gpu()))
    assert error.value.position.line == 3


def take_prefix(a):
    return a[1 : np.count_nonzero(a > 0)]


def sum_computed_grid(a):
    k = int(a.max() * 9)
    grid = np.ones((k, k)) * np.arange(k)
    return (grid * grid.T).sum()


@pytest.mark.parametrize("backend", EMULATED_BACKENDS)
def test_gpu_returns_slice_and_arm_allocates(backend):
    kernel = take_prefix if backend.target.gpu else sum_computed_grid
    assert_results_match(backend.compute_result(kernel, ARGUMENTS[:1]), kernel(ARGUMENTS[0]))
