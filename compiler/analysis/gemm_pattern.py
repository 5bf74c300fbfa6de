"""Recognises a loop nest that is equivalent to one BLAS GEMM call."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import permutations

from compiler.ir.affine import Affine, Size, maximum
from compiler.ir.dtypes import FLOATS
from compiler.ir.expressions import is_indirect, substitute_load
from compiler.ir.loop_nests import get_perfect_nest
from compiler.ir.nodes import Call, Load, Loop, Store
from compiler.ir.operations import Operation
from compiler.ir.traversal import get_control_expressions

# The libraries take sizes as a C `int`.
MAX_LIBRARY_SIZE = (1 << 31) - 1


@dataclass(frozen=True)
class Matrix:
    """A GEMM operand: unit stride along loop `inner`, and `leading_dimension` along `outer`."""

    access: Load
    outer: str
    inner: str

    @property
    def leading_dimension(self) -> Size:
        return self.access.offset.get_size_stride(self.outer) or 0


@dataclass(frozen=True)
class Gemm:
    """`result[row, column] += sign * left[row, depth] * right[depth, column]`, for each `batch`."""

    result: Matrix
    left: Matrix
    right: Matrix
    depth: str
    batch: str | None
    sign: int

    @property
    def matrices(self) -> tuple[Matrix, Matrix, Matrix]:
        return self.left, self.right, self.result

    @property
    def are_transposed(self) -> tuple[bool, bool]:
        return self.left.outer == self.depth, self.right.inner == self.depth


def match_gemm(loops: Sequence[str], store: Store) -> Gemm | None:
    """Return the GEMM that `store` computes in `loops`, or None.

    `loops` are the three GEMM loops in any order, optionally preceded by a batch loop.
    """
    value, sign = store.value, 1
    if isinstance(value, Call) and value.function == Operation.NEGATIVE:
        value, sign = value.operands[0], -1
    if not (
        isinstance(value, Call)
        and value.function == Operation.MULTIPLY
        and value.dtype in FLOATS
        and store.is_sum
        and not get_control_expressions(store)
    ):
        return None
    batch, names = loops[0] if len(loops) > 3 else None, loops[-3:]
    result, *factors = (
        _match_matrix(access, names, batch) for access in (store.target, *value.operands)
    )
    for left, right in permutations(factors):
        if result and left and right:
            (depth,) = set(names) - {result.outer, result.inner}
            expected = {result.outer, depth}, {result.inner, depth}
            if ({left.outer, left.inner}, {right.outer, right.inner}) == expected:
                return Gemm(result, left, right, depth, batch, sign)
    return None


def _match_matrix(access: object, loops: Sequence[str], batch: str | None) -> Matrix | None:
    if not isinstance(access, Load) or is_indirect(access):
        return None
    strides = {
        name: stride for name in loops if (stride := access.offset.get_size_stride(name)) != 0
    }
    if (
        len(strides) != 2
        or None in strides.values()
        or access.offset.get_size_stride(batch or "") is None
    ):
        return None
    inner, outer = sorted(strides, key=lambda name: strides[name] != 1)
    return Matrix(access, outer, inner) if strides[inner] == 1 else None


class LibraryCall:
    """A lowered nest that the `library` step has annotated."""

    def __init__(self, nest: Loop) -> None:
        self._loops = {loop.name: loop for loop in get_perfect_nest(nest)}
        (store,) = get_perfect_nest(nest)[-1].body
        assert isinstance(store, Store), "the `library` step accepts only nests without guards"
        gemm = match_gemm(list(self._loops), store)
        assert gemm, "the `library` step accepts only a GEMM"
        self.gemm, self.precision_prefix = gemm, "s" if store.target.dtype == "float32" else "d"

    def get_trip_count(self, loop: str | None) -> Affine:
        if loop is None:
            return Affine(1)
        return maximum(self._loops[loop].stop - self._loops[loop].start, Affine())

    def format_sizes(self, format_index: Callable[[Affine], str]) -> list[str]:
        """Return the row count, the column count and the reduction depth as text."""
        result = self.gemm.result
        return [
            format_index(self.get_trip_count(loop))
            for loop in (result.outer, result.inner, self.gemm.depth)
        ]

    def get_size_conditions(self) -> tuple[Affine, ...]:
        """Return the conditions under which the run-time sizes fit the library's arguments."""
        sizes = [
            *map(self.get_trip_count, self._loops),
            *(Affine.from_value(matrix.leading_dimension) for matrix in self.gemm.matrices),
        ]
        return tuple(dict.fromkeys(MAX_LIBRARY_SIZE - size for size in sizes if size.size_symbols))

    def get_first_element(self, matrix: Matrix) -> Load:
        return substitute_load(
            matrix.access, {name: loop.start for name, loop in self._loops.items()}
        )
