"""Arrays whose memory the kernel allocates while it runs, since their sizes come from data.

Such a buffer has the role `heap`, and its `shape` holds only upper bounds. An access is valid only
within the shape of the latest resize, so no pass may speculate one, or copy the whole buffer.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from compiler.errors import KernelError
from compiler.ir.affine import Affine, Size, SizeSymbol, multiply_sizes
from compiler.ir.expressions import build_indirect_index
from compiler.ir.nodes import (
    MAX_DATA_SIZE,
    Buffer,
    Call,
    CheckError,
    Const,
    Expr,
    Load,
    Program,
    Store,
)
from compiler.ir.operations import Operation
from compiler.ir.traversal import get_stores
from compiler.key_text import register_labels

# No run-time size or stride of an argument has this index or a greater one.
FIRST_EXTENT_INDEX = 1 << 20
_EXTENT_HINT = 64


@dataclass(frozen=True)
class HeapExtent(SizeSymbol):
    """The current length of `axis` of a heap buffer. It occurs only in that buffer's strides."""

    axis: int


def create_heap_buffer(
    name: str, dtype: str, bounds: Sequence[Size | None], extent_indices: Iterator[int]
) -> Buffer:
    """Return a C-ordered heap buffer. In `bounds`, None stands for a size from data.

    `extent_indices` yields numbers from `FIRST_EXTENT_INDEX` that no other buffer uses.
    """
    sizes = [
        Affine.from_value(HeapExtent(next(extent_indices), 0, MAX_DATA_SIZE, _EXTENT_HINT, axis))
        if bound is None
        else bound
        for axis, bound in enumerate(bounds)
    ]
    strides = tuple(multiply_sizes(sizes[axis + 1 :]) for axis in range(len(sizes)))
    shape = tuple(MAX_DATA_SIZE if bound is None else bound for bound in bounds)
    return Buffer(name, dtype, shape, "heap", strides=strides if None in bounds[1:] else ())


def get_heap_extents(buffer: Buffer) -> frozenset[SizeSymbol]:
    """Return the extents on which the strides of a heap buffer depend."""
    is_strided = buffer.role == "heap" and buffer.strides
    return Affine.from_value(buffer.strides[0]).size_symbols if is_strided else frozenset()


def build_resize(buffer: Buffer, shape: Sequence[Expr], failure: CheckError) -> tuple[Load, Call]:
    """Return the target and the value of the store that gives `buffer` this `shape`.

    The memory may move, so for dependence analysis the target is any element.
    """
    any_index = (
        build_indirect_index(Call(Operation.ANY_INDEX, (Const(axis, "int64"),), "int64"), 0, bound)
        for axis, bound in enumerate(buffer.shape)
    )
    value = Call(Operation.RESIZE, tuple(shape), buffer.dtype, failure)
    return Load(buffer, tuple(any_index)), value


def is_resize(store: Store) -> bool:
    return isinstance(store.value, Call) and store.value.function == Operation.RESIZE


def reject_heap_buffers(program: Program) -> None:
    """Raise `KernelError` if `program` allocates memory, which code for a GPU cannot."""
    stores = (store for subprogram in program.subprograms for store in get_stores(subprogram.body))
    if store := next(filter(is_resize, stores), None):
        raise KernelError(
            "the size of this array, container or printed text depends on data, "
            "which is not supported on a GPU",
            store.position,
            "Use an array of full size and a count, or the target `cpu`.",
        )


register_labels(HeapExtent, "HeapExtent index lower_bound upper_bound axis")
