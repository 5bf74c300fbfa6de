"""Checks and converts the operands and results of matrix functions, as NumPy and SciPy do."""

from functools import reduce

import numpy as np

from compiler.errors import KernelError
from compiler.frontend.library.matrices.unrolled import Matrix
from compiler.frontend.tensors.casts import cast_tensor
from compiler.frontend.tensors.ir_builder import get_builder
from compiler.frontend.tensors.materialization import as_array
from compiler.frontend.tensors.shapes import reindex_array, require_equal_sizes
from compiler.frontend.tensors.ufuncs import build_ufunc_expr
from compiler.frontend.tensors.values import (
    Subscript,
    Tensor,
    Value,
    format_shape,
    get_dtype,
    get_named_tuple_type,
    get_numpy_type,
    promote_types,
)
from compiler.ir.affine import Affine, Size
from compiler.ir.dtypes import COMPLEX, FLOATS, ITEM_SIZES
from compiler.ir.expressions import build_and
from compiler.ir.nodes import Expr

LINALG_ERROR = "LinAlgError"
_RESULT_FIELDS = {
    "EigResult": ("eigenvalues", "eigenvectors"),
    "EighResult": ("eigenvalues", "eigenvectors"),
    "QRResult": ("Q", "R"),
    "SlogdetResult": ("sign", "logabsdet"),
    "SVDResult": ("U", "S", "Vh"),
}


def create_result_tuple(name: str, *values: Value) -> Value:
    """Return `values` as NumPy's named tuple `name`."""
    return get_named_tuple_type(f"numpy.linalg._linalg.{name}", _RESULT_FIELDS[name])(values)


def get_result_type(*arrays: Value) -> type:
    """Return the scalar type of NumPy's results. Integers and bfloat16 count as float64."""
    dtypes = [get_dtype(as_array(array).scalar_type) for array in arrays]
    for dtype in dtypes:
        if dtype == "float16":
            raise KernelError(
                f"array type {dtype} is unsupported in linalg",
                hint="Convert the array with `.astype(np.float32)`.",
                exception_name="TypeError",
            )
    return promote_types(
        *(get_numpy_type(dtype if dtype in (*FLOATS, *COMPLEX) else "float64") for dtype in dtypes)
    )


def get_scipy_result_type(*arrays: Tensor) -> type:
    """Return the scalar type of SciPy's results.

    SciPy's functions differ in how they promote narrow integers, so those are rejected.
    """
    for array in arrays:
        if ITEM_SIZES[dtype := get_dtype(array.scalar_type)] < 4:
            raise KernelError(
                f"`scipy.linalg` is not supported for an array of {dtype}",
                hint="Convert the array with `.astype(np.float64)`.",
            )
    return get_result_type(*arrays)


def get_working_type(result_type: Value) -> type:
    """Return the type in which NumPy computes a result, which always has double precision."""
    return promote_types(get_numpy_type(result_type), np.float64)


def get_real_type(scalar_type: Value) -> type:
    return get_numpy_type(np.finfo(scalar_type).dtype)


def convert_array(array: Tensor, scalar_type: type) -> Tensor:
    """Return `array` with elements of `scalar_type`. It stays a view if it has that type."""
    return array if array.scalar_type is scalar_type else cast_tensor(array, scalar_type)


def as_matrices(a: Value, error: str = LINALG_ERROR) -> Tensor:
    """Return `a` as an array. Raise the exception `error` if it has fewer than two axes."""
    array = as_array(a)
    if len(array.shape) < 2:
        raise KernelError(
            f"expected an array of at least 2 dimensions, not {len(array.shape)}",
            exception_name=error,
        )
    return array


def as_square_matrices(a: Value, error: str = LINALG_ERROR) -> Tensor:
    """Like `as_matrices`, but also raise `error` if the last two axes differ in size."""
    array = as_matrices(a, error)
    message = f"the last 2 axes of the shape {format_shape(array.shape)} are not square"
    order = require_equal_sizes(array.shape[-2], array.shape[-1], message, error)
    return resize_axes(array, order, order)


def resize_axes(array: Tensor, row_count: Size, column_count: Size) -> Tensor:
    """Return `array` with other expressions for the sizes of its last two axes."""
    shape = (*array.shape[:-2], row_count, column_count)
    return array if shape == array.shape else reindex_array(array, shape, lambda index: index)


def find_small_size(size: Size, limit: int) -> int | None:
    """Return `size` if it is at most `limit`, and make a run-time size that small a constant."""
    sizes = get_builder().sizes
    is_small = Affine.from_value(size).is_invariant and sizes.get_example(size) <= limit
    return sizes.fix_size(size) if is_small else None


def read_matrix(array: Tensor, batch_index: Subscript, order: int) -> Matrix:
    return [
        [array.element((*batch_index, Affine(row), Affine(column))) for column in range(order)]
        for row in range(order)
    ]


def check_finite_elements(*elements: Expr, error: str = "ValueError") -> None:
    test = reduce(build_and, (build_ufunc_expr("isfinite", element) for element in elements))
    get_builder().emit_check(test, error, "array must not contain infs or NaNs")


def check_finite_array(array: Tensor, error: str = "ValueError") -> None:
    with get_builder().enter_loop_nest(array.shape) as index:
        check_finite_elements(array.element(index), error=error)
