"""Materialises lazy values. As in NumPy, an assignment reads all operands before it writes."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial, reduce
from math import prod

import numpy as np

from compiler.errors import KernelError
from compiler.frontend.tensors.casts import (
    as_tensor,
    as_truth_value,
    cast_tensor,
    coerce_value,
    convert_for_assignment,
)
from compiler.frontend.tensors.container_identity import Container
from compiler.frontend.tensors.data_broadcasting import stretch_data_sizes
from compiler.frontend.tensors.data_sizes import has_data_sizes
from compiler.frontend.tensors.heap_arrays import allocate_on_heap
from compiler.frontend.tensors.ir_builder import create_view, get_builder
from compiler.frontend.tensors.optional_values import require_value
from compiler.frontend.tensors.shapes import (
    broadcast_element,
    broadcast_index,
    broadcast_shape,
    create_symbolic_index,
    drop_axes,
    is_broadcast,
    reindex_array,
    require_equal_sizes,
    unify_shapes,
)
from compiler.frontend.tensors.values import (
    NUMBER_TYPES,
    UNBOUND,
    IterationRange,
    MaskedSelection,
    MaybeNone,
    MaybeUnbound,
    Method,
    NotStaticError,
    Shape,
    Tensor,
    Value,
    View,
    create_scalar,
    describe_value,
    get_dtype,
    get_numpy_type,
    get_scalar_type,
    get_shape,
    is_scalar,
    promote_types,
    with_items,
)
from compiler.ir.affine import Affine
from compiler.ir.expressions import (
    get_loads,
    get_variables,
    is_indirect,
    restrict_to_loads,
    rewrite_expr,
    substitute_expr,
    substitute_load,
    walk_expressions,
)
from compiler.ir.integer_sets import DependenceRelation
from compiler.ir.nodes import Buffer, Call, Expr, Load
from compiler.ir.operations import Operation
from compiler.ir.signature import MAX_ELEMENTS, ArrayType
from compiler.ir.traversal import get_written_buffers

# The most elements of scratch memory for an array with one size from data, or with several.
_MAX_CAPACITY, _MAX_PRODUCT_CAPACITY = 1 << 25, 1 << 20


def create_dynamic_size_error() -> NotStaticError:
    return NotStaticError(
        "the size of this array is not known before the kernel runs",
        hint="Create it as large as it can need to be, and use a slice of it.",
    )


def needs_heap(shape: Shape) -> bool:
    """Return whether to allocate `shape` at its actual size.

    In a loop, scratch memory for the upper bound is better, since the loop can then run on threads.
    """
    builder = get_builder()
    is_outside_loops = builder.allows_data_sizes and not builder.domain.variables
    return (is_outside_loops and has_data_sizes(shape)) or has_loose_bounds(shape)


def has_loose_bounds(shape: Shape) -> bool:
    """Return whether `shape` has sizes from data whose bounds are too loose to allocate."""
    builder = get_builder()
    if not (builder.allows_data_sizes and has_data_sizes(shape)):
        return False
    bounds = [Affine.from_value(builder.get_max_size(size)) for size in shape]
    is_product = sum(not isinstance(size, int) for size in shape) > 1
    if is_product and any(bound.size_symbols for bound in bounds):
        return True
    capacity = prod(max(1, bound.map_sizes(lambda _: 1).constant) for bound in bounds)
    return capacity > (_MAX_PRODUCT_CAPACITY if is_product else _MAX_CAPACITY)


def allocate_array(shape: Shape, scalar_type: type) -> View:
    if needs_heap(shape):
        return allocate_on_heap(shape, scalar_type)
    builder = get_builder()
    sizes = tuple(builder.sizes.get_example(builder.get_max_size(size)) for size in shape)
    if prod(sizes) > MAX_ELEMENTS and not all(isinstance(size, int) for size in shape):
        raise create_dynamic_size_error()
    ArrayType(get_dtype(scalar_type), sizes)
    return get_builder().allocate_temporary(get_dtype(scalar_type), shape)


def create_filled_array(shape: Shape, value: Value, scalar_type: type) -> View:
    result = allocate_array(shape, scalar_type)
    fill_array(result, coerce_value(value, scalar_type))
    return result


def materialize_copy(source: Tensor) -> View:
    """Store the elements of `source` in a new array, and return it."""
    return create_filled_array(source.shape, source, get_numpy_type(source.scalar_type))


def as_view(array: Tensor) -> View:
    """Return `array` if it is in memory, and else a materialised copy."""
    return array if isinstance(array, View) else materialize_copy(array)


def copy_array(array: Tensor) -> Tensor:
    """Return `array` with the semantics of a copy. It stays lazy, and cannot be written through."""
    return Tensor(array.shape, array.scalar_type, array.element, selection=array.selection)


def materialize_value(value: Value) -> Value:
    """Compute `value` now, so that later writes cannot change it."""
    if isinstance(value, tuple):
        return with_items(value, map(materialize_value, value))
    if isinstance(value, MaybeNone):
        return _materialize_optional(value)
    if isinstance(value, Container) and value.handle:
        return value.with_handle(materialize_value(value.handle))
    if _is_volatile(value):
        aliases, copy = get_builder().aliases, materialize_copy(value)
        aliases.add_aliases(copy.buffer, value.buffers | aliases.get_originals(value.buffers))
        return copy
    if isinstance(value, Method):
        return Method(value.name, materialize_value(value.owner))
    if isinstance(value, MaybeUnbound) and value is not UNBOUND:
        return MaybeUnbound(*materialize_value((value.value, value.is_bound)))
    if isinstance(value, slice):
        return slice(*materialize_value((value.start, value.stop, value.step)))
    if not isinstance(value, Tensor) or isinstance(value, View):
        return value
    if value.shape:
        return materialize_copy(value)
    expr = get_builder().materialize_expr(value.element(()))
    tag = value.is_python and get_builder().materialize_expr(value.is_python)
    return replace(value, element=lambda _: expr, is_python=tag)


def _materialize_optional(value: MaybeNone) -> MaybeNone:
    """Materialise `value`. A lazy array is computed, and its indices read, only if it is set."""
    builder, is_set = get_builder(), materialize_value(value.is_set)
    test = as_truth_value(is_set)
    with builder.enter_guard(Affine() if isinstance(test, bool) else test):
        return MaybeNone(materialize_value(value.value), is_set)


def _is_volatile(value: Value) -> bool:
    """Return whether `value` is a view of an item that its list may replace with another array."""
    return isinstance(value, View) and not get_builder().containers.volatile.isdisjoint(
        value.buffers
    )


def evaluate_in_order(evaluators: Sequence[Callable[[], Value]]) -> list[Value]:
    """Call `evaluators` in order, and return their values.

    A lazy value is materialised before a later evaluator overwrites a buffer that it reads.
    """
    block, values, block_lengths = get_builder().block, [], []
    for evaluate in evaluators:
        values.append(evaluate())
        block_lengths.append(len(block))
    for index in reversed(range(len(values) - 1)):
        if block_lengths[index] < len(block) and get_written_buffers(
            block[block_lengths[index] :]
        ) & _get_pending_reads(values[index]):
            with get_builder().insert_at(block_lengths[index]):
                values[index] = materialize_value(values[index])
    return values


def _get_pending_reads(value: Value) -> set[Buffer]:
    """Return the buffers that a lazy `value` has yet to read."""
    if isinstance(value, slice):
        value = (value.start, value.stop, value.step)
    if isinstance(value, tuple):
        return set().union(*map(_get_pending_reads, value))
    if isinstance(value, MaybeNone):
        return _get_pending_reads((value.value, value.is_set))
    if _is_volatile(value):
        return set(value.buffers)
    if not isinstance(value, Tensor) or isinstance(value, View):
        return set()
    return {load.buffer for load in get_loads(value.element(create_symbolic_index(value.shape)))}


def create_constant_array(values: np.ndarray) -> View:
    name, dtype = get_builder().generate_name(), values.dtype.name
    return create_view(Buffer(name, dtype, values.shape, "constant", values.tobytes()))


def as_operand(value: Value) -> Value:
    """Return `value` as a number or an array. As in NumPy, a list or a tuple becomes an array."""
    if isinstance(value, tuple):
        return from_sequence(value, None)
    if isinstance(value, Container):
        return value.to_array()
    if isinstance(value, MaybeNone):
        return as_operand(require_value(value))
    if (
        isinstance(value, IterationRange)
        and not value.is_iterator
        and (value.stop - value.start).is_invariant
    ):
        get_builder().count_steps(
            count := max(0, get_builder().sizes.fix_size(value.stop - value.start))
        )
        return from_sequence(
            tuple(value.item(value.start + offset) for offset in range(count)), np.int64
        )
    get_scalar_type(value)
    return value


def as_array(value: Value) -> Tensor:
    """Return the equivalent of `np.asarray(value)`."""
    tensor = as_tensor(as_operand(value))
    return cast_tensor(tensor, get_numpy_type(tensor.scalar_type)) if is_scalar(tensor) else tensor


def from_sequence(items: tuple[Value, ...], scalar_type: type | None) -> Tensor:
    """Return nested tuples as an array of `scalar_type`, or of their promoted type for None."""
    items = _convert_containers(items)
    leaves = dict(_flatten_sequence(items, ()))
    scalar_type = scalar_type or promote_types(
        *(get_numpy_type(get_scalar_type(leaf)) for leaf in leaves.values() or [0.0])
    )
    shape = _get_nested_shape(items)
    if all(isinstance(leaf, NUMBER_TYPES) for leaf in leaves.values()):
        numbers = [coerce_value(leaf, scalar_type).element(()).value for leaf in leaves.values()]  # type: ignore[union-attr]
        return copy_array(create_constant_array(np.array(numbers, scalar_type).reshape(shape)))  # type: ignore[arg-type]
    result = allocate_array(shape, scalar_type)
    for path, leaf in leaves.items():
        prefix = tuple(map(Affine, path))
        subarray = reindex_array(result, shape[len(prefix) :], prefix.__add__)
        fill_array(
            as_view(subarray),
            coerce_value(
                convert_for_assignment(leaf, scalar_type) if is_scalar(leaf) else leaf, scalar_type
            ),
        )
    return result


def _convert_containers(value: Value) -> Value:
    if isinstance(value, tuple):
        return tuple(map(_convert_containers, value))
    return as_operand(value) if isinstance(value, Container | MaybeNone) else value


def _flatten_sequence(value: Value, path: tuple[int, ...]) -> list[tuple[tuple[int, ...], Value]]:
    """Return the leaves of nested tuples, each with its index path."""
    get_builder().count_steps()
    if not isinstance(value, tuple):
        return [(path, value)]
    return [
        leaf for index, item in enumerate(value) for leaf in _flatten_sequence(item, (*path, index))
    ]


def _get_nested_shape(value: Value) -> Shape:
    if not isinstance(value, tuple):
        return get_shape(value)
    shapes = list(dict.fromkeys(map(_get_nested_shape, value)))
    for shape in shapes[1:]:
        unify_shapes(shapes[0], shape)
    message = "the items of this sequence have different shapes"
    if len(shapes) > 1 and len(set(map(len, shapes))) == 1 and any(map(has_data_sizes, shapes)):
        get_builder().require_data_sizes()
        unify_sizes = partial(require_equal_sizes, message=message)
        shapes = [tuple(reduce(unify_sizes, sizes) for sizes in zip(*shapes, strict=True))]
    if len(shapes) > 1:
        raise KernelError(message)
    return (len(value), *next(iter(shapes), ()))


def assign_array(target: View, value: Value, where: Tensor | None = None) -> None:
    """Emit `target[...] = value` under the mask `where`, and log it as an in-place write."""
    value = require_value(value) if isinstance(value, MaybeNone) else value
    if is_scalar(value) and (not target.shape or get_scalar_type(value) is float):
        value = convert_for_assignment(value, target.scalar_type)
    source = coerce_value(
        from_sequence(value, target.scalar_type) if isinstance(value, tuple) else as_operand(value),
        target.scalar_type,
    )
    if (selection := target.selection) and (
        not source.shape or has_same_mask(source.selection, selection)
    ):
        target, where = as_view(selection.dense), selection.mask
        source = source.selection.dense if source.selection else source
    fill_array(target, source, where)
    get_builder().aliases.record_write(target.buffers)


def has_same_mask(first: MaskedSelection | None, second: MaskedSelection) -> bool:
    if not first or first.mask.shape != second.mask.shape:
        return False
    index = create_symbolic_index(first.mask.shape)
    return first.mask.element(index) == second.mask.element(index)


def fill_array(target: View, source: Tensor, where: Tensor | None = None) -> None:
    """Store `source`, broadcast, in `target` where the mask `where` is true."""
    source = stretch_data_sizes(source, target.shape, materialize_copy)
    extra_rank = max(0, len(source.shape) - len(target.shape))
    message = f"cannot assign {describe_value(source)} to {describe_value(target)}"
    if not all(map(get_builder().sizes.decide_unit_size, source.shape[:extra_rank])):
        raise KernelError(message)
    source = drop_axes(source, range(extra_rank)) if extra_rank else source
    source_shape = broadcast_shape(
        source.shape, where.shape if where else (), (1,) * len(target.shape)
    )
    if len(source_shape) > len(target.shape):
        raise KernelError(message)
    shape = tuple(
        target_size
        if is_broadcast(source_size, [target_size])
        else require_equal_sizes(target_size, source_size, message)
        for target_size, source_size in zip(target.shape, source_shape, strict=True)
    )
    source = _copy_overlapping_reads(target, shape, source) if shape else source
    where = where and _copy_overlapping_reads(target, shape, where)
    with get_builder().enter_masked_nest(
        shape, partial(broadcast_element, where) if where else None
    ) as index:
        target.write(broadcast_index(target.shape, index), broadcast_element(source, index))


def _copy_overlapping_reads(target: View, shape: Shape, source: Tensor) -> Tensor:
    """Return `source` with the reads that writes to `target` could clobber taken from copies.

    A broadcast operand is copied by itself, at its own size.
    """
    element = broadcast_element(source, index := create_symbolic_index(shape))
    if not (overlapping_reads := _find_overlapping_reads(target, shape, element)):
        return source
    sizes = {
        name: size
        for axis_index, size in zip(index, shape, strict=True)
        for name in axis_index.variables
    }
    is_lazy = any(
        isinstance(node, Call) and node.function == Operation.LAZY_SELECT
        for node in walk_expressions(element)
    )
    if is_lazy or any(
        is_indirect(load) or get_variables(load) >= sizes.keys() for load in overlapping_reads
    ):
        return materialize_copy(source)

    def copy_load(load: Load) -> Expr:
        axis_names = [name for name in sizes if name in get_variables(load)]
        operand = Tensor(
            tuple(sizes[name] for name in axis_names),
            get_numpy_type(load.dtype),
            lambda element_index: substitute_load(
                load, dict(zip(axis_names, element_index, strict=True))
            ),
        )
        return materialize_copy(operand).element(tuple(map(Affine.from_value, axis_names)))

    copies = {load: copy_load(load) for load in overlapping_reads}
    rewritten = rewrite_expr(element, restrict_to_loads(lambda load: copies.get(load, load)))
    return Tensor(
        shape,
        source.scalar_type,
        lambda element_index: substitute_expr(
            rewritten, dict(zip(sizes, element_index, strict=True))
        ),
    )


def _find_overlapping_reads(target: View, shape: Shape, element: Expr) -> list[Load]:
    """Return the loads in `element` that the write of another element of `target` may clobber."""

    def get_target_loads(expr: Expr) -> list[Load]:
        return [load for load in dict.fromkeys(get_loads(expr)) if load.buffer in target.buffers]

    if not (candidates := get_target_loads(element)):
        return []
    outer_variables = get_builder().domain.variables
    domain = get_builder().domain
    index = create_symbolic_index(shape)
    for axis_index, size in zip(index, shape, strict=True):
        domain = domain.add_loop(min(axis_index.variables), Affine(), Affine.from_value(size))
    depth, outer_levels = len(domain.variables), frozenset(range(len(outer_variables)))

    def may_overlap(write: Load, read: Load) -> bool:
        is_scatter = any(
            opaque.variables - set(outer_variables)
            for axis_index in write.index
            for opaque in axis_index.opaques
        )
        return (write != read or is_scatter) and any(
            DependenceRelation.from_accesses(
                domain, first.index, domain, second.index, depth, False, outer_levels
            )
            for first, second in ((write, read), (read, write))
        )

    writes = get_target_loads(broadcast_element(target, index))
    return [
        read
        for read in candidates
        if any(write.buffer == read.buffer and may_overlap(write, read) for write in writes)
    ]


def as_array_result(array: Tensor) -> Tensor:
    """Return the result of one of the few NumPy functions that keep a 0-d array an array."""
    return array if array.shape else as_view(array)


def as_result(array: Tensor) -> Tensor:
    """Return a scalar for a 0-d `array`, as most NumPy functions do, and else the array."""
    return array if array.shape else create_scalar(array.element(()), array.scalar_type)
