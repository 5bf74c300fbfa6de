"""Invalidates the caches of clients that share the service's data directory."""

import os
import time
from contextlib import suppress
from pathlib import Path


def invalidate_cached_responses(data_directory: Path, kernel: str) -> None:
    """Update the timestamp files that tell clients that the recipes of `kernel` have changed.

    `OSError` is ignored: on a full disk, clients keep an older recipe, which is still correct.
    """
    with suppress(OSError):
        (directory := data_directory / "changes").mkdir(exist_ok=True)
        for name in (kernel, "any"):
            (directory / name).touch()
            # The file system's clock is coarse and lags, so set the time explicitly.
            os.utime(directory / name, ns=(now := time.time_ns(), now))


def remove_cached_weights(data_directory: Path, name: str) -> None:
    """Remove the clients' copy of a deleted upload. A process that has mapped it keeps working."""
    with suppress(OSError):
        (data_directory / "weights" / name).unlink()
