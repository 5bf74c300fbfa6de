"""Connects to the default service, without first importing the HTTP libraries."""

import os
from importlib import import_module
from typing import TYPE_CHECKING

from tilewright.json_types import Json

if TYPE_CHECKING:
    from tilewright.remote.client import Client


def connect_to_service(build_body: Json | None = None) -> Client:
    """Return `Client()`. If that needs a new local service, start it before the slow imports.

    `build_body` is that of the request that the caller sends next, if it is a build.
    """
    if not os.environ.get("TILEWRIGHT_URL"):
        from tilewright.local.service_process import ensure_service

        ensure_service(build_body, _import_http_libraries)
    from tilewright.remote.client import Client

    return Client()


def _import_http_libraries() -> None:
    # HTTPX imports httpcore only when it creates a client.
    for name in ("tilewright.remote.client", "httpcore"):
        import_module(name)
