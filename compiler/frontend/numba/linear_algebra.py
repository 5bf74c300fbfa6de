"""Calls of `numpy.linalg` from a Numba function, whose checks and result types are its own."""

import numpy as np

from compiler.frontend.library import registry
from compiler.frontend.library.matrices.operands import (
    LINALG_ERROR,
    check_finite_array,
    convert_array,
    get_working_type,
)
from compiler.frontend.tensors.materialization import as_array, as_view
from compiler.frontend.tensors.values import Tensor, Value

# The number of leading arguments that each function requires to be finite.
CHECKED_ARGUMENT_COUNTS = {
    **dict.fromkeys(("solve", "lstsq"), 2),
    **dict.fromkeys(("inv", "det", "slogdet", "qr", "svd", "pinv"), 1),
    **dict.fromkeys(("eig", "eigvals", "eigh", "eigvalsh"), 1),
}


def call_linalg(name: str, callee: Value, /, *args: Value, **keywords: Value) -> Value:
    """Call `callee`, which is `numpy.linalg.<name>`, as Numba does."""
    arrays: list[Tensor] = [as_view(as_array(arg)) for arg in args[: CHECKED_ARGUMENT_COUNTS[name]]]
    for array in arrays:
        check_finite_array(array, LINALG_ERROR)
    if name in ("det", "slogdet"):
        arrays = [convert_array(array, get_working_type(array.scalar_type)) for array in arrays]
    if name == "lstsq" and len(args) == 2:
        keywords.setdefault("rcond", float(np.finfo(arrays[0].scalar_type).epsneg))
    result = registry.call_value(callee, *arrays, *args[len(arrays) :], **keywords)
    return tuple(result) if isinstance(result, tuple) else result
