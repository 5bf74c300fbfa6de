"""Describes a job's workload, and runs its reference implementation."""

import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from math import prod
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from compiler.analysis.error_bounds import ErrorBound
from tilewright.abi.manifest import Manifest
from workers.execution import entry_points
from workers.execution.guarded_array import GuardedArray
from workers.execution.kernel_resources import KernelResources
from workers.outcome import WorkloadError

# Keyed by index in `Manifest.arrays`.
type ArraysByIndex = dict[int, NDArray[Any]]


@dataclass(frozen=True)
class Workload:
    """The description of a job, at one set of sizes, that the sandbox needs to run its trials.

    Both manifests are bound to `size_values`. The names of this workload's arrays in `examples`
    start with `example_prefix`. `table_sizes` are the sizes of the model weights that integer
    inputs may index.
    """

    directory: Path
    manifest: Manifest
    reference: Path
    reference_manifest: Manifest
    error_bounds: list[ErrorBound]
    scalars: list[np.generic]
    examples: Path | None
    seed: int
    weights: Path | None = None
    table_sizes: tuple[int, ...] = ()
    gpu_index: int = 0
    size_values: tuple[int, ...] = ()
    example_prefix: str = ""

    def replace_reference(self, library: Path, manifest: Manifest) -> Workload:
        bound_manifest = bind_manifest(manifest, self.size_values)
        return replace(self, reference=library, reference_manifest=bound_manifest)

    def append_sizes(self, scalars: list[np.generic]) -> list[np.generic]:
        """Return the values that `tw_run` reads from its `scalars` argument."""
        strides = [
            prod(array.shape[axis + 1 :])
            for array in self.manifest.arrays
            for axis, stride in enumerate(array.strides)
            if stride is None
        ]
        return [*scalars, *map(np.int64, (*self.size_values, *strides))]


def bind_manifest(manifest: Manifest, size_values: Sequence[int]) -> Manifest:
    """Return `manifest` at `size_values`, with the axes of each shape in their memory order."""
    manifest = manifest.bind_sizes(size_values)
    arrays = [
        replace(array, shape=tuple(array.shape[axis] for axis in array.axes) or array.shape)
        for array in manifest.arrays
    ]
    return replace(manifest, arrays=arrays)


class KernelRaisedError(WorkloadError):
    """The kernel raises an exception on the dataset's inputs."""


def run_reference(
    workload: Workload, inputs: ArraysByIndex, scalars: list[np.generic]
) -> tuple[ArraysByIndex, float]:
    """Return the arrays that the reference writes, and its run time in seconds."""
    manifest = workload.reference_manifest
    arrays = [
        np.array(inputs[index], entry.dtype, order="C", copy=entry.written or None)
        if entry.is_argument
        else np.zeros(*entry.passed_layout)
        for index, entry in enumerate(manifest.arrays)
    ]
    scratch = GuardedArray((manifest.scratch_bytes,), "uint8", 0)
    resources = KernelResources(workload.reference, manifest, workload.weights)
    addresses = [array.ctypes.data for array in arrays]
    run = entry_points.bind_kernel(
        workload.reference,
        addresses,
        workload.append_sizes(scalars),
        scratch.address,
        constants=resources.addresses,
    )
    start_time = time.perf_counter()
    status = run()
    seconds = time.perf_counter() - start_time
    if status:
        failure = manifest.failures[status - 1]
        raise KernelRaisedError(f"{failure.error}: {failure.message}")
    entries = enumerate(workload.manifest.arrays)
    return {
        index: manifest.arrays[index].take_result(arrays[index]).astype(entry.dtype, copy=False)
        for index, entry in entries
        if entry.written
    }, seconds
