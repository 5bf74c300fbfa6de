"""Calls a built kernel through its C interface."""

import ctypes
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np

from compiler.ir.dtypes import Scalar
from tilewright.abi.entry_points import PrepareError, bind_entry_point, prepare_library
from workers.outcome import TrialFailure, TrialState

_DEFAULT_STREAM = 0


def bind_kernel(
    library: Path,
    arrays: Sequence[int],
    scalars: Sequence[Scalar | np.generic],
    scratch: int,
    entry: str = "tw_run",
    constants: Sequence[int] = (),
) -> Callable[[], int]:
    """Load `library`, and return a function that calls `entry` and returns its status.

    `arrays` and `scratch` are addresses. Each scalar is passed in the dtype that NumPy infers for
    it. `tw_launch` gets the default stream. A model's `constants` are the addresses of its weights
    and of its prepared memory. The library is never unloaded, since OpenMP's threads would crash.
    """
    handle = ctypes.CDLL(str(library))
    try:
        prepare_library(handle, constants)
    except PrepareError as error:
        missing = "the instructions or the GPU" if error.is_hardware else "the library"
        message = f"this machine lacks {missing} that the code needs"
        raise TrialFailure(TrialState.CRASHED, message) from None
    pointers = (scratch, _DEFAULT_STREAM) if entry == "tw_launch" else (scratch,)
    return bind_entry_point(handle[entry], [*arrays, *constants[1:]], scalars, *pointers)
