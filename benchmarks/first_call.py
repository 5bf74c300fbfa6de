"""Measures the time to a first result, beside Numba: `make benchmark-first-call`.

Each measurement is a new process with an empty data directory, so it includes Python's start-up,
the imports and the start of the service. Run nothing else meanwhile.
"""

import argparse
import compileall
import re
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

from benchmarks.data_directory import temporary_data_directory

DECORATOR_IMPORTS = {
    "Tilewright": "from tilewright import jit",
    "Numba": "from numba import njit as jit",
}
# Numba compiles no call of an undecorated helper, and Tilewright inlines a decorated one too.
PROGRAM = """
import time
import numpy as np
{decorator_import}

random = np.random.default_rng(0)
{definitions}
results = []
for function, arguments in calls:
    results.append(function(*arguments))
    print(time.monotonic())
for (function, arguments), result in zip(calls, results):
    np.testing.assert_allclose(result, function.py_func(*arguments), rtol=1e-3, atol=1e-3)
"""
SMALL_KERNELS = """
@jit
def compute_distances(points, center):
    count, length = points.shape
    distances = np.empty(count)
    for i in range(count):
        total = 0.0
        for j in range(length):
            difference = points[i, j] - center[j]
            total += difference * difference
        distances[i] = np.sqrt(total)
    return distances

@jit
def smooth_grid(grid, weight):
    rows, columns = grid.shape
    result = np.zeros((rows, columns))
    for i in range(1, rows - 1):
        for j in range(1, columns - 1):
            vertical = grid[i - 1, j] + grid[i + 1, j]
            horizontal = grid[i, j - 1] + grid[i, j + 1]
            neighbors = 0.25 * (vertical + horizontal)
            result[i, j] = weight * neighbors + (1 - weight) * grid[i, j]
    return result

grid = random.random((300, 200))
calls = [(compute_distances, (grid, grid[0].copy())), (smooth_grid, (grid, 0.5))]
"""
NETWORK = """
@jit
def dense(x, w, b):
    return x @ w + b

@jit
def residual_block(x, w1, b1, w2, b2):
    return x + dense(np.maximum(dense(x, w1, b1), np.float32(0)), w2, b2)

@jit
def network(x, W1, B1, W2, B2):
{body}
    return x

shapes = [(32, 64), *[({layer_count}, 64, 64), ({layer_count}, 64)] * 2]
calls = [(network, [(0.03 * random.standard_normal(shape)).astype("float32") for shape in shapes])]
"""
LAYER_COUNT = 100
LAYER_CALL = "x = residual_block(x, W1[{0}], B1[{0}], W2[{0}], B2[{0}])"


@dataclass(frozen=True)
class Case:
    """A program's `definitions`, and a row label for each of its calls."""

    definitions: str
    labels: tuple[str, ...]


def create_network_case(body: str, style: str) -> Case:
    definitions = NETWORK.format(body=body, layer_count=LAYER_COUNT)
    return Case(definitions, (f"{LAYER_COUNT} residual layers {style}",))


CASES = (
    Case(SMALL_KERNELS, ("First result of a ten-line kernel", "A further new kernel")),
    create_network_case(
        f"    for i in range({LAYER_COUNT}):\n        {LAYER_CALL.format('i')}", "in a loop"
    ),
    create_network_case(
        "\n".join(f"    {LAYER_CALL.format(index)}" for index in range(LAYER_COUNT)),
        "one after another",
    ),
)


def measure_calls(case: Case, decorator_import: str) -> list[float]:
    """Return the seconds from a process's start to its first result, and between its results."""
    with TemporaryDirectory() as directory, temporary_data_directory():
        path = Path(directory, "program.py")
        path.write_text(
            PROGRAM.format(decorator_import=decorator_import, definitions=case.definitions)
        )
        start_time = time.monotonic()
        output = subprocess.check_output([sys.executable, path], text=True)
    end_times = list(map(float, output.split()))
    return [end - start for start, end in zip([start_time, *end_times], end_times, strict=False)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=5, help="The figures are their medians.")
    round_count = parser.parse_args().rounds
    # An installer compiles the bytecode of a package, but not that of a checkout.
    compileall.compile_dir(Path(__file__).parents[1], quiet=1, rx=re.compile(r"/\.venv/"))
    print(f"| Seconds | {' | '.join(DECORATOR_IMPORTS)} |\n| --- | --: | --: |")
    for case in CASES:
        rounds = [
            [measure_calls(case, statement) for statement in DECORATOR_IMPORTS.values()]
            for _ in range(round_count)
        ]
        for index, label in enumerate(case.labels):
            medians = (median(run[index] for run in runs) for runs in zip(*rounds, strict=True))
            print(f"| {label} | {' | '.join(f'{value:.2f}' for value in medians)} |", flush=True)


if __name__ == "__main__":
    main()
