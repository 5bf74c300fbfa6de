"""Allocates page-aligned memory."""

import mmap
from contextlib import suppress

# The client page-aligns a result array of at least this size, and trials reproduce that layout.
MIN_PAGE_ALIGNED_RESULT_BYTES = 256 << 10
# NumPy requests huge pages for an array of at least this size.
MIN_HUGE_PAGE_ARRAY_BYTES = 4 << 20


def allocate_pages(size: int, use_huge_pages: bool = True) -> mmap.mmap:
    """Return an anonymous mapping of `size` bytes, or raise `MemoryError`."""
    try:
        memory = mmap.mmap(-1, size, mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS)
    except OSError as error:
        raise MemoryError(f"cannot allocate {size} bytes") from error
    if use_huge_pages:
        # The operating system may not support huge pages.
        with suppress(OSError):
            memory.madvise(mmap.MADV_HUGEPAGE)
    return memory
