"""Converts NumPy arrays of 16-bit floats for code that reads their values on the host."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from compiler.ir.dtypes import HALVES, load_dtype


def restore_npy_dtype(dtype: np.dtype[Any]) -> np.dtype[Any]:
    """Return the dtype that an `.npy` header means. NumPy writes bfloat16 as two raw bytes."""
    return load_dtype("bfloat16") if dtype == np.dtype("V2") else dtype


def restore_npy_array(values: NDArray[Any]) -> NDArray[Any]:
    """Return an array from an `.npy` file with the dtype that it was saved from."""
    return np.asarray(values).view(restore_npy_dtype(values.dtype))


def widen_array(values: NDArray[Any]) -> NDArray[Any]:
    """Return 16-bit floats as float32, and any other `values` unchanged."""
    return values.astype(np.float32) if values.dtype.name in HALVES else values
