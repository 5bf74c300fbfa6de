"""Sets and dicts whose keys are integers, or tuples of integers.

Both are hash tables of stored lists, whose operations are in `containers_source`. The entries are
in insertion order, which is not the order of CPython's sets, so nothing may observe a set's order.
"""

from collections.abc import Callable, Hashable
from dataclasses import dataclass, replace
from functools import partial
from typing import NoReturn, Self

from compiler.errors import KernelError
from compiler.frontend.library.containers.list_storage import check_not_global, widen_item_type
from compiler.frontend.library.containers.lists import (
    StoredList,
    as_unchecked_index,
    bind_method,
    build_stored_list,
    call_source,
)
from compiler.frontend.library.iteration import unpack_iterable, visit_items
from compiler.frontend.library.registry import (
    Handler,
    register_function,
    register_handler,
)
from compiler.frontend.tensors.casts import as_truth_value
from compiler.frontend.tensors.container_identity import Container
from compiler.frontend.tensors.container_sites import Site, Usage
from compiler.frontend.tensors.ir_builder import get_builder
from compiler.frontend.tensors.materialization import materialize_value
from compiler.frontend.tensors.optional_values import require_value
from compiler.frontend.tensors.values import (
    Function,
    IterationRange,
    List,
    Object,
    Tensor,
    TruthValue,
    Value,
    describe_value,
    get_dtype,
    get_scalar_type,
    is_scalar,
)
from compiler.ir.affine import Affine
from compiler.ir.dtypes import INTEGERS

SET, DICT, COUNTER = "builtins.set", "builtins.dict", "collections.Counter"
DEFAULT_DICT = "collections.defaultdict"
_INITIAL_SLOT_COUNT = 8
# The initial length and item of each list of a table. The last two exist if keys may be removed.
_PARTS = {
    "keys": (0, None),
    "values": (0, None),
    "slots": (_INITIAL_SLOT_COUNT, -1),
    "is_live": (0, True),
    "counts": (1, 0),
}

SET_METHODS: dict[str, Handler] = {}
DICT_METHODS: dict[str, Handler] = {}
COUNTER_METHODS: dict[str, Handler] = {}


class _TablePart(StoredList):
    def resolve_index(self, key: Value, message: str) -> Affine:
        return as_unchecked_index(key)


@dataclass(frozen=True, eq=False)
class HashTable(Container):
    """A set or a dict. `kind` is the qualified name of its type, and `lists` are its `_PARTS`."""

    site: Site
    kind: Hashable
    handle: Tensor | None
    lists: tuple[StoredList, ...]

    @classmethod
    def allocate(cls, kind: str) -> Self:
        """Return a new empty table at the current site."""
        containers = get_builder().containers
        containers.table.require_containers()
        site = containers.get_site()
        lists = []
        for part_site, (length, item) in zip(_get_part_sites(site), _PARTS.values(), strict=False):
            widen_item_type(part_site, [] if item is None else [item])
            lists.append(part := _TablePart.allocate(part_site, length))
            if length:
                with get_builder().enter_loop("item", Affine(), Affine(length)) as index:
                    part.store_item(index, item)
        # The lists of a pool are created together, so they have equal handles.
        return cls(site, kind, lists[0].handle, tuple(lists))

    @classmethod
    def from_handle(cls, site: Site, kind: Hashable, handle: Tensor) -> Self:
        lists = (_TablePart.from_handle(part, "list", handle) for part in _get_part_sites(site))
        return cls(site, kind, handle, tuple(lists))

    @property
    def python_type(self) -> str:
        return str(self.kind)

    def describe(self) -> str:
        return f"a {self.python_type.rpartition('.')[2]}"

    def get_attribute(self, name: str) -> Value:
        methods = {SET: SET_METHODS, COUNTER: DICT_METHODS | COUNTER_METHODS}
        method = bind_method(methods.get(self.python_type, DICT_METHODS), self, name)
        return method or super().get_attribute(name)

    def get_length(self) -> Value:
        return self.lists[4].load_item(Affine()) if self.lists[3:] else self.lists[0].get_length()

    def get_truth_value(self) -> TruthValue:
        return as_truth_value(self.get_length())

    def contains(self, item: Value) -> Value:
        return call_source("has_key", self.lists, _check_key(item))

    def get_item(self, key: Value) -> Value:
        if self.kind == SET:
            return super().get_item(key)
        if self.kind == COUNTER:
            return _get(self, key, 0)
        key = _check_key(key)
        if self.kind == DEFAULT_DICT and (factory := self.site.default_factory) is not None:
            entry = call_source("find_or_create", self.lists, key, factory, self.get_size_check())
        else:
            entry = call_source("find_existing", self.lists, key)
        return self.lists[1].get_item(entry)

    def set_item(self, key: Value, value: Value) -> None:
        if self.kind == SET:
            return super().set_item(key, value)
        self.insert_entry(key, value)

    def insert_entry(self, key: Value, value: Value = None) -> None:
        key = _check_key(key)
        check_not_global(self.site, self.describe())
        # Both types are widened before either restarts the interpretation.
        widen_item_type(self.lists[0].site, [key])
        widen_item_type(self.lists[1].site, [value])
        for column in self.lists[:2]:
            column.prepare_change(Usage.NONE)
        call_source("set_entry", self.lists, key, value, self.get_size_check())

    def delete_item(self, key: Value) -> None:
        if self.kind == SET:
            return super().delete_item(key)
        self.remove_key(key, is_required=self.kind != COUNTER)

    def remove_key(self, key: Value, is_required: bool) -> None:
        check_not_global(self.site, self.describe())
        self.site.require_usage(Usage.OVERWRITTEN)
        call_source("remove_key", self.lists, _check_key(key), is_required, self.get_size_check())

    def get_size_check(self) -> Function:
        """Return the function to call before the number of keys changes."""
        message = f"{'Set' if self.kind == SET else 'dictionary'} changed size during iteration"
        return Function(partial(self.check_not_iterated, self.lists[0].storage, message))

    def iterate_entries(self, selector: str) -> IterationRange:
        """Return the `keys`, the `values` or the `items`, in insertion order."""
        if self.lists[3:]:
            call_source("drop_removed_entries", self.lists)

        def get_item(index: Affine) -> Value:
            get_builder().containers.mark_iterated(self.lists[0].storage, self.handle)
            if selector == "items":
                return self.lists[0].load_item(index), self.lists[1].load_item(index)
            return self.lists[selector == "values"].load_item(index)

        return IterationRange(Affine(), self.lists[0].read_length(), get_item)

    def get_iterable(self) -> IterationRange:
        return _reject_set_order() if self.kind == SET else self.iterate_entries("keys")

    def apply_operator(self, name: str, operands: tuple[Value, ...], index: int) -> Value:
        if not all(isinstance(side, HashTable) and side.kind == SET for side in operands):
            return NotImplemented
        left, right = operands[0], operands[-1]
        if method := _SET_OPERATOR_METHODS.get(name):
            result = SET_METHODS[method](left, right)
            return left if name.startswith("inplace_") else result
        if name in ("equal", "not_equal"):
            return call_source("compare_sets", allow_any_order(left), right, name == "equal")
        return NotImplemented


_SET_OPERATOR_METHODS = {
    "bitwise_or": "union",
    "bitwise_and": "intersection",
    "subtract": "difference",
    "less_equal": "issubset",
    "greater_equal": "issuperset",
    "inplace_bitwise_or": "update",
    "inplace_bitwise_and": "intersection_update",
    "inplace_subtract": "difference_update",
}


def _get_part_sites(site: Site) -> list[Site]:
    parts = [site.parts.setdefault(name, Site()) for name in _PARTS]
    for part in parts:
        part.usage |= Usage.STORED | Usage.RESIZED | Usage.OVERWRITTEN | (site.usage & Usage.POOLED)
    return parts if Usage.OVERWRITTEN in site.usage else parts[:3]


def _reject_set_order() -> NoReturn:
    raise KernelError(
        "the result would depend on the order of a set, which a kernel cannot reproduce",
        hint="Use `sorted(items)`, or a dict, which keeps the order of insertion.",
    )


def _check_key(key: Value) -> Value:
    """Return `key` materialised, or reject it unless it consists of integers."""
    if isinstance(key, tuple) and not isinstance(key, List):
        return type(key)(map(_check_key, key))
    key = require_value(key)
    if not (is_scalar(key) and get_dtype(get_scalar_type(key)) in ("bool", *INTEGERS)):
        raise KernelError(
            f"this key is {describe_value(key)}, but must be an integer or a tuple of integers",
            hint="Convert it with `int(...)`, or use a list and `in`.",
        )
    return materialize_value(key)


@dataclass(frozen=True, eq=False)
class TableView(Object):
    """The `keys`, `values` or `items` of a dict, or the keys of a set in any order."""

    table: HashTable
    selector: str

    def describe(self) -> str:
        return f"the {self.selector} of {self.table.describe()}"

    def get_iterable(self) -> IterationRange:
        return self.table.iterate_entries(self.selector)

    def get_length(self) -> Value:
        return self.table.get_length()

    def get_truth_value(self) -> TruthValue:
        return self.table.get_truth_value()

    def contains(self, item: Value) -> Value:
        if self.selector == "keys":
            return self.table.contains(item)
        return call_source("contains", self, item)


def allow_any_order(iterable: Value) -> Value:
    """Return `iterable` for a consumer whose result does not depend on the order of its items."""
    return TableView(iterable, "keys") if isinstance(iterable, HashTable) else iterable


def _predict_types(iterable: Value, get_entry: Callable[[Value], tuple[Value, ...]]) -> None:
    """Give the current site the types of the entries of `iterable`, which saves a restart."""
    builder = get_builder()
    builder.containers.table.require_containers()
    restore, sites = builder.create_checkpoint(), _get_part_sites(builder.containers.get_site())

    def widen_types(item: Value) -> None:
        for site, part, convert in zip(sites, get_entry(item), (_check_key, None), strict=False):
            widen_item_type(site, [convert(part) if convert else part])

    visit_items(iterable, widen_types)
    restore()


@register_function(SET)
def create_set(iterable: Value = (), /) -> HashTable:
    iterable = materialize_value(iterable)
    _predict_types(allow_any_order(iterable), lambda key: (key, None))
    _update_set(result := HashTable.allocate(SET), iterable)
    return result


@register_handler(SET_METHODS, "update")
def _update_set(table: HashTable, /, *iterables: Value) -> None:
    for iterable in iterables:
        _visit_rolled(allow_any_order(materialize_value(iterable)), table.insert_entry)


@register_handler(SET_METHODS, "union")
def _union(table: HashTable, /, *iterables: Value) -> HashTable:
    _update_set(result := create_set(table), *iterables)
    return result


def _filter_set(keeps_common: bool, table: HashTable, other: Value, /) -> Value:
    return call_source("filter_set", allow_any_order(table), _as_set(other), keeps_common)


def _filter_in_place(keeps_common: bool, table: HashTable, other: Value, /) -> None:
    removed = _filter_set(not keeps_common, table, other)
    visit_items(allow_any_order(removed), partial(table.remove_key, is_required=False))


def _as_set(iterable: Value) -> Value:
    with get_builder().containers.enter_path("operand"):
        return iterable if isinstance(iterable, HashTable) else create_set(iterable)


def _clear(table: HashTable, /) -> None:
    check_not_global(table.site, table.describe())
    table.site.require_usage(Usage.OVERWRITTEN)
    call_source("clear_table", table.lists, _INITIAL_SLOT_COUNT, table.get_size_check())


def _is_subset(first: Value, second: Value) -> Value:
    return call_source("has_none", allow_any_order(first), _as_set(second), False)


SET_METHODS.update(
    add=lambda table, key, /: table.insert_entry(key),
    discard=lambda table, key, /: table.remove_key(key, is_required=False),
    remove=lambda table, key, /: table.remove_key(key, is_required=True),
    pop=lambda table, /: _reject_set_order(),
    clear=_clear,
    copy=lambda table, /: create_set(table),
    intersection=partial(_filter_set, True),
    difference=partial(_filter_set, False),
    intersection_update=partial(_filter_in_place, True),
    difference_update=partial(_filter_in_place, False),
    issubset=lambda table, other, /: _is_subset(table, other),
    issuperset=lambda table, other, /: _is_subset(other, table),
    isdisjoint=lambda table, other, /: call_source("has_none", allow_any_order(other), table, True),
)


def create_dict(pairs: Value = (), kind: str = DICT) -> HashTable:
    """Return a new dict with the items of a dict, or with the (key, value) `pairs`."""
    _predict_types(_get_pairs(pairs), unpack_iterable)
    _update_dict(result := HashTable.allocate(kind), pairs)
    return result


@register_handler(DICT_METHODS, "update")
def _update_dict(table: HashTable, pairs: Value = (), /) -> None:
    def insert_pair(pair: Value) -> None:
        if len(items := unpack_iterable(pair)) != 2:
            raise KernelError(f"an item of a dict needs a key and a value, not {len(items)} values")
        table.insert_entry(*items)

    _visit_rolled(_get_pairs(pairs), insert_pair)


def _get_pairs(source: Value) -> Value:
    return (
        TableView(source, "items")
        if isinstance(source, HashTable) and source.kind != SET
        else source
    )


def _visit_rolled(iterable: Value, insert: Callable[[Value], None]) -> None:
    """Call `insert` on each item in one loop, also for a tuple, since an insertion is much code."""
    if isinstance(iterable, tuple) and len(iterable) > 1:
        with get_builder().containers.enter_path("literal"):
            iterable = build_stored_list(iterable)
    visit_items(iterable, insert)


@register_handler(DICT_METHODS, "get")
def _get(table: HashTable, key: Value, default: Value = None, /) -> Value:
    return call_source("get_value", table.lists, _check_key(key), default)


@register_handler(DICT_METHODS, "pop")
def _pop(table: HashTable, key: Value, /, *default: Value) -> Value:
    key = _check_key(key)
    if default:
        value = materialize_value(_get(table, key, default[0]))
    else:
        value = materialize_value(replace(table, kind=DICT).get_item(key))
    table.remove_key(key, is_required=False)
    return value


@register_handler(DICT_METHODS, "setdefault")
def _setdefault(table: HashTable, key: Value, default: Value = None, /) -> Value:
    check_not_global(table.site, table.describe())
    default = materialize_value(default)
    entry = call_source(
        "find_or_create",
        table.lists,
        _check_key(key),
        Function(lambda: default),
        table.get_size_check(),
    )
    return table.lists[1].get_item(entry)


@register_handler(DICT_METHODS, "copy")
def _copy(table: HashTable, /) -> HashTable:
    result = create_dict(table, table.python_type)
    result.site.default_factory = table.site.default_factory
    return result


DICT_METHODS.update(
    {name: partial(TableView, selector=name) for name in ("keys", "values", "items")},
    clear=_clear,
)


@register_function(DEFAULT_DICT)
def _defaultdict(default_factory: Value = None, pairs: Value = (), /) -> HashTable:
    result = create_dict(pairs, DEFAULT_DICT)
    result.site.default_factory = default_factory
    return result


@register_function(COUNTER)
def _counter(iterable: Value = (), /) -> HashTable:
    _update_counter(result := HashTable.allocate(COUNTER), iterable)
    return result


@register_handler(COUNTER_METHODS, "update")
def _update_counter(table: HashTable, iterable: Value = (), /) -> None:
    if isinstance(iterable, HashTable) and iterable.kind != SET:
        call_source("add_counts", table, iterable)
    else:
        call_source("count_items", table, iterable)


COUNTER_METHODS["most_common"] = lambda table, /, n=None: call_source("find_most_common", table, n)
COUNTER_METHODS["total"] = lambda table, /: call_source("sum_values", table)
