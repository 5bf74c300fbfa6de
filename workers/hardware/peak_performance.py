"""Measures peak arithmetic throughput and memory bandwidth for the roofline model."""

import ctypes
import timeit
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from compiler.analysis.operation_counts import WorkEstimate
from compiler.codegen.artifact import Requirement
from compiler.ir.dtypes import DTYPE_TABLE, FLOATS
from compiler.target import Target
from tilewright.machine.memory import MIN_HUGE_PAGE_ARRAY_BYTES, allocate_pages
from workers.compilation.toolchain import build_library

FOOTPRINTS = tuple(1 << power for power in range(16, 30))
# Settings for a coarse measurement that takes under a second.
QUICK_FOOTPRINTS, QUICK_SECONDS = FOOTPRINTS[::3], 0.02
# Enough independent chains to hide the latency, and few enough for 16 registers.
_CHAIN_COUNT = 12
_STEP_COUNT = 1 << 20
_STREAM_COUNT = 4
_MIN_TRAFFIC_BYTES = 1 << 26

# Each chain has a distinct initial value and contributes to the result, so none is optimized out.
_ARITHMETIC_TEMPLATE = """
{ctype} {dtype}(long step_count) {{
    typedef {ctype} V __attribute__((vector_size(VECTOR_BYTES)));
    {ctype} total = 0;
    #pragma omp parallel num_threads(THREAD_COUNT) reduction(+: total)
    {{
        V a = (V){{0}} + 1 / ({ctype})step_count, b = a + 1, x[CHAIN_COUNT];
        UNROLLED(k, CHAIN_COUNT) x[k] = b + ({ctype})k;
        for (long step = 0; step < step_count; step++)
            UNROLLED(k, CHAIN_COUNT) x[k] = x[k] * a + b;
        UNROLLED(k, CHAIN_COUNT) a += x[k];
        UNROLLED(lane, VECTOR_BYTES / sizeof total) total += a[lane];
    }}
    return total;
}}
"""
_TRAFFIC_TEMPLATE = """
long {name}(char *data, long byte_count, long pass_count) {{
    typedef long V __attribute__((vector_size(VECTOR_BYTES)));
    long length = byte_count / VECTOR_BYTES / THREAD_COUNT / STREAM_COUNT, total = 0;
    #pragma omp parallel for num_threads(THREAD_COUNT) reduction(+: total)
    for (int thread = 0; thread < THREAD_COUNT; thread++) {{
        V *chunk = (V *)data + thread * STREAM_COUNT * length;
        V x[STREAM_COUNT] = {{0}}, sum = {{0}};
        for (long pass = 0; pass < pass_count; pass++) {{
            for (long i = 0; i < length; i++) UNROLLED(k, STREAM_COUNT) {statement};
            __asm__ volatile("" ::: "memory");
        }}
        UNROLLED(k, STREAM_COUNT) sum += x[k];
        UNROLLED(lane, VECTOR_BYTES / sizeof total) total += sum[lane];
    }}
    return total;
}}
"""
# Each access pattern's C statement, and its number of transfers per byte.
_ACCESS_PATTERNS = {
    "load": ("x[k] += chunk[k * length + i]", 1),
    "update": ("chunk[k * length + i] += 1", 2),
}


@dataclass(frozen=True)
class PeakPerformance:
    """FLOP/s by dtype, and bytes per second by footprint, since small data stays in a cache."""

    flops: dict[str, float]
    bandwidths: dict[int, float]

    def get_bandwidth(self, work: WorkEstimate) -> float:
        """Return the bandwidth of the largest measured footprint that is at most that of `work`."""
        footprints = [size for size in self.bandwidths if size <= work.footprint]
        return self.bandwidths[max(footprints, default=min(self.bandwidths))]

    def compute_time_bounds(self, work: WorkEstimate) -> dict[str, float]:
        """Return the lower bounds, in milliseconds, that compute and memory put on `work`."""
        seconds = sum(count / self.flops[dtype] for dtype, count in work.operations.items())
        return {"compute": 1000 * seconds, "memory": 1000 * work.bytes / self.get_bandwidth(work)}


def measure_peaks(
    target: Target, footprints: tuple[int, ...] = FOOTPRINTS, duration_seconds: float = 0.15
) -> PeakPerformance:
    """Measure on all cores. Each peak is that of the fastest call within `duration_seconds`."""
    with TemporaryDirectory() as directory:
        path, source = Path(directory, "peaks.so"), _generate_source(target)
        build_library(source, path, target.architecture, requirements=[Requirement.OPENMP])
        library = ctypes.CDLL(str(path))
    vector_bytes = target.architecture.vector_bytes

    def measure_rate(work_per_call: int, function: Callable[..., object], *args: int) -> float:
        run = partial(function, *map(ctypes.c_long, args))
        first_seconds = timeit.timeit(run, number=1)
        repeat_count = 1 + int(duration_seconds / first_seconds)
        return work_per_call / min(timeit.repeat(run, number=1, repeat=repeat_count))

    def measure_bandwidth(size: int) -> float:
        data = np.frombuffer(allocate_pages(size, size >= MIN_HUGE_PAGE_ARRAY_BYTES), np.uint8)
        data.fill(1)
        address = data.ctypes.data
        pass_count = max(1, _MIN_TRAFFIC_BYTES // size)
        return max(
            measure_rate(
                transfer_count * size * pass_count, library[name], address, size, pass_count
            )
            for name, (_, transfer_count) in _ACCESS_PATTERNS.items()
        )

    processed_bytes = 2 * _STEP_COUNT * _CHAIN_COUNT * target.threads * vector_bytes
    flops = {
        dtype: measure_rate(
            processed_bytes // np.dtype(dtype).itemsize, library[dtype], _STEP_COUNT
        )
        for dtype in FLOATS
    }
    return PeakPerformance(flops, {size: measure_bandwidth(size) for size in footprints})


def _generate_source(target: Target) -> str:
    macros = {
        "VECTOR_BYTES": target.architecture.vector_bytes,
        "THREAD_COUNT": target.threads,
        "CHAIN_COUNT": _CHAIN_COUNT,
        "STREAM_COUNT": _STREAM_COUNT,
        "UNROLLED(k, count)": '_Pragma("GCC unroll 16") for (int k = 0; k < count; k++)',
    }
    return "".join(
        [
            *(f"#define {name} {value}\n" for name, value in macros.items()),
            *(
                _ARITHMETIC_TEMPLATE.format(dtype=dtype, ctype=DTYPE_TABLE[dtype].c_type)
                for dtype in FLOATS
            ),
            *(
                _TRAFFIC_TEMPLATE.format(name=name, statement=pattern[0])
                for name, pattern in _ACCESS_PATTERNS.items()
            ),
        ]
    )
