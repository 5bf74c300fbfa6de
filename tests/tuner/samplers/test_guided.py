"""Tests of the guided sampler."""

import math
import tracemalloc

import numpy as np
import optuna
import pytest

from search_spaces.space import SearchSpace
from tests.helpers.compilation import build_program
from tests.tuner.samplers.matmul_space import LARGE_SPACE, MATMUL_PROGRAM, TARGET, compute_cost
from tuner.samplers.base import SpaceExhausted
from tuner.samplers.guided import REGION_MS, GuidedSampler

SMALL_SPACE = SearchSpace(build_program("def f(a):\n    a *= 2", (np.empty(900),)), TARGET)


def generate_points(space, seed):
    sampler = GuidedSampler(space, space.initial_points, seed, accept=lambda point: True)
    study = optuna.create_study(sampler=sampler)
    while True:
        trial = study.ask(sampler.distributions)
        study.tell(trial, compute_cost(trial.params))
        yield trial.params


def sample_points(count, space, seed=0):
    return [point for _, point in zip(range(count), generate_points(space, seed), strict=False)]


@pytest.mark.slow
def test_sampler_starts_at_initial_points_and_converges_without_duplicates():
    tried = sample_points(200, LARGE_SPACE)
    assert tried[: len(LARGE_SPACE.initial_points)] == list(LARGE_SPACE.initial_points)
    assert len({tuple(point.values()) for point in tried}) == 200
    assert not any(map(LARGE_SPACE.find_violation, tried))
    assert min(map(compute_cost, tried)) == 1


def test_sampler_is_determined_by_seed():
    assert (
        sample_points(30, LARGE_SPACE, 1)
        == sample_points(30, LARGE_SPACE, 1)
        != sample_points(30, LARGE_SPACE, 2)
    )


def test_sampler_covers_small_space_then_raises_exhausted():
    assert (
        len({tuple(point.values()) for point in sample_points(SMALL_SPACE.size, SMALL_SPACE)})
        == SMALL_SPACE.size
    )
    with pytest.raises(SpaceExhausted):
        sample_points(SMALL_SPACE.size + 1, SMALL_SPACE)


@pytest.mark.slow
def test_regions_are_optimized_independently():
    def create_space(count):
        names = [f"{operand}{index}" for index in range(count) for operand in "ab"]
        products = ", ".join(f"a{index} @ b{index}" for index in range(count))
        source = f"def f({', '.join(names)}):\n    return {products}"
        return SearchSpace(build_program(source, [np.empty((900, 900))] * len(names)), TARGET)

    space = create_space(4)
    assert space.size <= 4 * create_space(1).size
    sampler = GuidedSampler(space, space.initial_points, 0, accept=lambda point: True)
    study, regions = (
        optuna.create_study(sampler=sampler),
        space.get_region_knobs(space.initial_points[0]),
    )
    for _ in range(200):
        trial, times = study.ask(sampler.distributions), [0.0] * (max(regions) + 1)
        for region_index, knobs in regions.items():
            tiles = (trial.params[knob.name] for knob in knobs if knob.name.startswith("tile_"))
            times[region_index] = 1 + sum(abs(math.log(size / 64)) for size in tiles)
        trial.set_user_attr(REGION_MS, times)
        study.tell(trial, sum(times))
    assert study.best_value < 4.5


def test_sampler_memory_is_bounded_in_large_space():
    sample_points(8, LARGE_SPACE)
    tracemalloc.start()
    sizes = dict.fromkeys(["tile_i", "tile_j", "tile_k"], range(1, 10_001))
    tried = sample_points(8, SearchSpace(MATMUL_PROGRAM, TARGET, sizes))
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert len({tuple(point.values()) for point in tried}) == 8
    assert peak < 50 << 20
