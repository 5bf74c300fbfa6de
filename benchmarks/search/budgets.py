"""Measures the speed after no search and after a short one, relative to a long search.

    python -m benchmarks.search.budgets [--only NAME,...] [--short 10] [--long 60]

Each search starts from an empty store. The times that the jobs report are compared with a timing in
other processes. Kernels with scalar loops are checked against Numba, from the `peers` extra.
"""

import argparse
from statistics import geometric_mean, median

import tilewright
from benchmarks.data_directory import temporary_data_directory
from benchmarks.search.workloads import KERNEL_DIRECTORY
from benchmarks.suite.cases import Case
from benchmarks.suite.interleaved_timing import compare_binders, create_binder
from benchmarks.timing import TimingOptions, get_milliseconds

TIMING_OPTIONS = TimingOptions(round_count=7, round_seconds=0.2)


def measure_case(case: Case, short_seconds: float, long_seconds: float) -> list[float]:
    """Return the two relative speeds, and the long job's reported time / the measured time."""
    kernel, args = case.load_module().kernel, case.create_inputs()
    with temporary_data_directory():
        variants = {"none": tilewright.best(kernel, *args)}
        variants["short"] = tilewright.tune(kernel, *args, seconds=short_seconds, libraries=[])
    with temporary_data_directory():
        variants["long"] = tuned = tilewright.tune(
            kernel, *args, seconds=long_seconds, libraries=[]
        )
        binders = {name: create_binder(compiled) for name, compiled in variants.items()}
        ms = get_milliseconds(compare_binders(case, binders, options=TIMING_OPTIONS))
        trial_count = len(tuned.trials)
    assert tuned.ms
    ratios = [ms["long"] / ms["none"], ms["long"] / ms["short"], tuned.ms / ms["long"]]
    cells = [case.name, f"{ms['long']:.3g}", trial_count, *(f"{ratio:.2f}" for ratio in ratios)]
    print("|", " | ".join(map(str, cells)), "|", flush=True)
    return ratios


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    kernel_names = sorted(path.stem for path in KERNEL_DIRECTORY.glob("[!_]*.py"))
    parser.add_argument("--only", type=lambda text: text.split(","), default=kernel_names)
    parser.add_argument("--size", choices=["tiny", "small", "large"], default="large")
    parser.add_argument("--short", type=float, default=10)
    parser.add_argument("--long", type=float, default=60)
    options = parser.parse_args()
    if unknown := sorted({*options.only} - {*kernel_names}):
        parser.error(f"no such kernel: {', '.join(unknown)}")
    short_seconds, long_seconds = options.short, options.long
    print(
        f"| kernel | ms after {long_seconds:g} s | trials | "
        f"no search | {short_seconds:g} s | reported / timed |"
    )
    print("| --- | --: | --: | --: | --: | --: |")
    cases = [Case(KERNEL_DIRECTORY / f"{name}.py", options.size) for name in options.only]
    columns = list(
        zip(*(measure_case(case, short_seconds, long_seconds) for case in cases), strict=True)
    )
    means = " | ".join(f"{geometric_mean(column):.2f}" for column in columns)
    print(f"| geometric mean | | | {means} |")
    errors = [abs(ratio - 1) for ratio in columns[-1]]
    accurate_count = sum(error <= 0.05 for error in errors)
    print(
        f"\nReported times: {accurate_count} of {len(errors)} within 5%, "
        f"median {median(errors):.1%}"
    )


if __name__ == "__main__":
    main()
