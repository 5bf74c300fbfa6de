"""Describes the memory of an array on a GPU, without reading it."""

import ctypes
from types import SimpleNamespace
from typing import Any

import numpy as np
from numpy.typing import NDArray

_VERSIONED_CAPSULE_NAME = b"dltensor_versioned"
_READ_ONLY_FLAG = 1

_is_valid_capsule = ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_IsValid", ctypes.pythonapi)
)
_get_capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


class _VersionedTensorHeader(ctypes.Structure):
    """The start of DLPack's `DLManagedTensorVersioned`."""

    _fields_ = (
        ("version", ctypes.c_uint32 * 2),
        ("manager_context", ctypes.c_void_p),
        ("deleter", ctypes.c_void_p),
        ("flags", ctypes.c_uint64),
    )


def describe_layout(array: Any, is_read_only: bool) -> NDArray[Any]:
    """Return a NumPy array at the address of the CuPy `array`. Its elements must not be accessed.

    NumPy detects overlap by address. CuPy compares only views of the same allocation object, and
    each array that is imported through DLPack has a separate allocation object.
    """
    interface = {
        "version": 3,
        "data": (array.data.ptr or 1, is_read_only),
        "shape": array.shape,
        "strides": array.strides,
        "typestr": array.dtype.str,
    }
    return np.asarray(SimpleNamespace(__array_interface__=interface))


def is_read_only(array: Any) -> bool:
    """Return whether the exporter of `array` forbids writes. CuPy's import discards this flag."""
    try:
        capsule = array.__dlpack__(max_version=(1, 0))
    except TypeError:
        capsule = None
    if _is_valid_capsule(capsule, _VERSIONED_CAPSULE_NAME):
        address = _get_capsule_pointer(capsule, _VERSIONED_CAPSULE_NAME)
        return bool(_VersionedTensorHeader.from_address(address).flags & _READ_ONLY_FLAG)
    # DLPack before 1.0 has no flags. JAX reports its immutable arrays through this interface.
    return bool(getattr(array, "__cuda_array_interface__", {"data": (0, False)})["data"][1])
