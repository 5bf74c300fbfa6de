"""Cross-compiles kernels for Arm as a worker would, and runs them under qemu-user."""

import os
from functools import partial
from unittest.mock import patch

from compiler.target import ARCHITECTURES
from tests.helpers.build_cache import compile_source, get_or_build, get_toolchain_key
from tests.helpers.compilation import run_in_subprocess, run_module
from workers.compilation.toolchain import build_library

CROSS_COMPILER = "aarch64-linux-gnu-gcc"
CPU_WITHOUT_SVE = "cortex-a72"
UNSUPPORTED_CPU_EXIT_CODE = 77

# Arguments: the library, the vector length in bytes or 0, the array count, and the sizes of the
# arrays, the scalars and the scratch. The kernel runs twice: with a guard page directly before
# each of these allocations, and then directly after.
_LOADER_SOURCE = f"""
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>

static char *allocate_guarded(long size, int at_end) {{
  long guard = 1 << 16, usable = (size + guard) / guard * guard;
  char *mapping = mmap(0, usable + 2 * guard, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  mprotect(mapping + guard, usable, PROT_READ | PROT_WRITE);
  return mapping + guard + (at_end ? usable - size : 0);
}}

int main(int argc, char **argv) {{
  void *library = dlopen(argv[1], RTLD_NOW), *buffers[2][argc];
  if (!library) return fputs(dlerror(), stderr), 1;
  int (*prepare)() = dlsym(library, "tw_prepare"), (*run)() = dlsym(library, "tw_run");
  int vector_bytes = atoi(argv[2]), array_count = atoi(argv[3]), buffer_count = argc - 4, status;
  if (vector_bytes && (prctl(PR_SVE_GET_VL) & PR_SVE_VL_LEN_MASK) != vector_bytes) return 2;
  if (prepare(0)) return {UNSUPPORTED_CPU_EXIT_CODE};
  char **sizes = argv + 4;
  for (int n = 0; n < buffer_count; n++) {{
    long size = atol(sizes[n]);
    fread(buffers[0][n] = allocate_guarded(size, 0), 1, size, stdin);
    memcpy(buffers[1][n] = allocate_guarded(size, 1), buffers[0][n], size);
  }}
  for (int n = 0; n < 2; n++)
    status = run(buffers[n], buffers[n] + array_count, buffers[n][buffer_count - 1]);
  for (int n = 0; n < array_count; n++) fwrite(buffers[1][n], 1, atol(sizes[n]), stdout);
  fwrite(&status, sizeof status, 1, stdout);
}}
"""


def _build_loader():
    return compile_source([CROSS_COMPILER, "-x", "c", "-"], _LOADER_SOURCE)


def build_arm_library(module, architecture_name, compiler=CROSS_COMPILER):
    architecture, requirements = ARCHITECTURES[architecture_name], module.requirements
    with patch.dict(os.environ, CC=compiler):
        return get_or_build(
            (get_toolchain_key(architecture, requirements), module.source),
            lambda path: build_library(
                module.source, path, architecture, requirements=requirements
            ),
        )


def _call_under_qemu(bits, compiler, module, arrays, scalars, scratch):
    library = build_arm_library(module, "sve" if module.manifest.features else "neon", compiler)
    cpu = f"max,pauth=off,sve-default-vector-length={bits // 8}" if bits else CPU_WITHOUT_SVE
    emulator = ["qemu-aarch64", "-L", "/usr/aarch64-linux-gnu", "-cpu", cpu]
    command = [*emulator, _build_loader(), library, str(bits // 8)]
    environment = os.environ | {"OMP_WAIT_POLICY": "passive"}
    return run_in_subprocess(command, arrays, scalars, scratch, environment)


def run_on_arm(module, args, bits, compiler=CROSS_COMPILER):
    """Like `run_module`, under qemu with `bits`-bit SVE vectors, or only NEON if `bits` is 0."""
    return run_module(module, args, partial(_call_under_qemu, bits, compiler))
