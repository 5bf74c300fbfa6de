"""The region of an array that accesses cover in one iteration of their enclosing loops."""

from collections.abc import Sequence
from dataclasses import dataclass

from compiler.ir.affine import Affine, Size, build_equality_conditions, build_range_conditions
from compiler.ir.integer_sets import Domain, Projection, get_enclosing_interval
from compiler.ir.nodes import Load
from compiler.ir.schedule_tree import StatementContext


def is_in_range(domain: Domain, load: Load) -> bool:
    """Return whether `load` is within its buffer's bounds throughout `domain`."""
    axes = zip(load.index, load.buffer.shape, strict=True)
    return load.buffer.role != "heap" and all(
        domain.implies(condition)
        for subscript, size in axes
        for condition in build_range_conditions(subscript, 0, size)
    )


@dataclass(frozen=True)
class StatementAccess:
    """An array access and the statement that contains it."""

    context: StatementContext
    access: Load


@dataclass(frozen=True)
class AccessRegion:
    """A bounding box of invariant `shape` whose `origin` is a function of `outer_loops`."""

    outer_loops: tuple[str, ...]
    origin: tuple[Affine, ...]
    shape: tuple[Size, ...]

    @staticmethod
    def from_accesses(
        uses: Sequence[StatementAccess], outer_loops: tuple[str, ...]
    ) -> AccessRegion:
        """Return the region of `uses`. An axis has a constant size wherever a tile bounds it."""
        origin: list[Affine] = []
        shape: list[Size] = []
        for axis in range(len(uses[0].access.index)):
            offsets = {use.access.index[axis].select_terms(outer_loops) for use in uses}
            base = offsets.pop() if len(offsets) == 1 else Affine()
            values = [(use.context.domain, use.access.index[axis] - base) for use in uses]
            start, length = get_enclosing_interval(values)
            origin.append(base + start)
            shape.append(length)
        return AccessRegion(outer_loops, tuple(origin), tuple(shape))

    def get_relative_index(self, access: Load) -> tuple[Affine, ...]:
        """Return the index of `access` relative to `origin`."""
        return tuple(
            subscript - origin for subscript, origin in zip(access.index, self.origin, strict=True)
        )

    def get_accessed_elements(
        self, uses: Sequence[StatementAccess], names: Sequence[str]
    ) -> Projection:
        """Return the elements of `uses`, over `outer_loops` and the coordinates `names`."""
        variables = (*self.outer_loops, *names)
        domains = []
        for use in uses:
            domain = Domain(
                variables + use.context.loops[len(self.outer_loops) :], use.context.store.guards
            )
            for name, subscript in zip(names, self.get_relative_index(use.access), strict=True):
                domain = domain.add_conditions(
                    *build_equality_conditions(Affine.from_value(name), subscript)
                )
            domains.append(domain)
        return Projection(variables, tuple(domains))
