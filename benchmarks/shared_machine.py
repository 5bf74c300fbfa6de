"""Times the suite's default schedules on a busy machine, and the thread control on a quiet one.

    python -m benchmarks.shared_machine [--size small] [--only NAME,...]

Busy: with three spinning processes for each CPU, a call's mean time over that of the same recipe
with no parallel step. Quiet: the median time over that of the same code with a fixed thread count
and no clocks, in alternating rounds.
"""

import argparse
import os
import re
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from statistics import geometric_mean, median
from tempfile import TemporaryDirectory

import numpy as np

from benchmarks.search.workloads import KERNEL_DIRECTORY
from benchmarks.suite.cases import Case
from compiler.codegen.artifact import GeneratedModule
from compiler.pipeline import emit_kernel
from compiler.scheduling.steps.loop.annotate import Parallel
from search_spaces.space import SearchSpace
from workers.compilation.builder import Builder
from workers.execution import entry_points
from workers.execution.guarded_array import GuardedArray
from workers.hardware.cpu import detect_host_target

BUSY_PROCESSES_PER_CPU, BUSY_SECONDS = 3, 2.0
QUIET_ROUND_COUNT, QUIET_ROUND_SECONDS = 15, 0.03
_SPIN_SCRIPT = "import os\nparent = os.getppid()\nwhile os.getppid() == parent: sum(range(10**6))"

type TimedCall = Callable[[], float]


def remove_thread_control(unit: GeneratedModule) -> GeneratedModule:
    source = re.sub(r"tw_begin_loop\(&tw_this_loop, (\d+)\)", r"\1", unit.source)
    source = re.sub(r"(?m)^ *(long tw_share_start|tw_end_\w+\(&).*\n", "", source)
    return replace(unit, source=source)


def build_variants(case: Case, directory: Path) -> dict[str, TimedCall]:
    """Return functions that run the case on the same memory, and return the seconds of the run."""
    target, program, arguments = detect_host_target(), case.build_program(), case.create_inputs()
    space = SearchSpace(program, target)
    recipe = space.build_recipe(space.initial_points[0])
    units = {
        "default": (default := emit_kernel(program, recipe, target)),
        "fixed": remove_thread_control(default),
        "serial": emit_kernel(
            program, [step for step in recipe if type(step) is not Parallel], target
        ),
    }
    entries = default.manifest.arrays
    arrays = [GuardedArray(entry.shape, entry.dtype) for entry in entries]
    scratch_bytes = max(unit.manifest.scratch_bytes for unit in units.values())
    scratch, scalars, restorers = GuardedArray((scratch_bytes,), "uint8", 0), [], []
    for parameter, value in zip(default.manifest.parameters, arguments, strict=False):
        scalars += [] if parameter.scalar is None else [value]
        if parameter.array is not None:
            np.copyto(arrays[parameter.array].array, value)
            if entries[parameter.array].written:
                restorers.append(arrays[parameter.array].create_restorer(value))

    def bind_variant(name: str) -> TimedCall:
        library = directory / f"{case.name}_{name}.so"
        Builder(directory, target.architecture).build(
            replace(units[name], object_sources=()), library
        )
        run = entry_points.bind_kernel(
            library, [array.address for array in arrays], scalars, scratch.address
        )

        def time_call(memory: object = (arrays, scratch)) -> float:
            for restore in restorers:
                restore()
            start = time.perf_counter()
            run()
            return time.perf_counter() - start

        time_call()
        return time_call

    return {name: bind_variant(name) for name in units}


def measure_mean_seconds(time_call: TimedCall, seconds: float) -> float:
    deadline, times = time.perf_counter() + seconds, [time_call()]
    while time.perf_counter() < deadline:
        times.append(time_call())
    return sum(times) / len(times)


@contextmanager
def keep_cpus_busy() -> Iterator[None]:
    process_count = BUSY_PROCESSES_PER_CPU * len(os.sched_getaffinity(0))
    processes = [
        subprocess.Popen([sys.executable, "-S", "-c", _SPIN_SCRIPT]) for _ in range(process_count)
    ]
    try:
        yield
    finally:
        for process in processes:
            process.kill()
            process.wait()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--size", choices=("small", "large"), default="small")
    names = sorted(path.stem for path in KERNEL_DIRECTORY.glob("*.py"))
    parser.add_argument("--only", type=lambda text: text.split(","), default=names)
    options, quiet_ratios, busy_ratios = parser.parse_args(), [], []
    print("| kernel | quiet | busy |\n| --- | --: | --: |")
    for name in options.only:
        with TemporaryDirectory() as directory:
            variants = build_variants(
                Case(KERNEL_DIRECTORY / f"{name}.py", options.size), Path(directory)
            )
        ratios = [
            measure_mean_seconds(variants["default"], QUIET_ROUND_SECONDS)
            / measure_mean_seconds(variants["fixed"], QUIET_ROUND_SECONDS)
            for _ in range(QUIET_ROUND_COUNT)
        ]
        quiet_ratios.append(median(ratios))
        with keep_cpus_busy():
            busy_ratios.append(
                measure_mean_seconds(variants["default"], BUSY_SECONDS)
                / measure_mean_seconds(variants["serial"], BUSY_SECONDS)
            )
        print(f"| {name} | {quiet_ratios[-1]:.3f} | {busy_ratios[-1]:.2f} |", flush=True)
    for title, ratios in (("quiet", quiet_ratios), ("busy", busy_ratios)):
        print(f"{title}: geometric mean {geometric_mean(ratios):.3f}, worst {max(ratios):.2f}")


if __name__ == "__main__":
    main()
