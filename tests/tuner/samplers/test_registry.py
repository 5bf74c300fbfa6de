"""The requirements that every registered sampler must meet."""

import optuna
import pytest

from search_spaces.space import SearchSpace
from tests.tuner.samplers.matmul_space import LARGE_SPACE, MATMUL_PROGRAM, TARGET, compute_cost
from tuner.samplers.registry import SAMPLERS


@pytest.mark.parametrize("name", SAMPLERS)
def test_batches_with_failures_contain_only_new_valid_points(name):
    sampler = SAMPLERS[name](LARGE_SPACE, LARGE_SPACE.initial_points, 1 << 40, lambda point: True)
    study, tried = optuna.create_study(sampler=sampler), []
    for _ in range(8):
        failed, *others = batch = [study.ask(sampler.distributions) for _ in range(4)]
        study.tell(failed, state=optuna.trial.TrialState.FAIL)
        for trial in others:
            study.tell(trial, compute_cost(trial.params))
        tried += [trial.params for trial in batch]
    assert len({tuple(point.values()) for point in tried}) == 32
    assert not any(map(LARGE_SPACE.find_violation, tried))


@pytest.mark.parametrize("name", SAMPLERS)
def test_sampler_finds_points_in_tightly_constrained_space(name):
    constraints = ["tile_i == tile_j == tile_k", "rows_i == vectors_j == unroll_k == threads"]
    space = SearchSpace(MATMUL_PROGRAM, TARGET, {}, constraints)
    sampler = SAMPLERS[name](space, space.initial_points, 0, lambda point: True)
    study = optuna.create_study(sampler=sampler)
    tried = [study.ask(sampler.distributions).params for _ in range(8)]
    assert all(
        point["tile_i"] == point["tile_k"] and point["rows_i"] == point["threads"]
        for point in tried
    )
