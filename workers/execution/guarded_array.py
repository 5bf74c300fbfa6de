"""Arrays that detect out-of-bounds accesses."""

import ctypes
import mmap
from collections.abc import Callable
from functools import partial
from math import prod
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tilewright.machine.memory import MIN_HUGE_PAGE_ARRAY_BYTES, allocate_pages
from workers.execution.comparison import POISON, ExpectedOutput

_GUARD_BYTES = 1 << 20
_MARGIN_BYTES = mmap.PAGESIZE
# Small and finite as float32 and float64, so that adding to it changes it. A NaN would not.
CANARY = 0x3F
# Flipping these bits in each byte changes any integer greatly, and makes any bool invalid.
FLIP_MASK = 0xA6

_mprotect = ctypes.CDLL(None, use_errno=True).mprotect
_mprotect.argtypes = (ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int)


class GuardedArray:
    """An array between canary-filled margins, which lie between guard pages.

    By default its layout is that of a large NumPy array, 16 bytes into a cache line and on huge
    pages, so that timings are representative for the caller.
    """

    def __init__(self, shape: tuple[int, ...], dtype: str, misalignment: int = 16) -> None:
        size = prod(shape) * np.dtype(dtype).itemsize
        start = _MARGIN_BYTES + misalignment
        usable_bytes = -(-(start + size + _MARGIN_BYTES) // mmap.PAGESIZE) * mmap.PAGESIZE
        use_huge_pages = size >= MIN_HUGE_PAGE_ARRAY_BYTES
        memory = allocate_pages(usable_bytes + 2 * _GUARD_BYTES, use_huge_pages)
        mapping = np.frombuffer(memory, np.uint8)
        self._accessible_memory = mapping[_GUARD_BYTES:-_GUARD_BYTES]
        self._margins = self._accessible_memory[:start], self._accessible_memory[start + size :]
        self._bytes = self._accessible_memory[start : start + size]
        self.array: NDArray[Any] = self._bytes.view(dtype).reshape(shape)
        self.address: int = self._accessible_memory.ctypes.data + start
        for margin in self._margins:
            margin.fill(CANARY)
        for guard_pages in (mapping[:_GUARD_BYTES], mapping[-_GUARD_BYTES:]):
            _protect_memory(guard_pages, 0)

    def poison(self, different_from: NDArray[Any] | None = None) -> None:
        """Fill with NaN bytes or, for integers, with values that differ from `different_from`."""
        if different_from is None:
            self._bytes.fill(POISON)
        else:
            np.bitwise_xor(different_from.reshape(-1).view(np.uint8), FLIP_MASK, out=self._bytes)

    def freeze(self, values: NDArray[Any]) -> None:
        """Copy `values` into the array and make it read-only."""
        np.copyto(self.array, values)
        _protect_memory(self._accessible_memory, mmap.PROT_READ)

    def create_restorer(self, values: NDArray[Any]) -> Callable[[], None]:
        """Return a function that resets the array to `values`."""
        return partial(np.copyto, self.array, values)

    def check_result(self, expected: ExpectedOutput) -> None:
        expected.check_result(self.array)

    def is_intact(self) -> bool:
        """Return whether the canaries in both margins are unchanged."""
        return all((margin == CANARY).all() for margin in self._margins)


def _protect_memory(memory: NDArray[np.uint8], protection: int) -> None:
    if _mprotect(memory.ctypes.data, memory.size, protection):
        raise OSError(ctypes.get_errno(), "mprotect failed")
