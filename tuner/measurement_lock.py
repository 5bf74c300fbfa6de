"""Keeps the service's builds and analyses from running during a job's measurements."""

from collections.abc import Iterator
from contextlib import contextmanager
from threading import Condition

# After this timeout, a waiting request or measurement proceeds without the lock.
_TIMEOUT_SECONDS = 3.0


class MeasurementLock:
    """A lock with a timeout, which requests share.

    Nothing waits unless `share_cores` is true, that is, the workers run on the service's cores.
    """

    def __init__(self, share_cores: bool = True) -> None:
        self._timeout_seconds = _TIMEOUT_SECONDS if share_cores else 0
        self._condition = Condition()
        self._is_measuring, self._request_count = False, 0

    @contextmanager
    def hold_for_measurement(self) -> Iterator[None]:
        with self._condition:
            self._condition.wait_for(lambda: not self._request_count, self._timeout_seconds)
            self._is_measuring = True
        try:
            yield
        finally:
            with self._condition:
                self._is_measuring = False
                self._condition.notify_all()

    @contextmanager
    def hold_for_request(self) -> Iterator[None]:
        with self._condition:
            self._request_count += 1
            self._condition.wait_for(lambda: not self._is_measuring, self._timeout_seconds)
        try:
            yield
        finally:
            with self._condition:
                self._request_count -= 1
                self._condition.notify_all()
