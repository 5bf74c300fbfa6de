"""Detects this machine's CPU and describes it as a target."""

import platform
from dataclasses import replace
from pathlib import Path

from compiler.target import ARCHITECTURES, Architecture, Target
from tilewright.machine.cpu_info import read_cpu_info
from tilewright.machine.cpus import CPU_DIRECTORY, count_usable_cores
from workers.compilation.toolchain import ToolchainError, get_compiler_version

_SVE_LENGTH_PATH = Path("/proc/sys/abi/sve_default_vector_length")


def detect_host_target() -> Target:
    """Return the target of this machine's CPU, with the best architecture that it supports."""
    cpu_info = read_cpu_info(first_cpu_only=False)
    supported = [
        architecture
        for architecture in ARCHITECTURES.values()
        if architecture.is_supported_by(platform.machine(), set(cpu_info.features))
    ]
    if not supported:
        raise ToolchainError(
            f"code can be generated for x86_64 and aarch64, not {platform.machine()}"
        )
    keys = ("model name", "cpu family", "model", "CPU implementer", "CPU part")
    model = " ".join(cpu_info.fields[key] for key in keys if key in cpu_info.fields)
    core_count, compiler = count_usable_cores(), get_compiler_version()
    return Target(
        _limit_vector_size(supported[0]),
        model,
        core_count,
        compiler,
        gpu=None,
        **_read_cache_sizes(),
    )


def _limit_vector_size(architecture: Architecture) -> Architecture:
    """Limit a scalable architecture's vector size to this machine's, which sizes the tiles.

    It is rounded down to a power of two, as the steps require.
    """
    if not (architecture.is_scalable and _SVE_LENGTH_PATH.exists()):
        return architecture
    length = 1 << int(_SVE_LENGTH_PATH.read_text()).bit_length() - 1
    return replace(architecture, vector_bytes=min(length, architecture.vector_bytes))


def _read_cache_sizes() -> dict[str, int]:
    sizes = {}
    for size_path in CPU_DIRECTORY.glob("cpu0/cache/index*/size"):
        level = size_path.with_name("level").read_text().strip()
        if size_path.with_name("type").read_text().strip() != "Instruction" and level in "123":
            sizes[f"l{level}_bytes"] = int(size_path.read_text().strip().removesuffix("K")) << 10
    return sizes
