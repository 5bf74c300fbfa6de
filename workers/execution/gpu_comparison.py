"""Compares arrays on the GPU, which is about 1,000 times faster than on the host."""

from functools import cache

import cupy
import numpy as np
from cupy.cuda import runtime

from compiler.codegen.half_conversions import get_conversion_definitions
from compiler.ir.dtypes import DTYPE_TABLE, HALVES

_THREADS_PER_BLOCK, _MAX_BLOCKS, _MIN_ELEMENTS_PER_BLOCK = 256, 2048, 1 << 16
_SOURCE = """
extern "C" __global__ void compare_arrays(const T *actual, const T *expected, long count,
                                          long stride, double min_magnitude, double tolerance,
                                          int *has_mismatch) {
  for (long index = (long)blockIdx.x * THREADS + threadIdx.x; index < count; index += stride) {
    double a = WIDEN(actual[index]), e = WIDEN(expected[index]);
    if (a != e && (a == a || e == e) && !(fabs(a - e) < fmax(fabs(e), min_magnitude) * tolerance))
      atomicCAS(has_mismatch, 0, 1);
  }
}"""


@cache
def _compile_kernel(dtype: str) -> cupy.RawKernel:
    widen = f"tw_widen_{dtype}" if dtype in HALVES else ""
    source = (
        f"{get_conversion_definitions('__device__ inline').get(widen, '')}\n"
        f"#define WIDEN(x) {widen}(x)\ntypedef {DTYPE_TABLE[dtype].c_type} T;\n"
        f"enum {{ THREADS = {_THREADS_PER_BLOCK} }};{_SOURCE}"
    )
    return cupy.RawKernel(source, "compare_arrays")


def are_close(
    actual_address: int,
    expected_address: int,
    byte_count: int,
    dtype: str = "uint8",
    min_magnitude: float = 0,
    tolerance: float = 0,
) -> bool:
    """Return whether each pair is equal, both NaN, or within the tolerance.

    The maximum difference is `max(|expected|, min_magnitude) * tolerance`.
    """
    element_count = byte_count // np.dtype(dtype).itemsize
    block_count = min(_MAX_BLOCKS, element_count // _MIN_ELEMENTS_PER_BLOCK + 1)
    stride = block_count * _THREADS_PER_BLOCK
    has_mismatch, device_flag = np.zeros(1, np.int32), cupy.cuda.Memory(4)
    runtime.memset(device_flag.ptr, 0, 4)
    arguments = (
        *map(np.int64, (actual_address, expected_address, element_count, stride)),
        *map(np.float64, (min_magnitude, tolerance)),
        np.int64(device_flag.ptr),
    )
    _compile_kernel(dtype)((block_count,), (_THREADS_PER_BLOCK,), arguments)
    runtime.memcpy(has_mismatch.ctypes.data, device_flag.ptr, 4, runtime.memcpyDefault)
    return not has_mismatch[0]
