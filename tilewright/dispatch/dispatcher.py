"""Dispatches each kernel call to the variant built for its signature and captured values.

dispatch.c is the fast path. It falls back to this module if a call needs a copy or a GPU, if a
guard fails, or if no variant matches.
"""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import cache, partial
from operator import attrgetter
from pathlib import Path
from threading import Thread
from types import ModuleType
from typing import TYPE_CHECKING, Any, NamedTuple, Self

import numpy as np

from tilewright.arguments import ARRAY_TYPES
from tilewright.dispatch.layouts import select_layout_set
from tilewright.dispatch.specialization import build_variant
from tilewright.dispatch.variants import DispatchEntry, Variant, VariantSet, get_types
from tilewright.errors import KernelError, TilewrightError
from tilewright.kernel_handle import Kernel, has_structures
from tilewright.runtime.device_arrays import (
    call_on_gpu,
    create_placeholder,
    is_on_gpu,
    use_caller_stream,
)
from tilewright.runtime.library_cache import load_extension
from tilewright.runtime.loader import load_caller_module
from tilewright.runtime.strided_arguments import call_with_copies, convert_argument
from tilewright.sources.guards import UNBOUND, Guard, Pattern
from tilewright.sources.revisions import Revision

_MAX_STRUCTURES = 32

# Keyed by `Kernel.template_key`.
type VariantSets = dict[str, VariantSet]


class _State(NamedTuple):
    """A snapshot of a kernel's guards and variants. dispatch.c reads the fields by index."""

    guards: tuple[Guard, ...]
    leaf_count: int
    positional_count: int
    bind_arguments: Callable[..., tuple[Any, ...]]
    call_cached_variant: Callable[..., Any]
    tables: dict[tuple[int, ...], dict[int, DispatchEntry]]
    latest: list[DispatchEntry | None]
    scanned_entries: list[DispatchEntry]
    # The start of a call's list of objects, which the patterns extend.
    objects: list[Any]
    # These two are None unless the state is for structured arguments.
    patterns: tuple[Pattern, ...] | None
    write_back: Callable[..., None] | None


class _Resolver:
    """The slow path. It has no reference to its dispatcher, so reference counting frees both."""

    def __init__(self, read_kernel: Callable[[], Kernel], variant_sets: VariantSets) -> None:
        self._read_kernel, self.variant_sets = read_kernel, variant_sets
        # The states for structured arguments, from the newest, and then that for other calls.
        self.active: list[_State] = []
        self.revisions: set[tuple[str, Revision]] = set()

    def activate(self, kernel: Kernel) -> _State:
        """Make calls check the guards of `kernel`, and use the variants of its template."""
        variant_set = self.variant_sets.setdefault(kernel.template_key, VariantSet())
        binder = kernel.drop_values()
        structure = binder.structure
        state = _State(
            kernel.captures.guards,
            len(kernel.captures.variables) + (len(structure.leaves) if structure else 0),
            kernel.positional_count,
            binder.bind_arguments,
            partial(_call_cached_variant, binder, variant_set),
            variant_set.tables,
            variant_set.latest,
            variant_set.scanned_entries,
            [(tuple(structure.objects) if structure else (), dict(kernel.classes))],
            structure.patterns if structure else None,
            structure.write_back if structure and structure.write_backs else None,
        )
        others = [other for other in self.active if other.patterns][: _MAX_STRUCTURES - 1]
        plain_states = [other for other in self.active if not other.patterns]
        self.active[:] = [state, *others, *plain_states] if structure else [*others, state]
        self.revisions |= kernel.revisions
        return state

    def refresh_and_call(self, /, *args: Any, **kwargs: Any) -> Any:
        values = (kernel := self._read_kernel()).bind_arguments(args, kwargs)
        state = self.activate(kernel := kernel.specialize(values))
        objects = state.objects
        if structure := kernel.structure:
            values = tuple(structure.leaves.values())
            objects = [*objects, *structure.objects.values()]
        values += tuple(kernel.captures.values.values())
        try:
            return _call_variant(
                kernel, self.variant_sets[kernel.template_key], True, objects, values
            )
        finally:
            if state.write_back:
                state.write_back(objects, *values)


class Dispatcher:
    """Callable like the kernel. A call with a new signature fetches its best available build."""

    def __init__(self, read_kernel: Callable[[], Kernel], variant_sets: VariantSets) -> None:
        self._resolver = _Resolver(read_kernel, variant_sets)

    def _create_native_call(self) -> None:
        resolver = self._resolver
        vars(self)["_native_call"] = _load_module().create(
            resolver.active, resolver.refresh_and_call, UNBOUND, np.ndarray
        )

    def _native_call(self, /, *args: Any, **kwargs: Any) -> Any:
        """Make the first call, while another thread compiles the fast path that replaces this."""
        with preload_extensions(self._create_native_call):
            return self._resolver.refresh_and_call(*args, **kwargs)

    if TYPE_CHECKING:

        def __call__(self, /, *args: Any, **kwargs: Any) -> Any: ...

    else:
        # A method would add a Python frame, which takes longer than all the guards.
        __call__ = property(attrgetter("_native_call"))

    @property
    def signatures(self) -> list[dict[str, str]]:
        """For each loaded variant, the types of the arguments and of the captured values."""
        variant_sets = list(self._resolver.variant_sets.values())
        variant_sets += [inner for outer in variant_sets for inner in outer.layout_sets.values()]
        return [variant.signature for group in variant_sets for variant in group.variants]

    def __copy__(self) -> Self:
        """Return `self`, as for a function, so that the copy sees later changes to globals."""
        return self

    def __deepcopy__(self, memo: object) -> Self:
        return self


@cache
def _load_module() -> ModuleType:
    return load_extension("dispatch", Path(__file__).with_name("dispatch.c").read_text())


@contextmanager
def preload_extensions(on_loaded: Callable[[], None] = lambda: None) -> Iterator[None]:
    """During the block, load caller.c and dispatch.c and call `on_loaded` in another thread."""

    def try_load_extensions() -> None:
        # Each use of a kernel needs the same modules, and so raises the same error.
        with suppress(TilewrightError, OSError):
            load_caller_module()
            _load_module()
            on_loaded()

    (thread := Thread(target=try_load_extensions)).start()
    try:
        yield
    finally:
        thread.join()


def _call_cached_variant(
    kernel: Kernel, variant_set: VariantSet, objects: list[Any], *values: Any
) -> Any:
    """Call a variant that has been built. A structured value needs another state."""
    if not kernel.inputs and has_structures(values):
        return NotImplemented
    return _call_variant(kernel, variant_set, False, objects, values)


def _finish_call(variant: Variant, result: Any, objects: list[Any]) -> Any:
    build_result = variant.entry.build_result
    return build_result(result, objects) if build_result else result


def _call_variant(
    kernel: Kernel,
    variant_set: VariantSet,
    may_build: bool,
    objects: list[Any],
    values: tuple[Any, ...],
) -> Any:
    """Call the variant that matches `values`: the arguments, followed by the captured leaves.

    If none matches, build one if `may_build` is true, or else return NotImplemented.
    """
    get_variant = partial(_find_or_build, kernel, variant_set, may_build)
    argument_count = len(values) - len(kernel.captures.variables)
    captured_values = dict(zip(kernel.captures.variables, values[argument_count:], strict=True))
    named_values = kernel.name_arguments(values[:argument_count]) | captured_values
    if not any(map(is_on_gpu, values)):
        if selection := select_layout_set(kernel, variant_set, named_values):
            if not (variant := _find_or_build(*selection, may_build, named_values)):
                return NotImplemented
            if not any(entry is variant.entry for entry in variant_set.scanned_entries):
                variant_set.scanned_entries.append(variant.entry)
            # The native code declines a written array whose extent overlaps another's.
            result = call_with_copies(variant.native_caller, variant.manifest, named_values)
            if result is not NotImplemented:
                return _finish_call(variant, result, objects)
        if not (variant := get_variant(named_values)):
            return NotImplemented
        if not variant.manifest.sizes:
            indices = variant.entry.constant_indices
            key = _load_module().compute_key(tuple(named_values.values()), indices, np.ndarray)
            variant_set.tables.setdefault(indices, {})[key] = variant_set.latest[0] = variant.entry
        result = call_with_copies(variant.native_caller, variant.manifest, named_values)
        return _finish_call(variant, result, objects)
    if not kernel.target.startswith("cuda"):
        raise KernelError('an array is on a GPU, and this code is for a CPU: pass target="cuda"')
    host_arrays = {
        name: value for name, value in captured_values.items() if type(value) in ARRAY_TYPES
    }
    arguments = {name: value for name, value in named_values.items() if name not in host_arrays}
    with use_caller_stream(arguments) as (views, torch):
        placeholders = {name: create_placeholder(value) for name, value in views.items()}
        if not (variant := get_variant(named_values | placeholders)):
            return NotImplemented
        copies = _copy_to_gpu(variant, host_arrays)
        result = call_on_gpu(variant.loaded_kernel, arguments | copies, views | copies, torch)
        return _finish_call(variant, result, objects)


def _find_or_build(
    kernel: Kernel, variant_set: VariantSet, may_build: bool, host_values: Mapping[str, Any]
) -> Variant | None:
    find_variant = partial(variant_set.find, get_types(kernel, host_values), host_values)
    if (variant := find_variant()) or not may_build:
        return variant
    # The build that another thread has in progress may accept this call too.
    with variant_set.build_lock:
        return find_variant() or build_variant(kernel, variant_set, host_values)


def _copy_to_gpu(variant: Variant, host_arrays: Mapping[str, Any]) -> dict[str, Any]:
    """Copy captured host arrays to the GPU. Each call does, since they may change in place."""
    import cupy

    return {
        name: cupy.asarray(convert_argument(parameter, host_arrays[name]))
        for parameter in variant.manifest.parameters
        if (name := parameter.name) in host_arrays
    }
