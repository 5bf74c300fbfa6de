"""Checks that the coverage report notices each way in which a call can differ."""

import numpy as np
import pytest

from benchmarks.coverage import check_outcome, record_outcome
from benchmarks.timing import ContenderError


def create_kernel(scale=2.0, dtype=np.float64, container=tuple, text="done", step_count=1):
    def kernel(values, state):
        state["steps"] += step_count
        print(text)
        return container([(scale * values).astype(dtype), len(values)])

    return kernel


ARGS = (np.arange(3.0), {"steps": 0})


@pytest.mark.parametrize(
    "change",
    [{"scale": 2.001}, {"dtype": "f4"}, {"container": list}, {"text": ""}, {"step_count": 2}],
    ids=str,
)
def test_changed_outcome_is_wrong(change):
    expected = record_outcome(create_kernel(), ARGS)
    check_outcome(record_outcome(create_kernel(scale=2 + 1e-15), ARGS), expected)
    with pytest.raises(ContenderError):
        check_outcome(record_outcome(create_kernel(**change), ARGS), expected)
