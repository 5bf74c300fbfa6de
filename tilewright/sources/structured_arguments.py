"""Describes the arguments of a call that has structured ones, as a request's nodes and leaves."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from tilewright.abi.argument_structures import OMITTED_KEY, READ_ONLY_KEY, format_child_name
from tilewright.arguments import is_leaf
from tilewright.errors import KernelError
from tilewright.json_types import Json
from tilewright.sources.constants import SerializationError
from tilewright.sources.guards import Leaf, Pattern
from tilewright.sources.structures import Flattener, Node

# Each leaf is a parameter of the compiled function.
_MAX_LEAVES = 2048


class ArgumentStructure(NamedTuple):
    """The `nodes` of a call's arguments, and the `patterns` of the calls that have the same.

    `leaves` and `objects` are this call's, by name, in the order in which the patterns read them.
    Each of `write_backs` has a function, and the indices of the object and leaves that it takes.
    """

    nodes: Json
    patterns: tuple[Pattern, ...]
    leaves: Mapping[str, Any]
    objects: Mapping[str, Any]
    write_backs: Sequence[tuple[Callable[..., None], int, list[int]]] = ()

    def drop_values(self) -> ArgumentStructure:
        return self._replace(leaves=dict.fromkeys(self.leaves), objects=dict.fromkeys(self.objects))

    def write_back(self, objects: Sequence[Any], *leaves: Any) -> None:
        """Update the objects that were passed by value. `objects[0]` is not an argument."""
        for function, object_index, leaf_indices in self.write_backs:
            function(objects[1 + object_index], *(leaves[index] for index in leaf_indices))


class ArgumentDescriber:
    """Flattens `arguments`.

    `format_name(value, is_callee)` returns a dotted name for a function, a class or a constant.
    """

    def __init__(
        self,
        arguments: Mapping[str, Any],
        flattener: Flattener,
        format_name: Callable[[object, bool], str],
    ) -> None:
        self._flattener, self._format_name = flattener, format_name
        self._nodes: Json = {}
        self._leaves: dict[str, Any] = {}
        self._patterns = tuple(map(self._add_argument, arguments, arguments.values(), strict=True))

    def get_structure(self) -> ArgumentStructure:
        """Return the structure. The flattener must have seen all captured values by now."""
        flattener, leaf_names = self._flattener, list(self._leaves)
        markers = {
            f"{name}.{READ_ONLY_KEY}": {"type": "unsupported", "value": ""}
            for name in sorted(flattener.captured_names)
        }
        write_backs = [
            (
                adapter.write_back,
                list(flattener.objects).index(name),
                [leaf_names.index(f"{name}.{key}") for key in adapter.readers],
            )
            for name, adapter in flattener.adapters.items()
            if adapter.write_back
        ]
        return ArgumentStructure(
            self._nodes | markers, self._patterns, self._leaves, flattener.objects, write_backs
        )

    def _add_argument(self, name: str, value: object) -> Pattern:
        if is_leaf(value):
            self._create_leaf(value, name)
            return Pattern(type(value), True)
        try:
            tree, pattern = self._flattener.flatten_value(value, name, self._create_leaf, True)
            self._add_nodes(name, tree)
        except SerializationError as reason:
            raise KernelError(f"argument `{name}` {reason}") from None
        return pattern

    def _create_leaf(self, value: Any, name: str) -> Leaf:
        if len(self._leaves) == _MAX_LEAVES:
            raise KernelError(
                f"the arguments have more than {_MAX_LEAVES} arrays and numbers: "
                f"pass the items of `{name.partition('.')[0]}` as one array"
            )
        self._leaves[name] = value
        return Leaf(name)

    def _add_nodes(self, name: str, tree: object) -> None:
        if isinstance(tree, Leaf):
            return
        if type(tree) in (tuple, list):
            items: Any = tree
            tree = Node(type(tree).__name__, str(len(items)), dict(enumerate(items)))
        node = tree if isinstance(tree, Node) else Node("name", tree)
        is_named = node.kind in ("object", "name")
        value = self._format_name(node.value, node.kind == "name") if is_named else node.value
        self._nodes[name] = {"type": node.kind, "value": value}
        for index, (key, child) in enumerate(node.children.items()):
            is_marker = node.kind == "object" and key == OMITTED_KEY
            child_name = f"{name}.{key}" if is_marker else format_child_name(name, key, index)
            try:
                self._add_nodes(child_name, child)
            except SerializationError as reason:
                self._nodes[child_name] = {
                    "type": "unsupported",
                    "value": f"`{child_name}` {reason}",
                }
