"""The public exception types."""

from functools import cache
from typing import Any


class TilewrightError(Exception):
    """The base class of all Tilewright errors."""


class RequestError(TilewrightError):
    """Invalid input. `line` is the line of the kernel that caused the error, if any."""

    def __init__(self, message: str, line: int | None = None) -> None:
        super().__init__(message)
        self.line = line


class KernelError(RequestError):
    """An invalid or unsupported kernel or argument."""


class RecipeError(RequestError):
    """A recipe that is malformed or would change the kernel's result."""


def create_unconditional_error(exception_name: str, message: str, line: int | None) -> KernelError:
    """Return the `KernelError` for a kernel that raises `exception_name` on every call.

    It is also an instance of that built-in exception, so the caller's `except` clause catches it.
    """
    return _create_error_type(exception_name)(message, line)


@cache
def _create_error_type(exception_name: str) -> type[KernelError]:
    # Imported lazily, so that the CLI starts without NumPy.
    from tilewright.abi.manifest import get_builtin_exception

    def reduce_error(error: KernelError) -> tuple[Any, ...]:
        return create_unconditional_error, (exception_name, str(error), error.line)

    bases = KernelError, get_builtin_exception(exception_name)
    members = {"__module__": __name__, "__reduce__": reduce_error, "__str__": Exception.__str__}
    return type(KernelError.__name__, bases, members)
