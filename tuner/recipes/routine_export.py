"""Gives an export the library routines that its kernel calls."""

import shutil
from importlib.resources import files
from pathlib import Path

import numpy as np

from compiler.codegen.export.routine_tables import generate_static_tables
from tilewright.abi.manifest import Manifest

_RANDOM_ARCHIVE = "libnpyrandom.a"


def write_routine_files(name: str, manifest: Manifest, directory: Path) -> list[str]:
    """Write the registry for the Python loader, and the routines that C can link.

    Return the names of the files to add to the link command.
    """
    if not manifest.routines:
        return []
    shutil.copytree(
        str(files("tilewright.abi.routines")),
        directory / f"{name}_routines",
        ignore=shutil.ignore_patterns("__pycache__"),
    )
    if not (tables := generate_static_tables(manifest)):
        return []
    (directory / f"{name}_tables.c").write_text(tables)
    random_directory = Path(np.__file__).with_name("random")
    (directory / _RANDOM_ARCHIVE).symlink_to(random_directory / "lib" / _RANDOM_ARCHIVE)
    (directory / "NUMPY_RANDOM_LICENSE.md").symlink_to(random_directory / "LICENSE.md")
    return [f"{name}_tables.c", _RANDOM_ARCHIVE]
