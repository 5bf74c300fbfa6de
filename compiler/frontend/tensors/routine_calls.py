"""Emits calls of the routines in `tilewright.abi.routines`."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace

import numpy as np

from compiler.frontend.tensors.casts import as_tensor
from compiler.frontend.tensors.data_sizes import count_elements
from compiler.frontend.tensors.ir_builder import get_builder
from compiler.frontend.tensors.materialization import allocate_array, materialize_copy
from compiler.frontend.tensors.shapes import build_min, create_symbolic_index, reindex_array
from compiler.frontend.tensors.values import (
    Shape,
    Subscript,
    Tensor,
    Value,
    View,
    get_dtype,
    get_numpy_type,
    is_scalar,
)
from compiler.ir.affine import Affine, Size, as_size
from compiler.ir.dtypes import ITEM_SIZES
from compiler.ir.nodes import Call, Expr, IndexValue, Load
from compiler.ir.operations import Operation
from compiler.ir.routine_calls import OperandKind, RoutineOperand, build_routine_call, build_span
from tilewright.abi.routines import ROUTINES

_WORD_BYTES = 8

# The type and the shape of a new array, or an array to update in place.
type Output = tuple[type | np.dtype[np.generic], Shape] | View


def call_routine(
    name: str,
    inputs: Sequence[Value],
    outputs: Sequence[Output],
    batch_rank: int = 0,
    chunk_size: int = 1,
) -> list[View]:
    """Call the routine `name`, and return its outputs.

    The first `batch_rank` axes of all arrays are a batch, which becomes loops around the call.
    With a `chunk_size` above 1, the operands have a leading axis of up to that many batch items.
    An output to update in place must be a temporary with unit stride along its last axis.
    """
    routine = ROUTINES[name]
    results = [
        output if isinstance(output, View) else allocate_array(output[1], get_numpy_type(output[0]))
        for output in outputs
    ]
    are_updated = [isinstance(output, View) for output in outputs]
    with _enter_batch(results[0].shape[:batch_rank], chunk_size) as (
        index,
        chunk_shape,
    ):

        def select_item(array: Tensor) -> Tensor:
            def map_index(item_index: Subscript) -> Subscript:
                if not chunk_shape:
                    return index + item_index
                return (*index[:-1], index[-1] + item_index[0], *item_index[1:])

            return reindex_array(array, chunk_shape + array.shape[batch_rank:], map_index)

        operands = [
            build_scalar_operand(as_tensor(value).element(()))
            if is_scalar(value) or not value.shape
            else build_input_operand(select_item(value), routine.is_strided, bool(chunk_shape))
            for value in inputs
        ]
        items = list(map(select_item, results))
        if len(items) > 1:
            _emit_packed_call(name, operands, items, are_updated)
        else:
            output = build_array_operand(items[0], "array" if are_updated[0] else "target")
            emit_routine_call(name, [*operands, output], output)
    return results


def build_scalar_operand(value: Expr) -> RoutineOperand:
    return RoutineOperand("scalar", value.dtype, value)


def build_array_operand(array: Tensor, kind: OperandKind = "array") -> RoutineOperand:
    """Return the operand for `array`, which is in memory and has invariant strides."""
    get_max_index = get_builder().get_max_index
    spans = (build_span(axis, get_max_index(size)) for axis, size in enumerate(array.shape))
    load = array.element(tuple(spans))
    return RoutineOperand(kind, load.dtype, load, array.shape)


def emit_routine_call(
    name: str, operands: Sequence[RoutineOperand], written: RoutineOperand
) -> None:
    """Emit one call of the routine `name`, which writes the array `written`."""
    builder, error, target = get_builder(), ROUTINES[name].error, written.value
    assert isinstance(target, Load)
    failure = builder.create_check_error(*error) if error else None
    builder.emit_store(target, build_routine_call(name, operands, target.dtype, failure))


@contextmanager
def _enter_batch(shape: Shape, chunk_size: int) -> Iterator[tuple[Subscript, Shape]]:
    """Yield the index of a batch item and (), or of a chunk's first item and the chunk's shape."""
    if chunk_size == 1 or not shape:
        with get_builder().enter_loop_nest(shape) as index:
            yield index, ()
        return
    length = Affine.from_value(shape[-1])
    chunk_count = as_size((length + chunk_size - 1) // chunk_size)
    with get_builder().enter_loop_nest((*shape[:-1], chunk_count)) as index:
        start = index[-1] * chunk_size
        yield (*index[:-1], start), (as_size(build_min(Affine(chunk_size), length - start)),)


def build_input_operand(
    array: Tensor, is_strided: bool = False, is_chunk: bool = False
) -> RoutineOperand:
    """Return the operand for `array`, or for a copy if the routine cannot read it in place."""
    if not array.shape:
        return build_scalar_operand(array.element(()))
    if not _is_accessible(array, is_strided):
        array = _copy_chunk(array) if is_chunk else materialize_copy(array)
    return build_array_operand(array)


def _copy_chunk(array: Tensor) -> View:
    """Return a copy made by a rectangular nest, which steps transform best."""
    builder, length = get_builder(), Affine.from_value(array.shape[0])
    copy = allocate_array(array.shape, array.scalar_type)
    with (
        builder.enter_loop_nest((builder.get_max_size(length), *array.shape[1:])) as index,
        builder.enter_guard(length - index[0] - 1),
    ):
        copy.write(index, array.element(index))
    return copy


def _is_accessible(array: Tensor, is_strided: bool) -> bool:
    index = create_symbolic_index(array.shape)
    load = array.element(index)
    if not (isinstance(load, Load) and load.dtype == get_dtype(array.scalar_type)):
        return False
    strides = [
        [subscript.get_stride(min(variable.variables)) for subscript in load.index]
        for variable in index
    ]
    if not all(any(axis_strides) and None not in axis_strides for axis_strides in strides):
        return False
    if is_strided:
        return load.dtype != "bool"
    # The layout of an argument is decided later.
    trailing_axes = np.eye(len(load.index), dtype=int)[-len(index) :].tolist()
    return load.buffer.role in ("temporary", "heap") and strides == trailing_axes


def _emit_packed_call(
    name: str, inputs: list[RoutineOperand], outputs: list[Tensor], are_updated: list[bool]
) -> None:
    """Emit a call that writes all `outputs` to one buffer, and loops that unpack them."""
    builder = get_builder()
    word_count: Size = 0
    layouts = []
    for output in outputs:
        shape = output.shape
        strides = tuple(count_elements(shape[axis + 1 :]) for axis in range(len(shape)))
        layouts.append((as_size(word_count * _WORD_BYTES), strides))
        item_size = ITEM_SIZES[get_dtype(output.scalar_type)]
        word_count = as_size(word_count + count_elements(shape) * -(-item_size // _WORD_BYTES))
    storage = build_array_operand(allocate_array((word_count,), np.int64))
    parts = [
        RoutineOperand(
            "packed", get_dtype(output.scalar_type), storage.value, output.shape, *layout
        )
        for output, layout in zip(outputs, layouts, strict=True)
    ]
    for output, part, is_updated in zip(outputs, parts, are_updated, strict=True):
        if is_updated:
            with builder.enter_loop_nest(output.shape) as index:
                element = build_scalar_operand(output.element(index))
                operands = [_build_offset(part, index), element, replace(storage, kind="target")]
                emit_routine_call("pack", operands, storage)
    emit_routine_call(name, [*inputs, *parts], storage)
    for output, part in zip(outputs, parts, strict=True):
        with builder.enter_loop_nest(output.shape) as index:
            element = RoutineOperand("target", part.dtype, output.element(index))
            emit_routine_call("unpack", [_build_offset(part, index), storage, element], element)


def _build_offset(part: RoutineOperand, index: Subscript) -> RoutineOperand:
    """Return the byte offset of an element. With run-time strides, it is not affine."""
    offset: Expr = IndexValue(Affine.from_value(part.byte_offset), "int64")
    for subscript, stride in zip(index, part.packed_strides, strict=True):
        byte_stride = Affine.from_value(stride * ITEM_SIZES[part.dtype])
        factors = IndexValue(subscript, "int64"), IndexValue(byte_stride, "int64")
        offset = Call(Operation.ADD, (offset, Call(Operation.MULTIPLY, factors, "int64")), "int64")
    return build_scalar_operand(offset)
