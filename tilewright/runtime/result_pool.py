"""Memory pool for large result arrays, since page faults cost more than most kernels."""

import ctypes
import mmap
import weakref
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from math import prod
from typing import Any

import numpy as np

from tilewright.machine.memory import allocate_pages

# A free buffer is released if it is more than this many times as large as the next call needs.
MAX_CAPACITY_RATIO = 8


def create_pooled_allocator() -> Callable[[tuple[int, ...], np.dtype[Any]], Any]:
    """Return a function like `np.empty` for large arrays, which pools at most one free buffer."""
    # Each buffer is kept with the ctypes array type of its length, which is slow to create.
    free_buffers: deque[tuple[mmap.mmap, Any]] = deque(maxlen=1)

    def acquire_buffer(size: int) -> tuple[mmap.mmap, Any]:
        with suppress(IndexError):
            if size <= len((buffer := free_buffers.pop())[0]) <= size * MAX_CAPACITY_RATIO:
                return buffer
            del buffer
        return allocate_pages(size), ctypes.c_ubyte * size

    def allocate_array(shape: tuple[int, ...], dtype: np.dtype[Any]) -> Any:
        memory, owner_type = buffer = acquire_buffer(prod(shape) * dtype.itemsize)
        # Every view, memoryview and `.base` of the result holds a reference to `owner`.
        owner = owner_type.from_buffer(memory)
        weakref.finalize(owner, free_buffers.append, buffer).atexit = False
        return np.ndarray(shape, dtype, owner)

    return allocate_array
