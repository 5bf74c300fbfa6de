"""Analyses, without running it, how a file's top level could change its own constants."""

import ast
from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from compiler.frontend.syntax.liveness import get_used_names

BINDING_STATEMENTS = (ast.Assign, ast.AnnAssign, ast.Import, ast.ImportFrom, ast.FunctionDef)

_MUTATING_FUNCTIONS = {
    *("append", "extend", "insert", "pop", "remove", "reverse", "clear", "sort", "partition"),
    *("fill", "fill_diagonal", "copyto", "put", "putmask", "place", "at", "shuffle", "resize"),
    *("update", "setdefault", "popitem", "setattr"),
}
_LIBRARIES = ("numpy", "ml_dtypes", "math", "cmath", "scipy", "dace", "numba", "tilewright")


def find_mutable_names(
    statements: Sequence[ast.stmt], binding_statements: Mapping[str, Sequence[ast.stmt]]
) -> set[str]:
    """Return the names of the arrays and lists that could be changed in place."""
    user_names = {
        name
        for name, bindings in binding_statements.items()
        if not all(map(_is_library_import, bindings))
    }
    functions = {
        name
        for name in user_names
        if not isinstance(binding_statements[name][-1], ast.Assign | ast.AnnAssign)
        or "Lambda" in ast.dump(binding_statements[name][-1])
    }
    worklist = [
        name
        for node in get_import_time_nodes(statements)
        if _may_mutate(node, functions, user_names)
        for name in get_used_names(node)
    ]
    mutable_names: set[str] = set()
    while worklist:
        if (name := worklist.pop()) not in mutable_names:
            mutable_names.add(name)
            worklist += get_used_names(*binding_statements.get(name, ()))
    return mutable_names


def get_import_time_nodes(statements: Sequence[ast.stmt]) -> Iterator[ast.AST]:
    """Yield the nodes that run at import time: all but the bodies of functions."""
    for statement in statements:
        if isinstance(statement, ast.FunctionDef):
            yield from (*statement.decorator_list, *statement.args.defaults)
            yield from filter(None, statement.args.kw_defaults)
        elif isinstance(statement, ast.ClassDef):
            yield from get_import_time_nodes(statement.body)
        else:
            yield statement


def _is_library_import(statement: ast.stmt) -> bool:
    if isinstance(statement, ast.Import):
        return all(alias.name.partition(".")[0] in _LIBRARIES for alias in statement.names)
    return (
        isinstance(statement, ast.ImportFrom)
        and (statement.module or "").partition(".")[0] in _LIBRARIES
    )


def _may_mutate(root: ast.AST, functions: set[str], user_names: set[str]) -> bool:
    if isinstance(root, ast.stmt) and not isinstance(root, BINDING_STATEMENTS):
        return True
    for node in ast.walk(root):
        match node:
            case ast.Subscript(ctx=ast.Store()) | ast.Attribute(ctx=ast.Store()):
                return True
            case ast.Call(ast.Name(id=name) | ast.Attribute(attr=name) as callee, args, keywords):
                is_unknown = get_used_names(callee) & (
                    user_names if isinstance(callee, ast.Name) else functions
                )
                # A positional argument after a function's operands may be its `out`.
                operand_count = getattr(
                    vars(np).get(name), "nin", 1 if get_used_names(callee) & user_names else 2
                )
                has_out = any(keyword.arg == "out" for keyword in keywords) or (
                    name != "where"
                    and any(
                        isinstance(argument, ast.Name | ast.Subscript)
                        and get_used_names(argument) & user_names
                        for argument in args[operand_count:]
                    )
                )
                # A method of a user's class may assign attributes.
                is_method = isinstance(callee, ast.Attribute) and not any(
                    hasattr(owner, name) for owner in (np.ndarray, np.finfo, dict, list, str)
                )
                if is_method and get_used_names(callee) & user_names and not is_unknown:
                    return True
                if is_unknown or has_out or name in _MUTATING_FUNCTIONS:
                    return True
    return False
