"""Records the variables that a kernel's source depends on, for dispatch.c to check at each call.

A number, a string, None or an array is a leaf: its guard checks its type only, and passes it on
like an argument. A structure must keep its type and its keys, and any other value its identity.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from types import CellType, FunctionType
from typing import Any, NamedTuple

import numpy as np

from tilewright.abi.manifest import PYTHON_SCALARS
from tilewright.arguments import ARRAY_TYPES
from tilewright.runtime.device_arrays import is_on_gpu
from tilewright.sources.constants import SerializationError

MAX_ITEMS, MAX_DEPTH = 8192, 16
# A longer tuple of immutable values is guarded by a single identity comparison.
MAX_TUPLE_LEAVES = 128
# "E" is bfloat16.
_SUPPORTED_TYPE_CODES = "?eEfdFD" + np.typecodes["AllInteger"]
# dispatch.c reads these attributes of a function by their index.
FUNCTION_ATTRIBUTES = ("__code__", "__defaults__", "__kwdefaults__")

type Namespace = dict[str, Any] | CellType | type


class _Unbound:
    """The value of a variable that has not been assigned."""


UNBOUND = _Unbound()


class Pattern(NamedTuple):
    """Matches the object `expected` if `items` is None, or an equal one if `items` is `...`.

    It matches any value if `items` is False. Otherwise the value must have the type `expected`.
    `items` is then True for a leaf, or has the patterns of its parts: a tuple for a sequence, a
    dict for a dict with the same keys, or a list of pairs of a function and its result's pattern.

    If `alias` is set, it is the value's index among the call's mutable objects so far, or NO_ALIAS.
    """

    expected: object
    items: Any = None
    alias: int | None = None


ANY_VALUE = Pattern(None, False)
NO_ALIAS = -1


class Guard(NamedTuple):
    """Checks a variable of `owner` against `pattern`.

    `key` is a dictionary key, a class's member or an index into FUNCTION_ATTRIBUTES. It is ignored
    for a cell. For a class, 0 is its dictionary and 1 its method resolution order.
    """

    owner: Namespace | FunctionType
    key: str | int
    pattern: Pattern


@dataclass(frozen=True)
class Leaf:
    """The placeholder of a leaf in a captured value."""

    name: str


def read_variable(namespace: Namespace, name: str) -> object:
    if isinstance(namespace, dict):
        return namespace.get(name, UNBOUND)
    if isinstance(namespace, type):
        return vars(namespace).get(name, UNBOUND)
    try:
        return namespace.cell_contents
    except ValueError:
        return UNBOUND


def is_array(value: object) -> bool:
    """Return whether `value` is a NumPy or device array instance, as opposed to an array class."""
    return type(value) in ARRAY_TYPES or is_device_array(value)


def is_device_array(value: object) -> bool:
    return hasattr(type(value), "__dlpack_device__") and is_on_gpu(value)


def is_number(value: object) -> bool:
    if isinstance(value, np.generic):
        return value.dtype.char in _SUPPORTED_TYPE_CODES
    return type(value) in PYTHON_SCALARS.values()


def is_mutable(value: object) -> bool:
    """Return whether `value` is or contains anything but tuples, numbers, strings and None."""
    return not all(
        item is None or type(item) in (tuple, str) or is_number(item)
        for item in _flatten_items(value)
    )


def has_supported_dtype(array: Any) -> bool:
    return array.dtype.char in _SUPPORTED_TYPE_CODES


def count_items(value: object) -> int:
    """Return 1 plus the number of items in all lists and tuples of `value`."""
    return len(_flatten_items(value))


def create_class_guards(owner: type) -> list[Guard]:
    """Return the guards of the names of the members of `owner`, and of its bases."""
    names = Pattern(dict, dict.fromkeys(vars(owner), ANY_VALUE))
    return [Guard(owner, 0, names), Guard(owner, 1, Pattern(owner.__mro__))]


def create_function_guards(function: FunctionType) -> Iterator[Guard]:
    """Yield the guards of the code and the defaults of `function`."""
    for index, attribute in enumerate(FUNCTION_ATTRIBUTES):
        yield Guard(function, index, Pattern(getattr(function, attribute)))
    if (defaults := function.__kwdefaults__) is not None:
        code = function.__code__
        for name in code.co_varnames[code.co_argcount :][: code.co_kwonlyargcount]:
            yield Guard(defaults, name, Pattern(read_variable(defaults, name)))


def _flatten_items(value: object) -> list[object]:
    """Return `value` and the items of all lists and tuples in it."""

    def walk_items(item: Any, depth: int) -> Iterator[object]:
        if depth > MAX_DEPTH:
            raise SerializationError(f"is nested more than {MAX_DEPTH} deep: pass it as an array")
        yield item
        if type(item) in (tuple, list):
            for child in item:
                yield from walk_items(child, depth + 1)

    if len(items := list(islice(walk_items(value, 0), MAX_ITEMS + 2))) > MAX_ITEMS + 1:
        raise SerializationError(f"holds more than {MAX_ITEMS} items: pass it as an array")
    return items
