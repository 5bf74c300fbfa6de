"""Broadcasts the axes whose sizes come from data, and so may or may not be 1."""

from collections.abc import Callable, Sequence
from functools import reduce

from compiler.frontend.tensors.data_sizes import are_equal_sizes, has_data_sizes, select_size
from compiler.frontend.tensors.ir_builder import as_expr, get_builder
from compiler.frontend.tensors.shapes import drop_axes, is_broadcast
from compiler.frontend.tensors.values import Shape, Subscript, Tensor
from compiler.ir.affine import Affine, Size, build_equality_conditions, minimum
from compiler.ir.nodes import Call, Expr
from compiler.ir.operations import Operation

type Materialize = Callable[[Tensor], Tensor]


def broadcast_data_sizes(operands: Sequence[Tensor], materialize: Materialize) -> list[Tensor]:
    """Return `operands`, with each size from data that is 1 stretched to that of the others."""
    shapes = [operand.shape for operand in operands]
    if not (get_builder().allows_data_sizes and any(map(has_data_sizes, shapes))):
        return list(operands)
    rank = max(map(len, shapes))
    columns = zip(*((1,) * (rank - len(shape)) + shape for shape in shapes), strict=True)
    shape = tuple(map(_find_common_size, columns))
    return [stretch_data_sizes(operand, shape, materialize) for operand in operands]


def _find_common_size(sizes: Sequence[Size]) -> Size:
    """Return the first of `sizes` that is not 1, if there is one."""
    candidates = [size for size in sizes if not is_broadcast(size, sizes)] or [1]
    if certain_sizes := [size for size in candidates if not _may_be_unit(size)]:
        return certain_sizes[0]
    return reduce(
        lambda first, second: (
            first
            if are_equal_sizes(first, second)
            else select_size(_build_unit_condition(first), second, first)
        ),
        candidates,
    )


def stretch_data_sizes(operand: Tensor, shape: Shape, materialize: Materialize) -> Tensor:
    """Return `operand`, with each size from data checked against `shape` and replaced by it."""
    if not get_builder().allows_data_sizes:
        return operand
    for axis in range(-min(len(shape), len(operand.shape)), 0):
        size = operand.shape[axis]
        if has_data_sizes([size]) and not are_equal_sizes(size, shape[axis]):
            operand = _stretch_axis(operand, axis % len(operand.shape), shape[axis], materialize)
    return operand


def _stretch_axis(operand: Tensor, axis: int, size: Size, materialize: Materialize) -> Tensor:
    """Select between two affine accesses, so that loops over equal sizes stay vectorised.

    The repeated elements are materialised, since nested selects would otherwise double in length.
    """
    builder, own_size = get_builder(), Affine.from_value(operand.shape[axis])
    if not _may_be_unit(own_size):
        return operand
    is_unit = _build_unit_condition(own_size)
    is_equal = minimum(Affine(), *build_equality_conditions(own_size, size))
    is_valid = Call(Operation.BITWISE_OR, (as_expr(is_unit), as_expr(is_equal)), "bool")
    builder.emit_check(is_valid, "ValueError", "the shapes cannot be broadcast together")
    is_repeated = builder.materialize_expr(as_expr(is_unit))
    with builder.enter_guard(is_repeated):
        repeated = materialize(drop_axes(operand, [axis]))

    def get_element(index: Subscript) -> Expr:
        options = repeated.element(index[:axis] + index[axis + 1 :]), operand.element(index)
        return Call(Operation.LAZY_SELECT, (is_repeated, *options), options[0].dtype)

    shape = (*operand.shape[:axis], size, *operand.shape[axis + 1 :])
    return Tensor(shape, operand.scalar_type, get_element)


def _build_unit_condition(size: Size) -> Affine:
    return minimum(Affine(), *build_equality_conditions(Affine.from_value(size), 1))


def _may_be_unit(size: Size) -> bool:
    """Return whether a `size` that is not broadcast at compile time may be 1."""
    is_other = _build_unit_condition(size).negate_condition()
    return has_data_sizes([size]) and not get_builder().domain.implies(is_other)
