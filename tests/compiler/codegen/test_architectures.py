"""Tests generated code with other compilers and instruction sets."""

import subprocess
from dataclasses import replace

import numpy as np
import pytest

from compiler.target import ARCHITECTURES, Target
from tests.compiler.programs import basic_kernels
from tests.helpers.compilation import (
    HOST_TARGET,
    assert_results_match,
    create_normal_arrays,
    matmul_loops,
    run_in_python,
)
from tests.helpers.standalone_programs import emit_default_schedule, needs_x86, run_as_program
from workers.compilation.toolchain import (
    build_library,
    find_compiler_command,
    get_architecture_flags,
)

UNALIGNED_MATMUL_ARGS = [
    create_normal_arrays((19, 23), (23, 43), (19, 43), dtype=dtype)
    for dtype in (np.float32, np.float64)
]
IN_PLACE_KERNELS = [
    basic_kernels.gram_lower,
    basic_kernels.lu_in_place,
    basic_kernels.convolution_by_loops,
    basic_kernels.swaps,
]
CASES = [(matmul_loops, args) for args in UNALIGNED_MATMUL_ARGS] + [
    (kernel, basic_kernels.CASES[kernel]) for kernel in IN_PLACE_KERNELS
]


@needs_x86
@pytest.mark.parametrize("args", UNALIGNED_MATMUL_ARGS)
def test_avx512_code_compiles_to_masked_512_bit_instructions(args, tmp_path):
    target = Target(ARCHITECTURES["avx512"])
    module = emit_default_schedule(matmul_loops, args, target)
    build_library(
        module.source, tmp_path / "k.so", target.architecture, requirements=module.requirements
    )
    listing = subprocess.run(
        ["objdump", "-d", tmp_path / "k.so"], capture_output=True, text=True
    ).stdout
    assert any("vfmadd" in line and "zmm" in line for line in listing.splitlines())
    assert "{z}" in listing or "maskmov" in listing


@pytest.mark.parametrize("args", UNALIGNED_MATMUL_ARGS)
def test_avx512_schedule_is_correct_without_avx512_instructions(args, tmp_path):
    """The C compiler splits the 512-bit vectors, so AVX-512 register tiles run on any CPU."""
    target = Target(replace(ARCHITECTURES["avx512"], features=()), threads=2)
    result = run_as_program(
        emit_default_schedule(matmul_loops, args, target), args, tmp_path, find_compiler_command()
    )
    assert_results_match(result, run_in_python(matmul_loops, args))


@pytest.mark.parametrize(("kernel", "args"), CASES)
@pytest.mark.clang
def test_clang_build_matches_python(kernel, args, tmp_path):
    flags = get_architecture_flags(HOST_TARGET.architecture)
    result = run_as_program(
        emit_default_schedule(kernel, args, HOST_TARGET), args, tmp_path, ["clang", *flags]
    )
    assert_results_match(result, run_in_python(kernel, args))


@needs_x86
@pytest.mark.parametrize("args", UNALIGNED_MATMUL_ARGS)
@pytest.mark.clang
def test_clang_compiles_avx512(args, tmp_path, monkeypatch):
    monkeypatch.setenv("CC", "clang")
    test_avx512_code_compiles_to_masked_512_bit_instructions(args, tmp_path)


@pytest.mark.parametrize(("kernel", "args"), CASES)
@pytest.mark.qemu
def test_neon_build_matches_python_under_qemu(kernel, args, tmp_path):
    unit = emit_default_schedule(kernel, args, Target(ARCHITECTURES["neon"], threads=2))
    result = run_as_program(
        unit, args, tmp_path, ["aarch64-linux-gnu-gcc", "-static"], ["qemu-aarch64"]
    )
    assert_results_match(result, run_in_python(kernel, args))
