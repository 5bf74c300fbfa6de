"""Compares one job on four shapes with a job for each of ten other shapes in their range.

python -m benchmarks.shape_ranges [--kernels matmul] [--shapes 10] [--seconds 60] [--own-seconds 10]
"""

import argparse
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from statistics import geometric_mean

import numpy as np

import tilewright
from benchmarks.data_directory import temporary_data_directory
from benchmarks.search.workloads import ShapedCase
from benchmarks.suite.interleaved_timing import compare_binders, create_binder
from benchmarks.timing import TimingOptions, get_milliseconds

_TIMING_OPTIONS = TimingOptions(round_count=5, round_seconds=0.1)


@dataclass(frozen=True)
class ShapeRange:
    """A function from sizes to a case, and the sizes of the job's examples."""

    create_case: Callable[..., ShapedCase]
    examples: Sequence[tuple[int, ...]]

    def sample_sizes(self, count: int) -> list[list[int]]:
        """Return sizes that are independent and log-uniform between those of the examples."""
        logarithms = np.log(self.examples)
        lower, upper = logarithms.min(axis=0), logarithms.max(axis=0)
        samples = np.random.default_rng(0).uniform(lower, upper, (count, len(lower)))
        sizes: list[list[int]] = np.exp(samples).round().astype(int).tolist()
        return sizes


SHAPE_RANGES = {
    "matmul": ShapeRange(
        lambda m, k, n: ShapedCase.from_name("matmul", "float64", (m, k), (k, n)),
        [(60, 70, 80), (150, 500, 200), (600, 170, 450), (1000, 1100, 1200)],
    ),
    "softmax": ShapeRange(
        lambda rows, columns: ShapedCase.from_name("softmax", "float32", (rows, columns)),
        [(50, 100), (2000, 250), (200, 1500), (4000, 3000)],
    ),
    "heat2d": ShapeRange(
        lambda ny, nx, steps: ShapedCase.from_name(
            "heat2d", "float64", (ny, nx), (ny, nx), 0.2, steps
        ),
        [(100, 120, 20), (250, 700, 60), (800, 300, 30), (1500, 1700, 40)],
    ),
}


def measure_relative_speeds(name: str, options: argparse.Namespace) -> list[float]:
    """Return, for each sampled shape, the speed of the shared code relative to its own job's."""
    shape_range = SHAPE_RANGES[name]
    first, *others = (shape_range.create_case(*sizes) for sizes in shape_range.examples)
    kernel, libraries = first.load_module().kernel, None if options.libraries else []
    with temporary_data_directory():
        shared = tilewright.tune(
            kernel,
            *first.create_inputs(),
            examples=[case.create_inputs() for case in others],
            seconds=options.seconds,
            libraries=libraries,
        )
        case_count = sum(step["step"] == "case" for step in shared.recipe) or 1
        print(f"{name}: {len(shared.trials)} trials, {case_count} cases", flush=True)
    ratios = []
    for sizes in shape_range.sample_sizes(options.shapes):
        case = shape_range.create_case(*sizes)
        # With an empty store, the shape's own job cannot start from another job's recipe.
        with temporary_data_directory():
            own = tilewright.tune(
                kernel, *case.create_inputs(), seconds=options.own_seconds, libraries=libraries
            )
            binders = {"own": create_binder(own), "shared": create_binder(shared)}
            ms = get_milliseconds(compare_binders(case, binders, options=_TIMING_OPTIONS))
        ratios.append(ms["own"] / ms["shared"])
        print(
            f"  {sizes!s:22}own {ms['own']:9.4f} ms  shared {ms['shared']:9.4f} ms"
            f"{ratios[-1]:6.2f}",
            flush=True,
        )
    return ratios


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--kernels", nargs="+", choices=SHAPE_RANGES, default=list(SHAPE_RANGES))
    parser.add_argument("--shapes", type=int, default=10, help="other shapes for each kernel")
    parser.add_argument("--seconds", type=float, default=60, help="of the job on four shapes")
    parser.add_argument("--own-seconds", type=float, default=10, help="of each other shape's job")
    parser.add_argument("--libraries", action="store_true", help="allow vendor libraries")
    options = parser.parse_args()
    for name in options.kernels:
        ratios = measure_relative_speeds(name, options)
        print(f"{name}: geometric mean {geometric_mean(ratios):.2f}, minimum {min(ratios):.2f}")


if __name__ == "__main__":
    main()
