"""Prepares an ONNX model for upload as a single file, with any external weights embedded."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from hashlib import file_digest
from pathlib import Path
from typing import TYPE_CHECKING

from tilewright.errors import KernelError
from tilewright.json_types import Json
from tilewright.local.data_directory import create_large_file

if TYPE_CHECKING:
    from tilewright.remote.client import Client

# The serialized `location` key, which each tensor with external data has.
_EXTERNAL_DATA_KEY = b"\x0a\x08location"
_MAX_MODEL_BYTES = 2 << 30


def is_model(path: Path) -> bool:
    return path.suffix.lower() == ".onnx"


def read_model_source(path: Path, function: str | None) -> Json:
    """Return the `kernel` field of a request for the ONNX file `path`."""
    if function is not None:
        raise KernelError(f"`function={function!r}` is invalid for the ONNX model {path}")
    try:
        with _embed_external_weights(path) as embedded_path, embedded_path.open("rb") as file:
            return {
                "model": file_digest(file, "sha256").hexdigest(),
                "filename": str(path.absolute()),
            }
    except OSError as error:
        raise KernelError(f"cannot read {path}: {error.strerror or error}") from error


def upload_model(client: Client, source: Json) -> None:
    """Upload the model of `source`. Raise if its file no longer has the recorded hash."""
    path = Path(source["filename"])
    with suppress(FileNotFoundError), _embed_external_weights(path) as embedded_path:
        if client.upload(embedded_path) == source["model"]:
            return
    raise KernelError(f"{path} has changed since it was read: read it again")


@contextmanager
def _embed_external_weights(path: Path) -> Iterator[Path]:
    """Yield `path`, or a temporary copy with the weights embedded if they are external."""
    size_error = KernelError(f"{path} and its weights take more than the limit of 2 GiB")
    if path.stat().st_size > _MAX_MODEL_BYTES:
        raise size_error
    if _EXTERNAL_DATA_KEY not in path.read_bytes():
        yield path
        return
    try:
        import onnx
        from google.protobuf.message import DecodeError, EncodeError
    except ImportError as error:
        raise KernelError(f"{path} has external weights: install `tilewright[onnx]`") from error
    try:
        # `onnx.load` rejects a weights file outside the model's directory, including via a link.
        content = onnx.load(path, "protobuf").SerializeToString()
    except EncodeError as error:
        raise size_error from error
    except (DecodeError, ValueError, onnx.checker.ValidationError) as error:
        raise KernelError(f"cannot read {path} with its external weights: {error}") from error
    with create_large_file() as embedded_path:
        embedded_path.write_bytes(content)
        yield embedded_path
