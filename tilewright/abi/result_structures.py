"""Rebuilds a structured result from the flat tuple of arrays and scalars that a kernel returns."""

# Exported loaders embed this file, so the restrictions of manifest.py apply to it.

import collections
import functools
import sys
import types
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tilewright.abi.value_streams import read_values, write_printed_text

# The index of a leaf, or a tag, its attribute and its child nodes.
ResultNode = Any
# By name: the caller's classes, its mutable arguments, and the objects that were built so far.
References = dict[Any, Any]
ResultBuilder = Callable[[Sequence[Any], References], Any]


def _assign_attribute(name: str, children: list[Any]) -> None:
    """Assign a value to an object's attribute, unless a third child is false.

    The kernel has already run any property's setter.
    """
    if len(children) == 2 or children[2]:
        object.__setattr__(children[0], name, children[1])


def _assign_items(keys: Sequence[str], children: list[Any]) -> Any:
    children[0].update(zip(keys, children[1:], strict=True))
    return children[0]


def _assign_list(is_appended: bool, children: list[Any]) -> None:
    target, items = children
    target[len(target) if is_appended else 0 :] = items


def _create_structured_array(description: Sequence[Any], fields: list[Any]) -> Any:
    rank, names, offsets, item_size = description
    formats = [(field.dtype, field.shape[rank:]) for field in fields]
    layout: Any = {"names": names, "formats": formats, "offsets": offsets, "itemsize": item_size}
    array = np.zeros(fields[0].shape[:rank], layout)
    for name, field in zip(names, fields, strict=True):
        array[name] = field
    return array


DECODERS: dict[str, Callable[[Any, list[Any]], Any]] = {
    "constant": lambda value, _: value,
    "tuple": lambda _, children: tuple(children),
    "list": lambda _, children: children,
    "dict": lambda keys, children: dict(zip(keys, children, strict=True)),
    "namedtuple": lambda _, children: children[0]._make(children[1:]),
    "instance": lambda _, children: children[0].__new__(children[0]),
    "assign_attribute": _assign_attribute,
    "assign_items": _assign_items,
    "assign_list": _assign_list,
    "select": lambda _, children: children[1] if children[0] else children[2],
    "structured_array": _create_structured_array,
    # NumPy cannot infer the type and the shape of the items of an empty list.
    "list_array": lambda dtype, arrays: arrays[0] if len(arrays[0]) else np.empty(0, dtype),
    # The other children are evaluated for their effects.
    "first": lambda _, children: children[0],
}

# These also take the references.
_STREAM_DECODERS: dict[str, Callable[[Any, list[Any], References], Any]] = {
    "stream": lambda layout, columns, references: read_values(layout, columns, 1, references)[0],
    "print": write_printed_text,
}


def format_class_key(reference: str) -> str:
    """Return the key of a class in `References`, which differs from every argument's name."""
    return f"class {reference}"


@functools.cache
def _get_default_class(reference: str, fields: tuple[str, ...] | None) -> type:
    """Return a NumPy class, or else a substitute for a class that the caller does not have."""
    module, _, name = reference.partition("#")[0].rpartition(".")
    if module.startswith("numpy.") and hasattr(sys.modules.get(module), name):
        numpy_class: type = getattr(sys.modules[module], name)
        return numpy_class
    if fields is None:
        return types.SimpleNamespace
    return collections.namedtuple(name, fields, rename=True)


def create_result_builder(node: ResultNode) -> ResultBuilder:
    """Return the function that builds the value of `node` from the leaves and the references."""
    if isinstance(node, int):
        return lambda leaves, _: leaves[node]
    tag, attribute, *children = node
    builders = [create_result_builder(child) for child in children]
    if tag == "reference":
        return lambda _, references: references[attribute]
    if tag == "class":
        key = format_class_key(attribute[0])
        return lambda _, references: references.get(key) or _get_default_class(*attribute)
    if tag == "define":
        (build_value,) = builders
        return lambda leaves, references: references.setdefault(
            attribute, build_value(leaves, references)
        )
    if decode_stream := _STREAM_DECODERS.get(tag):
        return lambda leaves, references: decode_stream(
            attribute, [build(leaves, references) for build in builders], references
        )
    decode = DECODERS[tag]
    return lambda leaves, references: decode(
        attribute, [build(leaves, references) for build in builders]
    )
