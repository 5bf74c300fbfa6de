"""Detects this machine's GPUs and describes them as targets."""

import ctypes

from compiler.target import MIN_COMPUTE_CAPABILITY, Gpu, Target
from workers.compilation.nvrtc import INSTALL_HINT, get_nvrtc_version
from workers.compilation.toolchain import ToolchainError
from workers.hardware.gpu_device import GpuDevice, select_gpu


class NoGpuError(Exception):
    """No GPU is usable. The message gives the reason."""


def list_gpus() -> list[GpuDevice]:
    """Return the usable GPUs visible to this process, or raise `NoGpuError`.

    No GPU memory is allocated.
    """
    try:
        # Check for the driver first, since CuPy is slow to import.
        ctypes.CDLL("libcuda.so.1")
    except OSError as error:
        raise NoGpuError("this machine has no NVIDIA driver") from error
    try:
        from cupy.cuda import runtime

        compiler = get_nvrtc_version()
        all_properties = list(map(runtime.getDeviceProperties, range(runtime.getDeviceCount())))
    except (ImportError, ToolchainError) as error:
        raise NoGpuError(f"CuPy or NVRTC is missing: {INSTALL_HINT}") from error
    except RuntimeError as error:
        raise NoGpuError(f"CUDA found no usable device ({error})") from error
    limit_names = ("maxThreadsPerBlock", "regsPerBlock", "sharedMemPerBlock", "multiProcessorCount")
    devices = []
    for index, properties in enumerate(all_properties):
        if (capability := 10 * properties["major"] + properties["minor"]) >= MIN_COMPUTE_CAPABILITY:
            gpu = Gpu(*(properties[name] for name in limit_names))
            target = Target.from_gpu(capability, gpu, properties["name"].decode(), compiler)
            devices.append(GpuDevice(index, f"GPU-{properties['uuid'][:4].hex()}", target))
    if not devices:
        raise NoGpuError(
            f"the GPU is sm_{capability}, and the oldest supported is sm_{MIN_COMPUTE_CAPABILITY}"
        )
    return devices


def detect_gpu_target() -> Target:
    """Return the target of the first GPU."""
    return list_gpus()[0].target


def find_gpu_index(target: Target, entry: str) -> int:
    """Return the index of a GPU with `target`, preferring the one that `entry` names."""
    return select_gpu([gpu for gpu in list_gpus() if gpu.target == target], entry).index
