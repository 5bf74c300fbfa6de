"""Measures code with run-time sizes: `python -m benchmarks.runtime_sizes [SECTION]...`.

`builds` counts the builds for 30 random shapes, `overhead` times a call, and `speed` compares with
fixed-size code at "large". `search` does so after a job for each, and is not run by default.
Each section starts from an empty store. It needs Numba. Run nothing else meanwhile.
"""

import argparse
import ast
import time
import timeit
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from copy import deepcopy
from functools import partial
from itertools import islice
from math import log
from pathlib import Path
from statistics import geometric_mean, median
from typing import Any

import numba
import numpy as np

import tilewright
from benchmarks.data_directory import temporary_data_directory
from benchmarks.suite.cases import Arguments, Case
from benchmarks.suite.comparison import ReferenceResult
from benchmarks.suite.peers import bind_numba
from benchmarks.timing import Workload, measure_call_seconds

KERNEL_DIRECTORY = Path(__file__).with_name("kernels")
SHAPE_COUNT = 30
ROUND_COUNT, ROUND_SECONDS = 5, 0.08
# The second example of a job with run-time sizes, relative to "large".
EXAMPLE_SCALE = 0.9


def create_inputs(case: Case, choose_size: Callable[[Mapping[str, int]], int]) -> Arguments:
    """Return the kernel's inputs with other sizes.

    `choose_size` maps the values that a size has in the table of `inputs` to its new value.
    """

    def combine_entries(entries: Mapping[str, Any]) -> Any:
        if isinstance(entries["tiny"], int):
            return choose_size(entries)
        columns = zip(*entries.values(), strict=True)
        return tuple(combine_entries(dict(zip(entries, items, strict=True))) for items in columns)

    tree = ast.parse(case.path.read_text())
    (table,) = (node for node in ast.walk(tree) if isinstance(node, ast.Dict))
    sizes = combine_entries(ast.literal_eval(table))
    table.keys, table.values = [ast.Constant("other")], [ast.Constant(sizes)]
    namespace: dict[str, Any] = {}
    exec(compile(ast.fix_missing_locations(tree), case.path, "exec"), namespace)
    return tuple(namespace["inputs"]("other", np.random.default_rng(0)))


def generate_random_inputs(case: Case, seed: int) -> Iterator[Arguments]:
    """Yield inputs whose sizes are log-uniform from "tiny" to "small", or to twice "tiny"."""
    rng = np.random.default_rng(seed)

    def draw_size(sizes: Mapping[str, int]) -> int:
        maximum = max(sizes["small"], 2 * sizes["tiny"])
        return round(np.exp(rng.uniform(log(sizes["tiny"]), log(maximum))))

    while True:
        # Not every combination of sizes is valid for a generator.
        with suppress(ValueError):
            yield create_inputs(case, draw_size)


def measure_total_seconds(function: Callable[..., Any], calls: list[Arguments]) -> float:
    calls, start_time = deepcopy(calls), time.perf_counter()
    for args in calls:
        function(*args)
    return time.perf_counter() - start_time


def measure_numba_seconds(case: Case, calls: list[Arguments]) -> str:
    module, start_time = case.load_module(), time.perf_counter()
    try:
        bind_numba(module, calls[0], Path())
        compile_seconds = time.perf_counter() - start_time
        return f"{compile_seconds + measure_total_seconds(module.kernel, calls):.1f} s"
    except numba.core.errors.NumbaError, ImportError:
        return "rejected"


def measure_builds(cases: list[Case], seed: int) -> None:
    print(f"{SHAPE_COUNT} random shapes:    builds   Tilewright      Numba")
    with temporary_data_directory():
        # Neither column includes start-up.
        for decorate in (tilewright.jit, numba.njit):
            decorate(add_arrays)(np.ones(1), np.ones(1))
        for case in cases:
            calls = list(islice(generate_random_inputs(case, seed), SHAPE_COUNT))
            fast = tilewright.jit(case.load_module().kernel)
            seconds = measure_total_seconds(fast, calls)
            smallest = min(calls[2:], key=lambda args: sum(map(np.size, args)))
            reference = ReferenceResult.record(fast.py_func, smallest)
            reference.check(fast(*(after := deepcopy(smallest))), smallest, after)
            print(
                f"{case.name:<21} {len(fast.signatures):>5} {seconds:>10.1f} s "
                f"{measure_numba_seconds(case, calls):>10}",
                flush=True,
            )


def add_arrays(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    return first + second


def measure_overhead() -> None:
    arrays = [np.ones((row_count, 2)) for row_count in range(2, 2 + SHAPE_COUNT)]
    functions = {
        "fixed sizes": tilewright.jit(dynamic=False)(add_arrays),
        "run-time sizes": tilewright.jit(add_arrays),
        "Numba": numba.njit(add_arrays),
    }
    with temporary_data_directory():
        for label, function in functions.items():
            times = []
            # The first call builds a fixed-size variant, which the timed calls do not use.
            function(np.ones((1000, 2)), np.ones((1000, 2)))
            for operands in (arrays[:1] * SHAPE_COUNT, arrays[:4] * (SHAPE_COUNT // 4)):
                names = {"function": function, "operands": operands}
                timer = timeit.Timer("for x in operands: function(x, x)", globals=names)
                times.append(1000 * min(timer.repeat(9, 1000)) / len(operands))
            print(f"A call, {label}: {times[0]:.2f} us, or {times[1]:.2f} us with changing shapes")


def compare_speeds(functions: list[Callable[..., Any]], args: Arguments) -> list[float]:
    """Return the median seconds of each function, timed in interleaved rounds."""
    rounds = [
        [
            median(measure_call_seconds(Workload(partial(function, *args)), ROUND_SECONDS))
            for function in functions
        ]
        for _ in range(ROUND_COUNT)
    ]
    return list(map(median, zip(*rounds, strict=True)))


def compile_without_search(case: Case, args: Arguments) -> list[Callable[..., Any]]:
    """Return fixed-size code, and code that has been generalised by two small calls."""
    kernel = case.load_module().kernel
    general = tilewright.jit(kernel)
    for size in ("tiny", "small"):
        general(*Case(case.path, size).create_inputs())
    return [tilewright.best(kernel, *args), general]


def compile_with_search(seconds: float, case: Case, args: Arguments) -> list[Callable[..., Any]]:
    """Return the results of a job with fixed sizes and of one with run-time sizes."""
    other_example = create_inputs(case, lambda sizes: round(sizes["large"] * EXAMPLE_SCALE))
    functions: list[Callable[..., Any]] = []
    for examples in ([], [other_example]):
        # Neither job may start from the other's recipe.
        with temporary_data_directory():
            kernel = case.load_module().kernel
            functions.append(tilewright.tune(kernel, *args, examples=examples, seconds=seconds))
    return functions


def measure_speed(
    title: str,
    cases: list[Case],
    compile_pair: Callable[[Case, Arguments], list[Callable[..., Any]]],
) -> None:
    print(f"{title:<21}    fixed ms  run-time ms  relative speed")
    ratios = {}
    with temporary_data_directory():
        for case in cases:
            args = case.create_inputs()
            fixed, general = compare_speeds(compile_pair(case, args), args)
            ratios[case.name] = fixed / general
            print(
                f"{case.name:<21} {1000 * fixed:>11.2f} {1000 * general:>12.2f} "
                f"{fixed / general:>15.2f}",
                flush=True,
            )
    slowest = min(ratios, key=ratios.__getitem__)
    print(
        f"Geometric mean: {geometric_mean(ratios.values()):.2f}. "
        f"Minimum: {ratios[slowest]:.2f} ({slowest})."
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sections", nargs="*", choices=["builds", "overhead", "speed", "search"])
    parser.add_argument("--kernels", nargs="+", metavar="NAME", help="by default, all")
    parser.add_argument("--seconds", type=float, default=30, help="the budget of each job")
    parser.add_argument("--seed", type=int, default=0, help="for the random shapes")
    options = parser.parse_args()
    names = options.kernels or sorted(path.stem for path in KERNEL_DIRECTORY.glob("*.py"))
    cases = [Case(KERNEL_DIRECTORY / f"{name}.py", "large") for name in names]
    sections = {
        "builds": partial(measure_builds, cases, options.seed),
        "overhead": measure_overhead,
        "speed": partial(measure_speed, "No search", cases, compile_without_search),
        "search": partial(
            measure_speed,
            f"After {options.seconds:g} s",
            cases,
            partial(compile_with_search, options.seconds),
        ),
    }
    for name in options.sections or ("builds", "overhead", "speed"):
        sections[name]()


if __name__ == "__main__":
    main()
