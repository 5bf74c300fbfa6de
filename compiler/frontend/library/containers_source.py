"""Operations on stored lists and hash tables, in the kernel language.

A `table` is a tuple of lists whose indices are not checked. `keys` and `values` have an item for
each entry, and `slots` has indices of entries or -1, with linear probing. If keys may be removed,
`is_live` and `counts` follow: a flag for each entry, and as its only item the number of live ones.
A removed entry stays in its slot until the table is rebuilt.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from compiler.frontend.library.intrinsics import copy_list_item, require_value, resize_list

_HASH_MULTIPLIER = np.int64(-7046029254386353131)


def contains(items: Any, value: Any) -> Any:
    return any(item == value for item in items)


def find_index(items: Any, value: Any) -> Any:
    for index, item in enumerate(items):
        if item == value:
            return index
    raise ValueError("the value is not in the list")


def count_equal(items: Any, value: Any) -> Any:
    return sum(1 for item in items if item == value)


def remove_equal(items: Any, value: Any) -> None:
    del items[find_index(items, value)]


def compare_lists(first: Any, second: Any, is_equal: bool) -> Any:
    if len(first) != len(second):
        return not is_equal
    return all(left == right for left, right in zip(first, second, strict=False)) == is_equal


def reverse_list(items: Any) -> None:
    last = len(items) - 1
    for index in range(len(items) // 2):
        items[index], items[last - index] = items[last - index], items[index]


def overwrite_list(items: Any, new_items: Any) -> None:
    for index, item in enumerate(new_items):
        items[index] = item


def truncate_deque(items: Any, pop: Callable[[], Any]) -> None:
    while len(items) > items.maxlen:
        pop()


def find_sorted_order(columns: tuple[Any, ...], is_reversed: bool) -> Any:
    """Return the stable order of the rows of `columns`, of which the first is most significant."""
    order = np.arange(len(columns[0]))
    if is_reversed:
        order = order[::-1]
    for column in columns[::-1]:
        if column.dtype.kind not in "biu" and np.isnan(column).any():
            raise ValueError("cannot sort a list that has NaN, which has no order")
        order = order[np.argsort(column[order], kind="stable")]
    return order[::-1] if is_reversed else order


def find_extreme(items: Any, key: Any, is_max: bool, defaults: tuple[Any, ...]) -> Any:
    """Return `max` or `min` of `items`. `defaults` has the result for no items, or is empty."""
    best: Any = None
    best_score: Any = None
    for item in items:
        score = item if key is None else key(item)
        if best_score is None or (score > best_score if is_max else score < best_score):
            best, best_score = item, score
    if best_score is None:
        if defaults:
            return defaults[0]
        raise ValueError("an empty sequence has no extreme")
    return require_value(best)


def _hash_key(key: Any, state: Any) -> Any:
    if isinstance(key, tuple):
        for part in key:
            state = _hash_key(part, state)
        return state
    state = (state + np.int64(key)) * _HASH_MULTIPLIER
    return state ^ (state >> 32)


def _get_first_slot(slots: Any, key: Any) -> Any:
    return _hash_key(key, np.int64(0)) & (len(slots) - 1)


def _find_slot(table: tuple[Any, ...], key: Any) -> Any:
    """Return the slot of the entry of `key`, or else the free slot for it."""
    keys, slots = table[0], table[2]
    slot = _get_first_slot(slots, key)
    while slots[slot] >= 0 and keys[slots[slot]] != key:
        slot = (slot + 1) & (len(slots) - 1)
    return slot


def _get_entry(table: tuple[Any, ...], slot: int) -> Any:
    """Return the live entry in `slot`, or -1."""
    entry = table[2][slot]
    return entry if len(table) == 3 or (entry >= 0 and table[3][entry]) else -1


def _reset_slots(slots: Any, slot_count: int) -> None:
    resize_list(slots, slot_count)
    for slot in range(len(slots)):
        slots[slot] = -1


def _compact_entries(keys: Any, values: Any, is_live: Any) -> None:
    count = 0
    for entry in range(len(keys)):
        if is_live[entry]:
            if count < entry:
                for column in (keys, values, is_live):
                    copy_list_item(column, count, entry)
            count += 1
    for column in (keys, values, is_live):
        resize_list(column, count)


def _rebuild_table(table: tuple[Any, ...]) -> None:
    """Drop the removed entries, and fill at most a quarter of the slots."""
    keys, slots = table[0], table[2]
    if len(table) > 3:
        _compact_entries(keys, table[1], table[3])
    _reset_slots(slots, 2 * len(slots) if 4 * len(keys) > len(slots) else len(slots))
    for entry in range(len(keys)):
        slot = _get_first_slot(slots, keys[entry])
        while slots[slot] >= 0:
            slot = (slot + 1) & (len(slots) - 1)
        slots[slot] = entry


def _add_entry(table: tuple[Any, ...], slot: int, key: Any) -> None:
    """Add an entry as the last one. The caller must set its value."""
    keys, values, slots = table[0], table[1], table[2]
    slots[slot] = len(keys)
    keys.append(key)
    resize_list(values, len(keys))
    if len(table) > 3:
        table[3].append(True)
        table[4][0] += 1
    if 2 * len(keys) >= len(slots):
        _rebuild_table(table)


def has_key(table: tuple[Any, ...], key: Any) -> Any:
    return _get_entry(table, _find_slot(table, key)) >= 0


def find_existing(table: tuple[Any, ...], key: Any) -> Any:
    entry = _get_entry(table, _find_slot(table, key))
    if entry < 0:
        raise KeyError("the key is not in the dict or the set")
    return entry


def get_value(table: tuple[Any, ...], key: Any, default: Any) -> Any:
    entry = _get_entry(table, _find_slot(table, key))
    return table[1][entry] if entry >= 0 else default


def find_or_create(
    table: tuple[Any, ...],
    key: Any,
    create_value: Callable[[], Any],
    check_size_change: Callable[[], None],
) -> Any:
    entry = _get_entry(table, _find_slot(table, key))
    if entry < 0:
        # The factory may change the table, so the slot is found again.
        entry = set_entry(table, key, create_value(), check_size_change)
    return entry


def set_entry(
    table: tuple[Any, ...], key: Any, value: Any, check_size_change: Callable[[], None]
) -> Any:
    slot = _find_slot(table, key)
    entry = _get_entry(table, slot)
    if entry < 0:
        check_size_change()
        _add_entry(table, slot, key)
        entry = len(table[0]) - 1
    table[1][entry] = value
    return entry


def remove_key(
    table: tuple[Any, ...], key: Any, is_required: bool, check_size_change: Callable[[], None]
) -> None:
    entry = find_existing(table, key) if is_required else _get_entry(table, _find_slot(table, key))
    if entry >= 0:
        check_size_change()
        table[3][entry] = False
        table[4][0] -= 1


def drop_removed_entries(table: tuple[Any, ...]) -> None:
    if table[4][0] < len(table[0]):
        _rebuild_table(table)


def clear_table(
    table: tuple[Any, ...], slot_count: int, check_size_change: Callable[[], None]
) -> None:
    keys, values, slots, is_live, counts = table
    if counts[0]:
        check_size_change()
    for column in (keys, values, is_live):
        resize_list(column, 0)
    _reset_slots(slots, slot_count)
    counts[0] = 0


def filter_set(keys: Any, other: Any, keeps_common: bool) -> Any:
    return {key for key in keys if (key in other) == keeps_common}


def has_none(keys: Any, other: Any, is_common: bool) -> Any:
    return not any((key in other) == is_common for key in keys)


def compare_sets(keys: Any, other: Any, is_equal: bool) -> Any:
    return (len(keys) == len(other) and has_none(keys, other, False)) == is_equal


def count_items(counter: Any, items: Any) -> None:
    for item in items:
        counter[item] += 1


def add_counts(counter: Any, other: Any) -> None:
    for key, count in other.items():
        counter[key] += count


def find_most_common(counter: Any, count: int | None) -> Any:
    pairs = sorted(counter.items(), key=lambda pair: pair[1], reverse=True)
    return pairs if count is None else pairs[: max(count, 0)]


def sum_values(counter: Any) -> Any:
    return sum(counter.values())
