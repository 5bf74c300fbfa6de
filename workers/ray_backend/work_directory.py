"""Locked work directories. Creating one removes the siblings that killed processes left."""

import fcntl
import os
import shutil
import time
import weakref
from contextlib import suppress
from pathlib import Path
from tempfile import mkdtemp
from urllib.parse import quote

# The parent may hold the user's own files.
_PREFIX = "tilewright-work-"
_OTHER_HOST_RETENTION_SECONDS = 7 * 24 * 3600


class WorkDirectory:
    """A directory that exists, and is locked, while this object and its process are alive.

    A nested work directory's parent must be a subdirectory, not `path` itself. Hosts may share the
    parent. NFS shares the locks of regular files only, and some mounts share none, so the name
    contains the hostname, and a directory of another host is removed only after a week.
    """

    def __init__(self, parent: Path) -> None:
        parent.mkdir(parents=True, exist_ok=True)
        prefix = f"{_PREFIX}{quote(os.uname().nodename, safe='')}@"
        parent_lock = _open_locked(parent, os.O_RDONLY, fcntl.LOCK_EX)
        try:
            for sibling in parent.glob(f"{_PREFIX}*"):
                with suppress(OSError):
                    is_from_other_host = "@" in sibling.name and not sibling.name.startswith(prefix)
                    age_seconds = time.time() - sibling.stat().st_mtime
                    if not is_from_other_host or age_seconds > _OTHER_HOST_RETENTION_SECONDS:
                        _remove_directory(sibling, _lock_directory(sibling))
            self.path = Path(mkdtemp(prefix=prefix, dir=parent))
            self.remove = weakref.finalize(
                self, _remove_directory, self.path, _lock_directory(self.path)
            )
        finally:
            os.close(parent_lock)


def _lock_directory(directory: Path) -> int:
    return _open_locked(directory / "lock", os.O_RDWR | os.O_CREAT, fcntl.LOCK_EX | fcntl.LOCK_NB)


def _open_locked(path: Path, flags: int, operation: int) -> int:
    """Open `path`, apply the `flock` operation, and return the file descriptor."""
    descriptor = os.open(path, flags, 0o600)
    try:
        fcntl.flock(descriptor, operation)
    except OSError:
        os.close(descriptor)
        raise
    return descriptor


def _remove_directory(directory: Path, lock_descriptor: int) -> None:
    # NFS cannot remove a directory that holds an open file.
    os.close(lock_descriptor)
    shutil.rmtree(directory, ignore_errors=True)
