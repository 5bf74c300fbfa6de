"""Imports uploaded ONNX models. The weights become a separate upload, which clients fetch."""

from dataclasses import dataclass
from pathlib import Path

from compiler.errors import KernelError
from compiler.frontend.onnx.model import Model
from storage.uploads import UploadStore
from tuner.analysis.subprocess_runner import raise_memory_limit

# The size limit of Protocol Buffers.
MAX_MODEL_BYTES = 2 << 30
# The file, its parsed form, and a tensor as an array and as bytes.
_COPIES_IN_MEMORY = 4


@dataclass(frozen=True)
class UploadedModel:
    """An imported model, and the path of the upload that holds its weights."""

    model: Model
    weights: Path


def load_uploaded_model(uploads: UploadStore, name: str, filename: str) -> UploadedModel:
    try:
        from compiler.frontend.onnx.importer import read_model
    except ImportError as error:
        raise KernelError("the service cannot read models: install `tilewright[onnx]`") from error
    if (size := (path := uploads.get_path(name)).stat().st_size) > MAX_MODEL_BYTES:
        raise KernelError(f"the model has {size:,} bytes; the limit is {MAX_MODEL_BYTES >> 30} GiB")
    raise_memory_limit(_COPIES_IN_MEMORY * size)
    contents = read_model(path.read_bytes(), filename)
    with uploads.receive_upload() as writer:
        for chunk in contents.iter_weight_chunks():
            writer.write(chunk)
    return UploadedModel(Model(contents.graph), uploads.get_path(writer.name))
