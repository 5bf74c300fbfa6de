"""Lines of generated code, in which the names of outlined functions are still symbolic."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import cast


@dataclass(frozen=True)
class CallLine:
    """A line that calls an outlined function. `prefix` and `suffix` surround its name."""

    prefix: str
    function_index: int
    suffix: str

    def __radd__(self, text: str) -> CallLine:
        return CallLine(text + self.prefix, self.function_index, self.suffix)

    def __add__(self, text: str) -> CallLine:
        return CallLine(self.prefix, self.function_index, self.suffix + text)


type Line = str | CallLine


def indent_lines[T: Line](lines: Iterable[T]) -> Iterator[T]:
    line: Line
    for line in lines:
        yield cast(T, "  " + line)


def join_lines(lines: Iterable[Line], function_names: Sequence[str]) -> str:
    """Return the text of `lines`, with the outlined functions named `function_names`."""
    return "\n".join(
        line
        if isinstance(line, str)
        else f"{line.prefix}{function_names[line.function_index]}{line.suffix}"
        for line in lines
    )
