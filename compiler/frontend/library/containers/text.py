"""Strings that contain run-time values. The caller formats them, so they can only be printed."""

from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass
from itertools import count
from string import Formatter

from compiler.errors import KernelError
from compiler.frontend.library.iteration import unpack_iterable
from compiler.frontend.library.registry import Handler, register_function, register_handler
from compiler.frontend.tensors.casts import as_constant
from compiler.frontend.tensors.container_identity import Container
from compiler.frontend.tensors.ir_builder import get_builder
from compiler.frontend.tensors.materialization import copy_array, materialize_value
from compiler.frontend.tensors.values import (
    List,
    MaybeNone,
    NotStaticError,
    Object,
    Unreachable,
    Value,
    create_scalar,
    describe_value,
    is_array,
    with_items,
)
from compiler.ir.expressions import build_not
from compiler.ir.nodes import Expr

STRING_METHODS: dict[str, Handler] = {}


@dataclass(frozen=True, eq=False)
class Field:
    """`format(value, spec)`, after the `conversion` "s", "r" or "a" if there is one."""

    value: Value
    conversion: str | None
    spec: str | Text


@dataclass(frozen=True, eq=False)
class Interpolation:
    """`template % values`."""

    template: str
    values: Value


class Text(Object):
    """The concatenation of those of `parts` that are not None."""

    def __init__(self, parts: Iterable[str | Text | Field | Interpolation | MaybeNone]) -> None:
        self._parts = tuple(parts)

    @property
    def parts(self) -> tuple[Value, ...]:
        return self._parts

    def describe(self) -> str:
        return "a formatted string"

    def get_truth_value(self) -> bool:
        raise _create_misuse_error()

    def apply_operator(self, name: str, operands: tuple[Value, ...], index: int) -> Value:
        if (result := apply_string_operator(name, operands)) is NotImplemented:
            raise _create_misuse_error()
        return result


def _create_misuse_error() -> NotStaticError:
    return NotStaticError(
        "this string depends on run-time values, so it can only be printed or returned",
        hint="Test the values themselves.",
    )


def join_text(parts: Iterable[str | Text | Field]) -> str | Text:
    """Concatenate `parts`. The result is a constant if all of them are."""
    items = tuple(parts)
    constants = [part for part in items if isinstance(part, str)]
    if len(constants) < len(items):
        return Text(items)
    get_builder().count_steps(sum(map(len, constants)))
    return "".join(constants)


def format_value(value: Value, conversion: str | None = None, spec: Value = "") -> str | Text:
    if not isinstance(spec, str | Text):
        raise KernelError(f"a format must be a string, not {describe_value(spec)}")
    if type(value) in (str, int) and conversion in (None, "s") and spec == "":
        return str(value)
    return Text([Field(_take_snapshot(value), conversion, spec)])


def select_text(test: Expr, *sides: Callable[[], Value]) -> Text:
    """Return the string of the first of two `sides` where `test` holds, and else the other's."""
    test, parts = get_builder().materialize_expr(test), []
    for condition, evaluate in zip((test, build_not(test)), sides, strict=True):
        with get_builder().enter_guard(condition), suppress(Unreachable):
            parts.append(MaybeNone(evaluate(), create_scalar(condition, bool)))
    return Text(parts)


def _take_snapshot(value: Value) -> Value:
    """Return a copy of `value`, which later changes do not affect."""
    if isinstance(value, tuple):
        items = map(_take_snapshot, value)
        return List(items) if isinstance(value, List) else with_items(value, items)
    if isinstance(value, MaybeNone):
        return MaybeNone(_take_snapshot(value.value), materialize_value(value.is_set))
    if isinstance(value, Container):
        with get_builder().containers.enter_path("snapshot"):
            return value.get_attribute("copy").call()
    return materialize_value(copy_array(value) if is_array(value) else value)


def apply_string_operator(name: str, operands: tuple[Value, ...]) -> Value:
    """Apply `+`, `*` or `%` to a string. Return NotImplemented for any other operation."""
    left, right = operands[0], operands[-1]
    if name == "add" and all(isinstance(operand, str | Text) for operand in operands):
        return join_text(operands)
    if name == "remainder" and isinstance(left, str):
        return Text([Interpolation(left, _take_snapshot(right))])
    if name == "multiply" and isinstance(left, str) != isinstance(right, str):
        text, repeats = (left, right) if isinstance(left, str) else (right, left)
        repeat_count = max(0, as_constant(repeats, "the count"))
        get_builder().count_steps(repeat_count)
        return join_text([text] * repeat_count)
    return NotImplemented


register_function("builtins.str")(lambda value="", /: format_value(value, "s"))
register_function("builtins.repr")(lambda value, /: format_value(value, "r"))
register_function("builtins.format")(lambda value, spec="", /: format_value(value, None, spec))


@register_handler(STRING_METHODS, "join")
def _join(separator: str, items: Value, /) -> Value:
    parts = [part for item in unpack_iterable(items) for part in (separator, item)][1:]
    if not all(isinstance(part, str | Text) for part in parts):
        raise KernelError("only strings can be joined", exception_name="TypeError")
    return join_text(parts)


@register_handler(STRING_METHODS, "format")
def _format(template: str, /, *args: Value, **keywords: Value) -> Value:
    values, positions = {str(index): arg for index, arg in enumerate(args)} | keywords, count()

    def expand(text: str) -> str | Text:
        parts: list[str | Text] = []
        for literal, name, spec, conversion in Formatter().parse(text):
            parts.append(literal)
            if name is None:
                continue
            if (name := name or str(next(positions))) not in values:
                raise KernelError(
                    f"`{{{name}}}` is not the index or the name of an argument of `format`",
                    hint="Write an f-string.",
                )
            parts.append(format_value(values[name], conversion, expand(spec or "")))
        return join_text(parts)

    try:
        return expand(template)
    except ValueError as error:
        raise KernelError(str(error), exception_name="ValueError") from error
