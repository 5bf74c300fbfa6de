"""The mutable objects of a kernel: instances, and dicts with string keys.

Each attribute or item is a variable of the active call, which passes these variables to its callees
and receives them back. So branches merge them, and loops carry them, like any other variable.

A variable that refers to different objects on different paths holds a `Snapshot` of their fields.
Neither it nor those objects may be changed afterwards.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import lru_cache
from typing import ClassVar, Protocol

from compiler.errors import KernelError
from compiler.frontend.tensors.casts import as_truth_value
from compiler.frontend.tensors.container_identity import refresh_lists
from compiler.frontend.tensors.ir_builder import get_builder
from compiler.frontend.tensors.materialization import materialize_value
from compiler.frontend.tensors.values import (
    UNBOUND,
    FieldTuple,
    List,
    MaybeUnbound,
    NotStaticError,
    Object,
    TruthValue,
    Unknown,
    Value,
    get_buffers,
    is_same_value,
    with_items,
)

type VariableReader = Callable[[str], Value]

_COPY_HINT = "Assign the fields of one object instead of replacing the object."


class Variables(Protocol):
    def read_variable(self, name: str) -> Value:
        """Return the value of `name`, or UNBOUND if there is no such variable."""

    def bind_variable(self, name: str, value: Value) -> None: ...

    def interpret_branches(
        self,
        test: TruthValue,
        interpret_then: Callable[[], None],
        interpret_else: Callable[[], None],
        names: Iterable[str],
    ) -> None: ...


@dataclass(frozen=True, eq=False)
class RolledLoop:
    """A loop that is being interpreted. It carries the fields in `carried_names`.

    The objects below `first_index` were created before it. `written_names` collects their fields
    that it assigns.
    """

    first_index: int
    carried_names: frozenset[str]
    written_names: dict[str, None]


class LoopRestart(Exception):
    """Restarts `loop`, which assigns a field that it does not carry, or replaces an object.

    `snapshot_name` is the variable that refers to the replaced object.
    """

    def __init__(self, loop: RolledLoop, snapshot_name: str | None = None) -> None:
        self.loop, self.snapshot_name = loop, snapshot_name


@dataclass
class Heap:
    """The objects of one interpretation. `frame` holds their fields.

    `owners` has the index of the object of each field variable. `read_names` logs their reads.
    """

    frame: Variables | None = None
    objects: list[HeapObject] = field(default_factory=list)
    owners: dict[str, int] = field(default_factory=dict)
    read_names: list[str] = field(default_factory=list)
    loops: tuple[RolledLoop, ...] = ()
    # By the syntax node of each loop, so that a later pass need not discover them again.
    written_names: dict[object, dict[str, None]] = field(default_factory=dict)
    # By reference.
    classes: dict[str, Object] = field(default_factory=dict)
    _tracked_depth: int = 0

    @property
    def variables(self) -> Variables:
        assert self.frame
        return self.frame

    @property
    def untracked_depth(self) -> int:
        """The number of enclosing loops and conditions that neither merge nor carry fields."""
        return get_builder().control_depth - self._tracked_depth

    def is_live_field(self, name: str) -> bool:
        """Return whether the object of the field `name` exists at the insertion point."""
        return self.variables.read_variable(_format_marker_name(self.owners[name])) is not UNBOUND

    @contextmanager
    def track_control_flow(self, untracked_depth: int) -> Iterator[None]:
        """Allow writes under the loops and conditions entered since `untracked_depth` was read."""
        previous = self._tracked_depth
        self._tracked_depth = get_builder().control_depth - untracked_depth
        try:
            yield
        finally:
            self._tracked_depth = previous

    @contextmanager
    def enter_loop(self, loop: RolledLoop) -> Iterator[None]:
        previous, self.loops = self.loops, (*self.loops, loop)
        try:
            yield
        finally:
            self.loops = previous

    @contextmanager
    def create_constants(self, frame: Variables) -> Iterator[None]:
        """Use the empty `frame` in the block, and make the objects that it creates read-only."""
        previous = self.frame, self.loops, self._tracked_depth
        self.frame, self.loops, self._tracked_depth = frame, (), 0
        first_index = len(self.objects)
        try:
            yield
            for target in self.objects[first_index:]:
                if target.fields is None:
                    target.fields = target.read_fields(frame.read_variable)
                    target.is_global = True
                    buffers = get_buffers(tuple(target.fields.values()))
                    get_builder().aliases.read_only.update(buffers)
        finally:
            self.frame, self.loops, self._tracked_depth = previous


def _format_marker_name(index: int) -> str:
    """Return the name of the variable that is bound while the object at `index` exists."""
    return f"object {index}"


def get_heap() -> Heap:
    """Return the heap of the active builder."""
    builder = get_builder()
    builder.heap = builder.heap or Heap()
    return builder.heap


class HeapObject(Object, ABC):
    """An object with named fields. It is read-only if it has `fields`, which then holds them."""

    def __init__(self, fields: dict[str, Value] | None = None) -> None:
        heap = get_heap()
        self.fields, self.is_global, self.is_copy = fields, False, fields is not None
        self.index, self._untracked_depth = len(heap.objects), heap.untracked_depth
        self._variable_names: dict[str, str] = {}
        heap.objects.append(self)
        if fields is None:
            heap.owners[marker := _format_marker_name(self.index)] = self.index
            heap.variables.bind_variable(marker, None)

    @classmethod
    @abstractmethod
    def from_snapshot(cls, key: Value, fields: dict[str, Value]) -> HeapObject:
        """Return the read-only object for the result of `split_fields`."""

    @abstractmethod
    def split_fields(self, fields: dict[str, Value]) -> tuple[Value, dict[str, Value]]:
        """Return a key that is equal for objects of one type, and the fields of a snapshot."""

    def read_field(self, key: str) -> Value:
        """Return the field `key`, which may be `MaybeUnbound` or `Unknown`."""
        if self.fields is not None:
            return self.fields.get(key, UNBOUND)
        get_heap().read_names.append(name := self._get_variable_name(key))
        return get_heap().variables.read_variable(name)

    def read_fields(self, read_variable: VariableReader | None = None) -> dict[str, Value]:
        """Return the fields that are bound on some path."""
        if self.fields is not None:
            return self.fields
        if not read_variable:
            get_heap().read_names += self._variable_names.values()
        read_variable = read_variable or get_heap().variables.read_variable
        values = {key: read_variable(name) for key, name in self._variable_names.items()}
        return {key: value for key, value in values.items() if value is not UNBOUND}

    def write_field(self, key: str, value: Value) -> None:
        if value is self.read_field(key):
            return
        heap, name = get_heap(), self._get_variable_name(key)
        if self.is_global:
            raise KernelError(
                f"{self.describe()} from outside the kernel cannot be changed",
                hint="Pass it as an argument, and use it only through that argument.",
            )
        if self.is_copy or self.index in get_builder().aliases.copied_objects:
            raise NotStaticError(
                f"{self.describe()} cannot be changed after a loop or a branch has selected it",
                hint=_COPY_HINT,
            )
        if heap.untracked_depth != self._untracked_depth:
            raise KernelError(
                f"`{key}` of {self.describe()} cannot be assigned in this call",
                hint="Make the call in a `for` loop or an `if` statement.",
            )
        loops = [
            loop
            for loop in heap.loops
            if self.index < loop.first_index and name not in loop.carried_names
        ]
        for loop in loops:
            loop.written_names[name] = None
        if loops:
            raise LoopRestart(loops[0])
        heap.variables.bind_variable(name, value)

    def _get_variable_name(self, key: str) -> str:
        """Return a name whose first word is the base name of the field's buffers."""
        if key not in self._variable_names:
            stem = key.strip("'")
            name = f"{stem if stem.isidentifier() else 'item'} {self.index} {key}"
            self._variable_names[key], get_heap().owners[name] = name, self.index
        return self._variable_names[key]

    def take_snapshot(self, read_variable: VariableReader) -> Snapshot | Unknown:
        fields, heap = self.read_fields(read_variable), get_heap()
        names = self._variable_names.values()
        if any(not loop.carried_names.isdisjoint(names) for loop in heap.loops):
            return Unknown(f"a loop both selects and changes {self.describe()}")
        key, fields = self.split_fields(fields)
        if isinstance(key, Unknown):
            return key
        get_builder().aliases.copied_objects |= {self.index}
        snapshot_type = _get_snapshot_type(type(self), key, tuple(fields), self.describe())
        return snapshot_type(fields.values())


class Snapshot(FieldTuple):
    """The fields of an object of `object_type` with this `key`. No expression has this value."""

    object_type: ClassVar[type[HeapObject]]
    key: ClassVar[Value]


# The item types of stored lists outlive an interpretation, so these types must too.
@lru_cache(maxsize=1024)
def _get_snapshot_type(
    object_type: Value, key: Value, fields: tuple[str, ...], description: str
) -> type[Snapshot]:
    attributes = {"object_type": object_type, "key": key, "fields": fields}
    return type("Snapshot", (Snapshot,), attributes | {"description": description})


def restore_object(value: Value) -> Value:
    """Return the read-only object of a snapshot, or any other `value` unchanged."""
    if not isinstance(value, Snapshot):
        return value
    return value.object_type.from_snapshot(value.key, dict(zip(value.fields, value, strict=True)))


def list_objects(value: Value) -> list[HeapObject]:
    """Return the objects in `value`, without those that only their fields refer to."""
    if isinstance(value, tuple):
        return [target for item in value for target in list_objects(item)]
    if isinstance(value, MaybeUnbound):
        return list_objects(value.value)
    return [value] if isinstance(value, HeapObject) else []


def take_snapshots(value: Value) -> Value:
    """Return `value` with a snapshot in place of each object, at any depth."""
    if not list_objects(value := refresh_lists(value)):
        return value
    if isinstance(value, MaybeUnbound):
        inner = take_snapshots(value.value)
        return inner if isinstance(inner, Unknown) else MaybeUnbound(inner, value.is_bound)
    if isinstance(value, HeapObject):
        snapshot = value.take_snapshot(get_heap().variables.read_variable)
        return take_snapshots(materialize_value(snapshot))
    return _replace_items(value, list(map(take_snapshots, value)))


def _replace_items(value: tuple[Value, ...], items: list[Value]) -> Value:
    if isinstance(value, List) and value.identity:
        get_builder().containers.frozen |= {value.identity}
    return next((item for item in items if isinstance(item, Unknown)), None) or with_items(
        value, items
    )


def align_objects(
    values: tuple[Value, Value], readers: tuple[VariableReader, VariableReader]
) -> tuple[Value, Value]:
    """Return the `values` of two branches, with snapshots where they have different objects."""
    if any(side is UNBOUND for side in values) or not list_objects(values):
        return values
    if is_same_value(*values):
        return values
    first, second = values = refresh_lists(values)
    if isinstance(first, MaybeUnbound) or isinstance(second, MaybeUnbound):
        first, second = (side.value if isinstance(side, MaybeUnbound) else side for side in values)
        first, second = (
            MaybeUnbound(aligned, side.is_bound)
            if isinstance(side, MaybeUnbound) and not isinstance(aligned, Unknown)
            else aligned
            for side, aligned in zip(values, align_objects((first, second), readers), strict=True)
        )
        return first, second
    if all(isinstance(side, HeapObject | Snapshot) for side in values):
        first, second = (
            side.take_snapshot(reader) if isinstance(side, HeapObject) else side
            for side, reader in zip(values, readers, strict=True)
        )
    if not (isinstance(first, tuple) and type(first) is type(second) and len(first) == len(second)):
        return first, second
    pairs = [align_objects(pair, readers) for pair in zip(first, second, strict=True)]
    return (
        _replace_items(first, [pair[0] for pair in pairs]),
        _replace_items(second, [pair[1] for pair in pairs]),
    )


def read_bound_value(value: Value, description: str, error: str, message: str) -> Value:
    """Return the value of a field. Raise the Python exception `error` where it is unbound."""
    if isinstance(value, MaybeUnbound):
        get_builder().emit_check(as_truth_value(value.is_bound), error, message)
        value = value.value
    if isinstance(value, Unknown):
        raise value.create_error(description)
    get_builder().aliases.check_read(get_buffers(value))
    return restore_object(value)
