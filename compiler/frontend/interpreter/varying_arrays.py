"""Loop-carried arrays whose shapes change from one iteration to the next."""

from dataclasses import dataclass, replace

from compiler.frontend.tensors.casts import as_tensor
from compiler.frontend.tensors.data_sizes import are_equal_sizes, has_data_sizes
from compiler.frontend.tensors.heap_arrays import get_heap_view, resize_buffer
from compiler.frontend.tensors.index_arithmetic import as_index_expr
from compiler.frontend.tensors.ir_builder import create_view, get_builder
from compiler.frontend.tensors.materialization import (
    allocate_array,
    fill_array,
    materialize_copy,
    needs_heap,
)
from compiler.frontend.tensors.shapes import (
    broadcast_to_shape,
    create_symbolic_index,
    reindex_array,
)
from compiler.frontend.tensors.values import (
    SelectView,
    Subscript,
    Tensor,
    View,
    get_buffers,
    get_dtype,
)
from compiler.ir.affine import Affine, Size, as_size
from compiler.ir.expressions import build_indirect_index
from compiler.ir.nodes import MAX_DATA_SIZE, Buffer, Load


@dataclass(frozen=True)
class _Varying:
    """A non-negative integer that changes between iterations."""

    upper_bound: Size


type _Component = Size | _Varying


@dataclass(frozen=True)
class _Slice:
    """A view of `buffer`. Each of its indices is `start` plus a `linear_part` of a view's index."""

    buffer: Buffer
    linear_parts: Subscript
    starts: tuple[_Component, ...]


@dataclass(frozen=True)
class VaryingArrayType:
    """The type of an array whose shape changes.

    If it is always a `slice` of one buffer, only its bounds are carried. Otherwise it is copied.
    """

    shape: tuple[_Component, ...]
    scalar_type: type
    slice: _Slice | None


@dataclass(frozen=True)
class _Counter:
    """The storage of a `_Varying`. An iteration reads `current`, and writes `following`."""

    current: Load
    following: Load


@dataclass(frozen=True, eq=False, kw_only=True)
class VaryingView(View):
    """The storage of a `VaryingArrayType`, with a counter for each size and start that varies."""

    size_counters: tuple[_Counter | None, ...]
    start_counters: tuple[_Counter | None, ...] | None

    @property
    def is_copy(self) -> bool:
        return self.start_counters is None

    def load_counters(self) -> None:
        """Make the latest stored value the current one."""
        for counter in filter(None, (*self.size_counters, *(self.start_counters or ()))):
            get_builder().emit_store(counter.current, counter.following)

    def create_empty_value(self) -> Tensor:
        """Return a value to store while the variable is unbound."""
        sizes = zip(self.size_counters, self.shape, strict=True)
        shape = tuple(0 if counter else size for counter, size in sizes)
        return broadcast_to_shape(as_tensor(self.scalar_type(0)), shape)

    def store_value(self, value: Tensor) -> None:
        pairs = list(zip(self.size_counters, value.shape, strict=True))
        if self.start_counters is not None:
            value_slice = _find_slice(value)
            assert value_slice
            starts = (start for start in value_slice.starts if not isinstance(start, _Varying))
            pairs += zip(self.start_counters, starts, strict=True)
        else:
            self._copy_elements(value)
        for counter, size in pairs:
            if counter:
                get_builder().emit_store(counter.following, as_index_expr(size))

    def _copy_elements(self, value: Tensor) -> None:
        if self.buffer.role == "heap":
            # A resize changes the strides of the elements that `value` reads.
            value = materialize_copy(value) if self.buffer in get_buffers(value) else value
            resize_buffer(self.buffer, value.shape)
        fill_array(replace(self, shape=value.shape), value)


def get_varying_type(value: View) -> VaryingArrayType:
    """Return the type of an array from before the loop, whose sizes are all defined there."""
    return VaryingArrayType(value.shape, value.scalar_type, _find_slice(value))


def get_local_varying_type(value: View) -> VaryingArrayType:
    """Return the type of an array that is created inside the loop."""
    shape = tuple(
        _Varying(get_builder().get_max_size(size)) if has_data_sizes([size]) else size
        for size in value.shape
    )
    return VaryingArrayType(shape, value.scalar_type, None)


def widen_varying_type(old: VaryingArrayType, value: View) -> VaryingArrayType | None:
    """Return `old` widened to hold `value`, or None if the dtypes or the ranks differ."""
    if (old.scalar_type, len(old.shape)) != (value.scalar_type, len(value.shape)):
        return None
    shape = tuple(map(_widen_size, old.shape, value.shape, strict=True))
    return VaryingArrayType(shape, old.scalar_type, _widen_slice(old.slice, value))


def _widen_size(old: _Component, new: Size) -> _Component:
    """Keep the bound of an array that shrinks. One that grows has none."""
    if not isinstance(old, _Varying) and are_equal_sizes(old, new):
        return old
    builder = get_builder()
    bound = old.upper_bound if isinstance(old, _Varying) else builder.get_max_size(old)
    is_bounded = builder.domain.implies(Affine.from_value(bound) - new)
    return _Varying(bound if is_bounded else MAX_DATA_SIZE)


def _widen_slice(old: _Slice | None, value: View) -> _Slice | None:
    if isinstance(value, SelectView):
        first, second = value.options
        return _widen_slice(_widen_slice(old, first), second)
    new = _find_slice(value)
    if not (old and new) or (old.buffer, old.linear_parts) != (new.buffer, new.linear_parts):
        return None
    starts = (
        start if start == other else _Varying(size)
        for start, other, size in zip(old.starts, new.starts, old.buffer.shape, strict=True)
    )
    return replace(old, starts=tuple(starts))


def _find_slice(value: Tensor) -> _Slice | None:
    """Return `value` as a slice of its buffer, unless its indices are not linear."""
    index = create_symbolic_index(value.shape)
    names = {name for position in index for name in position.variables}
    if not isinstance(load := value.element(index), Load):
        return None
    parts = tuple(
        Affine(0, tuple(term for term in subscript.terms if term[0] in names))
        for subscript in load.index
    )
    starts = list(map(Affine.__sub__, load.index, parts, strict=True))
    if any(start.variables & names for start in starts):
        return None
    return _Slice(load.buffer, parts, tuple(map(as_size, starts)))


def allocate_varying_array(array_type: VaryingArrayType) -> VaryingView:
    size_counters, shape = _allocate_counters(array_type.shape)
    start_counters = None
    if view_slice := array_type.slice:
        start_counters, starts = _allocate_counters(view_slice.starts)

        def map_index(index: Subscript) -> Subscript:
            values = {f"#{axis}": position for axis, position in enumerate(index)}
            parts = zip(view_slice.linear_parts, starts, strict=True)
            return tuple(part.substitute(values) + start for part, start in parts)

        view = reindex_array(create_view(view_slice.buffer), shape, map_index)
    elif needs_heap(shape):
        bounds = [None if has_data_sizes([size]) else size for size in shape]
        buffer = get_builder().allocate_heap_buffer(get_dtype(array_type.scalar_type), bounds)
        view = get_heap_view(buffer, shape)
    else:
        view = allocate_array(shape, array_type.scalar_type)
    return VaryingView(**vars(view), size_counters=size_counters, start_counters=start_counters)


def _allocate_counters(
    components: tuple[_Component, ...],
) -> tuple[tuple[_Counter | None, ...], tuple[Size, ...]]:
    """Return a counter for each of `components` that varies, and the current value of each."""
    counters: list[_Counter | None] = []
    values: list[Size] = []
    for component in components:
        if isinstance(component, _Varying):
            counter = _Counter(*(get_builder().allocate_scalar("int64") for _ in range(2)))
            counters.append(counter)
            values.append(build_indirect_index(counter.current, 0, component.upper_bound))
        else:
            counters.append(None)
            values.append(component)
    return tuple(counters), tuple(values)
