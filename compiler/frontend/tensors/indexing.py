"""NumPy's indexing: by integers, slices, integer arrays and masks."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from compiler.errors import KernelError
from compiler.frontend.tensors.casts import (
    as_affine,
    as_constant,
    as_integer_expr,
    as_opaque,
    build_checked_cast,
    clamp_expr,
    get_only_element,
)
from compiler.frontend.tensors.compaction import compact_indices
from compiler.frontend.tensors.container_identity import Container
from compiler.frontend.tensors.data_broadcasting import broadcast_data_sizes
from compiler.frontend.tensors.data_sizes import (
    has_data_sizes,
    is_invariant_integer,
)
from compiler.frontend.tensors.data_slices import resolve_data_slice
from compiler.frontend.tensors.index_arithmetic import as_index_expr, wrap_index
from compiler.frontend.tensors.ir_builder import get_builder
from compiler.frontend.tensors.materialization import (
    allocate_array,
    as_operand,
    as_result,
    copy_array,
    from_sequence,
    materialize_copy,
)
from compiler.frontend.tensors.optional_values import require_value
from compiler.frontend.tensors.shapes import (
    broadcast_element,
    broadcast_shape,
    create_symbolic_index,
    decide_max,
    decide_min,
    reindex_array,
    require_equal_sizes,
)
from compiler.frontend.tensors.ufuncs import build_ufunc_expr, build_where
from compiler.frontend.tensors.values import (
    FlatView,
    IterationRange,
    List,
    MaskedSelection,
    MaybeNone,
    SpecializationRequired,
    Subscript,
    Tensor,
    Value,
    View,
    describe_value,
    get_scalar_type,
    get_shape,
    is_array,
    is_integer,
)
from compiler.ir.affine import Affine, Size, as_size, multiply_sizes
from compiler.ir.expressions import build_cast, build_indirect_index, get_loads, get_variables
from compiler.ir.nodes import Call, Const, Expr
from compiler.ir.operations import Operation

_ZERO = Const(0, "int64")
_MAX_UNCLAMPED_BOUND = 1 << 10


class _MaskIndices(Tensor):
    """The indices that a mask selects. They need no check, since the mask's shape is checked."""


def read_subscript(array: Tensor, key: Value) -> Tensor:
    """Return `array[key]`: a view for basic indexing, and a lazy copy for advanced indexing."""
    keys = _normalize_key(key)
    result = _apply_keys(array, keys)
    if any(map(is_array, keys)) or isinstance(array, FlatView):
        return copy_array(result)
    return result if any(axis_key is ... for axis_key in keys) else as_result(result)


def get_assignment_target(array: View, key: Value) -> View:
    """Return the view that an assignment to `array[key]` writes."""

    def copy_if_aliased(axis_key: Value) -> Value:
        if not get_shape(axis_key) or axis_key.scalar_type is np.bool_:
            return axis_key
        read_buffers = {
            load.buffer
            for load in get_loads(axis_key.element(create_symbolic_index(axis_key.shape)))
        }
        return materialize_copy(axis_key) if read_buffers & array.buffers else axis_key

    view = _apply_keys(array, list(map(copy_if_aliased, _normalize_key(key))))
    assert isinstance(view, View)
    return view


def _normalize_key(key: Value) -> list[Value]:
    keys = list(key) if isinstance(key, tuple) and not isinstance(key, List) else [key]
    keys = [require_value(item) if isinstance(item, MaybeNone) else item for item in keys]
    return [
        _as_indices(axis_key)
        if isinstance(axis_key, tuple | IterationRange | Container)
        else axis_key
        for axis_key in keys
    ]


def _as_indices(sequence: Value) -> Value:
    indices = as_operand(sequence) if sequence else None
    return from_sequence((), np.int64) if not indices or indices.shape == (0,) else indices


def _apply_keys(array: Tensor, keys: list[Value]) -> Tensor:
    expanded: list[Value] = []
    for key in keys:
        is_mask = get_shape(key) and key.scalar_type is np.bool_
        expanded += _find_mask_indices(key) if is_mask else [key]
    omitted_count = len(array.shape) - sum(key is not None and key is not ... for key in expanded)
    ellipses = [index for index, key in enumerate(expanded) if key is ...]
    if omitted_count < 0 or len(ellipses) > 1:
        raise KernelError(f"too many indices for {describe_value(array)}")
    _check_masks(array, keys, omitted_count)
    advanced_positions = [
        index
        for index, key in enumerate(expanded)
        if not isinstance(key, slice | None) and key is not ...
    ]
    ellipsis_index = ellipses[0] if ellipses else len(expanded)
    expanded[ellipsis_index : ellipsis_index + 1] = [slice(None)] * omitted_count
    shape: list[Size] = []
    # For each axis of `array`: its index, or a function of the index of that axis of the result.
    axes: list[Affine | tuple[Callable[[Affine], Affine], int]] = []
    gathered: dict[int, Tensor] = {}
    for key in expanded:
        if key is None:
            shape.append(1)
        elif isinstance(key, slice) or get_shape(key):
            if not isinstance(key, slice):
                gathered[len(shape)], key = key, slice(None)
            map_position, length = resolve_slice(key, array.shape[len(axes)])
            axes.append((map_position, len(shape)))
            shape.append(length)
        else:
            axes.append(normalize_index(key, array.shape[len(axes)]))

    def map_index(index: Subscript) -> Subscript:
        return tuple(axis if isinstance(axis, Affine) else axis[0](index[axis[1]]) for axis in axes)

    result = reindex_array(array, tuple(shape), map_index)
    if not gathered:
        return result
    are_adjacent = advanced_positions[-1] - advanced_positions[0] == len(advanced_positions) - 1
    result = _gather_elements(result, gathered, min(gathered) if are_adjacent else 0)
    is_masked = len(keys) == 1 and keys[0].scalar_type is np.bool_ and not omitted_count
    return replace(result, selection=MaskedSelection(keys[0], array)) if is_masked else result


def _check_masks(array: Tensor, keys: list[Value], omitted_count: int) -> None:
    axis = 0
    for key in keys:
        if get_shape(key) and key.scalar_type is np.bool_:
            message = f"a mask that is {describe_value(key)} does not fit {describe_value(array)}"
            for size in key.shape:
                require_equal_sizes(size, array.shape[axis], message, "IndexError")
                axis += 1
        else:
            axis += omitted_count if key is ... else key is not None


def _gather_elements(array: Tensor, indices: dict[int, Tensor], result_axis: int) -> Tensor:
    """Index some axes by arrays, whose broadcast shape is inserted at `result_axis`."""
    if invalid_indices := [
        index_array for index_array in indices.values() if not is_integer(index_array.scalar_type)
    ]:
        raise KernelError(
            f"an index must hold integers or bools, "
            f"and this is {describe_value(invalid_indices[0])}"
        )
    index_arrays = broadcast_data_sizes(list(indices.values()), materialize_copy)
    indices = dict(zip(indices, index_arrays, strict=True))
    index_shape = broadcast_shape(
        *(index_array.shape for index_array in indices.values()), exception_name="IndexError"
    )
    other_sizes = [size for axis, size in enumerate(array.shape) if axis not in indices]
    get_builder().aliases.has_transposed |= bool(other_sizes) or len(index_shape) > 1
    failure = get_builder().create_check_error("IndexError", "an index is out of bounds")
    sizes = {axis: array.shape[axis] for axis in indices}
    max_indices = {axis: get_builder().get_max_index(size) for axis, size in sizes.items()}

    def map_index(index: Subscript) -> Subscript:
        gather_index = index[result_axis : result_axis + len(index_shape)]
        other_indices = iter(index[:result_axis] + index[result_axis + len(index_shape) :])

        def load_index(axis: int) -> Affine:
            if isinstance(indices[axis], _MaskIndices):
                position = broadcast_element(indices[axis], gather_index)
                return build_indirect_index(position, 0, max_indices[axis])
            # As in NumPy, the largest values in a uint64 array are negative indices.
            operands = (
                build_cast(broadcast_element(indices[axis], gather_index), "int64"),
                as_index_expr(sizes[axis]),
            )
            return build_indirect_index(
                Call(Operation.ASSERT_INDEX, operands, "int64", failure), 0, max_indices[axis]
            )

        return tuple(
            load_index(axis) if axis in indices else next(other_indices)
            for axis in range(len(array.shape))
        )

    return reindex_array(
        array, (*other_sizes[:result_axis], *index_shape, *other_sizes[result_axis:]), map_index
    )


def _find_mask_indices(mask: Tensor) -> list[Tensor]:
    index_arrays = find_nonzero(mask)
    if not get_builder().allows_data_sizes:
        return index_arrays
    return [_MaskIndices(**vars(index_array)) for index_array in index_arrays]


def find_nonzero(mask: Tensor) -> list[Tensor]:
    """Return the indices of the true elements of `mask`, as one array for each axis."""
    ir_builder = get_builder()
    if ir_builder.allows_data_sizes:
        element = mask.element(create_symbolic_index(mask.shape))
        return ir_builder.reuse_value(
            ("nonzero", mask.shape, element), [element], lambda: compact_indices(mask)
        )
    max_count = multiply_sizes(map(ir_builder.get_max_size, mask.shape))
    index_arrays = [allocate_array((max_count,), np.int64) for _ in mask.shape]
    ir_builder.emit_store(count := ir_builder.allocate_scalar("int64"), _ZERO)
    with ir_builder.enter_masked_nest(mask.shape, mask.element) as index:
        for index_array, coordinate in zip(index_arrays, index, strict=True):
            index_array.write(
                (build_indirect_index(count, 0, ir_builder.get_max_index(max_count)),),
                as_index_expr(coordinate),
            )
        ir_builder.emit_store(count, build_ufunc_expr("add", count, Const(1, "int64")))
    length = as_opaque(count, 0, max_count) if max_count else 0
    return [Tensor((length,), np.int64, index_array.element) for index_array in index_arrays]


def normalize_index(key: Value, size: Size) -> Affine:
    """Return `key` as an index that is proven or checked to be in range. Negative values wrap."""
    ir_builder, length = get_builder(), Affine.from_value(size)
    expr = as_integer_expr(key, "an index")
    if (
        get_scalar_type(key) is np.uint64
        and isinstance(key, Tensor)
        and ir_builder.semantics.is_python
    ):
        expr = build_checked_cast(
            get_only_element(key, "an index"), int, "an index is beyond int64"
        )
    if isinstance(key, Tensor):
        if key.integer_parameters and get_variables(expr):
            raise SpecializationRequired(key.integer_parameters)
    elif (index := as_affine(key)) is not None:
        assume, implies = ir_builder.assume_condition, ir_builder.domain.implies
        is_below_length = assume(length - index - 1)
        if is_below_length and implies(index):
            return index
        if is_below_length and assume(index + length):
            if implies(index.negate_condition()):
                return index + length
            if assume(index):
                return index
            if length.is_invariant:
                return wrap_index(index, size, is_within_one_period=True)
        elif ir_builder.is_unconditional and length.is_invariant and not index.opaques:
            _reject_invalid_index(index, ir_builder.sizes.get_example(size))
    axis_text = f" for an axis of size {size}" if isinstance(size, int) else ""
    failure = ir_builder.create_check_error("IndexError", f"an index is out of bounds{axis_text}")
    checked = ir_builder.materialize_expr(
        Call(Operation.ASSERT_INDEX, (expr, as_index_expr(length)), "int64", failure)
    )
    return build_indirect_index(checked, 0, ir_builder.get_max_index(size))


def _reject_invalid_index(index: Affine, size: int) -> None:
    """Raise `KernelError` if `index` leaves an axis of `size` in the example."""
    builder = get_builder()
    values = builder.example_domain.get_value_range(builder.sizes.bind_examples(index))
    if values and (values.stop > size or values.start < -size):
        invalid_index = values[-1] if values.stop > size else values.start
        raise KernelError(
            f"index {invalid_index} is out of bounds for an axis of size {size}",
            exception_name="IndexError",
        )


def resolve_slice(key: slice, size: Size) -> tuple[Callable[[Affine], Affine], Size]:
    """Return the map from a slice's indices to those of an axis of `size`, and its length."""
    if get_builder().allows_data_sizes and not (key.step is None or is_invariant_integer(key.step)):
        return resolve_data_slice(key, size)
    step = 1 if key.step is None else as_constant(key.step, "a slice's step")
    if step == 0:
        raise KernelError("a slice's step cannot be zero")
    length = Affine.from_value(size)
    max_step = get_builder().domain.get_value_range(length).stop or 1
    step = max(-max_step, min(step, max_step))
    lower_bound, upper_bound = (Affine(), length) if step > 0 else (Affine(-1), length - 1)
    start, stop = (
        default if end is None else _resolve_slice_bound(end, length, lower_bound, upper_bound)
        for end, default in zip(
            (key.start, key.stop), (lower_bound, upper_bound)[:: 1 if step > 0 else -1], strict=True
        )
    )
    if step > 0 and get_builder().allows_data_sizes and has_data_sizes([size]):
        # Where these clamps have an effect the slice is empty, and without them indices are affine.
        if isinstance(key.start, int) and 0 <= key.start <= _MAX_UNCLAMPED_BOUND:
            start = Affine(key.start)
        if isinstance(key.stop, int) and -_MAX_UNCLAMPED_BOUND <= key.stop < 0:
            stop = length + key.stop
    count = decide_max(-((start - stop) // step), Affine())
    return (lambda index: start + index * step), as_size(count)


def _resolve_slice_bound(
    end: Value, length: Affine, lower_bound: Affine, upper_bound: Affine
) -> Affine:
    if (affine := as_affine(end)) is not None:
        builder, negation = get_builder(), affine.negate_condition()
        is_negative = builder.domain.implies(negation) and not builder.domain.implies(affine)
        if not is_negative and builder.assume_condition(affine):
            if not affine.is_invariant:
                builder.assume_condition(upper_bound - affine)
            return decide_min(affine, upper_bound)
        if builder.assume_condition(negation):
            return decide_max(affine + length, lower_bound)
    expr = as_integer_expr(end, "a slice's end")
    return get_builder().reuse_value(
        ("slice", expr, lower_bound, upper_bound),
        [expr],
        lambda: _clamp_slice_bound(expr, length, lower_bound, upper_bound),
    )


def _clamp_slice_bound(
    end: Expr, length: Affine, lower_bound: Affine, upper_bound: Affine
) -> Affine:
    expr = get_builder().materialize_expr(end)
    wrapped = build_where(
        build_ufunc_expr("less", expr, _ZERO),
        build_ufunc_expr("add", expr, as_index_expr(length)),
        expr,
    )
    bounded = clamp_expr(wrapped, as_index_expr(lower_bound), as_index_expr(upper_bound))
    return as_opaque(bounded, lower_bound.constant, get_builder().get_max_size(upper_bound + 1) - 1)
