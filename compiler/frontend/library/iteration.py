"""Iterables: ranges, arrays, tuples, and combinators such as `zip` and `enumerate`."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import reduce

import numpy as np

from compiler.errors import KernelError
from compiler.frontend.library.registry import FUNCTIONS, register_function
from compiler.frontend.tensors import indexing
from compiler.frontend.tensors.branch_merge import merge_values
from compiler.frontend.tensors.casts import (
    MAX_LOOP_BOUND,
    as_affine,
    as_bound,
    as_constant,
    as_flag,
    as_integer_expr,
    as_truth_value,
)
from compiler.frontend.tensors.container_identity import Container, refresh_lists
from compiler.frontend.tensors.heap import take_snapshots
from compiler.frontend.tensors.ir_builder import get_builder
from compiler.frontend.tensors.materialization import (
    as_array,
    as_result,
    as_view,
    copy_array,
    create_constant_array,
    materialize_value,
)
from compiler.frontend.tensors.operators import apply_operator
from compiler.frontend.tensors.optional_values import require_value
from compiler.frontend.tensors.shapes import (
    as_tuple,
    build_max,
    decide_min,
    reindex_array,
)
from compiler.frontend.tensors.values import (
    INT64_RANGE,
    NUMBER_TYPES,
    Index,
    IterationGrid,
    IterationRange,
    List,
    MaybeNone,
    NamedTuple,
    Object,
    Tensor,
    Unknown,
    Unreachable,
    Value,
    create_scalar,
    describe_value,
    from_affine,
    is_array,
)
from compiler.ir.affine import Affine, build_equality_conditions, minimum


def to_iterable(value: Value) -> IterationRange:
    """Return `value` as an iterable with an index range. An array yields its rows."""
    if isinstance(value, IterationRange):
        return value
    if isinstance(value, Object):
        return to_iterable(value.get_iterable())
    if isinstance(value, MaybeNone):
        return to_iterable(require_value(value))
    if isinstance(value, tuple | str):

        def get_item(position: Affine) -> Value:
            if isinstance(value, List) and value.identity:
                get_builder().containers.mark_iterated(value.identity)
            return index_sequence(refresh_lists(value), from_affine(position))

        return IterationRange(Affine(), Affine(len(value)), get_item, prefers_unrolling=True)
    if is_array(value) and value.shape:
        array = as_view(value)

        def get_row(position: Affine) -> Tensor:
            return as_result(reindex_array(array, array.shape[1:], (position,).__add__))

        return IterationRange(Affine(), Affine.from_value(array.shape[0]), get_row)
    raise KernelError(
        f"cannot loop over {describe_value(value)}", hint="Loop over a range, an array or a tuple."
    )


def get_iterable_length(items: IterationRange) -> Affine:
    return build_max(items.stop - items.start, Affine())


def unpack_iterable(value: Value) -> tuple[Value, ...]:
    """Return all items of `value`, whose length must be a compile-time constant."""
    if isinstance(value, tuple):
        return tuple(value)
    if isinstance(value, Container):
        value = value.get_unpacked_iterable()
    items = to_iterable(value)
    get_builder().count_steps(
        count := as_constant(get_iterable_length(items), "the number of items")
    )
    with get_builder().containers.track_iteration():
        return tuple(items.item(items.start + n) for n in range(count))


def visit_items(iterable: Value, visit: Callable[[Value], object]) -> None:
    """Call `visit` on each item, in a loop that carries no variable unless it is a tuple's."""
    if isinstance(iterable, IterationGrid):
        return _visit_grid(iterable, (), visit)
    builder, items = get_builder(), to_iterable(iterable)
    if items.prefers_unrolling and (items.stop - items.start).is_constant:
        for item in unpack_iterable(iterable):
            visit(item)
        return None
    with (
        builder.enter_loop("item", items.start, items.stop) as index,
        builder.allow_early_exit(),
        suppress(Unreachable),
    ):
        with builder.containers.track_iteration():
            item = items.item(index)
        visit(item)
    return None


def _visit_grid(
    grid: IterationGrid, outer_items: tuple[Value, ...], visit: Callable[[Value], object]
) -> None:
    if len(outer_items) == len(grid.axes):
        visit(grid.item(outer_items))
    else:
        visit_items(
            grid.axes[len(outer_items)], lambda item: _visit_grid(grid, (*outer_items, item), visit)
        )


def index_sequence(items: tuple[Value, ...] | str, key: Value) -> Value:
    """Return `items[key]`. A run-time `key` needs items of one type."""
    if isinstance(key, slice):
        bounds = [
            bound if bound is None else as_constant(bound, "a slice")
            for bound in (key.start, key.stop, key.step)
        ]
        if bounds[2] == 0:
            raise KernelError("a slice's step cannot be zero")
        selected = items[slice(*bounds)]
        return selected if isinstance(items, NamedTuple) else type(items)(selected)
    if isinstance(key, Tensor | Index) and is_homogeneous_numeric(numbers := tuple(items)):
        scalar_type = type(numbers[0])
        element = create_constant_array(np.array(numbers, scalar_type)).element(
            (indexing.normalize_index(key, len(numbers)),)
        )
        return create_scalar(
            element,
            scalar_type,
            limits=(min(numbers), max(numbers)) if scalar_type is int else INT64_RANGE,
        )
    is_from_data = isinstance(key, Tensor) or (isinstance(key, Index) and key.value.opaques)
    if is_from_data and items and get_builder().allows_data_sizes:
        position = indexing.normalize_index(key, len(items))
        options = tuple(map(take_snapshots, items))
        if not isinstance(item := _select_item(options, position), Unknown):
            return item
    index = as_constant(key, "the index of a tuple or list that is not all numbers of one type")
    if not -len(items) <= index < len(items):
        get_builder().emit_raise(
            "IndexError", f"index {index} is out of range for {len(items)} items"
        )
    return items[index]


def _select_item(items: tuple[Value, ...], position: Affine) -> Value:
    """Return `items[position]` by a binary search, or `Unknown` if the items differ in type."""
    if len(items) == 1:
        return items[0]
    middle = len(items) // 2
    second = _select_item(items[middle:], position - middle)
    return merge_values(position - middle, second, _select_item(items[:middle], position))


def is_homogeneous_numeric(items: tuple[Value, ...]) -> bool:
    """Return whether `items` are numbers of one type that a constant array can hold."""
    return len(set(map(type, items))) == 1 and all(
        isinstance(item, NUMBER_TYPES) and (type(item) is not int or abs(item) < MAX_LOOP_BOUND)
        for item in items
    )


@register_function("builtins.range", "numba.prange")
def build_range(first: Value, second: Value = None, step: Value = 1, /) -> IterationRange:
    """Return the iterable of `range(first)` or `range(first, second, step)`."""
    start, stop = (0, first) if second is None else (first, second)
    stride, origin = as_affine(step), as_affine(start)
    if origin is None or abs(origin.constant) >= MAX_LOOP_BOUND:
        start = materialize_value(create_scalar(as_integer_expr(start, "a loop's start"), int))
        is_start_in_range = as_truth_value(
            apply_operator("less", apply_operator("absolute", start), MAX_LOOP_BOUND)
        )
        get_builder().emit_check(
            is_start_in_range, "OverflowError", "a loop cannot start beyond 2**56"
        )
    low, high = as_bound(start, "a loop's start"), as_bound(stop, "a loop's end")
    if stride is not None and stride.is_invariant:
        stride = Affine(get_builder().sizes.fix_size(stride))
    if stride == Affine(1):
        return IterationRange(low, high, from_affine)
    if stride is not None and stride.is_constant and stride.constant:
        count = -((low - high) // stride.constant)
        return IterationRange(
            Affine(), count, lambda position: from_affine(low + position * stride.constant)
        )
    step = materialize_value(create_scalar(as_integer_expr(step, "a loop's step"), int))
    get_builder().emit_check(
        stride != Affine() and as_truth_value(step), "ValueError", "a loop's step cannot be zero"
    )
    count = as_bound(
        apply_operator("negative", apply_operator("floor_divide", from_affine(low - high), step)),
        "a loop's length",
    )

    def get_item(position: Affine) -> Value:
        return apply_operator(
            "add", from_affine(low), apply_operator("multiply", from_affine(position), step)
        )

    return IterationRange(Affine(), count, get_item)


@register_function("builtins.reversed")
def _reversed(sequence: Value, /) -> IterationRange:
    items = to_iterable(sequence)
    last = items.stop - 1
    return IterationRange(
        Affine(),
        items.stop - items.start,
        lambda position: items.item(last - position),
        prefers_unrolling=items.prefers_unrolling,
        is_iterator=True,
    )


@register_function("builtins.enumerate")
def _enumerate(iterable: Value, start: Value = 0) -> IterationRange:
    items, first = to_iterable(iterable), materialize_value(start)

    def get_item(position: Affine) -> Value:
        return apply_operator("add", from_affine(position - items.start), first), items.item(
            position
        )

    return replace(items, item=get_item, is_iterator=True)


@register_function("builtins.zip")
def _zip(first: Value, /, *others: Value, strict: Value = False) -> IterationRange:
    iterables = list(map(to_iterable, (first, *others)))
    lengths = list(map(get_iterable_length, iterables))
    for length in lengths if as_flag(strict, "`strict`") else ():
        get_builder().emit_check(
            minimum(Affine(), *build_equality_conditions(length, lengths[0])),
            "ValueError",
            "the lengths differ",
        )
    return IterationRange(
        Affine(),
        reduce(decide_min, lengths),
        lambda position: tuple(items.item(items.start + position) for items in iterables),
        prefers_unrolling=any(items.prefers_unrolling for items in iterables),
        is_iterator=True,
    )


@register_function("itertools.product")
def _product(first: Value, /, *others: Value, repeat: Value = 1) -> IterationGrid:
    axes = [
        materialize_value(copy_array(iterable)) if is_array(iterable) else iterable
        for iterable in (first, *others)
    ]
    return IterationGrid(tuple(map(to_iterable, axes)) * min(32, as_constant(repeat, "`repeat`")))


@register_function("numpy.ndindex")
def _ndindex(first: Value, /, *others: Value) -> IterationGrid:
    return IterationGrid(tuple(map(build_range, (*as_tuple(first), *others))))


@register_function("numpy.ndenumerate")
def _ndenumerate(arr: Value) -> IterationGrid:
    array = as_view(as_array(arr))
    axes = tuple(build_range(from_affine(size)) for size in array.shape)
    return IterationGrid(axes, lambda index: (index, indexing.read_subscript(array, index)))


@register_function("builtins.len")
def _len(sized: Value, /) -> Value:
    if isinstance(sized, Object):
        return sized.get_length()
    if isinstance(sized, Tensor) and sized.shape:
        return from_affine(sized.shape[0])
    return from_affine(get_iterable_length(to_iterable(sized)))


FUNCTIONS["builtins.tuple"] = lambda iterable=(), /: unpack_iterable(iterable)
FUNCTIONS["builtins.slice"] = lambda first, /, *others: slice(first, *others[:2])
