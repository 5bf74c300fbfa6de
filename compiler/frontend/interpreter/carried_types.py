"""Types and storage of loop-carried variables.

A variable's carried type is the narrowest that holds its values in all iterations.
"""

from dataclasses import dataclass, replace

import numpy as np

from compiler.frontend.interpreter.varying_arrays import (
    VaryingArrayType,
    VaryingView,
    allocate_varying_array,
    get_local_varying_type,
    get_varying_type,
    widen_varying_type,
)
from compiler.frontend.library.containers.item_types import ReferenceItem
from compiler.frontend.tensors.branch_merge import (
    AbstractScalarType,
    create_type_mismatch,
    get_type_tag,
)
from compiler.frontend.tensors.casts import as_tensor, coerce_value, is_subrange
from compiler.frontend.tensors.container_identity import (
    Container,
    refresh_lists,
    require_common_pool,
)
from compiler.frontend.tensors.ir_builder import get_builder, negate_test
from compiler.frontend.tensors.materialization import allocate_array, fill_array
from compiler.frontend.tensors.shapes import unify_shapes
from compiler.frontend.tensors.values import (
    INT64_RANGE,
    SAFE_INT_RANGE,
    UNBOUND,
    FieldTuple,
    List,
    MaybeNone,
    MaybeUnbound,
    QualifiedName,
    SelectView,
    Shape,
    Tensor,
    Unknown,
    Unsupported,
    Value,
    View,
    get_dtype,
    is_same_value,
    is_scalar,
    is_scalar_like,
)
from compiler.ir.affine import Affine
from compiler.ir.expressions import build_cast
from compiler.ir.nodes import Load

# A counter that starts in `SAFE_INT_RANGE` cannot overflow by such steps in any practical time.
_MAX_COUNTER_STEP = 1 << 20


@dataclass(frozen=True, eq=False)
class Invariant:
    """A value that the loop does not change. It needs no storage."""

    value: Value

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Invariant) and is_same_value(self.value, other.value)


@dataclass(frozen=True)
class CarriedArrayType:
    """The type of an array that is copied from each iteration to the next."""

    shape: Shape
    scalar_type: type


@dataclass(frozen=True)
class MaybeUnboundType:
    """The type of a variable that may be unbound. `bound_type` is None if it always is."""

    bound_type: CarriedType | None


@dataclass(frozen=True)
class OptionalType:
    """The type of a variable that may be None."""

    value_type: CarriedType


type CarriedType = (
    AbstractScalarType
    | Invariant
    | CarriedArrayType
    | VaryingArrayType
    | MaybeUnboundType
    | OptionalType
    | ReferenceItem
    | tuple[CarriedType, ...]
)


def _is_carried_by_item(value: Value) -> bool:
    return type(value) is tuple or isinstance(value, FieldTuple)


def get_carried_type(value: Value) -> CarriedType:
    if isinstance(value, MaybeUnbound):
        return MaybeUnboundType(None if value is UNBOUND else get_carried_type(value.value))
    if isinstance(value, MaybeNone):
        return OptionalType(get_carried_type(value.value))
    if isinstance(value, FieldTuple):
        # A field that the loop passes on unchanged stays a constant.
        return type(value)(
            Invariant(item) if is_scalar(item) else get_carried_type(item) for item in value
        )
    if type(value) is tuple:
        return tuple(map(get_carried_type, value))
    return AbstractScalarType.from_value(value) if is_scalar(value) else Invariant(value)


def widen_type(carried_type: CarriedType, value: Value) -> CarriedType:
    """Return `carried_type` widened to hold `value`, or an unknown type if that is impossible."""
    if isinstance(carried_type, Invariant) and (
        isinstance(carried_type.value, Unknown) or is_same_value(carried_type.value, value)
    ):
        return carried_type
    if isinstance(value, Unknown):
        return Invariant(value)
    if value is UNBOUND:
        return (
            carried_type
            if isinstance(carried_type, MaybeUnboundType)
            else MaybeUnboundType(carried_type)
        )
    if isinstance(carried_type, MaybeUnboundType) or isinstance(value, MaybeUnbound):
        value = value.value if isinstance(value, MaybeUnbound) else value
        inner = (
            carried_type.bound_type if isinstance(carried_type, MaybeUnboundType) else carried_type
        )
        inner = _get_loop_value_type(value) if inner is None else widen_type(inner, value)
        return inner if is_unknown_type(inner) else MaybeUnboundType(inner)
    if optional_type := _widen_optional_type(carried_type, value):
        return optional_type
    if isinstance(carried_type, Invariant | ReferenceItem) and require_common_pool(
        _create_sample_value(carried_type), value
    ):
        return ReferenceItem(type(value), value.kind, value.site)
    if isinstance(value, List) and (table := get_builder().containers.table).is_enabled:
        # Lists that cannot share a pool are carried by value, and so become read-only.
        table.is_used, value = True, refresh_lists(value)
        if isinstance(carried_type, Invariant) and isinstance(carried_type.value, List):
            carried_type = List(map(get_carried_type, refresh_lists(carried_type.value)))
    if isinstance(carried_type, Invariant) and is_scalar(carried_type.value):
        carried_type = AbstractScalarType.from_value(carried_type.value)
    if isinstance(carried_type, AbstractScalarType) and is_scalar_like(value):
        return _widen_limits(carried_type, carried_type.join(AbstractScalarType.from_value(value)))
    if (
        isinstance(carried_type, tuple)
        and type(value) is type(carried_type)
        and len(carried_type) == len(value)
    ):
        items = type(carried_type)(map(widen_type, carried_type, value, strict=False))
        return next(filter(is_unknown_type, items), items)
    if isinstance(value, View):
        old_type = (
            _get_loop_value_type(carried_type.value)
            if isinstance(carried_type, Invariant)
            else carried_type
        )
        if isinstance(old_type, CarriedArrayType):
            unify_shapes(old_type.shape, value.shape)
        if _get_loop_value_type(value) == old_type and not isinstance(old_type, VaryingArrayType):
            return old_type
        if (varying_type := _as_varying_type(carried_type)) and (
            widened_type := widen_varying_type(varying_type, value)
        ):
            return widened_type
    return Invariant(create_type_mismatch(_create_sample_value(carried_type), value))


def _widen_optional_type(carried_type: CarriedType, value: Value) -> CarriedType | None:
    """Return the widened type if it or `value` may be None, and else None."""
    was_none = isinstance(carried_type, Invariant) and carried_type.value is None
    is_optional = isinstance(carried_type, OptionalType) or isinstance(value, MaybeNone | None)
    if not ((was_none or is_optional) and get_builder().containers.table.allow_optional_values()):
        return None
    inner = carried_type.value_type if isinstance(carried_type, OptionalType) else carried_type
    value = value.value if isinstance(value, MaybeNone) else value
    if value is not None:
        inner = _get_loop_value_type(value) if was_none else widen_type(inner, value)
    return inner if is_unknown_type(inner) else OptionalType(inner)


def _as_varying_type(carried_type: CarriedType) -> VaryingArrayType | None:
    match carried_type if get_builder().allows_data_sizes else None:
        case Invariant(View() as value):
            return get_varying_type(value)
        case CarriedArrayType(shape, scalar_type):
            return VaryingArrayType(shape, scalar_type, None)
        case VaryingArrayType() as varying_type:
            return varying_type
    return None


def _get_loop_value_type(value: Value) -> CarriedType:
    """Return the carried type of a value that is created inside the loop."""
    if isinstance(value, MaybeNone):
        inner = _get_loop_value_type(value.value)
        return inner if is_unknown_type(inner) else OptionalType(inner)
    if require_common_pool(value, value):
        return ReferenceItem(type(value), value.kind, value.site)
    if _is_carried_by_item(value):
        items: tuple[CarriedType, ...] = type(value)(map(_get_loop_value_type, value))
        return next(filter(is_unknown_type, items), items)
    if isinstance(value, View) and all(
        Affine.from_value(size).is_invariant for size in value.shape
    ):
        return CarriedArrayType(value.shape, value.scalar_type)
    if isinstance(value, View) and get_builder().allows_data_sizes:
        return get_local_varying_type(value)
    if (
        is_scalar(value)
        or value is None
        or isinstance(value, str | type | np.dtype | QualifiedName | Unsupported)
    ):
        return get_carried_type(value)
    return Invariant(Unknown("a loop assigns it a value whose shape or identity varies"))


def _widen_limits(old: AbstractScalarType, new: AbstractScalarType) -> AbstractScalarType:
    """Return `new`, with integer limits that have grown widened at once to reach a fixed point."""
    if new.scalar_type is not int or (old.scalar_type is int and new.limits == old.limits):
        return new
    is_safe = is_subrange(
        new.limits, (SAFE_INT_RANGE[0] - _MAX_COUNTER_STEP, SAFE_INT_RANGE[1] + _MAX_COUNTER_STEP)
    )
    return replace(new, limits=SAFE_INT_RANGE if is_safe else INT64_RANGE)


def is_unknown_type(carried_type: CarriedType) -> bool:
    return isinstance(carried_type, Invariant) and isinstance(carried_type.value, Unknown)


def is_scalar_carried_type(carried_type: CarriedType | None) -> bool:
    return isinstance(carried_type, AbstractScalarType) or (
        isinstance(carried_type, MaybeUnboundType)
        and is_scalar_carried_type(carried_type.bound_type)
    )


def _create_sample_value(carried_type: CarriedType) -> Value:
    restore = get_builder().create_checkpoint()
    sample = allocate_storage(carried_type)
    restore()
    return sample


def allocate_storage(carried_type: CarriedType) -> Value:
    """Allocate storage for `carried_type`, and return the value that reads it."""
    match carried_type:
        case AbstractScalarType():
            tag = get_builder().allocate_scalar("bool") if carried_type.is_tagged else None
            return carried_type.create_value(
                get_builder().allocate_scalar(get_dtype(carried_type.scalar_type)), tag
            )
        case CarriedArrayType():
            return allocate_array(carried_type.shape, carried_type.scalar_type)
        case VaryingArrayType():
            return allocate_varying_array(carried_type)
        case MaybeUnboundType():
            return (
                UNBOUND
                if carried_type.bound_type is None
                else MaybeUnbound(
                    allocate_storage(carried_type.bound_type),
                    allocate_storage(AbstractScalarType(bool)),
                )
            )
        case OptionalType(value_type):
            flag = allocate_storage(AbstractScalarType(bool))
            return MaybeNone(allocate_storage(value_type), flag)
        case ReferenceItem(container_type, kind, site):
            return container_type.from_handle(site, kind, allocate_storage(AbstractScalarType(int)))
        case Invariant():
            return carried_type.value
    return type(carried_type)(map(allocate_storage, carried_type))


def get_component_stores(
    storage: Value, value: Value, is_first: bool = False
) -> list[tuple[Tensor, Value]]:
    """Return the (target, value) pairs of scalars and arrays that store `value` in `storage`.

    With `is_first`, unbound storage is set too, since normalisation takes a variable with a single
    store to be private.
    """
    if storage is value or storage is UNBOUND:
        return []
    if isinstance(storage, MaybeUnbound):
        maybe_unbound = value if isinstance(value, MaybeUnbound) else MaybeUnbound(value, True)
        if maybe_unbound is UNBOUND:
            maybe_unbound = MaybeUnbound(
                _create_zero_value(storage.value) if is_first else storage.value, False
            )
        return [
            *get_component_stores(storage.value, maybe_unbound.value, is_first),
            *get_component_stores(storage.is_bound, maybe_unbound.is_bound),
        ]
    if isinstance(storage, MaybeNone):
        if not isinstance(value, MaybeNone):
            unset_value = _create_zero_value(storage.value) if is_first else storage.value
            value = MaybeNone(unset_value, False) if value is None else MaybeNone(value, True)
        return [
            *get_component_stores(storage.value, value.value, is_first),
            *get_component_stores(storage.is_set, value.is_set),
        ]
    if isinstance(storage, Container) and storage.handle:
        return [(storage.handle, value.handle)]
    if isinstance(storage, List) and not is_same_value(storage, value):
        get_builder().containers.frozen |= {value.identity} - {None}
        storage, value = tuple(storage), tuple(refresh_lists(value))
    if _is_carried_by_item(storage):
        return [
            pair
            for item_storage, item in zip(storage, value, strict=True)
            for pair in get_component_stores(item_storage, item, is_first)
        ]
    return [(storage, value)] if isinstance(storage, Tensor) else []


def _create_zero_value(storage: Value) -> Value:
    if _is_carried_by_item(storage):
        return type(storage)(map(_create_zero_value, storage))
    if isinstance(storage, MaybeUnbound):
        return UNBOUND
    if isinstance(storage, MaybeNone):
        return None
    if isinstance(storage, Container) and storage.handle:
        return storage.with_handle(as_tensor(0))
    if isinstance(storage, VaryingView):
        return storage.create_empty_value()
    return as_tensor(storage.scalar_type(0)) if isinstance(storage, Tensor) else storage


def store_component(destination: Tensor, value: Value) -> None:
    """Store a scalar with its type tag, or an array, in `destination`."""
    if destination is value:
        return
    if isinstance(destination, View):
        if not isinstance(value, SelectView):
            if isinstance(destination, VaryingView):
                return destination.store_value(value)
            return fill_array(destination, value)
        for test, option in zip(
            (value.condition, negate_test(value.condition)), value.options, strict=True
        ):
            with get_builder().enter_guard(test):
                store_component(destination, option)
        return
    target = destination.element(())
    assert isinstance(target, Load)
    get_builder().emit_store(target, coerce_value(value, destination.scalar_type).element(()))
    if isinstance(destination.is_python, Load):
        get_builder().emit_store(destination.is_python, get_type_tag(value))


def narrow_to_value_type(storage: Value, value: Value) -> Value:
    """Return `storage`, which is known to hold `value`, with the more precise type of `value`."""
    if isinstance(storage, MaybeUnbound) and not isinstance(value, MaybeUnbound):
        return narrow_to_value_type(storage.value, value)
    if isinstance(storage, MaybeNone) and not isinstance(value, MaybeNone | MaybeUnbound):
        return None if value is None else narrow_to_value_type(storage.value, value)
    if _is_carried_by_item(storage):
        return type(storage)(map(narrow_to_value_type, storage, value, strict=False))
    if storage is value or not (isinstance(storage, Tensor) and is_scalar(storage)):
        return storage
    if (value_type := AbstractScalarType.from_value(value)).is_tagged:
        return storage
    return value_type.create_value(
        build_cast(storage.element(()), get_dtype(value_type.scalar_type))
    )
