"""The compiled variants of one kernel template, indexed by signature and captured values."""

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from threading import RLock
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np

from tilewright.abi.manifest import INTEGER_LIMIT, Manifest
from tilewright.abi.result_structures import ResultBuilder, create_result_builder
from tilewright.arguments import (
    ARRAY_TYPES,
    LITERAL,
    get_type_name,
    parse_argument,
    to_python_scalar,
)
from tilewright.dispatch.size_sources import Sizes, SizeSource, parse_sizes, read_sizes
from tilewright.errors import KernelError
from tilewright.json_types import Json
from tilewright.kernel_handle import Kernel
from tilewright.runtime.loader import LoadedKernel, create_native_caller, read_manifest


class DispatchEntry(NamedTuple):
    """A variant in the form that dispatch.c reads. The indices refer to the values of a call."""

    native: Callable[..., Any]
    passed_indices: tuple[int, ...]
    constant_indices: tuple[int, ...]
    constant_values: tuple[object, ...]
    build_result: Callable[[Any, list[Any]], Any] | None


@dataclass(frozen=True)
class ArrayLayout:
    """The dtype and shape of a captured array whose elements are not read."""

    dtype: np.dtype[Any]
    shape: tuple[int, ...]

    def create_placeholder(self) -> Any:
        """Return an array that has this dtype and shape, and takes no memory."""
        return np.broadcast_to(np.empty((), self.dtype), self.shape)


class Variant:
    """A loaded build for one signature and one set of compile-time constants.

    `types` maps the name of each argument, and then of each captured value, to its type.
    `constants` holds the compile-time constants, including the `ArrayLayout` of each captured array
    that the code does not read. `hints` has the sizes that were requested as run-time sizes, and
    `sizes` has both those hints and the constant sizes. A call whose run-time sizes are in
    `excluded_sizes` needs another variant, because a recipe is stored for exactly these sizes.
    """

    def __init__(self, build: Json, types: Mapping[str, str], constants: Mapping[str, Any]) -> None:
        self.build, self.types, self.constants = build, types, constants
        self.loaded_kernel = LoadedKernel(build)
        self.manifest = self.loaded_kernel.manifest
        self._general_ranks = {
            array.name: (array.dtype, len(array.shape))
            for array in self.manifest.arrays
            if array.is_argument and not all(isinstance(size, int) for size in array.shape)
        }
        self.hints = parse_sizes(build.get("runtime_sizes") or {})
        self.sizes = self.hints | read_sizes(constants) | _get_constant_axes(self.manifest)
        self.excluded_sizes = _find_tuned_sizes(self.manifest, build)
        self.native_caller = create_native_caller(self.loaded_kernel, self.excluded_sizes)
        indices = {name: index for index, name in enumerate(types)}
        structure = self.manifest.result_structure
        self.entry = DispatchEntry(
            self.native_caller,
            tuple(indices[parameter.name] for parameter in self.manifest.parameters),
            tuple(indices[name] for name in constants),
            tuple(
                value.create_placeholder() if isinstance(value, ArrayLayout) else value
                for value in constants.values()
            ),
            None if structure is None else partial(_build_result, create_result_builder(structure)),
        )

    @staticmethod
    def load(
        build: Json, captured_values: Mapping[str, Any], names: Iterable[str] | None = None
    ) -> Variant:
        """Load `build`, which was requested with `captured_values`. Arrays must be NumPy arrays.

        `names` gives the order of a call's arguments, if that is not the order of the parameters.
        """
        parameters = {entry.name: entry for entry in read_manifest(build).parameters}
        types = {
            name: parameters[name].type
            for name in names or parameters
            if name not in captured_values
        }
        types |= {name: _get_captured_type(name, value) for name, value in captured_values.items()}
        constants = {
            name: parse_argument(entry.type, entry.value)
            for name, entry in parameters.items()
            if entry.value is not None
        }
        constants |= {
            name: ArrayLayout(value.dtype, value.shape) if type(value) in ARRAY_TYPES else value
            for name, value in captured_values.items()
            if name not in parameters
        }
        return Variant(build, types, constants)

    @property
    def signature(self) -> dict[str, str]:
        """The type of each parameter and captured value, with the value of a constant."""
        return {
            name: f"{type_name} = {constant}"
            if name in self.constants and (constant := format_constant(self.constants[name]))
            else type_name
            for name, type_name in self.types.items()
        }

    def has_ranks(self, types: Mapping[str, str]) -> bool:
        """Return whether `types` differ from this variant's at most in the sizes of axes."""
        return all(
            self._general_ranks.get(name, erase_shape(self.types[name])) == erase_shape(type_name)
            for name, type_name in types.items()
        )

    def read_sizes(self, values: Mapping[str, Any]) -> tuple[int, ...] | None:
        """Return the run-time sizes of `values`, or None if the code does not accept them.

        Each of `values` must pass `accepts_value`.
        """
        parameters = self.manifest.parameters
        sizes = self.manifest.read_sizes([values[parameter.name] for parameter in parameters])
        return None if sizes is None else tuple(sizes)

    def accepts_value(self, name: str, type_name: str, value: object) -> bool:
        """Return whether the type and the constant match. Run-time sizes are not checked."""
        if name in self._general_ranks:
            return self._general_ranks[name] == erase_shape(type_name)
        return self.types[name] == type_name and (
            name not in self.constants
            or format_constant(self.constants[name]) == format_constant(value)
        )

    def __reduce__(self) -> tuple[Any, ...]:
        return Variant, (self.build, self.types, self.constants)


class VariantSet:
    """The variants of a template. One of fixed sizes takes precedence over a general one.

    `find` does one lookup per set of constant names, and then tries each general variant.
    """

    def __init__(self, variants: Sequence[Variant] = ()) -> None:
        self.variants: list[Variant] = []
        # The captured scalars that have changed, and those that must be compile-time constants.
        self.changed_names: set[str] = set()
        self.structural_names: set[str] = set()
        # Why each build with run-time sizes failed, and the latest errors of invalid calls.
        self.generalization_failures: list[str] = []
        self.errors: dict[tuple[str, ...], KernelError] = {}
        self.has_warned = False
        # dispatch.c reads these three. `tables` has entries by constant indices and then by key.
        # A fixed variant enters it at its first call, so the initial ones are scanned instead.
        self.scanned_entries = [variant.entry for variant in variants if not variant.manifest.sizes]
        self.tables: dict[tuple[int, ...], dict[int, DispatchEntry]] = {}
        self.latest: list[DispatchEntry | None] = [None]
        self._index: dict[
            tuple[str, ...], dict[tuple[str, ...], dict[tuple[str, ...], Variant]]
        ] = {}
        self.general_variants: list[Variant] = []
        # The variants for each combination of layouts other than C order.
        self.layout_sets: dict[str, VariantSet] = {}
        self._build_locks: dict[int, RLock] = {}
        for variant in variants:
            self.add(variant)

    @property
    def build_lock(self) -> RLock:
        """This process's lock. A forked child lacks the thread that may hold its parent's."""
        return self._build_locks.setdefault(os.getpid(), RLock())

    def add(self, variant: Variant) -> None:
        self.variants.append(variant)
        if variant.manifest.sizes:
            self.general_variants.append(variant)
            self.scanned_entries.append(variant.entry)
            return
        by_names = self._index.setdefault(tuple(variant.types.values()), {})
        by_values = by_names.setdefault(tuple(variant.constants), {})
        by_values[tuple(map(format_constant, variant.constants.values()))] = variant
        self.latest[0] = variant.entry

    def find(self, types: Mapping[str, str], values: Mapping[str, Any]) -> Variant | None:
        for names, by_values in list(self._index.get(tuple(types.values()), {}).items()):
            if variant := by_values.get(tuple(format_constant(values[name]) for name in names)):
                return variant
        for variant, sizes in self.list_general_matches(types, values):
            if sizes not in variant.excluded_sizes:
                return variant
        return None

    def list_general_matches(
        self, types: Mapping[str, str], values: Mapping[str, Any]
    ) -> list[tuple[Variant, tuple[int, ...]]]:
        """Return each general variant that accepts `values`, with its run-time sizes."""
        return [
            (variant, sizes)
            for variant in self.general_variants
            if all(variant.accepts_value(name, types[name], values[name]) for name in values)
            and (sizes := variant.read_sizes(values))
        ]


def _build_result(build: ResultBuilder, leaves: Sequence[Any], objects: list[Any]) -> Any:
    """Build a structured result, and assign the attributes that the kernel has changed.

    `objects[0]` has the names of the other `objects`, which are arguments, and the classes.
    """
    names, classes = objects[0]
    references = classes.copy()
    references.update(zip(names, objects[1:], strict=True))
    return build(leaves, references)


def get_types(kernel: Kernel, values: Mapping[str, Any]) -> dict[str, str]:
    """Return the type name of each of `values`, a call's arguments and captured values."""
    captured_names = kernel.captures.variables
    return {
        name: (_get_captured_type if name in captured_names else get_type_name)(name, value)
        for name, value in values.items()
    }


def format_constant(value: object) -> str:
    """Return the comparison key of a constant: its `repr`, since 1 == 1.0 == True.

    The key of an array is empty, because its type already identifies it.
    """
    return "" if type(value) in (*ARRAY_TYPES, ArrayLayout) else repr(to_python_scalar(value))


def erase_shape(type_name: str) -> tuple[str, int]:
    """Return the dtype and the rank in an array's `type_name`, or a scalar's type and -1."""
    dtype, bracket, shape = type_name.partition("[")
    if not bracket:
        return dtype, -1
    return dtype, 0 if shape == "()]" else shape.count(",") + 1


def _get_constant_axes(manifest: Manifest) -> Sizes:
    return {
        SizeSource(array.name, axis): size
        for array in manifest.arrays
        for axis, size in enumerate(array.shape)
        if array.is_argument and isinstance(size, int)
    }


def _find_tuned_sizes(manifest: Manifest, build: Json) -> set[tuple[int, ...]]:
    """Return the run-time sizes of the stored jobs with fixed sizes that `manifest` accepts."""
    tuned_sizes = set()
    for signature in build.get("tuned_signatures", ()) if manifest.sizes else ():
        arguments = [
            signature["sizes"].get(parameter.name)
            if parameter.array is None
            # A captured array has a constant shape.
            else SimpleNamespace(
                shape=signature["sizes"].get(parameter.name, manifest.arrays[parameter.array].shape)
            )
            for parameter in manifest.parameters
        ]
        if not signature["runtime_sizes"] and (values := manifest.read_sizes(arguments)):
            tuned_sizes.add(tuple(values))
    return tuned_sizes


def _get_captured_type(name: str, value: Any) -> str:
    """Return the type name of `value`. An integer too large to pass at run time is a literal."""
    return (
        LITERAL
        if type(value) is int and abs(value) >= INTEGER_LIMIT
        else get_type_name(name, value)
    )
