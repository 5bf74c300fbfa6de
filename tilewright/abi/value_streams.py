"""Rebuilds returned containers and printed text from the flat arrays that a kernel writes.

A layout is a tag and its operands. It describes any number of values at once, and each index of a
column in it refers to an array with one element for each of those values.
"""

# Exported loaders embed this file, so the restrictions of manifest.py apply to it.

import builtins
import collections
import itertools
import math
import sys
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

Layout = Sequence[Any]

_CONVERSIONS: dict[str | None, Any] = {None: lambda value: value, "s": str, "r": repr, "a": ascii}
_CONTAINER_TYPES: dict[str, Any] = {
    "builtins.list": lambda items, _: items,
    "builtins.set": lambda items, _: set(items),
    "builtins.dict": lambda items, _: dict(items),
    "collections.deque": collections.deque,
    "collections.Counter": lambda items, _: collections.Counter(dict(items)),
    "collections.defaultdict": lambda items, factory: collections.defaultdict(
        factory and getattr(builtins, factory), items
    ),
}


def read_values(
    layout: Layout, columns: Sequence[Any], count: int, references: dict[Any, Any]
) -> list[Any]:
    """Return the `count` values that `columns` hold in this `layout`.

    `references` has the caller's classes, and receives each container that has a handle.
    """

    def read_part(part: Layout, part_count: int = count) -> list[Any]:
        return read_values(part, columns, part_count, references)

    def read_rows(layouts: Sequence[Layout]) -> Iterator[tuple[Any, ...]]:
        parts = list(map(read_part, layouts))
        return zip(*parts, strict=True) if parts else itertools.repeat((), count)

    match layout:
        case ["constant", value]:
            return [value] * count
        case ["dtype", name]:
            return [np.dtype(name)] * count
        case ["scalar", type_name, column, tags]:
            return _read_scalars(
                type_name, columns[column], None if tags is None else columns[tags]
            )
        case ["array", column, *sizes]:
            shapes = read_rows([("scalar", "int", size, None) for size in sizes])
            return _split_elements(columns[column], shapes)
        case ["tuple", *parts]:
            return list(read_rows(parts))
        case ["list", *parts]:
            return list(map(list, read_rows(parts)))
        case ["namedtuple", class_key, name, fields, *parts]:
            owner: Any = references.get(class_key) or collections.namedtuple(name, fields)
            return list(map(owner._make, read_rows(parts)))
        case ["pooled", pool_index, handles, part]:
            pairs = zip(columns[handles].tolist(), read_part(part), strict=True)
            return [references.setdefault((pool_index, handle), value) for handle, value in pairs]
        case ["tuple_class", index, *parts]:
            return list(map(columns[index]._make, read_rows(parts)))
        case ["dict", keys, *parts]:
            return [dict(zip(keys, row, strict=True)) for row in read_rows(parts)]
        case ["instance", index, names, *parts]:
            return [_create_instance(columns[index], names, row) for row in read_rows(parts)]
        case ["optional", flags, part]:
            values = iter(read_part(part, int(np.count_nonzero(columns[flags]))))
            return [next(values) if is_set else None for is_set in columns[flags].tolist()]
        case ["container", type_name, option, lengths, *parts]:
            ends = [0, *itertools.accumulate(columns[lengths].tolist())]
            items = read_part(parts[0], ends[-1]) if parts else []
            create = _CONTAINER_TYPES[type_name]
            return [create(items[start:end], option) for start, end in itertools.pairwise(ends)]
        case ["text", *parts]:
            return ["".join(filter(None, row)) for row in read_rows(parts)]
        case ["field", conversion, *parts]:
            return [
                format(_CONVERSIONS[conversion](value), spec) for value, spec in read_rows(parts)
            ]
        case ["interpolation", template, part]:
            return [template % values for values in read_part(part)]
    raise ValueError(f"the layout `{layout[0]}` is unknown")


def _create_instance(owner: Any, names: Sequence[str], values: Sequence[Any]) -> Any:
    instance = owner.__new__(owner)
    for name, value in zip(names, values, strict=True):
        object.__setattr__(instance, name, value)
    return instance


def _read_scalars(type_name: str, column: Any, is_python: Any) -> list[Any]:
    if type_name in ("bool", "int", "float", "complex"):
        return list(column.tolist())
    numbers = list(column.astype(getattr(np, type_name, column.dtype), copy=False))
    for index in () if is_python is None else np.flatnonzero(is_python):
        numbers[index] = column[index].item()
    return numbers


def _split_elements(elements: Any, shapes: Iterator[tuple[int, ...]]) -> list[Any]:
    arrays, end = [], 0
    for shape in shapes:
        start, end = end, end + math.prod(shape)
        arrays.append(elements[start:end].reshape(shape))
    return arrays


def write_printed_text(
    layouts: Sequence[Layout], children: Sequence[Any], references: dict[Any, Any]
) -> None:
    """Write the text of each executed `print` to `sys.stdout`.

    `children` are the index of each executed call's layout, and then the columns of each layout.
    """
    order, *streams = children
    counts = np.bincount(order, minlength=len(layouts)).tolist()
    texts = [
        iter(read_values(*stream, references))
        for stream in zip(layouts, streams, counts, strict=True)
    ]
    if sys.stdout is not None:
        sys.stdout.write("".join(next(texts[index]) for index in order.tolist()))
