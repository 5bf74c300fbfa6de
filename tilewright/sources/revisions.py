"""Finds the revision of a file or a notebook cell that a code object was compiled from.

A file may be edited after its import, so each candidate text is compiled, never executed, and
compared with the code object.
"""

import __future__

import ast
import inspect
import linecache
import warnings
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import lru_cache
from importlib import import_module
from types import CodeType, SimpleNamespace
from typing import NamedTuple

from tilewright.errors import KernelError
from tilewright.sources.bytecode import compute_code_key, walk_code

# pytest's rewritten `assert` statements use this name, and the second if its pass hook is enabled.
_PYTEST_GLOBAL, _PYTEST_PASS_HOOK = "@pytest_ar", "_call_assertion_pass"


class Revision(NamedTuple):
    """The text of a file or a notebook cell at one point in time."""

    filename: str
    text: str


# The saved revisions of each file, as an ordered set.
_saved_revisions: dict[str, dict[Revision, None]] = {}
# Revisions received in pickles, by function name, because cloudpickle drops `co_filename`.
_received_revisions: dict[str, dict[Revision, None]] = {}


def receive_revisions(revisions: Iterable[tuple[str, Revision]]) -> None:
    """Register pairs of a code object's name and its revision, which another process has sent."""
    for name, revision in revisions:
        _received_revisions.setdefault(name, {})[revision] = None


def save_revision(code: CodeType) -> None:
    """Keep the current text of `code`'s file, which may be edited or deleted later."""
    for text in _read_texts(code):
        _saved_revisions.setdefault(code.co_filename, {})[Revision(code.co_filename, text)] = None


def find_source(code: CodeType) -> tuple[Revision, CodeType]:
    """Return a revision that compiles to `code`, and the equivalent code with its positions."""
    save_revision(code)
    revisions = [
        *_received_revisions.get(code.co_name, ()),
        *_saved_revisions.get(code.co_filename, ()),
    ]
    if not revisions:
        raise KernelError(f"the source of `{code.co_name}` cannot be found: put it in a file")
    expected_key = compute_code_key(code)
    names = frozenset(name for nested_code in walk_code(code) for name in nested_code.co_names)
    pytest_names = names & {_PYTEST_GLOBAL, _PYTEST_PASS_HOOK}
    future_flags = code.co_flags & __future__.annotations.compiler_flag
    matches = [
        (revision, candidate)
        for revision in reversed(revisions)
        for candidate in _compile_text(revision.text, future_flags, pytest_names)
        if candidate.co_name == code.co_name and compute_code_key(candidate) == expected_key
    ]
    if not matches:
        raise KernelError(
            f"the text of `{code.co_name}` in {code.co_filename} differs from the code that Python "
            "runs: the file has changed since it was imported, or an import hook has rewritten "
            "the function. Import the module again."
        )
    return min(matches, key=lambda match: _measure_distance(match[1], code))


def _measure_distance(candidate: CodeType, code: CodeType) -> tuple[bool, bool, int]:
    """Return a sort key that prefers the candidate nearest to the position of `code`.

    Functions with equal bytecode may differ in their annotations.
    """
    return (
        list(candidate.co_positions()) != list(code.co_positions()),
        candidate.co_qualname != code.co_qualname,
        abs(candidate.co_firstlineno - code.co_firstlineno),
    )


def _read_texts(code: CodeType) -> Iterator[str]:
    """Yield the cached text of `code`'s file, which may be older, and then its current text."""
    if cached_lines := linecache.getlines(code.co_filename):
        yield "".join(cached_lines)
    try:
        current_lines, _ = inspect.findsource(code)
    except OSError:
        # The file may now end before the function's former line.
        current_lines = linecache.getlines(code.co_filename)
    if current_lines:
        yield "".join(current_lines)


@lru_cache(maxsize=32)
def _compile_text(text: str, future_flags: int, pytest_names: frozenset[str]) -> list[CodeType]:
    """Return all code objects of `text`, or none if it is not valid Python."""
    flags = future_flags | ast.PyCF_ALLOW_TOP_LEVEL_AWAIT
    with (
        suppress(SyntaxError, ValueError, RecursionError, MemoryError),
        warnings.catch_warnings(action="ignore"),
    ):
        source: str | ast.Module = text
        if _PYTEST_GLOBAL in pytest_names:
            source = ast.parse(text)
            config = SimpleNamespace(getini=lambda _: _PYTEST_PASS_HOOK in pytest_names)
            rewriter = import_module("_pytest.assertion.rewrite")
            rewriter.rewrite_asserts(source, text.encode(), "<revision>", config)
        return list(walk_code(compile(source, "<revision>", "exec", flags, dont_inherit=True)))
    return []
