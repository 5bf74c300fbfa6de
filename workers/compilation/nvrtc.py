"""Compiles CUDA source with NVRTC, which does not need a GPU."""

from dataclasses import dataclass
from typing import Any

from compiler.codegen.cuda.host_code import IMAGE_SYMBOL
from compiler.target import Architecture
from workers.compilation.toolchain import BuildError, ToolchainError

INSTALL_HINT = "install `tilewright[cuda]`"


@dataclass(frozen=True)
class DeviceImage:
    """Compiled device code. `log` reports each kernel's register usage and spills."""

    cubin: bytes
    log: str


def _import_nvrtc() -> tuple[Any, str]:
    """Return the NVRTC module and its version string."""
    try:
        from cuda.bindings import nvrtc

        _, major, minor = nvrtc.nvrtcVersion()
    except (ImportError, RuntimeError) as error:
        raise ToolchainError(f"NVRTC was not found: {INSTALL_HINT}") from error
    return nvrtc, f"NVRTC {major}.{minor}"


def get_nvrtc_version() -> str:
    return _import_nvrtc()[1]


def compile_kernels(source: str, architecture: Architecture) -> DeviceImage:
    """Compile the device code in `source`, or raise `BuildError`."""
    nvrtc, _ = _import_nvrtc()
    _, program = nvrtc.nvrtcCreateProgram(source.encode(), b"kernels.cu", 0, [], [])
    try:
        options = [
            f"-arch={architecture.name}".encode(),
            b"-std=c++17",
            b"-w",
            b"--ptxas-options=-v",
        ]
        (status,) = nvrtc.nvrtcCompileProgram(program, len(options), options)
        nvrtc.nvrtcGetProgramLog(
            program, log := bytearray(nvrtc.nvrtcGetProgramLogSize(program)[1])
        )
        log_text = log.decode(errors="replace").strip("\0\n")
        if int(status):
            raise BuildError(f"NVRTC failed: {log_text[:2000]}")
        nvrtc.nvrtcGetCUBIN(program, cubin := bytearray(nvrtc.nvrtcGetCUBINSize(program)[1]))
        return DeviceImage(bytes(cubin), log_text)
    finally:
        nvrtc.nvrtcDestroyProgram(program)


def format_image(cubin: bytes) -> str:
    """Return the C definition of `IMAGE_SYMBOL`, which holds `cubin`."""
    escaped = "".join(f"\\x{byte:02x}" for byte in cubin)
    return f'_Alignas(16) const char {IMAGE_SYMBOL}[] = "{escaped}";\n'


def embed_image(source: str, cubin: bytes) -> str:
    """Return `source` with `cubin` embedded, as input for the host's C compiler."""
    return f"{source}\n{format_image(cubin)}"
