"""Rejects array arguments whose memory layout would change a kernel's result."""

from collections.abc import Mapping
from itertools import combinations
from typing import Any

import numpy as np

from tilewright.errors import KernelError

# Deciding whether two strided arrays overlap is NP-complete.
_MAX_OVERLAP_WORK: Any = 1_000_000


def check_c_order(arrays: Mapping[str, Any]) -> None:
    """Raise `KernelError` unless each of `arrays` is C-contiguous."""
    for name, array in arrays.items():
        if not array.flags.c_contiguous:
            raise KernelError(
                f"`{name}` is not C-contiguous, and the kernel both reshapes and writes an array, "
                f"whose effect depends on the layout: pass `np.ascontiguousarray({name})`"
            )


def check_writes(arrays: Mapping[str, Any], written: set[str]) -> None:
    """Raise if an array in `written` is read-only, or overlaps itself or another array."""
    for name in written:
        if not arrays[name].flags.writeable:
            raise ValueError(f"the kernel writes `{name}`, which is read-only")
        if _has_self_overlap(arrays[name]):
            raise KernelError(
                f"the kernel writes `{name}`, whose elements share memory: pass a copy"
            )
    for first, second in combinations(arrays, 2):
        if written & {first, second} and _may_overlap(arrays[first], arrays[second]):
            raise KernelError(
                f"`{first}` and `{second}` share memory, and the kernel writes it: pass a copy"
            )


def _may_overlap(first: Any, second: Any) -> bool:
    try:
        return np.shares_memory(first, second, _MAX_OVERLAP_WORK)
    except np.exceptions.TooHardError:
        return True


def _has_self_overlap(array: Any) -> bool:
    extent_bytes = array.itemsize
    for stride, size in sorted(zip(map(abs, array.strides), array.shape, strict=True)):
        if size > 1 and stride < extent_bytes:
            return bool(array.size)
        extent_bytes += stride * (size - 1)
    return False
