"""Flattens a kernel's result, and the attributes that it has assigned, to arrays and scalars.

`tilewright.abi.result_structures` rebuilds them from the nodes that this module creates.
"""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import cache, partial

from compiler.errors import KernelError
from compiler.frontend.library.classes import Instance
from compiler.frontend.library.containers.array_conversion import ListArray
from compiler.frontend.library.containers.text import Text
from compiler.frontend.library.containers.value_streams import ValueStream
from compiler.frontend.library.dicts import Dict
from compiler.frontend.library.structured_arrays import StructuredArray
from compiler.frontend.tensors.container_identity import Container, refresh_lists
from compiler.frontend.tensors.container_sites import ListIdentity, Site, Usage
from compiler.frontend.tensors.heap import HeapObject, restore_object
from compiler.frontend.tensors.ir_builder import as_expr, get_builder
from compiler.frontend.tensors.values import (
    UNBOUND,
    List,
    MaybeNone,
    MaybeUnbound,
    NamedTuple,
    Object,
    SelectView,
    Unknown,
    Unsupported,
    Value,
    View,
    create_scalar,
    get_buffers,
    get_dtype,
    is_same_value,
)
from tilewright.abi.result_structures import ResultNode


@dataclass(frozen=True)
class ArgumentObject:
    """The `name` of an object among the arguments, and its `fields` at the start of the call.

    The only field of a list is `items`. If it `is_appended`, they follow the caller's own items.
    """

    name: str
    fields: Mapping[str, Value]
    is_appended: bool = False


def get_identity(value: Value) -> Value:
    """Return what identifies an object or a list that may change, and None for any other value."""
    return (
        value.identity if isinstance(value, List) else value if isinstance(value, Object) else None
    )


class ResultFlattener:
    """Collects the `leaves` of a result. `effects` are nodes that the caller evaluates after it."""

    def __init__(self, arguments: Mapping[Value, ArgumentObject]) -> None:
        self._arguments = arguments
        self._defined_objects: dict[Object | ListIdentity, int] = {}
        self._pool_indices: dict[Site, int] = {}
        self.leaves: list[Value] = []
        self.effects: list[ResultNode] = []

    def flatten_call(self, result: Value) -> tuple[Value, ResultNode]:
        """Return what the program returns, and its structure or None if that is `result` itself."""
        node = self.flatten(result)
        for target, argument in self._arguments.items():
            if isinstance(target, Dict):
                self.effects += self._flatten_changed_items(target, argument)
            elif isinstance(target, Instance):
                self.effects += self._flatten_attributes(target, argument.name, argument.fields)
            elif isinstance(target, ListIdentity | Container):
                self.effects += self._flatten_changed_list(target, argument)
        containers = get_builder().containers
        if containers.printed:
            layouts, streams = zip(*containers.printed, strict=True)
            columns = (tuple(stream.get_arrays()) for stream in streams)
            order = containers.print_order.get_all_rows()
            self.effects.append(("print", layouts, *map(self.flatten, (order, *columns))))
        if not self.effects and _is_plain(node):
            return result, None
        return tuple(self.leaves), ("first", None, node, *self.effects) if self.effects else node

    def flatten(self, value: Value) -> ResultNode:
        match value := refresh_lists(restore_object(value)):
            case None | str():
                return "constant", value
            case Unsupported():
                raise KernelError(value.reason)
            case Object() | List() if argument := self._arguments.get(get_identity(value)):
                return "reference", argument.name
            case HeapObject() | Container() if get_identity(value) in self._defined_objects:
                return "reference", self._defined_objects[get_identity(value)]
            case Dict() | Instance():
                return self._flatten_new_object(value)
            case Container():
                return self._define_object(value, self._flatten_stream(value))
            case List():
                return self._flatten_list(value)
            case MaybeNone() | Text():
                return self._flatten_stream(value)
            case ListArray():
                self.leaves.append(value)
                return "list_array", get_dtype(value.empty_type), len(self.leaves) - 1
            case StructuredArray():
                return "structured_array", *value.flatten(self.flatten)
            case NamedTuple():
                class_node = "class", (value.reference, value.fields)
                return "namedtuple", None, class_node, *map(self.flatten, value)
            case tuple():
                return "tuple", None, *map(self.flatten, value)
        self.leaves.append(value)
        return len(self.leaves) - 1

    def _define_object(self, identity: Object | ListIdentity, node: ResultNode) -> ResultNode:
        """Return a node that builds `node`, and keeps it for later references to `identity`."""
        self._defined_objects[identity] = key = len(self._defined_objects)
        return "define", key, node

    def _flatten_list(self, items: List) -> ResultNode:
        if items.identity in self._defined_objects:
            return "reference", self._defined_objects[items.identity]
        node = "list", None, *map(self._flatten_member, items)
        return self._define_object(items.identity, node) if items.identity else node

    def _flatten_member(self, value: Value) -> ResultNode:
        """Flatten an attribute or an item. If a branch has selected an argument, it is no copy."""
        return self._flatten_option(value, cache(partial(self.flatten, value)))

    def _flatten_option(self, option: Value, flatten_copy: Callable[[], ResultNode]) -> ResultNode:
        if not (isinstance(option, SelectView) and _may_be_argument(option)):
            return self.flatten(option) if _may_be_argument(option) else flatten_copy()
        condition = self.flatten(create_scalar(as_expr(option.condition), bool))
        options = (self._flatten_option(side, flatten_copy) for side in option.options)
        return "select", None, condition, *options

    def _flatten_stream(self, value: Value) -> ResultNode:
        layout = (stream := ValueStream([], self._pool_indices)).write_value(value)
        classes = [("class", reference) for reference in reversed(stream.classes or ())]
        return "stream", layout, *map(self.flatten, stream.get_arrays()), *classes

    def _flatten_changed_list(
        self, target: ListIdentity | Container, argument: ArgumentObject
    ) -> Iterator[ResultNode]:
        usage, initial_items = target.site.usage, argument.fields["items"]
        if Usage.POOLED in usage:
            raise KernelError(
                f"a loop or a branch selects the list `{argument.name}`, which is an argument",
                hint="Work on a copy of it, as from `list(...)`.",
            )
        if argument.is_appended and target in get_builder().containers.frozen:
            raise KernelError(
                f"a loop or a branch copies the object that holds the list `{argument.name}`, "
                "whose items the kernel does not receive",
                hint="Select or store the other attributes, instead of the object.",
            )
        if isinstance(target, ListIdentity):
            contents = get_builder().containers.contents
            items = tuple(contents[target]) if target in contents else initial_items
            if is_same_value(items, initial_items):
                return
            node = "list", None, *map(self._flatten_member, items)
        elif usage & (Usage.RESIZED | Usage.OVERWRITTEN) or target.site.writes_arrays:
            if get_buffers(initial_items):
                raise KernelError(
                    f"a loop or a branch changes `{argument.name}`, a list of array arguments",
                    hint="Change the arrays in place, or work on a copy of the list.",
                )
            node = self._flatten_stream(target)
        else:
            return
        yield "assign_list", argument.is_appended, ("reference", argument.name), node

    def _flatten_new_object(self, target: Dict | Instance) -> ResultNode:
        if isinstance(target, Dict):
            items = target.read_items()
            empty_dict = self._define_object(target, ("dict", ()))
            return "assign_items", tuple(items), empty_dict, *map(self.flatten, items.values())
        class_node = "class", (target.definition.reference, None)
        instance = self._define_object(target, ("instance", None, class_node))
        key = self._defined_objects[target]
        return "first", None, instance, *self._flatten_attributes(target, key, {})

    def _flatten_attributes(
        self, target: Instance, reference: str | int, initial_fields: Mapping[str, Value]
    ) -> Iterator[ResultNode]:
        """Yield the nodes that assign the attributes that differ from `initial_fields`."""
        for name, value in target.read_fields().items():
            if is_same_value(value, initial_fields.get(name, UNBOUND)):
                continue
            is_bound = value.is_bound if isinstance(value, MaybeUnbound) else None
            value = value if is_bound is None else value.value
            if isinstance(value, Unknown):
                raise value.create_error(f"the final value of `.{name}`")
            condition = () if is_bound is None else (self.flatten(is_bound),)
            yield (
                "assign_attribute",
                name,
                ("reference", reference),
                self._flatten_member(value),
                *condition,
            )

    def _flatten_changed_items(
        self, target: Dict, argument: ArgumentObject
    ) -> Iterator[ResultNode]:
        initial = Dict(dict(argument.fields))
        keys, initial_keys = target.get_keys(), initial.get_keys()
        if keys[: len(initial_keys)] != initial_keys:
            raise KernelError(
                f"the kernel removes a key from the argument `{argument.name}`",
                hint="Remove it from a `.copy()`, and return that.",
            )
        changed = tuple(
            key for key in keys if not is_same_value(target.read_item(key), initial.read_item(key))
        )
        if changed:
            values = (self._flatten_member(target.get_item(key)) for key in changed)
            yield "assign_items", changed, ("reference", argument.name), *values


def _may_be_argument(value: Value) -> bool:
    """Return whether `value` is a whole array argument on some path."""
    if isinstance(value, SelectView):
        return any(map(_may_be_argument, value.options))
    return isinstance(value, View) and value.is_whole and value.buffer.role == "argument"


def _is_plain(node: ResultNode) -> bool:
    """Return whether `node` has only tuples, None and leaves."""
    if isinstance(node, int) or node == ("constant", None):
        return True
    return node[0] == "tuple" and all(map(_is_plain, node[2:]))
