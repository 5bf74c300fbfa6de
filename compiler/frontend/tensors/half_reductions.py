"""Reduces 16-bit floats, and rounds the partial results that NumPy rounds.

NumPy's loop for float16 accumulates in float32 along the innermost axes in memory, and rounds after
each step along the other axes. The loop of ml_dtypes for bfloat16 rounds after every term.
"""

from collections.abc import Sequence
from itertools import takewhile

import numpy as np

from compiler.frontend.tensors.blocked_summation import emit_reduction
from compiler.frontend.tensors.casts import cast_tensor, coerce_value
from compiler.frontend.tensors.ir_builder import get_builder
from compiler.frontend.tensors.materialization import create_filled_array
from compiler.frontend.tensors.shapes import create_symbolic_index, insert_unit_axes, permute_axes
from compiler.frontend.tensors.ufuncs import build_ufunc_expr
from compiler.frontend.tensors.values import Tensor, Value, get_dtype
from compiler.ir.affine import Affine
from compiler.ir.expressions import build_cast, get_loads, widen_half
from compiler.ir.operations import Operation


def emit_half_reduction(
    operator: str, terms: Tensor, mask: Tensor | None, axes: Sequence[int], initial: Value
) -> Tensor:
    """Reduce the 16-bit floats `terms` along `axes`, with the parameters of `emit_reduction`."""
    scalar_type, order = terms.scalar_type, _sort_axes_by_stride(terms)
    initial, terms = coerce_value(initial, scalar_type), cast_tensor(terms, np.float32)
    inner_axes = list(takewhile(axes.__contains__, reversed(order))) * (scalar_type is np.float16)
    outer_axes = [axis for axis in order if axis in axes and axis not in inner_axes]
    if operator in ("maximum", "minimum") or not outer_axes:
        return cast_tensor(emit_reduction(operator, terms, mask, axes, initial), scalar_type)
    if inner_axes:
        identity = Operation(operator).get_identity("float32")
        partial_results = emit_reduction(operator, terms, mask, inner_axes, identity)
        terms, mask = insert_unit_axes(partial_results, sorted(inner_axes)), None
    result_axes = [axis for axis in range(len(terms.shape)) if axis not in axes]
    total = create_filled_array(
        tuple(terms.shape[axis] for axis in result_axes), initial, scalar_type
    )
    loop_axes = [axis for axis in range(len(terms.shape)) if axis not in order] + order
    with get_builder().enter_loop_nest(permute_axes(terms, loop_axes).shape) as loop_index:
        index = tuple(loop_index[loop_axes.index(axis)] for axis in range(len(loop_axes)))
        result_index = tuple(index[axis] for axis in result_axes)
        with get_builder().enter_guard(
            get_builder().materialize_expr(mask.element(index)) if mask else Affine()
        ):
            update = build_ufunc_expr(
                operator, widen_half(total.element(result_index)), terms.element(index)
            )
            total.write(result_index, build_cast(update, get_dtype(scalar_type)))
    return total


def _sort_axes_by_stride(array: Tensor) -> list[int]:
    """Return the axes whose size is not 1, outermost first in the memory that `array` reads.

    The first operand that varies along all of them decides. Without one, they are in C order.
    """
    index = create_symbolic_index(array.shape)
    axes = [axis for axis, size in enumerate(array.shape) if size != 1]
    for load in get_loads(array.element(index)):
        strides = {
            axis: abs(load.offset.with_hints.get_stride(min(index[axis].variables)) or 0)
            for axis in axes
        }
        if all(strides.values()):
            return sorted(axes, key=strides.__getitem__, reverse=True)
    return axes
