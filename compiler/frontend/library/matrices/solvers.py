"""Linear systems: general, triangular and from a Cholesky factor.

A small matrix is factorised once in straight-line code, inside the loops over its batch and outside
those over its right-hand sides. A larger one goes to LAPACK or BLAS.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

from compiler.errors import KernelError
from compiler.frontend.library.matrices import unrolled
from compiler.frontend.library.matrices.operands import (
    LINALG_ERROR,
    as_matrices,
    as_square_matrices,
    check_finite_array,
    check_finite_elements,
    convert_array,
    find_small_size,
    get_result_type,
    get_scipy_result_type,
    get_working_type,
    read_matrix,
    resize_axes,
)
from compiler.frontend.library.matrices.unrolled import Matrix, TriangularSystem, Vector
from compiler.frontend.library.registry import register_function
from compiler.frontend.library.shape_manipulation import diagonal
from compiler.frontend.tensors.casts import as_constant, as_flag, cast_tensor
from compiler.frontend.tensors.ir_builder import get_builder
from compiler.frontend.tensors.materialization import (
    allocate_array,
    as_array,
    as_view,
    materialize_copy,
)
from compiler.frontend.tensors.routine_calls import call_routine
from compiler.frontend.tensors.shapes import (
    broadcast_index,
    broadcast_shape,
    broadcast_to_shape,
    drop_axes,
    insert_unit_axes,
    reindex_array,
    require_equal_sizes,
)
from compiler.frontend.tensors.ufuncs import (
    apply_numpy_ufunc,
    build_ufunc_expr,
    build_where,
    map_elements,
)
from compiler.frontend.tensors.values import (
    Shape,
    Subscript,
    Tensor,
    Value,
    View,
    format_shape,
    get_dtype,
)
from compiler.ir.affine import Affine
from compiler.ir.expressions import build_const
from compiler.ir.nodes import Expr, IndexValue

# The largest orders that are unrolled. Elimination takes a cubic number of statements.
MAX_ELIMINATION_ORDER, MAX_SUBSTITUTION_ORDER = 6, 8
_MAX_UNROLLED_COLUMNS = 6
_SINGULAR_MESSAGE = "Singular matrix"
_TRANSPOSITIONS = {"N": 0, "T": 1, "C": 2}

# Factorises a matrix, given whether it has several right-hand sides, and returns their solver.
type Factorizer = Callable[[Matrix, bool], Callable[[Vector], Vector]]


@dataclass(frozen=True)
class _Systems:
    """A batch of systems `a @ x = b`. The batch axes of `a` and `b` broadcast to `batch_shape`.

    With `is_vector`, `b` was a vector, and has been given an axis of one column.
    """

    a: Tensor
    b: Tensor
    batch_shape: Shape
    is_vector: bool
    result_type: type
    checks_finite: bool = False

    @staticmethod
    def from_operands(
        a: Tensor, b: Tensor, result_type: type, checks_finite: bool = False
    ) -> _Systems:
        message = f"the shapes {format_shape(a.shape)} and {format_shape(b.shape)} do not match"
        is_vector = len(b.shape) == 1
        b = insert_unit_axes(b, [1]) if is_vector else as_matrices(b, "ValueError")
        order = require_equal_sizes(a.shape[-1], b.shape[-2], message)
        working_type = get_working_type(result_type)
        return _Systems(
            convert_array(resize_axes(a, order, order), working_type),
            convert_array(resize_axes(b, order, b.shape[-1]), working_type),
            broadcast_shape(a.shape[:-2], b.shape[:-2]),
            is_vector,
            result_type,
            checks_finite,
        )

    @property
    def solution_shape(self) -> Shape:
        return (*self.batch_shape, *self.b.shape[-2:])

    def solve_unrolled(self, order: int, factorize: Factorizer) -> Tensor:
        builder, batch_shape, column_count = get_builder(), self.batch_shape, self.b.shape[-1]
        result = allocate_array(self.solution_shape, self.result_type)
        if not order:
            return self.convert_solution(result)
        a_sizes = (1,) * (len(batch_shape) + 2 - len(self.a.shape)) + self.a.shape[:-2]
        outer_axes = [axis for axis, size in enumerate(a_sizes) if size != 1]
        inner_axes = [axis for axis, size in enumerate(a_sizes) if size == 1]
        inner_shape = tuple(batch_shape[axis] for axis in inner_axes)
        # A loop over few columns would prevent vectorisation across the batch.
        unrolled_count = (
            find_small_size(column_count, _MAX_UNROLLED_COLUMNS) if batch_shape else None
        ) or (1 if column_count == 1 else None)
        with builder.enter_loop_nest(tuple(batch_shape[axis] for axis in outer_axes)) as outer:
            indices = dict(zip(outer_axes, outer, strict=True))
            a_index = tuple(indices.get(axis, Affine()) for axis in range(len(batch_shape)))
            matrix = read_matrix(self.a, broadcast_index(self.a.shape[:-2], a_index), order)
            is_reused = any(size != 1 for size in (*inner_shape, column_count))
            solve_column = factorize(matrix, is_reused)
            loop_shape = inner_shape if unrolled_count else (*inner_shape, column_count)
            with builder.enter_loop_nest(loop_shape, "j" * len(loop_shape)) as inner:
                indices |= zip(inner_axes, inner, strict=False)
                index = tuple(indices[axis] for axis in range(len(batch_shape)))
                for column in map(Affine, range(unrolled_count)) if unrolled_count else inner[-1:]:
                    elements = self._read_column(index, column, order)
                    for row, element in enumerate(solve_column(elements)):
                        result.write((*index, Affine(row), column), element)
        return self.convert_solution(result)

    def _read_column(self, batch_index: Subscript, column: Affine, order: int) -> Vector:
        index = broadcast_index(self.b.shape[:-2], batch_index)
        elements = unrolled.store_vector(
            [self.b.element((*index, Affine(row), column)) for row in range(order)]
        )
        if self.checks_finite:
            check_finite_elements(*elements)
        return elements

    def broadcast_matrices(self, array: Tensor) -> Tensor:
        return broadcast_to_shape(array, (*self.batch_shape, *array.shape[-2:]))

    def convert_solution(self, solution: View) -> Tensor:
        array = drop_axes(solution, [len(solution.shape) - 1]) if self.is_vector else solution
        return convert_array(array, self.result_type)


def _factorize_general(matrix: Matrix, is_reused: bool) -> Callable[[Vector], Vector]:
    factors = unrolled.factor_lu(matrix)
    get_builder().emit_check(factors.is_nonsingular, LINALG_ERROR, _SINGULAR_MESSAGE)
    upper = TriangularSystem(factors.upper, False, is_reused)
    return lambda column: upper.solve_column(factors.solve_lower(column))


def _factorize_triangular(
    is_lower: bool, matrix: Matrix, is_reused: bool
) -> Callable[[Vector], Vector]:
    rows = [row[: index + 1] if is_lower else row[index:] for index, row in enumerate(matrix)]
    return TriangularSystem(rows, is_lower, is_reused).solve_column


def _factorize_from_cholesky(matrix: Matrix, is_reused: bool) -> Callable[[Vector], Vector]:
    adjoint = [
        [build_ufunc_expr("conjugate", element) for element in column]
        for column in zip(*matrix, strict=True)
    ]
    solve_lower = _factorize_triangular(True, matrix, is_reused)
    solve_upper = _factorize_triangular(False, adjoint, is_reused)
    return lambda column: solve_upper(solve_lower(column))


@register_function("numpy.linalg.solve")
def _solve(a: Value, b: Value) -> Tensor:
    matrices, right_sides = as_square_matrices(a), as_array(b)
    systems = _Systems.from_operands(matrices, right_sides, get_result_type(matrices, right_sides))
    if (order := find_small_size(systems.a.shape[-1], MAX_ELIMINATION_ORDER)) is not None:
        return systems.solve_unrolled(order, _factorize_general)
    (solution,) = call_routine(
        "linalg.solve",
        [systems.broadcast_matrices(systems.a), systems.broadcast_matrices(systems.b)],
        [(systems.a.scalar_type, systems.solution_shape)],
        len(systems.batch_shape),
    )
    return systems.convert_solution(solution)


@register_function("numpy.linalg.inv")
def _inv(a: Value) -> Tensor:
    matrices = as_square_matrices(a)
    identity = Tensor(
        matrices.shape[-2:],
        matrices.scalar_type,
        lambda index: _build_identity_element(index, get_dtype(matrices.scalar_type)),
    )
    return _solve(matrices, identity)


def _is_on_diagonal(index: Subscript) -> Expr:
    row, column = (IndexValue(position, "int64") for position in index[-2:])
    return build_ufunc_expr("equal", row, column)


def _build_identity_element(index: Subscript, dtype: str) -> Expr:
    if (offset := index[-1] - index[-2]).is_constant:
        return build_const(not offset.constant, dtype)
    return build_where(_is_on_diagonal(index), build_const(1, dtype), build_const(0, dtype))


def _transpose_matrices(array: Tensor) -> Tensor:
    shape = (*array.shape[:-2], array.shape[-1], array.shape[-2])
    return reindex_array(array, shape, lambda index: (*index[:-2], index[-1], index[-2]))


def _get_adjoint(array: Tensor) -> Tensor:
    adjoint: Tensor = apply_numpy_ufunc(np.conjugate, _transpose_matrices(array))
    return adjoint


def _replace_diagonal_by_ones(array: Tensor) -> Tensor:
    one = build_const(1, get_dtype(array.scalar_type))
    return Tensor(
        array.shape,
        array.scalar_type,
        lambda index: build_where(_is_on_diagonal(index), one, array.element(index)),
    )


def _as_scipy_matrices(a: Value, checks_finite: bool) -> Tensor:
    matrices = as_square_matrices(as_view(as_array(a)), "ValueError")
    if checks_finite:
        check_finite_array(matrices)
    return matrices


def _substitute_with_blas(systems: _Systems, *factors: tuple[Tensor, bool]) -> Tensor:
    """Solve with each of `factors` in turn: a triangular matrix, and whether it is lower."""
    solution = materialize_copy(systems.broadcast_matrices(systems.b))
    if systems.checks_finite:
        check_finite_array(solution)
    for factor, is_lower in factors:
        (solution,) = call_routine(
            "linalg.solve_triangular",
            [systems.broadcast_matrices(factor), np.int64(is_lower)],
            [solution],
            len(systems.batch_shape),
        )
    return systems.convert_solution(solution)


@register_function("scipy.linalg.solve_triangular")
def _solve_triangular(
    a: Value,
    b: Value,
    trans: Value = 0,
    lower: Value = False,
    unit_diagonal: Value = False,
    overwrite_b: Value = False,
    check_finite: Value = True,
) -> Tensor:
    checks_finite, is_lower = as_flag(check_finite, "`check_finite`"), as_flag(lower, "`lower`")
    matrices, right_sides = _as_scipy_matrices(a, checks_finite), as_array(b)
    result_type = get_scipy_result_type(matrices, right_sides)
    mode = _TRANSPOSITIONS.get(trans) if isinstance(trans, str) else as_constant(trans, "`trans`")
    if mode not in _TRANSPOSITIONS.values():
        raise KernelError(f"`trans` must be 0, 1, 2, 'N', 'T' or 'C', not {trans!r}")
    if as_flag(unit_diagonal, "`unit_diagonal`"):
        matrices = _replace_diagonal_by_ones(matrices)
    else:
        pivots = diagonal(matrices, 0, -2, -1)
        with get_builder().enter_loop_nest(pivots.shape) as index:
            is_nonzero = unrolled.compare_with("not_equal", pivots.element(index), 0)
            get_builder().emit_check(is_nonzero, LINALG_ERROR, _SINGULAR_MESSAGE)
    if mode:
        matrices = (_transpose_matrices if mode == 1 else _get_adjoint)(matrices)
        is_lower = not is_lower
    systems = _Systems.from_operands(matrices, right_sides, result_type, checks_finite)
    if (order := find_small_size(matrices.shape[-1], MAX_SUBSTITUTION_ORDER)) is not None:
        return systems.solve_unrolled(order, partial(_factorize_triangular, is_lower))
    return _substitute_with_blas(systems, (systems.a, is_lower))


@register_function("scipy.linalg.cho_solve")
def _cho_solve(
    c_and_lower: Value, b: Value, overwrite_b: Value = False, check_finite: Value = True
) -> Tensor:
    if not (isinstance(c_and_lower, tuple) and len(c_and_lower) == 2):
        raise KernelError("`c_and_lower` must be a pair, such as `cho_factor` returns")
    checks_finite, (c, lower) = as_flag(check_finite, "`check_finite`"), c_and_lower
    matrices, right_sides = _as_scipy_matrices(c, checks_finite), as_array(b)
    result_type = get_scipy_result_type(matrices, right_sides)
    # `cho_factor` returns `lower` as an array, with a flag for each matrix.
    is_lower = cast_tensor(as_array(lower), np.bool_)
    is_lower = insert_unit_axes(is_lower, [len(is_lower.shape), len(is_lower.shape) + 1])
    factor = map_elements(
        [is_lower, matrices, _get_adjoint(matrices)], matrices.scalar_type, build_where
    )
    systems = _Systems.from_operands(factor, right_sides, result_type, checks_finite)
    if (order := find_small_size(factor.shape[-1], MAX_SUBSTITUTION_ORDER)) is not None:
        return systems.solve_unrolled(order, _factorize_from_cholesky)
    return _substitute_with_blas(systems, (systems.a, True), (_get_adjoint(systems.a), False))
