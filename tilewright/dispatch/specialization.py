"""Builds a variant for a call that no existing variant matches.

A captured scalar is a compile-time constant until it changes. From then on it is a run-time
parameter, unless the service finds that it is structural: that it determines shapes or control flow
at compile time. A tuned or explicit recipe stays in use. `generalization` decides the same for
sizes. If no build with run-time sizes can be used, the variant has fixed sizes.
"""

import warnings
from collections import defaultdict
from collections.abc import Mapping
from copy import copy
from dataclasses import replace
from pathlib import Path
from typing import Any

from tilewright.arguments import LITERAL, to_python_scalar
from tilewright.dispatch.generalization import MAX_TUNED_SIZE_RATIO, BuildPlan, propose_build_plans
from tilewright.dispatch.rebuild_warning import describe_repeated_builds
from tilewright.dispatch.size_sources import Sizes, SizeSource, format_runtime_sizes, read_sizes
from tilewright.dispatch.variants import Variant, VariantSet, format_constant, get_types
from tilewright.errors import KernelError, RecipeError, TilewrightError
from tilewright.json_types import Json
from tilewright.kernel_handle import Kernel
from tilewright.sources.guards import MAX_TUPLE_LEAVES

# CUDA allows 4 KiB of parameters, and a complex number takes 16 bytes.
_MAX_RUNTIME_SCALARS = 192
_MAX_CACHED_ERRORS = 16
# After this many, every new shape has a variant of fixed sizes.
_MAX_GENERALIZATION_FAILURES = 2
_FIXED_SIZES = BuildPlan({})
_PACKAGE_DIRECTORY = str(Path(__file__).parents[1])


def build_variant(kernel: Kernel, variant_set: VariantSet, values: Mapping[str, Any]) -> Variant:
    """Build the variant for `values`, the arguments and captured values by name, and add it.

    If the kernel raises an exception for every call like this one, a repeated call raises it again
    with no request.
    """
    builder = _VariantBuilder(kernel, variant_set, values)
    call_key = (*builder.types.values(), *map(format_constant, values.values()))
    if known_error := variant_set.errors.get(call_key):
        raise copy(known_error)
    try:
        variant = builder.rebuild_tuned() or builder.build_general() or builder.load_build()
    except KernelError as error:
        # Its subclasses are also built-in exceptions, and depend on nothing but the call.
        if type(error) is not KernelError:
            recent_errors = list(variant_set.errors.items())[1 - _MAX_CACHED_ERRORS :]
            variant_set.errors = dict([*recent_errors, (call_key, copy(error))])
        raise
    variant_set.add(variant)
    variant_set.generalization_failures += builder.failures[-1:]
    builder.warn_about_repeated_builds(variant)
    return variant


class _VariantBuilder:
    """The builds for one call. `failures` says why each with run-time sizes could not be used."""

    def __init__(self, kernel: Kernel, variant_set: VariantSet, values: Mapping[str, Any]) -> None:
        self._variant_set, self._values = variant_set, values
        self.types = types = get_types(kernel, values)
        self.failures: list[str] = []
        self._captured_values = {name: values[name] for name in kernel.captures.variables}
        self._arguments = {
            name: value for name, value in values.items() if name not in self._captured_values
        }
        self._scalars = [name for name in self._captured_values if _is_number_type(types[name])]
        if variant_set.variants:
            variant_set.changed_names |= _find_changed_names(
                kernel, variant_set.variants[0], self._scalars, types
            )
        runtime_scalars = [name for name in self._scalars if name in variant_set.changed_names]
        self._kernel = replace(
            kernel, runtime_scalars=frozenset(runtime_scalars[:_MAX_RUNTIME_SCALARS])
        )
        argument_types = {name: types[name] for name in self._arguments}
        self._related_variants = [
            variant for variant in variant_set.variants if variant.has_ranks(argument_types)
        ]

    def load_build(self, plan: BuildPlan = _FIXED_SIZES) -> Variant:
        runtime_sizes = format_runtime_sizes(plan.hints, self._arguments)
        kernel = replace(self._kernel, runtime_sizes=runtime_sizes)
        build = kernel.request_build(self._values, plan.recipe)
        if plan.is_range_limited:
            build = _limit_size_range(build, plan.hints)
        variant = Variant.load(
            build, self._captured_values, self._arguments if kernel.structure else None
        )
        self._variant_set.structural_names |= {
            name
            for name in kernel.runtime_scalars.intersection(variant.constants)
            if not _is_inexact(self._values[name])
        }
        return variant

    def rebuild_tuned(self) -> Variant | None:
        """Rebuild a tuned variant that differs from this call only in captured scalars, if any."""
        tuned_variants = sorted(
            (variant for variant in self._related_variants if variant.build["match"] == "exact"),
            key=lambda variant: bool(variant.manifest.sizes),
        )
        if not (predecessor := next(filter(self._has_same_program, tuned_variants), None)):
            return None
        plan = BuildPlan(predecessor.hints, None, "is_range_limited" in predecessor.build)
        try:
            variant = self.load_build(plan._replace(recipe=predecessor.build["recipe"]))
        except RecipeError as error:
            variant = self.load_build(plan)
            if self._has_same_program(predecessor) and variant.build["match"] != "exact":
                _warn(
                    f"the recipe of `{self._kernel.name}` does not apply after a change of its "
                    f"captured values, so the best stored recipe is used: {error}"
                )
        else:
            # Whether a newly changed integer is structural is determined only by the build.
            if not self._has_same_program(predecessor):
                variant = self.load_build(plan)
        return variant if self._accepts_sizes(variant) else None

    def build_general(self) -> Variant | None:
        """Return a variant with run-time sizes, or None if this call needs fixed sizes."""
        variant_set, variants = self._variant_set, self._related_variants
        if (
            self._kernel.dynamic is False
            or len(variant_set.generalization_failures) >= _MAX_GENERALIZATION_FAILURES
            or any(variant.build.get("runtime_sizes") is None for variant in variants)
            # Such a variant has excluded these sizes.
            or variant_set.list_general_matches(self.types, self._values)
        ):
            return None
        sizes = read_sizes(self._arguments)
        for plan in propose_build_plans(sizes, variants, bool(self._kernel.dynamic)):
            try:
                variant = self.load_build(plan)
            except RecipeError:
                continue
            except TilewrightError as error:
                self.failures.append(str(error))
                if isinstance(error, KernelError):
                    break
                continue
            if rejection := variant.build.get("rejection"):
                self.failures.append(rejection)
            elif (size_values := variant.read_sizes(self._values)) in variant.excluded_sizes:
                variant_set.add(variant)
                break
            elif size_values is not None:
                self.failures.clear()
                return variant
        return None

    def warn_about_repeated_builds(self, variant: Variant) -> None:
        variant_set = self._variant_set
        if variant_set.has_warned or self._kernel.dynamic is False:
            return
        failure = next(reversed(variant_set.generalization_failures), None)
        if cause := describe_repeated_builds([*self._related_variants, variant], failure):
            variant_set.has_warned = True
            _warn(f"`{self._kernel.name}` is built again for each value of {cause}")

    def _has_same_program(self, variant: Variant) -> bool:
        """Return whether `variant` differs from this call only in non-structural scalars."""
        return all(
            variant.accepts_value(name, self.types[name], value)
            or (
                name in self._scalars
                and name not in self._variant_set.structural_names
                and _is_number_type(variant.types[name])
            )
            for name, value in self._values.items()
        ) and self._accepts_sizes(variant)

    def _accepts_sizes(self, variant: Variant) -> bool:
        size_values = variant.read_sizes(self._values)
        return size_values is not None and size_values not in variant.excluded_sizes


def _limit_size_range(build: Json, tuned_sizes: Sizes) -> Json:
    """Return `build` with an upper bound on each run-time size, relative to `tuned_sizes`."""
    manifest, entries = build["manifest"], []
    for entry in manifest["sizes"]:
        source = SizeSource(manifest["parameters"][entry["parameter"]]["name"], entry["axis"])
        maximum = min(entry["maximum"], tuned_sizes[source] * MAX_TUNED_SIZE_RATIO)
        entries.append(entry | {"maximum": maximum})
    return build | {"manifest": manifest | {"sizes": entries}, "is_range_limited": True}


def _warn(message: str) -> None:
    warnings.warn(message, RuntimeWarning, skip_file_prefixes=(_PACKAGE_DIRECTORY,))


def _find_changed_names(
    kernel: Kernel, first_variant: Variant, scalars: list[str], types: Mapping[str, str]
) -> set[str]:
    """Return the `scalars` whose type or value differs from that in `first_variant`.

    Items of the same type in a short list or tuple count as changed together.
    """
    groups: defaultdict[object, list[str]] = defaultdict(list)
    for name in scalars:
        groups[kernel.captures.variables[name], types[name]].append(name)
    changed_names: set[str] = set()
    for group in groups.values():
        names = [
            name
            for name in group
            if not first_variant.accepts_value(name, types[name], kernel.captures.values[name])
        ]
        changed_names.update(group if names and len(group) <= MAX_TUPLE_LEAVES else names)
    return changed_names


def _is_number_type(type_name: str) -> bool:
    return type_name != LITERAL and not type_name.endswith("]")


def _is_inexact(value: object) -> bool:
    return isinstance(to_python_scalar(value), float | complex)
