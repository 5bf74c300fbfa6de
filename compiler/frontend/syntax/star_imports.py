"""Determines which names `from module import *` binds."""

import ast
import cmath
import itertools
import math
import operator
from collections.abc import Callable
from contextlib import suppress

import numpy as np

from compiler.errors import KernelError
from compiler.frontend.library import registry, sources
from compiler.frontend.syntax.source_module import SourceModule

type ModuleFinder = Callable[[str], SourceModule | None]

_EXPORTS = {
    library.__name__: frozenset(getattr(library, "__all__", None) or dir(library))
    for library in (math, cmath, itertools, operator, np, np.linalg)
}
_LIBRARIES = ("numpy", "scipy", "numba", "dace", "tilewright")


def exports_name(
    find_module: ModuleFinder, module_name: str, name: str, visited: frozenset[str] = frozenset()
) -> bool | None:
    """Return whether a star import of `module_name` binds `name`, or None if that is unknown."""
    if module := find_module(module_name):
        match module.find_binding("__all__"):
            case (
                ast.Assign(value=exported_names) | ast.AnnAssign(value=ast.expr() as exported_names)
            ):
                with suppress(TypeError, ValueError):
                    return name in ast.literal_eval(exported_names)
                return None
        if name.startswith("_") or module.find_binding(name):
            return not name.startswith("_")
        results = {
            exports_name(find_module, imported_module, name, visited | {module_name})
            for imported_module in module.star_imported_modules
            if imported_module not in visited
        }
        return True in results or (None if None in results else False)
    if name.startswith("_") or module_name in _EXPORTS:
        return not name.startswith("_") and name in _EXPORTS[module_name]
    if module_name.partition(".")[0] in _LIBRARIES:
        return (
            f"{module_name}.{name}" in registry.FUNCTIONS
            or f"{module_name}.{name}" in registry.CONSTANTS
            or name in sources.get_source_functions(module_name)
        )
    return None


def check_not_rebound(
    find_module: ModuleFinder, module: SourceModule, name: str, statement: ast.stmt
) -> None:
    """Reject `name` if a star import after its binding `statement` may rebind it."""
    for star_import in module.get_star_imports():
        module_name = star_import.module or ""
        is_later = (star_import.lineno, star_import.col_offset) > (
            statement.lineno,
            statement.col_offset,
        )
        # Modules that import a library give it its usual name.
        if not is_later or isinstance(statement, ast.Import):
            continue
        if (
            isinstance(statement, ast.ImportFrom)
            and statement.module == module_name
            and not any(alias.asname == name != alias.name for alias in statement.names)
        ):
            continue
        if (is_bound := exports_name(find_module, module_name, name)) is not False:
            raise KernelError(
                f"cannot use `{name}`: a later `from {module_name} import *` "
                f"{'binds' if is_bound else 'may bind'} it again",
                hint="Move that import up, or import the names that you need.",
            )
