"""Pads a register tile that a diagonal cuts: computes all sums and writes back the valid ones."""

from collections.abc import Mapping, Sequence

from compiler.analysis.access_regions import AccessRegion, is_in_range
from compiler.ir.affine import Affine, build_range_conditions
from compiler.ir.expressions import is_indirect, may_fail
from compiler.ir.integer_sets import Domain, Projection
from compiler.ir.nodes import LoopAnnotations
from compiler.ir.schedule_tree import StatementContext
from compiler.ir.traversal import get_control_expressions, get_reads


def compute_padded_guards(
    contexts: Sequence[StatementContext],
    region: AccessRegion,
    annotations: Mapping[str, LoopAnnotations],
) -> tuple[Affine, ...] | None:
    """Return relaxed guards that let the only update of a local tile cover more of the tile.

    Return None if padding does not apply, or if the tile has few distinct shapes anyway.
    """
    context, *others = contexts
    if others:
        return None
    store, relative_index = context.store, region.get_relative_index(context.store.target)
    tile = {
        str(subscript): size
        for subscript, size in zip(relative_index, region.shape, strict=True)
        if isinstance(size, int) and size > 1
    }
    if (
        any(isinstance(size, Affine) for size in region.shape)
        or get_control_expressions(store)
        or may_fail(store.value)
        or (store.reduction and store.reduction.warning)
        or any(map(is_indirect, get_reads(store)))
        or not all(name in annotations and annotations[name].unroll_fully for name in tile)
    ):
        return None
    outer = Domain(
        region.outer_loops, Projection(region.outer_loops, (context.domain,)).get_hull_conditions()
    )
    # These guards select which accumulators are updated, not which terms they sum.
    shape_guards = [
        guard
        for guard in store.guards
        if guard.variables & tile.keys() and guard.variables <= {*tile, *region.outer_loops}
    ]
    # Lowering pads a tile that only the end of a run-time axis cuts.
    if not any(
        _has_many_cut_offsets(guard.with_hints, outer.with_hints, tile) for guard in shape_guards
    ):
        return None
    tile_bounds = [
        condition
        for name, size in tile.items()
        for condition in build_range_conditions(Affine.from_value(name), 0, size)
    ]
    guards = [*store.guards, *outer.conditions]
    for guard in shape_guards:
        relaxed = [other for other in guards if other != guard]
        domain = Domain(context.loops, (*relaxed, *tile_bounds))
        if all(is_in_range(domain, load) for load in get_reads(store)):
            guards = relaxed
    return tuple(dict.fromkeys([*guards, *tile_bounds]))


def _has_many_cut_offsets(guard: Affine, outer: Domain, tile: Mapping[str, int]) -> bool:
    """Return whether `guard` cuts the tile at more than two distinct offsets."""
    worst_case = {
        name: Affine(0 if (guard.get_stride(name) or 0) > 0 else size - 1)
        for name, size in tile.items()
    }
    slack = guard.substitute(worst_case)
    return outer.add_conditions(slack.negate_condition()).enumerate_values((slack,), 2) is None
