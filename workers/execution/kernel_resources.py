"""Resources that a built kernel needs before its first run: model weights and vendor libraries."""

import ctypes
from pathlib import Path

import numpy as np

from tilewright.abi.entry_points import register_release
from tilewright.abi.manifest import Manifest
from tilewright.abi.vendor_libraries import bind_library_routines, load_vendor_libraries
from workers.execution.guarded_array import GuardedArray


class KernelResources:
    """Loads a kernel's vendor libraries, maps its weights and allocates its prepared memory.

    `addresses` are the arguments of `tw_prepare`, and are valid for the lifetime of this object.
    """

    def __init__(self, library: Path, manifest: Manifest, weights: Path | None) -> None:
        load_vendor_libraries(manifest.libraries)
        if manifest.routines:
            bind_library_routines(ctypes.CDLL(str(library)), manifest.routines)
        self.addresses: list[int] = []
        self.prepared_memory = GuardedArray((manifest.prepared_bytes,), "uint8", 0)
        if not manifest.prepared_bytes:
            return
        self._weights = (
            np.memmap(weights, mode="r") if weights and manifest.weights_bytes else np.empty(1)
        )
        self.addresses = [self._weights.ctypes.data, self.prepared_memory.address]
        if manifest.machine == "cuda":
            register_release(self, ctypes.CDLL(str(library)), self.prepared_memory.array)
        else:
            self.prepared_memory.poison()
