"""Guarded arrays in GPU memory. They avoid CuPy's kernels, which are slow to compile."""

from collections.abc import Callable, Iterable
from math import prod
from typing import Any

import cupy
import numpy as np
from cupy.cuda import runtime
from numpy.typing import NDArray

from compiler.ir.dtypes import COMPONENT_DTYPES, is_inexact
from tilewright.abi.manifest import ArrayEntry
from workers.execution.comparison import POISON, ExpectedOutput
from workers.execution.gpu_comparison import are_close
from workers.execution.guarded_array import CANARY, FLIP_MASK

# GPU allocations have no guard pages, so the margins are wide.
_MARGIN_BYTES = 64 << 10
# An array of at least this size is compared on the GPU if a copy leaves enough memory free.
_MIN_BYTES_COMPARED_ON_GPU, _MIN_FREE_FRACTION = 1 << 20, 0.5


def initialize_gpu(gpu_index: int, entries: Iterable[ArrayEntry]) -> None:
    """Create the CUDA context and compile the comparison kernels before the first trial."""
    runtime.setDevice(gpu_index)
    array = GuardedGpuArray((), "uint8")
    for entry in entries:
        if entry.bytes >= _MIN_BYTES_COMPARED_ON_GPU:
            uses_tolerance = entry.written and is_inexact(entry.dtype)
            dtype = COMPONENT_DTYPES.get(entry.dtype, entry.dtype) if uses_tolerance else "uint8"
            are_close(array.address, array.address, 0, dtype)


class GuardedGpuArray:
    """The GPU counterpart of `GuardedArray`.

    GPU memory cannot be write-protected, so a frozen array is compared with its initial values.
    """

    def __init__(self, shape: tuple[int, ...], dtype: str) -> None:
        self._shape, self._dtype = shape, np.dtype(dtype)
        self._byte_count = prod(shape) * self._dtype.itemsize
        self._memory = cupy.cuda.Memory(self._byte_count + 2 * _MARGIN_BYTES)
        self.address: int = self._memory.ptr + _MARGIN_BYTES
        self._frozen_bytes: NDArray[np.uint8] | None = None
        self._expected_copy: cupy.cuda.Memory | None = None
        runtime.memset(self._memory.ptr, CANARY, self._byte_count + 2 * _MARGIN_BYTES)

    @property
    def array(self) -> NDArray[Any]:
        return _copy_to_host(self.address, self._byte_count).view(self._dtype).reshape(self._shape)

    def freeze(self, values: NDArray[Any]) -> None:
        self._frozen_bytes = self._copy_to_device(values)

    def create_restorer(self, values: NDArray[Any]) -> Callable[[], None]:
        original = GuardedGpuArray(self._shape, self._dtype.name)
        original._copy_to_device(values)
        return lambda: _copy_memory(self.address, original.address, self._byte_count)

    def poison(self, different_from: NDArray[Any] | None = None) -> None:
        if different_from is None:
            runtime.memset(self.address, POISON, self._byte_count)
        else:
            self._copy_to_device(different_from.reshape(-1).view(np.uint8) ^ FLIP_MASK)

    def is_intact(self) -> bool:
        margins = (
            _copy_to_host(address, _MARGIN_BYTES)
            for address in (self._memory.ptr, self.address + self._byte_count)
        )
        return all((margin == CANARY).all() for margin in margins) and (
            self._frozen_bytes is None
            or self._is_close_on_gpu(self._frozen_bytes)
            or np.array_equal(_copy_to_host(self.address, self._byte_count), self._frozen_bytes)
        )

    def check_result(self, expected: ExpectedOutput) -> None:
        """Compare on the GPU, and if that stricter test fails, compare on the host."""
        dtype = self._dtype.name
        if expected.is_discrete:
            is_close = self._is_close_on_gpu(expected.values)
        else:
            # The parts of a complex number are compared separately.
            tolerance = expected.tolerance / (2 if dtype in COMPONENT_DTYPES else 1)
            part_dtype = COMPONENT_DTYPES.get(dtype, dtype)
            is_close = self._is_close_on_gpu(
                expected.values, part_dtype, expected.min_magnitude, tolerance
            )
        if not is_close:
            expected.check_result(self.array)

    def _is_close_on_gpu(
        self,
        values: NDArray[Any],
        dtype: str = "uint8",
        min_magnitude: float = 0,
        tolerance: float = 0,
    ) -> bool:
        """Return whether the array matches `values`, or False if it cannot be compared on the GPU.

        `values` is cached on the device, so it must be the same in every call.
        """
        if self._expected_copy is None:
            free_bytes, total_bytes = runtime.memGetInfo()
            has_enough_memory = free_bytes - self._byte_count > _MIN_FREE_FRACTION * total_bytes
            if self._byte_count < _MIN_BYTES_COMPARED_ON_GPU or not has_enough_memory:
                return False
            self._expected_copy = cupy.cuda.Memory(self._byte_count)
            content = np.ascontiguousarray(values)
            _copy_memory(self._expected_copy.ptr, content.ctypes.data, self._byte_count)
        return are_close(
            self.address, self._expected_copy.ptr, self._byte_count, dtype, min_magnitude, tolerance
        )

    def _copy_to_device(self, values: NDArray[Any]) -> NDArray[np.uint8]:
        content = np.ascontiguousarray(values).reshape(-1).view(np.uint8)
        _copy_memory(self.address, content.ctypes.data, self._byte_count)
        return content


def _copy_memory(destination: int, source: int, size: int) -> None:
    runtime.memcpy(destination, source, size, runtime.memcpyDefault)


def _copy_to_host(address: int, size: int) -> NDArray[np.uint8]:
    content = np.empty(size, np.uint8)
    _copy_memory(content.ctypes.data, address, size)
    return content
