"""Reuse of result buffers by the memory pool."""

from functools import partial

import numpy as np
import pytest

from tilewright.machine.memory import MIN_PAGE_ALIGNED_RESULT_BYTES
from tilewright.runtime.result_pool import create_pooled_allocator

BYTE = np.dtype("uint8")


def test_buffer_is_reused_only_after_all_views_are_freed():
    allocate = partial(create_pooled_allocator(), (2, MIN_PAGE_ALIGNED_RESULT_BYTES), BYTE)
    first = allocate()
    address, view = first.ctypes.data, first[1].reshape(4, -1).T[::2]
    del first
    second = allocate()
    assert not np.may_share_memory(second, view)
    del view
    assert allocate().ctypes.data == address
    assert second.flags.writeable and second.flags.c_contiguous


@pytest.mark.parametrize(
    "create_reference",
    [
        lambda result: result.base,
        lambda result: memoryview(result),
        lambda result: memoryview(result.base).cast("B")[:8],
        lambda result: np.frombuffer(result.base),
        lambda result: result[::2].base.base,
    ],
)
def test_buffer_is_not_reused_while_base_is_referenced(create_reference):
    allocate = partial(create_pooled_allocator(), (MIN_PAGE_ALIGNED_RESULT_BYTES,), BYTE)
    result = allocate()
    address, reference = result.ctypes.data, create_reference(result)
    del result
    next_result = allocate()
    assert next_result.ctypes.data != address
    del reference
    assert allocate().ctypes.data == address


def test_buffer_is_reused_for_smaller_result_unless_oversized():
    allocate, size = create_pooled_allocator(), 16 * MIN_PAGE_ALIGNED_RESULT_BYTES
    capacities = [len(allocate((length,), BYTE).base) for length in (size, size // 2, size + 1)]
    assert capacities == [size, size, size + 1]
    assert len(allocate((size // 16,), BYTE).base) == size // 16
