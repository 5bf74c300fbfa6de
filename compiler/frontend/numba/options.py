"""Parses the arguments of a Numba decorator from its syntax tree."""

import ast
from collections.abc import Callable

import numpy as np

from compiler.errors import KernelError
from compiler.frontend.tensors.semantics import (
    Declaration,
    DeclaredType,
    NumbaOptions,
    NumbaSignature,
)
from compiler.frontend.tensors.values import get_numpy_type
from compiler.ir.dtypes import COMPUTE_DTYPES

_SCALAR_TYPES = {
    **{
        name: get_numpy_type(name)
        for name in (*COMPUTE_DTYPES, "intp", "uintp", "intc", "uintc", "double")
    },
    **{np.dtype(name).str[1:]: get_numpy_type(name) for name in COMPUTE_DTYPES},
    **dict.fromkeys(("boolean", "bool_"), np.bool_),
    **dict.fromkeys(("int_", "long_", "longlong", "ssize_t"), np.int64),
    **dict.fromkeys(("uint", "ulong", "ulonglong", "size_t"), np.uint64),
    **dict.fromkeys(("byte", "uchar"), np.uint8),
}
_UNCONVERTED_TYPES = ("void", "none", "unicode_type", "string", "Omitted")
_MAX_TUPLE_LENGTH = 1000
# These do not change a function's results beyond the deviations that all kernels are allowed.
_IGNORED_OPTIONS = {
    *("nopython", "cache", "nogil", "fastmath", "boundscheck", "debug", "forceinline"),
    *("looplift", "no_cpython_wrapper", "no_cfunc_wrapper", "_nrt"),
}


class OptionParser:
    """Parses decorator options.

    `resolve` maps a top-level name to its expression, and returns any other node unchanged.
    """

    def __init__(self, resolve: Callable[[ast.expr], ast.expr]) -> None:
        self._resolve = resolve

    def parse_options(self, decorator: ast.expr, is_ufunc: bool = False) -> NumbaOptions:
        if not isinstance(decorator, ast.Call):
            return NumbaOptions(checks_division=not is_ufunc, is_ufunc=is_ufunc)
        keywords = dict(zip(("signature_or_function",), decorator.args, strict=False))
        for keyword in decorator.keywords:
            keywords |= (
                {keyword.arg: keyword.value} if keyword.arg else self._parse_dict(keyword.value)
            )
        signatures, declared = (
            keywords.pop(name, None) for name in ("signature_or_function", "locals")
        )
        options = {
            name: self._parse_literal(name, value)
            for name, value in keywords.items()
            if name not in _IGNORED_OPTIONS and not (is_ufunc and name in ("target", "identity"))
        }
        result = NumbaOptions(
            self._parse_signatures(signatures) if signatures else (),
            {
                name: self._parse_type(value)
                for name, value in (self._parse_dict(declared) if declared else {}).items()
            },
            checks_division=options.pop("error_model", "python") == "python" and not is_ufunc,
            is_ufunc=is_ufunc,
            is_parallel=bool(options.pop("parallel", False)),
            is_inlined=options.pop("inline", "never") == "always",
        )
        if unsupported := [name for name, value in options.items() if value]:
            raise KernelError(
                f"Numba's option `{unsupported[0]}` is not supported, since it may change typing",
                hint="Leave it out, or submit the dispatcher's `py_func`.",
            )
        return result

    def _parse_literal(self, name: str, node: ast.expr) -> object:
        try:
            return ast.literal_eval(self._resolve(node))
        except (TypeError, ValueError) as error:
            raise KernelError(f"Numba's option `{name}` must be a literal") from error

    def _parse_dict(self, node: ast.expr) -> dict[str, ast.expr]:
        match self._resolve(node):
            case ast.Dict(keys, values) if all(keys):
                names = (str(self._parse_literal("locals", key)) for key in keys if key)
                return dict(zip(names, values, strict=True))
            case ast.Call(ast.Name("dict"), [], keywords) if all(
                keyword.arg for keyword in keywords
            ):
                return {str(keyword.arg): keyword.value for keyword in keywords}
        raise KernelError(f"Numba's options must be a dict literal, not `{ast.unparse(node)}`")

    def _parse_if_string(self, node: ast.expr) -> ast.expr:
        """Resolve `node`, and parse it if it is a type or a signature written as a string."""
        match node := self._resolve(node):
            case ast.Constant(str(text)):
                try:
                    return ast.parse(text.strip(), mode="eval").body
                except (SyntaxError, ValueError, MemoryError) as error:
                    raise KernelError(f"{text!r} is not a Numba type or signature") from error
        return node

    def _parse_signatures(self, node: ast.expr) -> tuple[NumbaSignature, ...]:
        match node := self._parse_if_string(node):
            case ast.Constant(None):
                return ()
            case ast.List(items):
                return tuple(
                    signature for item in items for signature in self._parse_signatures(item)
                )
            case ast.Tuple(parameters):
                result = None
            case ast.Call(return_type, parameters, []):
                result = self._parse_type(return_type)
            case _:
                raise KernelError(f"the Numba signature `{ast.unparse(node)}` is not supported")
        return (
            NumbaSignature(ast.unparse(node), tuple(map(self._parse_type, parameters)), result),
        )

    def _parse_type(self, node: ast.expr) -> Declaration:
        node = self._parse_if_string(node)
        match _get_last_name(node.func if isinstance(node, ast.Call) else node), node:
            case name, _ if name in _UNCONVERTED_TYPES:
                return None
            case name, ast.Name() | ast.Attribute() if name in _SCALAR_TYPES:
                return DeclaredType(_SCALAR_TYPES[name])
            case "optional" | "Optional", ast.Call(args=[inner]):
                return self._parse_type(inner)
            case "UniTuple", ast.Call(args=[item, ast.Constant(int(count))]):
                return (self._parse_type(item),) * min(count, _MAX_TUPLE_LENGTH)
            case "Tuple", ast.Call(args=[ast.Tuple(items) | ast.List(items)]):
                return tuple(map(self._parse_type, items))
            case "Array", ast.Call(args=[element, ast.Constant(int(rank)), *_]):
                return self._parse_array_type(element, rank)
            case _, ast.Subscript(element, axes):
                return self._parse_array_type(
                    element, len(axes.elts) if isinstance(axes, ast.Tuple) else 1
                )
        raise KernelError(
            f"the Numba type `{ast.unparse(node)}` is not supported",
            hint="Declare scalars, arrays and tuples of these.",
        )

    def _parse_array_type(self, element: ast.expr, rank: int) -> DeclaredType:
        if not isinstance(declared := self._parse_type(element), DeclaredType):
            raise KernelError(f"a Numba array of `{ast.unparse(element)}` is not supported")
        return DeclaredType(declared.scalar_type, rank)


def _get_last_name(node: ast.expr) -> str:
    return node.attr if isinstance(node, ast.Attribute) else getattr(node, "id", "")
