"""Finds from their names which attributes and classes the bundled functions may use."""

from collections.abc import Sized

from tilewright.sources.definitions import Definition

# These reach attributes without naming them.
_REFLECTIVE_FUNCTIONS = ("getattr", "hasattr", "setattr", "copy", "deepcopy")
_CONVERTING_FUNCTIONS = ("asdict", "astuple")


class Usage:
    """What the bundled functions may do with objects.

    They name `attributes`, or any if they are reflective. They may call `called_classes`, or any
    class if they can reach it through an instance.
    """

    def __init__(self, is_reflective: bool) -> None:
        self.is_reflective, self.calls_any_class, self.has_objects = is_reflective, False, False
        self.attributes: set[str] = set()
        # Those of `attributes` that are read other than to call `append` or `extend`.
        self.read_attributes: set[str] = set()
        self.called_classes: set[type] = set()

    def count_facts(self) -> int:
        """Return a number that grows whenever the usage does."""
        sets: tuple[Sized, ...] = (self.attributes, self.read_attributes, self.called_classes)
        return self.is_reflective + self.calls_any_class + sum(map(len, sets))

    def is_attribute_used(self, name: str) -> bool:
        self.has_objects = True
        return self.is_reflective or name in self.attributes

    def is_only_appended(self, name: str) -> bool:
        return not (self.is_reflective or name in self.read_attributes)

    def add_definition(self, definition: Definition) -> None:
        self.attributes.update(attributes := definition.attributes)
        self.read_attributes |= definition.find_read_attributes()
        names = definition.variable_names
        self.is_reflective |= not {*names, *attributes}.isdisjoint(_CONVERTING_FUNCTIONS)
        self.is_reflective |= not names.isdisjoint(_REFLECTIVE_FUNCTIONS)
        self.calls_any_class |= not {*names, *attributes}.isdisjoint(
            ("type", "replace", "__class__")
        )
