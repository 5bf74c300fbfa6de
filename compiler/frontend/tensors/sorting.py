"""Sorts and partitions the rows of an array, which lie along its last axis."""

from collections.abc import Sequence

import numpy as np

from compiler.frontend.tensors.blocked_summation import estimate_length
from compiler.frontend.tensors.casts import cast_tensor
from compiler.frontend.tensors.data_sizes import count_elements
from compiler.frontend.tensors.index_arithmetic import as_index_expr, unravel_index
from compiler.frontend.tensors.ir_builder import get_builder
from compiler.frontend.tensors.materialization import (
    allocate_array,
    as_view,
    copy_array,
    materialize_copy,
)
from compiler.frontend.tensors.routine_calls import call_routine
from compiler.frontend.tensors.shapes import build_min, permute_axes, reindex_array
from compiler.frontend.tensors.sorted_rows import find_sorting_network
from compiler.frontend.tensors.ufuncs import build_ufunc_expr, build_where
from compiler.frontend.tensors.values import Subscript, Tensor, View, get_compute_type, get_dtype
from compiler.ir.affine import Affine, as_size
from compiler.ir.dtypes import COMPLEX, FLOATS, is_inexact
from compiler.ir.expressions import (
    build_and,
    build_cast,
    build_const,
    build_indirect_index,
    build_not,
)
from compiler.ir.nodes import Expr

_MAX_COUNTED_LENGTH = 16
_PARTITION_BLOCK_ELEMENTS = 1 << 16


def as_rows(array: Tensor, axes: Sequence[int]) -> Tensor:
    """Return the lazy array that has `axes` merged into one, which is last."""
    kept_axes = [axis for axis in range(len(array.shape)) if axis not in axes]
    moved = permute_axes(copy_array(array), [*kept_axes, *sorted(axes)])
    if len(axes) == 1:
        return moved
    merged_shape = moved.shape[len(kept_axes) :]
    return reindex_array(
        moved,
        (*moved.shape[: len(kept_axes)], count_elements(merged_shape)),
        lambda index: (*index[:-1], *unravel_index(index[-1], merged_shape)),
    )


def sort_rows(rows: Tensor, axis: int, is_stable: bool) -> View:
    """Return a new array with the sorted `rows` along `axis`. NaNs are last.

    The result of 16-bit floats is float32.
    """
    rows = cast_tensor(rows, get_compute_type(rows.scalar_type))
    # Only the signs of zeros tell a stable sort from another one.
    is_stable = is_stable and is_inexact(get_dtype(rows.scalar_type))
    if is_stable and _is_counted(rows):
        return move_last_axis(_scatter_by_rank(rows, rows), axis)
    if is_stable or not (network := find_sorting_network(rows)):
        result = materialize_copy(rows)
        call_routine("stable_sort" if is_stable else "sort", [], [result], len(rows.shape) - 1)
        return move_last_axis(result, axis)
    *batch_shape, length = rows.shape
    result = allocate_array((*batch_shape[:axis], length, *batch_shape[axis:]), rows.scalar_type)
    with network as row:
        for rank, key in row.iterate_keys():
            if key.dtype in FLOATS:
                is_nan = build_ufunc_expr(
                    "greater_equal", row.nan_tally, as_index_expr(-rank + length)
                )
                key = build_where(is_nan, build_const(np.nan, key.dtype), key)
            result.write((*row.index[:axis], rank, *row.index[axis:]), key)
    return result


def move_last_axis(rows: View, axis: int) -> View:
    """Return the new array `rows` with its last axis at `axis`, in C order."""
    last = len(rows.shape) - 1
    if axis == last:
        return rows
    return materialize_copy(permute_axes(rows, [*range(axis), last, *range(axis, last)]))


def argsort_rows(rows: Tensor, is_stable: bool) -> View:
    """Return the indices that sort `rows`. Ties are in the order that NumPy gives them."""
    columns = Tensor(rows.shape, np.int64, lambda index: as_index_expr(index[-1]))
    if is_stable and _is_counted(rows):
        return _scatter_by_rank(rows, columns)
    order = materialize_copy(columns)
    call_routine("stable_argsort" if is_stable else "argsort", [rows], [order], len(rows.shape) - 1)
    return order


def partition_rows(rows: Tensor, ranks: Tensor, returns_indices: bool) -> View:
    """Return NumPy's `partition` or `argpartition` of `rows` at the 1-D, valid `ranks`."""
    builder, kth, result = get_builder(), materialize_copy(ranks), materialize_copy(rows)
    operands = [result, *([allocate_array(rows.shape, np.int64)] if returns_indices else [])]
    *outer_shape, row_count = rows.shape[:-1] or (1,)
    # Each call takes the interpreter lock for a moment, so it gets a block of short rows.
    block_size = max(1, _PARTITION_BLOCK_ELEMENTS // max(1, estimate_length(rows.shape[-1])))
    block_count = as_size((Affine.from_value(row_count) + block_size - 1) // block_size)
    with builder.enter_loop_nest((*outer_shape, block_count)) as (*outer_index, block):
        start = block * block_size
        shape = (as_size(build_min(Affine(block_size), -start + row_count)), rows.shape[-1])

        def map_index(index: Subscript) -> Subscript:
            return (*outer_index, start + index[0], index[1])[-len(rows.shape) :]

        *inputs, output = (reindex_array(operand, shape, map_index) for operand in operands)
        name = "argpartition" if returns_indices else "partition"
        call_routine(name, [kth, *inputs], [as_view(output)])
    return operands[-1]


def _is_counted(rows: Tensor) -> bool:
    """Return whether a stable sort of `rows` counts ranks, in place of calling NumPy's routine."""
    is_short = isinstance(length := rows.shape[-1], int) and length <= _MAX_COUNTED_LENGTH
    return is_short and get_dtype(rows.scalar_type) not in COMPLEX


def _scatter_by_rank(rows: Tensor, values: Tensor) -> View:
    """Return `values` in the stable order of `rows`. A key's rank counts those that precede it."""
    builder, (*batch_shape, length) = get_builder(), rows.shape
    assert isinstance(length, int)
    ranks = allocate_array((length, *batch_shape), np.int64)
    with builder.enter_loop_nest(tuple(batch_shape)) as index:
        keys = [builder.materialize_expr(rows.element((*index, Affine(n)))) for n in range(length)]
        for column, key in enumerate(keys):
            rank: Expr = build_const(column, "int64")
            for earlier in keys[:column]:
                rank = build_ufunc_expr("subtract", rank, _count_inversion(earlier, key))
            for later in keys[column + 1 :]:
                rank = build_ufunc_expr("add", rank, _count_inversion(key, later))
            ranks.write((Affine(column), *index), rank)
    result = allocate_array(rows.shape, values.scalar_type)
    with builder.enter_loop_nest(rows.shape) as index:
        target = build_indirect_index(ranks.element((index[-1], *index[:-1])), 0, length - 1)
        result.write((*index[:-1], target), values.element(index))
    return result


def _count_inversion(first: Expr, second: Expr) -> Expr:
    """Return 1 if `second` sorts before `first`, and else 0. NaNs sort last."""
    is_inverted = build_not(build_ufunc_expr("less_equal", first, second))
    if is_inexact(first.dtype):
        is_inverted = build_and(is_inverted, build_ufunc_expr("equal", second, second))
    return build_cast(is_inverted, "int64")
