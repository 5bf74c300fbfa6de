"""The table of element types, which their NumPy names identify, and the sets derived from it.

The 16-bit floats, `HALVES`, are storage types. The IR loads, stores and selects them, and converts
them to and from float32, in which it computes.
"""

from dataclasses import dataclass
from functools import cache
from importlib import import_module
from typing import Any

import numpy as np

from tilewright.abi.manifest import get_dtype_module, get_scalar_type

type Scalar = bool | int | float | complex


@dataclass(frozen=True)
class DtypeEntry:
    """An element type.

    Attributes:
        name: Its name in NumPy.
        bits: Its size in memory.
        c_type: The C type that stores it. For a 16-bit float, that of its bit pattern.
        export_type: Its type in an exported header.
        onnx_name: Its name in ONNX's `TensorProto.DataType`.
        epsilon: The distance from 1 to the next number, or 0 if arithmetic is exact.
        widened_dtype: For a storage type, the dtype that it is computed in.
    """

    name: str
    bits: int
    c_type: str
    export_type: str
    onnx_name: str
    epsilon: float = 0
    widened_dtype: str | None = None


DTYPE_TABLE = {
    entry.name: entry
    for entry in [
        DtypeEntry("bool", 8, "_Bool", "bool", "BOOL"),
        DtypeEntry("int8", 8, "signed char", "int8_t", "INT8"),
        DtypeEntry("int16", 16, "short", "int16_t", "INT16"),
        DtypeEntry("int32", 32, "int", "int32_t", "INT32"),
        DtypeEntry("int64", 64, "long", "int64_t", "INT64"),
        DtypeEntry("uint8", 8, "unsigned char", "uint8_t", "UINT8"),
        DtypeEntry("uint16", 16, "unsigned short", "uint16_t", "UINT16"),
        DtypeEntry("uint32", 32, "unsigned", "uint32_t", "UINT32"),
        DtypeEntry("uint64", 64, "unsigned long", "uint64_t", "UINT64"),
        DtypeEntry("float16", 16, "unsigned short", "uint16_t", "FLOAT16", 2**-10, "float32"),
        DtypeEntry("bfloat16", 16, "unsigned short", "uint16_t", "BFLOAT16", 2**-7, "float32"),
        DtypeEntry("float32", 32, "float", "float", "FLOAT", 2**-23),
        DtypeEntry("float64", 64, "double", "double", "DOUBLE", 2**-52),
        DtypeEntry("complex64", 64, "_Complex float", "_Complex float", "COMPLEX64", 2**-23),
        DtypeEntry("complex128", 128, "_Complex double", "_Complex double", "COMPLEX128", 2**-52),
    ]
}
DTYPES = tuple(DTYPE_TABLE)
ITEM_SIZES = {name: entry.bits // 8 for name, entry in DTYPE_TABLE.items()}
INTEGERS = tuple(name for name in DTYPES if "int" in name)
HALVES = tuple(name for name, entry in DTYPE_TABLE.items() if entry.widened_dtype)
# The dtypes that the IR has arithmetic for.
COMPUTE_DTYPES = tuple(name for name in DTYPES if name not in HALVES)
FLOATS = ("float32", "float64")
COMPLEX = ("complex64", "complex128")

DOUBLE_PRECISION_DTYPES = {"float32": "float64", "complex64": "complex128"}
COMPONENT_DTYPES = dict(zip(COMPLEX, FLOATS, strict=True))


@cache
def load_dtype(name: str) -> np.dtype[Any]:
    """Return the NumPy dtype `name`. Only bfloat16 costs the import of `ml_dtypes`.

    After this call, NumPy accepts `name` as a dtype.
    """
    return np.dtype(get_scalar_type(name))


def get_float_info(name: str) -> np.finfo[Any]:
    """Return the `finfo` of the inexact dtype `name`."""
    info: np.finfo[Any] = import_module(get_dtype_module(name)).finfo(load_dtype(name))
    return info


def get_compute_dtype(dtype: str) -> str:
    """Return float32 for a 16-bit float, and else `dtype`."""
    return DTYPE_TABLE[dtype].widened_dtype or dtype


def get_bits_dtype(dtype: str) -> str:
    """Return uint16, as which generated code moves a 16-bit float, and else `dtype`."""
    return "uint16" if dtype in HALVES else dtype


def is_real_float(dtype: str) -> bool:
    return dtype in FLOATS or dtype in HALVES


def is_inexact(dtype: str) -> bool:
    return is_real_float(dtype) or dtype in COMPLEX


def is_vectorizable(dtype: str) -> bool:
    return is_real_float(dtype) or dtype in INTEGERS


@cache
def get_limits(dtype: str) -> tuple[int | float, int | float]:
    """Return the minimum and maximum value of `dtype`."""
    if dtype in INTEGERS:
        return int(np.iinfo(dtype).min), int(np.iinfo(dtype).max)
    return (False, True) if dtype == "bool" else (-np.inf, np.inf)
