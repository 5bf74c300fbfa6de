"""Returns the arrays whose shapes come from data."""

from itertools import starmap

from compiler.frontend.tensors.heap_arrays import allocate_on_heap, resize_buffer
from compiler.frontend.tensors.index_arithmetic import as_index_expr
from compiler.frontend.tensors.ir_builder import get_builder
from compiler.frontend.tensors.materialization import create_dynamic_size_error, fill_array
from compiler.frontend.tensors.shapes import get_strided_view
from compiler.frontend.tensors.values import Tensor, View
from compiler.ir.affine import Affine, Size
from compiler.ir.expressions import build_indirect_index
from compiler.ir.nodes import MAX_DATA_SIZE, Buffer, Load, ReturnValue, StridedView


def build_data_sized_result(value: Tensor) -> ReturnValue:
    """Return a view of an argument as a view, and any other array in memory of its own size."""
    builder = get_builder()
    if not builder.allows_data_sizes:
        raise create_dynamic_size_error()
    if value not in builder.data_sized_results:
        builder.name_hint = "result"
        builder.data_sized_results[value] = _build_argument_view(value) or _move_to_heap(value)
    return builder.data_sized_results[value]


def _build_argument_view(value: Tensor) -> ReturnValue | None:
    """Store the offset and the shape of a view of an argument in a result of their own."""
    builder = get_builder()
    if not (isinstance(value, View) and (view := get_strided_view(value))):
        return None
    first = value.element((Affine(),) * len(value.shape))
    assert isinstance(first, Load)
    if first.buffer.role != "argument" or first.buffer in builder.aliases.read_only:
        return None
    builder.name_hint = "view"
    extents = Buffer(builder.generate_name(), "int64", (1 + len(value.shape),), "result")

    def store_extent(position: int, size: Size) -> Size:
        builder.emit_store(element := Load(extents, (Affine(position),)), as_index_expr(size))
        return build_indirect_index(element, 0, MAX_DATA_SIZE)

    offset, *shape = starmap(store_extent, enumerate((first.offset, *value.shape)))
    return ReturnValue(first.buffer, view=StridedView(tuple(shape), offset, view.strides))


def _move_to_heap(value: Tensor) -> ReturnValue:
    builder = get_builder()
    if (
        isinstance(value, View)
        and value.is_whole
        and value.buffer.role == "heap"
        and ReturnValue(value.buffer) not in builder.data_sized_results.values()
    ):
        builder.aliases.check_read(value.buffers)
        # An array that grows may have been resized beyond its length.
        resize_buffer(value.buffer, value.shape)
        return ReturnValue(value.buffer)
    fill_array(result := allocate_on_heap(value.shape, value.scalar_type), value)
    return ReturnValue(result.buffer)
