"""Builds one program for all the examples of a request. Sizes that differ are run-time sizes."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from math import prod

import numpy as np

from compiler.analysis.size_binding import accepts_sizes, bind_sizes
from compiler.errors import KernelError
from compiler.frontend.tensors.size_solver import MAX_SIZE, MIN_SIZE
from compiler.ir.nodes import Program, SizeSource
from compiler.ir.signature import Argument, ArrayType, get_type_name, is_scalar_type
from tilewright.abi.example_names import format_example_prefix
from tuner.analysis.size_hints import read_size

_SEPARATE_JOB_HINT = "Tune that example in a separate job."


@dataclass(frozen=True)
class Example:
    """The arguments of one example, and the values of the symbols in their shapes."""

    arguments: dict[str, Argument]
    sizes: dict[str, int]

    @property
    def size_values(self) -> dict[SizeSource, int]:
        """The value of each axis and of each integer."""
        values: dict[SizeSource, int] = {}
        for name, argument in self.arguments.items():
            if isinstance(argument, ArrayType):
                values |= {SizeSource(name, axis): size for axis, size in enumerate(argument.shape)}
            elif isinstance(argument, int | np.integer) and not isinstance(argument, bool):
                values[SizeSource(name)] = int(argument)
        return values

    def read_sizes(self, program: Program) -> list[int]:
        """Return the value of each run-time size of `program`."""
        return [read_size(self.arguments, source) for source in program.sizes.sources]


@contextmanager
def prefix_errors_with_example(index: int, example_count: int) -> Iterator[None]:
    """Prefix the message of a `KernelError` with `index`, if there are several examples."""
    try:
        yield
    except KernelError as error:
        if example_count == 1:
            raise
        reason = f"example {index}: {error.reason}"
        raise KernelError(reason, error.position, error.hint, error.exception_name) from error


def split_example_data(data: Mapping[str, Argument], count: int) -> list[dict[str, Argument]]:
    """Return the entries of each of `count` examples, without the prefixes of their names."""
    indices = {format_example_prefix(index): index for index in range(1, count)}
    parts = [dict[str, Argument]() for _ in range(count)]
    for name, argument in data.items():
        index = indices.get("".join(name.partition("/")[:2]), 0)
        parts[index][name.removeprefix(format_example_prefix(index))] = argument
    return parts


def find_varying_sizes(examples: Sequence[Example]) -> dict[SizeSource, int]:
    """Return the largest magnitude of each size that differs among `examples`, as its hint.

    Raise `KernelError` if an argument differs in its type or its rank.
    """
    first = examples[0]
    for index, example in enumerate(examples):
        for name, argument in example.arguments.items():
            actual, expected = _describe_type(argument), _describe_type(first.arguments[name])
            if actual != expected:
                raise KernelError(
                    f"`{name}` is {actual} in example {index}, and {expected} in example 0",
                    hint="Examples may differ only in their sizes and in the values of numbers.",
                )
    all_values = [example.size_values for example in examples]
    return {
        source: min(max(MIN_SIZE, *map(abs, values)), MAX_SIZE)
        for source in all_values[0]
        if len(values := {example_values[source] for example_values in all_values}) > 1
    }


def choose_main_example(
    examples: Sequence[Example], build_program: Callable[[Example], Program]
) -> tuple[Example, Program]:
    """Return the largest example whose program accepts all `examples`, and that program.

    The front end decides each question about sizes by one example, so their programs may differ.
    """
    errors = []
    for index, main in sorted(enumerate(examples), key=lambda pair: -_count_elements(pair[1])):
        with prefix_errors_with_example(index, len(examples)):
            program = build_program(main)
        try:
            for other_index, other in enumerate(examples):
                if other_index != index:
                    _check_example(program, main, index, other, other_index)
                    _check_symbols(program, main, other, build_program)
        except KernelError as error:
            errors.append(error)
        else:
            return main, program
    raise errors[0]


def _count_elements(example: Example) -> int:
    arguments = example.arguments.values()
    return sum(prod(argument.shape) for argument in arguments if isinstance(argument, ArrayType))


def _describe_type(argument: Argument) -> str:
    if isinstance(argument, ArrayType):
        return f"a {len(argument.shape)}-dimensional array of {argument.dtype}"
    if is_scalar_type(type(argument)):
        return f"a scalar of type {get_type_name(type(argument))}"
    return repr(argument)


def _check_example(
    program: Program, main: Example, main_index: int, other: Example, other_index: int
) -> None:
    """Raise `KernelError` unless `program`, which was built for `main`, accepts `other`."""
    size_values, values = other.read_sizes(program), other.size_values
    prefix = f"examples {main_index} and {other_index} cannot share code"
    for source, position in program.sizes.fixed_sources:
        if values[source] != main.size_values[source]:
            reason = f"{prefix}: `{source}` differs, and must be a constant here"
            raise KernelError(reason, position, _SEPARATE_JOB_HINT)
    for parameter in program.parameters:
        name = parameter.name
        if name not in other.arguments:
            continue
        if parameter.value is not None and repr(other.arguments[name]) != repr(
            main.arguments[name]
        ):
            reason = f"{prefix}: `{name}` differs, and is compiled in"
            raise KernelError(reason, hint=_SEPARATE_JOB_HINT)
        shape = parameter.buffer.shape if parameter.buffer else ()
        sizes = {SizeSource(name, axis): size for axis, size in enumerate(shape)}
        sizes |= {} if parameter.size is None else {SizeSource(name): parameter.size}
        for source, size in sizes.items():
            if (expected := bind_sizes(size, size_values).constant) != values[source]:
                reason = f"{prefix}: `{source}` is {values[source]}, and must be {expected}"
                raise KernelError(reason, hint=_SEPARATE_JOB_HINT)
    if not accepts_sizes(program.sizes, size_values):
        sizes_text = ", ".join(f"{source} = {values[source]}" for source in program.sizes.sources)
        reason = f"{prefix}: the kernel needs other code for {sizes_text}"
        raise KernelError(reason, hint=_SEPARATE_JOB_HINT)


def _check_symbols(
    program: Program, main: Example, other: Example, build_program: Callable[[Example], Program]
) -> None:
    """Raise `KernelError` if `program` has the value of a symbol that differs in `other`."""
    names = [f"`{name}`" for name, size in main.sizes.items() if other.sizes.get(name) != size]
    with suppress(KernelError):
        if not names or build_program(Example(main.arguments, other.sizes)) == program:
            return
    raise KernelError(
        f"the examples differ in {', '.join(names)}, and the kernel reads a symbol as a constant",
        hint="Read the size from an array's `shape`, or pass it as a parameter.",
    )
