"""Sizes that come from data: creating, multiplying and selecting them."""

from collections.abc import Iterable
from functools import reduce

from compiler.frontend.tensors.casts import as_affine, as_opaque
from compiler.frontend.tensors.index_arithmetic import as_index_expr, get_max_count
from compiler.frontend.tensors.ir_builder import as_expr, get_builder
from compiler.frontend.tensors.values import Shape, Value
from compiler.ir.affine import Affine, Size, as_size, build_max_size, multiply_sizes
from compiler.ir.nodes import MAX_DATA_SIZE, Call, Const, Expr
from compiler.ir.operations import Operation


def has_data_sizes(shape: Iterable[Size]) -> bool:
    """Return whether a size depends on data or on loop variables."""
    return not all(Affine.from_value(size).is_invariant for size in shape)


def is_invariant_integer(value: Value) -> bool:
    return (affine := as_affine(value)) is not None and affine.is_invariant


def as_data_size(expr: Expr, upper_bound: Size = MAX_DATA_SIZE) -> Size:
    """Return the current value of an int64 `expr` that lies between 0 and `upper_bound`."""
    return as_size(as_opaque(expr, 0, upper_bound))


def count_elements(shape: Shape) -> Size:
    """Return the product of `shape`, as one size from data unless it is affine."""
    varying_sizes = [size for size in shape if isinstance(size, Affine)]
    is_affine = len(varying_sizes) == 1 and not _may_overflow(shape)
    if is_affine or not has_data_sizes(varying_sizes):
        return multiply_sizes(shape)
    builder = get_builder()
    failure = builder.create_check_error("MemoryError", "an array has more than 2**56 elements")
    product = reduce(
        lambda left, right: Call(Operation.MULTIPLY, (left, right), "int64", failure),
        map(as_index_expr, shape),
    )
    operands = (product, Const(0, "int64"), Const(MAX_DATA_SIZE, "int64"))
    checked = Call(Operation.ASSERT_IN_RANGE, operands, "int64", failure)
    return builder.reuse_value(
        ("count", shape), [product], lambda: as_data_size(checked, get_max_count(shape))
    )


def _may_overflow(shape: Shape) -> bool:
    """Return whether a product with one varying factor may leave the range of an index."""
    count = Affine.from_value(multiply_sizes(shape))
    return count.opaques != () and get_builder().domain.get_value_range(count).stop > 1 << 62


def select_size(test: Affine | Expr, first: Size, second: Size) -> Size:
    """Return `first` where `test` holds, and else `second`."""
    if first == second:
        return first
    builder = get_builder()
    upper_bound = join_bounds(builder.get_max_size(first), builder.get_max_size(second))
    operands = (as_expr(test), as_index_expr(first), as_index_expr(second))
    return as_data_size(Call(Operation.LAZY_SELECT, operands, "int64"), upper_bound)


def join_bounds(first: Size, second: Size) -> Size:
    """Return the larger of two invariant bounds."""
    for larger, smaller in ((first, second), (second, first)):
        if get_builder().sizes.implies(Affine.from_value(larger) - smaller):
            return larger
    return build_max_size(first, second)


def are_equal_sizes(first: Size, second: Size) -> bool:
    """Return whether two sizes are provably equal."""
    difference, implies = Affine.from_value(first) - second, get_builder().domain.implies
    return implies(difference) and implies(-difference)
