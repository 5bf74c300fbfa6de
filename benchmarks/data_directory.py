"""Isolates benchmarks from the user's store and service."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest.mock import patch

from tilewright.local import service_process


@contextmanager
def temporary_data_directory() -> Iterator[None]:
    """Point `TILEWRIGHT_HOME` at an empty directory, and stop its service on exit."""
    with TemporaryDirectory() as directory, patch.dict(os.environ, TILEWRIGHT_HOME=directory):
        os.environ.pop("TILEWRIGHT_URL", None)
        # The service must run this checkout, even if another one is installed.
        paths = (str(Path(__file__).parents[1]), os.environ.get("PYTHONPATH"))
        os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, paths))
        try:
            yield
        finally:
            service_process.stop_service()
