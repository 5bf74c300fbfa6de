"""The Ray actor on each node. It takes and returns pickles, so the driver needs no compiler."""

import pickle
from collections.abc import Callable
from pkgutil import resolve_name
from threading import Lock
from traceback import format_exc
from typing import Any

from workers.cluster import reduce_gc_frequency
from workers.ray_backend.version import compute_code_version


class TrialWorker:
    """Dispatches calls to an instance of `worker_class`, which is created on first use."""

    def __init__(self, worker_class: str) -> None:
        # Ray constructs the actor in a dedicated process, for which this is the entry point.
        reduce_gc_frequency()
        self._worker_class, self._worker, self._lock = worker_class, None, Lock()

    def get_version(self) -> str:
        return compute_code_version()

    def get_node_info(self) -> bytes:
        """Return the pickled `NodeInfo`, or the exception that its detection raised."""
        return self._pickle_result(lambda: self._get_worker().get_node_info())

    def call(self, request: bytes) -> bytes:
        """Apply a pickled callable to the worker, and return the pickled result or exception."""
        return self._pickle_result(lambda: pickle.loads(request)(self._get_worker()))

    @staticmethod
    def _pickle_result(function: Callable[[], object]) -> bytes:
        try:
            return pickle.dumps(function())
        except Exception as error:
            error.add_note(format_exc())
            return pickle.dumps(error)

    def _get_worker(self) -> Any:
        with self._lock:
            self._worker = self._worker or resolve_name(self._worker_class)()
        return self._worker
