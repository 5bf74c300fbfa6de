from math import inf

import pytest

from tuner.requests import Budget
from tuner.search.budget import BudgetTracker


def create_tracker(elapsed_seconds, **limits):
    return BudgetTracker(Budget(**limits), 100, lambda: 100 + elapsed_seconds)


@pytest.mark.parametrize(
    ("limits", "elapsed_seconds", "trial_count", "expected"),
    [
        ({"seconds": 10}, 8.9, 5, False),
        ({"seconds": 10}, 9, 5, True),
        ({"seconds": 10}, 99, 0, False),
        ({"trials": 5}, 9999, 4, False),
        ({"trials": 5}, 1, 5, True),
        ({"seconds": 10, "trials": 5}, 9, 1, True),
    ],
)
def test_budget_is_exhausted_at_either_limit_but_never_before_the_first_trial(
    limits, elapsed_seconds, trial_count, expected
):
    assert create_tracker(elapsed_seconds, **limits).is_spent(trial_count) == expected


@pytest.mark.parametrize(
    ("limits", "elapsed_seconds", "expected"),
    [
        ({"seconds": 10}, 1, 1),
        ({"seconds": 600}, 1, 3),
        ({"trials": 5}, 1, 0.3),
        ({"trials": 5}, 20, 2),
    ],
)
def test_final_selection_gets_a_bounded_fraction_of_the_time(limits, elapsed_seconds, expected):
    assert create_tracker(elapsed_seconds, **limits).final_seconds == pytest.approx(expected)


def test_estimates_follow_the_trial_rate():
    assert create_tracker(3, seconds=10).estimate_trials_left(0) == inf
    assert create_tracker(3, seconds=10).estimate_trials_left(6) == 12
    assert create_tracker(3, seconds=10, trials=8).estimate_trials_left(6) == 2
    assert create_tracker(3, trials=16).estimate_seconds_left(6) == 5
