"""Uploaded files, named by the SHA-256 of their content."""

import logging
import os
import re
import shutil
import time
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager, suppress
from hashlib import file_digest, sha256
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import BinaryIO

from storage.errors import NotFound

RETAINED_BYTES, MAX_BYTES = 4 << 30, 64 << 30
# An upload has this long to be named by a job before it may be removed.
_GRACE_SECONDS = 600
# A file's modification time is its last use, to this resolution.
_USE_RESOLUTION_SECONDS = 60
_HASH = re.compile("[0-9a-f]{64}")

_log = logging.getLogger(__name__)


def _get_version(status: os.stat_result) -> tuple[int, ...]:
    return status.st_ino, status.st_size, status.st_ctime_ns


class UploadWriter:
    """Writes an upload in progress, and computes its hash, which is its `name`."""

    def __init__(self, file: BinaryIO) -> None:
        self._file, self._hash = file, sha256()
        self.size = 0

    @property
    def name(self) -> str:
        return self._hash.hexdigest()

    def write(self, chunk: bytes) -> None:
        self._file.write(chunk)
        self._hash.update(chunk)
        self.size += len(chunk)


class UploadStore:
    """A content-addressed directory, which several services may share."""

    def __init__(self, directory: Path) -> None:
        self._directory, self._partial_directory = directory, directory / "partial"
        self._partial_directory.mkdir(parents=True, exist_ok=True)
        self._remove_stalled()
        # For each hash, the version of the file that was found to have it.
        self._verified_versions: dict[str, tuple[int, ...]] = {}

    @contextmanager
    def receive_upload(self) -> Iterator[UploadWriter]:
        """Yield a writer. The file appears atomically when the block ends without an exception."""
        with TemporaryDirectory(dir=self._partial_directory) as directory:
            path = Path(directory, "upload")
            with path.open("wb") as file:
                yield (writer := UploadWriter(file))
                file.flush()
                os.fsync(file.fileno())
            path.replace(destination := self._directory / writer.name)
            self._verified_versions[writer.name] = _get_version(destination.stat())

    def exists(self, name: str) -> bool:
        """Return whether the file exists. Unlike `is_intact`, this never reads it."""
        return (self._directory / name).exists()

    def is_intact(self, name: str) -> bool:
        """Return whether the file exists and has the hash `name`, and mark it as used.

        A file whose content has another hash is removed.
        """
        path = self._directory / name
        try:
            if time.time() - path.stat().st_mtime > _USE_RESOLUTION_SECONDS:
                os.utime(path)
            with path.open("rb") as file:
                version = _get_version(os.fstat(file.fileno()))
                is_verified = self._verified_versions.get(name) == version
                if is_verified or file_digest(file, "sha256").hexdigest() == name:
                    self._verified_versions[name] = version
                    return True
        except FileNotFoundError:
            return False
        _log.warning("a corrupt upload was removed", extra={"upload": name})
        self.remove_upload(name)
        return False

    def remove_upload(self, name: str) -> None:
        self._verified_versions.pop(name, None)
        (self._directory / name).unlink(missing_ok=True)

    def get_path(self, name: str) -> Path:
        """Return the path of an intact upload, or raise `NotFound`."""
        if not self.is_intact(name):
            raise NotFound(f"there is no upload `{name}`: send it to /v1/uploads")
        return self._directory / name

    def is_full(self) -> bool:
        return (
            sum(status.st_size for status, _ in self._list_files("*", "partial/*/*")) >= MAX_BYTES
        )

    def evict_unused(self, get_referenced: Callable[[], Collection[str | None]]) -> None:
        """Remove the least recently used files beyond `RETAINED_BYTES`, except referenced ones."""
        self._remove_stalled()
        total_bytes, evictable = 0, []
        for status, path in sorted(self._list_files("*"), key=lambda file: -file[0].st_mtime):
            total_bytes += status.st_size
            unused_seconds = time.time() - status.st_mtime - _USE_RESOLUTION_SECONDS
            if total_bytes > RETAINED_BYTES and unused_seconds > _GRACE_SECONDS:
                evictable.append(path)
        referenced = get_referenced() if evictable else ()
        for path in evictable:
            if path.name not in referenced:
                self.remove_upload(path.name)

    def _remove_stalled(self) -> None:
        # Other services may be receiving uploads in this directory, so only old files are removed.
        for partial_file in self._partial_directory.glob("*/upload"):
            with suppress(FileNotFoundError):
                if time.time() - partial_file.stat().st_mtime > _GRACE_SECONDS:
                    shutil.rmtree(partial_file.parent, ignore_errors=True)

    def _list_files(self, *patterns: str) -> Iterator[tuple[os.stat_result, Path]]:
        for path in (match for pattern in patterns for match in self._directory.glob(pattern)):
            with suppress(FileNotFoundError):
                if path.name == "upload" or _HASH.fullmatch(path.name):
                    yield path.stat(), path
