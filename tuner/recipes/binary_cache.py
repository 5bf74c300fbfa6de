"""An in-memory cache of the shared libraries that the service serves."""

from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from threading import Lock

from cachetools import LRUCache, cachedmethod

from compiler.codegen.artifact import GeneratedModule
from compiler.target import Target
from tuner.measurement_lock import MeasurementLock
from workers.compilation.builder import Builder
from workers.runner import compute_candidate_id

_MAX_CACHE_BYTES = 256 << 20
_MAX_VERIFIED_HASHES = 4096


class BinaryCache:
    """Libraries by source hash (`candidate`), and the hashes that have passed verification."""

    def __init__(self, measurement_lock: MeasurementLock) -> None:
        self._measurement_lock, self._lock = measurement_lock, Lock()
        self._libraries: LRUCache[str, bytes] = LRUCache(_MAX_CACHE_BYTES, len)
        self._verified: LRUCache[str, bool] = LRUCache(_MAX_VERIFIED_HASHES)

    def is_verified(self, candidate: str) -> bool:
        with self._lock:
            return candidate in self._verified

    def add_library(self, candidate: str, library: bytes, is_verified: bool = False) -> None:
        """Cache `library`, unless it is larger than the whole cache."""
        with self._lock, suppress(ValueError):
            if is_verified:
                self._verified[candidate] = True
            self._libraries[candidate] = library

    @cachedmethod(
        lambda self: self._libraries,
        key=lambda _, module, target: compute_candidate_id(module),
        lock=lambda self: self._lock,
    )
    def get_or_build_library(self, module: GeneratedModule, target: Target) -> bytes:
        with TemporaryDirectory() as directory, self._measurement_lock.hold_for_request():
            path = Path(directory, "kernel.so")
            Builder(Path(directory), target.architecture).build(module, path)
            return path.read_bytes()
