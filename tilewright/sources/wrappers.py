"""Unwraps compiler decorators, and rejects wrappers that may change a function's behaviour."""

from collections import ChainMap
from collections.abc import Iterable, Mapping
from functools import lru_cache, partial, update_wrapper
from operator import attrgetter
from types import FunctionType, MethodType
from typing import Any

import numpy as np

from tilewright.errors import KernelError
from tilewright.sources.classes import find_class_restriction
from tilewright.sources.definitions import MAX_MODULES
from tilewright.sources.libraries import is_instance

# A package, its class, and the attribute that holds the function.
_COMPILER_WRAPPERS = (
    ("numba", "CPUDispatcher", "py_func"),
    ("dace", "DaceProgram", "f"),
    ("tilewright", "Jitted", "py_func"),
)
# The service reads a function's decorator from this variable in the function's module.
_DECORATOR_VARIABLE = "_tw_decorator"
# The options of a Numba dispatcher that can change its result.
_NUMBA_OPTIONS = ("error_model", "inline", "forceobj")
WRAPPER_REASON = (
    "is a wrapper, which may change what the function does: use the plain function "
    "(only numba.njit, numba.vectorize, dace.program and tilewright.jit are unwrapped)"
)


def unwrap_function(value: object) -> FunctionType | None:
    """Return the Python function of `value`, or None if it is not one or has another wrapper.

    For Numba and DaCe, return a copy that records the decorator for `get_decorator_lines`.
    """
    if is_instance(value, "numba", "DUFunc"):
        function = unwrap_function(attrgetter("_dispatcher.py_func")(value))
        return function and _copy_with_decorator(function, _format_vectorize_decorator(value))
    for package, class_name, attribute in _COMPILER_WRAPPERS:
        if is_instance(value, package, class_name):
            function = unwrap_function(getattr(value, attribute))
            if not function or package == "tilewright":
                return function
            decorator = _format_numba_decorator(value) if package == "numba" else "dace.program"
            return _copy_with_decorator(function, decorator)
    return value if isinstance(value, FunctionType) and not is_wrapper(value) else None


def get_decorator_lines(function: FunctionType) -> dict[str, str]:
    """Return the binding that tells the service which decorator's semantics `function` has."""
    decorator = getattr(function, _DECORATOR_VARIABLE, None)
    return {_DECORATOR_VARIABLE: f"{_DECORATOR_VARIABLE} = {decorator!r}"} if decorator else {}


# Functions are compared by identity, so each must get the same copy while a kernel is read.
@lru_cache(maxsize=MAX_MODULES + 1)
def _copy_with_decorator(function: FunctionType, decorator: str) -> FunctionType:
    copy = FunctionType(
        function.__code__,
        function.__globals__,
        argdefs=function.__defaults__,
        closure=function.__closure__,
        kwdefaults=function.__kwdefaults__,
    )
    update_wrapper(copy, function)
    del vars(copy)["__wrapped__"]
    setattr(copy, _DECORATOR_VARIABLE, decorator)
    return copy


def _format_numba_decorator(dispatcher: Any) -> str:
    # A dispatcher that was given signatures compiles no others.
    signatures = [] if getattr(dispatcher, "_can_compile", True) else dispatcher.nopython_signatures
    formatted = [
        f"{_format_numba_type(signature.return_type)}({_format_numba_types(signature.args)})"
        for signature in signatures
    ]
    local_types = getattr(dispatcher, "locals", {})
    target_options = getattr(dispatcher, "targetoptions", {})
    options = {
        "locals": {name: _format_numba_type(local_types[name]) for name in local_types},
        "parallel": bool(getattr(parallel := target_options.get("parallel"), "prange", parallel)),
        **{
            name: target_options[name]
            for name in _NUMBA_OPTIONS
            if isinstance(target_options.get(name), str | bool)
        },
    }
    return f"numba.njit({formatted!r}, **{options!r})"


def _format_vectorize_decorator(ufunc: Any) -> str:
    # A ufunc that was given signatures compiles no others.
    loops = [loop.split("->") for loop in ufunc.types] if ufunc._frozen else []
    signatures = [
        f"{np.dtype(result).name}({', '.join(np.dtype(code).name for code in operands)})"
        for operands, result in loops
    ]
    return f"numba.vectorize({signatures!r})"


def _format_numba_types(numba_types: Iterable[object]) -> str:
    return "".join(f"{_format_numba_type(numba_type)}, " for numba_type in numba_types)


def _format_numba_type(numba_type: Any) -> str:
    if is_instance(numba_type, "numba", "Array"):
        return f"Array({_format_numba_type(numba_type.dtype)}, {numba_type.ndim})"
    if is_instance(numba_type, "numba", "BaseTuple"):
        return f"Tuple(({_format_numba_types(numba_type.types)}))"
    if is_instance(numba_type, "numba", "Optional"):
        return _format_numba_type(numba_type.type)
    if is_instance(numba_type, "numba", "Omitted"):
        return "none"
    if is_instance(numba_type, "numba", "Literal"):
        return _format_numba_type(numba_type.literal_type)
    return str(numba_type)


def describe_vectorized(value: Any) -> tuple[str, str, tuple[object, ...]] | None:
    """Return the module, the name and the arguments of the call that creates an `np.vectorize`."""
    if type(value) is not np.vectorize or value.excluded or value.signature:
        return None
    otypes = value.otypes and [np.dtype(code) for code in value.otypes]
    return "numpy", "vectorize", (value.pyfunc, otypes)


def is_wrapper(value: object) -> bool:
    return isinstance(value, partial | np.vectorize) or (
        callable(value) and hasattr(value, "__wrapped__")
    )


def split_callable(kernel: Any) -> tuple[Any, tuple[Any, ...], Mapping[str, Any]]:
    """Return the function that `kernel` calls, and the arguments and keywords that it adds."""
    if type(kernel) is partial:
        function, args, keywords = split_callable(kernel.func)
        # `kernel.keywords` may change later.
        return function, args + kernel.args, ChainMap(kernel.keywords, dict(keywords))
    if type(kernel) is MethodType:
        return kernel.__func__, (kernel.__self__,), {}
    is_plain_object = not (is_wrapper(kernel) or find_class_restriction(type(kernel)))
    if callable(kernel) and is_plain_object and not unwrap_function(kernel):
        return split_callable(kernel.__call__)
    return kernel, (), {}


def get_kernel_function(kernel: object) -> FunctionType:
    """Return the unwrapped `def` function of `kernel`, or raise `KernelError`."""
    if function := unwrap_function(split_callable(kernel)[0]):
        if function.__code__.co_name == "<lambda>":
            raise KernelError("a lambda cannot be a kernel: define it with `def`")
        return function
    if is_wrapper(kernel):
        raise KernelError(f"the kernel {kernel!r} {WRAPPER_REASON}")
    raise KernelError(f"the kernel must be a plain function or a pathlib.Path, not {kernel!r}")
