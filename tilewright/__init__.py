"""Tilewright turns a Python array kernel into fast, verified native code.

compiled = tilewright.tune(kernel, A, B, seconds=30)
compiled(A, B)
"""

from importlib import import_module
from typing import TYPE_CHECKING

from tilewright.errors import KernelError, RecipeError, RequestError, TilewrightError

__all__ = [
    "Client",
    "Compiled",
    "KernelError",
    "RecipeError",
    "RequestError",
    "TilewrightError",
    "best",
    "build",
    "get_num_threads",
    "jit",
    "set_num_threads",
    "tune",
]

if TYPE_CHECKING:
    from tilewright.compiled import Compiled
    from tilewright.decorator import jit
    from tilewright.remote.client import Client
    from tilewright.runtime.threads import get_num_threads, set_num_threads
    from tilewright.tuning import best, build, tune
else:
    # Lazy imports: the CLI starts without NumPy, and a cached kernel loads without the HTTP client.
    _MODULE_BY_EXPORT = {"Client": "remote.client", "Compiled": "compiled", "jit": "decorator"}
    _MODULE_BY_EXPORT |= dict.fromkeys(("get_num_threads", "set_num_threads"), "runtime.threads")

    def __getattr__(name: str) -> object:
        if name not in __all__:
            raise AttributeError(f"module 'tilewright' has no attribute '{name}'")
        module = import_module(f"tilewright.{_MODULE_BY_EXPORT.get(name, 'tuning')}")
        return globals().setdefault(name, getattr(module, name))

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})
