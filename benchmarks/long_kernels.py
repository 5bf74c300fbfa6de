"""Measures how the time to parse, analyse and build a kernel grows with its length.

Each kernel is built as `best` builds it, with the default schedule of its search space.
"""

import tempfile
import time
from collections.abc import Callable, Iterator
from itertools import chain, count, islice, pairwise
from pathlib import Path

from compiler.frontend.parsed_kernel import ParsedKernel
from compiler.frontend.syntax.source_module import Source
from compiler.ir.signature import ArrayType
from compiler.pipeline import emit_kernel
from search_spaces.space import SearchSpace
from workers.compilation.builder import Builder
from workers.hardware.cpu import detect_host_target

LENGTHS = (100, 200, 400)


def generate_array_statements(index: int) -> list[str]:
    """Return an elementwise function, a stencil, a reduction and a select or a product."""
    return [
        f"t{index} = np.exp(-a * a / {index + 2}) + b * {index + 1}",
        (
            f"a[1:-1, 1:-1] = 0.25 * (t{index}[2:, 1:-1] + t{index}[:-2, 1:-1]"
            " + b[1:-1, 2:] + b[1:-1, :-2])"
        ),
        f"b -= t{index}.mean(axis={index % 2}, keepdims=True)",
        f"c += np.where(a > b, a, {index}.5 * c)" if index % 5 else "c += a @ b",
    ]


def generate_loop_nest(index: int) -> list[str]:
    return [
        f"for i in range(1, {200 + index}):",
        "    total = 0.0",
        "    for j in range(i):",
        f"        if a[i, j] > {index}.5:",
        "            total += a[i, j] * b[j, i]",
        f"        c[i, j] += b[i - 1, j] / {index + 2}",
        "    a[i, i] = total",
    ]


def generate_scalar_statements(index: int) -> list[str]:
    return [
        f"u{index + 1} = u{index} * {index + 2}.5 + a[i - 1, j] * b[i, j - {index % 2}]",
        f"if u{index + 1} > {index}:",
        f"    u{index + 1} = np.sqrt(u{index + 1})",
        f"c[i, j] += u{index + 1} / {index + 2}",
    ]


# For each style, the enclosing loop headers, and the generator of its groups of statements.
STYLES: dict[str, tuple[list[str], Callable[[int], list[str]]]] = {
    "array statements": ([], generate_array_statements),
    "the same in a time loop": (["for step in range(10):"], generate_array_statements),
    "loop nests": ([], generate_loop_nest),
    "one long loop body": (
        ["for i in range(1, 300):", "for j in range(1, 300):"],
        generate_scalar_statements,
    ),
}


def generate_source(style: str, length: int) -> str:
    loop_headers, generate_group = STYLES[style]
    groups: Iterator[list[str]] = islice(
        map(generate_group, count()), length // len(generate_group(0))
    )
    lines = [
        "def kernel(a, b, c, u0):",
        *(f"{'    ' * depth}{line}" for depth, line in enumerate(loop_headers, 1)),
        *(f"{'    ' * (len(loop_headers) + 1)}{line}" for line in chain.from_iterable(groups)),
    ]
    return "\n".join(lines)


def measure_stages(source_text: str, directory: Path) -> list[float]:
    """Return the seconds to parse the kernel, to derive and apply a recipe, and to compile."""
    target, array = detect_host_target(), ArrayType("float64", (300, 300))
    timestamps = [time.perf_counter()]
    program = ParsedKernel(Source(source_text)).build_program(
        {"a": array, "b": array, "c": array, "u0": 0.5}, {}
    )
    timestamps.append(time.perf_counter())
    space = SearchSpace(program, target)
    unit = emit_kernel(program, space.build_recipe(space.initial_points[0]), target)
    timestamps.append(time.perf_counter())
    object_directory = Path(tempfile.mkdtemp(dir=directory))
    Builder(object_directory, target.architecture).build(unit, directory / "kernel.so")
    timestamps.append(time.perf_counter())
    return [end - start for start, end in pairwise(timestamps)]


def main() -> None:
    print(f"{'style':26}lines    read  recipe      cc   total")
    with tempfile.TemporaryDirectory() as directory:
        for style in STYLES:
            for length in LENGTHS:
                seconds = measure_stages(generate_source(style, length), Path(directory))
                columns = "".join(f"{duration:8.2f}" for duration in (*seconds, sum(seconds)))
                print(f"{style:26}{length:5}{columns}", flush=True)


if __name__ == "__main__":
    main()
