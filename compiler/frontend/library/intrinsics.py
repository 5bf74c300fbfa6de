"""Functions that only the library's source modules can import. They take abstract values."""

from functools import partial
from numbers import Integral
from typing import NoReturn

import numpy as np

from compiler.errors import KernelError
from compiler.frontend.library import fourier_transforms
from compiler.frontend.library.containers import lists
from compiler.frontend.library.matrices import operands
from compiler.frontend.library.random_generators import RandomGenerator
from compiler.frontend.library.shape_manipulation import to_shape
from compiler.frontend.tensors import optional_values, routine_calls
from compiler.frontend.tensors.casts import (
    MAX_LOOP_BOUND,
    as_affine,
    as_integer_expr,
    as_opaque,
    cast_tensor,
    clamp_expr,
)
from compiler.frontend.tensors.index_arithmetic import as_index_expr
from compiler.frontend.tensors.ir_builder import get_builder
from compiler.frontend.tensors.materialization import as_array
from compiler.frontend.tensors.shapes import reindex_array
from compiler.frontend.tensors.ufuncs import build_ufunc_expr, map_elements
from compiler.frontend.tensors.values import Index, Value, View, create_scalar, from_affine
from compiler.ir.affine import Affine, as_size, estimate_size, multiply_sizes
from compiler.ir.expressions import build_cast

as_matrices, as_square_matrices = operands.as_matrices, operands.as_square_matrices
check_finite_array, create_result_tuple = operands.check_finite_array, operands.create_result_tuple
get_real_type, get_working_type = operands.get_real_type, operands.get_working_type
get_result_type, get_scipy_result_type = operands.get_result_type, operands.get_scipy_result_type
transform_axis = fourier_transforms.transform_axis

copy_list_item, resize_list = lists.copy_list_item, lists.resize_list
require_value = optional_values.require_value


def refuse_call(reason: str, hint: str) -> NoReturn:
    """Reject the kernel, also if the call is in a branch, where `raise` would only be a check."""
    raise KernelError(reason, hint=hint)


def apply_operation(name: str, x: Value) -> Value:
    """Apply the operation `name`, which NumPy lacks, to each element of a float array."""
    array = as_array(x)
    return map_elements([array], array.scalar_type, partial(build_ufunc_expr, name))


def estimate_length(length: Value) -> int:
    """Return the expected value or a bound of `length`, to choose between equivalent algorithms."""
    affine = as_affine(length)
    return (
        MAX_LOOP_BOUND
        if affine is None
        else estimate_size(get_builder().get_max_size(as_size(affine)))
    )


def specialize_integer(value: Value) -> Value:
    """Return `value`, as a constant or a run-time size if it comes from integer parameters."""
    affine = as_affine(value)
    return value if affine is None else from_affine(affine)


def is_constant(value: Value) -> bool:
    return isinstance(value, int)


def clamp_index(index: Value, length: Value) -> Value:
    """Return `index` clamped to `range(length)`, so that indexing by it needs no check."""
    (size,) = to_shape((length,))
    if isinstance(index, Integral) and isinstance(size, int):
        return max(0, min(int(index), size - 1))
    last = as_index_expr(Affine.from_value(size) - 1)
    clamped = clamp_expr(as_integer_expr(index, "an index"), as_index_expr(0), last)
    return Index(as_opaque(clamped, 0, get_builder().get_max_index(size)))


def call_routine(name: str, inputs: Value, outputs: Value, batch_rank: int = 0) -> Value:
    """Call a routine of the registry, and return the tuple of its outputs."""
    arrays = [
        output if isinstance(output, View) else (output[0], to_shape(output[1]))
        for output in outputs
    ]
    return tuple(routine_calls.call_routine(name, inputs, arrays, batch_rank))


def may_have_more_elements(array: Value, limit: int) -> bool:
    """Return whether `array` may have more than `limit` elements. This assumes nothing of sizes."""
    count = multiply_sizes(map(get_builder().get_max_size, array.shape))
    return not isinstance(count, int) or count > limit


def draw_index(generator: RandomGenerator, max_index: Value) -> Value:
    """Draw the integer from 0 to `max_index` that a shuffle draws."""
    limit = cast_tensor(max_index, np.uint64).element(())
    index = generator.bit_generator.draw_scalar("interval", "uint64", limit)
    return create_scalar(build_cast(index, "int64"), int)


def draw_beta(generator: RandomGenerator, a: Value, b: Value) -> Value:
    """Draw from a beta distribution whose parameters may be zero."""
    parameters = (cast_tensor(value, np.float64).element(()) for value in (a, b))
    return create_scalar(generator.bit_generator.draw_scalar("beta", "float64", *parameters), float)


def draw_multinomial(generator: RandomGenerator, n: Value, pvals: Value, counts: Value) -> None:
    """Fill each row of `counts`, which are zeros, with a draw from that row of `pvals`."""
    with get_builder().enter_loop_nest(counts.shape[:-1]) as index:
        probabilities, row = (
            reindex_array(array, counts.shape[-1:], index.__add__) for array in (pvals, counts)
        )
        parameters = [
            routine_calls.build_scalar_operand(n.element(index)),
            routine_calls.build_input_operand(probabilities),
        ]
        result = routine_calls.build_array_operand(row)
        generator.bit_generator.emit_draw("multinomial", parameters, result)
