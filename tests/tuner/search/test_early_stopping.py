"""Tests of the rule that ends a search before its budget does."""

from tuner.search.early_stopping import EarlyStopping


def test_early_stopping_requires_stalled_trials_and_ten_seconds():
    early_stopping = EarlyStopping(knob_count=15)
    for _ in range(200):
        early_stopping.record_trial(1.0)
    assert not early_stopping.should_stop(60)
    early_stopping.record_trial(None)
    assert early_stopping.should_stop(60)
    assert not early_stopping.should_stop(9)
    early_stopping.record_trial(0.9)
    assert not early_stopping.should_stop(60)
