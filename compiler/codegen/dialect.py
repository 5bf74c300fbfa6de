"""The spelling of types, built-in functions and literals in GNU C, which CUDA overrides."""

import math

import numpy as np

from compiler.ir.dtypes import COMPONENT_DTYPES, DTYPE_TABLE, FLOATS, HALVES, Scalar, load_dtype

C_TYPES = {name: entry.c_type for name, entry in DTYPE_TABLE.items()}
_TYPE_GENERIC_BUILTINS = ("complex", "isnan", "isinf", "isfinite", "signbit")


def get_float_suffix(dtype: str) -> str:
    """Return the suffix of the literals and math functions of the float type `dtype`."""
    return "f" if dtype == "float32" else ""


class Dialect:
    """Spells the constructs that differ between C and CUDA, in their GNU C form."""

    inline_specifiers = "static inline"
    builtin_prefix = "__builtin_"

    def format_type(self, dtype: str) -> str:
        return C_TYPES[dtype]

    def format_builtin(self, name: str, float_dtype: str) -> str:
        """Return the function that C calls `name`, in the precision of `float_dtype`."""
        suffix = "" if name in _TYPE_GENERIC_BUILTINS else get_float_suffix(float_dtype)
        return f"{self.builtin_prefix}{name}{suffix}"

    def format_complex_part(self, part: str, variable: str) -> str:
        """Return the "real" or "imag" `part` of a complex `variable`."""
        return f"__{part}__ {variable}"

    def format_nan(self, dtype: str) -> str:
        return f'{self.format_builtin("nan", dtype)}("")'

    def format_infinity(self, dtype: str) -> str:
        return f"{self.format_builtin('inf', dtype)}()"


C_DIALECT = Dialect()


def format_literal(value: Scalar, dtype: str, dialect: Dialect = C_DIALECT) -> str:
    """Return a constant expression for `value` of type `dtype`."""
    if part_dtype := COMPONENT_DTYPES.get(dtype):
        parts = (format_literal(part, part_dtype, dialect) for part in (value.real, value.imag))
        return f"{dialect.format_builtin('complex', part_dtype)}({', '.join(parts)})"
    if dtype in HALVES:
        bits = np.array(value, load_dtype(dtype)).view(np.uint16).item()
        return format_literal(bits, "uint16", dialect)
    if dtype not in FLOATS:
        integer = int(value.real)
        if dtype in ("bool", "int32", "int64") and 0 <= integer < 1 << 31:
            return f"{integer}{'L' if dtype == 'int64' else ''}"
        return f"(({dialect.format_type(dtype)}){integer}UL)"
    number = float(value.real)
    if math.isnan(number):
        return dialect.format_nan(dtype)
    if math.isinf(number):
        magnitude = dialect.format_infinity(dtype)
    else:
        magnitude = f"{abs(number)!r}{get_float_suffix(dtype)}"
    return f"(-{magnitude})" if math.copysign(1, number) < 0 else magnitude
