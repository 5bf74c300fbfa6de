"""Classes that derive from `enum.Enum`. Their members are compile-time constants."""

from dataclasses import dataclass

from compiler.errors import KernelError
from compiler.frontend.library.dicts import read_mapping
from compiler.frontend.library.registry import FUNCTIONS
from compiler.frontend.tensors.values import NUMBER_TYPES, Object, Value

# The value of `enum.auto()`.
_NEXT_INTEGER = Object()


@dataclass(frozen=True, eq=False)
class Member(Object):
    class_name: str
    name: str
    value: Value

    def describe(self) -> str:
        return f"`{self.class_name}.{self.name}`"

    def get_attribute(self, name: str) -> Value:
        return getattr(self, name) if name in ("name", "value") else super().get_attribute(name)

    def apply_operator(self, name: str, operands: tuple[Value, ...], index: int) -> Value:
        if name not in ("equal", "not_equal") or not all(
            isinstance(operand, Member | str | None) for operand in operands
        ):
            return NotImplemented
        return (operands[0] is operands[1]) == (name == "equal")


class Enumeration(Object):
    """The class `name`, whose members have `values`. Those with equal values are one member."""

    def __init__(self, name: str, values: dict[str, Value]) -> None:
        self._name = name
        self._members: dict[str, Member] = {}
        by_value: dict[Value, Member] = {}
        for key, value in values.items():
            if value is _NEXT_INTEGER:
                value = max((other for other in by_value if type(other) is int), default=0) + 1
            if not isinstance(value, (*NUMBER_TYPES, str)):
                raise KernelError(f"`{name}.{key}` must be a number or a string")
            self._members[key] = by_value.setdefault(value, Member(name, key, value))

    def describe(self) -> str:
        return f"the enumeration `{self._name}`"

    def get_attribute(self, name: str) -> Value:
        return self._members.get(name) or super().get_attribute(name)

    def get_iterable(self) -> Value:
        return tuple(dict.fromkeys(self._members.values()))


FUNCTIONS["enum.auto"] = lambda: _NEXT_INTEGER
# The client writes a live enumeration with this.
FUNCTIONS["tilewright.restore_enumeration"] = lambda name, values, /: Enumeration(
    str(name), read_mapping(values)
)
