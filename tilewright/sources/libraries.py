"""Identifies objects of the libraries that the service supports, without importing them."""

import sys
from types import FunctionType, ModuleType

LIBRARIES = (
    "numpy",
    "ml_dtypes",
    "math",
    "cmath",
    "builtins",
    "operator",
    "heapq",
    "collections",
    "copy",
    "dataclasses",
    "functools",
    "types",
    *("itertools", "random", "sys", "time", "warnings"),
    "scipy",
    "numba",
    "dace",
    "tilewright",
)
_SEARCHED_MODULES = (
    *LIBRARIES,
    "numpy.linalg",
    "numpy.fft",
    "numpy.lib.stride_tricks",
    "scipy.fft",
    "scipy.linalg",
    "scipy.special",
    "scipy.stats",
)


def is_library(module: ModuleType) -> bool:
    return module.__name__.partition(".")[0] in LIBRARIES


def find_public_name(value: object) -> tuple[str, str] | None:
    """Return the library module and name that export `value`, preferring its `__name__`."""
    matches = [
        (module, name)
        for module in (*_SEARCHED_MODULES, *_list_defining_packages(value))
        for name, member in list(getattr(sys.modules.get(module), "__dict__", {}).items())
        if member is value and not name.startswith("_")
    ]
    if not matches:
        return None
    preferred_name = getattr(value, "__name__", None)
    return min(matches, key=lambda match: match[1] != preferred_name)


def _list_defining_packages(value: object) -> list[str]:
    """Return the public modules of NumPy or SciPy that contain the function or class `value`."""
    parts = str(value.__module__).split(".") if isinstance(value, FunctionType | type) else []
    modules = (".".join(parts[:length]) for length in range(2, len(parts) + 1))
    return [name for name in modules if parts[0] in ("numpy", "scipy") and "._" not in name]


def is_instance(value: object, package: str, name: str) -> bool:
    """Return whether `value` is an instance of a class `name` defined anywhere in `package`."""
    return any(
        base.__name__ == name and str(base.__module__).partition(".")[0] == package
        for base in type(value).__mro__
    )
