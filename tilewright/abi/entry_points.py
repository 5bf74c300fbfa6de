"""Calls the C entry points of a kernel's shared library through ctypes."""

import ctypes
import weakref
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

_UNSUPPORTED_HARDWARE_STATUS = 1


class PrepareError(Exception):
    """`tw_prepare` found no suitable CPU or GPU if `is_hardware`, or else no vendor library."""

    def __init__(self, status: int) -> None:
        super().__init__(f"`tw_prepare` returned {status}")
        self.is_hardware = status == _UNSUPPORTED_HARDWARE_STATUS


def prepare_library(library: ctypes.CDLL, constants: Sequence[int]) -> None:
    """Call `tw_prepare`, which must precede the first run. Raise `PrepareError` if it fails.

    `constants` is empty, or the addresses of a model's weights and of its prepared memory.
    """
    if status := library.tw_prepare((ctypes.c_void_p * 2)(*constants)):
        raise PrepareError(status)


def register_release(owner: object, library: ctypes.CDLL, prepared_memory: NDArray[Any]) -> None:
    """Call `tw_release`, which frees a CUDA model's weights, when `owner` is garbage-collected."""
    # The pointer keeps `prepared_memory` alive.
    pointer = prepared_memory.ctypes.data_as(ctypes.c_void_p)
    weakref.finalize(owner, library.tw_release, pointer).atexit = False


def bind_entry_point(
    function: Callable[..., int], arrays: Sequence[int], scalars: Iterable[Any], *pointers: int
) -> Callable[[], int]:
    """Return a function that calls `function`, `tw_run` or `tw_launch`, and returns its status.

    `arrays` are the addresses of the manifest's arrays, and then of a model's prepared memory.
    Each scalar is passed in the dtype that NumPy infers for it. `pointers` are the address of the
    scratch memory and, for `tw_launch`, the stream.
    """
    # Unlike a bare address, a `c_char_p` keeps its bytes alive, and so does an array of them.
    values = [ctypes.c_char_p(np.asarray(scalar).tobytes()) for scalar in scalars]
    return partial(
        function,
        (ctypes.c_void_p * len(arrays))(*arrays),
        (ctypes.c_char_p * len(values))(*values),
        *map(ctypes.c_void_p, pointers),
    )
