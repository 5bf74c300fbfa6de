"""Runs the libraries that a pickle lists, in a process that is quick under compute-sanitizer."""

import ctypes
import pickle
import sys
from pathlib import Path

if __name__ == "__main__":
    for path, arrays, scalars in pickle.loads(Path(sys.argv[1]).read_bytes()):
        print(path, flush=True)
        library = ctypes.CDLL(path)
        buffers = [ctypes.create_string_buffer(content) for content in arrays]
        addresses = (ctypes.c_void_p * len(buffers))(*map(ctypes.addressof, buffers))
        assert library.tw_prepare(None) == 0
        assert library.tw_run(addresses, (ctypes.c_char_p * len(scalars))(*scalars), None) == 0
