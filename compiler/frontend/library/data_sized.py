"""Ranges, repetitions and matrix products whose sizes come from data."""

import numpy as np

from compiler.errors import KernelError
from compiler.frontend.library.shape_manipulation import broadcast_to, to_shape
from compiler.frontend.tensors.casts import as_opaque, as_truth_value, cast_tensor
from compiler.frontend.tensors.data_sizes import has_data_sizes
from compiler.frontend.tensors.index_arithmetic import as_index_expr
from compiler.frontend.tensors.ir_builder import get_builder
from compiler.frontend.tensors.materialization import (
    allocate_array,
    as_array,
    copy_array,
    materialize_value,
)
from compiler.frontend.tensors.operators import apply_operator
from compiler.frontend.tensors.routine_calls import call_routine
from compiler.frontend.tensors.shapes import reindex_axis
from compiler.frontend.tensors.ufuncs import apply_numpy_ufunc
from compiler.frontend.tensors.values import (
    Tensor,
    Value,
    create_scalar,
    describe_value,
    from_affine,
    get_dtype,
    is_integer,
)
from compiler.ir.affine import Affine, Size
from compiler.ir.expressions import build_indirect_index
from compiler.ir.nodes import MAX_DATA_SIZE, Call, Const
from compiler.ir.operations import Operation

_BLAS_DTYPES = ("float32", "float64", "complex64", "complex128")
_MAX_BLAS_SIZE, _MAX_LOOP_PRODUCT_SIZE = (1 << 31) - 1, 4


def compute_range_length(start: Value, stop: Value, step: Value) -> Size:
    """Return the length of `np.arange` of floats that are not all constants."""
    span = materialize_value(apply_operator("subtract", stop, start))
    quotient = materialize_value(cast_tensor(apply_operator("divide", span, step), np.float64))
    get_builder().emit_check(
        as_truth_value(apply_operator("less", apply_operator("absolute", quotient), 2.0**63)),
        "ValueError",
        "the length of `arange` is NaN or too large",
    )
    # A positive quotient that underflows to zero gives one element.
    has_element = apply_operator(
        "greater",
        apply_operator(
            "multiply",
            *(apply_numpy_ufunc(np.sign, cast_tensor(value, np.float64)) for value in (span, step)),
        ),
        0,
    )
    length = apply_numpy_ufunc(np.maximum, apply_numpy_ufunc(np.ceil, quotient), has_element)
    return to_shape((cast_tensor(length, np.int64),))[0]


def repeat_by_counts(array: Tensor, repeats: Value, axis: int) -> Tensor:
    """Return `np.repeat` for a vector of counts, or for one count from data."""
    builder, counts = get_builder(), as_array(repeats)
    builder.require_data_sizes()
    if len(counts.shape) > 1 or not (
        is_integer(counts.scalar_type) or counts.scalar_type is np.bool_
    ):
        raise KernelError(f"`repeats` must be integers, not {describe_value(repeats)}")
    size = array.shape[axis]
    counts = broadcast_to(materialize_value(cast_tensor(counts, np.int64)), (from_affine(size),))
    negative_error = builder.create_check_error("ValueError", "`repeats` cannot be negative")
    memory_error = builder.create_check_error("MemoryError", "an array has too many elements")
    builder.emit_store(total := builder.allocate_scalar("int64"), Const(0, "int64"))
    with builder.enter_loop_nest(counts.shape) as index:
        operands = (counts.element(index), Const(0, "int64"), Const((1 << 63) - 1, "int64"))
        count = Call(Operation.ASSERT_IN_RANGE, operands, "int64", negative_error)
        builder.emit_store(total, Call(Operation.ADD, (total, count), "int64", memory_error))
    (length,) = to_shape((create_scalar(total, int),))
    sources = allocate_array((length,), np.int64)
    builder.emit_store(position := builder.allocate_scalar("int64"), Const(0, "int64"))
    with builder.enter_loop_nest(counts.shape) as index:
        start = as_opaque(position, 0, MAX_DATA_SIZE)
        repeat_count = as_opaque(counts.element(index), 0, MAX_DATA_SIZE)
        with builder.enter_loop_nest((repeat_count,), "j") as (offset,):
            sources.write((start + offset,), as_index_expr(index[0]))
        builder.emit_store(position, as_index_expr(start + repeat_count))
    max_index = builder.get_max_index(size)
    return copy_array(
        reindex_axis(
            array,
            axis,
            length,
            lambda index: build_indirect_index(sources.element((index,)), 0, max_index),
        )
    )


def call_matrix_product(left: Tensor, right: Tensor) -> Tensor | None:
    """Return the product of two matrices of one dtype by OpenBLAS, or None if loops are better."""
    builder, sizes = get_builder(), (*left.shape, right.shape[1])
    if (
        not (builder.allows_data_sizes and has_data_sizes(sizes))
        or get_dtype(left.scalar_type) not in _BLAS_DTYPES
        or any(isinstance(size, int) and size <= _MAX_LOOP_PRODUCT_SIZE for size in sizes)
    ):
        return None
    for size in sizes:
        builder.emit_check(
            Affine(_MAX_BLAS_SIZE) - size, "OverflowError", "a matrix has an axis beyond 2**31"
        )
    outputs = [(left.scalar_type, (sizes[0], sizes[2]))]
    return call_routine("linalg.gemm", [left, right], outputs)[0]
