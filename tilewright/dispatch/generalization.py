"""Decides which sizes of a new variant are read at run time, and which values it is optimised for.

Sizes are constants until one changes. Then the other long axes become run-time sizes with it, so
that an axis that changes later costs no further build.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from math import log2, prod
from typing import Any, NamedTuple

from tilewright.dispatch.size_sources import Sizes, SizeSource, parse_sizes
from tilewright.dispatch.variants import Variant

# A size that has not changed stays constant up to this value: at the first change, and later.
_MAX_INITIAL_CONSTANT, _MAX_CONSTANT = 8, 4
# The hints make the largest array at least this large, so the default recipe suits large inputs.
_MIN_HINTED_ELEMENTS = 1 << 22
_MIN_INTEGER_HINT = 64
# An axis is not scaled if it is short both absolutely and relative to the longest changed axis.
_MAX_SHORT_AXIS, _MIN_LONG_AXIS_RATIO = 64, 8
# A recipe that was tuned for fixed sizes is used up to this multiple of each of them.
MAX_TUNED_SIZE_RATIO = 16
_MAX_HINT = 1 << 40


class BuildPlan(NamedTuple):
    """The `hints` of the run-time sizes to request, and a `recipe` to use instead of the best one.

    If `is_range_limited`, the hints are the fixed sizes that a recipe was tuned for.
    """

    hints: Sizes
    recipe: Any = None
    is_range_limited: bool = False


def propose_build_plans(
    sizes: Sizes, variants: Sequence[Variant], generalizes_all: bool
) -> Iterator[BuildPlan]:
    """Yield plans with run-time sizes, the preferred one first, for a call with `sizes`.

    `variants` are those for the same dtypes and ranks. Nothing is yielded if no size has changed,
    or if a recipe is stored for exactly these sizes.
    """
    if variants:
        # The other integers are scalars that the variants already read at run time.
        sizes = {
            source: size
            for source, size in sizes.items()
            if source.axis is not None or any(source in other.sizes for other in variants)
        }
    changed = {
        source
        for source, size in sizes.items()
        if generalizes_all
        or any(
            source in variant.hints or variant.sizes.get(source, size) != size
            for variant in variants
        )
    }
    if not changed:
        return
    tuned_signatures = [
        (parse_sizes(signature["sizes"]), parse_sizes(signature["runtime_sizes"]))
        for signature in (variants[-1].build.get("tuned_signatures", ()) if variants else ())
    ]
    if any(not hints and sizes.items() <= fixed.items() for fixed, hints in tuned_signatures):
        return
    sources = _select_sources(sizes, changed, variants)

    def is_in_range(tuned_sizes: Sizes) -> bool:
        return all(
            max(1, size) <= tuned_sizes.get(source, 0) * MAX_TUNED_SIZE_RATIO
            if source in sources
            else size == tuned_sizes.get(source)
            for source, size in sizes.items()
        )

    stored_plans = [
        BuildPlan(hints)
        for fixed, hints in tuned_signatures
        if hints and all(fixed[source] == sizes[source] for source in sizes.keys() - hints.keys())
    ]
    for variant in variants:
        # A job with run-time sizes takes precedence over another job, but not over a given recipe.
        is_superseded = stored_plans and variant.build["job"]
        if variant.build["match"] == "exact" and not is_superseded and is_in_range(variant.sizes):
            hints = {source: variant.sizes[source] for source in sources}
            yield BuildPlan(hints, variant.build["recipe"], is_range_limited=True)
            break
    yield from stored_plans[:1]
    if in_range := [fixed for fixed, hints in tuned_signatures if not hints and is_in_range(fixed)]:
        largest = max(in_range, key=lambda fixed: prod(fixed[source] for source in sources))
        yield BuildPlan({source: largest[source] for source in sources}, is_range_limited=True)
    yield BuildPlan(_choose_hints(sizes, sources, changed, variants))


def _select_sources(
    sizes: Sizes, changed: set[SizeSource], variants: Sequence[Variant]
) -> set[SizeSource]:
    """Return the `changed` sources and, if an axis is among them, all long ones."""
    if all(source.axis is None for source in changed):
        return changed
    hinted = {source for variant in variants for source in variant.hints}
    is_later_change = any(source.axis is not None for source in hinted) and not changed <= hinted
    max_constant = _MAX_CONSTANT if is_later_change else _MAX_INITIAL_CONSTANT
    return changed | {source for source, size in sizes.items() if size > max_constant}


def _choose_hints(
    sizes: Sizes, sources: set[SizeSource], changed: set[SizeSource], variants: Sequence[Variant]
) -> Sizes:
    """Return hints for large inputs. They are rounded, so that processes request the same build."""
    hints = dict(sizes)
    for source in changed:
        hints[source] = _round_hint(
            max([sizes[source], *(variant.sizes.get(source, 1) for variant in variants)])
        )
    changed_axes = {source for source in changed if source.axis is not None}
    longest = max((hints[source] for source in changed_axes), default=0)
    scaled_axes = {
        source
        for source in changed_axes
        if hints[source] > _MAX_SHORT_AXIS or hints[source] * _MIN_LONG_AXIS_RATIO > longest
    }
    axes_by_array = defaultdict(list)
    for source in sizes:
        axes_by_array[source.name].append(source)
    # The least common value of the scaled axes with which one array is large.
    min_axis_hint = min(
        (
            _round_hint(
                (_MIN_HINTED_ELEMENTS / prod(max(1, hints[source]) for source in other_axes))
                ** (1 / (len(axes) - len(other_axes)))
            )
            for axes in axes_by_array.values()
            if (other_axes := [source for source in axes if source not in scaled_axes]) != axes
        ),
        default=1,
    )
    for source in scaled_axes:
        hints[source] = max(hints[source], min_axis_hint)
    for source in changed - changed_axes:
        hints[source] = max(hints[source], _MIN_INTEGER_HINT)
    return {source: min(hints[source], _MAX_HINT) for source in sources}


def _round_hint(size: float) -> int:
    """Return the power of two that is nearest to `size`, and at least 1."""
    return 1 << round(log2(max(1, size)))
