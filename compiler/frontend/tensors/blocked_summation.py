"""Emits reduction loops, blocked so that a long sum is about as accurate as NumPy's."""

from collections.abc import Callable, Sequence
from functools import partial
from math import ceil, isqrt, log, prod

from compiler.arithmetic import ceil_div
from compiler.frontend.tensors.ir_builder import get_builder
from compiler.frontend.tensors.materialization import create_filled_array, has_loose_bounds
from compiler.frontend.tensors.ufuncs import build_ufunc_expr
from compiler.frontend.tensors.values import (
    Shape,
    Subscript,
    Tensor,
    Value,
    View,
    get_dtype,
    get_numpy_type,
)
from compiler.ir.affine import Affine, Size, as_size, estimate_size
from compiler.ir.dtypes import DOUBLE_PRECISION_DTYPES, is_inexact
from compiler.ir.expressions import build_cast

# A float32 sum of more terms is accumulated in float64. NumPy sums the last axis pairwise.
_MAX_FLOAT32_TERMS, _MAX_PAIRWISE_FLOAT32_TERMS = 1 << 12, 1 << 8
_MAX_UNBLOCKED_TERMS = 1 << 16
_BLOCK_MULTIPLE, _DATA_BLOCK_LENGTH = 64, 1 << 12
_LENGTH_BASE = 16


def emit_reduction(
    operator: str, terms: Tensor, mask: Tensor | None, axes: Sequence[int], initial: Value
) -> View:
    """Reduce `terms` along `axes` with `operator`, and return the array of results.

    `mask` has the shape of `terms`. Elements where it is false are skipped.
    """
    shape, dtype = terms.shape, get_dtype(terms.scalar_type)
    may_exceed = partial(get_builder().may_exceed, [shape[axis] for axis in axes])
    is_sum, is_pairwise = operator == "add" and is_inexact(dtype), len(shape) - 1 in axes
    if (
        is_sum
        and dtype in DOUBLE_PRECISION_DTYPES
        and may_exceed(_MAX_PAIRWISE_FLOAT32_TERMS if is_pairwise else _MAX_FLOAT32_TERMS)
    ):
        dtype = DOUBLE_PRECISION_DTYPES.get(dtype, dtype)
    result_axes = [axis for axis in range(len(shape)) if axis not in axes]
    sizes = tuple(shape[axis] for axis in result_axes)

    def emit_update(total: View, index: Subscript, *block: Affine) -> None:
        result_index = (*(index[axis] for axis in result_axes), *block)
        with get_builder().enter_guard(
            get_builder().materialize_expr(mask.element(index)) if mask else Affine()
        ):
            total.write(
                result_index,
                build_ufunc_expr(
                    operator, total.element(result_index), build_cast(terms.element(index), dtype)
                ),
            )

    if not (is_sum and is_pairwise and may_exceed(_MAX_UNBLOCKED_TERMS)):
        total = create_filled_array(sizes, initial, get_numpy_type(dtype))
        with get_builder().enter_loop_nest(shape) as index:
            emit_update(total, index)
        return total
    if unbounded_axes := [axis for axis in axes if has_loose_bounds((shape[axis],))]:
        total = create_filled_array(sizes, initial, get_numpy_type(dtype))
        _emit_running_blocks(total, shape, max(unbounded_axes), emit_update)
        return total
    lengths = {axis: estimate_length(shape[axis]) for axis in sorted(axes)}
    split_axis = max(lengths, key=lengths.__getitem__)
    block_length = ceil_div(lengths[split_axis], isqrt(prod(lengths.values())))
    block_length += -block_length % _BLOCK_MULTIPLE if split_axis == len(shape) - 1 else 0
    # A call whose blocks are far longer than estimated needs another variant.
    get_builder().may_exceed(
        [shape[axis] for axis in axes if axis != split_axis],
        max(_MAX_UNBLOCKED_TERMS, _LENGTH_BASE * prod(lengths.values()) // lengths[split_axis]),
    )
    block_count = as_size(
        (get_builder().get_max_size(shape[split_axis]) + block_length - 1) // block_length
    )
    block_sums = create_filled_array((*sizes, block_count), 0, get_numpy_type(dtype))
    with get_builder().enter_loop_nest(
        (*shape[:split_axis], block_count, block_length, *shape[split_axis + 1 :])
    ) as split_index:
        element_index = split_index[split_axis] * block_length + split_index[split_axis + 1]
        with get_builder().enter_guard(Affine.from_value(shape[split_axis]) - element_index - 1):
            emit_update(
                block_sums,
                (*split_index[:split_axis], element_index, *split_index[split_axis + 2 :]),
                split_index[split_axis],
            )
    return emit_reduction(operator, block_sums, None, [len(sizes)], initial)


def _emit_running_blocks(
    total: View, shape: Shape, axis: int, emit_update: Callable[[View, Subscript], None]
) -> None:
    """Sum along an `axis` without a useful bound, adding each block to `total` when it is done."""
    builder, length = get_builder(), Affine.from_value(shape[axis])
    block_count = (length + (_DATA_BLOCK_LENGTH - 1)) // _DATA_BLOCK_LENGTH
    with builder.enter_loop("block", Affine(), block_count) as block:
        block_sum = create_filled_array(total.shape, 0, total.scalar_type)
        block_shape = (*shape[:axis], _DATA_BLOCK_LENGTH, *shape[axis + 1 :])
        with builder.enter_loop_nest(block_shape) as index:
            position = block * _DATA_BLOCK_LENGTH + index[axis]
            with builder.enter_guard(length - position - 1):
                emit_update(block_sum, (*index[:axis], position, *index[axis + 1 :]))
        with builder.enter_loop_nest(total.shape) as index:
            terms = total.element(index), block_sum.element(index)
            total.write(index, build_ufunc_expr("add", *terms))


def estimate_length(size: Size) -> int:
    """Return the maximum of `size`, or for a run-time size a power of `_LENGTH_BASE` near it.

    The rounding gives similar hints the same program.
    """
    builder = get_builder()
    if isinstance(length := builder.get_max_size(size), int):
        return length
    estimate = max(estimate_size(length), builder.sizes.get_example(length), 1)
    return int(_LENGTH_BASE ** ceil(log(estimate, _LENGTH_BASE)))
