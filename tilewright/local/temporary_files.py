"""Temporary files and directories that do not outlive this process, even after SIGKILL."""

import secrets
import shutil
import subprocess
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from tempfile import TemporaryFile, gettempdir

_PREFIX = "tilewright-draft-"
_ABANDONED_AGE_SECONDS = 24 * 3600
# Standard input reaches EOF when this process and its forks have exited.
_CLEANUP_SCRIPT = 'read _; command -p rm -rf -- "$0"'


@contextmanager
def create_anonymous_file(parent: Path | None = None) -> Iterator[Path]:
    """Yield a path, valid in this process only, to a file that has no name in `parent`."""
    with TemporaryFile(dir=parent) as file:
        yield Path(f"/proc/self/fd/{file.fileno()}")


@contextmanager
def create_temporary_directory(parent: Path | None = None) -> Iterator[Path]:
    """Yield a new directory, for a file that is to be renamed or that another program writes."""
    directory, cleanup_process = _create_supervised_directory(parent)
    with cleanup_process:
        try:
            yield directory
        finally:
            shutil.rmtree(directory, ignore_errors=True)
            cleanup_process.kill()


def get_process_directory() -> Path:
    """Return a directory that exists until this process and its forks have exited."""
    return _create_process_directory()[0]


def remove_abandoned_directories(parent: Path) -> None:
    """Remove the directories whose cleanup process was killed too, as by a power failure."""
    for directory in parent.glob(f"{_PREFIX}*"):
        with suppress(OSError):
            if time.time() - directory.stat().st_mtime > _ABANDONED_AGE_SECONDS:
                shutil.rmtree(directory)


@cache
def _create_process_directory() -> tuple[Path, subprocess.Popen[bytes]]:
    """Create the directory once. The cache keeps the cleanup process's standard input open."""
    return _create_supervised_directory(None)


def _create_supervised_directory(parent: Path | None) -> tuple[Path, subprocess.Popen[bytes]]:
    """Return a new directory, and a process that removes it when its standard input closes."""
    directory = Path(parent or gettempdir(), _PREFIX + secrets.token_hex(8))
    cleanup_process = subprocess.Popen(
        ["/bin/sh", "-c", _CLEANUP_SCRIPT, directory],
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        start_new_session=True,
    )
    try:
        directory.mkdir(mode=0o700)
    except OSError:
        cleanup_process.communicate()
        raise
    return directory, cleanup_process
