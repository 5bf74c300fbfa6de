"""Recognises contractions: reductions whose loads are reused along another loop, as in GEMM."""

from abc import ABC
from dataclasses import dataclass
from functools import cached_property

from compiler.ir.expressions import get_variables, is_indirect
from compiler.ir.nodes import Load
from compiler.ir.traversal import get_reads, make_unique_name
from search_spaces.core.loop_nests import Nest
from search_spaces.core.sketch import Sketch


@dataclass(frozen=True)
class ContractionLoops:
    """The loops of a contraction by role: `row`, `column` and `depth` are GEMM's M, N and K."""

    row: str
    column: str
    depth: str
    batch: tuple[str, ...]


@dataclass(frozen=True)
class Operand:
    """A load whose `axis` is indexed by the row or column `loop`, and reused along the other."""

    label: str
    access: Load
    loop: str
    axis: int


def find_contraction_loops(nest: Nest) -> ContractionLoops | None:
    """Return the roles of the nest's loops, or None if the nest is not a contraction."""
    if (
        len(nest.stores) > 1
        or nest.inner_loops
        or not nest.reduction_loops
        or len(nest.independent_loops + nest.reduction_loops) < len(nest.band)
    ):
        return None
    (store,) = nest.stores
    if store.predicates or is_indirect(store.target):
        return None
    output_loops = [
        loop
        for loop in nest.independent_loops
        if nest.can_exceed(loop, 1) and store.target.offset.get_size_stride(loop)
    ]
    if not output_loops:
        return None
    offset = store.target.offset
    column = min(
        output_loops,
        key=lambda loop: (offset.get_stride(loop) is None, abs(offset.estimate_stride(loop) or 0)),
    )
    loops_per_load = [get_variables(load) for load in get_reads(store)]
    row_candidates = [
        loop
        for loop in output_loops
        if any(column in load_loops and loop not in load_loops for load_loops in loops_per_load)
    ]
    if not row_candidates:
        return None
    row = max(reversed(row_candidates), key=nest.extents.__getitem__)
    depth = max(reversed(nest.reduction_loops), key=nest.extents.__getitem__)
    return ContractionLoops(
        row,
        column,
        depth,
        tuple(loop for loop in nest.independent_loops if loop not in (row, column)),
    )


def _find_operands(nest: Nest, roles: ContractionLoops) -> list[Operand]:
    operands: list[Operand] = []
    for access in dict.fromkeys(get_reads(nest.stores[0])):
        loop_axes = [
            (loop, axis)
            for loop in (roles.row, roles.column)
            for axis, index in enumerate(access.index)
            if loop in index.variables
        ]
        if len(loop_axes) == 1 and not any(
            (operand.access.buffer, operand.loop) == (access.buffer, loop_axes[0][0])
            for operand in operands
        ):
            label = make_unique_name(access.buffer.name, [operand.label for operand in operands])
            operands.append(Operand(label, access, *loop_axes[0]))
    return operands


class ContractionSketch(Sketch, ABC):
    """Base class of the sketches that require a contraction."""

    @cached_property
    def _loops(self) -> ContractionLoops:
        roles = find_contraction_loops(self.nest)
        assert roles, "`is_applicable` guarantees that the nest is a contraction"
        return roles

    @cached_property
    def _operands(self) -> list[Operand]:
        return _find_operands(self.nest, self._loops)
