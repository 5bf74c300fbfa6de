"""The effects of the GPU steps, and the recipes that they reject."""

import json
import re
from dataclasses import replace
from subprocess import CalledProcessError

import numpy as np
import pytest

from compiler.errors import RecipeError
from compiler.pipeline import emit_kernel
from compiler.target import Gpu, Target
from search_spaces.space import SearchSpace
from tests.cuda.emulation import A100, SMALL_GPU, run_emulated
from tests.helpers.build_cache import compile_kernels
from tests.helpers.compilation import (
    HOST_TARGET,
    MATMUL_SOURCE,
    ROOT,
    build_program,
    check_kernel,
    create_normal_arrays,
    emit_module,
    make_step,
    matmul_loops,
)
from tests.helpers.cuda_kernels import build_default_recipe, check_emulated

pytestmark = pytest.mark.cuda_emulation

CLASSIC_RECIPE = json.loads((ROOT / "examples/dace_gpu_matmul_recipe.json").read_text())
SOFTMAX = """
def softmax(x):
    e = np.exp(x - np.max(x, axis=1, keepdims=True))
    return e / np.sum(e, axis=1, keepdims=True)
"""
GATHER = "def f(a, at):\n    return a[at] * 2\n"


def build_bind_step(*loops, to, **fields):
    return make_step("bind", loops=list(loops), to=to, **fields)


@pytest.mark.parametrize(
    ("shape", "sanitizer"),
    [
        ((70, 20, 72), "none"),
        pytest.param((70, 20, 72), "thread", marks=pytest.mark.slow),
        pytest.param((67, 19, 69), "address", marks=pytest.mark.slow),
    ],
)
def test_classic_recipe_handles_remainder_tiles(shape, sanitizer):
    m, k, n = shape
    args = create_normal_arrays((m, k), (k, n), (m, n), dtype=np.float32)
    source = check_emulated(matmul_loops, args, CLASSIC_RECIPE, sanitizer, A100)
    assert "__launch_bounds__(128)" in source
    assert source.count("__shared__") == 2


def test_classic_recipe_emits_one_barrier_vectors_and_async_copies():
    args = [np.empty((1024, 1024), np.float32)] * 3
    source = emit_module(matmul_loops, args, CLASSIC_RECIPE, A100).source
    assert source.count("__syncthreads") == 1
    assert "tw_copy_async<16>" in source
    assert "tw_vector<float, 4>" in source
    assert "0 bytes stack frame" in compile_kernels(source, A100.architecture).log
    assert compile_kernels(source, Target.from_gpu(75, Gpu()).architecture).cubin


@pytest.mark.slow
@pytest.mark.parametrize("removed", ["__syncthreads();", "tw_await_copies();"])
def test_thread_sanitizer_detects_missing_barrier(removed):
    args = create_normal_arrays((20, 30), (30, 24), dtype=np.float32)
    unit = emit_module(MATMUL_SOURCE, args, build_default_recipe(MATMUL_SOURCE, args), SMALL_GPU)
    run_emulated(unit, args, "thread")
    assert removed in unit.source
    with pytest.raises(CalledProcessError):
        run_emulated(replace(unit, source=unit.source.replace(removed, "")), args, "thread")


@pytest.mark.slow
def test_sanitizers_detect_inter_block_race_and_out_of_bounds_access():
    kernel, args = "def f(a):\n    a *= 2\n", create_normal_arrays(100)
    unit = emit_module(kernel, args, build_default_recipe(kernel, args), SMALL_GPU)
    for fault, sanitizer in (("array0[99] = 0;", "thread"), ("array0[100] = 0;", "address")):
        prologue = "const unsigned group = blockIdx.x;"
        assert prologue in unit.source
        source = unit.source.replace(prologue, f"{prologue} if (!thread) {fault}")
        with pytest.raises(CalledProcessError):
            run_emulated(replace(unit, source=source), args, sanitizer)


@pytest.mark.parametrize(
    ("team", "barriers", "shuffles"), [("thread", 0, 0), ("warp", 0, 2), ("block", 2, 2)]
)
def test_softmax_is_one_kernel_for_every_thread_group(team, barriers, shuffles):
    args = create_normal_arrays((9, 150), dtype=np.float32)
    source = check_emulated(
        SOFTMAX, args, build_default_recipe(SOFTMAX, args, team=team, threads=64)
    )
    assert source.count("__global__") == 1
    assert source.count("__syncthreads") == barriers
    assert source.count("= tw_warp_reduce") == shuffles


def test_rows_of_a_block_are_read_as_vectors():
    args = create_normal_arrays((3, 260), dtype=np.float32)
    recipe = build_default_recipe(SOFTMAX, args, team="block", threads=32, vector=4)
    source = check_emulated(SOFTMAX, args, recipe)
    assert re.search(r"tw_vector<float, 4> \*\)&array0\[", source)


def test_aligned_tiles_store_a_stencil_as_vectors():
    kernel = "def f(a, b):\n    b[1:, 1:-1] = a[:-1, 1:-1] + a[1:, 2:]\n"
    args = create_normal_arrays((9, 40), (9, 40), dtype=np.float32)
    for align in (0, 1):
        recipe = build_default_recipe(kernel, args, align=align, vector=4)
        source = check_emulated(kernel, args, recipe)
        assert ("*(tw_vector<float, 4> *)&array" in source) == bool(align)


def test_block_keeps_its_partial_sums_in_registers():
    kernel = "def f(a, x):\n    return a.T @ (a @ x)\n"
    args = create_normal_arrays((260, 130), 130)
    recipe = build_default_recipe(kernel, args, parts_i_3=2, team="block", threads=32)
    assert make_step("accumulate", "i_3", array="result_part") in recipe
    check_emulated(kernel, args, recipe)


def test_border_is_not_fused_with_the_interior():
    kernel = "def f(a, b):\n    b[:, 1:, 1:] = a[:, :-1, :-1] / 2\n    b[:, 0, :] = a[:, 1, :]\n"
    recipe = build_default_recipe(kernel, [np.empty((200, 200, 200))] * 2, A100)
    assert all(entry["step"] != "fuse" for entry in recipe)


def test_long_sum_is_split_into_two_passes():
    kernel, args = "def f(a):\n    return np.sum(a * a)\n", create_normal_arrays(40_000)
    recipe = build_default_recipe(kernel, args)
    assert recipe[0]["step"] == "split_reduction"
    assert check_emulated(kernel, args, recipe).count("= tw_warp_reduce") >= 1


def test_stencils_are_fused_with_their_halos_in_shared_memory():
    kernel = """
        def f(a):
            b = np.sin(a[1:] + a[:-1])
            c = np.sin(b[:, 1:] + b[:, :-1])
            return c[2:, 2:] + c[:-2, :-2]
    """
    source = check_emulated(
        kernel, args := create_normal_arrays((40, 150)), build_default_recipe(kernel, args)
    )
    assert source.count("__global__") == 1
    assert "__shared__" in source


@pytest.mark.slow
@pytest.mark.parametrize(
    ("stencil", "knobs"),
    [
        ("b[2:] - b[:-2]", {"block_i": 4, "block_j": 4}),
        ("b[2:, 1:] * b[:-2, :-1]", {"block_i": 4, "block_j": 2, "team": "thread"}),
    ],
)
def test_small_tiles_of_fused_stencils_stay_in_registers(stencil, knobs):
    kernel = f"""
        def f(a):
            b = a[:, 4:] * a[:, :-4] + a[:, 1:-3] * a[:, 2:-2] - a[:, 3:-1]
            return {stencil}
    """
    args = create_normal_arrays((23, 300), dtype=np.float32)
    source = check_emulated(kernel, args, build_default_recipe(kernel, args, **knobs), "address")
    assert source.count("__global__") == 1
    assert "__shared__" not in source


def test_host_loop_synchronizes_only_for_data_dependent_exit():
    counted_loop = "def f(a, b):\n for t in range(3):\n  b[1:] = a[:-1] / 2\n  a[1:] = b[:-1] / 2\n"
    while_loop = (
        "def f(a, b):\n while a[7] ** 2 > 1e-2:\n  b[1:] = a[:-1] / 2\n  a[1:] = b[:-1] / 2\n"
    )
    for kernel, knobs, synchronizes in (
        (counted_loop, {"steps_t": 0}, False),
        (while_loop, {}, True),
    ):
        source = check_emulated(
            kernel,
            args := create_normal_arrays(9000, 9000),
            build_default_recipe(kernel, args, **knobs),
        )
        launch_source = source[source.index("int tw_launch") : source.index("int tw_run")]
        assert "for (" in launch_source
        assert ("copy_to_host(" in launch_source) == synchronizes


def test_scatter_uses_atomic_add():
    kernel = "def f(at, w, h):\n for i in range(len(at)):\n  h[at[i]] += w[i]\n"
    args = (np.arange(30) % 7, *create_normal_arrays((30, 20), (7, 20)))
    assert "tw_atomic_add(&" in check_emulated(kernel, args, build_default_recipe(kernel, args))


def test_indices_are_64_bit_only_for_large_arrays():
    def get_index_types(size):
        args = [np.broadcast_to(np.float32(), (size, 1 << 16))]
        source = emit_module(
            kernel := "def f(a):\n a += 1", args, build_default_recipe(kernel, args, A100), A100
        ).source
        return set(re.findall(r"const (\w+) thread", source))

    assert (get_index_types(1 << 14), get_index_types(1 << 15 | 1)) == ({"int"}, {"long"})


@pytest.mark.parametrize("sanitizer", ["none", pytest.param("address", marks=pytest.mark.slow)])
@pytest.mark.parametrize("team", ["warp", "block"])
def test_failed_check_aborts_thread_group_and_later_launches(team, sanitizer):
    kernel = "def f(a, at):\n    s = a[at].sum(axis=1)\n    return at[at[:, 0], 0] / s[::-1]\n"
    args = *create_normal_arrays(50), np.zeros((6, 70), np.int64)
    args[1][3, 41] = 10**9
    unit = emit_module(kernel, args, build_default_recipe(kernel, args, team=team), SMALL_GPU)
    with pytest.raises(IndexError):
        run_emulated(unit, args, sanitizer)


@pytest.mark.slow
def test_indexing_empty_array_fails_without_load():
    args = np.empty((0, 70)), np.ones(4, int)
    with pytest.raises(IndexError):
        run_emulated(
            emit_module(GATHER, args, build_default_recipe(GATHER, args), SMALL_GPU),
            args,
            "address",
        )


@pytest.mark.parametrize(
    "local", [make_step("stage", "k", array="o"), make_step("accumulate", "k")]
)
def test_local_copy_of_shared_reduction_target_is_rejected(local):
    kernel = "def f(a, o):\n for i in range(40):\n  for k in range(5):\n   o[0] += a[i, k]"
    with pytest.raises(RecipeError, match="other threads reduce into `o`"):
        emit_module(
            kernel,
            create_normal_arrays((40, 5), 1),
            [build_bind_step("i", to="threads"), local],
            A100,
        )


SMALL_OUTPUT_REDUCTIONS = {
    "a @ b.T": [(64, 1 << 18)] * 2,
    "a.sum(axis=1)": [(40, 1 << 19)],
    "a.mean(axis=(0, 2, 3))": [(64, 64, 56, 56)],
    "a.sum(axis=0)": [(1 << 21, 3)],
    "np.exp(a) / np.exp(a).sum(axis=1, keepdims=True)": [(8, 1 << 20)],
}


@pytest.mark.parametrize(("formula", "shapes"), SMALL_OUTPUT_REDUCTIONS.items())
def test_long_reduction_with_few_results_uses_all_multiprocessors(formula, shapes):
    kernel = f"def f({', '.join('ab'[: len(shapes)])}):\n return {formula}"
    args = [np.broadcast_to(np.float32(), shape) for shape in shapes]
    source = emit_module(kernel, args, build_default_recipe(kernel, args, A100), A100).source
    blocks = re.findall(r"cuLaunchKernel\(kernels\[\d+\], (\d+)", source)
    assert max(map(int, blocks)) >= A100.gpu.multiprocessors
    assert "for (" not in source[source.index("int tw_launch") : source.index("int tw_run")]


def test_split_reduction_hoists_parts_around_outer_loop():
    args = create_normal_arrays((9, 70), (70, 11))
    check_kernel(MATMUL_SOURCE, args, [make_step("split_reduction", "k", parts=3, around="i")])
    with pytest.raises(RecipeError):
        emit_module(MATMUL_SOURCE, args, [make_step("split_reduction", "k", parts=3, around="j")])


def test_device_limits_become_constraints():
    program = build_program(MATMUL_SOURCE, [np.empty((4096, 4096), np.float32)] * 2)
    small = Target.from_gpu(80, Gpu(threads=128, shared_bytes=8 << 10))
    for target, is_valid in ((A100, True), (small, False)):
        space = SearchSpace(program, target)
        assert emit_kernel(program, space.build_recipe(space.initial_points[0]), target)
        large_tile = {"threads_i": 16, "threads_j": 16, "each_i": 8, "each_j": 8, "depth_k": 16}
        assert (space.find_violation({**space.initial_points[0], **large_tile}) is None) == is_valid


@pytest.mark.parametrize(
    ("recipe", "message"),
    [
        (
            [build_bind_step("k", to="blocks")],
            "cannot be bound to blocks: several iterations update",
        ),
        (
            [build_bind_step("i", to="threads"), build_bind_step("j", to="blocks")],
            "`i` is bound already",
        ),
        ([build_bind_step("j", to="threads", threads=2048)], "at most 1024 threads"),
        ([build_bind_step("j", to="threads"), make_step("unroll", "j")], "both bound and unrolled"),
        (
            [build_bind_step("i", to="blocks"), make_step("stage", "i", array="A")],
            "outside the GPU's blocks",
        ),
        (
            [
                build_bind_step("i", to="blocks"),
                build_bind_step("j", to="threads"),
                make_step("stage", "k", array="B"),
            ],
            "would stage 80000 bytes",
        ),
        ([build_bind_step("i", to="blocks"), make_step("double_buffer", "k")], "stages nothing"),
        ([make_step("parallel", "i")], "(?s)does not support `cuda`.*Use `bind`"),
    ],
)
def test_illegal_gpu_recipes_are_rejected(recipe, message):
    with pytest.raises(RecipeError, match=message):
        emit_module(MATMUL_SOURCE, create_normal_arrays((100, 100), (100, 100)), recipe, A100)


def test_cpu_target_rejects_gpu_steps():
    with pytest.raises(RecipeError, match="does not support `cpu`"):
        emit_module(
            MATMUL_SOURCE,
            create_normal_arrays((9, 9), (9, 9)),
            [build_bind_step("i", to="blocks")],
            HOST_TARGET,
        )
