"""Preloaded by the fork server, so that each analysis starts with the compiler loaded.

SymPy is slow to import and few kernels need it, so it is loaded when a child first imports it.
"""

import gc
import os
import signal
import sys
from importlib import import_module

# Imports create no garbage.
gc.disable()

from search_spaces import space  # noqa: E402, F401
from tuner.analysis import ir_text, tasks  # noqa: E402, F401
from workers.cluster import reduce_gc_frequency  # noqa: E402
from workers.sandbox import child_main  # noqa: E402, F401

_SERVER_PID = os.getpid()


class _SympyImportNotifier:
    """A meta path finder that finds nothing, and signals the fork server to import SymPy too."""

    def find_spec(self, name: str, *_: object) -> None:
        if name == "sympy" and os.getppid() == _SERVER_PID:
            os.kill(_SERVER_PID, signal.SIGUSR1)


def _import_sympy(*_: object) -> None:
    import_module("sympy")
    gc.freeze()


signal.signal(signal.SIGUSR1, _import_sympy)
sys.meta_path.insert(0, _SympyImportNotifier())
# NumPy loads these on first use, which every verification would repeat.
import_module("numpy.ma")
import_module("numpy.random")
gc.freeze()
reduce_gc_frequency()
gc.enable()
