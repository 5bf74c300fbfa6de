"""A fake of the CuPy API that Tilewright uses. The emulated GPU's memory is host memory."""

import ctypes
import os
from types import SimpleNamespace

import numpy as np

from cupy import cuda
from tests.cuda.emulation import build_kernel_image


class RawKernel:
    """A kernel on the emulated driver. Its arguments must be NumPy scalars."""

    def __init__(self, code, name):
        library, self._kernel = ctypes.c_void_p(), ctypes.c_void_p()
        image = build_kernel_image(code, os.environ["EMULATED_DRIVER"])
        cuda._driver.cuLibraryLoadData(ctypes.byref(library), image, *[None] * 6)
        assert not cuda._driver.cuLibraryGetKernel(
            ctypes.byref(self._kernel), library, name.encode()
        )

    def __call__(self, grid, block, arguments):
        values = (ctypes.c_char_p * len(arguments))(*(value.tobytes() for value in arguments))
        shape = *grid, 1, 1, *block, 1, 1
        assert not cuda._driver.cuLaunchKernel(self._kernel, *shape, 0, None, values, None)


class _Pointer:
    def __init__(self, array, offset=0):
        self.array, self.offset, self.ptr = array, offset, array.ctypes.data + offset

    def __add__(self, offset):
        return _Pointer(self.array, self.offset + offset)


class ndarray:
    device = SimpleNamespace(id=0)

    def __init__(self, shape, dtype, memptr, strides):
        self._array = np.ndarray(shape, dtype, memptr.array, memptr.offset, strides)

    def __getattr__(self, name):
        if name not in ("shape", "dtype", "flags", "strides", "itemsize", "size"):
            raise AttributeError(name)
        return getattr(self._array, name)

    @property
    def data(self):
        return _Pointer(self._array)

    def __dlpack_device__(self):
        return 2, 0

    def __dlpack__(self, **options):
        return self._array.__dlpack__(**options)

    def __getitem__(self, index):
        return _wrap_array(self._array[index])

    def __setitem__(self, index, other):
        self._array[index] = other._array

    def copy(self, order="C"):
        return _wrap_array(self._array.copy(order))

    def get(self):
        return self._array.copy()


def _wrap_array(array):
    wrapper = object.__new__(ndarray)
    wrapper._array = array
    return wrapper


def asarray(values):
    return _wrap_array(np.array(values))


def empty(shape, dtype):
    return _wrap_array(np.empty(shape, dtype))


def from_dlpack(array):
    """Return a view that ignores DLPack's read-only flag, as CuPy's does."""
    interface = np.from_dlpack(array).__array_interface__
    interface["data"] = interface["data"][0], False
    return _wrap_array(np.asarray(SimpleNamespace(__array_interface__=interface, owner=array)))
