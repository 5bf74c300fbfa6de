"""`sort`, `argsort`, `partition` and `argpartition`, as functions and as methods."""

from functools import partial

import numpy as np

from compiler.errors import KernelError
from compiler.frontend.library.registry import (
    FUNCTIONS,
    METHODS,
    call_handler,
    register_function,
    register_handler,
)
from compiler.frontend.library.sources import get_library_function
from compiler.frontend.tensors.casts import as_flag, cast_tensor
from compiler.frontend.tensors.ir_builder import get_builder
from compiler.frontend.tensors.materialization import as_array, as_view, assign_array
from compiler.frontend.tensors.shapes import as_axes, as_axis, insert_unit_axes
from compiler.frontend.tensors.sorting import (
    argsort_rows,
    as_rows,
    move_last_axis,
    partition_rows,
    sort_rows,
)
from compiler.frontend.tensors.ufuncs import apply_numpy_ufunc
from compiler.frontend.tensors.values import (
    Tensor,
    Value,
    View,
    describe_value,
    from_affine,
    get_compute_type,
    get_dtype,
    is_array,
    is_integer,
)
from compiler.ir.dtypes import ITEM_SIZES, is_inexact

# A partition of a row that is at most this long may be a full sort.
_MAX_SORTED_LENGTH = 32


@register_function("numpy.sort")
def _sort(
    a: Value,
    axis: Value = -1,
    kind: Value = None,
    *,
    stable: Value = None,
    descending: Value = False,
) -> Tensor:
    array = as_array(a)
    rows, axis_index = _as_keys(array, axis, descending)
    ordered = sort_rows(rows, axis_index, _is_stable(kind, stable, descending))
    return _restore_values(ordered, array.scalar_type, descending)


@register_function("numpy.argsort", method=True)
def _argsort(
    a: Value,
    axis: Value = -1,
    kind: Value = None,
    *,
    stable: Value = None,
    descending: Value = False,
) -> Tensor:
    array = as_array(a)
    rows, axis_index = _as_keys(array, axis if array.shape else None, descending)
    return move_last_axis(argsort_rows(rows, _is_stable(kind, stable, descending)), axis_index)


def _partition(
    returns_indices: bool,
    /,
    a: Value,
    kth: Value,
    axis: Value = -1,
    kind: Value = "introselect",
    *,
    descending: Value = False,
) -> Tensor:
    array, ranks = as_array(a), as_array(kth)
    if kind != "introselect":
        raise KernelError("`kind` must be 'introselect'", exception_name="ValueError")
    if not is_integer(ranks.scalar_type) or len(ranks.shape) > 1:
        raise KernelError(f"`kth` must be one or several integers, not {describe_value(ranks)}")
    rows, axis_index = _as_keys(array, axis, descending)
    for rank in kth if isinstance(kth, tuple) else [kth]:
        check_rank = get_library_function("ordering_source", "_check_rank")
        check_rank.call(rank, tuple(map(from_affine, rows.shape)))
    ranks = cast_tensor(ranks if ranks.shape else insert_unit_axes(ranks, [0]), np.int64)
    if returns_indices:
        return move_last_axis(partition_rows(rows, ranks, True), axis_index)
    # For one rank of such a dtype, NumPy's vector code sorts a short row too.
    is_sorted = ranks.shape == (1,) and ITEM_SIZES[get_dtype(rows.scalar_type)] >= 4
    max_length = get_builder().get_max_size(rows.shape[-1])
    is_sorted = is_sorted and isinstance(max_length, int) and max_length <= _MAX_SORTED_LENGTH
    result = (
        sort_rows(rows, axis_index, False)
        if is_sorted
        else move_last_axis(partition_rows(rows, ranks, False), axis_index)
    )
    return _restore_values(result, array.scalar_type, descending)


FUNCTIONS["numpy.partition"] = partial(_partition, False)
FUNCTIONS["numpy.argpartition"] = METHODS["argpartition"] = partial(_partition, True)


@register_handler(METHODS, "sort")
def _sort_in_place(a: Value, /, axis: Value = -1, *args: Value, **keywords: Value) -> None:
    array = _as_target(a, axis)
    assign_array(array, call_handler("sort", _sort, array, axis, *args, **keywords))


@register_handler(METHODS, "partition")
def _partition_in_place(
    a: Value, /, kth: Value, axis: Value = -1, *args: Value, **keywords: Value
) -> None:
    array, handler = _as_target(a, axis), FUNCTIONS["numpy.partition"]
    assign_array(array, call_handler("partition", handler, array, kth, axis, *args, **keywords))


def _as_target(a: Value, axis: Value) -> View:
    if not is_array(a):
        raise KernelError(f"only an array can be sorted in place, not {describe_value(a)}")
    if axis is None:
        raise KernelError("`axis` must be an integer to sort in place", exception_name="TypeError")
    return as_view(a)


def _is_stable(kind: Value, stable: Value, descending: Value) -> bool:
    if kind is None:
        return as_flag(stable, "`stable`")
    if stable is not None or descending is not False:
        raise KernelError(
            "`kind` cannot be combined with `stable` or `descending`", exception_name="ValueError"
        )
    # As in NumPy, the first letter decides.
    if not (isinstance(kind, str) and kind[:1].lower() in ("q", "h", "m", "s")):
        raise KernelError(
            "`kind` must be 'quicksort', 'heapsort', 'mergesort' or 'stable'",
            exception_name="ValueError",
        )
    return kind[0].lower() in "ms"


def _as_keys(array: Tensor, axis: Value, descending: Value) -> tuple[Tensor, int]:
    """Return the rows of keys that ascend in the requested order, and their axis in the result."""
    rank = len(array.shape)
    axes = as_axes(None, rank) if axis is None else [as_axis(axis, rank)]
    rows = as_rows(array, axes)
    if rows.scalar_type is not np.float16:
        # NumPy has no routines for bfloat16. Those for float16 have their own order of ties.
        rows = cast_tensor(rows, get_compute_type(rows.scalar_type))
    return _reverse_order(rows, descending), 0 if axis is None else axes[0]


def _restore_values(keys: Tensor, scalar_type: type, descending: Value) -> Tensor:
    values = _reverse_order(keys, descending)
    return values if values.scalar_type is scalar_type else cast_tensor(values, scalar_type)


def _reverse_order(array: Tensor, descending: Value) -> Tensor:
    """If `descending`, map `array` to values of the opposite order. NaNs stay last, as in NumPy."""
    if not as_flag(descending, "`descending`"):
        return array
    ufunc = np.negative if is_inexact(get_dtype(array.scalar_type)) else np.invert
    result: Tensor = apply_numpy_ufunc(ufunc, array)
    return result
