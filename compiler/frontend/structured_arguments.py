"""Rebuilds structured arguments from the nodes and leaves of a request."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

from compiler.errors import KernelError
from compiler.frontend.library import random_generators
from compiler.frontend.library.classes import Instance, Partial
from compiler.frontend.library.containers.lists import create_list
from compiler.frontend.library.dicts import Dict, read_mapping
from compiler.frontend.library.iteration import unpack_iterable
from compiler.frontend.library.objects import create_partial
from compiler.frontend.library.structured_arrays import StructuredArray, check_layout
from compiler.frontend.result_structure import ArgumentObject, get_identity
from compiler.frontend.tensors.ir_builder import get_builder
from compiler.frontend.tensors.values import List, Object, Unsupported, Value
from compiler.ir.signature import Argument, Structure, parse_literal
from tilewright.abi.argument_structures import READ_ONLY_KEY, format_child_name

# By kind: the function of a node's value and of its children by key that returns the argument.
STRUCTURE_BUILDERS: dict[str, Callable[[Any, dict[str, Value]], Value]] = {
    "tuple": lambda _, children: tuple(children.values()),
    "structured_array": lambda layout, children: StructuredArray.from_layout(
        parse_literal(layout), tuple(children.values())
    ),
    "partial": lambda _, children: create_partial(
        children["func"], *unpack_iterable(children["args"]), **read_mapping(children["keywords"])
    ),
    "method": lambda _, children: Partial(children["__func__"], (children["__self__"],)),
    "generator": random_generators.build_generator_argument,
    "bit_generator": random_generators.build_bit_generator_argument,
    "unsupported": lambda reason, _: Unsupported(reason),
}
_FIXED_KEYS = {
    "partial": ("func", "args", "keywords"),
    "method": ("__func__", "__self__"),
    "generator": ("bit_generator",),
    "bit_generator": ("state",),
}


class ArgumentTree:
    """The nodes and leaves in `arguments`, indexed by their parents."""

    def __init__(self, arguments: Mapping[str, Argument]) -> None:
        self._arguments = arguments
        self._child_keys: dict[str, list[str]] = {}
        for name in sorted(arguments):
            parent, _, key = name.rpartition(".")
            self._child_keys.setdefault(parent, []).append(key)

    def list_names(self, roots: Iterable[str]) -> Iterator[str]:
        """Yield `roots` and their descendants in depth-first order."""
        for name in roots:
            yield name
            yield from [f"{name}.{READ_ONLY_KEY}"] * self.is_read_only(name)
            yield from self.list_names(self.get_children(name).values())

    def get_children(self, name: str) -> dict[str, str]:
        """Return the name of each child of `name`, by key."""
        if not isinstance(node := self._arguments[name], Structure):
            return {}
        given_keys = self._child_keys.get(name, [])
        keys: Any = _FIXED_KEYS.get(node.kind)
        if node.kind in ("tuple", "list"):
            if not node.value.isdecimal() or len(node.value) > 9:
                raise KernelError(f"the value of the {node.kind} `{name}` must be its length")
            keys = list(map(str, range(min(int(node.value), len(given_keys) + 1))))
        elif node.kind == "dict":
            keys = parse_literal(node.value)
            if not (isinstance(keys, tuple) and all(type(key) in (str, int) for key in keys)):
                raise KernelError(f"the value of the dict `{name}` must be a tuple of its keys")
        elif node.kind == "structured_array":
            keys = check_layout(parse_literal(node.value))[1]
        if keys is None:
            return {key: f"{name}.{key}" for key in given_keys if key != READ_ONLY_KEY}
        children = {key: format_child_name(name, key, index) for index, key in enumerate(keys)}
        if missing := [child for child in children.values() if child not in self._arguments]:
            raise KernelError(f"missing arguments: {', '.join(missing)}")
        return children

    def is_read_only(self, name: str) -> bool:
        return f"{name}.{READ_ONLY_KEY}" in self._arguments


class ArgumentBuilder:
    """Builds the values of arguments. `objects` has each mutable one, with its initial fields.

    `resolve_name` returns the value of a dotted name in the kernel's source.
    """

    def __init__(
        self,
        arguments: Mapping[str, Argument],
        leaves: Mapping[str, Value],
        resolve_name: Callable[[str], Value],
    ) -> None:
        self._arguments, self._values, self._resolve_name = arguments, dict(leaves), resolve_name
        self._tree = ArgumentTree(arguments)
        self.objects: dict[Value, ArgumentObject] = {}

    def build_value(self, name: str) -> Value:
        if name not in self._values:
            node = self._arguments[name]
            assert isinstance(node, Structure)
            self._values[name] = self._build_node(name, node)
        return self._values[name]

    def _build_list(self, name: str, node: Structure, items: list[Value]) -> Value:
        if self._tree.is_read_only(name):
            return List(items)
        containers = get_builder().containers
        with containers.enter_path(("argument", name)):
            containers.get_site().is_argument = True
            value = create_list(items)
        if key := get_identity(value):
            fields = {"items": tuple(items)}
            self.objects[key] = ArgumentObject(name, fields, node.kind == "appended_list")
        return value

    def _build_node(self, name: str, node: Structure) -> Value:
        if node.kind == "name":
            return self._resolve_name(node.value)
        if node.kind == "alias":
            if node.value not in self._values:
                raise KernelError(f"`{name}` is an alias of `{node.value}`, which must precede it")
            return self._values[node.value]
        child_names = self._tree.get_children(name)
        if node.kind in ("list", "appended_list"):
            return self._build_list(name, node, list(map(self.build_value, child_names.values())))
        if node.kind in STRUCTURE_BUILDERS:
            children = {key: self.build_value(child) for key, child in child_names.items()}
            value = STRUCTURE_BUILDERS[node.kind](node.value, children)
            if isinstance(value, Object):
                self.objects[value] = ArgumentObject(name, {})
            return value
        definition = self._resolve_name(node.value) if node.kind == "object" else None
        if getattr(definition, "tuple_type", None):
            children = {key: self.build_value(child) for key, child in child_names.items()}
            return Instance.from_attributes(definition, children)
        # It exists before its children, which may refer back to it.
        self._values[name] = target = (
            Instance.from_attributes(definition, {})
            if node.kind == "object"
            else Dict.from_items({})
        )
        for key, child in child_names.items():
            write = target.write_item if isinstance(target, Dict) else target.write_field
            write(key, self.build_value(child))
        self.objects[target] = ArgumentObject(name, target.read_fields())
        target.is_global = self._tree.is_read_only(name)
        return target
