"""An on-disk cache of build outputs, shared by all test processes and runs.

Entries are never evicted. It is safe to delete `CACHE_DIRECTORY` between runs.
"""

import hashlib
import pickle
import subprocess
import tempfile
from functools import cache
from pathlib import Path

from filelock import FileLock

from workers.compilation import nvrtc, toolchain

CACHE_DIRECTORY = Path(__file__).parents[2] / ".build_cache"


def get_entry_path(key):
    return CACHE_DIRECTORY / hashlib.sha256(repr(key).encode()).hexdigest()[:32]


def get_or_build(key, build):
    """Return the path of the entry for `key`, and call `build(path)` to create it on a miss.

    The `repr` of `key` must identify all inputs of the build. The entry is a file or a directory,
    and must not be modified.
    """
    entry = get_entry_path(key)
    if not entry.exists():
        CACHE_DIRECTORY.mkdir(exist_ok=True)
        with FileLock(entry.with_suffix(".lock")):
            if not entry.exists():
                with tempfile.TemporaryDirectory(dir=CACHE_DIRECTORY) as directory:
                    build(output := Path(directory, "output"))
                    output.rename(entry)
    return entry


def get_or_compute(key, compute):
    """Return the result of `compute()`, which is pickled in the entry for `key`."""
    entry = get_or_build(key, lambda path: path.write_bytes(pickle.dumps(compute())))
    return pickle.loads(entry.read_bytes())


@cache
def get_compiler_identity(*command):
    """Return `command` with the version and the configuration that it reports."""
    return command, subprocess.run([*command, "-v"], capture_output=True, check=True).stderr


@cache
def _hash_build_code():
    """Return a hash of `workers.compilation`, which chooses the flags and headers of a build."""
    paths = sorted(filter(Path.is_file, Path(toolchain.__file__).parent.iterdir()))
    return hashlib.sha256(b"".join(map(Path.read_bytes, paths))).hexdigest()


def get_toolchain_key(architecture, requirements):
    """Return a key for the compiler and the flags with which a worker builds a library."""
    return (
        get_compiler_identity(*toolchain.find_compiler_command()),
        toolchain.get_compiler_flags(architecture, requirements),
        _hash_build_code(),
    )


def compile_source(command, source):
    """Return the cached output of the compiler `command`, which reads `source` from stdin.

    Each input file of `command` must be a cache entry or a system file.
    """
    command = [*map(str, command), "-w", "-pipe"]
    return get_or_build(
        (get_compiler_identity(command[0]), command, source),
        lambda path: subprocess.run([*command, "-o", path], input=source, text=True, check=True),
    )


def compile_kernels(source, architecture):
    """Return the cached result of `nvrtc.compile_kernels`."""
    key = (nvrtc.get_nvrtc_version(), _hash_build_code(), architecture.name, source)
    return get_or_compute(key, lambda: nvrtc.compile_kernels(source, architecture))
