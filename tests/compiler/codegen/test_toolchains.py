"""Tests the newest compilers, and that libraries load on an older glibc than they were built on.

`.ci/run` installs both toolchains from conda-forge.
"""

import re
import subprocess

import numpy as np
import pytest

from compiler.target import ARCHITECTURES, Target
from tests.helpers.compilation import HOST_TARGET, ROOT, emit_module
from tests.helpers.standalone_programs import needs_x86, run_as_program
from tests.helpers.vector_functions import (
    EXACT_EXPRESSIONS,
    check_exact,
    make_float_inputs,
)
from workers.compilation.toolchain import build_library, get_architecture_flags

NEW_COMPILERS = ROOT / ".venv/toolchains/bin"
OLD_SYSROOT = ROOT / ".venv/old-glibc/x86_64-conda-linux-gnu/sysroot"
needs_toolchains = pytest.mark.skipif(
    not (NEW_COMPILERS.exists() and OLD_SYSROOT.exists()), reason=".ci/run installs the toolchains"
)
UNARY_FUNCTIONS = """
    sqrt cbrt exp exp2 expm1 log log2 log10 log1p sin cos tan arcsin arccos arctan
    sinh cosh tanh arcsinh arccosh arctanh floor ceil trunc rint
"""
BINARY_FUNCTIONS = "fmod remainder hypot power arctan2 nextafter fmax fmin"
# The C functions through which generated code finds OpenBLAS and the CUDA driver.
DYNAMIC_LOADING = """
void *dlopen(const char *, int), *dlsym(void *, const char *);
void *find_symbol(void) { return dlsym(dlopen("libm.so.6", 2), "cos"); }
"""
LOADER = """
#include <dlfcn.h>
#include <stdio.h>
int main(int count, char **arguments) {
  return dlopen(arguments[1], RTLD_NOW) ? 0 : puts(dlerror());
}
"""


def build_math_library(directory):
    """Build a library that calls every libm function that kernels can use."""
    calls = [f"np.{name}({array})" for name in UNARY_FUNCTIONS.split() for array in "ab"]
    calls += [f"np.{name}({x}, {x}[::-1])" for name in BINARY_FUNCTIONS.split() for x in "ab"]
    calls += [f"math.{name}(a[0])" for name in ("erf", "erfc", "gamma", "lgamma")]
    calls += ["10.0 ** a", "10.0 ** b", "np.exp(z) ** z", "abs(np.log(z))"]
    kernel = f"def kernel(a, b, z):\n return {', '.join(calls)}"
    arguments = np.ones(3), np.ones(3, np.float32), np.ones(3, complex)
    source = emit_module(kernel, arguments, []).source + DYNAMIC_LOADING
    build_library(source, library := directory / "kernel.so", HOST_TARGET.architecture)
    return library


def get_glibc_versions(library):
    symbols = subprocess.check_output(["readelf", "--wide", "--dyn-syms", library], text=True)
    return {name: int(minor) for name, minor in re.findall(r"(\w+)@GLIBC_2\.(\d+)", symbols)}


def assert_baseline_versions(library):
    versions = get_glibc_versions(library)
    assert {"hypot", "exp", "powf", "lgamma", "dlopen"} <= versions.keys()
    assert {name: minor for name, minor in versions.items() if minor > 17} == {}


def test_library_needs_no_symbol_newer_than_glibc_2_17(tmp_path):
    assert_baseline_versions(build_math_library(tmp_path))


@pytest.mark.slow
@needs_toolchains
@pytest.mark.parametrize("compiler", ["gcc", "clang"])
def test_library_built_on_new_glibc_loads_on_glibc_2_17(compiler, tmp_path, monkeypatch):
    new_libm = NEW_COMPILERS.parent / "x86_64-conda-linux-gnu/sysroot/lib64/libm.so.6"
    assert b"GLIBC_2.38" in new_libm.read_bytes()
    monkeypatch.setenv("CC", str(NEW_COMPILERS / compiler))
    assert_baseline_versions(library := build_math_library(tmp_path))
    loader, library_directory = tmp_path / "loader", OLD_SYSROOT / "lib64"
    command = [NEW_COMPILERS / "gcc", f"--sysroot={OLD_SYSROOT}", "-x", "c", "-", "-ldl"]
    subprocess.run([*command, "-o", loader], input=LOADER, text=True, check=True)
    interpreter = [library_directory / "ld-linux-x86-64.so.2", "--library-path", library_directory]
    subprocess.run([*interpreter, loader, library], check=True)


@needs_x86
@pytest.mark.slow
@needs_toolchains
@pytest.mark.parametrize("architecture_name", ["avx512", "avx2", "sse2"])
@pytest.mark.parametrize("compiler", ["gcc", "clang"])
def test_new_compilers_build_each_instruction_set(compiler, architecture_name, tmp_path):
    architecture = ARCHITECTURES[architecture_name]
    if not set(architecture.features) <= set(HOST_TARGET.architecture.features):
        pytest.skip(f"needs a CPU with {architecture_name}")
    command = [NEW_COMPILERS / compiler, *get_architecture_flags(architecture)]

    def run_kernel(unit, arguments):
        return run_as_program(unit, arguments, tmp_path, command)[1][-1]

    for dtype in ("float32", "float64"):
        lane_count = architecture.vector_bytes // np.dtype(dtype).itemsize
        check_exact(
            EXACT_EXPRESSIONS,
            *make_float_inputs(dtype),
            lane_count,
            Target(architecture),
            run_kernel,
        )
