"""The text from which stored keys are hashed and by which affine terms are sorted.

The text labels each dataclass and field. The labels are registered apart from the Python names,
so renaming a class or a field changes neither a stored key nor the order of generated code.
"""

from dataclasses import Field, fields
from hashlib import sha256
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from _typeshed import DataclassInstance

# By class: its label, and each field with its label.
_LABELS: dict[type, tuple[str, list[tuple[str, Field[object]]]]] = {}


def register_labels(record_type: type[DataclassInstance], labels: str) -> None:
    """Register `labels`: one word for the class, then one for each field that has `repr=True`.

    A field whose label ends with `?` is omitted while it has its default, so adding it changes no
    key. Changing a label changes stored keys, which `tuner.recipes.key_migration` must migrate.
    """
    class_label, *field_labels = labels.split()
    key_fields = [field for field in fields(record_type) if field.repr]
    _LABELS[record_type] = class_label, list(zip(field_labels, key_fields, strict=True))


def format_key_text(value: object) -> str:
    """Return the text of a registered dataclass, a scalar, or a tuple or list of these."""
    if labels := _LABELS.get(type(value)):
        items = [
            f"{label}={format_key_text(getattr(value, field.name))}"
            for label, field in labels[1]
            if label[-1] != "?" or getattr(value, field.name) != field.default
        ]
        return f"{labels[0]}({', '.join(items)})"
    if isinstance(value, str):
        return repr(str(value))
    if isinstance(value, tuple):
        return f"({', '.join(map(format_key_text, value))}{',' * (len(value) == 1)})"
    if isinstance(value, list):
        return f"[{', '.join(map(format_key_text, value))}]"
    if hasattr(value, "__dataclass_fields__"):
        raise TypeError(f"`{type(value).__name__}` has no registered labels")
    return repr(value)


def hash_key_text(value: object) -> str:
    """Return the hexadecimal SHA-256 of the key text of `value`."""
    return sha256(format_key_text(value).encode()).hexdigest()
