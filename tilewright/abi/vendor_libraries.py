"""Finds and loads the vendor libraries that a kernel calls: OpenBLAS and cuBLAS."""

import ctypes
from collections.abc import Collection
from contextlib import suppress
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path


def find_openblas_directory() -> Path:
    """Return the directory of the OpenBLAS library, without importing its package.

    The import would make its symbols shadow those of the OpenBLAS that SciPy bundles.
    """
    spec = find_spec("scipy_openblas32")
    if not (spec and spec.origin):
        raise ModuleNotFoundError("the dependency scipy_openblas32 is not installed")
    return Path(spec.origin).with_name("lib")


def load_vendor_libraries(names: Collection[str]) -> None:
    """Load the libraries `names`, so that a kernel's `dlopen` finds them by filename.

    One that is not installed is skipped: `tw_prepare` reports it, unless the system provides it.
    """
    if "openblas" in names:
        with suppress(ImportError):
            ctypes.CDLL(str(find_openblas_directory() / "libscipy_openblas.so"))
    if "cublas" in names:
        with suppress(ImportError, RuntimeError):
            import_module("cuda.pathfinder").load_nvidia_dynamic_lib("cublas")


def bind_library_routines(library: ctypes.CDLL, routines: Collection[str]) -> None:
    """Give `library` the addresses of its `routines`. Few kernels need the registry's import."""
    if routines:
        import_module("tilewright.abi.routines").bind_routines(library, routines)
