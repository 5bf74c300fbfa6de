"""Calls of library routines, which are ordinary stores whose value is a `ROUTINE` call.

An array operand is a load with one *span* for each axis: an opaque index that stands for every
position along that axis. Analysis thus sees a statement that may access any element of the operand.
The target is the only written array, so several outputs share one `packed` buffer.

A transformation may substitute variables in such a store and move its buffers. It must not nest or
repeat its value, or replace an array operand by an expression.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Literal

from compiler.errors import KernelError
from compiler.ir.affine import Affine, Opaque, Size, as_size
from compiler.ir.expressions import build_indirect_index, get_opaque_value
from compiler.ir.nodes import (
    Buffer,
    Call,
    CheckError,
    Const,
    Expr,
    IndexValue,
    Load,
    Node,
    Program,
    Store,
)
from compiler.ir.operations import Operation
from compiler.ir.traversal import get_accesses, get_stores
from compiler.key_text import register_labels

# An `array` is read. The `target` is the store's target, and a `packed` array is a part of it.
type OperandKind = Literal["scalar", "array", "target", "packed"]


@dataclass(frozen=True)
class RoutineTag(Const):
    """The first operand of a `ROUTINE` call. `operand_types` are kinds, dtypes and ranks."""

    name: str
    operand_types: tuple[tuple[OperandKind, str, int], ...]


@dataclass(frozen=True)
class RoutineOperand:
    """An operand. `value` is a scalar, or a load of the array that holds the operand.

    A `packed` array starts `byte_offset` after `value` does, and has `packed_strides`.
    """

    kind: OperandKind
    dtype: str
    value: Expr
    shape: tuple[Size, ...] = ()
    byte_offset: Size = 0
    packed_strides: tuple[Size, ...] = ()

    @property
    def first_element(self) -> Load:
        return self._select_element(None)

    @property
    def strides(self) -> tuple[Size, ...]:
        """The strides of an array, in elements."""
        if self.kind == "packed":
            return self.packed_strides
        return tuple(
            as_size(self._select_element(axis).offset - self.first_element.offset)
            for axis in range(len(self.shape))
        )

    def _select_element(self, axis: int | None) -> Load:
        """Return the element at index 1 along `axis`, and 0 along the other axes."""

        def replace_span(opaque: Opaque) -> Affine:
            match get_opaque_value(opaque):
                case Call(Operation.SPAN, (Const(span_axis),)):
                    return Affine(int(span_axis == axis))
            return Affine.from_value(opaque)

        assert isinstance(self.value, Load) and self.kind != "scalar"
        index = tuple(subscript.map_opaques(replace_span) for subscript in self.value.index)
        return Load(self.value.buffer, index)


def build_span(axis: int, max_index: Size) -> Affine:
    """Return the index that stands for 0 to `max_index` along `axis` of an operand."""
    span = Call(Operation.SPAN, (Const(axis, "int64"),), "int64")
    return build_indirect_index(span, 0, max_index)


def is_span_access(load: Load) -> bool:
    """Return whether `load` is an array operand of a routine."""
    values = (get_opaque_value(opaque) for subscript in load.index for opaque in subscript.opaques)
    return any(isinstance(value, Call) and value.function == Operation.SPAN for value in values)


def build_routine_call(
    name: str, operands: Sequence[RoutineOperand], dtype: str, failure: CheckError | None
) -> Call:
    """Return the value of the store that calls `name`. `dtype` is that of the store's target."""
    types = tuple((operand.kind, operand.dtype, len(operand.shape)) for operand in operands)
    exprs: list[Expr] = [RoutineTag(0, "int64", name, types)]
    for operand in operands:
        packing = (operand.byte_offset, *operand.packed_strides) if operand.kind == "packed" else ()
        exprs += [operand.value] if operand.kind in ("scalar", "array") else []
        exprs += (
            IndexValue(Affine.from_value(size), "int64") for size in (*operand.shape, *packing)
        )
    return Call(Operation.ROUTINE, tuple(exprs), dtype, failure)


def is_routine_call(store: Store) -> bool:
    return isinstance(store.value, Call) and store.value.function == Operation.ROUTINE


def get_routine_calls(block: Iterable[Node]) -> list[Store]:
    return list(filter(is_routine_call, get_stores(block)))


def get_routine_buffers(block: Iterable[Node]) -> set[Buffer]:
    """Return the buffers that routines access directly, whose dtypes and layouts are fixed."""
    return {
        access.buffer
        for store in get_routine_calls(block)
        for access in get_accesses(store)
        if access is store.target or is_span_access(access)
    }


def reject_routine_calls(program: Program) -> None:
    """Raise `KernelError` if `program` calls a routine, which code for a GPU cannot."""
    for subprogram in program.subprograms:
        if calls := get_routine_calls(subprogram.body):
            raise KernelError(
                "this call needs a library for CPUs, so it is not supported on a GPU",
                calls[0].position,
                "Use the target `cpu`, or make the call outside the kernel and pass its result.",
            )


def decode_routine_call(store: Store) -> tuple[str, list[RoutineOperand]]:
    """Return the name of the routine that `store` calls, and its operands."""
    assert isinstance(store.value, Call) and not store.reduction
    tag, exprs = store.value.operands[0], iter(store.value.operands[1:])
    assert isinstance(tag, RoutineTag)

    def read_sizes(count: int) -> tuple[Size, ...]:
        return tuple(_get_size(next(exprs)) for _ in range(count))

    operands = []
    for kind, dtype, rank in tag.operand_types:
        value = next(exprs) if kind in ("scalar", "array") else store.target
        operand = RoutineOperand(kind, dtype, value, read_sizes(rank))
        if kind == "packed":
            operand = replace(
                operand, byte_offset=read_sizes(1)[0], packed_strides=read_sizes(rank)
            )
        else:
            assert value.dtype == dtype, f"an operand of `{tag.name}` has changed its dtype"
        operands.append(operand)
    return tag.name, operands


def _get_size(expr: Expr) -> Size:
    if isinstance(expr, Const):
        return int(expr.value.real)
    assert isinstance(expr, IndexValue)
    return as_size(expr.value)


register_labels(RoutineTag, "Routine value dtype name operand_types")
