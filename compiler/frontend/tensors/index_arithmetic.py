"""Products, quotients and remainders of an index and a size that may be a run-time size.

With a constant size the result is affine. Otherwise it is an opaque index, without a check.
"""

from collections import Counter
from collections.abc import Sequence

from compiler.frontend.tensors.ir_builder import get_builder
from compiler.ir.affine import (
    Affine,
    Atom,
    Product,
    Size,
    estimate_size,
    flatten_index,
    multiply_sizes,
)
from compiler.ir.expressions import build_indirect_index
from compiler.ir.nodes import MAX_DATA_SIZE, Call, Expr, IndexValue
from compiler.ir.operations import Operation
from compiler.ir.signature import MAX_ELEMENTS


def as_index_expr(value: Size) -> Expr:
    return IndexValue(Affine.from_value(value), "int64")


def divide_sizes(dividend: Affine, divisor: Affine) -> Affine | None:
    """Return the quotient if `divisor` is a positive monomial that divides each term, else None."""
    if divisor.constant or len(divisor.terms) != 1 or not divisor.is_invariant or dividend.constant:
        return None
    ((divisor_atom, divisor_factor),), quotient = divisor.terms, Affine()
    for atom, factor in dividend.terms:
        remaining = _count_factors(atom)
        remaining.subtract(_count_factors(divisor_atom))
        if factor % divisor_factor or min(remaining.values()) < 0:
            return None
        quotient += multiply_sizes(map(Affine.from_value, remaining.elements())) * (
            factor // divisor_factor
        )
    return quotient if get_builder().domain.implies(divisor - 1) else None


def _count_factors(atom: Atom) -> Counter[Atom]:
    return Counter(atom.factors if isinstance(atom, Product) else (atom,))


def get_max_count(shape: Sequence[Size]) -> Size:
    """Return an invariant upper bound of the number of elements in an array of `shape`."""
    if all(Affine.from_value(size).is_invariant for size in shape):
        return multiply_sizes(shape)
    count = multiply_sizes(map(get_builder().get_max_size, shape))
    return MAX_DATA_SIZE if estimate_size(count) > MAX_ELEMENTS else count


def wrap_index(index: Affine, size: Size, is_within_one_period: bool = False) -> Affine:
    """Return `index % size`. With `is_within_one_period`, `-size <= index < 2 * size` holds."""
    if isinstance(size, int):
        return index % max(1, size)
    if not is_within_one_period:
        return _as_bounded_index(_build_call(Operation.REMAINDER, index, size), size)
    remainder = as_index_expr(index)
    for condition, wrapped in ((index - size, index - size), (-index - 1, index + size)):
        operands = (IndexValue(condition, "bool"), as_index_expr(wrapped), remainder)
        remainder = Call(Operation.LAZY_SELECT, operands, "int64")
    return _as_bounded_index(remainder, size)


def ravel_index(index: Sequence[Affine], shape: Sequence[Size]) -> Affine:
    """Return the offset of `index` in a C-ordered array of `shape`."""
    if all(isinstance(size, int) for size in shape[1:]):
        return flatten_index(index, shape)
    rows = _build_call(Operation.MULTIPLY, ravel_index(index[:-1], shape[:-1]), shape[-1])
    return _as_bounded_index(_build_call(Operation.ADD, rows, index[-1]), get_max_count(shape))


def unravel_index(offset: Affine, shape: Sequence[Size]) -> tuple[Affine, ...]:
    """Return the index of the element at `offset` of a C-ordered array of `shape`."""
    if not all(isinstance(size, int) for size in shape[1:]):
        # The C compiler cancels the division in the flat offset `row * size + column`.
        row = _build_call(Operation.FLOOR_DIVIDE, offset, shape[-1])
        row_offset = _build_call(Operation.MULTIPLY, row, shape[-1])
        return (
            *unravel_index(_as_bounded_index(row, get_max_count(shape[:-1])), shape[:-1]),
            _as_bounded_index(_build_call(Operation.SUBTRACT, offset, row_offset), shape[-1]),
        )
    index, stride = [], 1
    for axis in reversed(range(len(shape))):
        size = max(1, Affine.from_value(shape[axis]).constant)
        index.append(offset // stride - (offset // (stride * size) * size if axis else 0))
        stride *= size
    return tuple(reversed(index))


def _build_call(operation: Operation, *operands: Expr | Size) -> Expr:
    exprs = (
        as_index_expr(operand) if isinstance(operand, int | Affine) else operand
        for operand in operands
    )
    return Call(operation, tuple(exprs), "int64")


def _as_bounded_index(expr: Expr, size: Size) -> Affine:
    return build_indirect_index(expr, 0, get_builder().get_max_index(size))
