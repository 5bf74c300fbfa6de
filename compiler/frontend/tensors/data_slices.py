"""Slices whose steps come from data or from loop variables."""

from collections.abc import Callable

from compiler.frontend.tensors.casts import as_integer_expr, clamp_expr
from compiler.frontend.tensors.data_sizes import as_data_size
from compiler.frontend.tensors.index_arithmetic import as_index_expr
from compiler.frontend.tensors.ir_builder import get_builder
from compiler.frontend.tensors.ufuncs import build_ufunc_expr, build_where
from compiler.frontend.tensors.values import Value
from compiler.ir.affine import Affine, Size
from compiler.ir.expressions import build_indirect_index
from compiler.ir.nodes import MAX_DATA_SIZE, Const, Expr

_ZERO, _MINUS_ONE = Const(0, "int64"), Const(-1, "int64")


def resolve_data_slice(key: slice, size: Size) -> tuple[Callable[[Affine], Affine], Size]:
    """Return the map from the slice's indices to those of an axis of `size`, and its length."""
    builder, length = get_builder(), as_index_expr(size)
    step_limits = Const(-MAX_DATA_SIZE, "int64"), Const(MAX_DATA_SIZE, "int64")
    step = builder.materialize_expr(
        clamp_expr(as_integer_expr(key.step, "a slice's step"), *step_limits)
    )
    is_nonzero = build_ufunc_expr("not_equal", step, _ZERO)
    builder.emit_check(is_nonzero, "ValueError", "a slice's step cannot be zero")
    is_reversed = build_ufunc_expr("less", step, _ZERO)
    lower_bound = build_where(is_reversed, _MINUS_ONE, _ZERO)
    upper_bound = build_ufunc_expr("add", length, lower_bound)

    def resolve_bound(end: Value, if_reversed: Expr, otherwise: Expr) -> Expr:
        if end is None:
            return builder.materialize_expr(build_where(is_reversed, if_reversed, otherwise))
        bound = builder.materialize_expr(as_integer_expr(end, "a slice's end"))
        offset = build_where(build_ufunc_expr("less", bound, _ZERO), length, _ZERO)
        wrapped = build_ufunc_expr("add", bound, offset)
        return builder.materialize_expr(clamp_expr(wrapped, lower_bound, upper_bound))

    start = resolve_bound(key.start, upper_bound, lower_bound)
    stop = resolve_bound(key.stop, lower_bound, upper_bound)
    quotient = build_ufunc_expr("floor_divide", build_ufunc_expr("subtract", start, stop), step)
    count = build_ufunc_expr("maximum", build_ufunc_expr("negative", quotient), _ZERO)
    max_index = builder.get_max_index(size)

    def map_index(index: Affine) -> Affine:
        offset = build_ufunc_expr("multiply", as_index_expr(index), step)
        return build_indirect_index(build_ufunc_expr("add", start, offset), 0, max_index)

    return map_index, as_data_size(count, builder.get_max_size(size))
