"""Decides which classes a kernel can use, and writes a `class` statement for a live one."""

import sys
from abc import ABC, ABCMeta
from collections.abc import Callable, Collection
from dataclasses import MISSING, fields
from enum import Enum
from functools import cached_property
from keyword import iskeyword
from types import FunctionType, MemberDescriptorType, SimpleNamespace
from typing import Any, Generic, Protocol, TypeGuard

import numpy as np

from tilewright.abi.argument_structures import COPY_METHODS, REFERENCE_MEMBER
from tilewright.sources.libraries import LIBRARIES

_EMPTY_BASES: tuple[Any, ...] = (object, tuple, ABC, Generic, Protocol)
# What to pass instead of an object of each package.
_REMEDIES = {
    "pandas": 'pass its `.to_numpy()`, or a dict of columns such as `{"x": frame["x"].to_numpy()}`',
    "polars": "pass its `.to_numpy()`",
    "xarray": "pass its `.values`, or a dict with the `.values` of each variable",
    "torch": "pass its `.numpy()`",
    "jax": "pass `np.asarray` of it",
    "jaxlib": "pass `np.asarray` of it",
    "scipy": "pass its arrays, such as the `.data`, `.indices` and `.indptr` of a sparse matrix",
    "enum": "pass its `.value`",
}
_CONVERSIONS: dict[type, str] = {
    dict: "dict(...)",
    np.ndarray: "np.asarray(...)",
    **dict.fromkeys((set, frozenset), "np.array(list(...))"),
}
_LOOKUP_METHODS = ("__getattr__", "__getattribute__", "__setattr__", "__new__")
_OPERATOR_STEMS = "add sub mul matmul truediv floordiv mod pow lshift rshift and or xor"
_OTHER_STEMS = "neg pos abs invert lt le gt ge eq ne call getitem setitem len contains bool"
# A kernel may call these without naming them.
_SPECIAL_METHODS = frozenset(
    [f"__{prefix}{stem}__" for stem in _OPERATOR_STEMS.split() for prefix in ("", "r", "i")]
    + [f"__{stem}__" for stem in _OTHER_STEMS.split()]
    + list(COPY_METHODS)
)
_INITIALIZERS = ("__init__", "__post_init__")
_TUPLE_MEMBERS = ("_fields", "_field_defaults", "_make", "_replace", "_asdict")
_IMMUTABLE_TYPE_FLAG = 1 << 8
_FIELDS_CLASS = "_tw_fields"


def get_package(owner: type) -> str:
    return str(owner.__module__).partition(".")[0]


def is_namespace_class(owner: type) -> bool:
    return owner is SimpleNamespace or (get_package(owner), owner.__name__) == (
        "argparse",
        "Namespace",
    )


def is_enumeration(owner: object) -> TypeGuard[type[Enum]]:
    """Return whether `owner` is an enumeration whose members are not also numbers or strings."""
    return isinstance(owner, type) and owner.__bases__ == (Enum,)


def _is_named_tuple_root(owner: type) -> bool:
    return tuple in owner.__bases__ and "_fields" in vars(owner)


def _is_generated(member: object) -> bool:
    """Return whether `dataclass` has generated the method `member`."""
    return isinstance(member, FunctionType) and member.__code__.co_filename == "<string>"


def list_user_classes(owner: type) -> list[type]:
    """Return `owner` and those of its bases whose members a kernel can use."""
    return [base for base in owner.__mro__ if base not in (*_EMPTY_BASES, SimpleNamespace)]


def find_class_restriction(owner: type) -> str | None:
    """Return why a kernel cannot use `owner` or its instances, as the end of a sentence."""
    if is_namespace_class(owner):
        return None
    bases, restriction = list_user_classes(owner), "which a kernel cannot use"
    if remedy := next(filter(None, map(_REMEDIES.get, map(get_package, bases))), None):
        return f"{restriction}: {remedy}"
    if get_package(owner) == "numpy" and owner.__name__ == "RandomState":
        return f"{restriction}: pass a generator from `np.random.default_rng`"
    for base_type, conversion in _CONVERSIONS.items():
        if issubclass(owner, base_type):
            return f"{restriction}: pass `{conversion}` of it"
    if (
        not bases
        or (issubclass(owner, tuple) and not any(map(_is_named_tuple_root, bases)))
        or any(base.__flags__ & _IMMUTABLE_TYPE_FLAG for base in bases)
        or any(_is_library_class(base) for base in bases if not _is_named_tuple_root(base))
    ):
        return restriction
    if type(owner) not in (type, ABCMeta, type(Protocol)):
        return f"{restriction}, because of its metaclass `{type(owner).__name__}`"
    for base in bases:
        for name, member in vars(base).items():
            is_hook = name in _LOOKUP_METHODS and not (
                _is_generated(member) or _is_named_tuple_root(base)
            )
            is_descriptor = hasattr(type(member), "__set__") and not (
                type(member) is property or get_package(type(member)) in ("builtins", "collections")
            )
            if is_hook or is_descriptor:
                return f"{restriction}, because `{base.__name__}.{name}` changes attribute access"
    return None


def _is_library_class(owner: type) -> bool:
    # A class that `type` or `make_dataclass` creates may name the module of that function.
    module = sys.modules.get(owner.__module__)
    is_library = get_package(owner) in (*LIBRARIES, *sys.stdlib_module_names)
    return is_library and getattr(module, owner.__name__, None) is owner


def list_slots(owner: type) -> list[str]:
    return [
        name
        for base in list_user_classes(owner)
        for name, member in vars(base).items()
        if isinstance(member, MemberDescriptorType)
    ]


def describe_descriptor(value: Any) -> tuple[str, str, tuple[object, ...]] | None:
    """Return the module, the name and the arguments of the call that creates a descriptor."""
    if type(value) is property:
        return "builtins", "property", (value.fget, value.fset)
    if type(value) in (staticmethod, classmethod):
        return "builtins", type(value).__name__, (value.__func__,)
    return (
        ("functools", "cached_property", (value.func,)) if type(value) is cached_property else None
    )


def get_class_name(owner: type) -> str:
    name = owner.__name__
    return name if name.isidentifier() and not iskeyword(name) else "Class"


class ClassWriter:
    """Writes the source of the class `owner` from its current members.

    `import_member(module, name)` returns the expression for a library's member, and
    `format_variable(namespace, name)` the expression for an item of a dict or a class's member.
    """

    def __init__(
        self,
        owner: type,
        import_member: Callable[[str, str], str],
        format_variable: Callable[[dict[str, Any] | type, str], str],
    ) -> None:
        self._owner: Any = owner
        self._import_member, self._format_variable = import_member, format_variable

    def write_source(
        self, reference: str, bases: list[str], names: Collection[str] | None, is_called: bool
    ) -> str:
        """Return the source with the members in `names`, or all if that is None.

        The class has its initializers only if it `is_called`.
        """
        owner, lines = self._owner, []
        if _is_named_tuple_root(owner):
            lines, bases = [self._write_named_tuple()], [_FIELDS_CLASS]
        elif "__dataclass_params__" in vars(owner):
            lines, bases = self._write_dataclass(bases), [_FIELDS_CLASS]
        lines += [
            f"class {get_class_name(owner)}({', '.join(bases)}):",
            f"    {REFERENCE_MEMBER} = {reference!r}",
        ]
        for name, member in list(vars(owner).items()):
            is_named = not name.startswith("__") if names is None else name in names
            if not (is_named or name in _SPECIAL_METHODS or name in _INITIALIZERS):
                continue
            if self._is_implicit(name, member):
                continue
            if _is_generated(member) or (name in _INITIALIZERS and not is_called):
                reason = f"`{owner.__name__}.{name}` is not supported here"
                value = f"{self._import_member('tilewright', 'mark_unsupported')}({reason!r})"
            else:
                value = self._format_variable(owner, name)
            lines.append(f"    {name} = {value}")
        return "\n".join(lines)

    def _is_implicit(self, name: str, member: object) -> bool:
        """Return whether the member `name` needs no statement of its own."""
        owner = self._owner
        return (
            not name.isidentifier()
            or iskeyword(name)
            or name in ("__dict__", "__weakref__")
            or isinstance(member, MemberDescriptorType)
            or (name == "__init__" and _is_generated(member))
            or getattr(member, "__name__", None) == "_no_init_or_replace_init"
            or (_is_named_tuple_root(owner) and name in (*owner._fields, *_TUPLE_MEMBERS))
        )

    def _format_value(self, name: str, value: object) -> str:
        return self._format_variable({name: value}, name)

    def _write_named_tuple(self) -> str:
        owner = self._owner
        defaults = self._format_value("defaults", owner.__new__.__defaults__)
        arguments = (
            f"{get_class_name(owner)!r}, {owner._fields!r}, defaults={defaults}, rename=True"
        )
        return f"{_FIELDS_CLASS} = {self._import_member('collections', 'namedtuple')}({arguments})"

    def _write_dataclass(self, bases: list[str]) -> list[str]:
        """Return a base class that has the fields, so that the members can override defaults."""
        owner = self._owner
        options = (
            f"frozen={owner.__dataclass_params__.frozen}, "
            f"init={_is_generated(vars(owner).get('__init__'))}"
        )
        lines = [
            f"@{self._import_member('dataclasses', 'dataclass')}({options})",
            f"class {_FIELDS_CLASS}({', '.join(bases)}):",
            "    __post_init__ = None" if "__post_init__" in vars(owner) else "    pass",
        ]
        stored_fields = fields(owner)
        for name, field in owner.__dataclass_fields__.items():
            if field not in stored_fields and "CLASSVAR" in repr(field._field_type):
                continue
            keywords = [f"init={field.init}", f"kw_only={field.kw_only}"] + [
                f"{option}={self._format_value(name, value)}"
                for option in ("default", "default_factory")
                if (value := getattr(field, option)) is not MISSING
            ]
            lines.append(
                f"    {name}: {'object' if field in stored_fields else 'InitVar'} = "
                f"{self._import_member('dataclasses', 'field')}({', '.join(keywords)})"
            )
        return lines
