"""Memory layouts of array arguments."""

import numpy as np

LAYOUTS = {
    "C": np.copy,
    "Fortran": np.asfortranarray,
    "strided": lambda a: np.repeat(a, 2, axis=1)[:, ::2],
    "padded": lambda a: np.pad(a, 1)[1:-1, 1:-1],
    "reversed": lambda a: a[::-1].copy()[::-1],
    "swapped": lambda a: a.astype(">f8"),
    "unaligned": lambda a: np.frombuffer(bytearray(b" " + a.tobytes()), offset=1).reshape(a.shape),
}
