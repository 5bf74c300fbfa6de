"""The modules of this package that are written in the kernel language. They are read, not imported.

Such a module may import from another one, and from `intrinsics`, which a user's code cannot.
"""

import re
from collections.abc import Callable
from functools import cache, lru_cache
from pathlib import Path

from compiler.frontend.tensors.values import Function, Value

PACKAGE = "compiler.frontend.library"
# By namespace: the modules whose public top-level functions are members of it.
SOURCE_MODULES: dict[str, tuple[str, ...]] = {
    "numpy": (
        "assembly_source",
        "composites",
        "elementwise_source",
        "histogram_source",
        "index_source",
        "lookup_source",
        "polynomial_source",
        "signal_source",
        "statistics_source",
        "ordering_source",
        "set_source",
    ),
    "heapq": ("heapq_source",),
    "numpy.fft": ("fft_source",),
    "numpy.linalg": ("linalg_source",),
    "scipy.linalg": ("scipy_linalg_source",),
    "math": ("math_source",),
    "scipy.ndimage": ("ndimage_source",),
    "scipy.special": ("special_source",),
    "scipy.stats.norm": ("normal_distribution_source",),
    "numpy.random.Generator": ("random_source",),
}

_load_function: Callable[[str, str], Function]


@cache
def read_source_module(module_name: str) -> str:
    return Path(__file__).with_name(f"{module_name}.py").read_text(encoding="utf-8")


@lru_cache(maxsize=64)
def get_source_functions(namespace: str) -> dict[str, str]:
    """Return the module that defines each function of `namespace`, without parsing any module."""
    return {
        name: module_name
        for module_name in SOURCE_MODULES.get(namespace, ())
        for name in re.findall(r"^def ([^\W_]\w*)", read_source_module(module_name), re.MULTILINE)
    }


def register_function_loader(loader: Callable[[str, str], Function]) -> None:
    """Register the implementation of `get_library_function`, which needs the interpreter."""
    global _load_function
    _load_function = loader


def get_library_function(module_name: str, name: str) -> Function:
    """Return the function `name` of the source module `module_name`, for a handler to call."""
    return _load_function(module_name, name)


def call_library_function(module_name: str, name: str, /, *args: Value, **keywords: Value) -> Value:
    return get_library_function(module_name, name).call(*args, **keywords)
