"""`unique`, `isin` and the operations on sets, in the kernel language. See `composites.py`."""

from collections import namedtuple
from typing import Any

import numpy as np

from compiler.frontend.library.intrinsics import clamp_index, may_have_more_elements
from compiler.frontend.library.lookup_source import _create_edge_counter, _map_scalars

# `isin` compares every pair if one of its operands has at most this many elements.
_MAX_COMPARED_COUNT = 16
# `unique` sorts 16-bit integers if there are at most this many, and else counts them.
_MAX_SORTED_COUNT = 4096
# `isin` uses a table if it needs at most this many entries for each element.
_TABLE_ENTRIES_PER_ELEMENT = 6

_MODULE = "numpy.lib._arraysetops_impl"
UniqueAllResult = namedtuple(
    "UniqueAllResult", "values indices inverse_indices counts", module=_MODULE
)
UniqueCountsResult = namedtuple("UniqueCountsResult", "values counts", module=_MODULE)
UniqueInverseResult = namedtuple("UniqueInverseResult", "values inverse_indices", module=_MODULE)


def unique(
    ar: Any,
    return_index: Any = False,
    return_inverse: Any = False,
    return_counts: Any = False,
    axis: Any = None,
    *,
    equal_nan: Any = True,
    sorted: Any = True,
) -> Any:
    ar = np.asarray(ar)
    if axis is not None and np.moveaxis(ar, axis, 0).ndim > 1:
        results = _find_unique_slices(np.moveaxis(ar, axis, 0), axis)
    elif ar.dtype.kind in "biu" and (
        ar.itemsize == 1 or (ar.itemsize == 2 and may_have_more_elements(ar, _MAX_SORTED_COUNT))
    ):
        results = _count_values(ar)
    else:
        results = _find_unique_values(ar, return_index, return_inverse, equal_nan)
    flags = (True, return_index, return_inverse, return_counts)
    requested = [compute() for compute, flag in zip(results, flags, strict=True) if flag]
    return tuple(requested) if len(requested) > 1 else requested[0]


def unique_all(x: Any) -> Any:
    return UniqueAllResult(*unique(x, True, True, True, equal_nan=False))


def unique_counts(x: Any) -> Any:
    return UniqueCountsResult(*unique(x, return_counts=True, equal_nan=False))


def unique_inverse(x: Any) -> Any:
    return UniqueInverseResult(*unique(x, return_inverse=True, equal_nan=False))


def _count_values(ar: Any) -> Any:
    """Return functions for the four results of `unique`, from a table of all possible values."""
    offset = np.iinfo(ar.dtype).min if ar.dtype.kind == "i" else 0
    is_present = np.zeros(1 << 8 * ar.itemsize, bool)
    is_present[ar.astype(np.int64) - offset] = True
    entries = np.flatnonzero(is_present)

    def find_first_indices() -> Any:
        first_indices, flat = np.full(len(is_present), ar.size), np.ravel(ar)
        np.minimum.at(first_indices, flat.astype(np.int64) - offset, np.arange(len(flat)))
        return first_indices[entries]

    def count_occurrences() -> Any:
        counts = np.zeros(len(is_present), np.int64)
        np.add.at(counts, ar.astype(np.int64) - offset, 1)
        return counts[entries]

    return (
        lambda: (entries + offset).astype(ar.dtype),
        find_first_indices,
        lambda: np.asarray((np.cumsum(is_present) - 1)[ar.astype(np.int64) - offset]),
        count_occurrences,
    )


def _find_unique_values(ar: Any, return_index: Any, return_inverse: Any, equal_nan: Any) -> Any:
    order = np.argsort(ar, None, stable=return_index) if return_index or return_inverse else None
    ordered = np.sort(ar, None) if order is None else np.take(ar, order)
    is_first = np.ones(len(ordered), bool)
    is_first[1:] = (ordered[1:] != ordered[:-1]) & ~(np.isnan(ordered[:-1]) & bool(equal_nan))
    starts = np.flatnonzero(is_first)
    return lambda: ordered[starts], *_describe_runs(order, is_first, starts, ar.shape)


def _find_unique_slices(slices: Any, axis: Any) -> Any:
    rows = slices if slices.ndim == 2 else slices.reshape(len(slices), -1)
    order = np.lexsort(rows.T[::-1])
    ordered = rows[order]
    is_first = np.ones(len(order), bool)
    is_first[1:] = np.any(ordered[1:] != ordered[:-1], 1)
    starts = np.flatnonzero(is_first)
    return (
        lambda: np.moveaxis(slices[order[starts]], 0, axis),
        *_describe_runs(order, is_first, starts, order.shape),
    )


def _describe_runs(order: Any, is_first: Any, starts: Any, shape: Any) -> Any:
    """Return functions for the indices, the inverse of `shape` and the counts of `unique`."""

    def invert_order() -> Any:
        inverse = np.empty(len(order), np.int64)
        inverse[order] = np.cumsum(is_first) - 1
        return inverse.reshape(shape)

    return lambda: order[starts], invert_order, lambda: np.diff(np.append(starts, len(is_first)))


def isin(
    element: Any,
    test_elements: Any,
    assume_unique: Any = False,
    invert: Any = False,
    *,
    kind: Any = None,
) -> Any:
    element, tests = np.asarray(element), np.ravel(test_elements)
    are_integers = element.dtype.kind in "biu" and tests.dtype.kind in "biu"
    if kind not in ((None, "sort", "table") if are_integers else (None, "sort")):
        raise ValueError("`kind` must be None, 'sort' or, for integers, 'table'")
    if not may_have_more_elements(element, _MAX_COMPARED_COUNT):
        is_member = np.any(element[..., None] == tests, -1)
        return np.asarray(~is_member if invert else is_member)
    is_member = np.zeros(element.shape, bool)
    is_complex = "c" in (element.dtype.kind, tests.dtype.kind)
    if is_complex or not may_have_more_elements(tests, _MAX_COMPARED_COUNT):
        for test in tests:
            # Narrow elements need not be widened to be compared.
            narrowed = test.astype(element.dtype) if are_integers else test
            is_member |= (element == narrowed) & (narrowed == test)
    elif not (are_integers and _look_up_members(element, tests, is_member)):
        is_member[...] = _search_members(element, np.sort(tests))
    return ~is_member if invert else is_member


def _look_up_members(element: Any, tests: Any, is_member: Any) -> bool:
    """Fill `is_member` from a table, and return True, unless the range of `tests` is too wide."""
    tests = tests.astype(np.uint8) if tests.dtype.kind == "b" else tests
    limits = np.iinfo(tests.dtype)
    low, high = np.min(tests, initial=limits.max), np.max(tests, initial=limits.min)
    capacity = min(256 + _TABLE_ENTRIES_PER_ELEMENT * (element.size + len(tests)), 1 << 30)
    # Unsigned differences do not overflow.
    base = low.astype(np.uint64)
    span = np.maximum(low, high).astype(np.uint64) - base
    if tests.itemsize > 1 and span >= capacity:
        return False
    table = np.zeros(capacity if tests.itemsize > 1 else 256, bool)
    table[tests.astype(np.uint64) - base] = True
    is_member[...] = (
        table[np.minimum(element.astype(np.uint64) - base, span)]
        & (element >= low)
        & (element <= high)
    )
    return True


def _search_members(element: Any, ordered: Any) -> Any:
    count_preceding = _create_edge_counter(ordered, element.size)

    def is_member(value: Any) -> Any:
        count = count_preceding(value)
        return count > 0 and ordered[clamp_index(count - 1, len(ordered))] == value

    return _map_scalars(is_member, element, bool)


def union1d(ar1: Any, ar2: Any) -> Any:
    return unique(np.concatenate((ar1, ar2), None))


def setdiff1d(ar1: Any, ar2: Any, assume_unique: Any = False) -> Any:
    values = np.ravel(ar1) if assume_unique else unique(ar1)
    return values[isin(values, ar2, invert=True)]


def intersect1d(ar1: Any, ar2: Any, assume_unique: Any = False, return_indices: Any = False) -> Any:
    ar1, ar2 = np.asarray(ar1), np.asarray(ar2)
    dtype = np.result_type(ar1, ar2)
    if dtype.kind == "f" and ar1.dtype.kind in "iu" and ar2.dtype.kind in "iu":
        dtype = np.dtype(np.int64)
    if not return_indices:
        first = unique(ar1)
        return first[isin(first, ar2)].astype(dtype)
    (first, first_indices), (second, second_indices) = unique(ar1, True), unique(ar2, True)
    matches = np.flatnonzero(isin(first, second))
    positions = np.searchsorted(second, first[matches])
    return first[matches].astype(dtype), first_indices[matches], second_indices[positions]


def setxor1d(ar1: Any, ar2: Any, assume_unique: Any = False) -> Any:
    sets = (ar1, ar2) if assume_unique else (unique(ar1), unique(ar2))
    ordered = np.sort(np.concatenate(sets, None))
    is_boundary = np.ones(len(ordered) + 1, bool)
    is_boundary[1:-1] = ordered[1:] != ordered[:-1]
    return ordered[is_boundary[1:] & is_boundary[:-1]]
