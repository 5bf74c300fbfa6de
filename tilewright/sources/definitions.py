"""Finds the source text of a function and its free variables."""

import ast
import builtins
import dis
import inspect
import warnings
from annotationlib import Format, get_annotations
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import lru_cache
from io import StringIO
from itertools import pairwise
from types import CodeType, FunctionType
from typing import Any

from tilewright.abi.argument_structures import mangle_name
from tilewright.errors import KernelError
from tilewright.sources.bytecode import walk_code
from tilewright.sources.constants import SerializationError
from tilewright.sources.guards import UNBOUND, Namespace, is_mutable, read_variable
from tilewright.sources.revisions import Revision, find_source

# The service's limit on the modules of one kernel.
MAX_MODULES = 256
_CLOUDPICKLE_FILENAME = "<dynamic-code>"

# The start and the end of a source range, each as (line, column).
type Span = tuple[tuple[int, int], tuple[int, int]]


@lru_cache(maxsize=16)
def parse_source(text: str) -> ast.Module:
    """Return the syntax tree of `text`, or an empty module if it is not valid Python."""
    with (
        suppress(SyntaxError, ValueError, RecursionError, MemoryError),
        warnings.catch_warnings(action="ignore"),
    ):
        return ast.parse(text)
    return ast.Module([], [])


class Definition:
    """A `def` or a lambda, in a file or in a notebook's cell."""

    def __init__(self, function: FunctionType) -> None:
        self.function, code = function, function.__code__
        # cloudpickle sends a function of `__main__` with a placeholder for its file's name.
        filename = function.__globals__.get("__file__")
        if isinstance(filename, str) and code.co_filename == _CLOUDPICKLE_FILENAME:
            code = code.replace(co_filename=filename)
        self.revision, self._node, self._global_names = _find_definition(code, code.co_filename)
        self._lines = _split_lines(self.revision.text)

    @property
    def name(self) -> str:
        return self._node.name if isinstance(self._node, ast.FunctionDef) else "_lambda"

    @property
    def attributes(self) -> tuple[str, ...]:
        """The sorted names of all attributes that the function accesses."""
        return tuple(sorted({name for _, name in self._list_attributes()}))

    @property
    def variable_names(self) -> set[str]:
        return {node.id for node in _list_nodes(self._node, ast.Name)}

    def _list_attributes(self) -> list[tuple[ast.Attribute, str]]:
        """Return each attribute access, with its name as the enclosing class mangles it."""
        scopes = self.function.__code__.co_qualname.split(".")
        classes = (scope for scope, inner in pairwise(scopes) if "<locals>" not in (scope, inner))
        class_name = ["", *classes][-1]
        nodes = _list_nodes(self._node, ast.Attribute)
        return [(node, mangle_name(class_name, node.attr)) for node in nodes]

    def find_read_attributes(self) -> set[str]:
        """Return the attributes whose value is used other than to call `append` or `extend`."""
        accesses = self._list_attributes()
        receivers = {node.value for node, name in accesses if name in ("append", "extend")}
        updated = {node.target for node in _list_nodes(self._node, ast.AugAssign)}
        return {
            name
            for node, name in accesses
            if node in updated or (isinstance(node.ctx, ast.Load) and node not in receivers)
        }

    def find_private_name_edits(self) -> Iterator[tuple[Span, str]]:
        """Yield the edits that mangle private attributes, since the source leaves its class."""
        for node, name in self._list_attributes():
            if name != node.attr:
                line, column = end = get_span(node)[1]
                yield ((line, column - len(node.attr.encode())), end), name

    def find_relative_imports(self) -> Iterator[ast.ImportFrom]:
        """Yield the relative imports in the function's body."""
        for node in ast.walk(self._node):
            if isinstance(node, ast.ImportFrom) and node.level:
                yield node

    def get_namespaces(self) -> dict[str, Namespace]:
        """Return the globals dictionary or the closure cell of each free variable."""
        function = self.function
        cells = zip(function.__code__.co_freevars, function.__closure__ or (), strict=True)
        return {**dict.fromkeys(self._global_names, function.__globals__), **dict(cells)}

    def has_undefined_names(self) -> bool:
        namespace = self.function.__globals__
        return any(
            name not in namespace and not hasattr(builtins, name) for name in self._global_names
        )

    def get_annotations(self) -> Iterator[tuple[ast.expr, object]]:
        """Yield the node and value of each parameter annotation.

        An annotation may use names that are imported only under TYPE_CHECKING.
        """
        values = get_annotations(self.function, format=Format.FORWARDREF)
        for node in ast.walk(self._node.args):
            if isinstance(node, ast.arg) and node.annotation:
                yield node.annotation, values.get(node.arg)

    def resolve_annotation_names(self, annotation: ast.expr) -> dict[str, object]:
        """Return the global value of each name in `annotation`, which may be a string."""
        tree: ast.AST = annotation
        if isinstance(tree, ast.Constant) and isinstance(tree.value, str):
            tree = parse_source(tree.value.strip())
        used_names = (node.id for node in ast.walk(tree) if isinstance(node, ast.Name))
        namespace = self.function.__globals__
        return {name: namespace[name] for name in used_names if name in namespace}

    def find_default_edits(self) -> Iterator[tuple[ast.arg, ast.expr | None, object]]:
        """Yield each parameter whose default in the source is not a literal of its current default.

        Each item is the parameter, the default's node or None, and the current default or UNBOUND.
        """
        args, function = self._node.args, self.function
        positional = (args.posonlyargs + args.args)[::-1]
        nodes = dict(zip(positional, args.defaults[::-1], strict=False))
        keyword_nodes = dict(zip(args.kwonlyargs, args.kw_defaults, strict=True))
        values = dict(zip(positional, (function.__defaults__ or ())[::-1], strict=False))
        values |= {
            arg: read_variable(function.__kwdefaults__ or {}, arg.arg) for arg in keyword_nodes
        }
        for arg, node in (dict.fromkeys(positional) | nodes | keyword_nodes).items():
            value = values.get(arg, UNBOUND)
            if not (_is_literal_of(node, value) if node else value is UNBOUND):
                yield arg, node, value

    def render_source(self, name: str, replacements: Mapping[Span, str]) -> tuple[str, int]:
        """Return the source, renamed to `name` and with `replacements`, and its first line number.

        Decorators are omitted. No line moves, so error positions match the file.
        """
        node = self._node
        lines = [line.encode() for line in self._lines[node.lineno - 1 : node.end_lineno]]
        content = b"".join(lines)

        def get_offsets(span: Span) -> tuple[int, int]:
            start, end = (
                sum(map(len, lines[: line - node.lineno])) + column for line, column in span
            )
            return start, end

        edits = [(*get_offsets(span), replacement) for span, replacement in replacements.items()]
        if isinstance(node, ast.Lambda):
            start, end = get_offsets(get_span(node))
            edits += [(0, start, f"{name} = ("), (end, len(content), ")")]
        elif name != node.name:
            start = content.index(b"def") + len(b"def")
            edits.append((start, content.index(b"(", start), f" {name}"))
        for start, end, replacement in sorted(edits, reverse=True):
            newlines = b"\n" * content.count(b"\n", start, end)
            content = content[:start] + replacement.encode() + newlines + content[end:]
        text = content.decode()
        # Indentation is kept, so that errors show the lines as they are in the file.
        return (f"if True:\n{text}", node.lineno - 1) if text[0].isspace() else (text, node.lineno)


def get_span(node: ast.expr | ast.arg | ast.stmt) -> Span:
    assert node.end_lineno and node.end_col_offset is not None
    return (node.lineno, node.col_offset), (node.end_lineno, node.end_col_offset)


@lru_cache(maxsize=8 * MAX_MODULES)
def _list_nodes(root: ast.AST, node_type: type) -> list[Any]:
    return [node for node in ast.walk(root) if isinstance(node, node_type)]


@lru_cache(maxsize=16)
def _split_lines(text: str) -> list[str]:
    return StringIO(text, newline="").readlines()


# Code objects of different files may be equal, so `filename` is a part of the key.
@lru_cache(maxsize=4 * MAX_MODULES)
def _find_definition(
    code: CodeType, filename: str
) -> tuple[Revision, ast.FunctionDef | ast.Lambda, list[str]]:
    """Return the revision that defines `code`, its node there, and the globals that it reads."""
    revision, recompiled_code = find_source(code)
    nodes = [
        node
        for node in ast.walk(parse_source(revision.text))
        if isinstance(node, ast.FunctionDef | ast.Lambda) and _compiles_to(node, recompiled_code)
    ]
    # Lambdas inside one another all hold the code of the innermost, which comes last.
    if not nodes or not set(nodes) <= set(ast.walk(nodes[0])):
        raise KernelError(
            f"no plain definition of `{code.co_name}` is at {filename}:{code.co_firstlineno}"
        )
    # pytest's rewriting of `assert` adds names that the text does not have.
    source_names = {node.id for node in ast.walk(nodes[-1]) if isinstance(node, ast.Name)}
    return revision, nodes[-1], [name for name in _find_global_names(code) if name in source_names]


def _is_literal_of(node: ast.expr, value: object) -> bool:
    try:
        literal = ast.literal_eval(node)
        # A list may be changed in place, so its text is not its value.
        return not is_mutable(literal) and repr(literal) == repr(value)
    except TypeError, ValueError, SerializationError:
        return False


def _compiles_to(node: ast.FunctionDef | ast.Lambda, code: CodeType) -> bool:
    """Return whether `node` is the definition of `code`, by parameter names and position."""
    args = node.args
    names = tuple(arg.arg for arg in args.posonlyargs + args.args + args.kwonlyargs)
    if names != code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]:
        return False
    if isinstance(node, ast.FunctionDef):
        first_line = min(
            child.lineno for child in [node, *node.decorator_list] if hasattr(child, "lineno")
        )
        return (node.name, first_line) == (code.co_name, code.co_firstlineno)
    body = node.body
    start, end = (body.lineno, body.col_offset), (body.end_lineno, body.end_col_offset)
    # Synthetic instructions have an empty span, or the span of the whole lambda.
    spans = [
        ((line, column), (end_line, end_column))
        for instruction in dis.get_instructions(code)
        if instruction.positions and instruction.opname != "RETURN_VALUE"
        for line, end_line, column, end_column in [instruction.positions]
        if column or end_column
    ]
    is_same_line = (code.co_name, code.co_firstlineno) == ("<lambda>", node.lineno)
    return is_same_line and all(start <= first and last <= end for first, last in spans)


def _find_global_names(code: CodeType) -> Iterator[str]:
    for nested_code in walk_code(code):
        for instruction in dis.get_instructions(nested_code):
            if instruction.opname == "LOAD_GLOBAL":
                yield instruction.argval


def get_parameters(function: FunctionType) -> Mapping[str, inspect.Parameter]:
    return inspect.signature(function, annotation_format=Format.STRING).parameters
