"""Identifies one of a node's GPUs."""

from collections.abc import Sequence
from dataclasses import dataclass

from compiler.target import Target


@dataclass(frozen=True)
class GpuDevice:
    """A GPU of a node. `uuid_prefix` is a prefix of the UUID that `nvidia-smi -L` prints."""

    index: int
    uuid_prefix: str
    target: Target


def select_gpu(devices: Sequence[GpuDevice], entry: str) -> GpuDevice:
    """Return the device that an `entry` of `CUDA_VISIBLE_DEVICES` names, or else the first."""
    return max(
        devices, key=lambda gpu: entry == str(gpu.index) or entry.startswith(gpu.uuid_prefix)
    )
