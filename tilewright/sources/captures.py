"""The numbers, strings and arrays that a function reads from outside its arguments.

A template is a request's `kernel` with a marker for each of them. Rendering replaces the marker by
a literal, or by a reference to an entry of `captures`, which compiled code reads at each call.
"""

import re
from base64 import b64encode
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field, replace
from itertools import count
from typing import Any

from tilewright.arguments import ARRAY_TYPES, describe_argument
from tilewright.json_types import Json
from tilewright.sources.constants import ConstantSerializer
from tilewright.sources.guards import (
    Guard,
    Leaf,
    Namespace,
    Pattern,
    is_array,
    read_variable,
)
from tilewright.sources.structures import Flattener

# The service resolves the members of this module to the request's `captures`.
_CAPTURES_MODULE = "_tw_captures"
# Python source cannot contain NUL.
_MARKER = re.compile("\0([^\0]+)\0")
# An export embeds the arrays whose content is sent.
_MAX_CONTENT_BYTES, _MAX_TOTAL_CONTENT_BYTES = 64 << 10, 2 << 20


@dataclass(frozen=True)
class Captures:
    """The captured leaves by unique name, in the order in which `guards` reads them.

    `variables` maps each leaf to the index of the guard that reads it, and `values` to its value.
    """

    guards: tuple[Guard, ...] = ()
    variables: Mapping[str, int] = field(default_factory=dict)
    values: Mapping[str, Any] = field(default_factory=dict)

    @property
    def arrays(self) -> dict[str, Any]:
        return {name: value for name, value in self.values.items() if is_array(value)}

    def freeze(self) -> Captures:
        """Return a snapshot of the current values that references no function or module."""
        values = dict(self.values)
        guards = (Guard(values, name, Pattern(type(value), True)) for name, value in values.items())
        return replace(self, guards=tuple(guards), values=values)

    def render(
        self, template: Json, host_arrays: Mapping[str, Any], runtime_scalars: Collection[str]
    ) -> Json:
        """Return `template` with each marker replaced by a literal or a run-time reference.

        `host_arrays` has a NumPy array of the same type for each captured device array.
        """
        if not self.variables:
            return template
        entries: Json = {}
        remaining_bytes = _MAX_TOTAL_CONTENT_BYTES
        for name, value in self.values.items():
            if name in runtime_scalars:
                entries[name] = describe_argument(name, value)
            elif is_array(value):
                entries[name] = {"type": describe_argument(name, host_arrays.get(name, value))}
                byte_limit = min(_MAX_CONTENT_BYTES, remaining_bytes)
                if type(value) in ARRAY_TYPES and value.nbytes <= byte_limit:
                    remaining_bytes -= value.nbytes
                    content = value.astype(value.dtype.name).tobytes()
                    entries[name]["content"] = b64encode(content).decode()
        modules = {
            name: self._render_module(module, entries)
            for name, module in template["modules"].items()
        }
        return self._render_module(template, entries) | {"modules": modules, "captures": entries}

    def _render_module(self, module: Json, entries: Json) -> Json:
        added_lines: dict[str, None] = {}

        def import_member(library: str, member: str) -> str:
            added_lines[f"import {library} as _tw_{library}\n"] = None
            return f"_tw_{library}.{member}"

        def render_leaf(marker: re.Match[str]) -> str:
            if (name := marker[1]) not in entries:
                return ConstantSerializer(import_member, repr).serialize(self.values[name])
            added_lines[f"import {_CAPTURES_MODULE}\n"] = None
            added_lines[f"# {name}: {entries[name]['type']}, read at each call\n"] = None
            return f"{_CAPTURES_MODULE}.{name}"

        return module | {
            "source": _MARKER.sub(render_leaf, module["source"]) + "".join(added_lines)
        }


def format_marker(leaf: Leaf) -> str:
    return f"\0{leaf.name}\0"


class CaptureCollector:
    """Collects guards and leaves. Each variable is read once, however many functions use it."""

    def __init__(self, parameter_names: Iterable[str], flattener: Flattener) -> None:
        self._flattener = flattener
        self._used_names = set(parameter_names)
        self._guards: list[Guard] = []
        self._variables: dict[str, int] = {}
        self._values: dict[str, Any] = {}
        self._captured: dict[tuple[int, str], object] = {}

    def get_captures(self) -> Captures:
        return Captures(tuple(self._guards), self._variables, self._values)

    def add_guards(self, guards: Iterable[Guard]) -> None:
        """Add `guards`, whose patterns must have no leaves."""
        self._guards.extend(guards)

    def capture_variable(self, namespace: Namespace, name: str) -> object:
        """Guard a variable, and return its value with each leaf replaced by a `Leaf`.

        A value that raises `SerializationError` needs no guard: compiled code cannot use it.
        """
        leaves: dict[str, Any] = {}
        suffixes = count(2)

        def create_leaf(value: Any, _: str) -> Leaf:
            # Recipes refer to an array by its name.
            leaf_name = stem = name if is_array(value) else f"{name}_value"
            while leaf_name in self._used_names:
                leaf_name = f"{stem}_{next(suffixes)}"
            self._used_names.add(leaf_name)
            leaves[leaf_name] = value
            return Leaf(leaf_name)

        if (key := (id(namespace), name)) not in self._captured:
            self._captured[key], pattern = self._flattener.flatten_value(
                read_variable(namespace, name), name, create_leaf, is_argument=False
            )
            self._variables |= dict.fromkeys(leaves, len(self._guards))
            self._values |= leaves
            self._guards.append(Guard(namespace, name, pattern))
        return self._captured[key]
