"""Tests of the schedule steps: their effect on the lowered IR, and their legality checks."""

import json
import re
import textwrap

import numpy as np
import pytest

from compiler.errors import RecipeError
from compiler.scheduling.recipe import parse_recipe, serialize_recipe
from tests.compiler.programs import basic_kernels
from tests.compiler.scheduling.printed_ir import (
    check_and_lower,
    format_lowered_ir,
    get_loop_headers,
)
from tests.helpers.compilation import (
    MATMUL_SOURCE,
    ROOT,
    check_initial_point,
    check_kernel,
    create_normal_arrays,
    emit_module,
    make_step,
    matmul_loops,
    run_module,
)

DACE_RECIPE = json.loads((ROOT / "examples/dace_matmul_recipe.json").read_text())["steps"]
ODD_SIZED_ARGS = create_normal_arrays((13, 17), (17, 19), (13, 19))


def check_matmul(*recipe):
    return check_and_lower(matmul_loops, ODD_SIZED_ARGS, recipe)


def test_tile_adds_loop_and_bounds_remainder():
    assert get_loop_headers(check_matmul(make_step("tile", "i", size=4))) == [
        "i_outer in range(4)",
        "i in range(min(-4*i_outer + 13, 4))",
        "k in range(17)",
        "j in range(19)",
    ]


def test_permute_reorders_loops():
    ir_text = check_matmul(make_step("permute", loops=["j", "i", "k"]))
    assert get_loop_headers(ir_text) == ["j in range(19)", "i in range(13)", "k in range(17)"]


def test_permute_distributes_imperfect_nest():
    kernel = """
    def kernel(A, B, v):
        for i in range(9):
            v[i] = A[i, 0]
            for j in range(8):
                B[i, j] = A[i, j] * 2
            v[i] += A[i, 1]
    """
    args = create_normal_arrays((9, 8), (9, 8), 9)
    ir_text = check_and_lower(kernel, args, [make_step("permute", loops=["j", "i"])])
    assert "\n    for j in range(8):\n        for i in range(9):\n" in ir_text


def test_collapse_merges_loops():
    ir_text = check_matmul(
        make_step("permute", loops=["i", "j", "k"]), make_step("collapse", loops=["i", "j"])
    )
    assert get_loop_headers(ir_text) == [f"i in range({13 * 19})", "k in range(17)"]


def test_parallel_emits_openmp_loop():
    step = make_step("parallel", "i", threads=3, dynamic=True)
    assert "for i in range(13):  # threads=3, dynamic" in check_matmul(step)
    # Results do not depend on the pragma, and the IR does not show it.
    source = emit_module(matmul_loops, ODD_SIZED_ARGS, [step]).source
    assert "tw_begin_loop(&tw_this_loop, 3)" in source
    assert "#pragma omp for schedule(dynamic, 1)" in source


def test_vectorize_uses_vectors_for_remainder():
    ir_text = check_matmul(make_step("vectorize", "j", length=4))
    assert get_loop_headers(ir_text) == ["i in range(13)", "k in range(17)", "j in range(4)"]
    assert re.findall(r"lanes\((\d+)\)", ir_text) == ["4", "3"]


def test_vectorized_sum_has_accumulator_per_unrolled_copy():
    recipe = [make_step("vectorize", "k", length=8), make_step("unroll", "k", factor=3)]
    args = create_normal_arrays(1003, 1003, dtype=np.float32)
    assert check_and_lower(MATMUL_SOURCE, args, recipe).count("register(float32[8])") >= 3


def test_unroll_by_factor_and_fully():
    outer_loops = ["i in range(13)", "k in range(17)"]
    ir_text = check_matmul(make_step("unroll", "j", factor=4))
    assert get_loop_headers(ir_text) == [*outer_loops, "j in range(4)", "j in range(16, 19)"]
    assert get_loop_headers(check_matmul(make_step("unroll", "j"))) == outer_loops


def test_stage_copies_read_region_in_requested_layout():
    args = create_normal_arrays((70, 80), (80, 90), (70, 90))
    row_major = emit_module(matmul_loops, args, [make_step("stage", "i", array="B")])
    assert row_major.manifest.scratch_bytes == 80 * 90 * 8
    panel_recipe = [make_step("stage", "i", array="B", order=[1, 0], panel=32)]
    assert emit_module(matmul_loops, args, panel_recipe).manifest.scratch_bytes == 3 * 90 * 32 * 8
    check_kernel(matmul_loops, args, panel_recipe)


def test_stage_merges_overlapping_reads():
    args = create_normal_arrays((40, 600))
    recipe = [make_step("tile", "i", size=5), make_step("stage", "i", array="image")]
    assert emit_module(basic_kernels.blur, args, recipe).manifest.scratch_bytes == (5 + 2) * 600 * 8
    check_kernel(basic_kernels.blur, args, recipe)


def test_stage_writes_back():
    ir_text = check_matmul(make_step("stage", "k", array="C"))
    assert re.search(r"^ +C\[.*\] = C_local", ir_text, re.MULTILINE)


def test_stage_allocates_buffer_per_thread():
    args = create_normal_arrays((8, 600), (600, 5), (8, 5))
    recipe = [make_step("parallel", "i", threads=4), make_step("stage", "k", array="A")]
    assert emit_module(matmul_loops, args, recipe).manifest.scratch_bytes == 4 * 600 * 8
    check_kernel(matmul_loops, args, recipe)


@pytest.mark.parametrize("sizes", [(64, 512, 64), (301, 259, 283), (3, 1, 5)])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_dace_recipe_keeps_accumulators_in_registers(sizes, dtype):
    m, k, n = sizes
    A, B, C = create_normal_arrays((m, k), (k, n), (m, n), dtype=dtype)
    ir_text = format_lowered_ir(matmul_loops, (A, B, C), DACE_RECIPE)
    accumulators = set(re.findall(r"([^\s\[]+)(?:\[.*\])? \+= .* \* ", ir_text))
    assert accumulators
    assert accumulators <= set(re.findall(r"([^\s(]+)=register\(", ir_text))
    check_kernel(MATMUL_SOURCE, (A, B), DACE_RECIPE)
    check_kernel("def mm(A, B, C):\n    C += A @ B", (A, B, C), DACE_RECIPE)


def test_accumulate_fuses_preceding_initialization():
    recipe = [
        make_step("tile", "k", size=5),
        make_step("permute", loops=["k_outer", "i"]),
        make_step("accumulate", "k"),
    ]
    initialization = "result[i_2, j_2] = 0.0"
    assert initialization in check_and_lower(MATMUL_SOURCE, ODD_SIZED_ARGS[:2], [])
    assert "i_2" not in check_and_lower(MATMUL_SOURCE, ODD_SIZED_ARGS[:2], recipe)


@pytest.mark.parametrize(
    ("init", "rows", "depth", "target"),
    [
        ("C[:] = 2", "12", "17", "C[i, j]"),
        ("C[1:] = 2", "13", "17", "C[i, j]"),
        ("C[:] = 2", "13", "i, 17", "C[i, j]"),
        ("C[:] = 2", "13", "17", "C[i // 2, j]"),
        ("C[:] = 2; A[0] = C[0, :17]", "13", "17", "C[i, j]"),
    ],
)
def test_init_fusion_requires_first_pass_to_write_each_element_once(init, rows, depth, target):
    kernel = f"""
    def kernel(A, B, C):
        {init}
        for i in range({rows}):
            for k in range({depth}):
                for j in range(19):
                    {target} += A[i, k] * B[k, j]
    """
    recipe = [make_step("tile", "k", size=5), make_step("accumulate", "k")]
    assert "j_2] = 2.0\n" in check_and_lower(kernel, ODD_SIZED_ARGS, recipe)


def test_contraction_shrinks_temporary_to_live_region():
    kernel = """
    def kernel(A, B):
        for i in range(500):
            for j in range(700):
                t = A[i, j]
                A[i, j] = B[i, j]
                B[i, j] = t
    """
    args = create_normal_arrays((500, 700), (500, 700))
    recipe = [make_step("parallel", "i"), make_step("vectorize", "j", length=4)]
    assert emit_module(kernel, args, recipe).manifest.scratch_bytes == 0
    check_kernel(kernel, args, recipe)


def test_recipe_json_round_trip():
    assert serialize_recipe(parse_recipe(DACE_RECIPE)) == DACE_RECIPE


SKEWED = """
def kernel(a):
    for i in range(1, 9):
        for j in range(8):
            a[i, j] = a[i - 1, j + 1]
"""
GAPS = """
def kernel(a):
    for i in range(5):
        a[2 * i] = 1.0
"""


@pytest.mark.parametrize(
    ("kernel", "recipe", "message"),
    [
        (
            SKEWED,
            [make_step("permute", loops=["j", "i"])],
            r"(?s):5: step 1.*reads `a\[i - 1, j \+ 1\]`",
        ),
        (SKEWED, [make_step("parallel", "i")], "(?s)cannot run in parallel.*Loops that can: j"),
        (SKEWED, [make_step("vectorize", "i", length=4)], "cannot be vectorised"),
        (SKEWED, [make_step("collapse", loops=["i", "j"]), make_step("parallel", "i")], "step 2"),
        (SKEWED, [make_step("accumulate", "i")], "holds no reduction"),
        (GAPS, [make_step("stage", "i", array="a")], "with gaps"),
        (matmul_loops, [make_step("parallel", "k")], r"update the same `C\[i, j\]`"),
        (matmul_loops, [make_step("parallel", "i"), make_step("parallel", "j")], "nested"),
        (
            matmul_loops,
            [make_step("parallel", "i"), make_step("permute", loops=["x", "i"])],
            "no loop `x`",
        ),
        (matmul_loops, [make_step("collapse", loops=["i", "j"])], "not the whole body"),
        (matmul_loops, [make_step("stage", "i", array="D")], "Its arrays: C, A, B"),
        (matmul_loops, [make_step("stage", "i", array="A", order=[0, 0])], "must order the axes"),
        (
            matmul_loops,
            [make_step("vectorize", "k", length=4), make_step("stage", "j", array="C")],
            "inside",
        ),
        (matmul_loops, [make_step("tile", "i", size=2), make_step("tile", "i", size=2)], "already"),
        (matmul_loops, [make_step("unroll", loop) for loop in "ijk"], "the limit is"),
        (matmul_loops, [make_step("tile", "i", size=0)], "step 1: `size`"),
        (matmul_loops, [make_step("vectorize", "j", length=3)], "power of two"),
        (matmul_loops, [make_step("fold", "i")], "'tile', 'permute'"),
        (matmul_loops, {"version": 2, "steps": []}, "version is 2"),
        (basic_kernels.lu_in_place, [make_step("accumulate", "k")], "bypass the local copy"),
        (
            basic_kernels.running_sum_is_read,
            [make_step("vectorize", "i", length=4)],
            "cannot be vectorised",
        ),
    ],
)
def test_illegal_step_is_rejected_with_cause(kernel, recipe, message):
    args = {SKEWED: create_normal_arrays((9, 9)), GAPS: create_normal_arrays(9)}.get(
        kernel
    ) or basic_kernels.CASES[kernel]
    with pytest.raises(RecipeError, match=message):
        emit_module(kernel, args, recipe)


def test_call_is_not_eliminated_after_gcc_rewrites_addresses():
    kernel = """
    def f(A, v):
        for i in range(2):
            for j in range(3):
                for k in range(2):
                    v[2 * i] = 0.125 * A[i, i] + 0.25 * A[2 * j, i]
                for k in range(2):
                    v[i] = 0.125 * A[i, i] + 0.25 * A[i, i]
                    v[i] = 0.125 * v[i] + 0.25 * A[j, i]
    """
    check_kernel(kernel, create_normal_arrays((24, 24), 24))


def test_parallel_threads_store_disjoint_elements():
    recipe = [
        make_step("permute", loops=["j", "i"]),
        make_step("parallel", "j", threads=2),
        make_step("unroll", "i"),
    ]
    module = emit_module("def f(a):\n a[:] = 7", args := (np.zeros((2, 3), int),), recipe)
    # This GCC pass causes the race, which the repeated runs detect only with some probability.
    assert '"no-predictive-commoning")' in module.source
    assert all((run_module(module, args)[1][0] == 7).all() for _ in range(300))


def test_per_thread_buffers_of_different_sizes_do_not_overlap():
    kernel, args = (
        "def f(a, b):\n return a * 2, b * 3",
        create_normal_arrays((200, 9000), (200, 3000)),
    )
    stages = [make_step("stage", "j", array="a"), make_step("stage", "j_2", array="b")]
    check_kernel(
        kernel,
        args,
        [make_step("fuse", loops=["i", "i_2"]), make_step("parallel", "i", threads=2), *stages],
    )


def test_nests_of_long_loop_share_functions_and_scratch_memory():
    template = " t{0} = a * b + k\n a[1:] = t{0}[:-1] / 9\n b -= t{0}.sum(0)[index] / 99\n"
    kernel = "def f(a, b, index):\n for k in range(3):\n" + textwrap.indent(
        "".join(map(template.format, range(12))), " "
    )
    args = (*create_normal_arrays((40, 40), (40, 40)), np.arange(40)[::-1].copy())
    assert check_kernel(kernel, args).count("static") < 12
    assert emit_module(kernel, args, []).manifest.scratch_bytes < 3 * args[0].nbytes
    with pytest.raises(IndexError):
        run_module(emit_module(kernel, args, []), (*args[:2], args[2] + 1))


def test_unrolled_vector_gather_compiles():
    (a,) = create_normal_arrays((3, 5, 6, 6, 5, 3, 4), dtype=np.float32)
    indices = np.arange(a[:, :1].size).reshape(a[:, :1].shape) % 10 - 5
    check_initial_point(
        "def f(a, at):\n    return -np.take_along_axis(a, at, 1)[:, 0]\n", (a, indices)
    )


def test_staged_counter_is_read_in_the_index_of_a_target():
    source = """
def compact(a, b, count):
    for i in range(len(a)):
        b[count[0]] = a[i]
        count[0] += a[i] > 0
"""
    arguments = np.arange(9.0) % 3, np.zeros(9), np.zeros(1, np.int64)
    check_kernel(source, arguments, [make_step("stage", "i", array="count")])
