"""Factorises and solves one small matrix in straight-line code.

Each element is a scalar expression and each row exchange is a select, so a loop around this code
has no branch and no data-dependent index, and can be vectorised.

Whether a singular matrix gives a pivot of exactly zero depends on rounding. So the order of
operations is that of OpenBLAS: a whole dot product is subtracted, and a column is multiplied by the
reciprocal of its pivot.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial, reduce

from compiler.frontend.tensors.ir_builder import get_builder
from compiler.frontend.tensors.ufuncs import build_ufunc_expr, build_where
from compiler.ir.affine import Affine
from compiler.ir.dtypes import COMPLEX
from compiler.ir.expressions import build_and, build_cast, build_const
from compiler.ir.nodes import Call, Const, Expr
from compiler.ir.operations import Operation

type Vector = Sequence[Expr]
type Matrix = Sequence[Vector]

_PARTS = ("real", "imag")
_add, _subtract, _multiply, _divide = (
    partial(build_ufunc_expr, name) for name in ("add", "subtract", "multiply", "divide")
)


@dataclass(frozen=True)
class LuFactors:
    """The factors of a matrix whose row `source_rows[i]` has been moved to row `i`.

    Attributes:
        source_rows: Row indices as floats, which have the vector width of the elements.
        lower: The rows of the lower factor, without its unit diagonal.
        upper: The rows of the upper factor, each from its diagonal element on.
        signed_pivots: The diagonal of the upper factor, negated where rows were exchanged.
    """

    source_rows: Vector
    lower: Matrix
    upper: Matrix
    signed_pivots: Vector

    @property
    def is_nonsingular(self) -> Expr:
        return reduce(build_and, (compare_with("not_equal", row[0], 0) for row in self.upper))

    def solve_lower(self, column: Vector) -> Vector:
        """Permute the right-hand side `column`, and solve with the lower factor."""
        solution: list[Expr] = []
        for source_row, row in zip(self.source_rows, self.lower, strict=True):
            element = _gather_element(column, source_row, range(len(column)))
            solution.append(store_scalar(_subtract_dot_product(element, row, solution)))
        return solution


def store_scalar(expr: Expr) -> Expr:
    return get_builder().materialize_expr(expr)


def store_vector(elements: Vector) -> Vector:
    """Copy `elements` to a local array.

    Normalisation would substitute scalars at each use, which repeats strided loads.
    """
    if all(isinstance(element, Const) for element in elements):
        return elements
    vector = get_builder().allocate_temporary(elements[0].dtype, (len(elements),))
    for index, element in enumerate(elements):
        vector.write((Affine(index),), element)
    return [vector.element((Affine(index),)) for index in range(len(elements))]


def compare_with(name: str, value: Expr, number: float) -> Expr:
    return build_ufunc_expr(name, value, build_const(number, value.dtype))


def build_reciprocal(value: Expr) -> Expr:
    return store_scalar(build_ufunc_expr("reciprocal", value))


def apply_with_real(name: str, value: Expr, real: Expr) -> Expr:
    """Multiply or divide `value` by `real`, without complex arithmetic."""
    if value.dtype not in COMPLEX:
        return build_ufunc_expr(name, value, real)
    parts = (build_ufunc_expr(name, build_ufunc_expr(part, value), real) for part in _PARTS)
    return Call(Operation.MAKE_COMPLEX, tuple(parts), value.dtype)


def _subtract_dot_product(value: Expr, first: Vector, second: Vector) -> Expr:
    products = list(map(_multiply, first, second, strict=True))
    return _subtract(value, reduce(_add, products)) if products else value


def _build_pivot_magnitude(value: Expr) -> Expr:
    """Return the magnitude by which LAPACK selects a pivot: `|re| + |im|`."""
    parts = _PARTS if value.dtype in COMPLEX else ("real",)
    return reduce(
        _add, (build_ufunc_expr("absolute", build_ufunc_expr(part, value)) for part in parts)
    )


def _gather_element(column: Vector, row_index: Expr, possible_rows: Sequence[int]) -> Expr:
    """Return `column[row_index]`, where `row_index` is one of `possible_rows`."""
    elements = [column[row] for row in possible_rows]
    # Repeated elements, such as the zeros of an identity matrix, need no select.
    selected = default = max(elements, key=elements.count)
    for row, element in zip(possible_rows, elements, strict=True):
        if element != default:
            selected = build_where(compare_with("equal", row_index, row), element, selected)
    return selected


def _exchange_rows(column: Vector, offset: Expr) -> list[Expr]:
    """Return `column` with its first element and that at `offset` exchanged."""
    if len(column) == 1:
        return list(column)
    others = (
        build_where(compare_with("equal", offset, row), column[0], column[row])
        for row in range(1, len(column))
    )
    return list(map(store_scalar, [_gather_element(column, offset, range(len(column))), *others]))


def _find_pivot(column: Vector) -> Expr:
    """Return the index of the first largest element of `column`."""
    offset: Expr = build_const(0, "float64")
    largest = _build_pivot_magnitude(column[0])
    for row, magnitude in enumerate(map(_build_pivot_magnitude, column[1:]), 1):
        is_larger = build_ufunc_expr("greater", magnitude, largest)
        offset = build_where(is_larger, build_const(row, "float64"), offset)
        largest = store_scalar(build_where(is_larger, magnitude, largest))
    return store_scalar(offset)


def factor_lu(matrix: Matrix) -> LuFactors:
    """Factorise with partial pivoting. After a zero pivot, the later elements are meaningless."""
    order = len(matrix)
    columns = list(map(store_vector, zip(*matrix, strict=True)))
    source_rows: list[Expr] = [build_const(row, "float64") for row in range(order)]
    lower_columns: list[list[Expr]] = []
    upper_columns: list[list[Expr]] = [[] for _ in columns]
    signed_pivots = []

    def reduce_element(row: int, column: int, possible_rows: Sequence[int]) -> Expr:
        element = _gather_element(columns[column], source_rows[row], possible_rows)
        lower_row = [lower_column[row] for lower_column in lower_columns]
        return store_scalar(_subtract_dot_product(element, lower_row, upper_columns[column]))

    for step in range(order):
        candidates = [reduce_element(row, step, [row, *range(step)]) for row in range(step, order)]
        offset = _find_pivot(candidates)
        for vector in (source_rows, *lower_columns):
            vector[step:] = _exchange_rows(vector[step:], offset)
        pivot, *others = _exchange_rows(candidates, offset)
        upper_columns[step].append(pivot)
        for column in range(step + 1, order):
            upper_columns[column].append(reduce_element(step, column, range(order)))
        reciprocal = build_reciprocal(pivot)
        multipliers = [store_scalar(_multiply(element, reciprocal)) for element in others]
        lower_columns.append([*upper_columns[step], *multipliers])
        is_exchanged = compare_with("not_equal", offset, 0)
        signed_pivots.append(build_where(is_exchanged, build_ufunc_expr("negative", pivot), pivot))
    return LuFactors(
        source_rows,
        [[column[row] for column in lower_columns[:row]] for row in range(order)],
        [[column[row] for column in upper_columns[row:]] for row in range(order)],
        signed_pivots,
    )


class TriangularSystem:
    """A triangular matrix, prepared for substitution.

    Each of `rows` holds the elements inside the triangle. `is_reused` means that there are several
    right-hand sides, which share the reciprocals of the diagonal, as in BLAS's `trsm`.
    """

    def __init__(self, rows: Matrix, is_lower: bool, is_reused: bool) -> None:
        self._order = 1 if is_lower else -1
        self._rows = [row[:: self._order] for row in rows[:: self._order]]
        self._apply_diagonal = _multiply if is_reused else _divide
        self._diagonal = [build_reciprocal(row[-1]) if is_reused else row[-1] for row in self._rows]

    def solve_column(self, column: Vector) -> Vector:
        solution: list[Expr] = []
        for row, diagonal, element in zip(
            self._rows, self._diagonal, column[:: self._order], strict=True
        ):
            remainder = _subtract_dot_product(element, row[:-1], solution)
            solution.append(store_scalar(self._apply_diagonal(remainder, diagonal)))
        return solution[:: self._order]


def factor_cholesky(matrix: Matrix) -> tuple[Matrix, Vector]:
    """Return the rows of the lower Cholesky factor, and the squares of its diagonal elements.

    Only the lower triangle of `matrix` is read.
    """
    rows: list[list[Expr]] = [[] for _ in matrix]
    squares = []
    for index, diagonal_row in enumerate(rows):
        conjugates = [build_ufunc_expr("conjugate", element) for element in diagonal_row]
        diagonal, *below = (
            store_scalar(_subtract_dot_product(matrix[row][index], rows[row], conjugates))
            for row in range(index, len(rows))
        )
        squares.append(store_scalar(build_ufunc_expr("real", diagonal)))
        root = store_scalar(build_ufunc_expr("sqrt", squares[-1]))
        diagonal_row.append(build_cast(root, diagonal.dtype))
        reciprocal = build_reciprocal(root)
        for remaining_row, element in zip(rows[index + 1 :], below, strict=True):
            remaining_row.append(store_scalar(apply_with_real("multiply", element, reciprocal)))
    return rows, squares


def compute_slogdet(matrix: Matrix) -> tuple[Expr, Expr]:
    """Return the sign and the logarithm of the magnitude of the determinant."""
    if not matrix:
        return build_const(1, "float64"), build_const(0, "float64")
    factors = factor_lu(matrix)
    signs, logarithms = [], []
    for pivot in map(store_scalar, factors.signed_pivots):
        magnitude = store_scalar(build_ufunc_expr("absolute", pivot))
        logarithms.append(build_ufunc_expr("log", magnitude))
        signs.append(
            apply_with_real("divide", pivot, magnitude)
            if pivot.dtype in COMPLEX
            else build_where(
                compare_with("less", pivot, 0), *(build_const(x, pivot.dtype) for x in (-1, 1))
            )
        )
    is_nonsingular = factors.is_nonsingular
    sign, logarithm = reduce(_multiply, signs), reduce(_add, logarithms)
    return (
        build_where(is_nonsingular, sign, build_const(0, sign.dtype)),
        build_where(is_nonsingular, logarithm, build_const(-float("inf"), logarithm.dtype)),
    )
