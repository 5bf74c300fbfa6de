"""Locates the private packages: those other than `tilewright`, such as `api` and `compiler`.

Their names are common, so the wheel keeps them off the user's import path. Only the processes of
the service and of the workers import them.
"""

import os
from pathlib import Path

_CLIENT_DIRECTORY = Path(__file__).parents[1]


def get_private_directory() -> Path:
    """Return the parent of the private packages: `tilewright/_private`, or a checkout's root."""
    wheel_directory = _CLIENT_DIRECTORY / "_private"
    return wheel_directory if wheel_directory.is_dir() else _CLIENT_DIRECTORY.parent


def build_python_path() -> str:
    """Return the PYTHONPATH of a subprocess that imports the private packages.

    The subprocess also needs `-P`, since its working directory would take precedence.
    """
    private_path, inherited_path = str(get_private_directory()), os.environ.get("PYTHONPATH")
    if not inherited_path:
        return private_path
    if inherited_path.split(os.pathsep)[0] == private_path:
        return inherited_path
    # The inherited entries must not shadow this copy of `tilewright` or its dependencies either.
    return os.pathsep.join([private_path, str(_CLIENT_DIRECTORY.parent), inherited_path])


def list_source_files(package: str) -> list[Path]:
    """Return the sorted Python files of `package`, such as `compiler` or `tilewright.machine`."""
    parts = package.split(".")
    root = _CLIENT_DIRECTORY.parent if parts[0] == "tilewright" else get_private_directory()
    directory = root.joinpath(*parts)
    # The second pattern skips `_private`.
    return sorted([*directory.glob("*.py"), *directory.glob("[!_]*/**/*.py")])
