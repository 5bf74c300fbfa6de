"""Runs the GPU tests, tunes the benchmark kernels, and times them beside their peers.

    python -m benchmarks.gpu [--only NAME,...] [--trials 24] [--skip-tests]

It needs the `cuda` extra, Numba for the expected results of scalar loops, and PyTorch if
`torch.compile` is to take part. Each kernel has a process, so that references and builds run in
parallel; only one at a time runs trials. The final timings begin when all are ready. A time is the
median of rounds that each call for 30 ms on arrays that are on the GPU already, and then wait
for it. No contender uses TF32.
"""

import argparse
import subprocess
import sys
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

from benchmarks.data_directory import temporary_data_directory
from benchmarks.gpu.cases import CASES
from benchmarks.gpu.measurement import COLUMNS, benchmark_case, measure_copy_rate
from workers.hardware.gpu import detect_gpu_target


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--only", type=lambda text: text.split(","), default=list(CASES))
    parser.add_argument("--trials", type=int, default=24, help="of each job; 0 for no job")
    parser.add_argument("--skip-tests", action="store_true")
    options = parser.parse_args()
    if unknown := sorted({*options.only} - CASES.keys()):
        parser.error(f"no such kernel: {', '.join(unknown)}")
    tests = [sys.executable, "-m", "pytest", "-q", "-m", "gpu", "--numprocesses=auto", "tests/cuda"]
    test_status = 0 if options.skip_tests else subprocess.call(tests)
    context, target, copy_rate = get_context("spawn"), detect_gpu_target(), measure_copy_rate()
    with (
        temporary_data_directory(),
        context.Manager() as manager,
        ProcessPoolExecutor(len(options.only), context) as pool,
    ):
        shared = options.trials, copy_rate, manager.Lock(), manager.Barrier(len(options.only))
        futures = [pool.submit(benchmark_case, name, *shared) for name in options.only]
        rows = [str(future.exception() or future.result()) for future in futures]
    print(
        f"\n{target.model}, {target.compiler}, copies at {copy_rate / 1e6:.0f} GB/s; times in ms\n"
    )
    print(f"| {' | '.join(COLUMNS)} |", "| --- |" + " --: |" * (len(COLUMNS) - 1), *rows, sep="\n")
    sys.exit(test_status)


if __name__ == "__main__":
    main()
