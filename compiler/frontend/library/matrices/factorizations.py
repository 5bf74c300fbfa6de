"""Cholesky factors and determinants: unrolled for a small matrix, and else from LAPACK."""

from collections.abc import Sequence
from functools import reduce

import numpy as np

from compiler.frontend.library.matrices import unrolled
from compiler.frontend.library.matrices.operands import (
    LINALG_ERROR,
    as_square_matrices,
    convert_array,
    create_result_tuple,
    find_small_size,
    get_real_type,
    get_result_type,
    get_working_type,
    read_matrix,
)
from compiler.frontend.library.matrices.solvers import MAX_ELIMINATION_ORDER, MAX_SUBSTITUTION_ORDER
from compiler.frontend.library.registry import register_function
from compiler.frontend.library.sources import get_library_function
from compiler.frontend.tensors.casts import as_flag
from compiler.frontend.tensors.ir_builder import get_builder
from compiler.frontend.tensors.materialization import allocate_array, as_array, as_result
from compiler.frontend.tensors.routine_calls import call_routine
from compiler.frontend.tensors.ufuncs import build_ufunc_expr, map_elements
from compiler.frontend.tensors.values import Tensor, Value, get_dtype
from compiler.ir.affine import Affine
from compiler.ir.expressions import build_cast, build_const, build_not, build_or


def _convert_operand(a: Value) -> tuple[Tensor, type]:
    """Return the square matrices `a` in their working type, and the type of the results."""
    result_type = get_result_type(matrices := as_square_matrices(a))
    return convert_array(matrices, get_working_type(result_type)), result_type


@register_function("numpy.linalg.cholesky")
def _cholesky(a: Value, /, *, upper: Value = False) -> Tensor:
    (matrices, result_type), is_upper = _convert_operand(a), as_flag(upper, "`upper`")
    order = find_small_size(matrices.shape[-1], MAX_SUBSTITUTION_ORDER)
    if order is None:
        (result,) = call_routine(
            "linalg.cholesky",
            [matrices, np.int64(is_upper)],
            [(matrices.scalar_type, matrices.shape)],
            len(matrices.shape) - 2,
        )
        return convert_array(result, result_type)
    result = allocate_array(matrices.shape, result_type)
    if not order:
        return result
    with get_builder().enter_loop_nest(matrices.shape[:-2]) as index:
        matrix = read_matrix(matrices, index, order)
        # The upper factor is the transpose of the lower factor of the transpose.
        rows, squares = unrolled.factor_cholesky(
            list(zip(*matrix, strict=True)) if is_upper else matrix
        )
        # As in OpenBLAS, a NaN passes.
        failures = (unrolled.compare_with("less_equal", square, 0) for square in squares)
        is_valid = build_not(reduce(build_or, failures))
        get_builder().emit_check(is_valid, LINALG_ERROR, "Matrix is not positive definite")
        for row, column in np.ndindex(order, order):
            element = rows[row][column] if column <= row else build_const(0, "float64")
            position = (column, row) if is_upper else (row, column)
            result.write((*index, *map(Affine, position)), element)
    return result


def _compute_slogdet(matrices: Tensor) -> Sequence[Tensor]:
    """Return the signs and logarithms of the determinants of `matrices`, in the working type."""
    batch_shape = matrices.shape[:-2]
    order = find_small_size(matrices.shape[-1], MAX_ELIMINATION_ORDER)
    if order is None:
        output = matrices.scalar_type, matrices.shape[:-1]
        (pivots,) = call_routine("linalg.signed_pivots", [matrices], [output], len(batch_shape))
        return list(
            map(as_array, get_library_function("linalg_source", "_combine_pivots").call(pivots))
        )
    results = [allocate_array(batch_shape, dtype) for dtype in (matrices.scalar_type, np.float64)]
    with get_builder().enter_loop_nest(batch_shape) as index:
        values = unrolled.compute_slogdet(read_matrix(matrices, index, order))
        for result, value in zip(results, values, strict=True):
            result.write(index, value)
    return results


@register_function("numpy.linalg.slogdet")
def _slogdet(a: Value) -> Value:
    matrices, result_type = _convert_operand(a)
    sign, logarithm = _compute_slogdet(matrices)
    parts = convert_array(sign, result_type), convert_array(logarithm, get_real_type(result_type))
    return create_result_tuple("SlogdetResult", *map(as_result, parts))


@register_function("numpy.linalg.det")
def _det(a: Value) -> Tensor:
    matrices, result_type = _convert_operand(a)
    # NumPy computes it from the logarithm too, which avoids overflow in a partial product.
    return map_elements(
        _compute_slogdet(matrices),
        result_type,
        lambda sign, logarithm: build_cast(
            unrolled.apply_with_real("multiply", sign, build_ufunc_expr("exp", logarithm)),
            get_dtype(result_type),
        ),
    )
