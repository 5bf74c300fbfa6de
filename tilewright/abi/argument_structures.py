"""Names the parts of structured arguments, which requests and kernels take as a flat list.

A structured argument is a node, whose type is one of `STRUCTURE_KINDS`. Its children are the
arguments that have its name, a dot and their key as their name.
"""

# Exported loaders embed this file, so the restrictions of manifest.py apply to it.

import ast
import inspect
from collections.abc import Mapping
from typing import Any

from tilewright.abi.random_states import read_state_words, write_state_words

# For each kind, the node's value and its children:
STRUCTURE_KINDS = (
    "tuple",  # The length. The items.
    "list",  # The length. The items.
    "appended_list",  # Empty. The kernel only appends to it, so its items are not sent.
    "dict",  # The `repr` of the tuple of keys. The items.
    "object",  # The dotted name of the class. The attributes.
    "structured_array",  # The `repr` of the rank, field names, offsets and item size. The fields.
    "partial",  # Empty. `func`, `args` and `keywords`.
    "method",  # Empty. `__func__` and `__self__`.
    "generator",  # Empty. `bit_generator`.
    "bit_generator",  # The name of NumPy's class. `state`, the words of random_states.py.
    "name",  # The dotted name of a function, a class or a constant in the kernel's source.
    "alias",  # The name of the node that is the same object.
    "unsupported",  # The message for a use of the value.
)
# The key of an unsupported child that represents the attributes that the request omits.
OMITTED_KEY = "*"
# The key of an unsupported child of an object that the kernel also reaches through a global.
READ_ONLY_KEY = "="
# The member of a class that names it in a result, if its own name does not.
REFERENCE_MEMBER = "_tw_reference"
# These change how an instance is copied.
COPY_METHODS = (
    "__copy__",
    "__deepcopy__",
    "__getstate__",
    "__setstate__",
    "__reduce__",
    "__reduce_ex__",
)


def format_child_name(parent: str, key: object, index: int) -> str:
    """Return the name of the child at `index`. Its `key` is used if it is an identifier."""
    return f"{parent}.{key if isinstance(key, str) and key.isidentifier() else index}"


def mangle_name(class_name: str, name: str) -> str:
    """Return the attribute that `name` refers to in the body of a class."""
    stem = class_name.lstrip("_")
    return f"_{stem}{name}" if stem and name.startswith("__") and not name.endswith("__") else name


def flatten_arguments(
    nodes: Mapping[str, tuple[str, str]], arguments: Mapping[str, Any]
) -> dict[str, Any]:
    """Return `arguments` and their parts by name. `nodes` has the kind and the value of each node.

    Raise TypeError unless they have that structure. Classes and functions are not compared.
    """
    values, first_names = dict(arguments), dict[int, str]()
    for name, (kind, text) in nodes.items():
        if name not in values or kind in ("name", "unsupported", "appended_list"):
            continue
        value = values[name]
        if kind in (
            "alias",
            "list",
            "dict",
            "object",
            "generator",
            "bit_generator",
        ) and not isinstance(value, tuple):
            first_name = first_names.setdefault(id(value), name)
            if first_name != (text if kind == "alias" else name):
                raise TypeError(f"`{name}` must be the same object as in the tuned call")
        children = {} if kind == "alias" else _read_children(name, kind, text, value)
        for index, (key, child) in enumerate(children.items()):
            values[format_child_name(name, key, index)] = child
    return values


def update_bit_generators(nodes: Mapping[str, tuple[str, str]], values: Mapping[str, Any]) -> None:
    """Set each bit generator in `values`, from `flatten_arguments`, to its state after a call."""
    for name, (kind, _) in nodes.items():
        if kind == "bit_generator" and name in values:
            write_state_words(values[name], values[f"{name}.state"])


def _read_children(name: str, kind: str, text: str, value: Any) -> Mapping[Any, Any]:
    if kind in ("tuple", "list"):
        if type(value).__name__ != kind or len(value) != int(text):
            raise TypeError(f"`{name}` must be a {kind} of {text} items")
        return dict(enumerate(value))
    if kind == "dict":
        if not isinstance(value, dict) or tuple(value) != ast.literal_eval(text):
            raise TypeError(f"`{name}` must be a dict with the keys {text}")
        return value
    if kind == "structured_array":
        return {key: value[key] for key in ast.literal_eval(text)[1]}
    if kind == "generator":
        if not hasattr(value, "bit_generator"):
            raise TypeError(f"`{name}` must be a `np.random.Generator`")
        return {"bit_generator": value.bit_generator}
    if kind == "bit_generator":
        if type(value).__name__ != text:
            raise TypeError(f"`{name}` must be a {text}")
        return {"state": read_state_words(value)}
    # This runs no property.
    keys = (*getattr(value, "__dict__", ()), *getattr(value, "_fields", ()))
    slots = (key for key, _ in inspect.getmembers(type(value), inspect.ismemberdescriptor))
    return {key: getattr(value, key) for key in (*keys, *slots) if hasattr(value, key)}
