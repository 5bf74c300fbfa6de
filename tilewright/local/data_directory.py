"""The data directory (TILEWRIGHT_HOME), which holds the database, the token and the caches."""

import hmac
import os
import secrets
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path

from platformdirs import user_data_path

from tilewright.errors import TilewrightError
from tilewright.local.temporary_files import (
    create_anonymous_file,
    create_temporary_directory,
    remove_abandoned_directories,
)


def get_data_directory() -> Path:
    """Return the data directory. It may be read-only, or missing if it cannot be created."""
    configured_path = os.environ.get("TILEWRIGHT_HOME") or user_data_path("tilewright")
    directory = Path(configured_path).expanduser().resolve()
    with suppress(OSError):
        directory.mkdir(mode=0o700, parents=True, exist_ok=True)
    return directory


def is_data_directory_writable() -> bool:
    return (directory := get_data_directory()).is_dir() and os.access(directory, os.W_OK)


def require_writable_data_directory() -> Path:
    if not is_data_directory_writable():
        raise TilewrightError(
            f"a service is required, but {get_data_directory()} is not a writable directory: "
            "set TILEWRIGHT_HOME to one, or TILEWRIGHT_URL to a running service"
        )
    return get_data_directory()


def get_token() -> str:
    """Return TILEWRIGHT_TOKEN, or else the token file's content. Create the file if needed."""
    if configured_token := read_token_variable("TILEWRIGHT_TOKEN"):
        return configured_token
    path = get_token_path()
    if not path.exists():
        require_writable_data_directory()
        create_file_once(path, secrets.token_urlsafe(32).encode())
    hint = "remove it and run `tilewright stop` to get a new token"
    try:
        stored_token = path.read_text("utf-8-sig").strip()
    except UnicodeDecodeError:
        # Not chained: the exception contains the token.
        raise TilewrightError(f"{path} is not UTF-8 text: {hint}") from None
    if not stored_token:
        raise TilewrightError(f"{path} is empty: {hint}")
    if not stored_token.isprintable():
        raise TilewrightError(f"{path} does not hold one line of printable text: {hint}")
    return stored_token


def get_token_path() -> Path:
    return get_data_directory() / "token"


def get_read_only_token() -> str:
    """Return TILEWRIGHT_READ_TOKEN, or else an HMAC of the full-access token.

    Services that share the full-access token therefore share the read-only token too.
    """
    configured_token = read_token_variable("TILEWRIGHT_READ_TOKEN")
    return configured_token or hmac.new(get_token().encode(), b"read-only", "sha256").hexdigest()


def read_token_variable(name: str) -> str:
    return validate_token(os.environ.get(name, ""), name)


def validate_token(text: str, source: str) -> str:
    """Return the stripped token. The HTTP library's error for an invalid header would print it."""
    if not (stripped := text.strip()).isprintable():
        raise TilewrightError(f"{source} must be one line of printable text")
    return stripped


def create_large_file() -> AbstractContextManager[Path]:
    """Create an anonymous file, in the data directory if possible, since /tmp may be a tmpfs."""
    return create_anonymous_file(get_data_directory() if is_data_directory_writable() else None)


def create_file_once(path: Path, content: bytes) -> None:
    """Create `path` atomically with mode 0600, unless it exists. The first writer wins."""
    with _write_temporary_file(path.parent, content) as temporary_path, suppress(FileExistsError):
        os.link(temporary_path, path)


def replace_file(path: Path, content: bytes) -> None:
    """Write a file atomically, readable by its owner only."""
    with _write_temporary_file(path.parent, content) as temporary_path:
        temporary_path.replace(path)


@contextmanager
def _write_temporary_file(parent: Path, content: bytes) -> Iterator[Path]:
    remove_abandoned_directories(parent)
    with create_temporary_directory(parent) as directory:
        (temporary_path := directory / "draft").touch(0o600)
        temporary_path.write_bytes(content)
        yield temporary_path
