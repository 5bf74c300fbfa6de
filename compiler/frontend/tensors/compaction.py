"""Finds the true elements of a mask without a branch on each, in memory proportional to them."""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from compiler.frontend.tensors.data_sizes import as_data_size
from compiler.frontend.tensors.index_arithmetic import as_index_expr, get_max_count
from compiler.frontend.tensors.ir_builder import get_builder
from compiler.frontend.tensors.materialization import allocate_array, as_view, create_filled_array
from compiler.frontend.tensors.ufuncs import build_ufunc_expr
from compiler.frontend.tensors.values import Subscript, Tensor, View
from compiler.ir.affine import Affine, as_size
from compiler.ir.expressions import build_cast, build_indirect_index
from compiler.ir.nodes import Const, Load

# A mask of up to this many elements is read once, with room for all its indices.
_MAX_UNCOUNTED_ELEMENTS = 1 << 14
# A longer one is counted first, and its blocks without a true element are skipped.
_BLOCK_LENGTH = 64


def compact_indices(mask: Tensor) -> list[Tensor]:
    """Return the indices of the true elements of `mask`, as one array for each axis."""
    builder, max_count = get_builder(), get_max_count(mask.shape)
    capacity, elements = max_count, builder.enter_loop_nest(mask.shape)
    if not isinstance(max_count, int) or max_count > _MAX_UNCOUNTED_ELEMENTS:
        mask = as_view(mask)
        block_counts, total = _count_blocks(mask), _create_counter()
        with builder.enter_loop_nest(block_counts.shape) as index:
            _add_element(total, block_counts, index)
        capacity = as_data_size(total, max_count)
        elements = _enter_nonzero_blocks(mask, block_counts)
    # The indices that follow the last true element are stored too, in one more element.
    index_arrays = [allocate_array((capacity + 1,), np.int64) for _ in mask.shape]
    count = _create_counter()
    # A step may recompute the mask in each pass, with other rounding.
    clamped = build_ufunc_expr("minimum", count, as_index_expr(capacity))
    with elements as index:
        for index_array, coordinate in zip(index_arrays, index, strict=True):
            position = build_indirect_index(clamped, 0, max_count)
            index_array.write((position,), as_index_expr(coordinate))
        _add_element(count, mask, index)
    length = as_data_size(clamped, max_count) if max_count else 0
    return [Tensor((length,), np.int64, index_array.element) for index_array in index_arrays]


def _count_blocks(mask: Tensor) -> View:
    """Return the number of true elements in each block of the last axis of `mask`."""
    block_count = as_size((Affine.from_value(mask.shape[-1]) + _BLOCK_LENGTH - 1) // _BLOCK_LENGTH)
    counts = create_filled_array((*mask.shape[:-1], block_count), 0, np.int64)
    with get_builder().enter_loop_nest(counts.shape) as block, _enter_block(mask, block) as index:
        increment = build_cast(mask.element(index), "int64")
        counts.write(block, build_ufunc_expr("add", counts.element(block), increment))
    return counts


@contextmanager
def _enter_nonzero_blocks(mask: Tensor, block_counts: View) -> Iterator[Subscript]:
    with (
        get_builder().enter_masked_nest(
            block_counts.shape, lambda block: build_cast(block_counts.element(block), "bool")
        ) as block,
        _enter_block(mask, block) as index,
    ):
        yield index


@contextmanager
def _enter_block(mask: Tensor, block: Subscript) -> Iterator[Subscript]:
    """Build the body of a loop over one block, and yield the index into `mask`."""
    with get_builder().enter_loop("offset", Affine(), Affine(_BLOCK_LENGTH)) as offset:
        column = block[-1] * _BLOCK_LENGTH + offset
        with get_builder().enter_guard(Affine.from_value(mask.shape[-1]) - column - 1):
            yield (*block[:-1], column)


def _create_counter() -> Load:
    get_builder().emit_store(counter := get_builder().allocate_scalar("int64"), Const(0, "int64"))
    return counter


def _add_element(counter: Load, array: Tensor, index: Subscript) -> None:
    increment = build_cast(array.element(index), counter.dtype)
    get_builder().emit_store(counter, build_ufunc_expr("add", counter, increment))
