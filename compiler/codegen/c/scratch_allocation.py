"""Allocates buffers in scratch memory."""

from collections.abc import Sequence

from compiler.ir.affine import Size, as_size
from compiler.ir.nodes import Buffer
from compiler.target import CACHE_LINE


def align_size(byte_count: Size) -> Size:
    """Return `byte_count`, rounded up to whole cache lines."""
    return as_size((byte_count + (CACHE_LINE - 1)) // CACHE_LINE * CACHE_LINE)


def get_aligned_bytes(buffer: Buffer) -> Size:
    return align_size(buffer.bytes)


def allocate_scratch(
    buffers_per_step: Sequence[Sequence[Buffer]],
) -> tuple[dict[Buffer, Size], Size]:
    """Return each buffer's offset and the total size, given the buffers that each step uses.

    A buffer's memory is reused after its last step. Buffers of constant size are allocated
    first-fit. The others follow them, and reuse only memory of the same size.
    """
    lifetimes: dict[Buffer, range] = {}
    for step_index, step_buffers in enumerate(buffers_per_step):
        for buffer in step_buffers:
            first_step = lifetimes[buffer].start if buffer in lifetimes else step_index
            lifetimes[buffer] = range(first_step, step_index + 1)
    offsets: dict[Buffer, Size] = {}
    # The start, the stop and the lifetime's stop of each live buffer of constant size.
    intervals: list[tuple[int, int, int]] = []
    constant_bytes = 0
    for buffer, lifetime in lifetimes.items():
        if isinstance(size := get_aligned_bytes(buffer), int):
            intervals = sorted(interval for interval in intervals if interval[2] > lifetime.start)
            start = 0
            for other_start, other_stop, _ in intervals:
                if other_start >= start + size:
                    break
                start = max(start, other_stop)
            offsets[buffer], constant_bytes = start, max(constant_bytes, start + size)
            intervals.append((start, start + size, lifetime.stop))
    total_bytes: Size = constant_bytes
    last_users: dict[Size, Buffer] = {}
    for buffer, lifetime in lifetimes.items():
        if buffer not in offsets:
            free_offsets = (
                offset
                for offset, user in last_users.items()
                if user.bytes == buffer.bytes and lifetimes[user].stop <= lifetime.start
            )
            if (offset := next(free_offsets, None)) is None:
                offset, total_bytes = total_bytes, total_bytes + get_aligned_bytes(buffer)
            offsets[buffer], last_users[offset] = offset, buffer
    return offsets, total_bytes
