"""The manifest: the calling convention of a built kernel, and the decoder of its result."""

# Exported loaders embed this file. It must import only the standard library and NumPy, and it
# keeps to the syntax of Python 3.10, since an export runs on an interpreter of the user's choice.

import builtins
import ctypes
import operator
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, fields, replace
from importlib import import_module
from math import prod
from typing import Any

import numpy as np

MANIFEST_VERSION = 1
# Exclusive bound on the magnitude of a Python integer that is passed at run time.
INTEGER_LIMIT = 1 << 62
PYTHON_SCALARS: dict[str, type] = {"bool": bool, "int": int, "float": float, "complex": complex}

# An integer, `("size", index)` for a run-time size, or an operator followed by its operands.
SizeExpression = Any
# `(ELEMENT_OPERATOR, array, position)` is a size from data: that element of a result, after a call.
ELEMENT_OPERATOR = "element"
_SIZE_OPERATORS: dict[str, Callable[..., int]] = {
    "+": lambda *operands: sum(operands),
    "*": lambda *operands: prod(operands),
    "//": operator.floordiv,
    "min": min,
    "max": max,
}


def evaluate_size(expression: SizeExpression, size_values: Sequence[int]) -> int:
    """Return the value of `expression` for these values of the run-time sizes."""
    if isinstance(expression, int):
        return expression
    name, *operands = expression
    if name == "size":
        return int(size_values[operands[0]])
    return _SIZE_OPERATORS[name](*(evaluate_size(operand, size_values) for operand in operands))


def get_scalar_type(name: str) -> type:
    """Return the Python or NumPy scalar class called `name`."""
    return PYTHON_SCALARS.get(name) or getattr(import_module(get_dtype_module(name)), name)


def get_dtype_module(name: str) -> str:
    """Return the name of the module that defines the dtype `name`, and registers it with NumPy."""
    return "ml_dtypes" if name == "bfloat16" else "numpy"


def get_builtin_exception(name: str) -> type[Exception]:
    """Return the built-in exception class `name`, `LinAlgError`, or else RuntimeError."""
    if name == "LinAlgError":
        return np.linalg.LinAlgError
    builtin = getattr(builtins, name, None)
    return builtin if isinstance(builtin, type) and issubclass(builtin, Exception) else RuntimeError


def free_result(address: int) -> None:
    """Free the memory of a result that a kernel has allocated."""
    ctypes.pythonapi.free(ctypes.c_void_p(address))


@dataclass(frozen=True)
class ParameterEntry:
    """A parameter: an index into `arrays`, an index into `scalars`, or a compile-time constant.

    For a constant, `value` is the `repr` of its Python value. An integer must equal `size`, if set.
    """

    name: str
    type: str
    array: int | None
    scalar: int | None
    value: str | None
    size: SizeExpression = None


@dataclass(frozen=True)
class SizeEntry:
    """A run-time size: the integer at index `parameter`, or that array's `axis`, and its bounds."""

    parameter: int
    axis: int | None
    minimum: int
    maximum: int


@dataclass(frozen=True)
class ArrayEntry:
    """An array. The caller allocates each one that is not an argument.

    A null in `shape` is a size from data. For such an array the caller passes a descriptor of
    64-bit integers. If the call succeeds, it holds an address to `free`, and then the shape.

    It is C-contiguous or, with `axes`, its `transpose(axes)` is. If there are `strides` too, that
    transpose has them instead, in elements. Each null stride is passed after the run-time sizes.
    """

    name: str
    dtype: str
    shape: tuple[SizeExpression, ...]
    is_argument: bool
    written: bool
    axes: tuple[int, ...] = ()
    strides: tuple[int | None, ...] = ()

    def __post_init__(self) -> None:
        import_module(get_dtype_module(self.dtype))

    def __setstate__(self, state: dict[str, Any]) -> None:
        """Unpickle the entry, possibly in a process where NumPy does not know its dtype yet."""
        self.__dict__.update(state)
        self.__post_init__()

    @property
    def is_allocated_by_kernel(self) -> bool:
        return None in self.shape

    @property
    def passed_layout(self) -> tuple[tuple[SizeExpression, ...], str]:
        """The shape and the dtype of what the caller passes: the array, or its descriptor."""
        if self.is_allocated_by_kernel:
            return (1 + len(self.shape),), "int64"
        return self.shape, self.dtype

    @property
    def bytes(self) -> int:
        """The size of what the caller passes."""
        shape, dtype = self.passed_layout
        return int(prod(shape)) * np.dtype(dtype).itemsize

    def take_result(self, passed: Any) -> Any:
        """Return the array after a successful call that was `passed` this. Call it only once."""
        if not self.is_allocated_by_kernel:
            return passed
        address, *shape = passed.tolist()
        try:
            array = np.empty(shape, self.dtype)
            ctypes.memmove(array.ctypes.data, address, array.nbytes)
        finally:
            free_result(address)
        return array


@dataclass(frozen=True)
class FailureEntry:
    """The built-in Python exception that a status code represents."""

    error: str
    message: str

    def create_exception(self) -> Exception:
        return get_builtin_exception(self.error)(self.message)


@dataclass(frozen=True)
class ViewEntry:
    """A strided view of an array. `offset` and `strides` count elements of its C-order ravel.

    If its shape comes from data, `offset` and `shape` are the elements of one array of the result.
    """

    shape: tuple[SizeExpression, ...]
    offset: SizeExpression
    strides: tuple[SizeExpression, ...]

    @property
    def extents_array(self) -> int | None:
        """The index of the array that holds the offset and the shape, if they come from data."""
        is_from_data = isinstance(self.offset, tuple) and self.offset[0] == ELEMENT_OPERATOR
        return int(self.offset[1]) if is_from_data else None

    def read_extents(self, arrays: Sequence[Any]) -> "ViewEntry":  # noqa: UP037
        """Return the view with the offset and the shape that a call has left in `arrays`."""
        if self.extents_array is None:
            return self
        offset, *shape = arrays[self.extents_array].tolist()
        return ViewEntry(tuple(shape), offset, self.strides)

    def compute_byte_layout(self, item_size: int) -> tuple[int, tuple[int, ...] | None]:
        """Return the offset and the strides in bytes, or 0 and None for an empty view."""
        # The offset of an empty view may be outside its array.
        if not all(self.shape):
            return 0, None
        return item_size * self.offset, tuple(item_size * stride for stride in self.strides)


@dataclass(frozen=True)
class ResultEntry:
    """A leaf of the result tree, stored in the array with index `array`.

    It is the array's element as the type `scalar`, or the view `window`, or else the whole array.
    """

    array: int
    scalar: str | None
    window: ViewEntry | None


@dataclass(frozen=True)
class Manifest:
    """Everything that a caller needs to call a built kernel.

    `result` is null, a list for a tuple, or `{"array": index, "scalar": ..., "window": ...}`.
    There `scalar` is the type of a scalar that the array holds, and `window` is the `shape`,
    `offset` and `strides` of a view of it, in elements. Either may be null.
    If `machine` is `cuda`, `tw_launch` needs `device_scratch_bytes` on the GPU.
    A model reads `weights_bytes` of weights, and stores their prepared form in `prepared_bytes`.
    The run-time `sizes` are passed as 64-bit integers after the scalars. They must make each of
    `size_conditions` non-negative. `bind_sizes` evaluates the expressions that depend on them.
    Each of `routines` is a library routine's name and dtypes. The caller binds its addresses.
    """

    version: int
    parameters: list[ParameterEntry]
    arrays: list[ArrayEntry]
    # A tree of `ResultEntry` leaves: read it with `map_result` or `list_result_entries`.
    result: Any
    failures: list[FailureEntry]
    needs_c_order: bool
    scratch_bytes: SizeExpression
    machine: str
    features: tuple[str, ...]
    device_scratch_bytes: SizeExpression = 0
    weights_bytes: int = 0
    prepared_bytes: int = 0
    libraries: tuple[str, ...] = ()
    sizes: tuple[SizeEntry, ...] = ()
    size_conditions: tuple[SizeExpression, ...] = ()
    # If set, `result` is flat, and this node of result_structures.py builds the caller's result.
    result_structure: Any = None
    routines: tuple[str, ...] = ()

    def read_sizes(self, arguments: Sequence[Any]) -> list[int] | None:
        """Return the run-time sizes of `arguments`, or None if the kernel does not accept them.

        There is one argument for each parameter, of its type. Only the `shape` of an array is read.
        """
        values = [
            int(arguments[entry.parameter])
            if entry.axis is None
            else arguments[entry.parameter].shape[entry.axis]
            for entry in self.sizes
        ]
        for entry, value in zip(self.sizes, values, strict=True):
            if not entry.minimum <= value <= entry.maximum:
                return None
        for parameter, argument in zip(self.parameters, arguments, strict=True):
            if parameter.array is not None:
                shape = self.arrays[parameter.array].shape
                if tuple(argument.shape) != tuple(evaluate_size(size, values) for size in shape):
                    return None
            elif parameter.size is not None and argument != evaluate_size(parameter.size, values):
                return None
        is_valid = all(evaluate_size(condition, values) >= 0 for condition in self.size_conditions)
        return values if is_valid else None

    def bind_sizes(self, size_values: Sequence[int]) -> "Manifest":  # noqa: UP037
        """Return the manifest in which shapes, views and scratch sizes are integers."""

        def evaluate_all(expressions: Sequence[SizeExpression]) -> tuple[int, ...]:
            return tuple(size and evaluate_size(size, size_values) for size in expressions)

        def bind_entry(entry: ResultEntry) -> ResultEntry:
            if not (view := entry.window):
                return entry
            window = replace(view, strides=evaluate_all(view.strides))
            if view.extents_array is None:
                offset = evaluate_size(view.offset, size_values)
                window = replace(window, shape=evaluate_all(view.shape), offset=offset)
            return replace(entry, window=window)

        return replace(
            self,
            arrays=[replace(array, shape=evaluate_all(array.shape)) for array in self.arrays],
            result=self.map_result(bind_entry),
            scratch_bytes=evaluate_size(self.scratch_bytes, size_values),
            device_scratch_bytes=evaluate_size(self.device_scratch_bytes, size_values),
        )

    def map_result(self, convert_entry: Callable[[ResultEntry], Any]) -> Any:
        """Return the result tree with each entry replaced by `convert_entry(entry)`."""
        return map_tree(self.result, convert_entry)

    def list_result_entries(self) -> list[ResultEntry]:
        """Return the leaves of the result tree, from left to right."""
        entries: list[ResultEntry] = []
        self.map_result(entries.append)
        return entries

    def decode_result(self, arrays: Sequence[Any], originals: Mapping[int, Any]) -> Any:
        """Return the kernel's result from the NumPy `arrays` of a completed call.

        An array that is returned whole is replaced by its entry in `originals`, if it has one.
        The memory that the kernel has allocated is freed.
        """
        arrays = [
            entry.take_result(array) for entry, array in zip(self.arrays, arrays, strict=True)
        ]

        def decode_entry(entry: ResultEntry) -> Any:
            array = arrays[entry.array]
            if entry.scalar:
                return get_scalar_type(entry.scalar)(array.item())
            if view := entry.window and entry.window.read_extents(arrays):
                offset, strides = view.compute_byte_layout(array.itemsize)
                return np.ndarray(view.shape, array.dtype, array, offset, strides)
            return originals.get(entry.array, array)

        return self.map_result(decode_entry)


def map_tree(
    tree: Any,
    convert_leaf: Callable[[Any], Any],
    combine_items: Callable[[list[Any]], Any] = tuple,
) -> Any:
    """Convert the leaves of `tree` from left to right. None is preserved.

    Each tuple or list becomes `combine_items` of its converted items.
    """
    if isinstance(tree, tuple | list):
        return combine_items([map_tree(item, convert_leaf, combine_items) for item in tree])
    return None if tree is None else convert_leaf(tree)


def parse_manifest(document: Mapping[str, Any]) -> Manifest:
    """Return the manifest whose JSON form is `document`."""

    def parse_result_entry(entry: Mapping[str, Any]) -> Any:
        window = entry["window"] and _parse_record(ViewEntry, entry["window"])
        return _parse_record(ResultEntry, entry, window=window)

    manifest: Manifest = _parse_record(
        Manifest,
        document,
        parameters=[_parse_record(ParameterEntry, entry) for entry in document["parameters"]],
        arrays=[_parse_record(ArrayEntry, entry) for entry in document["arrays"]],
        result=map_tree(document["result"], parse_result_entry),
        failures=[_parse_record(FailureEntry, entry) for entry in document["failures"]],
        sizes=tuple(_parse_record(SizeEntry, entry) for entry in document.get("sizes", ())),
    )
    return manifest


def _parse_record(record_type: Any, document: Mapping[str, Any], **parsed_fields: Any) -> Any:
    """Return an instance of the dataclass `record_type`, with JSON lists converted to tuples.

    Unknown keys are ignored, since a newer service may add some within one manifest version.
    """
    names = {field.name for field in fields(record_type)}
    values = {
        name: map_tree(value, lambda leaf: leaf)
        for name, value in document.items()
        if name in names
    }
    return record_type(**values | parsed_fields)
