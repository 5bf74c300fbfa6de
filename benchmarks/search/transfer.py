"""Compares what `best` returns for a shape between two tuned ones with code tuned for it.

python -m benchmarks.search.transfer [--seconds 10]
"""

import argparse
from collections.abc import Callable
from statistics import geometric_mean

import tilewright
from benchmarks.data_directory import temporary_data_directory
from benchmarks.search.workloads import ShapedCase
from benchmarks.suite.interleaved_timing import compare_binders, create_binder
from benchmarks.timing import get_milliseconds

# A function from a scale to a case, and the smaller, the larger and the middle scale.
SCALED_CASES: list[tuple[Callable[[int], ShapedCase], tuple[int, int, int]]] = [
    (
        lambda n: ShapedCase.from_name("matmul", "float64", (n, n + 30), (n + 30, n - 20)),
        (250, 1100, 610),
    ),
    (
        lambda n: ShapedCase.from_name("heat2d", "float64", (n, n), (n, n), 0.2, 30),
        (500, 1900, 1050),
    ),
    (lambda n: ShapedCase.from_name("softmax", "float32", (2 * n, n)), (400, 3000, 1300)),
    (
        lambda n: ShapedCase.from_name("conv2d", "float32", (4, n, n, n), (3, 3, n, n + 8)),
        (24, 80, 44),
    ),
    (
        lambda n: ShapedCase.from_name("pairwise_distances", "float32", (n, 20), (n, 20)),
        (400, 2600, 1100),
    ),
]


def measure_relative_speed(
    create_case: Callable[[int], ShapedCase], scales: tuple[int, ...], seconds: float
) -> float:
    """Return the speed of the transferred recipe relative to one tuned for the middle scale."""
    *tuned_cases, middle = map(create_case, scales)
    kernel, args = middle.load_module().kernel, middle.create_inputs()
    with temporary_data_directory():
        tuned = tilewright.tune(kernel, *args, seconds=seconds, libraries=[])
    with temporary_data_directory():
        for case in tuned_cases:
            tilewright.tune(kernel, *case.create_inputs(), seconds=seconds, libraries=[])
        retrieved = tilewright.best(kernel, *args)
        ms = get_milliseconds(
            compare_binders(
                middle, {"tuned": create_binder(tuned), "served": create_binder(retrieved)}
            )
        )
    ratio = ms["tuned"] / ms["served"]
    print(f"{middle.name:20}{retrieved.match:9}{ms['served']:8.3f} ms{ratio:6.2f}", flush=True)
    return ratio


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--seconds", type=float, default=10, help="of each search")
    seconds = parser.parse_args().seconds
    ratios = [
        measure_relative_speed(create_case, scales, seconds) for create_case, scales in SCALED_CASES
    ]
    print(f"geometric mean {geometric_mean(ratios):.2f}")


if __name__ == "__main__":
    main()
