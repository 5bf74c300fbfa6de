"""Runs unmodified CUDA source on the CPU, with one fiber for each GPU thread."""

import os
import re
import shutil
import subprocess
from dataclasses import replace
from functools import cache, partial
from pathlib import Path

from compiler.codegen.cuda.host_code import IMAGE_SYMBOL
from compiler.target import Gpu, Target
from tests.helpers.build_cache import compile_source, get_compiler_identity, get_or_build
from tests.helpers.compilation import run_in_subprocess, run_module

TEST_DIRECTORY = Path(__file__).parent
A100 = Target.from_gpu(80, Gpu())
# Few threads are quick to emulate, and with so little memory tiny arrays are worth tiling.
SMALL_GPU = replace(
    Target.from_gpu(80, Gpu(threads=64, multiprocessors=1)), l1_bytes=64, l2_bytes=256
)
SANITIZERS = {
    "none": [],
    "thread": ["-fsanitize=thread"],
    "address": ["-fsanitize=address,alignment", "-fno-sanitize-recover"],
}
# gold links these small libraries faster than the default linker.
_LINKER_FLAGS = ["-fuse-ld=gold"] if shutil.which("ld.gold") else []
_KERNEL_COMPILER = ["g++", "-std=c++20", "-fPIC", "-w"]
_DRIVER_COMMANDS = {
    "libcuda.so.1": ("driver.cpp", "g++ -O1 -fPIC -shared -Wl,-soname,libcuda.so.1 -x c++"),
    "libcublas.so.13": ("cublas.c", "gcc -fPIC -shared -Wl,-soname,libcublas.so.13 -x c"),
    "main": ("main.c", "gcc -x c"),
}


def _copy_files(paths_by_name, directory):
    directory.mkdir()
    for name, path in paths_by_name.items():
        shutil.copy(path, directory / name)


@cache
def build_driver(sanitizer="none"):
    """Build the emulated driver, cuBLAS and the launcher program, and return their directory."""
    header = TEST_DIRECTORY / "fibers.h"
    include_directory = get_or_build(
        header.read_text(), partial(_copy_files, {header.name: header})
    )
    entries = {
        name: compile_source(
            [*command.split(), "-", f"-I{include_directory}", *SANITIZERS[sanitizer]],
            (TEST_DIRECTORY / source_name).read_text(),
        )
        for name, (source_name, command) in _DRIVER_COMMANDS.items()
    }
    return get_or_build(entries, partial(_copy_files, entries))


@cache
def _precompile_header(sanitizer):
    """Return the path of a copy of cuda_on_cpu.h that has a precompiled header beside it."""
    header = TEST_DIRECTORY / "cuda_on_cpu.h"
    command = [*_KERNEL_COMPILER, *SANITIZERS[sanitizer], "-x", "c++-header"]

    def precompile(directory):
        directory.mkdir()
        shutil.copy(header, directory)
        subprocess.run([*command, header, "-o", directory / f"{header.name}.gch"], check=True)

    key = (get_compiler_identity(command[0]), command, header.read_text())
    return get_or_build(key, precompile) / header.name


def _build_image_file(source, driver_directory, sanitizer):
    """Compile the CUDA `source` for the CPU, and return the path of an image for the driver."""
    callers = "".join(
        f'extern "C" void call_{name}(void **args) {{ call_kernel({name}, args); }}\n'
        for name in re.findall(r"__global__ void (?:__launch_bounds__\(\d+\) )?(\w+)\(", source)
    )
    command = [*_KERNEL_COMPILER, *SANITIZERS[sanitizer], *_LINKER_FLAGS, "-shared"]
    command += ["-include", _precompile_header(sanitizer), "-x", "c++", "-"]
    command += [f"-L{driver_directory}", "-l:libcuda.so.1"]
    return compile_source(command, source + callers)


def build_kernel_image(source, driver_directory, sanitizer="none"):
    """Return an image of `source` for the emulated driver: a 64-bit size and a shared library."""
    content = _build_image_file(source, driver_directory, sanitizer).read_bytes()
    return len(content).to_bytes(8, "little") + content


def _build_host_library(source, library_path):
    """Link the host code of `source` with an image of the kernel library at `library_path`."""
    # The host object is the same for every sanitizer.
    host_object = compile_source(["gcc", "-fPIC", "-c", "-x", "c", "-"], source)
    assembly = f"""
        .section .note.GNU-stack, ""
        .section .rodata
        .balign 16
        .globl {IMAGE_SYMBOL}
        {IMAGE_SYMBOL}: .quad {library_path.stat().st_size}
        .incbin "{library_path}"
    """
    command = ["gcc", "-shared", *_LINKER_FLAGS, host_object, "-x", "assembler", "-"]
    return compile_source(command, assembly + "\n")


def _launch_emulated(sanitizer, unit, arrays, scalars, scratch):
    directory = build_driver(sanitizer)
    library = _build_host_library(unit.source, _build_image_file(unit.source, directory, sanitizer))
    environment = os.environ | {
        "LD_LIBRARY_PATH": str(directory),
        "ASAN_OPTIONS": "detect_leaks=0",
        "TSAN_OPTIONS": "halt_on_error=1:symbolize=0:atexit_sleep_ms=0",
    }
    # The sanitizers of GCC 12 cannot cope with every random layout of the address space.
    command = ["setarch", "-R", directory / "main", library]
    return run_in_subprocess(command, arrays, scalars, scratch, environment)


def run_emulated(unit, args, sanitizer="none"):
    """Run `unit` on the emulated GPU. A sanitizer report raises `CalledProcessError`."""
    manifest = replace(unit.manifest, scratch_bytes=unit.manifest.device_scratch_bytes)
    return run_module(replace(unit, manifest=manifest), args, partial(_launch_emulated, sanitizer))
