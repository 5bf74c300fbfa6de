"""Finds a model's weights in the file cache, by their SHA-256."""

from functools import lru_cache, partial
from hashlib import file_digest
from pathlib import Path

from tilewright.local.file_cache import find_entry


def has_cached_weights(digest: str) -> bool:
    return find_entry("weights", digest, partial(has_digest, digest)) is not None


def has_digest(digest: str, path: Path) -> bool:
    status = path.stat()
    return _compute_digest(path, (status.st_ino, status.st_size, status.st_ctime_ns)) == digest


@lru_cache(maxsize=64)
def _compute_digest(path: Path, file_version: tuple[int, ...]) -> str:
    """Return the SHA-256 of `path`. `file_version` only invalidates the memoized result."""
    with path.open("rb") as file:
        return file_digest(file, "sha256").hexdigest()
