"""Finds and runs the system's C compiler."""

import errno
import os
import re
import shlex
import signal
import subprocess
import time
from collections.abc import Collection, Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path
from tempfile import TemporaryFile
from threading import BoundedSemaphore, Event

from compiler.codegen.artifact import Requirement
from compiler.target import Architecture
from tilewright.machine.c_compiler import CompilerNotFoundError, find_c_compiler
from tilewright.machine.cpus import count_usable_cores

BUILD_TIMEOUT_SECONDS = 120
_POLL_SECONDS = 0.1
CANDIDATE_FLAGS = ("-O2", "-ffp-contract=fast")
REFERENCE_FLAGS = ("-O3", "-ffp-contract=off")
_COMMON_FLAGS = ("-std=gnu11", "-fno-math-errno", "-fPIC", "-pipe", "-w")
_GLIBC_BASELINE_HEADER = Path(__file__).with_name("glibc_baseline.h")
# At most one compiler runs per core, so that contention does not cause timeouts.
_COMPILER_SEMAPHORE = BoundedSemaphore(count_usable_cores())


class ToolchainError(Exception):
    """There is no usable C compiler."""


class BuildError(Exception):
    """A compilation failed, timed out or was interrupted."""


def find_compiler_command() -> list[str]:
    """Return the C compiler's command, or raise `ToolchainError`."""
    try:
        return find_c_compiler()
    except CompilerNotFoundError as error:
        raise ToolchainError(str(error)) from None


def get_compiler_version() -> str:
    return _query_compiler(tuple(find_compiler_command()), "--version")


@cache
def _query_compiler(command: tuple[str, ...], option: str) -> str:
    """Return the first line that `command` prints for `option`."""
    result = subprocess.run([*command, option], capture_output=True, text=True, check=False)
    if result.returncode:
        raise ToolchainError(f"`{shlex.join(command)} {option}` failed: {result.stderr.strip()}")
    return result.stdout.partition("\n")[0]


@cache
def _get_glibc_flags(command: tuple[str, ...]) -> tuple[str, ...]:
    """Return the flags that pin old symbol versions, or none if `command` does not use glibc."""
    arguments = ["-E", "-dM", "-include", "features.h", "-x", "c", os.devnull]
    macros = subprocess.run([*command, *arguments], capture_output=True, text=True, check=False)
    if not (minor_version := re.search(r"__GLIBC_MINOR__ (\d+)", macros.stdout)):
        return ()
    return f"-DTW_GLIBC_MINOR={minor_version[1]}", "-include", str(_GLIBC_BASELINE_HEADER)


def get_architecture_flags(architecture: Architecture) -> list[str]:
    if architecture.is_scalable:
        # In lanes of 64 bits, floats are loaded and stored as integers.
        return ["-march=armv8-a+sve", "-fno-strict-aliasing"]
    return [f"-m{feature}" for feature in architecture.features]


def build_library(
    source: str,
    path: Path,
    architecture: Architecture,
    flags: tuple[str, ...] = CANDIDATE_FLAGS,
    timeout_seconds: float = BUILD_TIMEOUT_SECONDS,
    objects: Sequence[Path] = (),
    stop_event: Event | None = None,
    requirements: Collection[Requirement] = (),
) -> None:
    """Compile `source` and link it with `objects` into a shared library at `path`."""
    arguments = [*flags, "-shared", *map(str, objects), "-x", "c", "-", "-o", str(path), "-lm"]
    run_compiler(
        [*get_compiler_flags(architecture, requirements), *arguments],
        source,
        timeout_seconds,
        stop_event=stop_event,
    )


def build_object(
    source: str,
    path: Path,
    architecture: Architecture,
    timeout_seconds: float,
    stop_event: Event | None,
    requirements: Collection[Requirement],
) -> None:
    """Compile `source` into an object file at `path`."""
    arguments = [*CANDIDATE_FLAGS, "-c", "-x", "c", "-", "-o", str(path)]
    run_compiler(
        [*get_compiler_flags(architecture, requirements), *arguments],
        source,
        timeout_seconds,
        stop_event=stop_event,
    )


def get_compiler_flags(
    architecture: Architecture, requirements: Collection[Requirement]
) -> list[str]:
    """Return the flags for code that targets `architecture` and has `requirements`."""
    target_triple = _query_compiler(tuple(find_compiler_command()), "-dumpmachine")
    compiler_machine = target_triple.partition("-")[0]
    if architecture.machine not in (compiler_machine, "cuda"):
        raise ToolchainError(
            f"the C compiler builds for {compiler_machine}, not {architecture.machine}"
        )
    openmp_flags = ["-fopenmp"] if Requirement.OPENMP in requirements else []
    return [*_COMMON_FLAGS, *get_architecture_flags(architecture), *openmp_flags]


def run_compiler(
    arguments: Sequence[str],
    source: str = "",
    timeout_seconds: float = BUILD_TIMEOUT_SECONDS,
    working_directory: Path | None = None,
    stop_event: Event | None = None,
) -> None:
    """Run the C compiler with `source` as standard input, or raise `BuildError`.

    The compiler is killed after `timeout_seconds`, or when `stop_event` is set. A full disk raises
    `OSError`.
    """
    compiler, stop_event = tuple(find_compiler_command()), stop_event or Event()
    command = [*compiler, *_get_glibc_flags(compiler), *arguments]
    with _COMPILER_SEMAPHORE, TemporaryFile("w+") as source_file:
        if stop_event.is_set():
            raise BuildError("the build was interrupted")
        source_file.write(source)
        source_file.seek(0)
        # A new process group lets the compiler's subprocesses be killed with it.
        with subprocess.Popen(
            command,
            cwd=working_directory,
            stdin=source_file,
            stderr=subprocess.PIPE,
            text=True,
            process_group=0,
        ) as process:
            stderr = _wait_for_compiler(process, timeout_seconds, stop_event)
    if process.returncode and os.strerror(errno.ENOSPC) in stderr:
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
    if process.returncode:
        raise BuildError(f"the compiler failed: {stderr.strip()[:2000]}")


def _wait_for_compiler(
    process: subprocess.Popen[str], timeout_seconds: float, stop_event: Event
) -> str:
    """Return the standard error of `process`, or kill its group on a timeout or `stop_event`."""
    deadline = time.monotonic() + timeout_seconds
    while time.monotonic() < deadline and not stop_event.is_set():
        with suppress(subprocess.TimeoutExpired):
            return process.communicate(timeout=_POLL_SECONDS)[1]
    os.killpg(process.pid, signal.SIGKILL)
    if stop_event.is_set():
        raise BuildError("the build was interrupted")
    raise BuildError(f"the compiler ran for more than {timeout_seconds:.0f} s")
