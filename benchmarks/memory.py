"""Measures the peak memory of kernels whose intermediates would be far larger than their arguments.

python -m benchmarks.memory [--seconds 5]
"""

import argparse
import multiprocessing
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np

import tilewright
from benchmarks.data_directory import temporary_data_directory
from benchmarks.kernels import pairwise_distances

DIALECT_PATH = Path(__file__).parents[1] / "tests/compiler/programs/dialect.py"


def create_dialect_matmul_case():
    shapes = [(1000, 1100), (1100, 1200), (1000, 1200)]
    return DIALECT_PATH, "matmul", [np.random.default_rng(0).random(shape) for shape in shapes]


def create_distances_case():
    args = pairwise_distances.inputs("large", np.random.default_rng(0))
    return Path(pairwise_distances.__file__), "kernel", args


def read_status_kilobytes(field):
    lines = Path("/proc/self/status").read_text().splitlines()
    return next(int(line.split()[1]) for line in lines if line.startswith(field))


def measure_memory_ratio(create_case, seconds):
    """Return (arguments + a call's peak memory growth) / (arguments + result), in bytes."""
    path, function, args = create_case()
    compiled = tilewright.tune(path, *args, function=function, seconds=seconds)
    # Reset the peak resident set size, VmHWM.
    Path("/proc/self/clear_refs").write_text("5")
    initial_kilobytes = read_status_kilobytes("VmRSS")
    result = compiled(*args)
    argument_bytes = sum(array.nbytes for array in args)
    return (argument_bytes + 1024 * (read_status_kilobytes("VmHWM") - initial_kilobytes)) / (
        argument_bytes + getattr(result, "nbytes", 0)
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--seconds", type=float, default=5)
    seconds = parser.parse_args().seconds
    with temporary_data_directory():
        cases = {"dialect_matmul": create_dialect_matmul_case, "distances": create_distances_case}
        for name, create_case in cases.items():
            with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
                ratio = pool.submit(measure_memory_ratio, create_case, seconds).result()
            print(f"{name}: {ratio:.2f} times its arguments and results")


if __name__ == "__main__":
    main()
