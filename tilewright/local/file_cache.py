"""Size-limited LRU file caches in the data directory, for files that can be recreated."""

import os
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from tilewright.local.data_directory import get_data_directory
from tilewright.local.temporary_files import (
    create_temporary_directory,
    get_process_directory,
    remove_abandoned_directories,
)

MAX_CACHE_BYTES = {"answers": 256 << 20, "libraries": 256 << 20, "weights": 8 << 30}
# An entry's modification time is its last use, to this resolution.
_USE_RESOLUTION_SECONDS = 60


def get_or_create_entry(
    cache_name: str, name: str, is_valid: Callable[[Path], bool], write: Callable[[Path], object]
) -> Path:
    """Return the path of the entry `name`, calling `write` if it is missing or corrupt.

    If the data directory is not writable, the entry is stored in a per-process temporary directory.
    """
    if path := find_entry(cache_name, name, is_valid):
        return path
    with suppress(OSError):
        return store_entry(cache_name, name, write)
    directory = get_process_directory() / cache_name
    return _validate_entry(directory / name, is_valid) or _write_entry(directory / name, write)


def find_entry(cache_name: str, name: str, is_valid: Callable[[Path], bool]) -> Path | None:
    """Return the path of a valid entry. A corrupt entry is removed."""
    return _validate_entry(get_data_directory() / cache_name / name, is_valid)


def store_entry(cache_name: str, name: str, write: Callable[[Path], object]) -> Path:
    """Evict least recently used entries, write the entry atomically, and return its path."""
    _evict_entries(directory := get_data_directory() / cache_name, MAX_CACHE_BYTES[cache_name])
    return _write_entry(directory / name, write)


def clear_cache(cache_name: str) -> None:
    _evict_entries(get_data_directory() / cache_name, 0)


def _validate_entry(path: Path, is_valid: Callable[[Path], bool]) -> Path | None:
    with suppress(OSError):
        if time.time() - path.stat().st_mtime > _USE_RESOLUTION_SECONDS:
            os.utime(path)
    with suppress(OSError):
        if is_valid(path):
            return path
        path.unlink()
    return None


def _write_entry(path: Path, write: Callable[[Path], object]) -> Path:
    path.parent.mkdir(mode=0o700, exist_ok=True)
    remove_abandoned_directories(path.parent)
    with create_temporary_directory(path.parent) as directory:
        write(temporary_path := directory / "draft")
        temporary_path.replace(path)
    return path


def _evict_entries(directory: Path, remaining_bytes: int) -> None:
    """Delete the least recently used entries until the others fit in `remaining_bytes`.

    Only files named by a hash are deleted, because the data directory may also hold user files.
    """
    with suppress(FileNotFoundError):
        entry_paths = directory.glob("[0-9a-f]" * 32 + "*")
        for path in sorted(entry_paths, key=os.path.getmtime, reverse=True):
            if (remaining_bytes := remaining_bytes - path.stat().st_size) < 0:
                path.unlink()
