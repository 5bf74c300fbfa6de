"""Recipe lookup and transfer between jobs, on an in-process runner."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import numpy as np
import pytest

from compiler.errors import RecipeError
from compiler.scheduling.recipe import serialize_recipe
from search_spaces.core.knob_translation import translate_overrides
from search_spaces.space import SearchSpace
from tests.helpers.compilation import (
    HOST_TARGET,
    MATMUL_SOURCE,
    build_program,
    create_matmul_request,
    make_step,
)
from tests.helpers.fault_injection import BUSY_LOOP, InjectingRunner
from tests.helpers.tuning import find_best, tune_kernel
from tuner.analysis.structural_key import StructuralKey
from tuner.service import Service
from workers.local_cluster import LocalCluster

LONG_NAMES_SOURCE = """
def product(left, right, out):
    for row in range(len(left)):
        for column in range(right.shape[1]):
            for depth in range(len(right)):
                out[row, column] += left[row, depth] * right[depth, column]
"""
SHORT_NAMES_SOURCE = (
    LONG_NAMES_SOURCE.replace("row", "i").replace("column", "j").replace("depth", "k")
)


@pytest.fixture
def service(tmp_path):
    with closing(
        Service(tmp_path, LocalCluster(InjectingRunner(lambda index: "" if index else BUSY_LOOP)))
    ) as tuner_service:
        yield tuner_service


def build_example_program(source, m, k, n):
    return build_program(source, [np.empty(shape) for shape in [(m, k), (k, n), (m, n)]])


def test_structural_hash_ignores_names_and_sizes_but_not_operations():
    key, other_key = (
        StructuralKey.from_program(build_example_program(LONG_NAMES_SOURCE, 90, 80, 70)),
        StructuralKey.from_program(build_example_program(SHORT_NAMES_SOURCE, 9, 8, 7)),
    )
    assert key.structural_hash == other_key.structural_hash
    assert (
        key.structural_hash
        != StructuralKey.from_program(
            build_example_program(SHORT_NAMES_SOURCE.replace("*", "-"), 90, 80, 70)
        ).structural_hash
    )
    knobs = SearchSpace(build_example_program(LONG_NAMES_SOURCE, 90, 80, 70), HOST_TARGET).knobs
    overrides = {"tile_k": 8, "order": "j,i,k", "stage_left": "whole"}
    assert translate_overrides(overrides, other_key.names, key.names, knobs) == {
        "tile_depth": 8,
        "order": "column,row,depth",
        "stage_left": "whole",
    }


def test_transfer_keeps_knob_overrides_and_recomputes_other_knobs():
    small, large = (
        SearchSpace(build_example_program(SHORT_NAMES_SOURCE, size, size, size), HOST_TARGET)
        for size in (300, 1500)
    )
    knob_overrides = small.get_knob_overrides(
        {**small.initial_points[0], "unroll_k": 4, "tile_j": 300}
    )
    assert large.apply_knob_overrides(knob_overrides) == {
        **large.initial_points[0],
        "unroll_k": 4,
        "tile_j": 1500,
    }


@pytest.mark.slow
@pytest.mark.timing
def test_other_shape_gets_verified_transferred_recipe_and_warm_start(service):
    assert find_best(service, create_matmul_request(40, 50, 60)).kind == "model"
    # The default schedule is built third. The narrowed job's best is kept only if it beats that.
    service.cluster.runner.get_injected_code = lambda index: "" if index == 1 else BUSY_LOOP
    job, _ = tune_kernel(service, create_matmul_request(), space={"unroll_k": [4]})
    with ThreadPoolExecutor(2) as executor:
        bodies = [create_matmul_request(40, 50, 60)] * 2
        match, concurrent_match = executor.map(find_best, [service] * 2, bodies)
    # Concurrent lookups share one verification.
    assert concurrent_match is match
    assert (match.kind, match.job) == ("nearest", job.id)
    assert match.ms > 0
    pinned = find_best(service, create_matmul_request(40, 50, 60, space={"unroll_k": [4]}))
    assert make_step("unroll", "k", factor=4) in serialize_recipe(pinned.recipe)
    _, trials = tune_kernel(service, create_matmul_request(40, 50, 60), trials=2)
    assert [trial.parameters["unroll_k"] for trial in trials] == [1, 4]


@pytest.mark.slow
@pytest.mark.timing
def test_unverifiable_transferred_recipe_is_not_served(service):
    def create_body(size, limit):
        source = f"def f(a):\n assert a[0] < {limit}\n return a * 2"
        return {"kernel": {"source": source}, "arguments": {"a": f"float64[{size}]"}}

    tune_kernel(service, create_body(100, 99))
    assert find_best(service, create_body(200, 99)).kind == "nearest"
    assert find_best(service, create_body(200, -99)).kind == "model"


@pytest.mark.slow
def test_start_recipe_is_first_trial_and_seeds_the_search(service):
    space = SearchSpace(
        build_program(MATMUL_SOURCE, [np.empty((31, 29)), np.empty((29, 37))]), HOST_TARGET
    )
    start_recipe = serialize_recipe(
        space.build_recipe({**space.initial_points[0], "unroll_k": 2, "rows_i": 3})
    )
    start_recipe.append(make_step("unroll", "k", factor=2))
    _, trials = tune_kernel(service, create_matmul_request(), trials=2, start=start_recipe)
    assert trials[0].recipe == start_recipe
    assert (trials[1].parameters["unroll_k"], trials[1].parameters["rows_i"]) == (2, 3)
    with pytest.raises(RecipeError, match="no loop `z`"):
        tune_kernel(service, create_matmul_request(), start=[make_step("unroll", "z")])
