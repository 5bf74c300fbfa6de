"""Trials are verified on results whose sizes come from data."""

import numpy as np
import pytest

from compiler.analysis.error_bounds import ErrorBound
from tests.helpers.compilation import create_normal_arrays
from tests.helpers.runner_sessions import measure_recipe, measure_with_fault, open_session
from workers.execution.comparison import ExpectedOutput
from workers.outcome import TrialFailure, TrialState


def sum_into_groups(a):
    sums = np.zeros(int(abs(a[0]) * 10) + 2, np.float32)
    for i in range(len(a)):
        sums[i % 2] += a[i]
    return sums, a[a > 0.25] * 3


@pytest.mark.slow
def test_wrong_shape_and_wrong_value_are_detected(tmp_path):
    args = create_normal_arrays(100, dtype=np.float32)
    with open_session(tmp_path, sum_into_groups, args) as (session, program):
        assert measure_recipe(session, []).state is TrialState.OK
        for old, new, message in (
            ("0.25f", "0.75f", "has the shape"),
            ("3.0f", "3.5f", "and the reference has"),
        ):
            outcome = measure_with_fault(
                session, program, transform=lambda text, old=old, new=new: text.replace(old, new)
            )
            assert outcome.state is TrialState.WRONG_RESULT
            assert message in outcome.message


def test_unstable_shape_allows_only_a_few_missing_or_extra_rows():
    values = np.arange(40.0).reshape(2, 20)
    expected = ExpectedOutput("result", values, ErrorBound(1e-16, 0), 1.0, shape_sensitivity=1)
    expected.check_result(np.insert(np.delete(values, [3, 19], axis=1), 9, -1, axis=1))
    for wrong in (values[:, 5:], values[:, 1:] + 1e-6, values[1:, 1:]):
        with pytest.raises(TrialFailure, match="has the shape"):
            expected.check_result(wrong)
