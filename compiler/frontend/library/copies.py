"""Shallow and deep copies of arrays and objects, and the conversion of dataclasses."""

from itertools import count

from compiler.errors import KernelError
from compiler.frontend.library.classes import Instance
from compiler.frontend.library.containers.item_types import ReferenceItem, TupleItem, walk_item_type
from compiler.frontend.library.dicts import Dict
from compiler.frontend.library.registry import call_value, register_function
from compiler.frontend.tensors.container_identity import Container, refresh_lists
from compiler.frontend.tensors.container_sites import Site
from compiler.frontend.tensors.heap import restore_object
from compiler.frontend.tensors.ir_builder import get_builder
from compiler.frontend.tensors.materialization import materialize_copy
from compiler.frontend.tensors.values import (
    UNBOUND,
    Function,
    List,
    MaybeUnbound,
    QualifiedName,
    Unknown,
    Unsupported,
    Value,
    describe_value,
    is_array,
    is_scalar,
)
from tilewright.abi.argument_structures import COPY_METHODS


def _holds_containers(site: Site) -> bool:
    item_types = (member.item_type for member in (site, *site.parts.values()))
    return any(
        isinstance(part, ReferenceItem) or (isinstance(part, TupleItem) and part.sites)
        for item_type in item_types
        for part in walk_item_type(item_type)
    )


class _Copier:
    """Copies a value, and its parts if `is_deep`. Parts that are the same object stay so.

    With a `dataclass_form`, each dataclass becomes a `dict` or a `tuple`.
    """

    def __init__(self, is_deep: bool, dataclass_form: type | None = None) -> None:
        self._is_deep, self._dataclass_form = is_deep, dataclass_form
        self._copies: dict[Value, Value] = {}
        self._site_indices = count()

    def copy_value(self, value: Value) -> Value:
        with get_builder().containers.enter_path(next(self._site_indices)):
            return self._create_copy(refresh_lists(restore_object(value)))

    def _create_copy(self, value: Value) -> Value:
        if isinstance(value, tuple):
            items = tuple(map(self._copy_part, value))
            is_list = isinstance(value, List)
            return (
                call_value(QualifiedName("builtins.list"), items) if is_list else type(value)(items)
            )
        if is_scalar(value) or isinstance(value, str | Function | Unsupported | None):
            return value
        if value not in self._copies or self._dataclass_form:
            self._copies[value] = self._copy_object(value)
        return self._copies[value]

    def _copy_part(self, value: Value) -> Value:
        if isinstance(value, MaybeUnbound | Unknown):
            raise KernelError(
                "cannot copy an object whose attributes depend on a loop or a branch",
                hint="Give each attribute a value of its final type in `__init__`.",
            )
        return self.copy_value(value) if self._is_deep else value

    def _copy_object(self, value: Value) -> Value:
        if is_array(value):
            return materialize_copy(value)
        if isinstance(value, Container) and not (self._is_deep and _holds_containers(value.site)):
            return value.get_attribute("copy").call()
        if isinstance(value, Dict):
            return Dict.from_items(self._copy_fields(value.read_items()))
        if not isinstance(value, Instance) or any(
            value.definition.find_member(name) is not UNBOUND for name in COPY_METHODS
        ):
            raise KernelError(f"cannot copy {describe_value(value)}")
        if not self._dataclass_form or value.definition.fields is None:
            return Instance.from_attributes(
                value.definition, self._copy_fields(value.read_fields())
            )
        names = (name for name, field in value.definition.fields.items() if not field.is_init_only)
        fields = self._copy_fields({name: value.get_attribute(name) for name in names})
        return Dict.from_items(fields) if self._dataclass_form is dict else tuple(fields.values())

    def _copy_fields(self, fields: dict[str, Value]) -> dict[str, Value]:
        return {key: self._copy_part(value) for key, value in fields.items()}


@register_function("copy.copy")
def _copy(x: Value) -> Value:
    return _Copier(is_deep=False).copy_value(x)


@register_function("copy.deepcopy")
def _deepcopy(x: Value) -> Value:
    return _Copier(is_deep=True).copy_value(x)


@register_function("dataclasses.asdict")
def _asdict(obj: Value) -> Value:
    return _Copier(is_deep=True, dataclass_form=dict).copy_value(obj)


@register_function("dataclasses.astuple")
def _astuple(obj: Value) -> Value:
    return _Copier(is_deep=True, dataclass_form=tuple).copy_value(obj)
