"""Calls of a function under `numba.vectorize`, which is a ufunc."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from compiler.errors import KernelError
from compiler.frontend.library.vectorization import as_operands, find_result_types, map_function
from compiler.frontend.numba.declarations import call_dispatcher
from compiler.frontend.tensors.ir_builder import get_builder
from compiler.frontend.tensors.materialization import as_operand, as_result
from compiler.frontend.tensors.semantics import (
    DeclaredType,
    NumbaOptions,
    NumbaSignature,
    Semantics,
)
from compiler.frontend.tensors.values import (
    PYTHON_SCALAR_TYPES,
    Value,
    describe_value,
    get_scalar_type,
)

# Python's scalars are weak beside an operand of the same or a higher category.
_CATEGORIES = {"b": 0, "i": 1, "u": 1, "f": 2, "c": 2}


def call_ufunc(
    options: NumbaOptions,
    arguments: Mapping[str, Value],
    interpret_body: Callable[[Mapping[str, Value]], Value],
) -> Value:
    """Interpret the body for each element of the broadcast `arguments`."""
    values = list(map(as_operand, arguments.values()))
    signatures = (_select_loop(options.signatures, values),) if options.signatures else ()
    scalar_options = replace(options, signatures=signatures)

    def call_scalar(elements: list[Value]) -> tuple[Value, ...]:
        # With Numba as the caller, the result keeps its NumPy type.
        with get_builder().use_semantics(Semantics(numba=scalar_options)):
            scalars = dict(zip(arguments, elements, strict=True))
            return (call_dispatcher(scalar_options, scalars, interpret_body),)

    operands = as_operands(values)
    (result,) = map_function(call_scalar, operands, find_result_types(call_scalar, operands))
    return as_result(result)


def _select_loop(signatures: Sequence[NumbaSignature], values: list[Value]) -> NumbaSignature:
    """Return the first of `signatures` to which `values` can be cast safely, as NumPy does."""
    scalar_types = list(map(get_scalar_type, values))
    categories: dict[bool, int] = {False: -1, True: -1}
    for scalar_type in scalar_types:
        is_python = scalar_type in PYTHON_SCALAR_TYPES
        categories[is_python] = max(categories[is_python], _CATEGORIES[np.dtype(scalar_type).kind])
    has_weak_scalars = categories[False] >= categories[True] and not get_builder().semantics.numba

    def can_cast(scalar_type: Any, declared: object) -> bool:
        if not isinstance(declared, DeclaredType):
            return False
        if has_weak_scalars and scalar_type in PYTHON_SCALAR_TYPES:
            return bool(
                np.result_type(scalar_type(0), declared.scalar_type) == declared.scalar_type
            )
        return np.can_cast(scalar_type, declared.scalar_type)

    for signature in signatures:
        parameters = signature.parameters
        if len(parameters) == len(values) and all(
            map(can_cast, scalar_types, parameters, strict=True)
        ):
            return signature
    raise KernelError(
        f"no signature of the Numba ufunc takes {', '.join(map(describe_value, values))}",
        hint=f"Its signatures are {'; '.join(signature.text for signature in signatures)}.",
    )
