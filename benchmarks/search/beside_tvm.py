"""Compares Tilewright's code after a short search with TVM MetaSchedule's after a long one.

    python -m benchmarks.search.beside_tvm [--seconds 150] [--only NAME,...]

It needs the `tvm` extra. Tilewright's time counts from a stopped service to callable code.
"""

import argparse
import time
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import tilewright
from benchmarks.data_directory import temporary_data_directory
from benchmarks.search import metaschedule
from benchmarks.search.workloads import ShapedCase
from benchmarks.suite.interleaved_timing import compare_binders, create_binder
from benchmarks.timing import get_milliseconds

WORKLOADS = {
    "matmul": ShapedCase.from_name("matmul", "float64", (1000, 1100), (1100, 1200)),
    "matmul32": ShapedCase.from_name("matmul", "float32", (1024, 1024), (1024, 1024)),
    "conv2d": ShapedCase.from_name("conv2d", "float32", (4, 56, 56, 64), (3, 3, 64, 64)),
    "softmax": ShapedCase.from_name("softmax", "float32", (4096, 1000)),
}
# Tilewright's budget relative to TVM's. With service startup, the total stays below a tenth.
SEARCH_FRACTION = 0.05


def benchmark_workload(name: str, seconds: float) -> str:
    """Tune the workload with both systems, and return its Markdown table row."""
    case = WORKLOADS[name]
    kernel, args = case.load_module().kernel, case.create_inputs()
    with TemporaryDirectory() as directory:
        tvm_trial_count, tvm_seconds = metaschedule.tune_case(
            case, seconds, library := Path(directory, "tvm.so")
        )
        with temporary_data_directory():
            start_time = time.monotonic()
            default = tilewright.best(kernel, *args)
            tuned = tilewright.tune(kernel, *args, seconds=SEARCH_FRACTION * seconds, libraries=[])
            tilewright_seconds = time.monotonic() - start_time
            binders = {"computed": create_binder(default), "tuned": create_binder(tuned)}
            ms = get_milliseconds(
                compare_binders(
                    case, binders | {"tvm": partial(metaschedule.bind_library, library)}
                )
            )
    return (
        f"| {name} | {tvm_seconds:.0f} s, {tvm_trial_count} trials | {ms['tvm']:.3g} "
        f"| {tilewright_seconds:.1f} s "
        f"| {ms['tuned']:.3g} | {ms['tvm'] / ms['tuned']:.2f} | {ms['tvm'] / ms['computed']:.2f} |"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--seconds", type=float, default=150, help="of TVM's search")
    parser.add_argument("--only", type=lambda text: text.split(","), default=list(WORKLOADS))
    options = parser.parse_args()
    if unknown := sorted({*options.only} - {*WORKLOADS}):
        parser.error(f"no such workload: {', '.join(unknown)}")
    print("| workload | TVM took | ms | Tilewright took | ms | speed-up | with no search |")
    print("| --- | --: | --: | --: | --: | --: | --: |")
    for name in options.only:
        print(benchmark_workload(name, options.seconds), flush=True)


if __name__ == "__main__":
    main()
