"""Parses a request's `captures`, and decides which scalars become run-time parameters."""

import re
from base64 import b64decode
from collections.abc import Mapping
from contextlib import suppress
from math import prod

import numpy as np

from compiler.errors import KernelError
from compiler.frontend.captures import CAPTURES_MODULE
from compiler.frontend.parsed_kernel import ParsedKernel
from compiler.ir.dtypes import ITEM_SIZES
from compiler.ir.expressions import walk_expressions
from compiler.ir.nodes import Call, Program, SizeSource
from compiler.ir.operations import Operation
from compiler.ir.signature import Argument, ArrayType, SymbolicType, parse_scalar
from compiler.ir.traversal import get_evaluated_expressions, get_stores
from tuner.requests import Capture, KernelSource, ModuleSource

# Each scalar that is tried alone costs one analysis.
_MAX_SINGLE_ATTEMPTS = 16
_REFERENCE = re.compile(rf"\b{CAPTURES_MODULE}\.(\w+)")


def parse_captures(source: KernelSource) -> dict[str, Argument]:
    """Return the value of each captured scalar and the type of each captured array."""
    values: dict[str, Argument] = {}
    for name, capture in source.captures.items():
        try:
            values[name] = _parse_capture(capture)
        except KernelError as error:
            raise KernelError(f"captured `{name}`: {error.reason}", hint=error.hint) from error
    return values


def decode_contents(source: KernelSource) -> dict[str, bytes]:
    """Return the bytes of each captured array that the request holds."""
    return {
        name: b64decode(capture.content)
        for name, capture in source.captures.items()
        if capture.content is not None
    }


def check_captured_examples(
    captures: Mapping[str, Argument], examples: Mapping[str, Argument]
) -> None:
    """Raise `KernelError` if a captured array has another type in the example data."""
    for name in captures.keys() & examples.keys():
        example = examples[name]
        if not isinstance(example, ArrayType):
            example = ArrayType(np.asarray(example).dtype.name, ())
        if example != captures[name]:
            raise KernelError(
                f"captured `{name}` is {captures[name]}, and is {example} in the example data"
            )


def generalize_program(
    kernel: ParsedKernel,
    arguments: Mapping[str, Argument],
    sizes: Mapping[str, int],
    size_hints: Mapping[SizeSource, int],
    program: Program,
) -> Program:
    """Return `program` with as many captured scalars as possible passed at run time.

    In `program`, every captured scalar is a constant. A scalar stays constant if the kernel is
    rejected otherwise, or if it determines a shape, since constant shapes give faster code. So does
    a bool that selects a branch: it has only two values, and the branches may differ in loops and
    types.
    """
    scalars = {
        name: value for name, value in kernel.captures.items() if not isinstance(value, ArrayType)
    }
    constants = set(scalars)

    def try_passing(names: list[str]) -> bool:
        nonlocal program
        with suppress(KernelError):
            candidate = kernel.build_program(
                arguments, sizes, constants.difference(names), size_hints=size_hints
            )
            if candidate.needs_data_sizes and (
                not program.needs_data_sizes
                or _count_data_bounds(candidate) > _count_data_bounds(program)
            ):
                return False
            has_bools = any(isinstance(scalars[name], bool | np.bool_) for name in names)
            if not has_bools or _count_branches(candidate) <= _count_branches(program):
                program = candidate
                constants.difference_update(names)
                return True
        return False

    if scalars and not try_passing(list(scalars)) and len(scalars) > 1:
        for name in list(scalars)[:_MAX_SINGLE_ATTEMPTS]:
            try_passing([name])
    return program


def embed_captures(source: KernelSource) -> KernelSource | None:
    """Return `source` with a literal for each array whose content it holds, or None if none."""
    if not (contents := decode_contents(source)):
        return None
    captures = parse_captures(source)

    def format_literal(reference: re.Match[str]) -> str:
        array_type = captures.get(name := reference[1])
        if not (name in contents and isinstance(array_type, ArrayType)):
            return reference[0]
        flat_array = f"_tw_numpy.frombuffer({contents[name]!r}, {array_type.dtype!r})"
        return f"{flat_array}.reshape({array_type.shape})"

    def embed_in_module[M: ModuleSource](module: M) -> M:
        text = _REFERENCE.sub(format_literal, module.source)
        return module.model_copy(update={"source": f"{text}\nimport numpy as _tw_numpy\n"})

    update = {
        "modules": {name: embed_in_module(module) for name, module in source.modules.items()},
        "captures": {
            name: value for name, value in source.captures.items() if name not in contents
        },
    }
    return embed_in_module(source).model_copy(update=update)


def _parse_capture(capture: Capture) -> Argument:
    if capture.value is not None:
        if capture.content is not None:
            raise KernelError("give a `value` or a `content`, not both")
        return parse_scalar(capture.type, capture.value)
    array_type = SymbolicType.parse(capture.type).bind_sizes({})
    if capture.content is not None:
        try:
            byte_count = len(b64decode(capture.content, validate=True))
        except ValueError as error:
            raise KernelError(f"`content` is not base 64: {error}") from error
        expected_count = prod(array_type.shape) * ITEM_SIZES[array_type.dtype]
        if byte_count != expected_count:
            raise KernelError(
                f"`content` has {byte_count} bytes, and {array_type} has {expected_count}"
            )
    return array_type


def _count_data_bounds(program: Program) -> int:
    return sum(bool(guard.opaques) for store in get_stores(program.body) for guard in store.guards)


def _count_branches(program: Program) -> int:
    return sum(
        len(store.predicates)
        + sum(
            isinstance(expression, Call)
            and expression.function in (Operation.LAZY_SELECT, Operation.WHERE)
            for expression in walk_expressions(*get_evaluated_expressions(store))
        )
        for store in get_stores(program.body)
    )
