from threading import Event, Thread

import pytest

from tuner.measurement_lock import MeasurementLock


@pytest.mark.parametrize(
    ("first", "second"),
    [("hold_for_measurement", "hold_for_request"), ("hold_for_request", "hold_for_measurement")],
)
def test_measurement_and_request_are_mutually_exclusive(first, second):
    lock, entered = MeasurementLock(), Event()

    def acquire_second():
        with getattr(lock, second)():
            entered.set()

    with getattr(lock, first)():
        (thread := Thread(target=acquire_second)).start()
        assert not entered.wait(0.1)
    thread.join()
    assert entered.is_set()
