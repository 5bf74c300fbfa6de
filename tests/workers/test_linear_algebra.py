"""Verifies trials of kernels that call linear algebra, on generated data."""

import numpy as np
import pytest

from compiler.scheduling.recipe import serialize_recipe
from search_spaces.space import SearchSpace
from tests.helpers.compilation import HOST_TARGET
from tests.helpers.runner_sessions import measure_recipe, open_session
from workers.outcome import TrialState


@pytest.mark.slow
def test_cholesky_is_verified_on_generated_definite_matrices(tmp_path):
    kernel = """
def kernel(small, large, signals):
    spectra = np.fft.rfft(signals @ np.linalg.cholesky(large))
    return np.linalg.inv(np.linalg.cholesky(small) @ small), spectra
"""
    args = np.empty((500, 4, 4)), np.empty((30, 30)), np.empty((40, 30))
    with open_session(tmp_path, kernel, args) as (session, program):
        space = SearchSpace(program, HOST_TARGET)
        recipe = serialize_recipe(space.build_recipe(space.initial_points[0]))
        assert measure_recipe(session, recipe).state == TrialState.OK
