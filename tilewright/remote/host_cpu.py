"""Describes the client's hardware, which a service uses to select a worker and a GPU."""

import os
import platform
from functools import cache

from tilewright.json_types import Json
from tilewright.machine.cpu_info import read_cpu_info


def describe_caller(target: str) -> Json:
    """Return the `caller` field of a request: the CPU and, for `cuda`, the first visible GPU."""
    first_gpu = os.environ.get("CUDA_VISIBLE_DEVICES", "").partition(",")[0].strip()
    return describe_host_cpu() | ({"gpu": first_gpu} if target == "cuda" and first_gpu else {})


@cache
def describe_host_cpu() -> Json:
    """Return the machine type, the model name and the features of the first CPU."""
    cpu_info = read_cpu_info(first_cpu_only=True)
    return {
        "machine": platform.machine(),
        "model": cpu_info.fields.get("model name", ""),
        "features": cpu_info.features,
    }
