"""The version that a service and its workers must share."""

from functools import cache
from hashlib import sha256
from importlib.metadata import version

from tilewright.machine.installation import list_source_files


@cache
def compute_code_version() -> str:
    """Return the package version with a hash of the source that runs on a node.

    Programs are sent as pickles and compiled on each node, so the code must be identical.
    """
    packages = ("compiler", "tilewright.abi", "tilewright.machine", "workers")
    paths = (path for package in packages for path in list_source_files(package))
    digest = sha256("".join(path.read_text("utf-8") for path in paths).encode()).hexdigest()
    return f"{version('tilewright').replace('+', '-')}-{digest[:8]}"


def describe_version_mismatch(peer_version: str, peer_name: str) -> str | None:
    """Return an error message if `peer_version` differs from this code's, else None."""
    if peer_version == compute_code_version():
        return None
    return (
        f"{peer_name} has Tilewright {peer_version}, "
        f"and this is {compute_code_version()}: install the same on both"
    )
