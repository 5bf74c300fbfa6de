"""Derives a kernel's manifest, its calling convention, from its IR."""

from collections.abc import Sequence

from compiler.errors import UserError
from compiler.ir.affine import Affine, Atom, FloorDiv, MinMax, Product, Size, SizeSymbol
from compiler.ir.expressions import get_embedded_expressions
from compiler.ir.nodes import MAX_DATA_SIZE, Buffer, CheckError, Load, Program, ReturnValue
from compiler.ir.traversal import get_abi_arrays, get_return_values, get_written_buffers
from compiler.target import Architecture
from tilewright.abi.manifest import (
    ELEMENT_OPERATOR,
    MANIFEST_VERSION,
    ArrayEntry,
    FailureEntry,
    Manifest,
    ParameterEntry,
    ResultEntry,
    SizeEntry,
    SizeExpression,
    ViewEntry,
    map_tree,
)


def get_abi_scalars(program: Program) -> list[Buffer]:
    """Return the buffers of the scalar arguments that are passed at run time."""
    return [
        parameter.buffer
        for parameter in program.parameters
        if parameter.buffer and parameter.buffer.role == "scalar"
    ]


def encode_size(size: Size) -> SizeExpression:
    """Return an invariant `size` in the manifest's form."""
    value = Affine.from_value(size)
    terms = [
        _encode_atom(atom) if factor == 1 else ("*", factor, _encode_atom(atom))
        for atom, factor in value.terms
    ]
    terms += [value.constant] if value.constant or not terms else []
    return terms[0] if len(terms) == 1 else ("+", *terms)


def _encode_atom(atom: Atom) -> SizeExpression:
    match atom:
        case SizeSymbol():
            return "size", atom.index
        case Product():
            return "*", *map(_encode_atom, atom.factors)
        case FloorDiv():
            return "//", encode_size(atom.numerator), atom.divisor
        case MinMax():
            return atom.operator, *map(encode_size, atom.operands)
    raise AssertionError(f"`{atom}` is not invariant")


def _encode_sizes(sizes: Sequence[Size]) -> tuple[SizeExpression, ...]:
    return tuple(map(encode_size, sizes))


def _restore_axis_order(shape: Sequence[Size], axes: Sequence[int]) -> Sequence[Size]:
    return [shape[axes.index(axis)] for axis in range(len(axes))] or shape


def _encode_shape(array: Buffer, axes: Sequence[int]) -> tuple[SizeExpression, ...]:
    if array.role == "heap":
        return tuple(None if size == MAX_DATA_SIZE else encode_size(size) for size in array.shape)
    return _encode_sizes(_restore_axis_order(array.shape, axes))


def _encode_strides(array: Buffer) -> tuple[int | None, ...]:
    strides = () if array.role == "heap" else array.strides
    return tuple(stride if isinstance(stride, int) else None for stride in strides)


def build_manifest(
    program: Program,
    scratch_bytes: Size,
    architecture: Architecture,
    failures: Sequence[CheckError] = (),
) -> Manifest:
    """Return the manifest of `program`, whose status code `n` represents `failures[n - 1]`."""
    array_indices: dict[Buffer | None, int] = {
        buffer: index for index, buffer in enumerate(get_abi_arrays(program))
    }
    scalar_indices: dict[Buffer | None, int] = {
        buffer: index for index, buffer in enumerate(get_abi_scalars(program))
    }
    written_buffers = get_written_buffers(program.body)
    if network := program.network:
        written_buffers = {
            return_value.buffer for return_value in get_return_values(program.result)
        }

    def encode_extent(size: Size) -> SizeExpression:
        match get_embedded_expressions(Affine.from_value(size)):
            case [Load(buffer, (position,))]:
                return ELEMENT_OPERATOR, array_indices[buffer], position.constant
        return encode_size(size)

    def encode_return_value(value: ReturnValue) -> ResultEntry:
        window = None
        if view := value.view:
            offset, *shape = map(encode_extent, (view.offset, *view.shape))
            window = ViewEntry(tuple(shape), offset, _encode_sizes(view.strides))
        return ResultEntry(array_indices[value.buffer], value.scalar_type, window)

    names, sizes = [parameter.name for parameter in program.parameters], program.sizes
    axes = {parameter.buffer: parameter.axes for parameter in program.parameters}
    return Manifest(
        MANIFEST_VERSION,
        [
            ParameterEntry(
                parameter.name,
                parameter.type,
                array_indices.get(parameter.buffer),
                scalar_indices.get(parameter.buffer),
                parameter.value,
                None if parameter.size is None else encode_size(parameter.size),
            )
            for parameter in program.parameters
        ],
        [
            ArrayEntry(
                array.name,
                array.dtype,
                _encode_shape(array, axes.get(array, ())),
                array.role == "argument",
                array in written_buffers,
                axes.get(array, ()),
                _encode_strides(array),
            )
            for array in get_abi_arrays(program)
        ],
        map_tree(program.result, encode_return_value),
        [
            FailureEntry(failure.error, str(UserError(failure.message, failure.position)))
            for failure in failures
        ],
        program.needs_c_order,
        encode_size(scratch_bytes),
        architecture.machine,
        architecture.features,
        weights_bytes=network.weights_bytes if network else 0,
        sizes=tuple(
            SizeEntry(names.index(source.name), source.axis, symbol.lower_bound, symbol.upper_bound)
            for source, symbol in zip(sizes.sources, sizes.symbols, strict=True)
        ),
        size_conditions=_encode_sizes(sizes.conditions),
        result_structure=program.result_structure,
    )
