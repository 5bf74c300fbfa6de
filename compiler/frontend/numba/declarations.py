"""Converts values to the types in a dispatcher's signatures and `locals`, and back to Python's."""

from collections.abc import Callable, Mapping
from dataclasses import replace

import numpy as np

from compiler.errors import KernelError
from compiler.frontend.library.python_builtins import convert_scalar
from compiler.frontend.tensors.casts import convert_unchecked
from compiler.frontend.tensors.ir_builder import get_builder
from compiler.frontend.tensors.numba_promotion import get_numba_type
from compiler.frontend.tensors.semantics import (
    NATIVE_SEMANTICS,
    Declaration,
    NumbaOptions,
    NumbaSignature,
    Semantics,
)
from compiler.frontend.tensors.values import (
    PYTHON_SCALAR_TYPES,
    Tensor,
    Value,
    describe_value,
    get_dtype,
    get_numpy_type,
    get_scalar_type,
    is_array,
    is_scalar,
    with_items,
)

_EXACT, _PROMOTED, _SAFE, _UNSAFE, _IMPOSSIBLE = range(5)


def call_dispatcher(
    options: NumbaOptions,
    arguments: Mapping[str, Value],
    interpret_body: Callable[[Mapping[str, Value]], Value],
) -> Value:
    """Interpret a call of a Numba dispatcher, converting its arguments and its result."""
    caller = get_builder().semantics.numba
    if caller and options.is_inlined:
        options = replace(options, checks_division=caller.checks_division)
    values = [_remove_python_tag(value) for value in arguments.values()]
    signature = _select_signature(options.signatures, values) if options.signatures else None
    with get_builder().use_semantics(Semantics(numba=options)):
        if signature:
            values = list(map(convert_to_declared, values, signature.parameters, strict=True))
        result = interpret_body(
            {
                name: convert_to_declared(value, options.locals.get(name))
                for name, value in zip(arguments, values, strict=True)
            }
        )
        result = convert_to_declared(result, signature.result if signature else None)
    return result if caller else _box_result(result)


def convert_to_declared(value: Value, declared: Declaration) -> Value:
    if declared is None or value is None:
        return value
    if _IMPOSSIBLE in _rate_conversions(value, declared):
        raise KernelError(
            f"Numba cannot convert {describe_value(value)} to the type that is declared"
        )
    if isinstance(declared, tuple):
        return tuple(map(convert_to_declared, value, declared, strict=True))
    is_converted = is_array(value) or get_numba_type(value) is declared.scalar_type
    return value if is_converted else convert_unchecked(value, declared.scalar_type)


def _remove_python_tag(value: Value) -> Value:
    is_tagged = isinstance(value, Tensor) and value.numpy_type
    return replace(value, numpy_type=None, is_python=None) if is_tagged else value


def _select_signature(
    signatures: tuple[NumbaSignature, ...], values: list[Value]
) -> NumbaSignature:
    """Return Numba's choice: the fewest unsafe conversions, then safe ones, then promotions."""
    costs = [
        [ratings.count(rating) for rating in (_IMPOSSIBLE, _UNSAFE, _SAFE, _PROMOTED)]
        for signature in signatures
        for ratings in [_rate_conversions(tuple(values), signature.parameters)]
    ]
    best = min(costs)
    if best[0] or costs.count(best) > 1:
        raise KernelError(
            f"{'no' if best[0] else 'more than one'} signature of the Numba dispatcher takes "
            f"{', '.join(map(describe_value, values)) or 'no arguments'}",
            hint=f"Its signatures are {'; '.join(signature.text for signature in signatures)}.",
        )
    return signatures[costs.index(best)]


def _rate_conversions(value: Value, declared: Declaration) -> list[int]:
    if declared is None or value is None:
        return [_EXACT]
    if isinstance(declared, tuple):
        if not isinstance(value, tuple) or len(value) != len(declared):
            return [_IMPOSSIBLE]
        return [
            rating
            for pair in zip(value, declared, strict=True)
            for rating in _rate_conversions(*pair)
        ]
    if declared.rank is not None:
        is_equal = is_array(value) and len(value.shape) == declared.rank
        return [
            _EXACT
            if is_equal and get_numpy_type(value.scalar_type) is declared.scalar_type
            else _IMPOSSIBLE
        ]
    if not is_scalar(value):
        return [_IMPOSSIBLE]
    actual, expected = (
        np.dtype(get_dtype(scalar_type))
        for scalar_type in (get_numba_type(value), declared.scalar_type)
    )
    if actual.kind == "c" != expected.kind:
        return [_IMPOSSIBLE]
    if not np.can_cast(actual, expected):
        return [_UNSAFE]
    return [_EXACT if actual == expected else _PROMOTED if actual.kind == expected.kind else _SAFE]


def _box_result(value: Value) -> Value:
    """Convert scalars to `bool`, `int`, `float` or `complex`, as Numba does on return to Python."""
    if isinstance(value, tuple):
        return with_items(value, map(_box_result, value))
    if not is_scalar(value) or get_scalar_type(value) in PYTHON_SCALAR_TYPES:
        return value
    if get_scalar_type(value) is np.uint64 and not get_builder().aliases.scopes:
        # The kernel's own result, which may lie beyond int64.
        get_builder().returns_python_integers = True
        return value
    with get_builder().use_semantics(NATIVE_SEMANTICS):
        return convert_scalar(type(get_scalar_type(value)(0).item()), value)
