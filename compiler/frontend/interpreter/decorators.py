"""Determines the semantics that a compiler's decorator gives a function."""

import ast
from functools import partial

from compiler.errors import KernelError
from compiler.frontend.numba.options import OptionParser
from compiler.frontend.syntax.source_module import SourceModule
from compiler.frontend.tensors.semantics import NATIVE_SEMANTICS, Semantics

NUMBA_DECORATORS = ("numba.njit", "numba.jit", "numba.vectorize")
COMPILER_DECORATORS = (*NUMBA_DECORATORS, "dace.program", "tilewright.jit")
# The client strips a function's decorators, and binds this to the text of the compiler decorator.
DECORATOR_VARIABLE = "_tw_decorator"
_MAX_ALIAS_DEPTH = 16


def get_semantics(module: SourceModule, name: str, decorator: ast.expr) -> Semantics | None:
    """Return the semantics that `decorator` selects, or None if it leaves them unchanged.

    `name` is the dotted name that `decorator` calls.
    """
    if name in NUMBA_DECORATORS:
        parser = OptionParser(partial(_resolve_name, module))
        return Semantics(numba=parser.parse_options(decorator, name == "numba.vectorize"))
    return NATIVE_SEMANTICS if name == "dace.program" else None


def get_declared_semantics(module: SourceModule) -> Semantics | None:
    """Return the semantics that `DECORATOR_VARIABLE` declares for the functions of `module`."""
    match module.find_binding(DECORATOR_VARIABLE):
        case ast.Assign(value=ast.Constant(str(text))):
            try:
                decorator = ast.parse(text, mode="eval").body
            except (SyntaxError, ValueError, MemoryError) as error:
                raise KernelError(f"`{DECORATOR_VARIABLE}` is not a decorator: {text!r}") from error
            callee = decorator.func if isinstance(decorator, ast.Call) else decorator
            # Its names are Numba's, whatever the function's own variables are called.
            if ast.unparse(callee) in NUMBA_DECORATORS:
                is_ufunc = ast.unparse(callee) == "numba.vectorize"
                parser = OptionParser(lambda node: node)
                return Semantics(numba=parser.parse_options(decorator, is_ufunc))
            return get_semantics(module, ast.unparse(callee), decorator)
    return None


def _resolve_name(module: SourceModule, node: ast.expr) -> ast.expr:
    """Resolve a top-level name to its assigned expression, or to its original imported name."""
    for _ in range(_MAX_ALIAS_DEPTH):
        if not isinstance(node, ast.Name):
            break
        match module.find_binding(node.id):
            case ast.Assign([ast.Name()], value) | ast.AnnAssign(value=ast.expr() as value):
                node = value
            case ast.ImportFrom(names=aliases):
                return next(
                    (ast.Name(alias.name) for alias in aliases if alias.asname == node.id), node
                )
            case _:
                break
    return node
