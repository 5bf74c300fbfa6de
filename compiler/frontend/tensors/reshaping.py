"""Computes the shape and the indices of a reshaped array, and whether NumPy returns a view."""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np
from numpy.lib.stride_tricks import as_strided

from compiler.frontend.tensors.casts import as_constant, fold_constants
from compiler.frontend.tensors.index_arithmetic import divide_sizes, ravel_index, unravel_index
from compiler.frontend.tensors.ir_builder import get_builder
from compiler.frontend.tensors.values import Shape, Subscript, Value, is_runtime_size
from compiler.ir.affine import Affine, Size, as_size, multiply_sizes
from compiler.ir.nodes import StridedView

# Consecutive sizes of the old and of the new shape that have the same product.
type AxisGroup = tuple[Shape, Shape]


def resolve_new_shape(old_shape: Shape, requested_shape: Sequence[Value]) -> Shape:
    """Return `requested_shape` with its negative size inferred, or raise NumPy's error."""
    sizes = get_builder().sizes
    shape = [
        size.value if is_runtime_size(size) else as_constant(size, "a size")
        for size in requested_shape
    ]
    examples = list(map(sizes.get_example, shape))
    example_array = np.broadcast_to(False, tuple(map(sizes.get_example, old_shape)))
    count = Affine.from_value(multiply_sizes(old_shape))
    try:
        example_array.reshape(examples)
    except ValueError:
        # The error's message states the sizes.
        for size in (*old_shape, *shape):
            sizes.fix_symbols(size)
        fold_constants(example_array.reshape, examples)
    for size in shape:
        sizes.decide_condition(Affine.from_value(size))
    if min(examples, default=0) < 0:
        axis = examples.index(min(examples))
        shape[axis] = _divide_count(count, multiply_sizes(shape[:axis] + shape[axis + 1 :]))
    sizes.assume_equality(count, multiply_sizes(shape))
    return tuple(shape)


def _divide_count(count: Affine, divisor: Size) -> Size:
    """Return `count // divisor`. Unless `divisor` cancels, it becomes a constant."""
    if isinstance(divisor, Affine) and (quotient := divide_sizes(count, divisor)) is not None:
        return as_size(quotient)
    return as_size(count // get_builder().sizes.fix_symbols(divisor))


def group_axes(old_shape: Shape, new_shape: Shape) -> list[AxisGroup]:
    """Split both shapes into groups, so that an axis with a run-time size is alone if possible."""
    if not _are_constants(*old_shape, *new_shape):
        for old_count in range(1, len(old_shape) + 1):
            for new_count in range(1, len(new_shape) + 1):
                old, new = old_shape[:old_count], new_shape[:new_count]
                if multiply_sizes(old) == multiply_sizes(new):
                    return [(old, new), *group_axes(old_shape[old_count:], new_shape[new_count:])]
    return [(old_shape, new_shape)]


def map_reshaped_index(groups: Sequence[AxisGroup], index: Subscript) -> Subscript:
    """Return the index into the old shape of `groups` for an `index` into the new shape."""
    old_index: list[Affine] = []
    for old, new in groups:
        positions, index = index[: len(new)], index[len(new) :]
        # Leading axes of size 1 would make the indices of a run-time size opaque.
        old_skip, new_skip = (
            0 if _are_constants(*old, *new) else _count_leading_ones(shape) for shape in (old, new)
        )
        offset = ravel_index(positions[new_skip:], new[new_skip:])
        old_index += (*[Affine()] * old_skip, *unravel_index(offset, old[old_skip:]))
    return tuple(old_index)


def is_reshape_a_view(shape: Shape, strides: Shape, new_shape: Shape) -> bool:
    """Return whether NumPy reshapes an array with `shape` and `strides` without a copy.

    With run-time sizes, return whether it does so for all of them.
    """
    if _are_constants(*shape, *strides, *new_shape):
        array = as_strided(np.empty(1, np.int8), shape, strides)  # type: ignore[arg-type, type-var]
        try:
            np.reshape(array, new_shape, copy=False)  # type: ignore[arg-type]
        except ValueError:
            return False
        return True
    for old, _ in group_axes(shape, new_shape):
        if not _can_merge_axes(old, strides[: len(old)]):
            return False
        strides = strides[len(old) :]
    return True


def is_contiguous(view: StridedView) -> bool:
    dense = build_contiguous_view(view.shape, view.offset)
    axes = zip(view.shape, view.strides, dense.strides, strict=True)
    return all(size == 1 or stride == dense_stride for size, stride, dense_stride in axes)


def build_contiguous_view(shape: Shape, offset: Size) -> StridedView:
    strides = tuple(multiply_sizes(shape[axis + 1 :]) for axis in range(len(shape)))
    return StridedView(shape, offset, strides)


def _can_merge_axes(shape: Shape, strides: Shape) -> bool:
    axes = [(size, stride) for size, stride in zip(shape, strides, strict=True) if size != 1]
    return all(
        outer_stride == multiply_sizes(inner_axis)
        for (_, outer_stride), inner_axis in pairwise(axes)
    )


def _count_leading_ones(shape: Shape) -> int:
    return next((axis for axis, size in enumerate(shape) if size != 1), len(shape))


def _are_constants(*sizes: Size) -> bool:
    return all(isinstance(size, int) for size in sizes)
