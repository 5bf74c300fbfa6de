"""Memory-maps a model's weights, which are downloaded once for each data directory."""

import mmap
from functools import partial
from pathlib import Path

import tilewright
from tilewright.errors import TilewrightError
from tilewright.local.file_cache import get_or_create_entry
from tilewright.local.weights_cache import has_digest


def map_weights(digest: str, size: int) -> mmap.mmap:
    """Map `size` bytes of the weights with SHA-256 `digest`, downloading them if not cached.

    Only the pages that are read use memory, and processes share them.
    """
    if not digest.isalnum():
        raise TilewrightError(f"`{digest}` is not the hash of a model's weights")
    if not size:
        return mmap.mmap(-1, 1)

    def download_weights(path: Path) -> None:
        with tilewright.Client() as client:
            client.download(digest, path)
        if not has_digest(digest, path):
            raise TilewrightError(
                f"the weights `{digest}` from {client.url} do not match that SHA-256"
            )

    path = get_or_create_entry("weights", digest, partial(has_digest, digest), download_weights)
    with path.open("rb") as file:
        return mmap.mmap(file.fileno(), size, access=mmap.ACCESS_READ)
