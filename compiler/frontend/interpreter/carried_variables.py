"""Passes values from the end of one iteration to the start of the next."""

from collections.abc import Container, Mapping
from itertools import permutations

from compiler.frontend.interpreter.carried_types import (
    CarriedType,
    allocate_storage,
    get_component_stores,
    store_component,
)
from compiler.frontend.interpreter.frame import Binding, CarriedVariable, Frame
from compiler.frontend.interpreter.varying_arrays import VaryingView
from compiler.frontend.tensors.ir_builder import get_builder
from compiler.frontend.tensors.materialization import materialize_copy
from compiler.frontend.tensors.values import Tensor, Value, View, get_buffers
from compiler.ir.nodes import Buffer
from compiler.ir.traversal import get_reads, get_stores


class CarriedState:
    """The loop-carried variables of one loop.

    A carried array is copied, and the copy is recorded in the `AliasTracker`.
    """

    def __init__(self, frame: Frame, carried_types: Mapping[str, CarriedType]) -> None:
        aliases = get_builder().aliases
        self.variables: dict[str, CarriedVariable] = {}
        self._local_buffers: set[Buffer] = set()
        self._shared_buffers: set[Buffer] = set()
        self._varying_views: list[VaryingView] = []
        for name, carried_type in carried_types.items():
            if (
                frame.bindings[name].is_stored
                and frame.carried_variables[name].carried_type == carried_type
            ):
                self.variables[name] = frame.carried_variables[name]
                continue
            get_builder().name_hint = name.partition(" ")[0]
            self.variables[name] = CarriedVariable(carried_type, allocate_storage(carried_type))
            for target, value in get_component_stores(
                self.variables[name].value, frame[name], is_first=True
            ):
                store_component(target, value)
                self._varying_views += [target] if isinstance(target, VaryingView) else []
                if _is_slice(target):
                    continue
                self._local_buffers |= get_buffers(target)
                for buffer in get_buffers(target) if get_buffers(value) else ():
                    self._shared_buffers.update(
                        original
                        for original in value.buffers
                        if aliases.count_references(original) > 1
                    )
                    aliases.add_aliases(
                        buffer, aliases.get_originals(value.buffers) | value.buffers
                    )
        self._first_write_index = len(aliases.written)
        self._exit_aliases: dict[Buffer, set[Buffer]] | None = {}

    def load_shapes(self) -> None:
        """Give the varying arrays their latest shapes: before an iteration, or after the loop."""
        for view in self._varying_views:
            view.load_counters()

    def store_next_values(
        self, bindings: Mapping[str, Binding], retained_names: Container[str]
    ) -> None:
        """Store the values that `bindings` has at the end of an iteration, as a parallel copy."""
        pending_stores = [
            component_store
            for name, variable in self.variables.items()
            if not bindings[name].is_stored
            for component_store in get_component_stores(variable.value, bindings[name].value)
        ]
        get_builder().aliases.check_read(
            get_buffers(tuple(bindings[name].value for name in self.variables))
        )
        for target, value in pending_stores:
            if _is_slice(target):
                store_component(target, value)
        pending_stores = [pair for pair in pending_stores if not _is_slice(pair[0])]
        self._record_aliases(pending_stores)
        retained_buffers = frozenset[Buffer]().union(
            *(
                get_buffers(variable.value)
                & get_buffers(bindings[name].value)
                & self._local_buffers
                for name, variable in self.variables.items()
                if name in retained_names
            )
        )
        while pending_stores:
            ready_indices = (
                index
                for index, (target, _) in enumerate(pending_stores)
                if not _has_pending_read(target, pending_stores)
            )
            if (ready_index := next(ready_indices, None)) is None:
                pending_stores = [
                    (target, materialize_copy(value)) for target, value in pending_stores
                ]
            else:
                store_component(*pending_stores.pop(ready_index))
        self._check_next_iteration(retained_buffers)

    def drop_initial_aliases(self) -> None:
        """Drop the aliases of the initial values, after a loop that runs at least once."""
        for buffer, originals in (self._exit_aliases or {}).items():
            get_builder().aliases.may_alias.pop(buffer, None)
            get_builder().aliases.add_aliases(buffer, originals)

    def _record_aliases(self, pending_stores: list[tuple[Tensor, Value]]) -> None:
        aliases = get_builder().aliases
        sources = {buffer: frozenset([buffer]) for buffer in self._local_buffers} | {
            buffer: value.buffers
            for target, value in pending_stores
            for buffer in get_buffers(target)
        }
        originals = {
            buffer: set(
                filter(get_builder().outlives_iteration, source_buffers - self._local_buffers)
            )
            | aliases.get_originals(source_buffers - self._local_buffers)
            for buffer, source_buffers in sources.items()
        }
        for first, second in permutations(sources, 2):
            originals[first] |= {second} if sources[first] & sources[second] else set()
        is_overwritten = not any(
            source_buffers & self._local_buffers for source_buffers in sources.values()
        )
        self._exit_aliases = originals if is_overwritten and self._exit_aliases == {} else None
        for _ in sources:
            for buffer, source_buffers in sources.items():
                aliases.add_aliases(
                    buffer, originals[buffer] | aliases.get_originals(source_buffers)
                )

    def _check_next_iteration(self, retained_buffers: frozenset[Buffer]) -> None:
        """Check the body's writes and reads again, with the aliases of the next iteration.

        An iteration may leave the copies in `retained_buffers` unchanged, which counts as a read.
        """
        ir_builder, aliases = get_builder(), get_builder().aliases
        aliases.stale -= self._local_buffers
        for buffer in set(aliases.written[self._first_write_index :]):
            affected_buffers = {buffer} | (aliases.get_originals([buffer]) & self._local_buffers)
            aliases.record_write(filter(ir_builder.outlives_iteration, affected_buffers))
        if aliases.stale:
            read_buffers = retained_buffers | {
                load.buffer
                for statement in get_stores(ir_builder.block)
                for load in get_reads(statement)
            }
            aliases.check_read(
                self._shared_buffers.union(filter(ir_builder.outlives_iteration, read_buffers))
            )
        aliases.stale -= self._local_buffers


def _is_slice(storage: Tensor) -> bool:
    """Return whether `storage` carries only the bounds of a view, and so copies no element."""
    return isinstance(storage, VaryingView) and not storage.is_copy


def _has_pending_read(target: Tensor, pending_stores: list[tuple[Tensor, Value]]) -> bool:
    """Return whether another store in `pending_stores` reads the array `target`."""
    return isinstance(target, View) and any(
        other_target is not target and target.buffers & get_buffers(value)
        for other_target, value in pending_stores
    )
