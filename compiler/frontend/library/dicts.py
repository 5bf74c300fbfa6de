"""Dicts whose keys are compile-time constants: strings or, from outside the kernel, integers."""

from collections.abc import Callable
from functools import partial
from typing import Any

from compiler.errors import KernelError
from compiler.frontend.library.iteration import index_sequence, unpack_iterable
from compiler.frontend.library.registry import call_handler, register_function
from compiler.frontend.tensors.branch_merge import evaluate_conditional, merge_values
from compiler.frontend.tensors.casts import as_constant, as_truth_value
from compiler.frontend.tensors.container_identity import Container
from compiler.frontend.tensors.container_sites import Site, Usage
from compiler.frontend.tensors.heap import HeapObject, read_bound_value
from compiler.frontend.tensors.ir_builder import get_builder
from compiler.frontend.tensors.materialization import materialize_value
from compiler.frontend.tensors.operators import apply_operator
from compiler.frontend.tensors.values import (
    UNBOUND,
    Function,
    Index,
    IterationRange,
    MaybeUnbound,
    NotStaticError,
    Tensor,
    Unknown,
    Value,
    describe_value,
    from_affine,
    is_scalar,
)
from compiler.ir.affine import Affine

# The field that holds the keys in their order. That of an item is the `repr` of its key.
_KEYS_FIELD = "keys"
# A run-time key selects among at most this many items.
_MAX_SELECTED_ITEMS = 256
_METHODS = ("get", "keys", "values", "items", "copy", "update", "pop", "setdefault")


class Dict(HeapObject):
    # Set if the kernel has created it empty, so that its keys may turn out to be integers.
    site: Site | None = None

    @staticmethod
    def from_items(items: dict[str, Value]) -> Dict:
        result = Dict()
        result.write_field(_KEYS_FIELD, tuple(items))
        for key, value in items.items():
            result.write_field(repr(key), value)
        return result

    @classmethod
    def from_snapshot(cls, key: Value, fields: dict[str, Value]) -> Dict:
        return cls({_KEYS_FIELD: key} | fields)

    def split_fields(self, fields: dict[str, Value]) -> tuple[Value, dict[str, Value]]:
        keys = fields[_KEYS_FIELD]
        if not (isinstance(keys, tuple) and all(type(key) in (str, int) for key in keys)):
            return Unknown("its keys depend on a loop or a branch"), {}
        return keys, {repr(key): fields[repr(key)] for key in keys}

    def get_keys(self) -> tuple[str, ...]:
        if not isinstance(keys := self.read_field(_KEYS_FIELD), tuple):
            raise NotStaticError(
                "the keys of this dict depend on a loop or a branch",
                hint="Give each key a value when the dict is created.",
            )
        return keys

    def read_items(self) -> dict[str, Value]:
        return {key: self.get_item(key) for key in self.get_keys()}

    def read_item(self, key: Value) -> Value:
        """Return the item `key`, which may be `MaybeUnbound` or `Unknown`."""
        keys = self.read_field(_KEYS_FIELD)
        if is_scalar(key) and isinstance(keys, tuple) and int in map(type, keys):
            return self._select_item([other for other in keys if type(other) is int], key)
        if not isinstance(key, str):
            self._require_hash_table()
            if is_scalar(key) and keys == ():
                return self._select_item([], key)
        return self.read_field(repr(_as_key(key)))

    def write_item(self, key: str | int, value: Value) -> None:
        """Add the new item `key`."""
        self.write_field(repr(key), value)
        if isinstance(keys := self.read_field(_KEYS_FIELD), tuple):
            self.write_field(_KEYS_FIELD, (*keys, key))

    def _select_item(self, keys: list[int], key: Value) -> Value:
        """Return the item `key`, which must be a constant unless all items have one type."""
        if isinstance(key, Tensor | Index) and len(keys) <= _MAX_SELECTED_ITEMS:
            key, selected = materialize_value(key), UNBOUND
            for other in keys:
                test = as_truth_value(apply_operator("equal", key, other))
                if test is True:
                    return self.read_field(repr(other))
                if test is not False:
                    selected = merge_values(test, self.read_field(repr(other)), selected)
            if not isinstance(selected, Unknown):
                return selected
        return self.read_field(repr(_as_constant_key(key)))

    def _require_hash_table(self) -> None:
        """Restart with a hash table in place of this dict, if it may be one."""
        get_builder().containers.table.require_containers()
        if self.site:
            self.site.require_usage(Usage.STORED)

    def get_attribute(self, name: str) -> Value:
        if name not in _METHODS:
            return super().get_attribute(name)
        return Function(
            partial(call_handler, f"dict.{name}", getattr(type(self), f"_{name}"), self)
        )

    def get_item(self, key: Value) -> Value:
        text = repr(key) if isinstance(key, str | int) else "of this value"
        message = f"the dict has no key {text}"
        return read_bound_value(self.read_item(key), f"the item {text}", "KeyError", message)

    def set_item(self, key: Value, value: Value) -> None:
        self.read_item(key)
        if isinstance(self.read_item(key := _as_constant_key(key)), MaybeUnbound):
            self.write_item(key, value)
        else:
            self.write_field(repr(key), value)

    def delete_item(self, key: Value) -> None:
        self._pop(key)

    def get_iterable(self) -> Value:
        return self.get_keys()

    def get_length(self) -> Value:
        return len(self.get_keys())

    def contains(self, item: Value) -> Value:
        value = self.read_item(item)
        return value.is_bound if isinstance(value, MaybeUnbound) else True

    def get_truth_value(self) -> bool:
        return bool(self.get_keys())

    def apply_operator(self, name: str, operands: tuple[Value, ...], index: int) -> Value:
        if name == "inplace_bitwise_or" and not index:
            self._update(operands[1])
            return self
        if name == "bitwise_or" and all(isinstance(operand, Dict) for operand in operands):
            return Dict.from_items(read_mapping(operands[0]) | read_mapping(operands[1]))
        return NotImplemented

    def _get(self, key: Value, default: Value = None, /) -> Value:
        is_present = as_truth_value(self.contains(key))
        return evaluate_conditional(is_present, partial(self.get_item, key), lambda: default)

    def _keys(self) -> Value:
        return self.get_keys()

    def _values(self) -> IterationRange:
        return self._iterate_items(self.get_item)

    def _items(self) -> IterationRange:
        return self._iterate_items(lambda key: (key, self.get_item(key)))

    def _iterate_items(self, get_item: Callable[[str], Value]) -> IterationRange:
        """Return an iterable that reads each item when a loop reaches it, as a dict's view does."""
        keys = self.get_keys()
        return IterationRange(
            Affine(),
            Affine(len(keys)),
            lambda position: get_item(index_sequence(keys, from_affine(position))),
            prefers_unrolling=True,
        )

    def _copy(self) -> Dict:
        return Dict.from_items(self.read_items())

    def _update(self, other: Value = (), /, **keywords: Value) -> None:
        if isinstance(other, Container):
            self._require_hash_table()
        for key, value in (read_mapping(other) | dict(materialize_items(keywords))).items():
            self.set_item(key, value)

    def _pop(self, key: Value, /, *default: Value) -> Value:
        self.read_item(key)
        key, keys = _as_constant_key(key), self.get_keys()
        if default and key not in keys:
            return default[0]
        value = materialize_value(self.get_item(key))
        self.write_field(repr(key), UNBOUND)
        self.write_field(_KEYS_FIELD, tuple(other for other in keys if other != key))
        return value

    def _setdefault(self, key: Value, default: Value = None, /) -> Value:
        self.read_item(key)
        if _as_constant_key(key) not in self.get_keys():
            self.set_item(key, default)
        return self.get_item(key)


def _as_constant_key(key: Value) -> str | int:
    return key if isinstance(key, str) else as_constant(key, "the key of this dict")


def _as_key(key: Value) -> str:
    if not isinstance(key, str):
        raise KernelError(
            f"the key of this dict must be a string, not {describe_value(key)}",
            hint="Use only strings, or only integers, as the keys of a dict.",
        )
    return key


def read_mapping(source: Value) -> dict[str, Value]:
    """Return the items of a dict, or of an iterable of pairs."""
    if isinstance(source, Dict):
        return dict(materialize_items(source.read_items()))
    pairs = [materialize_value(unpack_iterable(pair)) for pair in unpack_iterable(source)]
    if any(len(pair) != 2 for pair in pairs):
        raise KernelError("each item of a dict must be a key and a value")
    return {_as_key(key): value for key, value in pairs}


def materialize_items(items: dict[str, Value]) -> tuple[tuple[str, Value], ...]:
    pairs: tuple[tuple[str, Value], ...] = materialize_value(tuple(items.items()))
    return pairs


@register_function("tilewright.restore_dict")
def _restore_dict(keys: Value, values: Value, /) -> Dict:
    """The client writes a captured dict that has integer keys with this."""
    constant_keys: Any = map(_as_constant_key, unpack_iterable(keys))
    return Dict.from_items(dict(zip(constant_keys, unpack_iterable(values), strict=False)))
