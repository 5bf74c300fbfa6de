"""Splits a C file into separately compiled sources, so that a trial rebuilds only what changed."""

from collections.abc import Sequence
from hashlib import sha256

from compiler.codegen.artifact import ObjectSource
from compiler.codegen.c.function_outlining import OutlinedFunction
from compiler.codegen.lines import CallLine, Line, join_lines

# Starting the compiler costs about as much as compiling this many lines.
_MIN_OBJECT_LINES = 30
_HIDDEN_VISIBILITY = '__attribute__((visibility("hidden")))'


def split_into_objects(
    options: str, preamble: str, functions: Sequence[OutlinedFunction], entry: Sequence[Line]
) -> tuple[ObjectSource, ...]:
    """Return the object sources with the entry points' last, or () to compile the file whole.

    `options` affects the code that follows it, so it is hashed into the names. `preamble` only
    defines what that code references.
    """
    if sum(map(_needs_separate_object, functions)) < 2:
        return ()
    hashed_names: list[str] = []
    # The declarations and definitions that a caller of each function needs, in order.
    dependencies: list[list[str]] = []
    object_sources = []

    def get_declarations(lines: Sequence[Line]) -> list[str]:
        callees = (line.function_index for line in lines if isinstance(line, CallLine))
        return list(dict.fromkeys(text for callee in callees for text in dependencies[callee]))

    def add_object_source(name: str, lines: Sequence[Line], definition: str) -> None:
        source = "\n".join([options, preamble, *get_declarations(lines), definition])
        object_sources.append(ObjectSource(name, source))

    for function in functions:
        digest = sha256((options + function.format_definition("", hashed_names)).encode())
        hashed_names.append(name := f"outlined_{digest.hexdigest()[:24]}")
        definition = function.format_definition(name, hashed_names)
        if _needs_separate_object(function):
            add_object_source(name, function.body, f"{_HIDDEN_VISIBILITY} {definition}")
            dependencies.append([f"{_HIDDEN_VISIBILITY} {function.format_signature(name)};"])
        else:
            dependencies.append([*get_declarations(function.body), f"static {definition}"])
    add_object_source("entry", entry, join_lines(entry, hashed_names))
    return tuple(object_sources)


def _needs_separate_object(function: OutlinedFunction) -> bool:
    return len(function.body) >= _MIN_OBJECT_LINES
