"""Creates lists and deques, and implements their subscripts and operators.

A list stays a compile-time `List` while it changes only under the loops and conditions that it
was created in. Any other change restarts the interpretation with a `StoredList`.
"""

from collections.abc import Callable, Hashable, Iterable
from math import prod

from compiler.errors import KernelError
from compiler.frontend.library import registry
from compiler.frontend.library.containers.array_conversion import convert_to_array
from compiler.frontend.library.containers.list_storage import (
    ListStorage,
    check_not_global,
    create_static_error,
    require_static_site,
    widen_item_type,
)
from compiler.frontend.library.iteration import (
    get_iterable_length,
    index_sequence,
    is_homogeneous_numeric,
    to_iterable,
    unpack_iterable,
    visit_items,
)
from compiler.frontend.library.sources import get_library_function
from compiler.frontend.tensors.casts import as_affine, as_constant, as_integer_expr
from compiler.frontend.tensors.container_identity import create_static_list, refresh_lists
from compiler.frontend.tensors.container_sites import Usage
from compiler.frontend.tensors.data_sizes import as_data_size
from compiler.frontend.tensors.heap import list_objects
from compiler.frontend.tensors.index_arithmetic import as_index_expr
from compiler.frontend.tensors.indexing import resolve_slice
from compiler.frontend.tensors.ir_builder import get_builder
from compiler.frontend.tensors.materialization import materialize_value
from compiler.frontend.tensors.shapes import build_max, build_min
from compiler.frontend.tensors.ufuncs import build_ufunc_expr
from compiler.frontend.tensors.values import (
    Function,
    Index,
    IterationGrid,
    IterationRange,
    List,
    NotStaticError,
    Tensor,
    Value,
    get_scalar_type,
    is_integer,
    is_scalar,
)
from compiler.ir.affine import Affine, Size, as_size

# A new list of at most this length is a compile-time value.
MAX_STATIC_LENGTH = 16
# Loops that change a list are unrolled up to this many iterations in all, or else if they must be.
_PREFERRED_UNROLL_COUNT = 4
_POSSIBLE_UNROLL_COUNT = 64

# The first argument of these handlers is a `List` or a `StoredList`.
LIST_METHODS: dict[str, registry.Handler] = {}
DEQUE_METHODS: dict[str, registry.Handler] = {}


def call_source(name: str, /, *args: Value, **keywords: Value) -> Value:
    """Call the function `name` of `containers_source`."""
    return get_library_function("containers_source", name).call(*args, **keywords)


def bind_method(methods: dict[str, registry.Handler], owner: Value, name: str) -> Function | None:
    """Return the method `name` of the container `owner`, if `methods` has it."""

    def call_method(*args: Value, **keywords: Value) -> Value:
        return registry.call_handler(name, methods[name], refresh_lists(owner), *args, **keywords)

    return Function(call_method, f"container.{name}") if name in methods else None


class StoredList(ListStorage):
    """A list in memory. For a deque, `kind` is `("deque", maxlen)`."""

    def describe(self) -> str:
        return "a list" if self.kind == "list" else "a deque"

    @property
    def python_type(self) -> str:
        return "builtins.list" if self.kind == "list" else "collections.deque"

    @property
    def max_length(self) -> int | None:
        return self.kind[1] if isinstance(self.kind, tuple) else None

    def get_attribute(self, name: str) -> Value:
        if name == "maxlen" and self.kind != "list":
            return self.max_length
        methods = LIST_METHODS if self.kind == "list" else DEQUE_METHODS
        return bind_method(methods, self, name) or super().get_attribute(name)

    def get_item(self, key: Value) -> Value:
        if not isinstance(key, slice) or self.kind != "list":
            return self.load_item(self.resolve_index(key, "list index out of range"))
        map_position, length = resolve_slice(key, as_size(self.read_length()))
        return copy_to_list(
            IterationRange(
                Affine(),
                Affine.from_value(length),
                lambda index: self.load_item(map_position(index)),
            )
        )

    def set_item(self, key: Value, value: Value) -> None:
        if isinstance(key, slice) and self.kind == "list":
            return self._replace_slice(key, value)
        self.prepare_change(Usage.OVERWRITTEN, value)
        value = materialize_value(value) if isinstance(value, tuple) else value
        self.store_item(self.resolve_index(key, "list assignment index out of range"), value)

    def delete_item(self, key: Value) -> None:
        if isinstance(key, slice) and self.kind == "list":
            return self._replace_slice(key, ())
        self.prepare_change(Usage.RESIZED | Usage.OVERWRITTEN)
        self.remove_index(self.resolve_index(key, "list assignment index out of range"))

    def remove_index(self, index: Affine) -> None:
        length = self.read_length() - 1
        self.move_items(index, index + 1, length - index)
        self.write_length(length)

    def _replace_slice(self, key: slice, values: Value) -> None:
        if key.step is not None and as_constant(key.step, "a slice's step") != 1:
            raise KernelError(
                "a slice with a step cannot be changed in a list that a loop or a branch changes",
                hint="Assign its items in a loop.",
            )
        self.prepare_change(Usage.RESIZED | Usage.OVERWRITTEN)
        map_position, count = resolve_slice(key, as_size(length := self.read_length()))
        start = build_min(map_position(Affine()), length)
        stop = start + count
        parts = [values, IterationRange(stop, length, self.load_item)]
        for index, part in enumerate(parts):
            with get_builder().containers.enter_path(index):
                parts[index] = build_stored_list(part)
        self.write_length(start)
        for part in parts:
            visit_items(part, self.append_item)

    def contains(self, item: Value) -> Value:
        return call_source("contains", self, item)

    def get_unpacked_iterable(self) -> Value:
        if self.storage.fixed_length is not None:
            return self.get_iterable()
        if self.site.can_unroll:
            require_static_site(self.site, "they are unpacked")
        raise NotStaticError(
            "the length of this list must be known before the kernel runs",
            hint="Index it, loop over it, or convert it with `np.array`.",
        )

    def to_array(self) -> Tensor:
        return convert_to_array(self)

    def apply_operator(self, name: str, operands: tuple[Value, ...], index: int) -> Value:
        return apply_list_operator(name, operands) if self.kind == "list" else NotImplemented


def is_list(value: Value) -> bool:
    return isinstance(value, List) or (isinstance(value, StoredList) and value.kind == "list")


def create_list(items: Iterable[Value]) -> Value:
    """Return a new list of `items`, in the representation that its site needs."""
    containers = get_builder().containers
    if containers.table.is_enabled and Usage.STORED in containers.get_site().usage:
        return build_stored_list(tuple(items))
    return create_static_list(items)


def prefers_storage(length: Affine) -> bool:
    """Return whether a new list of `length` items should be stored although it may not change."""
    containers = get_builder().containers
    containers.table.is_relevant = True
    if not containers.table.is_enabled or (site := containers.get_site()).static_reason:
        return False
    site.can_unroll |= length.is_constant and length.constant <= _POSSIBLE_UNROLL_COUNT
    return not length.is_constant or length.constant > MAX_STATIC_LENGTH


def copy_to_list(iterable: Value = (), /) -> Value:
    """Return `list(iterable)`."""
    if isinstance(iterable, tuple):
        return create_list(iterable)
    if isinstance(iterable, IterationGrid):
        return build_stored_list(iterable)
    items = to_iterable(iterable)
    if prefers_storage(items.stop - items.start) and not items.prefers_unrolling:
        return build_stored_list(items)
    return create_list(unpack_iterable(items))


def build_stored_list(iterable: Value, kind: Hashable = "list") -> StoredList:
    """Return a new stored list of the items of `iterable`."""
    builder, site = get_builder(), get_builder().containers.get_site()
    builder.containers.table.require_containers()
    restore = builder.create_checkpoint()
    visit_items(iterable, lambda item: widen_item_type(site, [item]))
    restore()
    if isinstance(iterable, IterationGrid):
        site.usage |= Usage.RESIZED
        visit_items(iterable, (result := StoredList.allocate(site, 0, kind)).append_item)
        return result
    items = to_iterable(iterable)
    result = StoredList.allocate(site, get_stored_length(items), kind)
    visit_items(enumerate_positions(items), lambda pair: result.store_item(pair[0], pair[1]))
    return result


def get_stored_length(items: IterationRange) -> Size:
    """Return the number of `items`. If it depends on data, it is one snapshot."""
    length = get_iterable_length(items)
    return as_data_size(as_index_expr(length)) if length.opaques else as_size(length)


def enumerate_positions(items: IterationRange) -> IterationRange:
    """Return the pairs of an `Affine` position from 0 and an item."""
    return IterationRange(
        items.start,
        items.stop,
        lambda index: (index - items.start, items.item(index)),
        prefers_unrolling=items.prefers_unrolling,
    )


def change_static_list(items: List, usage: Usage, *new_items: Value) -> None:
    """Return if `items` can change at compile time. Otherwise restart, or unroll a loop."""
    builder = get_builder()
    identity = _get_writable_identity(items)
    is_iterated = Usage.RESIZED in usage and builder.containers.get_iterated_handles(identity)
    if identity.control == builder.control_context and not is_iterated:
        return
    variables, guards, predicates = identity.control
    _, current_guards, current_predicates = builder.control_context
    has_data_condition = current_predicates != predicates or any(
        isinstance(guard, Affine) and (guard.opaques or guard.size_symbols)
        for guard in current_guards[len(guards) :]
    )
    iteration_count = _count_iterations(new_variables := builder.domain.variables[len(variables) :])
    can_unroll = not (has_data_condition or is_iterated)
    if can_unroll and new_variables and iteration_count <= _PREFERRED_UNROLL_COUNT:
        raise NotStaticError("a list is changed in a loop that is not unrolled")
    identity.site.can_unroll = can_unroll and iteration_count <= _POSSIBLE_UNROLL_COUNT
    request_storage(items, usage, *new_items)


def _get_writable_identity(items: List) -> Value:
    containers = get_builder().containers
    containers.table.require_containers()
    if not (identity := items.identity):
        raise KernelError(
            "a list from outside the kernel cannot be changed",
            hint="Work on a `.copy()`, and return that.",
        )
    check_not_global(identity.site, "a list")
    if identity.site.is_copied and not identity.site.static_reason:
        containers.table.require_common_pool(identity.site, identity.site)
    if identity in containers.frozen or not identity.control:
        raise KernelError(
            "this list cannot be changed after a branch has selected it or a list has stored it",
            hint="Change a `.copy()` of it.",
        )
    return identity


def _count_iterations(variables: Iterable[str]) -> float:
    lengths = [get_builder().get_loop_length(variable) for variable in variables]
    return prod(length if isinstance(length, int) else float("inf") for length in lengths)


def request_storage(items: List, usage: Usage, *new_items: Value) -> None:
    """Restart with the lists of the site of `items` stored. This never returns."""
    site = _get_writable_identity(items).site
    if list_objects(new_items) and not (site.holds_snapshots or site.can_unroll):
        site.holds_snapshots, site.static_reason = True, ""
    if site.static_reason:
        raise create_static_error(site)
    widen_item_type(site, (*items, *new_items))
    site.require_usage(usage | Usage.STORED)
    raise create_static_error(site)


def write_static_list(items: List, new_items: Iterable[Value]) -> None:
    assert items.identity
    get_builder().count_steps(len(items) // MAX_STATIC_LENGTH)
    get_builder().containers.contents[items.identity] = tuple(new_items)


def needs_storage(key: Value) -> bool:
    """Return whether a subscript is neither a constant nor one after unrolling short loops."""
    if isinstance(key, slice):
        return any(map(needs_storage, (key.start, key.stop, key.step)))
    if isinstance(key, Index):
        return bool(key.value.opaques) or _count_iterations(key.value.variables) > MAX_STATIC_LENGTH
    return isinstance(key, Tensor) and not key.integer_parameters


def as_static_key(key: Value) -> int | slice:
    if not isinstance(key, slice):
        return as_constant(key, "the index of a list")
    bounds = (key.start, key.stop, key.step)
    return slice(*(bound if bound is None else as_constant(bound, "a slice") for bound in bounds))


def read_static_item(items: List, key: Value) -> Value:
    """Return `items[key]`."""
    identity = items.identity
    if (
        identity
        and needs_storage(key)
        and not (identity.site.is_global or identity.site.static_reason)
        and (isinstance(key, slice) or not is_homogeneous_numeric(items))
    ):
        request_storage(items, Usage.NONE)
    item = index_sequence(items, key)
    return create_list(item) if isinstance(key, slice) else item


def edit_static_list(items: List, edit: Callable[[list[Value]], Value]) -> Value:
    """Apply `edit` to a Python list of the `items`, and return its result."""
    new_items = list(items)
    try:
        result = edit(new_items)
    except (IndexError, ValueError) as error:
        get_builder().emit_raise(type(error).__name__, str(error))
    write_static_list(items, new_items)
    return result


def assign_static_item(items: List, key: Value, value: Value) -> None:
    """Interpret `items[key] = value`."""
    if isinstance(key, slice):
        usage, new_items = Usage.OVERWRITTEN | Usage.RESIZED, ()
        if isinstance(value, StoredList):
            request_storage(items, usage)
        value = unpack_iterable(value)
    else:
        usage, new_items = Usage.OVERWRITTEN, (value,)  # type: ignore[assignment]
    if needs_storage(key):
        request_storage(items, usage, *new_items)
    change_static_list(items, usage, *new_items)
    key, value = as_static_key(key), materialize_value(value)
    edit_static_list(items, lambda target: target.__setitem__(key, value))


def delete_static_item(items: List, key: Value) -> None:
    """Interpret `del items[key]`."""
    usage = Usage.OVERWRITTEN | Usage.RESIZED
    if needs_storage(key):
        request_storage(items, usage)
    change_static_list(items, usage)
    key = as_static_key(key)
    edit_static_list(items, lambda target: target.__delitem__(key))


def apply_list_operator(name: str, operands: tuple[Value, ...]) -> Value:
    """Apply an operator to at least one list. Return NotImplemented if it is NumPy's to apply."""
    left, right = operands[0], operands[-1]
    is_stored = any(isinstance(operand, StoredList) for operand in operands)
    if name == "inplace_add" and is_list(left):
        LIST_METHODS["extend"](left, right)
        return left
    if name == "add" and is_list(left) and is_list(right):
        if not is_stored:
            get_builder().count_steps(len(left) + len(right))
            return create_list((*left, *right))
        get_builder().containers.get_site().usage |= Usage.RESIZED
        visit_items(right, (result := build_stored_list(left)).append_item)
        return result
    if name in ("equal", "not_equal") and is_stored and is_list(left) and is_list(right):
        return call_source("compare_lists", left, right, name == "equal")
    if name == "multiply" and is_list(left) != is_list(right):
        items, count = (left, right) if is_list(left) else (right, left)
        if is_scalar(count) and is_integer(get_scalar_type(count)):
            return _repeat_list(items, count)
    if name == "inplace_multiply" and is_list(left):
        raise KernelError("`*=` is not supported for a list", hint="Write `items = items * count`.")
    return NotImplemented


def _repeat_list(items: List | StoredList, count: Value) -> Value:
    containers = get_builder().containers
    containers.table.is_relevant = True
    if not containers.table.is_enabled:
        return NotImplemented
    if (repeat_count := as_affine(count)) is None:
        operands = (as_integer_expr(count, "the count"), as_index_expr(0))
        repeat_count = Affine.from_value(as_data_size(build_ufunc_expr("maximum", *operands)))
    repeat_count = build_max(repeat_count, Affine())
    if isinstance(items, List):
        items = materialize_value(items)
        if (
            not prefers_storage(repeat_count * len(items))
            and Usage.STORED not in containers.get_site().usage
        ):
            constant = as_constant(repeat_count, "the count")
            get_builder().count_steps(len(items) * constant)
            return create_list(tuple(items) * constant)
        widen_item_type(site := containers.get_site(), items)
        result = StoredList.allocate(site, as_size(repeat_count * len(items)))
        with get_builder().enter_loop("item", Affine(), repeat_count) as index:
            for offset, item in enumerate(items):
                result.store_item(index * len(items) + offset, item)
        return result
    containers.get_site().usage |= Usage.RESIZED
    result = build_stored_list(())
    with get_builder().enter_loop("repeat", Affine(), repeat_count):
        visit_items(items, result.append_item)
    return result


def resize_list(items: StoredList, length: Value) -> None:
    """Set the length, which must not be negative. Any new items are uninitialised."""
    size = as_unchecked_index(length)
    items.reserve_items(size)
    items.write_length(size)


def copy_list_item(items: StoredList, target: Value, source: Value) -> None:
    """Copy an item between two different indices, which must be in range."""
    items.copy_item(as_unchecked_index(target), as_unchecked_index(source))


def as_unchecked_index(value: Value) -> Affine:
    return Affine.from_value(as_data_size(as_integer_expr(value, "an index")))


registry.FUNCTIONS["builtins.list"] = copy_to_list
