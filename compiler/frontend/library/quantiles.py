"""Medians, quantiles and percentiles, and their forms that omit NaNs."""

from collections.abc import Callable
from functools import partial

import numpy as np

from compiler.errors import KernelError
from compiler.frontend.library.elementwise import store_result
from compiler.frontend.library.registry import FUNCTIONS
from compiler.frontend.library.sources import get_library_function
from compiler.frontend.tensors.casts import as_flag, as_tensor, cast_tensor
from compiler.frontend.tensors.index_arithmetic import as_index_expr
from compiler.frontend.tensors.ir_builder import get_builder
from compiler.frontend.tensors.materialization import (
    allocate_array,
    as_array,
    as_result,
    as_view,
    fill_array,
    materialize_value,
)
from compiler.frontend.tensors.operators import apply_operator
from compiler.frontend.tensors.shapes import as_axes, insert_unit_axes, reindex_array
from compiler.frontend.tensors.sorted_rows import enter_sorted_rows
from compiler.frontend.tensors.sorting import as_rows
from compiler.frontend.tensors.ufuncs import (
    apply_numpy_ufunc,
    build_ufunc_expr,
    build_where,
    map_elements,
)
from compiler.frontend.tensors.values import (
    Function,
    Shape,
    Tensor,
    Value,
    create_scalar,
    from_affine,
    get_compute_type,
    get_dtype,
    get_scalar_type,
    is_integer,
    is_scalar,
    promote_types,
)
from compiler.ir.affine import Affine
from compiler.ir.dtypes import COMPLEX, FLOATS, is_inexact
from compiler.ir.expressions import build_const, build_or
from compiler.ir.nodes import Expr

# These methods select one element.
_DISCRETE_METHODS = ("inverted_cdf", "closest_observation", "lower", "higher", "nearest")
# More quantiles than this are computed in a loop, from a full sort.
_MAX_UNROLLED_QUANTILES = 8


def _call_formula(name: str, /, *args: Value) -> Value:
    return get_library_function("quantile_source", name).call(*args)


def _compute_median(
    omits_nans: bool,
    /,
    a: Value,
    axis: Value = None,
    out: Value = None,
    overwrite_input: Value = False,
    keepdims: Value = False,
) -> Value:
    array = as_array(a)
    result_type = _get_inexact_type(array.scalar_type)
    compute = partial(_call_formula, "compute_median", get_compute_type(result_type))
    result = _reduce_sorted_rows(compute, array, axis, keepdims, omits_nans, result_type, ())
    return store_result(out, result)


def _compute_quantiles(
    scale: int,
    omits_nans: bool,
    /,
    a: Value,
    q: Value,
    axis: Value = None,
    out: Value = None,
    overwrite_input: Value = False,
    method: Value = "linear",
    keepdims: Value = False,
) -> Value:
    """Return the quantiles `q / scale` of `a`."""
    array, q_array = as_array(a), as_array(q)
    if not isinstance(method, str):
        raise KernelError("`method` must be a string")
    # NumPy's formulas stay in integers if `q` does, and a Python number does not widen the result.
    is_integral = scale == 1 and is_integer(q_array.scalar_type)
    is_weak = is_scalar(q) and get_scalar_type(q) in (int, float)
    is_discrete = method in _DISCRETE_METHODS or (is_integral and method == "linear")
    if is_integral and not (is_discrete or is_weak):
        raise KernelError(f"`q` must hold floats for the method {method!r}", hint="Write `1.0`.")
    q_type = _get_inexact_type(q_array.scalar_type)
    result_type = (
        array.scalar_type
        if is_discrete
        else _get_inexact_type(array.scalar_type)
        if is_weak
        else promote_types(array.scalar_type, q_type)
    )
    is_unrolled = isinstance(q, tuple) and len(q_array.shape) == 1
    is_unrolled = is_unrolled and 0 < len(q) <= _MAX_UNROLLED_QUANTILES
    index_type = np.float32 if q_type is np.float32 else np.float64
    fractions = tuple(
        _call_formula("convert_to_fraction", item, scale, index_type)
        for item in (q if is_unrolled else [q if is_scalar(q) else as_result(q_array)])
    )
    if not (omits_nans and is_inexact(get_dtype(result_type))):
        for reduced_axis in as_axes(axis, len(array.shape)):
            get_builder().emit_check(
                Affine.from_value(array.shape[reduced_axis]) - 1,
                "IndexError",
                "a quantile of no elements has no value",
            )

    def compute(count: Value, take: Value) -> Value:
        values = (
            _call_formula("select_quantiles", fractions, method, count, take)
            if is_discrete
            else _call_formula("interpolate_quantiles", fractions, method, result_type, count, take)
        )
        return values if is_unrolled else values[0]

    return store_result(
        out,
        _reduce_sorted_rows(compute, array, axis, keepdims, omits_nans, result_type, q_array.shape),
    )


for _prefix, _omits_nans in (("numpy.", False), ("numpy.nan", True)):
    FUNCTIONS[f"{_prefix}median"] = partial(_compute_median, _omits_nans)
    FUNCTIONS[f"{_prefix}quantile"] = partial(_compute_quantiles, 1, _omits_nans)
    FUNCTIONS[f"{_prefix}percentile"] = partial(_compute_quantiles, 100, _omits_nans)


def _get_inexact_type(scalar_type: type) -> type:
    if get_dtype(scalar_type) in COMPLEX:
        raise KernelError(
            "medians and quantiles need real numbers", hint="Take `.real`, `.imag` or `abs`."
        )
    return scalar_type if is_inexact(get_dtype(scalar_type)) else np.float64


def _reduce_sorted_rows(
    compute: Callable[[Value, Value], Value],
    array: Tensor,
    axis: Value,
    keepdims: Value,
    omits_nans: bool,
    result_type: type,
    leading_shape: Shape,
) -> Tensor:
    """Reduce `array` along `axis` by `compute(count, take)`, which has the shape `leading_shape`.

    `count` is the number of elements, and `take(*ranks)` returns those of the given ranks, clamped
    to `count`. A row gives NaN if it has no element, or has a NaN that is not omitted.
    """
    axes = as_axes(axis, len(array.shape))
    rows = as_rows(array, axes)
    rows = cast_tensor(rows, get_compute_type(rows.scalar_type))
    is_float, length = get_dtype(rows.scalar_type) in FLOATS, rows.shape[-1]
    result = allocate_array((*leading_shape, *rows.shape[:-1]), result_type)
    with enter_sorted_rows(rows, omits_nans) as row:
        count = from_affine(length)
        if is_float and omits_nans:
            difference = build_ufunc_expr("subtract", as_index_expr(length), row.nan_tally)
            count = materialize_value(create_scalar(difference, np.int64))
        last_rank = materialize_value(apply_operator("subtract", count, 1))

        def take_ranks(*ranks: Value) -> Value:
            bounded = [apply_numpy_ufunc(np.minimum, rank, last_rank) for rank in ranks]
            return tuple(cast_tensor(item, array.scalar_type) for item in row.take_ranks(bounded))

        values = compute(count, Function(take_ranks))
        is_undefined = as_tensor(apply_operator("equal", count, 0)).element(())
        if is_float and not omits_nans:
            is_never_empty = is_undefined == build_const(False, "bool")
            is_undefined = (
                row.nan_tally if is_never_empty else build_or(is_undefined, row.nan_tally)
            )
        # Separate stores of scalars leave the loop over the rows innermost.
        is_sequence = isinstance(values, tuple)
        for position, value in enumerate(values if is_sequence else [values]):
            prefix = (Affine(position),) if is_sequence else ()
            target = reindex_array(
                result,
                leading_shape[len(prefix) :],
                lambda index, prefix=prefix: (*prefix, *index, *row.index),  # type: ignore[misc]
            )
            fill_array(as_view(target), _replace_by_nan(value, result_type, is_undefined))
    if as_flag(keepdims, "`keepdims`"):
        return as_result(insert_unit_axes(result, [len(leading_shape) + one for one in axes]))
    return as_result(result)


def _replace_by_nan(value: Value, result_type: type, condition: Expr) -> Tensor:
    converted, dtype = cast_tensor(value, result_type), get_dtype(result_type)
    if not is_inexact(dtype):
        return converted
    nan = build_const(np.nan, dtype)
    return map_elements([converted], result_type, lambda x: build_where(condition, nan, x))
