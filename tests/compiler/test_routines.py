"""Passes, steps and targets around the call of a library routine."""

import numpy as np
import pytest
from threadpoolctl import threadpool_info

from compiler.errors import KernelError, RecipeError
from compiler.ir.routine_calls import get_routine_calls
from compiler.ir.traversal import get_loop_names
from compiler.pipeline import emit_reference
from compiler.target import Gpu, Target
from search_spaces.space import SearchSpace
from tests.helpers.compilation import (
    HOST_TARGET,
    assert_results_match,
    build_program,
    check_initial_point,
    create_normal_arrays,
    emit_module,
    make_step,
    run_in_python,
    run_module,
)

SORT_SOURCE = """
def kernel(a):
    for i in range(len(a)):
        a[i] = np.sort(a[i] * 2) + 1
"""
SORT_ARGS = create_normal_arrays((300, 200))


def test_loop_around_a_call_is_fused_and_parallel():
    steps = {step["step"] for step in check_initial_point(SORT_SOURCE, SORT_ARGS)}
    assert steps >= {"fuse", "parallel", "vectorize"}


def test_loop_with_a_call_is_not_vectorized():
    (loop,) = (
        get_loop_names(region)[0]
        for region in build_program(SORT_SOURCE, SORT_ARGS).regions
        if get_routine_calls(region)
    )
    with pytest.raises(RecipeError, match="library routine"):
        emit_module(SORT_SOURCE, SORT_ARGS, [make_step("vectorize", loop, length=4)])


def test_gpu_rejects_a_call_with_its_line():
    with pytest.raises(KernelError, match="not supported on a GPU") as caught:
        SearchSpace(build_program(SORT_SOURCE, SORT_ARGS), Target.from_gpu(90, Gpu()))
    assert "np.sort" in caught.value.position.text


def test_submitted_code_cannot_call_a_routine_directly():
    source = """
    from compiler.frontend.library.intrinsics import call_routine
    def kernel(a):
        call_routine("sort", (), (a,))
    """
    with pytest.raises(KernelError, match="not supported"):
        build_program(source, SORT_ARGS)


def test_reference_keeps_the_dtype_of_an_operand_that_is_a_sum():
    source = "def kernel(a): return np.sort(a.T @ a)"
    args = create_normal_arrays((9, 100), dtype=np.float32)
    module = emit_reference(build_program(source, args), HOST_TARGET)
    assert_results_match(run_module(module, args), run_in_python(source, args))


@pytest.mark.slow
def test_several_outputs_have_lengths_from_data():
    source = """
    def kernel(a, lengths):
        total = 0.0
        for length in lengths:
            matrix = np.ones((length, length)) * 1j + a[:length, :length]
            values, vectors = np.linalg.eigh(matrix)
            total += np.abs(vectors * values).max() if length else 0
        return total
    """
    check_initial_point(source, (*create_normal_arrays((20, 20)), np.array([3, 20, 0, 7])))


@pytest.mark.slow
def test_parallel_calls_restore_the_thread_count_of_blas():
    def get_thread_counts():
        return {info["filepath"]: info["num_threads"] for info in threadpool_info()}

    expected = get_thread_counts()
    args = create_normal_arrays((8, 40, 40))
    recipe = check_initial_point("def kernel(a): return np.linalg.eigvals(a * 1j)", args)
    assert "parallel" in {step["step"] for step in recipe}
    assert get_thread_counts().items() >= expected.items()
