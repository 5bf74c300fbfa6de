"""Converts a request's `runtime_sizes` to the front end's size hints."""

from collections.abc import Mapping

import numpy as np

from compiler.errors import KernelError
from compiler.ir.nodes import SizeSource
from compiler.ir.signature import Argument, ArrayType
from tuner.requests import KernelRequest


def parse_size_hints(
    request: KernelRequest, arguments: Mapping[str, Argument]
) -> dict[SizeSource, int]:
    """Return the hint of each requested run-time size, in the order of `arguments`."""
    if unknown_names := request.runtime_sizes.keys() - arguments.keys():
        raise KernelError(f"`runtime_sizes` has `{min(unknown_names)}`, which is not a parameter")
    hints: dict[SizeSource, int] = {}
    for name, argument in arguments.items():
        match request.runtime_sizes.get(name), argument:
            case None, _:
                pass
            case int(hint), int() | np.integer() if not isinstance(argument, bool):
                hints[SizeSource(name)] = hint
            case list(axis_hints), ArrayType(shape=shape) if len(axis_hints) == len(shape):
                hints |= {
                    SizeSource(name, axis): axis_hint
                    for axis, axis_hint in enumerate(axis_hints)
                    if axis_hint is not None
                }
            case entry, _:
                raise KernelError(
                    f"`runtime_sizes` has {entry} for `{name}`, which is {argument}",
                    hint="Give a hint or null for each axis of an array, or a hint for an integer.",
                )
    return hints


def encode_size_hints(
    hints: Mapping[SizeSource, int], arguments: Mapping[str, Argument]
) -> dict[str, int | list[int | None]]:
    """Return `hints` as a request's `runtime_sizes`."""
    return {
        source.name: [hints.get(SizeSource(source.name, axis)) for axis in range(len(array.shape))]
        if isinstance(array := arguments[source.name], ArrayType)
        else hint
        for source, hint in hints.items()
    }


def read_size(arguments: Mapping[str, Argument], source: SizeSource) -> int:
    """Return the value that `source` has in `arguments`."""
    argument = arguments[source.name]
    if isinstance(argument, ArrayType) and source.axis is not None:
        return argument.shape[source.axis]
    assert isinstance(argument, int | np.integer)
    return int(argument)
