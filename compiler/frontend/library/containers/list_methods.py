"""The methods of lists and deques, and `sorted`."""

from dataclasses import replace
from functools import partial, reduce
from operator import getitem

from compiler.errors import KernelError
from compiler.frontend.library.containers.array_conversion import join_items
from compiler.frontend.library.containers.hash_tables import allow_any_order
from compiler.frontend.library.containers.item_types import ItemType, ScalarItem, TupleItem
from compiler.frontend.library.containers.lists import (
    DEQUE_METHODS,
    LIST_METHODS,
    MAX_STATIC_LENGTH,
    StoredList,
    build_stored_list,
    call_source,
    change_static_list,
    copy_to_list,
    create_list,
    edit_static_list,
    needs_storage,
    request_storage,
)
from compiler.frontend.library.iteration import to_iterable, unpack_iterable, visit_items
from compiler.frontend.library.registry import (
    METHODS,
    Handler,
    call_value,
    register_function,
    register_handler,
)
from compiler.frontend.tensors.casts import as_constant, as_flag
from compiler.frontend.tensors.container_sites import Usage
from compiler.frontend.tensors.data_sizes import as_data_size
from compiler.frontend.tensors.indexing import resolve_slice
from compiler.frontend.tensors.ir_builder import get_builder
from compiler.frontend.tensors.materialization import as_array, materialize_value
from compiler.frontend.tensors.shapes import build_min, insert_unit_axes
from compiler.frontend.tensors.values import (
    IterationGrid,
    IterationRange,
    List,
    Tensor,
    Value,
    get_dtype,
    get_shape,
)
from compiler.ir.affine import Affine, as_size
from compiler.ir.dtypes import COMPLEX

type AnyList = List | StoredList

_SHIFTED = Usage.RESIZED | Usage.OVERWRITTEN


@register_handler(LIST_METHODS, "append")
def _append(items: AnyList, value: Value, /) -> None:
    if isinstance(items, StoredList):
        return items.append_item(value)
    change_static_list(items, Usage.RESIZED, value)
    value = materialize_value(value)
    edit_static_list(items, lambda target: target.append(value))


@register_handler(LIST_METHODS, "extend")
def _extend(items: AnyList, values: Value, /) -> None:
    if isinstance(items, StoredList):
        return visit_items(materialize_value(values), items.append_item)
    if not _has_static_length(values):
        request_storage(items, Usage.RESIZED)
    new_items = materialize_value(unpack_iterable(values))
    change_static_list(items, Usage.RESIZED, *new_items)
    edit_static_list(items, lambda target: target.extend(new_items))


def _has_static_length(values: Value) -> bool:
    if isinstance(values, IterationGrid):
        return False
    length = (items := to_iterable(values)).stop - items.start
    return items.prefers_unrolling or (length.is_constant and length.constant <= MAX_STATIC_LENGTH)


@register_handler(LIST_METHODS, "pop")
def _pop(items: AnyList, index: Value = -1, /) -> Value:
    is_first, is_last = (type(index) is int and index == end for end in (0, -1))
    usage = _SHIFTED | Usage.POPS_FRONT if is_first else _SHIFTED
    if isinstance(items, List):
        (request_storage if needs_storage(index) else change_static_list)(items, usage)
        position = as_constant(index, "the index of a list")
        return edit_static_list(items, lambda target: target.pop(position))
    items.prepare_change(usage)
    message = f"pop from an empty {items.describe().removeprefix('a ')}"
    resolved = items.resolve_index(
        index, message if is_first or is_last else "pop index out of range"
    )
    value = materialize_value(items.load_item(resolved))
    if is_first:
        items.drop_first_item()
    elif is_last:
        items.write_length(resolved)
    else:
        items.remove_index(resolved)
    return value


@register_handler(LIST_METHODS, "insert")
def _insert(items: AnyList, index: Value, value: Value, /) -> None:
    if isinstance(items, List):
        (request_storage if needs_storage(index) else change_static_list)(items, _SHIFTED, value)
        position, value = as_constant(index, "the index of a list"), materialize_value(value)
        edit_static_list(items, lambda target: target.insert(position, value))
        return
    items.prepare_change(_SHIFTED, value)
    value, length = materialize_value(value), items.read_length()
    map_position, _ = resolve_slice(slice(index, None), as_size(length))
    start = build_min(map_position(Affine()), length)
    items.reserve_items(length + 1)
    items.move_items(start + 1, start, length - start)
    items.store_item(start, value)
    items.write_length(length + 1)


@register_handler(LIST_METHODS, "clear")
def _clear(items: AnyList, /) -> None:
    if isinstance(items, List):
        change_static_list(items, _SHIFTED)
        edit_static_list(items, list.clear)
    else:
        items.prepare_change(_SHIFTED)
        items.write_length(0)


@register_handler(LIST_METHODS, "reverse")
def _reverse(items: AnyList, /) -> None:
    if isinstance(items, List):
        change_static_list(items, Usage.OVERWRITTEN)
        edit_static_list(items, list.reverse)
    else:
        call_source("reverse_list", items)


@register_handler(LIST_METHODS, "sort")
def _sort(items: AnyList, /, *, key: Value = None, reverse: Value = False) -> None:
    call_source("overwrite_list", items, _sorted(items, key=key, reverse=reverse))


LIST_METHODS["copy"] = lambda items, /: copy_to_list(items)
LIST_METHODS["index"] = lambda items, value, /: call_source("find_index", items, value)
LIST_METHODS["count"] = lambda items, value, /: call_source("count_equal", items, value)
LIST_METHODS["remove"] = lambda items, value, /: call_source("remove_equal", items, value)


@register_handler(METHODS, "tolist")
def _convert_to_list(array: Value, /) -> Value:
    if not get_shape(array):
        return METHODS["item"](array)
    rows = to_iterable(array)

    def convert_row(index: Affine) -> Value:
        with get_builder().containers.enter_path("row"):
            return _convert_to_list(rows.item(index))

    return copy_to_list(replace(rows, item=convert_row))


@register_function("builtins.sorted")
def _sorted(iterable: Value, /, *, key: Value = None, reverse: Value = False) -> Value:
    is_reversed, containers = as_flag(reverse, "`reverse`"), get_builder().containers
    if (
        key is None
        and isinstance(iterable, tuple)
        and all(isinstance(item, int | float) and item == item for item in iterable)
    ):
        return create_list(sorted(iterable, reverse=is_reversed))
    with containers.enter_path("items"):
        items = keys = build_stored_list(iterable if key else allow_any_order(iterable))
    if key is not None:
        source = items.get_iterable()
        with containers.enter_path("keys"):
            keys = build_stored_list(
                replace(source, item=lambda index: call_value(key, source.item(index)))
            )
    if not (key_type := keys.storage.items.item_type):
        return create_list(())
    columns = tuple(
        join_items(keys, partial(_select_component, path)) for path in _find_key_paths(key_type)
    )
    order = to_iterable(call_source("find_sorted_order", columns, is_reversed))

    def get_item(position: Affine) -> Value:
        index = as_data_size(order.item(position).element(()))
        return items.load_item(Affine.from_value(index))

    return build_stored_list(IterationRange(Affine(), items.read_length(), get_item))


def _find_key_paths(key_type: ItemType) -> list[tuple[int, ...]]:
    """Return the indices that lead to each scalar of a sort key, in order of significance."""
    if isinstance(key_type, ScalarItem) and get_dtype(key_type.scalar.scalar_type) not in COMPLEX:
        return [()]
    if not (isinstance(key_type, TupleItem) and key_type.items):
        raise KernelError(
            "only real numbers, and tuples of them, can be compared in a sort",
            hint="Pass a `key=` that returns a number.",
        )
    return [
        (index, *path)
        for index, item in enumerate(key_type.items)
        for path in _find_key_paths(item)
    ]


def _select_component(path: tuple[int, ...], key: Value) -> Tensor:
    return insert_unit_axes(as_array(reduce(getitem, path, key)), [0])


@register_function("collections.deque")
def _deque(iterable: Value = (), maxlen: Value = None) -> StoredList:
    max_length = None if maxlen is None else as_constant(maxlen, "`maxlen`")
    if max_length is not None and max_length < 0:
        get_builder().emit_raise("ValueError", "maxlen must be non-negative")
    get_builder().containers.get_site().usage |= _SHIFTED | Usage.POPS_FRONT
    items = build_stored_list(iterable, ("deque", max_length))
    _truncate_deque(items, "popleft")
    return items


def _truncate_deque(items: StoredList, method_name: str) -> None:
    if items.max_length is not None:
        call_source("truncate_deque", items, items.get_attribute(method_name))


def _add_to_deque(add: Handler, method_name: str, items: StoredList, value: Value, /) -> None:
    add(items, value)
    _truncate_deque(items, method_name)


def _prepend(items: StoredList, value: Value, /) -> None:
    _insert(items, 0, value)


DEQUE_METHODS.update(
    {name: LIST_METHODS[name] for name in ("clear", "reverse", "index", "count", "remove")},
    append=partial(_add_to_deque, _append, "popleft"),
    extend=partial(_add_to_deque, _extend, "popleft"),
    appendleft=partial(_add_to_deque, _prepend, "pop"),
    pop=lambda items, /: _pop(items),
    popleft=lambda items, /: _pop(items, 0),
    copy=lambda items, /: _deque(items, items.max_length),
)
