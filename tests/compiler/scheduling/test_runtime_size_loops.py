"""Loop steps and CPU sketches with run-time sizes: one build must be right at every size."""

import ctypes
from dataclasses import replace
from functools import partial
from random import Random

import numpy as np
import pytest

from compiler.errors import RecipeError
from compiler.pipeline import emit_kernel
from compiler.scheduling.recipe import parse_recipe
from compiler.target import ARCHITECTURES
from search_spaces.space import SearchSpace
from tests.helpers.arm_emulation import run_on_arm
from tests.helpers.compilation import (
    MATMUL_SOURCE,
    TWO_CORE_TARGET,
    assert_results_match,
    build_program,
    check_kernel,
    compile_library,
    create_normal_arrays,
    get_size_hints,
    make_step,
    run_in_python,
    run_module,
)
from tilewright.abi.vendor_libraries import load_vendor_libraries
from tilewright.machine.thread_state import ThreadState
from workers.execution.entry_points import bind_kernel

SCALE = """
def scale(A, B):
    for i in range(A.shape[0]):
        for j in range(A.shape[1]):
            B[i, j] = 2 * A[i, j]
"""
TWO_LENGTHS = """
def two_lengths(A, B, x):
    for i in range(A.shape[0]):
        for j in range(A.shape[1]):
            A[i, j] += x[i]
        for k in range(B.shape[1]):
            x[i] += B[i, k]
"""
TRIANGLE = """
def triangle(A, C):
    for i in range(A.shape[0]):
        for j in range(i + 1):
            for k in range(A.shape[1]):
                C[i, j] += A[i, k] * A[j, k]
"""
BOUNDARIES = """
def boundaries(A, B):
    m, n = A.shape
    for i in range(m):
        for j in range(n):
            B[j, i] = A[max(i - 1, 0), min(j + 1, n - 1)] + (A[i, j - 1] if j > 0 else 0.0)
"""
# Each kernel's source, and the axes of its arguments.
KERNELS = {
    "product": (MATMUL_SOURCE, "mk kn"),
    "transposed_product": ("def f(A, B):\n    return np.maximum(A.T @ B.T, 0)", "km nk"),
    "triangle": (TRIANGLE, "mk mm"),
    "two_lengths": (TWO_LENGTHS, "mn mk m"),
    "boundaries": (BOUNDARIES, "mn nm"),
    "scale": (SCALE, "mn mn"),
}
# The values of m, k and n. The last ones start threads, and exceed the tiles of the hints.
SIZES = [(1, 1, 1), (2, 9, 3), (17, 1, 8), (1, 33, 65), (40, 16, 48), (301, 270, 290)]


def create_arguments(name, sizes):
    lengths = dict(zip("mkn", sizes, strict=True))
    shapes = ([lengths[axis] for axis in axes] for axes in KERNELS[name][1].split())
    return create_normal_arrays(*shapes)


def build_generic_program(name, sizes=(61, 59, 67)):
    source, arguments = KERNELS[name][0], create_arguments(name, sizes)
    return build_program(source, arguments, size_hints=get_size_hints(source, arguments))


def check_all_sizes(name, module, run=run_module, all_sizes=SIZES):
    for sizes in all_sizes:
        arguments = create_arguments(name, sizes)
        assert_results_match(run(module, arguments), run_in_python(KERNELS[name][0], arguments))


def emit_default_point(name, target=TWO_CORE_TARGET):
    program = build_generic_program(name)
    space = SearchSpace(program, target)
    return emit_kernel(program, space.build_recipe(space.initial_points[0]), target)


def emit_recipe(name, *steps):
    return emit_kernel(build_generic_program(name), parse_recipe(list(steps)), TWO_CORE_TARGET)


def select_sizes(name):
    """Return `SIZES`, with a short reduction where CPython runs three loops."""
    return [(m, min(k, 5) if name == "triangle" else k, n) for m, k, n in SIZES]


@pytest.mark.parametrize("name", ["product", "two_lengths", "boundaries"])
def test_default_point_is_right_at_all_sizes(name):
    check_all_sizes(name, emit_default_point(name))


@pytest.mark.slow
@pytest.mark.parametrize("name", KERNELS)
def test_random_points_are_right_at_all_sizes(name):
    program, random = build_generic_program(name), Random(0)
    space = SearchSpace(program, TWO_CORE_TARGET)
    for _ in range(2):
        point = {knob.name: random.choice(knob.values) for knob in space.knobs}
        recipe = space.build_recipe(space.repair_point(point, random))
        module = emit_kernel(program, recipe, TWO_CORE_TARGET)
        check_all_sizes(name, module, all_sizes=select_sizes(name))


@pytest.mark.slow
@pytest.mark.qemu
@pytest.mark.parametrize("name", ["transposed_product", "boundaries"])
def test_scalable_vectors_are_right_at_all_sizes(name):
    module = emit_default_point(name, replace(TWO_CORE_TARGET, architecture=ARCHITECTURES["sve"]))
    check_all_sizes(name, module, partial(run_on_arm, bits=256), SIZES[1:4])


@pytest.mark.parametrize(
    "step",
    [make_step("parallel", "i", dynamic=True), make_step("vectorize", "i", length=8, stream=True)],
    ids=["parallel", "vectorize"],
)
def test_loops_with_runtime_extents_can_be_collapsed(step):
    check_all_sizes("scale", emit_recipe("scale", make_step("collapse", loops=["i", "j"]), step))


@pytest.mark.slow
def test_offsets_may_exceed_32_bits():
    """Untouched pages of zeros take no memory."""
    source = "def f(A):\n    return A[:, -1] + 1"
    example = (np.zeros((40, 50), np.int8),)
    program = build_program(source, example, size_hints=get_size_hints(source, example))
    space = SearchSpace(program, TWO_CORE_TARGET)
    module = emit_kernel(program, space.build_recipe(space.initial_points[0]), TWO_CORE_TARGET)
    array, result = np.zeros((70, (1 << 25) + 3), np.int8), np.zeros(70, np.int8)
    array[:, -1] = np.arange(70)
    addresses, sizes = [array.ctypes.data, result.ctypes.data], module.manifest.read_sizes([array])
    assert bind_kernel(compile_library(module), addresses, sizes, 0)() == 0
    np.testing.assert_array_equal(result, np.arange(1, 71))


def test_library_call_takes_runtime_sizes_that_fit_32_bits():
    load_vendor_libraries(["openblas"])
    module = emit_recipe("product", make_step("library", "i", name="openblas"))
    assert f"-size1 >= {-(2**31 - 1)}" in module.source
    check_all_sizes("product", module)


@pytest.mark.slow
def test_cyclic_rows_and_narrow_remainders_are_right_at_all_sizes():
    program = build_generic_program("product", (300, 59, 200))
    space = SearchSpace(program, TWO_CORE_TARGET)
    recipe = space.build_recipe(space.apply_knob_overrides({"rows_i": 2, "vectors_j": 4}))
    assert "i_thread" in [step.loop for step in recipe if step.step == "parallel"]
    sizes = [*SIZES, *((row_count, 300, 100 + 3 * row_count) for row_count in range(1, 13))]
    check_all_sizes("product", emit_kernel(program, recipe, TWO_CORE_TARGET), all_sizes=sizes)


def test_widened_sum_is_exact_at_every_length():
    source, example = "def f(a):\n    return a.sum(dtype='float64')", (np.ones(999, "float32"),)
    program = build_program(source, example, size_hints=get_size_hints(source, example))
    space = SearchSpace(program, TWO_CORE_TARGET)
    module = emit_kernel(program, space.build_recipe(space.initial_points[0]), TWO_CORE_TARGET)
    for length in range(1, 70):
        # The sum needs more bits than a float32 has.
        terms = np.arange(length, dtype="float32") + (1 << 23)
        assert_results_match(run_module(module, (terms,)), run_in_python(source, (terms,)), 0)


def test_runtime_axis_cannot_be_unrolled_fully():
    with pytest.raises(RecipeError, match="unrolling would add"):
        emit_recipe("scale", make_step("unroll", "j"))


def test_hints_give_the_knobs_and_recipe_of_the_fixed_shape():
    sizes = (300, 200, 400)
    fixed, generic = (
        SearchSpace(program, TWO_CORE_TARGET)
        for program in (
            build_program(BOUNDARIES, create_arguments("boundaries", sizes)),
            build_generic_program("boundaries", sizes),
        )
    )
    assert generic.knobs == fixed.knobs
    point = fixed.initial_points[0]
    assert generic.build_recipe(generic.initial_points[0]) == fixed.build_recipe(point)


def test_scratch_memory_is_small_for_small_inputs():
    manifest = emit_default_point("product").manifest
    small, large = (
        manifest.bind_sizes(manifest.read_sizes(create_arguments("product", sizes))).scratch_bytes
        for sizes in (SIZES[1], SIZES[-1])
    )
    assert small <= 16 << 10 < large


def test_only_large_inputs_enter_a_parallel_region():
    module = emit_recipe("scale", make_step("parallel", "i", threads=2))
    library = ctypes.CDLL(compile_library(module))
    state = ctypes.POINTER(ThreadState).in_dll(library, "tw_threads").contents
    # A parallel region begins by counting the CPUs.
    check_all_sizes("scale", module, all_sizes=SIZES[:-1])
    assert state.cpu_count == 0
    check_all_sizes("scale", module, all_sizes=SIZES[-1:])
    assert state.cpu_count > 0


def test_copies_between_rows_keep_their_order():
    """GCC 12 would distribute these four stores into `memcpy` calls, in a wrong order."""
    source = """
        def rotate(previous, current, following):
            for i in range(previous.shape[0]):
                for j in range(previous.shape[1]):
                    previous[i, j] = current[i, j]
                    current[i, j] = following[i, j]
    """
    arguments = create_normal_arrays(*[(6, 17)] * 3)
    program = build_program(source, arguments, size_hints=get_size_hints(source, arguments))
    recipe = [
        make_step("tile", "i", size=2, outer="i_outer"),
        make_step("permute", loops=["i_outer", "j", "i"]),
        make_step("unroll", "i"),
    ]
    module = emit_kernel(program, parse_recipe(recipe), TWO_CORE_TARGET)
    assert_results_match(run_module(module, arguments), run_in_python(source, arguments))
    source = """
        def move_rows(target, source):
            for i in range(3):
                for j in range(300):
                    target[i, j] = source[i, j]
                    source[i, j] = 0
                    target[2 * i + 1, j] = source[2 * i + 1, j]
                    source[2 * i + 1, j] = 0
    """
    check_kernel(source, create_normal_arrays((6, 300), (6, 300)))
