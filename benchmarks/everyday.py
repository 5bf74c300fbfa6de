"""Measures the latency of the Python API, the CLI and HTTP: `python -m benchmarks.everyday`.

It starts from an empty store. Run nothing else meanwhile.
"""

import json
import subprocess
import sys
import time
import timeit
from collections.abc import Callable
from datetime import datetime
from functools import partial
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

import numpy as np

import tilewright
from benchmarks.data_directory import temporary_data_directory
from tilewright.local import service_process

PROGRAM = """
import numpy as np
import tilewright

def smooth(grid):
    return (grid[:-2, 1:-1] + grid[2:, 1:-1] + grid[1:-1, :-2] + grid[1:-1, 2:]) / 4

if __name__ == "__main__":
    grid = np.ones((300, 200))
    fast = tilewright.{}
    assert fast(grid)[0, 0] == 1 and fast.match == "exact"
"""
BUDGET_SECONDS = (1, 5, 20)
MATRIX_SIZES = (30, 3000)
SIGNATURE_COUNT = 20
SCALE, OFFSETS = 2.0, np.ones(4)


def add(out, a, b):
    out[:] = a + b


def added(a, b):
    return a + b


def scale_values(values):
    return SCALE * np.abs(values)


def transform_values(values):
    """Its guards cover a helper, a module, a float and an array."""
    return scale_values(values) + OFFSETS


def standardise(x):
    return (x - x.mean(axis=0)) / x.std(axis=0)


def measure_seconds(action: Callable[[], object], repeat_count: int = 1) -> float:
    return median(timeit.repeat(action, number=1, repeat=repeat_count))


def prepare_command(*arguments: object) -> Callable[[], subprocess.CompletedProcess[bytes]]:
    """Return a function that runs the Python interpreter with `arguments`."""
    return partial(
        subprocess.run, [sys.executable, *map(str, arguments)], check=True, capture_output=True
    )


def measure_first_trial(path: Path) -> tuple[float, float]:
    """Return the seconds from launching `tune` until its first trial starts, and until it ends."""
    service_process.stop_service()
    options = "--arg", "grid=float32[90, 80]", "--trials", 1, "--json"
    launch_time = time.time()
    job = json.loads(
        prepare_command("-m", "tilewright", "tune", f"{path}:smooth", *options)().stdout
    )
    with tilewright.Client() as client:
        (trial,) = client.all_trials(job["id"])
    start_seconds = datetime.fromisoformat(job["started_at"]).timestamp() - launch_time
    return start_seconds, start_seconds + trial["elapsed_s"]


def measure_startup(directory: Path) -> None:
    (path := directory / "program.py").write_text(PROGRAM.format("tune(smooth, grid, trials=2)"))
    prepare_command(path)()
    path.write_text(PROGRAM.format("best(smooth, grid)"))
    service_process.stop_service()
    stored_seconds, numpy_seconds = (
        measure_seconds(action, 15)
        for action in (prepare_command(path), prepare_command("-c", "import numpy"))
    )
    print(
        f"A stored kernel in a new process: {stored_seconds:.3f} s, "
        f"{stored_seconds / numpy_seconds:.2f} x `import numpy`"
    )
    print(
        f"`tilewright --help`: "
        f"{measure_seconds(prepare_command('-m', 'tilewright', '--help'), 15):.3f} s"
    )
    start_seconds, end_seconds = map(
        median, zip(*(measure_first_trial(path) for _ in range(5)), strict=True)
    )
    print(
        f"From a stopped service, the first trial: "
        f"begun after {start_seconds:.1f} s, ended {end_seconds:.1f}"
    )


def measure_call_overhead() -> None:
    for kernel, argument_count in ((add, 3), (added, 2), (transform_values, 1)):
        args = [np.ones(4) for _ in range(argument_count)]
        fast, names = tilewright.best(kernel, *args), dict(zip("abc", args, strict=False))
        timer = timeit.Timer(f"fast({', '.join(names)})", globals={"fast": fast, **names})
        print(f"A whole call of `{kernel.__name__}`: {10 * min(timer.repeat(9, 100_000)):.2f} us")


def measure_dispatch() -> None:
    """Print the overhead of calls that alternate between two signatures."""
    arrays = [np.ones(length) for length in range(1, SIGNATURE_COUNT + 1)]
    fast = tilewright.jit(added, dynamic=False)
    for array in arrays:
        fast(array, array)
    for label, (first, second) in (("oldest", arrays[:2]), ("newest", arrays[-2:])):
        names = {"fast": fast, "first": first, "second": second}
        timer = timeit.Timer("fast(first, first); fast(second, second)", globals=names)
        microseconds = 5 * min(timer.repeat(9, 100_000))
        print(f"Alternating the two {label} of {SIGNATURE_COUNT} signatures: {microseconds:.2f} us")


def measure_budget_overrun(x: np.ndarray) -> None:
    overruns = (
        measure_seconds(partial(tilewright.tune, standardise, x, seconds=budget)) - budget
        for budget in BUDGET_SECONDS
    )
    print(
        f"`tune` on {x.shape} for {BUDGET_SECONDS} s is late by",
        *(f"{overrun:.1f}" for overrun in overruns),
    )


def measure_operations(directory: Path, x: np.ndarray) -> None:
    (path := directory / "kernel.py").write_text("def f(x): return np.tanh(x @ x.T).sum(axis=1)")
    spec = f"float64[{x.shape[0]}, {x.shape[1]}]"
    body = {"kernel": {"source": path.read_text()}, "arguments": {"x": spec}}
    cli = partial(prepare_command, "-m", "tilewright")
    with tilewright.Client() as client:
        job = tilewright.tune(path, x, trials=2, seconds=None).job
        actions = {
            "Python: best": partial(tilewright.best, path, x),
            "Python: study": partial(client.study, job),
            **{
                f"HTTP: {operation}": partial(getattr(client, operation), body)
                for operation in ("best", "build", "emit", "space")
            },
            **{
                f"Command: {operation}": cli(operation, path, "--arg", f"x={spec}")
                for operation in ("best", "emit")
            },
            **{f"Command: {operation}": cli(operation, job) for operation in ("show", "trials")},
            "Command: jobs": cli("jobs"),
        }
        times = {name: measure_seconds(action, 3) for name, action in actions.items()}
    times["Command: export"] = measure_seconds(cli("export", job, directory / f"out{len(x)}"))
    print(
        f"On {x.shape}:", ", ".join(f"{name} {duration:.2f} s" for name, duration in times.items())
    )


def main() -> None:
    with temporary_data_directory(), TemporaryDirectory() as directory:
        measure_startup(Path(directory))
        measure_call_overhead()
        measure_dispatch()
        for size in MATRIX_SIZES:
            measure_budget_overrun(x := np.random.default_rng(0).random((size, size)))
            measure_operations(Path(directory), x)


if __name__ == "__main__":
    main()
