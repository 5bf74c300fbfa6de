"""The mean of a candidate's outcomes on several examples."""

import pytest

from workers.outcome import Outcome, TrialState, combine_outcomes


def test_disturbed_and_undisturbed_retimings_combine():
    disturbed = Outcome(TrialState.OK, 2.0, region_ms=(0.5, 1.5), is_disturbed=True)
    combined = combine_outcomes([disturbed, Outcome(TrialState.OK, 8.0)])
    assert (combined.ms, combined.region_ms) == (pytest.approx(4.0), ())
    assert combined.is_disturbed
