"""Serializes captured values as Python expressions."""

import ast
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from tilewright.abi.manifest import get_dtype_module
from tilewright.arguments import get_type_name, is_numpy_number
from tilewright.sources.libraries import is_instance

_NUMERIC_KINDS = "biufc"
_OPERATORS = {"Add": " + ", "Mul": " * ", "Pow": " ** "}


class SerializationError(Exception):
    """A value cannot be sent to the service. The message continues a sentence after its name."""


def get_field_offsets(dtype: Any) -> tuple[int, ...]:
    return tuple(dtype.fields[name][1] for name in dtype.names)


def is_constant(value: object) -> bool:
    constant_types = (
        bool,
        int,
        float,
        complex,
        str,
        type(None),
        type(...),
        tuple,
        list,
        slice,
        range,
    )
    return (
        type(value) in constant_types
        or isinstance(value, np.dtype)
        or is_numpy_number(value)
        or is_instance(value, "sympy", "Expr")
    )


class ConstantSerializer:
    """Formats constants as source text.

    `import_member(module, name)` returns the expression for a library member, and
    `format_non_constant(value)` the expression for a value that is not a constant.
    """

    def __init__(
        self, import_member: Callable[[str, str], str], format_non_constant: Callable[[object], str]
    ) -> None:
        self._import_member, self._format_non_constant = import_member, format_non_constant

    def serialize(self, value: Any) -> str:
        def format_items(*items: object) -> str:
            return ", ".join(map(self.serialize, items))

        def format_call(module: str, function: str, *items: object) -> str:
            return f"{self._import_member(module, function)}({format_items(*items)})"

        if not is_constant(value):
            return self._format_non_constant(value)
        match value:
            case np.dtype() if value.kind in _NUMERIC_KINDS or value.name == "bfloat16":
                return format_call("numpy", "dtype", value.name)
            case np.dtype() if value.names:
                field_types = [value[name] for name in value.names]
                formats = tuple((field.base, field.shape) for field in field_types)
                offsets = get_field_offsets(value)
                layout = value.names, formats, offsets, value.itemsize
                return format_call("tilewright", "restore_dtype", *layout)
            case np.generic() if not isinstance(value.item(), np.generic):
                type_name = get_type_name("", value)
                return format_call(get_dtype_module(type_name), type_name, value.item())
            case np.dtype() | np.generic():
                raise SerializationError(f"is {value!r}, which kernels do not support")
            case tuple():
                return f"({format_items(*value)}{',' * (len(value) == 1)})"
            case list():
                return f"[{format_items(*value)}]"
            case slice() | range():
                return format_call(
                    "builtins", type(value).__name__, value.start, value.stop, value.step
                )
            case float() if not math.isfinite(value):
                return "-" * (value < 0) + self._import_member("numpy", str(abs(value)))
            case complex():
                # Its `repr` loses the signs of zeros.
                return format_call("builtins", "complex", value.real, value.imag)
            case _ if is_instance(value, "sympy", "Expr"):
                return self._format_size(value)
        return ast.unparse(ast.Constant(value))

    def format_scalar_type(self, typeclass: Any) -> str:
        """Return the expression for a DaCe scalar type, such as `dace.float64`."""
        return self._import_member("dace", np.dtype(typeclass.type).name)

    def format_array_type(self, descriptor: Any) -> str:
        """Return the expression for a DaCe array type, such as `dace.float64[N, N + 1]`."""
        element = self.format_scalar_type(descriptor.dtype)
        return f"{element}[{', '.join(self.serialize(size) for size in descriptor.shape)}]"

    def _format_size(self, size: Any) -> str:
        """Return the expression for a DaCe symbol, or for arithmetic on symbols."""
        if is_instance(size, "dace", "symbol"):
            return f"{self._import_member('dace', 'symbol')}({size.name!r})"
        if size.is_Integer:
            return f"({int(size)})"
        if operator := _OPERATORS.get(type(size).__name__):
            return f"({operator.join(map(self._format_size, size.args))})"
        raise SerializationError("is a symbolic expression: write it inside the kernel")
