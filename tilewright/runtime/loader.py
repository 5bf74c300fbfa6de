"""Loads a compiled kernel into this process."""

import ctypes
import mmap
import platform
from base64 import b64decode
from collections.abc import Callable, Collection, Sequence
from functools import cache
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np

from tilewright.abi.entry_points import PrepareError, prepare_library, register_release
from tilewright.abi.manifest import MANIFEST_VERSION, Manifest, parse_manifest
from tilewright.abi.vendor_libraries import bind_library_routines, load_vendor_libraries
from tilewright.errors import TilewrightError
from tilewright.json_types import Json
from tilewright.machine.memory import allocate_pages
from tilewright.runtime.call_table import CallTable
from tilewright.runtime.library_cache import get_cached_library, load_extension
from tilewright.runtime.overflow_warnings import add_overflow_reporting
from tilewright.runtime.threads import limit_threads
from tilewright.runtime.weights import map_weights


def read_manifest(build: Json) -> Manifest:
    """Return the manifest of `build`. Raise `TilewrightError` if it has another version."""
    if (version := build["manifest"]["version"]) != MANIFEST_VERSION:
        raise TilewrightError(
            "the service runs another version of Tilewright (manifest version "
            f"{version}, expected {MANIFEST_VERSION}): restart it"
        )
    return parse_manifest(build["manifest"])


class LoadedKernel:
    """A kernel's shared library, loaded and prepared to run.

    A model takes `prepared_address`, the address of its packed weights, after its arrays.
    """

    def __init__(self, build: Json) -> None:
        self.manifest = manifest = read_manifest(build)
        if manifest.machine not in (platform.machine(), "cuda"):
            raise TilewrightError(
                f"the kernel is built for {manifest.machine}, and this is {platform.machine()}"
            )
        content = b64decode(build["library"])
        self.library = ctypes.CDLL(str(get_cached_library(content, ".so", lambda: content)))
        limit_threads(self.library)
        load_vendor_libraries(manifest.libraries)
        bind_library_routines(self.library, manifest.routines)
        self.prepared_address = 0
        if manifest.prepared_bytes:
            self._prepare_model(build["weights"])
        else:
            self._prepare_library([])

    def _prepare_model(self, weights_digest: str) -> None:
        """Map the weights, and let the library pack them into newly allocated memory."""
        self._weights = map_weights(weights_digest, self.manifest.weights_bytes)
        weights_address = np.frombuffer(self._weights, np.uint8).ctypes.data
        self._prepared = np.frombuffer(allocate_pages(self.manifest.prepared_bytes), np.uint8)
        self.prepared_address = self._prepared.ctypes.data
        self._prepare_library([weights_address, self.prepared_address])
        # Most weights have been packed, so their original pages are not read again.
        self._weights.madvise(mmap.MADV_DONTNEED)
        if self.manifest.machine == "cuda":
            register_release(self, self.library, self._prepared)

    def _prepare_library(self, constants: list[int]) -> None:
        try:
            prepare_library(self.library, constants)
        except PrepareError as error:
            if not error.is_hardware:
                requirement = ", ".join(self.manifest.libraries or self.manifest.routines)
            elif self.manifest.machine != "cuda":
                requirement = f"a CPU with {', '.join(self.manifest.features)}"
            elif constants:
                requirement = "an NVIDIA GPU with enough free memory for its weights"
            else:
                requirement = "an NVIDIA GPU"
            raise TilewrightError(f"the kernel needs {requirement}") from None


@cache
def load_caller_module() -> ModuleType:
    """Return the extension module of caller.c, which all kernels share."""
    return load_extension("caller", Path(__file__).with_name("caller.c").read_text())


def create_native_caller(
    kernel: LoadedKernel, excluded_sizes: Collection[Sequence[int]] = ()
) -> Callable[..., Any]:
    """Return a function that runs `kernel`, or returns NotImplemented for mismatched arguments."""
    call_table = CallTable(kernel.manifest, excluded_sizes)
    run = ctypes.cast(kernel.library.tw_run, ctypes.c_void_p).value
    caller: Callable[..., Any] = load_caller_module().bind(
        run, kernel.prepared_address, call_table.table, call_table.objects, kernel
    )
    return add_overflow_reporting(caller, kernel.library)
