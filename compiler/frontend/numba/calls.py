"""Library calls from a Numba function, where Numba's typing differs from NumPy's."""

from functools import partial

import numpy as np

from compiler.errors import KernelError
from compiler.frontend.library import registry
from compiler.frontend.library.elementwise import store_result
from compiler.frontend.library.iteration import unpack_iterable
from compiler.frontend.numba.linear_algebra import CHECKED_ARGUMENT_COUNTS, call_linalg
from compiler.frontend.tensors.casts import convert_unchecked
from compiler.frontend.tensors.ir_builder import get_builder
from compiler.frontend.tensors.numba_operators import apply_numba_ufunc
from compiler.frontend.tensors.numba_promotion import get_numba_type, is_integral_type, unify_types
from compiler.frontend.tensors.semantics import NATIVE_SEMANTICS
from compiler.frontend.tensors.values import (
    PYTHON_SCALAR_TYPES,
    Function,
    Method,
    QualifiedName,
    Tensor,
    Value,
    get_scalar_type,
    is_array,
    is_scalar,
)

_SINGLE_PRECISION = {float: np.float32, complex: np.complex64}
_INTEGER_IDENTITY_FUNCTIONS = ("math.floor", "math.ceil", "math.trunc")


def call_from_numba(callee: Value, /, *args: Value, **keywords: Value) -> Value:
    """Call `callee` with the argument and result types that Numba uses."""
    if isinstance(callee, type) and len(args) == 1 and is_scalar(args[0]) and not keywords:
        return _convert_scalar(callee, args[0])
    name = callee.name if isinstance(callee, QualifiedName | Function) else ""
    if name in ("builtins.min", "builtins.max") and args and not keywords:
        items = args if len(args) > 1 else unpack_iterable(args[0])
        scalar_type = unify_types(*map(get_scalar_type, items)) if items else bool
        return registry.call_value(
            callee, tuple(_convert_to_unified(item, scalar_type) for item in items)
        )
    if (ufunc := registry.find_ufunc(name)) and len(args) >= ufunc.nin and set(keywords) <= {"out"}:
        result = apply_numba_ufunc(ufunc, *args[: ufunc.nin])
        out = args[-1] if len(args) > ufunc.nin else keywords.get("out")
        return store_result(
            out, convert_unchecked(result, get_scalar_type(out)) if is_array(out) else result
        )
    if isinstance(callee, Method):
        name, args = f"numpy.{callee.name}", (callee.owner, *args)
        callee = Function(partial(_call_method, callee.name))
    if name.startswith("numpy."):
        with get_builder().use_semantics(NATIVE_SEMANTICS):
            return _call_numpy(name.removeprefix("numpy."), callee, *args, **keywords)
    if name in _INTEGER_IDENTITY_FUNCTIONS and list(map(get_numba_type, args)) == [np.uint64]:
        return args[0]
    result = registry.call_value(callee, *args, **keywords)
    if isinstance(callee, type) or name.partition(".")[0] in ("math", "cmath"):
        return _keep_single_precision(result, args)
    return result


def _convert_scalar(scalar_type: type, value: Value) -> Value:
    """Convert as Numba does: `int` and `float` leave a narrow integer and a float32 unchanged."""
    source_type = get_scalar_type(value)
    if scalar_type not in PYTHON_SCALAR_TYPES:
        is_constant_or_float = type(value) in (int, float) or not is_integral_type(source_type)
        return (
            convert_unchecked(value, scalar_type)
            if is_constant_or_float
            else registry.call_value(scalar_type, value)
        )
    if (
        scalar_type is int and issubclass(source_type, np.integer) and source_type is not np.int64
    ) or (source_type is _SINGLE_PRECISION.get(scalar_type)):
        return value
    return _keep_single_precision(registry.call_value(scalar_type, value), (value,))


def _convert_to_unified(value: Value, scalar_type: type) -> Value:
    is_unchanged = get_scalar_type(value) is scalar_type or (
        is_integral_type(scalar_type) and scalar_type in (int, np.int64)
    )
    return (
        value
        if is_unchanged and get_numba_type(value) is np.int64
        else convert_unchecked(value, scalar_type)
    )


def _keep_single_precision(result: Value, operands: tuple[Value, ...]) -> Value:
    scalar_types = {
        get_scalar_type(operand) if is_scalar(operand) else None for operand in operands
    }
    if (
        scalar_types
        and scalar_types <= {np.float32, np.complex64}
        and get_scalar_type(result) in _SINGLE_PRECISION
    ):
        return convert_unchecked(result, _SINGLE_PRECISION[get_scalar_type(result)])
    return result


def _call_numpy(name: str, callee: Value, /, *args: Value, **keywords: Value) -> Value:
    if (function := name.removeprefix("linalg.")) in CHECKED_ARGUMENT_COUNTS:
        return call_linalg(function, callee, *args, **keywords)
    match name, args:
        case "where", _:
            args = tuple(map(_as_strongly_typed, args))
        case "linspace", (start, stop, *others):
            args = _widen_value(start, np.float64), _widen_value(stop, np.float64), *others
        case "select", (conditions, (first, *_) as choices, *others) if is_integral_type(
            get_scalar_type(first)
        ):
            default = others[0] if others else keywords.pop("default", 0)
            args = conditions, choices, _as_strongly_typed(default)
        case "clip", (Tensor(scalar_type=scalar_type), *_):
            return convert_unchecked(registry.call_value(callee, *args, **keywords), scalar_type)
        case "ptp" | "trace", (Tensor(scalar_type=scalar_type) as array, *others):
            is_signed = name == "trace" or issubclass(scalar_type, np.signedinteger)
            args = _widen_value(array, np.int64 if is_signed else np.float64), *others
        case (
            ("var" | "std" | "nanmean" | "nanvar" | "nanstd" | "trapezoid" | "histogram"),
            (Tensor() as array, *others),
        ):
            args = _widen_value(array, np.float64), *others
        case "median" | "nanmedian", _:
            return _widen_value(registry.call_value(callee, *args, **keywords), np.float64)
        case "percentile" | "quantile" | "nanpercentile" | "nanquantile", (
            Tensor() as array,
            *others,
        ):
            args = _widen_value(array, np.float64), *others
        case "sinc" | "average", (Tensor(scalar_type=scalar_type), *others) if is_integral_type(
            scalar_type
        ):
            has_narrow_products = (others or keywords) and np.dtype(scalar_type).itemsize < 8
            if name == "sinc" or has_narrow_products:
                raise KernelError(
                    f"Numba computes `{name}` of {scalar_type.__name__} in that type, unlike NumPy",
                    hint="Convert the array with `.astype(np.float64)`.",
                )
    return registry.call_value(callee, *args, **keywords)


def _call_method(name: str, owner: Value, /, *args: Value, **keywords: Value) -> Value:
    return registry.call_value(Method(name, owner), *args, **keywords)


def _as_strongly_typed(value: Value) -> Value:
    return convert_unchecked(value, get_numba_type(value)) if is_scalar(value) else value


def _widen_value(value: Value, scalar_type: type) -> Value:
    return convert_unchecked(value, unify_types(get_numba_type(value), scalar_type))
