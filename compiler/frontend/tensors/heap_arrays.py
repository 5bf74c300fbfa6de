"""Storage that the kernel allocates while it runs, for sizes from data without a useful bound."""

from dataclasses import dataclass, replace

from compiler.frontend.tensors.index_arithmetic import as_index_expr
from compiler.frontend.tensors.ir_builder import create_view, get_builder
from compiler.frontend.tensors.values import Shape, View, get_dtype
from compiler.ir.affine import Affine, Size
from compiler.ir.heap_arrays import build_resize
from compiler.ir.nodes import Buffer, Expr


@dataclass(frozen=True)
class HeapArray:
    """Rows that can grow in number, and keep their contents. The user tracks their count."""

    buffer: Buffer

    def resize(self, row_count: Size | Expr) -> None:
        """Make `row_count` rows accessible. New rows are uninitialised."""
        resize_buffer(self.buffer, (row_count, *self.buffer.shape[1:]))

    def get_view(self, row_count: Size) -> View:
        return get_heap_view(self.buffer, (row_count, *self.buffer.shape[1:]))


def allocate_heap_array(scalar_type: type, item_shape: Shape = ()) -> HeapArray:
    """Return storage without rows, for rows of the invariant `item_shape`."""
    return HeapArray(
        get_builder().allocate_heap_buffer(get_dtype(scalar_type), (None, *item_shape))
    )


def allocate_on_heap(shape: Shape, scalar_type: type) -> View:
    """Return a new, uninitialised array of `shape`, in which some size is not invariant."""
    bounds = [size if Affine.from_value(size).is_invariant else None for size in shape]
    buffer = get_builder().allocate_heap_buffer(get_dtype(scalar_type), bounds)
    resize_buffer(buffer, shape)
    return get_heap_view(buffer, shape)


def resize_buffer(buffer: Buffer, shape: tuple[Size | Expr, ...]) -> None:
    """Give a heap `buffer` this `shape`. Its contents are kept if only the first size changes."""
    builder = get_builder()
    sizes = [as_index_expr(size) if isinstance(size, int | Affine) else size for size in shape]
    failure = builder.create_check_error("MemoryError", "there is not enough memory for an array")
    builder.emit_store(*build_resize(buffer, sizes, failure))


def get_heap_view(buffer: Buffer, shape: Shape) -> View:
    return replace(create_view(buffer), shape=shape)
