"""Errors caused by user input, and the source positions that they refer to."""

from collections.abc import Callable
from dataclasses import dataclass


@dataclass(frozen=True)
class SourcePosition:
    """A location in a source file. `text` is the source line."""

    filename: str
    line: int
    column: int
    text: str


class UserError(Exception):
    """Invalid user input. The message states the cause.

    `exception_name` is the built-in exception that Python would raise on every call, if any.
    """

    def __init__(
        self,
        reason: str,
        position: SourcePosition | None = None,
        hint: str | Callable[[], str] = "",
        exception_name: str | None = None,
    ) -> None:
        super().__init__(reason, position, hint)
        self.reason = reason
        self.position = position
        self._hint = hint
        self.exception_name = exception_name

    @property
    def hint(self) -> str:
        """The suggested fix. An expensive hint is lazy, since a search raises many errors."""
        return self._hint() if callable(self._hint) else self._hint

    def __reduce__(self) -> tuple[object, ...]:
        """Pickle the attributes, since the `__init__` of a subclass may take other arguments."""
        arguments = type(self), self.reason, self.position, self.hint
        return Exception.__new__, arguments, vars(self) | {"_hint": self.hint}

    def __str__(self) -> str:
        lines = [self.reason]
        if position := self.position:
            code = position.text.lstrip()
            caret = " " * max(0, position.column - (len(position.text) - len(code))) + "^"
            lines = [
                f"{position.filename}:{position.line}: {self.reason}",
                f"    {code}",
                f"    {caret}",
            ]
        return "\n".join([*lines, self.hint] if self.hint else lines)


class KernelError(UserError):
    """A kernel, or its arguments, that cannot be compiled correctly."""


class RecipeError(UserError):
    """A recipe that is malformed or would change the kernel's result."""
