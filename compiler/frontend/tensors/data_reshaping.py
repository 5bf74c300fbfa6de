"""Computes the shape and the axis groups of a reshape in which sizes come from data."""

from collections.abc import Sequence

from compiler.errors import KernelError
from compiler.frontend.tensors.data_sizes import are_equal_sizes, as_data_size, count_elements
from compiler.frontend.tensors.index_arithmetic import as_index_expr
from compiler.frontend.tensors.ir_builder import get_builder
from compiler.frontend.tensors.reshaping import AxisGroup
from compiler.frontend.tensors.values import Shape
from compiler.ir.affine import Affine, Size, as_size, build_equality_conditions, minimum
from compiler.ir.nodes import Call
from compiler.ir.operations import Operation

_MESSAGE = "cannot reshape an array into a shape with another number of elements"


def resolve_data_groups(old_shape: Shape, requested: Sequence[Size | None]) -> list[AxisGroup]:
    """Return the groups of axes that a reshape merges or splits, and check the element count.

    None in `requested` stands for the size that is inferred.
    """
    if requested.count(None) > 1:
        raise KernelError("can only specify one unknown dimension", exception_name="ValueError")
    known_sizes = tuple(size for size in requested if size is not None)
    if None in requested:
        for size in known_sizes:
            get_builder().emit_check(Affine.from_value(size) - 1, "ValueError", _MESSAGE)
    prefix_length = _count_equal_sizes(old_shape, requested)
    old, new = old_shape[prefix_length:], requested[prefix_length:]
    suffix_length = _count_equal_sizes(old[::-1], new[::-1])
    old, new = old[: len(old) - suffix_length], new[: len(new) - suffix_length]
    count = count_elements(old)
    known_count = count_elements(tuple(size for size in new if size is not None))
    inferred = _divide_count(count, known_count) if None in new else 1
    new_count = count_elements((known_count, inferred)) if None in new else known_count
    is_equal = build_equality_conditions(Affine.from_value(count), new_count)
    kept = [((size,), (size,)) for size in old_shape]
    prefix, suffix = kept[:prefix_length], kept[len(kept) - suffix_length :]
    # An empty array has as many elements in any shape.
    with get_builder().enter_guard(
        minimum(Affine(), *(Affine.from_value(size) - 1 for (size,), _ in prefix + suffix))
    ):
        get_builder().emit_check(minimum(Affine(), *is_equal), "ValueError", _MESSAGE)
    return [*prefix, (old, tuple(inferred if size is None else size for size in new)), *suffix]


def _count_equal_sizes(old: Shape, new: Sequence[Size | None]) -> int:
    """Return the length of the common prefix of two shapes."""
    pairs = list(zip(old, new, strict=False))
    is_different = (size is None or not are_equal_sizes(other, size) for other, size in pairs)
    return next((axis for axis, differs in enumerate(is_different) if differs), len(pairs))


def _divide_count(count: Size, divisor: Size) -> Size:
    if isinstance(divisor, int):
        return as_size(Affine.from_value(count) // divisor)
    quotient = Call(Operation.FLOOR_DIVIDE, (as_index_expr(count), as_index_expr(divisor)), "int64")
    return as_data_size(quotient, get_builder().get_max_size(count))
