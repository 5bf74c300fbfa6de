"""The step that replaces a matrix product with a call of a vendor library."""

from dataclasses import replace
from itertools import pairwise
from typing import ClassVar, Literal

from compiler.analysis.gemm_pattern import MAX_LIBRARY_SIZE, Gemm, match_gemm
from compiler.errors import RecipeError
from compiler.ir.affine import Affine, Size
from compiler.ir.nodes import LoopAnnotations
from compiler.ir.schedule_tree import Schedule, Statement, StatementContext
from compiler.scheduling.steps.base import Phase, SingleLoopScheduleStep, get_uncollapsed_loop
from compiler.target import Device

type LibraryName = Literal["openblas", "cublas"]
LIBRARIES: dict[Device, LibraryName] = {"cpu": "openblas", "cuda": "cublas"}


class Library(SingleLoopScheduleStep):
    """Replace the three loops of a product, from `loop` inwards, by one call.

    for i in range(m):                        ->    cblas_dgemm(m, n, l, A, B, C)
        for k in range(l):
            for j in range(n):
                C[i, j] += A[i, k] * B[k, j]

    OpenBLAS runs in the calling thread, so `tile` and `parallel` distribute its work. cuBLAS also
    takes a fourth loop around these, as a batch. A call whose run-time sizes exceed the library's
    32-bit arguments runs the loops.
    """

    phase: ClassVar = Phase.REPLACE
    step: Literal["library"] = "library"
    name: LibraryName

    def apply(self, schedule: Schedule) -> Schedule:
        if self.name != (target_library := LIBRARIES["cuda" if schedule.gpu else "cpu"]):
            raise RecipeError(
                f"`name` is `{self.name}`, but this target's library is `{target_library}`"
            )
        loop_node = get_uncollapsed_loop(schedule, self.loop)
        context, *others = schedule.get_statements_in_loop(self.loop)
        path = schedule.get_path(context.loops[-1])
        outer, nest = path[: (depth := context.loops.index(self.loop))], path[depth:]
        is_perfect = all(node.body == (inner,) for node, inner in pairwise(nest))
        if (
            others
            or not (is_perfect and isinstance(nest[-1].body[0], Statement))
            or len(nest) not in ((3, 4) if schedule.gpu else (3,))
            or not (gemm := match_gemm(context.loops[depth:], context.store))
        ):
            raise RecipeError(
                f"the loops from `{self.loop}` inwards are not one product of float matrices, "
                "each with unit stride along one loop",
                context.store.position,
                "Permute the product's three loops to the inside.",
            )
        if any(node.annotations != LoopAnnotations() for node in nest) or any(
            node.annotations.lanes > 1 or node.annotations.binding or node.annotations.unroll_fully
            for node in outer
        ):
            raise RecipeError(
                "the product's loops can have no other step, and those around them only `parallel`"
            )
        _check_operands(gemm, context, set(context.loops[depth:]), bool(schedule.gpu))
        return schedule.replace_loop(
            self.loop, replace(loop_node, annotations=LoopAnnotations(library=self.name))
        )


def _check_operands(gemm: Gemm, context: StatementContext, loops: set[str], is_gpu: bool) -> None:
    for guard in context.store.guards:
        guard_loops = guard.variables & loops
        if guard_loops and not (
            len(guard_loops) == 1
            and guard.is_linear
            and guard.get_stride(min(guard_loops)) in (1, -1)
        ):
            raise RecipeError("the product's loops must be rectangular", context.store.position)

    def get_extent(loop: str) -> Affine:
        start, stop = context.get_loop_bounds(loop)
        return stop - start

    def is_too_large(size: Size) -> bool:
        """Return whether a constant `size` is too large. The call tests a run-time size."""
        size = Affine.from_value(size)
        return size.is_constant and size.constant > MAX_LIBRARY_SIZE

    result, implies = gemm.result.access, context.domain.implies
    for matrix in gemm.matrices:
        buffer = matrix.access.buffer
        batch_stride = matrix.access.offset.get_size_stride(gemm.batch or "") or 0
        if (
            not implies(matrix.leading_dimension - get_extent(matrix.inner))
            or is_too_large(matrix.leading_dimension)
            or is_too_large(get_extent(matrix.outer))
            or not implies(Affine.from_value(batch_stride))
            or (is_gpu and buffer.role == "constant")
        ):
            raise RecipeError(f"a library cannot take `{matrix.access}` as a matrix")
        if matrix is not gemm.result and buffer == result.buffer:
            raise RecipeError(f"the product reads `{buffer.name}`, which it also writes")
    if gemm.batch:
        size = get_extent(gemm.result.outer) * gemm.result.leading_dimension
        batch_stride = result.offset.get_size_stride(gemm.batch) or 0
        if not implies(batch_stride - size) or is_too_large(get_extent(gemm.batch)):
            raise RecipeError(f"the results of loop `{gemm.batch}` must be consecutive in memory")
