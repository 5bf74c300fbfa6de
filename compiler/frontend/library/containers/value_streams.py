"""Writes values to flat arrays, from which `tilewright.abi.value_streams` rebuilds them."""

from typing import Any

import numpy as np

from compiler.errors import KernelError
from compiler.frontend.library.classes import Instance
from compiler.frontend.library.containers.columns import AppendOnlyColumn
from compiler.frontend.library.containers.hash_tables import DEFAULT_DICT, SET, HashTable, TableView
from compiler.frontend.library.containers.lists import StoredList
from compiler.frontend.library.containers.text import Field, Interpolation, Text
from compiler.frontend.library.dicts import Dict
from compiler.frontend.library.iteration import visit_items
from compiler.frontend.library.registry import register_function
from compiler.frontend.tensors.branch_merge import get_type_tag, materialize_condition
from compiler.frontend.tensors.casts import as_tensor, as_truth_value
from compiler.frontend.tensors.heap import restore_object
from compiler.frontend.tensors.index_arithmetic import as_index_expr
from compiler.frontend.tensors.ir_builder import as_expr, get_builder
from compiler.frontend.tensors.values import (
    List,
    MaybeNone,
    NamedTuple,
    QualifiedName,
    Tensor,
    Value,
    View,
    describe_value,
    get_numpy_type,
    is_array,
    is_integer,
    is_scalar,
)
from compiler.ir.nodes import Expr
from compiler.ir.signature import get_type_name

# A tag and its operands, as `tilewright.abi.value_streams` defines them.
type Layout = tuple[Any, ...]


class ValueStream:
    """The `columns` of the values that one statement writes, any number of times.

    If the caller has the kernel's classes, `classes` collects the reference and any tuple fields of
    each. They follow the columns in reverse order, so a layout has negative indices for them.
    """

    def __init__(self, classes: list[tuple[str, tuple[str, ...] | None]] | None = None) -> None:
        self.columns: list[AppendOnlyColumn] = []
        self.classes = classes

    def _add_class(self, reference: str, fields: tuple[str, ...] | None) -> int:
        assert self.classes is not None
        self.classes.append((reference, fields))
        return -len(self.classes)

    def get_arrays(self) -> list[View]:
        return [column.get_all_rows() for column in self.columns]

    def _add_column(self, scalar_type: type) -> int:
        self.columns.append(_create_column(scalar_type))
        return len(self.columns) - 1

    def _write_scalar(self, expr: Expr) -> int:
        """Write `expr` to a new column, and return the index of that column."""
        index = self._add_column(get_numpy_type(expr.dtype))
        _append_scalar(self.columns[index], expr)
        return index

    def write_value(self, value: Value) -> Layout:
        if is_scalar(value):
            return self._write_number(as_tensor(value))
        if is_array(value):
            return self._write_array(value)
        match value := restore_object(value):
            case None | str():
                return "constant", value
            case np.dtype():
                return "dtype", value.name
            case Dict():
                entries = value.read_items()
                return "dict", tuple(entries), *map(self.write_value, entries.values())
            case Instance() if self.classes is not None:
                index, fields = (
                    self._add_class(value.definition.reference, None),
                    value.read_fields(),
                )
                return "instance", index, tuple(fields), *map(self.write_value, fields.values())
            case NamedTuple() if self.classes is not None:
                index = self._add_class(value.reference, value.fields)
                return "tuple_class", index, *map(self.write_value, value)
            case NamedTuple():
                name = value.reference.partition("#")[0].rpartition(".")[2]
                return "namedtuple", name, value.fields, *map(self.write_value, value)
            case tuple():
                return "list" if isinstance(value, List) else "tuple", *map(self.write_value, value)
            case MaybeNone():
                is_set = materialize_condition(as_expr(as_truth_value(value.is_set)))
                flags = self._write_scalar(as_expr(is_set))
                with get_builder().enter_guard(is_set):
                    return "optional", flags, self.write_value(value.value)
            case StoredList():
                return self._write_items(value, value.python_type, value.max_length)
            case HashTable():
                items = TableView(value, "keys" if value.kind == SET else "items")
                return self._write_items(items, value.python_type, _get_factory_name(value))
            case Text():
                return "text", *map(self.write_value, value.parts)
            case Field():
                return "field", value.conversion, *map(self.write_value, (value.value, value.spec))
            case Interpolation():
                return "interpolation", value.template, self.write_value(value.values)
        raise KernelError(
            f"{describe_value(value)} cannot be printed, or returned in a container",
            hint="Use numbers, arrays, strings, and tuples, lists or dicts of these.",
        )

    def _write_number(self, number: Tensor) -> Layout:
        scalar_type = number.numpy_type or number.scalar_type
        if get_builder().returns_python_integers and is_integer(scalar_type):
            scalar_type = int
        column = self._write_scalar(number.element(()))
        tags = self._write_scalar(get_type_tag(number)) if number.is_python else None
        return "scalar", get_type_name(scalar_type), column, tags

    def _write_array(self, array: Tensor) -> Layout:
        builder = get_builder()
        sizes = [self._write_scalar(as_index_expr(size)) for size in array.shape]
        column = self.columns[index := self._add_column(array.scalar_type)]
        row_length = array.shape[-1] if array.shape else 1
        with builder.enter_loop_nest(array.shape[:-1]) as prefix:
            row = column.column.get_rows(column.allocate_rows(row_length), row_length)
            with builder.enter_loop_nest((row_length,), ["element"]) as suffix:
                row.write(suffix, array.element((*prefix, *suffix)[: len(array.shape)]))
        return "array", index, *sizes

    def _write_items(self, items: StoredList | TableView, type_name: str, option: Any) -> Layout:
        iterable, layouts = items.get_iterable(), []
        lengths = self._write_scalar(as_index_expr(iterable.stop))
        visit_items(iterable, lambda item: layouts.append(self.write_value(item)))
        return "container", type_name, option, lengths, *layouts


def _create_column(scalar_type: type) -> AppendOnlyColumn:
    builder = get_builder()
    position = builder.position
    with builder.enter_prologue():
        builder.position, builder.name_hint = position, "stream"
        return AppendOnlyColumn(scalar_type)


def _append_scalar(column: AppendOnlyColumn, expr: Expr) -> None:
    column.column.get_row(column.allocate_rows(1)).write((), expr)


def _get_factory_name(table: HashTable) -> str | None:
    """Return the name of the built-in type that is the `default_factory` of `table`."""
    factory = table.site.default_factory
    if table.kind != DEFAULT_DICT or factory is None:
        return None
    name = factory.name if isinstance(factory, QualifiedName) else repr(factory)
    if factory in (int, float, bool) or name in ("builtins.list", "builtins.set", "builtins.dict"):
        return factory.__name__ if isinstance(factory, type) else name.removeprefix("builtins.")
    raise KernelError(
        "the `default_factory` of this defaultdict cannot leave the kernel",
        hint="Convert it with `dict(...)`.",
    )


@register_function("builtins.print")
def _print(
    *values: Value, sep: Value = None, end: Value = None, file: Value = None, flush: Value = False
) -> None:
    """Log the values. The caller formats and writes them when the kernel has returned."""
    if file not in (None, QualifiedName("sys.stdout")):
        raise KernelError("a kernel can print only to `sys.stdout`", hint="Leave `file=` out.")
    if not all(isinstance(option, str | Text | None) for option in (sep, end)):
        raise KernelError("`sep` and `end` must be strings or None", exception_name="TypeError")
    containers, stream = get_builder().containers, ValueStream()
    separator = " " if sep is None else sep
    parts = [part for value in values for part in (separator, Field(value, "s", ""))][1:]
    layout = stream.write_value(Text((*parts, "\n" if end is None else end)))
    containers.print_order = containers.print_order or _create_column(np.int32)
    _append_scalar(containers.print_order, as_tensor(np.int32(len(containers.printed))).element(()))
    containers.printed += ((layout, stream),)
