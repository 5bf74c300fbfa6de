"""The abstract values of Python expressions during the interpretation of a kernel.

Numbers, None, strings, slices, tuples, dtypes and scalar types represent themselves.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any, ClassVar

import numpy as np

from compiler.errors import KernelError
from compiler.frontend.tensors.container_sites import ListIdentity
from compiler.ir.affine import Affine, Size
from compiler.ir.dtypes import DTYPES, HALVES, load_dtype
from compiler.ir.nodes import Buffer, Expr, StridedView

type Value = Any
type Subscript = tuple[Affine, ...]
type Shape = tuple[Size, ...]
type Limits = tuple[int, int]
# A truth value: a compile-time constant, affine in the loop variables, or computed from data.
type TruthValue = bool | Affine | Expr

NUMBER_TYPES = (int, float, complex, np.generic)
PYTHON_SCALAR_TYPES = (bool, int, float, complex)
INT64_RANGE: Limits = (-(1 << 63), (1 << 63) - 1)
# The range of Python integer arguments and counters. It leaves headroom for additions in int64.
SAFE_INT_RANGE: Limits = (-(1 << 62), 1 << 62)


class NotStaticError(KernelError):
    """A value must be known at compile time. Unrolling a loop may make it a constant."""


class SpecializationRequired(Exception):
    """Restarts interpretation with the integer parameters in `names` as constants.

    Raised where they determine a loop bound or an array shape.
    """

    def __init__(self, names: frozenset[str]) -> None:
        self.names = names


class IntegerTagsRequired(Exception):
    """Restarts interpretation with run-time tags that tell Python integers from NumPy's."""


class FloatTagsRequired(Exception):
    """Restarts interpretation with run-time tags that tell Python floats from NumPy's."""


class DataSizesRequired(Exception):
    """Restarts interpretation with `Builder.allows_data_sizes` set."""


class Unreachable(Exception):
    """The path that is being interpreted always raises, so the rest of it is unreachable."""


class List(tuple[Value, ...]):
    """A snapshot of a Python list. Without an `identity`, the list cannot be changed."""

    identity: ListIdentity | None = None


def with_items(sequence: tuple[Value, ...], items: Iterable[Value]) -> Value:
    """Return the same tuple or list as `sequence`, with `items` in place of its own."""
    result = type(sequence)(items)
    if isinstance(sequence, List) and isinstance(result, List):
        result.identity = sequence.identity
    return result


class FieldTuple(tuple[Value, ...]):
    """The values of named `fields`. Each subclass is one type, which `description` names."""

    fields: ClassVar[tuple[str, ...]]
    description: ClassVar[str]


class NamedTuple(FieldTuple):
    """A named tuple. `reference` names its class."""

    reference: ClassVar[str]


# The item types of stored lists outlive an interpretation, so these types must too.
@lru_cache(maxsize=1024)
def get_named_tuple_type(reference: str, fields: tuple[str, ...]) -> type[NamedTuple]:
    """Return the type of a named tuple. For a library's, `reference` is its dotted name."""
    name = reference.partition("#")[0].rpartition(".")[2]
    attributes = {"reference": reference, "fields": fields, "description": f"a `{name}`"}
    return type("NamedTuple", (NamedTuple,), attributes)


class Object:
    """A value with behaviour of its own. Each operation is rejected unless it is overridden."""

    def describe(self) -> str:
        """Return a noun phrase for error messages."""
        return f"a {type(self).__name__.lower()}"

    @property
    def parts(self) -> tuple[Value, ...]:
        """The values that this one always refers to."""
        return ()

    def get_attribute(self, name: str) -> Value:
        raise KernelError(f"`.{name}` of {self.describe()} is not supported")

    def set_attribute(self, name: str, value: Value) -> None:
        raise KernelError(f"cannot assign to `.{name}` of {self.describe()}")

    def get_item(self, key: Value) -> Value:
        raise KernelError(f"{self.describe()} cannot be indexed")

    def set_item(self, key: Value, value: Value) -> None:
        raise KernelError(f"cannot assign to an item of {self.describe()}")

    def delete_item(self, key: Value) -> None:
        raise KernelError(f"cannot delete an item of {self.describe()}")

    def get_iterable(self) -> Value:
        """Return a tuple, an array or an `IterationRange` with the items of a loop over this."""
        raise KernelError(f"cannot loop over {self.describe()}")

    def get_length(self) -> Value:
        raise KernelError(f"{self.describe()} has no length")

    def contains(self, item: Value) -> Value:
        raise KernelError(f"`in` is not supported for {self.describe()}")

    def get_truth_value(self) -> TruthValue:
        return True

    def call(self, /, *args: Value, **keywords: Value) -> Value:
        raise KernelError(f"only a function can be called, not {self.describe()}")

    def apply_operator(self, name: str, operands: tuple[Value, ...], index: int) -> Value:
        """Apply the operator with the ufunc name `name` for the operand at `index`.

        An in-place operator has the prefix `inplace_`. Return NotImplemented if there is none.
        """
        return NotImplemented


@dataclass(frozen=True)
class Unsupported:
    """An attribute or an item that a kernel may hold but not use, for the given `reason`."""

    reason: str


@dataclass(frozen=True)
class QualifiedName:
    """A library or one of its functions, identified by its dotted name."""

    name: str


@dataclass(frozen=True, eq=False)
class Function:
    """A callable value. If it implements a library function, `name` is its dotted name."""

    call: Callable[..., Value]
    name: str = ""


@dataclass(frozen=True, eq=False)
class Method:
    """The method `name`, bound to the array or scalar `owner`."""

    name: str
    owner: Value


@dataclass(frozen=True)
class Unknown:
    """The value of a variable that cannot be represented at this point, for the given `reason`."""

    reason: str

    def create_error(self, description: str) -> NotStaticError:
        """Return the error for a use of this value, which `description` names in the message."""
        return NotStaticError(
            f"cannot use {description} here: {self.reason}",
            hint="Give it one type and shape on all paths.",
        )


@dataclass(frozen=True, eq=False)
class MaybeUnbound:
    """A variable that is bound to `value` only where `is_bound` is true."""

    value: Value
    is_bound: Value


UNBOUND = MaybeUnbound(None, False)


@dataclass(frozen=True, eq=False)
class MaybeNone:
    """`value` where `is_set` is true, and else None."""

    value: Value
    is_set: Value


@dataclass(frozen=True)
class Index:
    """An integer that is affine in the loop variables and the run-time sizes."""

    value: Affine
    scalar_type: type = int


@dataclass(frozen=True)
class Condition:
    """A truth value that is affine in the loop variables: `inequality >= 0`."""

    inequality: Affine


@dataclass(frozen=True, eq=False)
class IterationRange:
    """The iterable of a loop: `item(index)` for each index from `start` up to `stop`.

    `prefers_unrolling` is set for the items of a tuple. The loop is then unrolled if it is short.
    If the loop changes the length of its list, `has_item(index)` replaces `stop`.
    """

    start: Affine
    stop: Affine
    item: Callable[[Affine], Value]
    declared_parallel: bool = False
    is_iterator: bool = False
    prefers_unrolling: bool = False
    has_item: Callable[[Affine], Expr] | None = None


@dataclass(frozen=True, eq=False)
class IterationGrid:
    """The Cartesian product of the items of several `axes`."""

    axes: tuple[IterationRange, ...]
    item: Callable[[tuple[Value, ...]], Value] = tuple


@dataclass(frozen=True, eq=False)
class MaskedSelection:
    """The elements of `dense` where `mask` is true."""

    mask: Tensor
    dense: Tensor


@dataclass(frozen=True, eq=False)
class Tensor:
    """A lazy array or scalar: `element(index)` builds the expression for an element on demand.

    scalar_type         the Python or NumPy type of an element, which determines promotion
    integer_parameters  the integer parameters that it is computed from; None if it depends on data
    limits              the inclusive range of a Python integer
    numpy_type          for an integer or bool that is Python's on some paths, its type on the rest
    is_python           the run-time tag that tells those types apart, if it is tracked
    selection           the mask and the dense array, if a boolean mask selected the elements

    A NumPy float with `may_be_python` is Python's on some paths, which `is_python` can track too.
    """

    shape: Shape
    scalar_type: type
    element: Callable[[Subscript], Expr]
    integer_parameters: frozenset[str] | None = None
    limits: Limits = INT64_RANGE
    numpy_type: type | None = None
    is_python: Expr | None = None
    selection: MaskedSelection | None = None
    may_be_python: bool = False


@dataclass(frozen=True, eq=False, kw_only=True)
class View(Tensor):
    """An array in memory, or a view of one. `is_whole` marks an array as created or passed.

    `layout` is set if the strides are invariant although the indices into the buffer are opaque.
    """

    write: Callable[[Subscript, Expr], None]
    buffers: frozenset[Buffer]
    is_whole: bool = False
    layout: StridedView | None = None

    @property
    def buffer(self) -> Buffer:
        (buffer,) = self.buffers
        return buffer


@dataclass(frozen=True, eq=False, kw_only=True)
class FlatView(View):
    """The value of `array.flat`. It can be written through, and its subscripts are copies."""


@dataclass(frozen=True, eq=False, kw_only=True)
class SelectView(View):
    """One of the two arrays in `options`, selected by `condition` at run time."""

    condition: Affine | Expr
    options: tuple[View, View] = field(repr=False)


def get_dtype(scalar_type: type) -> str:
    """Return the name of the dtype that stores `scalar_type`."""
    return _DTYPE_NAMES.get(scalar_type) or _DTYPE_NAMES.setdefault(
        scalar_type, np.dtype(scalar_type).name
    )


_DTYPE_NAMES: dict[type, str] = {}


def get_numpy_type(dtype: Any) -> type:
    """Return the canonical NumPy scalar type of `dtype`."""
    # Look it up by name, since several C types can have the same width.
    is_name = isinstance(dtype, str) and dtype in DTYPES
    scalar_type: type = (load_dtype(dtype) if is_name else np.dtype(np.dtype(dtype).name)).type
    return scalar_type


def get_compute_type(scalar_type: type) -> type:
    """Return float32 for a 16-bit float, and else `scalar_type`."""
    return np.float32 if get_dtype(scalar_type) in HALVES else scalar_type


def is_integer(scalar_type: type) -> bool:
    return scalar_type is int or issubclass(scalar_type, np.integer)


def promote_types(*scalar_types: type) -> type:
    """Return NumPy's result type, in which Python's scalar types are weak (NEP 50)."""
    if all(scalar_type in PYTHON_SCALAR_TYPES for scalar_type in scalar_types):
        return max(scalar_types, key=PYTHON_SCALAR_TYPES.index)
    return get_numpy_type(np.result_type(*(scalar_type(1) for scalar_type in scalar_types)))


def create_scalar(expr: Expr, scalar_type: type, **fields: Any) -> Tensor:
    """Return a scalar with the value `expr`. `fields` are further fields of `Tensor`."""
    return Tensor((), scalar_type, lambda _: expr, **fields)


def is_scalar(value: Value) -> bool:
    if isinstance(value, Tensor):
        return not value.shape and not isinstance(value, View)
    return isinstance(value, (*NUMBER_TYPES, Index, Condition))


def is_scalar_like(value: Value) -> bool:
    """Return whether `value` is a scalar or a new 0-d array, which can merge with a scalar."""
    if isinstance(value, View) and value.is_whole and not value.shape:
        return value.buffer.role == "temporary"
    return is_scalar(value)


def is_array(value: Value) -> bool:
    return isinstance(value, Tensor) and not is_scalar(value)


def get_scalar_type(value: Value) -> type:
    if isinstance(value, Tensor | Index):
        return value.scalar_type
    if isinstance(value, NUMBER_TYPES):
        return type(value)
    if isinstance(value, Condition):
        return bool
    raise KernelError(f"expected a number or an array, not {describe_value(value)}")


def get_shape(value: Value) -> Shape:
    return value.shape if isinstance(value, Tensor) else ()


def get_integer_parameters(*values: Value) -> frozenset[str] | None:
    """Return the integer parameters that `values` are computed from, or None for data."""
    parameter_sets = [value.integer_parameters for value in values if isinstance(value, Tensor)]
    return None if None in parameter_sets else frozenset().union(*filter(None, parameter_sets))


def get_buffers(value: Value) -> frozenset[Buffer]:
    """Return the buffers that `value` refers to."""
    if isinstance(value, tuple):
        return frozenset().union(*map(get_buffers, value))
    if isinstance(value, MaybeUnbound | MaybeNone):
        return get_buffers(value.value)
    if isinstance(value, Object):
        return get_buffers(value.parts)
    return value.buffers if isinstance(value, View) else frozenset()


def from_affine(value: Size, scalar_type: type = int) -> Value:
    """Return `value` as a number of `scalar_type` if it is constant, and else as an `Index`."""
    value = Affine.from_value(value)
    return scalar_type(value.constant) if value.is_constant else Index(value, scalar_type)


def is_index(value: Value) -> bool:
    return isinstance(value, Index) or (isinstance(value, NUMBER_TYPES) and is_integer(type(value)))


def is_runtime_size(value: Value) -> bool:
    """Return whether `value` is an integer that depends on run-time sizes alone."""
    return isinstance(value, Index) and value.value.is_invariant


def is_loop_index(value: Value) -> bool:
    return isinstance(value, Index) and not value.value.is_invariant


def is_same_value(first: Value, second: Value) -> bool:
    """Return whether two values are provably identical. 0.0 and -0.0 differ, as do 1 and True."""
    if first is second or type(first) is not type(second):
        return first is second
    if isinstance(first, List) and (first.identity or second.identity):
        return first.identity is second.identity
    if isinstance(first, tuple):
        return len(first) == len(second) and all(map(is_same_value, first, second, strict=True))
    return repr(first) == repr(second) if isinstance(first, NUMBER_TYPES) else bool(first == second)


def format_shape(shape: Shape) -> str:
    sizes = [str(size) if isinstance(size, int) else "varying" for size in shape]
    return f"({', '.join(sizes)}{',' if len(sizes) == 1 else ''})"


def describe_value(value: Value) -> str:
    """Return a noun phrase that describes `value` in an error message."""
    if isinstance(value, QualifiedName):
        return f"`{value.name}`"
    if isinstance(value, Object | FieldTuple):
        return value.describe() if isinstance(value, Object) else value.description
    if isinstance(value, MaybeNone):
        return f"None or {describe_value(value.value)}"
    if is_scalar(value):
        return f"a scalar of type {get_scalar_type(value).__name__}"
    if isinstance(value, Tensor):
        return f"an array of {get_dtype(value.scalar_type)} and shape {format_shape(value.shape)}"
    if isinstance(value, IterationRange | IterationGrid):
        return "a range or an iterator"
    return "None" if value is None else f"a {type(value).__name__.lower()}"
