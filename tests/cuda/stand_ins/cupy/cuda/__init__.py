"""A fake of `cupy.cuda`, backed by the emulated driver."""

import ctypes
from contextlib import nullcontext
from types import SimpleNamespace

import numpy as np

_driver = ctypes.CDLL("libcuda.so.1")
_DEVICE_PROPERTIES = {
    "name": b"Emulated",
    "uuid": bytes(range(16)),
    "major": 8,
    "minor": 0,
    "maxThreadsPerBlock": 64,
    "regsPerBlock": 1 << 16,
    "sharedMemPerBlock": 48 << 10,
    "multiProcessorCount": 2,
}
runtime = SimpleNamespace(
    getDeviceProperties=lambda device: _DEVICE_PROPERTIES,
    getDeviceCount=lambda: 1,
    setDevice=lambda device: None,
    memset=ctypes.memset,
    memcpy=lambda to, source, size, kind: ctypes.memmove(to, source, size),
    memcpyDefault=4,
    memGetInfo=lambda: (7 << 30, 8 << 30),
    pointerGetAttributes=lambda pointer: SimpleNamespace(device=0),
)
Device = nullcontext


class Memory:
    def __init__(self, size):
        self._bytes = np.empty(size, np.uint8)
        self.ptr = self._bytes.ctypes.data


class Event:
    def __init__(self):
        self.ms = ctypes.c_double()
        self.ptr = ctypes.addressof(self.ms)

    def record(self):
        _driver.cuEventRecord(ctypes.c_void_p(self.ptr), None)

    def synchronize(self):
        pass


def get_elapsed_time(start, end):
    return end.ms.value - start.ms.value


def get_current_stream():
    return SimpleNamespace(ptr=0)
