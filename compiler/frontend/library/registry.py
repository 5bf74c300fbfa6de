"""Registries of the supported library functions, and the dispatch of calls to them."""

import builtins
import cmath
import math
import sys
from collections.abc import Callable
from functools import cache
from importlib import import_module
from inspect import Signature, signature
from typing import Any

import numpy as np

from compiler.errors import KernelError
from compiler.frontend.library import refusals, sources
from compiler.frontend.tensors.values import (
    Function,
    Method,
    Object,
    QualifiedName,
    Unsupported,
    Value,
    describe_value,
    get_numpy_type,
)
from compiler.ir.dtypes import COMPUTE_DTYPES, load_dtype
from compiler.ir.signature import get_type_name, is_scalar_type

type Handler = Callable[..., Value]

FUNCTIONS: dict[str, Handler] = {}
# These replace the functions of the same names if the first argument is a stored container.
CONTAINER_FUNCTIONS: dict[str, Handler] = {}
# Keyed by the name of a scalar type. Each handler takes that type first.
CONVERSIONS: dict[str, Handler] = {}
# The first argument of these handlers is the receiver: an array, a scalar or a ufunc.
METHODS: dict[str, Handler] = {}
ATTRIBUTES: dict[str, Handler] = {}
UFUNC_METHODS: dict[str, Handler] = {}
# Objects that are indexed and not called, such as `np.s_[key]`. The handler takes the key.
SUBSCRIPT_HANDLERS: dict[str, Handler] = {"numpy.s_": lambda key: key}

_TYPE_NAMES = (
    *COMPUTE_DTYPES,
    "bool_",
    "int_",
    "intp",
    "intc",
    "uint",
    "uintp",
    "single",
    "double",
)
_C_TYPE_NAMES = "byte ubyte short ushort uintc long ulong longlong ulonglong csingle cdouble"
_ABSTRACT_TYPE_NAMES = (
    "generic number integer signedinteger unsignedinteger inexact floating complexfloating"
)
CONSTANTS: dict[str, Value] = {
    **{f"math.{name}": getattr(math, name) for name in ("pi", "tau", "e", "inf", "nan")},
    **{f"cmath.{name}": getattr(cmath, name) for name in ("pi", "tau", "e")},
    **{f"numpy.{name}": getattr(np, name) for name in ("pi", "e", "inf", "nan", "euler_gamma")},
    **{
        f"{module_name}.{name}": getattr(np, name)
        for name in _TYPE_NAMES
        for module_name in ("numpy", "dace")
    },
    **{f"numpy.{name}": get_numpy_type(getattr(np, name)) for name in _C_TYPE_NAMES.split()},
    **{f"numpy.{name}": getattr(np, name) for name in _ABSTRACT_TYPE_NAMES.split()},
    **{
        f"sys.float_info.{name}": getattr(sys.float_info, name)
        for name in ("epsilon", "max", "min")
    },
    **{f"numba.{name}": getattr(np, name) for name in COMPUTE_DTYPES[1:]},
    **{f"builtins.{name}": getattr(builtins, name) for name in ("bool", "int", "float", "complex")},
    **dict.fromkeys(("numpy.float16", "numpy.half", "dace.float16"), np.float16),
    "builtins.Ellipsis": ...,
    "numpy.newaxis": None,
    "numpy.True_": np.True_,
    "numpy.False_": np.False_,
    "sys.maxsize": sys.maxsize,
}


def register_function[R: Handler](*names: str, method: bool = False) -> Callable[[R], R]:
    """Return a decorator that registers a handler under each of the qualified `names`.

    With `method`, the handler is also an array method, named after the first of `names`.
    """

    def register(handler: R) -> R:
        FUNCTIONS.update(dict.fromkeys(names, handler))
        if method:
            METHODS[names[0].rpartition(".")[2]] = handler
        return handler

    return register


def register_handler[R: Handler](registry: dict[str, Handler], *names: str) -> Callable[[R], R]:
    """Return a decorator that adds a handler to `registry` under each of `names`."""

    def register(handler: R) -> R:
        registry.update(dict.fromkeys(names, handler))
        return handler

    return register


def resolve_qualified_name(name: str) -> Value:
    """Return the constant with the qualified `name`, or else a reference to that name."""
    if name == "ml_dtypes.bfloat16":
        return load_dtype("bfloat16").type
    if name not in CONSTANTS and name not in FUNCTIONS:
        refusals.check_member_exists(name)
        owner, _, member = name.rpartition(".")
        if (
            owner == "scipy.constants"
            and type(number := vars(import_module(owner))[member]) is float
        ):
            return number
    return CONSTANTS.get(name, QualifiedName(name))


def find_ufunc(name: str) -> np.ufunc | None:
    """Return the supported NumPy ufunc with the qualified `name`, or None."""
    module_name, _, attribute = name.rpartition(".")
    value = vars(np).get(attribute) if module_name == "numpy" else None
    return value if isinstance(value, np.ufunc) and name in FUNCTIONS else None


def call_value(callee: Value, /, *args: Value, **kwargs: Value) -> Value:
    """Call a user function, a method, a scalar type or a library function."""
    if isinstance(callee, Function | Object):
        return callee.call(*args, **kwargs)
    if isinstance(callee, Method):
        return call_handler(callee.name, METHODS[callee.name], callee.owner, *args, **kwargs)
    if is_scalar_type(callee):
        return call_handler(
            callee.__name__, CONVERSIONS[get_type_name(callee)], callee, *args, **kwargs
        )
    if isinstance(callee, Unsupported):
        raise KernelError(callee.reason)
    if not isinstance(callee, QualifiedName):
        raise KernelError(f"only a function can be called, not {describe_value(callee)}")
    name, (owner, _, method) = callee.name, callee.name.rpartition(".")
    if name in FUNCTIONS:
        return call_handler(name, FUNCTIONS[name], *args, **kwargs)
    if (ufunc := find_ufunc(owner)) and method in UFUNC_METHODS:
        return call_handler(name, UFUNC_METHODS[method], ufunc, *args, **kwargs)
    source_names = [
        f"{namespace}.{member}"
        for namespace in sources.SOURCE_MODULES
        for member in sources.get_source_functions(namespace)
    ]
    raise refusals.create_function_error(name, {*FUNCTIONS, *source_names})


def call_handler(name: str, handler: Handler, /, *args: Any, **kwargs: Any) -> Value:
    """Call `handler`. Raise `KernelError` if the arguments do not match its signature."""
    try:
        _get_signature(handler).bind(*args, **kwargs)
    except TypeError as error:
        raise refusals.create_call_error(name, _get_signature(handler), kwargs, error) from error
    return handler(*args, **kwargs)


@cache
def _get_signature(handler: Handler) -> Signature:
    return signature(handler)
