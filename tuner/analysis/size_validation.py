"""Rejects a request whose `sizes` has a name that its kernel does not have.

Stored requests are not checked, since earlier versions accepted and stored such names.
"""

import ast
import builtins
import re
import warnings
from collections.abc import Callable, Iterator
from symtable import SymbolTable, symtable

from compiler.errors import KernelError
from compiler.ir.signature import SymbolicType
from compiler.ir.symbolic_sizes import get_symbol_names
from storage.uploads import UploadStore
from tuner.analysis.analyzed_kernel import load_model, parse_kernel
from tuner.requests import KernelRequest

_IDENTIFIER = re.compile(r"[^\W\d]\w*")


def check_size_names(
    request: KernelRequest, get_kernel_names: Callable[[KernelRequest], set[str]]
) -> KernelError | None:
    """Return an error for the unknown names in `request.sizes`, or None if there are none.

    `get_kernel_names` is called only if the argument types do not account for every name.
    """
    specs = (spec for part in (request.arguments, *request.examples) for spec in part.values())
    array_types = [text for text in specs if isinstance(text, str)]
    names = {name for text in array_types for name in _find_names_in_type(text)}
    if request.sizes.keys() <= names:
        return None
    names |= get_kernel_names(request)
    if unknown := [f"`{name}`" for name in request.sizes if name not in names]:
        return KernelError(
            f"unknown sizes: {', '.join(unknown)}",
            hint=f"Valid sizes: {', '.join(sorted(names)) or 'none'}",
        )
    return None


def _find_names_in_type(text: str) -> list[str]:
    return _IDENTIFIER.findall(text.partition("[")[2])


def find_kernel_size_names(request: KernelRequest, uploads: UploadStore) -> set[str]:
    """Return the size names that the request's source or model uses."""
    if uploaded := load_model(request.kernel, uploads):
        shapes = [array_type.shape for array_type in uploaded.model.graph.inputs.values()]
        return {name for shape in shapes for size in shape for name in get_symbol_names(size)}
    # A size is also the value of a parameter of its name that has no argument.
    names = set(parse_kernel(request.kernel).parameters) - request.arguments.keys()
    for module in (request.kernel, *request.kernel.modules.values()):
        names |= _find_source_size_names(module.source.removeprefix("\ufeff"))
    return names


def _find_source_size_names(source: str) -> set[str]:
    """Return the symbols in type strings and `symbol` calls, and the names that nothing defines."""
    try:
        with warnings.catch_warnings(action="ignore", category=SyntaxWarning):
            tree, table = ast.parse(source), symtable(source, "<kernel>", "exec")
    except MemoryError, RecursionError, SyntaxError, ValueError:
        # The front end reports the error, with its line, if the kernel reaches this code.
        return set(_IDENTIFIER.findall(source))
    defined = {symbol.get_name() for symbol in table.get_symbols() if symbol.is_local()}
    names = set(_find_global_names(table)) - defined - vars(builtins).keys()
    # Such as `np`, which needs no import.
    owners = (node.value for node in ast.walk(tree) if isinstance(node, ast.Attribute))
    names -= {owner.id for owner in owners if isinstance(owner, ast.Name)}
    for text in _find_strings(tree):
        if SymbolicType.is_type_text(text):
            names.update(_find_names_in_type(text))
    # A symbol's name may reach the call indirectly: `M, N = (dace.symbol(s) for s in "MN")`.
    for definition in ast.walk(tree):
        if isinstance(definition, ast.Assign | ast.Call) and _mentions_symbol(definition):
            names.update(_IDENTIFIER.findall(" ".join(_find_strings(definition))))
            names.update(
                node.id
                for node in ast.walk(definition)
                if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)
            )
    return names


def _find_global_names(table: SymbolTable) -> Iterator[str]:
    for symbol in table.get_symbols():
        if symbol.is_global() and not symbol.get_name().startswith("."):
            yield symbol.get_name()
    for child in table.get_children():
        yield from _find_global_names(child)


def _find_strings(tree: ast.AST) -> Iterator[str]:
    for node in ast.walk(tree):
        if isinstance(node, ast.Constant) and isinstance(node.value, str):
            yield node.value


def _mentions_symbol(tree: ast.AST) -> bool:
    return any(
        (isinstance(node, ast.Name) and "symbol" in node.id)
        or (isinstance(node, ast.Attribute) and node.attr == "symbol")
        for node in ast.walk(tree)
    )
