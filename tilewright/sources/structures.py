"""Splits a structured value into its leaves, a description of the rest, and a pattern to match."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import fields, is_dataclass
from functools import partial
from operator import attrgetter, itemgetter
from types import FunctionType, MappingProxyType, MethodType, SimpleNamespace
from typing import Any, NamedTuple

from tilewright.abi.argument_structures import OMITTED_KEY, format_child_name
from tilewright.abi.random_states import is_bit_generator_type, read_state_words, write_state_words
from tilewright.arguments import ARRAY_TYPES, is_structured_array
from tilewright.errors import KernelError
from tilewright.sources.classes import find_class_restriction, is_namespace_class, list_slots
from tilewright.sources.constants import SerializationError, get_field_offsets
from tilewright.sources.guards import (
    ANY_VALUE,
    MAX_DEPTH,
    MAX_ITEMS,
    MAX_TUPLE_LEAVES,
    NO_ALIAS,
    UNBOUND,
    Leaf,
    Pattern,
    count_items,
    has_supported_dtype,
    is_array,
    is_mutable,
    is_number,
)
from tilewright.sources.usage import Usage
from tilewright.sources.wrappers import is_wrapper, unwrap_function

# A fresh lambda matches the pattern of an earlier one if all of these are the same objects.
_FUNCTION_ATTRIBUTES = ("__code__", "__globals__", "__closure__", "__defaults__", "__kwdefaults__")


class Node(NamedTuple):
    """A value of one of the `STRUCTURE_KINDS`, other than a tuple or a list.

    The `value` of an object is its class. Each child is a node, a leaf, or any other value.
    """

    kind: str
    value: Any = ""
    children: Mapping[Any, object] = MappingProxyType({})


class Adapter(NamedTuple):
    """Passes an instance of the class that `accepts` selects as the node `kind`.

    `describe` returns the node's value, and each of `readers` a child. `write_back` takes the
    instance and those children after each call. One that `is_argument_only` cannot be captured.
    """

    kind: str
    accepts: Callable[[type], bool]
    readers: Mapping[str, Callable[[Any], Any]]
    describe: Callable[[Any], str] = lambda _: ""
    write_back: Callable[..., None] | None = None
    is_argument_only: bool = False


_ADAPTERS = (
    Adapter(
        "partial",
        lambda owner: owner is partial,
        {name: attrgetter(name) for name in ("func", "args", "keywords")},
    ),
    Adapter(
        "method",
        lambda owner: owner is MethodType,
        {name: attrgetter(name) for name in ("__func__", "__self__")},
    ),
    Adapter(
        "generator",
        lambda owner: (
            (owner.__module__, owner.__name__) == ("numpy.random._generator", "Generator")
        ),
        {"bit_generator": attrgetter("bit_generator")},
        is_argument_only=True,
    ),
    Adapter(
        "bit_generator",
        is_bit_generator_type,
        {"state": read_state_words},
        lambda value: type(value).__name__,
        write_state_words,
        is_argument_only=True,
    ),
)


class Flattener:
    """Flattens the arguments of one call, and then the values that its functions capture.

    `usage` tells which attributes the functions use. The others are omitted. `objects` has each
    mutable object among the arguments, by name, and `captured_names` those that are captured too.
    """

    def __init__(self, usage: Usage) -> None:
        self._usage = usage
        self.objects: dict[str, object] = {}
        self.captured_names: set[str] = set()
        self.adapters: dict[str, Adapter] = {}
        self._indices: dict[int, tuple[int, str]] = {}
        self._ancestors: list[int] = []
        self._appended_names: set[str] = set()
        self._create_leaf: Callable[[Any, str], Leaf]
        self._is_argument = False

    def flatten_value(
        self, value: object, name: str, create_leaf: Callable[[Any, str], Leaf], is_argument: bool
    ) -> tuple[object, Pattern]:
        """Return `value` with nodes and leaves in place of its parts, and its pattern.

        `create_leaf` takes a leaf and its dotted name.
        """
        self._create_leaf, self._is_argument = create_leaf, is_argument
        try:
            return self._flatten(value, name)
        finally:
            # A reference cycle would keep the leaves alive.
            del self._create_leaf

    def _flatten(self, value: Any, name: str) -> tuple[object, Pattern]:
        if is_structured_array(value):
            return self._flatten_object(value, name, self._flatten_structured_array)
        if type(value) in ARRAY_TYPES and not has_supported_dtype(value):
            raise SerializationError(f"is an array of {value.dtype}, which kernels do not support")
        if value is None or type(value) is str or is_number(value) or is_array(value):
            return self._create_leaf(value, name), Pattern(type(value), True)
        if type(value) is list:
            return self._flatten_object(value, name, self._flatten_items)
        if type(value) is tuple:
            if count_items(value) > MAX_TUPLE_LEAVES and not is_mutable(value):
                return value, Pattern(value)
            items, patterns = self._flatten_items(value, name)
            return items, Pattern(tuple, patterns)
        if type(value) is dict and all(type(key) in (str, int) for key in value):
            return self._flatten_object(value, name, self._flatten_dict)
        if adapter := next((row for row in _ADAPTERS if row.accepts(type(value))), None):
            return self._flatten_object(value, name, partial(self._flatten_adapted, adapter))
        if self._is_argument and type(value) is FunctionType and not value.__closure__:
            readers = [attrgetter(attribute) for attribute in _FUNCTION_ATTRIBUTES]
            return value, Pattern(FunctionType, [(read, Pattern(read(value))) for read in readers])
        if isinstance(value, type) or value is UNBOUND or find_class_restriction(type(value)):
            return value, Pattern(value)
        # A decorator's object stands for the function that it wraps.
        if unwrap_function(value) or is_wrapper(value):
            return value, Pattern(value)
        if isinstance(value, tuple):
            return self._flatten_named_tuple(value, name)
        return self._flatten_object(value, name, self._flatten_instance)

    def _flatten_items(self, value: Any, name: str) -> tuple[Any, Any]:
        if self._is_argument and name in self._appended_names:
            return Node("appended_list"), []
        # This limits the number of items and their depth.
        count_items(value)
        if self._is_argument:
            children, patterns = self._flatten_children(name, enumerate(value))
            return type(value)(children.values()), tuple(patterns.values())
        pairs = [self._flatten(item, name) for item in value]
        return type(value)(item for item, _ in pairs), tuple(pattern for _, pattern in pairs)

    def _flatten_named_tuple(self, value: Any, name: str) -> tuple[Node, Pattern]:
        children, patterns = self._flatten_children(name, zip(value._fields, value, strict=True))
        return Node("object", type(value), children), Pattern(type(value), (*patterns.values(),))

    def _flatten_children(
        self, parent: str, items: Iterable[tuple[Any, object]]
    ) -> tuple[dict[Any, object], dict[Any, Pattern]]:
        """Flatten each of `items`. One that is unsupported is rejected only if it is used."""
        children: dict[Any, object] = {}
        patterns = {}
        for index, (key, item) in enumerate(items):
            name = format_child_name(parent, key, index)
            try:
                children[key], patterns[key] = self._flatten(item, name)
            except SerializationError as reason:
                children[key], patterns[key] = Node("unsupported", f"`{name}` {reason}"), ANY_VALUE
        return children, patterns

    def _flatten_object(
        self, value: object, name: str, flatten_parts: Callable[[Any, str], tuple[Any, Any]]
    ) -> tuple[object, Pattern]:
        """Flatten a value whose identity matters. Its pattern tells which argument it is."""
        index, first_name = self._indices.get(id(value), (NO_ALIAS, ""))
        is_appended = self._is_argument and name in self._appended_names
        if first_name in self._appended_names and not is_appended:
            raise KernelError(f"`{name}` and `{first_name}` are the same list: pass a copy")
        if first_name and self._is_argument:
            return Node("alias", first_name), Pattern(type(value), False, index)
        if id(value) in self._ancestors or len(self._ancestors) == MAX_DEPTH:
            raise SerializationError(f"contains itself, or is nested more than {MAX_DEPTH} deep")
        if first_name:
            self.captured_names.add(first_name)
        elif self._is_argument:
            self.objects[name] = value
            self._indices[id(value)] = len(self.objects), name
        self._ancestors.append(id(value))
        try:
            node, items = flatten_parts(value, name)
        finally:
            self._ancestors.pop()
        return node, Pattern(type(value), items, index)

    def _flatten_dict(self, value: dict[str, object], name: str) -> tuple[Node, Any]:
        if len(value) > MAX_ITEMS:
            raise SerializationError(f"holds more than {MAX_ITEMS} items: pass it as arrays")
        children, patterns = self._flatten_children(name, value.items())
        return Node("dict", repr(tuple(value)), children), patterns

    def _flatten_adapted(self, adapter: Adapter, value: object, name: str) -> tuple[Node, Any]:
        if adapter.is_argument_only and not self._is_argument:
            raise SerializationError("changes when it is used: pass it as an argument")
        if adapter.write_back:
            self.adapters[name] = adapter
        readers = adapter.readers
        children, patterns = self._flatten_children(
            name, ((key, read(value)) for key, read in readers.items())
        )
        description = adapter.describe(value)
        checks = [(adapter.describe, Pattern(description, ...))] if description else []
        items = [*checks, *((readers[key], pattern) for key, pattern in patterns.items())]
        return Node(adapter.kind, description, children), items

    def _flatten_structured_array(self, array: Any, name: str) -> tuple[Node, Any]:
        dtype = array.dtype
        children: dict[str, object] = {}
        items: list[Any] = [
            (attrgetter(key), Pattern(getattr(array, key), ...)) for key in ("dtype", "ndim")
        ]
        for index, key in enumerate(dtype.names):
            child_name = format_child_name(name, key, index)
            if has_supported_dtype(array[key]):
                children[key], pattern = self._flatten(array[key], child_name)
                items.append((itemgetter(key), pattern))
            else:
                reason = f"`{child_name}` is an array of {dtype[key]}, which kernels do not support"
                children[key] = Node("unsupported", reason)
        layout = array.ndim, dtype.names, get_field_offsets(dtype), dtype.itemsize
        return Node("structured_array", repr(layout), children), items

    def _flatten_instance(self, value: Any, name: str) -> tuple[Node, Any]:
        owner, attributes = type(value), getattr(value, "__dict__", {})
        slots = {slot: getattr(value, slot, UNBOUND) for slot in list_slots(owner)}
        present = {key: item for key, item in (attributes | slots).items() if item is not UNBOUND}
        field_names = [field.name for field in fields(owner)] if is_dataclass(owner) else []
        used = [
            (key, item)
            for key, item in present.items()
            if key.isidentifier() and (key in field_names or self._usage.is_attribute_used(key))
        ]
        self._appended_names.update(
            f"{name}.{key}"
            for key, item in used
            if self._is_argument and type(item) is list and self._usage.is_only_appended(key)
        )
        children, patterns = self._flatten_children(name, used)
        if len(used) < len(present):
            reason = f"cannot return a copy of `{name}`, which has attributes that are not used"
            children[OMITTED_KEY] = Node("unsupported", reason)
        dict_pattern = Pattern(dict, {key: patterns.get(key, ANY_VALUE) for key in attributes})
        items: list[Any] = [(vars, dict_pattern)] if hasattr(value, "__dict__") else []
        items += [
            (partial(_has_attribute, slot), Pattern(False))
            if item is UNBOUND
            else (attrgetter(slot), patterns.get(slot, ANY_VALUE))
            for slot, item in slots.items()
        ]
        return Node(
            "object", SimpleNamespace if is_namespace_class(owner) else owner, children
        ), items


def _has_attribute(name: str, value: object) -> bool:
    return hasattr(value, name)
