"""Builds and runs kernels as standalone programs, for other compilers and architectures."""

import platform
import subprocess

import numpy as np
import pytest

from compiler.pipeline import emit_kernel
from search_spaces.space import SearchSpace
from tests.helpers.compilation import (
    build_program,
    matmul_loops,
)
from workers.compilation.toolchain import (
    CANDIDATE_FLAGS,
)

needs_x86 = pytest.mark.skipif(platform.machine() != "x86_64", reason="needs an x86 compiler")


def emit_default_schedule(kernel, args, target):
    program = build_program(kernel, args)
    space = SearchSpace(
        program, target, {"threads": [target.threads]} if kernel is matmul_loops else {}
    )
    return emit_kernel(program, space.build_recipe(space.initial_points[0]), target)


def run_as_program(unit, args, build_directory, compiler, launcher=()):
    """Link the kernel with a `main` that reads its arrays from stdin and writes them back."""
    sizes = [arg.nbytes for arg in args]
    main = f"""
        #include <stdio.h>
        #include <stdlib.h>
        int main(void) {{
          long sizes[] = {{{", ".join(map(str, sizes))}}};
          void *arrays[{len(args)}];
          for (int n = 0; n < {len(args)}; n++)
            fread(arrays[n] = malloc(sizes[n]), 1, sizes[n], stdin);
          tw_run(arrays, 0, aligned_alloc(64, {unit.manifest.scratch_bytes + 64}));
          for (int n = 0; n < {len(args)}; n++) fwrite(arrays[n], 1, sizes[n], stdout);
        }}"""
    command = [
        *compiler,
        *CANDIDATE_FLAGS,
        "-w",
        "-fopenmp",
        "-x",
        "c",
        "-",
        "-o",
        build_directory / "main",
        "-lm",
    ]
    subprocess.run(command, input=unit.source + main, text=True, check=True)
    data = b"".join(arg.tobytes() for arg in args)
    output = subprocess.run(
        [*launcher, build_directory / "main"], input=data, capture_output=True, check=True
    )
    parts = np.split(np.frombuffer(output.stdout, np.uint8), np.cumsum(sizes)[:-1])
    return None, tuple(
        part.view(arg.dtype).reshape(arg.shape) for part, arg in zip(parts, args, strict=True)
    )
