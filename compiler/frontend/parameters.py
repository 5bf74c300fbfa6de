"""Converts a kernel's arguments and return value to the program's parameters and result."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from compiler.errors import KernelError
from compiler.frontend.data_sized_results import build_data_sized_result
from compiler.frontend.result_structure import ArgumentObject, ResultFlattener
from compiler.frontend.tensors.casts import as_tensor
from compiler.frontend.tensors.data_sizes import has_data_sizes
from compiler.frontend.tensors.ir_builder import DEFAULT_NAME_HINT, create_view, get_builder
from compiler.frontend.tensors.materialization import (
    materialize_copy,
)
from compiler.frontend.tensors.shapes import create_symbolic_index, get_strided_view
from compiler.frontend.tensors.values import (
    NUMBER_TYPES,
    SAFE_INT_RANGE,
    Index,
    Unknown,
    Value,
    View,
    create_scalar,
    describe_value,
    get_dtype,
    is_array,
    is_integer,
    is_scalar,
)
from compiler.ir.affine import Affine
from compiler.ir.expressions import get_embedded_expressions, get_loads
from compiler.ir.nodes import (
    Buffer,
    Load,
    Parameter,
    Program,
    Result,
    ReturnValue,
    SizeSource,
)
from compiler.ir.signature import (
    LITERAL,
    Argument,
    ArrayType,
    format_array_type,
    get_type_name,
)
from compiler.ir.traversal import get_return_values, map_block_accesses, map_result


def finalize_program(
    parameters: Sequence[Parameter],
    value: Value,
    argument_objects: Mapping[Value, ArgumentObject] | None = None,
) -> Program:
    """Return everything that has been built as a program that returns `value`.

    The program also returns the fields of `argument_objects` that it has assigned.
    """
    ir_builder = get_builder()
    ir_builder.name_hint = DEFAULT_NAME_HINT
    value, result_structure = ResultFlattener(argument_objects or {}).flatten_call(value)
    result = _build_result(value)
    outputs = {
        buffer: replace(buffer, role="result", name=ir_builder.generate_result_name(buffer))
        for buffer in dict.fromkeys(
            return_value.buffer for return_value in get_return_values(result)
        )
        if buffer.role == "temporary"
    }

    def get_output_buffer(buffer: Buffer) -> Buffer:
        return outputs.get(buffer, buffer)

    body = map_block_accesses(
        (*ir_builder.prologue, *ir_builder.block),
        lambda load: Load(get_output_buffer(load.buffer), load.index),
    )
    return Program(
        tuple(parameters),
        (body,),
        map_result(result, get_output_buffer),
        ir_builder.aliases.needs_c_order,
        sizes=ir_builder.sizes.solved,
        result_structure=result_structure,
        needs_data_sizes=ir_builder.allows_data_sizes,
    )


def create_parameter(name: str, argument: Argument, compiled_in: bool) -> tuple[Parameter, Value]:
    """Return the parameter for `argument`, and the value that the kernel's body sees.

    A scalar that is `compiled_in` becomes a constant and has no buffer, or else a run-time size.
    """
    sizes = get_builder().sizes
    if isinstance(argument, ArrayType):
        shape = sizes.get_shape(name, argument.shape)
        buffer = Buffer(name, argument.dtype, shape, "argument")
        return Parameter(name, format_array_type(argument.dtype, shape), buffer), create_view(
            buffer
        )
    if not isinstance(argument, NUMBER_TYPES):
        return Parameter(name, LITERAL, value=repr(argument)), argument
    scalar_type = type(argument)
    if type(argument) is int and abs(argument) >= SAFE_INT_RANGE[1]:
        raise KernelError(
            f"`{name}` is beyond 2**62", hint="Pass it as `np.int64`, `np.uint64` or a float."
        )
    buffer = Buffer(name, get_dtype(scalar_type), (), "scalar")
    size = sizes.expressions.get(SizeSource(name))
    if size is not None and not size.is_constant:
        return Parameter(name, get_type_name(scalar_type), buffer, size=size), Index(
            size, scalar_type
        )
    if compiled_in:
        return Parameter(
            name, get_type_name(scalar_type), value=repr(np.asarray(argument).item())
        ), argument
    integer_parameters = frozenset([name]) if is_integer(scalar_type) else None
    return Parameter(name, get_type_name(scalar_type), buffer), create_scalar(
        Load(buffer), scalar_type, integer_parameters=integer_parameters, limits=SAFE_INT_RANGE
    )


def _build_result(value: Value) -> Result:
    if value is None:
        return None
    if isinstance(value, Unknown):
        raise value.create_error("the result")
    if type(value) is tuple:
        return tuple(map(_build_result, value))
    if is_scalar(value):
        tensor = as_tensor(value)
        is_boxed = get_builder().returns_python_integers and is_integer(tensor.scalar_type)
        return ReturnValue(
            materialize_copy(tensor).buffer, get_type_name(int if is_boxed else tensor.scalar_type)
        )
    if not is_array(value):
        raise KernelError(
            f"cannot return {describe_value(value)}",
            hint="Return numbers and arrays, or tuples, lists, dicts and objects that hold them.",
        )
    if has_data_sizes(value.shape):
        return build_data_sized_result(value)
    element = value.element(create_symbolic_index(value.shape))
    strided_view, sizes = get_strided_view(value), get_builder().sizes
    if (
        (strided_view or (isinstance(value, View) and value.is_whole))
        and isinstance(element, Load)
        and element.buffer not in get_builder().aliases.read_only
        and element.buffer.role not in ("constant", "heap")
    ):
        if value.is_whole and value.shape == element.buffer.shape:
            return ReturnValue(element.buffer)
        # The offset of an empty view may lie outside its buffer.
        is_nonempty = all(
            sizes.decide_condition(Affine.from_value(size) - 1) for size in value.shape
        )
        if strided_view and (value.layout or not element.offset.opaques) and is_nonempty:
            return ReturnValue(element.buffer, view=strided_view)
        if not is_nonempty:
            return ReturnValue(materialize_copy(value).buffer)
    if (
        isinstance(value, View)
        and isinstance(element, Load)
        and element.buffer.role == "argument"
        and not any(get_loads(*get_embedded_expressions(*element.index)))
    ):
        # With constant sizes, indices that read no data may give a view of the argument.
        for size in (*element.buffer.shape, *value.shape):
            sizes.fix_symbols(size)
    return ReturnValue(materialize_copy(value).buffer)
