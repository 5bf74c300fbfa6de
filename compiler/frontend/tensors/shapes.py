"""Compares, broadcasts and reindexes shapes whose sizes may depend on loop variables or data."""

from collections.abc import Callable, Sequence
from functools import reduce

from compiler.errors import KernelError
from compiler.frontend.tensors.casts import as_constant
from compiler.frontend.tensors.container_identity import Container
from compiler.frontend.tensors.ir_builder import get_builder
from compiler.frontend.tensors.values import Shape, Subscript, Tensor, Value, View, format_shape
from compiler.ir.affine import Affine, Size, as_size, build_equality_conditions, maximum, minimum
from compiler.ir.heap_arrays import get_heap_extents
from compiler.ir.nodes import Expr, Load, StridedView

_DYNAMIC_SIZE_NOTE = " (a size that varies does not broadcast, even where it is 1)"


def build_min(first: Affine, second: Affine) -> Affine:
    """Return the minimum of two expressions, simplified if the current domain orders them."""
    implies = get_builder().domain.implies
    return (
        first
        if implies(second - first)
        else second
        if implies(first - second)
        else minimum(first, second)
    )


def build_max(first: Affine, second: Affine) -> Affine:
    """Return the maximum of two expressions, simplified if the current domain orders them."""
    implies = get_builder().domain.implies
    return (
        first
        if implies(first - second)
        else second
        if implies(second - first)
        else maximum(first, second)
    )


def decide_min(first: Affine, second: Affine) -> Affine:
    """Like `build_min`, but assume the example's order if run-time sizes alone determine it."""
    _assume_order(second - first)
    return build_min(first, second)


def decide_max(first: Affine, second: Affine) -> Affine:
    """Like `build_max`, but assume the example's order if run-time sizes alone determine it."""
    _assume_order(first - second)
    return build_max(first, second)


def _assume_order(difference: Affine) -> None:
    """Assume the sign of an invariant `difference`. Zero counts as either sign."""
    builder, signs = get_builder(), (difference, -difference)
    if difference.is_invariant and not any(map(builder.domain.implies, signs)):
        any(map(builder.sizes.assume_condition, signs))


def unify_shapes(first: Shape, second: Shape) -> None:
    """Assume that two shapes are equal if they are in the example. The next run sees them so."""
    sizes = get_builder().sizes
    if list(map(sizes.bind_examples, first)) == list(map(sizes.bind_examples, second)):
        for left, right in zip(first, second, strict=True):
            if (Affine.from_value(left) - right).is_invariant:
                sizes.assume_equality(left, right)


def require_equal_sizes(
    first: Size, second: Size, message: str, exception_name: str = "ValueError"
) -> Size:
    """Return the common value of two sizes that must be equal, or fail with `message`.

    If that needs a run-time check, return their minimum, which keeps accesses in bounds.
    """
    if first == second:
        return first
    left, right = Affine.from_value(first), Affine.from_value(second)
    if left.is_invariant and right.is_invariant:
        if not get_builder().sizes.assume_equality(left, right):
            raise KernelError(message, exception_name=exception_name)
        return first
    get_builder().emit_check(
        minimum(Affine(), *build_equality_conditions(left, right)),
        exception_name,
        message if get_builder().allows_data_sizes else message + _DYNAMIC_SIZE_NOTE,
    )
    return as_size(build_min(left, right))


def is_broadcast(size: Size, others: Sequence[Size]) -> bool:
    """Return whether an axis of `size` is repeated along the axes whose sizes are `others`."""
    if isinstance(size, int) or not size.is_invariant:
        return size == 1
    sizes = get_builder().sizes
    if all(Affine.from_value(other).is_invariant for other in others):
        examples = set(map(sizes.get_example, others))
        if sizes.get_example(size) != 1 or examples == {1}:
            return False
    return sizes.decide_unit_size(size)


def broadcast_shape(*shapes: Shape, exception_name: str = "ValueError") -> Shape:
    rank = max(map(len, shapes))
    shapes_text = " and ".join(format_shape(shape) for shape in shapes if shape)
    message = f"the shapes {shapes_text} cannot be broadcast together"
    columns = zip(*((1,) * (rank - len(shape)) + shape for shape in shapes), strict=True)
    return tuple(
        reduce(
            lambda first, second: require_equal_sizes(first, second, message, exception_name),
            [size for size in sizes if not is_broadcast(size, sizes)] or [1],
        )
        for sizes in columns
    )


def broadcast_index(shape: Shape, index: Subscript) -> Subscript:
    """Return the index into an operand of `shape` for `index` of the broadcast result."""
    trailing = index[len(index) - len(shape) :]
    return tuple(
        Affine() if size == 1 else axis_index
        for size, axis_index in zip(shape, trailing, strict=True)
    )


def broadcast_element(tensor: Tensor, index: Subscript) -> Expr:
    """Return the element of `tensor` at `index` of the broadcast result."""
    return tensor.element(broadcast_index(tensor.shape, index))


def create_symbolic_index(shape: Shape) -> Subscript:
    """Return an index of placeholder variables, for inspecting an element's expression."""
    return tuple(Affine.from_value(f"#{axis}") for axis in range(len(shape)))


def reindex_array(
    array: Tensor, shape: Shape, map_index: Callable[[Subscript], Subscript]
) -> Tensor:
    """Return an array of `shape` whose element at `index` is that at `map_index(index)`.

    The result is a view if `array` is one.
    """

    def get_element(index: Subscript) -> Expr:
        return array.element(map_index(index))

    if not isinstance(array, View):
        return Tensor(shape, array.scalar_type, get_element)
    return View(
        shape,
        array.scalar_type,
        get_element,
        write=lambda index, value: array.write(map_index(index), value),
        buffers=array.buffers,
    )


def broadcast_to_shape(array: Tensor, shape: Shape) -> Tensor:
    """Broadcast `array` to a `shape` that is known to be compatible."""
    return reindex_array(array, shape, lambda index: broadcast_index(array.shape, index))


def permute_axes(array: Tensor, order: Sequence[int]) -> Tensor:
    if sorted(order) != list(range(len(array.shape))):
        raise KernelError(
            f"the axes {tuple(order)} do not fit the shape {format_shape(array.shape)}"
        )
    get_builder().aliases.has_transposed |= list(order) != sorted(order)
    inverse_order = [list(order).index(axis) for axis in range(len(order))]
    shape = tuple(array.shape[axis] for axis in order)
    return reindex_array(array, shape, lambda index: tuple(index[axis] for axis in inverse_order))


def reverse_axes(array: Tensor) -> Tensor:
    return permute_axes(array, range(len(array.shape))[::-1])


def is_fortran_order(order: Value) -> bool:
    if not isinstance(order, str) or order not in ("C", "F"):
        raise KernelError('`order` must be "C" or "F"')
    return order == "F"


def reindex_axis(
    array: Tensor, axis: int, size: Size, map_index: Callable[[Affine], Affine]
) -> Tensor:
    """Give `axis` the length `size`, with `map_index` mapping new indices to old ones."""
    return reindex_array(
        array,
        (*array.shape[:axis], size, *array.shape[axis + 1 :]),
        lambda index: (*index[:axis], map_index(index[axis]), *index[axis + 1 :]),
    )


def slice_axis(array: Tensor, axis: int, start: Size, size: Size) -> Tensor:
    return reindex_axis(array, axis, size, lambda index: index + start)


def insert_unit_axes(array: Tensor, axes: Sequence[int]) -> Tensor:
    """Insert axes of size 1 at the positions `axes` of the result."""
    sizes, rank = iter(array.shape), len(array.shape) + len(axes)
    shape = tuple(1 if axis in axes else next(sizes) for axis in range(rank))
    return reindex_array(
        array, shape, lambda index: tuple(index[axis] for axis in range(rank) if axis not in axes)
    )


def drop_axes(array: Tensor, axes: Sequence[int]) -> Tensor:
    """Remove `axes` by taking the first element along each."""

    def map_index(index: Subscript) -> Subscript:
        remaining_indices = iter(index)
        return tuple(
            Affine() if axis in axes else next(remaining_indices)
            for axis in range(len(array.shape))
        )

    return reindex_array(
        array, tuple(size for axis, size in enumerate(array.shape) if axis not in axes), map_index
    )


def as_static_shape(shape: Shape, description: str = "the shape") -> tuple[int, ...]:
    return tuple(as_constant(size, description) for size in shape)


def as_invariant_shape(shape: Shape, description: str = "the shape") -> Shape:
    """Return `shape`, or raise `NotStaticError` if a size depends on loop variables or data."""
    return tuple(
        as_size(size) if Affine.from_value(size).is_invariant else as_constant(size, description)
        for size in shape
    )


def as_data_shape(shape: Shape, description: str = "the shape") -> Shape:
    """Return `shape`, which may have sizes from data only if the builder allows them."""
    return shape if get_builder().allows_data_sizes else as_invariant_shape(shape, description)


def as_axis(axis: Value, rank: int) -> int:
    number = as_constant(axis, "an axis")
    if not -rank <= number < rank:
        raise KernelError(f"axis {number} is out of bounds for an array of dimension {rank}")
    return number % rank


def as_axes(axis: Value, rank: int) -> list[int]:
    """Return an `axis` argument as a list of non-negative axes. None means all axes."""
    if axis is None:
        return list(range(rank))
    axes = [as_axis(item, rank) for item in as_tuple(axis)]
    if len(set(axes)) < len(axes):
        raise KernelError(f"an axis is repeated in {tuple(axes)}")
    return axes


def as_tuple(value: Value) -> tuple[Value, ...]:
    if isinstance(value, Container):
        items = value.get_unpacked_iterable()
        length = as_constant(items.stop, "the length of this list")
        return tuple(items.item(Affine(index)) for index in range(length))
    return tuple(value) if isinstance(value, tuple) else (value,)


def get_strided_view(array: Tensor) -> StridedView | None:
    """Return the layout of a view in its buffer, or None unless its strides are invariant.

    The offset omits the terms that are not invariant.
    """
    index = create_symbolic_index(array.shape)
    if not isinstance(array, View) or not isinstance(load := array.element(index), Load):
        return None
    if array.layout:
        return array.layout
    offset = load.offset
    strides = [
        offset.substitute({f"#{axis}": position + 1}) - offset
        for axis, position in enumerate(index)
    ]
    if get_heap_extents(load.buffer) or not all(stride.is_invariant for stride in strides):
        return None
    terms = tuple(term for term in offset.terms if Affine.from_value(term[0]).is_invariant)
    return StridedView(
        tuple(map(get_builder().get_max_size, array.shape)),
        as_size(Affine(offset.constant, terms)),
        tuple(map(as_size, strides)),
    )
