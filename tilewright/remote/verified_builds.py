"""Requests a verified build, with the caller's arrays if generated data cannot verify it."""

import os
import secrets
import warnings
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any
from zipfile import ZipFile

import numpy as np

from tilewright.arguments import write_examples
from tilewright.json_types import Json
from tilewright.local.data_directory import create_large_file

if TYPE_CHECKING:
    from tilewright.remote.client import Client


def request_verified_build(client: Client, body: Json, arguments: Mapping[str, Any]) -> Json:
    """Request a build, and repeat it with `arguments` as example data if verification needs that.

    Only the local service receives `arguments`, so a kernel call sends no data to another machine.
    """
    build = client.build(body)
    is_local = not os.environ.get("TILEWRIGHT_URL")
    if build["needs_examples"] and is_local and not any(map(_is_placeholder, arguments.values())):
        with create_large_file() as path:
            write_examples(arguments, path)
            # The upload is deleted after this build, so no other client may share its hash.
            with ZipFile(path, "a") as archive:
                archive.comment = secrets.token_hex().encode()
            build = client.build(body | {"data": client.upload(path), "discard_data": True})
    if build["rejection"]:
        warnings.warn(
            f"a build failed verification, so another schedule is used: {build['rejection']}",
            RuntimeWarning,
            stacklevel=1,
        )
    return build


def _is_placeholder(value: Any) -> bool:
    """Return whether `value` is the zero-stride array that represents a device array."""
    return isinstance(value, np.ndarray) and value.size > 1 and not any(value.strides)
