"""Times the programs of benchmarks/applications at "large": `make benchmark-applications`.

Each is checked against CPython, and timed beside it and beside its port to Numba, if it has one.
Run nothing else meanwhile.
"""

from argparse import ArgumentParser
from collections.abc import Callable
from copy import deepcopy
from functools import partial
from pathlib import Path
from statistics import geometric_mean
from typing import Any

import tilewright
from benchmarks.coverage import check_outcome, create_inputs, load_program, record_outcome
from benchmarks.data_directory import temporary_data_directory
from benchmarks.timing import TimingOptions, Workload, compare_contenders, get_milliseconds

APPLICATION_DIRECTORY = Path(__file__).with_name("applications")
_TIMING_OPTIONS = TimingOptions(round_count=5, round_seconds=0.2)


def load_python_kernel(program: Any, path: Path) -> Any:
    return program.kernel


def load_numba_kernel(program: Any, path: Path) -> Any:
    return load_program(path.parent / "numba_ports" / path.name).kernel


def load_tuned_kernel(program: Any, path: Path) -> Any:
    return tilewright.best(program.kernel, *create_inputs(program, "large"))


def prepare_workload(load_kernel: Callable[[Any, Path], Any], path: Path) -> Workload:
    """Check one contender's outcome and return its workload, in the contender's process."""
    program = load_program(path)
    inputs, kernel = create_inputs(program, "large"), load_kernel(program, path)
    check_outcome(record_outcome(kernel, inputs), record_outcome(program.kernel, inputs))
    args = list(inputs)

    # A program may update its arguments, and would then do other work in the next run.
    def restore_arguments() -> None:
        args[:] = deepcopy(inputs)

    return Workload(lambda: kernel(*args), restore_arguments)


def measure_program(path: Path, seconds: float) -> dict[str, float]:
    """Return each contender's milliseconds, with `seconds` of search for Tilewright."""
    program = load_program(path)
    loaders = {"CPython": load_python_kernel, "Tilewright": load_tuned_kernel}
    if (path.parent / "numba_ports" / path.name).exists():
        loaders["Numba"] = load_numba_kernel
    with temporary_data_directory():
        if seconds:
            tilewright.tune(program.kernel, *create_inputs(program, "large"), seconds=seconds)
        contenders = {name: partial(prepare_workload, load, path) for name, load in loaders.items()}
        return get_milliseconds(compare_contenders(contenders, options=_TIMING_OPTIONS))


def main() -> None:
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help="by default, all programs")
    parser.add_argument("--seconds", type=float, default=15, help="of each search; 0 for none")
    options = parser.parse_args()
    print("| Program | CPython ms | Numba ms | Tilewright ms | Speed-up over CPython |")
    print("| --- | --: | --: | --: | --: |")
    ratios = []
    for name in options.names or sorted(path.stem for path in APPLICATION_DIRECTORY.glob("*.py")):
        ms = measure_program(APPLICATION_DIRECTORY / f"{name}.py", options.seconds)
        ratios.append(ms["CPython"] / ms["Tilewright"])
        cells = (
            f"{ms[key]:.1f}" if key in ms else "" for key in ("CPython", "Numba", "Tilewright")
        )
        print(f"| `{name}` | {' | '.join(cells)} | {ratios[-1]:.1f} |", flush=True)
    print(f"Geometric mean: {geometric_mean(ratios):.1f}")


if __name__ == "__main__":
    main()
