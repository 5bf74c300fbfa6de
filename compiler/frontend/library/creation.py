"""Array creation: constant arrays, ranges, grids, and diagonal and triangular matrices."""

from collections.abc import Callable
from functools import partial

import numpy as np

from compiler.errors import KernelError
from compiler.frontend.library.concatenation import stack
from compiler.frontend.library.data_sized import compute_range_length
from compiler.frontend.library.elementwise import where
from compiler.frontend.library.iteration import build_range
from compiler.frontend.library.reductions import numpy_sum
from compiler.frontend.library.registry import (
    FUNCTIONS,
    METHODS,
    SUBSCRIPT_HANDLERS,
    register_function,
    register_handler,
)
from compiler.frontend.library.shape_manipulation import (
    broadcast_to,
    diagonal,
    ravel,
    reshape,
    to_shape,
)
from compiler.frontend.library.structured_arrays import (
    StructuredArray,
    as_record_type,
    create_structured_array,
)
from compiler.frontend.tensors import ufuncs
from compiler.frontend.tensors.casts import (
    as_affine,
    as_bound,
    as_constant,
    as_flag,
    as_scalar_type,
    cast_tensor,
    coerce_value,
    convert_for_assignment,
    fold_constants,
)
from compiler.frontend.tensors.ir_builder import get_builder
from compiler.frontend.tensors.materialization import (
    as_array,
    as_operand,
    as_result,
    as_view,
    copy_array,
    create_constant_array,
    create_dynamic_size_error,
    create_filled_array,
    fill_array,
    from_sequence,
    materialize_value,
)
from compiler.frontend.tensors.operators import apply_operator
from compiler.frontend.tensors.shapes import (
    as_data_shape,
    as_tuple,
    build_max,
    decide_max,
    insert_unit_axes,
    is_fortran_order,
    reindex_array,
    reverse_axes,
)
from compiler.frontend.tensors.ufuncs import apply_numpy_ufunc
from compiler.frontend.tensors.values import (
    INT64_RANGE,
    NUMBER_TYPES,
    List,
    SpecializationRequired,
    Subscript,
    Tensor,
    Value,
    View,
    describe_value,
    from_affine,
    get_compute_type,
    get_dtype,
    get_integer_parameters,
    get_numpy_type,
    get_scalar_type,
    is_integer,
    is_loop_index,
    is_runtime_size,
    promote_types,
)
from compiler.ir.affine import Affine, Size, as_size, build_equality_conditions, minimum
from compiler.ir.expressions import build_const
from compiler.ir.nodes import Expr, IndexValue


@register_function("numpy.full")
def numpy_full(shape: Value, fill_value: Value, dtype: Value = None, order: Value = "C") -> View:
    value = as_operand(fill_value)
    if is_fortran_order(order):
        reversed_shape = tuple(map(from_affine, to_shape(shape)[::-1]))
        transposed = numpy_full(
            reversed_shape, 0, as_scalar_type(dtype, get_numpy_type(get_scalar_type(value)))
        )
        fill_array(
            result := as_view(reverse_axes(transposed)), coerce_value(value, result.scalar_type)
        )
        return result
    result = create_filled_array(
        to_shape(shape), value, as_scalar_type(dtype, get_numpy_type(get_scalar_type(value)))
    )
    get_builder().aliases.c_ordered |= result.buffers
    return result


@register_function("numpy.full_like")
def _full_like(a: Value, fill_value: Value, dtype: Value = None, *, shape: Value = None) -> View:
    array = as_array(a)
    sizes = array.shape if shape is None else to_shape(shape)
    return create_filled_array(
        sizes, as_operand(fill_value), as_scalar_type(dtype, array.scalar_type)
    )


def _create_constant_array(
    value: float, /, shape: Value, dtype: Value = None, order: Value = "C"
) -> Value:
    if record_type := as_record_type(dtype):
        return create_structured_array(shape, record_type, partial(_create_constant_array, value))
    return numpy_full(shape, value, dtype, order)


def _create_constant_array_like(
    value: float, a: Value, /, dtype: Value = None, *, shape: Value = None
) -> Value:
    if isinstance(a, StructuredArray):
        shape = a.get_attribute("shape") if shape is None else shape
        return _create_constant_array(
            value, shape, a.get_attribute("dtype") if dtype is None else dtype
        )
    return _full_like(a, value, dtype, shape=shape)


for _name, _value in (("zeros", 0.0), ("empty", 0.0), ("ones", 1.0)):
    FUNCTIONS[f"numpy.{_name}"] = partial(_create_constant_array, _value)
    FUNCTIONS[f"numpy.{_name}_like"] = partial(_create_constant_array_like, _value)
FUNCTIONS["numpy.ndarray"] = FUNCTIONS["numpy.empty"]


@register_function("numpy.array")
def _array(
    object: Value, dtype: Value = None, *, copy: Value = True, order: Value = "K", ndmin: Value = 0
) -> Tensor:
    array = _convert_to_array(object, dtype, copy)
    if order not in ("K", None):
        is_copy = not isinstance(object, View) or array is not object
        arrange = METHODS["copy"] if is_copy else _make_contiguous
        array = arrange(array, order) if array.shape else array
    missing_count = as_constant(ndmin, "`ndmin`") - len(array.shape)
    return insert_unit_axes(array, range(missing_count)) if missing_count > 0 else array


def _make_contiguous(array: Tensor, order: Value) -> Tensor:
    if is_fortran_order(order):
        return reverse_axes(_ascontiguousarray(reverse_axes(array)))
    return _ascontiguousarray(array)


def _convert_to_array(object: Value, dtype: Value, copy: Value) -> Tensor:
    if isinstance(object, tuple):
        return from_sequence(object, dtype and as_scalar_type(dtype))
    array = as_array(object)
    scalar_type = as_scalar_type(dtype, array.scalar_type)
    if (
        isinstance(object, View)
        and scalar_type is array.scalar_type
        and not as_flag(copy, "`copy`")
    ):
        return object
    if array.shape:
        return cast_tensor(array, scalar_type)
    return create_filled_array(
        (),
        convert_for_assignment(object, scalar_type) if get_scalar_type(object) is float else object,
        scalar_type,
    )


FUNCTIONS["numpy.asarray"] = lambda a, dtype=None, order=None: _array(
    a, dtype, copy=False, order=order
)


@register_function("numpy.ascontiguousarray")
def _ascontiguousarray(a: Value, dtype: Value = None) -> Tensor:
    array = _array(a, dtype, copy=False)
    return reshape(ravel(array), tuple(map(from_affine, array.shape or (1,))))


@register_function("numpy.frombuffer")
def _frombuffer(buffer: Value, dtype: Value = None) -> Tensor:
    if not isinstance(buffer, bytes):
        raise KernelError(f"`frombuffer` needs a bytes literal, not {describe_value(buffer)}")
    return create_constant_array(fold_constants(np.frombuffer, buffer, as_scalar_type(dtype)))


def _build_index_range(length: Size, first: Affine | int = 0, step: int = 1) -> Tensor:
    """Return the lazy int64 vector whose element `i` is `first + i * step`."""
    return Tensor((length,), np.int64, lambda index: IndexValue(index[0] * step + first, "int64"))


@register_function("numpy.arange")
def _arange(start: Value, stop: Value = None, step: Value = 1, dtype: Value = None) -> Tensor:
    start, stop = (0, start) if stop is None else (start, stop)
    if all(is_integer(get_scalar_type(argument)) for argument in (start, stop, step)):
        if get_builder().allows_data_sizes and (as_affine(step) is None or is_loop_index(step)):
            items = build_range(start, stop, step)
            length = as_size(build_max(items.stop, Affine()))
            first_item, stride = materialize_value(
                tuple(cast_tensor(value, np.int64) for value in (start, step))
            )
            return cast_tensor(
                _build_progression(length, first_item, stride, np.int64),
                as_scalar_type(dtype, np.int64),
            )
        if not (stride := as_constant(step, "the step")):
            raise KernelError("the `step` of `arange` cannot be zero")
        if all(
            isinstance(argument, int | np.integer) and abs(int(argument)) <= INT64_RANGE[1]
            for argument in (start, stop)
        ):
            first, count = Affine(int(start)), Affine(max(0, -((int(start) - int(stop)) // stride)))
        else:
            items = build_range(start, stop, stride)
            first = as_bound(items.item(items.start), "the start")
            count = decide_max(items.stop - items.start, Affine())
        return cast_tensor(
            _build_index_range(as_size(count), first, stride), as_scalar_type(dtype, np.int64)
        )
    if not get_builder().allows_data_sizes:
        start, stop, step = (
            argument.scalar_type(as_constant(argument, "a bound"))
            if is_runtime_size(argument)
            else argument
            for argument in (start, stop, step)
        )
    scalar_type = as_scalar_type(dtype)
    compute_type = get_compute_type(scalar_type)
    if all(isinstance(argument, NUMBER_TYPES) for argument in (start, stop, step)):
        length = max(0, fold_constants(lambda: int(np.ceil((stop - start) / step))))
        first, second = (
            fold_constants(scalar_type, start),
            fold_constants(scalar_type, start + step),
        )
        delta = apply_operator("subtract", compute_type(second), compute_type(first))
        return _build_progression(length, first, delta, scalar_type)
    if sources := get_integer_parameters(start, stop, step):
        raise SpecializationRequired(sources)
    if not get_builder().allows_data_sizes:
        raise create_dynamic_size_error()
    length = compute_range_length(start, stop, step)
    first, second = (
        materialize_value(cast_tensor(value, scalar_type))
        for value in (start, apply_operator("add", start, step))
    )
    delta = materialize_value(apply_numpy_ufunc(np.subtract, second, first, dtype=compute_type))
    # A single element is `start`, even if the step is infinite.
    delta = materialize_value(
        cast_tensor(
            where(apply_operator("greater", from_affine(length), 1), delta, scalar_type(0)),
            compute_type,
        )
    )
    return _build_progression(length, first, delta, scalar_type)


def _build_progression(length: Size, first: Value, delta: Value, scalar_type: type) -> Tensor:
    offsets = apply_operator(
        "multiply", cast_tensor(_build_index_range(length), get_compute_type(scalar_type)), delta
    )
    return cast_tensor(apply_operator("add", first, offsets), scalar_type)


@register_function("numpy.linspace")
def _linspace(
    start: Value,
    stop: Value,
    num: Value = 50,
    endpoint: Value = True,
    retstep: Value = False,
    dtype: Value = None,
) -> Value:
    (length,) = as_data_shape(to_shape((num,)), "the number of points")
    scalar_type = get_numpy_type(
        promote_types(get_scalar_type(start), get_scalar_type(stop), float)
    )
    first, last = (
        materialize_value(cast_tensor(as_array(end), scalar_type)) for end in (start, stop)
    )
    if first.shape or last.shape:
        raise KernelError(
            "`start` and `stop` of `linspace` must be scalars",
            hint="Write `start + np.multiply.outer(np.linspace(0, 1, num), stop - start)`.",
        )
    has_endpoint = as_flag(endpoint, "`endpoint`")
    interval_count = from_affine(build_max(Affine.from_value(length) - has_endpoint, Affine(1)))
    step = apply_operator("divide", apply_operator("subtract", last, first), interval_count)
    points = apply_operator(
        "add",
        apply_operator("multiply", cast_tensor(_build_index_range(length), scalar_type), step),
        first,
    )
    if has_endpoint and length not in (0, 1):
        points = where(
            apply_operator("equal", _build_index_range(length), interval_count), last, points
        )
    result_type = as_scalar_type(dtype, scalar_type)
    points = cast_tensor(
        ufuncs.apply_numpy_ufunc(np.floor, points) if is_integer(result_type) else points,
        result_type,
    )
    if not as_flag(retstep, "`retstep`"):
        return points
    has_interval = apply_operator("greater", from_affine(length), int(has_endpoint))
    return points, as_result(where(has_interval, step, np.nan))


def _mask_band(array: Tensor, condition: Callable[[Affine], Affine]) -> Tensor:
    """Return `array` with zeros wherever `condition(column - row)` is false."""
    if not array.shape:
        raise KernelError("`tril` and `triu` need an array of at least one dimension")
    if len(array.shape) < 2:
        array = broadcast_to(array, tuple(map(from_affine, array.shape * 2)))

    def get_element(index: Subscript) -> Expr:
        is_in_band = IndexValue(condition(index[-1] - index[-2]), "bool")
        return ufuncs.build_where(
            is_in_band, array.element(index), build_const(0, get_dtype(array.scalar_type))
        )

    return Tensor(array.shape, array.scalar_type, get_element)


def _build_diagonal_condition(k: Value) -> Callable[[Affine], Affine]:
    offset = as_bound(k, "the diagonal")
    return lambda diagonal_index: minimum(
        Affine(), *build_equality_conditions(diagonal_index, offset)
    )


@register_function("numpy.eye")
def _eye(N: Value, M: Value = None, k: Value = 0, dtype: Value = None) -> Tensor:
    return _mask_band(
        broadcast_to(as_scalar_type(dtype)(1), (N, N if M is None else M)),
        _build_diagonal_condition(k),
    )


FUNCTIONS["numpy.identity"] = lambda n, dtype=None: _eye(n, dtype=dtype)


@register_function("numpy.tril")
def _tril(m: Value, k: Value = 0) -> Tensor:
    offset = as_bound(k, "the diagonal")
    return _mask_band(as_array(m), lambda diagonal_index: offset - diagonal_index)


@register_function("numpy.triu")
def _triu(m: Value, k: Value = 0) -> Tensor:
    offset = as_bound(k, "the diagonal")
    return _mask_band(as_array(m), lambda diagonal_index: diagonal_index - offset)


@register_function("numpy.diag")
def _diag(v: Value, k: Value = 0) -> Tensor:
    array, offset = as_array(v), as_constant(k, "the diagonal")
    if len(array.shape) == 2:
        return diagonal(array, offset)
    if len(array.shape) != 1:
        raise KernelError(f"`diag` needs a vector or a matrix, not {describe_value(array)}")
    result = create_filled_array(
        (as_size(Affine.from_value(array.shape[0]) + abs(offset)),) * 2, 0, array.scalar_type
    )
    fill_array(
        as_view(
            reindex_array(
                result,
                array.shape,
                lambda index: (index[0] + max(0, -offset), index[0] + max(0, offset)),
            )
        ),
        array,
    )
    return result


@register_function("numpy.trace", method=True)
def _trace(a: Value, offset: Value = 0, axis1: Value = 0, axis2: Value = 1) -> Value:
    return numpy_sum(diagonal(a, offset, axis1, axis2), -1)


@register_function("numpy.meshgrid")
def _meshgrid(*xi: Value, indexing: Value = "xy", sparse: Value = False) -> Value:
    vectors, axes = [materialize_value(ravel(array)) for array in xi], list(range(len(xi)))
    if indexing == "xy":
        axes[:2] = axes[1::-1]
    shape = tuple(from_affine(vectors[axis].shape[0]) for axis in axes)
    other_axes = ([other for other in range(len(axes)) if other != axis] for axis in axes)
    lines = (insert_unit_axes(*pair) for pair in zip(vectors, other_axes, strict=True))
    is_sparse = as_flag(sparse, "`sparse`")
    return tuple(copy_array(line if is_sparse else broadcast_to(line, shape)) for line in lines)


def _build_grid_axis(key: Value) -> Value:
    if not isinstance(key, slice) or key.stop is None:
        raise KernelError("a range in brackets must be a slice with a stop, such as `0:n`")
    start = 0 if key.start is None else key.start
    if isinstance(key.step, complex):
        return _linspace(start, key.stop, int(abs(key.step)))
    return _arange(start, key.stop, 1 if key.step is None else key.step)


@register_handler(SUBSCRIPT_HANDLERS, "numpy.mgrid")
def _mgrid(key: Value) -> Value:
    if not isinstance(key, tuple):
        return _build_grid_axis(key)
    return stack(_meshgrid(*map(_build_grid_axis, key), indexing="ij"))


@register_handler(SUBSCRIPT_HANDLERS, "numpy.ogrid")
def _ogrid(key: Value) -> Value:
    if not isinstance(key, tuple):
        return _build_grid_axis(key)
    axes = list(map(_build_grid_axis, key))
    scalar_type = promote_types(*(axis.scalar_type for axis in axes))
    return _meshgrid(*(cast_tensor(axis, scalar_type) for axis in axes), indexing="ij", sparse=True)


def _join_subscript_items(function_name: str, key: Value) -> Value:
    """Return `np.r_[key]` or `np.c_[key]`. Python's numbers take the dtype of the other items."""
    items = (key,) if isinstance(key, List) else as_tuple(key)
    if any(isinstance(item, str) for item in items):
        raise KernelError(
            "a string in `r_` or `c_` is not supported", hint="Write `np.concatenate` with `axis`."
        )
    parts = [
        _build_grid_axis(item) if isinstance(item, slice) else as_operand(item) for item in items
    ]
    scalar_type = get_numpy_type(promote_types(*map(get_scalar_type, parts)))
    arrays = tuple(_array(coerce_value(part, scalar_type), ndmin=1) for part in parts)
    return FUNCTIONS[function_name](arrays)


SUBSCRIPT_HANDLERS["numpy.r_"] = partial(_join_subscript_items, "numpy.concatenate")
SUBSCRIPT_HANDLERS["numpy.c_"] = partial(_join_subscript_items, "numpy.column_stack")
SUBSCRIPT_HANDLERS["numpy.index_exp"] = as_tuple
