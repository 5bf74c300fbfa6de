"""Structured arrays and their elements, as one array for each field."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial, reduce
from typing import Any

import numpy as np

from compiler.errors import KernelError
from compiler.frontend.library.iteration import unpack_iterable
from compiler.frontend.library.registry import FUNCTIONS
from compiler.frontend.tensors import indexing
from compiler.frontend.tensors.casts import as_scalar_type
from compiler.frontend.tensors.ir_builder import get_builder
from compiler.frontend.tensors.materialization import (
    as_result,
    assign_array,
    materialize_copy,
    materialize_value,
)
from compiler.frontend.tensors.operators import apply_operator
from compiler.frontend.tensors.shapes import as_tuple, require_equal_sizes
from compiler.frontend.tensors.values import (
    Function,
    IterationRange,
    List,
    Object,
    Shape,
    Unsupported,
    Value,
    View,
    describe_value,
    from_affine,
    get_buffers,
    get_dtype,
    is_array,
)
from compiler.ir.affine import Affine


def as_record_type(dtype: Value) -> np.dtype[Any] | None:
    """Return the structured dtype that a `dtype=` argument gives, or None for any other dtype."""
    if not isinstance(dtype, List):
        return dtype if isinstance(dtype, np.dtype) and dtype.names else None
    try:
        return np.dtype(
            [
                (name, as_scalar_type(field_type), *shape)
                for name, field_type, *shape in map(unpack_iterable, dtype)
            ]
        )
    except (TypeError, ValueError) as error:
        raise KernelError(f"this structured dtype is not supported: {error}") from error


def restore_record_type(names: Value, formats: Value, offsets: Value, size: Value, /) -> Value:
    """Return the dtype whose fields have `formats`, each a dtype and a shape, at `offsets`."""
    try:
        layout: Any = {"names": list(names), "offsets": list(offsets), "itemsize": size}
        layout["formats"] = [(as_scalar_type(dtype), shape) for dtype, shape in formats]
        return np.dtype(layout)
    except (OverflowError, TypeError, ValueError) as error:
        raise KernelError(f"the layout of a structured array is invalid: {error}") from error


def check_layout(layout: Value) -> tuple[int, tuple[str, ...], Value, Value]:
    """Return the rank, the field names, the offsets and the item size of a structured array."""
    match layout:
        case int(rank), tuple(names), tuple(offsets), size if (
            rank >= 0 and names and all(isinstance(name, str) for name in names)
        ):
            return rank, names, offsets, size
    raise KernelError("a structured array needs a rank, field names, offsets and an item size")


@dataclass(frozen=True, eq=False)
class StructuredArray(Object):
    """A structured array or, if its `shape` is empty, one record. It is a view of `fields`.

    It may also have `unsupported_fields`, which `dtype` lacks.
    """

    dtype: np.dtype[Any]
    fields: dict[str, View]
    unsupported_fields: dict[str, Unsupported]

    @staticmethod
    def from_layout(layout: Value, fields: Value, /) -> StructuredArray:
        """Return the array of `fields`. `layout` has the rank, names, offsets and item size."""
        rank, names, offsets, size = check_layout(layout)
        triples = list(zip(names, offsets, fields, strict=False))
        unsupported = {name: field for name, _, field in triples if isinstance(field, Unsupported)}
        if not (triples := [triple for triple in triples if triple[0] not in unsupported]):
            raise KernelError("a structured array must have a numeric field")
        names, offsets, fields = zip(*triples, strict=True)
        if not all(isinstance(field, View) and len(field.shape) >= rank for field in fields):
            raise KernelError(f"each field must be an array of at least {rank} dimensions")
        sizes = get_builder().sizes
        formats = [
            (get_dtype(field.scalar_type), tuple(map(sizes.fix_size, field.shape[rank:])))
            for field in fields
        ]
        for field in fields:
            for first, other in zip(fields[0].shape[:rank], field.shape, strict=False):
                require_equal_sizes(first, other, "the fields differ in their shapes")
        dtype = restore_record_type(names, formats, offsets, size)
        return StructuredArray(dtype, dict(zip(names, fields, strict=True)), unsupported)

    @property
    def parts(self) -> tuple[Value, ...]:
        return tuple(self.fields.values())

    @property
    def shape(self) -> Shape:
        name, field = next(iter(self.fields.items()))
        return field.shape[: len(field.shape) - self.dtype[name].ndim]

    def describe(self) -> str:
        return "a structured array" if self.shape else "a record"

    def flatten(self, flatten_field: Callable[[Value], Any]) -> tuple[Any, ...]:
        """Return the layout, followed by the result of `flatten_field` for each field."""
        self._require_all_fields()
        if any(buffer.role == "argument" for buffer in get_buffers(self)):
            raise KernelError(
                "cannot return a view of a structured array argument",
                hint="Return a `.copy()` of it, or its fields.",
            )
        offsets = tuple(self.dtype.fields[name][1] for name in self.fields)  # type: ignore[index]
        layout = len(self.shape), tuple(self.fields), offsets, self.dtype.itemsize
        return layout, *map(flatten_field, self.fields.values())

    def get_attribute(self, name: str) -> Value:
        sizes = tuple(map(from_affine, self.shape))
        match name:
            case "shape":
                return sizes
            case "ndim":
                return len(sizes)
            case "size":
                return reduce(partial(apply_operator, "multiply"), sizes, 1)
            case "dtype":
                self._require_all_fields()
                return self.dtype
            case "copy":
                return Function(lambda: self._map_fields(materialize_copy))
        # As for a `recarray`, and for any structured array under Numba.
        is_field = name in self.fields or name in self.unsupported_fields
        if is_field and (get_builder().semantics.numba or not hasattr(np.ndarray, name)):
            return self.get_item(name)
        raise KernelError(
            f"`.{name}` of {self.describe()} is not supported",
            hint=f'Work on one field at a time, as in `array["{next(iter(self.fields))}"]`.',
        )

    def set_attribute(self, name: str, value: Value) -> None:
        assign_array(self._get_field(name), value)

    def get_item(self, key: Value) -> Value:
        if isinstance(key, str):
            return as_result(self._get_field(key))
        key = materialize_value(key)
        return self._map_fields(lambda field: self._select_records(field, key))

    def set_item(self, key: Value, value: Value) -> None:
        if isinstance(key, str):
            return self.set_attribute(key, value)
        self._require_all_fields()
        if isinstance(value, StructuredArray):
            value._require_all_fields()
            items = value.parts
        else:
            items = value if type(value) is tuple else (value,) * len(self.fields)
        if len(items) != len(self.fields) or isinstance(value, List):
            raise KernelError(f"cannot assign {describe_value(value)} to {self.describe()}")
        key, items = materialize_value((key, items))
        # Each source is read before any field is written.
        items = tuple(materialize_copy(item) if is_array(item) else item for item in items)
        for field, item in zip(self.fields.values(), items, strict=True):
            assign_array(indexing.get_assignment_target(field, self._expand_key(field, key)), item)

    def get_iterable(self) -> Value:
        if not self.shape:
            self._require_all_fields()
            return tuple(map(self.get_item, self.fields))
        length = Affine.from_value(self.shape[0])
        return IterationRange(Affine(), length, lambda index: self.get_item(from_affine(index)))

    def get_length(self) -> Value:
        return from_affine(self.shape[0]) if self.shape else len(self.get_iterable())

    def get_truth_value(self) -> bool:
        raise KernelError(f"{self.describe()} cannot serve as a condition")

    def _require_all_fields(self) -> None:
        if self.unsupported_fields:
            raise KernelError(
                next(iter(self.unsupported_fields.values())).reason,
                hint="Use only the numeric fields, each by its name.",
            )

    def _get_field(self, name: str) -> View:
        if name in self.unsupported_fields:
            raise KernelError(self.unsupported_fields[name].reason)
        if name not in self.fields:
            raise KernelError(
                f"{self.describe()} has no field `{name}`; its fields are: {', '.join(self.fields)}"
            )
        return self.fields[name]

    def _map_fields(self, transform: Callable[[View], View]) -> StructuredArray:
        return replace(self, fields={name: transform(field) for name, field in self.fields.items()})

    def _expand_key(self, field: View, key: Value) -> tuple[Value, ...]:
        """Return the key for `field`, whose trailing axes `key` does not index."""
        keys = key if type(key) is tuple else (key,)
        if not self.shape or any(
            isinstance(item, str) for item in (*keys, *(key if isinstance(key, List) else ()))
        ):
            raise KernelError(f"{self.describe()} cannot be indexed by {describe_value(key)}")
        ellipsis = () if any(item is ... for item in keys) else (...,)
        return *keys, *ellipsis, *[slice(None)] * (len(field.shape) - len(self.shape))

    def _select_records(self, field: View, key: Value) -> View:
        keys = self._expand_key(field, key)
        if any(is_array(item) or isinstance(item, tuple) for item in keys):
            return materialize_copy(indexing.read_subscript(field, keys))
        return indexing.get_assignment_target(field, keys)


def create_structured_array(
    shape: Value, dtype: np.dtype[Any], create_field: Callable[[Value, Value], View]
) -> StructuredArray:
    """Return an array of `dtype`. `create_field` takes the shape and the dtype of a field."""
    fields = {
        name: create_field((*as_tuple(shape), *dtype[name].shape), dtype[name].base)
        for name in dtype.names or ()
    }
    return StructuredArray(dtype, fields, {})


# The client writes captured structured arrays and dtypes with these two.
FUNCTIONS["tilewright.restore_structured_array"] = StructuredArray.from_layout
FUNCTIONS["tilewright.restore_dtype"] = restore_record_type
