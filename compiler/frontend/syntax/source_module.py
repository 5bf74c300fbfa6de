"""A submitted source file: its functions, and the names that it binds at the top level."""

import ast
import re
import warnings
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from io import StringIO
from unicodedata import normalize

from compiler.errors import KernelError, SourcePosition
from compiler.frontend.syntax.global_effects import (
    BINDING_STATEMENTS,
    find_mutable_names,
    get_import_time_nodes,
)
from compiler.frontend.syntax.liveness import get_used_names
from tilewright.abi.module_names import get_package_name, resolve_module_name

MAX_SOURCE_LENGTH = 1 << 20
_RELATIVE_IMPORT = re.compile(r"from[\s\\]*\.")


@dataclass(frozen=True)
class Source:
    """Source text that starts at line `first_line` of `filename`.

    `function` names the kernel. `modules` are the sources that it may import, directly or
    transitively, by their dotted names.
    """

    text: str
    function: str | None = None
    filename: str = "<kernel>"
    first_line: int = 1
    modules: Mapping[str, Source] = field(default_factory=dict)


class SourceModule:
    """The syntax tree of a `Source`, indexed by the names that its top level binds.

    `module_name` is its key in the kernel's `modules`, against which relative imports are resolved.
    """

    def __init__(self, source: Source, module_name: str | None = None) -> None:
        if len(source.text) > MAX_SOURCE_LENGTH:
            raise KernelError(f"the source is longer than {MAX_SOURCE_LENGTH} characters")
        self._source = source
        text = StringIO(source.text.removeprefix("\ufeff"), newline=None).read()
        self._lines = text.split("\n")
        try:
            with warnings.catch_warnings(action="ignore", category=SyntaxWarning):
                tree = ast.parse(text)
        except SyntaxError as error:
            position = self._create_position(error.lineno or 1, (error.offset or 1) - 1)
            raise KernelError(f"not valid Python: {error.msg}", position) from error
        except ValueError as error:
            raise KernelError(f"not valid Python: {error}") from error
        except (RecursionError, MemoryError) as error:
            raise KernelError("the source is nested too deeply") from error
        package = get_package_name(module_name, source.filename)
        for node in ast.walk(tree) if _RELATIVE_IMPORT.search(text) else ():
            if isinstance(node, ast.ImportFrom):
                node.module, node.level = resolve_module_name(package, node.level, node.module), 0
        statements = tree.body
        # A dedented function, such as a method or a closure, arrives under `if True:`.
        match statements:
            case [ast.If(test=ast.Constant(value=True), body=body, orelse=[]), *remaining]:
                statements = body + remaining
        self._statements = [statement for statement in statements if not _is_main_guard(statement)]
        self._binding_statements: dict[str, list[ast.stmt]] = {}
        for statement in self._statements:
            for name in set(_find_bound_names(statement)):
                self._binding_statements.setdefault(name, []).append(statement)

    @cached_property
    def imports_dace(self) -> bool:
        imports = (
            statement
            for statement in self._statements
            if isinstance(statement, ast.Import | ast.ImportFrom)
        )
        return any(
            get_imported_name(statement, alias).partition(".")[0] == "dace"
            for statement in imports
            for alias in statement.names
        )

    @property
    def names(self) -> set[str]:
        """The names that the top level binds."""
        return set(self._binding_statements)

    @property
    def star_imported_modules(self) -> list[str]:
        """The names of the modules that are imported with `*`, in reverse source order."""
        return [statement.module or "" for statement in reversed(self.get_star_imports())]

    def get_star_imports(self) -> list[ast.ImportFrom]:
        """Return the star imports, including those inside a top-level `if` or `try`."""
        nodes = (
            node
            for statement in self._binding_statements.get("*", [])
            for node in ast.walk(statement)
        )
        return [
            node for node in nodes if isinstance(node, ast.ImportFrom) and node.names[0].name == "*"
        ]

    def get_position(self, node: ast.AST) -> SourcePosition:
        line = getattr(node, "lineno", 1)
        prefix = self._lines[line - 1].encode()[: getattr(node, "col_offset", 0)]
        return self._create_position(line, len(prefix.decode()))

    def find_binding(self, name: str) -> ast.stmt | None:
        """Return the top-level statement that binds `name`, or None if there is none.

        Raise `KernelError` if the value of `name` is ambiguous.
        """
        if not (statements := self._binding_statements.get(name)):
            return None
        last = statements[-1]
        if isinstance(last, ast.ClassDef):
            is_unambiguous = len(statements) == 1
        elif isinstance(last, ast.FunctionDef):
            is_unambiguous = all(
                isinstance(statement, ast.FunctionDef) and statement.name == name
                for statement in statements
            )
            is_unambiguous &= len(statements) == 1 or name not in get_used_names(
                *get_import_time_nodes(self._statements)
            )
        elif isinstance(last, ast.Import | ast.ImportFrom):
            is_unambiguous = all(
                isinstance(statement, ast.Import | ast.ImportFrom) for statement in statements
            ) and (len({resolve_import_name(statement, name) for statement in statements}) == 1)
        else:
            is_unambiguous = isinstance(last, BINDING_STATEMENTS) and len(statements) == 1
        if not is_unambiguous:
            raise KernelError(
                f"cannot use `{name}`: a name from outside the kernel must be an import, a plain "
                "function, or a constant that is assigned once",
                hint="Pass it as an argument, or write its code inside the kernel.",
            )
        return last

    @cached_property
    def mutable_names(self) -> set[str]:
        """The names of the arrays and lists that the top level may change in place."""
        return find_mutable_names(self._statements, self._binding_statements)

    @cached_property
    def assigned_class_attributes(self) -> set[str]:
        """The names of the attributes that any code assigns, other than through `self`."""
        return {
            node.attr
            for statement in self._statements
            for node in ast.walk(statement)
            if isinstance(node, ast.Attribute)
            and isinstance(node.ctx, ast.Store)
            and ast.unparse(node.value) != "self"
        }

    def get_kernel_function(self) -> ast.FunctionDef:
        """Return the function or `Class.method` that the source names, or its only function."""
        class_name, _, method_name = (self._source.function or "").rpartition(".")
        if isinstance(definition := self.find_binding(class_name), ast.ClassDef):
            for member in reversed(definition.body):
                if isinstance(member, ast.FunctionDef) and member.name == method_name:
                    return member
            raise KernelError(f"the class `{class_name}` defines no method `{method_name}`")
        functions = {
            statement.name: statement
            for statement in self._statements
            if isinstance(statement, ast.FunctionDef)
        }
        requested_name, names = self._source.function, ", ".join(functions)
        if not functions:
            raise KernelError("the source defines no function")
        if requested_name is None and len(functions) > 1:
            raise KernelError(f"the source defines several functions; choose one of: {names}")
        # Python normalises identifiers to NFKC.
        function = functions.get(normalize("NFKC", requested_name or names))
        if not function:
            raise KernelError(
                f"the source has no function `{requested_name}`; choose one of: {names}"
            )
        if (last := self._binding_statements[function.name][-1]) is not function:
            raise KernelError(
                f"`{function.name}` is replaced, which may change what it does",
                self.get_position(last),
                "Submit the plain function.",
            )
        return function

    def _create_position(self, line: int, column: int) -> SourcePosition:
        text = self._lines[line - 1] if line <= len(self._lines) else ""
        return SourcePosition(
            self._source.filename, line + self._source.first_line - 1, column, text
        )


def get_imported_name(statement: ast.Import | ast.ImportFrom, alias: ast.alias) -> str:
    """Return the dotted name that `alias` of an import statement refers to."""
    if isinstance(statement, ast.ImportFrom):
        return f"{statement.module}.{alias.name}" if statement.module else alias.name
    return alias.name if alias.asname else alias.name.partition(".")[0]


def resolve_import_name(statement: ast.stmt, name: str) -> str:
    """Return the dotted name that the import `statement` binds to `name`."""
    assert isinstance(statement, ast.Import | ast.ImportFrom)
    return get_imported_name(
        statement, [alias for alias in statement.names if name in _find_bound_names(alias)][-1]
    )


def _is_main_guard(statement: ast.stmt) -> bool:
    return (
        isinstance(statement, ast.If)
        and not statement.orelse
        and ast.unparse(statement.test) == "__name__ == '__main__'"
    )


def _find_bound_names(node: ast.AST) -> Iterator[str]:
    match node:
        case ast.FunctionDef() | ast.AsyncFunctionDef() | ast.ClassDef():
            yield node.name
            for inner in ast.walk(node):
                yield from inner.names if isinstance(inner, ast.Global) else ()
        case ast.alias():
            yield node.asname or node.name.partition(".")[0]
        case ast.Name(ctx=ast.Store() | ast.Del()):
            yield node.id
        case ast.Attribute(ast.Name(id=name), attribute, ast.Store()) if attribute[0] != "_":
            yield name
        case (
            ast.AnnAssign(value=None)
            | ast.ListComp()
            | ast.SetComp()
            | ast.DictComp()
            | ast.GeneratorExp()
        ):
            pass
        case _:
            for child in ast.iter_child_nodes(node):
                yield from _find_bound_names(child)
