"""The knobs, default points and constraints of search spaces on a CPU."""

from dataclasses import replace

import numpy as np
import pytest

from compiler.scheduling.recipe import apply_recipe, serialize_recipe
from compiler.target import ARCHITECTURES, Target
from search_spaces.core.constraints import SpaceError
from search_spaces.space import SearchSpace
from tests.compiler.programs import basic_kernels
from tests.helpers.compilation import (
    MATMUL_SOURCE,
    SMALL_CACHE_TARGET,
    build_program,
    get_size_hints,
    matmul_loops,
)

AVX2 = Target(ARCHITECTURES["avx2"], threads=2)
ARGS = np.empty((900, 800)), np.empty((800, 700)), np.empty((900, 700))
MATMUL_PROGRAM = build_program(MATMUL_SOURCE, ARGS[:2])


def build_default_recipe(space):
    return serialize_recipe(space.build_recipe(space.initial_points[0]))


def test_contraction_space_has_every_knob_kind():
    kinds = {knob.name: knob.kind for knob in SearchSpace(MATMUL_PROGRAM, AVX2).knobs}
    assert kinds.items() >= {
        ("tile_i", "tile"),
        ("tile_k", "tile"),
        ("rows_i", "tile"),
        ("order", "permutation"),
        ("stage_B", "storage"),
        ("layout_B", "storage"),
        ("vector", "vector"),
        ("unroll_k", "unroll"),
        ("threads", "threads"),
    }


def test_knobs_depend_on_loop_structure_not_source_text():
    loops = SearchSpace(build_program(matmul_loops, ARGS), AVX2)
    scaled = SearchSpace(build_program(basic_kernels.gemm, (*ARGS, 1.0, 2.0)), AVX2)
    distances = """
    def distances(A, B, C):
        for k in range(800):
            for j in range(700):
                for i in range(900):
                    C[i, j] += (A[i, k] - B[k, j]) ** 2
    """
    expected = [(knob.name, knob.values) for knob in SearchSpace(MATMUL_PROGRAM, AVX2).knobs]
    for space in (loops, scaled, SearchSpace(build_program(distances, ARGS), AVX2)):
        assert set(expected) <= {(knob.name, knob.values) for knob in space.knobs}


def test_default_point_depends_on_registers_and_caches():
    def get_default_point(target):
        return SearchSpace(MATMUL_PROGRAM, target).initial_points[0]

    narrow, wide = get_default_point(AVX2), get_default_point(Target(ARCHITECTURES["avx512"]))
    assert (narrow["vector"], wide["vector"]) == (4, 8)
    assert (
        8 <= narrow["rows_i"] * narrow["vectors_j"] < 16 < wide["rows_i"] * wide["vectors_j"] < 32
    )
    assert get_default_point(replace(AVX2, l2_bytes=2 << 20))["tile_j"] > narrow["tile_j"]


def test_default_recipe_is_parallel_only_for_large_work():
    tiny = build_program(MATMUL_SOURCE, (np.empty((8, 8)), np.empty((8, 8))))
    assert any(
        step["step"] == "parallel"
        for step in build_default_recipe(SearchSpace(MATMUL_PROGRAM, AVX2))
    )
    assert all(step["step"] != "parallel" for step in build_default_recipe(SearchSpace(tiny, AVX2)))


def test_recurrence_is_neither_parallelized_nor_vectorized():
    program = build_program(basic_kernels.running_sum_is_read, (np.empty(10**6), np.empty(10**6)))
    assert {step["step"] for step in build_default_recipe(SearchSpace(program, AVX2))} <= {"unroll"}


def test_initial_points_satisfy_narrowing_and_constraints():
    space = SearchSpace(
        MATMUL_PROGRAM,
        AVX2,
        {"tile_k": [100], "stage_A": ["whole"]},
        ["tile_i * tile_j <= M"],
        {"M": 4096},
    )
    assert space.initial_points
    for point in space.initial_points:
        assert (point["tile_k"], point["stage_A"]) == (100, "whole")
        assert point["tile_i"] * point["tile_j"] <= 4096


@pytest.mark.parametrize(
    "constraint",
    [
        "tile_i == 16 and tile_j == 16 and tile_k == 32 and rows_i == 2 and unroll_k == 8",
        "tile_i * tile_j * tile_k * rows_i * vectors_j * unroll_k <= 8192",
        "tile_i + tile_j + tile_k + rows_i + vectors_j <= 68",
        "tile_i == 2 * tile_j == 4 * tile_k",
    ],
)
def test_default_point_satisfies_tight_constraint(constraint):
    assert eval(
        constraint, dict(SearchSpace(MATMUL_PROGRAM, AVX2, {}, [constraint]).initial_points[0])
    )


def test_default_point_is_repaired_with_minimal_change():
    assert SearchSpace(MATMUL_PROGRAM, AVX2, {"vectors_j": [3]}).initial_points[0]["rows_i"] == 4


@pytest.mark.parametrize(
    ("narrowing", "constraint", "message"),
    [
        ({"tile_z": [1]}, "1 < 2", "(?s)no knob `tile_z`.*tile_i"),
        ({"vector": [3]}, "1 < 2", r"one or more of \[2, 4\]"),
        ({"vector": []}, "1 < 2", "one or more"),
        ({}, "tile_i < 0", "satisfies `tile_i < 0`"),
        ({}, "order < 3", "neither a numeric knob nor a size"),
        ({}, "tile_i + 1", "not a comparison"),
        ({}, "tile_i or tile_j > 1", "not a comparison"),
        (
            {},
            "rows_i >= 8 and vectors_j >= 4",
            "satisfies `rows_i >= 8 .* together with .*hardware",
        ),
        ({}, "__import__('os')", "is not made of integers"),
    ],
)
def test_invalid_narrowing_or_constraint_is_rejected(narrowing, constraint, message):
    with pytest.raises(SpaceError, match=message):
        SearchSpace(MATMUL_PROGRAM, AVX2, narrowing, [constraint])


def test_prefetch_steps_are_legal_with_sizes_from_data():
    source = """
def kernel(a, t):
    x, y, z = a[a > -t], a, np.zeros(0)
    x = x[x % 2 == 0] + 1
    if 0.0 > len(x) % 3:
        x = x[x > 0.0]
        z = x[x > 0.0]
    return x, y, z
"""
    arguments = np.arange(19.0), 0.5
    program = build_program(source, arguments, size_hints=get_size_hints(source, arguments))
    space = SearchSpace(program, SMALL_CACHE_TARGET)
    prefetches = {knob.name: 1 for knob in space.knobs if knob.stem == "prefetch"}
    recipe = space.build_recipe(space.apply_knob_overrides(prefetches))
    assert prefetches and apply_recipe(program, recipe, SMALL_CACHE_TARGET)
