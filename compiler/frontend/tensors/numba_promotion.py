"""The types in which Numba computes. No type is weak: `1` is an int64, and `1.0` a float64."""

from collections.abc import Sequence

import numpy as np

from compiler.errors import KernelError
from compiler.frontend.tensors.values import (
    INT64_RANGE,
    PYTHON_SCALAR_TYPES,
    Value,
    get_numpy_type,
    get_scalar_type,
)
from compiler.ir.dtypes import COMPUTE_DTYPES

_BITWISE = ("bitwise_and", "bitwise_or", "bitwise_xor", "invert")


def get_numba_type(value: Value) -> type:
    if type(value) is int and value > INT64_RANGE[1]:
        return np.uint64
    return get_numpy_type(get_scalar_type(value))


def is_integral_type(scalar_type: type) -> bool:
    return np.dtype(scalar_type).kind in "biu"


def unify_types(*scalar_types: type) -> type:
    """Return the type of a variable that has each of `scalar_types` on some path."""
    if all(scalar_type in PYTHON_SCALAR_TYPES for scalar_type in scalar_types):
        return max(scalar_types, key=PYTHON_SCALAR_TYPES.index)
    return get_numpy_type(np.result_type(*scalar_types))


def get_operator_type(name: str, scalar_types: Sequence[type]) -> type:
    """Return the type to which an operator converts its scalar operands. Integers have 64 bits."""
    if name == "absolute" or (name in _BITWISE and set(scalar_types) == {np.bool_}):
        return scalar_types[0]
    if all(map(is_integral_type, scalar_types)):
        determining_types = scalar_types[:1] if name.endswith("shift") else scalar_types
        is_unsigned = all(
            issubclass(scalar_type, np.unsignedinteger) for scalar_type in determining_types
        )
        return np.float64 if name == "divide" else np.uint64 if is_unsigned else np.int64
    if name == "power" and scalar_types[0] is np.float32 and is_integral_type(scalar_types[1]):
        return np.float32
    # Numba does not take float32 to hold every uint16.
    return unify_types(
        *(np.uint32 if scalar_type is np.uint16 else scalar_type for scalar_type in scalar_types)
    )


def select_ufunc_loop(ufunc: np.ufunc, scalar_types: Sequence[type]) -> list[type]:
    """Return the operand types and the result type of the loop that Numba selects.

    If any operand is a float, an integer operand matches any float type.
    """
    has_float = not all(map(is_integral_type, scalar_types))

    def fits_operand(scalar_type: type, dtype: np.dtype) -> bool:
        return np.can_cast(scalar_type, dtype) or (
            has_float and is_integral_type(scalar_type) and dtype.kind in "fc"
        )

    for loop in ufunc.types:
        dtypes = [np.dtype(code) for code in loop.replace("->", "")]
        if all(dtype.name in COMPUTE_DTYPES for dtype in dtypes) and all(
            map(fits_operand, scalar_types, dtypes, strict=False)
        ):
            return list(map(get_numpy_type, dtypes))
    names = ", ".join(scalar_type.__name__ for scalar_type in scalar_types)
    raise KernelError(f"Numba has no `{ufunc.__name__}` for {names}")
