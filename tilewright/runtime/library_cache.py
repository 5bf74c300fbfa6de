"""Caches shared libraries on disk: those of kernels, and the client's extension modules."""

import subprocess
import sysconfig
from collections.abc import Callable
from hashlib import sha256
from importlib.util import module_from_spec, spec_from_file_location
from pathlib import Path
from types import ModuleType

import numpy as np

from tilewright.errors import TilewrightError
from tilewright.local.file_cache import get_or_create_entry
from tilewright.local.temporary_files import create_temporary_directory
from tilewright.machine.c_compiler import CompilerNotFoundError, find_c_compiler


def load_extension(name: str, source: str) -> ModuleType:
    """Compile the C `source` of the extension module `name`, unless it is cached, and import it."""
    suffix = sysconfig.get_config_var("EXT_SUFFIX")
    path = get_cached_library(source.encode(), suffix, lambda: _compile_extension(source))
    spec = spec_from_file_location(name, path)
    assert spec and spec.loader, "EXT_SUFFIX always has a loader"
    module = module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def get_cached_library(key: bytes, suffix: str, create: Callable[[], bytes]) -> Path:
    """Return the path of the cached library for `key`, calling `create` on a cache miss.

    A corrupt library would crash this process, so each file ends in the SHA-256 of its content.
    """

    def has_valid_checksum(path: Path) -> bool:
        content = path.read_bytes()
        return sha256(content[:-32]).digest() == content[-32:]

    def write_library(path: Path) -> None:
        path.write_bytes((content := create()) + sha256(content).digest())

    return get_or_create_entry(
        "libraries", f"{sha256(key).hexdigest()[:32]}{suffix}", has_valid_checksum, write_library
    )


def _compile_extension(source: str) -> bytes:
    include = Path(sysconfig.get_path("include"))
    if not (include / "Python.h").exists():
        raise TilewrightError(
            f"Python's headers are not in {include}: install them (`apt install python3-dev`)"
        )
    try:
        compiler = find_c_compiler()
    except CompilerNotFoundError as error:
        raise TilewrightError(str(error)) from None
    flags = ["-O1", "-DNDEBUG", "-fPIC", "-shared", "-w", f"-I{include}", f"-I{np.get_include()}"]
    with create_temporary_directory() as directory:
        output = Path(directory, "caller.so")
        command = [*compiler, *flags, "-x", "c", "-", "-o", str(output)]
        process = subprocess.run(command, input=source, capture_output=True, text=True, check=False)
        if process.returncode:
            raise TilewrightError(
                f"the extension module failed to compile: {process.stderr.strip()}"
            )
        return output.read_bytes()
