"""Calls a kernel on arrays that are not C-contiguous without copying them.

Each combination of layouts has its own set of variants, which generalises like any other.
"""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from tilewright.arguments import ARRAY_TYPES
from tilewright.dispatch.variants import Variant, VariantSet, get_types
from tilewright.json_types import Json
from tilewright.kernel_handle import Kernel

# After this many combinations, the arrays of a call with another one are copied.
MAX_LAYOUT_SETS = 8
# Tuned code stays in use if a copy at this rate takes no longer than that code.
_AMORTIZED_BYTES_PER_MS = 250_000


def describe_layouts(values: Mapping[str, Any]) -> Json:
    """Return a request's `layouts` for those of `values` that could be used in place."""
    return {
        name: _describe_layout(value)
        for name, value in values.items()
        if type(value) in ARRAY_TYPES
        and not value.flags.c_contiguous
        and value.flags.aligned
        and value.dtype.isnative
        and not any(stride % value.itemsize for stride in value.strides)
    }


def _describe_layout(array: Any) -> Json:
    # An axis of one element has an arbitrary stride, and a broadcast one has none.
    def is_ordered(axis: int) -> bool:
        return bool(array.shape[axis] > 1 and array.strides[axis])

    ordered_axes = filter(is_ordered, range(array.ndim))
    sorted_axes = iter(sorted(ordered_axes, key=lambda axis: -abs(array.strides[axis])))
    axes = [next(sorted_axes) if is_ordered(axis) else axis for axis in range(array.ndim)]
    view = array.transpose(axes)
    if view.flags.c_contiguous:
        return {"axes": axes, "gaps": "none"}
    has_dense_rows = view.shape[-1] == 1 or view.strides[-1] == view.itemsize
    return {"axes": axes, "gaps": "rows" if has_dense_rows else "elements"}


def select_layout_set(
    kernel: Kernel, variant_set: VariantSet, values: Mapping[str, Any]
) -> tuple[Kernel, VariantSet] | None:
    """Return the kernel and the variants for the layouts of `values`, or None to copy them."""
    if "model" in kernel.source or kernel.target.startswith("cuda"):
        return None
    if not (layouts := describe_layouts(values)):
        return None
    variant = variant_set.find(get_types(kernel, values), values)
    if variant and _is_copy_preferred(variant, sum(values[name].nbytes for name in layouts)):
        return None
    key, layout_sets = repr(layouts), variant_set.layout_sets
    if key not in layout_sets and len(layout_sets) >= MAX_LAYOUT_SETS:
        return None
    return replace(kernel, layouts=layouts), layout_sets.setdefault(key, VariantSet())


def _is_copy_preferred(variant: Variant, byte_count: int) -> bool:
    """Return whether `variant` has an explicit recipe, or a tuned one that repays the copy."""
    ms = variant.build["ms"]
    return variant.manifest.needs_c_order or (
        variant.build["match"] == "exact"
        and (ms is None or byte_count <= ms * _AMORTIZED_BYTES_PER_MS)
    )
