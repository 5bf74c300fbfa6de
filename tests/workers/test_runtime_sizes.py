"""Tests of `LocalRunner` on programs with run-time sizes."""

import numpy as np
import pytest

from tests.helpers.compilation import MATMUL_SOURCE, create_normal_arrays, get_size_hints
from tests.helpers.runner_sessions import measure_recipe, measure_with_fault, open_session
from workers.outcome import TrialState


def gather(values, indices):
    return values[indices] + values[40]


@pytest.mark.slow
def test_error_at_small_size_only_is_detected(tmp_path):
    args = create_normal_arrays((70, 80), (80, 90), dtype=np.float32)
    hints = get_size_hints(MATMUL_SOURCE, args)
    with open_session(tmp_path, MATMUL_SOURCE, args, size_hints=hints) as (session, program):
        assert measure_recipe(session, []).state == TrialState.OK
        fault = "if (size0 == 1) *(float *)arrays[2] += 0.01f;"
        outcome = measure_with_fault(session, program, after=fault)
    assert outcome.state == TrialState.WRONG_RESULT
    assert "(with A.shape[0] = 1, " in outcome.message


@pytest.mark.slow
def test_indices_are_generated_if_slices_are_out_of_range(tmp_path):
    examples = {"values": np.arange(500.0), "indices": np.arange(499, 199, -1)}
    args = tuple(examples.values())
    hints = get_size_hints(gather, args)
    with open_session(tmp_path, gather, args, examples, size_hints=hints) as (session, program):
        assert measure_recipe(session, []).state == TrialState.OK
        fault = "if (size1 < 300) *(double *)arrays[2] += 1;"
        assert measure_with_fault(session, program, after=fault).state == TrialState.WRONG_RESULT
