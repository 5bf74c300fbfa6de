"""Translates knob values between kernels that differ only in their names and sizes."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace

from compiler.ir.traversal import rename_base_names
from search_spaces.core.sketch import Choice, Knob, Point


def translate_overrides(
    overrides: Point, source_names: Sequence[str], names: Sequence[str], knobs: Iterable[Knob]
) -> dict[str, Choice]:
    """Return the values that a similar kernel's `overrides` give to this kernel's `knobs`.

    That kernel's loops and arrays are `source_names`, and correspond by index to `names`.
    """
    to_source = _create_renamer(names, source_names)
    from_source = _create_renamer(source_names, names)
    translated: dict[str, Choice] = {}
    for knob in knobs:
        source_knob = replace(knob, subject=to_source(knob.subject), nest=to_source(knob.nest))
        if (value := overrides.get(source_knob.name)) is not None:
            translated[knob.name] = from_source(value) if isinstance(value, str) else value
    return translated


def _create_renamer(old_names: Sequence[str], new_names: Sequence[str]) -> Callable[[str], str]:
    """Return a function that renames a loop or an array, or each in a list such as `i,j`."""
    if not old_names:
        return str
    # A loop takes precedence over a later array of the same name.
    name_map = dict(reversed(list(zip(old_names, new_names, strict=True))))
    return lambda text: ",".join(rename_base_names(name, name_map) for name in text.split(","))
