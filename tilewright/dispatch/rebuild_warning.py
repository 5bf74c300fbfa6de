"""Explains why a function needs many variants."""

from collections import defaultdict
from collections.abc import Sequence

from tilewright.dispatch.size_sources import SizeSource
from tilewright.dispatch.variants import Variant, format_constant

_MIN_REPORTED_VALUE_COUNT = 8


def describe_repeated_builds(variants: Sequence[Variant], failure: str | None) -> str | None:
    """Name a constant that has many values in `variants`, and the reason, or return None.

    `failure` says why the latest build with run-time sizes failed. Tuned variants do not count.
    """
    variants = [variant for variant in variants if variant.build["match"] != "exact"]
    values: defaultdict[SizeSource, set[object]] = defaultdict(set)
    for variant in variants:
        for name, value in variant.constants.items():
            values[SizeSource(name)].add(getattr(value, "shape", None) or format_constant(value))
        for array in variant.manifest.arrays:
            for axis, size in enumerate(array.shape):
                if array.is_argument and isinstance(size, int):
                    values[SizeSource(array.name, axis)].add(size)
    sources = [source for source in values if len(values[source]) >= _MIN_REPORTED_VALUE_COUNT]
    if not sources:
        return None
    for entry in variants[-1].build.get("fixed_sizes", ()):
        if (source := SizeSource(entry["name"], entry["axis"])) in sources and entry["location"]:
            return f"`{source}`, which must be a compile-time constant at {entry['location']}"
    if failure:
        return f"`{sources[0]}`, because the build with run-time sizes failed: {failure}"
    return f"`{sources[0]}`, which is a compile-time constant"
