import ctypes


def load_nvidia_dynamic_lib(name):
    return ctypes.CDLL(f"lib{name}.so.13")
